"""A table as text or Markdown."""

import re
import unicodedata

from polars_fwl.report.layout import Cell, Layout


def as_text(layout: Layout) -> str:
    gutter = max(cell.stars for row in layout.rows for cell in row)  # Stars hang to the right of numbers.

    def texts(row: list[Cell]) -> list[str]:
        cells = [_one_line(cell.text) + ("*" * cell.stars).ljust(gutter) for cell in row[1:]]
        return [_one_line(row[0].text), *cells]

    header = texts([Cell(""), *map(Cell, layout.headings)])
    sections = [[texts(row) for row in section] for section in layout.sections]
    sections[0].insert(0, header)
    widths = _widths([row for section in sections for row in section])
    rule = "-" * (sum(widths) + 2 * (len(widths) - 1))
    lines = [layout.title] * bool(layout.title)
    for section in sections:
        lines += [rule, *("  ".join(_padded(row, widths)).rstrip() for row in section)]
    return "\n".join([*lines, rule, *layout.notes])


def as_markdown(layout: Layout) -> str:
    rows = [["", *map(_escaped, layout.headings)]]
    rows += [[_escaped(cell.text + "*" * cell.stars) for cell in row] for row in layout.rows]
    widths = [max(width, 3) for width in _widths(rows)]
    rows.insert(1, [":".ljust(widths[0], "-"), *(":".rjust(width, "-") for width in widths[1:])])
    grid = "\n".join(f"| {' | '.join(_padded(row, widths))} |" for row in rows)
    title = [f"**{_escaped(layout.title)}**"] * bool(layout.title)
    return "\n\n".join([*title, grid, *map(_paragraph, layout.notes)])


def _escaped(text: str) -> str:
    """Only some characters take a backslash in every dialect. The others are written as entities."""
    text = re.sub(r"[&<>~$^@{]|=(?==)", lambda match: f"&#{ord(match[0])};", _one_line(text))
    return re.sub(r"[\\`*_\[\]|]", r"\\\g<0>", text)


def _paragraph(text: str) -> str:
    """Its start must not read as a heading or a list."""
    return re.sub(r"^(\d*)([#+\-.)])", r"\1\\\2", _escaped(text))


def _one_line(text: str) -> str:
    return " ".join(text.split())


def _width(text: str) -> int:
    return sum(0 if unicodedata.combining(c) else 1 + (unicodedata.east_asian_width(c) in "WF") for c in text)


def _widths(rows: list[list[str]]) -> list[int]:
    return [max(map(_width, column)) for column in zip(*rows, strict=True)]


def _padded(row: list[str], widths: list[int]) -> list[str]:
    spaces = [" " * (width - _width(text)) for text, width in zip(row, widths, strict=True)]
    return [row[0] + spaces[0], *(space + text for space, text in zip(spaces[1:], row[1:], strict=True))]
