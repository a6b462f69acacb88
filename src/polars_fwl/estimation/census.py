"""Facts about the sample that must be known before the design can be written down."""

from dataclasses import dataclass

import numpy as np

from polars_fwl.estimation.absorb.basis import empty_ranges, ends_of
from polars_fwl.estimation.absorb.singletons import Singletons, find_singletons
from polars_fwl.estimation.problem import Key, Problem
from polars_fwl.kernels import polynomials as kernels
from polars_fwl.kernels.jit import Flags, Floats
from polars_fwl.runtime.blocks import Block
from polars_fwl.runtime.fold import Source, Summaries, SummaryList, Totals


@dataclass
class _Census(Summaries):
    seen: SummaryList[Totals]  # For each key, which levels have a row.
    ranges: SummaryList[Totals]  # For each time, its range in each group.


def take_census(
    source: Source, problem: Problem, keys: list[Key], n_times: int
) -> tuple[Singletons, list[Flags], list[Floats]]:
    """The singletons, the levels of `keys` that other rows have, and each group's first times.

    The times are the first `n_times` columns.
    """
    singletons = find_singletons(source, problem)
    groups = problem.groups

    def start() -> _Census:
        return _Census(
            seen=SummaryList(Totals(np.zeros(key.size, bool), np.logical_or) for key in keys),
            ranges=SummaryList(empty_ranges(groups) for _ in range(n_times)),
        )

    def add(census: _Census, block: Block) -> None:
        weights = block.usable_weights()
        usable = weights > 0
        rows = slice(None) if usable.all() else usable
        for key, seen in zip(keys, census.seen, strict=True):
            seen.array[block.codes[key.position][rows]] = True
        for times, ranges in zip(block.values[:n_times].to_numpy(), census.ranges, strict=True):
            kernels.widen_ranges(times, weights, block.codes[groups.position], ranges.array)

    census = singletons.leave_out(source).fold(start, add)
    return singletons, [seen.array for seen in census.seen], [ends_of(ranges)[0] for ranges in census.ranges]
