"""From the arguments of a fit to its plan."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING, Any

import polars as pl

from polars_fwl import formula
from polars_fwl.api.data import Data, reader_for
from polars_fwl.errors import ArgumentError
from polars_fwl.spec import arguments
from polars_fwl.spec.arguments import Columns
from polars_fwl.spec.compressed import Compressed
from polars_fwl.spec.model import Model, build_model
from polars_fwl.spec.plan import Plan
from polars_fwl.spec.stand_ins import StandInPlan, plan_for_cells
from polars_fwl.spec.terms import Terms

if TYPE_CHECKING:
    from polars_fwl.sources.reader import Reader


_MOST_PLANS = 32
_recent: dict[str, Plan] = {}  # By the text of the arguments.


def plan_ols(
    data: Data,
    y: Columns,
    x: Terms,
    *,
    absorb: Terms = (),
    intercept: bool = True,
    drop_singletons: bool = True,
    **options: Any,
) -> tuple[Plan, Callable[[], Reader]]:
    """The plan for the arguments of `ols`, and a way to start reading."""
    sides = formula.expand(formula.Sides(y, x, absorb, intercept), data.collect_schema)
    if sides.endogenous:
        raise ArgumentError(f"The formula {y!r} has instruments. Fit it with frame.fwl.iv or fwl.iv.")
    return plan_sides(data, sides, drop_singletons=drop_singletons, **options)


def plan_sides(data: Data, sides: formula.Sides, **options: Any) -> tuple[Plan, Callable[[], Reader]]:
    outcomes = arguments.listed(sides.y)
    if not outcomes:
        raise ArgumentError("y is empty. Name at least one outcome.")
    model = build_model(
        outcomes,
        sides.x,
        absorb=sides.absorb,
        intercept=sides.intercept,
        endogenous=sides.endogenous,
        instruments=sides.instruments,
        formula_texts=sides.formula_texts,
        **options,
    )
    return plan_model(data, model)


def plan_model(data: Data, model: Model) -> tuple[Plan, Callable[[], Reader]]:
    """The plan, and a way to start reading."""
    from polars_fwl.results.schemas import check_names

    if not isinstance(data, Compressed):
        plan = Plan(model, data.collect_schema())
        check_names(plan)
        return plan, reader_for(data, plan)
    from polars_fwl.sources.compressed import stand_ins

    reading = StandInPlan(plan_for_cells(model, data))
    check_names(reading)
    return reading, lambda: reader_for(stand_ins(data, reading), reading)()


def recalled(given: Mapping[str, Any], schema: pl.Schema, bind: Callable[[], Plan]) -> Plan:
    """What `bind` gives for these arguments and this schema. The caller must not change it.

    Recent plans are kept, since binding takes a third of a small fit, and loops repeat one model many times.
    """
    if not all(map(_is_told_by_text, given.values())):
        return bind()
    text = repr(given)
    plan = _recent.get(text)
    if plan is None or list(plan.inputs.schema.items()) != list(schema.items()):
        if len(_recent) >= _MOST_PLANS:
            _recent.clear()
        plan = _recent[text] = bind()
    return plan


def _is_told_by_text(value: Any) -> bool:
    """Names and options are. Different expressions may print alike."""
    if type(value) in (list, tuple):
        return all(map(_is_told_by_text, value))
    return value is None or type(value) in (str, bool, float)
