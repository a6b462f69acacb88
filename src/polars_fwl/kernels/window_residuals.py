"""Apply the fit of each window in a batch to its rows.

Let z be a row's columns less the window's means in the row's level, and let `r_j` be row j of the
inverse factor. The outcome's `r` holds minus the slopes and then 1, so the residual is `r_y' z`.

A regressor that was dropped has `r_j' z = 0` on all the window's rows, up to noise. The window
*identifies* a row's fitted value if the row's level is in the window, and the row obeys each of those
equations too. Every least-squares solution then gives it the same value.
"""

from typing import NamedTuple

import numpy as np

from polars_fwl.kernels.batched import HIGH, LOW, add_products, fill, take, zeros
from polars_fwl.kernels.jit import OutMatrix, OutVector, at, inlined, subroutine
from polars_fwl.kernels.window_batch import Batch
from polars_fwl.kernels.window_moments import LEVELS, NEWEST, WEIGHT, in_triangle
from polars_fwl.kernels.window_rows import LinedUpRows, Regression
from polars_fwl.kernels.window_solver import SOLVED, Factorization

NOISE_MARGIN = 4.0  # A row may break a dependency by this many times what noise explains.
SOLVING_ERROR = 1e-9  # The relative error of an inverse factor, at the highest condition that is let through.
# The tolerance grows with a row's leverage, but no further than this many times that of the window's
# mean. A level whose weight has all but faded would otherwise excuse anything.
MAX_LEVERAGE = 1e12


class RowFits(NamedTuple):
    """Each array ends in the batch's rows."""

    fitted: OutVector
    residuals: OutVector
    slopes: OutMatrix  # Of one regressor, with their signs reversed.
    explained: OutMatrix  # The slopes times z.


def new_row_fits(batch: Batch) -> RowFits:
    _, halves, room = batch.level_means.shape
    return RowFits(zeros(room), zeros(room), zeros(halves, room), zeros(halves, room))


@inlined
def _orthogonal_part(batch: Batch, factors: Factorization, j: int, r: int) -> float:
    """`r_j' z`."""
    w = at(batch.windows[r])
    first = in_triangle(j, 0)
    total = 0.0
    for i in range(j + 1):
        total += factors.inverse[at(first + i), HIGH, w] * batch.deviations[i, HIGH, r]
    return total


@inlined
def _is_identified(batch: Batch, regression: Regression, factors: Factorization, r: int) -> bool:
    w = batch.windows[r]
    leverage = 1 / batch.level_weights[r]
    n_in_leverage = 0  # The regressors are counted in only when that could matter.
    for j in range(len(batch.means) - 1):
        if factors.reciprocals[j, HIGH, w] > 0:
            continue
        breach = _orthogonal_part(batch, factors, j, r) ** 2
        if breach == 0:
            continue
        row_noise = 0.0
        for i in range(j + 1):
            z = abs(batch.deviations[i, HIGH, r])
            size = z + abs(batch.means[i, HIGH, w]) / batch.totals[LEVELS, w]
            noise = regression.relative_noise[i] * size + regression.noise_floor[i]
            row_noise += (factors.inverse[in_triangle(j, i), HIGH, w] * noise) ** 2
        fit_noise = factors.combined_noise[j, w] + SOLVING_ERROR**2 * factors.cancelled[j, w]
        while not breach <= NOISE_MARGIN**2 * (row_noise + fit_noise * leverage):
            if n_in_leverage == j or fit_noise == 0:
                return False
            part = _orthogonal_part(batch, factors, n_in_leverage, r)
            leverage += part * part * factors.reciprocals[n_in_leverage, HIGH, w]
            leverage = min(leverage, MAX_LEVERAGE / batch.totals[WEIGHT, w])
            n_in_leverage += 1
    return True


@subroutine
def fit_rows(
    rows: LinedUpRows, batch: Batch, regression: Regression, factors: Factorization, fits: RowFits, n: int
) -> None:
    """The fitted values and residuals of the batch's first n rows: NaN where they are not identified."""
    p = len(batch.means) - 1
    fill(fits.explained, 0.0, n)
    for i in range(p):
        take(fits.slopes, factors.inverse[in_triangle(p, i)], batch.windows, n)
        add_products(fits.explained, -1.0, fits.slopes, batch.deviations[i], n)
    explained = fits.explained
    outcomes = batch.deviations[p]
    for r in range(n):
        fits.fitted[r] = batch.level_means[0, HIGH, r] + explained[HIGH, r]
        fits.residuals[r] = outcomes[HIGH, r] - explained[HIGH, r]
    if len(explained) > 1:
        for r in range(n):
            fits.fitted[r] += batch.level_means[0, LOW, r] + explained[LOW, r]
            fits.residuals[r] += outcomes[LOW, r] - explained[LOW, r]

    for r in range(n):
        w = at(batch.windows[r])
        position = batch.positions[r]
        weight = rows.weights[at(position)]
        has_fit = factors.statuses[w] == SOLVED and batch.level_weights[r] > 0
        if has_fit and factors.rank[w] < p:
            is_in_window = weight > 0 and position <= batch.totals[NEWEST, w]
            has_fit = is_in_window or _is_identified(batch, regression, factors, r)
        if not (has_fit and np.isfinite(fits.fitted[r])):
            fits.fitted[r] = np.nan
        if not (has_fit and np.isfinite(fits.residuals[r]) and weight >= 0):
            fits.residuals[r] = np.nan
