"""The absorbed terms' share of each row's leverage, d' (D'WD)^+ d per unit of weight.

With D = [A, B] and the Schur complement S as in `joint_fit`, that is the sum of two parts,

    a' (A'WA)^-1 a  +  r' S^+ r,    where r = b - B'WA (A'WA)^-1 a

is what the largest term leaves of the row's other columns. The first part is local to a level. The second
needs the dense inverse of each connected block of S, which is what limits the size.
"""

from dataclasses import dataclass
from typing import NoReturn

import numpy as np

from polars_fwl.errors import LimitError
from polars_fwl.estimation.absorb.basis import TermShape
from polars_fwl.estimation.absorb.cells import Couplings, Entries, Shard
from polars_fwl.estimation.absorb.deflation import RIDGE_MARGIN
from polars_fwl.estimation.absorb.factorization import RidgedFactorization
from polars_fwl.estimation.absorb.schur import SchurComplement
from polars_fwl.kernels import leverage as kernels
from polars_fwl.kernels.jit import Floats, Ints
from polars_fwl.kernels.vectors import N_SIDES
from polars_fwl.runtime.blocks import Block
from polars_fwl.runtime.index import positions
from polars_fwl.runtime.threads import each

MAX_BLOCK = 2_000  # Coefficients in one connected block.
MAX_INVERSE = 50_000_000  # Numbers in the inverses of all blocks.
MAX_CELLS = 50_000_000
_REMEDY = 'Use vcov="HC1" or cluster=, which need no leverage.'


@dataclass
class SchurInverse:
    """The inverse of the Schur complement, block by block, and its couplings to the largest term."""

    entries: Entries
    couplings: Couplings  # C = A'WB
    squares: Floats  # C S^+ C' within each level of the largest term, (levels, p, p).
    inverse: Floats  # Each coefficient's row of S^+, over its block only.
    slots: Ints  # Each coefficient's position within its block, and so its column there.


def invert(system: SchurComplement) -> SchurInverse | None:
    """None if there are no rows."""
    cells = system.cells
    if not cells.count:
        return None
    size = cells.entries.size
    largest_block = int(system.block_sizes().max())
    factor = _accurate_factor(system, largest_block)
    kept = np.flatnonzero(system.kept)
    slots = np.zeros(size, np.int64)
    slots[kept] = positions(system.graph.blocks()[kept], size)

    def columns_of_inverse(first_slot: int) -> Floats:
        """Blocks never interact, so one right-hand side holds a unit vector for each."""
        chosen = kept[(slots[kept] >= first_slot) & (slots[kept] < first_slot + N_SIDES)]
        sides = np.zeros((size, N_SIDES))
        sides[chosen, slots[chosen] - first_slot] = system.scale[chosen]
        return factor.solve(sides, precisely=True) * system.scale[:, None]

    inverse = np.concatenate(each(columns_of_inverse, range(0, largest_block, N_SIDES)), axis=1)

    p, n_levels = cells.largest.p, cells.largest.key.size
    row_lengths = np.zeros((n_levels, p), np.int64)
    squares = np.zeros((n_levels, p, p))

    def couple(_: int, levels: slice, shard: Shard) -> tuple[Ints, Floats]:
        couplings = shard.couplings(size)
        row_lengths[levels] = np.diff(couplings.pointers).reshape(-1, p)
        kernels.square_couplings(*couplings, inverse, slots, squares[levels])
        return couplings.columns.copy(), couplings.values.copy()  # Which frees the room that was not used.

    columns, values = (np.concatenate(parts) for parts in zip(*cells.visit(couple), strict=True))
    pointers = np.concatenate([[0], np.cumsum(row_lengths)])
    return SchurInverse(cells.entries, Couplings(pointers, columns, values), squares, inverse, slots)


def _accurate_factor(system: SchurComplement, largest_block: int) -> RidgedFactorization:
    """A factor of every block, whose ridge does not show in the inverse."""
    inverse_size = system.cells.entries.size * largest_block
    if largest_block > MAX_BLOCK or inverse_size > MAX_INVERSE or system.cells.count > MAX_CELLS:
        _refuse(largest_block)
    system.factor_all(np.inf)
    if system.factor is None or not system.is_factored:
        _refuse(largest_block)
    if any((block.eigenvalues < RIDGE_MARGIN * system.factor.ridge).any() for block in system.weak_blocks):
        raise LimitError(f"The absorbed terms are too nearly collinear for exact leverage. {_REMEDY}")
    return system.factor


def _refuse(largest: int) -> NoReturn:
    raise LimitError(
        f"Exact leverage is limited to {MAX_BLOCK:,} connected coefficients beside the largest absorbed "
        f"term and {MAX_CELLS:,} rows; this model has {largest:,} such coefficients. {_REMEDY}"
    )


class AbsorbedLeverage:
    """Exact for one term, or given the `rest`; otherwise the largest term's part, a lower bound."""

    def __init__(self, largest: TermShape, rest: SchurInverse | None = None) -> None:
        self.largest = largest
        self.rest = rest
        self.whiteners = largest.whiteners()
        self.inverse_weights = largest.inverse_weights()

    def __call__(self, block: Block) -> Floats:
        """Leverage per unit of weight. Every row's levels must be known."""
        levels = block.all_codes(self.largest.key.position)
        basis = self.largest.orthogonal(self.largest.basis.columns(block), levels, self.whiteners)
        scaled_basis = basis * self.inverse_weights[levels]
        leverage: Floats = np.einsum("ai,ai->i", basis, scaled_basis)
        if rest := self.rest:
            entries = rest.entries
            codes = [block.all_codes(shape.key.position) for shape in entries.shapes]
            slopes = [shape.basis.columns(block) for shape in entries.shapes]
            rows = (levels, scaled_basis, entries.columns(codes), entries.values(slopes, codes))
            kernels.add_schur_leverage(
                *rows, *rest.couplings, rest.squares, rest.inverse, rest.slots, leverage
            )
        return leverage
