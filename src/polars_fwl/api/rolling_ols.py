"""Rolling and expanding regressions, as a typed function. `Expr.fwl` has the same one."""

from __future__ import annotations

from collections.abc import Mapping
from datetime import timedelta
from types import EllipsisType
from typing import TYPE_CHECKING, Literal

import polars as pl

from polars_fwl.errors import ArgumentError
from polars_fwl.expr.route import Job, model_expr
from polars_fwl.spec import arguments
from polars_fwl.spec.arguments import Column, Columns
from polars_fwl.spec.inputs import Input
from polars_fwl.spec.model import build_model
from polars_fwl.spec.plan import Plan
from polars_fwl.spec.spans import Span
from polars_fwl.spec.terms import Terms

if TYPE_CHECKING:
    from polars_fwl.pipeline.rolling import RollingModel
    from polars_fwl.sources.memory import MemoryReader

FIELDS = ("estimate", "std_error", "residual", "r_squared", "n_obs", "fitted", "sigma")


def rolling_ols(
    y: Column,
    /,
    *x: Terms,
    window: int | str | timedelta | EllipsisType | None = ...,
    time: Column | None = None,
    closed: Literal["right", "left"] = "right",
    half_life: float | str | timedelta | None = None,
    min_samples: int | None = None,
    intercept: bool = True,
    group_by: Columns | None = None,
    weights: Column | None = None,
) -> pl.Expr:
    """Fit least squares on each row's window.

    The result is a struct of `estimate` and `std_error` (each a struct by term), then `residual`,
    `r_squared`, `n_obs`, `fitted` and `sigma`. The residual and the fitted value are the row's own, and
    the rest are those of `ols` on the window's rows. A field that is taken straight from the call is
    computed alone. To use several, give the struct a column first, or Polars fits once for each.

    Args:
        y: A name, an expression, or a selector for several columns.
        *x: Numbers, Booleans, Enums, trends, seasons and Fourier terms.
        window: A number of rows, which counts missing ones; a duration such as `"60mo"`, or `"12i"`
            on an integer time; or None for all rows so far. It may be left out if there is a `half_life`.
        time: The column that orders the rows. Results return in the frame's own order.
        closed: With `"right"` a window ends with its row, as `(time - window, time]` does. With `"left"`
            it holds only strictly earlier rows, as `[time - window, time)` does, so `fitted` is a forecast.
        half_life: The age at which a row's weight is halved: a number of rows, or a duration.
        min_samples: With fewer usable rows, all but `n_obs` is null. The default is a full window of
            rows, and otherwise the number of coefficients.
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
    if window is ...:
        if half_life is None:
            raise ArgumentError(
                "rolling_ols needs window= or half_life=. For all rows so far, give window=None."
            )
        window = None
    span = Span.parse(window, half_life, min_samples, has_time=time is not None, closed=closed)
    extras = {} if time is None else {"time": arguments.column(time, "time")}

    return model_expr(model, _job(span, extras, FIELDS))


def _job(span: Span, extras: Mapping[str, Column], fields: tuple[str, ...]) -> Job:
    def bind(plan: Plan) -> RollingModel:
        from polars_fwl.pipeline.rolling import RollingModel

        return RollingModel(plan, span, fields)

    def run(reader: MemoryReader, inputs: Mapping[str, Input]) -> pl.Series:
        return bind(reader.plan).fit(reader.frame, inputs.get("time"))

    def for_field(name: str) -> Job | None:
        return _job(span, extras, (name,)) if name in fields else None

    return Job(
        lambda plan: bind(plan).dtype,
        run,
        extras,
        follows_order=True,
        name="rolling_ols",
        for_field=for_field,
    )
