"""The coefficients of each window in a batch, their standard errors, sigma and R².

With the pivots D and the rows `r_j` of the inverse factor, `(X'WX)^-1 = sum(r_j r_j' / D_j)`. Each `r_j`
is a function of the centred columns. To report it, it is written as a function of the columns
themselves, which gives it a constant, and gives a trend's powers their stated origin.

Under a half-life, the decays d leave the effective count `m = sum(d)^2 / sum(d^2)`. With K coefficients,

    sigma^2 = RSS / sum(d) * m / (m - K),    covariance = RSS / (m - K) * (X'WX)^-1.

Without one every d is 1, m is the count, and these are the usual formulas.
"""

from typing import NamedTuple

import numpy as np

from polars_fwl.kernels.batched import HIGH, LOW, add_products, copy, fill, zeros
from polars_fwl.kernels.jit import Floats, Ints, OutMatrix, OutStack, OutVector, inlined, subroutine
from polars_fwl.kernels.window_batch import Batch
from polars_fwl.kernels.window_levels import LevelMeans, compare_levels, new_level_means
from polars_fwl.kernels.window_moments import COUNT, DECAYS, NEWEST, SQUARED_DECAYS, WEIGHT, in_triangle
from polars_fwl.kernels.window_rows import (
    COLUMN,
    CONSTANT,
    FIRST_ESTIMATE,
    LOWER_POWER,
    N_OBS,
    R_SQUARED,
    SIGMA,
    SIGN,
    TIME,
    LinedUpRows,
    Regression,
    time_between,
)
from polars_fwl.kernels.window_solver import SOLVED, Factorization, count_constants, tests_constant


class Estimates(NamedTuple):
    """Each array ends in the batch's windows."""

    fields: OutMatrix  # Those from N_OBS on are filled.
    levels: LevelMeans
    coefficients: OutStack  # One row of the inverse factor, as it is reported: the constant is first.
    distances: OutStack  # For each time, from the reported origin to that of the moments.
    variance: OutVector  # What `(X'WX)^-1` is multiplied by.


def new_estimates(batch: Batch, n_levels: int, n_times: int) -> Estimates:
    k, halves, room = batch.means.shape
    return Estimates(
        fields=zeros(FIRST_ESTIMATE + 2 * (k + n_levels), room),
        levels=new_level_means(batch, n_levels),
        coefficients=zeros(k, halves, room),
        distances=zeros(n_times, halves, room),
        variance=zeros(room),
    )


@subroutine
def measure_fits(
    batch: Batch, regression: Regression, factors: Factorization, out: Estimates, n: int
) -> None:
    """The count, sigma and R² of the batch's first n windows."""
    k = len(batch.means)
    rss = batch.products[in_triangle(k - 1, k - 1), HIGH]
    for w in range(n):
        per_decay = batch.totals[DECAYS, w] / batch.totals[SQUARED_DECAYS, w]
        effective_count = min(batch.totals[DECAYS, w] * per_decay, batch.totals[COUNT, w])
        df = effective_count - factors.rank[w] - count_constants(batch, regression, w)
        out.variance[w] = rss[w] / df if (df > 0) & (factors.statuses[w] == SOLVED) else np.nan
        out.fields[SIGMA, w] = np.sqrt(out.variance[w] * per_decay)
    copy(out.fields[N_OBS : N_OBS + 1], batch.totals[COUNT:], n)

    squares = factors.squares[k - 1]
    if tests_constant(regression):
        for w in range(n):
            if batch.products[in_triangle(k, k), HIGH, w] <= factors.combined_noise[k, w]:
                squares[w] = factors.outcome_squares[w]
    for w in range(n):
        total = squares[w] + out.levels.between[w]
        is_known = (total > 0) & (factors.statuses[w] == SOLVED)
        out.fields[R_SQUARED, w] = max(1 - rss[w] / total, 0.0) if is_known else np.nan


@inlined
def _measure_distances(rows: LinedUpRows, batch: Batch, origins: Ints, out: Floats, n_rows: int) -> None:
    first_time = len(rows.numbers) - len(out)
    for i in range(len(out)):
        for r in range(n_rows):
            w = batch.windows[r]
            origin = origins[i, batch.positions[r]]
            newest = int(batch.totals[NEWEST, w])
            high, low = time_between(rows.numbers, rows.numbers_low, first_time + i, origin, newest)
            out[i, HIGH, w] = high
            if out.shape[1] > 1:
                out[i, LOW, w] = low


@subroutine
def _report_row(
    rows: LinedUpRows, factors: Factorization, j: int, means: Floats, out: Estimates, n: int
) -> None:
    """Write row j of the inverse factor as a constant and a coefficient for each regressor."""
    inverse = factors.inverse[in_triangle(j, 0) : in_triangle(j + 1, 0)]
    constant = out.coefficients[0]
    slopes = out.coefficients[1:]
    fill(constant, 0.0, n)
    for i in range(len(inverse)):
        add_products(constant, -1.0, inverse[i], means[i], n)
    for i in range(len(slopes)):
        if i < len(inverse):
            copy(slopes[i], inverse[i], n)
        else:
            fill(slopes[i], 0.0, n)
    # To move the coefficients is the transpose of shifting the powers, so the steps run backwards.
    for i in range(len(rows.shifts) - 1, -1, -1):
        step = rows.shifts[i]
        distances = out.distances[step[TIME] - len(rows.numbers)]  # Both end with the last time.
        lower = constant if step[LOWER_POWER] == CONSTANT else slopes[step[LOWER_POWER]]
        add_products(lower, -float(step[SIGN]), distances, slopes[step[COLUMN]], n)


@inlined
def _withhold_unknown(rows: LinedUpRows, factors: Factorization, estimates: Floats, k: int, n: int) -> None:
    """A dropped regressor has no estimate.

    If it is a power, moving the origin may have given it a share of a higher one. That share belongs to
    the columns that it is collinear with, so then no estimate means what it says.
    """
    for w in range(n):
        if factors.statuses[w] != SOLVED:
            estimates[:, w] = np.nan
    for step in rows.shifts:
        lower = step[LOWER_POWER]
        for w in range(0 if lower == CONSTANT else n):
            if factors.reciprocals[lower, HIGH, w] == 0 and abs(estimates[1 + lower, w]) > 0:
                estimates[:, w] = np.nan
    for j in range(k - 1):
        for w in range(n):
            estimates[1 + j, w] = estimates[1 + j, w] if factors.reciprocals[j, HIGH, w] > 0 else np.nan


@subroutine
def estimate_coefficients(
    rows: LinedUpRows,
    batch: Batch,
    regression: Regression,
    factors: Factorization,
    out: Estimates,
    n_rows: int,
) -> None:
    """The estimates, and if asked their errors, for the windows of the batch's first rows."""
    k = len(batch.means)
    n = batch.windows[n_rows - 1] + 1
    n_terms = k + len(out.levels.weights)
    estimates = out.fields[FIRST_ESTIMATE : FIRST_ESTIMATE + n_terms]
    errors = out.fields[FIRST_ESTIMATE + n_terms :]  # Unscaled variances, until the end.
    _measure_distances(rows, batch, regression.origins, out.distances, n_rows)

    # The constant is that of the reference level, if a factor is absorbed.
    means = batch.means
    weights = batch.totals[WEIGHT]
    if n_terms > k:
        means = out.levels.differences[regression.reference * k :]
        weights = out.levels.weights[regression.reference]
        compare_levels(out.levels, regression.reference, factors, estimates[k:], errors[k:], n)

    _report_row(rows, factors, k - 1, means, out, n)
    for i in range(k):
        for w in range(n):
            estimates[i, w] = 0.0 - out.coefficients[i, HIGH, w]
    for w in range(n):
        estimates[0, w] = estimates[0, w] if weights[w] > 0 else np.nan
    _withhold_unknown(rows, factors, estimates, k, n)
    if not regression.asked.errors:
        return

    for i in range(k):
        for w in range(n):
            errors[i, w] = 0.0 if i else 1 / weights[w]
    for j in range(k - 1):
        _report_row(rows, factors, j, means, out, n)
        for i in range(k):
            for w in range(n):
                errors[i, w] += out.coefficients[i, HIGH, w] ** 2 * factors.reciprocals[j, HIGH, w]
    for i in range(n_terms):
        for w in range(n):
            errors[i, w] = np.nan if np.isnan(estimates[i, w]) else np.sqrt(out.variance[w] * errors[i, w])
