"""Variance inflation factors, as a typed function. `frame.fwl.vif` is the same."""

from typing import TypedDict, Unpack, overload

import polars as pl

from polars_fwl.api.data import Deferred, Eager, as_polars, is_eager
from polars_fwl.api.plans import plan_model
from polars_fwl.errors import ArgumentError
from polars_fwl.spec.arguments import Column, Columns
from polars_fwl.spec.calls import USE_A_LIST, explain_extra_arguments
from polars_fwl.spec.model import build_model
from polars_fwl.spec.terms import Terms


class VifOptions(TypedDict, total=False):
    """The keywords of `vif`."""

    absorb: Terms
    group_by: Columns | None
    weights: Column | None


@overload
def vif(frame: Eager, x: Terms, **options: Unpack[VifOptions]) -> pl.DataFrame: ...
@overload
def vif(frame: Deferred, x: Terms, **options: Unpack[VifOptions]) -> pl.LazyFrame: ...
@explain_extra_arguments(USE_A_LIST)
def vif(
    frame: Eager | Deferred,
    x: Terms,
    *,
    absorb: Terms = (),
    group_by: Columns | None = None,
    weights: Column | None = None,
) -> pl.DataFrame | pl.LazyFrame:
    """Variance inflation factors, with no outcome: one row for each regressor or whole factor.

    `vif` counts collinearity with the absorbed terms too, and `vif_within` only that among the
    regressors once those are removed. The arguments, and the sample, are those of `ols`.

    Examples:
        >>> frame = pl.DataFrame({"a": [1, 2, 3, 4], "b": [1, 3, 2, 4]})
        >>> frame.fwl.vif(["a", "b"])["vif"].round(3).to_list()
        [2.778, 2.778]
    """
    from polars_fwl.results import schemas
    from polars_fwl.results.deferred import lazy_table
    from polars_fwl.results.fit import run_vif

    data = as_polars(frame)
    plan, open_reader = plan_model(
        data, build_model((), x, absorb=absorb, group_by=group_by, weights=weights, drop_singletons=True)
    )
    if not plan.regressors:
        raise ArgumentError("x is empty. Name at least one regressor.")
    if is_eager(data):
        return run_vif(plan, open_reader())
    return lazy_table(plan, lambda: run_vif(plan, open_reader()), schemas.REGRESSOR_VIF)
