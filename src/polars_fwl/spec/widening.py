"""Evaluate an expression with narrow integers as Int64.

Polars keeps the dtype in integer arithmetic, and wraps: as Int8, `age ** 2` is nonsense from 12 on.
"""

import re
from functools import partial

import polars as pl

from polars_fwl.spec.arguments import as_expr, is_row_wise
from polars_fwl.spec.selection import Schema, names_in, outputs_of
from polars_fwl.spec.trees import Tree, expr_of, kind_of, tree_of, unplanned, with_branches

_NARROW = (pl.Int8, pl.Int16, pl.Int32, pl.UInt8, pl.UInt16, pl.UInt32)
_OPERATORS_THAT_WRAP = ("Plus", "Minus", "Multiply")


def widened(expr: pl.Expr, schema: Schema) -> pl.Expr:
    """The very same object if nothing in it is narrow."""
    tree = tree_of(expr)
    if tree is not None:
        wide = _widened(tree, schema)
        return expr if wide == tree else expr_of(wide)
    names = list(dict.fromkeys(names_in(expr)))
    narrow = {name: pl.Int64() for name in names if schema[name] in _NARROW}
    if not narrow:
        return expr
    # It cannot be rewritten, so it is given a frame of its own.
    (dtype,) = outputs_of(expr, {**schema, **narrow}, "An input").values()
    columns = [as_expr(name).cast(narrow.get(name, schema[name])) for name in names]
    evaluate = partial(_evaluate, unplanned(expr), {name: schema[name] for name in narrow})
    return pl.struct(columns).map_batches(evaluate, dtype, is_elementwise=is_row_wise(expr))


def widened_if_arithmetic(expr: pl.Expr) -> pl.Expr:
    """For the inputs of a model that is itself an expression, where a column must cost nothing."""
    may_wrap = re.search(r"\) [-+*] \(|\.pow\(", str(expr)) and not expr.meta.has_multiple_outputs()
    names = list(dict.fromkeys(names_in(expr))) if may_wrap and tree_of(expr) is not None else []
    if not names:
        return expr
    return pl.pipe_with_dtype([as_expr(name) for name in names], partial(_widened_for, expr, names))


def _widened_for(expr: pl.Expr, names: list[str], inputs: list[tuple[pl.Expr, pl.DataType]]) -> pl.Expr:
    return widened(expr, {name: dtype for name, (_, dtype) in zip(names, inputs, strict=True)})


def _evaluate(expr: pl.Expr, given: dict[str, pl.DataType], rows: pl.Series) -> pl.Series:
    frame = rows.struct.unnest()
    try:
        return frame.with_columns(expr.alias(rows.name))[rows.name]
    except pl.exceptions.SchemaError:  # A function has declared a narrow result, as a cast would.
        return frame.cast(pl.Schema(given)).with_columns(expr.alias(rows.name))[rows.name]


def _widened(tree: Tree, schema: Schema) -> Tree:
    kind = kind_of(tree)
    if kind == "Column":
        return _as_int64(tree) if schema.get(tree[kind]) in _NARROW else tree
    if kind == "Cast" and kind_of(tree[kind]["expr"]) == "Column":
        return tree  # The user has chosen its dtype.
    tree = with_branches(tree, lambda branch: _widened(branch, schema))
    # Functions make narrow integers too, as `dt.month` and `rank` do.
    if kind == "BinaryExpr" and tree[kind]["op"] in _OPERATORS_THAT_WRAP:
        return {kind: tree[kind] | {side: _operand(tree[kind][side], schema) for side in ("left", "right")}}
    if kind == "Function" and kind_of(tree[kind]["function"]) == "Pow":
        return {kind: tree[kind] | {"input": [_operand(branch, schema) for branch in tree[kind]["input"]]}}
    return tree


def _operand(tree: Tree, schema: Schema) -> Tree:
    if kind_of(tree) in ("Column", "Literal"):
        return tree
    operand = expr_of(tree)
    columns = {name: schema[name] for name in names_in(operand) if name in schema}
    try:
        (dtype,) = pl.LazyFrame(schema=columns).select(operand).collect_schema().values()
    except pl.exceptions.PolarsError:  # It has no meaning alone, as a part of `list.eval` has none.
        return tree
    is_constant = not columns and tree != "Len"
    return _as_int64(tree) if dtype in _NARROW and not is_constant else tree


def _as_int64(tree: Tree) -> Tree:
    return {"Cast": {"expr": tree, "dtype": {"Literal": "Int64"}, "options": "Strict"}}
