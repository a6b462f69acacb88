"""A table as HTML, through Great Tables."""

from itertools import accumulate

import great_tables as gt
import polars as pl

from polars_fwl.report.layout import Cell, Layout
from polars_fwl.report.markup import in_html


def as_great_table(layout: Layout) -> gt.GT:
    labels, *columns = (f"c{position}" for position in range(len(layout.full_titles) + 1))
    rows = [[in_html(row.label), *map(_cell, row.cells)] for row in layout.body]
    table = gt.GT(pl.DataFrame(rows, schema=dict.fromkeys([labels, *columns], pl.String), orient="row"))
    titles = {column: gt.html(_cell(cell)) for column, cell in zip(columns, layout.titles.cells, strict=True)}
    table = table.cols_label({labels: " ", **titles}).cols_align("center", columns)
    for level, row in enumerate(reversed(layout.spanning_rows)):
        for span in row.spans():
            if span.cell.text:
                text, name = gt.html(_cell(span.cell)), f"span-{level}-{span.start}"
                table = table.tab_spanner(text, columns[span.start : span.stop], level=level, id=name)
    if layout.caption:
        table = table.tab_header(gt.html(in_html(layout.caption)))
    for note in layout.notes:
        table = table.tab_source_note(gt.html(in_html(note)))
    if section_starts := list(accumulate(map(len, layout.sections[:-1]))):
        rule = gt.style.borders(sides="top", color="#d3d3d3", weight="1px")
        table = table.tab_style(rule, gt.loc.body(rows=section_starts))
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


def _cell(cell: Cell) -> str:
    """Stars take no width, so that an estimate stays centred over its error."""
    if not cell.stars:
        return in_html(cell.typeset)
    return f'{in_html(cell.typeset)}<span style="display: inline-block; width: 0">{"*" * cell.stars}</span>'
