"""The columns of `x` when each factor's levels are given, and not found in a sample.

A struct's fields must be known before any row is read, so an expression that reports coefficients takes
only the factors whose levels the schema declares: Enums, Booleans and seasons.
"""

import copy
import math
from collections.abc import Mapping
from functools import reduce

import numpy as np
import polars as pl

from polars_fwl.design.keys import Coder
from polars_fwl.design.matrix import Design, build_design, check_width
from polars_fwl.design.survey import Survey
from polars_fwl.errors import ArgumentError
from polars_fwl.spec.plan import Plan
from polars_fwl.spec.regressors import seasons, time_and_per
from polars_fwl.spec.terms import Season
from polars_fwl.spec.times import SEASONS

type Levels = Mapping[str, pl.Series]  # By each factor's slot.


def declared_levels(plan: Plan, remedy: str) -> Levels:
    """The levels of every factor in `x`. One that declares none is refused, with the remedy."""
    cycles = _levels_of_seasons(plan)
    levels = {}
    for factor in plan.factors:
        if factor.slot in cycles:
            check_width(len(cycles[factor.slot]) - 1, factor.label)
            values = pl.Series(cycles[factor.slot], dtype=pl.Int64)
        elif isinstance(factor.dtype, pl.Enum):
            values = factor.dtype.categories.cast(factor.dtype)
        elif factor.dtype == pl.Boolean:
            values = pl.Series([False, True])
        else:
            raise ArgumentError(
                f"{factor.label!r} is a factor of dtype {factor.dtype}, whose levels only the data can tell, "
                f"but a struct's fields must be known before the data is read. {remedy}"
            )
        levels[factor.slot] = values.alias(factor.slot)
    return levels


def _levels_of_seasons(plan: Plan) -> dict[str, range]:
    levels = {}
    for term in plan.model.regressors:
        if isinstance(term, Season):
            time, _ = time_and_per(term, plan.inputs)
            for cycle, season in zip(term.cycles, seasons(term, time, plan.inputs), strict=True):
                levels[season.slot] = SEASONS[cycle].levels if isinstance(cycle, str) else range(cycle)
    return levels


def fixed_design(plan: Plan, levels: Levels) -> tuple[Survey, Design]:
    """The design of one group that has every combination of the levels, and the survey of its keys."""
    ungrouped = copy.copy(plan)
    ungrouped.group_slots = ()
    survey = Survey()
    survey.add_key((), Coder(pl.DataFrame()), ())
    for term in plan.regressors:
        slots = tuple(factor.input.slot for factor in term.factors)
        check_width(math.prod(len(levels[slot]) - 1 for slot in slots), term.label)
        for key in [*((slot,) for slot in slots), slots]:
            if key not in survey.keys:
                survey.add_key(key, Coder(combinations_of([levels[slot] for slot in key])), ())
    seen = {slot: np.ones(len(values), bool) for slot, values in levels.items()}
    return survey, build_design(ungrouped, survey, seen)


def term_names(plan: Plan, levels: Levels) -> list[str]:
    """The names of the coefficients, as `tidy()` would list them."""
    names = fixed_design(plan, levels)[1].names
    return names if plan.intercept else names[1:]


def combinations_of(levels: list[pl.Series]) -> pl.DataFrame:
    return reduce(lambda left, right: left.join(right, how="cross"), (each.to_frame() for each in levels))
