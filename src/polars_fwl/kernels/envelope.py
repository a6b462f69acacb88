"""The LDL' factorisation of a sparse symmetric matrix that is stored by its envelope, or skyline.

Row i holds its entries from column `firsts[i]`, its first that is not zero, up to the diagonal. The rows
lie end to end in `entries`, and row i ends just before `ends[i]`. Factoring fills in nothing outside
the envelope, so it works in place, and its cost is known beforehand. See George and Liu (1981),
Computer Solution of Large Sparse Positive Definite Systems.
"""

from polars_fwl.kernels.jit import (
    Codes,
    Floats,
    OutCodes,
    OutMatrix,
    OutVector,
    Vector,
    at,
    inlined,
    kernel,
    reduction,
)
from polars_fwl.kernels.vectors import load, nothing, plus, store


@inlined
def _row_start(ends: Codes, i: int) -> int:
    """Entry (i, j) lies at this position plus j."""
    return ends[i] - 1 - i  # type: ignore[no-any-return]


@kernel
def widen(left: Codes, right: Codes, place: Codes, firsts: OutCodes) -> None:
    """Make room for an entry between each pair of coefficients. `place` is each coefficient's row."""
    for e in range(len(left)):
        i, j = place[at(left[e])], place[at(right[e])]
        row = at(max(i, j))
        firsts[row] = min(firsts[row], i, j)


@kernel
def add(
    left: Codes, right: Codes, values: Vector, scale: Vector, place: Codes, ends: Codes, entries: OutVector
) -> None:
    """Add a value to the entry between each pair of coefficients, times the `scale` of both."""
    for e in range(len(left)):
        a, b = at(left[e]), at(right[e])
        diagonal = ends[at(max(place[a], place[b]))] - 1
        entries[at(diagonal - abs(place[a] - place[b]))] += values[e] * scale[a] * scale[b]


@reduction
def _dot(entries: Floats, a: int, b: int, n: int) -> float:
    total = 0.0
    for i in range(n):
        total += entries[at(a + i)] * entries[at(b + i)]
    return total


@kernel
def factor(entries: OutVector, firsts: Codes, ends: Codes, shift: float) -> None:
    """Factor the matrix plus `shift` times the identity. L replaces it, with `1 / D` on the diagonal."""
    for i in range(len(firsts)):
        row, first = _row_start(ends, i), firsts[i]
        for j in range(first, i):  # L[i, j] D[j] = A[i, j] - sum of L[i, m] D[m] L[j, m]
            shared = max(first, firsts[j])
            entries[at(row + j)] -= _dot(entries, row + shared, _row_start(ends, j) + shared, j - shared)
        pivot = entries[row + i] + shift
        for j in range(first, i):  # D[i] = A[i, i] - sum of L[i, j] D[j] L[i, j]
            undivided = entries[at(row + j)]
            entries[at(row + j)] = undivided * entries[at(ends[j] - 1)]
            pivot -= undivided * entries[at(row + j)]
        entries[row + i] = 1 / (pivot if pivot else shift)


@kernel
def solve(entries: Vector, firsts: Codes, ends: Codes, sides: OutMatrix) -> None:
    """Solve in place for a block of right-hand sides, (rows, 4): by L, then by D, then by L'."""
    for i in range(len(firsts)):
        row = _row_start(ends, i)
        even, odd = load(sides, i), nothing()
        for j in range(firsts[i], i):  # Two sums in turn, so that one need not wait for the other.
            even, odd = odd, plus(even, -entries[at(row + j)], load(sides, j))
        store(sides, i, plus(even, 1.0, odd))
    for i in range(len(firsts)):
        store(sides, i, plus(nothing(), entries[ends[i] - 1], load(sides, i)))
    for i in range(len(firsts) - 1, -1, -1):
        row, solved = _row_start(ends, i), load(sides, i)
        for j in range(firsts[i], i):
            store(sides, j, plus(load(sides, j), -entries[at(row + j)], solved))
