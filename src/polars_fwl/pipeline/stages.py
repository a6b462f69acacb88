"""The estimator: all passes over the rows that a fit needs, and nothing that can wait."""

from dataclasses import dataclass, replace

import numpy as np

from polars_fwl.estimation.absorb.absorption import Absorber
from polars_fwl.estimation.absorb.singletons import Singletons
from polars_fwl.estimation.least_squares import Solution, solve, solve_again_precisely
from polars_fwl.estimation.moments import Moments
from polars_fwl.estimation.problem import Clustered, Hac, Heteroskedastic, Noise, Problem
from polars_fwl.estimation.regression import Regression, regress
from polars_fwl.inference.covariances.clustered import clustered_meat
from polars_fwl.inference.covariances.hac import hac_meat
from polars_fwl.inference.covariances.heteroskedastic import heteroskedastic_meat
from polars_fwl.inference.scores import Meat, Scorer
from polars_fwl.kernels.jit import Flags, Floats
from polars_fwl.runtime.blocks import Source
from polars_fwl.runtime.scratch import Scratch


@dataclass
class Estimate:
    """Arrays lead with the group."""

    regression: Regression
    solution: Solution
    totals: Moments  # Of the columns as they came.
    within: Moments  # Of what the absorbed terms leave of them.
    noise: Noise
    n_singletons: Floats
    df_absorbed: Floats
    rank: Floats  # Of everything fitted.
    spans_constant: Flags
    failed: Flags
    out_of_range: bool
    log_weights: Floats | float
    meat: Meat | None = None


def estimate(
    source: Source, problem: Problem, scratch: Scratch, singletons: Singletons | None = None
) -> Estimate:
    absorber = Absorber(source, problem, scratch, True, singletons) if problem.terms else None
    source = absorber.source if absorber else source
    regression, within, noise, log_weights = regress(source, problem, absorber, inference=True)
    solution, zeros = regression.solution, np.zeros(problem.groups.size)
    assert solution is not None
    rank, failed = solution.kept.sum(axis=1, dtype=np.float64), solution.out_of_range
    result = Estimate(
        regression,
        solution,
        totals=within,
        within=within,
        noise=noise,
        n_singletons=zeros,
        df_absorbed=zeros,
        rank=rank,
        spans_constant=zeros == 0,
        failed=failed,
        out_of_range=bool(failed.any()),
        log_weights=log_weights,
    )
    if absorber:
        assert absorber.totals is not None
        absorber.label_components()
        result.totals, result.n_singletons = absorber.totals, absorber.singletons.count
        result.df_absorbed = np.minimum(absorber.rank(), absorber.totals.count)
        result.rank = rank - solution.kept[:, 0] + result.df_absorbed
        result.failed, result.out_of_range = (
            failed | absorber.failed,
            result.out_of_range or absorber.out_of_range,
        )
    elif not problem.intercept:
        result.spans_constant = _rank_with_constant(source, regression, within, noise) == rank

    n = result.totals.count
    df = n - result.rank
    match problem.covariance:
        case Heteroskedastic() as kind:
            result.meat = heteroskedastic_meat(kind, source, Scorer(regression, solution), absorber, n, df)
        case Clustered() as clusters:
            result.meat = clustered_meat(
                clusters, source, Scorer(regression, solution), absorber, n, df, scratch
            )
        case Hac() as lags:
            result.meat = hac_meat(lags, source, Scorer(regression, solution), n, df, scratch)
    if result.meat:  # Where the fit is perfect, residuals are only rounding errors.
        result.meat.matrices[solution.rss.T == 0] = 0.0
    regression.problem = replace(problem, covariance=None)  # Its keys can be as long as the rows.
    return result


def _rank_with_constant(source: Source, regression: Regression, moments: Moments, noise: Noise) -> Floats:
    solution = solve(moments, noise)
    solve_again_precisely(solution, moments, noise, source, regression.rows)
    return np.asarray(solution.kept.sum(axis=1, dtype=np.float64))
