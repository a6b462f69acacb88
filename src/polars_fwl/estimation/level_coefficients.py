"""Fitted linear functions, one for each level, ready to be applied to rows.

A level is a group of a grouped regression, or a level of an absorbed term. For a row in it, with
regressors x, the fitted value of a target is

    target's anchor + coefficients' [1, x - anchors]

Measuring from anchors near the level's own values keeps the digits of columns that lie far from zero.
"""

from dataclasses import dataclass

import numpy as np

from polars_fwl.kernels import allocation
from polars_fwl.kernels import rows as kernels
from polars_fwl.kernels.jit import Floats, Ints
from polars_fwl.kernels.layouts import CoefficientRow, coefficient_row, count_targets
from polars_fwl.kernels.machine import aligned_zeros
from polars_fwl.kernels.tiles import new_scratch
from polars_fwl.runtime.blocks import ColumnViews, Rows
from polars_fwl.runtime.threads import in_slices

_NO_STACK = np.empty((0, 0, 0))


@dataclass
class LevelCoefficients:
    """For each level, a linear function of q regressors to subtract from each of the targets.

    `table` has a `CoefficientRow` for each level. NaN marks a level that was not fitted. The
    properties are views of it.
    """

    table: Floats
    q: int

    @property
    def n_targets(self) -> int:
        return count_targets(self.q, self.table.shape[1])

    @property
    def fields(self) -> CoefficientRow:
        return coefficient_row(self.q, self.n_targets)

    @property
    def anchors(self) -> Floats:
        """Of the regressors and then the targets, (levels, q + targets)."""
        return self.table[:, : self.fields.minus_coefficients]

    @property
    def regressor_anchors(self) -> Floats:
        return self.anchors[:, : self.fields.target_anchors]

    @property
    def target_anchors(self) -> Floats:
        return self.anchors[:, self.fields.target_anchors :]

    @property
    def minus_coefficients(self) -> Floats:
        """Minus each target's coefficients on `[1, regressors - anchors]`, (levels, targets, 1 + q)."""
        fields = self.fields
        shape = len(self.table), self.n_targets, fields.per_target
        return self.table[:, fields.minus_coefficients :].reshape(shape)

    @classmethod
    def zeros(cls, anchors: Floats, n_targets: int) -> LevelCoefficients:
        """Coefficients that subtract nothing yet, given the regressors' anchors, (levels, q)."""
        levels, q = anchors.shape
        zeros = cls(aligned_zeros(levels, coefficient_row(q, n_targets).width), q)
        zeros.regressor_anchors[:] = anchors
        return zeros

    def select(self, targets: list[int]) -> LevelCoefficients:
        places = LevelCoefficients(np.arange(self.table.shape[1], dtype=np.float64)[None], self.q)
        parts = (
            places.regressor_anchors,
            places.target_anchors[:, targets],
            places.minus_coefficients[:, targets],
        )
        columns = np.concatenate([part.ravel() for part in parts]).astype(np.int64)
        table = allocation.empty((len(self.table), len(columns)))
        # Only with "clip" does NumPy write straight to `out`.
        in_slices(
            lambda part: self.table[part].take(columns, axis=1, out=table[part], mode="clip"), len(table)
        )
        return LevelCoefficients(table, self.q)

    def subtract(self, rows: Rows, out: Floats, offset: int = 0) -> int:
        """Write the residuals to `out[:, offset:]` and return how many are NaN."""
        return subtract_terms([self], [rows.codes], rows.columns, rows.weights, out, offset)

    def design(self, regressors: ColumnViews, codes: Ints, matrices: Floats = _NO_STACK) -> Floats:
        """`[1, regressors - anchors]`, (1 + q, rows), times each level's matrix if there are any."""
        out = allocation.empty((self.q + 1, regressors.length))
        kernels.combine(regressors.specs, codes, self.table, matrices, out)
        return out


def subtract_terms(
    terms: list[LevelCoefficients],
    codes: list[Ints],
    columns: ColumnViews,
    weights: ColumnViews,
    out: Floats,
    offset: int,
) -> int:
    """`subtract` for several at once. The columns are each one's regressors, and then the targets."""
    described = np.empty((len(terms), kernels.TERM_WIDTH), np.int64)
    for description, term, levels in zip(described, terms, codes, strict=True):
        description[kernels.TERM_CODES] = levels.ctypes.data if len(levels) else 0
        description[kernels.TERM_TABLE] = term.table.ctypes.data
        description[kernels.TERM_REGRESSORS] = term.q
    scratch = new_scratch(len(columns))
    return kernels.subtract(columns.specs, weights.specs, weights.length, described, out, offset, *scratch)
