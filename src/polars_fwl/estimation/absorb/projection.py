"""The fitted absorbed terms: for each column v, the coefficients a of its least-squares fit D a.

They are numbers by level, so they apply to any rows: a row's projection is v - d'a, for its dummies and
slopes d. That is unique only if d is a combination of the sample's rows, which `identifies` tests.
"""

from dataclasses import dataclass, field, replace
from typing import NamedTuple

import numpy as np

from polars_fwl.estimation.absorb.basis import TermShape
from polars_fwl.estimation.level_coefficients import LevelCoefficients, subtract_terms
from polars_fwl.kernels import allocation
from polars_fwl.kernels.jit import Flags, Floats, Ints
from polars_fwl.runtime.blocks import Block, ColumnViews, side_by_side

# The null combination has coefficients of order 1, and misses zero by far less in an estimable row.
ESTIMABLE_TOLERANCE = 1e-6
MAX_WEIGHT_RATIO = 1e9  # Allowing for more would let rows pass that are not identified.


class Components(NamedTuple):
    """The connected components that a term forms with the largest. No labels stand for a single one."""

    of_levels: Ints
    of_largest: Ints  # The component of each level of the largest term; -1 if it has no row.


@dataclass(frozen=True)
class Projection:
    """Terms are in order of size, the largest first."""

    shapes: list[TermShape]
    coefficients: list[LevelCoefficients]
    # The estimability test: a random combination of the terms that vanishes on the sample. Where it does
    # not, the fitted value depends on an arbitrary choice. Empty for one term, or if nobody will ask.
    null_combination: list[LevelCoefficients] = field(default_factory=list)
    # Of the heaviest cell to the lightest. The solver's errors are largest in the lightest rows.
    weight_ratio: float = 1.0
    components: list[Components] = field(default_factory=list)  # For each term but the largest.

    def select(self, columns: list[int]) -> Projection:
        return replace(self, coefficients=[term.select(columns) for term in self.coefficients])

    def subtract(self, block: Block, out: Floats, offset: int = 0) -> int:
        """Write what the terms leave of a block's values to `out[:, offset:]`, and count the NaNs."""
        return self.apply(self.coefficients, block, block.values, out, offset)

    def apply(
        self,
        coefficients: list[LevelCoefficients],
        block: Block,
        targets: ColumnViews,
        out: Floats,
        offset: int = 0,
    ) -> int:
        columns = side_by_side(
            [*(shape.basis.columns(block) for shape in self.shapes if shape.p > 1), targets], block.length
        )
        codes = [block.codes[shape.key.position] for shape in self.shapes]
        return subtract_terms(coefficients, codes, columns, block.weights, out, offset)

    def within(self, block: Block) -> ColumnViews:
        out = allocation.empty((len(block.values), block.length))
        self.subtract(block, out)
        return ColumnViews.of(out)

    def identifies(self, block: Block) -> Flags:
        """Whether the sample determines the terms' sum at each row."""
        identified = np.ones(block.length, bool)
        for shape in self.shapes:
            if shape.solution:
                codes = block.codes[shape.key.position]
                identified &= shape.solution.identifies(shape.basis.columns(block), codes, shape.weight)
        if self.null_combination:
            out = np.empty((1, block.length))
            self.apply(self.null_combination, block, ColumnViews.of(np.zeros(block.length)), out)
            identified &= abs(out[0]) < ESTIMABLE_TOLERANCE * self.weight_ratio**0.25
        return identified
