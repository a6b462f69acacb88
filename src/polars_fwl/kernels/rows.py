"""Apply each level's linear functions to its rows."""

import numpy as np
from numba import carray

from polars_fwl.kernels.jit import (
    Codes,
    Floats,
    Ints,
    Matrix,
    OutMatrix,
    Specs,
    Stack,
    at,
    inlined,
    kernel,
    subroutine,
)
from polars_fwl.kernels.machine import (
    Room,
    address_of,
    floats_at,
    new_zeros,
    pointer,
    prefetch_near,
    registers,
)
from polars_fwl.kernels.tiles import (
    AHEAD,
    PITCH,
    TILE,
    finish_tile,
    load_column,
    prefetch_until,
    view_tile,
)

# A layer is described by the addresses of its codes (0 for one level) and its table, and by its
# numbers of levels and regressors.
LAYER_CODES, LAYER_TABLE, LAYER_LEVELS, LAYER_REGRESSORS = range(4)
PANEL = 4  # Means are subtracted from this many targets at a time.


@inlined
def _subtract_by_row(
    regressors: Ints,
    targets: Ints,
    results: Ints,
    n: int,
    codes: Codes,
    layer: Floats,
    room: Room,
    q: int,
    first: int,
    count: int,
) -> None:
    """For `count` targets from the `first`. The first three arguments hold addresses."""
    z, places = room
    for j in range(q):
        places[j] = regressors[j]
    for c in range(count):
        places[q + c], places[q + count + c] = targets[first + c], results[first + c]
    anchors, relations = at(q + first), at(q + len(targets) + first * (q + 1))
    until = prefetch_until(layer, codes)
    for i in range(n):
        if i < until:
            ahead = address_of(layer[at(codes[at(i + AHEAD)])])
            prefetch_near(ahead + 8 * first)
            if q + count > 1:
                prefetch_near(ahead + 8 * np.int64(relations) + 8 * (count * (q + 1) - 1))
        row = layer[at(codes[i])]
        for j in range(q):
            z[j] = floats_at(places[j])[i] - row[j]
        for c in range(count):
            relation = relations + at(c * (q + 1))
            left = floats_at(places[q + c])[i] - row[anchors + at(c)] + row[relation]
            for j in range(q):
                left += row[relation + at(1 + j)] * z[j]
            floats_at(places[q + count + c])[i] = left


@subroutine
def _subtract_by_column(regressors: Ints, targets: Ints, results: Ints, n: int, row: Floats, q: int) -> None:
    t = len(targets)
    for target in range(t):
        first, given, left = q + t + target * (q + 1), floats_at(targets[target]), floats_at(results[target])
        anchor, constant = row[q + target], row[first]
        for i in range(n):
            left[i] = given[i] - anchor + constant
        for j in range(q):
            values, anchor, slope = floats_at(regressors[j]), row[j], row[first + 1 + j]
            for i in range(n):
                left[i] += slope * (values[i] - anchor)


@subroutine
def _subtract_layer(
    regressors: Ints, targets: Ints, results: Ints, n: int, codes: Codes, layer: Floats, many: Room, q: int
) -> None:
    """The commonest shapes get loops of constant length."""
    t, few = len(targets), (registers(np.float64), registers(np.int64))
    if q == 0:
        for first in range(0, t, PANEL):
            if t - first == 1:
                _subtract_by_row(regressors, targets, results, n, codes, layer, few, 0, first, 1)
            elif t - first == 2:
                _subtract_by_row(regressors, targets, results, n, codes, layer, few, 0, first, 2)
            elif t - first == 3:
                _subtract_by_row(regressors, targets, results, n, codes, layer, few, 0, first, 3)
            else:
                _subtract_by_row(regressors, targets, results, n, codes, layer, few, 0, first, PANEL)
    elif q == 1 and t == 1:
        _subtract_by_row(regressors, targets, results, n, codes, layer, few, 1, 0, 1)
    elif q == 3 and t == 1:
        _subtract_by_row(regressors, targets, results, n, codes, layer, few, 3, 0, 1)
    else:
        _subtract_by_row(regressors, targets, results, n, codes, layer, many, q, 0, t)


@subroutine
def _count_not_finite(results: Ints, n: int) -> int:
    count = 0
    for address in results:
        values = floats_at(address)
        for i in range(n):
            count += not abs(values[i]) < np.inf
    return count


@kernel
def subtract(specs: Specs, weights: Specs, length: int, layers: Specs, out: OutMatrix, offset: int) -> int:
    """Write what some layers leave of the targets to `out[:, offset:]`. Returns zero if there is no NaN.

    The columns are each layer's regressors in turn, and then the targets. A row that is missing,
    or whose level was not fitted, gets NaN.
    """
    k, t, nans = len(specs), len(out), 0
    tile, places, results = new_zeros(k + 2, PITCH), np.empty(k, np.int64), np.empty(t, np.int64)
    many = new_zeros(1, k)[0], np.empty(k + t, np.int64)
    for start in range(0, length, TILE):
        n, regressors, targets = min(TILE, length - start), places, places[k - t :]
        plain = view_tile(specs, weights, start, n, tile, places)
        for target in range(t):
            results[target] = address_of(out[target, offset + start :])
        for layer in layers:
            q = layer[LAYER_REGRESSORS]
            table = carray(pointer(layer[LAYER_TABLE], np.float64), (layer[LAYER_LEVELS], q + t * (q + 2)))
            codes = carray(pointer(layer[LAYER_CODES] + 8 * start, np.int64), length - start)
            if layer[LAYER_CODES]:
                _subtract_layer(regressors, targets, results, n, codes, table, many, q)
            else:
                _subtract_by_column(regressors, targets, results, n, table[0], q)
            regressors, targets = regressors[q:], results
        if not plain or _count_not_finite(results, n):
            finish_tile(places, n, tile)
            for target in range(t):
                left = out[target, offset + start :]
                for i in range(n):
                    left[i] += 0.0 * tile[0, i]
            nans += _count_not_finite(results, n)
    return nans


@kernel
def combine(specs: Specs, codes: Codes, anchors: Matrix, matrices: Stack, out: OutMatrix) -> None:
    """Write `matrices[level] @ [1, columns - anchors[level]]` of each row to a column of `out`.

    `anchors` may have further columns, which are ignored. No matrices stand for the identity.
    """
    q, length = len(specs), out.shape[1]
    tile = np.ones((q + 1, PITCH))
    for start in range(0, length, TILE):
        n = min(TILE, length - start)
        for j in range(q):
            values = tile[1 + j]
            load_column(specs, j, start, n, values)
            if len(codes):
                for i in range(n):
                    values[i] -= anchors[codes[at(start + i)], j]
            else:
                anchor = anchors[0, j]
                for i in range(n):
                    values[i] -= anchor
        for a in range(len(out)):
            part = out[a, start:]
            if len(matrices) == 0:
                for i in range(n):
                    part[i] = tile[a, i]
            elif len(codes):
                for i in range(n):
                    row, total = matrices[codes[at(start + i)], a], 0.0
                    for b in range(q + 1):
                        total += row[b] * tile[b, i]
                    part[i] = total
            else:
                part[:n] = 0.0
                for b in range(q + 1):
                    factor = matrices[0, a, b]
                    if factor != 0:
                        for i in range(n):
                            part[i] += factor * tile[b, i]
