"""The equations of all terms but the largest, which is eliminated exactly."""

import functools

import numpy as np

from polars_fwl.estimation.absorb.cells import Cells, Shard
from polars_fwl.estimation.absorb.deflation import WeakBlock, find_weak_blocks
from polars_fwl.estimation.absorb.factorization import RidgedFactorization, factorize
from polars_fwl.estimation.absorb.graph import Graph
from polars_fwl.kernels import schur as kernels
from polars_fwl.kernels.jit import Flags, Floats
from polars_fwl.kernels.machine import aligned_zeros
from polars_fwl.kernels.vectors import N_SIDES
from polars_fwl.runtime.threads import lanes

EXACT_RANK_SIZE = 2_000  # Blocks up to this size are factored, for their rank.
EXTREME_WEIGHTS = 1e6


class SchurComplement:
    """`S = B'W(I - P)B`, where P projects on the largest term, scaled to a diagonal of at most 1."""

    def __init__(self, cells: Cells, n_groups: int) -> None:
        self.cells, self.graph = cells, Graph(cells, n_groups)
        entries = cells.entries
        self.kept: Flags = np.concatenate([shape.kept().ravel() for shape in entries.shapes])
        self.weight: Floats = entries.per_coefficient(lambda shape: shape.weight)
        self.scale: Floats = self.kept / np.sqrt(np.where(self.kept, self.weight, 1.0))
        self.factor: RidgedFactorization | None = None
        self.weak_blocks: list[WeakBlock] = []
        self._tried_work = 0.0
        # Components give the rank of two plain effects. They do not show how weak a link is.
        self.has_slopes = any(shape.p > 1 for shape in (cells.first, *entries.shapes))
        has_weak_links = self.has_slopes or cells.weight_ratio > EXTREME_WEIGHTS
        if has_weak_links:
            self.factor_all(self.usual_work)
        if self.factor is None and (has_weak_links or len(entries.shapes) > 1):
            small = self.graph.observed & (self.block_sizes() <= EXACT_RANK_SIZE)
            if small.any():
                self._factorize(small, np.inf)

    @property
    def usual_work(self) -> float:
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
        return self._factorize(self.graph.observed, max_work)

    def _factorize(self, wanted: Flags, max_work: float) -> bool:
        factor = factorize(self.cells, self.graph.blocks(), wanted, self.scale, max_work)
        if factor and self.has_slopes:
            apply = functools.partial(self.multiply, precisely=True)
            self.weak_blocks = find_weak_blocks(factor, self.graph.blocks(), self.kept, apply)
        self.factor = factor or self.factor
        return factor is not None

    @property
    def is_factored(self) -> bool:
        return self.factor is not None and len(self.factor.order) == np.count_nonzero(self.graph.observed)

    def rank(self) -> Floats:
        """Per group: exact for factored blocks and for two effects, and otherwise an upper bound."""
        graph, counted, unfactored = self.graph, self.kept.astype(np.int64), np.ones(len(self.kept), bool)
        if self.factor:
            unfactored[self.factor.order] = counted[self.factor.order] = False
            counted[self.factor.independent] = True
        for block in self.weak_blocks:
            counted[block.coefficients[0]] += block.missed_rank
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

    def unresolved(self) -> Flags:
        """The groups in which slopes leave some direction too weak to tell from a dependency."""
        lost = np.zeros(len(self.kept))
        lost[[block.coefficients[0] for block in self.weak_blocks if not block.is_resolved]] = 1
        return self.graph.nodes.per_group(lost, self.graph.n_groups) > 0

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

    def apply(self, beta: Floats, first: Floats | None = None, *, twice: bool = False) -> Floats:
        """`kernels.apply_schur` over all cells, unscaled. With no `first`, this is `S beta`."""
        cells, pairs = self.cells, [aligned_zeros(len(beta), 2 * N_SIDES) for _ in range(lanes())]
        for own in pairs:
            own[:, :N_SIDES] = beta

        def work(lane: int, levels: slice, shard: Shard) -> None:
            own = (
                np.zeros((len(shard.starts) - 1, cells.first.p, N_SIDES)) if first is None else first[levels]
            )
            kernels.apply_schur(
                *shard,
                cells.shares[levels],
                pairs[lane].reshape(-1, 2, N_SIDES),
                own,
                np.empty((cells.first.p * twice, N_SIDES)),
            )

        cells.visit(work)
        return functools.reduce(np.add, pairs)[:, N_SIDES:].copy()

    def multiply(self, panel: Floats, *, precisely: bool = False) -> Floats:
        """The scaled system times a panel."""
        scale = self.scale[:, None]
        return scale * self.apply(scale * panel, twice=precisely or bool(self.weak_blocks))

    def precondition(self, residual: Floats) -> Floats:
        if self.factor is None:
            return residual.copy()
        solved = self.factor.solve(residual)
        for block in self.weak_blocks:
            block.add_solution(residual, self.factor.ridge, solved)
        return solved

    def dot(self, a: Floats, b: Floats) -> Floats:
        """(groups, 4)"""
        if not len(self.graph.nodes.groups):
            return np.asarray(np.einsum("ij,ij->j", a, b))[None]
        return np.stack(
            [self.graph.nodes.per_group(column, self.graph.n_groups) for column in (a * b).T], axis=1
        )
