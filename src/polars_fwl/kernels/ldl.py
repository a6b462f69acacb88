"""Least squares from cross-products, by eliminating one column after another.

Column 0 is the constant, the `p - 1` regressors follow, and the targets come last. Eliminating
a column finds its *relation*, the combination of it and the earlier regressors that is
orthogonal to those, and its *pivot*, the sum of squares of that combination. For a target these
are minus its coefficients, and its residual sum of squares.
"""

import numpy as np

from polars_fwl.kernels.doubledouble import Pair, add_product, quotient
from polars_fwl.kernels.jit import (
    Floats,
    Matrix,
    OutMatrix,
    OutStack,
    OutVector,
    Vector,
    inlined,
    kernel,
)
from polars_fwl.kernels.machine import new_zeros

# The planes of a workspace, each (columns, p + 1). The plane after each holds its low halves.
# PRODUCTS has each column's products with the earlier regressors, then at p with itself.
PRODUCTS, RELATIONS, MULTIPLES = 0, 2, 4
PLANES = 6

DOUBLE_DOUBLE_ERROR = 2.0**-102


@inlined
def _less_product(
    a: float, a_low: float, b: float, b_low: float, c: float, c_low: float, precise: bool
) -> Pair:
    return add_product(a, a_low, -b, -b_low, c, c_low) if precise else (a - b * c, 0.0)


@inlined
def _orthogonalize(work: Floats, j: int, p: int, precise: bool) -> None:
    dots, dots_low = work[PRODUCTS, j], work[PRODUCTS + 1, j]
    relation, relation_low = work[RELATIONS, j], work[RELATIONS + 1, j]
    for i in range(p):
        relation[i], relation_low[i] = i == j, 0.0
    for i in range(min(j, p)):
        pivot, multiple, multiple_low = work[PRODUCTS, i, p], 0.0, 0.0
        if pivot > 0:
            dot, dot_low = dots[i], dots_low[i]
            for m in range(i):
                dot, dot_low = _less_product(
                    dot,
                    dot_low,
                    dots[m],
                    dots_low[m],
                    work[MULTIPLES, i, m],
                    work[MULTIPLES + 1, i, m],
                    precise,
                )
            dots[i], dots_low[i] = dot, dot_low
            multiple, multiple_low = (
                quotient(dot, dot_low, pivot, work[PRODUCTS + 1, i, p]) if precise else (dot / pivot, 0.0)
            )
            dots[p], dots_low[p] = _less_product(
                dots[p], dots_low[p], dot, dot_low, multiple, multiple_low, precise
            )
            earlier, earlier_low = work[RELATIONS, i], work[RELATIONS + 1, i]
            for m in range(i + 1):
                relation[m], relation_low[m] = _less_product(
                    relation[m], relation_low[m], multiple, multiple_low, earlier[m], earlier_low[m], precise
                )
        work[MULTIPLES, j, i], work[MULTIPLES + 1, j, i] = multiple, multiple_low


@inlined
def factor_ldl(work: Floats, p: int, count: float, noise: Floats, squares: Floats, precise: bool) -> float:
    """Eliminate every column, and return by what factor rounding errors were magnified.

    `noise` bounds the norm of each column's rounding errors. A column with no more than noise
    left is dropped: its pivot, at `work[PRODUCTS, j, p]`, becomes 0. `squares` gets each
    column's sum of squares.
    """
    loss, rank = 1.0, 0
    error = DOUBLE_DOUBLE_ERROR * (np.sqrt(count) + count / 64) if precise else 0.0
    for j in range(len(noise)):
        squares[j] = work[PRODUCTS, j, p]
        _orthogonalize(work, j, p, precise)
        cancelled, slack = squares[j], noise[j] ** 2
        for i in range(min(j, p)):
            cancelled += work[RELATIONS, j, i] ** 2 * squares[i]
            slack += (work[RELATIONS, j, i] * noise[i]) ** 2
        left = work[PRODUCTS, j, p]
        if rank < count and squares[j] > noise[j] ** 2:
            loss = max(loss, cancelled / abs(left))
        # A target keeps what is left of it, however little: only the arithmetic can zero it.
        if rank >= count or not left > error * cancelled + (slack if j < p else noise[j] ** 2):
            work[PRODUCTS, j, p] = work[PRODUCTS + 1, j, p] = 0.0
        elif j < p:
            rank += 1
        work[MULTIPLES, j, p] = slack
    return loss


@inlined
def at_origin(work: Floats, j: int, p: int, anchors: Floats) -> float:
    """The value of a column's relation where all columns are zero. For a target, minus its intercept."""
    value, low = work[RELATIONS, j, 0], work[RELATIONS + 1, j, 0]
    for i in range(1, min(j + 1, p)):
        value, low = add_product(
            value, low, work[RELATIONS, j, i], work[RELATIONS + 1, j, i], -anchors[i - 1], 0.0
        )
    return add_product(value, low, anchors[j - 1], 0.0, -1.0, 0.0)[0] if j >= p else value


@inlined
def _unpack(row: Floats, k: int, p: int, products: Floats) -> None:
    position = 1 + k
    for a in range(k + 1):
        products[a, p] = row[position] if position < len(row) else 0.0
        if a < p:
            for b in range(1, k + 1 - a):
                products[a + b, a] = row[position + b]
        position += k + 1 - a if a < p else 1


@kernel
def solve_levels(
    table: Matrix,
    table_low: Matrix,
    p: int,
    intercept: bool,
    relative_noise: Vector,
    noise_floor: Matrix,
    layer: OutMatrix,
    loss: OutVector,
    details: OutStack,
    work: OutStack,
) -> None:
    """Solve each row of a table of moments, in double-double if its low halves are given.

    `noise_floor` is (levels or 1, k), per unit of weight. `layer` gets the anchors and then the
    relation of each target. `details`, (levels or 0, 1 + k, p + 3), gets each regressor's relation
    or each target's multiples of those, then the pivot, the value at the origin and the squared noise.
    The loss is NaN where squares are beyond the range of Float64.
    """
    k, precise = len(relative_noise), len(table_low) > 0
    noise, squares = new_zeros(1, k + 1)[0], new_zeros(1, k + 1)[0]
    for level in range(len(table)):
        row = table[level]
        weight, anchors = row[1 + k], row[1:]
        _unpack(row, k, p, work[PRODUCTS])
        if precise:
            _unpack(table_low[level], k, p, work[PRODUCTS + 1])
        if not intercept:
            work[PRODUCTS, 0, p] = 0.0
        for j in range(k):
            size = abs(anchors[j]) * np.sqrt(weight) + np.sqrt(work[PRODUCTS, 1 + j, p])
            floor = noise_floor[min(level, len(noise_floor) - 1), j]
            noise[1 + j] = relative_noise[j] * size + floor * np.sqrt(weight)
            layer[level, j] = anchors[j] if row[0] > 0 else np.nan
        loss[level] = factor_ldl(work, p, row[0], noise, squares, precise)
        for j in range(1, k + 1):
            vanished = squares[j] < 1e-280 and 0 < abs(anchors[j - 1]) + abs(row[1 + k + j]) < 1e-140
            if not squares[j] < 1e300 or (vanished and j < p):
                loss[level] = np.nan
        for j in range(p, k + 1):
            for i in range(p):
                layer[level, k + (j - p) * p + i] = work[RELATIONS, j, i]
        if len(details):
            for j in range(k + 1):
                for i in range(p):
                    details[level, j, i] = work[RELATIONS if j < p else MULTIPLES, j, i]
                details[level, j, p] = work[PRODUCTS, j, p]
                details[level, j, p + 1] = at_origin(work, j, p, anchors)
                details[level, j, p + 2] = work[MULTIPLES, j, p]


@kernel
def solve_means(table: Matrix, k: int, layer: OutMatrix) -> None:
    """The layer of `solve_levels` when the constant is the only regressor."""
    for level in range(len(table)):
        for j in range(k):
            layer[level, j] = table[level, 1 + j]
            layer[level, k + j] = -table[level, 2 + k + j] / table[level, 1 + k]
