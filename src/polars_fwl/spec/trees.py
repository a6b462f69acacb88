"""Reading and rewriting the tree of a Polars expression.

Polars can take an expression apart, but not put it together again, so a rewrite goes through its
JSON form. That form is not stable, and cannot hold every expression. `tree_of` therefore gives a tree
only if it reads back as the same expression, and each caller has another way for when it does not.
"""

import hashlib
import io
import json
from collections.abc import Callable, Iterator
from typing import Any

import polars as pl

from polars_fwl.spec.polars_checks import require_known_expressions

type Tree = Any  # Parsed JSON. An expression is a dictionary with one key, its kind.

# A function would be pickled with all that it holds, and a Series written out byte by byte.
_TOO_LARGE_TO_WRITE = ("python_udf", "pipe_with_dtype", "Series")


def tree_of(expr: pl.Expr) -> Tree | None:
    require_known_expressions()
    if any(word in str(expr) for word in _TOO_LARGE_TO_WRITE):
        return None
    try:
        tree = json.loads(expr.meta.serialize(format="json"))
        return tree if expr_of(tree).meta.eq(expr) else None
    except pl.exceptions.PolarsError, RecursionError:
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


def digest_of(expr: pl.Expr) -> str | None:
    """Text that is the same for the same expression. None if it holds a function that does not pickle."""
    try:
        return hashlib.blake2b(expr.meta.serialize(), digest_size=12).hexdigest()
    except pl.exceptions.PolarsError:
        return None


def unplanned(expr: pl.Expr) -> pl.Expr:
    """A copy to plan with. Polars remembers the first dtype that it infers for a Python function."""
    if "python_udf" not in str(expr):
        return expr
    try:
        return pl.Expr.deserialize(expr.meta.serialize())
    except pl.exceptions.PolarsError:
        return expr


def column_name(expr: pl.Expr) -> str | None:
    """The name, if the expression is one column. `is_column` misses a name that looks like a pattern."""
    if expr.meta.is_column():
        return expr.meta.output_name()
    require_known_expressions()
    if not expr.meta.is_column_selection():
        return None
    name: str | None = json.loads(expr.meta.serialize(format="json")).get("Column")
    return name


def selections_in(expr: pl.Expr) -> Iterator[pl.Expr]:
    """The columns and selectors that an expression is computed from."""
    pending = [expr]
    while pending:
        node = pending.pop()
        if node.meta.is_column_selection():
            yield node
        else:
            pending += node.meta.pop()
