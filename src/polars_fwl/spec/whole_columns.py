"""Inputs that depend on a whole column, as `x - x.mean()` and `x.rank()` do.

Computed on another frame, they would put its rows on another scale than the coefficients are for. So a
fit keeps a one-row *summary* of the frame that it read, and each input falls in one of three cases.

- It is *local*: a row's value depends on that row and its neighbours, as a lag does. It needs nothing.
- It is local once its means, spreads and quantiles are constants. The summary holds their values.
- Otherwise it applies only to the fitted rows. The summary holds a hash of them, to know them by.
"""

import json
from collections.abc import Callable, Iterator
from itertools import count

import polars as pl

from polars_fwl.spec.arguments import as_expr, is_row_wise
from polars_fwl.spec.inputs import Inputs, is_text
from polars_fwl.spec.labels import verb_tag
from polars_fwl.spec.selection import Schema, names_in, outputs_of
from polars_fwl.spec.trees import Tree, expr_of, kind_of, tree_of, with_branches

# The beginnings of the names of Polars' functions that read only nearby rows.
_LAGS = ("Shift", "Diff", "PctChange", "Rolling", "Ewm", "Interpolate")
# Ours. An input of another fit's prediction is local, or comes with a check of the rows that is not.
_LOCAL_VERBS = ("lag", "input")
_WITHIN_WINDOWS = ("Over", "Rolling", "Eval", "StructEval")  # An aggregate in these is not of the column.
_NULL = {"Literal": {"Scalar": {"Null": "Null"}}}


def bind_summary(inputs: Inputs, predictors: list[str]) -> dict[str, str]:
    """Derive the summary's values as constant columns, and give the slot of each. Most models have none.

    `predictors` are the slots that a prediction reads.
    """
    exprs: dict[str, pl.Expr] = {}
    for slot, expr in inputs.computed.items() if inputs.not_row_wise else ():
        if _is_local(expr):
            continue
        aggregates = _aggregates(expr, inputs.schema)
        exprs |= {f"{slot} {place}": aggregate for place, aggregate in enumerate(aggregates)}
        if not aggregates:
            exprs[slot] = hash_of_rows(inputs, slot, predictors)
    return {name: inputs.derive(expr, name, pl.Null()).slot for name, expr in exprs.items()}


def with_fitted_values(expr: pl.Expr, slot: str, summary: pl.DataFrame, schema: Schema) -> pl.Expr:
    """An input with the fitted frame's value in the place of each aggregate."""
    if f"{slot} 0" not in summary:
        return expr
    values: Iterator[pl.Series] = (summary[f"{slot} {i}"] for i in count())
    return expr_of(_with_aggregates(tree_of(expr), schema, lambda _: tree_of(_literal(next(values)))))


def hash_of_rows(inputs: Inputs, slot: str, predictors: list[str]) -> pl.Expr:
    """Of the columns that an input is computed from, in any row order. A row number has none of its own."""
    names = list(names_in(inputs.computed[slot]))
    if not names:
        names = [name for expr in inputs.exprs(predictors) for name in names_in(expr)]
    columns = [_to_hash(name, inputs.schema[name]) for name in dict.fromkeys(names)]
    return pl.struct(columns).hash().sum() if columns else pl.len().cast(pl.UInt64)


def _to_hash(name: str, dtype: pl.DataType) -> pl.Expr:
    """A hash depends on the dtype, and the fit widens narrow numbers."""
    if dtype.is_numeric():
        return as_expr(name).cast(pl.Float64)
    return as_expr(name).cast(pl.String) if is_text(dtype) else as_expr(name)


def _aggregates(expr: pl.Expr, schema: Schema) -> list[pl.Expr]:
    """Empty unless making them constants leaves a local expression."""
    tree, found = tree_of(expr), []

    def note(aggregate: Tree) -> Tree:
        found.append(expr_of(aggregate))
        return _NULL

    return found if tree is not None and _is_local_tree(_with_aggregates(tree, schema, note)) else []


def _with_aggregates(tree: Tree, schema: Schema, change: Callable[[Tree], Tree]) -> Tree:
    kind = kind_of(tree)
    if kind in _WITHIN_WINDOWS:
        return tree
    if tree == "Len" or (kind in ("Agg", "Function", "Gather") and _is_one_value(expr_of(tree), schema)):
        return change(tree)
    return with_branches(tree, lambda branch: _with_aggregates(branch, schema, change))


def _is_one_value(expr: pl.Expr, schema: Schema) -> bool:
    """A list would hold the rows themselves."""
    if not any(names_in(expr)) or not expr.meta.is_scalar(schema=schema):
        return False
    (dtype,) = outputs_of(expr, schema, "An input").values()
    return not dtype.is_nested()


def _literal(value: pl.Series) -> pl.Expr:
    """Exact through JSON, which has no NaN and may round a float."""
    if value.dtype.is_temporal():
        return pl.lit(value.to_physical().item(), pl.Int64).cast(value.dtype)
    if value.dtype == pl.Boolean:
        return pl.lit(value.item(), pl.Boolean)
    return pl.lit(value.cast(pl.String).item(), pl.String).cast(value.dtype)


def _is_local(expr: pl.Expr) -> bool:
    if is_row_wise(expr):
        return True
    try:
        return _is_local_tree(json.loads(expr.meta.serialize(format="json")))
    except pl.exceptions.PolarsError:  # It holds a function that does not pickle.
        return False


def _is_local_tree(tree: Tree) -> bool:
    try:
        return is_row_wise(expr_of(_without_lags(tree)))
    except pl.exceptions.PolarsError:
        return False


def _without_lags(tree: Tree) -> Tree:
    """With a struct of its inputs for each local step that Polars would not call row-wise."""
    kind = kind_of(tree)
    if kind == "Literal":
        # One value, such as the list that `is_in` takes, suits any rows. A longer Series is a column.
        return _NULL if kind_of(tree[kind]) == "Series" and pl.select(expr_of(tree)).height == 1 else tree
    inputs = _inputs_if_local(kind, tree[kind]) if kind else None
    if inputs is None:
        return with_branches(tree, _without_lags)
    named = [{"Alias": [_without_lags(branch), str(place)]} for place, branch in enumerate(inputs)]
    return {"Function": {"input": named, "function": "AsStruct"}}


def _inputs_if_local(kind: str, node: Tree) -> list[Tree] | None:
    if kind == "Over":
        return [node["function"], *node["partition_by"]]
    if kind == "Rolling":
        return [node["index_column"]]
    if kind == "AnonymousFunction" and "ROW_SEPARABLE" in node["options"]["flags"]:
        return list(node["input"])
    if kind == "PipeWithDtype" and node["input"][-1] in [tree_of(verb_tag(verb)) for verb in _LOCAL_VERBS]:
        return list(node["input"])
    if kind == "Function" and _is_lag(node["function"]):
        return list(node["input"])
    return None


def _is_lag(function: Tree) -> bool:
    name = kind_of(function) or function
    if name == "FillNullWithStrategy":
        return function[name] in ("Zero", "One") or kind_of(function[name]) in ("Forward", "Backward")
    return isinstance(name, str) and name.startswith(_LAGS)
