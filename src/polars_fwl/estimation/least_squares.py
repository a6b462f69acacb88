"""One regression per level, solved from moments, and again more precisely where digits were lost."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from polars_fwl.estimation.level_coefficients import LevelCoefficients
from polars_fwl.estimation.moments import Moments, PreciseMoments
from polars_fwl.estimation.problem import Noise
from polars_fwl.kernels import ldl as kernels
from polars_fwl.kernels.jit import Flags, Floats, Ints
from polars_fwl.kernels.machine import aligned_zeros
from polars_fwl.runtime.blocks import Block, ColumnViews, Rows, Source
from polars_fwl.runtime.threads import in_slices

# Rounding errors may be magnified this much before a level is summed again: to about 1e-10.
# Small jobs are redone sooner, since that costs nothing.
MAX_LOSS, MAX_LOSS_IF_SMALL, SMALL_JOB = 5e5, 30.0, 50_000

_NO_TABLE, _NO_STACK = np.empty((0, 0)), np.empty((0, 0, 0))


@dataclass
class Solution:
    """Regressions on p columns, the constant first, with the terms of `kernels.solve`."""

    layer: LevelCoefficients
    loss: Floats  # (levels,), or a single zero where nothing can be lost.
    details: Floats  # (levels, columns, p + 3), or empty if not asked for.
    is_precise: bool = False

    @property
    def p(self) -> int:
        return self.layer.q + 1

    @property
    def pivots(self) -> Floats:
        return self.details[:, : self.p, self.p]

    @cached_property
    def kept(self) -> Flags:
        """Not to be asked for before any `solve_again_precisely`."""
        return self.pivots > 0

    @property
    def relations(self) -> Floats:
        return self.details[:, : self.p, : self.p]

    @property
    def rss(self) -> Floats:
        return self.details[:, self.p :, self.p]

    @property
    def noise(self) -> Floats:
        """The squared norm that rounding alone could leave in each regressor's relation."""
        return self.details[:, : self.p, self.p + 2]

    @property
    def out_of_range(self) -> Flags:
        return np.isnan(self.loss)

    def coefficients(self) -> Floats:
        """(levels, targets, p), with the intercept at the origin."""
        coefficients = -self.layer.relations
        coefficients[:, :, 0] = -self.details[:, self.p :, self.p + 1]
        return coefficients + 0.0

    def loadings(self) -> Floats:
        """The targets' coefficients on the orthonormal regressors, (levels, targets, p)."""
        return self.details[:, self.p :, : self.p] * np.sqrt(self.pivots)[:, None, :]

    def _scales(self) -> Floats:
        return 1 / np.sqrt(np.where(self.kept, self.pivots, np.inf))

    def whitener(self) -> Floats:
        """Matrices, (levels, p, p), that make `[1, regressors - anchors]` orthonormal, or zero."""
        return self.relations * self._scales()[:, :, None]

    def root(self) -> Floats:
        """Matrices R, (levels, p, p), that turn loadings into coefficients; `R R'` is the bread."""
        root = self.relations.transpose(0, 2, 1).copy()
        root[:, 0] = self.details[:, : self.p, self.p + 1]
        root *= self._scales()[:, None, :]
        return root

    def identifies(self, regressors: ColumnViews, codes: Ints, weight: Floats) -> Flags | bool:
        """Whether rows obey the relations by which the sample's regressors were dependent.

        Any other row's prediction would depend on which regressor was dropped.
        """
        dropped = ~self.kept
        dropped[:, 0] = False
        if not dropped.any():
            return True
        relations = self.relations * dropped[:, :, None]
        broken = abs(self.layer.design(regressors, codes, relations))
        # Rounding explains a small part of the relation's summands, and the sample's own noise.
        bounds = 1e-9 * abs(relations)
        total = np.where(weight > 0, weight, 1.0)[:, None]
        bounds[:, :, 0] += 100 * np.sqrt(self.noise / total)
        # A multiple that should be zero is rounding of the others, and shows in rows where they all vanish.
        spreads = np.sqrt(np.where(self.kept, self.pivots, 0.0) / total)
        bounds[:, :, 0] += 1e-12 * (abs(relations) * spreads[:, None, :]).sum(axis=2)
        sizes = ColumnViews.of(abs(self.layer.design(regressors, codes)[1:]))
        slack = LevelCoefficients(np.zeros((len(weight), self.p - 1)), self.p - 1).design(
            sizes, codes, bounds
        )
        return np.asarray(~(broken > slack).any(axis=0))


def solve(moments: Moments, noise: Noise, *, intercept: bool = True, details: bool = True) -> Solution:
    """Regress the later columns on the leading ones. `noise` covers all columns."""
    table = moments.table if intercept else moments.about(0.0).table
    return _solve_table(table, _NO_TABLE, moments.leading, noise, intercept, details)


def _solve_table(
    high: Floats, low: Floats, q: int, noise: Noise, intercept: bool, detailed: bool
) -> Solution:
    levels, k = len(high), len(noise.relative)
    layer = aligned_zeros(levels, k + (k - q) * (q + 1))
    details = np.empty((levels, k + 1, q + 4)) if detailed else _NO_STACK
    if q == 0 and intercept and not detailed:
        in_slices(lambda part: kernels.solve_means(high[part], k, layer[part]), levels)
        return Solution(LevelCoefficients(layer, q), np.zeros(1), details)
    loss = np.empty(levels)

    def solve_part(part: slice) -> None:
        floor = noise.floor[part] if len(noise.floor) > 1 else noise.floor
        outputs = layer[part], loss[part], details[part], np.zeros((kernels.PLANES, k + 1, q + 2))
        kernels.solve_levels(high[part], low[part], q + 1, intercept, noise.relative, floor, *outputs)

    in_slices(solve_part, levels, grain=200_000 // (k + 1) ** 3 + 1)
    layer[np.isnan(loss)] = np.nan
    return Solution(LevelCoefficients(layer, q), loss, details)


def solve_again_precisely(
    solution: Solution,
    moments: Moments,
    noise: Noise,
    source: Source,
    view: Callable[[Block], Rows],
    *,
    intercept: bool = True,
) -> None:
    """Sum and solve again in double-double, for the levels that lost digits. Updates both arguments.

    Cross-products square the condition number, so this is what makes the result as good as the data.
    """
    if solution.loss.max() <= MAX_LOSS_IF_SMALL:
        return
    k, q, count = moments.k, moments.leading, moments.count
    small = count.sum() * (k + 1) * (q + 1) <= SMALL_JOB
    limit = MAX_LOSS_IF_SMALL if small else MAX_LOSS / np.maximum(np.sqrt(count) / 30, 1)
    chosen = np.flatnonzero(solution.loss > limit)
    if not len(chosen):
        return
    slots = np.full(len(count), -1)
    slots[chosen] = np.arange(len(chosen))
    subset = moments.subset(chosen)
    subset.anchors[:], rough = _plain_anchors(subset) if intercept else 0.0, subset.table
    precise = source.fold(
        lambda: PreciseMoments(rough, k, q, slots), lambda sums, block: sums.add(view(block))
    )
    floor = noise.floor[chosen] if len(noise.floor) > 1 else noise.floor
    high, low = precise.table
    better = _solve_table(high, low, q, Noise(noise.relative, floor), intercept, len(solution.details) > 0)
    solution.layer.table[chosen] = better.layer.table
    if len(solution.details):
        solution.details[chosen] = better.details
    solution.is_precise = True
    if intercept:
        moments.table[chosen] = high


def _plain_anchors(moments: Moments) -> Floats:
    """The means, but zero where that is as good: it keeps dummies sparse."""
    means, q = moments.means(), moments.leading
    with np.errstate(all="ignore"):
        variances = np.diagonal(moments.centred_products(), axis1=1, axis2=2) / moments.weight[:, None]
        means[:, :q][means[:, :q] ** 2 < variances] = 0.0
    return means
