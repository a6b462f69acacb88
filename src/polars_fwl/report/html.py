"""A table as HTML or LaTeX, through Great Tables."""

import html
import re
from collections.abc import Callable
from itertools import accumulate
from typing import Any

import great_tables as gt
import polars as pl

from polars_fwl.report.layout import Cell, Layout

# Great Tables escapes any LaTeX that it is given, so private-use characters stand in for ours.
_RULE, _BREAK, _STAR, _MINUS = "\ue000", "\ue001", "\ue002", "\ue003"
_LATEX = {
    _RULE: r"\midrule{}",
    _BREAK: "{}",
    _MINUS: "$-$",
    "²": r"\textsuperscript{2}",
    # LaTeX's default font encoding would print these three as other signs.
    "|": r"\textbar{}",
    '"': r"\texttt{\char34}",
    "`": r"\textasciigrave{}",
}
_NEGATIVE = re.compile(r"^-(?=[\d,.]+(e[+-]\d+)?$)")


def as_great_table(layout: Layout) -> gt.GT:
    table = _build(layout, [[_html_cell(cell) for cell in row] for row in layout.rows], _html_text)
    rule = gt.style.borders(sides="top", color="#d3d3d3", weight="1px")
    if starts := _section_starts(layout):
        table = table.tab_style(rule, gt.loc.body(rows=starts))
    return (
        table.fmt(lambda markup: markup)  # Formatted cells are not escaped again.
        .tab_style(gt.style.css("padding-left: 1.4em; padding-right: 1.4em"), gt.loc.body())
        .tab_options(
            table_body_hlines_style="none",
            data_row_padding="2px",
            source_notes_padding="2px",
            source_notes_font_size="80%",
            quarto_disable_processing=True,
        )
    )


def as_latex(layout: Layout) -> str:
    rows = [[_latex_cell(cell) for cell in row] for row in layout.rows]
    for start in _section_starts(layout):
        rows[start][0] = _RULE + rows[start][0]
    latex = _build(layout, rows, _latex_text).tab_options(table_font_size="10pt").as_latex(tbl_pos="htbp")
    latex = re.sub(f"{_STAR}+", lambda stars: rf"\rlap{{$^{{{'*' * len(stars[0])}}}$}}", latex)
    # A numbered caption needs no package, and the last column needs room for its stars.
    latex = latex.replace(r"\caption*{", r"\caption{").replace("c}\n\\toprule", "c@{\\qquad}}\n\\toprule")
    return latex.translate(str.maketrans(_LATEX))


def _build(layout: Layout, rows: list[list[str]], text: Callable[[str], Any]) -> gt.GT:
    headings = {f"c{position}": text(heading) for position, heading in enumerate([" ", *layout.headings])}
    table = gt.GT(pl.DataFrame(rows, schema=list(headings), orient="row")).cols_label(headings)
    table = table.cols_align("center", list(headings)[1:])
    if layout.title:
        table = table.tab_header(text(layout.title))
    for note in layout.notes:
        table = table.tab_source_note(text(note))
    return table


def _section_starts(layout: Layout) -> list[int]:
    return list(accumulate(map(len, layout.sections[:-1])))


def _html_text(text: str) -> Any:
    """Great Tables would read double braces as its notation for units."""
    return gt.html(html.escape(text).replace("{", "&#123;"))


def _html_cell(cell: Cell) -> str:
    stars = f'<span style="display: inline-block; width: 0">{"*" * cell.stars}</span>' * bool(cell.stars)
    return html.escape(_NEGATIVE.sub("−", cell.text)) + stars


def _latex_text(text: str) -> str:
    """Break up dashes and braces, and keep a row's ending from taking a leading star as its own."""
    return re.sub(r"^(?=\*)|(?<=-)(?=-)|(?<=')(?=')|(?<=\{)(?=\{)", _BREAK, " ".join(text.split()))


def _latex_cell(cell: Cell) -> str:
    return _latex_text(_NEGATIVE.sub(_MINUS, cell.text)) + _STAR * cell.stars
