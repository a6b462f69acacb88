"""Deflation: find the directions of the Schur complement that are real, yet too weak for its factor.

Unit trends over short spells absorb nearly all of any smooth pattern in the time effects. Assembling S
squares the little that they leave, so such a direction can have an eigenvalue e near the ridge or under
it, and the factor takes it for a dependency. The cells still hold it: multiplying by S straight from them
keeps nearly twice the digits.

With `F = (S + ridge I)^-1` as in `factorization`, the steps for each block are:

1. Suspect it if repeated multiplication by `ridge F` keeps changing a random vector.
2. Find its weakest eigenvectors by subspace iteration with F, and then with `I - F S`.
3. Measure their eigenvalues `v'S v` from the cells, which tells the real ones from the dependencies.

The real ones then count towards the rank, and the preconditioner solves along them exactly. For subspace
iteration and the Rayleigh-Ritz step, see Saad, Numerical Methods for Large Eigenvalue Problems.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from polars_fwl.estimation.absorb.factorization import RidgedFactorization
from polars_fwl.kernels.jit import Flags, Floats, Ints
from polars_fwl.kernels.vectors import N_SIDES
from polars_fwl.runtime.threads import serial_blas

# An eigenvalue under the first is a dependency, and one over the second is real. Between, we cannot tell.
DEPENDENT = 1e-23
REAL = 1e-19
# Rotating vectors mixes in rounding errors of the strongest, so those under this are rotated again alone.
VERY_WEAK = 1e-10

SCREENING_ROUNDS = 4  # Multiplications of a random vector by `ridge F`.
SUSPECT = 1e-5  # The last one changes it by at least this, in squares, if an eigenvalue lies near the ridge.
CROWDED = 1.0  # And by at least this if dozens do.

ROUGH_ROUNDS = 6
PRECISE_ROUNDS = 3
SPARE_VECTORS = (32, 128)  # Beyond a block's dependencies. The second is tried if the first were too few.
RIDGE_MARGIN = 10  # Along an eigenvalue of this many times the ridge, the factor is good enough.
# A search costs the square of its vectors in time, and their numbers in memory.
MAX_DEPENDENCIES = 200
MAX_NUMBERS = 50_000_000

type Multiply = Callable[[Floats], Floats]  # Of right-hand sides, (coefficients, N_SIDES).


class WeakBlock(NamedTuple):
    """The weakest real eigenvectors of one block."""

    coefficients: Ints
    vectors: Floats  # (coefficients, eigenvalues)
    eigenvalues: Floats
    missed_rank: int  # What the factor took for dependencies.
    is_resolved: bool

    def add_solution(self, sides: Floats, ridge: float, out: Floats) -> None:
        """Along the vectors, add what `F S F` lacks of the inverse."""
        shortfall = 1 / self.eigenvalues - self.eigenvalues / (self.eigenvalues + ridge) ** 2
        along = np.einsum("cv,cj->vj", self.vectors, sides[self.coefficients]) * shortfall[:, None]
        out[self.coefficients] += np.einsum("cv,vj->cj", self.vectors, along)


class _Suspect(NamedTuple):
    """A block that may have weak directions."""

    coefficients: Ints
    nullity: int  # As the factor has it.
    is_crowded: bool

    def n_vectors(self, spare: int) -> int:
        return min(len(self.coefficients), self.nullity + spare)

    def can_be_searched(self, spare: int) -> bool:
        numbers = len(self.coefficients) * self.n_vectors(spare)
        return self.nullity <= MAX_DEPENDENCIES and numbers <= MAX_NUMBERS

    def unresolved(self) -> WeakBlock:
        no_vectors = np.empty((len(self.coefficients), 0))
        return WeakBlock(self.coefficients, no_vectors, np.empty(0), missed_rank=0, is_resolved=False)

    def judged(self, vectors: Floats, eigenvalues: Floats) -> WeakBlock:
        is_real = eigenvalues > DEPENDENT
        if (eigenvalues[is_real] < REAL).any():
            return self.unresolved()
        missed_rank = self.nullity - int(np.count_nonzero(~is_real))
        return WeakBlock(self.coefficients, vectors[:, is_real], eigenvalues[is_real], missed_rank, True)


def find_weak_blocks(
    factor: RidgedFactorization, blocks: Ints, kept: Flags, multiply: Multiply
) -> list[WeakBlock]:
    """`multiply` is by the scaled S, from the cells.

    A block that is too large to search is left to the factor, unless its weak directions are many.
    """
    suspects = _suspects(factor, blocks, kept)
    found = []
    for spare in SPARE_VECTORS:
        too_large = [suspect for suspect in suspects if not suspect.can_be_searched(spare)]
        found += [suspect.unresolved() for suspect in too_large if suspect.is_crowded]
        searched = [suspect for suspect in suspects if suspect.can_be_searched(spare)]
        weakest = _weakest(factor, searched, spare, multiply, len(blocks))
        suspects = []
        for suspect, (vectors, eigenvalues) in zip(searched, weakest, strict=True):
            is_whole_block = len(eigenvalues) == len(suspect.coefficients)
            if is_whole_block or eigenvalues.max() > RIDGE_MARGIN * factor.ridge:
                found.append(suspect.judged(vectors, eigenvalues))
            else:  # All of these are weak, so there may be more.
                suspects.append(suspect._replace(is_crowded=True))
    return found + [suspect.unresolved() for suspect in suspects]


def are_near_ridge(factor: RidgedFactorization, blocks: Ints, kept: Flags) -> Flags:
    """For each coefficient, whether its block has an eigenvalue near the ridge."""
    return np.asarray((_changes(factor, blocks, kept) > SUSPECT)[blocks])


def _changes(factor: RidgedFactorization, blocks: Ints, kept: Flags) -> Floats:
    """By block, the squares by which the last of several multiplications changes some random vectors.

    `ridge F` leaves dependencies as they are, and removes strong directions at once. Only those in
    between still change after several rounds.
    """
    sides = np.random.default_rng(0).standard_normal((len(factor.order), N_SIDES)) * kept[factor.order, None]
    for _ in range(SCREENING_ROUNDS):
        before = sides
        sides = factor.ridge * factor.solve_ridged(before)
    return np.asarray(np.bincount(blocks[factor.order], ((sides - before) ** 2).sum(axis=1), len(blocks)))


def _suspects(factor: RidgedFactorization, blocks: Ints, kept: Flags) -> list[_Suspect]:
    """The blocks that have an eigenvalue near the ridge.

    That is a heuristic: an eigenvalue far under the ridge, with none near it, would be missed. But weak
    directions are smooth waves along the time or the graph, and their eigenvalues rise by small factors
    from the longest wave to the shortest. So where one is far under the ridge, another is near it.
    """
    change = _changes(factor, blocks, kept)
    chosen = np.flatnonzero(kept & (change > SUSPECT)[blocks])
    if not len(chosen):
        return []
    chosen = chosen[np.argsort(blocks[chosen], kind="stable")]
    labels, starts = np.unique(blocks[chosen], return_index=True)
    ranks = np.bincount(blocks[factor.positive_pivots], minlength=len(blocks))
    return [
        _Suspect(coefficients, len(coefficients) - int(ranks[label]), bool(change[label] > CROWDED))
        for label, coefficients in zip(labels, np.split(chosen, starts[1:]), strict=True)
    ]


def _weakest(
    factor: RidgedFactorization, suspects: list[_Suspect], spare: int, multiply: Multiply, size: int
) -> list[tuple[Floats, Floats]]:
    """Each block's weakest eigenvectors and their eigenvalues."""
    if not suspects:
        return []

    def rough_step(sides: Floats) -> Floats:
        sides[factor.order] = factor.solve_ridged(sides[factor.order])
        return sides

    def precise_step(sides: Floats) -> Floats:
        """`I - F S` is `ridge F`, but for the factor's errors. Its fixed points are the cells' own."""
        return sides - rough_step(multiply(sides))

    random = np.random.default_rng(0)
    subspaces = [random.standard_normal((len(each.coefficients), each.n_vectors(spare))) for each in suspects]
    for step in [rough_step] * ROUGH_ROUNDS + [precise_step] * PRECISE_ROUNDS:
        stepped = _multiply_subspaces(step, suspects, subspaces, size)
        with serial_blas():
            subspaces = [np.linalg.qr(subspace)[0] for subspace in stepped]
    for limit in (np.inf, VERY_WEAK):
        products = _multiply_subspaces(multiply, suspects, subspaces, size)
        with serial_blas():
            for subspace, product in zip(subspaces, products, strict=True):
                _diagonalize(subspace, product, limit)
    products = _multiply_subspaces(multiply, suspects, subspaces, size)
    return [
        (subspace, (subspace * product).sum(axis=0))
        for subspace, product in zip(subspaces, products, strict=True)
    ]


def _multiply_subspaces(
    multiply: Multiply, suspects: list[_Suspect], subspaces: list[Floats], size: int
) -> list[Floats]:
    """Multiply each block's vectors. Blocks never interact, so they share the right-hand sides."""
    products = [np.empty_like(subspace) for subspace in subspaces]
    for first in range(0, max(subspace.shape[1] for subspace in subspaces), N_SIDES):
        sides = np.zeros((size, N_SIDES))
        for suspect, subspace in zip(suspects, subspaces, strict=True):
            vectors = subspace[:, first : first + N_SIDES]
            sides[suspect.coefficients, : vectors.shape[1]] = vectors
        sides = multiply(sides)
        for suspect, product in zip(suspects, products, strict=True):
            vectors = product[:, first : first + N_SIDES]
            vectors[:] = sides[suspect.coefficients, : vectors.shape[1]]
    return products


def _diagonalize(vectors: Floats, products: Floats, limit: float) -> None:
    """The Rayleigh-Ritz step: rotate the vectors that are weaker than the limit into eigenvectors."""
    chosen = (vectors * products).sum(axis=0) < limit
    rotation = np.linalg.eigh(vectors[:, chosen].T @ products[:, chosen])[1]
    vectors[:, chosen] = vectors[:, chosen] @ rotation
