"""Counts, means and cross-products per level: the summary that regressions are solved from."""

import copy
import functools
from typing import Self

import numpy as np

from polars_fwl.errors import LimitError
from polars_fwl.kernels import moments as kernels
from polars_fwl.kernels import precise
from polars_fwl.kernels.codes import bounds
from polars_fwl.kernels.jit import Floats, Ints
from polars_fwl.kernels.machine import aligned_zeros
from polars_fwl.kernels.tiles import new_scratch
from polars_fwl.runtime.blocks import ColumnViews, Rows
from polars_fwl.runtime.ordering import sort_by_code
from polars_fwl.runtime.threads import in_slices

MAX_NUMBERS = 300_000_000  # In one table, of levels times squared columns.
WIDE, MIN_RUN = 6, 64


def check_size(levels: int, k: int, leading: int) -> None:
    if levels * (k + 1) * (leading + 1) > MAX_NUMBERS:
        raise LimitError(
            f"{levels:,} groups or levels with {k:,} columns each need more than {MAX_NUMBERS:,} "
            "cross-products. Absorb large factors with absorb=, or fit the groups in several calls."
        )


@functools.lru_cache(maxsize=32)
def _layout(k: int, leading: int) -> tuple[Ints, Ints]:
    """Where a table row keeps the products of the leading columns with all, and each square."""
    lengths = np.where(np.arange(k + 1) <= leading, k + 1 - np.arange(k + 1), 1)
    squares = 1 + k + np.cumsum(lengths) - lengths
    a, b = np.ogrid[: leading + 1, : k + 1]
    return squares[np.minimum(a, b)] + abs(a - b), squares


class Moments:
    """Weighted products of `[1, columns - anchors]` for each level.

    Of the k columns, the `leading` ones are multiplied with all, and the others only with
    themselves, if `squares`. Index 0 of a product is the constant.
    """

    def __init__(
        self, levels: int, k: int, leading: int, *, squares: bool = True, frequency: bool = False
    ) -> None:
        check_size(levels, k, leading)
        self.k, self.leading, self.has_squares, self.frequency = k, leading, squares, frequency
        products = (leading + 1) * (2 * k + 2 - leading) // 2 + squares * (k - leading)
        self.table = aligned_zeros(levels, 1 + k + products)
        self.missing = np.zeros(levels)
        self.tally = np.zeros(2)

    def add(self, rows: Rows) -> None:
        columns, weights, codes = rows
        if len(self.table) == 1:
            self._add_runs(columns, weights, np.array([0, weights.length]), 0)
        elif self.leading < WIDE or not self._add_sorted(rows):
            counts = self.table, self.missing, self.tally
            kernels.add_by_level(
                columns.specs,
                weights.specs,
                codes,
                self.leading,
                self.frequency,
                *counts,
                *new_scratch(self.k),
            )

    def _add_sorted(self, rows: Rows) -> bool:
        """With many columns and few levels, sorting the rows pays for itself. Says whether it did."""
        columns, weights, codes = rows
        low, high = bounds(codes)
        if (high - low + 1) * MIN_RUN > len(codes):
            return False
        starts, order = sort_by_code(codes, low, high - low + 1)
        if order is not None:
            columns, weights = (
                ColumnViews.of(own.to_numpy().take(order, axis=1)) for own in (columns, weights)
            )
        self._add_runs(columns, weights, starts, low)
        return True

    def _add_runs(self, columns: ColumnViews, weights: ColumnViews, starts: Ints, low: int) -> None:
        counts = self.table[low:], self.missing[low:], self.tally
        kernels.add_by_run(
            columns.specs, weights.specs, starts, self.leading, self.frequency, *counts, columns.specs.copy()
        )

    def merge(self, other: Self, keep_anchors: bool = False) -> None:
        def merge_part(part: slice) -> None:
            kernels.merge(self.table[part], other.table[part], self.k, self.leading, keep_anchors)

        in_slices(merge_part, len(self.table), grain=20_000)
        if other.missing.any():
            self.missing += other.missing
        self.tally += other.tally

    def about(self, anchors: Floats | float) -> "Moments":
        """The same moments, measured from other anchors, (levels, k)."""
        moved = Moments(len(self.table), self.k, self.leading, squares=self.has_squares)
        moved.anchors[:] = anchors
        moved.merge(self, keep_anchors=True)
        return moved

    def subset(self, levels: Ints) -> "Moments":
        subset = copy.copy(self)
        subset.table, subset.missing = self.table[levels], self.missing[levels]
        return subset

    @property
    def count(self) -> Floats:
        return self.table[:, 0]

    @property
    def weight(self) -> Floats:
        return self.table[:, 1 + self.k]

    @property
    def anchors(self) -> Floats:
        return self.table[:, 1 : 1 + self.k]

    @property
    def sums(self) -> Floats:
        return self.table[:, 2 + self.k : 2 + 2 * self.k]

    @property
    def has_infinity(self) -> bool:
        return bool(self.tally[kernels.INFINITE])

    @property
    def has_weightless_rows(self) -> bool:
        return bool(self.tally[kernels.WEIGHTLESS])

    def products(self) -> Floats:
        """(levels, 1 + leading, 1 + k)"""
        return self.table.take(self.layout(), axis=1)

    def squares(self) -> Floats:
        """(levels, k)"""
        return self.table.take(_layout(self.k, self.leading)[1][1:], axis=1)

    def offsets(self) -> Floats:
        """How far each mean lies from its anchor, (levels, k); zero for an empty level."""
        return self.sums / np.where(self.count > 0, self.weight, 1.0)[:, None]

    def means(self) -> Floats:
        return self.anchors + self.offsets()

    def centred_squares(self) -> Floats:
        """Sums of squares about the means, (levels, k)."""
        return np.maximum(self.squares() - self.sums * self.offsets(), 0.0)

    def centred_products(self) -> Floats:
        """Products of the leading columns about their means, (levels, leading, leading)."""
        q = self.leading
        return self.products()[:, 1:, 1 : 1 + q] - self.sums[:, :q, None] * self.offsets()[:, None, :q]

    def layout(self) -> Ints:
        """The place in a table row of each of the `products`."""
        return _layout(self.k, self.leading)[0]


class PreciseMoments:
    """The moments of some levels again, in double-double."""

    def __init__(self, rough: Floats, k: int, leading: int, slots: Ints) -> None:
        """`rough` holds the chosen levels' counts and anchors; `slots` maps levels to its rows."""
        self.k, self.leading, self.slots = k, leading, slots
        self.table = np.zeros((2, *rough.shape))
        self.table[0, :, : 1 + k] = rough[:, : 1 + k]

    def add(self, rows: Rows) -> None:
        columns, weights, codes = rows
        precise.add_precisely(
            columns.specs, weights.specs, weights.length, codes, self.slots, self.leading, self.table
        )

    def merge(self, other: Self) -> None:
        precise.merge_precisely(self.table, other.table, self.k)
