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
ClusterKind = Literal["CR1", "CR2", "CR3"]
Distribution = Literal["rademacher", "webb"]


@dataclass(frozen=True)
class CovariancePlan:
    """A covariance bound to a schema."""

    method: str  # The module of `inference.covariances` that computes it.
    label: str
    keys: list[list[Input]] = field(default_factory=list)  # The columns of each key to sum scores by.
    options: dict[str, Any] = field(default_factory=dict)  # The method's keywords.
    steps: Input | None = None  # A key column that numbers periods, if the method needs those numbers.
    # If it rests on the leverage or the refits of least squares: the error to give with instruments.
    refusal_of_instruments: str | None = None


def _for_few_clusters(method: str, label: str, key: list[Input], **options: Any) -> CovariancePlan:
    refusal = (
        f"{label} is not available with instruments. Use cluster=, or apply it to the reduced form: "
        "the ols fit of the outcome on x and the instruments."
    )
    return CovariancePlan(method, label, [key], options, refusal_of_instruments=refusal)


@dataclass(frozen=True, eq=False, init=False)
class Cluster:
    """Errors clustered by one to three keys.

    Args:
        *keys: Names, expressions, or `interact` for one key made of several columns.
        correction: With several keys, `"min"` corrects every component by the smallest number of
            clusters, as fixest does, and `"each"` by its own, as R's sandwich does.
        kind: `"CR1"` is the usual estimator. With few or uneven clusters of one key, prefer `"CR2"`,
            which has less bias and Satterthwaite's degrees of freedom, or `"CR3"`, the jackknife.
        repair: Whether to set the negative eigenvalues of a covariance by several keys to zero.
    """

    keys: tuple[Column | Interaction, ...]
    correction: Literal["min", "each"]
    kind: ClusterKind
    repair: bool

    def __init__(
        self,
        *keys: Columns | Interaction,
        correction: Literal["min", "each"] = "min",
        kind: ClusterKind = "CR1",
        repair: bool = True,
    ) -> None:
        object.__setattr__(self, "keys", _listed_keys(keys))
        object.__setattr__(self, "correction", arguments.choice(correction, "correction", ("min", "each")))
        object.__setattr__(self, "kind", arguments.choice(kind, "kind", get_args(ClusterKind)))
        object.__setattr__(self, "repair", arguments.flag(repair, "repair"))
        _check_ways(len(self.keys))

    def bind(self, inputs: Inputs) -> CovariancePlan:
        keys = _bind_keys(self.keys, inputs)
        if self.kind != "CR1":
            key = _only_key(keys, self.kind)
            method = "bias_reduced" if self.kind == "CR2" else "jackknife"
            return _for_few_clusters(method, f"cluster({_key_label(key)}, kind={self.kind})", key)
        _check_ways(len(keys))
        shown = [_key_label(key) for key in keys]
        corrects_each = self.correction == "each"
        if corrects_each and len(keys) > 1:
            shown.append("correction=each")
        if not self.repair and len(keys) > 1:
            shown.append("repair=False")
        options = {"corrects_each": corrects_each, "repair": self.repair}
        return CovariancePlan("clustered", f"cluster({', '.join(shown)})", keys, options)


@dataclass(frozen=True, eq=False)
class WildBootstrap:
    """Clustered errors, with p-values and intervals from the wild cluster bootstrap under the null.

    Args:
        key: A name, an expression, or `interact` for one key made of several columns.
        draws: How many samples to draw. If there are no more distinct ones, each is used once.
        seed: It fixes the draws, whatever the order of the rows or the number of threads.
        distribution: Of the multipliers. By default Webb's with under 12 clusters, and else Rademacher's.
    """

    key: Column | Interaction
    draws: int = 9999
    seed: int = 0
    distribution: Distribution | None = None

    def __post_init__(self) -> None:
        _listed_keys(self.key)
        arguments.whole_number(self.draws, "draws", 1)
        arguments.whole_number(self.seed, "seed", 0)
        if self.distribution is not None:
            arguments.choice(self.distribution, "distribution", get_args(Distribution))

    def bind(self, inputs: Inputs) -> CovariancePlan:
        key = _only_key(_bind_keys(_listed_keys(self.key), inputs), "The wild bootstrap")
        shown = [_key_label(key), f"draws={self.draws}"]
        if self.distribution:
            shown.append(self.distribution)
        options = {"draws": int(self.draws), "seed": int(self.seed), "distribution": self.distribution}
        return _for_few_clusters("wild_bootstrap", f"WildBootstrap({', '.join(shown)})", key, **options)


def _listed_keys(keys: Any) -> tuple[Column | Interaction, ...]:
    return tuple(
        key if isinstance(key, Interaction) else arguments.column(key, "cluster")
        for key in arguments.listed(keys)
    )


def _bind_keys(keys: tuple[Column | Interaction, ...], inputs: Inputs) -> list[list[Input]]:
    """The columns of each distinct key."""
    given = [key for term in keys for key in inputs.keys(term, "cluster")]
    return list({frozenset(key): key for key in given}.values())


def _key_label(key: list[Input]) -> str:
    return ":".join(column.label for column in key)


def _only_key(keys: list[list[Input]], method: str) -> list[Input]:
    if len(keys) != 1:
        raise ArgumentError(
            f"{method} takes one cluster key, not {len(keys)}. Choose the one with the fewest clusters, join "
            "columns with fwl.interact, or use cluster= for the usual errors by several keys."
        )
    return keys[0]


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


type Vcov = Named | ClusterKind | Cluster | WildBootstrap | NeweyWest | DriscollKraay
# With the names that other packages have for them.
_CLUSTER_KINDS: dict[str, ClusterKind] = {
    "CR1": "CR1",
    "CRV1": "CR1",
    "CR2": "CR2",
    "CRV2": "CR2",
    "CR3": "CR3",
    "CRV3": "CR3",
    "JACKKNIFE": "CR3",
}


def bind_covariance(vcov: Vcov, inputs: Inputs) -> CovariancePlan:
    if not isinstance(vcov, str):
        return vcov.bind(inputs)
    if vcov == "iid":
        return CovariancePlan("iid", vcov)
    refusal = None
    if vcov in ("HC2", "HC3"):
        refusal = f'{vcov} errors are not defined with instruments. Use vcov="HC1".'
    return CovariancePlan("heteroskedastic", vcov, options={"kind": vcov}, refusal_of_instruments=refusal)


def covariance(vcov: Any, cluster: Any) -> Vcov:
    if isinstance(vcov, str) and (kind := _CLUSTER_KINDS.get(vcov.upper())):
        return _cluster_of_kind(kind, vcov, cluster)
    if isinstance(vcov, str) and ("boot" in vcov.lower() or "wild" in vcov.lower()):
        raise ArgumentError(
            f'vcov cannot be {vcov!r}. Write vcov=fwl.WildBootstrap("firm"), with no cluster=.'
        )
    if isinstance(cluster, WildBootstrap):
        raise ArgumentError("fwl.WildBootstrap goes in vcov=, not in cluster=.")
    if cluster is not None:
        if not (isinstance(vcov, str) and vcov == "iid"):
            raise ArgumentError(
                "cluster= chooses the covariance, so it cannot stand beside vcov=. Give one of them."
            )
        return cluster if isinstance(cluster, Cluster) else Cluster(cluster)
    if isinstance(vcov, Cluster | WildBootstrap | NeweyWest | DriscollKraay):
        return vcov
    if not isinstance(vcov, str):
        raise ArgumentError(
            "vcov takes a name, fwl.Cluster, fwl.WildBootstrap, fwl.NeweyWest or fwl.DriscollKraay, "
            f"not {vcov!r}."
        )
    if vcov.lower().startswith(("cluster", "cr")):
        raise ArgumentError(f'vcov cannot be {vcov!r}. Name the key instead, as in cluster="firm".')
    if vcov.lower().startswith(("hac", "nw", "newey", "dk", "driscoll")):
        raise ArgumentError(
            f'vcov cannot be {vcov!r}. Write fwl.NeweyWest("date", 4) or fwl.DriscollKraay("date", 4), '
            "with your time and lags."
        )
    if vcov.lower() in ("robust", "hetero"):
        raise ArgumentError(f'vcov cannot be {vcov!r}. What Stata and fixest mean by that is "HC1".')
    arguments.choice(vcov, "vcov", get_args(Named))
    return cast("Named", vcov)


def _cluster_of_kind(kind: ClusterKind, name: str, cluster: Any) -> Cluster:
    """`vcov="CR2", cluster="firm"`"""
    if cluster is None or isinstance(cluster, Cluster | WildBootstrap) or name != kind:
        remedy = 'cluster="firm"' if kind == "CR1" else f'vcov=fwl.Cluster("firm", kind="{kind}")'
        raise ArgumentError(f"vcov cannot be {name!r} here. Name the key instead, as in {remedy}.")
    return Cluster(cluster, kind=kind)
