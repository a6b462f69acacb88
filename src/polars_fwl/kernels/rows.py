"""Apply each level's linear functions to its rows.

For a row in some level, with regressors x and a target y, a fitted table gives the residual

    (y - anchor) - coefficients' [1, x - anchors]

from that level's row, which is packed as `layouts.CoefficientRow` shows. Several tables, one for each
absorbed term, are subtracted in turn from a tile while it is in the cache.
"""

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
from polars_fwl.kernels.layouts import coefficient_row
from polars_fwl.kernels.machine import (
    WORD_BYTES,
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
    WEIGHTS,
    finish_tile,
    lead,
    load_column,
    spare_numbers,
    view_tile,
)

# A term is described by the addresses of its codes (0 for one level) and of its table of coefficients,
# and by its number of regressors.
TERM_WIDTH = 3
TERM_CODES, TERM_TABLE, TERM_REGRESSORS = range(TERM_WIDTH)
TARGETS_AT_ONCE = 4  # The addresses of this many targets and their results fill the `registers`.


class TileToSubtract(NamedTuple):
    """The rows of one tile, for one term. Columns and the table are given by their addresses."""

    regressors: Ints
    targets: Ints
    results: Ints
    codes: Ints
    n: int
    table: int
    row_bytes: int
    lead: int  # How many rows ahead to prefetch.


@inlined
def _subtract_by_row(rows: TileToSubtract, room: Room, q: int, first: int, count: int) -> float:
    """For `count` targets from the `first`, which is 0 if there are regressors. Returns the results' sum."""
    z, places = room
    for j in range(q):
        places[j] = rows.regressors[j]
    targets, results = q, q + count  # Where those start among the places.
    for c in range(count):
        places[targets + c] = rows.targets[first + c]
        places[results + c] = rows.results[first + c]

    # Addresses in the table's first row, moved on to the first target. To another level's, add `row`.
    fields = coefficient_row(q, len(rows.targets))
    anchors = rows.table + WORD_BYTES * first
    coefficients = rows.table + WORD_BYTES * (fields.minus_coefficients + first * fields.per_target)
    last_coefficient = coefficients + WORD_BYTES * (count * fields.per_target - 1)
    codes = rows.codes
    total = 0.0
    for i in range(rows.n):
        row_ahead = rows.row_bytes * codes[i + rows.lead]
        prefetch_near(anchors + row_ahead)
        if q + count > 1:
            prefetch_near(last_coefficient + row_ahead)
        row = rows.row_bytes * codes[i]
        row_total = -0.0  # Adding to minus zero changes nothing, so the compiler leaves it out.
        for j in range(q):
            z[j] = floats_at(places[j])[i] - floats_at(anchors + row)[fields.regressor_anchors + j]
        for c in range(count):
            minus = floats_at(coefficients + row + WORD_BYTES * c * fields.per_target)
            left = floats_at(places[targets + c])[i] - floats_at(anchors + row)[fields.target_anchors + c]
            left += minus[0]
            for j in range(q):
                left += minus[1 + j] * z[j]
            floats_at(places[results + c])[i] = left
            row_total += left
        total += row_total
    return total


@subroutine
def _subtract_by_level(rows: TileToSubtract, many: Room, q: int) -> float:
    """The commonest shapes get loops of constant length."""
    t = len(rows.targets)
    few = (registers(np.float64), registers(np.int64))
    if q == 1 and t == 1:
        return _subtract_by_row(rows, few, 1, 0, 1)
    if q == 3 and t == 1:
        return _subtract_by_row(rows, few, 3, 0, 1)
    if q > 0:
        return _subtract_by_row(rows, many, q, 0, t)
    total = 0.0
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
    """For a table of one level."""
    row, n = floats_at(rows.table), rows.n
    fields = coefficient_row(q, len(rows.targets))
    for target in range(len(rows.targets)):
        given, left = floats_at(rows.targets[target]), floats_at(rows.results[target])
        first = fields.minus_coefficients + target * fields.per_target
        anchor = row[fields.target_anchors + target]
        minus_constant = row[first]
        for i in range(n):
            left[i] = given[i] - anchor + minus_constant
        for j in range(q):
            values = floats_at(rows.regressors[j])
            anchor = row[fields.regressor_anchors + j]
            minus_slope = row[first + 1 + j]
            for i in range(n):
                left[i] += minus_slope * (values[i] - anchor)
    return _sum(rows.results, n)


@kernel
def subtract(
    specs: Specs,
    weights: Specs,
    length: int,
    terms: Specs,
    out: OutMatrix,
    offset: int,
    tile: OutMatrix,
    addresses: OutCodeMatrix,
) -> int:
    """Write what some fitted terms leave of the targets to `out[:, offset:]`, and count the NaNs.

    The columns are each term's regressors in turn, and then the targets. A row that is missing,
    or whose level was not fitted, gets NaN. The last two arguments come from `new_scratch`.
    """
    k, t = len(specs), len(out)
    places, results = addresses[0, :k], addresses[1, :t]
    many = (spare_numbers(tile, k), addresses[2])
    nans = 0
    for start in range(0, length, TILE):
        n = min(TILE, length - start)
        plain = view_tile(specs, weights, start, n, tile, places)
        for target in range(t):
            results[target] = address_of(out[target, offset + start :])
        regressors, targets = places, places[k - t :]
        total = 0.0
        for term in terms:
            q = term[TERM_REGRESSORS]
            codes = pointer(term[TERM_CODES] + WORD_BYTES * start, np.int64)
            row_bytes = WORD_BYTES * coefficient_row(q, t).width
            rows = TileToSubtract(
                regressors, targets, results, codes, n, term[TERM_TABLE], row_bytes, lead(length - start - n)
            )
            total = _subtract_by_level(rows, many, q) if term[TERM_CODES] else _subtract_by_column(rows, q)
            regressors = regressors[q:]
            targets = results  # The next term subtracts from what this one left.
        if not (plain and abs(total) < np.inf):  # Any missing input shows in the sum of the results.
            finish_tile(places, n, tile)
            for address in results:
                left = floats_at(address)
                for i in range(n):
                    left[i] += 0.0 * tile[WEIGHTS, i]  # NaN where the row is missing.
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
                    row = matrices[codes[at(start + i)], a]
                    total = 0.0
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
