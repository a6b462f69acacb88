"""Counts, means and cross-products for each level: the summary that regressions are solved from.

With `z = [1, columns - anchors]` and weights w, the moments of a level are `sum(w z z')` over its rows.
That matrix holds the weight, the sums and the normal equations `X'WX b = X'Wy` at once, and those of
two sets of rows add up. So one pass, in any order and on any number of threads, is enough.

An *anchor* is a value near the level's own, such as that of its first row. Products about zero would
lose the digits of a column that lies far from zero, and products about the mean would need a pass
before. `kernels.moments` does the sums, and `kernels.layouts.MomentsRow` shows how they are packed.
"""

import copy
import functools
from typing import Self

import numpy as np

from polars_fwl.errors import LimitError
from polars_fwl.kernels import moments as kernels
from polars_fwl.kernels import precise
from polars_fwl.kernels.codes import bounds
from polars_fwl.kernels.jit import Floats, Ints
from polars_fwl.kernels.layouts import line_length, moments_row, moments_width
from polars_fwl.kernels.machine import aligned_zeros
from polars_fwl.kernels.tiles import new_scratch
from polars_fwl.runtime.blocks import ColumnViews, Rows
from polars_fwl.runtime.ordering import sort_by_code
from polars_fwl.runtime.threads import in_slices

MAX_NUMBERS = 300_000_000  # In one table, of levels times squared columns.
SORTED_COLUMNS = 6  # Sorting rows by level pays for itself from this many leading columns,
SORTED_ROWS = 64  # if a level has this many rows.


def check_size(levels: int, k: int, leading: int) -> None:
    if levels * (k + 1) * (leading + 1) > MAX_NUMBERS:
        raise LimitError(
            f"{levels:,} groups or levels with {k:,} columns each need more than {MAX_NUMBERS:,} "
            "cross-products. Absorb large factors with absorb=, or fit the groups in several calls."
        )


@functools.lru_cache(maxsize=32)
def _square_places(k: int, leading: int) -> Ints:
    """Where a table row keeps the square of each of `[1, columns]`, which starts its line of the triangle."""
    lengths = np.array([line_length(a, k, leading) for a in range(k + 1)])
    return np.asarray(moments_row(k).weight + np.cumsum(lengths) - lengths)


@functools.lru_cache(maxsize=32)
def _product_places(k: int, leading: int) -> Ints:
    """Where a table row keeps `z[a] * z[b]`, (1 + leading, 1 + k)."""
    a, b = np.ogrid[: leading + 1, : k + 1]
    line, along = np.minimum(a, b), abs(a - b)
    return np.asarray(_square_places(k, leading)[line] + along)


class Moments:
    """Weighted products of `[1, columns - anchors]` for each level.

    Of the k columns, the `leading` ones are multiplied with all, and the others only with
    themselves, if `squares`. Index 0 of a product is the constant. With `frequency`, a row counts
    for as many observations as its weight.
    """

    def __init__(
        self, levels: int, k: int, leading: int, *, squares: bool = True, frequency: bool = False
    ) -> None:
        check_size(levels, k, leading)
        self.k = k
        self.leading = leading
        self.has_squares = squares
        self.frequency = frequency
        self.fields = moments_row(k)
        self.table = aligned_zeros(levels, moments_width(k, leading, squares))
        self.missing = np.zeros(levels)  # Observations that were left out for a missing value.
        self.tally = np.zeros(2)  # Of infinite values, and of rows with no weight.

    def add(self, rows: Rows) -> None:
        if len(self.table) == 1:
            self._add_runs(rows.columns, rows.weights, np.array([0, rows.weights.length]), 0)
            return
        if self.leading >= SORTED_COLUMNS:
            low, high = bounds(rows.codes)
            if (high - low + 1) * SORTED_ROWS <= len(rows.codes):
                self._sort_and_add(rows, low, high)
                return
        kernels.add_by_level(
            rows.columns.specs,
            rows.weights.specs,
            rows.codes,
            self.leading,
            self.frequency,
            self.table,
            self.missing,
            self.tally,
            *new_scratch(self.k),
        )

    def _sort_and_add(self, rows: Rows, low: int, high: int) -> None:
        columns, weights, codes = rows
        starts, order = sort_by_code(codes, low, high - low + 1)
        if order is not None:
            columns = ColumnViews.of(columns.to_numpy().take(order, axis=1))
            weights = ColumnViews.of(weights.to_numpy().take(order, axis=1))
        self._add_runs(columns, weights, starts, low)

    def _add_runs(self, columns: ColumnViews, weights: ColumnViews, starts: Ints, low: int) -> None:
        """The rows of level `low + i` begin at `starts[i]`."""
        kernels.add_by_run(
            columns.specs,
            weights.specs,
            starts,
            self.leading,
            self.frequency,
            self.table[low:],
            self.missing[low:],
            self.tally,
            columns.specs.copy(),
        )

    def merge(self, other: Self, keep_anchors: bool = False) -> None:
        """A level that is empty here takes the other's anchors, unless `keep_anchors`."""

        def merge_part(part: slice) -> None:
            kernels.merge(self.table[part], other.table[part], self.k, self.leading, keep_anchors)

        in_slices(merge_part, len(self.table), grain=20_000)
        if other.missing.any():
            self.missing += other.missing
        self.tally += other.tally

    def about(self, anchors: Floats | float) -> Moments:
        """The same moments, measured from other anchors, (levels, k)."""
        moved = Moments(len(self.table), self.k, self.leading, squares=self.has_squares)
        moved.anchors[:] = anchors
        moved.merge(self, keep_anchors=True)
        return moved

    def subset(self, levels: Ints | slice) -> Moments:
        """Some levels: a copy, or for a slice a view."""
        subset = copy.copy(self)
        subset.table = self.table[levels]
        subset.missing = self.missing[levels]
        return subset

    def select(self, columns: list[int], leading: int) -> Moments:
        """The moments of some columns. The first `leading` of them must be leading here too."""
        chosen = Moments(len(self.table), len(columns), leading, frequency=self.frequency)
        places = np.array([0, *(1 + column for column in columns)])
        chosen.count[:] = self.count
        chosen.anchors[:] = self.anchors[:, columns]
        chosen.table[:, chosen.layout()] = self.table[:, self.layout()[np.ix_(places[: 1 + leading], places)]]
        chosen.table[:, chosen.square_places()] = self.table[:, self.square_places()[columns]]
        chosen.missing = self.missing
        chosen.tally = self.tally
        return chosen

    @property
    def count(self) -> Floats:
        return self.table[:, self.fields.observations]

    @property
    def anchors(self) -> Floats:
        return self.table[:, self.fields.anchors : self.fields.weight]

    @property
    def weight(self) -> Floats:
        return self.table[:, self.fields.weight]

    @property
    def sums(self) -> Floats:
        return self.table[:, self.fields.sums : self.fields.products]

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
        return self.table.take(self.square_places(), axis=1)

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
        products = self.table.take(self.layout()[1:, 1 : 1 + q], axis=1)
        of_means = self.sums[:, :q, None] * self.offsets()[:, None, :q]
        # The table has one triangle, so both must round alike.
        return products - np.where(np.tri(q, dtype=bool), of_means.swapaxes(1, 2), of_means)

    def centred(self) -> Moments:
        """A copy that is anchored at the means. Its means and centred products are the same, bit for bit."""
        centred = self.subset(np.arange(len(self.table)))
        q, sums, offsets = self.leading, self.sums, self.offsets()
        a, b = np.triu_indices(q, m=self.k)
        centred.table[:, self.layout()[1 + a, 1 + b]] -= sums[:, a] * offsets[:, b]
        centred.table[:, self.square_places()[q:]] -= sums[:, q:] * offsets[:, q:]
        centred.anchors[:] = self.means()
        centred.sums[:] = 0.0
        return centred

    def layout(self) -> Ints:
        """The place in a table row of each of the `products`."""
        return _product_places(self.k, self.leading)

    def square_places(self) -> Ints:
        """The place in a table row of each of the `squares`."""
        return _square_places(self.k, self.leading)[1:]


class PreciseMoments:
    """The moments of some levels again, in double-double. The table holds high halves, then low ones."""

    def __init__(self, rough: Moments, slots: Ints) -> None:
        """`rough` has the chosen levels' counts and anchors. `slots` maps each level to those, or to -1."""
        self.k = rough.k
        self.leading = rough.leading
        self.slots = slots
        self.table = np.zeros((2, *rough.table.shape))
        counts_and_anchors = slice(rough.fields.weight)
        self.table[precise.HIGH, :, counts_and_anchors] = rough.table[:, counts_and_anchors]

    def add(self, rows: Rows) -> None:
        columns, weights, codes = rows
        precise.add_precisely(
            columns.specs, weights.specs, weights.length, codes, self.slots, self.leading, self.table
        )

    def merge(self, other: Self) -> None:
        precise.merge_precisely(self.table, other.table, self.k)
