"""Fit a problem's coefficients: absorb the terms, then regress what they leave."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from polars_fwl.estimation.absorb.absorption import Absorber
from polars_fwl.estimation.absorb.leverage import AbsorbedLeverage
from polars_fwl.estimation.absorb.projection import Projection
from polars_fwl.estimation.dummies import DesignMoments
from polars_fwl.estimation.least_squares import Solution, solve, solve_again_precisely
from polars_fwl.estimation.moments import Moments
from polars_fwl.estimation.problem import Noise, Problem
from polars_fwl.kernels.jit import Flags, Floats
from polars_fwl.runtime.blocks import Block, ColumnViews, Rows, Several, Source

# What absorbing leaves behind in rounding errors, relative to a column's spread: subtracting means,
# or anything else. Several terms also leave an error relative to what remains of the column.
MEANS_NOISE, ABSORBED_NOISE, SOLVER_NOISE = 1e-15, 1e-13, 1e-10


@dataclass
class Regression:
    """A fitted model, which can be applied to any rows. Either of its two stages may be absent."""

    problem: Problem
    projection: Projection | None
    solution: Solution | None = None
    weight: Floats | None = None  # Of each group, if there is a solution.

    def rows(self, block: Block) -> Rows:
        """The regressors and targets, less the absorbed terms."""
        values = self.projection.within(block) if self.projection else block.values
        return Rows(values, block.weights, block.codes[self.problem.groups.position])

    def residuals(self, block: Block, out: Floats, offset: int = 0, *, check: bool) -> int:
        """Write to `out[:, offset:]` and count the NaNs. Rows from outside the sample need `check`."""
        identified: Flags | bool = self.projection.identifies(block) if check and self.projection else True
        if self.solution is None:
            assert self.projection is not None
            nans = self.projection.subtract(block, out, offset)
        else:
            rows = self.rows(block)
            nans = self.solution.layer.subtract(rows, out, offset)
            if check:
                assert self.weight is not None
                regressors = rows.columns[: self.problem.n_regressors]
                weight = self.weight / (self.projection.weight_ratio if self.projection else 1.0)
                identified = identified & self.solution.identifies(regressors, rows.codes, weight)
        if not np.all(identified):
            out[:, offset + np.flatnonzero(np.logical_not(identified))] = np.nan
            nans += 1
        return nans


class Leverage:
    """The diagonal of the hat matrix, per unit of weight."""

    def __init__(self, solution: Solution, absorbed: AbsorbedLeverage | None) -> None:
        self.layer, self.absorbed, self.whitener = solution.layer, absorbed, solution.whitener()
        if absorbed:
            self.whitener[:, 0] = 0.0  # The absorbed terms hold the constant.

    def of_regressors(self, rows: Rows) -> Floats:
        white = self.layer.design(rows.columns[: self.layer.q], rows.codes, self.whitener)
        return np.asarray(np.einsum("ai,ai->i", white, white))

    def __call__(self, block: Block, rows: Rows) -> Floats:
        return self.of_regressors(rows) + self.absorbed(block) if self.absorbed else self.of_regressors(rows)


class Regressed(NamedTuple):
    regression: Regression
    moments: Moments  # What was solved.
    noise: Noise  # What that was judged by.
    log_weights: Floats | float  # Their sum in each group, which the likelihood needs.


def regress(source: Source, problem: Problem, absorber: Absorber | None, *, inference: bool) -> Regressed:
    stage = Regression(problem, absorber.projection if absorber else None)
    n_groups, intercept = problem.groups.size, problem.intercept
    needs_logs = inference and problem.weighted and not problem.frequency

    def start() -> Several:
        squares = inference or bool(problem.terms)
        shape = n_groups, problem.width, problem.n_regressors
        moments = DesignMoments(*shape, problem.dummies, squares=squares, frequency=problem.frequency)
        return Several(moments=moments, **({"logs": Moments(n_groups, 1, 0)} if needs_logs else {}))

    def add(sums: Several, block: Block) -> None:
        rows = stage.rows(block)
        sums["moments"].add(rows, block)
        if needs_logs:
            logs = ColumnViews.of(np.log(block.usable_weights()))
            sums["logs"].add(Rows(logs, ColumnViews.ones(block.length), rows.codes))

    def attempt() -> tuple[Several, Noise, Solution]:
        sums = source.fold(start, add)
        sums["moments"] = sums["moments"].total()
        noise = _noise_after(absorber) if absorber else problem.noise.with_targets(problem.n_targets)
        details = inference or absorber is not None or sums["moments"].has_weightless_rows
        return sums, noise, solve(sums["moments"], noise, intercept=intercept, details=details)

    sums, noise, solution = attempt()
    if absorber and not absorber.is_exact and _little_is_left(absorber, sums["moments"], solution):
        absorber.refine()
        sums, noise, solution = attempt()
    moments = sums["moments"]
    solve_again_precisely(solution, moments, noise, source, stage.rows, intercept=intercept)
    log_weights = sums["logs"].means()[:, 0] * sums["logs"].count if needs_logs else 0.0
    return Regressed(
        Regression(problem, stage.projection, solution, moments.weight), moments, noise, log_weights
    )


@np.errstate(all="ignore")
def _noise_after(absorber: Absorber) -> Noise:
    """Absorbing makes a column small, but its rounding errors keep their size."""
    problem, totals = absorber.problem, absorber.totals
    assert totals is not None
    spread = np.sqrt(totals.centred_squares() / totals.weight[:, None])
    floor = problem.noise.with_targets(problem.n_targets).relative * (abs(totals.means()) + spread)
    floor += spread * (
        MEANS_NOISE if absorber.is_exact else ABSORBED_NOISE + MEANS_NOISE * absorber.magnification()
    )
    floor[:, : problem.n_regressors] += problem.noise.floor
    relative = np.zeros(problem.width)
    relative[: problem.n_regressors] = SOLVER_NOISE if absorber.system else MEANS_NOISE
    return Noise(relative, np.nan_to_num(floor))


@np.errstate(all="ignore")
def _little_is_left(absorber: Absorber, within: Moments, solution: Solution) -> bool:
    """Whether the projection's own error could matter beside what is left of some column."""
    assert absorber.totals is not None
    left, total = within.squares(), absorber.totals.centred_squares()
    return bool(
        (solution.loss > 1e9).any() or ((left < 1e-8 * total) & (left > MEANS_NOISE**2 * total)).any()
    )
