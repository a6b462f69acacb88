"""Regression inside Polars. Importing this package registers the `fwl` namespace."""

import importlib
from typing import TYPE_CHECKING, Any

from polars_fwl.api import namespace as _namespace
from polars_fwl.api.compress import compress
from polars_fwl.api.fama_macbeth import fama_macbeth
from polars_fwl.api.iv import iv
from polars_fwl.api.load import load
from polars_fwl.api.ols import ols
from polars_fwl.api.ols_expr import ols_expr
from polars_fwl.api.precompile import precompile
from polars_fwl.api.residualize_frame import residualize_frame
from polars_fwl.api.rolling_ols import rolling_ols
from polars_fwl.api.transforms import demean, deseasonalize, detrend, project, residualize
from polars_fwl.api.vif import vif
from polars_fwl.config import Config
from polars_fwl.errors import (
    ArgumentError,
    ConvergenceError,
    DataError,
    FwlError,
    FwlWarning,
    LimitError,
    MissingExtraError,
    SourceChangedError,
)
from polars_fwl.expr.lag import lag
from polars_fwl.report.markup import Markup
from polars_fwl.report.table import Table, table
from polars_fwl.spec.compressed import Compressed
from polars_fwl.spec.covariances import Cluster, DriscollKraay, NeweyWest, WildBootstrap
from polars_fwl.spec.partitioned import Partitioned
from polars_fwl.spec.spans import Past
from polars_fwl.spec.terms import event_time, factor, fourier, interact, season, trend
from polars_fwl.version import __version__ as __version__

if TYPE_CHECKING:
    from polars_fwl import plot
    from polars_fwl.results.fama_macbeth import FamaMacBeth, LazyFamaMacBeth
    from polars_fwl.results.fit import Fit
    from polars_fwl.results.lazy import LazyFit

__all__ = [
    "ArgumentError",
    "Cluster",
    "Compressed",
    "Config",
    "ConvergenceError",
    "DataError",
    "DriscollKraay",
    "FamaMacBeth",
    "Fit",
    "FwlError",
    "FwlWarning",
    "LazyFamaMacBeth",
    "LazyFit",
    "LimitError",
    "Markup",
    "MissingExtraError",
    "NeweyWest",
    "Partitioned",
    "Past",
    "SourceChangedError",
    "Table",
    "WildBootstrap",
    "compress",
    "demean",
    "deseasonalize",
    "detrend",
    "event_time",
    "factor",
    "fama_macbeth",
    "fourier",
    "interact",
    "iv",
    "lag",
    "load",
    "ols",
    "ols_expr",
    "plot",
    "precompile",
    "project",
    "residualize",
    "residualize_frame",
    "rolling_ols",
    "season",
    "table",
    "trend",
    "vif",
]

# These load the compiler, so they are imported on first use.
_HEAVY = {
    "Fit": "results.fit",
    "LazyFit": "results.lazy",
    "FamaMacBeth": "results.fama_macbeth",
    "LazyFamaMacBeth": "results.fama_macbeth",
}

if not TYPE_CHECKING:

    def __getattr__(name: str) -> Any:
        if name == "plot":
            return importlib.import_module(f"{__name__}.plot")
        if name not in _HEAVY:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        return getattr(importlib.import_module(f"{__name__}.{_HEAVY[name]}"), name)


def __dir__() -> list[str]:
    return [*__all__, "__version__"]


_namespace.register()
