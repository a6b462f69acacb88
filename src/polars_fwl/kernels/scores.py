"""Sum scores, and their outer products: the meat of a sandwich covariance.

A row's score is its regressors times its weighted residual. With `s[c]` the sum of the scores in a
cluster, the meat is `sum(s[c] s[c]')`. With `s[t]` their sum in a period, it is

    sum over t and u of max(1 - |t - u| / (lags + 1), 0) s[t] s[u]'

These are Bartlett's weights, as in Newey and West (1987). A table of sums has a row for each cluster or
period: the count of its rows, and then the sums.
"""

from polars_fwl.kernels.jit import (
    Codes,
    Floats,
    Matrix,
    OutMatrix,
    OutStack,
    Specs,
    at,
    inlined,
    kernel,
)
from polars_fwl.kernels.machine import new_zeros, prefetch_row
from polars_fwl.kernels.tiles import AHEAD, PITCH, TILE, WEIGHTS, level_of, load_tile


@inlined
def _sum_rows(tile: Floats, n: int, codes: Codes, table: Floats, k: int) -> None:
    for i in range(n):
        if i + AHEAD < len(codes):
            prefetch_row(table, codes[at(i + AHEAD)], 1 if k < 4 else 2)
        factor = tile[WEIGHTS, at(i)]
        if factor == factor:  # Not NaN, so the row is not missing.
            row = table[at(level_of(codes, i))]
            row[0] += 1.0
            for j in range(1, k + 1):
                row[j] += factor * tile[j, at(i)]


@kernel
def sum_by_level(specs: Specs, factors: Specs, length: int, codes: Codes, table: OutMatrix) -> None:
    """Count rows in `table[level, 0]` and add `factor * columns` to the rest. Missing rows are skipped."""
    k = len(specs)
    tile = new_zeros(k + 2, PITCH)
    for start in range(0, length, TILE):
        n = min(TILE, length - start)
        load_tile(specs, factors, start, n, tile)
        if k == 2:
            _sum_rows(tile, n, codes[start:], table, 2)
        elif k == 3:
            _sum_rows(tile, n, codes[start:], table, 3)
        elif k == 4:
            _sum_rows(tile, n, codes[start:], table, 4)
        else:
            _sum_rows(tile, n, codes[start:], table, k)


@kernel
def sum_outer_products(left: Matrix, right: Matrix, codes: Codes, first: int, out: OutStack) -> None:
    """Add the outer product of each row of `left` and `right`, from column `first` on, to its level."""
    for i in range(len(left)):
        total, others = out[at(level_of(codes, i))], right[i, first:]
        for a in range(len(total)):
            factor = left[i, at(first + a)]
            for b in range(len(total)):
                total[a, b] += factor * others[b]


@kernel
def weigh_lags(series: Codes, periods: Codes, scores: Matrix, lags: int, out: OutMatrix) -> None:
    """Each row plus twice its earlier rows under Bartlett's weights. Rows are sorted by period.

    The meat is then the symmetric part of `scores' out`. Column 0, the count, is passed over.
    """
    slope = 2 / (lags + 1)
    earliest = 0
    for i in range(len(scores)):
        period = periods[at(i)]
        while series[at(earliest)] != series[at(i)] or period - periods[at(earliest)] > lags:
            earliest += 1
        for j in range(1, scores.shape[1]):
            total = scores[at(i), at(j)]
            for row in range(earliest, i):
                total += (2 - slope * (period - periods[at(row)])) * scores[at(row), at(j)]
            out[at(i), at(j)] = total
