"""The sum over clusters of U_g U_g', where U_g sums the scores in cluster g."""

from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np

from polars_fwl.estimation.problem import Key
from polars_fwl.inference.score_sums import (
    FIRST_SCORE,
    CellScores,
    ScoreSums,
    add_by_level,
    add_outer_products,
)
from polars_fwl.kernels.jit import Floats, Ints
from polars_fwl.runtime.blocks import Block, ColumnViews
from polars_fwl.runtime.fold import Summaries, Totals
from polars_fwl.runtime.ordering import sum_equal_keys
from polars_fwl.runtime.scratch import Scratch


class Shape(NamedTuple):
    n_outcomes: int
    n_groups: int
    p: int


@dataclass
class ClusterSums(Summaries):
    outer_products: Totals  # (outcomes, groups, p, p)
    n_clusters: Totals  # (groups,)

    @classmethod
    def zeros(cls, shape: Shape) -> Self:
        return cls(Totals(np.zeros((*shape, shape.p))), Totals(np.zeros(shape.n_groups)))

    def add(self, key: Key, cells: CellScores) -> None:
        """The cells are whole clusters, and `key` is the first of theirs. One without rows adds nothing."""
        groups, has_rows = key.groups_of(cells.codes[0]), cells.counts > 0
        add_outer_products(cells.records, cells.records, groups, self.outer_products.array)
        counts = self.n_clusters.array
        counts += np.bincount(groups, has_rows, len(counts)) if len(groups) else np.count_nonzero(has_rows)


class ScatteredClusters:
    """A cluster's rows may lie anywhere, so every U_g is kept until the pass ends."""

    def __init__(self, keys: list[Key], shape: Shape, n_rows: int, scratch: Scratch) -> None:
        self.key = keys[0]
        self.shape = shape
        self.scores = ScoreSums(keys, shape.n_outcomes, shape.p, n_rows, scratch)

    def add(self, block: Block, design: ColumnViews, residuals: Floats) -> None:
        self.scores.add(block, design, residuals)

    def merge(self, other: Self) -> None:
        self.scores.merge(other.scores)

    def total(self) -> ClusterSums:
        return self.scores.fold(
            lambda: ClusterSums.zeros(self.shape), lambda sums, cells: sums.add(self.key, cells)
        )


class SortedClusters:
    """The rows are sorted by cluster, so only a block's first and last clusters can go on in other blocks."""

    def __init__(self, key: Key, shape: Shape) -> None:
        self.key = key
        self.shape = shape
        self.whole = ClusterSums.zeros(shape)
        self.end_codes: list[Ints] = []
        self.end_records: list[Floats] = []

    def add(self, block: Block, design: ColumnViews, residuals: Floats) -> None:
        codes = block.codes[self.key.position]
        clusters = np.arange(codes[0], codes[-1] + 1)
        records = np.zeros((self.shape.n_outcomes, len(clusters), FIRST_SCORE + self.shape.p))
        places = codes - codes[0]
        for table, factors in zip(records, residuals, strict=True):
            add_by_level(design, factors, places, table)
        self.whole.add(self.key, CellScores([clusters[1:-1]], list(records[:, 1:-1])))
        ends = sorted({0, len(clusters) - 1})
        self.end_codes.append(clusters[ends])
        self.end_records.append(records[:, ends])

    def merge(self, other: Self) -> None:
        self.whole.merge(other.whole)
        self.end_codes += other.end_codes
        self.end_records += other.end_records

    def total(self) -> ClusterSums:
        if self.end_codes:
            records = np.ascontiguousarray(np.concatenate(self.end_records, axis=1))
            self.whole.add(
                self.key, CellScores(*sum_equal_keys([np.concatenate(self.end_codes)], list(records)))
            )
        return self.whole
