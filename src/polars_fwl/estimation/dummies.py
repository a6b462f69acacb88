"""Cross-products of a design with a large factor, at the cost of a design without it.

Write each column of the design as `s * [level == l]`: a *source* column s, which may be the constant,
times the dummy of one level of the factor. A column with no dummy is there in any level. Then

    sum(w * s[level == l] * t[level == m]) =  sum(w s t) over level l,    if m is l or any level
                                              0,                          if l and m differ

So the moments of the few sources within each level hold every product of the many columns. A pass
sums those, and `DesignMoments.total` spreads them out.
"""

from typing import Self

import numpy as np

from polars_fwl.estimation.moments import MAX_NUMBERS, Moments
from polars_fwl.estimation.problem import ANY_LEVEL, NO_LEVEL, Dummies
from polars_fwl.kernels.jit import Floats, Ints
from polars_fwl.runtime.blocks import Block, Rows
from polars_fwl.runtime.index import pair_up


class DesignMoments:
    """Sums what `Moments` would, for each group. `dummies` describes the leading columns."""

    def __init__(
        self,
        n_groups: int,
        k: int,
        leading: int,
        dummies: Dummies | None,
        *,
        squares: bool = True,
        frequency: bool = False,
    ) -> None:
        self.n_groups = n_groups
        self.k = k
        self.leading = leading
        self.dummies = dummies if dummies and _is_worth_it(dummies, n_groups, k, leading) else None
        if self.dummies is None:
            self.sums = Moments(n_groups, k, leading, squares=squares, frequency=frequency)
            return
        sources = self.dummies.sources
        self.read = [*sources, *range(leading, k)]  # The later columns are their own sources.
        levels = n_groups * self.dummies.key.size
        self.sums = Moments(levels, len(self.read), len(sources), squares=squares, frequency=frequency)

    def add(self, rows: Rows, block: Block) -> None:
        if self.dummies is None:
            self.sums.add(rows)
            return
        levels = block.codes[self.dummies.key.position]
        codes = pair_up(rows.codes, levels, self.dummies.key.size) if len(rows.codes) else levels
        sources = rows.columns[self.read].without_dummies(self.dummies.bases)
        self.sums.add(Rows(sources, rows.weights, codes))

    def merge(self, other: Self) -> None:
        self.sums.merge(other.sums)

    @np.errstate(all="ignore")
    def total(self) -> Moments:
        """The moments of the design's own columns, for each group."""
        dummies, sums = self.dummies, self.sums
        if dummies is None:
            return sums
        n_groups, n_levels = self.n_groups, dummies.key.size

        # Levels can be added up once they share their anchors.
        anchors = self._common_anchors(dummies)
        by_level = sums.about(anchors.repeat(n_levels, axis=0)).table.reshape(n_groups, n_levels, -1)
        overall = by_level.sum(axis=1)
        # The two extra rows are where ANY_LEVEL and NO_LEVEL index, from the end.
        rows = np.concatenate([by_level, overall[:, None], np.zeros_like(overall[:, None])], axis=1)

        # Each of `[1, columns]` as a position in `[1, sources]`, and the level in which it is not zero.
        n_later = self.k - self.leading
        sources = np.array([0, *dummies.places, *range(1 + sums.leading, 1 + sums.k)])
        levels = np.array([ANY_LEVEL, *dummies.levels, *[ANY_LEVEL] * n_later])

        total = Moments(n_groups, self.k, self.leading, squares=sums.has_squares, frequency=sums.frequency)
        a, b = np.ogrid[: 1 + self.leading, : 1 + self.k]
        source_products = sums.layout()[sources[a], sources[b]]
        total.table[:, total.layout()] = rows[:, _shared_level(levels[a], levels[b]), source_products]
        if total.has_squares:
            later_squares = overall[:, sums.square_places()[sums.leading :]]
            total.table[:, total.square_places()[self.leading :]] = later_squares
        constant_anchor = np.zeros(n_groups)
        total.anchors[:] = np.column_stack([constant_anchor, anchors])[:, sources[1:]]
        total.count[:] = overall[:, sums.fields.observations]
        total.missing = sums.missing.reshape(n_groups, n_levels).sum(axis=1)
        total.tally = sums.tally
        return total

    def _common_anchors(self, dummies: Dummies) -> Floats:
        """For each group, the sources' means in its heaviest level."""
        n_levels = dummies.key.size
        heaviest = self.sums.weight.reshape(self.n_groups, n_levels).argmax(axis=1)
        anchors: Floats = self.sums.means()[n_levels * np.arange(self.n_groups) + heaviest]
        anchors[:, dummies.bases] = 0.0  # Less any other anchor, a column would not vanish outside its level.
        return anchors


def _shared_level(left: Ints, right: Ints) -> Ints:
    """Where two columns are both not zero, given where each is."""
    keeps_left = (right == ANY_LEVEL) | (left == right)
    return np.where(left == ANY_LEVEL, right, np.where(keeps_left, left, NO_LEVEL))


def _is_worth_it(dummies: Dummies, n_groups: int, k: int, leading: int) -> bool:
    """Whether most columns are saved, and the levels' moments take not much more room than the design's."""
    n_sources = len(dummies.sources) + k - leading
    numbers = dummies.key.size * (n_sources + 1) ** 2
    room = min(16 * (k + 1) ** 2, MAX_NUMBERS // n_groups // 4)
    return k >= 2 * n_sources + 4 and numbers <= room
