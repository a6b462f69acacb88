"""The transforms, as typed functions. `Expr.fwl` has the same ones."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace
from typing import TYPE_CHECKING

import polars as pl

from polars_fwl.expr.inputs import POSITION
from polars_fwl.expr.route import Job, model_expr
from polars_fwl.spec import arguments, terms
from polars_fwl.spec.arguments import Column, Columns
from polars_fwl.spec.inputs import Input
from polars_fwl.spec.model import Model, build_model, residual_output
from polars_fwl.spec.spans import Past
from polars_fwl.spec.terms import Seasons, Terms

if TYPE_CHECKING:
    from polars_fwl.estimation.residuals import Output
    from polars_fwl.sources.memory import MemoryReader


def demean(
    y: Column,
    /,
    *effects: Terms,
    group_by: Columns | None = None,
    weights: Column | None = None,
    fit_on: Column | Past | None = None,
    keep_mean: bool = False,
) -> pl.Expr:
    """Subtract the mean, or the joint fit of additive effects.

    Demeaning by one column and then by another is wrong on unbalanced data: name both here, or
    use `residualize` to add trends and seasons. For standard errors use `ols(absorb=)`, which
    counts what was removed.

    Args:
        y: A name, an expression, or a selector for several columns.
        *effects: Columns whose levels each get their own mean.
        group_by: Columns whose groups are each fitted alone, as with `.over`.
        weights: Non-negative weights.
        fit_on: A Boolean expression, to fit on those rows and apply the fit to all; or `fwl.Past(...)`, to
            transform each row by the fit on earlier rows.
        keep_mean: Whether to add the group's mean back.

    Examples:
        >>> frame = pl.DataFrame({"store": ["a", "a", "b", "b"], "sales": [1, 3, 10, 14]})
        >>> frame.select(pl.col("sales").fwl.demean().over("store"))["sales"].to_list()
        [-1.0, 1.0, -2.0, 2.0]
    """
    return residualize(
        y,
        absorb=arguments.listed(effects),
        group_by=group_by,
        weights=weights,
        fit_on=fit_on,
        keep_mean=keep_mean,
    )


def detrend(
    y: Column,
    /,
    time: Column | None = None,
    degree: int = 1,
    *,
    group_by: Columns | None = None,
    weights: Column | None = None,
    fit_on: Column | Past | None = None,
    keep_mean: bool = False,
) -> pl.Expr:
    """Subtract a polynomial trend.

    To remove a season or effects too, do it jointly, with `deseasonalize(trend=)` or `residualize`:
    chained steps give other numbers. For standard errors use `ols(absorb=)`.

    Args:
        y: A name, an expression, or a selector for several columns.
        time: A number, Date, Datetime or Duration. By default, the position within the group, in the
            order of the time of `fit_on` if it has one.
        degree: The highest power.
        group_by: Columns whose groups are each fitted alone, as with `.over`.
        weights: Non-negative weights.
        fit_on: The rows to fit on, or `fwl.Past(...)`.
        keep_mean: Whether to add the group's mean back.

    Examples:
        >>> frame = pl.DataFrame({"t": [1, 2, 3, 4], "y": [1, 3, 2, 4]})
        >>> frame.select(pl.col("y").fwl.detrend("t").round(3))["y"].to_list()
        [-0.3, 0.9, -0.9, 0.3]
    """
    if time is None and isinstance(fit_on, Past) and fit_on.time is not None:
        time = arguments.as_expr(fit_on.time).rank("ordinal")
    trend = terms.trend(POSITION if time is None else time, degree)
    return residualize(
        y, absorb=trend, group_by=group_by, weights=weights, fit_on=fit_on, keep_mean=keep_mean
    )


def deseasonalize(
    y: Column,
    /,
    time: Column,
    season: Seasons,
    trend: int = 0,
    keep_trend: bool = False,
    *,
    group_by: Columns | None = None,
    weights: Column | None = None,
    fit_on: Column | Past | None = None,
    keep_mean: bool = False,
) -> pl.Expr:
    """Subtract seasonal means, fitted jointly with any trend.

    Use `trend=` here, or `residualize` for other terms, and do not chain `detrend`: chained steps
    give other numbers. For standard errors use `ols(absorb=)`.

    Args:
        y: A name, an expression, or a selector for several columns.
        time: A Date or Datetime for a named season, or an integer for a period.
        season: One or more cycles, as in `fwl.season`.
        trend: The degree of a trend to fit with the season.
        keep_trend: Seasonal adjustment: fit a trend, at least linear, but subtract only the season,
            which sums to zero over a cycle. Null where the rows cannot tell the two apart.
        group_by: Columns whose groups are each fitted alone, as with `.over`.
        weights: Non-negative weights.
        fit_on: The rows to fit on, or `fwl.Past(...)`.
        keep_mean: Whether to add the group's mean back. `keep_trend` keeps it anyway.

    Examples:
        >>> frame = pl.DataFrame({"t": range(6), "y": [1, 0, 3, 2, 5, 4]})
        >>> frame.select(pl.col("y").fwl.deseasonalize("t", 2, keep_trend=True).round(3).abs())["y"].to_list()
        [0.0, 1.0, 2.0, 3.0, 4.0, 5.0]
    """
    degree = max(arguments.whole_number(trend, "trend", 0), arguments.flag(keep_trend, "keep_trend"))
    absorb = [terms.season(time, season), *([terms.trend(time, int(degree))] if degree else [])]
    model = build_model(arguments.column(y, "y"), absorb=absorb, group_by=group_by, weights=weights)
    return _transform(model, fit_on, residual_output(keep_mean), keep_trend)


def residualize(
    y: Column,
    /,
    *x: Terms,
    absorb: Terms = (),
    intercept: bool = True,
    group_by: Columns | None = None,
    weights: Column | None = None,
    fit_on: Column | Past | None = None,
    keep_mean: bool = False,
) -> pl.Expr:
    """Subtract the least-squares fit of any regressors and absorbed terms, all at once.

    Each column of a selector keeps its own sample. `DataFrame.fwl.residualize` gives them one, and
    streams.

    Args:
        y: A name, an expression, or a selector for several columns.
        *x: Regressors.
        absorb: Effects, trends, seasons and Fourier terms.
        intercept: Whether to fit a constant. Absorbed terms always hold one.
        group_by: Columns whose groups are each fitted alone, as with `.over`.
        weights: Non-negative weights.
        fit_on: The rows to fit on, or `fwl.Past(...)`. A row is null where its fit does not identify it.
        keep_mean: Whether to add the group's mean back.
    """
    options = {"absorb": absorb, "group_by": group_by, "weights": weights, "intercept": intercept}
    return _transform(build_model(arguments.column(y, "y"), x, **options), fit_on, residual_output(keep_mean))


def project(
    y: Column,
    /,
    *x: Terms,
    absorb: Terms = (),
    intercept: bool = True,
    group_by: Columns | None = None,
    weights: Column | None = None,
    fit_on: Column | Past | None = None,
) -> pl.Expr:
    """The fitted values: `y` less what `residualize` gives with the same arguments.

    They need neither `y` nor the weight, so a row whose outcome is unknown gets its forecast.
    """
    options = {"absorb": absorb, "group_by": group_by, "weights": weights, "intercept": intercept}
    return _transform(build_model(arguments.column(y, "y"), x, **options), fit_on, "fitted")


def _transform(
    model: Model, fit_on: Column | Past | None, output: Output, keep_trend: bool = False
) -> pl.Expr:
    name = "project" if output == "fitted" else "residualize"
    if isinstance(fit_on, Past):
        return model_expr(model, _job_on_the_past(fit_on, output, keep_trend, name))

    def run(reader: MemoryReader, _: Mapping[str, Input]) -> pl.Series:
        from polars_fwl.pipeline.transform import transform_frame

        return transform_frame(reader, output, ["result"], keep_trend)[0]

    if fit_on is not None:
        model = replace(model, fit_on=arguments.column(fit_on, "fit_on"))
    return model_expr(model, Job(lambda _: pl.Float64(), run, is_transform=True, name=name))


def _job_on_the_past(past: Past, output: Output, keep_trend: bool, name: str) -> Job:
    def run(reader: MemoryReader, extras: Mapping[str, Input]) -> pl.Series:
        from polars_fwl.pipeline.past import transform_by_past

        return transform_by_past(
            reader.frame, reader.plan, extras.get("time"), past.span, output, keep_trend
        )[0]

    extras = {} if past.time is None else {"time": past.time}
    return Job(lambda _: pl.Float64(), run, extras, is_transform=True, follows_order=True, name=name)
