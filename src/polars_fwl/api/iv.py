"""Two-stage least squares, as a typed function. `frame.fwl.iv` is the same."""

from __future__ import annotations

from typing import TYPE_CHECKING, Literal, Unpack, overload

from polars_fwl import formula
from polars_fwl.api.data import Deferred, Eager, as_polars
from polars_fwl.api.ols import OlsOptions, fit_now_or_later
from polars_fwl.api.plans import plan_sides
from polars_fwl.errors import ArgumentError
from polars_fwl.spec import arguments
from polars_fwl.spec.arguments import Column, Columns
from polars_fwl.spec.calls import USE_A_LIST, explain_extra_arguments
from polars_fwl.spec.covariances import Cluster, Vcov
from polars_fwl.spec.terms import Interaction, Terms

if TYPE_CHECKING:
    from polars_fwl.results.fit import Fit
    from polars_fwl.results.lazy import LazyFit


@overload
def iv(
    frame: Eager,
    y: Columns,
    x: Terms = (),
    *,
    endogenous: Terms = (),
    instruments: Terms = (),
    **options: Unpack[OlsOptions],
) -> Fit: ...
@overload
def iv(
    frame: Deferred,
    y: Columns,
    x: Terms = (),
    *,
    endogenous: Terms = (),
    instruments: Terms = (),
    **options: Unpack[OlsOptions],
) -> LazyFit: ...
@explain_extra_arguments(USE_A_LIST)
def iv(
    frame: Eager | Deferred,
    y: Columns,
    x: Terms = (),
    *,
    endogenous: Terms = (),
    instruments: Terms = (),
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
    """Fit two-stage least squares, with any absorbed terms, for each group and outcome.

    The keywords from `absorb` on are those of `ols`. `vcov` cannot be HC2, HC3, CR2, CR3 or the bootstrap.

    Args:
        frame: Anything that `ols` takes.
        y: The outcomes; or a formula such as `"y ~ a + b | firm | price ~ cost"`.
        x: The exogenous regressors, which are their own instruments.
        endogenous: The regressors that may be correlated with the error.
        instruments: What moves those, and is left out of the model: at least one column for each.

    Examples:
        >>> frame = pl.DataFrame({"z": [0, 0, 1, 1], "d": [0, 1, 2, 3], "y": [1, 0, 4, 5]})
        >>> frame.fwl.iv("y", endogenous="d", instruments="z").tidy()["estimate"].round(3).to_list()
        [-0.5, 2.0]
    """
    data = as_polars(frame)
    sides = formula.expand(
        formula.Sides(y, x, absorb, intercept, endogenous, instruments), data.collect_schema
    )
    if not arguments.listed(sides.endogenous):
        raise ArgumentError(
            "endogenous is empty. Name a regressor there, or end a formula in '| endogenous ~ instruments'. "
            "For a model without instruments, use ols."
        )
    plan, open_reader = plan_sides(
        data,
        sides,
        group_by=group_by,
        weights=weights,
        weights_type=weights_type,
        vcov=vcov,
        cluster=cluster,
        drop_singletons=drop_singletons,
        conf_level=conf_level,
    )
    return fit_now_or_later(data, plan, open_reader)
