"""A table as LaTeX that needs only `booktabs`, and fits the page.

Without `graphicx`, LaTeX cannot scale a table. So its width is worked out here, from the widths of
the letters in LaTeX's default font, and the mildest of three remedies is taken: long texts wrap, the
type shrinks, and at last the columns continue in further blocks. Rows that would run off the foot of
the page continue likewise. Widths are in em unless named points.
"""

import copy
import math
import re
import string
import unicodedata
from collections.abc import Iterator
from dataclasses import replace
from itertools import pairwise

from polars_fwl.report.layout import Cell, Layout, Row, Span
from polars_fwl.report.markup import MINUS, TIMES, Markup, in_latex

ARTICLE_POINTS = 345  # The width of the text in a plain `article`.
PAGE_POINTS = 470  # Its text is 550 high. The rest is left for a caption and the rules.
FEWEST_POINTS = 72  # An inch. A smaller width was surely meant in another unit.
POINTS_PER_EM = {10: 10.0, 9: 9.25, 8: 8.5, 7: 7.98}  # By type size. Small type is cut wider.
STAR, SPACE = 0.42, 0.55  # After each column: room for each star, and the space beyond them.
LABEL_GAP = 1.0
LEADING = 2  # The points between lines.
FEWEST_LINES = 20  # In a block, however long the notes are.
WRAPPED_LABEL, WRAPPED_CELL = 10.0, 4.0  # Wrapping makes a label, or any other text, no narrower than this.

# Each sign's width in Computer Modern, rounded up to that of its class. Any other counts as one em.
_SIGN_WIDTHS = {
    sign: width
    for signs, width in [
        (string.ascii_uppercase + MINUS + TIMES + "w+=<>&@", 0.78),
        ("bdhknpquvxy", 0.556),
        (string.digits + 'ago*/$"{}?^~\\`', 0.5),
        ("cez²", 0.45),
        ("rstI()_", 0.395),
        (" -fj", 0.334),
        ("il.,:;!'[]|", 0.278),
        ("m%#", 0.834),
        ("MW", 1.03),
    ]
    for sign in signs
}


def as_tabular(layout: Layout) -> str:
    """All the columns at their natural widths."""
    return _Block(layout, wraps=False).tabular() + "\n"


def as_floats(layout: Layout, label: str | None, points: float) -> str:
    """A `table` environment for each block. Only the first is numbered."""
    side_by_side, largest = _fitted(layout, points)
    by_size = {size: _paged(side_by_side, size, points) for size in POINTS_PER_EM if size <= largest}
    size = min(by_size, key=lambda size: (len(by_size[size]), -size))
    blocks = by_size[size]
    floats = []
    for block in blocks:
        lines = [r"\begin{table}[htbp]", r"\centering"]
        if block is blocks[0]:
            if layout.caption or label:  # A label refers to the number that a caption gives.
                lines.append(rf"\caption{{{in_latex(layout.caption)}}}")
            if label:
                lines.append(rf"\label{{{label}}}")
        elif layout.caption or label:
            lines.append(r"\tablename~\thetable, continued\par")
        lines += [rf"\smallskip\fontsize{{{size}}}{{{size + LEADING}}}\selectfont", block.tabular()]
        if block is blocks[-1] and layout.notes:
            lines.append(_notes(layout.notes, size, block.width() * POINTS_PER_EM[size], points))
        floats.append("\n".join([*lines, r"\end{table}", ""]))
    return "".join(floats)


def _notes(notes: list[str], size: int, table_points: float, page_points: float) -> str:
    """As wide as the table, unless that is under half of the page."""
    points = min(max(table_points, page_points / 2), page_points)
    small = min(size, 8)
    lines = "\\par\n".join(map(in_latex, notes))
    font = rf"\fontsize{{{small}}}{{{small + LEADING}}}\selectfont"
    return f"\\par\\smallskip\n\\parbox{{{math.floor(points)}pt}}{{\\raggedright{font}\n{lines}\\par}}"


def _fitted(layout: Layout, points: float) -> tuple[list[_Block], int]:
    """The fewest blocks that fit, and the largest type in which they do."""
    n_columns = len(layout.full_titles)
    for n_blocks in range(1, n_columns + 1):
        edges = [math.ceil(n_columns * block / n_blocks) for block in range(n_blocks + 1)]
        pieces = [_columns(layout, start, stop) for start, stop in pairwise(edges)]
        natural, wrapped = ([_Block(piece, wraps) for piece in pieces] for wraps in (False, True))
        for size, points_per_em in POINTS_PER_EM.items():
            for blocks in (natural, wrapped):
                if all(block.width() * points_per_em <= points for block in blocks):
                    return blocks, size
    return wrapped, min(POINTS_PER_EM)  # Some word is wider than the page.


def _paged(blocks: list[_Block], size: int, points: float) -> list[_Block]:
    """The blocks, cut where their rows would fill a page."""
    of_notes = sum(_lines(note, points / 2 / POINTS_PER_EM[size]) for note in blocks[0].layout.notes)
    n_lines = max(PAGE_POINTS // (size + LEADING) - of_notes, FEWEST_LINES)
    return [page for block in blocks for page in block.pages(n_lines)]


def _columns(layout: Layout, start: int, stop: int) -> Layout:
    def cut(row: Row) -> Row:
        return row._replace(cells=row.cells[start:stop])

    return replace(
        layout,
        headings=cut(layout.headings),
        outcomes=cut(layout.outcomes),
        titles=cut(layout.titles),
        full_titles=layout.full_titles[start:stop],
        sections=[list(map(cut, section)) for section in layout.sections],
    )


class _Block:
    """One `tabular`. If it wraps, each column is only as wide as its numbers and its longest word."""

    def __init__(self, layout: Layout, wraps: bool) -> None:
        self.layout = layout
        rows = [*layout.header, *layout.body]
        self.gap = round(SPACE + STAR * max(cell.stars for row in rows for cell in row.cells), 2)
        self.label_width = max(_narrowest(row.label, WRAPPED_LABEL if wraps else math.inf) for row in rows)
        self.widths = [0.0] * len(layout.full_titles)
        spans = [span for row in rows for span in row.spans()]
        for span in sorted(spans, key=lambda span: span.stop - span.start):
            needed = _narrowest(span.cell.typeset, WRAPPED_CELL if wraps else math.inf)
            if (lacking := needed - self._room(span)) > 0:
                self.widths[span.stop - 1] += lacking  # As TeX does, it widens the last column.

    def width(self) -> float:
        return self.label_width + LABEL_GAP + sum(width + self.gap for width in self.widths)

    def pages(self, n_lines: int) -> Iterator[_Block]:
        """Blocks of the same widths, each with the header and at most `n_lines` lines."""
        room = n_lines - sum(map(self._height, self.layout.header))
        sections: list[list[Row]] = []
        used = 0
        for section in self.layout.sections:
            sections.append([])
            for row in section:
                # A row of errors has no label, and stays under its estimates.
                if row.label and used and used + self._height(row) + 1 > room:
                    yield self._with(sections)
                    sections, used = [[]], 0
                sections[-1].append(row)
                used += self._height(row)
        yield self._with(sections)

    def _with(self, sections: list[list[Row]]) -> _Block:
        block = copy.copy(self)
        block.layout = replace(self.layout, sections=list(filter(None, sections)))
        return block

    def _height(self, row: Row) -> int:
        lines = [_lines(span.cell.typeset, self._room(span)) for span in row.spans()]
        return max(_lines(row.label, self.label_width), *lines)

    def _room(self, span: Span) -> float:
        return sum(self.widths[span.start : span.stop]) + self.gap * (span.stop - span.start - 1)

    @property
    def _column(self) -> str:
        return rf"c@{{\hspace{{{self.gap}em}}}}"

    def tabular(self) -> str:
        columns = rf"@{{}}l@{{\hspace{{{LABEL_GAP:g}em}}}}*{{{len(self.widths)}}}{{{self._column}}}"
        lines = [rf"\begin{{tabular}}{{{columns}}}", r"\toprule"]
        for row in self.layout.spanning_rows:
            lines += [self._line(row), " ".join(self._underlines(row))]
        lines.append(self._line(self.layout.titles))
        for section in self.layout.sections:
            lines += [r"\midrule", *map(self._line, section)]
        return "\n".join([*lines, r"\bottomrule", r"\end{tabular}"])

    def _underlines(self, row: Row) -> Iterator[str]:
        for span in row.spans():
            if span.cell.text:  # LaTeX counts from one, and the labels come first.
                yield rf"\cmidrule(r{{{self.gap}em}}){{{span.start + 2}-{span.stop + 1}}}"

    def _line(self, row: Row) -> str:
        texts = [_within(row.label, self.label_width, r"\raggedright\hangindent1em")]
        for span in row.spans():
            text = _within(span.cell.typeset, self._room(span), r"\centering") + _stars(span.cell)
            if span.stop - span.start > 1:
                text = rf"\multicolumn{{{span.stop - span.start}}}{{{self._column}}}{{{text}}}"
            texts.append(text)
        line = " & ".join(texts) + r" \\"
        return f"{{}}{line}" if line.startswith(("*", "[")) else line  # Or it would be an option of \\.


def _stars(cell: Cell) -> str:
    """They hang in the gap, so that an estimate stays centred over its error."""
    return rf"\rlap{{$^{{{'*' * cell.stars}}}$}}" if cell.stars else ""


def _within(text: str, room: float, alignment: str) -> str:
    """A text that wraps grows upwards, so that nothing comes between an estimate and its error."""
    if _fits(text, room):
        return in_latex(text)
    return rf"\parbox[b]{{{room:.2f}em}}{{{alignment}\strut {in_latex(text)}\strut}}"


def _lines(text: str, room: float) -> int:
    """Those of a text that wraps, at the most."""
    if _fits(text, room):
        return 1
    count, used = 0, math.inf
    for word in text.split():
        used += _width(f" {word}")
        if used > room:
            count += 1
            used = _width(word) + 1  # A label's later lines are indented.
    return count


def _fits(text: str, room: float) -> bool:
    return round(_width(text) - room, 2) <= 0


def _narrowest(text: str, wrapped_width: float) -> float:
    """The width that a text needs, if it wraps once it is wider than `wrapped_width`."""
    width = _width(text)
    if width <= wrapped_width or isinstance(text, Markup):  # Markup may not bear being broken.
        return width
    return max([wrapped_width, *map(_width, text.split())])


def _width(text: str) -> float:
    if isinstance(text, Markup):  # A guess: each command prints one sign.
        text = re.sub(r"[${}_^]", "", re.sub(r"\\[a-zA-Z]+", "x", text.latex))
    signs = [sign for sign in unicodedata.normalize("NFD", text) if not unicodedata.combining(sign)]
    return sum(_SIGN_WIDTHS.get(sign, 1.0) for sign in signs)
