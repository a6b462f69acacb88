"""The moments of some rows of a series, and how those of two sets of rows combine.

The moments of rows z with weights w are

    W = sum(w),    mean = sum(w z) / W,    C = sum(w (z - mean)(z - mean)').

Two sets a and b merge by the formulas of Chan, Golub and LeVeque, which only ever add to C:

    gap = mean_b - mean_a,    mean = mean_a + gap W_b / W,    C = C_a + C_b + gap gap' W_a W_b / W.

A mean is kept as a double-double pair, so a gap keeps its digits however far the data lie from zero.
A weight needs no such care: an error in it is that of a slightly different, equally good fit.

Moments are always *as of their newest row*. Under a half-life that row has its full weight, so nothing
overflows or underflows as the series grows. And the powers of a trend are those of the time since that
row, so they stay small. Before two sets combine, the older is brought up to the newer: its weights are
multiplied by `2^(-age / half_life)`, and its powers are shifted by the binomial theorem. Where a trend's
time is out of order, the origin goes back and forth, and a sum of squares can cancel. Its rounding errors
keep the size of its *peak*, the most that it has been.

Different levels of an absorbed factor are *pooled* instead of merged. That leaves out the gap between
them, so C holds the products within levels, which is all that the other coefficients need.
"""

from typing import NamedTuple

import numpy as np

from polars_fwl.kernels.doubledouble import Pair, add_product, exact_sum, product
from polars_fwl.kernels.jit import CodeMatrix, Floats, OutVector, at, inlined, subroutine
from polars_fwl.kernels.machine import fma
from polars_fwl.kernels.window_rows import (
    COLUMN,
    CONSTANT,
    LOWER_POWER,
    SIGN,
    TIME,
    LinedUpRows,
    Variant,
    column_at,
    time_between,
)

# The fields of a set's moments.
NEWEST = 0  # The position of its newest row.
COUNT = 1  # If this is zero, the other fields mean nothing.
LEVELS = 2  # How many levels were pooled. The means are then the sums of those levels' means.
WEIGHT = 3
DECAYS = 4
SQUARED_DECAYS = 5
MEANS = 6  # k of them. The rest of the fields are those of `Layout`.

# However long a gap in the series, the rows before it keep a weight whose products Float64 holds.
MAX_HALF_LIVES = 800.0


class Layout(NamedTuple):
    """Where fields start in a set's moments."""

    means_low: int
    products: int  # The lower triangle of C, row after row.
    products_low: int  # Only if precise.
    peaks: int  # One for each column, unless they are plain.
    size: int


class Spares(NamedTuple):
    """Room for moments that are needed only briefly."""

    row: OutVector  # Its products are always zero.
    gaps: OutVector
    shifted: OutVector
    other_shifted: OutVector


def layout_of(variant: Variant) -> Layout:
    triangle = variant.k * (variant.k + 1) // 2
    products = MEANS + 2 * variant.k
    peaks = products + (2 * triangle if variant.precise else triangle)
    size = peaks if variant.is_plain else peaks + variant.k
    return Layout(MEANS + variant.k, products, products + triangle, peaks, size)


layout = inlined(layout_of)


@inlined
def in_triangle(a: int, b: int) -> int:
    """Where the product of two columns lies among the products."""
    row = max(a, b)
    return row * (row + 1) // 2 + min(a, b)


@inlined
def load_row(rows: LinedUpRows, position: int, moments: Floats, variant: Variant) -> None:
    """Write one row's moments, but for their products."""
    moments[NEWEST] = position
    moments[WEIGHT] = rows.weights[at(position)]
    moments[COUNT] = moments[LEVELS] = moments[DECAYS] = moments[SQUARED_DECAYS] = 1.0
    for j in range(variant.k):
        moments[MEANS + j], moments[layout(variant).means_low + j] = column_at(rows, j, position, variant)


@inlined
def copy_moments(source: Floats, target: Floats, variant: Variant) -> None:
    for i in range(layout(variant).size):
        target[i] = source[i]


@subroutine
def _add_multiple(moments: Floats, target: int, source: int, low: int, factor: Pair) -> None:
    """`moments[target] += factor * moments[source]`. Their low halves lie `low` further on, if any do."""
    if low:
        moments[target], moments[target + low] = add_product(
            moments[target], moments[target + low], *factor, moments[source], moments[source + low]
        )
    else:
        moments[target] += factor[0] * moments[source]


@subroutine
def _shift_powers(
    numbers: Floats, numbers_low: Floats, shifts: CodeMatrix, moments: Floats, origin: int, variant: Variant
) -> None:
    """Measure the powers from the time at the position `origin`."""
    fields = layout(variant)
    products = moments[fields.products :]
    low = fields.products_low - fields.products if variant.precise else 0
    for step in shifts:
        column = step[COLUMN]
        lower = step[LOWER_POWER]
        distance, distance_low = time_between(numbers, numbers_low, step[TIME], origin, int(moments[NEWEST]))
        factor = step[SIGN] * distance, step[SIGN] * distance_low
        mean = MEANS + column
        mean_low = fields.means_low + column
        if lower == CONSTANT:
            moments[mean], moments[mean_low] = add_product(
                moments[mean], moments[mean_low], *factor, moments[LEVELS], 0.0
            )
            continue
        _add_multiple(moments, mean, MEANS + lower, variant.k, factor)
        # (c + f l)^2 = c^2 + f c l + f (c + f l) l: the square takes the cross term before and after.
        square = in_triangle(column, column)
        cross = in_triangle(column, lower)
        moments[fields.peaks + column] = max(moments[fields.peaks + column], products[square])
        _add_multiple(products, square, cross, low, factor)
        for j in range(variant.k):
            if j != column:
                _add_multiple(products, in_triangle(column, j), in_triangle(lower, j), low, factor)
        _add_multiple(products, square, cross, low, factor)


@inlined
def as_of(rows: LinedUpRows, moments: Floats, position: float, spare: Floats, variant: Variant) -> Floats:
    """The same moments with their powers measured from a position. If they differ, they are in `spare`."""
    if variant.is_plain or len(rows.shifts) == 0 or moments[NEWEST] == position:
        return moments
    copy_moments(moments, spare, variant)
    _shift_powers(rows.numbers, rows.numbers_low, rows.shifts, spare, int(position), variant)
    return spare


@inlined
def decay_between(rows: LinedUpRows, then: float, now: float) -> float:
    """What is left at one position of a weight of 1 at an earlier one."""
    if rows.half_lives_per_tick == 0:
        return 1.0
    age = now - then
    if len(rows.ticks):  # Read as unsigned, any difference of two times is right.
        age = float(np.uint64(rows.ticks[at(now)] - rows.ticks[at(then)]))
    if age == 1:
        return rows.decay_per_tick
    return float(np.exp2(-min(age * rows.half_lives_per_tick, MAX_HALF_LIVES)))


@inlined
def mean_gap(moments: Floats, centre: Floats, j: int, variant: Variant) -> Pair:
    """A column's mean in one set, less that in another."""
    high = MEANS + j
    low = layout(variant).means_low + j
    if variant.precise:
        return add_product(moments[high], moments[low], -1.0, 0.0, centre[high], centre[low])
    return (moments[high] - centre[high]) + (moments[low] - centre[low]), 0.0


@inlined
def _merge_means(
    base: Floats, other: Floats, share: float, gaps: Floats, out: Floats, variant: Variant
) -> None:
    """Move one set's means by the other's share of the gaps between them."""
    for j in range(variant.k):
        high = MEANS + j
        low = layout(variant).means_low + j
        gaps[high], gaps[low] = mean_gap(other, base, j, variant)
        if variant.precise:
            out[high], out[low] = add_product(base[high], base[low], share, 0.0, gaps[high], gaps[low])
            continue
        # Each half moves alone, so that neither waits for the other. The low one also gets the part of
        # the high one's step that rounding lost.
        gap = other[high] - base[high]
        moved = fma(share, gap, base[high])
        lost = fma(share, gap, base[high] - moved)
        out[low] = fma(share, other[low] - base[low], base[low] + lost)
        out[high] = moved


@inlined
def _sum_means(old: Floats, new: Floats, total: Floats, variant: Variant) -> None:
    for j in range(variant.k):
        high = MEANS + j
        low = layout(variant).means_low + j
        total[high], error = exact_sum(old[high], new[high])
        total[low] = old[low] + new[low] + error


@inlined
def _sum_products(old: Floats, decay: float, new: Floats, total: Floats, variant: Variant) -> None:
    """`C = decay * C_old + C_new`."""
    fields = layout(variant)
    for i in range(fields.products_low - fields.products):
        high = at(fields.products + i)
        if variant.precise:
            low = at(fields.products_low + i)
            total[high], total[low] = add_product(new[high], new[low], decay, 0.0, old[high], old[low])
        else:
            total[high] = fma(decay, old[high], new[high])
    for peak in range(fields.peaks, fields.size):
        total[at(peak)] = fma(decay, old[at(peak)], new[at(peak)])


@inlined
def _add_gaps(gaps: Floats, weight: float, total: Floats, variant: Variant) -> None:
    """`C += weight * gap gap'`."""
    fields = layout(variant)
    for a in range(variant.k):
        scaled, scaled_low = product(weight, 0.0, gaps[MEANS + a], gaps[fields.means_low + a])
        for b in range(a + 1):
            high = at(fields.products + in_triangle(a, 0) + b)
            if variant.precise:
                low = at(fields.products_low + in_triangle(a, 0) + b)
                gap = gaps[MEANS + b], gaps[fields.means_low + b]
                total[high], total[low] = add_product(total[high], total[low], scaled, scaled_low, *gap)
            else:
                total[high] = fma(scaled, gaps[at(MEANS + b)], total[high])


@inlined
def combine(
    rows: LinedUpRows,
    older: Floats,
    new: Floats,
    total: Floats,
    pools: bool,
    spares: Spares,
    variant: Variant,
) -> None:
    """Merge two sets, or pool them. The total may overwrite either."""
    if older[COUNT] == 0:
        copy_moments(new, total, variant)
        return
    if new[COUNT] == 0:
        copy_moments(older, total, variant)
        return
    decay = decay_between(rows, older[NEWEST], new[NEWEST])
    old = as_of(rows, older, new[NEWEST], spares.shifted, variant)
    old_weight = decay * old[WEIGHT]
    new_weight = new[WEIGHT]
    # Starting from the heavier set, a far row of little weight costs the mean no digits.
    share = min(old_weight, new_weight) / (old_weight + new_weight)
    if pools:
        _sum_means(old, new, total, variant)
    elif old_weight >= new_weight:
        _merge_means(old, new, share, spares.gaps, total, variant)
    else:
        _merge_means(new, old, share, spares.gaps, total, variant)
    _sum_products(old, decay, new, total, variant)
    if not pools:
        _add_gaps(spares.gaps, share * max(old_weight, new_weight), total, variant)
    total[NEWEST] = new[NEWEST]
    total[COUNT] = old[COUNT] + new[COUNT]
    total[LEVELS] = old[LEVELS] + new[LEVELS] if pools else 1.0
    total[WEIGHT] = old_weight + new_weight
    total[DECAYS] = fma(decay, old[DECAYS], new[DECAYS])
    total[SQUARED_DECAYS] = fma(decay * decay, old[SQUARED_DECAYS], new[SQUARED_DECAYS])
