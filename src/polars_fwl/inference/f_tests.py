"""Wald tests of q linear restrictions A b = r, as F statistics:

    F = (A b - r)' (A V A')^-1 (A b - r) / q.

A V A' can be far too ill-conditioned to invert. But b = R c for loadings c with the covariance M (see
`statistics`), so the hypothesis is first restated as orthonormal directions of c.
"""

import numpy as np

from polars_fwl.inference.covariance import sandwich
from polars_fwl.inference.statistics import VARIANCE_NOISE, Statistics
from polars_fwl.kernels.jit import Floats
from polars_fwl.runtime.threads import serial_blas

SINGULAR = 1e-11  # A direction with less than this share of the meat's trace has no variance.


def df_model(statistics: Statistics) -> Floats:
    """The rank that the regressors add, less the constant, (groups,)."""
    model = statistics.model
    return np.asarray(model.solution.kept.sum(axis=1) - model.spans_constant, np.float64)


def model_test(statistics: Statistics) -> Floats:
    """The F statistic of every fitted direction but the constant, (groups, outcomes)."""
    solution, df = statistics.model.solution, df_model(statistics)
    constant = _direction_of_constant(statistics)
    loadings = solution.loadings()
    loadings -= np.einsum("gtp,gp->gt", loadings, constant)[:, :, None] * constant[:, None]
    if statistics.covariance.meat is None:
        return np.asarray((loadings**2).sum(axis=2) / (df[:, None] * statistics.variance))
    onto_others = solution.kept[:, :, None] * np.eye(solution.p) - constant[:, :, None] * constant[:, None, :]
    if (unsupported := statistics.covariance.unsupported) is not None:
        df = np.where(unsupported[:, 1:].any(axis=1), 0.0, df)
    return _f_statistic(statistics, loadings, onto_others, df)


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


def wald_test(statistics: Statistics, restrictions: Floats, values: Floats) -> Floats:
    """The F statistic of `restrictions @ coefficients = values`, (groups, outcomes)."""
    testable = np.asarray(statistics.has_error()[:, restrictions.any(axis=0)].all(axis=1))
    restrictions, values = _echelon(restrictions, values, statistics.bread_diagonal[testable].sum(axis=0))
    gaps = np.einsum("rp,gtp->gtr", restrictions, statistics.raw_coefficients()) - values
    directions = np.einsum("rp,gpa->gra", restrictions, statistics.root)
    directions[~testable] = 1.0  # Any finite numbers will do.
    norms = np.sqrt((directions**2).sum(axis=2))
    with serial_blas():
        mixing, sizes, directions = np.linalg.svd(directions / norms[:, :, None], full_matrices=False)
    gaps = np.einsum("gra,gtr->gta", mixing, gaps / norms[:, None]) / sizes[:, None]
    return _f_statistic(statistics, gaps, directions, np.where(testable, len(values), 0.0))


def _f_statistic(statistics: Statistics, gaps: Floats, directions: Floats, df: Floats) -> Floats:
    """NaN where the covariance has lower rank than the hypothesis, as with few clusters."""
    meat = np.nan_to_num(statistics.meat(), posinf=0.0, neginf=0.0)
    with serial_blas():
        variances, axes = np.linalg.eigh(sandwich(np.nan_to_num(directions)[:, None], meat))
    is_tested = np.arange(variances.shape[2], 0, -1) <= df[:, None, None]  # The df largest.
    noise = SINGULAR * np.einsum("gtaa->gt", meat) + VARIANCE_NOISE * statistics.variance
    variances = np.where(variances > noise[:, :, None], variances, np.nan)
    squares = np.einsum("gta,gtab->gtb", gaps, axes) ** 2 / variances
    chi_squared = np.where(is_tested, squares, 0.0).sum(axis=2)
    return np.asarray(chi_squared / np.where(statistics.has_errors, df, np.nan)[:, None])


def _echelon(restrictions: Floats, values: Floats, variances: Floats) -> tuple[Floats, Floats]:
    """The same hypothesis, with each imprecise term in few equations, where it cannot drown the others.

    This is Gaussian elimination, pivoting on the entry that has the largest standard error.
    """
    equations = np.column_stack([restrictions, values])
    errors = np.sqrt(np.where(variances > 0, variances, 1.0))
    for done in range(len(equations) - 1):
        sizes = abs(equations[done:, :-1]) * errors
        row, column = divmod(int(sizes.argmax()), sizes.shape[1])
        equations[[done, done + row]] = equations[[done + row, done]]
        pivot, later = equations[done], equations[done + 1 :]
        later -= np.outer(later[:, column] / pivot[column], pivot)
        later[:, column] = 0.0
    return equations[:, :-1], equations[:, -1]
