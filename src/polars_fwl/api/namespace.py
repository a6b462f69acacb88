"""The `fwl` namespace. It only forwards to the typed functions."""

import functools
from collections.abc import Callable
from typing import Any

import polars as pl

from polars_fwl.api import transforms
from polars_fwl.api.compress import compress
from polars_fwl.api.fama_macbeth import fama_macbeth
from polars_fwl.api.iv import iv
from polars_fwl.api.ols import ols
from polars_fwl.api.ols_expr import ols_expr
from polars_fwl.api.residualize_frame import residualize_frame
from polars_fwl.api.rolling_ols import rolling_ols
from polars_fwl.api.vif import vif
from polars_fwl.expr.lag import lag


def _forward(function: Callable[..., Any]) -> Callable[..., Any]:
    @functools.wraps(function)
    def method(self: _Namespace, /, *args: Any, **kwargs: Any) -> Any:
        return function(self._owner, *args, **kwargs)

    return method


class _Namespace:
    def __init__(self, owner: Any) -> None:
        self._owner = owner


class ExprNamespace(_Namespace):
    """`Expr.fwl`."""

    demean = _forward(transforms.demean)
    detrend = _forward(transforms.detrend)
    deseasonalize = _forward(transforms.deseasonalize)
    residualize = _forward(transforms.residualize)
    project = _forward(transforms.project)
    rolling_ols = _forward(rolling_ols)
    ols = _forward(ols_expr)
    lag = _forward(lag)


class FrameNamespace(_Namespace):
    """`DataFrame.fwl` and `LazyFrame.fwl`."""

    ols = _forward(ols)
    iv = _forward(iv)
    vif = _forward(vif)
    fama_macbeth = _forward(fama_macbeth)
    compress = _forward(compress)
    residualize = _forward(residualize_frame)


def register() -> None:
    for register_on, owner, namespace in (
        (pl.api.register_expr_namespace, pl.Expr, ExprNamespace),
        (pl.api.register_dataframe_namespace, pl.DataFrame, FrameNamespace),
        (pl.api.register_lazyframe_namespace, pl.LazyFrame, FrameNamespace),
    ):
        register_on("fwl")(namespace)
        # Polars caches a namespace on its owner. That cycle would delay freeing a large frame.
        setattr(owner, "fwl", property(namespace))  # noqa: B010
