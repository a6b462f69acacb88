"""One regression for each position of a sliding window.

With k columns, the last of them the outcome, there are k coefficients, counting the constant. A
result is those, their k standard errors, R² and the residual. What is not estimated is NaN.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from polars_fwl.kernels.doubledouble import add_product, exact_sum, quotient
from polars_fwl.kernels.jit import (
    Codes,
    Floats,
    Ints,
    Matrix,
    OutCodes,
    OutMatrix,
    OutVector,
    Specs,
    Vector,
    at,
    inlined,
    kernel,
    subroutine,
)
from polars_fwl.kernels.ldl import MULTIPLES, PLANES, PRODUCTS, RELATIONS, at_origin, factor_ldl
from polars_fwl.kernels.machine import address_of, prefetch_far, prefetch_row
from polars_fwl.kernels.sliding import TOTAL, Slider, row_at, slide, sum_size
from polars_fwl.kernels.tiles import TILE, load_column

AHEAD = 6
REDO = -1  # In place of a count.
FITTED, RANK_DEFICIENT, TOO_FEW_ROWS, OUT_OF_RANGE, LOST_DIGITS = range(5)


class Solver(NamedTuple):
    """The settings, and the fit of the latest window."""

    min_samples: int
    max_loss: float
    relative_noise: Floats
    origins: Floats  # What was subtracted from each column when it was read.
    work: Floats
    noise: Floats
    squares: Floats
    anchors: Floats
    true_anchors: Floats  # With the origins added back.
    result: Floats


@kernel
def pack_rows(specs: Specs, rows: OutMatrix) -> int:
    """Copy the weight and the columns side by side, and count infinities. A missing row weighs NaN."""
    values, infinities = np.empty(TILE), 0
    for start in range(0, len(rows), TILE):
        part = rows[start : start + TILE]
        for j in range(len(specs)):
            load_column(specs, j, start, len(part), values)
            for i in range(len(part)):
                part[i, j] = values[i]
                if not abs(values[i]) < np.inf:
                    part[i, 0] = np.nan
                    infinities += abs(values[i]) == np.inf
    return infinities


@kernel
def longest_window(firsts: Codes, stops: Codes) -> int:
    longest = 0
    for i in range(len(firsts)):
        longest = max(longest, stops[i] - firsts[i])
    return longest


@kernel
def bound_by_count(starts: Codes, length: int, firsts: OutCodes, stops: OutCodes) -> None:
    """Windows of `length` positions, within groups that begin at `starts`."""
    for group in range(len(starts) - 1):
        for i in range(starts[group], starts[group + 1]):
            firsts[at(i)], stops[at(i)] = max(starts[group], i + 1 - length), i + 1


@kernel
def bound_by_time(starts: Codes, times: Codes, cutoffs: Codes, firsts: OutCodes, stops: OutCodes) -> None:
    """Windows over `(cutoff, time]`, or back to the group's start if there are no cutoffs."""
    for group in range(len(starts) - 1):
        first = stop = starts[group]
        for i in range(starts[group], starts[group + 1]):
            while stop < starts[group + 1] and times[stop] <= times[i]:
                stop += 1
            # As in Polars, a row that has left stays out, though a cutoff can step back at a month's end.
            while len(cutoffs) and times[first] <= cutoffs[i] and times[first] < times[i]:
                first += 1
            firsts[i], stops[i] = first, stop


@inlined
def _load(slider: Slider, solver: Solver, k: int, intercept: bool, precise: bool) -> None:
    """Lay the window's products out for `factor_ldl`."""
    total, work = slider.sums[TOTAL], solver.work
    for half in range(1 + precise):
        products, m = work[PRODUCTS + half], 1 + half * sum_size(k)
        for a in range(k + 1):
            for b in range(a + 1):
                products[a, k if a == b else b] = total[at(m)]
                m += 1
        if not intercept:  # The constant becomes a second target, to see whether x spans it.
            for b in range(1, k):
                products[k + 1, b] = products[b, 0]
            products[k + 1, k], products[0, k] = products[0, k], 0.0
    root_weight = np.sqrt(total[1])
    for j in range(k):
        anchor = solver.anchors[j] = slider.anchors[j]
        solver.true_anchors[j] = anchor + solver.origins[j]
        if j < k - 1:
            size = abs(anchor) * root_weight + np.sqrt(work[PRODUCTS, 1 + j, k])
            solver.noise[1 + j] = solver.relative_noise[j] * size


@inlined
def _is_in_range(solver: Solver, k: int) -> bool:
    """Whether Float64 holds the squares."""
    fits = True
    for j in range(1, k + 1):
        square, anchor = solver.work[PRODUCTS, j, k], abs(solver.anchors[j - 1])
        size = anchor + abs(solver.work[PRODUCTS, j, 0])
        fits &= square < 1e300 and not (square < 1e-280 and 0 < size < 1e-140)
    return fits


@subroutine
def _centred_squares(total: Floats, k: int) -> float:
    """The outcome's squares about its mean, from a sum that is precise and not centred."""
    size = sum_size(k)
    low, outcome, square = total[size:], size - 1 - k, size - 1
    mean, mean_low = quotient(total[outcome], low[outcome], total[1], low[1])
    return add_product(total[square], low[square], -mean, -mean_low, total[outcome], low[outcome])[0]


@inlined
def _summarize(solver: Solver, count: float, k: int) -> int:
    """Fill the result, but for the residual, and return the rank."""
    work, result = solver.work, solver.result
    rss, explained, rank = work[PRODUCTS, k, k], 0.0, 0
    for j in range(k):
        pivot, result[k + j] = work[PRODUCTS, j, k], np.nan
        if pivot > 0:
            rank += 1
            explained += work[MULTIPLES, k, j] ** 2 * pivot if j else 0.0
            # The diagonal of the bread. A dropped term's stays NaN.
            inverse = result[k + j] = 1 / pivot
            if j:
                result[k] += at_origin(work, j, k, solver.true_anchors) ** 2 * inverse
            for i in range(1, j):
                result[k + i] += work[RELATIONS, j, i] ** 2 * inverse
    variance = rss / (count - rank) if count > rank else np.nan
    for j in range(k):
        relation = work[RELATIONS, k, j] if j else at_origin(work, k, k, solver.true_anchors)
        result[j] = 0.0 - relation if work[PRODUCTS, j, k] > 0 else np.nan
        result[k + j] = np.sqrt(variance * result[k + j])
    result[2 * k] = explained / (explained + rss)
    return rank


@inlined
def _fit(slider: Slider, solver: Solver, count: float, k: int, intercept: bool, precise: bool) -> int:
    """Fit the window that the slider holds, and return its status."""
    if count < solver.min_samples:
        return TOO_FEW_ROWS
    _load(slider, solver, k, intercept, precise)
    if not _is_in_range(solver, k):
        return OUT_OF_RANGE
    work, noise = solver.work, solver.noise[: k + 1 if intercept else k + 2]
    loss = factor_ldl(work, k, count, noise, solver.squares, precise)
    if not precise and loss * max(np.sqrt(count) / 30, 1) > solver.max_loss:
        return LOST_DIGITS
    rank = _summarize(solver, count, k)
    if not intercept and work[PRODUCTS, k + 1, k] <= work[MULTIPLES, k + 1, k]:
        if not precise:
            return LOST_DIGITS
        squares = _centred_squares(slider.sums[TOTAL], k)
        varies = squares > 1e-28 * solver.squares[k]
        solver.result[2 * k] = max(1 - work[PRODUCTS, k, k] / squares, 0.0) if varies else np.nan
    return FITTED if rank == k - 1 + intercept else RANK_DEFICIENT


@inlined
def _precise_residual(solver: Solver, row: Floats, k: int) -> float:
    relation, relation_low = solver.work[RELATIONS, k], solver.work[RELATIONS + 1, k]
    residual, low = exact_sum(row[k], -solver.anchors[k - 1])
    for j in range(k):
        z, z_low = exact_sum(row[j], -solver.anchors[j - 1]) if j else (1.0, 0.0)
        residual, low = add_product(residual, low, relation[j], relation_low[j], z, z_low)
    return residual


@inlined
def _residual(solver: Solver, row: Floats, status: int, k: int, precise: bool) -> float:
    # A row of weight zero need not obey the dependencies among the window's regressors.
    if not (row[0] > 0 or (row[0] == 0 and status == FITTED)):
        return np.nan
    if precise:
        return _precise_residual(solver, row, k)
    relation = solver.work[RELATIONS, k]
    residual = row[k] - solver.anchors[k - 1] + relation[0]
    for j in range(1, k):
        residual += relation[j] * (row[j] - solver.anchors[j - 1])
    return float(residual)


@inlined
def _prefetch(rows: Floats, out: Floats, counts: Ints, row: int, k: int) -> None:
    """Interleaved series leave each row far from the last."""
    prefetch_row(rows, row, 2)
    prefetch_far(address_of(counts) + 8 * row)
    for j in range(2 * k + 2):
        prefetch_far(address_of(out) + j * out.strides[0] + 8 * row)


def _roller(fixed_k: int, precise: bool) -> Callable[..., int]:
    """A kernel for any number of columns, or one about twice as fast for `fixed_k` and an intercept.

    Each is compiled when it is first needed. The precise one redoes what a plain one marked REDO.
    """

    def roll(
        rows: Matrix,
        order: Codes,
        offset: int,
        firsts: Codes,
        stops: Codes,
        has_intercept: bool,
        min_samples: int,
        max_loss: float,
        relative_noise: Vector,
        origins: Vector,
        out: OutMatrix,
        counts: OutCodes,
        block: int,
        sums: OutMatrix,
        anchors: OutVector,
        z: OutMatrix,
        marks: OutCodes,
    ) -> int:
        """Fit the windows `firsts[i]:stops[i]` of the positions `offset + i`; return a bit per status seen.

        Each result goes to its row's column of `out`, (2 k + 2, rows). The arguments after `counts`
        come from `empty_window`.
        """
        k, intercept = fixed_k if fixed_k else rows.shape[1] - 1, has_intercept or fixed_k > 0
        slider = Slider(rows, order, intercept, block, sums, anchors, z, marks)
        work, spare = np.zeros((PLANES, k + 2, k + 1)), np.zeros((5, 2 * k + 2))
        vectors, result = (spare[0], spare[1], spare[2], spare[3]), spare[4]
        solver = Solver(min_samples, max_loss, relative_noise, origins, work, *vectors, result)
        first, stop, status, count, seen = 0, 0, TOO_FEW_ROWS, 0.0, 0
        for i in range(len(firsts)):
            row = row_at(order, offset + i)
            if precise and counts[row] != REDO:
                continue
            if offset + i + AHEAD < len(order):
                _prefetch(rows, out, counts, order[at(offset + i + AHEAD)], k)
            if firsts[i] != first or stops[i] != stop:  # Tied times share a window.
                first, stop = firsts[i], stops[i]
                count = slide(slider, first, stop, k, precise)
                status = _fit(slider, solver, count, k, intercept, precise)
                seen |= 1 << status
            has_fit = status <= RANK_DEFICIENT
            result[2 * k + 1] = _residual(solver, rows[at(row)], status, k, precise)
            for j in range(2 * k + 2):
                out[j, at(row)] = result[j] if has_fit and abs(result[j]) < np.inf else np.nan
            counts[at(row)] = REDO if status == LOST_DIGITS else int(count)
        return seen

    roll.__qualname__ = f"roll_{fixed_k}_{precise}"  # numba names cache files and symbols by this.
    return kernel(roll)


MAX_UNROLLED = 4
ROLLERS = {fixed_k: _roller(fixed_k, precise=False) for fixed_k in range(MAX_UNROLLED + 1)}
roll_precisely = _roller(0, precise=True)
