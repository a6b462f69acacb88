"""A selector in `x` leaves out the outcomes, weights and keys. This does so where no schema is known."""

from collections.abc import Iterable

import polars as pl

from polars_fwl.spec.inputs import is_aliased


def is_named(expr: pl.Expr) -> bool:
    """Whether its names are meant. Polars names any other expression after its leftmost column."""
    return expr.meta.is_column_selection() or is_aliased(expr)


def without(several: pl.Expr, others: Iterable[pl.Expr]) -> pl.Expr:
    """An expression for several columns, less those that have the names of the others' outputs."""
    others = list(others)
    names = [other.meta.output_name() for other in others if not other.meta.has_multiple_outputs()]
    if not several.meta.is_column_selection():
        return pl.struct(several).struct.drop(names, strict=False).struct.unnest()
    rest = several.meta.as_selector() - pl.selectors.by_name(names, require_all=False)
    for other in others:
        if other.meta.has_multiple_outputs() and other.meta.is_column_selection():
            rest -= other.meta.as_selector()
    return rest.as_expr()
