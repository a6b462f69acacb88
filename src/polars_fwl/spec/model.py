"""A model as it was asked for, before any schema is known."""

import numbers
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, Literal

import polars as pl

from polars_fwl.errors import ArgumentError
from polars_fwl.spec import arguments, covariances, terms
from polars_fwl.spec.arguments import Column
from polars_fwl.spec.covariances import NeweyWest, Vcov
from polars_fwl.spec.inputs import Input
from polars_fwl.spec.terms import Term


@dataclass(frozen=True, eq=False)
class Model:
    outcomes: tuple[Column, ...]
    regressors: tuple[Term, ...] = ()
    absorbed: tuple[Term, ...] = ()
    group_by: tuple[Column, ...] = ()
    weights: Column | None = None
    fit_on: Column | None = None
    intercept: bool = True
    frequency: bool = False
    covariance: Vcov = "iid"
    drop_singletons: bool = False
    conf_level: float = 0.95
    endogenous: tuple[Term, ...] = ()
    instruments: tuple[Term, ...] = ()
    # The text of each expression that came from a formula, by which it can be saved.
    formula_texts: tuple[tuple[pl.Expr, str], ...] = ()
    # In a loaded model, the columns that stand for any other expressions.
    saved_expressions: Mapping[str, Input] = field(default_factory=dict)


def residual_output(keep_mean: Any) -> Literal["residual", "residual and mean"]:
    return "residual and mean" if arguments.flag(keep_mean, "keep_mean") else "residual"


def build_model(
    y: Any,
    x: Any = (),
    *,
    absorb: Any = (),
    group_by: Any = None,
    weights: Any = None,
    fit_on: Any = None,
    intercept: Any = True,
    weights_type: Any = "analytic",
    vcov: Any = "iid",
    cluster: Any = None,
    drop_singletons: Any = False,
    conf_level: Any = 0.95,
    endogenous: Any = (),
    instruments: Any = (),
    formula_texts: Any = (),
) -> Model:
    """Check arguments as users give them."""
    if not isinstance(conf_level, numbers.Real) or not 0 < float(conf_level) < 1:
        raise ArgumentError(f"conf_level must lie between 0 and 1, as 0.95 does, not {conf_level!r}.")
    model = Model(
        arguments.columns(y, "y"),
        terms.terms(x, "x"),
        terms.terms(absorb, "absorb"),
        arguments.columns(group_by, "group_by"),
        None if weights is None else arguments.column(weights, "weights"),
        None if fit_on is None else arguments.column(fit_on, "fit_on"),
        arguments.flag(intercept, "intercept"),
        arguments.choice(weights_type, "weights_type", ("analytic", "frequency")) == "frequency",
        covariances.covariance(vcov, cluster),
        arguments.flag(drop_singletons, "drop_singletons"),
        float(conf_level),
        terms.terms(endogenous, "endogenous"),
        terms.terms(instruments, "instruments"),
        formula_texts,
    )
    if not (model.intercept or model.regressors or model.absorbed or model.endogenous):
        raise ArgumentError("The model is empty: with intercept=False it needs x or absorb.")
    if model.frequency and weights is None:
        raise ArgumentError('weights_type="frequency" needs weights=.')
    if model.frequency and isinstance(model.covariance, NeweyWest):
        raise ArgumentError(
            "Frequency weights repeat rows, and Newey-West errors allow one row per period. "
            "Use analytic weights or fwl.DriscollKraay."
        )
    return model
