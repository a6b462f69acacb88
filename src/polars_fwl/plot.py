"""Plots of fits, as Altair charts. They need the extra `plot`."""

from __future__ import annotations

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any, Unpack

import polars as pl

from polars_fwl import extras
from polars_fwl.api.ols import OlsOptions
from polars_fwl.errors import ArgumentError, LimitError, kind_of_value
from polars_fwl.report import cloud, models
from polars_fwl.report.added_variable import partial_out
from polars_fwl.report.binned import fit_bins
from polars_fwl.report.event_study import read_event_study
from polars_fwl.report.labels import Labeller
from polars_fwl.report.models import Results
from polars_fwl.report.terms import Selection, choose_terms
from polars_fwl.results.fit import Fit
from polars_fwl.results.labels import group_labels
from polars_fwl.results.lazy import LazyFit
from polars_fwl.spec import arguments
from polars_fwl.spec.arguments import Column
from polars_fwl.spec.calls import check_frame, check_keywords
from polars_fwl.spec.terms import INTERCEPT, Terms

if TYPE_CHECKING:
    import altair as alt

__all__ = ["added_variable", "binned", "coefficients", "event_study", "residuals", "vif"]
MAX_BINS = 100
_MEANS = "Orange dots are binned means."
_VIF_COLUMNS = {"term", "df", "vif", "vif_within", "status"}


def coefficients(
    fits: Results, *, labels: Mapping[str, str] | None = None, keep: Selection = None, drop: Selection = None
) -> alt.LayerChart | alt.FacetChart:
    """Estimates with their confidence intervals. Several models or groups get a panel for each term.

    The arguments are those of `table`. The intercept is left out unless `keep` names it.
    """
    extras.require("plot")
    from polars_fwl.report import charts

    labeller = Labeller(labels)
    shown = models.read_models(fits, labeller)
    terms = choose_terms(models.all_terms(shown), keep, drop)
    if keep is None:
        terms = [term for term in terms if term.name != INTERCEPT] or terms
    _check_bars(len(terms) * len(shown))
    titles = models.distinct(model.full_title for model in shown)
    numbers = ["estimate", "conf_low", "conf_high"]
    rows = [
        [title, label, *map(model.terms.get(term, {}).get, numbers)]
        for term, label in zip(terms, models.distinct(labeller.terms(terms)), strict=True)
        for model, title in zip(shown, titles, strict=True)
    ]
    if not rows:
        raise ArgumentError("There is no term to plot. Check keep and drop.")
    schema = {"model": pl.String, "term": pl.String} | dict.fromkeys(numbers, pl.Float64)
    return charts.intervals(pl.DataFrame(rows, schema=schema, orient="row"))


def event_study(
    fits: Results, *, labels: Mapping[str, str] | None = None, keep: Selection = None, drop: Selection = None
) -> alt.LayerChart:
    """The coefficients of event time, with their intervals, from left to right. All models share one panel.

    A reference period is a hollow point at zero, and an end of the window, which pools the periods beyond
    it, is a triangle. An interaction gives a path for each level of its other factors. The arguments are
    those of `table`.

    A model without `fwl.event_time` shows a factor of numbered periods whose `ref` was named, as in
    `C(year, ref=2005):treated`. A frame of estimates needs terms named as `event_time[2]`.
    """
    extras.require("plot")
    from polars_fwl.report import charts

    labeller = Labeller(labels)
    shown = models.read_models(fits, labeller)
    study = read_event_study(shown, choose_terms(models.all_terms(shown), keep, drop), labeller)
    _check_bars(study.points.height)
    return charts.event_study(study)


def vif(source: Fit | LazyFit | pl.DataFrame | pl.LazyFrame, *, within: bool = False) -> alt.LayerChart:
    """Variance inflation factors as bars, with a line at 10.

    A factor shows `vif^(1/df)`, which can be compared with the VIF of a single column.

    Args:
        source: A fit, or a frame from `vif`.
        within: Whether to show `vif_within`, which leaves out collinearity with absorbed terms.
    """
    extras.require("plot")
    from polars_fwl.report import charts

    table = source.vif() if isinstance(source, Fit | LazyFit) else source
    if not isinstance(table, pl.DataFrame | pl.LazyFrame) or _VIF_COLUMNS - set(table.collect_schema()):
        raise ArgumentError("plot.vif takes a result of ols, or a frame from vif.")
    column = "vif_within" if arguments.flag(within, "within") else "vif"
    table = table.lazy().collect()
    if table.is_empty():
        raise ArgumentError("There is no regressor to plot. Fit a model with x.")
    if table["vif"].count() and not table[column].count():
        raise ArgumentError("Nothing is absorbed, so there is no vif_within. Leave out within=True.")
    _check_bars(table.height)
    values = table[column] ** (1 / table["df"])
    texts = [
        status.replace("_", " ") if value is None else f"{value:,.1f}"
        for value, status in zip(values, table["status"], strict=True)
    ]
    varying = [key for key in table.columns[: table.columns.index("term")] if table[key].n_unique() > 1]
    labels = zip(group_labels(table, varying), table["term"], strict=True)
    terms = models.distinct(f"{group}, {term}" if group else term for group, term in labels)
    return charts.inflation(pl.DataFrame({"term": terms, "vif": values, "text": texts}))


def residuals(
    fit: Fit | LazyFit, frame: pl.DataFrame | pl.LazyFrame, *, outcome: str | None = None
) -> alt.LayerChart:
    """Residuals against fitted values, unweighted. More than 5,000 rows are binned, and a LazyFrame streams.

    Args:
        fit: A result of `ols`. The rows of all its groups are drawn together.
        frame: The rows to draw, since a fit holds none.
        outcome: Which outcome to draw, if the fit has several.
    """
    extras.require("plot")
    from polars_fwl.report import charts

    if not isinstance(fit, Fit | LazyFit):
        raise ArgumentError(f"plot.residuals takes a result of ols, not {kind_of_value(fit)}.")
    check_frame(frame, "plot.residuals")
    fit = models.collected(fit)
    has_one = len(fit.outcomes) == 1
    name = arguments.choice(fit.outcomes[0] if has_one and not outcome else outcome, "outcome", fit.outcomes)
    fitted, residual = fit.predict(), fit.residuals()
    if not has_one:
        fitted = pl.struct(fitted).struct[fit.outcomes.index(str(name))]
        residual = pl.struct(residual).struct[fit.outcomes.index(str(name))]
    points = frame.lazy().select(x=fitted, y=residual, weight=pl.lit(1.0))
    try:
        summary = cloud.summarize(points)
    except pl.exceptions.ColumnNotFoundError as error:
        raise ArgumentError(f"The frame lacks a column of the model: {str(error).splitlines()[0]}") from error
    return charts.scatter(summary, 0.0, f"Fitted {name}", "Residual", f"Residuals of {name}", _MEANS)


def added_variable(
    frame: pl.DataFrame | pl.LazyFrame, y: Column, x: Terms = (), *, term: str, **options: Unpack[OlsOptions]
) -> alt.LayerChart:
    """The outcome against one term, once everything else in the model is removed from both.

    By the Frisch-Waugh-Lovell theorem, the slope of these points is the term's coefficient.
    More than 5,000 rows are binned, and a LazyFrame streams.

    Args:
        frame: A DataFrame or LazyFrame.
        y: One outcome, or a formula.
        x: The regressors, with the term among them.
        term: The name of a numeric regressor, as in `tidy()`.
        **options: The keywords of `ols`, but for `group_by`.
    """
    extras.require("plot")
    from polars_fwl.report import charts

    check_frame(frame, "plot.added_variable")
    check_keywords(options, OlsOptions.__annotations__, "plot.added_variable")
    points, row = partial_out(frame, y, x, term, dict(options))
    return charts.scatter(
        cloud.summarize(points),
        row["estimate"],
        f"{term}, net of the other terms",
        f"{row['outcome']}, net of the other terms",
        f"{row['outcome']} on {term}",
        f"{_slope(row)} {_MEANS}",
    )


def binned(
    frame: pl.DataFrame | pl.LazyFrame,
    y: Column,
    x: Column,
    controls: Terms = (),
    *,
    bins: int = 20,
    **options: Unpack[OlsOptions],
) -> alt.LayerChart:
    """The outcome in each quantile bin of `x`, at the means of the controls, with confidence intervals.

    The bins are fitted jointly with the controls and the absorbed terms, so the points follow the
    relation whatever its shape. A grey line is the linear fit. A LazyFrame streams.

    Args:
        frame: A DataFrame or LazyFrame.
        y: One outcome.
        x: One numeric column or expression.
        controls: Other regressors, as in the `x` of `ols`.
        bins: How many bins of about equal counts to make, up to 100. Equal values always share a bin.
        **options: The keywords of `ols`, but for `group_by` and `intercept`.
    """
    extras.require("plot")
    from polars_fwl.report import charts

    check_frame(frame, "plot.binned")
    check_keywords(options, ["bins", *OlsOptions.__annotations__], "plot.binned")
    if arguments.whole_number(bins, "bins", 2) > MAX_BINS:
        raise LimitError(f"{bins:,} bins are too many to draw; the limit is {MAX_BINS}. Use fewer.")
    fit = fit_bins(frame, y, x, controls, int(bins), dict(options))
    intervals = " Intervals are of distances from the mean." if fit.is_relative else ""
    return charts.binned(fit, _slope(fit.slope) + intervals)


def _slope(row: dict[str, Any]) -> str:
    error = "" if row["std_error"] is None else f", standard error {row['std_error']:#.2g}"
    return f"Slope {row['estimate']:#.3g}{error}."


def _check_bars(count: int) -> None:
    if count > cloud.MAX_POINTS:
        raise LimitError(
            f"{count:,} terms, over all models, are too many to draw; the limit is {cloud.MAX_POINTS:,}. "
            "Plot fewer groups or terms."
        )
