"""Formulas, translated into the arguments of the list form. Their text is parsed, never evaluated."""

from collections.abc import Callable
from typing import Any, NamedTuple

from polars_fwl import extras
from polars_fwl.errors import ArgumentError
from polars_fwl.spec import arguments

_PLACES = {
    "x": "after the ~",
    "absorb": "after a |",
    "endogenous": "last, as in y ~ x | endogenous ~ instruments",
    "instruments": "last, as in y ~ x | endogenous ~ instruments",
}


class Sides(NamedTuple):
    """The arguments of `ols` or `iv` that a formula stands for."""

    y: Any
    x: Any
    absorb: Any
    intercept: bool
    endogenous: Any = ()
    instruments: Any = ()
    formula_texts: Any = ()


def expand(given: Sides, get_schema: Callable[[], Any]) -> Sides:
    """The list form of the arguments. Only a `y` that holds `~` and is no column is a formula."""
    if not isinstance(given.y, str) or "~" not in given.y or given.y in (schema := get_schema()):
        return given
    for argument, place in _PLACES.items():
        if arguments.listed(getattr(given, argument)):
            raise ArgumentError(f"{argument} cannot be given beside a formula. Write its terms {place}.")
    extras.require("formula")
    from polars_fwl.formula.parts import translate

    sides = Sides(*translate(given.y, schema))
    return sides._replace(intercept=arguments.flag(given.intercept, "intercept") and sides.intercept)
