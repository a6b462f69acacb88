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
from polars_fwl.kernels.jit import OutMatrix, OutStack, OutVector, inlined, subroutine
from polars_fwl.kernels.window_batch import Batch
from polars_fwl.kernels.window_moments import COUNT, DECAYS, NEWEST, SQUARED_DECAYS, WEIGHT, in_triangle
from polars_fwl.kernels.window_rows import (
    COLUMN,
    CONSTANT,
    LOWER_POWER,
    SIGN,
    TIME,
    LinedUpRows,
    Regression,
    time_between,
)
from polars_fwl.kernels.window_solver import SOLVED, Factorization, tests_constant

# The fields of a result. After the k estimates come their k errors. In both, the constant is first.
RESIDUAL_FIELD, FITTED_FIELD, N_OBS, SIGMA, R_SQUARED, FIRST_ESTIMATE = range(6)


def count_fields(k: int) -> int:
    return FIRST_ESTIMATE + 2 * k


class Estimates(NamedTuple):
    """Each array ends in the batch's windows."""

    fields: OutMatrix
    coefficients: OutStack  # One row of the inverse factor, as it is reported.
    distances: OutStack  # For each time, from the reported origin to that of the moments.
    variance: OutVector  # What `(X'WX)^-1` is multiplied by.
    is_meaningful: OutVector


def new_estimates(batch: Batch, n_times: int) -> Estimates:
    k, halves, room = batch.means.shape
    return Estimates(
        fields=zeros(count_fields(k), room),
        coefficients=zeros(k, halves, room),
        distances=zeros(n_times, halves, room),
        variance=zeros(room),
        is_meaningful=zeros(room),
    )


@inlined
def _measure_distances(
    rows: LinedUpRows, batch: Batch, regression: Regression, out: OutStack, n_rows: int
) -> None:
    first_time = len(rows.numbers) - len(out)
    for which in range(len(out)):
        for r in range(n_rows):
            w, origin = batch.windows[r], regression.origins[which, batch.positions[r]]
            newest = int(batch.totals[NEWEST, w])
            high, low = time_between(rows.numbers, rows.numbers_low, first_time + which, origin, newest)
            out[which, HIGH, w] = high
            if out.shape[1] > 1:
                out[which, LOW, w] = low


@inlined
def _report_row(
    rows: LinedUpRows,
    batch: Batch,
    j: int,
    regression: Regression,
    factors: Factorization,
    out: Estimates,
    n: int,
) -> None:
    """Write row j of the inverse factor as a constant and a coefficient for each regressor."""
    constant, slopes = out.coefficients[0], out.coefficients[1:]
    inverse = factors.inverse[in_triangle(j, 0) :]
    fill(constant, 0.0, n)
    for i in range(j + 1 if regression.intercept else 0):
        add_products(constant, -1.0, inverse[i], batch.means[i], n)
    for i in range(len(slopes)):
        if i <= j:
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
def _measure_fit(
    batch: Batch, regression: Regression, factors: Factorization, out: Estimates, n: int
) -> None:
    k = len(batch.means)
    rss, totals = batch.products[in_triangle(k - 1, k - 1), HIGH], batch.totals
    for w in range(n):
        effective_count = totals[DECAYS, w] * totals[DECAYS, w] / totals[SQUARED_DECAYS, w]
        df = min(effective_count, totals[COUNT, w]) - factors.rank[w] - regression.intercept
        out.variance[w] = rss[w] / df if df > 0 else np.nan
        out.fields[SIGMA, w] = np.sqrt(out.variance[w] * (totals[DECAYS, w] / totals[SQUARED_DECAYS, w]))

    squares = factors.squares[k - 1]
    if tests_constant(regression):
        for w in range(n):
            if batch.products[in_triangle(k, k), HIGH, w] <= factors.combined_noise[k, w]:
                squares[w] = factors.outcome_squares[w]
    for w in range(n):
        out.fields[R_SQUARED, w] = max(1 - rss[w] / squares[w], 0.0) if squares[w] > 0 else np.nan


@subroutine
def estimate_windows(
    rows: LinedUpRows,
    batch: Batch,
    regression: Regression,
    factors: Factorization,
    out: Estimates,
    n_rows: int,
) -> None:
    """Fill the fields that all the rows of a window share. Those of an unsolved window mean nothing."""
    k, n = len(batch.means), batch.windows[n_rows - 1] + 1
    estimates, errors = out.fields[FIRST_ESTIMATE:], out.fields[FIRST_ESTIMATE + k :]
    _measure_fit(batch, regression, factors, out, n)
    _measure_distances(rows, batch, regression, out.distances, n_rows)

    for i in range(1, k):
        fill(errors[i : i + 1], 0.0, n)
    for w in range(n):
        errors[0, w] = 1 / batch.totals[WEIGHT, w]
    for j in range(k):  # The outcome's row is the last, and stays in the coefficients.
        _report_row(rows, batch, j, regression, factors, out, n)
        for i in range(k if j < k - 1 else 0):
            for w in range(n):
                errors[i, w] += out.coefficients[i, HIGH, w] ** 2 * factors.reciprocals[j, HIGH, w]

    for w in range(n):
        out.is_meaningful[w] = factors.statuses[w] == SOLVED
        out.fields[SIGMA, w] = out.fields[SIGMA, w] if out.is_meaningful[w] else np.nan
        out.fields[R_SQUARED, w] = out.fields[R_SQUARED, w] if out.is_meaningful[w] else np.nan
        out.fields[N_OBS, w] = batch.totals[COUNT, w]
    # A dropped power can get a share of a higher one, and then no estimate means what it says.
    for step in rows.shifts:
        lower = step[LOWER_POWER]
        for w in range(0 if lower == CONSTANT else n):
            if factors.reciprocals[lower, HIGH, w] == 0 and out.coefficients[1 + lower, HIGH, w] != 0:
                out.is_meaningful[w] = False
    for i in range(k):
        kept = factors.reciprocals[i - 1, HIGH] if i else out.is_meaningful
        for w in range(n):
            is_known = (out.is_meaningful[w] > 0) & (kept[w] > 0)
            estimates[i, w] = 0.0 - out.coefficients[i, HIGH, w] if is_known else np.nan
            errors[i, w] = np.sqrt(out.variance[w] * errors[i, w]) if is_known else np.nan
