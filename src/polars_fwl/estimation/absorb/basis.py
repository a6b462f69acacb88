"""The columns that an absorbed term fits in each of its levels.

A term gives each level of its key a constant and q slopes, so p = 1 + q coefficients. A slope multiplies
a time, a wave, or a polynomial in a time. Powers of a time are nearly collinear, so degrees above one use
the Chebyshev polynomials T_1(u), ..., T_d(u) of u = (time - centre) / half width, which maps the level's
span to [-1, 1]. Within a level, LDL' then makes the p columns orthogonal, so that projecting on the term
takes only weighted means.
"""

from dataclasses import dataclass

import numpy as np

from polars_fwl.estimation.least_squares import Solution
from polars_fwl.estimation.moments import Moments
from polars_fwl.estimation.problem import AbsorbedTerm, Key
from polars_fwl.kernels import polynomials as kernels
from polars_fwl.kernels.jit import Flags, Floats
from polars_fwl.runtime.blocks import Block, ColumnViews, Rows, side_by_side
from polars_fwl.runtime.fold import Source, SummaryList, Totals


@dataclass(frozen=True)
class Basis:
    """Computes the columns of a term's slopes for any rows."""

    term: AbsorbedTerm
    spans: dict[int, Floats]  # By position among the bases: (levels, 2), the centre and half width.

    def columns(self, block: Block) -> ColumnViews:
        return side_by_side((self._polynomials(block, base) for base in self.term.degrees), block.length)

    def _polynomials(self, block: Block, base: int) -> ColumnViews:
        time = block.bases[base : base + 1]
        if base not in self.spans:
            return time
        out = np.empty((self.term.degrees[base], block.length))
        kernels.chebyshev(time.to_numpy()[0], block.codes[self.term.key.position], self.spans[base], out)
        return ColumnViews.of(out)

    def rows(self, block: Block, targets: ColumnViews) -> Rows:
        columns = self.columns(block) + targets if self.term.degrees else targets
        return Rows(columns, block.weights, block.codes[self.term.key.position])


def empty_ranges(key: Key) -> Totals:
    """Minus the largest and the smallest value in each level, as `widen_ranges` keeps them."""
    return Totals(np.full((key.size, 2), np.inf), np.minimum)


def ends_of(ranges: Totals) -> tuple[Floats, Floats]:
    """The smallest and the largest value in each level; zeros for a level with no row."""
    minus_high, low = np.nan_to_num(ranges.array, posinf=0.0).T
    return low, -minus_high


def measure_bases(source: Source, terms: tuple[AbsorbedTerm, ...]) -> list[Basis]:
    """Find the spans, which takes a pass if any degree is above one."""
    bases = [Basis(term, {}) for term in terms]
    curved = [(basis, base) for basis in bases for base, degree in basis.term.degrees.items() if degree > 1]
    if not curved:
        return bases

    def start() -> SummaryList[Totals]:
        return SummaryList(empty_ranges(basis.term.key) for basis, _ in curved)

    def add(all_ranges: SummaryList[Totals], block: Block) -> None:
        weights = block.usable_weights()
        times = block.bases.to_numpy()
        for (basis, base), ranges in zip(curved, all_ranges, strict=True):
            kernels.widen_ranges(times[base], weights, block.codes[basis.term.key.position], ranges.array)

    for (basis, base), ranges in zip(curved, source.fold(start, add), strict=True):
        low, high = ends_of(ranges)
        half_width = (high - low) / 2
        basis.spans[base] = np.stack([low + half_width, np.where(half_width > 0, half_width, 1.0)], axis=1)
    return bases


@dataclass(frozen=True)
class TermShape:
    """Each level's weight and orthogonal basis, which do not depend on the targets."""

    basis: Basis
    weight: Floats
    solution: Solution | None  # Of the slopes, if there are any and its details were kept.
    squares: Floats | None  # Of the slopes' columns about their anchors, likewise.

    @classmethod
    def of(cls, basis: Basis, moments: Moments, solution: Solution | None) -> TermShape:
        if solution is None or not solution.has_details:
            return cls(basis, moments.weight.copy(), None, None)
        squares = moments.table.take(np.diagonal(moments.layout()), axis=1)
        return cls(basis, moments.weight.copy(), solution, squares)

    def condition(self, n_groups: int) -> Floats:
        """How nearly collinear the slopes' columns are within levels, as a mean over each group's rows.

        An orthonormal function is a combination of the columns. Its summands' squares, over its own
        square of 1, say how much cancelled. This is the root of their mean.
        """
        if self.solution is None or self.squares is None:
            return np.ones(n_groups)
        cancelled = np.einsum("lab,lb->l", self.solution.whitener() ** 2, self.squares) / self.p
        weight = np.maximum(self.key.per_group(self.weight, n_groups), np.finfo(float).tiny)
        mean = self.key.per_group(cancelled * self.weight, n_groups) / weight
        return np.asarray(np.sqrt(1 + np.nan_to_num(mean)))

    @property
    def key(self) -> Key:
        return self.basis.term.key

    @property
    def p(self) -> int:
        return 1 + self.basis.term.n_slopes

    @property
    def anchors(self) -> Floats:
        """Of the slopes' columns, (levels, p - 1)."""
        return self.solution.by_level.regressor_anchors if self.solution else np.empty((self.key.size, 0))

    def kept(self) -> Flags:
        """Which coefficients the level's own rows identify, (levels, p)."""
        return self.solution.kept if self.solution else (self.weight > 0)[:, None]

    @np.errstate(all="ignore")
    def inverse_weights(self) -> Floats:
        """One over each level's weight, or zero."""
        return 1 / np.where(self.weight > 0, self.weight, np.inf)

    def whiteners(self) -> Floats:
        """Matrices that give a basis whose first function is 1 and whose squared norms are `weight`."""
        if not self.solution:
            return np.empty((0, 0, 0))
        return self.solution.whitener() * np.sqrt(self.weight)[:, None, None]

    def orthogonal(self, slopes: ColumnViews, codes: np.ndarray, whiteners: Floats) -> Floats:
        """That basis at some rows, (p, rows)."""
        if not self.solution:
            return np.ones((1, slopes.length))
        return self.solution.by_level.design(slopes, codes.astype(np.int64, copy=False), whiteners)
