"""Regression tables: models side by side."""

from __future__ import annotations

import math
import numbers
import os
import re
from collections.abc import Callable, Iterable, Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypedDict, Unpack

import polars as pl

from polars_fwl import extras
from polars_fwl.errors import ArgumentError, MissingExtraError
from polars_fwl.report import latex, plain
from polars_fwl.report.labels import Labeller
from polars_fwl.report.layout import STATISTICS, Layout, Style, lay_out
from polars_fwl.report.markup import as_string
from polars_fwl.report.models import Results, all_terms, distinct, read_models
from polars_fwl.report.terms import Selection, choose_terms
from polars_fwl.report.user_rows import read_rows
from polars_fwl.spec import arguments
from polars_fwl.spec.calls import check_keywords, explain_extra_arguments

if TYPE_CHECKING:
    from great_tables import GT

USUAL_STATISTICS = (
    "n_obs",
    "n_clusters",
    "n_periods",
    "r_squared",
    "r_squared_adj",
    "r_squared_within",
    "first_stage",
    "conditional_first_stage",
)
_BY_KEYWORD = "Give options by keyword."


class LatexOptions(TypedDict, total=False):
    """The keywords of `Table.to_latex`."""

    label: str | None
    bare: bool
    width: float | None


class Table:
    """A regression table. It prints as text, and shows itself in a notebook."""

    __slots__ = ("_layout",)

    def __init__(self, layout: Layout) -> None:
        self._layout = layout

    def to_frame(self) -> pl.DataFrame:
        """The cells as text: a column `term`, and one for each model."""
        rows = [
            [str(row.label), *(cell.text + "*" * cell.stars for cell in row.cells)]
            for row in [self._layout.outcomes, *self._layout.body]
        ]
        return pl.DataFrame(rows, schema=distinct(["term", *self._layout.full_titles]), orient="row")

    def to_text(self) -> str:
        """Aligned plain text."""
        return plain.as_text(self._layout)

    def to_markdown(self) -> str:
        """A Markdown pipe table, and its notes."""
        return plain.as_markdown(self._layout)

    def to_html(self) -> str:
        """An HTML fragment with its styles. Needs the extra `tables`."""
        return self.to_gt().as_raw_html()

    @explain_extra_arguments(_BY_KEYWORD)
    def to_latex(self, *, label: str | None = None, bare: bool = False, width: float | None = None) -> str:
        r"""A `table` environment that fits the page, for a document that loads `booktabs`.

        Args:
            label: The name by which `\ref` finds the table.
            bare: Whether to give only the `tabular`, at its natural width and without caption or notes.
            width: The width to fit, in points. By default that of a plain `article`, 345.
        """
        if arguments.flag(bare, "bare"):
            if label is not None or width is not None:
                raise ArgumentError("A bare tabular takes no label or width. Set those in your document.")
            return latex.as_tabular(self._layout)
        if label is not None and not (isinstance(label, str) and re.fullmatch(r"[\w:./+\- ]+", label)):
            raise ArgumentError(f'label must be a name such as "tab:wages", not {label!r}.')
        if width is None:
            width = latex.ARTICLE_POINTS
        if not isinstance(width, numbers.Real) or not latex.FEWEST_POINTS <= width < math.inf:
            raise ArgumentError(
                f"width must be a number of points from {latex.FEWEST_POINTS} up, not {width!r}. "
                r"\the\textwidth prints your document's."
            )
        return latex.as_floats(self._layout, label, float(width))

    def to_gt(self) -> GT:
        """The Great Tables object behind `to_html`, to style further. Needs the extra `tables`."""
        extras.require("tables")
        from polars_fwl.report.html import as_great_table

        return as_great_table(self._layout)

    def save(self, path: str | os.PathLike[str], **options: Unpack[LatexOptions]) -> None:
        """Write the table in UTF-8, in the format of the path's suffix.

        Args:
            path: A file that ends in `.tex`, `.html`, `.md`, `.txt` or `.csv`.
            **options: For a `.tex` file, the keywords of `to_latex`.
        """
        check_keywords(options, LatexOptions.__annotations__, "save")
        if not isinstance(path, str | os.PathLike):
            raise ArgumentError(f"save takes a path, not {type(path).__name__}.")
        formats: dict[str, Callable[[], str]] = {
            ".tex": lambda: self.to_latex(**options),
            ".html": lambda: self.to_gt().as_raw_html(make_page=True),  # A page declares its encoding.
            ".md": lambda: self.to_markdown() + "\n",
            ".txt": lambda: self.to_text() + "\n",
            ".csv": lambda: self.to_frame().write_csv(),
        }
        suffix = Path(path).suffix.lower()
        if suffix not in formats:
            raise ArgumentError(f"A table's file must end in one of {', '.join(formats)}, not {suffix!r}.")
        if options and suffix != ".tex":
            raise ArgumentError(f"{next(iter(options))} applies only to LaTeX. Save to a .tex file.")
        Path(path).write_text(formats[suffix](), encoding="utf-8")

    def __repr__(self) -> str:
        return self.to_text()

    def _repr_html_(self) -> str | None:
        try:
            return self.to_html()
        except MissingExtraError:
            return None  # The notebook then shows the text.


@explain_extra_arguments(f"Put several fits in one list. {_BY_KEYWORD}")
def table(
    fits: Results,
    *,
    labels: Mapping[str, str] | None = None,
    keep: Selection = None,
    drop: Selection = None,
    digits: int | None = None,
    stars: Iterable[float] | None = (0.1, 0.05, 0.01),
    statistics: str | Iterable[str] | None = USUAL_STATISTICS,
    rows: Mapping[str, Any] | None = None,
    title: str = "",
    notes: str | Iterable[str] | None = None,
) -> Table:
    """Models side by side, with one column for each fit, group and outcome.

    Args:
        fits: A fit or a frame with the columns of `tidy()`, a list of them, or a dict of them by title.
            In a dict, the key of a list or of another dict is a heading over its columns.
            Lazy ones are collected.
        labels: Text to show for a name, wherever it appears: in terms, outcomes, absorbed terms,
            covariances, statistics and titles.
        keep: The terms to show, in order, as names or selectors. A factor's name stands for all its
            levels, and a name that no model has is passed over.
        drop: Terms to leave out, in the same way.
        digits: The decimals of estimates and errors. By default they suit each one's size.
        stars: The p-values below which an estimate earns each star, or None for no stars.
        statistics: The columns of `glance()` and the tests of `iv_tests()` to show below the terms, where
            a model has them.
        rows: Rows to add, by label. Each lists its cells: text, numbers, Booleans, None, or frames of
            estimates, whose rows fill one column each. A single value fills every column.
        title: A caption.
        notes: Lines to add at the foot.
    """
    levels = arguments.listed(stars)
    if not all(isinstance(level, numbers.Real) and 0 < float(level) < 1 for level in levels):
        raise ArgumentError(f"stars must be p-values such as (0.05, 0.01), or None, not {stars!r}.")
    decimals = None if digits is None else arguments.whole_number(digits, "digits", 0)
    style = Style(Labeller(labels), decimals, sorted(set(levels), reverse=True))
    statistics = [arguments.choice(name, "statistics", STATISTICS) for name in arguments.listed(statistics)]
    models = read_models(fits, style.labeller)
    layout = lay_out(
        models,
        choose_terms(all_terms(models), keep, drop),
        read_rows(rows, len(models)),
        statistics,
        style,
        caption=as_string(title or ""),
        notes=[as_string(note) for note in arguments.listed(notes)],
    )
    return Table(layout)
