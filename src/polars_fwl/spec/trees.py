"""Reading and rewriting the tree of a Polars expression.

Polars can take an expression apart, but not put it together again, so a rewrite goes through its
JSON form. That form is not stable, and cannot hold every expression. `tree_of` therefore gives a tree
only if it reads back as the same expression, and each caller has another way for when it does not.
"""

import io
import json
from collections.abc import Callable, Iterator
from typing import Any

import polars as pl

Tree = Any  # Parsed JSON. An expression is a dictionary with one key, its kind.


def tree_of(expr: pl.Expr) -> Tree | None:
    if "python_udf" in str(expr):  # Writing it would pickle the function and all that it holds.
        return None
    try:
        tree = json.loads(expr.meta.serialize(format="json"))
        return tree if expr_of(tree).meta.eq(expr) else None
    except (pl.exceptions.PolarsError, RecursionError):
        return None


def expr_of(tree: Tree) -> pl.Expr:
    return pl.Expr.deserialize(io.StringIO(json.dumps(tree)), format="json")


def kind_of(tree: Tree) -> str | None:
    """Such as "Column", "Selector" or "Function"."""
    return next(iter(tree)) if isinstance(tree, dict) and len(tree) == 1 else None


def with_branches(tree: Tree, change: Callable[[Tree], Tree]) -> Tree:
    """The tree with each of its direct branches changed. Literals and selectors have none."""
    if kind_of(tree) in ("Literal", "Selector"):
        return tree
    if isinstance(tree, dict):
        return {key: change(branch) for key, branch in tree.items()}
    if isinstance(tree, list):
        return [change(branch) for branch in tree]
    return tree


def selections_in(expr: pl.Expr) -> Iterator[pl.Expr]:
    """The columns and selectors that an expression is computed from."""
    pending = [expr]
    while pending:
        node = pending.pop()
        if node.meta.is_column_selection():
            yield node
        else:
            pending += node.meta.pop()
