"""Rolling and expanding regressions, as a typed function. `Expr.fwl` has the same one."""

from collections.abc import Mapping
from datetime import timedelta
from typing import TYPE_CHECKING

import polars as pl

from polars_fwl.errors import ArgumentError
from polars_fwl.expr.route import Job, model_expr
from polars_fwl.spec import arguments
from polars_fwl.spec.arguments import Column, Columns
from polars_fwl.spec.inputs import Input
from polars_fwl.spec.model import build_model
from polars_fwl.spec.plan import Plan
from polars_fwl.spec.spans import Span
from polars_fwl.spec.terms import INTERCEPT

if TYPE_CHECKING:
    from polars_fwl.sources.memory import MemoryReader


def rolling_ols(
    y: Column,
    /,
    *x: Columns,
    window: int | str | timedelta | None,
    time: Column | None = None,
    min_samples: int | None = None,
    intercept: bool = True,
    group_by: Columns | None = None,
    weights: Column | None = None,
) -> pl.Expr:
    """Fit least squares on the window that ends at each row.

    The result is a struct of `estimate` and `std_error` (each a struct by term), the row's own
    `residual`, `r_squared` and `n_obs`. The numbers are those of `ols` on the window's rows. To use
    several fields, give the struct a column first: Polars may otherwise compute it once for each.

    Args:
        y: A name, an expression, or a selector for several columns.
        *x: Numeric or Boolean regressors: names, expressions and selectors.
        window: A number of rows, which counts missing ones; a duration such as `"60mo"`, or `"12i"`
            on an integer time, for the rows in `(time - window, time]`; or None for all rows so far.
        time: The column that orders the rows. Results return in the frame's own order.
        min_samples: With fewer usable rows, all but `n_obs` is null. A duration requires it. The
            default is a full window of rows, or for `window=None` the number of coefficients.
        intercept: Whether to fit a constant.
        group_by: Columns whose groups are each a series of their own, as with `.over`.
        weights: Non-negative weights.

    Examples:
        >>> frame = pl.DataFrame({"x": [1, 2, 3, 4], "y": [1, 3, 2, 6]})
        >>> fit = pl.col("y").fwl.rolling_ols("x", window=3)
        >>> frame.select(fit.struct["estimate"].struct["x"].round(3))["x"].to_list()
        [None, None, 0.5, 1.5]
    """
    model = build_model(arguments.column(y, "y"), x, group_by=group_by, weights=weights, intercept=intercept)
    for term in model.regressors:
        if not isinstance(term, str | pl.Expr):
            raise ArgumentError(
                f"rolling_ols takes columns and expressions in x, not {type(term).__name__} terms. "
                "Write each regressor as an expression, or add dummies with to_dummies."
            )
    span = Span.parse(window, min_samples, time is not None)
    extras = {} if time is None else {"time": arguments.column(time, "time")}

    def run(reader: "MemoryReader", inputs: Mapping[str, Input]) -> pl.Series:
        from polars_fwl.pipeline.rolling import roll_frame

        return roll_frame(reader, span, _term_names(reader.plan), inputs.get("time")).to_struct()

    return model_expr(model, Job(_result_dtype, run, extras, follows_order=True, name="rolling_ols"))


def _term_names(plan: Plan) -> list[str]:
    if plan.factors:
        raise ArgumentError(
            f"{plan.factors[0].label!r} is {plan.factors[0].dtype}, but rolling_ols takes no factors, since "
            "its fields must be known before the data is read. Parse it, or add dummies with to_dummies."
        )
    labels = [term.label for term in plan.regressors]
    if INTERCEPT in labels:
        raise ArgumentError(f"Two terms are both named {INTERCEPT!r}. Remove one, or give it an alias.")
    return [INTERCEPT, *labels] if plan.intercept else labels


def _result_dtype(plan: Plan) -> pl.DataType:
    by_term = pl.Struct(dict.fromkeys(_term_names(plan), pl.Float64))
    numbers = {"residual": pl.Float64, "r_squared": pl.Float64, "n_obs": pl.Int64}
    return pl.Struct({"estimate": by_term, "std_error": by_term, **numbers})
