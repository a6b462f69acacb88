"""Leverage from the inverse of the reduced system. Cells are laid out as in `reduced`."""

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
    """`C S^-1 C'` within each level, (levels, p, p). `S^-1[i, j]` is `inverse[i, slots[j]]`."""
    p = out.shape[1]
    for row in range(len(out) * p):
        for other in range(row - row % p, row - row % p + p):
            total = 0.0
            for e in range(pointers[row], pointers[row + 1]):
                for f in range(pointers[other], pointers[other + 1]):
                    total += couplings[e] * couplings[f] * inverse[columns[e], slots[columns[f]]]
            out[row // p, row % p, other % p] = total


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
    """Add `r' S^-1 r` for each row, where `r` is what the largest term leaves of its entries."""
    p = len(scaled_basis)
    for i in range(len(out)):
        if not out[i] >= 0:
            continue
        level = levels[i]
        for e in range(len(index)):
            row, total = inverse[index[e, i]], 0.0
            for f in range(len(index)):
                total += value[f, i] * row[slots[index[f, i]]]
            for a in range(p):
                for f in range(pointers[level * p + a], pointers[level * p + a + 1]):
                    total -= 2 * scaled_basis[a, i] * couplings[f] * row[slots[columns[f]]]
            out[i] += value[e, i] * total
        for a in range(p):
            for b in range(p):
                out[i] += scaled_basis[a, i] * scaled_basis[b, i] * squares[level, a, b]
