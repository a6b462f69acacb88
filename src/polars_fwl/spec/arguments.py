"""Checks that arguments share."""

import io
import json
import numbers
from collections.abc import Iterable, Mapping
from typing import Any

import polars as pl

from polars_fwl.errors import ArgumentError, is_pandas_frame, kind_of_value, near_spelling
from polars_fwl.spec.polars_checks import can_tell_row_wise

type Column = str | pl.Expr
type Columns = Column | Iterable[Column]


def listed(value: Any) -> list[Any]:
    """None, one thing or nested lists of things, as a flat list."""
    if value is None:
        return []
    if isinstance(value, str | bytes | pl.Series | pl.DataFrame) or not isinstance(value, Iterable):
        return [value]
    if is_pandas_frame(value):  # It would be read as the list of its columns' names.
        return [value]
    if isinstance(value, set | frozenset):
        raise ArgumentError("A set has no order, and results depend on the order of terms. Pass a list.")
    return [item for part in value for item in (listed(part) if isinstance(part, list | tuple) else [part])]


def column(value: Any, argument: str) -> Column:
    if not isinstance(value, str | pl.Expr):
        if isinstance(value, pl.DataFrame | pl.LazyFrame):
            remedy = "Use the expression in the frame's select, or call frame.fwl.residualize."
        elif is_pandas_frame(value):
            remedy = "Convert it with pl.from_pandas, and name the columns."
        elif type(value).__module__.startswith("polars_fwl"):
            remedy = "Give the column itself."
        else:
            remedy = "Put the values in the frame and name their column."
        kind = kind_of_value(value)
        raise ArgumentError(f"{argument} takes column names or Polars expressions, not {kind}. {remedy}")
    return value


def columns(value: Any, argument: str) -> tuple[Column, ...]:
    return tuple(column(item, argument) for item in listed(value))


def whole_number(value: Any, argument: str, lowest: int) -> int:
    if isinstance(value, bool) or not isinstance(value, numbers.Integral) or int(value) < lowest:
        raise ArgumentError(f"{argument} must be a whole number of at least {lowest}, not {value!r}.")
    return int(value)


def flag(value: Any, argument: str) -> bool:
    if not isinstance(value, bool) and type(value).__name__ != "bool":  # NumPy's has that name too.
        raise ArgumentError(f"{argument} must be True or False, not {value!r}.")
    return bool(value)


def choice[Choice](value: Choice, argument: str, choices: Iterable[str]) -> Choice:
    if not isinstance(value, str) or value not in choices:
        raise ArgumentError(f"{argument} cannot be {value!r}. {near_spelling(str(value), choices)}")
    return value


def is_awkward(name: str) -> bool:
    """Whether Polars would read a name as a pattern, or as no name at all."""
    return name in ("", "*") or (name.startswith("^") and name.endswith("$"))


def as_expr(value: Column) -> pl.Expr:
    """A name is taken literally, even one that `pl.col` would read as a pattern."""
    if not isinstance(value, str):
        return value
    if not is_awkward(value):
        return pl.col(value)
    return pl.Expr.deserialize(io.StringIO(json.dumps({"Column": value})), format="json")


def is_row_wise(expr: pl.Expr, schema: Mapping[str, pl.DataType] | None = None) -> bool:
    """Whether each row's value depends on that row alone. False where Polars cannot tell.

    It can tell more with a schema, as for a NumPy function or a prediction, but takes longer.
    """
    if expr.meta.is_column_selection(allow_aliasing=True):
        return True
    try:
        return can_tell_row_wise() and expr.meta.is_row_separable(schema=schema)
    except pl.exceptions.PolarsError:
        return False
