"""The cells of a regression table, before any format is chosen."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from polars_fwl.report.models import ShownModel

STATISTICS = {
    "outcome": "Outcome",
    "status": "Status",
    "n_obs": "Observations",
    "n_missing": "Missing rows",
    "n_singletons": "Singletons",
    "n_clusters": "Clusters",
    "n_periods": "Periods",
    "df_model": "Model df",
    "df_absorbed": "Absorbed df",
    "df_resid": "Residual df",
    "df_test": "Test df",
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
}
SMALLEST, LARGEST = 1e-5, 1e12  # Sizes beyond these are written with an exponent.


class Cell(NamedTuple):
    text: str
    stars: int = 0


Row = list[Cell]  # The label, and then one cell for each model.


@dataclass(frozen=True)
class Layout:
    title: str
    headings: list[str]
    sections: list[list[Row]]  # A rule is drawn between them.
    notes: list[str]

    @property
    def rows(self) -> list[Row]:
        return [row for section in self.sections for row in section]


@dataclass(frozen=True)
class Style:
    labels: dict[str, str]
    digits: int | None
    stars: Sequence[float]  # From the largest level to the smallest.

    def label(self, name: str) -> str:
        return self.labels.get(name, name)


def lay_out(
    models: list[ShownModel],
    terms: list[str],
    statistics: list[str],
    style: Style,
    title: str,
    notes: list[str],
) -> Layout:
    absorbed = dict.fromkeys(term for model in models for term in model.absorbed)
    sections = [
        [_row("Outcome", [style.label(model.summary["outcome"]) for model in models])],
        [row for term in terms for row in _term_rows(term, models, style)],
        [
            _row(f"Absorbed: {style.label(term)}", ["Yes" if term in m.absorbed else "No" for m in models])
            for term in absorbed
        ],
        list(_summary_rows(models, statistics, style)),
    ]
    headings = [style.label(model.title) for model in models]
    legend = list(_notes(models, style)) if terms else []
    return Layout(title, headings, list(filter(None, sections)), legend + notes)


def _row(label: str, texts: list[str]) -> Row:
    return [Cell(text) for text in [label, *texts]]


def _term_rows(term: str, models: list[ShownModel], style: Style) -> list[Row]:
    pairs = [_coefficient(model.terms.get(term), style) for model in models]
    return [[Cell(style.label(term)), *(top for top, _ in pairs)], _row("", [error for _, error in pairs])]


def _coefficient(term: dict[str, Any] | None, style: Style) -> tuple[Cell, str]:
    if term is None or term["estimate"] is None:
        return Cell(term["status"].replace("_", " ") if term else ""), ""
    estimate, error, p_value = term["estimate"], term["std_error"], term["p_value"]
    decimals = _decimals(estimate, error) if style.digits is None else style.digits
    stars = sum(p_value is not None and p_value < level for level in style.stars)
    if error is None:
        return Cell(_number(estimate, decimals), stars), "(n/a)"
    error_decimals = _error_decimals(error, decimals) if style.digits is None else decimals
    return Cell(_number(estimate, decimals), stars), f"({_number(error, error_decimals)})"


def _decimals(value: float, error: float | None = None) -> int | None:
    """Enough for three digits of the value and two of its error, up to six in all. None is scientific."""
    size = max(abs(value), error or 0)
    if size and not SMALLEST <= size < LARGEST:
        return None
    power = math.floor(math.log10(size or 1))
    for_value = 2 - max(power, -1) if error else 2 - power
    for_error = _two_digits(error) if error else 0
    return max(min(max(for_value, for_error), 5 - power), 0)


def _error_decimals(error: float, of_estimate: int | None) -> int | None:
    """Those of its estimate, unless that leaves it fewer than two digits."""
    if of_estimate is None or not error or _two_digits(error) <= of_estimate:
        return of_estimate
    return _two_digits(error) if error >= SMALLEST else None


def _two_digits(error: float) -> int:
    return 1 - math.floor(math.log10(error))


def _number(value: float, decimals: int | None) -> str:
    return f"{value:.2e}" if decimals is None else f"{value:z,.{decimals}f}"


def _summary_rows(models: list[ShownModel], statistics: list[str], style: Style) -> Iterator[Row]:
    """The rows asked for, and those without which the table would mislead."""
    needed = ["vcov"] * (len({model.summary["vcov"] for model in models}) > 1)
    needed += ["status"] * any(model.summary["status"] != "ok" for model in models)
    for name in dict.fromkeys(statistics + needed):
        texts = [_statistic(name, model.summary.get(name)) for model in models]
        if any(texts):
            yield _row(style.labels.get(name, STATISTICS[name]), texts)


def _statistic(name: str, value: float | str | None) -> str:
    if value is None:
        return ""
    if isinstance(value, str):
        return value.replace("_", " ") if name == "status" else value
    if isinstance(value, int):
        return f"{value:,}"
    if name in ("sigma", "rss", "f_p_value") or abs(value) >= LARGEST:
        return _number(value, _decimals(value))
    return _number(value, 3 if name.startswith("r_squared") else 1)


def _notes(models: list[ShownModel], style: Style) -> Iterator[str]:
    covariances = {model.summary["vcov"] for model in models}
    yield f"Standard errors in parentheses{f': {covariances.pop()}' if len(covariances) == 1 else ''}."
    if style.stars:
        yield ", ".join(f"{'*' * count} p < {level:g}" for count, level in enumerate(style.stars, 1))
