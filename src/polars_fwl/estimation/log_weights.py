"""The sum of the logarithms of the weights in each group, which the likelihood needs."""

from typing import Self

import numpy as np

from polars_fwl.estimation.moments import Moments
from polars_fwl.estimation.problem import Problem
from polars_fwl.kernels.jit import Floats
from polars_fwl.runtime.blocks import Block, ColumnViews, Rows


class LogWeights:
    """It stays zero unless it is `wanted` and the weights are analytic."""

    def __init__(self, problem: Problem, wanted: bool) -> None:
        self.groups = problem.groups
        is_needed = wanted and problem.weighted and not problem.frequency
        self.moments = Moments(self.groups.size, 1, 0) if is_needed else None

    def add(self, block: Block) -> None:
        if self.moments:
            logs = ColumnViews.of(np.log(block.usable_weights()))
            self.moments.add(Rows(logs, ColumnViews.ones(block.length), block.codes[self.groups.position]))

    def merge(self, other: Self) -> None:
        if self.moments and other.moments:
            self.moments.merge(other.moments)

    def total(self) -> Floats:
        if self.moments is None:
            return np.zeros(self.groups.size)
        return self.moments.means()[:, 0] * self.moments.count
