"""How the levels of several terms meet in the rows, kept compactly so that solving reads no rows.

A *cell* is one row of the design `[A B]`, where A is the largest term and B holds the others, with a
weight. Equal rows of data may be merged into one cell, whose weight is their sum, but only where that saves
work. So cells need not be distinct, and there can be one for each row. A cell has one level in each term,
so it is not zero in just a few columns of B, which are its *entries*. The Schur complement depends on the
cells alone.

Cells are sorted by their level of the largest term, and cut into *shards* of whole levels. A shard fits in
the cache, goes to one thread, and may lie on disk between sweeps.
"""

import copy
from collections.abc import Callable
from dataclasses import dataclass
from itertools import accumulate, pairwise
from typing import NamedTuple

import numpy as np

from polars_fwl.estimation.absorb.basis import Basis, TermShape
from polars_fwl.kernels import allocation
from polars_fwl.kernels import assembly as kernels
from polars_fwl.kernels.jit import Floats, Ints
from polars_fwl.runtime.blocks import Block, ColumnViews
from polars_fwl.runtime.ordering import sort_by_code
from polars_fwl.runtime.scratch import Spilled
from polars_fwl.runtime.spill_buffer import SpillBuffer, is_constant, ones
from polars_fwl.runtime.threads import each, in_lanes

_UNIT_WEIGHTS = np.empty(0)
_ALL_ONES = np.empty((0, 0))


def keep_cells(buffer: SpillBuffer, bases: list[Basis], block: Block, is_complete: bool) -> None:
    """Add a block's rows as records. `is_complete` promises that none has a missing value.

    A record's keys are its level in each term, and then each term's slopes. Its amount is its weight.
    """
    levels = [block.all_codes(basis.term.key.position) for basis in bases]
    slopes = [column for basis in bases for column in basis.columns(block).to_numpy()]
    keys = [*levels, *slopes]
    if is_complete and block.has_unit_weights:
        buffer.put(keys, [ones(block.length)])
        return
    weights = block.usable_weights()
    is_usable = weights > 0
    if not is_usable.all():
        keys = [key[is_usable] for key in keys]
        weights = weights[is_usable]
    buffer.put(keys, [ones(len(weights)) if (weights == 1).all() else weights])


class Couplings(NamedTuple):
    """`A'WB` as compressed sparse rows, one for each level and basis function of the largest term."""

    pointers: Ints
    columns: Ints
    values: Floats


class Shard(NamedTuple):
    """The cells of some levels, in the order that kernels take them. An empty array stands for ones."""

    starts: Ints  # (levels + 1,): where each level's cells begin.
    weight: Floats  # (cells,)
    basis: Floats  # (p, cells): the cell's values in its level's columns of A.
    columns: np.ndarray  # (entries, cells), in 32 bits: the columns of B in which it is not zero.
    value: Floats  # (entries, cells): its values there.

    @property
    def n_levels(self) -> int:
        return len(self.starts) - 1

    def couplings(self, n_coefficients: int) -> Couplings:
        p = max(len(self.basis), 1)
        most = self.columns.size * p
        pointers = np.zeros(self.n_levels * p + 1, np.int64)
        columns = np.empty(most, np.int64)
        values = np.empty(most)
        kernels.couple(*self, np.full(n_coefficients, -1), pointers, columns, values)
        return Couplings(pointers, columns[: pointers[-1]], values[: pointers[-1]])


class Entries:
    """Numbers the columns of B: by term, then by level, and then by basis function.

    Terms have their numbers in the projection, where the largest is 0. So those of B start at 1.
    """

    def __init__(self, shapes: list[TermShape]) -> None:
        self.shapes = shapes  # Of all terms but the largest.
        self.terms = range(1, 1 + len(shapes))
        self._shape_of = dict(zip(self.terms, shapes, strict=True))
        bounds = [0, *accumulate(shape.key.size * shape.p for shape in shapes)]
        self._slices = {term: slice(*ends) for term, ends in zip(self.terms, pairwise(bounds), strict=True)}
        self.size = bounds[-1]
        # The term and the basis function of each entry of a cell.
        self.places = [(term, function) for term in self.terms for function in range(self._shape_of[term].p)]
        self._whiteners = [shape.whiteners() for shape in shapes]

    def of(self, term: int) -> slice:
        """A term's coefficients."""
        return self._slices[term]

    def of_entry(self, entry: int) -> slice:
        """The coefficients that one entry of a cell can be: one for each level of its term."""
        term, function = self.places[entry]
        return slice(self.of(term).start + function, self.of(term).stop, self._shape_of[term].p)

    def per_coefficient(self, values: Callable[[TermShape], np.ndarray]) -> np.ndarray:
        """Repeat a value of each level for each of its coefficients."""
        return np.concatenate([np.repeat(values(shape), shape.p) for shape in self.shapes])

    def columns(self, codes: list[np.ndarray]) -> np.ndarray:
        """The columns in which some rows are not zero, (entries, rows), given their levels."""
        out = allocation.empty((len(self.places), len(codes[0])), np.int32)
        levels = dict(zip(self.terms, codes, strict=True))
        for columns, (term, function) in zip(out, self.places, strict=True):
            p = self._shape_of[term].p
            within_term = levels[term] * p if p > 1 else levels[term]
            np.add(within_term, self.of(term).start + function, out=columns, casting="unsafe")
        return out

    def values(self, slopes: list[ColumnViews], codes: list[np.ndarray]) -> Floats:
        """Their values there."""
        terms = zip(self.shapes, slopes, codes, self._whiteners, strict=True)
        return np.concatenate([shape.orthogonal(x, levels, whitener) for shape, x, levels, whitener in terms])


@dataclass(frozen=True)
class _StoredShard:
    levels: slice
    arrays: dict[str, np.ndarray | Spilled]  # By field of the shard.
    weight_range: tuple[float, float]  # Of the lightest and the heaviest cell.

    def read(self) -> Shard:
        return Shard(**{field: array[:] for field, array in self.arrays.items()})


class Cells:
    """All cells, in shards that are read back from disk if they were spilled."""

    def __init__(self, buffer: SpillBuffer, shapes: list[TermShape]) -> None:
        """`buffer` holds what `keep_cells` put there. Each of its buckets becomes a shard."""
        self.largest = shapes[0]
        self.entries = Entries(shapes[1:])
        self.inverse_weights = self.largest.inverse_weights()  # The diagonal of `(A'WA)^-1`, by level.
        whiteners = self.largest.whiteners()
        self._shards = each(lambda bucket: self._sort(buffer, bucket, whiteners), buffer.buckets())
        self.count = sum(shard.arrays["columns"].shape[1] for shard in self._shards)
        weights = [weight for shard in self._shards for weight in shard.weight_range]
        self.weight_ratio = max(weights, default=1.0) / min(weights, default=1.0)

    @np.errstate(all="ignore")  # Weights beyond the range are reported once the fit is solved.
    def _sort(self, buffer: SpillBuffer, bucket: int, whiteners: Floats) -> _StoredShard:
        shapes = [self.largest, *self.entries.shapes]
        levels, records = buffer.span(bucket), buffer.take(bucket)
        largest_codes = records[0].astype(np.int64, copy=False)
        starts, order = sort_by_code(largest_codes, levels.start, levels.stop - levels.start)
        if order is not None:
            records = [field if is_constant(field) else field.take(order) for field in records]
        codes, weight = records[: len(shapes)], records[-1]
        slope_starts = accumulate((shape.p - 1 for shape in shapes), initial=len(shapes))
        slopes = [
            ColumnViews.of(np.array(records[start:stop]).reshape(-1, len(weight)))
            for start, stop in pairwise(slope_starts)
        ]

        if is_constant(weight):
            weight_range = (1.0, 1.0)
            weight = _UNIT_WEIGHTS
        else:
            weight_range = (weight.min(), weight.max())
            # Summed from the cells themselves, so that dependencies among the terms stay exact.
            filled = np.flatnonzero(np.diff(starts))
            self.inverse_weights[levels][filled] = 1 / np.add.reduceat(weight, starts[filled])
        shard = Shard(
            starts=starts,
            weight=weight,
            basis=self.largest.orthogonal(slopes[0], codes[0], whiteners) if len(slopes[0]) else _ALL_ONES,
            columns=self.entries.columns(codes[1:]),
            value=self.entries.values(slopes[1:], codes[1:]) if any(map(len, slopes[1:])) else _ALL_ONES,
        )
        arrays = {field: buffer.scratch.keep(array) for field, array in shard._asdict().items()}
        return _StoredShard(levels, arrays, weight_range)

    def unweighted(self) -> tuple[Cells, Floats]:
        """For effects without slopes: the same cells with weight 1, and each coefficient's count of them."""
        cells = copy.copy(self)
        cells._shards = [
            _StoredShard(shard.levels, {**shard.arrays, "weight": _UNIT_WEIGHTS}, (1.0, 1.0))
            for shard in self._shards
        ]
        cells.inverse_weights = np.zeros(len(self.inverse_weights))
        counts = np.zeros(self.entries.size)

        def count(_: int, levels: slice, shard: Shard) -> None:
            cells.inverse_weights[levels] = 1 / np.maximum(np.diff(shard.starts), 1)
            counts[:] += np.bincount(shard.columns.ravel(), minlength=len(counts))

        self.visit(count, most=1)
        return cells, counts

    def visit[Result](self, work: Callable[[int, slice, Shard], Result], most: int = 0) -> list[Result]:
        """Call `work(lane, levels, shard)` for each shard, on up to `most` threads."""
        return in_lanes(lambda lane, shard: work(lane, shard.levels, shard.read()), self._shards, most)
