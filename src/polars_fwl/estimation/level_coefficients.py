"""Fitted linear functions, one for each level, ready to be applied to rows."""

from dataclasses import dataclass

import numpy as np

from polars_fwl.kernels import rows as kernels
from polars_fwl.kernels.jit import Floats, Ints
from polars_fwl.kernels.machine import aligned_zeros
from polars_fwl.kernels.tiles import new_scratch
from polars_fwl.runtime.blocks import ColumnViews, Rows

_NO_STACK = np.empty((0, 0, 0))


@dataclass
class LevelCoefficients:
    """For each level, a linear function of q regressors to subtract from each of the targets.

    A row of `table` holds the anchors of all columns, then each target's relation: minus its
    coefficients on `[1, regressors - anchors]`.
    """

    table: Floats
    q: int

    @property
    def n_targets(self) -> int:
        return int(self.table.shape[1] - self.q) // (self.q + 2)

    @property
    def anchors(self) -> Floats:
        return self.table[:, : self.q + self.n_targets]

    @property
    def relations(self) -> Floats:
        """A view, (levels, targets, 1 + q)."""
        return self.table[:, self.q + self.n_targets :].reshape(len(self.table), self.n_targets, self.q + 1)

    @classmethod
    def zeros(cls, anchors: Floats, n_targets: int) -> "LevelCoefficients":
        """A layer that subtracts nothing yet, given the regressors' anchors, (levels, q)."""
        levels, q = anchors.shape
        layer = cls(aligned_zeros(levels, q + n_targets * (q + 2)), q)
        layer.table[:, :q] = anchors
        return layer

    def subtract(self, rows: Rows, out: Floats, offset: int = 0) -> int:
        """Write the residuals to `out[:, offset:]` and return how many are NaN."""
        return subtract_layers([self], [rows.codes], rows.columns, rows.weights, out, offset)

    def design(self, regressors: ColumnViews, codes: Ints, matrices: Floats = _NO_STACK) -> Floats:
        """`[1, regressors - anchors]`, (1 + q, rows), times each level's matrix if there are any."""
        out = np.empty((self.q + 1, regressors.length))
        kernels.combine(regressors.specs, codes, self.table, matrices, out)
        return out


def subtract_layers(
    layers: list[LevelCoefficients],
    codes: list[Ints],
    columns: ColumnViews,
    weights: ColumnViews,
    out: Floats,
    offset: int,
) -> int:
    """`subtract` for several at once. The columns are each one's regressors, and then the targets."""
    described = [
        (own.ctypes.data if len(own) else 0, layer.table.ctypes.data, layer.q)
        for layer, own in zip(layers, codes, strict=True)
    ]
    return kernels.subtract(
        columns.specs,
        weights.specs,
        weights.length,
        np.array(described),
        out,
        offset,
        *new_scratch(len(columns)),
    )
