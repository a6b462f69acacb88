"""Sums over rows that change when the rows do, but not with their order.

Each row gets a mark between 1 and 2 from a hash of its keys. For each column we sum the value times the
mark, the value times that of the column before, and the marks of the missing rows. The order changes a
sum only by rounding, so each comes with the sum of its terms' sizes, which bounds that.
"""

import numpy as np

from polars_fwl.kernels.jit import Codes, Floats, OutCodes, OutMatrix, Specs, kernel, reduction
from polars_fwl.kernels.machine import address_of, floats_at, new_zeros
from polars_fwl.kernels.tiles import view_column

STRETCH = 1_024
SUMS = 6
MARKED, MARKED_SIZE, PAIRED, PAIRED_SIZE, MISSING, MISSING_SIZE = range(SUMS)


@kernel
def mix_in(codes: Codes, words: OutCodes) -> None:
    """Hash one more key into each row's word."""
    for i in range(len(codes)):
        mixed = (words[i] + codes[i] + 1) * 0x2545F4914F6CDD1D
        words[i] = mixed ^ (mixed >> 29)


@reduction
def _sum(values: Floats, previous: Floats, marks: Floats, n: int) -> tuple[float, float, float, float]:
    marked = size = paired = paired_size = 0.0
    for i in range(n):
        marked += values[i] * marks[i]
        size += abs(values[i])
        paired += values[i] * previous[i]
        paired_size += abs(values[i] * previous[i])
    return marked, size, paired, paired_size


@reduction
def _zero_missing(values: Floats, marks: Floats, n: int, out: Floats, sums: Floats) -> None:
    """`out` must not be `values`, or the loop takes one row at a time."""
    marked = count = 0.0
    for i in range(n):
        is_missing = not abs(values[i]) < np.inf
        out[i] = 0.0 if is_missing else values[i]
        marked += marks[i] * is_missing
        count += is_missing
    sums[MISSING] += marked
    sums[MISSING_SIZE] += count


@kernel
def add_sums(specs: Specs, words: Codes, sums: OutMatrix) -> None:
    """Tie each column to the row's keys, through their `words`, and to the column before it."""
    tile = new_zeros(5, STRETCH + 8)
    marks = floats_at(address_of(tile[4]))
    for start in range(0, len(words), STRETCH):
        n = min(STRETCH, len(words) - start)
        rest = words[start:]
        previous = marks
        for i in range(n):
            marks[i] = 1 + (rest[i] & 0xFFFF) / 65536
        for j in range(len(specs)):
            spare, cleaned = tile[j % 2], tile[2 + j % 2]  # In turn, so that the previous column survives.
            values = floats_at(view_column(specs, j, start, n, spare))
            found = _sum(values, previous, marks, n)
            if not found[MARKED_SIZE] < np.inf:
                _zero_missing(values, marks, n, cleaned, sums[j])
                values = floats_at(address_of(cleaned))
                found = _sum(values, previous, marks, n)
            for m in range(len(found)):
                sums[j, m] += found[m]
            previous = values
