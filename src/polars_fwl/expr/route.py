"""The one route by which a model runs inside an expression, in any context.

Polars calls an ordinary Python function once for each group, which is far too slow. So each input is
imploded, and a group becomes one row of a list column. The function is then elementwise: it gets
many whole groups in a call, however Polars splits them into batches, and fits them all at once.
Outside any groups there is one such row.

Under a direct `.over`, the function takes the keys and the whole columns instead. That is only a
shortcut, and gives the same values.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from typing import TYPE_CHECKING, Any
from weakref import WeakValueDictionary

import polars as pl

from polars_fwl.expr.inputs import (
    Resolved,
    SentColumns,
    as_one,
    columns_of,
    is_position,
    refuse_shared_names,
    with_columns,
)
from polars_fwl.expr.over import Windows, windowed, within
from polars_fwl.spec import binding
from polars_fwl.spec.arguments import Column, as_expr, is_row_wise
from polars_fwl.spec.inputs import Input, broadcast
from polars_fwl.spec.labels import verb_tag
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
    run: Callable[["MemoryReader", Mapping[str, Input]], pl.Series]  # Takes the extras. A value per row.
    extras: Mapping[str, Column] = field(default_factory=dict)  # Columns beside the model's, by argument.
    is_transform: bool = False  # It reports no coefficients.
    follows_order: bool = False  # The order of a group's rows matters to it.
    name: str = "residualize"  # The verb, for the label of a term that is computed by it.


def model_expr(model: Model, job: Job) -> pl.Expr:
    """The expression that runs a job on each group of whatever context Polars evaluates it in."""
    ungrouped = replace(model, group_by=())

    def build(windows: Windows) -> pl.Expr:
        keys = [key for window in windows for key in window.keys if isinstance(key, pl.Expr)]
        is_shortcut = _can_take_shortcut(ungrouped, job, windows)
        send = partial(_send, job, keys if is_shortcut else [])
        expr = binding.with_regressors_bound(ungrouped, [*keys, *job.extras.values()], send)
        if not is_shortcut:
            for window in windows:
                expr = window.around(expr)
        return expr

    return windowed(build, model.group_by)


def _can_take_shortcut(model: Model, job: Job, windows: Windows) -> bool:
    if len(windows) != 1 or not windows[0].keys or not windows[0].is_plain:
        return False
    if not windows[0].is_ordered:
        return True
    inputs = [*model.outcomes, *columns_of(model), *job.extras.values()]
    return not job.follows_order and all(is_row_wise(as_expr(column)) for column in inputs)


def _send(job: Job, keys: list[pl.Expr], model: Model) -> pl.Expr:
    """Ask Polars for the inputs' dtypes. It answers once for each column that the outcome stands for."""
    outcome = as_expr(model.outcomes[0])
    others = [*columns_of(model), *map(as_expr, job.extras.values())]
    inputs = [expr for expr in others if not is_position(expr)]
    siblings = _Siblings()

    def planned(resolved: list[Resolved]) -> pl.Expr:
        (y, y_dtype), *rest, _ = resolved
        sent = SentColumns()
        for given, answer in zip([*inputs, *keys], rest, strict=True):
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
        key_names = [name for key in keys for name in sent.names_of(key)]
        return _Call(job, bound, sent, key_names, siblings.ticket()).expr()

    wide_outcome, *wide_inputs = (within(keys, widened_if_arithmetic(expr)) for expr in [outcome, *inputs])
    asked = [wide_outcome, *map(as_one, [*wide_inputs, *keys]), verb_tag(job.name)]
    return pl.pipe_with_dtype(asked, planned)


class _Call:
    """A job bound to the columns that Polars will send. Without `keys`, they come as lists."""

    def __init__(
        self, job: Job, model: Model, sent: SentColumns, keys: list[str], ticket: "dict[str, ColumnMemo]"
    ) -> None:
        self.job = job
        self.model = model
        self.sent = sent
        self.keys = keys
        self.ticket = ticket
        # The outcome goes first, since Polars names a result after its first input.
        self.columns = sorted(sent.columns, key=lambda column: column.name != model.outcomes[0])
        self.list_row = sent.unused("group")
        self.plan = self._bind(sent.schema(), keys)
        self.dtype = job.dtype(self.plan)

    def _bind(self, schema: Mapping[str, pl.DataType], keys: list[str]) -> Plan:
        plan = Plan(replace(self.model, group_by=tuple(keys)), schema, is_transform=self.job.is_transform)
        self._extras(plan)  # A bad one is refused now, and not when the rows arrive.
        return plan

    def _extras(self, plan: Plan) -> dict[str, Input]:
        extras = self.job.extras
        return {role: plan.inputs.one(self.sent.received(extras[role]), role) for role in extras}

    @cached_property
    def plan_by_list_row(self) -> Plan:
        return self._bind({**self.sent.schema(), self.list_row: pl.Int64()}, [self.list_row])

    def expr(self) -> pl.Expr:
        exprs = [column.expr for column in self.columns]
        if self.keys:
            return pl.map_batches(exprs, self.on_columns, self.dtype)
        lists = [expr.implode() for expr in exprs]
        results = pl.map_batches(lists, self.on_lists, pl.List(self.dtype), is_elementwise=True)
        rows = results.explode(empty_as_null=False)
        if "pl.field(" in str(exprs[0]):  # `struct.with_fields` must be shown that the length is kept.
            return rows.gather(pl.int_range(pl.len()))
        return rows

    # Polars offers `return_dtype`, and calls again without it if that is refused.
    def on_columns(self, series: Sequence[pl.Series], **_: Any) -> pl.Series:
        return self._run(self._frame(broadcast(series)), self.plan)

    def on_lists(self, series: Sequence[pl.Series], **_: Any) -> pl.Series:
        from polars_fwl.expr.lists import as_lists, flatten, group_numbers

        values, lengths = flatten(series)
        frame = self._frame(values)
        if len(lengths) == 1:
            return as_lists(self._run(frame, self.plan), lengths)
        frame.hstack([pl.Series(self.list_row, group_numbers(lengths))], in_place=True)
        return as_lists(self._run(frame, self.plan_by_list_row), lengths)

    def _frame(self, series: Sequence[pl.Series]) -> pl.DataFrame:
        return pl.DataFrame({column.name: s for column, s in zip(self.columns, series, strict=True)})

    def _run(self, frame: pl.DataFrame, plan: Plan) -> pl.Series:
        from polars_fwl.design.key_columns import code_column
        from polars_fwl.design.keys import positions_within
        from polars_fwl.sources.memory import MemoryReader

        if self.sent.position is not None:
            positions = positions_within(frame, tuple(key.label for key in plan.groups))
            frame.hstack([pl.Series(self.sent.position, positions)], in_place=True)
        reader = MemoryReader(frame, plan, self.ticket.pop("memo", code_column))
        return self.job.run(reader, self._extras(plan))


class _Siblings:
    """Lets the calls for the columns of one selector share the work on text keys.

    Only calls that are planned and have not yet run hold the memo, so the expression keeps no data.
    """

    def __init__(self) -> None:
        self._memos: WeakValueDictionary[None, ColumnMemo] = WeakValueDictionary()

    def ticket(self) -> "dict[str, ColumnMemo]":
        """For one call to take the memo from."""
        from polars_fwl.design.key_columns import ColumnMemo

        return {"memo": self._memos.setdefault(None, ColumnMemo())}

    def __reduce__(self) -> tuple[Any, ...]:
        return _Siblings, ()
