"""The cells of a regression table, before any format is chosen."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import groupby
from typing import Any, NamedTuple

from polars_fwl.report.digits import LARGEST, decimals_for, decimals_for_error, written
from polars_fwl.report.labels import Labeller
from polars_fwl.report.markup import MINUS, joined
from polars_fwl.report.models import Record, ShownModel
from polars_fwl.report.terms import ShownTerm
from polars_fwl.report.user_rows import Entry
from polars_fwl.spec.labels import numbered

# Of `iv_tests()`. The first kind has a test for each endogenous term.
_STRENGTH_TESTS = {"first_stage": "First-stage F", "conditional_first_stage": "Conditional F"}
_MODEL_TESTS = {
    "anderson_rubin": "Anderson-Rubin p",
    "wu_hausman": "Wu-Hausman p",
    "overidentification": "Overidentification p",
}
STATISTICS = {
    "outcome": "Outcome",
    "status": "Status",
    "n_obs": "Observations",
    "n_missing": "Missing rows",
    "n_singletons": "Singletons",
    "n_clusters": "Clusters",
    "n_periods": "Periods",
    "n_components": "Connected components",
    "df_model": "Model df",
    "df_absorbed": "Absorbed df",
    "df_resid": "Residual df",
    "df_test": "Test df",
    "y_mean": "Mean of outcome",
    "r_squared": "R²",
    "r_squared_adj": "Adjusted R²",
    "r_squared_uncentered": "Uncentered R²",
    "r_squared_within": "Within R²",
    "r_squared_within_adj": "Adjusted within R²",
    "sigma": "Residual std. error",
    "rss": "Residual sum of squares",
    "f_statistic": "F",
    "f_p_value": "P-value of F",
    "log_likelihood": "Log-likelihood",
    "aic": "AIC",
    "bic": "BIC",
    "vcov": "Standard errors",
    **_STRENGTH_TESTS,
    **_MODEL_TESTS,
    "trend_origin": "Origin of the trend",
}
_ANY_SIZE = (
    "y_mean",
    "sigma",
    "rss",
    "f_p_value",
    *_MODEL_TESTS,
)  # Statistics whose decimals depend on their value.


class Cell(NamedTuple):
    text: str
    stars: int = 0
    is_number: bool = False

    @property
    def typeset(self) -> str:
        """The text, with a true minus sign."""
        return self.text.replace("-", MINUS) if self.is_number else self.text


class Span(NamedTuple):
    """A cell that covers one column of models, or several."""

    cell: Cell
    start: int
    stop: int


class Row(NamedTuple):
    label: str
    cells: list[Cell]  # One for each model.
    merges: bool = False  # Whether neighbours with the same text show it once.

    def spans(self) -> list[Span]:
        if not self.merges:
            return [Span(cell, position, position + 1) for position, cell in enumerate(self.cells)]
        spans, start = [], 0
        for cell, run in groupby(self.cells):
            stop = start + len(list(run))
            spans.append(Span(cell, start, stop))
            start = stop
        return spans


@dataclass(frozen=True)
class Layout:
    caption: str
    headings: Row
    outcomes: Row
    titles: Row
    full_titles: list[str]  # Each with its heading, for formats that have a single row of titles.
    sections: list[list[Row]]  # A rule is drawn between them.
    notes: list[str]

    @property
    def spanning_rows(self) -> list[Row]:
        """What stands over the titles, with the broadest on top."""
        rows = [row for row in (self.outcomes, self.headings) if any(cell.text for cell in row.cells)]
        return sorted(rows, key=lambda row: len(row.spans()))

    @property
    def header(self) -> list[Row]:
        return [*self.spanning_rows, self.titles]

    @property
    def body(self) -> list[Row]:
        return [row for section in self.sections for row in section]


@dataclass(frozen=True)
class Style:
    labeller: Labeller
    digits: int | None
    stars: Sequence[float]  # From the largest level to the smallest.


def lay_out(
    models: list[ShownModel],
    terms: list[ShownTerm],
    user_rows: dict[str, list[Entry]],
    statistics: list[str],
    style: Style,
    caption: str,
    notes: list[str],
) -> Layout:
    labeller = style.labeller
    coefficients: list[Row] = []
    for term, label in zip(terms, labeller.terms(terms), strict=True):
        coefficients += _rows(label, [model.terms.get(term) for model in models], style)
    derived: list[Row] = []  # The user's estimates go under the terms, and the rest under what is absorbed.
    descriptions = list(_absorbed_rows(models, labeller))
    for label, entries in user_rows.items():
        section = derived if _holds_estimates(entries) else descriptions
        section += _rows(label, entries, style)
    sections = [coefficients, derived, descriptions, list(_summary_rows(models, statistics, labeller))]
    legend = list(_legend(models, style)) if coefficients or derived else []
    outcomes = [Cell(labeller.name(model.outcome)) for model in models]
    return Layout(
        caption=caption,
        headings=Row("", [Cell(model.heading) for model in models], merges=True),
        outcomes=Row(labeller.name("outcome", "Outcome"), outcomes, merges=True),
        titles=Row("", [Cell(model.title) for model in models]),
        full_titles=[model.full_title for model in models],
        sections=[section for section in sections if section],
        notes=legend + notes,
    )


def _holds_estimates(entries: Sequence[Entry]) -> bool:
    return any(isinstance(entry, dict) for entry in entries)


def _rows(label: str, entries: Sequence[Entry], style: Style) -> list[Row]:
    """One row, and under any estimates a second for their errors."""
    values, errors = [], []
    for entry in entries:
        value, error = (
            _estimate(entry, style) if isinstance(entry, dict) else (_value(entry, style), Cell(""))
        )
        values.append(value)
        errors.append(error)
    if _holds_estimates(entries):
        return [Row(label, values), Row("", errors)]
    return [Row(label, values)]


def _number(value: float, decimals: int | None, stars: int = 0) -> Cell:
    return Cell(written(value, decimals), stars, is_number=True)


def _value(value: str | float | None, style: Style) -> Cell:
    if value is None or isinstance(value, str):
        return Cell(value or "")
    if isinstance(value, bool):
        return Cell("Yes" if value else "No")
    if isinstance(value, int):
        return Cell(f"{value:,}", is_number=True)
    if not math.isfinite(value):
        return Cell("" if math.isnan(value) else str(value), is_number=True)
    return _number(value, decimals_for(value) if style.digits is None else style.digits)


def _estimate(term: Record, style: Style) -> tuple[Cell, Cell]:
    """The cells of an estimate and of its error."""
    estimate, error, p_value = term["estimate"], term["std_error"], term["p_value"]
    if estimate is None:
        return Cell((term.get("status") or "").replace("_", " ")), Cell("")
    decimals = decimals_for(estimate, error) if style.digits is None else style.digits
    stars = sum(p_value is not None and p_value < level for level in style.stars)
    if error is None:
        return _number(estimate, decimals, stars), Cell("(n/a)")
    error_decimals = decimals_for_error(error, decimals) if style.digits is None else decimals
    return _number(estimate, decimals, stars), Cell(f"({written(error, error_decimals)})", is_number=True)


def _absorbed_rows(models: list[ShownModel], labeller: Labeller) -> Iterator[Row]:
    names: dict[str, str] = {}
    for model in models:
        for identity, name in (model.absorbed or {}).items():
            names.setdefault(identity, numbered(name, names.values()))
    for identity, name in names.items():
        cells = [
            Cell("" if model.absorbed is None else "Yes" if identity in model.absorbed else "No")
            for model in models
        ]
        label = joined(["Absorbed: ", labeller.phrase(name)])
        yield Row(labeller.name(f"Absorbed: {name}", label), cells)


def _shared_covariance(models: list[ShownModel]) -> str | None:
    covariances = {model.summary.get("vcov") for model in models}
    return covariances.pop() if len(covariances) == 1 else None


def _summary_rows(models: list[ShownModel], statistics: list[str], labeller: Labeller) -> Iterator[Row]:
    """The rows asked for, and those without which the table would mislead."""
    names = list(statistics)
    if _shared_covariance(models) is None:
        names.append("vcov")
    if any(model.summary.get("status", "ok") != "ok" for model in models):
        names.append("status")
    for name in dict.fromkeys(names):
        for label, values in _values(name, models, labeller):
            cells = [_statistic(name, value, labeller) for value in values]
            if any(cell.text for cell in cells):
                yield Row(label, cells)


def _values(name: str, models: list[ShownModel], labeller: Labeller) -> Iterator[tuple[str, list[Any]]]:
    """A statistic's label and values. With several endogenous terms in a model, each has its own row."""
    label = labeller.name(name, STATISTICS[name])
    tests = [[row for row in model.tests if row["test"] == name] for model in models]
    if name not in _STRENGTH_TESTS | _MODEL_TESTS:
        yield label, [model.summary.get(name) for model in models]
    elif all(len(rows) <= 1 for rows in tests):
        column = "statistic" if name in _STRENGTH_TESTS else "p_value"
        yield label, [rows[0][column] if rows else None for rows in tests]
    else:
        by_term = [
            {model.term_named(row["term"]): row["statistic"] for row in rows}
            for model, rows in zip(models, tests, strict=True)
        ]
        terms = list(dict.fromkeys(term for found in by_term for term in found))
        for term, text in zip(terms, labeller.terms(terms), strict=True):
            yield joined([label, text], ": "), [found.get(term) for found in by_term]


def _statistic(name: str, value: float | str | None, labeller: Labeller) -> Cell:
    if value is None:
        return Cell("")
    if isinstance(value, str):
        return Cell(value.replace("_", " ") if name == "status" else labeller.phrase(value))
    if isinstance(value, int):
        return Cell(f"{value:,}", is_number=True)
    if name in _ANY_SIZE or abs(value) >= LARGEST:
        return _number(value, decimals_for(value))
    return _number(value, 3 if name.startswith("r_squared") else 1)


def _legend(models: list[ShownModel], style: Style) -> Iterator[str]:
    if covariance := _shared_covariance(models):
        yield joined(["Standard errors in parentheses: ", style.labeller.phrase(covariance), "."])
    else:
        yield "Standard errors in parentheses."
    if style.stars:
        yield ", ".join(f"{'*' * count} p < {level:g}" for count, level in enumerate(style.stars, 1))
