"""Directions of the reduced system that are real, yet too weak for its factor to tell from dependencies.

Unit trends over short spells absorb nearly all of any smooth pattern in the time effects, and
assembling the matrix squares the little that they leave. The cells still hold it.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from polars_fwl.estimation.absorb.factorization import RidgedFactorization
from polars_fwl.kernels.jit import Flags, Floats, Ints
from polars_fwl.kernels.vectors import N_SIDES
from polars_fwl.runtime.threads import serial_blas

# An eigenvalue under the first is a dependency, and one over the second is real. Between, we cannot tell.
DEPENDENT, REAL = 1e-23, 1e-19
SPARE_VECTORS = (32, 128)  # Beyond a block's dependencies; more are tried if the ridge hides them all.
MAX_DEPENDENCIES, MAX_NUMBERS = 200, 50_000_000
ROUGH_ROUNDS, PRECISE_ROUNDS = 6, 3
# How much a probe changes with one eigenvalue near the ridge at the least, and with dozens.
SUSPECT, CROWDED = 1e-5, 1.0

Multiply = Callable[[Floats], Floats]


class WeakBlock(NamedTuple):
    """The weakest real eigenvectors of one block."""

    coefficients: Ints
    vectors: Floats  # (coefficients, eigenvalues)
    eigenvalues: Floats
    missed_rank: int  # What the factor took for dependencies.
    is_resolved: bool

    def add_solution(self, sides: Floats, ridge: float, out: Floats) -> None:
        """Add what `RidgedFactorization.solve` falls short of along the vectors."""
        shortfall = 1 / self.eigenvalues - self.eigenvalues / (self.eigenvalues + ridge) ** 2
        along = np.einsum("cv,cj->vj", self.vectors, sides[self.coefficients]) * shortfall[:, None]
        out[self.coefficients] += np.einsum("cv,vj->cj", self.vectors, along)


class _Suspect(NamedTuple):
    coefficients: Ints
    nullity: int  # As the factor has it.
    is_crowded: bool

    def width(self, spare: int) -> int:
        return min(len(self.coefficients), self.nullity + spare)

    def unresolved(self) -> WeakBlock:
        return WeakBlock(self.coefficients, np.empty((len(self.coefficients), 0)), np.empty(0), 0, False)


def find_weak_blocks(
    factor: RidgedFactorization, blocks: Ints, kept: Flags, multiply: Multiply
) -> list[WeakBlock]:
    """`multiply` takes a panel times the scaled system, to nearly twice the digits.

    A block that is too large to search is left to the factor, unless its weak directions are many.
    """
    suspects, found = _suspects(factor, blocks, kept), []
    for spare in SPARE_VECTORS:
        searched = []
        for own in suspects:
            if own.nullity <= MAX_DEPENDENCIES and len(own.coefficients) * own.width(spare) <= MAX_NUMBERS:
                searched.append(own)
            elif own.is_crowded:
                found.append(own.unresolved())
        suspects = []
        for own, (vectors, eigenvalues) in zip(
            searched, _weakest(factor, searched, spare, multiply, len(blocks)), strict=True
        ):
            if eigenvalues.max() > 10 * factor.ridge or len(eigenvalues) == len(vectors):
                found.append(_weak_block(own, vectors, eigenvalues))
            else:
                suspects.append(own._replace(is_crowded=True))
    return found + [own.unresolved() for own in suspects]


def _weakest(
    factor: RidgedFactorization, suspects: list[_Suspect], spare: int, multiply: Multiply, size: int
) -> list[tuple[Floats, Floats]]:
    """Each block's weakest eigenvectors and their eigenvalues, by subspace iteration."""
    if not suspects:
        return []
    random = np.random.default_rng(0)
    bases = [random.standard_normal((len(own.coefficients), own.width(spare))) for own in suspects]

    def mapped(function: Multiply) -> list[Floats]:
        """Blocks never interact, so they share panels."""
        results = [np.empty_like(basis) for basis in bases]
        for first in range(0, max(basis.shape[1] for basis in bases), N_SIDES):
            panel, columns = np.zeros((size, N_SIDES)), slice(first, first + N_SIDES)
            for own, basis in zip(suspects, bases, strict=True):
                panel[own.coefficients, : basis[:, columns].shape[1]] = basis[:, columns]
            panel = function(panel)
            for own, result in zip(suspects, results, strict=True):
                result[:, columns] = panel[own.coefficients, : result[:, columns].shape[1]]
        return results

    def solve(panel: Floats) -> Floats:
        panel[factor.order] = factor.solve_ridged(panel[factor.order])
        return panel

    # The two steps are the same but for the factor's errors, which the second one corrects.
    for step in [solve] * ROUGH_ROUNDS + [lambda panel: panel - solve(multiply(panel))] * PRECISE_ROUNDS:
        stepped = mapped(step)
        with serial_blas():
            bases = [np.linalg.qr(basis)[0] for basis in stepped]
    for limit in (np.inf, 1e-10):  # The weakest are told apart only once the others are set aside.
        products = mapped(multiply)
        with serial_blas():
            bases = [_diagonalize(basis, own, limit) for basis, own in zip(bases, products, strict=True)]
    return [(basis, (basis * own).sum(axis=0)) for basis, own in zip(bases, mapped(multiply), strict=True)]


def _diagonalize(vectors: Floats, products: Floats, limit: float) -> Floats:
    """Rotate the vectors that are weaker than the limit into eigenvectors."""
    chosen = (vectors * products).sum(axis=0) < limit
    vectors[:, chosen] @= np.linalg.eigh(vectors[:, chosen].T @ products[:, chosen])[1]
    return vectors


def _weak_block(suspect: _Suspect, vectors: Floats, eigenvalues: Floats) -> WeakBlock:
    is_real = eigenvalues > DEPENDENT
    if (eigenvalues[is_real] < REAL).any():
        return suspect.unresolved()
    missed = suspect.nullity - int(np.count_nonzero(~is_real))
    return WeakBlock(suspect.coefficients, vectors[:, is_real], eigenvalues[is_real], missed, True)


def _suspects(factor: RidgedFactorization, blocks: Ints, kept: Flags) -> list[_Suspect]:
    """The blocks that have an eigenvalue near the ridge. Weaker ones never come alone.

    A ridged solve leaves dependencies as they are, and removes strong directions at once. Only
    those in between still change after several.
    """
    panel = np.random.default_rng(0).standard_normal((len(factor.order), N_SIDES)) * kept[factor.order, None]
    for _ in range(4):
        before, panel = panel, factor.ridge * factor.solve_ridged(panel)
    change = np.bincount(blocks[factor.order], ((panel - before) ** 2).sum(axis=1), len(blocks))
    chosen = np.flatnonzero(kept & (change > SUSPECT)[blocks])
    if not len(chosen):
        return []
    chosen = chosen[np.argsort(blocks[chosen], kind="stable")]
    labels, starts = np.unique(blocks[chosen], return_index=True)
    ranks = np.bincount(blocks[factor.independent], minlength=len(blocks))
    return [
        _Suspect(own, len(own) - int(ranks[label]), bool(change[label] > CROWDED))
        for label, own in zip(labels, np.split(chosen, starts[1:]), strict=True)
    ]
