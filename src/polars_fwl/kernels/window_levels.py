"""The coefficients of an absorbed factor, as if its dummies had been among the columns.

Let d be a level's means less those of the reference level, and b the slopes. The level's coefficient is
`d_y - b' d`, and the slopes are uncorrelated with the means. So in units of the error's variance,

    variance = 1 / W_level + 1 / W_reference + d' C^-1 d.

This costs a few steps for each level, where dummies would cost the square of their number.
"""

from typing import NamedTuple

import numpy as np

from polars_fwl.kernels.batched import HIGH, add_products, fill, zeros
from polars_fwl.kernels.jit import Floats, OutMatrix, OutStack, OutVector, inlined
from polars_fwl.kernels.sliding import NO_ROWS, WHOLE_WINDOW, Accumulator, leaf_of
from polars_fwl.kernels.window_batch import Batch, store_deviations
from polars_fwl.kernels.window_moments import (
    COUNT,
    NEWEST,
    WEIGHT,
    as_of,
    decay_between,
    in_triangle,
    mean_gap,
)
from polars_fwl.kernels.window_rows import LinedUpRows, Variant
from polars_fwl.kernels.window_solver import Factorization


class LevelMeans(NamedTuple):
    """Each array ends in the batch's windows. There are no levels unless their coefficients are needed."""

    weights: OutMatrix  # Of each level. Zero if the window lacks it.
    differences: OutStack  # The k entries of each level's d in turn. For the reference, its means.
    between: OutVector  # The outcome's sum of squares between levels.
    part: OutMatrix  # Room for `r_j' d`.


def new_level_means(batch: Batch, n_levels: int) -> LevelMeans:
    k, halves, room = batch.means.shape
    return LevelMeans(
        zeros(n_levels, room), zeros(n_levels * k, halves, room), zeros(room), zeros(halves, room)
    )


@inlined
def add_levels(
    levels: LevelMeans, w: int, rows: LinedUpRows, window: Accumulator, reference: int, variant: Variant
) -> None:
    """Note the levels of the accumulator's window, as those of the batch's window w."""
    table = window.table
    now = table[WHOLE_WINDOW, NEWEST]
    base = table[NO_ROWS]
    if table[leaf_of(window, reference), COUNT] > 0:
        base = as_of(rows, table[leaf_of(window, reference)], now, window.spares.shifted, variant)
    # The outcome's level means are merged as rows are, measured from the first of them.
    first = NO_ROWS
    total_weight = mean = between = 0.0
    for level in range(window.n_levels):
        leaf = leaf_of(window, level)
        levels.weights[level, w] = 0.0
        if table[leaf, COUNT] == 0:
            continue
        weight = table[leaf, WEIGHT] * decay_between(rows, table[leaf, NEWEST], now)
        levels.weights[level, w] = weight
        means = as_of(rows, table[leaf], now, window.spares.other_shifted, variant)
        centre = table[NO_ROWS] if level == reference else base
        store_deviations(levels.differences[level * variant.k :], w, means, centre, variant)

        first = leaf if first == NO_ROWS else first
        gap = mean_gap(table[leaf], table[first], variant.k - 1, variant)[0] - mean
        share = weight / (total_weight + weight)
        mean += share * gap
        between += share * total_weight * gap * gap
        total_weight += weight
    levels.between[w] = between


@inlined
def compare_levels(
    levels: LevelMeans, reference: int, factors: Factorization, estimates: Floats, variances: Floats, n: int
) -> None:
    """Each level's coefficient and its unscaled variance, in the batch's first n windows."""
    k = len(levels.differences) // len(levels.weights)
    part = levels.part
    for level in range(len(levels.weights)):
        weights = levels.weights[level]
        differences = levels.differences[level * k :]
        for w in range(n):
            variances[level, w] = 1 / weights[w] + 1 / levels.weights[reference, w]
        for j in range(k):  # The outcome is the last, and stays in `part`.
            fill(part, 0.0, n)
            for i in range(j + 1):
                add_products(part, 1.0, factors.inverse[in_triangle(j, i)], differences[i], n)
            for w in range(n if j < k - 1 else 0):
                variances[level, w] += part[HIGH, w] ** 2 * factors.reciprocals[j, HIGH, w]
        for w in range(n):
            is_seen = (weights[w] > 0) & (levels.weights[reference, w] > 0)
            estimates[level, w] = part[HIGH, w] if is_seen else np.nan
