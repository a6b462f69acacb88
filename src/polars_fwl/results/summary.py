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
        sections.append(
            f"{glance.height:,} fits in all{f' ({listed})' * bool(listed)}. See tidy() and glance()."
        )
    return "\n\n".join(sections)


def _section(fit: dict[str, Any], terms: pl.DataFrame, group: str, absorbed: tuple[str, ...]) -> str:
    title = f"OLS of {fit['outcome']}" + f", {group}" * bool(group)
    counts = [
        ("observations", "n_obs"),
        ("missing", "n_missing"),
        ("singletons", "n_singletons"),
        ("clusters", "n_clusters"),
    ]
    sample = [f"{fit[name]:,} {word}" for word, name in counts if fit[name] or name == "n_obs"]
    lines = [
        title + f" [{fit['status']}]" * (fit["status"] != "ok"),
        f"{', '.join(sample)}; errors: {fit['vcov']}",
    ]
    if absorbed:
        lines.append(f"Absorbed: {', '.join(absorbed)}")
    measures = [
        ("R²", "r_squared"),
        ("adjusted", "r_squared_adj"),
        ("within", "r_squared_within"),
        ("sigma", "sigma"),
    ]
    quality = [f"{word} {_number(fit[name])}" for word, name in measures if fit[name] is not None]
    # Under CR2, each test has its own degrees of freedom.
    df_varies = (terms["df"] != fit["df_test"]).any()
    headings = [*_HEADINGS, "df"] if df_varies else _HEADINGS
    if fit["f_statistic"] is not None and df_varies:
        quality.append(f"F {_number(fit['f_statistic'])} (p {_number(fit['f_p_value'])})")
    elif fit["f_statistic"] is not None:
        quality.append(f"F({fit['df_model']}, {fit['df_test']}) {_number(fit['f_statistic'])}")
    lines += [", ".join(quality)] * bool(quality)

    rows = [["term", *headings, ""]] + [
        [row["term"], *(_number(row[name]) for name in headings), row["status"] * (row["status"] != "ok")]
        for row in terms.head(MAX_TERMS).iter_rows(named=True)
    ]
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    table = [
        "  ".join([row[0].ljust(widths[0]), *map(str.rjust, row[1:-1], widths[1:]), row[-1]]).rstrip()
        for row in rows
    ]
    more = [f"... and {terms.height - MAX_TERMS:,} more terms"] * (terms.height > MAX_TERMS)
    return "\n".join(lines + ["", *table, *more] * (terms.height > 0))


def _number(value: float | None) -> str:
    if value is None:
        return "-"
    return f"{value:,.0f}" if 1e3 <= abs(value) < 1e9 else f"{value:#.4g}"
