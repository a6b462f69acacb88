"""Fama-MacBeth regressions, as a typed function. `frame.fwl` has the same one."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any, Required, TypedDict, Unpack, overload

import polars as pl

from polars_fwl.api.data import Data, Deferred, Eager, as_polars, is_eager
from polars_fwl.api.plans import plan_ols
from polars_fwl.errors import ArgumentError
from polars_fwl.spec import arguments
from polars_fwl.spec.arguments import Column, Columns
from polars_fwl.spec.calls import USE_A_LIST, explain_extra_arguments
from polars_fwl.spec.compressed import Compressed
from polars_fwl.spec.inputs import Input, Inputs, require_time
from polars_fwl.spec.partitioned import Partitioned
from polars_fwl.spec.terms import Terms

if TYPE_CHECKING:
    from polars_fwl.results.fama_macbeth import FamaMacBeth, LazyFamaMacBeth


class FamaMacBethOptions(TypedDict, total=False):
    """The keywords of `fama_macbeth`."""

    time: Required[Column]
    lags: int
    absorb: Terms
    group_by: Columns | None
    weights: Column | None
    intercept: bool
    conf_level: float


@overload
def fama_macbeth(
    frame: Eager, y: Columns, x: Terms = (), **options: Unpack[FamaMacBethOptions]
) -> FamaMacBeth: ...
@overload
def fama_macbeth(
    frame: Deferred, y: Columns, x: Terms = (), **options: Unpack[FamaMacBethOptions]
) -> LazyFamaMacBeth: ...
@explain_extra_arguments(USE_A_LIST)
def fama_macbeth(
    frame: Eager | Deferred,
    y: Columns,
    x: Terms = (),
    *,
    time: Column,
    lags: int = 0,
    absorb: Terms = (),
    group_by: Columns | None = None,
    weights: Column | None = None,
    intercept: bool = True,
    conf_level: float = 0.95,
) -> FamaMacBeth | LazyFamaMacBeth:
    """Fit one cross-section for each period, and test the means of the coefficients.

    Periods count equally. One that cannot estimate a term which others can is left out.

    Args:
        frame: As in `ols`. Lazy input gives a `LazyFamaMacBeth`, which streams.
        y: The outcomes, each with its own sample.
        x: Regressors. Expressions are evaluated within each period, so compute lags beforehand.
        time: The column whose distinct values are the periods.
        lags: The Newey-West lags of the errors, counted in periods used.
        absorb: Terms to fit within each period without reporting, such as industry effects.
        group_by: Columns whose groups are each averaged alone.
        weights: Non-negative weights of the rows within a period.
        intercept: Whether to fit a constant.
        conf_level: The coverage of the confidence intervals.

    Examples:
        >>> frame = pl.DataFrame({"t": [1, 1, 1, 2, 2, 2], "x": [0, 1, 2] * 2, "y": [0, 2, 2, 1, 3, 7]})
        >>> frame.fwl.fama_macbeth("y", "x", time="t").tidy()["estimate"].round(3).to_list()
        [0.5, 2.0]
    """
    from polars_fwl.results.fama_macbeth import LazyFamaMacBeth, is_period, run_fama_macbeth

    data, keys = as_polars(frame), arguments.columns(group_by, "group_by")
    lags, inputs = arguments.whole_number(lags, "lags", 0), Inputs(data.collect_schema())
    period = inputs.one(arguments.column(time, "time"), "time")
    _check_keys(inputs.resolve(keys, "group_by"), period, lags)
    # Rows of no period could add a level to a factor. They stay only if the other rows' keys depend on them.
    if not inputs.not_row_wise:
        data = _filtered(data, is_period(inputs.expr(period.slot), period.dtype))
    plan, open_reader = plan_ols(
        data,
        y,
        x,
        absorb=absorb,
        group_by=[*keys, time],
        weights=weights,
        intercept=intercept,
        conf_level=conf_level,
    )
    if is_eager(data):
        return run_fama_macbeth(plan, open_reader(), lags)
    return LazyFamaMacBeth(plan, lambda: run_fama_macbeth(plan, open_reader(), lags))


def _check_keys(groups: list[Input], period: Input, lags: int) -> None:
    if lags:  # Without lags the order of the periods does not matter, so any label will do.
        require_time(period)
    if period in groups:
        raise ArgumentError(f"{period.label!r} is both the time and a group key. Remove it from group_by.")
    if "used" in [key.name for key in [*groups, period]]:
        raise ArgumentError("The key 'used' has the name of a column of periods(). Give it an alias.")


def _filtered(data: Data, keep: pl.Expr) -> Data:
    if isinstance(data, Compressed):  # A time that is no key is refused later, by name.
        is_of_keys = set(keep.meta.root_names()).isdisjoint(data.layout.columns)
        return Compressed[Any](_filtered_rows(data.frame, keep)) if is_of_keys else data
    return _filtered_rows(data, keep)


def _filtered_rows(
    data: pl.DataFrame | pl.LazyFrame | Partitioned, keep: pl.Expr
) -> pl.DataFrame | pl.LazyFrame | Partitioned:
    if isinstance(data, Partitioned):
        return Partitioned([part.filter(keep) for part in data.parts], data.executor)
    if isinstance(data, pl.DataFrame) and data.select(keep.all()).item():
        return data
    return data.filter(keep)
