"""Least squares from cross-products, by the LDL' factorisation (Cholesky's, without square roots).

Let Z hold the constant, then the `p - 1` regressors, and last the targets. The first p columns are
X. We factor

    Z'WZ = L D L',    L unit lower triangular, D diagonal,

one column after another, and never eliminate one target from another. This is Gram-Schmidt on the
columns of Z, done on their cross-products:

    row j of L       the *multiples* of the earlier, orthogonalised columns that column j holds
    row j of L^-1    the combination of column j and the earlier regressors that is orthogonal to those
    D[j]             the *pivot*: that combination's weighted sum of squares

So for a target, the row of the inverse factor is minus its coefficients, and the pivot is its residual
sum of squares. For the regressors, `(X'WX)^-1 = L^-T D^-1 L^-1`. Columns are taken in the order given.
One whose pivot is no more than rounding noise is collinear with those before it, and is dropped: its
pivot becomes 0, and later columns pass over it.

Every step can run in double-double, which is what `precise` asks for. A number is then the sum of a
high half and a low half. For the factorisation see Golub and Van Loan, Matrix Computations, chapter 4.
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
from polars_fwl.kernels.layouts import coefficient_row, line_length, moments_row
from polars_fwl.kernels.machine import new_zeros

# The planes of a workspace, each (columns, p + 1). A plane's low halves lie at `plane + LOW`.
#
#                         [j, :p]                                     [j, p]
#   PRODUCTS, before      column j times each earlier regressor       its sum of squares
#   PRODUCTS, after       scratch                                     its pivot
#   INVERSE               row j of the inverse factor
#   MULTIPLES             row j of L, without its diagonal            the pivot that noise alone could give
PRODUCTS, INVERSE, MULTIPLES = 0, 2, 4
LOW = 1
PLANES = 6

DOUBLE_DOUBLE_ERROR = 2.0**-102  # Of one operation: a few roundings in the last of 106 bits.

# A sum of squares must stay this far inside Float64's range, or products of its size overflow, or
# lose digits to underflow. A tiny sum has vanished if the values behind it are tiny, yet not zero.
LARGEST_SQUARES = 1e300
SMALLEST_SQUARES = 1e-280
SMALLEST_VALUE = 1e-140


@inlined
def _less_product(
    a: float, a_low: float, b: float, b_low: float, c: float, c_low: float, precise: bool
) -> Pair:
    """`a - b * c`."""
    if precise:
        return add_product(a, a_low, -b, -b_low, c, c_low)
    return a - b * c, 0.0


@inlined
def _orthogonalize(work: Floats, j: int, p: int, precise: bool) -> None:
    """Find column j's row of L, its row of the inverse factor and its pivot, given those before it."""
    dots, dots_low = work[PRODUCTS, j], work[PRODUCTS + LOW, j]
    inverse, inverse_low = work[INVERSE, j], work[INVERSE + LOW, j]
    for i in range(p):
        inverse[i] = 1.0 if i == j else 0.0
        inverse_low[i] = 0.0
    for i in range(min(j, p)):
        pivot = work[PRODUCTS, i, p]
        multiple, multiple_low = 0.0, 0.0
        if pivot > 0:
            # Column j times the orthogonalised column i: (Z'WZ)[j, i] - sum of L[j, m] D[m] L[i, m].
            dot, dot_low = dots[i], dots_low[i]
            for m in range(i):
                held, held_low = work[MULTIPLES, i, m], work[MULTIPLES + LOW, i, m]
                dot, dot_low = _less_product(dot, dot_low, dots[m], dots_low[m], held, held_low, precise)
            dots[i], dots_low[i] = dot, dot_low

            if precise:
                multiple, multiple_low = quotient(dot, dot_low, pivot, work[PRODUCTS + LOW, i, p])
            else:
                multiple = dot / pivot

            # Take that multiple out of column j: from its sum of squares, and from its combination.
            dots[p], dots_low[p] = _less_product(
                dots[p], dots_low[p], dot, dot_low, multiple, multiple_low, precise
            )
            earlier, earlier_low = work[INVERSE, i], work[INVERSE + LOW, i]
            for m in range(i + 1):
                inverse[m], inverse_low[m] = _less_product(
                    inverse[m], inverse_low[m], multiple, multiple_low, earlier[m], earlier_low[m], precise
                )
        work[MULTIPLES, j, i], work[MULTIPLES + LOW, j, i] = multiple, multiple_low


@inlined
def summing_error(count: float) -> float:
    """In double-double. It grows as a random walk does, but for a small share that may all point one way."""
    return float(DOUBLE_DOUBLE_ERROR * (np.sqrt(count) + count / 64))


@inlined
def factor_ldl(work: Floats, p: int, count: float, noise: Floats, squares: Floats, precise: bool) -> float:
    """Factor the products of `count` rows in place, and return a condition estimate.

    A pivot is what remains when much larger squares cancel. The estimate is the largest ratio of
    those squares to a pivot, which is the factor by which rounding errors were magnified.

    `noise` bounds the norm of the rounding errors that each column came with. `squares` gets each
    column's sum of squares.
    """
    condition = 1.0
    rank = 0
    # Float64 needs no such bound: a pivot that small shows in the estimate, and is then found again.
    arithmetic_error = summing_error(count) if precise else 0.0
    for j in range(len(noise)):
        squares[j] = work[PRODUCTS, j, p]
        _orthogonalize(work, j, p, precise)
        pivot = work[PRODUCTS, j, p]

        cancelled = squares[j]
        combined_noise = noise[j] ** 2
        for i in range(min(j, p)):
            cancelled += work[INVERSE, j, i] ** 2 * squares[i]
            combined_noise += (work[INVERSE, j, i] * noise[i]) ** 2
        if rank < count and squares[j] > noise[j] ** 2:
            condition = max(condition, cancelled / abs(pivot))

        # A target keeps what is left of it, however noisy the regressors are.
        is_regressor = j < p
        negligible = arithmetic_error * cancelled + (combined_noise if is_regressor else noise[j] ** 2)
        if rank >= count or not pivot > negligible:
            work[PRODUCTS, j, p] = 0.0
            work[PRODUCTS + LOW, j, p] = 0.0
        elif is_regressor:
            rank += 1
        work[MULTIPLES, j, p] = combined_noise
    return condition


@inlined
def at_origin(work: Floats, j: int, p: int, anchors: Floats) -> float:
    """The constant of row j of the inverse factor, for columns that are measured from zero.

    The factor is of columns less their `anchors`. For a target the result is minus its intercept.
    Far anchors make the terms cancel, so they are always summed in double-double.
    """
    value, low = work[INVERSE, j, 0], work[INVERSE + LOW, j, 0]
    for i in range(1, min(j + 1, p)):
        value, low = add_product(
            value, low, work[INVERSE, j, i], work[INVERSE + LOW, j, i], -anchors[i - 1], 0.0
        )
    if j >= p:  # A target's own entry, which is 1, is not stored.
        value, low = add_product(value, low, anchors[j - 1], 0.0, -1.0, 0.0)
    return float(value)


@inlined
def _unpack(row: Floats, k: int, p: int, products: Floats) -> None:
    """Copy the triangle of a row of moments to a plane of products."""
    position = moments_row(k).weight
    for a in range(k + 1):
        products[a, p] = row[position] if position < len(row) else 0.0
        length = line_length(a, k, p - 1)
        for b in range(1, length):
            products[a + b, a] = row[position + b]
        position += length


@kernel
def solve_levels(
    table: Matrix,
    table_low: Matrix,
    p: int,
    intercept: bool,
    relative_noise: Vector,
    noise_floor: Matrix,
    work: OutStack,
    fitted: OutMatrix,
    condition: OutVector,
    inverse_factor: OutStack,
    constants: OutMatrix,
    pivots: OutMatrix,
    squared_noise: OutMatrix,
    multiples: OutStack,
    intercepts: OutMatrix,
    rss: OutMatrix,
) -> None:
    """Solve each row of a table of moments, in double-double if its low halves are given.

    `noise_floor` is (levels or 1, k), per unit of weight. `fitted` gets rows of coefficients. The
    later outputs are the fields of `estimation.least_squares.Solution`, and those from
    `inverse_factor` on are filled only if they have any levels.
    """
    k = len(relative_noise)
    precise = len(table_low) > 0
    n_targets = k + 1 - p
    given, out = moments_row(k), coefficient_row(p - 1, n_targets)
    noise, squares = new_zeros(1, k + 1)[0], new_zeros(1, k + 1)[0]
    for level in range(len(table)):
        row = table[level]
        count, weight, anchors = row[given.observations], row[given.weight], row[given.anchors :]
        _unpack(row, k, p, work[PRODUCTS])
        if precise:
            _unpack(table_low[level], k, p, work[PRODUCTS + LOW])
        if not intercept:
            work[PRODUCTS, 0, p] = 0.0  # Which drops the constant.
        for j in range(k):
            # A value was rounded before its anchor was subtracted, so noise goes by its norm from zero.
            norm = abs(anchors[j]) * np.sqrt(weight) + np.sqrt(work[PRODUCTS, 1 + j, p])
            floor = noise_floor[min(level, len(noise_floor) - 1), j]
            noise[1 + j] = relative_noise[j] * norm + floor * np.sqrt(weight)
            fitted[level, out.regressor_anchors + j] = anchors[j] if count > 0 else np.nan

        condition[level] = factor_ldl(work, p, count, noise, squares, precise)

        for j in range(k):
            size = abs(anchors[j]) + abs(row[given.sums + j])
            has_vanished = squares[1 + j] < SMALLEST_SQUARES and 0 < size < SMALLEST_VALUE
            if not squares[1 + j] < LARGEST_SQUARES or (has_vanished and 1 + j < p):
                condition[level] = np.nan
        for target in range(n_targets):
            first = out.minus_coefficients + target * out.per_target
            for i in range(p):
                fitted[level, first + i] = work[INVERSE, p + target, i]
        if len(pivots) == 0:
            continue
        for j in range(p):
            for i in range(p):
                inverse_factor[level, j, i] = work[INVERSE, j, i]
            constants[level, j] = at_origin(work, j, p, anchors)
            pivots[level, j] = work[PRODUCTS, j, p]
            squared_noise[level, j] = work[MULTIPLES, j, p]
        for target in range(n_targets):
            for i in range(p):
                multiples[level, target, i] = work[MULTIPLES, p + target, i]
            intercepts[level, target] = -at_origin(work, p + target, p, anchors)
            rss[level, target] = work[PRODUCTS, p + target, p]


@kernel
def solve_means(table: Matrix, k: int, fitted: OutMatrix) -> None:
    """The coefficients of `solve_levels` when the constant is the only regressor."""
    given, out = moments_row(k), coefficient_row(0, k)
    for level in range(len(table)):
        for j in range(k):
            mean_less_anchor = table[level, given.sums + j] / table[level, given.weight]
            fitted[level, out.target_anchors + j] = table[level, given.anchors + j]
            fitted[level, out.minus_coefficients + j] = -mean_less_anchor
