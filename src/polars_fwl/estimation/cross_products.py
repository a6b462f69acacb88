"""Accumulate the cross-products of what the absorbed terms leave, and solve the normal equations.

With X the regressors and Y the targets, both less their fit on the absorbed terms, one pass gives X'WX,
X'WY and the diagonal of Y'WY in each group. Those are all that least squares needs. Plain effects
usually spare even that pass: see `absorb.within`. Two things can call for another: a projection whose error
is not small beside what it leaves, and cross-products that lost digits.
"""

from dataclasses import dataclass

import numpy as np

from polars_fwl.estimation import magnitudes
from polars_fwl.estimation.absorb.absorption import Absorption, leaves_rows_unfitted, refine
from polars_fwl.estimation.absorb.projection import Projection
from polars_fwl.estimation.dummies import DesignMoments
from polars_fwl.estimation.least_squares import (
    MAX_CONDITION,
    Solution,
    levels_that_lost_digits,
    solve,
    solve_again_precisely,
)
from polars_fwl.estimation.log_weights import LogWeights
from polars_fwl.estimation.moments import Moments
from polars_fwl.estimation.problem import Key, Noise, Problem
from polars_fwl.estimation.resolution import check_column, check_dropped
from polars_fwl.kernels.jit import Floats
from polars_fwl.runtime.blocks import Block, Rows
from polars_fwl.runtime.fold import Source, Summaries

# The rounding errors that absorbing leaves in a column, relative to its spread: if it only subtracts
# means, and otherwise. Several terms also leave an error relative to what remains of the column.
MEANS_NOISE = 1e-15
ABSORBED_NOISE = 1e-13
SOLVER_NOISE = 1e-10
# The projection is refined if it leaves less than this share of a column's squares, or if the regression
# magnifies errors by more than this: either would bring its tolerance up into the reported digits.
LITTLE_LEFT = 1e-8
ILL_CONDITIONED = 1e9
# A plain pass is far cheaper than a precise one, so it is made a digit sooner.
MAX_CONDITION_FROM_SUMS = MAX_CONDITION / 10


@dataclass(frozen=True)
class CrossProducts:
    """Of the regressors and the targets in each group, less the absorbed terms."""

    moments: Moments
    noise: Noise  # The rounding errors in those columns, by which collinearity is judged.
    log_weights: Floats  # Their sum in each group, for the likelihood.


@dataclass(frozen=True)
class Regression:
    cross_products: CrossProducts
    solution: Solution
    absorption: Absorption | None  # As given, or refined.


@dataclass(frozen=True)
class Within:
    """Takes from a block the regressors and the targets, less their fit on the absorbed terms."""

    projection: Projection | None
    groups: Key

    def __call__(self, block: Block) -> Rows:
        values = self.projection.within(block) if self.projection else block.values
        return Rows(values, block.weights, block.codes[self.groups.position])


@dataclass
class _Sums(Summaries):
    design: DesignMoments
    log_weights: LogWeights


def accumulate(
    source: Source, problem: Problem, absorption: Absorption | None, *, lean: bool
) -> CrossProducts:
    """One pass. A `lean` one skips what only inference needs."""
    within = Within(absorption.projection if absorption else None, problem.groups)
    n_groups = problem.groups.size
    needs_squares = not lean or bool(problem.terms)

    def start() -> _Sums:
        design = DesignMoments(
            n_groups,
            problem.width,
            problem.n_regressors,
            problem.dummies,
            squares=needs_squares,
            frequency=problem.frequency,
        )
        return _Sums(design, LogWeights(problem, wanted=not lean))

    def add(sums: _Sums, block: Block) -> None:
        sums.design.add(within(block), block)
        sums.log_weights.add(block)

    sums = source.fold(start, add)
    noise = _noise_after(absorption, problem) if absorption else problem.noise.with_targets(problem.n_targets)
    return CrossProducts(sums.design.total(), noise, sums.log_weights.total())


def regress(source: Source, problem: Problem, absorption: Absorption | None, *, lean: bool) -> Regression:
    """Accumulate and solve, with as many further passes as full accuracy takes."""
    products, solution = _solve_from_sums(absorption, problem) or _solve_from_rows(
        source, problem, absorption, lean
    )
    if absorption and not absorption.is_exact and _projection_error_matters(absorption, products, solution):
        absorption = refine(absorption, problem)
        products, solution = _solve_from_rows(source, problem, absorption, lean)
    _fail_beyond_range(solution, (absorption and absorption.totals) or products.moments, problem, lean)
    within = Within(absorption.projection if absorption else None, problem.groups)
    solve_again_precisely(
        solution, products.moments, products.noise, source, within, intercept=problem.intercept
    )
    check_dropped(solution, products.moments, problem.narrow)
    return Regression(products, solution, absorption)


def _solve_from_sums(
    absorption: Absorption | None, problem: Problem
) -> tuple[CrossProducts, Solution] | None:
    """With no pass. None unless absorbing left the cross-products, and every group keeps enough digits."""
    if absorption is None or absorption.within is None:
        return None
    within = absorption.within
    products = CrossProducts(within.moments, _noise_after(absorption, problem), within.log_weights)
    solution = solve(products.moments, products.noise, intercept=problem.intercept)
    with np.errstate(all="ignore"):
        condition = solution.condition * within.cancellation
    lost_digits = levels_that_lost_digits(condition, products.moments, most=MAX_CONDITION_FROM_SUMS)
    if len(lost_digits) or np.isnan(condition).any():
        return None
    return products, solution


def _solve_from_rows(
    source: Source, problem: Problem, absorption: Absorption | None, lean: bool
) -> tuple[CrossProducts, Solution]:
    products = accumulate(source, problem, absorption, lean=lean)
    if absorption is None:
        for column, resolution in enumerate(problem.resolutions):
            check_column(products.moments, column, resolution)
    is_read_later = not lean or bool(absorption or problem.narrow)
    details = is_read_later or leaves_rows_unfitted(products.moments, problem)
    return products, solve(products.moments, products.noise, intercept=problem.intercept, details=details)


def _fail_beyond_range(solution: Solution, totals: Moments, problem: Problem, lean: bool) -> None:
    for_errors = magnitudes.FOR_ROBUST_ERRORS if problem.has_robust_errors else magnitudes.FOR_ERRORS
    products = magnitudes.FOR_RESIDUALS if lean else for_errors
    is_beyond = magnitudes.beyond_range(totals, problem.n_regressors, products)
    if is_beyond.any():
        solution.condition = np.where(is_beyond, np.nan, solution.condition)
        solution.by_level.table[is_beyond] = np.nan


@np.errstate(all="ignore")
def _noise_after(absorption: Absorption, problem: Problem) -> Noise:
    """Absorbing makes a column small, but its rounding errors keep their size."""
    totals = absorption.totals
    assert totals is not None
    spread = np.sqrt(totals.centred_squares() / totals.weight[:, None])
    floor = problem.noise.with_targets(problem.n_targets).relative * (abs(totals.means()) + spread)
    if absorption.is_exact:
        floor += spread * MEANS_NOISE
    else:
        floor += spread * (ABSORBED_NOISE + MEANS_NOISE * absorption.magnification())
    floor[:, : problem.n_regressors] += problem.noise.floor
    relative = np.zeros(problem.width)
    relative[: problem.n_regressors] = SOLVER_NOISE if absorption.system else MEANS_NOISE
    return Noise(relative, np.nan_to_num(floor))


@np.errstate(all="ignore")
def _projection_error_matters(absorption: Absorption, products: CrossProducts, solution: Solution) -> bool:
    assert absorption.totals is not None
    left = products.moments.squares()
    total = absorption.totals.centred_squares()
    is_small_but_real = (left < LITTLE_LEFT * total) & (left > MEANS_NOISE**2 * total)
    return bool(is_small_but_real.any() or (solution.condition > ILL_CONDITIONED).any())
