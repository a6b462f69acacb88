"""Text in each format. A plain string is escaped, so that it prints as it is. Only `Markup` is not."""

import html
import re
import unicodedata
from collections.abc import Iterable
from typing import Self

from polars_fwl.errors import ArgumentError

MINUS, TIMES = "\N{MINUS SIGN}", "\N{MULTIPLICATION SIGN}"

_LATEX_SIGNS = {sign: f"\\{sign}" for sign in "#$%&_{}"} | {
    "\\": r"\textbackslash{}",
    "^": r"\textasciicircum{}",
    "~": r"\textasciitilde{}",
    # LaTeX's default font encoding would print these five as other signs.
    "<": r"\textless{}",
    ">": r"\textgreater{}",
    "|": r"\textbar{}",
    '"': r"\texttt{\char34}",
    "`": r"\textasciigrave{}",
    "²": r"\textsuperscript{2}",
    "≤": r"$\le$",
    "≥": r"$\ge$",
    MINUS: "$-$",
    TIMES: r"$\times$",
}
# pdfLaTeX has Greek letters only in mathematics, and only those that do not look like Latin ones.
_LATEX_GREEK = {
    letter: "$\\" + unicodedata.name(letter).split()[-1].lower().replace("lamda", "lambda") + "$"
    for letter in "αβγδεζηθικλμνξπρστυφχψω"
}
_LATEX_GREEK |= {letter: _LATEX_GREEK[letter.lower()].title() for letter in "ΓΔΘΛΞΠΣΦΨΩ"}
_TO_LATEX = str.maketrans(_LATEX_SIGNS | _LATEX_GREEK)


class Markup(str):
    r"""A string that a table writes without escaping it, as a label, title, heading, cell or note.

    Args:
        text: What every format writes, unless it has a version of its own below.
        latex: What LaTeX writes.
        html: What HTML writes.
        markdown: What Markdown writes.

    Examples:
        >>> fwl.Markup("CO2", latex=r"CO$_2$", html="CO<sub>2</sub>").html
        'CO<sub>2</sub>'
    """

    latex: str
    html: str
    markdown: str

    def __new__(
        cls, text: str, *, latex: str | None = None, html: str | None = None, markdown: str | None = None
    ) -> Self:
        for version in (text, latex, html, markdown):
            if not isinstance(version, str | None) or text is None:
                raise ArgumentError(f"Markup takes strings, not {version!r}.")
        markup = super().__new__(cls, text)
        markup.latex = text if latex is None else latex
        markup.html = text if html is None else html
        markup.markdown = text if markdown is None else markdown
        return markup


def as_string(value: object) -> str:
    """Like `str`, which would turn markup back into text."""
    return value if isinstance(value, str) else str(value)


def joined(pieces: Iterable[str], separator: str = "") -> str:
    """One string, in which the markup stays markup and the text stays text."""
    pieces = list(pieces)
    text = separator.join(pieces)
    if not any(isinstance(piece, Markup) for piece in pieces):
        return text
    return Markup(
        text,
        latex=in_latex(separator).join(map(in_latex, pieces)),
        html=in_html(separator).join(map(in_html, pieces)),
        markdown=in_markdown(separator).join(map(in_markdown, pieces)),
    )


def on_one_line(text: str) -> str:
    return re.sub(r"\s+", " ", text)


def in_latex(text: str) -> str:
    if isinstance(text, Markup):
        return text.latex
    escaped = on_one_line(text).translate(_TO_LATEX)
    # Pairs of these would join into one sign, and a line's ending would take a leading * or [ as its option.
    return re.sub(r"(?<=([-',]))(?=\1)|^(?= ?[*\[])", "{}", escaped)


def in_html(text: str) -> str:
    if isinstance(text, Markup):
        return text.html
    return html.escape(text).replace("{", "&#123;")  # Great Tables reads double braces as units.


def in_markdown(text: str) -> str:
    """Only some characters take a backslash in every dialect. The others are written as entities."""
    if isinstance(text, Markup):
        return text.markdown
    escaped = re.sub(r"[&<>~$^@{]|=(?==)", lambda match: f"&#{ord(match[0])};", on_one_line(text))
    return re.sub(r"[\\`*_\[\]|]", r"\\\g<0>", escaped)
