"""Formulas, translated into the arguments of the list form. Their text is parsed, never evaluated."""

from collections.abc import Callable
from typing import Any, NamedTuple

from polars_fwl import extras
from polars_fwl.errors import ArgumentError
from polars_fwl.spec import arguments


class Sides(NamedTuple):
    """The arguments of `ols` that a formula stands for."""

    y: Any
    x: Any
    absorb: Any
    intercept: bool


def expand(given: Sides, get_schema: Callable[[], Any]) -> Sides:
    """The list form of the arguments. Only a `y` that holds `~` and is no column is a formula."""
    if not isinstance(given.y, str) or "~" not in given.y or given.y in (schema := get_schema()):
        return given
    for argument, place in (("x", "after the ~"), ("absorb", "after a |")):
        if arguments.listed(getattr(given, argument)):
            raise ArgumentError(f"{argument} cannot be given beside a formula. Write its terms {place}.")
    extras.require("formula")
    from polars_fwl.formula.parts import translate

    y, x, absorb, intercept = translate(given.y, schema)
    return Sides(y, x, absorb, arguments.flag(given.intercept, "intercept") and intercept)
