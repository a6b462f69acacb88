"""The `L D L'` factorisation of a symmetric matrix that is stored by its envelope.

Row i holds its entries from its first non-zero column up to the diagonal, and ends just before
`ends[i]`. Factoring fills in nothing outside that, so the cost is known beforehand.
"""

from polars_fwl.kernels.jit import (
    Codes,
    Floats,
    OutCodes,
    OutMatrix,
    OutVector,
    Vector,
    at,
    kernel,
    reduction,
)
from polars_fwl.kernels.vectors import load, nothing, plus, store


@kernel
def widen(left: Codes, right: Codes, place: Codes, firsts: OutCodes) -> None:
    """Make room for the entries between some coefficients, given the row of each."""
    for e in range(len(left)):
        i, j = place[at(left[e])], place[at(right[e])]
        firsts[at(max(i, j))] = min(firsts[at(max(i, j))], i, j)


@kernel
def add(
    left: Codes, right: Codes, values: Vector, scale: Vector, place: Codes, ends: Codes, entries: OutVector
) -> None:
    for e in range(len(left)):
        a, b = at(left[e]), at(right[e])
        entries[at(ends[at(max(place[a], place[b]))] - 1 - abs(place[a] - place[b]))] += (
            values[e] * scale[a] * scale[b]
        )


@reduction
def _dot(entries: Floats, a: int, b: int, n: int) -> float:
    total = 0.0
    for i in range(n):
        total += entries[at(a + i)] * entries[at(b + i)]
    return total


@kernel
def factor(entries: OutVector, firsts: Codes, ends: Codes, shift: float) -> None:
    """Factor the matrix plus `shift` times the identity, in place. The diagonal gets `1 / D`."""
    for i in range(len(firsts)):
        row, first = ends[i] - 1 - i, firsts[i]
        for j in range(first, i):
            shared = max(first, firsts[j])
            entries[at(row + j)] -= _dot(entries, row + shared, ends[j] - 1 - j + shared, j - shared)
        pivot = entries[row + i] + shift
        for j in range(first, i):
            left = entries[at(row + j)]
            entries[at(row + j)] = left * entries[at(ends[j] - 1)]
            pivot -= left * entries[at(row + j)]
        entries[row + i] = 1 / (pivot if pivot else shift)


@kernel
def solve(entries: Vector, firsts: Codes, ends: Codes, sides: OutMatrix) -> None:
    """Solve in place for a panel, (rows, 4)."""
    for i in range(len(firsts)):
        row, even, odd = ends[i] - 1 - i, load(sides, i), nothing()
        for j in range(firsts[i], i):  # Two sums in turn, so that one need not wait for the other.
            even, odd = odd, plus(even, -entries[at(row + j)], load(sides, j))
        store(sides, i, plus(even, 1.0, odd))
    for i in range(len(firsts)):
        store(sides, i, plus(nothing(), entries[ends[i] - 1], load(sides, i)))
    for i in range(len(firsts) - 1, -1, -1):
        row, solved = ends[i] - 1 - i, load(sides, i)
        for j in range(firsts[i], i):
            store(sides, j, plus(load(sides, j), -entries[at(row + j)], solved))
