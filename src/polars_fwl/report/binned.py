"""The points of a binned scatter (Cattaneo, Crump, Farrell and Feng 2024).

The outcome is regressed on a dummy for each quantile bin of x and on the controls w, in one fit:

    y = a + b_j + w'g + e,   for a row in bin j.

Bin j is drawn at a + b_j + mean(w)'g. Binning the residuals of y and x on w would draw another curve,
unless the true one is a line.

Residuals average zero, so that height is also mean(y) + b_j - sum(p_k b_k), where p_k is bin k's share of
the weight. Absorbed terms hold the constant a, so with those this second form is used, and the interval is
that of the bin's distance from mean(y).
"""

from typing import Any, NamedTuple

import numpy as np
import polars as pl

from polars_fwl.api.plans import plan_ols
from polars_fwl.errors import ArgumentError, DataError
from polars_fwl.pipeline.fit import fit_parts
from polars_fwl.report.quantiles import quantile_bins
from polars_fwl.results.fit import Fit, run_fit
from polars_fwl.spec import arguments, terms
from polars_fwl.spec.arguments import Column
from polars_fwl.spec.inputs import Input, require_number
from polars_fwl.spec.labels import numbered
from polars_fwl.spec.plan import Plan
from polars_fwl.spec.terms import Term, Terms


class Binned(NamedTuple):
    points: pl.DataFrame  # For each bin: x, estimate, conf_low, conf_high, rows, low and high.
    line: pl.DataFrame  # The x and estimate at both ends of the linear fit.
    slope: dict[str, Any]  # Its row of `tidy()`.
    is_relative: bool  # Whether the intervals are of distances from the mean.


def fit_bins(
    frame: pl.DataFrame | pl.LazyFrame,
    y: Column,
    x: Column,
    controls: Terms,
    n_bins: int,
    options: dict[str, Any],
) -> Binned:
    plan, _ = plan_ols(frame, y, [arguments.column(x, "x"), *arguments.listed(controls)], **options)
    if plan.groups or len(plan.outcomes) != 1:
        raise ArgumentError(
            "A binned scatter shows one outcome and no groups. "
            "Filter the frame to one group, and leave out group_by."
        )
    if not plan.model.intercept:
        raise ArgumentError("The bins' dummies add up to a constant. Leave out intercept=False.")
    column = require_number(plan.inputs.one(x, "x"), "x")
    y, others = _outcome_and_controls(plan, column)

    # With x last, it is the one to go if the controls leave nothing of it.
    linear_plan, open_reader = plan_ols(frame, y, [*others, x], **options)
    linear = run_fit(linear_plan, open_reader())
    slope = linear.tidy().row(-1, named=True)
    if slope["status"] != "ok":
        raise DataError(f"{column.label!r} is {slope['status']}, so nothing of it is left to plot.")

    values = plan.inputs.expr(column.slot).cast(pl.Float64)
    sample = _sample(frame, linear, values, plan.inputs.expr(plan.outcomes[0].slot))
    bins = quantile_bins(sample.collect().lazy() if isinstance(frame, pl.DataFrame) else sample, n_bins)
    if bins.height < 2:
        raise DataError(f"Nearly all rows share the largest value of {column.label!r}. Use more bins.")

    name = numbered("bin", {term.label for term in plan.regressors})
    position = pl.sum_horizontal(values > edge for edge in bins["high"][:-1])
    dummies = terms.factor(pl.when(values.is_finite()).then(position).alias(name))
    joint_plan, open_reader = plan_ols(frame, y, [*others, dummies], **options)
    joint = Fit(fit_parts(joint_plan, open_reader()))  # The linear fit gave any warning.
    heights = _heights(joint, [f"{name}[{j}]" for j in range(1, bins.height)], bins, column)

    x_mean, y_mean = (_mean(bins, axis) for axis in "xy")
    ends = bins["x"][[0, -1]]
    line = pl.DataFrame({"x": ends, "estimate": y_mean + slope["estimate"] * (ends - x_mean)})
    points = bins.select("x", *heights, pl.col("count").cast(pl.Int64).alias("rows"), "low", "high")
    return Binned(points, line, slope, is_relative=bool(plan.absorbed))


def _outcome_and_controls(plan: Plan, x: Input) -> tuple[Column, list[Term]]:
    """A selector among the controls may have picked x again."""
    model = plan.written_out
    controls = [
        term
        for term in model.regressors
        if not isinstance(term, str | pl.Expr) or plan.inputs.one(term, "controls").identity != x.identity
    ]
    return model.outcomes[0], controls


def _sample(frame: pl.DataFrame | pl.LazyFrame, fit: Fit, x: pl.Expr, y: pl.Expr) -> pl.LazyFrame:
    plan = fit._plan
    weight = plan.inputs.expr(plan.weights.slot).cast(pl.Float64) if plan.weights else pl.lit(1.0)
    count = weight if plan.model.frequency else pl.lit(1.0)
    rows = frame.lazy().select(x=x, y=y.cast(pl.Float64), weight=weight, count=count, used=fit.in_sample())
    return rows.filter("used").drop("used")


def _mean(bins: pl.DataFrame, column: str) -> float:
    return float(np.average(bins[column], weights=bins["weight"]))


def _heights(fit: Fit, dummies: list[str], bins: pl.DataFrame, x: Input) -> pl.DataFrame:
    """The estimate and interval of each bin. The first has no dummy."""
    estimated = fit.tidy().filter(status="ok")["term"].to_list()
    if not set(dummies) <= set(estimated):
        raise DataError(
            f"The other terms determine which bin of {x.label!r} some rows are in, so the bins cannot be "
            "compared. Use fewer bins, or leave out the control or effect that is made from it."
        )
    if fit.absorbed:
        shares = (bins["weight"] / bins["weight"].sum())[1:]
        shared = dict(zip(dummies, -shares, strict=True))
        level = _mean(bins, "y")
    else:
        shared = {term: mean for term, mean in _column_means(fit).items() if term not in dummies}
        level = 0.0
    of_first = " + ".join(f"{multiple!r} * {_quoted(term)}" for term, multiple in shared.items())
    heights = fit.contrast(of_first, *(f"{of_first} + {_quoted(dummy)}" for dummy in dummies))
    return heights.select(pl.col("estimate", "conf_low", "conf_high") + level)


def _column_means(fit: Fit) -> dict[str, float]:
    """The weighted mean m of each estimated column, the constant first.

    The columns of X R are orthonormal and the first is constant, so the others average zero. That gives
    m'R = (R[0, 0], 0, ..., 0), whatever origins or scales the columns were read with.
    """
    (part,) = fit._parts
    kept = np.flatnonzero(part.model.solution.kept[0])
    root = part.statistics.root[0][np.ix_(kept, kept)]
    means = np.linalg.solve(root.T, root[0, 0] * (kept == 0))
    return {part.design.names[column]: float(mean) for column, mean in zip(kept, means, strict=True)}


def _quoted(term: str) -> str:
    return term if "`" in term else f"`{term}`"
