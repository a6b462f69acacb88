"""Solve for all terms but the largest, which is eliminated exactly.

Conjugate gradient needs few steps on a well-connected graph, where a factor would fill in. On a
badly connected one it crawls, but there the factor is sparse. So slow progress triggers an
attempt to factor, and the factor then serves as the preconditioner.
"""

import functools

import numpy as np

from polars_fwl.core.absorb.cells import Cells, Shard
from polars_fwl.core.absorb.factor import Factor, factorize
from polars_fwl.core.absorb.graph import Graph
from polars_fwl.core.threads import lanes
from polars_fwl.kernels import reduced as kernels
from polars_fwl.kernels.jit import Flags, Floats
from polars_fwl.kernels.machine import aligned_zeros
from polars_fwl.kernels.vectors import PANEL

EXACT_RANK_SIZE = 2_000  # Blocks up to this size are factored, for their rank.
EXTREME_WEIGHTS = 1e6
MAX_STEPS = 10_000
PATIENT_STEPS = 300  # After so many, a factor is worth far more work.
# Once rounding errors are all that is left, residuals grow again. If their squares fell under
# STALLED and have since grown by REBOUND, the best solution so far is the answer.
STALLED, REBOUND = 1e-16, 1e4


class ReducedSystem:
    """`S = B'W(I - P)B`, where P projects on the largest term, scaled to a diagonal of at most 1."""

    def __init__(self, cells: Cells, n_groups: int) -> None:
        self.cells, self.graph = cells, Graph(cells, n_groups)
        entries = cells.entries
        self.kept: Flags = np.concatenate([shape.kept().ravel() for shape in entries.shapes])
        self.weight: Floats = entries.per_coefficient(lambda shape: shape.weight)
        self.scale: Floats = self.kept / np.sqrt(np.where(self.kept, self.weight, 1.0))
        self.factor: Factor | None = None
        self._tried_work = 0.0
        # Components give the rank of two plain effects. With slopes they are weak evidence.
        self.has_slopes = any(shape.p > 1 for shape in (cells.first, *entries.shapes))
        if self.has_slopes:
            self.factor_all(self._usual_work)
        if self.factor is None and (self.has_slopes or len(entries.shapes) > 1):
            small = self.graph.observed & (self.block_sizes() <= EXACT_RANK_SIZE)
            if small.any():
                self.factor = factorize(cells, self.graph.blocks(), small, self.scale, np.inf)

    @property
    def _usual_work(self) -> float:
        """About what two hundred steps cost."""
        return 2e9 + 2e3 * self.cells.count

    def block_sizes(self) -> Floats:
        """For each coefficient, the number of coefficients in its block."""
        blocks = self.graph.blocks()
        return np.asarray(np.bincount(blocks, self.kept)[blocks], np.float64)

    def factor_all(self, max_work: float) -> bool:
        """Try to factor every block, and say whether that made a new factor."""
        if max_work <= self._tried_work or self.is_factored:
            return False
        self._tried_work = max_work
        factor = factorize(self.cells, self.graph.blocks(), self.graph.observed, self.scale, max_work)
        self.factor = factor or self.factor
        return factor is not None

    @property
    def is_factored(self) -> bool:
        return self.factor is not None and len(self.factor.order) == np.count_nonzero(self.graph.observed)

    def rank(self) -> Floats:
        """Per group: exact for factored blocks and for two effects, and otherwise an upper bound."""
        graph, counted, unfactored = self.graph, self.kept.copy(), np.ones(len(self.kept), bool)
        if self.factor:
            unfactored[self.factor.order] = counted[self.factor.order] = False
            counted[self.factor.independent] = True
        rank = graph.nodes.per_group(counted, graph.n_groups)
        if not self.is_factored:
            for term in range(1, len(self.cells.entries.shapes) + 1):
                rank -= np.max(
                    [graph.repeated_intercepts(earlier, term, unfactored) for earlier in range(term)], 0
                )
        return rank

    def identifies_all_pairs(self) -> bool:
        """Whether there are just two effects, and in each group the rows connect all their levels."""
        is_pair = len(self.cells.entries.shapes) == 1 and not self.has_slopes
        return is_pair and bool(self.graph.repeated_intercepts(0, 1).max() <= 1)

    def lost_links(self) -> Flags:
        """The groups in which extreme weights make some real link look like rounding noise."""
        graph, lost = self.graph, np.zeros(len(self.kept))
        if self.factor and not self.has_slopes and self.cells.weight_ratio > EXTREME_WEIGHTS:
            cells, weight = self.cells.unweighted()
            wanted = np.isin(np.arange(len(lost)), self.factor.order)
            if even := factorize(cells, graph.blocks(), wanted, 1 / np.sqrt(np.maximum(weight, 1)), np.inf):
                lost[even.independent] += 1
                lost[self.factor.independent] -= 1
        return graph.nodes.per_group(lost, graph.n_groups) > 0

    def apply(self, beta: Floats, first: Floats | None = None) -> Floats:
        """`kernels.apply_reduced` over all cells, unscaled. With no `first`, this is `S beta`."""
        cells, pairs = self.cells, [aligned_zeros(len(beta), 2 * PANEL) for _ in range(lanes())]
        for own in pairs:
            own[:, :PANEL] = beta

        def work(lane: int, levels: slice, shard: Shard) -> None:
            own = np.zeros((len(shard.starts) - 1, cells.first.p, PANEL)) if first is None else first[levels]
            kernels.apply_reduced(*shard, cells.shares[levels], pairs[lane], own)

        cells.visit(work)
        return functools.reduce(np.add, pairs)[:, PANEL:].copy()

    def solve(self, sides: Floats, left: Floats, tolerance: float, floor: Floats) -> tuple[Floats, Flags]:
        """Solve for a panel, each group and column on its own, and say which groups converged.

        Columns have norm 1 in each group, and `left`, (groups, 4), is the share of their squares
        that the largest term leaves. A solve stops when the error of the residuals is bounded by
        `tolerance` times their norm, or when its own residual is under the `floor`.
        """
        spread, scale = self.graph.nodes.spread, self.scale[:, None]
        solution, residual, left = np.zeros_like(sides), sides.copy(), left.copy()
        active, best = np.ones(left.shape, bool), np.empty_like(sides)
        is_stuck = ~active
        sizes: list[Floats] = []  # The last few squared residuals.
        for steps in range(MAX_STEPS + 1):
            if not sizes:  # At the start, and again with a new factor.
                direction = self._precondition(residual)
                sizes, growth = [self.dot(residual, direction)], np.ones_like(left)
                # The trace of the inverse Lanczos matrix bounds one over its smallest eigenvalue.
                inverse_trace = np.ones_like(left)
                smallest = np.minimum(sizes[0], STALLED)
                best[:] = solution
            size = sizes[-1]
            active &= (abs(size) > floor**2) & (
                abs(size) * inverse_trace > tolerance**2 * left * (len(sizes) > 1)
            )
            if self.factor:  # It magnifies rounding errors too, so the plain residual has a say.
                active &= self.dot(residual, residual) > np.where(is_stuck, floor * 10, floor / 10) ** 2
            if not active.any() or steps == MAX_STEPS:
                break
            product = scale * self.apply(scale * direction)
            curvature = self.dot(direction, product)
            step = np.divide(size, curvature, out=np.zeros_like(size), where=active & (curvature > 0))
            residual -= spread(step) * product
            is_stuck = step <= 0
            search = self._precondition(residual)
            sizes = [*sizes[-2:], self.dot(residual, search)]
            solution += spread(step) * direction
            if (improved := active & (sizes[-1] < smallest)).any():
                smallest[improved] = sizes[-1][improved]
                np.copyto(best, solution, where=spread(improved))
            if (stalled := active & (smallest < STALLED) & ~(sizes[-1] < REBOUND * smallest)).any():
                active &= ~stalled
                np.copyto(solution, best, where=spread(stalled))
            left -= step * size
            inverse_trace += step * growth
            ratio = np.divide(sizes[-1], size, out=np.zeros_like(size), where=active)
            direction, growth = search + spread(ratio) * direction, 1 + ratio * growth
            is_slow = steps >= 2 and (active & (sizes[-1] > 0.05 * sizes[0]) & (smallest == STALLED)).any()
            if is_slow and self.factor_all(self._usual_work * (50 if steps > PATIENT_STEPS else 1)):
                sizes = []
        return solution, np.asarray(~active.any(axis=1))

    def _precondition(self, residual: Floats) -> Floats:
        return self.factor.solve(residual) if self.factor else residual.copy()

    def dot(self, a: Floats, b: Floats) -> Floats:
        """(groups, 4)"""
        if not len(self.graph.nodes.groups):
            return np.asarray(np.einsum("ij,ij->j", a, b))[None]
        return np.stack(
            [self.graph.nodes.per_group(column, self.graph.n_groups) for column in (a * b).T], axis=1
        )
