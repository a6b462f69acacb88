"""Read columns where they lie, a cache-sized tile at a time.

A column is a row of integers, its spec, which says where its values are and how to read them.
So one compiled kernel takes any number of columns, of any dtype, with nulls, and copies none.
"""

import numpy as np

from polars_fwl.kernels.jit import Floats, Ints, OutMatrix, OutVector, Specs, inlined, kernel, subroutine
from polars_fwl.kernels.machine import address_of, aligned_zeros, floats_at, new_zeros, pointer, prefetch_far

# The fields of a spec. Row i reads element START + i, as (value - ORIGIN) / UNIT for integers.
# If CODES is an address, that is multiplied by the dummy `codes[START + i] == LEVEL`. Then SHIFT,
# the bits of a float, is subtracted. The row is NaN where bit FIRST_BIT + i of VALIDITY is clear.
START, FIRST_BIT, KIND, ADDRESS, VALIDITY, ORIGIN, UNIT, SHIFT, CODES, LEVEL = range(10)
ONES, FLOAT64, INT64, FLOAT32, INT32 = range(5)

TILE = 512
PITCH = TILE + 8  # Rows a power of two apart would compete for the same cache lines.
AHEAD = 40  # How many rows ahead a kernel asks for the table row that it will need.
FEW_COLUMNS = 4  # Hopping between more defeats the processor's own prefetching.


def new_scratch(k: int) -> tuple[Floats, Ints]:
    """A tile for k columns followed by k `spare_numbers`, and three rows for their addresses.

    Callers allocate these, since a kernel that did would count references to every view it takes.
    """
    return aligned_zeros(k + 3 + k // PITCH, PITCH), np.empty((3, 2 * k), np.int64)


@subroutine
def _convert(specs: Specs, column: int, first: int, n: int, out: Floats) -> None:
    kind, address = specs[column, KIND], specs[column, ADDRESS]
    if kind == FLOAT32:
        singles = pointer(address + 4 * first, np.float32)
        for i in range(n):
            out[i] = singles[i]
    elif kind == INT64:
        longs, origin = pointer(address + 8 * first, np.int64), specs[column, ORIGIN]
        for i in range(n):
            # In halves, because the difference may not fit in 64 bits.
            high, low = (longs[i] >> 32) - (origin >> 32), (longs[i] & 0xFFFFFFFF) - (origin & 0xFFFFFFFF)
            out[i] = high * 4294967296.0 + low
    elif kind == INT32:
        shorts = pointer(address + 4 * first, np.int32)
        for i in range(n):
            out[i] = shorts[i]
    else:
        doubles = pointer(address + 8 * first, np.float64)
        for i in range(n):
            out[i] = doubles[i] if kind == FLOAT64 else 1.0
    unit = specs[column, UNIT]
    for i in range(n if unit > 1 else 0):
        out[i] /= unit
    codes, level = pointer(specs[column, CODES] + 8 * first, np.int64), specs[column, LEVEL]
    for i in range(n if specs[column, CODES] else 0):
        out[i] *= codes[i] == level


@subroutine
def _mark_nulls(validity: int, bit: int, n: int, out: Floats) -> bool:
    """Write NaN for each null, and say whether there was any."""
    bitmap, found = pointer(validity, np.uint8), False
    for byte in range(bit >> 3, (bit + n + 7) >> 3):
        nulls = bitmap[byte] ^ 255
        while nulls:
            lowest = nulls & -nulls
            i = 8 * byte - bit + ((lowest & 0xAA) > 0) + 2 * ((lowest & 0xCC) > 0) + 4 * (lowest > 15)
            if 0 <= i < n:
                out[i], found = np.nan, True
            nulls ^= lowest
    return found


@subroutine
def _prefetch_next(specs: Specs, column: int, start: int) -> None:
    kind = specs[column, KIND]
    width = 0 if kind == ONES or len(specs) <= FEW_COLUMNS else 4 if kind >= FLOAT32 else 8
    for offset in range(0, width * TILE, 64):
        prefetch_far(specs[column, ADDRESS] + width * (specs[column, START] + start + TILE) + offset)


@subroutine
def load_column(specs: Specs, column: int, start: int, n: int, out: Floats) -> bool:
    """Write `n` rows of one column, from row `start`, into `out`. True means that all are finite."""
    _prefetch_next(specs, column, start)
    first, kind, address = specs[column, START] + start, specs[column, KIND], specs[column, ADDRESS]
    shift, finite = pointer(address_of(specs[column]), np.float64)[SHIFT], 0
    if kind == FLOAT64 and not specs[column, CODES]:
        doubles = pointer(address + 8 * first, np.float64)
        for i in range(n):
            out[i] = doubles[i] - shift
            finite += abs(out[i]) < np.inf
    elif kind == ONES and specs[column, CODES]:
        codes, level, finite = pointer(specs[column, CODES] + 8 * first, np.int64), specs[column, LEVEL], n
        for i in range(n):
            out[i] = (codes[i] == level) - shift
    else:
        _convert(specs, column, first, n, out)
        for i in range(n):
            out[i] -= shift
            finite += abs(out[i]) < np.inf
    validity = specs[column, VALIDITY]
    has_nulls = validity != 0 and _mark_nulls(validity, specs[column, FIRST_BIT] + start, n, out)
    return finite == n and not has_nulls


@subroutine
def load_tile(specs: Specs, weights: Specs, start: int, n: int, tile: Floats) -> bool:
    """Fill `tile[1 + j]` with column j, and `tile[0]` with the weight, or NaN for a missing row.

    `weights` holds the weight, then any columns that can only make a row missing. `tile` needs
    one row beyond the columns to read those. Returns whether every row is usable, with weight 1.
    """
    weight, plain = tile[0], weights[0, KIND] == ONES and not weights[0, CODES]
    has_ones = plain and tile[0, TILE] == 1  # The row's padding notes that it still holds them.
    for j in range(has_ones - len(weights), len(specs)):
        values = tile[1 + j if j >= 0 else 0 if j == -len(weights) else 1 + len(specs)]
        if not load_column(specs if j >= 0 else weights, j if j >= 0 else j + len(weights), start, n, values):
            plain = False
            for i in range(n):
                weight[i] += values[i] * 0.0
    tile[0, TILE] = plain and n == TILE
    return plain


@subroutine
def view_column(specs: Specs, column: int, start: int, n: int, spare: Floats) -> int:
    """The address of `n` rows as Float64: where they lie if they need no change, or else in `spare`."""
    spec = specs[column]
    if spec[KIND] == FLOAT64 and not spec[CODES] | spec[VALIDITY] | spec[SHIFT]:
        _prefetch_next(specs, column, start)
        return int(spec[ADDRESS] + 8 * (spec[START] + start))
    load_column(specs, column, start, n, spare)
    return int(address_of(spare))


@subroutine
def view_tile(specs: Specs, weights: Specs, start: int, n: int, tile: Floats, places: Ints) -> bool:
    """`load_tile`, but it only notes each column's address, and leaves its values to be checked.

    A loop that reads the columns where they lie computes while it waits for memory.
    """
    plain = load_tile(specs[:0], weights, start, n, tile)
    for j in range(len(specs)):
        places[j] = view_column(specs, j, start, n, tile[1 + j])
    return plain


@subroutine
def finish_tile(places: Ints, n: int, tile: Floats) -> None:
    """Do what `view_tile` left undone."""
    weight = tile[0]
    for j in range(len(places)):
        values, copy = floats_at(places[j]), tile[1 + j]
        for i in range(n if places[j] != address_of(copy) else 0):
            copy[i] = values[i]
        for i in range(n):
            weight[i] += copy[i] * 0.0
    weight[TILE] = 0.0


@inlined
def spare_numbers(tile: Floats, k: int) -> Floats:
    return floats_at(address_of(tile[k + 2]))


@inlined
def lead(rows_after: int) -> int:
    """How far ahead a tile may look, given how many rows follow it. This spares its loop a test."""
    return AHEAD if rows_after >= AHEAD else 0


@inlined
def level_of(codes: np.ndarray, row: int) -> int:
    """A row's code. No codes at all stand for a single level."""
    return codes[np.uintp(row)] if len(codes) else 0


@kernel
def read_columns(specs: Specs, out: OutMatrix) -> None:
    """Copy the columns into `out`, (columns, rows)."""
    for j in range(len(specs)):
        load_column(specs, j, 0, out.shape[1], out[j])


@kernel
def read_weights(specs: Specs, weights: Specs, out: OutVector) -> None:
    """Each row's weight, or NaN where anything in the row is missing."""
    tile = new_zeros(len(specs) + 2, PITCH)
    for start in range(0, len(out), TILE):
        n = min(TILE, len(out) - start)
        load_tile(specs, weights, start, n, tile)
        part = out[start:]
        for i in range(n):
            part[i] = tile[0, i]
