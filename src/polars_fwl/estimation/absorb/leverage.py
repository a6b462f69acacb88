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
from polars_fwl.estimation.absorb.cells import Entries, Shard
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
RIDGE_MARGIN = 10  # The ridge would show in the inverse along an eigenvalue under so many times it.
_REMEDY = 'Use vcov="HC1" or cluster=, which need no leverage.'


@dataclass
class SchurInverse:
    """The inverse of the Schur complement, block by block, and its couplings to the largest term."""

    entries: Entries
    couplings: tuple[Ints, Ints, Floats]
    squares: Floats
    inverse: Floats
    slots: Ints


def invert(system: SchurComplement) -> SchurInverse | None:
    """None if there are no rows."""
    if not system.cells.count:
        return None
    cells, size = system.cells, system.cells.entries.size
    largest = int(system.block_sizes().max())
    if largest <= MAX_BLOCK and size * largest <= MAX_INVERSE and cells.count <= MAX_CELLS:
        system.factor_all(np.inf)
    else:
        _refuse(largest)
    if not (system.factor and system.is_factored):
        _refuse(largest)
    factor, kept = system.factor, np.flatnonzero(system.kept)
    if any((block.eigenvalues < RIDGE_MARGIN * factor.ridge).any() for block in system.weak_blocks):
        raise LimitError(f"The absorbed terms are too nearly collinear for exact leverage. {_REMEDY}")
    slots = np.zeros(size, np.int64)
    slots[kept] = positions(system.graph.blocks()[kept], size)

    def columns(first: int) -> Floats:
        sides = np.zeros((size, N_SIDES))
        chosen = kept[slots[kept] // N_SIDES == first // N_SIDES]
        sides[chosen, slots[chosen] - first] = system.scale[chosen]
        return factor.solve(sides, precisely=True) * system.scale[:, None]

    inverse = np.concatenate(each(columns, range(0, largest, N_SIDES)), axis=1)
    p, n_levels = cells.first.p, cells.first.key.size
    lengths, squares = np.zeros((n_levels, p), np.int64), np.zeros((n_levels, p, p))

    def couple(_: int, levels: slice, shard: Shard) -> tuple[Ints, Floats]:
        pointers, columns, sums = shard.couplings(size)
        lengths[levels] = np.diff(pointers).reshape(-1, p)
        kernels.square_couplings(pointers, columns, sums, inverse, slots, squares[levels])
        return columns.copy(), sums.copy()

    indices, sums = (np.concatenate(parts) for parts in zip(*cells.visit(couple), strict=True))
    pointers = np.concatenate([[0], np.cumsum(lengths)])
    return SchurInverse(cells.entries, (pointers, indices, sums), squares, inverse, slots)


def _refuse(largest: int) -> NoReturn:
    raise LimitError(
        f"Exact leverage is limited to {MAX_BLOCK:,} connected coefficients beside the largest absorbed "
        f"term and {MAX_CELLS:,} rows; this model has {largest:,} such coefficients. {_REMEDY}"
    )


class AbsorbedLeverage:
    """Exact for one term, or given the `rest`; otherwise the largest term's part, a lower bound."""

    def __init__(self, first: TermShape, rest: SchurInverse | None = None) -> None:
        self.first, self.rest = first, rest
        self.whiteners, self.shares = first.whiteners(), first.shares()

    def __call__(self, block: Block) -> Floats:
        """Leverage per unit of weight. Every row's levels must be known."""
        codes = block.all_codes(self.first.key.position)
        basis = self.first.orthogonal(self.first.basis.columns(block), codes, self.whiteners)
        scaled = basis * self.shares[codes]
        leverage: Floats = np.einsum("ai,ai->i", basis, scaled)
        if rest := self.rest:
            others = [block.all_codes(shape.key.position) for shape in rest.entries.shapes]
            values = rest.entries.values(
                [shape.basis.columns(block) for shape in rest.entries.shapes], others
            )
            inverse = rest.squares, rest.inverse, rest.slots
            kernels.add_schur_leverage(
                codes, scaled, rest.entries.columns(others), values, *rest.couplings, *inverse, leverage
            )
        return leverage
