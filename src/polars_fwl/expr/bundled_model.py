"""Run a model inside an expression: hand its inputs to Polars, and bind it to what comes back."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING, Any
from weakref import WeakValueDictionary

import polars as pl

from polars_fwl.expr.over import Bundle, Window, unused_name, windowed
from polars_fwl.spec.arguments import Column, as_expr
from polars_fwl.spec.model import Model
from polars_fwl.spec.plan import Plan
from polars_fwl.spec.selectors import is_named, without
from polars_fwl.spec.terms import with_inputs

if TYPE_CHECKING:
    from polars_fwl.design.key_columns import ColumnMemo
    from polars_fwl.estimation.residuals import Output

POSITION = pl.int_range(pl.len()).alias("position")  # Recognised by identity, and computed natively.


def with_model_inputs(model: Model, change: Callable[[Column], Column]) -> Model:
    return replace(
        model,
        regressors=tuple(with_inputs(term, change) for term in model.regressors),
        absorbed=tuple(with_inputs(term, change) for term in model.absorbed),
        weights=None if model.weights is None else change(model.weights),
        fit_on=None if model.fit_on is None else change(model.fit_on),
    )


def _narrow_selectors(model: Model, window: Window) -> Model:
    """Selectors must leave things out here: called per group, a function gets its inputs unnamed."""
    keys = [*window.keys, model.weights, model.fit_on, *model.absorbed]
    named = [as_expr(key) for key in keys if isinstance(key, str | pl.Expr) and is_named(as_expr(key))]

    def narrow(column: Column) -> Column:
        if isinstance(column, str) or not column.meta.has_multiple_outputs():
            return column
        return without(column, [as_expr(model.outcomes[0]), *named])

    return replace(model, regressors=tuple(with_inputs(term, narrow) for term in model.regressors))


class BundledModel:
    """A model whose inputs travel through `map_batches`, evaluated within a window."""

    def __init__(self, model: Model, window: Window) -> None:
        self.bundle = Bundle(window.evaluate(model.outcomes[0]))
        self._keys = [self.bundle.add(key) for key in window.keys]
        self._model, self._window = _narrow_selectors(model, window), window
        self._sent: list[tuple[pl.Expr, int]] = []  # Each input, and its place in the bundle.
        with_model_inputs(self._model, self._send)

    def _is_native(self, column: Column) -> bool:
        return column is POSITION and self._window.position() is None

    def _place(self, column: Column) -> int | None:
        return next((place for sent, place in self._sent if as_expr(column).meta.eq(sent)), None)

    def _send(self, column: Column) -> Column:
        if not self._is_native(column) and self._place(column) is None:
            self._sent.append((as_expr(column), self.bundle.add(self._window.evaluate(column))))
        return column

    def bind(self, series: Sequence[pl.Series]) -> tuple[pl.DataFrame, Model]:
        """The inputs as a frame, and the model in terms of its columns."""
        frame, names = self.bundle.unpack(series)
        keys = tuple(name for place in self._keys for name in names[place])

        def received(column: Column) -> Column:
            if (place := self._place(column)) is None:
                from polars_fwl.design.keys import positions_within

                name = unused_name("position", frame.columns)
                frame.hstack([pl.Series(name, positions_within(frame, keys))], in_place=True)
                return name
            own = list(names[place])
            return pl.selectors.by_name(own) if self.bundle.is_selector(place) else own[0]

        model = with_model_inputs(self._model, received)
        return frame, replace(model, outcomes=(frame.columns[0],), group_by=keys)


class Siblings:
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
        return Siblings, ()


def transform(model: Model, output: "Output", keep_trend: bool = False) -> pl.Expr:
    def build(window: Window) -> pl.Expr:
        bundled, siblings = BundledModel(model, window), Siblings()

        def run(ticket: "dict[str, ColumnMemo]", series: Sequence[pl.Series]) -> pl.Series:
            from polars_fwl.design.key_columns import code_column
            from polars_fwl.pipeline.transform import transform_frame

            frame, bound = bundled.bind(series)
            plan, code = Plan(bound, frame.schema, is_transform=True), ticket.pop("memo", code_column)
            return transform_frame(frame, plan, output, [series[0].name], keep_trend, code)[0]

        def for_one_column(inputs: list[tuple[pl.Expr, pl.DataType]]) -> pl.Expr:
            return pl.map_batches([expr for expr, _ in inputs], partial(run, siblings.ticket()), pl.Float64)

        exprs = bundled.bundle.exprs
        if exprs[0].meta.has_multiple_outputs():
            return pl.pipe_with_dtype(exprs, for_one_column)  # Polars calls it as it plans each column.
        return pl.map_batches(exprs, partial(run, {}), pl.Float64)

    return windowed(build, model.group_by)
