"""Wald tests of q linear restrictions A b = r, as F statistics:

    F = (A b - r)' (A V A')^-1 (A b - r) / q.

A V A' can be far too ill-conditioned to invert. But b = R c for loadings c with the covariance M (see
`statistics`), so the hypothesis is first restated as orthonormal directions of c.
"""

from typing import NamedTuple

import numpy as np

from polars_fwl.inference.covariance import sandwich
from polars_fwl.inference.reported import product
from polars_fwl.inference.statistics import VARIANCE_NOISE, Statistics
from polars_fwl.kernels.jit import Floats
from polars_fwl.runtime.threads import serial_blas

SINGULAR = 1e-11  # A direction with less than this share of the meat's trace has no variance.


class Wald(NamedTuple):
    """An F statistic, and the hypothesis in the terms of `f_statistic`."""

    statistic: Floats  # (groups, outcomes)
    gaps: Floats
    directions: Floats
    df: Floats


def df_model(statistics: Statistics) -> Floats:
    """The rank that the regressors add, less the constant, (groups,)."""
    model = statistics.model
    return np.asarray(model.solution.kept.sum(axis=1) - model.spans_constant, np.float64)


def model_test(statistics: Statistics) -> Wald:
    """Of every fitted direction but the constant."""
    solution, df = statistics.model.solution, df_model(statistics)
    constant = _direction_of_constant(statistics)
    loadings = solution.loadings()
    loadings -= np.einsum("gtp,gp->gt", loadings, constant)[:, :, None] * constant[:, None]
    if statistics.covariance.meat is None:
        statistic = (loadings**2).sum(axis=2) / (df[:, None] * statistics.variance)
        return Wald(statistic, loadings, np.empty(0), df)  # Nothing that is iid needs the directions.
    onto_others = solution.kept[:, :, None] * np.eye(solution.p) - constant[:, :, None] * constant[:, None, :]
    if (unsupported := statistics.covariance.unsupported) is not None:
        df = np.where(unsupported[:, 1:].any(axis=1), 0.0, df)
    statistic = f_statistic(loadings, onto_others[:, None], df, statistics.meat(), statistics.variance)
    return Wald(statistic, loadings, onto_others[:, None], df)


def _direction_of_constant(statistics: Statistics) -> Floats:
    """Among the orthonormal regressors, (groups, p); zero where they do not span a constant."""
    model = statistics.model
    if model.has_intercept:
        direction = np.zeros(model.solution.kept.shape)
        direction[:, 0] = 1.0
        return direction
    means = np.column_stack([np.ones(model.groups.size), model.totals.means()[:, model.regressors]])
    scale = np.where(model.spans_constant, np.sqrt(model.totals.weight), 0.0)
    return np.asarray(np.einsum("gab,gb->ga", model.solution.whitener(), means) * scale[:, None])


def wald_test(statistics: Statistics, restrictions: Floats, values: Floats, df: Floats | None = None) -> Wald:
    """Of `restrictions @ coefficients = values`.

    The restrictions are (q, p), or (groups, outcomes or 1, q, p) where they differ, with rows of zeros for
    those that a group lacks. `df` counts the others in each group, and is zero where there is to be no test.
    """
    shape = np.broadcast_shapes((statistics.model.groups.size, 1, 1), values.shape)
    equations = np.empty((*shape, restrictions.shape[-1] + 1))
    equations[..., :-1] = restrictions
    equations[..., -1] = values
    is_named = equations[..., :-1].any(axis=(1, 2))
    if df is None:
        is_testable = ~(is_named & ~statistics.has_error()).any(axis=1)
        df = np.where(is_testable, float(shape[2]), 0.0)
    if (unsupported := statistics.covariance.unsupported) is not None:
        df = np.where((is_named & unsupported).any(axis=1), 0.0, df)
    equations[~np.isfinite(equations).all(axis=(2, 3))] = 0.0
    equations, coefficients, root = _as_fitted(statistics, equations)
    _eliminate(equations, np.sqrt(np.einsum("gab,gab->ga", root, root)))
    gaps = (equations[..., :-1] * coefficients[:, :, None]).sum(axis=3) - equations[..., -1]
    with serial_blas():
        directions = np.nan_to_num(equations[..., :-1] @ root[:, None], posinf=0.0, neginf=0.0)
        norms = np.sqrt((directions**2).sum(axis=3))
        has_full_rank = np.count_nonzero(norms, axis=2) == df[:, None]
        norms[norms == 0] = 1.0
        mixing, sizes, directions = np.linalg.svd(directions / norms[..., None], full_matrices=False)
    is_tested = np.arange(sizes.shape[2]) < df[:, None, None]
    gaps = np.where(is_tested, (mixing * (gaps / norms)[..., None]).sum(axis=2) / sizes, 0.0)
    directions *= is_tested[..., None]
    statistic = f_statistic(gaps, directions, df, statistics.meat(), statistics.variance)
    return Wald(np.where(has_full_rank, statistic, np.nan), gaps, directions, df)


def _as_fitted(statistics: Statistics, equations: Floats) -> tuple[Floats, Floats, Floats]:
    """The equations, coefficients and root R, for the columns as they were fitted.

    Coefficients of raw powers can be so correlated that no joint test could be computed from them.
    """
    if statistics.restatement is None:
        return equations, statistics.raw_coefficients(), statistics.root
    model = statistics.model
    equations = np.repeat(equations, model.n_outcomes // equations.shape[1], axis=1)
    equations[..., -1] -= equations[..., 0] * statistics.origins[:, model.outcomes, None]
    equations[..., :-1] = product(equations[..., :-1], statistics.restatement.reported[:, None])
    return np.nan_to_num(equations), model.solution.coefficients(), model.solution.root()


def f_statistic(gaps: Floats, directions: Floats, df: Floats, meat: Floats, variance: Floats) -> Floats:
    """The F statistic of `gaps`, (groups, outcomes, q), along orthonormal `directions` of the loadings.

    Those are (groups, outcomes or 1, q, p), and `df` is their rank. It is NaN where the residual `variance`
    is, and where the covariance has lower rank than the hypothesis, as with few clusters.
    """
    meat = np.nan_to_num(meat, posinf=0.0, neginf=0.0)
    with serial_blas():
        variances, axes = np.linalg.eigh(sandwich(np.nan_to_num(directions), meat))
    is_tested = np.arange(variances.shape[2], 0, -1) <= df[:, None, None]  # The df largest.
    noise = SINGULAR * np.einsum("gtaa->gt", meat) + VARIANCE_NOISE * variance
    variances = np.where(variances > noise[:, :, None], variances, np.nan)
    squares = np.einsum("gta,gtab->gtb", gaps, axes) ** 2 / variances
    return np.asarray(np.where(is_tested, squares, 0.0).sum(axis=2) / df[:, None])


def _eliminate(equations: Floats, errors: Floats) -> None:
    """Restate a hypothesis with each imprecise term in few equations, where it cannot drown the others.

    This is Gaussian elimination in place, pivoting on the entry that has the largest standard error.
    """
    if np.count_nonzero(equations[..., :-1], axis=2).max(initial=0) <= 1:
        return
    groups, outcomes = np.indices(equations.shape[:2])
    for done in range(equations.shape[2] - 1):
        sizes = abs(equations[:, :, done:, :-1]) * errors[:, None, None]
        row, column = np.divmod(sizes.reshape(*groups.shape, -1).argmax(axis=2), sizes.shape[3])
        pivot = equations[groups, outcomes, done + row]
        equations[groups, outcomes, done + row] = equations[:, :, done]
        equations[:, :, done] = pivot
        later = equations[:, :, done + 1 :]
        leading = pivot[groups, outcomes, column]
        multiples = later[groups, outcomes, :, column] / np.where(leading != 0, leading, 1.0)[..., None]
        later -= multiples[..., None] * pivot[:, :, None]
        later[groups, outcomes, :, column] = 0.0
