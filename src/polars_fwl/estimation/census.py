"""Facts about the sample that must be known before the design can be written down."""

import numpy as np

from polars_fwl.estimation.absorb.basis import empty_ranges
from polars_fwl.estimation.absorb.singletons import Singletons, find_singletons
from polars_fwl.estimation.problem import Key, Problem
from polars_fwl.kernels import polynomials as kernels
from polars_fwl.kernels.jit import Flags, Floats
from polars_fwl.runtime.blocks import Block, Several, Source, Totals


def take_census(
    source: Source, problem: Problem, keys: list[Key], n_times: int
) -> tuple[Singletons, list[Flags], list[Floats]]:
    """The singletons, the levels of `keys` that other rows have, and each group's first times.

    The times are the first `n_times` columns.
    """
    singletons, groups = find_singletons(source, problem), problem.groups

    def start() -> Several:
        seen = Several({i: Totals(np.zeros(key.size, bool), np.logical_or) for i, key in enumerate(keys)})
        return Several(seen=seen, ranges=Several({j: empty_ranges(groups) for j in range(n_times)}))

    def add(sums: Several, block: Block) -> None:
        weights = block.usable_weights()
        usable = weights > 0
        for i, key in enumerate(keys):
            sums["seen"][i].array[block.codes[key.position][slice(None) if usable.all() else usable]] = True
        for j, times in enumerate(block.values[:n_times].to_numpy()):
            kernels.widen_ranges(times, weights, block.codes[groups.position], sums["ranges"][j].array)

    sums = singletons.leave_out(source).fold(start, add)
    lowest = [np.nan_to_num(ranges.array[:, 1], posinf=0.0) for ranges in sums["ranges"].values()]
    return singletons, [levels.array for levels in sums["seen"].values()], lowest
