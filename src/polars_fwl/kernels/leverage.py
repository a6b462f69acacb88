"""Leverage in the absorbed terms, from the inverse of the Schur complement.

The symbols and the layout of the cells are those of `schur`, and `C = A'WB` holds the couplings. For
a row (a, b) of `[A B]`, let `u = (A'WA)^-1 a`. Then `r = b - C'u` is what the largest term leaves of b,
and the row's leverage per unit of weight is

    a'u + r' S^-1 r  =  a'u + b' S^-1 b - 2 b' S^-1 C'u + u' (C S^-1 C') u

S is block diagonal, so each row of its inverse is stored over its own block only: `S^-1[i, j]` is
`inverse[i, slots[j]]`.
"""

from polars_fwl.kernels.jit import (
    Codes,
    IndexMatrix,
    Matrix,
    OutStack,
    OutVector,
    Stack,
    Vector,
    kernel,
)


@kernel
def square_couplings(
    pointers: Codes, columns: Codes, couplings: Vector, inverse: Matrix, slots: Codes, out: OutStack
) -> None:
    """`C S^-1 C'` within each level, (levels, p, p)."""
    p = out.shape[1]
    for level in range(len(out)):
        for a in range(p):
            for b in range(p):
                row, other = level * p + a, level * p + b
                total = 0.0
                for e in range(pointers[row], pointers[row + 1]):
                    for f in range(pointers[other], pointers[other + 1]):
                        total += couplings[e] * couplings[f] * inverse[columns[e], slots[columns[f]]]
                out[level, a, b] = total


@kernel
def add_schur_leverage(
    levels: Codes,
    scaled_basis: Matrix,
    index: IndexMatrix,
    value: Matrix,
    pointers: Codes,
    columns: Codes,
    couplings: Vector,
    squares: Stack,
    inverse: Matrix,
    slots: Codes,
    out: OutVector,
) -> None:
    """Add `r' S^-1 r` to each row that is not NaN. `scaled_basis` holds u, and `squares` `C S^-1 C'`."""
    p = len(scaled_basis)
    for i in range(len(out)):
        if not out[i] >= 0:
            continue
        level = levels[i]
        for e in range(len(index)):
            row = inverse[index[e, i]]
            total = 0.0
            for f in range(len(index)):
                total += value[f, i] * row[slots[index[f, i]]]
            for a in range(p):
                for f in range(pointers[level * p + a], pointers[level * p + a + 1]):
                    total -= 2 * scaled_basis[a, i] * couplings[f] * row[slots[columns[f]]]
            out[i] += value[e, i] * total
        for a in range(p):
            for b in range(p):
                out[i] += scaled_basis[a, i] * scaled_basis[b, i] * squares[level, a, b]
