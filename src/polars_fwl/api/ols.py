"""Least squares on a frame, as a typed function. `frame.fwl.ols` is the same."""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING, Any, Literal, TypedDict, Unpack, overload

import polars as pl

from polars_fwl.api.data import Data, Deferred, Eager, as_polars, is_eager
from polars_fwl.api.plans import plan_ols, recalled
from polars_fwl.spec.arguments import Column, Columns
from polars_fwl.spec.calls import USE_A_LIST, explain_extra_arguments
from polars_fwl.spec.covariances import Cluster, Vcov
from polars_fwl.spec.plan import Plan
from polars_fwl.spec.terms import Interaction, Terms

if TYPE_CHECKING:
    from polars_fwl.results.fit import Fit
    from polars_fwl.results.lazy import LazyFit
    from polars_fwl.sources.reader import Reader


class OlsOptions(TypedDict, total=False):
    """The keywords of `ols`."""

    absorb: Terms
    group_by: Columns | None
    weights: Column | None
    weights_type: Literal["analytic", "frequency"]
    intercept: bool
    vcov: Vcov
    cluster: Columns | Interaction | Cluster | None
    drop_singletons: bool
    conf_level: float


@overload
def ols(frame: Eager, y: Columns, x: Terms = (), **options: Unpack[OlsOptions]) -> Fit: ...
@overload
def ols(frame: Deferred, y: Columns, x: Terms = (), **options: Unpack[OlsOptions]) -> LazyFit: ...
@explain_extra_arguments(USE_A_LIST)
def ols(
    frame: Eager | Deferred,
    y: Columns,
    x: Terms = (),
    *,
    absorb: Terms = (),
    group_by: Columns | None = None,
    weights: Column | None = None,
    weights_type: Literal["analytic", "frequency"] = "analytic",
    intercept: bool = True,
    vcov: Vcov = "iid",
    cluster: Columns | Interaction | Cluster | None = None,
    drop_singletons: bool = True,
    conf_level: float = 0.95,
) -> Fit | LazyFit:
    """Fit least squares, with any absorbed terms, for each group and outcome.

    Args:
        frame: A DataFrame or pyarrow Table gives a `Fit`. A LazyFrame, pyarrow Dataset or
            `Partitioned` gives a `LazyFit`, which streams. `Compressed` is as its frame is.
        y: The outcomes, each with its own sample; or a formula such as `"y ~ a + b | firm"`.
        x: Regressors: names, expressions, selectors and terms. Text columns are factors.
        absorb: Effects, trends, seasons and Fourier terms to fit without reporting.
        group_by: Columns whose groups are each fitted alone.
        weights: Non-negative weights. A row of weight zero is not an observation.
        weights_type: `"analytic"` for inverse variances, or `"frequency"` for repeated rows.
        intercept: Whether to fit a constant. Absorbed terms always hold one.
        vcov: `"iid"`, `"HC0"` to `"HC3"`, `Cluster`, `WildBootstrap`, `NeweyWest` or `DriscollKraay`.
        cluster: One to three keys; short for `vcov=Cluster(...)`.
        drop_singletons: Whether to leave out rows that are alone in a level of an effect.
        conf_level: The coverage of the confidence intervals.

    Examples:
        >>> frame = pl.DataFrame({"x": [1, 2, 3, 4], "y": [1, 3, 2, 4]})
        >>> frame.fwl.ols("y", "x").tidy()["estimate"].round(3).to_list()
        [0.5, 0.8]
    """
    data = as_polars(frame)
    given: dict[str, Any] = {
        "y": y,
        "x": x,
        "absorb": absorb,
        "group_by": group_by,
        "weights": weights,
        "weights_type": weights_type,
        "intercept": intercept,
        "vcov": vcov,
        "cluster": cluster,
        "drop_singletons": drop_singletons,
        "conf_level": conf_level,
    }
    if not isinstance(data, pl.DataFrame):
        return fit_now_or_later(data, *plan_ols(data, **given))
    from polars_fwl.results.fit import run_fit
    from polars_fwl.sources.memory import MemoryReader

    plan = recalled(given, data.schema, lambda: plan_ols(data, **given)[0])
    return run_fit(plan, MemoryReader(data, plan))


def fit_now_or_later(data: Data, plan: Plan, open_reader: Callable[[], Reader]) -> Fit | LazyFit:
    from polars_fwl.results.fit import run_fit
    from polars_fwl.results.lazy import LazyFit

    if is_eager(data):
        return run_fit(plan, open_reader())
    return LazyFit(plan, lambda: run_fit(plan, open_reader()))
