"""The scores of the rows, u = w e x, in two parts that come apart: the residuals e and the regressors x.

Under least squares, x is what the absorbed terms leave of the regressors, and e is the residual on those.
An estimator with other scores supplies another `Sample.rows_of`, and every covariance follows.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from polars_fwl.estimation.absorb.schur import SchurComplement
from polars_fwl.estimation.cross_products import Within
from polars_fwl.estimation.fitted import FittedModel
from polars_fwl.estimation.level_coefficients import LevelCoefficients
from polars_fwl.estimation.problem import Dummies
from polars_fwl.inference.covariance import sandwich
from polars_fwl.kernels import allocation
from polars_fwl.kernels.jit import Floats, Ints
from polars_fwl.runtime.blocks import Block, ColumnViews
from polars_fwl.runtime.fold import Source
from polars_fwl.runtime.scratch import Scratch


class ScoreRows(NamedTuple):
    """Of one block."""

    regressors: ColumnViews  # Without the constant.
    residuals: Floats  # (outcomes, rows), NaN where a row is missing. The caller may overwrite them.
    groups: Ints


type RowsOf = Callable[[Block], ScoreRows]


@dataclass(frozen=True)
class Sample:
    """The fitted rows, for a covariance to read again. It lasts only while the fit runs.

    Workers receive the functions that `source.fold` is given, so those must not refer to the sample itself.
    """

    source: Source
    rows_of: RowsOf
    links: SchurComplement | None  # How the rows link the levels of several absorbed terms.
    dummies: Dummies | None  # Which regressors are zero outside one level of a key.
    n_rows: int  # Roughly; it only sizes buffers.
    scratch: Scratch


def least_squares_rows(within: Within, coefficients: LevelCoefficients) -> RowsOf:
    def rows_of(block: Block) -> ScoreRows:
        rows = within(block)
        residuals = allocation.empty((coefficients.n_targets, block.length))
        coefficients.subtract(rows, residuals)
        return ScoreRows(rows.columns[: coefficients.q], residuals, rows.codes)

    return rows_of


def weighted_residuals(block: Block, rows: ScoreRows) -> Floats:
    """w e, (outcomes, rows), NaN for rows outside the sample. It overwrites the residuals."""
    products = rows.residuals
    if (weights := block.given_weights()) is not None:
        products *= np.where(weights > 0, weights, np.nan)
    return products


@dataclass(frozen=True)
class ScoreBasis:
    """The coordinates in which scores are summed, and the way from those to orthonormal ones.

    Scores are summed for `[1, regressors - anchors]`, and the sums are whitened once at the end. That would
    lose digits just where the coefficients did, so there each row is whitened instead.
    """

    anchored: LevelCoefficients  # Holds each group's anchors.
    whitener: Floats  # (groups, p, p)
    whitens_rows: bool

    @classmethod
    def of(cls, model: FittedModel) -> ScoreBasis:
        whitener = model.solution.whitener()
        if model.projection:
            whitener[:, 0] = 0.0  # The absorbed terms hold the constant.
        return cls(model.solution.by_level, whitener, model.solution.is_precise)

    @property
    def p(self) -> int:
        return self.anchored.q + 1

    @property
    def anchors(self) -> Floats:
        return self.anchored.anchors[:, : self.anchored.q]

    def design(self, rows: ScoreRows) -> ColumnViews:
        """The p columns that multiply the residuals."""
        if self.whitens_rows:
            return ColumnViews.of(self.whitened_rows(rows))
        if len(rows.groups):
            return ColumnViews.of(self.anchored.design(rows.regressors, rows.groups))
        return ColumnViews.ones(rows.regressors.length) + rows.regressors.less(self.anchors[0])

    def whitened_rows(self, rows: ScoreRows) -> Floats:
        """The orthonormal regressors, (p, rows)."""
        return self.anchored.design(rows.regressors, rows.groups, self.whitener)

    def whitened_sums(self, sums: Floats) -> Floats:
        """Sums of outer products of the `design`, (outcomes, groups, p, p), for orthonormal regressors."""
        return sums if self.whitens_rows else sandwich(self.whitener, sums)
