"""From a cell's moments to a triangular root of them, and from a root to a few rows that stand for the cell.

For rows x with weights w, total weight W and mean m, the *root* is the upper triangular R with

    R'R = sum(w (x - m)(x - m)').

It is the Cholesky factor of the centred products, with a row of zeros where a column depends on those
before it. Its rounding errors are relative to the data and not to their squares, so it can be stored in
Float64 where the products could not. A root is packed row by row, from the diagonal on.

If R has r rows that are not zero, let H be the (r + 1, r) matrix of Helmert's contrasts, whose columns are
orthonormal and sum to zero. Then the r + 1 rows of

    m + sqrt((r + 1) / W) H R,

each with weight W / (r + 1), have the cell's weight, mean and centred products. So least squares cannot
tell them from the cell's own rows.
"""

import numpy as np

from polars_fwl.kernels.doubledouble import add_product, exact_sum, quotient
from polars_fwl.kernels.jit import (
    Codes,
    Floats,
    Mask,
    Matrix,
    OutCodes,
    OutMatrix,
    OutVector,
    Vector,
    inlined,
    kernel,
)
from polars_fwl.kernels.layouts import moments_row
from polars_fwl.kernels.machine import new_zeros

DEPENDENT = 1e-29  # A pivot that is this share of its column's squares is the rounding of double-double.
HARMLESS = 2.5  # A condition. Two rows of equal weight have 2, since the first is their anchor.


@inlined
def _place(row: int, column: int, size: int) -> int:
    """Where a packed upper triangle keeps an entry."""
    return row * (2 * size - row - 1) // 2 + column


@kernel
def triangulate(high: Matrix, low: Matrix, means: OutMatrix, roots: OutMatrix, condition: OutVector) -> None:
    """From rows of `moments`, whose `low` halves may be empty. `means` and `roots` start as zeros.

    The `condition` is the largest ratio of a column's squares to what the columns before it leave of them.
    """
    k = means.shape[1]
    fields = moments_row(k)
    halves = new_zeros(2, high.shape[1] - fields.weight)
    left, left_low = halves[0], halves[1]  # The products that elimination has left so far.
    for cell in range(len(high)):
        condition[cell] = 1.0
        for i in range(len(left)):
            left[i] = high[cell, fields.weight + i]
            left_low[i] = low[cell, fields.weight + i] if len(low) else 0.0
        rank = 0  # With the constant, which is column 0. It cannot exceed the number of rows.
        for a in range(k + 1):
            if rank >= high[cell, fields.observations]:
                # The rows are too few to show if the later columns depend exactly on these. If they do,
                # any digit that was lost here would make them seem not to.
                if condition[cell] > HARMLESS:
                    condition[cell] = np.inf
                break
            at_pivot = _place(a, a, k + 1)
            pivot, squares = left[at_pivot], high[cell, fields.weight + at_pivot]
            if squares > 0:
                condition[cell] = max(condition[cell], squares / pivot if pivot > 0 else np.inf)
            if not pivot > DEPENDENT * squares:
                continue
            rank += 1
            for b in range(a + 1, k + 1):
                ab = _place(a, b, k + 1)
                slope, slope_low = quotient(left[ab], left_low[ab], pivot, left_low[at_pivot])
                if a == 0:
                    mean, mean_low = exact_sum(high[cell, fields.anchors + b - 1], slope)
                    means[cell, b - 1] = mean + (mean_low + slope_low)
                for c in range(b, k + 1):
                    ac, bc = _place(a, c, k + 1), _place(b, c, k + 1)
                    left[bc], left_low[bc] = add_product(
                        left[bc], left_low[bc], -slope, -slope_low, left[ac], left_low[ac]
                    )
            if a > 0:
                length = np.sqrt(pivot)
                for b in range(a, k + 1):
                    roots[cell, _place(a - 1, b - 1, k)] = left[_place(a, b, k + 1)] / length


@inlined
def _rotate_in(row: Floats, root: Floats) -> None:
    """Add a row to a square root by Givens' rotations, which use the row up."""
    for a in range(len(row)):
        if row[a] == 0:
            continue
        if root[a, a] == 0:
            for b in range(a, len(row)):
                root[a, b] = row[b]
            return
        length = np.hypot(root[a, a], row[a])
        cosine, sine = root[a, a] / length, row[a] / length
        for b in range(a, len(row)):
            root[a, b], row[b] = cosine * root[a, b] + sine * row[b], cosine * row[b] - sine * root[a, b]


@kernel
def stand_in(
    means: Matrix,
    roots: Matrix,
    weights: Vector,
    counts: Vector,
    adds_weightless: Mask,
    used: Codes,
    out: OutMatrix,
    sizes: OutCodes,
) -> None:
    """Write the rows that stand for each cell, one cell after another, and their `sizes`.

    `out` gets a line for each of the `used` columns, which must ascend, and then one
    for the weights. A cell of several observations gets several rows, so that it is no singleton. If
    `adds_weightless` says so, one more row of weight zero follows.
    """
    k, q = means.shape[1], len(used)
    root = new_zeros(q + 1, q)
    row = root[q]
    written = 0
    for cell in range(len(roots)):
        for a in range(q):
            for b in range(a, q):
                root[a, b] = 0.0
        for a in range(used[q - 1] + 1 if q else 0):
            for j in range(q):
                row[j] = roots[cell, _place(a, used[j], k)] if used[j] >= a else 0.0
            _rotate_in(row, root)

        n_rows = 1
        for a in range(q):
            n_rows += root[a, a] != 0
        if counts[cell] > 1:
            n_rows = max(n_rows, 2)
        weight = weights[cell] / n_rows
        if counts[cell] == 0:
            n_rows = 0
        sizes[cell] = n_rows + adds_weightless[cell]
        for i in range(written, written + sizes[cell]):
            out[q, i] = weight if i < written + n_rows else 0.0
            for j in range(q):
                out[j, i] = 0.0

        # Contrast number t is 1 in the first t rows and -t in the next, scaled to unit length.
        t = 0
        for a in range(q):
            if root[a, a] == 0:
                continue
            t += 1
            scale = 1 / np.sqrt(weight * t * (t + 1))
            for j in range(a, q):
                step = scale * root[a, j]
                for i in range(t):
                    out[j, written + i] += step
                out[j, written + t] -= t * step
        for j in range(q):
            for i in range(written, written + sizes[cell]):
                out[j, i] += means[cell, used[j]]
        written += sizes[cell]


@kernel
def add_to_checksums(values: Matrix, hashes: OutCodes) -> None:
    """Hash each row's numbers into its word. Stored frames depend on this, so it must never change."""
    for i in range(len(hashes)):
        word = np.uint64(hashes[i])
        for value in values[i]:
            bits = np.float64(value + 0.0).view(np.uint64)  # A file may not keep the sign of a zero.
            word = (word ^ bits) * np.uint64(0x2545F4914F6CDD1D)
            word ^= word >> np.uint64(32)
        hashes[i] = word
