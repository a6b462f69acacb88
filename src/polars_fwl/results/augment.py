"""A frame with a fit's predictions, residuals and diagnostics added."""

import polars as pl

from polars_fwl.errors import ArgumentError, near_match
from polars_fwl.pipeline import predict
from polars_fwl.pipeline.fit import Part
from polars_fwl.pipeline.predict import DIAGNOSTICS, column_name
from polars_fwl.spec import arguments
from polars_fwl.spec.calls import check_frame
from polars_fwl.spec.inputs import Frame
from polars_fwl.spec.plan import Plan


def augment(parts: list[Part], frame: Frame, diagnostics: bool) -> Frame:
    plan = parts[0].plan
    added = augmented_names(plan, frame, diagnostics)
    result = frame.lazy().with_columns(
        *predict.for_outcomes(parts, "fitted", predict.fitted),
        *predict.for_outcomes(parts, "residual", predict.residuals),
    )
    for part in parts if diagnostics else []:
        leverage = predict.leverage_for(part, frame)
        for target, outcome in enumerate(part.outcomes):
            fields = [column_name(plan, outcome, name) for name in DIAGNOSTICS]
            struct = predict.diagnostics(part, target, leverage).struct.rename_fields(fields)
            result = result.with_columns(struct.alias(fields[0])).unnest(fields[0])
    result = result.select(pl.exclude(added), *map(arguments.as_expr, added))
    return result.collect() if isinstance(frame, pl.DataFrame) else result


def augmented_names(plan: Plan, frame: pl.DataFrame | pl.LazyFrame, diagnostics: bool) -> list[str]:
    """The columns that `augment` adds, once the frame is known to suit the model."""
    check_frame(frame, "augment")
    names = ["fitted", "residual", *DIAGNOSTICS * arguments.flag(diagnostics, "diagnostics")]
    added = [column_name(plan, outcome, name) for outcome in plan.outcomes for name in names]
    schema = frame.collect_schema()
    if clash := next((name for name in added if name in schema), None):
        raise ArgumentError(f"The frame already has a column {clash!r}. Rename or drop it first.")
    if len(set(added)) < len(added):
        raise ArgumentError(
            f"Two outcomes would both add {max(added, key=added.count)!r}. Give one an alias."
        )
    for name in _columns_read(plan, diagnostics):
        if name not in schema:
            is_outcome = any(name == outcome.name for outcome in plan.outcomes)
            hint = " For rows without the outcome, use predict()." * is_outcome
            raise ArgumentError(f"The frame lacks the column {name!r}. {near_match(name, schema)}{hint}")
    return added


def _columns_read(plan: Plan, diagnostics: bool) -> list[str]:
    slots = [*(slot for key in plan.model_keys() for slot in key), *(y.slot for y in plan.outcomes)]
    if diagnostics:
        slots += [column.slot for column in [*plan.required_keys(), plan.weights] if column]
    slots += [number.input.slot for number in [*plan.bases, *plan.numbers]]
    return [name for expr in plan.inputs.exprs(slots) for name in expr.meta.root_names()]
