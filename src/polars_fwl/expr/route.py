"""A model inside an expression: Polars computes its inputs, and one `Call` fits many groups at once."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from functools import partial
from typing import TYPE_CHECKING, Any
from weakref import WeakValueDictionary

import polars as pl

from polars_fwl.expr.call import Call, most_groups
from polars_fwl.expr.inputs import (
    Resolved,
    SentColumns,
    as_one,
    columns_of,
    covariance_columns,
    is_position,
    refuse_shared_names,
    with_columns,
)
from polars_fwl.expr.over import Placement, Recipe
from polars_fwl.expr.spread import Spread
from polars_fwl.spec import binding
from polars_fwl.spec.arguments import Column, as_expr, is_row_wise
from polars_fwl.spec.inputs import Input
from polars_fwl.spec.labels import numbered, verb_tag
from polars_fwl.spec.model import Model
from polars_fwl.spec.plan import Plan
from polars_fwl.spec.widening import widened_if_arithmetic

if TYPE_CHECKING:
    from polars_fwl.design.key_columns import ColumnMemo
    from polars_fwl.sources.memory import MemoryReader


@dataclass(frozen=True)
class Job:
    """What to compute from a model's rows. The groups are those of the plan."""

    dtype: Callable[[Plan], pl.DataType]  # Called while Polars plans, so it may also refuse the plan.
    run: Callable[[MemoryReader, Mapping[str, Input]], pl.Series]  # Takes the extras.
    extras: Mapping[str, Column] = field(default_factory=dict)  # Columns beside the model's, by argument.
    is_transform: bool = False  # It reports no coefficients.
    follows_order: bool = False  # The order of a group's rows matters to it.
    is_aggregation: bool = False  # It gives a value for each group, and not for each row.
    name: str = "residualize"  # The verb, for the label of a term that is computed by it.
    # For a struct, the job that gives a struct of only one field, or None if it has no such field.
    for_field: Callable[[str], Job | None] | None = None


def model_expr(model: Model, job: Job) -> pl.Expr:
    """The expression that runs a job on each group of whatever context Polars evaluates it in."""
    return _recipe(model, job).expr(model.group_by)


def _recipe(model: Model, job: Job) -> Recipe:
    ungrouped = replace(model, group_by=())
    other_roles = [*covariance_columns(model), *job.extras.values()]

    def build(place: Placement) -> pl.Expr:
        send = partial(_send, job, place)
        return binding.with_regressors_bound(ungrouped, [*place.window_keys, *other_roles], send)

    def for_field(name: str) -> Recipe | None:
        narrower = job.for_field and job.for_field(name)
        return _recipe(model, narrower) if narrower else None

    inputs = [*model.outcomes, *columns_of(model), *job.extras.values()]
    ignores_order = not job.follows_order and all(is_row_wise(as_expr(column)) for column in inputs)
    # An aggregation may be given only some of a group's rows, and those would not line up with the keys.
    takes_keys = not job.is_aggregation or (ignores_order and all(map(_keeps_rows, inputs)))
    return Recipe(build, takes_keys, ignores_order, for_field if job.for_field else None)


def _keeps_rows(column: Column) -> bool:
    expr = as_expr(column)
    try:
        return expr.meta.is_column_selection(allow_aliasing=True) or expr.meta.is_length_preserving()
    except pl.exceptions.PolarsError:  # Without a schema, it cannot tell for a selector or a function.
        return False


def _send(job: Job, place: Placement, model: Model) -> pl.Expr:
    """Ask Polars for the inputs' dtypes. It answers once for each column that the outcome stands for."""
    outcome = as_expr(model.outcomes[0])
    others = [*columns_of(model), *map(as_expr, job.extras.values())]
    inputs = [expr for expr in others if not is_position(expr)]
    siblings = _Siblings()

    def planned(resolved: list[Resolved]) -> pl.Expr:
        (y, y_dtype), *rest, _ = resolved
        sent = SentColumns()
        for given, answer in zip([*inputs, *place.keys], rest, strict=True):
            sent.add(given, answer)
        given_y = outcome
        if outcome.meta.has_multiple_outputs():
            given_y = y
            y = widened_if_arithmetic(y)
        y_name = sent.add_column(given_y, y, y_dtype)
        if len(inputs) < len(others):
            sent.add_position()
        if not job.is_transform:
            binding.refuse_outcome_as_regressor(given_y, model.regressors)
            refuse_shared_names([as_expr(x) for term in model.regressors for x in binding.inputs_of(term)])
        bound = replace(with_columns(model, sent.received), outcomes=(y_name,))
        work = _BoundJob(job, bound, sent, siblings.ticket())
        keys = tuple(name for key in place.keys for name in sent.names_of(key))
        columns = sent.starting_with(y_name)
        is_spread = job.is_aggregation and bool(keys)
        # Spread work sees only a number for each group, so its keys may have any dtype.
        group_column = numbered("group", [column.name for column in columns])
        plan = work.plan((group_column,) if is_spread else keys)
        dtype = job.dtype(plan)
        width = max(len(plan.regressors) + len(plan.bases), _most_fields(dtype))
        if is_spread:
            call = Call(
                columns, keys, Spread(work, group_column, dtype, most_groups(width)), dtype, width=width
            )
        else:
            call = Call(columns, keys, work, dtype, job.is_aggregation, width)
        return call.expr(may_be_grouped=place.may_be_grouped)

    wide_outcome, *wide_inputs = (place.input(widened_if_arithmetic(expr)) for expr in [outcome, *inputs])
    asked = [wide_outcome, *map(as_one, [*wide_inputs, *place.keys]), verb_tag(job.name)]
    return pl.pipe_with_dtype(asked, planned)


def _most_fields(dtype: Any) -> int:
    """Of any struct within a result, which has one for each column of a factor."""
    if not isinstance(dtype, pl.Struct):
        return 0
    return max([len(dtype.fields), *(_most_fields(inner.dtype) for inner in dtype.fields)])


class _BoundJob:
    """A job in terms of the columns that Polars will send."""

    def __init__(self, job: Job, model: Model, sent: SentColumns, ticket: dict[str, ColumnMemo]) -> None:
        self.job = job
        self.model = model
        self.sent = sent
        self.ticket = ticket
        self._plans: dict[tuple[str, ...], Plan] = {}

    def plan(self, keys: tuple[str, ...]) -> Plan:
        """A key that Polars does not send is the number of the context's group."""
        if keys not in self._plans:
            schema = dict.fromkeys(keys, pl.Int64()) | self.sent.schema()
            plan = Plan(replace(self.model, group_by=keys), schema, is_transform=self.job.is_transform)
            self._extras(plan)  # A bad one is refused now, and not when the rows arrive.
            self._plans[keys] = plan
        return self._plans[keys]

    def _extras(self, plan: Plan) -> dict[str, Input]:
        extras = self.job.extras
        return {role: plan.inputs.one(self.sent.received(extras[role]), role) for role in extras}

    def __call__(self, frame: pl.DataFrame, keys: tuple[str, ...]) -> pl.Series:
        from polars_fwl.design.key_columns import code_column
        from polars_fwl.design.keys import positions_within
        from polars_fwl.sources.memory import MemoryReader

        plan = self.plan(keys)
        if self.sent.position is not None:
            frame = frame.hstack([pl.Series(self.sent.position, positions_within(frame, keys))])
        reader = MemoryReader(frame, plan, self.ticket.pop("memo", code_column))
        return self.job.run(reader, self._extras(plan))


class _Siblings:
    """Lets the calls for the columns of one selector share the work on text keys.

    Only calls that are planned and have not yet run hold the memo, so the expression keeps no data.
    """

    def __init__(self) -> None:
        self._memos: WeakValueDictionary[None, ColumnMemo] = WeakValueDictionary()

    def ticket(self) -> dict[str, ColumnMemo]:
        """For one call to take the memo from."""
        from polars_fwl.design.key_columns import ColumnMemo

        return {"memo": self._memos.setdefault(None, ColumnMemo())}

    def __reduce__(self) -> tuple[Any, ...]:
        return _Siblings, ()
