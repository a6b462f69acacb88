"""A fitted model as plain data: arrays by group and by level, with no rows and no working state.

A row's residual is its target less the absorbed terms' fit of it, less the coefficients times the
regressors, likewise projected:

    e = (y - d'a_y) - b'(x - d'A_x)

Its fitted value is minus the residual of a target of zero, so it needs no target.
"""

from dataclasses import dataclass, replace

import numpy as np

from polars_fwl.estimation.absorb.projection import Projection
from polars_fwl.estimation.cross_products import Regression, Within
from polars_fwl.estimation.least_squares import Solution, solve, solve_again_precisely
from polars_fwl.estimation.moments import Moments
from polars_fwl.estimation.problem import Key, Problem
from polars_fwl.estimation.recount import recounted
from polars_fwl.kernels.jit import Flags, Floats
from polars_fwl.runtime.blocks import Block, ColumnViews, side_by_side
from polars_fwl.runtime.fold import Source


@dataclass(frozen=True)
class Predictor:
    """What applying a fit to rows needs. A transform may lack either of its two stages."""

    groups: Key
    projection: Projection | None  # The absorbed terms' fit of each regressor and target.
    solution: Solution | None  # The regression of what those leave.
    weight: Floats | None  # Of each group's sample, if there is a solution.

    @property
    def n_regressors(self) -> int:
        return self.solution.p - 1 if self.solution else 0

    @property
    def within(self) -> Within:
        return Within(self.projection, self.groups)

    def residuals(self, block: Block, out: Floats, offset: int = 0, *, check: bool) -> int:
        """Write each target's residuals to `out[:, offset:]`. Returns zero if none is NaN.

        Rows from outside the sample need the `check` that the sample determines their fitted value.
        """
        identified: Flags | bool = True
        if check and self.projection:
            identified = self.projection.identifies(block)
        if self.solution is None:
            assert self.projection is not None
            n_nans = self.projection.subtract(block, out, offset)
        else:
            rows = self.within(block)
            n_nans = self.solution.by_level.subtract(rows, out, offset)
            if check:
                assert self.weight is not None
                weight = self.weight / self.projection.weight_ratio if self.projection else self.weight
                regressors = rows.columns[: self.n_regressors]
                identified = identified & self.solution.identifies(regressors, rows.codes, weight)
        if not np.all(identified):
            out[:, offset + np.flatnonzero(np.logical_not(identified))] = np.nan
            n_nans += 1
        return n_nans

    def fitted(self, block: Block, out: Floats, offset: int = 0, *, check: bool) -> int:
        """The same for the fitted values. It reads neither the block's targets nor its weights."""
        ones = ColumnViews.ones(block.length)
        zeros = side_by_side([ones.less(np.ones(1))] * len(out), block.length)
        unknown = replace(
            block, values=block.values[: self.n_regressors] + zeros, weights=ones + block.weights[1:]
        )
        n_nans = self.residuals(unknown, out, offset, check=check)
        written = out[:, offset : offset + block.length]
        np.subtract(0.0, written, out=written)
        return n_nans


@dataclass(frozen=True)
class FittedModel(Predictor):
    """With a covariance, all that a fit's tables and predictions need. Arrays lead with the group."""

    solution: Solution
    weight: Floats
    has_intercept: bool
    frequency: bool  # Whether weights count rows.
    totals: Moments  # Of the columns as they came.
    within_moments: Moments  # Of what the absorbed terms leave of them.
    noise_floor: Floats  # (groups or 1, columns): the rounding errors in that, per unit of weight.
    log_weights: Floats
    n_singletons: Floats
    df_absorbed: Floats
    rank: Floats  # Of everything fitted.
    spans_constant: Flags
    failed: Flags
    out_of_range: bool  # Whether some failed because Float64 cannot hold their squares.
    under_identified: Flags | None = None  # With instruments: the groups that failed for lack of them.
    has_final_anchors: bool = False  # If they are the means, or come from a file. See `anchors`.

    @property
    def has_instruments(self) -> bool:
        return self.under_identified is not None

    @property
    def regressors(self) -> slice:
        """Their place among the columns of the moments."""
        return slice(0, self.n_regressors)

    @property
    def outcomes(self) -> slice:
        return slice(self.n_regressors, self.totals.k)

    @property
    def n_outcomes(self) -> int:
        return int(self.solution.rss.shape[1])

    @property
    def n_obs(self) -> Floats:
        return self.totals.count

    @property
    def df_resid(self) -> Floats:
        return self.n_obs - self.rank


def fitted_model(source: Source, problem: Problem, regression: Regression) -> FittedModel:
    """Keep of a regression what lasts. Without an intercept, lost digits may call for another pass."""
    products, solution, absorption = regression.cross_products, regression.solution, regression.absorption
    n_groups = problem.groups.size
    rank = _rank(solution)
    failed = solution.out_of_range
    out_of_range = bool(failed.any())
    spans_constant = np.ones(n_groups, bool)
    if absorption:
        assert absorption.totals is not None
        projection = replace(absorption.projection, components=absorption.components())
        totals = absorption.totals
        n_singletons = absorption.singletons.count
        df_absorbed = np.minimum(absorption.rank(), totals.count)
        rank += df_absorbed - solution.kept[:, 0]  # Both hold the constant.
        failed = failed | absorption.failed
        out_of_range |= absorption.out_of_range
    else:
        projection = None
        totals = products.moments
        n_singletons = df_absorbed = np.zeros(n_groups)
        if not problem.intercept:
            with_constant = solve(totals, products.noise)
            solve_again_precisely(with_constant, totals, products.noise, source, Within(None, problem.groups))
            spans_constant = _rank(with_constant) == rank
    log_weights = products.log_weights
    if problem.uncounted:
        totals = recounted(totals, problem.uncounted)
        log_weights = log_weights + problem.uncounted.log_weights
    return FittedModel(
        groups=problem.groups,
        projection=projection,
        solution=solution,
        weight=products.moments.weight,
        has_intercept=problem.intercept,
        frequency=problem.frequency,
        totals=totals,
        within_moments=products.moments,
        noise_floor=products.noise.floor,
        log_weights=log_weights,
        n_singletons=n_singletons,
        df_absorbed=df_absorbed,
        rank=rank,
        spans_constant=spans_constant,
        failed=failed,
        out_of_range=out_of_range,
    )


def _rank(solution: Solution) -> Floats:
    return np.asarray(solution.kept.sum(axis=1, dtype=np.float64))
