"""Regression as an aggregation, as a typed function. It is `Expr.fwl.ols`."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Literal

import polars as pl

from polars_fwl.errors import ArgumentError
from polars_fwl.expr.route import Job, model_expr
from polars_fwl.spec import arguments
from polars_fwl.spec.arguments import Column, Columns
from polars_fwl.spec.covariances import Cluster, Vcov
from polars_fwl.spec.inputs import Input
from polars_fwl.spec.model import build_model
from polars_fwl.spec.plan import Plan
from polars_fwl.spec.terms import Interaction, Terms

if TYPE_CHECKING:
    from polars_fwl.sources.memory import MemoryReader

_BY_TERM = ("estimate", "std_error", "statistic", "p_value", "vif")
_FIELDS = (*_BY_TERM, "r_squared", "r_squared_adj", "sigma", "n_obs", "status")


def ols_expr(
    y: Column,
    *x: Terms,
    absorb: Terms = (),
    group_by: Columns | None = None,
    weights: Column | None = None,
    weights_type: Literal["analytic", "frequency"] = "analytic",
    intercept: bool = True,
    vcov: Vcov = "iid",
    cluster: Columns | Interaction | Cluster | None = None,
    drop_singletons: bool = True,
) -> pl.Expr:
    """Least squares as an aggregation: one struct for each group, with the numbers of `frame.fwl.ols`.

    Its fields are `estimate`, `std_error`, `statistic`, `p_value` and `vif`, each a struct by term,
    and then `r_squared`, `r_squared_adj`, `sigma`, `n_obs` and `status`. What cannot be estimated is null.

    Args:
        y: The outcome, or a selector for a struct for each of several.
        *x: Numbers, Booleans, Enums, trends, seasons, Fourier terms and their interactions. An Enum
            or a season has a field for each of its levels, whether or not a group has rows with it.
        absorb: Effects of any dtype, trends, seasons and Fourier terms to fit without reporting.
        group_by: It means what `.over` does: each row gets its group's struct.
        weights: Non-negative weights. A row of weight zero is not an observation.
        weights_type: `"analytic"` for inverse variances, or `"frequency"` for repeated rows.
        intercept: Whether to fit a constant. Absorbed terms always hold one.
        vcov: Any covariance that the frame's `ols` takes.
        cluster: One to three keys; short for `vcov=Cluster(...)`.
        drop_singletons: Whether to leave out rows that are alone in a level of an effect.

    Examples:
        >>> frame = pl.DataFrame({"x": [1, 2, 3, 4], "y": [1, 3, 2, 4]})
        >>> slope = pl.col("y").fwl.ols("x").struct["estimate"].struct["x"]
        >>> frame.select(slope.round(3)).item()
        0.8
    """
    model = build_model(
        arguments.column(y, "y"),
        x,
        absorb=absorb,
        group_by=group_by,
        weights=weights,
        weights_type=weights_type,
        intercept=intercept,
        vcov=vcov,
        cluster=cluster,
        drop_singletons=drop_singletons,
    )
    if any(isinstance(text, str) and " ~ " in text for text in [*model.outcomes, *model.regressors]):
        raise ArgumentError("The aggregation takes no formula. List its terms, or use the frame's ols.")
    return model_expr(model, replace(_job(_FIELDS), for_field=_job_for_field))


def _job_for_field(name: str) -> Job | None:
    return _job([name]) if name in _FIELDS else None


def _job(fields: Sequence[str]) -> Job:
    def dtype(plan: Plan) -> pl.DataType:
        from polars_fwl.expr.aggregation import fit_dtype

        return fit_dtype(plan, fields)

    def run(reader: MemoryReader, _: Mapping[str, Input]) -> pl.Series:
        from polars_fwl.expr.aggregation import fit_structs

        return fit_structs(reader, fields)

    return Job(dtype, run, is_aggregation=True, name="ols")
