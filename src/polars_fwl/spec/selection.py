"""Which single columns a name, an expression or a selector stands for.

What the user names is in the model: `pl.col("a", "b")` is the list of those two, computed or not.
Only an open-ended selector, which picks by dtype or pattern or takes all that is left, leaves out
the columns that are reserved for other roles.
"""

import json
import re
from collections.abc import Collection, Iterable, Iterator, Mapping

import polars as pl

from polars_fwl.errors import ArgumentError, near_match
from polars_fwl.spec.arguments import Column
from polars_fwl.spec.labels import text_of
from polars_fwl.spec.trees import (
    Tree,
    column_name,
    expr_of,
    kind_of,
    selections_in,
    tree_of,
    unplanned,
    with_branches,
)

type Schema = Mapping[str, pl.DataType]


def expand(column: Column, schema: Schema, argument: str, reserved: Collection[str] = ()) -> list[Column]:
    """A name for each column that is taken as it is, and an expression with one output for each other."""
    if isinstance(column, str):
        _require_column(column, schema, argument)
        return [column]
    if (name := column_name(column)) is not None:
        return expand(name, schema, argument)
    for name in names_in(column):
        _require_column(name, schema, argument)
    if not column.meta.has_multiple_outputs():
        return [column]
    if column.meta.is_column_selection():
        return list(_selected(column, schema, argument, reserved))
    selectors = [selection for selection in selections_in(column) if column_name(selection) is None]
    kept = {name for selector in selectors for name in _selected(selector, schema, argument, reserved)}
    left_out = columns_read(selectors, schema) - kept
    if not left_out:
        return list(_singles(column, schema, argument))
    if not kept:
        return []
    if (tree := tree_of(column)) is not None:
        return list(_singles(expr_of(_narrowed(tree, schema, argument, reserved)), schema, argument))
    singles = [s for s in _singles(column, schema, argument) if left_out.isdisjoint(names_in(s))]
    if not singles:
        raise ArgumentError(
            f"{min(left_out)!r} has another role in the model, but {argument} cannot leave it out of "
            f"{text_of(column)}. Name the columns, or exclude that one."
        )
    return list(singles)


def outputs_of(expr: pl.Expr, schema: Schema, argument: str) -> Schema:
    """The names and dtypes of an expression's results."""
    try:
        return pl.LazyFrame(schema=schema).select(unplanned(expr)).collect_schema()
    except pl.exceptions.PolarsError as error:
        raise ArgumentError(f"{argument} cannot be computed: {str(error).splitlines()[0]}") from error


def names_in(expr: pl.Expr) -> Iterator[str]:
    """The columns that an expression names outright, and so cannot do without."""
    for selection in selections_in(expr):
        if (name := column_name(selection)) is not None:
            yield name
        elif kind_of(tree := _selector_tree(selection)) == "ByName" and tree["ByName"]["strict"]:
            yield from tree["ByName"]["names"]


def columns_read(columns: Iterable[Column], schema: Schema) -> set[str]:
    """Every column that some inputs are computed from."""
    names: set[str] = set()
    for column in columns:
        if isinstance(column, str):
            names.add(column)
            continue
        names.update(names_in(column))
        for selection in selections_in(column):
            if not list(names_in(selection)):
                names.update(outputs_of(selection, schema, str(selection)))
    return names


def _require_column(name: str, schema: Schema, argument: str) -> None:
    if name in schema:
        return
    raise ArgumentError(f"{argument} names {name!r}, which is not a column. {_hint(name, schema)}")


def _hint(name: str, schema: Schema) -> str:
    """Text that computes or combines columns is never matched with one of them, which is another model."""
    if {"n_obs", "n_missing", "moments"} <= set(schema):
        return "If these rows are from compress, pass fwl.Compressed(frame) to fwl.ols, fwl.iv or fwl.vif."
    words = re.findall(r"[\w.]+", name)
    if any(re.findall(r"[^\W_]+", name.casefold()) == re.findall(r"[^\W_]+", c.casefold()) for c in schema):
        return near_match(name, schema)  # Only its case or punctuation is wrong.
    is_compound = len(words) > 1 and (" + " in name or any(word in schema for word in words))
    if not is_compound:
        return near_match(name, schema)
    if re.fullmatch(r"[\w.\s+,~]*", name):
        return f"List several names, as in {words}, or write a formula in y."
    return "Compute or combine columns with an expression or fwl.interact, or write a formula in y."


def _singles(expr: pl.Expr, schema: Schema, argument: str) -> list[pl.Expr]:
    """Each output's own expression. Polars hands them to `pipe_with_dtype` as it expands the selectors."""
    singles: list[pl.Expr] = []

    def note(inputs: list[tuple[pl.Expr, pl.DataType]]) -> pl.Expr:
        singles.append(inputs[0][0])
        return pl.lit(0).alias(str(len(singles)))

    outputs_of(pl.pipe_with_dtype([expr], note), schema, argument)
    return singles


def _selector_tree(selector: pl.Expr) -> Tree:
    return json.loads(selector.meta.serialize(format="json"))["Selector"]


def _selected(selector: pl.Expr, schema: Schema, argument: str, reserved: Collection[str]) -> list[str]:
    names = list(outputs_of(selector, schema, argument))
    if not names and not selector.meta.eq(pl.selectors.by_name([])):
        raise ArgumentError(f"{argument} selects no column with {selector}. Check it against the schema.")
    if not any(name in reserved for name in names):
        return names
    named = _named_part(_selector_tree(selector), schema)
    return [name for name in names if name in named or name not in reserved]


def _named_part(selector: Tree, schema: Schema) -> set[str]:
    """The columns that a selector picks by name or position, and so never leaves out."""
    kind = kind_of(selector)
    if kind in ("ByName", "ByIndex"):
        return set(outputs_of(expr_of({"Selector": selector}), schema, kind))
    if kind == "Difference":
        return _named_part(selector[kind][0], schema)
    if kind in ("Union", "Intersect", "ExclusiveOr"):
        return {name for side in selector[kind] for name in _named_part(side, schema)}
    return set()


def _narrowed(tree: Tree, schema: Schema, argument: str, reserved: Collection[str]) -> Tree:
    """The tree with each selector replaced by the list of the names that it keeps."""
    if kind_of(tree) == "Selector":
        names = _selected(expr_of(tree), schema, argument, reserved)
        return {"Selector": {"ByName": {"names": names, "strict": True}}}
    if kind_of(tree) == "Over":  # Its keys are meant to be keys, so they all stay.
        return {
            "Over": tree["Over"]
            | {"function": _narrowed(tree["Over"]["function"], schema, argument, reserved)}
        }
    return with_branches(tree, lambda branch: _narrowed(branch, schema, argument, reserved))
