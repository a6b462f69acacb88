"""Scores of rows, and their sums over cells of keys."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Self

import numpy as np

from polars_fwl.estimation.least_squares import Solution
from polars_fwl.estimation.problem import Key
from polars_fwl.estimation.regression import Regression
from polars_fwl.kernels import scores as kernels
from polars_fwl.kernels.jit import Flags, Floats, Ints
from polars_fwl.kernels.machine import aligned_zeros
from polars_fwl.runtime.blocks import Block, ColumnViews, Rows, S
from polars_fwl.runtime.index import pair_up
from polars_fwl.runtime.ordering import sum_equal_keys
from polars_fwl.runtime.scratch import Scratch
from polars_fwl.runtime.spill_buffer import SpillBuffer
from polars_fwl.runtime.threads import in_lanes, in_slices, lanes

MAX_DENSE = 8_000_000  # Numbers in a table over all combinations of several keys.
CACHED_RECORDS = 25_000


@dataclass
class Meat:
    matrices: Floats  # (targets, groups, p, p), with small-sample factors applied.
    df: Floats  # Of t and F, per group.
    n_clusters: Floats | None = None
    unsupported: Flags | None = None  # (groups, p): terms that a single row identifies.
    repaired: Flags | None = None  # (targets, groups)


def congruence(outer: Floats, inner: Floats) -> Floats:
    """`outer @ inner @ outer.T` for stacks of small matrices."""
    outer, inner = np.ascontiguousarray(outer), np.ascontiguousarray(inner)
    out = np.empty((len(outer), outer.shape[1], outer.shape[1]))
    in_slices(lambda part: kernels.congruence(outer[part], inner[part], out[part]), len(out), grain=5_000)
    return out


class Scorer:
    """Splits each score into a design vector and a factor per target."""

    def __init__(self, regression: Regression, solution: Solution) -> None:
        self.regression, self.layer, self.p = regression, solution.layer, solution.p
        # Whitening the sums would lose digits just where the coefficients did; there, whiten rows.
        self.whitens_rows = solution.is_precise
        self.whitener = solution.whitener()
        if regression.projection:
            self.whitener[:, 0] = 0.0  # The constant is absorbed.

    def residuals(self, rows: Rows) -> Floats:
        """(targets, rows), NaN where a row is missing."""
        out = np.empty((self.layer.n_targets, rows.weights.length))
        self.layer.subtract(rows, out)
        return out

    def design(self, rows: Rows) -> ColumnViews:
        regressors = rows.columns[: self.p - 1]
        if self.whitens_rows:
            return ColumnViews.of(self.layer.design(regressors, rows.codes, self.whitener))
        if len(rows.codes):
            return ColumnViews.of(self.layer.design(regressors, rows.codes))
        return ColumnViews.ones(regressors.length) + regressors.less(self.layer.anchors[0, : self.p - 1])

    def scores(self, block: Block) -> tuple[ColumnViews, Floats]:
        """The design, and the factors, (targets, rows): NaN for rows not in the sample."""
        rows = self.regression.rows(block)
        factors = self.residuals(rows)
        if (weights := block.own_weights()) is not None:
            factors *= np.where(weights > 0, weights, np.nan)
        return self.design(rows), factors

    def whitened(self, sums: Floats) -> Floats:
        """Sums of outer products of the design, (targets, groups, p, p), for orthonormal regressors."""
        if self.whitens_rows:
            return sums
        return np.stack([congruence(self.whitener, own) for own in sums])


class ScoreSums:
    """Scores summed over each combination of keys: in a table if that is small, or else on a shelf."""

    def __init__(self, keys: tuple[Key, ...], n_targets: int, p: int, rows: int, scratch: Scratch) -> None:
        self.positions, self.sizes = [key.position for key in keys], [key.size for key in keys]
        self.n_targets, self.p = n_targets, p
        cells = math.prod(self.sizes)
        dense = len(keys) == 1 or cells <= min(
            MAX_DENSE // (n_targets * p), max(rows // 2, min(2 * rows, CACHED_RECORDS))
        )
        self.table = aligned_zeros(n_targets * cells * dense, 1 + p).reshape(n_targets, -1, 1 + p)
        cached_buckets = min(
            rows // CACHED_RECORDS, 100
        )  # Many more would cost more in Python than they save.
        self.shelf = None if dense else SpillBuffer(self.sizes[0], rows, scratch, cached_buckets)

    def add(self, block: Block, design: ColumnViews, factors: Floats) -> None:
        codes = [block.all_codes(position) for position in self.positions]
        if self.shelf is None:
            cells = codes[0]
            for minor, size in zip(codes[1:], self.sizes[1:], strict=True):
                cells = pair_up(cells, minor, size)
            for table, own in zip(self.table, factors, strict=True):
                add_by_level(design, own, cells, table)
            return
        # Scores are written in the shelf's order, which spares it a copy.
        rows = np.flatnonzero(~np.isnan(factors[0]))
        rows = rows[self.shelf.order_of(codes[0][rows])]
        places = np.full(block.length, len(rows))  # Other rows go to a spare record.
        scores = [aligned_zeros(len(rows) + 1, 1 + self.p) for _ in factors]
        places[rows] = np.arange(len(rows))
        for table, own in zip(scores, factors, strict=True):
            add_by_level(design, own, places, table)
        self.shelf.put([own[rows] for own in codes], [table[:-1] for table in scores])

    def merge(self, other: Self) -> None:
        self.table += other.table
        if self.shelf and other.shelf:
            self.shelf.merge(other.shelf)

    def fold(self, start: Callable[[], S], add: Callable[[S, list[Ints], list[Floats]], None]) -> S:
        """Add batches of cells to a summary: their codes, and each target's (cells, 1 + p) counts and sums.

        Cells are sorted by their codes, and a batch never splits a level of the first key.
        """
        totals = [start()]
        if (shelf := self.shelf) is None:
            filled = np.flatnonzero(self.table[0, :, 0])
            table = self.table if len(filled) == self.table.shape[1] else self.table.take(filled, axis=1)
            codes = [filled]
            for size in self.sizes[:0:-1]:
                codes[:1] = np.divmod(codes[0], size)
            add(totals[0], codes, list(table))
            return totals[0]

        def add_bucket(lane: int, bucket: int) -> None:
            columns = shelf.take(bucket)
            codes, tables = sum_equal_keys(columns[: len(self.sizes)], columns[len(self.sizes) :])
            add(totals[lane], [own.astype(np.int64) for own in codes], tables)

        buckets = shelf.buckets()
        totals += [start() for _ in buckets[1 : lanes()]]
        in_lanes(add_bucket, buckets)
        for other in totals[1:]:
            totals[0].merge(other)
        return totals[0]


def add_by_level(columns: ColumnViews, factors: Floats, codes: Ints, table: Floats) -> None:
    """Count rows, and sum the columns times the factors. A NaN factor skips its row."""
    weights = ColumnViews.of(factors)
    kernels.sum_by_level(columns.specs, weights.specs, len(factors), codes, table)


def add_outer_products(left: list[Floats], right: list[Floats], groups: Ints, out: Floats) -> None:
    """Sum over the cells of two tables from `ScoreSums.fold`, into (targets, groups, p, p)."""
    for own_left, own_right, own_out in zip(left, right, out, strict=True):
        kernels.sum_outer_products(own_left, own_right, np.ascontiguousarray(groups), 1, own_out)
