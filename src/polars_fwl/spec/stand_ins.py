"""A model on compressed rows. Each cell is read as a few weighted rows that have its moments.

Those *stand-ins* give the right sums of anything that is linear in the compressed columns, or a product of
two such things. Whatever else a model could ask of the columns is refused.
"""

from dataclasses import replace
from typing import Any

import polars as pl

from polars_fwl.errors import ArgumentError
from polars_fwl.spec.compressed import Compressed
from polars_fwl.spec.covariances import NeweyWest
from polars_fwl.spec.inputs import Input
from polars_fwl.spec.model import Model
from polars_fwl.spec.plan import Plan
from polars_fwl.spec.selection import columns_read
from polars_fwl.spec.trees import column_name


def plan_for_cells(model: Model, data: Compressed[Any]) -> Plan:
    """The plan that the rows themselves would have had, with the weights that they were compressed with."""
    layout, schema = data.layout, dict(data.collect_schema())
    if model.weights is not None:
        raise ArgumentError("Compressed rows keep the weights that they had. Give weights= to compress.")
    if layout.weights is not None:
        model = replace(model, weights=layout.weights, frequency=layout.frequency)
        schema.setdefault(layout.weights, pl.Float64())
    plan = Plan(model, schema)
    _refuse_what_needs_rows(plan, data)
    return plan


class StandInPlan(Plan):
    """A plan for cells, while it is fitted: with the stand-ins' own weights, and what their counts lack."""

    def __init__(self, plan: Plan) -> None:
        vars(self).update(vars(plan))
        prefix = "_fwl_"
        while any(name.startswith(prefix) for name in plan.inputs.schema):
            prefix += "_"
        names = [prefix + name for name in ("weight", "n_obs", "n_missing", "log_weights")]
        self.weights, *self.uncounted = (Input(name, name, name, pl.Float64(), name) for name in names)
        self.model = replace(plan.model, frequency=False)
        self.rows_weights = plan.weights
        self.rows_frequency = plan.model.frequency

    def number_slots(self) -> list[str]:
        return [*super().number_slots(), *(column.slot for column in self.uncounted)]

    def for_rows(self) -> Plan:
        """The plan that a finished fit keeps, since it will be applied to rows."""
        plan = object.__new__(Plan)
        vars(plan).update(vars(self))
        for name in ("uncounted", "rows_weights", "rows_frequency"):
            delattr(plan, name)
        plan.weights = self.rows_weights
        plan.model = replace(self.model, frequency=self.rows_frequency)
        return plan


def _refuse_what_needs_rows(plan: Plan, data: Compressed[Any]) -> None:
    inputs, compressed = plan.inputs, data.layout.columns
    if plan.covariance.method == "heteroskedastic" or isinstance(plan.model.covariance, NeweyWest):
        raise ArgumentError(
            f"{plan.covariance.label} errors need each row's residual, which compressed rows have lost. "
            "Cluster by a key, use fwl.DriscollKraay, or fit the rows."
        )
    if inputs.not_row_wise:
        raise ArgumentError(
            f"{inputs.not_row_wise[0]} is not known to be row-wise, so it needs the rows. "
            "Compute it before compress, or as a column of the compressed frame."
        )

    def first_compressed(slot: str) -> str | None:
        read = columns_read([inputs.computed.get(slot, slot)], inputs.schema)
        return next((name for name in compressed if name in read), None)

    for slot in plan.key_slots():
        if (name := first_compressed(slot)) is not None:
            raise ArgumentError(
                f"{name!r} was compressed to its moments, so it cannot be a group, an effect, a factor or a "
                "cluster. Put it in compress's by= instead."
            )
    numbers = [*plan.outcomes, *(number.input for number in plan.numbers + plan.bases)]
    curved = [base.input for term in plan.absorbed for base, degree in term.degrees.items() if degree > 1]
    curved += [number.input for number in plan.numbers if number.power > 1]
    for column in numbers:
        is_computed = column.slot in inputs.computed and not _is_renamed(inputs.computed[column.slot])
        if (is_computed or column in curved) and (name := first_compressed(column.slot)) is not None:
            raise ArgumentError(
                f"The model needs an expression, a power or a product of {name!r}, of which compressed rows "
                "keep only the moments. Compute it as a column of its own before compress."
            )

    weights = data.layout.weights
    used = inputs.dtypes_read([*plan.key_slots(), *(column.slot for column in numbers)])
    if weights in used and weights not in data.collect_schema():
        raise ArgumentError(
            f"{weights!r} weighted the compressed rows, but is not among their columns. Add it to those."
        )


def _is_renamed(expr: pl.Expr) -> bool:
    return column_name(expr.meta.undo_aliases()) is not None
