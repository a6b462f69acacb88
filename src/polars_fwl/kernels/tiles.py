"""Read columns where they lie, a cache-sized tile at a time.

A column is a row of integers, its spec, which says where its values are and how to read them.
So one compiled kernel takes any number of columns, of any dtype, with nulls, and copies none.

A tile is (1 + columns + 1, PITCH): the weights of up to TILE rows, each column as Float64, and a spare row.
"""

import numpy as np

from polars_fwl.kernels.jit import Floats, Ints, OutMatrix, OutVector, Specs, inlined, kernel, subroutine
from polars_fwl.kernels.machine import (
    LINE_BYTES,
    address_of,
    aligned_zeros,
    floats_at,
    new_zeros,
    pointer,
    prefetch_far,
)

# The fields of a spec. Row i reads element START + i, as value - ORIGIN for 64-bit integers.
# If CODES is an address, that is multiplied by the dummy `codes[START + i] == LEVEL`. Then SHIFT,
# the bits of a float, is subtracted. The row is NaN where bit FIRST_BIT + i of VALIDITY is clear.
SPEC_WIDTH = 9
START, FIRST_BIT, KIND, ADDRESS, VALIDITY, ORIGIN, SHIFT, CODES, LEVEL = range(SPEC_WIDTH)

# The kinds of column, and the bytes that each takes for a value.
ONES, FLOAT64, INT64, FLOAT32, INT32 = range(5)
VALUE_BYTES = (0, 8, 8, 4, 4)

TILE = 512
PITCH = TILE + 8  # Rows a power of two apart would compete for the same cache lines.
WEIGHTS = 0  # The tile's row of weights. Column j is at row `1 + j`.
HOLDS_ONES = TILE  # In that row's padding: 1 while the row is all ones, so that it need not be filled again.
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
            high = (longs[i] >> 32) - (origin >> 32)
            low = (longs[i] & 0xFFFFFFFF) - (origin & 0xFFFFFFFF)
            out[i] = high * 2.0**32 + low
    elif kind == INT32:
        shorts = pointer(address + 4 * first, np.int32)
        for i in range(n):
            out[i] = shorts[i]
    else:
        doubles = pointer(address + 8 * first, np.float64)
        for i in range(n):
            out[i] = doubles[i] if kind == FLOAT64 else 1.0
    if specs[column, CODES]:
        codes, level = pointer(specs[column, CODES] + 8 * first, np.int64), specs[column, LEVEL]
        for i in range(n):
            out[i] *= codes[i] == level


@subroutine
def _mark_nulls(validity: int, bit: int, n: int, out: Floats) -> bool:
    """Write NaN for each null, and say whether there was any. Row 0 is at `bit` of the bitmap."""
    bitmap = pointer(validity, np.uint8)
    found = False
    for byte in range(bit >> 3, (bit + n + 7) >> 3):
        nulls = bitmap[byte] ^ 0xFF
        while nulls:
            lowest = nulls & -nulls  # The lowest set bit alone. Its position is read off in binary.
            position = ((lowest & 0b10101010) > 0) + 2 * ((lowest & 0b11001100) > 0) + 4 * (lowest > 0b1111)
            i = 8 * byte + position - bit
            if 0 <= i < n:
                out[i] = np.nan
                found = True
            nulls ^= lowest
    return found


@subroutine
def _prefetch_next(specs: Specs, column: int, start: int) -> None:
    """Ask for the column's next tile."""
    if len(specs) <= FEW_COLUMNS:
        return
    width = VALUE_BYTES[specs[column, KIND]]
    next_tile = specs[column, ADDRESS] + width * (specs[column, START] + start + TILE)
    for offset in range(0, width * TILE, LINE_BYTES):
        prefetch_far(next_tile + offset)


@subroutine
def load_column(specs: Specs, column: int, start: int, n: int, out: Floats) -> bool:
    """Write `n` rows of one column, from row `start`, into `out`. True means that all are finite."""
    _prefetch_next(specs, column, start)
    first = specs[column, START] + start
    kind, address = specs[column, KIND], specs[column, ADDRESS]
    shift = pointer(address_of(specs[column]), np.float64)[SHIFT]
    finite = 0
    if kind == FLOAT64 and not specs[column, CODES]:
        doubles = pointer(address + 8 * first, np.float64)
        for i in range(n):
            out[i] = doubles[i] - shift
            finite += abs(out[i]) < np.inf
    elif kind == ONES and specs[column, CODES]:
        codes, level = pointer(specs[column, CODES] + 8 * first, np.int64), specs[column, LEVEL]
        finite = n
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
    """Fill `tile[1 + j]` with column j, and `tile[WEIGHTS]` with the weight, or NaN for a missing row.

    `weights` holds the weight, then any columns that can only make a row missing. `tile` needs
    one row beyond the columns to read those. Returns whether every row is usable, with weight 1.
    """
    weight = tile[WEIGHTS]
    plain = weights[0, KIND] == ONES and not weights[0, CODES]
    first = 1 if plain and weight[HOLDS_ONES] == 1 else 0
    # One loop takes the weights and then the columns, so that `load_column` is compiled into it once.
    for position in range(first, len(weights) + len(specs)):
        if position < len(weights):
            source, column = weights, position
            values = weight if position == 0 else tile[1 + len(specs)]
        else:
            source, column = specs, position - len(weights)
            values = tile[1 + column]
        if not load_column(source, column, start, n, values):
            plain = False
            for i in range(n):
                weight[i] += values[i] * 0.0  # Zero times NaN or an infinity is NaN.
    weight[HOLDS_ONES] = plain and n == TILE
    return plain


@subroutine
def view_column(specs: Specs, column: int, start: int, n: int, spare: Floats) -> int:
    """The address of `n` rows as Float64: where they lie if they need no change, or else in `spare`."""
    spec = specs[column]
    needs_change = spec[CODES] | spec[VALIDITY] | spec[SHIFT]
    if spec[KIND] == FLOAT64 and not needs_change:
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
    """Do what `view_tile` left undone: copy the columns, and give missing rows a weight of NaN."""
    weight = tile[WEIGHTS]
    for j in range(len(places)):
        values, copy = floats_at(places[j]), tile[1 + j]
        if places[j] != address_of(copy):
            for i in range(n):
                copy[i] = values[i]
        for i in range(n):
            weight[i] += copy[i] * 0.0
    weight[HOLDS_ONES] = 0.0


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
            part[i] = tile[WEIGHTS, i]
