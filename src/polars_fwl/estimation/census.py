"""Facts about the sample that must be known before the design can be written down."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from polars_fwl.estimation.absorb.basis import empty_ranges, ends_of
from polars_fwl.estimation.problem import Key
from polars_fwl.kernels import polynomials as kernels
from polars_fwl.kernels.jit import Flags, Floats
from polars_fwl.runtime.blocks import Block
from polars_fwl.runtime.fold import Source, Summaries, SummaryList, Totals


class Range(NamedTuple):
    """Of a column in each level of a key; zeros for a level with no row."""

    low: Floats
    high: Floats


class Census(NamedTuple):
    seen: list[Flags]  # For each key, which levels have a row.
    ranges: list[Range]
    is_whole: Flags  # For each ranged column, whether it holds only whole numbers.


@dataclass
class _Sums(Summaries):
    seen: SummaryList[Totals]
    ranges: SummaryList[Totals]
    is_whole: Totals


def take_census(source: Source, keys: list[Key], ranged: list[Key], finds_whole: bool = False) -> Census:
    """One pass. The first columns are each ranged within the levels of one of the `ranged` keys."""

    def start() -> _Sums:
        return _Sums(
            seen=SummaryList(Totals(np.zeros(key.size, bool), np.logical_or) for key in keys),
            ranges=SummaryList(map(empty_ranges, ranged)),
            is_whole=Totals(np.full(len(ranged), finds_whole), np.logical_and),
        )

    def add(sums: _Sums, block: Block) -> None:
        weights = block.usable_weights()
        usable = weights > 0
        rows = slice(None) if usable.all() else usable
        for key, seen in zip(keys, sums.seen, strict=True):
            seen.array[block.codes[key.position][rows]] = True
        columns = block.values[: len(ranged)].to_numpy()
        for key, column, ranges in zip(ranged, columns, sums.ranges, strict=True):
            kernels.widen_ranges(column, weights, block.codes[key.position], ranges.array)
        if finds_whole:
            sums.is_whole.array &= (columns == np.floor(columns))[:, rows].all(axis=1)

    sums = source.fold(start, add)
    return Census(
        seen=[seen.array for seen in sums.seen],
        ranges=[Range(*ends_of(ranges)) for ranges in sums.ranges],
        is_whole=sums.is_whole.array,
    )
