"""The arithmetic inside a formula's calls, as Polars expressions."""

import ast
import contextlib
import operator
import re
from collections.abc import Callable
from datetime import date
from typing import Any

import polars as pl

from polars_fwl.errors import near_spelling
from polars_fwl.expr.lag import lag
from polars_fwl.formula.text import FormulaText
from polars_fwl.spec.arguments import as_expr
from polars_fwl.spec.inputs import is_text
from polars_fwl.spec.selection import names_in

FUNCTIONS: dict[str, Callable[[pl.Expr], pl.Expr]] = {
    "I": lambda value: value,
    "log": pl.Expr.log,
    "log2": lambda value: value.log(2),
    "log10": pl.Expr.log10,
    "log1p": pl.Expr.log1p,
    "exp": pl.Expr.exp,
    "sqrt": pl.Expr.sqrt,
    "abs": pl.Expr.abs,
    "floor": pl.Expr.floor,
    "sin": pl.Expr.sin,
    "cos": pl.Expr.cos,
    "asinh": pl.Expr.arcsinh,
}
_ELSEWHERE = {  # What R and patsy have under these names.
    "i": "For fixest's i(f, x, ref=r), write C(f, ref=r):x. For an event study, see event_time.",
    "sunab": "For each cohort's own path, write C(start):event_time(year, start), and average with contrast.",
    "c": "For a factor, write C(g).",
    "as.factor": "For a factor, write C(g).",
    "poly": "For a polynomial, write trend(x, degree).",
    **dict.fromkeys(["l", "L", "shift"], "For a lag, write lag(x, 1, time=year, per=firm)."),
    **dict.fromkeys(["f", "lead"], "For a lead, write lag(x, -1, time=year, per=firm)."),
    **dict.fromkeys(["d", "diff"], "For a difference, write I(x - lag(x, 1, time=year, per=firm))."),
    "ln": "The natural logarithm is log.",
}
_Operators = dict[type[ast.AST], Callable[[pl.Expr, pl.Expr], pl.Expr]]
_ARITHMETIC: _Operators = {
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mult: operator.mul,
    ast.Div: operator.truediv,
    ast.Pow: operator.pow,
    ast.Mod: operator.mod,
}
_COMPARISONS: _Operators = {
    ast.Eq: operator.eq,
    ast.NotEq: operator.ne,
    ast.Lt: operator.lt,
    ast.LtE: operator.le,
    ast.Gt: operator.gt,
    ast.GtE: operator.ge,
}


def column(node: ast.expr, source: FormulaText) -> pl.Expr:
    """A column and its lags keep their dtype. Anything else is a `number`."""
    match node:
        case ast.Name():
            return as_expr(source.column(node))
        case ast.Call(ast.Name(id="lag")):
            return _lag(node, source, column)
    return number(node, source)


def number(node: ast.expr, source: FormulaText) -> pl.Expr:
    """Always Float64, since sums and products of integers wrap in Polars."""
    match node:
        case ast.Name():
            return _numeric_column(source.column(node), source)
        case ast.Constant(value=int() | float() as value):
            return pl.lit(float(value), pl.Float64)
        case ast.UnaryOp(op=ast.USub()):
            return -number(node.operand, source)
        case ast.BinOp(left, op, right) if type(op) in _ARITHMETIC:
            return _ARITHMETIC[type(op)](number(left, source), number(right, source))
        case ast.Compare(left, [op], [right]) if type(op) in _COMPARISONS:
            return _COMPARISONS[type(op)](*_comparable(left, op, right, source)).cast(pl.Float64)
        case ast.Call(ast.Name(id="lag")):
            return _lag(node, source, number)
        case ast.Call():
            return _call(node, source)
    raise source.error(
        f"{ast.unparse(node)} is not supported. Compute it as a column, or use the list form of ols."
    )


def _call(node: ast.Call, source: FormulaText) -> pl.Expr:
    name = source.unmask(ast.unparse(node.func))
    if name not in FUNCTIONS:
        otherwise = "For anything else, pass a Polars expression to the list form of ols."
        hint = _ELSEWHERE.get(name) or f"{near_spelling(name.rpartition('.')[2], FUNCTIONS)} {otherwise}"
        raise source.error(f"{name!r} is not a function that can stand there. {hint}")
    if len(node.args) != 1 or node.keywords:
        raise source.error(f"{name} takes exactly one argument.")
    return FUNCTIONS[name](number(node.args[0], source))


def _lag(node: ast.Call, source: FormulaText, read: Callable[[ast.expr, FormulaText], pl.Expr]) -> pl.Expr:
    """`read` gives the column to be lagged."""
    given = dict(zip(["x", "n"], node.args, strict=False))
    keywords = {str(keyword.arg): keyword.value for keyword in node.keywords}
    is_known = len(node.args) in (1, 2) and keywords.keys() <= {"n", "time", "every", "per"} - given.keys()
    if not is_known or "time" not in keywords:
        raise source.error('a lag is written lag(x, 1, time=year, per=firm), with every="1mo" for dates.')
    given |= keywords
    per = given.get("per", ast.List([]))
    keys = per.elts if isinstance(per, ast.List | ast.Tuple) else [per]
    steps: dict[str, Any] = {
        name: source.literal(given[name], name) for name in ("n", "every") if name in given
    }
    time = column(given["time"], source)
    return lag(read(given["x"], source), time=time, group_by=[column(key, source) for key in keys], **steps)


def _numeric_column(name: str, source: FormulaText) -> pl.Expr:
    dtype = source.schema[name]
    if not (dtype.is_numeric() or dtype in (pl.Boolean, pl.Null)):
        raise source.error(f"{name!r} is {dtype}, but arithmetic needs numbers. Convert it first.")
    return as_expr(name).cast(pl.Float64)


def _comparable(
    left: ast.expr, op: ast.cmpop, right: ast.expr, source: FormulaText
) -> tuple[pl.Expr, pl.Expr]:
    by_order = not isinstance(op, ast.Eq | ast.NotEq)
    if (text := source.string(right)) is not None:
        return _column_and_value(left, text, by_order, source)
    if (text := source.string(left)) is not None:
        column, value = _column_and_value(right, text, by_order, source)
        return value, column
    return _compared(left, source), _compared(right, source)


def _compared(node: ast.expr, source: FormulaText) -> pl.Expr:
    """A side of a comparison, in the dtypes that Polars would compare.

    As Float64, a Float32 column's 0.7 is less than 0.7, and integers beyond 2^53 are equal to others.
    """
    values = _in_given_dtypes(node, source)
    if not list(names_in(values)):
        return values
    # Polars orders NaN above every number, which would turn a missing value into an observation.
    return pl.when(values.cast(pl.Float64).is_not_nan()).then(values)


def _in_given_dtypes(node: ast.expr, source: FormulaText) -> pl.Expr:
    match node:
        case ast.Name() if source.schema[source.column(node)].is_numeric():
            return as_expr(source.column(node))
        case ast.Constant(value=int() | float() as value) if (
            not isinstance(value, bool) and abs(value) < 2**64
        ):
            return pl.lit(value)
        case ast.UnaryOp(ast.USub(), ast.Constant(value=int() | float() as value)):
            return _in_given_dtypes(ast.Constant(-value), source)
        case ast.Call(ast.Name(id="lag")):
            return _lag(node, source, _in_given_dtypes)
        case ast.Call(ast.Name(id="I" | "abs") as function, [argument], []):
            return FUNCTIONS[function.id](_in_given_dtypes(argument, source))
        case ast.UnaryOp(ast.USub(), operand) if _is_signed(operand, source):
            return -_in_given_dtypes(operand, source)
        case ast.BinOp(left, ast.Add() | ast.Sub() | ast.Mod() as op, right) if _is_signed(node, source):
            return _ARITHMETIC[type(op)](_in_given_dtypes(left, source), _in_given_dtypes(right, source))
        case ast.BinOp(left, op, right) if type(op) in _ARITHMETIC and _is_float(node, source):
            return _ARITHMETIC[type(op)](_in_given_dtypes(left, source), _in_given_dtypes(right, source))
    return number(node, source)  # Products and powers of integers would wrap.


def _dtypes(node: ast.expr, source: FormulaText) -> list[pl.DataType]:
    return [source.schema[name] for name in names_in(number(node, source))]


def _is_signed(node: ast.expr, source: FormulaText) -> bool:
    """Narrower unsigned columns are evaluated as Int64."""
    return pl.UInt64 not in _dtypes(node, source)


def _is_float(node: ast.expr, source: FormulaText) -> bool:
    dtypes = _dtypes(node, source)
    return bool(dtypes) and all(dtype.is_float() for dtype in dtypes)


def _column_and_value(
    node: ast.expr, text: str, by_order: bool, source: FormulaText
) -> tuple[pl.Expr, pl.Expr]:
    """Quoted text is read as a value of the column's dtype, so that it has that dtype's order."""
    name = source.column(node) if isinstance(node, ast.Name) else None
    dtype = None if name is None else source.schema[name]
    if name is None or dtype is None or not (is_text(dtype) or dtype == pl.Date):
        raise source.error(f"{ast.unparse(node)} is compared with text, so it must be text or a Date.")
    if dtype == pl.Date:
        return as_expr(name), pl.lit(_date(text, name, source))
    if isinstance(dtype, pl.Enum):
        if text not in dtype.categories:
            raise source.error(
                f"{text!r} is not a level of {name!r}. {near_spelling(text, dtype.categories)}"
            )
        if by_order:  # A frame to predict may hold other levels, which have no place in the order.
            return as_expr(name).cast(dtype, strict=False), pl.lit(text, dtype)
    return as_expr(name).cast(pl.String), pl.lit(text)


def _date(text: str, column: str, source: FormulaText) -> date:
    if re.fullmatch(r"\d{4}-\d\d-\d\d", text):
        with contextlib.suppress(ValueError):
            return date.fromisoformat(text)
    raise source.error(f"{column!r} is a Date, so {text!r} must be a real date, written as YYYY-MM-DD.")
