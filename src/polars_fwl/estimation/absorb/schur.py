"""The Schur complement: the equations that are left once the largest absorbed term is eliminated.

With A the columns of the largest term, B those of the others, and W the weights,

    S = B'WB - B'WA (A'WA)^-1 A'WB = B'W (I - P) B,    where P projects on A.

Multiplying by S takes one sweep over the cells, and needs no matrix: in each level of the largest term,
take the level's fit out of `B b`, and add what is left to `B'W`. The solver sees S scaled on both sides by
`diag(B'WB)^-1/2`, which is Jacobi's preconditioner and keeps every eigenvalue of order 1 or less.

S is block diagonal, with a *block* for each connected set of coefficients, and every block is singular.
Its rank gives the degrees of freedom. For two plain effects the `graph` gives that rank. For more, or
with slopes, it takes a `factorization`, which also serves as a better preconditioner.
"""

import functools
import operator

import numpy as np

from polars_fwl.estimation.absorb.cells import Cells, Shard
from polars_fwl.estimation.absorb.deflation import WeakBlock, are_near_ridge, find_weak_blocks
from polars_fwl.estimation.absorb.factorization import RidgedFactorization, factorize
from polars_fwl.estimation.absorb.graph import LARGEST, Graph
from polars_fwl.kernels import schur as kernels
from polars_fwl.kernels.jit import Flags, Floats
from polars_fwl.kernels.machine import aligned_zeros
from polars_fwl.kernels.vectors import N_SIDES
from polars_fwl.runtime.threads import lanes

EXACT_RANK_SIZE = 2_000  # Blocks up to this size are factored for their rank: even a dense one is quick.
# Weights that differ by more can make a link so weak that conjugate gradient ends before it is felt.
EXTREME_WEIGHTS = 1e6
# Between two effects, no eigenvalue is much under one over the product of the coefficients, the cells and
# the weight ratio. So under this product, none is near the noise.
FAINT_LINKS_FROM = 1e10
# A factor may cost as many multiplications as take a moment, plus about what two hundred steps would.
FREE_WORK = 2e9
WORK_PER_CELL = 2e3


class SchurComplement:
    """Vectors are `N_SIDES` right-hand sides at a time, (coefficients, N_SIDES)."""

    def __init__(self, cells: Cells, n_groups: int) -> None:
        entries = cells.entries
        self.cells = cells
        self.graph = Graph(cells, n_groups)
        self.has_slopes = any(shape.p > 1 for shape in (cells.largest, *entries.shapes))
        # For each coefficient: whether its level's rows identify it, `diag(B'WB)`, and the scale.
        self.kept: Flags = np.concatenate([shape.kept().ravel() for shape in entries.shapes])
        self.weight: Floats = entries.per_coefficient(lambda shape: shape.weight)
        self.scale: Floats = self.kept / np.sqrt(np.where(self.kept, self.weight, 1.0))
        self._scale_of_sides = self.scale[:, None].repeat(N_SIDES, axis=1)  # Broadcasting short rows is slow.

        self.factor: RidgedFactorization | None = None
        self.weak_blocks: list[WeakBlock] = []
        self._tried_work = 0.0
        self._faint_links: Flags | None = None  # Found when asked for, and again for a new factor.
        self._factor_what_the_graph_cannot_show()

    def _factor_what_the_graph_cannot_show(self) -> None:
        """Components give the rank of two plain effects only, and do not show how weak a link is."""
        if self._may_be_weak:
            self.factor_all(self.usual_work)
        if self.factor is None and (self._may_be_weak or not self._is_plain_pair):
            is_small = self.graph.observed & (self.block_sizes() <= EXACT_RANK_SIZE)
            if is_small.any():
                self._factorize(is_small, np.inf)

    @property
    def _may_be_weak(self) -> bool:
        """Whether even a well-connected graph can have directions that are nearly dependencies."""
        return self.has_slopes or self.cells.weight_ratio > EXTREME_WEIGHTS

    @property
    def usual_work(self) -> float:
        return FREE_WORK + WORK_PER_CELL * self.cells.count

    @property
    def is_factored(self) -> bool:
        """Whether every block is."""
        return self.factor is not None and len(self.factor.order) == np.count_nonzero(self.graph.observed)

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
        if factor is None:
            return False
        if self.has_slopes:
            multiply = functools.partial(self.multiply, precisely=True)
            self.weak_blocks = find_weak_blocks(factor, self.graph.blocks(), self.kept, multiply)
        self.factor = factor
        self._faint_links = None
        return True

    def rank(self) -> Floats:
        """Per group: exact for two plain effects and for factored blocks, and otherwise an upper bound.

        The bound misses the dependencies that take three terms or a slope, such as the line that age,
        period and cohort share. A block over `EXACT_RANK_SIZE` is factored only if that is cheap and
        needed, mostly because some column converges slowly. So which count it gets can depend on the
        outcome and the regressors. Factoring every block would cost many times the rest of most fits.
        """
        if self.factor is None or self._is_plain_pair:
            return self._graph_rank()
        if self.faint_links().any():
            return np.where(self.faint_links(), self._graph_rank(), self._factor_rank(self.factor))
        return self._factor_rank(self.factor)

    def _graph_rank(self, among: Flags | bool = True) -> Floats:
        """The bound: each term loses what it shares with the one larger term that shares the most."""
        rank = self._per_group(self.kept & among)
        for term in self.cells.entries.terms:
            shared = [self.graph.repeated_intercepts(larger, term, among) for larger in range(term)]
            rank -= np.max(shared, axis=0)
        return rank

    def _factor_rank(self, factor: RidgedFactorization) -> Floats:
        """The factor's count, plus the bound for the blocks that it leaves out."""
        counted = np.zeros(len(self.kept), np.int64)
        counted[factor.positive_pivots] = 1
        for block in self.weak_blocks:
            counted[block.coefficients[0]] += block.missed_rank
        rank = self._per_group(counted)
        if self.is_factored:
            return rank
        is_unfactored = np.ones(len(self.kept), bool)
        is_unfactored[factor.order] = False
        return rank + self._graph_rank(is_unfactored)

    def has_exact_rank(self) -> Flags:
        """The groups whose `rank` is known to be no mere bound."""
        if self._is_plain_pair:
            return np.ones(self.graph.n_groups, bool)
        is_unfactored = self.graph.observed.copy()
        if self.factor:
            is_unfactored[self.factor.order] = False
        return np.asarray((self._per_group(is_unfactored) == 0) & ~self.faint_links())

    @property
    def _is_plain_pair(self) -> bool:
        return len(self.cells.entries.terms) == 1 and not self.has_slopes

    def identifies_all_pairs(self) -> bool:
        """Whether there are just two effects, and in each group the rows connect all their levels."""
        return self._is_plain_pair and bool(self.graph.repeated_intercepts(LARGEST, 1).max() <= 1)

    def faint_links(self) -> Flags:
        """The groups in which the factor seems to take real links between plain effects for dependencies.

        The weakest eigenvalue of a chain of n levels falls as `1 / n²`, and passes under the noise at about
        a million levels, or far fewer if the links are light. The factor then counts less than the graph,
        and has further eigenvalues near its ridge. Slopes have `deflation` instead, and extreme weights
        have `_lost_links`.
        """
        if self._faint_links is None:
            faint = np.zeros(self.graph.n_groups, bool)
            is_large = len(self.kept) * self.cells.count * self.cells.weight_ratio >= FAINT_LINKS_FROM
            if self.factor and is_large and not self._may_be_weak:
                faint = self._factor_rank(self.factor) < self._graph_rank()
                if faint.any():
                    faint &= self._per_group(are_near_ridge(self.factor, self.graph.blocks(), self.kept)) > 0
            self._faint_links = faint
        return self._faint_links

    def beyond_precision(self) -> Flags:
        """The groups that cannot be solved in Float64. Any solve may make a factor that shows more."""
        return self.unresolved() | self._lost_links()

    def unresolved(self) -> Flags:
        """The groups in which slopes leave some direction too weak to tell from a dependency."""
        is_unresolved = np.zeros(len(self.kept), bool)
        for block in self.weak_blocks:
            is_unresolved[block.coefficients] = not block.is_resolved
        return self._per_group(is_unresolved) > 0

    def _lost_links(self) -> Flags:
        """The groups in which extreme weights make some real link look like rounding noise.

        Weights cannot change the rank, so it is compared with that of the same cells without weights.
        """
        lost_rank = np.zeros(len(self.kept))
        if self.factor and not self.has_slopes and self.cells.weight_ratio > EXTREME_WEIGHTS:
            cells, counts = self.cells.unweighted()
            is_factored = np.zeros(len(self.kept), bool)
            is_factored[self.factor.order] = True
            scale = 1 / np.sqrt(np.maximum(counts, 1))
            if unweighted := factorize(cells, self.graph.blocks(), is_factored, scale, np.inf):
                lost_rank[unweighted.positive_pivots] += 1
                lost_rank[self.factor.positive_pivots] -= 1
        return self._per_group(lost_rank) > 0

    def move_largest(self, a: Floats, b: Floats) -> Floats:
        """Add the largest term's fit of `B b` to its coefficients `a`, (levels, p, N_SIDES), in place.

        Returns `B'W(B b - A a)` for the new `a`, unscaled.
        """
        return self._sweep(b, a, twice=False)

    def _sweep(self, b: Floats, a: Floats | None, *, twice: bool) -> Floats:
        """With no `a` it starts from zero, and gives `S b`. Projecting `twice` removes rounding errors."""
        cells, p = self.cells, self.cells.largest.p
        lane_pairs = [aligned_zeros(len(b), 2 * N_SIDES).reshape(-1, 2, N_SIDES) for _ in range(lanes())]
        for pairs in lane_pairs:
            pairs[:, kernels.INPUT] = b

        def sweep(lane: int, levels: slice, shard: Shard) -> None:
            fit = np.zeros((1, p, N_SIDES)) if a is None else a[levels]
            correction = np.empty((p if twice else 0, N_SIDES))
            kernels.apply_schur(*shard, cells.inverse_weights[levels], lane_pairs[lane], fit, correction)

        cells.visit(sweep)
        return np.ascontiguousarray(functools.reduce(operator.iadd, lane_pairs)[:, kernels.PRODUCT])

    def multiply(self, sides: Floats, *, precisely: bool = False) -> Floats:
        """By the scaled S."""
        scale = self._scale_of_sides
        return scale * self._sweep(scale * sides, None, twice=precisely or bool(self.weak_blocks))

    def precondition(self, residual: Floats) -> Floats:
        """Nearly `S^+ residual` where S is factored. Elsewhere the scaling is all there is."""
        if self.factor is None:
            return residual.copy()
        solved = self.factor.solve(residual)
        for block in self.weak_blocks:
            block.add_solution(residual, self.factor.ridge, solved)
        return solved

    def dot(self, left: Floats, right: Floats) -> Floats:
        """The inner products of each side in each group, (groups, N_SIDES)."""
        if not len(self.graph.nodes.groups):
            return np.asarray(np.einsum("ij,ij->j", left, right))[None]
        return np.stack([self._per_group(side) for side in (left * right).T], axis=1)

    def _per_group(self, values: np.ndarray) -> Floats:
        return self.graph.nodes.per_group(values, self.graph.n_groups)
