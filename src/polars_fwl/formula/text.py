"""The text of a formula, with its names and strings masked.

Any text can name a column, but the parsers take only Python identifiers: `yield`, `Sepal.Length` and
a backticked `a | b` would each trip them. So they see a plain placeholder for every name and string.
"""

import ast
import re
from collections.abc import Mapping

import polars as pl

from polars_fwl.errors import ArgumentError, near_match

_PIECE = re.compile(
    r"""
      `(?P<backticked>[^`]*)`
    | (?P<string>"[^"]*"|'[^']*')
    | (?:\d+\.?\d*|\.\d+)(?:[eE][+-]?\d+)?(?![\w.])  # A number.
    | (?:True|False)(?![\w.])
    | [\w.]+(?=\(|\s*=(?!=))                         # A function, or its keyword.
    | (?P<name>[\w.]+)
    """,
    re.VERBOSE,
)


class FormulaText:
    def __init__(self, formula: str, schema: Mapping[str, pl.DataType]) -> None:
        self.formula, self.schema = formula, schema
        self.texts: list[tuple[pl.Expr, str]] = []  # Each expression that it gave, with its `quoted` text.
        self._prefix = "_" * (formula.count("_") + 1)  # Longer than any run in the text.
        self._placeholders: dict[tuple[bool, str], str] = {}
        self.masked = " ".join(_PIECE.sub(self._mask, formula).split())
        self._pieces = {placeholder: piece for piece, placeholder in self._placeholders.items()}
        if stray := re.search(r"[`'\"{}#\\]", self.masked):
            raise self.error(f"it has a stray {stray[0]}. Close the quote, or put the name in backticks.")

    def _mask(self, match: re.Match[str]) -> str:
        if match.lastgroup is None:
            return match[0]
        piece = (match.lastgroup == "string", match[match.lastgroup])
        return self._placeholders.setdefault(piece, f"{self._prefix}{len(self._placeholders)}v")

    def unmask(self, text: str) -> str:
        """The text as it was written, less its backticks."""
        return re.sub(rf"{self._prefix}\d+v", lambda match: self._pieces[match[0]][1], text)

    def quoted(self, text: str) -> str:
        """The text with every name in backticks, so that it reads back the same."""

        def restored(match: re.Match[str]) -> str:
            is_string, piece = self._pieces[match[0]]
            return piece if is_string else f"`{piece}`"

        return re.sub(rf"{self._prefix}\d+v", restored, text)

    def error(self, cause: str) -> ArgumentError:
        return ArgumentError(f"The formula {self.formula!r} cannot be used: {self.unmask(cause)}")

    def string(self, node: ast.expr) -> str | None:
        """The contents of a node that is a quoted string."""
        is_string, text = self._pieces.get(getattr(node, "id", ""), (False, ""))
        return text[1:-1] if is_string else None

    def literal(self, node: ast.expr, parameter: str) -> int | float | str:
        match node:
            case ast.Constant(value=int() | float() as value):
                return value
            case ast.UnaryOp(ast.USub(), ast.Constant(value=int() | float() as value)):
                return -value
        if (string := self.string(node)) is None:
            raise self.error(f"{parameter} must be a number or quoted text, not {ast.unparse(node)}.")
        return string

    def column(self, node: ast.Name) -> str:
        name = self.unmask(node.id)
        if name in self.schema and self.string(node) is None:
            return name
        if self.string(node) is not None:
            raise self.error(f"{name} is text. Put a column's name in backticks.")
        if name == ".":
            raise self.error("the . is not supported. Use the list form, with a selector such as pl.all().")
        raise self.error(f"{name!r} is not a column. {near_match(name, self.schema)}")
