"""A table as text or Markdown."""

import re
import unicodedata

from polars_fwl.report.layout import Layout, Row, Span
from polars_fwl.report.markup import Markup, in_markdown, on_one_line

GAP = "  "


def as_text(layout: Layout) -> str:
    rows = [*layout.header, *layout.body]
    gutter = max(cell.stars for row in rows for cell in row.cells)  # Stars hang to the right of numbers.
    label_width = max(_width(row.label) for row in rows)
    widths = _column_widths(rows, gutter)

    def line(row: Row) -> str:
        texts = [_left(on_one_line(row.label), label_width)]
        for span in row.spans():
            text, room = on_one_line(span.cell.text), _room(span, widths) - gutter
            if text and span.stop - span.start > 1:
                text = _between_rules(text, room)
            texts.append(_right(text, room) + ("*" * span.cell.stars).ljust(gutter))
        return GAP.join(texts).rstrip()

    rule = "-" * (label_width + sum(width + len(GAP) for width in widths))
    lines = [layout.caption] if layout.caption else []
    for section in [layout.header, *layout.sections]:
        lines += [rule, *map(line, section)]
    return "\n".join([*lines, rule, *layout.notes])


def _column_widths(rows: list[Row], gutter: int) -> list[int]:
    """A text that is too long for its span widens all the columns under it."""
    widths = [0] * len(rows[0].cells)
    spans = [span for row in rows for span in row.spans()]
    for span in sorted(spans, key=lambda span: span.stop - span.start):
        columns = range(span.start, span.stop)
        for step in range(_width(span.cell.text) + gutter - _room(span, widths)):
            widths[columns[step % len(columns)]] += 1
    return widths


def _room(span: Span, widths: list[int]) -> int:
    return sum(widths[span.start : span.stop]) + len(GAP) * (span.stop - span.start - 1)


def _between_rules(text: str, room: int) -> str:
    """Such as `-- wage --`, which shows the columns that it stands over."""
    spare = room - _width(text)
    left, right = spare // 2, spare - spare // 2
    return ("-" * (left - 1)).ljust(left) + text + ("-" * (right - 1)).rjust(right)


def as_markdown(layout: Layout) -> str:
    """Markdown has no spans, so an outcome stands in the first of its columns."""
    rows = [["", *map(in_markdown, layout.full_titles)]]
    for row in [layout.outcomes, *layout.body]:
        texts = [""] * len(row.cells)
        for span in row.spans():
            texts[span.start] = in_markdown(span.cell.text) + r"\*" * span.cell.stars
        rows.append([in_markdown(row.label), *texts])
    label_width, *widths = (max(3, *map(_width, column)) for column in zip(*rows, strict=True))
    rows.insert(1, [":".ljust(label_width, "-"), *(":".rjust(width, "-") for width in widths)])
    lines = [
        " | ".join([_left(label, label_width), *map(_right, texts, widths, strict=True)])
        for label, *texts in rows
    ]
    grid = "\n".join(f"| {line} |" for line in lines)
    caption = [f"**{in_markdown(layout.caption).strip()}**"] if layout.caption else []
    return "\n\n".join([*caption, grid, *map(_paragraph, layout.notes)])


def _paragraph(text: str) -> str:
    """The start of a text must not read as a heading or a list."""
    if isinstance(text, Markup):
        return text.markdown
    return re.sub(r"^(\d*)([#+\-.)])", r"\1\\\2", in_markdown(text).strip())


def _width(text: str) -> int:
    """Its width on a terminal, where an accent takes no place and an East Asian sign takes two."""
    signs = [sign for sign in on_one_line(text) if not unicodedata.combining(sign)]
    return sum(2 if unicodedata.east_asian_width(sign) in "WF" else 1 for sign in signs)


def _left(text: str, width: int) -> str:
    return text + " " * (width - _width(text))


def _right(text: str, width: int) -> str:
    return " " * (width - _width(text)) + text
