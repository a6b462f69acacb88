"""One piece of a formula, such as `x`, `log(x)`, `C(g)` or `firm[t]`, as a term of the list form."""

import ast
import inspect
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

import polars as pl

from polars_fwl.errors import LimitError
from polars_fwl.formula import arithmetic
from polars_fwl.formula.text import FormulaText
from polars_fwl.spec import terms
from polars_fwl.spec.arguments import Column
from polars_fwl.spec.terms import Term

MAX_LENGTH = 10_000  # Characters, in the arithmetic of one column.
MAX_NESTING = 5  # Of comparisons and lags within each other. Each level multiplies the work of planning.

_TERMS: dict[str, Callable[..., Term]] = {
    "C": terms.factor,
    "factor": terms.factor,
    "event_time": terms.event_time,
    "trend": terms.trend,
    "season": terms.season,
    "fourier": terms.fourier,
}


@dataclass(frozen=True, eq=False)
class Slopes:
    """`key[a, b]`: a line in each of some columns, for each level of a key."""

    key: Column
    columns: list[Column]


class Piece:
    def __init__(self, text: str, source: FormulaText) -> None:
        # Python's ^ binds more loosely than +, so it is parsed as **. Both spellings have two
        # characters here, which lets a node's offsets find the text as written.
        self._written, self._source = text.replace("^", "^\0"), source
        self._root = ast.parse(text.replace("^", "**"), mode="eval").body

    def term(self) -> Term | Slopes:
        match self._root:
            case ast.Call(func=ast.Name(id=name)) if name in _TERMS:
                return self._built(name, self._root)
            case ast.Subscript(slice=ast.List()):
                raise self._source.error("key[[x]] is not supported. Write key[x], which has intercepts too.")
            case ast.Subscript(value=key, slice=inside):
                columns = inside.elts if isinstance(inside, ast.Tuple) else [inside]
                return Slopes(self._column(key), [self._column(column) for column in columns])
        return self._column(self._root)

    def _column(self, node: ast.expr) -> Column:
        if isinstance(node, ast.Name):
            return self._source.column(node)
        written = self._written.encode()[node.col_offset : node.end_col_offset].decode().replace("\0", "")
        text = self._source.quoted(written)
        _check_length(text)
        if _nesting(node) > MAX_NESTING:
            raise LimitError(
                f"A formula is limited to {MAX_NESTING} comparisons or lags within each other. "
                "Compute the inner ones as a column."
            )
        expr = arithmetic.column(node, self._source)
        if not (expr.meta.root_names() or expr.meta.has_multiple_outputs()):
            raise self._source.error(f"{written} holds no column.")
        expr = expr.alias(self._source.unmask(written))
        self._source.texts.append((expr, text))
        return expr

    def _built(self, name: str, call: ast.Call) -> Term:
        signature = inspect.signature(_TERMS[name])
        try:
            bound = signature.bind(*call.args, **{str(given.arg): given.value for given in call.keywords})
        except TypeError:
            raise self._source.error(f"{name} takes {', '.join(signature.parameters)}.") from None
        return _TERMS[name](**{key: self._argument(key, node) for key, node in bound.arguments.items()})

    def _argument(self, parameter: str, node: ast.expr) -> Any:
        if isinstance(node, ast.List | ast.Tuple):
            return [self._argument(parameter, item) for item in node.elts]
        if parameter in ("column", "time", "start", "per"):
            return self._column(node)
        return self._source.literal(node, parameter)


def parse_arithmetic(text: str, schema: Mapping[str, pl.DataType]) -> pl.Expr:
    """The expression that a saved fit keeps as text. This needs no formulaic."""
    _check_length(text)
    source = FormulaText(text, schema)
    expr = Piece(source.masked, source).term()
    if not isinstance(expr, pl.Expr):
        raise source.error("it is not arithmetic.")
    return expr


def _check_length(text: str) -> None:
    if len(text) > MAX_LENGTH:
        raise LimitError(
            f"One term of a formula is limited to {MAX_LENGTH:,} characters. Compute it as a column."
        )


def _nesting(node: ast.AST) -> int:
    below = max(map(_nesting, ast.iter_child_nodes(node)), default=0)
    match node:
        case ast.Compare() | ast.Call(ast.Name(id="lag")):
            return below + 1
    return below
