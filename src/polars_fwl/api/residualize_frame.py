"""The residuals of several columns, as a typed function. `frame.fwl.residualize` is the same."""

import polars as pl

from polars_fwl.errors import ArgumentError
from polars_fwl.spec.arguments import Column, Columns
from polars_fwl.spec.binding import without_selectors
from polars_fwl.spec.calls import USE_A_LIST, check_frame, explain_extra_arguments
from polars_fwl.spec.model import build_model, residual_output
from polars_fwl.spec.plan import Plan
from polars_fwl.spec.spans import Past
from polars_fwl.spec.terms import Terms


@explain_extra_arguments(USE_A_LIST)
def residualize_frame[Frame: (pl.DataFrame, pl.LazyFrame)](
    frame: Frame,
    columns: Columns,
    x: Terms = (),
    *,
    absorb: Terms = (),
    suffix: str = "",
    intercept: bool = True,
    group_by: Columns | None = None,
    weights: Column | None = None,
    fit_on: Column | Past | None = None,
    keep_mean: bool = False,
) -> Frame:
    """Replace several columns by their residuals, from one shared sample. A LazyFrame streams.

    A row that is missing in any of them is null in all, as the Frisch-Waugh-Lovell theorem needs.
    On the namespace this is `frame.fwl.residualize`.

    Args:
        frame: A DataFrame or LazyFrame.
        columns: The columns to transform.
        x: Regressors. This and the later arguments are those of the expression `residualize`.
        absorb: Effects, trends, seasons and Fourier terms.
        suffix: If given, the results are added under the columns' names with this appended.
        intercept: Whether to fit a constant.
        group_by: Columns whose groups are each fitted alone.
        weights: Non-negative weights.
        fit_on: The rows to fit on, or `fwl.Past(...)`. With that, a lazy query holds the inputs in memory.
        keep_mean: Whether to add the group's mean back.
    """
    from polars_fwl.pipeline.transform import transform_frame, transform_scan
    from polars_fwl.sources.memory import MemoryReader

    check_frame(frame, "residualize")
    if not isinstance(suffix, str):
        raise ArgumentError(f"suffix must be text, not {suffix!r}.")
    rows = None if isinstance(fit_on, Past) else fit_on
    model = build_model(
        columns, x, absorb=absorb, group_by=group_by, weights=weights, fit_on=rows, intercept=intercept
    )
    schema = frame.collect_schema()
    if isinstance(fit_on, Past) and fit_on.time is not None:
        model = without_selectors(model, schema, [fit_on.time])
    plan = Plan(model, schema, is_transform=True)
    names = [outcome.name + suffix for outcome in plan.outcomes]
    if not names:
        raise ArgumentError("columns is empty. Name at least one column to transform.")
    for name in names:
        if names.count(name) > 1 or (suffix and name in plan.inputs.schema):
            raise ArgumentError(
                f"The result would have two columns named {name!r}. Use another suffix or an alias."
            )
    output = residual_output(keep_mean)
    if isinstance(fit_on, Past):
        from polars_fwl.pipeline.past import with_columns_by_past

        return with_columns_by_past(frame, plan, fit_on, output, names)
    if isinstance(frame, pl.LazyFrame):
        return transform_scan(frame, plan, output, names)
    return frame.with_columns(transform_frame(MemoryReader(frame, plan), output, names))
