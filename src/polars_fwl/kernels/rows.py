"""Apply each level's linear functions to its rows."""

from typing import NamedTuple

import numpy as np

from polars_fwl.kernels.jit import (
    Codes,
    Ints,
    Matrix,
    OutCodeMatrix,
    OutMatrix,
    Specs,
    Stack,
    at,
    inlined,
    kernel,
    reduction,
    subroutine,
)
from polars_fwl.kernels.machine import (
    Room,
    address_of,
    floats_at,
    pointer,
    prefetch_near,
    registers,
)
from polars_fwl.kernels.tiles import (
    PITCH,
    TILE,
    finish_tile,
    lead,
    load_column,
    spare_numbers,
    view_tile,
)

# A layer is described by the addresses of its codes (0 for one level) and its table, and by its
# number of regressors.
LAYER_CODES, LAYER_TABLE, LAYER_REGRESSORS = range(3)
TARGETS_AT_ONCE = 4  # The addresses of so many targets and their results fill the `registers`.


class TileToSubtract(NamedTuple):
    """The rows of one tile, for one layer. Columns are given by their addresses."""

    regressors: Ints
    targets: Ints
    results: Ints
    codes: Ints
    n: int
    table: int
    row_bytes: int
    lead: int


@inlined
def _subtract_by_row(rows: TileToSubtract, room: Room, q: int, first: int, count: int) -> float:
    """For `count` targets from the `first`, which is 0 if there are regressors. Returns the results' sum."""
    (z, places), codes, total = room, rows.codes, 0.0
    for j in range(q):
        places[j] = rows.regressors[j]
    for c in range(count):
        places[q + c], places[q + count + c] = rows.targets[first + c], rows.results[first + c]
    anchors = rows.table + 8 * first
    relations = rows.table + 8 * (q + len(rows.targets) + first * (q + 1))
    for i in range(rows.n):
        ahead = rows.row_bytes * codes[i + rows.lead]
        prefetch_near(anchors + ahead)
        if q + count > 1:
            prefetch_near(relations + ahead + 8 * (count * (q + 1) - 1))
        row, row_total = rows.row_bytes * codes[i], -0.0
        for j in range(q):
            z[j] = floats_at(places[j])[i] - floats_at(anchors + row)[j]
        for c in range(count):
            relation = floats_at(relations + row + 8 * c * (q + 1))
            left = floats_at(places[q + c])[i] - floats_at(anchors + row)[q + c] + relation[0]
            for j in range(q):
                left += relation[1 + j] * z[j]
            floats_at(places[q + count + c])[i] = left
            row_total += left
        total += row_total
    return total


@subroutine
def _subtract_by_level(rows: TileToSubtract, many: Room, q: int) -> float:
    """The commonest shapes get loops of constant length."""
    t, few, total = len(rows.targets), (registers(np.float64), registers(np.int64)), 0.0
    if q == 1 and t == 1:
        return _subtract_by_row(rows, few, 1, 0, 1)
    if q == 3 and t == 1:
        return _subtract_by_row(rows, few, 3, 0, 1)
    if q > 0:
        return _subtract_by_row(rows, many, q, 0, t)
    for first in range(0, t, TARGETS_AT_ONCE):
        if t - first == 1:
            total += _subtract_by_row(rows, few, 0, first, 1)
        elif t - first == 2:
            total += _subtract_by_row(rows, few, 0, first, 2)
        elif t - first == 3:
            total += _subtract_by_row(rows, few, 0, first, 3)
        else:
            total += _subtract_by_row(rows, few, 0, first, TARGETS_AT_ONCE)
    return total


@reduction
def _sum(results: Ints, n: int) -> float:
    total = 0.0
    for address in results:
        for i in range(n):
            total += floats_at(address)[i]
    return total


@subroutine
def _subtract_by_column(rows: TileToSubtract, q: int) -> float:
    """For a layer of one level."""
    row, t, n = floats_at(rows.table), len(rows.targets), rows.n
    for target in range(t):
        given, left = floats_at(rows.targets[target]), floats_at(rows.results[target])
        first = q + t + target * (q + 1)
        anchor, constant = row[q + target], row[first]
        for i in range(n):
            left[i] = given[i] - anchor + constant
        for j in range(q):
            values, anchor, slope = floats_at(rows.regressors[j]), row[j], row[first + 1 + j]
            for i in range(n):
                left[i] += slope * (values[i] - anchor)
    return _sum(rows.results, n)


@kernel
def subtract(
    specs: Specs,
    weights: Specs,
    length: int,
    layers: Specs,
    out: OutMatrix,
    offset: int,
    tile: OutMatrix,
    addresses: OutCodeMatrix,
) -> int:
    """Write what some layers leave of the targets to `out[:, offset:]`, and count the NaNs.

    The columns are each layer's regressors in turn, and then the targets. A row that is missing,
    or whose level was not fitted, gets NaN. The last two arguments come from `new_scratch`.
    """
    k, t, nans = len(specs), len(out), 0
    places, results, many = addresses[0, :k], addresses[1, :t], (spare_numbers(tile, k), addresses[2])
    for start in range(0, length, TILE):
        n, regressors, targets, total = min(TILE, length - start), places, places[k - t :], 0.0
        plain = view_tile(specs, weights, start, n, tile, places)
        for target in range(t):
            results[target] = address_of(out[target, offset + start :])
        for layer in layers:
            q, codes = layer[LAYER_REGRESSORS], pointer(layer[LAYER_CODES] + 8 * start, np.int64)
            table, row_bytes = layer[LAYER_TABLE], 8 * (q + t * (q + 2))
            rows = TileToSubtract(
                regressors, targets, results, codes, n, table, row_bytes, lead(length - start - n)
            )
            total = _subtract_by_level(rows, many, q) if layer[LAYER_CODES] else _subtract_by_column(rows, q)
            regressors, targets = regressors[q:], results
        if not (plain and abs(total) < np.inf):  # Any missing input shows in the sum of the results.
            finish_tile(places, n, tile)
            for address in results:
                left = floats_at(address)
                for i in range(n):
                    left[i] += 0.0 * tile[0, i]
                    nans += left[i] != left[i]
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
