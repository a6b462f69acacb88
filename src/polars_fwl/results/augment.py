"""A frame with a fit's predictions added, and on request their intervals, their parts and diagnostics."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import get_args

import polars as pl

from polars_fwl.errors import ArgumentError, near_match
from polars_fwl.inference.leverage import Leverage
from polars_fwl.pipeline import predict, scoring
from polars_fwl.pipeline.part import Part
from polars_fwl.pipeline.predict import DIAGNOSTICS, column_name
from polars_fwl.pipeline.scoring import INTERVAL, Interval
from polars_fwl.results.effect_parts import effect_columns, effect_parts
from polars_fwl.spec import arguments
from polars_fwl.spec.calls import check_frame
from polars_fwl.spec.covariances import WildBootstrap
from polars_fwl.spec.plan import Plan
from polars_fwl.spec.selection import Schema, names_in


@dataclass(frozen=True)
class Additions:
    """The keywords of `augment`."""

    diagnostics: bool
    interval: Interval | None
    effects: bool

    def __post_init__(self) -> None:
        arguments.flag(self.diagnostics, "diagnostics")
        arguments.flag(self.effects, "effects")
        if self.interval is not None:
            arguments.choice(self.interval, "interval", get_args(Interval))

    def names(self, plan: Plan) -> list[str]:
        """Of one outcome's columns."""
        names = ["fitted", "residual"]
        if self.diagnostics:
            names += DIAGNOSTICS
        if self.interval:
            names += INTERVAL
        if self.effects:
            names += effect_columns(plan)
        return names


def augment[Frame: (pl.DataFrame, pl.LazyFrame)](
    parts: list[Part], frame: Frame, additions: Additions
) -> Frame:
    plan = parts[0].plan
    added: list[str] = augmented_names(plan, frame, additions)
    schema: Schema = frame.collect_schema()
    columns: list[pl.Expr] = []
    structs: list[str] = []
    for part in parts:
        leverage = predict.leverage_for(part, frame) if additions.diagnostics else None
        for target, outcome in enumerate(part.outcomes):
            for names, expr in _exprs(part, target, additions, leverage, schema):
                first, *others = (column_name(plan, outcome, name) for name in names)
                if others:
                    expr = expr.struct.rename_fields([first, *others])
                    structs.append(first)
                columns.append(expr.alias(first))
    result = frame.lazy().with_columns(columns)
    if structs:
        result = result.unnest(pl.selectors.by_name(structs))
    result = result.select(map(arguments.as_expr, [*schema, *added]))
    return result.collect() if isinstance(frame, pl.DataFrame) else result


def _exprs(
    part: Part, target: int, additions: Additions, leverage: Leverage | None, schema: Schema
) -> Iterator[tuple[list[str], pl.Expr]]:
    """One outcome's columns. An expression that has several names is a struct."""
    yield ["fitted"], predict.fitted(part, target)
    has_outcome = all(name in schema for name in _columns_of(part.plan, [part.outcomes[target].slot]))
    yield ["residual"], predict.residuals(part, target) if has_outcome else pl.lit(None, pl.Float64)
    if leverage:
        yield DIAGNOSTICS, predict.diagnostics(part, target, leverage)
    if additions.interval:
        yield INTERVAL, scoring.interval(part, target, additions.interval)
    if additions.effects:
        yield effect_columns(part.plan), effect_parts(part, target)


def augmented_names(plan: Plan, frame: pl.DataFrame | pl.LazyFrame, additions: Additions) -> list[str]:
    """The columns that `augment` adds, once the request and the frame are known to suit the model."""
    check_frame(frame, "augment")
    if additions.interval:
        _check_interval(plan)
    if additions.diagnostics and plan.has_instruments:
        raise ArgumentError(
            "Leverage is not defined with instruments. Use diagnostics=True on the fit's first_stage()."
        )
    if not plan.outcomes:
        raise ArgumentError("Only the data name the outcomes of this first stage. Call collect() first.")
    if additions.effects and not plan.absorbed:
        raise ArgumentError(
            "effects=True gives the parts of absorbed terms, and this fit has none. Use absorb=."
        )
    added = [column_name(plan, outcome, name) for outcome in plan.outcomes for name in additions.names(plan)]
    schema = frame.collect_schema()
    if clash := next((name for name in added if name in schema), None):
        raise ArgumentError(f"The frame already has a column {clash!r}. Rename or drop it first.")
    if len(set(added)) < len(added):
        raise ArgumentError(
            f"Two outcomes would both add {max(added, key=added.count)!r}. Give one an alias."
        )
    _check_columns(plan, schema, additions)
    return added


def _check_interval(plan: Plan) -> None:
    if len(plan.absorbed) > 1:
        raise ArgumentError(
            "interval= takes at most one absorbed term, since a fit keeps no covariance of its effects. "
            "Put the others in x, with fwl.factor."
        )
    if plan.absorbed and plan.covariance.method != "iid":
        raise ArgumentError(
            f"With an absorbed term, interval= needs iid errors, and this fit has {plan.covariance.label}. "
            'Put the term in x, with fwl.factor, or fit with vcov="iid".'
        )
    if isinstance(plan.model.covariance, WildBootstrap):
        raise ArgumentError(
            "interval= would need a wild bootstrap for every row. "
            'Use fwl.Cluster(..., kind="CR2"), or contrast() for a few fitted values.'
        )


def _check_columns(plan: Plan, schema: Schema, additions: Additions) -> None:
    def require(slots: Iterable[str], reason: str = "") -> None:
        for name in _columns_of(plan, slots):
            if name in schema:
                continue
            remedy = reason or near_match(name, schema)
            if name in plan.model.saved_expressions:
                remedy = (
                    "It was an expression, which a fit saves by its name. "
                    f"Add it, as with frame.with_columns(expr.alias({name!r}))."
                )
            raise ArgumentError(f"The frame lacks the column {name!r}. {remedy}")

    require(plan.predictor_slots())
    if additions.diagnostics:
        columns = [*plan.outcomes, *plan.required_keys(), plan.weights]
        require((column.slot for column in columns if column), "diagnostics=True reads all that the fit did.")
    if weights := scoring.weights_of_new_outcomes(plan, additions.interval):
        reason = "A new outcome's variance depends on its weight, so give each row one on the fitted scale."
        require([weights.slot], reason)


def _columns_of(plan: Plan, slots: Iterable[str]) -> list[str]:
    return [name for expr in plan.inputs.exprs(slots) for name in names_in(expr)]
