"""A covariance of the estimates, as plain data."""

from contextlib import nullcontext
from dataclasses import dataclass

import numpy as np

from polars_fwl.kernels.jit import Flags, Floats
from polars_fwl.runtime.threads import serial_blas

BLAS_THREADS_FROM = 64  # Products of smaller matrices stay on one thread anyway.
SOME_INFLUENCE = 1e-8  # A term's share of variance from what is fitted exactly; under this, it is rounding.


@dataclass(frozen=True)
class ReducedBias:
    """What the degrees of freedom of CR2 need, in the terms of `cluster_products`.

    Clusters are sorted by group. Of the k orthonormal columns, the p regressors are first.
    """

    levers: Floats  # (clusters, k, p): those columns of A (I - A)^(-1/2).
    expected_meats: Floats  # (clusters, p, p): that block of A, less its lone directions.


@dataclass(frozen=True)
class WildDraws:
    """What the wild bootstrap needs to test any linear hypothesis, likewise."""

    products: Floats  # (clusters, k, p): those columns of A.
    scores: Floats  # (clusters, k, outcomes)
    draws: int
    seed: int
    distribution: str | None  # None leaves the choice to each group's number of clusters.


@dataclass(frozen=True)
class Covariance:
    """Of p columns, the constant first."""

    # (outcomes, groups, p, p), for orthonormal regressors, with small-sample factors applied.
    # None stands for the residual variance times the identity.
    meat: Floats | None
    df: Floats  # (groups,): the degrees of freedom of tests, unless one of the last two fields is given.
    correction: Floats | None = None  # (groups,): the small-sample factor that the meat holds, if any.
    n_clusters: Floats | None = None  # (groups,)
    unsupported: Flags | None = None  # (groups, p): terms that have no error under this covariance.
    repaired: Flags | None = None  # (outcomes, groups): whether negative eigenvalues were set to zero.
    reduced_bias: ReducedBias | None = None
    wild_draws: WildDraws | None = None


def sandwich(outer: Floats, inner: Floats) -> Floats:
    """`outer @ inner @ outer'` for stacks of matrices. The result is exactly symmetric."""
    with np.errstate(all="ignore"), serial_blas() if outer.shape[-1] >= BLAS_THREADS_FROM else nullcontext():
        product = outer @ inner @ np.ascontiguousarray(outer.swapaxes(-1, -2))
        return np.asarray((product + product.swapaxes(-1, -2)) / 2)


def unsupported_terms(influence: Floats, root: Floats) -> Flags:
    """`influence` is the part of the bread's diagonal that comes from what has no residual, (groups, p)."""
    return np.asarray(influence > SOME_INFLUENCE * (root**2).sum(axis=2))


def small_sample_factor(n_units: Floats, n_obs: Floats, df_resid: Floats) -> Floats:
    """G / (G - 1) * (N - 1) / (N - K) for G clusters or periods; zero where there can be no errors."""
    with np.errstate(all="ignore"):
        factor = n_units / (n_units - 1) * (n_obs - 1) / df_resid
    return np.where((n_units > 1) & (df_resid > 0), factor, 0.0)


class UnusableLevel(Exception):
    """A covariance cannot use the rows at some level of its keys. The caller knows their names.

    Its arguments are a message, with `{key}` for the first key and `{where}` for the levels, and the code of
    each key's level.
    """
