"""Accumulate weighted cross-products, one row of a table per level.

With `z = [1, columns - anchors]` and weights w, a level's row sums `w z z'`, packed as
`layouts.MomentsRow` shows. An anchor is a value near the level's own, so a far origin costs no digits,
and a constant column gives exact zeros. Sums about other anchors follow without the data. If
`z + d` is z measured from those, and `s = sum(w z)`, then

    sum(w (z + d)(z + d)') = sum(w z z') + (s + d sum(w)) d' + d s'

That is how tables from different threads or machines merge. For shifted sums and their accuracy, see
Chan, Golub and LeVeque (1983), "Algorithms for computing the sample variance".

Rows of data come in one of two ways. `add_by_level` takes them in any order, and adds each to its
level, or a whole stretch at once where many lie together. `add_by_run` takes them sorted by level, and
multiplies matrices, which is faster for many columns.
"""

from typing import NamedTuple

import numpy as np

from polars_fwl.kernels.jit import (
    Codes,
    Floats,
    Ints,
    Matrix,
    OutCodeMatrix,
    OutMatrix,
    OutVector,
    Specs,
    at,
    inlined,
    kernel,
    reduction,
    subroutine,
)
from polars_fwl.kernels.layouts import line_length, moments_row
from polars_fwl.kernels.machine import (
    Room,
    address_of,
    floats_at,
    fma,
    new_zeros,
    pointer,
    prefetch_row,
    registers,
)
from polars_fwl.kernels.tiles import (
    PITCH,
    SHIFT,
    TILE,
    WEIGHTS,
    finish_tile,
    lead,
    level_of,
    load_column,
    load_tile,
    spare_numbers,
    view_tile,
)

INFINITE, WEIGHTLESS = range(2)  # What a tally counts, among the rows left out.
SPARSE_COLUMNS = 6  # With more, testing each value for zero pays: most dummies are.
LONG_STRETCH = 24  # Rows of one level. From this many, summing a product at a time beats a row at a time.


@subroutine
def _count_left_out(
    specs: Specs,
    weights: Specs,
    start: int,
    n: int,
    tile: Floats,
    codes: Codes,
    frequency: bool,
    missing: Floats,
    tally: Floats,
) -> None:
    """Count a loaded tile's unusable rows: `missing` for each level, and the reasons in the `tally`."""
    usable = 0
    for i in range(n):
        usable += tile[WEIGHTS, i] > 0
    if usable == n:
        return
    spare = tile[len(specs) + 1]
    for j in range(len(weights) - 1, -1, -1):  # Backwards, so that `spare` ends up with the weights.
        load_column(weights, j, start, n, spare)
        for i in range(n):
            tally[INFINITE] += abs(spare[i]) == np.inf
    for i in range(n):
        if tile[WEIGHTS, i] > 0:
            continue
        if tile[WEIGHTS, i] == 0:
            tally[WEIGHTLESS] += 1
        else:
            observations = spare[i] if frequency and 0 <= spare[i] < np.inf else 1.0
            missing[level_of(codes, start + i)] += observations
            for j in range(len(specs)):
                tally[INFINITE] += abs(tile[1 + j, i]) == np.inf


class TileToAdd(NamedTuple):
    """The rows of one tile."""

    weights: Floats
    columns: Ints  # Their addresses.
    codes: Ints  # From the tile's first row to the block's last.
    n: int
    frequency: bool


@inlined
def _lines_to_prefetch(k: int, leading: int) -> int:
    """About the cache lines that a row spans. Along a longer row, the processor finds its own way."""
    if leading == 0:
        return (k + 4) // 4
    return k if k <= 3 else min(k - 1, 5)


@inlined
def _scatter(rows: TileToAdd, table: Floats, room: Room, k: int, leading: int, only_means: bool) -> bool:
    """Add the usable rows, and say whether that was all. `only_means` promises no weights or squares."""
    z, columns = room
    for j in range(k):
        columns[j] = rows.columns[j]
    fields = moments_row(k)
    width = fields.products if only_means else table.shape[1]
    codes = rows.codes
    codes_ahead = codes[lead(len(codes) - rows.n) :]
    cache_lines = _lines_to_prefetch(k, leading)
    # A row counts for its weight if that is a frequency, or else for 1. As factors, they need no branch.
    per_weight = 1.0 if rows.frequency else 0.0
    per_row = 1.0 - per_weight
    is_whole = True
    for i in range(rows.n):
        prefetch_row(table, codes_ahead[at(i)], cache_lines)
        weight = 1.0 if only_means else rows.weights[at(i)]
        checked = weight
        for j in range(k):
            z[j] = floats_at(columns[j])[i]
            checked = fma(z[j], 0.0, checked)  # Zero times NaN or an infinity is NaN.
        if not checked > 0:
            is_whole = False
            continue

        row = table[at(codes[at(i)])]
        is_first = row[fields.observations] == 0
        if k == 1:  # Without a branch, which small levels would often mispredict.
            row[fields.anchors] += z[0] * is_first
        elif is_first:
            for j in range(k):
                row[fields.anchors + j] = z[j]
        for j in range(k):
            z[j] -= row[fields.anchors + j]

        row[fields.observations] += 1.0 if only_means else fma(weight, per_weight, per_row)
        row[at(fields.weight)] += weight
        for j in range(k):
            row[at(fields.sums + j)] += weight * z[j]
        position = fields.products
        for a in range(leading):
            scaled = weight * z[a]
            if k <= SPARSE_COLUMNS or scaled != 0:
                for b in range(k - a):
                    row[at(position + b)] += scaled * z[at(a + b)]
            position += k - a
        if position < width:  # The row has room for the later columns' squares.
            for j in range(k - leading):
                row[at(position + j)] += weight * z[at(leading + j)] ** 2
    return is_whole


@reduction
def _has_long_stretches(rows: TileToAdd) -> bool:
    """Whether the rows lie in long stretches of one level, and are all usable."""
    codes, n = rows.codes, rows.n
    if n < LONG_STRETCH or (codes[0] != codes[1] and codes[1] != codes[2]):
        return False
    changes = 0
    for i in range(n - 1):
        changes += codes[at(i)] != codes[at(i + 1)]
    if changes * LONG_STRETCH > n:
        return False
    unusable = 0
    for i in range(n):
        unusable += not rows.weights[at(i)] > 0
    for address in rows.columns:
        for i in range(n):
            unusable += not abs(floats_at(address)[i]) < np.inf
    return unusable == 0


@reduction
def _sum_of_products(
    weights: Floats, left: int, left_anchor: float, right: int, right_anchor: float, first: int, stop: int
) -> float:
    """The columns are given by their addresses."""
    total = 0.0
    for i in range(first, stop):
        total += weights[at(i)] * (floats_at(left)[i] - left_anchor) * (floats_at(right)[i] - right_anchor)
    return total


@reduction
def _sum(weights: Floats, column: int, anchor: float, first: int, stop: int) -> float:
    total = 0.0
    for i in range(first, stop):
        total += weights[at(i)] * (floats_at(column)[i] - anchor)
    return total


@reduction
def _total(weights: Floats, first: int, stop: int) -> float:
    total = 0.0
    for i in range(first, stop):
        total += weights[at(i)]
    return total


@subroutine
def _add_stretches(rows: TileToAdd, table: Floats, leading: int) -> None:
    """Add usable rows a stretch at a time. One by one, each sum in the table would wait for the last."""
    weights, columns, codes = rows.weights, rows.columns, rows.codes
    k = len(columns)
    fields = moments_row(k)
    first = 0
    while first < rows.n:
        stop = rows.n
        for i in range(first + 1, rows.n):
            if codes[at(i)] != codes[at(first)]:
                stop = i
                break
        row = table[at(codes[at(first)])]
        anchors = row[fields.anchors :]
        if row[fields.observations] == 0:
            for j in range(k):
                anchors[j] = floats_at(columns[j])[first]
        weight = _total(weights, first, stop)
        row[fields.observations] += weight if rows.frequency else stop - first
        row[fields.weight] += weight
        position = fields.products
        for a in range(k):
            row[fields.sums + a] += _sum(weights, columns[a], anchors[a], first, stop)
            for b in range(a, a + line_length(1 + a, k, leading)):
                if position < len(row):
                    left, right = columns[a], columns[b]
                    row[position] += _sum_of_products(
                        weights, left, anchors[a], right, anchors[b], first, stop
                    )
                position += 1
        first = stop


@kernel
def add_by_level(
    specs: Specs,
    weights: Specs,
    codes: Codes,
    leading: int,
    frequency: bool,
    table: OutMatrix,
    missing: OutVector,
    tally: OutVector,
    tile: OutMatrix,
    addresses: OutCodeMatrix,
) -> None:
    """Add each row to the table row of its code. A level's first row is its anchor."""
    k = len(specs)
    places = addresses[0, :k]
    few = (registers(np.float64), registers(np.int64))
    many = (spare_numbers(tile, k), places)
    for start in range(0, len(codes), TILE):
        n = min(TILE, len(codes) - start)
        has_unit_weights = view_tile(specs, weights, start, n, tile, places)
        only_means = has_unit_weights and table.shape[1] == moments_row(k).products
        rows = TileToAdd(tile[WEIGHTS], places, codes[start:], n, frequency)
        if _has_long_stretches(rows):
            _add_stretches(rows, table, leading)
            continue
        # The commonest shapes get loops of constant length. The last column's line is just its square,
        # so `leading == k` has the layout of `leading == k - 1`.
        if k == 1 and only_means:
            is_whole = _scatter(rows, table, few, 1, 0, True)
        elif k == 3 and only_means:
            is_whole = _scatter(rows, table, few, 3, 0, True)
        elif k == 1 and leading == 0:
            is_whole = _scatter(rows, table, few, 1, 0, False)
        elif k == 2 and leading >= 1:
            is_whole = _scatter(rows, table, few, 2, 1, False)
        elif k == 2:
            is_whole = _scatter(rows, table, few, 2, 0, False)
        elif k == 3 and leading == 0:
            is_whole = _scatter(rows, table, few, 3, 0, False)
        elif k == 3 and leading >= 2:
            is_whole = _scatter(rows, table, few, 3, 2, False)
        elif k == 4 and leading == 0:
            is_whole = _scatter(rows, table, few, 4, 0, False)
        elif k == 4 and leading >= 3:
            is_whole = _scatter(rows, table, few, 4, 3, False)
        elif k == 5 and leading >= 4:
            is_whole = _scatter(rows, table, few, 5, 4, False)
        elif k == 6 and leading >= 5:
            is_whole = _scatter(rows, table, few, 6, 5, False)
        elif k == 6 and only_means:
            is_whole = _scatter(rows, table, few, 6, 0, True)
        elif k == 5 and only_means:
            is_whole = _scatter(rows, table, few, 5, 0, True)
        else:
            is_whole = _scatter(rows, table, many, k, leading, False)
        if not is_whole:
            finish_tile(places, n, tile)
            _count_left_out(specs, weights, start, n, tile, codes, frequency, missing, tally)


@reduction
def _multiply_three_by_three(tile: Floats, a: int, b: int, n: int, gram: Floats) -> None:
    """Add the products of three tile rows with three others. Nine sums stay in registers, even AVX2's."""
    s00 = s01 = s02 = s10 = s11 = s12 = s20 = s21 = s22 = 0.0
    left, right = tile[a:], tile[b:]
    for i in range(n):
        a0, a1, a2 = left[0, i], left[1, i], left[2, i]
        b0, b1, b2 = right[0, i], right[1, i], right[2, i]
        s00, s01, s02 = s00 + a0 * b0, s01 + a0 * b1, s02 + a0 * b2
        s10, s11, s12 = s10 + a1 * b0, s11 + a1 * b1, s12 + a1 * b2
        s20, s21, s22 = s20 + a2 * b0, s21 + a2 * b1, s22 + a2 * b2
    sums = (s00, s01, s02, s10, s11, s12, s20, s21, s22)
    for i in range(9):
        gram[at(a + i // 3), at(b + i % 3)] += sums[i]


@reduction
def _weigh(tile: Floats, n: int, k: int, frequency: bool) -> float:
    """Multiply rows by the roots of their weights, zeroing the missing, and count the observations."""
    root = tile[WEIGHTS]
    count = 0.0
    for i in range(n):
        weight = root[i] if root[i] > 0 else 0.0
        count += weight if frequency else weight > 0
        root[i] = np.sqrt(weight)
    for j in range(1, k + 1):
        values = tile[j]
        for i in range(n):
            scaled = values[i] * root[i]
            values[i] = scaled if root[i] > 0 else 0.0
    return count


@subroutine
def _anchor_at_mean(tile: Floats, n: int, k: int, anchors: Floats) -> None:
    """Centre a tile on its running mean, which for a constant column is that constant exactly."""
    total = 0.0
    for i in range(n):
        if tile[WEIGHTS, i] > 0:
            total += tile[WEIGHTS, i]
            share = tile[WEIGHTS, i] / total
            for j in range(k):
                anchors[j] += share * (tile[1 + j, i] - anchors[j])
    for j in range(k):
        for i in range(n):
            tile[1 + j, i] -= anchors[j]


@subroutine
def _add_packed(gram: Floats, k: int, leading: int, row: Floats) -> None:
    """Add a matrix of products to a row's triangle, and clear it for the next level."""
    position = moments_row(k).weight
    for a in range(k + 1):
        for b in range(a, a + line_length(a, k, leading)):
            if position < len(row):
                row[position] += gram[a, b]
            gram[a, b] = 0.0
            position += 1


@kernel
def add_by_run(
    specs: Specs,
    weights: Specs,
    starts: Codes,
    leading: int,
    frequency: bool,
    table: OutMatrix,
    missing: OutVector,
    tally: OutVector,
    centred: Specs,
) -> None:
    """Add the rows from `starts[level]` to the next level's start, as a matrix product.

    `centred` is a copy of `specs`, whose shifts are changed so that loading subtracts the anchors.
    """
    k, spec_width = specs.shape
    fields = moments_row(k)
    padded = (k + 3) // 3 * 3  # The constant and the columns, rounded up to a multiple of three.
    tile = new_zeros(padded + 1, PITCH)
    gram = new_zeros(padded, padded)
    no_codes = starts[:0]
    given_as_floats = pointer(address_of(specs), np.float64)
    centred_as_floats = pointer(address_of(centred), np.float64)
    for level in range(len(starts) - 1):
        row, stop = table[level], starts[level + 1]
        for start in range(starts[level], stop, TILE):
            n = min(TILE, stop - start)
            for j in range(k):
                shift = j * spec_width + SHIFT
                centred_as_floats[shift] = given_as_floats[shift] + row[fields.anchors + j]
            plain = load_tile(centred, weights, start, n, tile)
            if not plain:
                _count_left_out(specs, weights, start, n, tile, no_codes, frequency, missing[level:], tally)
            if row[fields.observations] == 0:
                _anchor_at_mean(tile, n, k, row[fields.anchors :])
            row[fields.observations] += n if plain else _weigh(tile, n, k, frequency)
            # The tile now holds `sqrt(w) z`. Past the leading columns only the diagonal is needed.
            for a in range(0, padded, 3):
                for b in range(a, padded if a <= leading else a + 3, 3):
                    _multiply_three_by_three(tile, a, b, n, gram)
        if stop > starts[level]:
            _add_packed(gram, k, leading, row)


@inlined
def _merge(table: Floats, other: Floats, shift: Floats, k: int, leading: int, keep_anchors: bool) -> None:
    """`shift` is room for the d of this module's formula. Flags multiply, since branches would mispredict."""
    fields = moments_row(k)
    for level in range(len(table)):
        row, extra = table[level], other[level]
        is_filled = extra[fields.observations] != 0
        if k > 1 and not is_filled:  # For one column, the branch would cost more than it saves.
            continue
        adopts_anchors = (row[fields.observations] == 0) & (not keep_anchors) & is_filled
        row[fields.observations] += extra[fields.observations]
        shift[0] = 0.0
        for j in range(k):
            anchor = fields.anchors + j
            row[anchor] += extra[anchor] * adopts_anchors
            shift[1 + j] = (extra[anchor] - row[anchor]) * is_filled

        weight = extra[fields.weight]
        position = fields.weight
        for a in range(k + 1):
            moved_sum = extra[fields.weight + a] + weight * shift[a]  # The triangle's first line is s.
            for b in range(a, a + line_length(a, k, leading)):
                if position < len(row):
                    moved = moved_sum * shift[b] + shift[a] * extra[fields.weight + b]
                    row[position] += extra[position] + moved
                position += 1


@kernel
def merge(table: OutMatrix, other: Matrix, k: int, leading: int, keep_anchors: bool) -> None:
    """Add `other` to `table`, moved to its anchors. An empty level may take the other's anchors."""
    if k == 1 and leading == 0:
        _merge(table, other, registers(np.float64), 1, 0, keep_anchors)
    else:
        _merge(table, other, new_zeros(1, k + 1)[0], k, leading, keep_anchors)
