"""Transform each row of a frame by the fit on its past."""

from collections.abc import Sequence
from typing import Any

import polars as pl

from polars_fwl.design.keys import Coder
from polars_fwl.design.timeline import build_timeline
from polars_fwl.design.window_columns import columns_of_transform
from polars_fwl.design.window_problem import design_windows
from polars_fwl.errors import warn
from polars_fwl.estimation.residuals import INFINITIES, OUT_OF_RANGE, Output
from polars_fwl.estimation.windows import fit_windows
from polars_fwl.kernels.window_rows import FITTED, RESIDUAL, Asked
from polars_fwl.spec.inputs import Input, broadcast
from polars_fwl.spec.labels import numbered
from polars_fwl.spec.plan import Plan
from polars_fwl.spec.spans import Past, Span


def transform_by_past(
    frame: pl.DataFrame, plan: Plan, time: Input | None, span: Span, output: Output, keep_trend: bool = False
) -> list[pl.Series]:
    """One result for each outcome. The frame holds the plan's computed columns."""
    if not frame.height:
        return [pl.Series(dtype=pl.Float64) for _ in plan.outcomes]
    coder = Coder(frame)
    timeline = build_timeline(coder, plan.group_slots, time, span)
    design = design_windows(frame, plan, columns_of_transform(plan, coder, timeline.lineup), timeline)
    asked = Asked(rows=True, only_seasons=keep_trend, squares=False, estimates=False, errors=False)
    min_samples = span.min_samples or 1

    results = []
    out_of_range = False
    for i in range(len(plan.outcomes)):
        problem = design.problem.for_outcome(i)
        fits = fit_windows(problem, asked, [FITTED if output == "fitted" else RESIDUAL], min_samples)
        values = fits.fields[0]
        if output == "residual and mean" and not keep_trend:
            values += fit_windows(problem.only_mean(), asked, [FITTED], min_samples).fields[0]
        results.append(pl.Series(values, nan_to_null=True))
        out_of_range |= fits.out_of_range
    warn_of_bad_values(design.has_infinity, out_of_range)
    return results


def with_columns_by_past[Frame: (pl.DataFrame, pl.LazyFrame)](
    frame: Frame, plan: Plan, past: Past, output: Output, names: list[str]
) -> Frame:
    """The frame with the named columns replaced or added. A lazy query holds the model's inputs in memory."""
    time = None if past.time is None else plan.inputs.one(past.time, "time")
    if time is not None:
        past.span.check_time(time)
    keys: list[Input] = [key for term in plan.absorbed for key in term.keys]
    numbers: list[Input] = [number.input for number in [*plan.numbers, *plan.bases]]
    read = [*plan.outcomes, *plan.groups, *plan.factors, *keys, *numbers, plan.weights, time]
    slots = list(dict.fromkeys(column.slot for column in read if column is not None))
    fields = [str(place) for place in range(len(names))]  # Polars could read a user's name as a pattern.

    def transform(columns: Sequence[pl.Series], **_: Any) -> pl.Series:
        inputs = pl.DataFrame(dict(zip(slots, broadcast(columns), strict=True)))
        results = transform_by_past(inputs, plan, time, past.span, output)
        return pl.DataFrame(dict(zip(fields, results, strict=True))).to_struct()

    results = pl.map_batches(
        plan.inputs.exprs(slots), transform, pl.Struct(dict.fromkeys(fields, pl.Float64))
    )
    holder = numbered("results", [*plan.inputs.schema, *names])
    columns = [pl.col(holder).struct[field].alias(name) for field, name in zip(fields, names, strict=True)]
    return frame.with_columns(results.alias(holder)).with_columns(columns).drop(holder)


def warn_of_bad_values(has_infinity: bool, out_of_range: bool) -> None:
    notices = [
        text for text, applies in ((INFINITIES, has_infinity), (OUT_OF_RANGE, out_of_range)) if applies
    ]
    if notices:
        warn(" ".join(notices))
