"""Directions of the reduced system that are real, yet too weak for its factor to tell from dependencies.

Unit trends over short spells absorb nearly all of any smooth pattern in the time effects, and
assembling the matrix squares the little that they leave. The cells still hold it.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from polars_fwl.core.absorb.factor import Factor
from polars_fwl.core.threads import serial_blas
from polars_fwl.kernels.jit import Flags, Floats, Ints
from polars_fwl.kernels.vectors import PANEL

# An eigenvalue under the first is a dependency, and one over the second is real. Between, we cannot tell.
DEPENDENT, REAL = 1e-23, 1e-19
SPARE_VECTORS = 32
MAX_VECTORS, MAX_NUMBERS = 400, 50_000_000  # A block that needs more is left to the factor.
ROUGH_ROUNDS, PRECISE_ROUNDS = 6, 3


class WeakBlock(NamedTuple):
    """The weakest real eigenvectors of one block."""

    coefficients: Ints
    vectors: Floats  # (coefficients, eigenvalues)
    eigenvalues: Floats
    missed_rank: int  # What the factor took for dependencies.
    is_resolved: bool

    def add_solution(self, sides: Floats, ridge: float, out: Floats) -> None:
        """Add what `Factor.solve` falls short of along the vectors."""
        shortfall = 1 / self.eigenvalues - self.eigenvalues / (self.eigenvalues + ridge) ** 2
        along = np.einsum("cv,cj->vj", self.vectors, sides[self.coefficients]) * shortfall[:, None]
        out[self.coefficients] += np.einsum("cv,vj->cj", self.vectors, along)


def find_weak_blocks(
    factor: Factor, blocks: Ints, kept: Flags, apply: Callable[[Floats], Floats]
) -> list[WeakBlock]:
    """By subspace iteration. `apply` multiplies a panel by the scaled system, to nearly twice the digits."""
    ranks = np.bincount(blocks[factor.independent], minlength=len(blocks))
    suspects = [(own, len(own) - int(ranks[blocks[own[0]]])) for own in _suspects(factor, blocks, kept)]
    most = min(MAX_VECTORS, MAX_NUMBERS // len(blocks))
    suspects = [(own, nullity) for own, nullity in suspects if nullity + SPARE_VECTORS <= most]
    if not suspects:
        return []
    places = [np.ix_(own, np.arange(min(len(own), nullity + SPARE_VECTORS))) for own, nullity in suspects]
    width, random = max(columns.size for _, columns in places), np.random.default_rng(0)
    basis = np.zeros((len(blocks), -(-width // PANEL) * PANEL))
    for place in places:
        basis[place] = random.standard_normal(basis[place].shape)

    def solve(matrix: Floats) -> Floats:
        out = np.zeros_like(matrix)
        out[factor.order] = _by_panel(factor.solve_ridged, matrix[factor.order])
        return out

    with serial_blas():
        for round_ in range(ROUGH_ROUNDS + PRECISE_ROUNDS):
            # The two steps are the same but for the factor's errors, which the second one corrects.
            basis = solve(basis) if round_ < ROUGH_ROUNDS else basis - solve(_by_panel(apply, basis))
            for place in places:
                basis[place] = np.linalg.qr(basis[place])[0]
        for limit in (np.inf, 1e-10):  # The weakest are told apart only once the others are set aside.
            products = _by_panel(apply, basis)
            for place in places:
                basis[place] = _diagonalize(basis[place], products[place], limit)
    products = _by_panel(apply, basis)
    return [
        _weak_block(own, basis[place], (basis[place] * products[place]).sum(axis=0), nullity)
        for (own, nullity), place in zip(suspects, places, strict=True)
    ]


def _diagonalize(vectors: Floats, products: Floats, limit: float) -> Floats:
    """Rotate the vectors that are weaker than the limit into eigenvectors."""
    chosen = (vectors * products).sum(axis=0) < limit
    vectors[:, chosen] @= np.linalg.eigh(vectors[:, chosen].T @ products[:, chosen])[1]
    return vectors


def _weak_block(coefficients: Ints, vectors: Floats, eigenvalues: Floats, nullity: int) -> WeakBlock:
    is_real = eigenvalues > DEPENDENT
    is_resolved = bool((eigenvalues[is_real] > REAL).all())
    missed = nullity - np.count_nonzero(~is_real)
    return WeakBlock(coefficients, vectors[:, is_real], eigenvalues[is_real], int(missed), is_resolved)


def _suspects(factor: Factor, blocks: Ints, kept: Flags) -> list[Ints]:
    """The coefficients of each block that has an eigenvalue near the ridge. Weaker ones never come alone.

    A ridged solve leaves dependencies as they are, and removes strong directions at once. Only
    those in between still change after several.
    """
    panel = np.random.default_rng(0).standard_normal((len(factor.order), PANEL)) * kept[factor.order, None]
    for _ in range(4):
        before, panel = panel, factor.ridge * factor.solve_ridged(panel)
    change = np.bincount(blocks[factor.order], ((panel - before) ** 2).sum(axis=1), len(blocks))
    chosen = np.flatnonzero(kept & (change > 1e-5)[blocks])
    chosen = chosen[np.argsort(blocks[chosen], kind="stable")]
    return np.split(chosen, np.flatnonzero(np.diff(blocks[chosen])) + 1) if len(chosen) else []


def _by_panel(function: Callable[[Floats], Floats], matrix: Floats) -> Floats:
    return np.concatenate(
        [function(panel) for panel in np.split(matrix, matrix.shape[1] // PANEL, axis=1)], axis=1
    )
