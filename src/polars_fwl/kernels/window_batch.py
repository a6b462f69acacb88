"""Gather windows into a batch, so that they can be solved side by side.

Moving a window is a chain of small steps, each of which waits for the last. Solving it is most of the
work, and is the same for every window, so vector instructions can do it for eight at once.

A batch holds the moments of some windows, and the rows that they are applied to. Tied rows share a
window. A row is held as z: its columns less the window's means in the row's level.
"""

from typing import NamedTuple

import numpy as np

from polars_fwl.kernels.batched import HIGH, LOW, zeros
from polars_fwl.kernels.doubledouble import Pair, add_product, quotient
from polars_fwl.kernels.jit import Floats, OutCodes, OutMatrix, OutStack, OutVector, at, inlined
from polars_fwl.kernels.machine import LINE_WORDS
from polars_fwl.kernels.sliding import NO_ROWS, WHOLE_WINDOW, Accumulator, leaf_of
from polars_fwl.kernels.window_moments import (
    COUNT,
    LEVELS,
    MEANS,
    NEWEST,
    WEIGHT,
    as_of,
    in_triangle,
    layout,
    load_row,
    mean_gap,
)
from polars_fwl.kernels.window_rows import (
    DUMMIES_STOP,
    FIRST_DUMMY,
    MISSING,
    LinedUpRows,
    Regression,
    Variant,
    level_at,
)

# Each is an odd number of cache lines, so that a batch's arrays do not compete for the same few.
MOST_ROWS = 264
FEWEST_WINDOWS = 40
CACHED_NUMBERS = 32_768  # Between those, a batch has as many windows as keep its products within this.


class Batch(NamedTuple):
    """Each array ends in the windows or the rows. Before that, the stacks have an axis of halves."""

    totals: OutMatrix  # The fields of a window's moments that precede its means.
    means: OutStack
    products: OutStack  # A triangle, with room for the constant as a last column.
    peaks: OutMatrix  # Of each column's sum of squares.
    references: OutCodes  # In the latest window, the dummy that each factor does without.

    positions: OutCodes  # Of each row.
    windows: OutCodes  # Of each row.
    deviations: OutStack  # z.
    level_means: OutStack  # Of the outcome alone.
    level_weights: OutVector  # Zero if the window lacks the row's level.


def new_batch(variant: Variant, n_factors: int, n_rows: int) -> Batch:
    k = variant.k
    halves = 2 if variant.precise else 1
    triangle = (k + 1) * (k + 2) // 2
    room_for_rows = min(MOST_ROWS, n_rows)
    lines = CACHED_NUMBERS // triangle // LINE_WORDS | 1
    room = min(max(lines * LINE_WORDS, FEWEST_WINDOWS), room_for_rows)
    return Batch(
        totals=zeros(MEANS, room),
        means=zeros(k, halves, room),
        products=zeros(triangle, halves, room),
        peaks=zeros(k + 1, room),
        references=np.zeros(n_factors, np.int64),
        positions=np.zeros(room_for_rows, np.int64),
        windows=np.zeros(room_for_rows, np.int64),
        deviations=zeros(k, halves, room_for_rows),
        level_means=zeros(1, halves, room_for_rows),
        level_weights=zeros(room_for_rows),
    )


@inlined
def _store(stack: Floats, i: int, place: int, high: float, low: float, variant: Variant) -> None:
    stack[at(i), HIGH, at(place)] = high
    if variant.precise:
        stack[at(i), LOW, at(place)] = low


@inlined
def _mean(moments: Floats, j: int, variant: Variant) -> Pair:
    high = moments[MEANS + j]
    low = moments[layout(variant).means_low + j]
    return (high, low) if variant.precise else (high + low, 0.0)


@inlined
def add_window(batch: Batch, w: int, moments: Floats, regression: Regression, variant: Variant) -> None:
    """Make some moments the batch's window w."""
    fields = layout(variant)
    for field in range(MEANS):
        batch.totals[field, at(w)] = moments[field]
    for j in range(variant.k):
        _store(batch.means, j, w, *_mean(moments, j, variant), variant)
    for i in range(fields.products_low - fields.products):
        low = moments[fields.products_low + i] if variant.precise else 0.0
        _store(batch.products, i, w, moments[fields.products + i], low, variant)
    if variant.is_plain:
        return
    for j in range(variant.k):
        batch.peaks[j, at(w)] = moments[fields.peaks + j]
    # A factor does without its heaviest level, which leaves the other dummies furthest from collinear.
    for i, factor in enumerate(regression.factors):
        heaviest = factor[FIRST_DUMMY]
        for j in range(factor[FIRST_DUMMY], factor[DUMMIES_STOP]):
            if moments[MEANS + j] > moments[MEANS + heaviest]:
                heaviest = j
        batch.references[i] = heaviest
        for j in range(variant.k):
            _store(batch.products, in_triangle(heaviest, j), w, 0.0, 0.0, variant)


@inlined
def store_deviations(stack: Floats, place: int, moments: Floats, centre: Floats, variant: Variant) -> None:
    for j in range(variant.k):
        _store(stack, j, place, *mean_gap(moments, centre, j, variant), variant)


@inlined
def _store_seasons(
    batch: Batch, r: int, row: Floats, level: Floats, pooled: Floats, regression: Regression, variant: Variant
) -> None:
    """Store the z whose residual is the row's outcome less its seasons.

    Each season is measured from its average over the levels in the window. For the absorbed one, that
    makes z the average of the levels' means less the means of the row's level. To that, a dummy adds
    its value less its average, and the outcome adds its value.
    """
    for j in range(variant.k):
        high = MEANS + j
        low = layout(variant).means_low + j
        average = quotient(pooled[high], pooled[low], pooled[LEVELS], 0.0)
        z, z_low = add_product(*average, -1.0, 0.0, level[high], level[low])
        if j == variant.k - 1:
            z, z_low = add_product(z, z_low, 1.0, 0.0, row[high], row[low])
        _store(batch.deviations, j, r, z, z_low, variant)
    for factor in regression.factors:
        n_seen = 0.0
        for j in range(factor[FIRST_DUMMY], factor[DUMMIES_STOP]):
            n_seen += pooled[MEANS + j] > 0
        for j in range(factor[FIRST_DUMMY], factor[DUMMIES_STOP]):
            average_dummy = 1 / n_seen if pooled[MEANS + j] > 0 else 0.0
            batch.deviations[j, HIGH, r] += row[MEANS + j] - average_dummy


@inlined
def add_row(
    batch: Batch,
    r: int,
    position: int,
    rows: LinedUpRows,
    window: Accumulator,
    regression: Regression,
    variant: Variant,
) -> None:
    """Note the z of the batch's row r, to be fitted by the window that the accumulator now holds."""
    table = window.table
    level = level_at(rows, position, variant)
    if level == MISSING or table[at(leaf_of(window, level)), COUNT] == 0:
        batch.level_weights[at(r)] = 0.0
        return
    pooled = table[WHOLE_WINDOW]
    spares = window.spares
    load_row(rows, position, spares.row, variant)
    row = as_of(rows, spares.row, pooled[NEWEST], spares.shifted, variant)
    in_level = as_of(rows, table[at(leaf_of(window, level))], pooled[NEWEST], spares.other_shifted, variant)
    batch.level_weights[at(r)] = in_level[WEIGHT]

    centre = in_level if regression.intercept else table[NO_ROWS]
    _store(batch.level_means, 0, r, *_mean(centre, variant.k - 1, variant), variant)
    if variant.has_levels and regression.asked.only_seasons:
        _store_seasons(batch, r, row, in_level, pooled, regression, variant)
    else:
        store_deviations(batch.deviations, r, row, centre, variant)
    if not variant.is_plain:
        for j in batch.references:
            if np.isfinite(batch.deviations[j, HIGH, r]):  # A missing level must still spoil the row.
                _store(batch.deviations, j, r, 0.0, 0.0, variant)
