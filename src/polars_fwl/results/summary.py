"""A fit as text."""

from typing import Any, NamedTuple

import polars as pl

from polars_fwl.results.labels import group_labels
from polars_fwl.spec.arguments import as_expr

MAX_FITS = 3
MAX_TERMS = 40
WEAK_INSTRUMENTS = 10.0  # The customary least first-stage F (Staiger and Stock 1997).
_HEADINGS = ["estimate", "std_error", "statistic", "p_value", "conf_low", "conf_high", "vif"]


class Instruments(NamedTuple):
    labels: tuple[str, ...]
    tests: pl.DataFrame


def summarize(
    tidy: pl.DataFrame,
    glance: pl.DataFrame,
    keys: list[str],
    absorbed: tuple[str, ...],
    instruments: Instruments | None = None,
) -> str:
    """The first few fits in full, and a count of all statuses if there are more."""
    sections: list[str] = []
    shown = glance.head(MAX_FITS)
    for fit, group in zip(shown.iter_rows(named=True), group_labels(shown, keys), strict=True):
        labels = glance.slice(len(sections), 1)[[*keys, "outcome"]]
        of_fit = instruments and instruments._replace(tests=_rows_of(instruments.tests, labels))
        sections.append(_section(fit, _rows_of(tidy, labels), group, absorbed, of_fit))
    if glance.height > MAX_FITS or not sections:
        counts = glance["status"].value_counts().sort("count", "status", descending=True)
        listed = ", ".join(f"{count:,} {status}" for status, count in counts.iter_rows())
        statuses = f" ({listed})" if listed else ""
        sections.append(f"{glance.height:,} fits in all{statuses}. See tidy() and glance().")
    return "\n\n".join(sections)


def _rows_of(table: pl.DataFrame, labels: pl.DataFrame) -> pl.DataFrame:
    on = list(map(as_expr, labels.columns))
    return table.join(labels, on=on, how="semi", nulls_equal=True, maintain_order="left")


def _section(
    fit: dict[str, Any],
    terms: pl.DataFrame,
    group: str,
    absorbed: tuple[str, ...],
    instruments: Instruments | None,
) -> str:
    estimator = "2SLS" if instruments else "OLS"
    lines = [_title(estimator, fit, group), f"{', '.join(_sample(fit))}; errors: {fit['vcov']}"]
    if absorbed:
        lines.append(f"Absorbed: {', '.join(absorbed)}")
    if instruments:
        lines += [f"Instruments: {', '.join(instruments.labels)}", *_strength(instruments.tests)]
    if (fit["n_components"] or 0) > 1:
        lines.append(f"{fit['n_components']:,} connected components: compare effects only within one")
    # Under CR2, each test has its own degrees of freedom.
    df_varies = fit["df_test"] is not None and (terms["df"] != fit["df_test"]).any()
    if quality := _quality(fit, df_varies):
        lines.append(", ".join(quality))
    if terms.height:
        lines += ["", *_table(terms, [*_HEADINGS, "df"] if df_varies else _HEADINGS)]
    return "\n".join(lines)


def _strength(tests: pl.DataFrame) -> list[str]:
    lines = []
    for test, heading in (("first_stage", "First-stage F"), ("conditional_first_stage", "Conditional F")):
        shown = []
        for term, statistic in (
            tests.filter(test=test).select("term", "statistic").head(MAX_TERMS).iter_rows()
        ):
            is_weak = statistic is not None and statistic < WEAK_INSTRUMENTS
            shown.append(f"{term} {_number(statistic)}{' (weak)' if is_weak else ''}")
        if shown:
            lines.append(f"{heading}: {', '.join(shown)}")
    return lines


def _title(estimator: str, fit: dict[str, Any], group: str) -> str:
    title = f"{estimator} of {fit['outcome']}"
    if group:
        title += f", {group}"
    if fit["status"] != "ok":
        title += f" [{fit['status']}]"
    return title


def _sample(fit: dict[str, Any]) -> list[str]:
    counts = {
        "n_obs": "observations",
        "n_missing": "missing",
        "n_singletons": "singletons",
        "n_clusters": "clusters",
    }
    return [f"{fit[name]:,} {word}" for name, word in counts.items() if fit[name] or name == "n_obs"]


def _quality(fit: dict[str, Any], df_varies: bool) -> list[str]:
    measures = {
        "r_squared": "R²",
        "r_squared_adj": "adjusted",
        "r_squared_within": "within",
        "sigma": "sigma",
    }
    quality = [f"{word} {_number(fit[name])}" for name, word in measures.items() if fit[name] is not None]
    if fit["f_statistic"] is not None and df_varies:
        quality.append(f"F {_number(fit['f_statistic'])} (p {_number(fit['f_p_value'])})")
    elif fit["f_statistic"] is not None:
        quality.append(f"F({fit['df_model']}, {fit['df_test']}) {_number(fit['f_statistic'])}")
    return quality


def _table(terms: pl.DataFrame, headings: list[str]) -> list[str]:
    rows = [["term", *headings, ""]]
    for row in terms.head(MAX_TERMS).iter_rows(named=True):
        fault = "" if row["status"] == "ok" else row["status"]
        rows.append([row["term"], *(_number(row[name]) for name in headings), fault])
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    lines = [
        "  ".join(
            [term.ljust(widths[0]), *map(str.rjust, numbers, widths[1:-1], strict=True), fault]
        ).rstrip()
        for term, *numbers, fault in rows
    ]
    if terms.height > MAX_TERMS:
        lines.append(f"... and {terms.height - MAX_TERMS:,} more terms")
    return lines


def _number(value: float | None) -> str:
    if value is None:
        return "-"
    return f"{value:,.0f}" if 1e3 <= abs(value) < 1e9 else f"{value:#.4g}"
