"""Write out the Schur complement as a matrix.

    S = B'WB - C' diag(inverse_weights) C,    where C = A'WB holds the couplings

The symbols and the layout of the cells are those of `schur`. A cell adds the outer product of its
entries. A row of C, which belongs to one level of the largest term, subtracts its outer product.
"""

from polars_fwl.kernels.jit import (
    Codes,
    Floats,
    IndexMatrix,
    Ints,
    Mask,
    Matrix,
    OutCodeMatrix,
    OutCodes,
    OutMatrix,
    OutVector,
    Vector,
    at,
    inlined,
    kernel,
)


@kernel
def couple(
    starts: Codes,
    weight: Vector,
    basis: Matrix,
    index: IndexMatrix,
    value: Matrix,
    places: OutCodes,
    pointers: OutCodes,
    columns: OutCodes,
    sums: OutVector,
) -> None:
    """`A'WB` as compressed sparse rows, one for each level and basis function.

    `places` is scratch, all -1. It notes where in `sums` each column was last put.
    """
    p = max(len(basis), 1)
    filled = 0
    for row in range((len(starts) - 1) * p):
        level, a = row // p, row % p
        begin = filled
        for i in range(starts[level], starts[level + 1]):
            factor = (weight[i] if len(weight) else 1.0) * (basis[a, i] if len(basis) else 1.0)
            for e in range(len(index)):
                column = at(index[e, at(i)])
                if places[column] < begin:  # The column is new to this row.
                    places[column] = filled
                    columns[filled] = column
                    sums[filled] = 0.0
                    filled += 1
                sums[at(places[column])] += factor * (value[e, i] if len(value) else 1.0)
        pointers[row + 1] = filled


@inlined
def _add_pair(
    i: int,
    j: int,
    product: float,
    slots: Codes,
    hubs: Floats,
    diagonal: Floats,
    pairs: Ints,
    sums: Floats,
    n: int,
) -> int:
    """Add to `S[i, j]`, and return how many pairs are now listed, given that n were."""
    if slots[at(j)] >= 0:
        hubs[at(i), at(slots[at(j)])] += product
    elif slots[at(i)] >= 0:
        hubs[at(j), at(slots[at(i)])] += product
    elif i == j:
        diagonal[at(i)] += product
    else:
        if n < len(sums):
            pairs[0, n], pairs[1, n] = i, j
            sums[n] = product
        return n + 1
    return n


@kernel
def assemble(
    weight: Vector,
    index: IndexMatrix,
    value: Matrix,
    pointers: Codes,
    columns: Codes,
    couplings: Vector,
    inverse_weights: Vector,
    wanted: Mask,
    slots: Codes,
    hubs: OutMatrix,
    diagonal: OutVector,
    pairs: OutCodeMatrix,
    sums: OutVector,
) -> int:
    """Add one triangle of S, over the `wanted` coefficients, which must be whole blocks.

    A hub is a coefficient that meets most others, and `slots` gives it a dense column in `hubs`, or is
    -1. A product with a hub goes there. Other products off the diagonal are listed in `pairs` and
    `sums`. Returns their number, and stops once it passes the room there.
    """
    n = 0
    for cell in range(index.shape[1]):  # B'WB
        if wanted[index[0, cell]]:
            for e in range(len(index)):
                factor = (weight[cell] if len(weight) else 1.0) * (value[e, cell] if len(value) else 1.0)
                for f in range(e + 1):
                    product = factor * (value[f, cell] if len(value) else 1.0)
                    n = _add_pair(
                        index[e, cell], index[f, cell], product, slots, hubs, diagonal, pairs, sums, n
                    )
    for row in range(len(inverse_weights)):  # -C' diag(inverse_weights) C
        begin, end = pointers[row], pointers[row + 1]
        if n <= len(sums) and end > begin and wanted[columns[begin]]:
            for e in range(begin, end):
                i = columns[at(e)]
                factor = -inverse_weights[row] * couplings[at(e)]
                slot = slots[at(i)]
                if slot >= 0:  # Most products are with hubs, and this loop has no branch.
                    for f in range(begin, e + 1):
                        hubs[at(columns[at(f)]), at(slot)] += factor * couplings[at(f)]
                    continue
                for f in range(begin, e + 1):
                    n = _add_pair(
                        i, columns[at(f)], factor * couplings[at(f)], slots, hubs, diagonal, pairs, sums, n
                    )
    return n
