"""The diagonal of the hat matrix: h = w x' (X'WX)^-1 x, over the regressors and the absorbed terms.

What the absorbed terms leave of the regressors is orthogonal to those terms, so the two parts add up.
"""

from dataclasses import dataclass

import numpy as np

from polars_fwl.estimation.absorb.leverage import AbsorbedLeverage, invert
from polars_fwl.estimation.absorb.schur import SchurComplement
from polars_fwl.estimation.fitted import FittedModel
from polars_fwl.inference.scores import ScoreBasis, ScoreRows
from polars_fwl.kernels.jit import Floats
from polars_fwl.runtime.blocks import Block

FULL_LEVERAGE = 1 - 1e-8  # Above this, a row is fitted exactly, and its residual is only rounding error.


@dataclass(frozen=True)
class Leverage:
    """Gives each row's leverage per unit of weight."""

    basis: ScoreBasis
    absorbed: AbsorbedLeverage | None

    @classmethod
    def of(cls, model: FittedModel, links: SchurComplement | None) -> Leverage:
        """Without their `links`, it leaves out all absorbed terms but the largest, and is a lower bound."""
        absorbed = None
        if model.projection:
            absorbed = AbsorbedLeverage(model.projection.shapes[0], invert(links) if links else None)
        return cls(ScoreBasis.of(model), absorbed)

    def of_regressors(self, rows: ScoreRows) -> Floats:
        orthonormal = self.basis.whitened_rows(rows)
        return np.asarray(np.einsum("ai,ai->i", orthonormal, orthonormal))

    def __call__(self, block: Block, rows: ScoreRows) -> Floats:
        leverage = self.of_regressors(rows)
        return leverage + self.absorbed(block) if self.absorbed else leverage
