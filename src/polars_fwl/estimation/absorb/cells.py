"""How the levels of several terms meet in the rows, kept compactly so that solving reads no rows."""

import copy
from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple, TypeVar

import numpy as np

from polars_fwl.estimation.absorb.basis import Basis, TermShape
from polars_fwl.kernels import assembly as kernels
from polars_fwl.kernels.jit import Floats, Ints
from polars_fwl.runtime.blocks import Block, ColumnViews
from polars_fwl.runtime.ordering import sort_by_code
from polars_fwl.runtime.scratch import Spilled
from polars_fwl.runtime.spill_buffer import SpillBuffer, is_constant, ones
from polars_fwl.runtime.threads import each, in_lanes

Result = TypeVar("Result")
_NO_ROWS = np.empty((0, 0))


def keep_cells(shelf: SpillBuffer, bases: list[Basis], block: Block, is_complete: bool) -> None:
    """A cell's keys are its level in each term and then its slopes' columns; its amount is its weight."""
    keys: list[np.ndarray] = [block.all_codes(basis.term.key.position) for basis in bases]
    keys += [column for basis in bases for column in basis.columns(block).to_numpy()]
    if is_complete and block.given_weights() is None:
        shelf.put(keys, [ones(block.length)])
        return
    weights = block.usable_weights()
    if not (usable := weights > 0).all():
        keys, weights = [key[usable] for key in keys], weights[usable]
    unit = block.given_weights() is None or (weights == 1).all()
    shelf.put(keys, [ones(len(weights)) if unit else weights])


class Shard(NamedTuple):
    """The cells of some whole levels of the largest term, laid out as `kernels.reduced` describes."""

    starts: Ints
    weight: Floats
    basis: Floats
    columns: np.ndarray
    value: Floats

    def couplings(self, size: int) -> tuple[Ints, Ints, Floats]:
        """`D'WB` as compressed rows: pointers, columns and values."""
        p = max(len(self.basis), 1)
        pointers = np.zeros((len(self.starts) - 1) * p + 1, np.int64)
        columns, sums = np.empty(self.columns.size * p, np.int64), np.empty(self.columns.size * p)
        kernels.couple(*self, np.full(size, -1), pointers, columns, sums)
        return pointers, columns[: pointers[-1]], sums[: pointers[-1]]


@dataclass
class Entries:
    """The coefficients of all terms but the largest, numbered by term, level and basis function."""

    shapes: list[TermShape]

    def __post_init__(self) -> None:
        self.offsets = np.cumsum([0, *(shape.key.size * shape.p for shape in self.shapes)]).tolist()
        self.size: int = self.offsets[-1]
        self.whiteners = [shape.whiteners() for shape in self.shapes]

    def of(self, term: int) -> slice:
        return slice(self.offsets[term], self.offsets[term + 1])

    def per_coefficient(self, values: Callable[[TermShape], np.ndarray]) -> np.ndarray:
        """Repeat a value of each level for each of its coefficients."""
        return np.concatenate([np.repeat(values(shape), shape.p) for shape in self.shapes])

    def columns(self, codes: list[np.ndarray]) -> np.ndarray:
        """The coefficients that each row touches, (entries, rows)."""
        places = [(term, a) for term, shape in enumerate(self.shapes) for a in range(shape.p)]
        out = np.empty((len(places), len(codes[0])), np.int32)
        for row, (term, a) in zip(out, places, strict=True):
            p = self.shapes[term].p
            np.add(
                codes[term] * p if p > 1 else codes[term], self.offsets[term] + a, out=row, casting="unsafe"
            )
        return out

    def values(self, slopes: list[ColumnViews], codes: list[np.ndarray]) -> Floats:
        """What each row multiplies those by."""
        parts = zip(self.shapes, slopes, codes, self.whiteners, strict=True)
        return np.concatenate([shape.orthogonal(s, c.astype(np.int64), w) for shape, s, c, w in parts])


class Cells:
    """All cells, in shards that are read back from disk if they were spilled."""

    def __init__(self, shelf: SpillBuffer, shapes: list[TermShape]) -> None:
        self.first, self.entries = shapes[0], Entries(shapes[1:])
        self.shares = self.first.shares()
        self._extremes: list[float] = []  # Of the weights in each shard that has them.
        whiteners = self.first.whiteners()
        self._shards = each(lambda bucket: self._sort(shelf, bucket, whiteners), shelf.buckets())
        self.count = sum(stored[3].shape[1] for _, stored in self._shards)

    def _sort(
        self, shelf: SpillBuffer, bucket: int, whiteners: Floats
    ) -> tuple[slice, list[np.ndarray | Spilled]]:
        levels, columns, shapes = shelf.span(bucket), shelf.take(bucket), [self.first, *self.entries.shapes]
        starts, order = sort_by_code(columns[0].astype(np.int64), levels.start, levels.stop - levels.start)
        if order is not None:
            columns = [column if is_constant(column) else column.take(order) for column in columns]
        codes, rest, weight = columns[: len(shapes)], iter(columns[len(shapes) : -1]), columns[-1]
        slopes = [
            ColumnViews.of(np.array([next(rest) for _ in range(s.p - 1)]).reshape(-1, len(weight)))
            for s in shapes
        ]
        basis = (
            self.first.orthogonal(slopes[0], codes[0].astype(np.int64), whiteners)
            if self.first.p > 1
            else _NO_ROWS
        )
        value = self.entries.values(slopes[1:], codes[1:]) if any(map(len, slopes[1:])) else _NO_ROWS
        if is_constant(weight):
            weight = np.empty(0)
        else:
            # Summed from the cells themselves, so that dependencies among the terms stay exact.
            filled = np.flatnonzero(np.diff(starts))
            self._extremes += [weight.min(), weight.max()]
            self.shares[levels][filled] = 1 / np.add.reduceat(weight, starts[filled])
        shard = Shard(starts, weight, basis, self.entries.columns(codes[1:]), value)
        return levels, [shelf.scratch.keep(array) for array in shard]

    @property
    def weight_ratio(self) -> float:
        return max(self._extremes, default=1.0) / min(self._extremes, default=1.0)

    def unweighted(self) -> tuple["Cells", Floats]:
        """For effects without slopes: the same cells with weight 1, and the weight of each coefficient."""
        cells, weight = copy.copy(self), np.zeros(self.entries.size)
        cells._shards = [
            (levels, [starts, np.empty(0), *rest]) for levels, (starts, _, *rest) in self._shards
        ]
        cells.shares = np.zeros(len(self.shares))

        def count(_: int, levels: slice, shard: Shard) -> None:
            cells.shares[levels] = 1 / np.maximum(np.diff(shard.starts), 1)
            weight[:] += np.bincount(shard.columns.ravel(), minlength=len(weight))

        self.visit(count, most=1)
        return cells, weight

    def visit(self, work: Callable[[int, slice, Shard], Result], most: int = 0) -> list[Result]:
        """Call `work(lane, levels, shard)` for each shard, on up to `most` threads."""
        return in_lanes(
            lambda lane, item: work(lane, item[0], Shard(*(a[:] for a in item[1]))), self._shards, most
        )
