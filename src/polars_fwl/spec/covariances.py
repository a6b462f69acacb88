"""The covariances that `vcov` and `cluster` take."""

from dataclasses import dataclass
from datetime import timedelta
from typing import Any, Literal, cast, get_args

from polars_fwl.errors import ArgumentError
from polars_fwl.spec import arguments, terms
from polars_fwl.spec.arguments import Column, Columns
from polars_fwl.spec.terms import Interaction

Named = Literal["iid", "HC0", "HC1", "HC2", "HC3"]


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
        check_ways(len(flat))


def check_ways(count: int) -> None:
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


def _check_lags(covariance: NeweyWest | DriscollKraay) -> None:
    arguments.column(covariance.time, "time")
    arguments.whole_number(covariance.lags, "lags", 0)
    if covariance.every is not None:
        terms.length(covariance.every, "every")


Covariance = Named | Cluster | NeweyWest | DriscollKraay


def covariance(vcov: Any, cluster: Any) -> Covariance:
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
