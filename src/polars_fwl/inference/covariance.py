"""A covariance of the estimates, as plain data."""

from contextlib import nullcontext
from dataclasses import dataclass

import numpy as np

from polars_fwl.kernels.jit import Flags, Floats
from polars_fwl.runtime.threads import serial_blas

BLAS_THREADS_FROM = 64  # Products of smaller matrices stay on one thread anyway.


@dataclass(frozen=True)
class Covariance:
    """Of p columns, the constant first."""

    # (outcomes, groups, p, p), for orthonormal regressors, with small-sample factors applied.
    # None stands for the residual variance times the identity.
    meat: Floats | None
    df: Floats  # (groups,): the degrees of freedom of joint tests.
    term_df: Floats | None = None  # (groups, p): those of each term's t test, if they differ.
    n_clusters: Floats | None = None  # (groups,)
    unsupported: Flags | None = None  # (groups, p): terms that have no error under this covariance.
    repaired: Flags | None = None  # (outcomes, groups): whether negative eigenvalues were set to zero.

    def df_by_term(self, first: int) -> Floats:
        """For the columns from `first` on, (groups, columns); or (groups, 1) if all have the same."""
        return self.df[:, None] if self.term_df is None else self.term_df[:, first:]


def sandwich(outer: Floats, inner: Floats) -> Floats:
    """`outer @ inner @ outer'` for stacks of matrices. The result is exactly symmetric."""
    with np.errstate(all="ignore"), serial_blas() if outer.shape[-1] >= BLAS_THREADS_FROM else nullcontext():
        product = outer @ inner @ np.ascontiguousarray(outer.swapaxes(-1, -2))
        return np.asarray((product + product.swapaxes(-1, -2)) / 2)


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
