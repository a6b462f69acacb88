"""The covariances that `vcov` and `cluster` take. Each names its method, and the keys that it needs."""

from dataclasses import dataclass, field
from datetime import timedelta
from typing import Any, Literal, cast, get_args

import polars as pl

from polars_fwl.errors import ArgumentError
from polars_fwl.spec import arguments, terms, times
from polars_fwl.spec.arguments import Column, Columns
from polars_fwl.spec.inputs import Input, Inputs, require_key, require_time
from polars_fwl.spec.terms import Interaction

Named = Literal["iid", "HC0", "HC1", "HC2", "HC3"]


@dataclass(frozen=True)
class CovariancePlan:
    """A covariance bound to a schema."""

    method: str  # The module of `inference.covariances` that computes it.
    label: str
    keys: list[list[Input]] = field(default_factory=list)  # The columns of each key to sum scores by.
    options: dict[str, Any] = field(default_factory=dict)  # The method's keywords.
    steps: Input | None = None  # A key column that numbers periods, if the method needs those numbers.


@dataclass(frozen=True, eq=False, init=False)
class Cluster:
    """Errors clustered by one to three keys.

    Args:
        *keys: Names, expressions, or `interact` for one key made of several columns.
        correction: With several keys, `"min"` corrects every component by the smallest number of
            clusters, as fixest does, and `"each"` by its own, as R's sandwich does.
    """

    keys: tuple[Column | Interaction, ...]
    correction: Literal["min", "each"]

    def __init__(self, *keys: Columns | Interaction, correction: Literal["min", "each"] = "min") -> None:
        flat = [
            k if isinstance(k, Interaction) else arguments.column(k, "cluster")
            for k in arguments.listed(keys)
        ]
        object.__setattr__(self, "keys", tuple(flat))
        object.__setattr__(self, "correction", arguments.choice(correction, "correction", ("min", "each")))
        _check_ways(len(flat))

    def bind(self, inputs: Inputs) -> CovariancePlan:
        given = [key for term in self.keys for key in inputs.keys(term, "cluster")]
        keys = list({frozenset(key): key for key in given}.values())
        _check_ways(len(keys))
        shown = [":".join(column.label for column in key) for key in keys]
        corrects_each = self.correction == "each"
        if corrects_each and len(keys) > 1:
            shown.append("correction=each")
        return CovariancePlan(
            "clustered", f"cluster({', '.join(shown)})", keys, {"corrects_each": corrects_each}
        )


def _check_ways(count: int) -> None:
    if not 1 <= count <= 3:
        raise ArgumentError(f"Errors can be clustered by one to three keys, not {count}.")


@dataclass(frozen=True, eq=False)
class NeweyWest:
    """Errors that allow correlation over nearby periods, within one series or within each unit.

    Args:
        time: A number or a temporal column. No two rows of a unit may share a period.
        lags: How many periods apart rows may be correlated. Weights fall linearly (Bartlett).
        unit: The columns that identify a series in a panel.
        every: The length of a period. By default each distinct time in the sample is one.
    """

    time: Column
    lags: int
    unit: Columns | None = None
    every: float | str | timedelta | None = None

    def __post_init__(self) -> None:
        _check_lags(self)
        object.__setattr__(self, "unit", arguments.columns(self.unit, "unit"))

    def bind(self, inputs: Inputs) -> CovariancePlan:
        unit = [require_key(key) for key in inputs.resolve(arguments.listed(self.unit), "unit")]
        return _bind_lags(self, inputs, unit, one_row_per_period=True)


@dataclass(frozen=True, eq=False)
class DriscollKraay:
    """Errors that allow any correlation across units, and over nearby periods.

    Args:
        time: A number or a temporal column.
        lags: How many periods apart rows may be correlated. Weights fall linearly (Bartlett).
        every: The length of a period. By default each distinct time in the sample is one.
    """

    time: Column
    lags: int
    every: float | str | timedelta | None = None

    def __post_init__(self) -> None:
        _check_lags(self)

    def bind(self, inputs: Inputs) -> CovariancePlan:
        return _bind_lags(self, inputs, [], one_row_per_period=False)


def _check_lags(covariance: NeweyWest | DriscollKraay) -> None:
    arguments.column(covariance.time, "time")
    arguments.whole_number(covariance.lags, "lags", 0)
    if covariance.every is not None:
        terms.length(covariance.every, "every")


def _bind_lags(
    covariance: NeweyWest | DriscollKraay, inputs: Inputs, unit: list[Input], one_row_per_period: bool
) -> CovariancePlan:
    time = require_time(inputs.one(covariance.time, "time"))
    shown = [time.label, f"lags={covariance.lags}"]
    if unit:
        shown.append(f"unit={':'.join(column.label for column in unit)}")
    steps = None
    if covariance.every is not None:
        shown.append(f"every={covariance.every}")
        step = times.step_of(inputs.given(time), time.label, time.dtype, covariance.every)
        time = steps = inputs.derive(step, time.label, pl.Int64(), time.name, time.identity)
    return CovariancePlan(
        method="hac",
        label=f"{type(covariance).__name__}({', '.join(shown)})",
        keys=[[time], unit] if unit else [[time]],
        options={"lags": int(covariance.lags), "one_row_per_period": one_row_per_period},
        steps=steps,
    )


Vcov = Named | Cluster | NeweyWest | DriscollKraay


def bind_covariance(vcov: Vcov, inputs: Inputs) -> CovariancePlan:
    if not isinstance(vcov, str):
        return vcov.bind(inputs)
    if vcov == "iid":
        return CovariancePlan("iid", vcov)
    return CovariancePlan("heteroskedastic", vcov, options={"kind": vcov})


def covariance(vcov: Any, cluster: Any) -> Vcov:
    if cluster is not None:
        if not (isinstance(vcov, str) and vcov == "iid"):
            raise ArgumentError(
                "cluster= chooses the covariance, so it cannot stand beside vcov=. Give one of them."
            )
        return cluster if isinstance(cluster, Cluster) else Cluster(cluster)
    if isinstance(vcov, Cluster | NeweyWest | DriscollKraay):
        return vcov
    if not isinstance(vcov, str):
        raise ArgumentError(
            f"vcov takes a name, fwl.Cluster, fwl.NeweyWest or fwl.DriscollKraay, not {vcov!r}."
        )
    if vcov.lower().startswith(("cluster", "crv")):
        raise ArgumentError(f'vcov cannot be {vcov!r}. Name the key instead, as in cluster="firm".')
    if vcov.lower() in ("robust", "hetero"):
        raise ArgumentError(f'vcov cannot be {vcov!r}. What Stata and fixest mean by that is "HC1".')
    arguments.choice(vcov, "vcov", get_args(Named))
    return cast("Named", vcov)
