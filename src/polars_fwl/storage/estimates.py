"""A fitted model's regressions, as a table with a row for each group.

Moments are centred, since their anchors may be a row's values. `estimation.least_squares` defines the rest.
"""

from dataclasses import replace

import numpy as np

from polars_fwl.estimation.absorb.projection import Projection
from polars_fwl.estimation.fitted import FittedModel
from polars_fwl.estimation.least_squares import Solution
from polars_fwl.estimation.level_coefficients import LevelCoefficients
from polars_fwl.estimation.moments import Moments
from polars_fwl.estimation.problem import Key
from polars_fwl.kernels.jit import Floats
from polars_fwl.spec.plan import Plan
from polars_fwl.storage.tables import MAX_COUNT, Table

type Arrays = dict[str, np.ndarray | None]


def model_arrays(model: FittedModel) -> Arrays:
    solution, totals = model.solution, model.totals
    arrays: Arrays = {
        "n_obs": totals.count,
        "n_missing": totals.missing,
        "n_singletons": model.n_singletons,
        "df_absorbed": model.df_absorbed,
        "rank": model.rank,
        "log_weights": model.log_weights,
        "spans_constant": model.spans_constant,
        "failed": model.failed,
        "under_identified": model.under_identified,
        **factor_arrays(solution),
        **coefficient_arrays(solution.by_level, "outcome"),
        "constants": solution.constants,
        "multiples": solution.multiples,
        "intercepts": solution.intercepts,
        "rss": solution.rss,
        **_moment_arrays(totals, "total"),
    }
    if model.projection:
        arrays |= _moment_arrays(model.within_moments, "within")
        arrays["noise_floor"] = np.broadcast_to(model.noise_floor, totals.anchors.shape)
    return arrays


def read_model(
    table: Table,
    plan: Plan,
    groups: Key,
    q: int,
    n_outcomes: int,
    projection: Projection | None,
    precise: bool,
) -> FittedModel:
    """Of q regressors beside the constant."""
    p, k = 1 + q, q + n_outcomes
    factors = read_factors(table, q)
    solution = replace(
        factors,
        by_level=read_coefficients(table, "outcome", factors.by_level.regressor_anchors, n_outcomes),
        constants=table.floats("constants", p),
        multiples=table.floats("multiples", n_outcomes, p),
        intercepts=table.floats("intercepts", n_outcomes),
        rss=table.floats("rss", n_outcomes),
        is_precise=precise,
    )
    totals = _read_moments(table, "total", k, q, plan)
    totals.missing = table.counts("n_missing", most=most_observations(plan))
    within = _read_moments(table, "within", k, q, plan) if projection else totals
    return FittedModel(
        groups=groups,
        projection=projection,
        solution=solution,
        weight=within.weight,
        has_intercept=plan.intercept,
        frequency=plan.model.frequency,
        totals=totals,
        within_moments=within,
        noise_floor=table.floats("noise_floor", k) if projection else np.zeros((1, k)),
        log_weights=table.floats("log_weights"),
        n_singletons=table.counts("n_singletons"),
        df_absorbed=table.counts("df_absorbed"),
        rank=table.counts("rank", least=-1),
        spans_constant=table.flags("spans_constant"),
        failed=table.flags("failed"),
        out_of_range=False,  # It only words a warning, which fitting gave.
        under_identified=table.flags("under_identified") if plan.has_instruments else None,
        has_final_anchors=True,
    )


def factor_arrays(solution: Solution) -> Arrays:
    """The part of a solution that depends on the regressors alone."""
    return {
        "anchors": solution.by_level.regressor_anchors,
        "inverse_factor": solution.inverse_factor,
        "pivots": solution.pivots,
        "squared_noise": solution.squared_noise,
    }


def read_factors(table: Table, q: int) -> Solution:
    """A solution with no targets."""
    levels, p = table.n_rows, 1 + q
    return Solution(
        inverse_factor=table.floats("inverse_factor", p, p),
        pivots=table.floats("pivots", p),
        squared_noise=table.floats("squared_noise", p),
        by_level=LevelCoefficients.zeros(table.floats("anchors", q), 0),
        condition=np.zeros(levels),
        constants=np.zeros((levels, p)),
        multiples=np.empty((levels, 0, p)),
        intercepts=np.empty((levels, 0)),
        rss=np.empty((levels, 0)),
    )


def coefficient_arrays(fitted: LevelCoefficients, prefix: str) -> Arrays:
    return {f"{prefix}_anchors": fitted.target_anchors, f"{prefix}_coefficients": -fitted.minus_coefficients}


def read_coefficients(table: Table, prefix: str, anchors: Floats, n_targets: int) -> LevelCoefficients:
    """Given the regressors' anchors."""
    coefficients = table.floats(f"{prefix}_coefficients", n_targets, 1 + anchors.shape[1])
    fitted = LevelCoefficients.zeros(anchors, n_targets)
    fitted.target_anchors[:] = table.floats(f"{prefix}_anchors", n_targets)
    fitted.minus_coefficients[:] = -coefficients
    return fitted


@np.errstate(all="ignore")
def _moment_arrays(summed: Moments, prefix: str) -> Arrays:
    moments = summed.centred()
    return {
        f"{prefix}_anchors": moments.anchors,
        f"{prefix}_products": moments.table[:, _upper_triangle(moments)],
        f"{prefix}_squares": moments.squares()[:, moments.leading :],
    }


def _read_moments(table: Table, prefix: str, k: int, q: int, plan: Plan) -> Moments:
    products = table.floats(f"{prefix}_products", (1 + q) * (1 + k) - q * (1 + q) // 2)
    moments = Moments(table.n_rows, k, q, frequency=plan.model.frequency)
    moments.count[:] = table.counts("n_obs", most=most_observations(plan))
    moments.anchors[:] = table.floats(f"{prefix}_anchors", k)
    moments.table[:, _upper_triangle(moments)] = products
    moments.table[:, moments.square_places()[q:]] = table.floats(f"{prefix}_squares", k - q)
    return moments


def _upper_triangle(moments: Moments) -> np.ndarray:
    """Where the table has the distinct products of the constant and the regressors with all columns."""
    return np.asarray(moments.layout()[np.triu_indices(1 + moments.leading, m=1 + moments.k)])


def most_observations(plan: Plan) -> float:
    """Frequencies can add up to anything."""
    return np.inf if plan.model.frequency else MAX_COUNT
