"""Least squares on a batch of windows, from their moments.

A window's products C are centred within the levels of any absorbed factor. By Frisch-Waugh-Lovell they
alone give the slopes, and each level's means then give its constant. Without an intercept,
`W mean mean'` is added back.

    C = L D L'

is factored as `kernels.ldl` describes, and with its rule for dropping a column. There one problem is
solved at a time. Here each step runs over all the windows, so a dropped column is not skipped: the
reciprocal of its pivot is taken to be zero. For the same reason conditions are joined by `&`, which
needs no branch.
"""

from typing import NamedTuple

import numpy as np

from polars_fwl.kernels.batched import HIGH, add_products, fill, invert, multiply, zeros
from polars_fwl.kernels.jit import OutCodes, OutMatrix, OutStack, OutVector, at, inlined, subroutine
from polars_fwl.kernels.ldl import LARGEST_SQUARES, SMALLEST_SQUARES, SMALLEST_VALUE, summing_error
from polars_fwl.kernels.window_batch import Batch
from polars_fwl.kernels.window_moments import COUNT, DECAYS, LEVELS, NEWEST, WEIGHT, in_triangle
from polars_fwl.kernels.window_rows import LinedUpRows, Regression, Variant, column_at

SOLVED, TOO_FEW_ROWS, OUT_OF_RANGE, LOST_DIGITS = range(4)
N_STATUSES = 4

# Even an exact column, such as a time, varies by this share of its spread once its powers are shifted.
SPREAD_NOISE = 2e-15


class Factorization(NamedTuple):
    """Each array ends in the windows. The pivots D replace the diagonal of the batch's products."""

    statuses: OutCodes
    multiples: OutStack  # L, as a triangle.
    inverse: OutStack  # Its inverse.
    reciprocals: OutStack  # Of the pivots.
    rank: OutVector  # How many regressors were kept.
    outcome_squares: OutVector  # About the mean, with or without an intercept.
    # By column.
    squares: OutMatrix  # At their peak.
    noise: OutMatrix  # A bound on the squares of its rounding errors.
    cancelled: OutMatrix  # The squares that cancelled to leave its pivot.
    combined_noise: OutMatrix  # The pivot that the noise of it and earlier columns could give.


def new_factorization(batch: Batch) -> Factorization:
    k, halves, room = batch.means.shape
    return Factorization(
        statuses=np.zeros(room, np.int64),
        multiples=zeros(*batch.products.shape),
        inverse=zeros(*batch.products.shape),
        reciprocals=zeros(k + 1, halves, room),
        rank=zeros(room),
        outcome_squares=zeros(room),
        squares=zeros(k + 1, room),
        noise=zeros(k + 1, room),
        cancelled=zeros(k + 1, room),
        combined_noise=zeros(k + 1, room),
    )


@inlined
def tests_constant(regression: Regression) -> bool:
    """R² depends on whether the regressors span the constant, so that is regressed on them as column k."""
    return not regression.intercept and regression.asked.squares


@inlined
def count_constants(batch: Batch, regression: Regression, w: int) -> float:
    """A window has one for each absorbed level in it."""
    return float(batch.totals[LEVELS, w]) if regression.intercept else 0.0


@inlined
def _measure_noise(batch: Batch, j: int, regression: Regression, factors: Factorization, n: int) -> None:
    """A value was rounded before its mean was subtracted, so noise goes by its distance from zero."""
    relative = regression.relative_noise[j]
    floor = regression.noise_floor[j]
    in_spread = max(relative, SPREAD_NOISE) ** 2
    squares = batch.products[in_triangle(j, j), HIGH]
    for w in range(n):
        in_mean = relative * abs(batch.means[j, HIGH, w]) / batch.totals[LEVELS, w] + floor
        peak = max(squares[w], batch.peaks[j, w])
        factors.noise[j, w] = in_mean * in_mean * batch.totals[WEIGHT, w] + in_spread * peak


@inlined
def _uncentre(batch: Batch, n: int) -> None:
    """Take the products about zero, and add those with the constant."""
    k = len(batch.means)
    weight = batch.products[in_triangle(k, k)]
    fill(weight, 0.0, n)
    for w in range(n):
        weight[HIGH, w] = batch.totals[WEIGHT, w]
    for a in range(k):
        total = batch.products[in_triangle(k, a)]
        multiply(total, weight, batch.means[a], n)
        for b in range(a + 1):
            add_products(batch.products[in_triangle(a, b)], 1.0, total, batch.means[b], n)


@inlined
def _check_range(rows: LinedUpRows, batch: Batch, j: int, factors: Factorization, n: int) -> None:
    """Mark the windows in which Float64 does not hold a column's squares."""
    squares = batch.products[in_triangle(j, j), HIGH]
    n_odd = 0
    for w in range(n):
        n_odd += not ((squares[w] >= SMALLEST_SQUARES) & (squares[w] < LARGEST_SQUARES))
    if n_odd == 0:
        return
    any_column = Variant(len(batch.means), precise=False, is_plain=False, has_levels=False)
    for w in range(n):
        if factors.statuses[w] != SOLVED or SMALLEST_SQUARES <= squares[w] < LARGEST_SQUARES:
            continue
        size = abs(column_at(rows, j, int(batch.totals[NEWEST, w]), any_column)[0])
        if rows.half_lives_per_tick == 0:  # Otherwise a mean may be tiny only because a dummy has faded.
            size = max(size, abs(batch.means[j, HIGH, w]))
        has_vanished = 0 < size < SMALLEST_VALUE or batch.totals[WEIGHT, w] < SMALLEST_VALUE
        if has_vanished or not squares[w] < LARGEST_SQUARES:
            factors.statuses[w] = OUT_OF_RANGE
        for half in range(batch.products.shape[1]):
            batch.products[in_triangle(j, j), half, w] = 0.0


@inlined
def _orthogonalize(batch: Batch, j: int, factors: Factorization, n: int) -> None:
    """Find column j's row of L, its row of the inverse factor and its pivot, given those before it."""
    first = in_triangle(j, 0)
    dots = batch.products[first:]
    multiples = factors.multiples[first:]
    inverse = factors.inverse[first:]
    for i in range(j + 1):
        fill(inverse[i], 1.0 if i == j else 0.0, n)
    for i in range(min(j, len(batch.means) - 1)):
        earlier = in_triangle(i, 0)
        for m in range(i):
            add_products(dots[i], -1.0, dots[m], factors.multiples[earlier + m], n)
        multiply(multiples[i], dots[i], factors.reciprocals[i], n)
        add_products(dots[j], -1.0, dots[i], multiples[i], n)
        for m in range(i + 1):
            add_products(inverse[m], -1.0, multiples[i], factors.inverse[earlier + m], n)


@inlined
def _bound_errors(batch: Batch, j: int, factors: Factorization, n: int) -> None:
    cancelled = factors.cancelled[j]
    combined_noise = factors.combined_noise[j]
    for w in range(n):
        cancelled[w] = factors.squares[j, w]
        combined_noise[w] = factors.noise[j, w]
    for i in range(min(j, len(batch.means) - 1)):
        entries = factors.inverse[in_triangle(j, i), HIGH]
        for w in range(n):
            cancelled[w] += entries[w] * entries[w] * factors.squares[i, w]
            combined_noise[w] += entries[w] * entries[w] * factors.noise[i, w]


@inlined
def _has_rows_to_spare(batch: Batch, regression: Regression, factors: Factorization, w: int) -> bool:
    """If not, the regressors that were kept already fit any column exactly."""
    return bool(factors.rank[w] + count_constants(batch, regression, w) < batch.totals[COUNT, w])


@inlined
def _mark_lost_digits(batch: Batch, j: int, regression: Regression, factors: Factorization, n: int) -> None:
    """The condition estimate is the ratio of the squares that cancelled to the pivot that they left."""
    limit = regression.max_condition
    per_row = 1 / regression.usual_rows
    if j == len(batch.means) - 1 and not regression.asked.squares:
        limit *= limit  # A residual loses only half as many digits as the sum of squares does.
    pivots = batch.products[in_triangle(j, j), HIGH]
    for w in range(n):
        condition = factors.cancelled[j, w] / (limit * pivots[w])
        growth = max(batch.totals[DECAYS, w] * per_row, 1.0)
        varies = factors.squares[j, w] > factors.noise[j, w]
        matters = varies & _has_rows_to_spare(batch, regression, factors, w)
        has_lost = matters & (condition * condition * growth > 1) & (factors.statuses[w] == SOLVED)
        factors.statuses[w] = LOST_DIGITS if has_lost else factors.statuses[w]


@inlined
def _drop_if_negligible(batch: Batch, j: int, regression: Regression, factors: Factorization, n: int) -> None:
    pivots = batch.products[in_triangle(j, j)]
    is_regressor = j < len(batch.means) - 1
    # A target keeps what is left of it, however noisy the regressors are.
    noise = factors.combined_noise[j] if is_regressor else factors.noise[j]
    if len(pivots) > 1:  # In Float64, a pivot near the errors of arithmetic has been marked as lost.
        for w in range(n):
            error = summing_error(batch.totals[DECAYS, w]) * factors.cancelled[j, w]
            pivots[HIGH, w] = pivots[HIGH, w] if pivots[HIGH, w] > noise[w] + error else 0.0
    for w in range(n):
        is_kept = _has_rows_to_spare(batch, regression, factors, w) & (pivots[HIGH, w] > noise[w])
        pivots[HIGH, w] = pivots[HIGH, w] if is_kept else 0.0
        factors.rank[w] += is_kept & is_regressor
    if is_regressor:
        invert(factors.reciprocals[j], pivots, n)


@subroutine
def solve_windows(
    rows: LinedUpRows, batch: Batch, regression: Regression, factors: Factorization, n: int
) -> None:
    """Factor the products of the batch's first n windows, and give each a status."""
    k, halves, _ = batch.means.shape
    p = k - 1
    for w in range(n):
        factors.statuses[w] = SOLVED if batch.totals[COUNT, w] >= regression.min_samples else TOO_FEW_ROWS
        factors.rank[w] = 0.0
        factors.outcome_squares[w] = batch.products[at(in_triangle(p, p)), HIGH, w]
    for j in range(p):
        _measure_noise(batch, j, regression, factors, n)
    if not regression.intercept:
        _uncentre(batch, n)
    for j in range(k if regression.asked.squares else p):
        _check_range(rows, batch, j, factors, n)

    for j in range(k + 1 if tests_constant(regression) else k):
        squares = batch.products[in_triangle(j, j), HIGH]
        for w in range(n):
            factors.squares[j, w] = max(squares[w], batch.peaks[j, w])
        _orthogonalize(batch, j, factors, n)
        _bound_errors(batch, j, factors, n)
        if halves == 1:
            _mark_lost_digits(batch, j, regression, factors, n)
        _drop_if_negligible(batch, j, regression, factors, n)
