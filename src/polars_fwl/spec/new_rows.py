"""A fitted model's inputs on another frame. They mean what they meant in the fit, or raise a `DataError`."""

from collections.abc import Sequence
from functools import partial

import polars as pl

from polars_fwl.errors import DataError
from polars_fwl.spec.arguments import as_expr
from polars_fwl.spec.labels import text_of, verb_tag
from polars_fwl.spec.plan import Plan
from polars_fwl.spec.selection import Schema, names_in
from polars_fwl.spec.trees import Tree, expr_of, kind_of, tree_of, with_branches
from polars_fwl.spec.whole_columns import hash_of_rows, with_fitted_values
from polars_fwl.spec.widening import widened


def exprs_for_new_rows(plan: Plan, summary: pl.DataFrame | None, slots: Sequence[str]) -> list[pl.Expr]:
    """One for each slot. `summary` is of the fitted frame, as `whole_columns` describes."""
    schema = plan.inputs.schema
    exprs = []
    for slot in slots:
        expr = plan.inputs.computed.get(slot, as_expr(slot))
        if summary is not None:
            expr = with_fitted_values(expr, slot, summary, schema)
        fitted = {name: schema[name] for name in names_in(expr)}
        if fitted:  # The new dtypes are known only when Polars plans the query.
            expr = pl.pipe_with_dtype(
                [*map(as_expr, fitted), verb_tag("input")], partial(_conformed, expr, fitted)
            )
        exprs.append(expr)
    return exprs


def checks_of_rows(plan: Plan, summary: pl.DataFrame | None, slots: Sequence[str]) -> dict[str, pl.Expr]:
    """For each input that applies only to the fitted rows, by its text: whether the frame holds those."""
    checks = {}
    for slot in slots:
        if summary is not None and slot in summary:
            found = hash_of_rows(plan.inputs, slot, plan.predictor_slots())
            checks[text_of(plan.inputs.computed[slot])] = found == pl.lit(summary[slot].item(), pl.UInt64)
    return checks


def other_rows(text: str) -> DataError:
    return DataError(
        f"The model's input {text} depends on the whole column, so on these rows it would not mean what it "
        "did in the fit. Make it a column before fitting, and give new rows that column on the same scale. "
        "If it is a Python function of each row alone, pass is_elementwise=True to map_batches."
    )


def _conformed(expr: pl.Expr, fitted: Schema, columns: list[tuple[pl.Expr, pl.DataType]]) -> pl.Expr:
    given = {name: dtype for name, (_, dtype) in zip(fitted, columns[:-1], strict=True)}
    casts = {}
    for name, dtype in given.items():
        if (
            dtype != pl.Null
            and fitted[name] != pl.Null
            and _kind_of_time(dtype) != _kind_of_time(fitted[name])
        ):
            raise _other_dtype(name, dtype, fitted[name])
        if dtype != fitted[name] and fitted[name] in (pl.Datetime, pl.Duration):
            casts[name] = fitted[name]
    if expr.meta.is_column():
        return expr
    if not casts:
        return widened(expr, given)
    # An expression may read the clock or count ticks, so it gets the fitted zone and unit.
    tree = tree_of(expr)
    if tree is None:
        name = next(iter(casts))
        raise _other_dtype(name, given[name], fitted[name])
    return widened(expr_of(_with_casts(tree, casts)), given)


def _kind_of_time(dtype: pl.DataType) -> str | None:
    if isinstance(dtype, pl.Datetime) and dtype.time_zone:
        return "zoned"
    if dtype in (pl.Date, pl.Datetime):
        return "plain"
    return dtype.base_type().__name__ if dtype.is_temporal() else None


def _other_dtype(name: str, dtype: pl.DataType, fitted: pl.DataType) -> DataError:
    remedy = "Cast it."
    kinds = _kind_of_time(dtype), _kind_of_time(fitted)
    if kinds == ("plain", "zoned"):
        remedy = "Say which zone its times are in, with dt.replace_time_zone."
    elif kinds == ("zoned", "plain"):
        remedy = "Convert it to the zone of the fitted clock times, and then use dt.replace_time_zone(None)."
    return DataError(f"{name!r} is {dtype} here, but it was {fitted} in the fit. {remedy}")


def _with_casts(tree: Tree, casts: Schema) -> Tree:
    if kind_of(tree) == "Column" and (name := tree["Column"]) in casts:
        return tree_of(as_expr(name).cast(casts[name]))
    return with_branches(tree, lambda branch: _with_casts(branch, casts))
