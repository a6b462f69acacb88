"""One regression for each level, solved from moments, and again more precisely where digits were lost.

X is `[1, regressors - anchors]`, with p columns, y is a target less its anchor, and W holds the weights.
The normal equations `X'WX b = X'Wy` are solved by the factorisation `X'WX = L D L'` (`kernels.ldl`):

    Q = X L^-T D^-1/2     is orthonormal: Q'WQ = I. `whitener` is `D^-1/2 L^-1`.
    c = Q'Wy              are the target's `loadings`. Their squares are the sequential sums of squares.
    b = R c               with `root` R = L^-T D^-1/2, so that `R R' = (X'WX)^-1` is a sandwich's bread.

A *level* here is whatever has a regression of its own: a level of an absorbed term, or a whole group.

A regressor that is collinear with those before it has a pivot of 0 in D, and a zero column in Q and R.

Forming `X'WX` squares the condition number of X, so it can lose twice the digits that a QR
decomposition would. The factorisation gives a condition estimate for each level. Where it is large,
`solve_again_precisely` reads the rows once more and repeats everything with about 32 digits.
"""

import threading
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from polars_fwl.estimation.level_coefficients import LevelCoefficients
from polars_fwl.estimation.moments import Moments, PreciseMoments
from polars_fwl.estimation.problem import Noise
from polars_fwl.kernels import ldl as kernels
from polars_fwl.kernels.jit import Flags, Floats, Ints
from polars_fwl.kernels.layouts import coefficient_row
from polars_fwl.kernels.machine import aligned_zeros
from polars_fwl.runtime.blocks import Block, ColumnViews, Rows
from polars_fwl.runtime.fold import Source
from polars_fwl.runtime.threads import in_slices

# Rounding errors may be magnified this much before a level is summed again: to about 1e-10.
MAX_CONDITION = 5e5
# That allows for this many roundings in a sum. A sum of n rows has about the root of n, which may be more.
USUAL_ROUNDINGS = 30
# A job of at most this many products is redone at a much lower condition estimate, since that costs nothing.
SMALL_JOB = 50_000
MAX_CONDITION_IF_SMALL = 30.0

# How far a new row may miss a dependency among the regressors, and still be taken to obey it:
SUMMAND_TOLERANCE = 1e-9  # A share of the dependency's summands, whose coefficients have about ten digits.
NOISE_TOLERANCE = 100  # A multiple of the rounding noise in a typical row of the sample.
# A share of the summands' typical sizes in the sample. A coefficient that should be zero is rounding of
# the others, and shows in a row where they all vanish.
SPREAD_TOLERANCE = 1e-12

_TEST = "_test"  # The attribute in which a solution keeps its estimability test, once asked.
_ONE_AT_A_TIME = threading.Lock()
_NO_TABLE = np.empty((0, 0))


@dataclass
class Solution:
    """A regression for each level, on p columns with the constant first.

    The arrays from `inverse_factor` on are the details. They have no levels unless they were asked for.
    """

    by_level: LevelCoefficients
    # An estimate of the factor by which rounding errors were magnified, or NaN where squares are beyond
    # the range of Float64: (levels,), or a single zero where nothing can be lost.
    condition: Floats
    inverse_factor: Floats  # L^-1, (levels, p, p).
    constants: Floats  # Its first column for regressors that are measured from zero, (levels, p).
    pivots: Floats  # D, (levels, p).
    squared_noise: Floats  # The pivots that rounding errors in the data alone could give, (levels, p).
    multiples: Floats  # The targets' rows of L, (levels, targets, p).
    intercepts: Floats  # For columns that are measured from zero, (levels, targets).
    rss: Floats  # (levels, targets)
    is_precise: bool = False

    @property
    def p(self) -> int:
        return self.by_level.q + 1

    @property
    def has_details(self) -> bool:
        return len(self.pivots) > 0

    @cached_property
    def kept(self) -> Flags:
        """Which columns are not collinear. Not to be asked for before any `solve_again_precisely`."""
        return self.pivots > 0

    @property
    def out_of_range(self) -> Flags:
        return np.isnan(self.condition)

    def coefficients(self) -> Floats:
        """(levels, targets, p), with the intercept at the origin."""
        coefficients = -self.by_level.minus_coefficients
        coefficients[:, :, 0] = self.intercepts
        return coefficients + 0.0  # Which turns minus zero into zero.

    def loadings(self) -> Floats:
        """The targets' coefficients on the orthonormal regressors, (levels, targets, p)."""
        return self.multiples * np.sqrt(self.pivots)[:, None, :]

    def _scales(self) -> Floats:
        """`D^-1/2`, with zero for a dropped column."""
        return 1 / np.sqrt(np.where(self.kept, self.pivots, np.inf))

    @np.errstate(all="ignore")
    def whitener(self) -> Floats:
        """Matrices, (levels, p, p), that make `[1, regressors - anchors]` orthonormal, or zero."""
        return self.inverse_factor * self._scales()[:, :, None]

    @np.errstate(all="ignore")
    def root(self) -> Floats:
        """Matrices R, (levels, p, p), that turn loadings into `coefficients`; `R R'` is the bread."""
        root = self.inverse_factor.transpose(0, 2, 1).copy()
        root[:, 0] = self.constants
        root *= self._scales()[:, None, :]
        return root

    def mean_design(self) -> Floats:
        """The mean of `[1, regressors - anchors]` over each level's rows, if there is an intercept."""
        means = np.ones((len(self.pivots), self.p))
        # A regressor's row of the inverse factor is a combination with earlier ones that averages zero.
        for a in range(1, self.p):
            means[:, a] = -np.einsum("lb,lb->l", self.inverse_factor[:, a, :a], means[:, :a])
        return means

    def identifies(self, regressors: ColumnViews, codes: Ints, weight: Floats) -> Flags | bool:
        """The estimability test: whether each row's prediction is the same whichever regressor was dropped.

        A dropped regressor's row of the inverse factor is a dependency: a combination of the
        regressors that vanishes on the sample. A prediction is estimable where all of those vanish
        too. `weight` is that of each level's sample.
        """
        if self.kept[:, 1:].all():
            return True
        with _ONE_AT_A_TIME:  # Threads share one copy, since it is as large as the solution.
            if _TEST not in vars(self):
                vars(self)[_TEST] = self._estimability_test(weight)
        dependencies, bounds = vars(self)[_TEST]
        missed_by = abs(self.by_level.design(regressors, codes, dependencies))
        sizes = ColumnViews.of(abs(self.by_level.design(regressors, codes)[1:]))
        unanchored = LevelCoefficients(np.zeros((len(weight), self.p - 1)), self.p - 1)
        allowed = unanchored.design(sizes, codes, bounds)
        return np.asarray(~(missed_by > allowed).any(axis=0))

    def _estimability_test(self, weight: Floats) -> tuple[Floats, Floats]:
        """The dependencies, and what rounding explains of each, as a function of `[1, |x - anchors|]`."""
        dropped = ~self.kept
        dropped[:, 0] = False
        dependencies = self.inverse_factor * dropped[:, :, None]
        total = np.where(weight > 0, weight, 1.0)[:, None]
        spreads = np.sqrt(np.where(self.kept, self.pivots, 0.0) / total)
        bounds = abs(dependencies)
        typical_sizes = np.einsum("lab,lb->la", bounds, spreads)
        bounds *= SUMMAND_TOLERANCE
        bounds[:, :, 0] += NOISE_TOLERANCE * np.sqrt(self.squared_noise / total)
        bounds[:, :, 0] += SPREAD_TOLERANCE * typical_sizes
        return dependencies, bounds

    def __getstate__(self) -> dict[str, object]:
        return {name: value for name, value in vars(self).items() if name != _TEST}

    def replace_levels(self, levels: Ints, better: Solution) -> None:
        """Take some levels from a more precise solution. The condition estimates stay as they were."""
        self.by_level.table[levels] = better.by_level.table
        if self.has_details:
            for detail, better_detail in zip(self._details(), better._details(), strict=True):
                detail[levels] = better_detail
        self.is_precise = True

    def _details(self) -> list[Floats]:
        """In the order in which `kernels.solve_levels` takes them."""
        of_regressors = [self.inverse_factor, self.constants, self.pivots, self.squared_noise]
        return [*of_regressors, self.multiples, self.intercepts, self.rss]


def solve(moments: Moments, noise: Noise, *, intercept: bool = True, details: bool = True) -> Solution:
    """Regress the later columns on the leading ones. `noise` covers all columns."""
    # Without an intercept, nothing would make up for the anchors.
    table = moments.table if intercept else moments.about(0.0).table
    return _solve_table(table, _NO_TABLE, moments.leading, noise, intercept, details)


def _solve_table(
    high: Floats, low: Floats, q: int, noise: Noise, intercept: bool, detailed: bool
) -> Solution:
    """`high` is a table of moments. `low` has its low halves, or no rows."""
    levels, k = len(high), len(noise.relative)
    solution = _blank_solution(levels, q, k - q, detailed)
    fitted = solution.by_level.table
    if q == 0 and intercept and not detailed:
        in_slices(lambda part: kernels.solve_means(high[part], k, fitted[part]), levels)
        solution.condition = np.zeros(1)
        return solution

    def solve_part(part: slice) -> None:
        floor = noise.floor[part] if len(noise.floor) > 1 else noise.floor
        work = np.zeros((kernels.PLANES, k + 1, q + 2))
        outputs = [output[part] for output in (fitted, solution.condition, *solution._details())]
        kernels.solve_levels(high[part], low[part], q + 1, intercept, noise.relative, floor, work, *outputs)

    in_slices(solve_part, levels, grain=200_000 // (k + 1) ** 3 + 1)
    fitted[solution.out_of_range] = np.nan
    return solution


def _blank_solution(levels: int, q: int, n_targets: int, detailed: bool) -> Solution:
    p = q + 1
    detailed_levels = levels if detailed else 0
    return Solution(
        by_level=LevelCoefficients(aligned_zeros(levels, coefficient_row(q, n_targets).width), q),
        condition=np.empty(levels),
        inverse_factor=np.empty((detailed_levels, p, p)),
        constants=np.empty((detailed_levels, p)),
        pivots=np.empty((detailed_levels, p)),
        squared_noise=np.empty((detailed_levels, p)),
        multiples=np.empty((detailed_levels, n_targets, p)),
        intercepts=np.empty((detailed_levels, n_targets)),
        rss=np.empty((detailed_levels, n_targets)),
    )


def solve_again_precisely(
    solution: Solution,
    moments: Moments,
    noise: Noise,
    source: Source,
    view: Callable[[Block], Rows],
    *,
    intercept: bool = True,
) -> None:
    """Sum and solve again in double-double, for the levels that lost digits.

    It updates `solution` in place, and `moments` too if there is an intercept. `view` gives the rows of a
    block that the `moments` were summed from.
    """
    chosen = levels_that_lost_digits(solution.condition, moments)
    if not len(chosen):
        return
    slots = np.full(len(moments.table), -1)
    slots[chosen] = np.arange(len(chosen))
    rough = moments.subset(chosen)
    rough.anchors[:] = _plain_anchors(rough) if intercept else 0.0
    precise = source.fold(lambda: PreciseMoments(rough, slots), lambda sums, block: sums.add(view(block)))

    high, low = precise.table
    floor = noise.floor[chosen] if len(noise.floor) > 1 else noise.floor
    chosen_noise = Noise(noise.relative, floor)
    better = _solve_table(high, low, moments.leading, chosen_noise, intercept, solution.has_details)
    solution.replace_levels(chosen, better)
    if intercept:
        moments.table[chosen] = high


def levels_that_lost_digits(condition: Floats, moments: Moments, most: float = MAX_CONDITION) -> Ints:
    """Given by what factor the rounding errors of each level's moments were magnified."""
    if condition.max() <= MAX_CONDITION_IF_SMALL:
        return np.empty(0, np.int64)
    if moments.count.sum() * (moments.k + 1) * (moments.leading + 1) <= SMALL_JOB:
        return np.flatnonzero(condition > MAX_CONDITION_IF_SMALL)
    # Rounding errors in a sum grow as the root of its rows, so a long sum is allowed less magnification.
    growth = np.maximum(np.sqrt(moments.count) / USUAL_ROUNDINGS, 1)
    return np.flatnonzero(condition > most / growth)


def _plain_anchors(moments: Moments) -> Floats:
    """The means, but zero for a regressor within a standard deviation of it: that keeps dummies sparse."""
    anchors = moments.means()
    of_regressors = anchors[:, : moments.leading]
    with np.errstate(all="ignore"):
        variances = np.diagonal(moments.centred_products(), axis1=1, axis2=2) / moments.weight[:, None]
        of_regressors[of_regressors**2 < variances] = 0.0
    return anchors
