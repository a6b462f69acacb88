"""Scores summed over *cells*: the combinations of the levels of some keys, such as clusters or periods."""

import math
from collections.abc import Callable
from typing import NamedTuple, Self

import numpy as np

from polars_fwl.estimation.problem import Key
from polars_fwl.kernels import scores as kernels
from polars_fwl.kernels.jit import Floats, Ints
from polars_fwl.kernels.machine import aligned_zeros
from polars_fwl.runtime.blocks import Block, ColumnViews
from polars_fwl.runtime.fold import Summary
from polars_fwl.runtime.index import pair_up
from polars_fwl.runtime.ordering import sum_equal_keys
from polars_fwl.runtime.scratch import Scratch
from polars_fwl.runtime.spill_buffer import SpillBuffer
from polars_fwl.runtime.threads import in_lanes, in_slices, lanes

MAX_DENSE = 8_000_000  # Numbers in a table over all combinations of several keys.
CACHED_RECORDS = 25_000  # This many records fit in the cache.
MAX_CACHED_BUCKETS = 100  # More would cost more in Python than they save.
COUNT, FIRST_SCORE = 0, 1  # A cell's record holds the count of its rows, and then its p scores.


class CellScores(NamedTuple):
    """Some cells that have rows, sorted by their codes."""

    codes: list[Ints]  # For each key.
    records: list[Floats]  # For each outcome, (cells, 1 + p).

    @property
    def counts(self) -> Floats:
        return self.records[0][:, COUNT]


class ScoreSums:
    """The sums lie in a table over all combinations if that is small, and otherwise in a spill buffer."""

    def __init__(self, keys: list[Key], n_outcomes: int, p: int, n_rows: int, scratch: Scratch) -> None:
        self.positions = [key.position for key in keys]
        self.sizes = [key.size for key in keys]
        self.width = FIRST_SCORE + p
        n_cells = math.prod(self.sizes)
        worth_a_table = max(n_rows // 2, min(2 * n_rows, CACHED_RECORDS))
        self.buffer: SpillBuffer | None = None
        if len(keys) > 1 and n_cells > min(worth_a_table, MAX_DENSE // (n_outcomes * p)):
            n_buckets = min(n_rows // CACHED_RECORDS, MAX_CACHED_BUCKETS)
            self.buffer = SpillBuffer(self.sizes[0], n_rows, scratch, n_buckets)
            n_cells = 0
        self.table = aligned_zeros(n_outcomes * n_cells, self.width).reshape(n_outcomes, n_cells, self.width)

    def add(self, block: Block, design: ColumnViews, residuals: Floats) -> None:
        """`residuals` are weighted, (outcomes, rows), and NaN outside the sample."""
        codes = [block.all_codes(position) for position in self.positions]
        if self.buffer:
            self._add_to_buffer(self.buffer, codes, design, residuals)
            return
        cells = codes[0]
        for minor, size in zip(codes[1:], self.sizes[1:], strict=True):
            cells = pair_up(cells, minor, size)
        for table, factors in zip(self.table, residuals, strict=True):
            add_by_level(design, factors, cells, table)

    def _add_to_buffer(
        self, buffer: SpillBuffer, codes: list[Ints], design: ColumnViews, residuals: Floats
    ) -> None:
        """Each row is a record. They are written in the buffer's order, which spares it a copy."""
        rows = np.flatnonzero(~np.isnan(residuals[0]))
        rows = rows[buffer.order_of(codes[0][rows])]
        spare_record = len(rows)  # For the rows outside the sample.
        places = np.full(design.length, spare_record)
        places[rows] = np.arange(len(rows))
        records = []
        for factors in residuals:
            table = aligned_zeros(len(rows) + 1, self.width)
            add_by_level(design, factors, places, table)
            records.append(table[:spare_record])
        buffer.put([key_codes[rows] for key_codes in codes], records)

    def merge(self, other: Self) -> None:
        def add(cells: slice) -> None:
            self.table[:, cells] += other.table[:, cells]

        in_slices(add, self.table.shape[1])
        if self.buffer and other.buffer:
            self.buffer.merge(other.buffer)

    def fold[S: Summary](self, start: Callable[[], S], add: Callable[[S, CellScores], None]) -> S:
        """Add batches of cells to a summary. A batch never splits a level of the first key."""
        total = start()
        buffer = self.buffer
        if buffer is None:
            add(total, self._filled_cells())
            return total
        buckets = buffer.buckets()
        by_lane = [total, *(start() for _ in buckets[1 : lanes()])]
        n_keys = len(self.sizes)

        def add_bucket(lane: int, bucket: int) -> None:
            columns = buffer.take(bucket)
            codes, records = sum_equal_keys(columns[:n_keys], columns[n_keys:])
            add(by_lane[lane], CellScores([key_codes.astype(np.int64) for key_codes in codes], records))

        in_lanes(add_bucket, buckets)
        for other in by_lane[1:]:
            total.merge(other)
        return total

    def _filled_cells(self) -> CellScores:
        filled = np.flatnonzero(self.table[0, :, COUNT] > 0)
        table = self.table if len(filled) == self.table.shape[1] else self.table.take(filled, axis=1)
        codes = [filled] if len(self.sizes) == 1 else list(np.unravel_index(filled, self.sizes))
        return CellScores([np.ascontiguousarray(key_codes) for key_codes in codes], list(table))


def add_by_level(columns: ColumnViews, factors: Floats, codes: Ints, records: Floats) -> None:
    """Count rows in their level's record, and add the columns times the factors. NaN skips a row."""
    weights = ColumnViews.of(factors)
    kernels.sum_by_level(columns.specs, weights.specs, len(factors), codes, records)


def add_outer_products(left: list[Floats], right: list[Floats], groups: Ints, out: Floats) -> None:
    """Sum over the cells of two lists of records, into (outcomes, groups, p, p)."""
    groups = np.ascontiguousarray(groups)

    def add(cells: slice, sums: Floats) -> Floats:
        for outcome, total in enumerate(sums):
            kernels.sum_outer_products(
                left[outcome][cells], right[outcome][cells], groups, FIRST_SCORE, total
            )
        return sums

    if len(groups):
        add(slice(None), out)
    else:  # Each thread can afford sums for one group.
        out += sum(in_slices(lambda cells: add(cells, np.zeros_like(out)), len(left[0])))
