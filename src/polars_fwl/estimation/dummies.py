"""Cross-products of a design with a large factor, at the cost of a design without it.

Within one level, a dummy is a constant, and its product with a number is that number or zero. So
the moments of the other columns in each level hold everything.
"""

from typing import Self

import numpy as np

from polars_fwl.estimation.moments import MAX_NUMBERS, Moments
from polars_fwl.estimation.problem import ANY_LEVEL, NO_LEVEL, Dummies
from polars_fwl.runtime.blocks import Block, Rows
from polars_fwl.runtime.index import pair_up


class DesignMoments:
    """Sums what `Moments` would, for each group. `dummies` describes the leading columns."""

    def __init__(self, n_groups: int, k: int, leading: int, dummies: Dummies | None, **options: bool) -> None:
        self.shape, self.options = (n_groups, k, leading), options
        self.dummies = dummies if dummies and _is_worth_it(dummies, *self.shape) else None
        if self.dummies is None:
            self.sums = Moments(*self.shape, **options)
            return
        self.read = [*self.dummies.sources, *range(leading, k)]
        self.sums = Moments(
            n_groups * self.dummies.key.size, len(self.read), len(self.dummies.sources), **options
        )

    def add(self, rows: Rows, block: Block) -> None:
        if self.dummies is None:
            self.sums.add(rows)
            return
        levels = block.codes[self.dummies.key.position]
        codes = pair_up(rows.codes, levels, self.dummies.key.size) if len(rows.codes) else levels
        self.sums.add(Rows(rows.columns[self.read].undummied(self.dummies.bases), rows.weights, codes))

    def merge(self, other: Self) -> None:
        self.sums.merge(other.sums)

    @np.errstate(all="ignore")
    def total(self) -> Moments:
        if self.dummies is None:
            return self.sums
        (n_groups, k, leading), size, sums = self.shape, self.dummies.key.size, self.sums
        heaviest = sums.weight.reshape(n_groups, size).argmax(axis=1) + size * np.arange(n_groups)
        anchors = sums.means()[heaviest]
        anchors[:, self.dummies.bases] = 0.0  # Any other anchor would not vanish outside the level.
        by_level = sums.about(anchors.repeat(size, axis=0)).table.reshape(n_groups, size, -1)
        overall = by_level.sum(axis=1, keepdims=True)
        by_level = np.concatenate([by_level, overall, np.zeros_like(overall)], axis=1)

        places = np.array([0, *self.dummies.places, *range(1 + sums.leading, 1 + sums.k)])
        levels = np.array([ANY_LEVEL, *self.dummies.levels, *[ANY_LEVEL] * (k - leading)])
        a, b = np.ogrid[: leading + 1, : k + 1]
        shared = np.select(
            [levels[a] == ANY_LEVEL, (levels[b] == ANY_LEVEL) | (levels[a] == levels[b])],
            [levels[b], levels[a]],
            NO_LEVEL,
        )
        total = Moments(*self.shape, **self.options)
        total.table[:, total.layout()] = by_level[:, shared, sums.layout()[places[a], places[b]]]
        if total.has_squares and k > leading:
            total.table[:, leading - k :] = overall[:, 0, leading - k :]
        total.count[:], total.missing = overall[:, 0, 0], sums.missing.reshape(n_groups, size).sum(axis=1)
        total.anchors[:], total.tally = (
            np.column_stack([np.zeros(n_groups), anchors])[:, places[1:]],
            sums.tally,
        )
        return total


def _is_worth_it(dummies: Dummies, n_groups: int, k: int, leading: int) -> bool:
    few = len(dummies.sources) + k - leading
    numbers = dummies.key.size * (few + 1) ** 2
    return k >= 2 * few + 4 and numbers <= min(16 * (k + 1) ** 2, MAX_NUMBERS // n_groups // 4)
