"""Regression tables: models side by side."""

import numbers
from collections.abc import Iterable, Mapping
from typing import TYPE_CHECKING

import polars as pl

from polars_fwl import extras
from polars_fwl.errors import ArgumentError, MissingExtraError
from polars_fwl.report import plain
from polars_fwl.report.layout import STATISTICS, Layout, Style, lay_out
from polars_fwl.report.models import Names, Results, check_labels, choose_terms, distinct, read_models
from polars_fwl.spec import arguments

if TYPE_CHECKING:
    from great_tables import GT

USUAL_STATISTICS = ("n_obs", "n_clusters", "n_periods", "r_squared", "r_squared_adj", "r_squared_within")


class Table:
    """A regression table. It prints as text, and shows itself in a notebook."""

    __slots__ = ("_layout",)

    def __init__(self, layout: Layout) -> None:
        self._layout = layout

    def to_frame(self) -> pl.DataFrame:
        """The cells as text: a column `term`, and one for each model."""
        rows = [[cell.text + "*" * cell.stars for cell in row] for row in self._layout.rows]
        return pl.DataFrame(rows, schema=distinct(["term", *self._layout.headings]), orient="row")

    def to_text(self) -> str:
        """Aligned plain text."""
        return plain.as_text(self._layout)

    def to_markdown(self) -> str:
        """A Markdown pipe table, and its notes."""
        return plain.as_markdown(self._layout)

    def to_html(self) -> str:
        """An HTML fragment with its styles. Needs the extra `tables`."""
        return self.to_gt().as_raw_html()

    def to_latex(self) -> str:
        """A `table` environment, for a document that loads `booktabs`. Needs the extra `tables`."""
        extras.require("tables")
        from polars_fwl.report.html import as_latex

        return as_latex(self._layout)

    def to_gt(self) -> "GT":
        """The Great Tables object behind `to_html`, to style further. Needs the extra `tables`."""
        extras.require("tables")
        from polars_fwl.report.html import as_great_table

        return as_great_table(self._layout)

    def __repr__(self) -> str:
        return self.to_text()

    def _repr_html_(self) -> str | None:
        try:
            return self.to_html()
        except MissingExtraError:
            return None  # The notebook then shows the text.


def table(
    fits: Results,
    *,
    labels: Mapping[str, str] | None = None,
    keep: Names = None,
    drop: Names = None,
    digits: int | None = None,
    stars: Iterable[float] | None = (0.1, 0.05, 0.01),
    statistics: Names = USUAL_STATISTICS,
    title: str = "",
    notes: Names = None,
) -> Table:
    """Models side by side, with one column for each fit, group and outcome.

    Args:
        fits: A result of `ols` or `fama_macbeth`, a list of them, or a dict of them by title.
            Lazy ones are collected.
        labels: Text to show for the names of terms, outcomes, absorbed terms, statistics and columns.
        keep: The terms to show, in order. A factor's name stands for all its levels.
        drop: Terms to leave out.
        digits: The decimals of estimates and errors. By default they suit each one's size.
        stars: The p-values below which an estimate earns each star, or None for no stars.
        statistics: The columns of `glance()` to show below the terms, where a model has them.
        title: A caption.
        notes: Lines to add at the foot.
    """
    levels = arguments.listed(stars)
    if not all(isinstance(level, numbers.Real) and 0 < float(level) < 1 for level in levels):
        raise ArgumentError(f"stars must be p-values such as (0.05, 0.01), or None, not {stars!r}.")
    decimals = None if digits is None else arguments.whole_number(digits, "digits", 0)
    style = Style(check_labels(labels), decimals, sorted(set(levels), reverse=True))
    shown = [arguments.choice(name, "statistics", STATISTICS) for name in arguments.listed(statistics)]
    models, lines = read_models(fits), [str(note) for note in arguments.listed(notes)]
    return Table(lay_out(models, choose_terms(models, keep, drop), shown, style, str(title or ""), lines))
