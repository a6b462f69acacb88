"""A fit as text."""

from typing import Any

import polars as pl

from polars_fwl.results.labels import group_labels
from polars_fwl.spec.arguments import as_expr

MAX_FITS, MAX_TERMS = 3, 40
_HEADINGS = ["estimate", "std_error", "statistic", "p_value", "conf_low", "conf_high", "vif"]


def summarize(tidy: pl.DataFrame, glance: pl.DataFrame, keys: list[str], absorbed: tuple[str, ...]) -> str:
    """The first few fits in full, and a count of all statuses if there are more."""
    sections: list[str] = []
    shown = glance.head(MAX_FITS)
    for fit, group in zip(shown.iter_rows(named=True), group_labels(shown, keys), strict=True):
        labels = glance.slice(len(sections), 1)[[*keys, "outcome"]]
        terms = tidy.join(
            labels, on=list(map(as_expr, labels.columns)), how="semi", nulls_equal=True, maintain_order="left"
        )
        sections.append(_section(fit, terms, group, absorbed))
    if glance.height > MAX_FITS or not sections:
        counts = glance["status"].value_counts().sort("count", "status", descending=True)
        listed = ", ".join(f"{count:,} {status}" for status, count in counts.iter_rows())
        statuses = f" ({listed})" if listed else ""
        sections.append(f"{glance.height:,} fits in all{statuses}. See tidy() and glance().")
    return "\n\n".join(sections)


def _section(fit: dict[str, Any], terms: pl.DataFrame, group: str, absorbed: tuple[str, ...]) -> str:
    lines = [_title(fit, group), f"{', '.join(_sample(fit))}; errors: {fit['vcov']}"]
    if absorbed:
        lines.append(f"Absorbed: {', '.join(absorbed)}")
    if fit["trend_origin"]:
        lines.append(f"Trend in days since {fit['trend_origin']}")
    if (fit["n_components"] or 0) > 1:
        lines.append(f"{fit['n_components']:,} connected components: compare effects only within one")
    df_varies = (terms["df"] != fit["df_test"]).any()  # Under CR2, each test has its own.
    if quality := _quality(fit, df_varies):
        lines.append(", ".join(quality))
    if terms.height:
        lines += ["", *_table(terms, [*_HEADINGS, "df"] if df_varies else _HEADINGS)]
    return "\n".join(lines)


def _title(fit: dict[str, Any], group: str) -> str:
    title = f"OLS of {fit['outcome']}"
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
        "  ".join([term.ljust(widths[0]), *map(str.rjust, numbers, widths[1:]), fault]).rstrip()
        for term, *numbers, fault in rows
    ]
    if terms.height > MAX_TERMS:
        lines.append(f"... and {terms.height - MAX_TERMS:,} more terms")
    return lines


def _number(value: float | None) -> str:
    if value is None:
        return "-"
    return f"{value:,.0f}" if 1e3 <= abs(value) < 1e9 else f"{value:#.4g}"
