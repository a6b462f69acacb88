"""Factor the Schur complement, where its graph makes that cheap.

The scaled S is singular. Dropping its zero pivots safely would need diagonal pivoting, which takes the
largest pivot first, and so in an order that fills in. So we factor `S + ridge I = L D L'`, which is stable
in any order. With `F = (S + ridge I)^-1`,

    F S F    has the eigenvalue e / (e + ridge)^2 where S has e.

That is 0 for a dependency, and nearly `1 / e` well above the ridge: nearly the pseudo-inverse. The rank
comes from a second factorisation, of `S - noise I`. By Sylvester's law of inertia, it has as many positive
pivots as S has eigenvalues above the noise.

The order decides the cost. *Hubs* are the coefficients of small terms, such as years, which meet most
others. They come last in their block, as dense rows. The rest are put in reverse Cuthill-McKee order,
which makes them a narrow band if the graph is badly connected. `kernels.envelope` then factors in place.
"""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from polars_fwl.estimation.absorb.cells import Cells, Shard
from polars_fwl.kernels import assembly as kernels
from polars_fwl.kernels import envelope
from polars_fwl.kernels.jit import Flags, Floats, Ints
from polars_fwl.kernels.machine import aligned_zeros
from polars_fwl.runtime.index import positions
from polars_fwl.runtime.ordering import sum_equal_keys
from polars_fwl.runtime.spill_buffer import BUCKET_ROWS
from polars_fwl.runtime.threads import each, lanes

# These bound the memory, at a few hundred megabytes each.
MAX_HUB_ENTRIES = 16_000_000
MAX_PAIRS = 20_000_000
MAX_ENVELOPE = 60_000_000
# A shard may list the spare pairs, plus a few for each entry of its cells. More mean that S is dense.
SPARE_PAIRS = 4_000_000
PAIRS_PER_ENTRY = 8
# Hubs cost the cube of their number. This much of that is little beside a few sweeps over the cells.
FREE_HUB_WORK = 3e7
HUB_WORK_PER_CELL = 3e3

# Rounding errors in the eigenvalues of the scaled S:
FACTORING_ERROR = 3e-14  # Those of elimination itself.
ERROR_PER_CELL = 2e-17  # Those of summing the cells of one shard, which may all point one way.
BASIS_ERROR = 1e-15  # Those of the largest term's orthogonal basis, per unit of its condition number,
MAX_BASIS_ERROR = 1e-11  # up to what a basis can lose before it is found again in double-double.
RIDGE = 300  # As a multiple of those errors, so that they cannot turn a pivot negative.

NO_HUB = -1


@dataclass
class RidgedFactorization:
    """The factor of `S + ridge I` over the coefficients in `order`, stored as `kernels.envelope` says."""

    order: Ints
    entries: Floats
    firsts: Ints
    ends: Ints
    ridge: float
    # The coefficients with a positive pivot in `S - noise I`. Only their number in each block means
    # something: it is the block's rank. They need not be independent columns.
    positive_pivots: Ints

    def solve(self, sides: Floats, *, precisely: bool = False) -> Floats:
        """`F S F` times some right-hand sides. Coefficients outside the factor pass through."""
        inside = self.solve_ridged(self._without_null_space(sides.take(self.order, axis=0)))
        if precisely:
            # `F S F S F` has the eigenvalue e² / (e + ridge)³, or about (1 - 3 ridge / e) / e.
            # Multiplying by `I + 3 ridge F` makes that 1 / e, to second order in ridge / e.
            inside = self._without_null_space(inside)
            inside += 3 * self.ridge * self.solve_ridged(inside)
        solved = sides.copy()
        solved[self.order] = inside
        return solved

    def _without_null_space(self, sides: Floats) -> Floats:
        """`S F = I - ridge F` times the sides. F alone would magnify their null part by `1 / ridge`."""
        return sides - self.ridge * self.solve_ridged(sides)

    def solve_ridged(self, sides: Floats) -> Floats:
        """F times right-hand sides whose rows are in `order`."""
        solved = aligned_zeros(*sides.shape)
        solved[:] = sides
        envelope.solve(self.entries, self.firsts, self.ends, solved)
        return solved


class _Pairs(NamedTuple):
    """Entries of a symmetric matrix. A pair may come in either order, and repeats add up."""

    left: Ints
    right: Ints
    values: Floats


class _Assembled(NamedTuple):
    """One triangle of the unscaled S, in three parts."""

    slots: Ints  # Each coefficient's number among the hubs of its block, or NO_HUB.
    hubs: Floats  # Each coefficient's products with those hubs, (coefficients, slots).
    diagonal: Floats  # Of the coefficients that are no hubs.
    pairs: _Pairs  # Their products with each other.


def factorize(
    cells: Cells, blocks: Ints, wanted: Flags, scale: Floats, max_work: float
) -> RidgedFactorization | None:
    """Factor the `wanted` blocks of S, scaled on both sides. None if that takes too much work or memory."""
    matrix = _assemble_with_hubs(cells, blocks, wanted)
    if matrix is None or not wanted.any():
        return None
    order = _elimination_order(matrix, blocks, wanted)
    place = np.full(len(blocks), -1)
    place[order] = np.arange(len(order))
    diagonal = _Pairs(order, order, matrix.diagonal[order])
    parts = [matrix.pairs, _hub_pairs(matrix, blocks, order, place), diagonal]

    firsts = np.arange(len(order))
    for part in parts:
        envelope.widen(part.left, part.right, place, firsts)
    row_lengths = np.arange(len(order)) - firsts + 1
    ends = np.cumsum(row_lengths)
    if ends[-1] > MAX_ENVELOPE or _multiplications(firsts) > max_work:
        return None

    ridged = np.zeros(ends[-1])
    for part in parts:
        envelope.add(part.left, part.right, part.values, scale, place, ends, ridged)
    lowered = ridged.copy()
    noise = _rounding_error(cells)
    ridge = RIDGE * noise

    def factor(job: tuple[Floats, float]) -> None:
        entries, shift = job
        envelope.factor(entries, firsts, ends, shift)

    each(factor, [(ridged, ridge), (lowered, -noise)])
    has_positive_pivot = lowered[ends - 1] > 0
    return RidgedFactorization(order, ridged, firsts, ends, ridge, positive_pivots=order[has_positive_pivot])


def _multiplications(firsts: Ints) -> float:
    """Eliminating a column updates a triangle, of the later rows whose envelope reaches back to it."""
    rows_begun = np.cumsum(np.bincount(firsts, minlength=len(firsts)), dtype=np.float64)
    rows_below = rows_begun - np.arange(1, len(firsts) + 1)
    return float((rows_below**2).sum() / 2)


def _rounding_error(cells: Cells) -> float:
    n_groups = int(cells.largest.key.groups.max(initial=0)) + 1
    condition = float(cells.largest.condition(n_groups).max())
    of_sums = ERROR_PER_CELL * min(cells.count, BUCKET_ROWS)
    return FACTORING_ERROR + of_sums + min(BASIS_ERROR * condition, MAX_BASIS_ERROR)


def _elimination_order(matrix: _Assembled, blocks: Ints, wanted: Flags) -> Ints:
    """Block by block: first the band, and then the hubs in the order of their slots."""
    size = len(blocks)
    within_block = np.where(matrix.slots == NO_HUB, _narrow_band(matrix.pairs, size), size + matrix.slots)
    chosen = np.flatnonzero(wanted)
    return chosen[np.argsort(blocks[chosen] * (2 * size) + within_block[chosen], kind="stable")]


def _narrow_band(pairs: _Pairs, size: int) -> Ints:
    """A position for each coefficient that keeps linked ones close."""
    position = np.arange(size)
    if len(pairs.values):
        # SciPy's sparse arrays are slow to import, and most fits never get here.
        from scipy.sparse import coo_array
        from scipy.sparse.csgraph import reverse_cuthill_mckee

        links = (pairs.left.astype(np.int32), pairs.right.astype(np.int32))
        graph = coo_array((np.ones(len(pairs.values), bool), links), (size, size))
        position[reverse_cuthill_mckee(graph.tocsr())] = np.arange(size)
    return position


def _hub_pairs(matrix: _Assembled, blocks: Ints, order: Ints, place: Ints) -> _Pairs:
    """The products with hubs that are not zero, with each slot turned back into its coefficient."""
    is_first_hub = matrix.slots == 0
    place_of_first_hub = np.zeros(len(blocks), np.int64)  # By block.
    place_of_first_hub[blocks[is_first_hub]] = place[is_first_hub]
    filled = np.flatnonzero(matrix.hubs != 0)
    coefficients, slots = np.divmod(filled, max(matrix.hubs.shape[1], 1))
    hubs = order[place_of_first_hub[blocks[coefficients]] + slots]
    return _Pairs(coefficients, hubs, matrix.hubs.take(filled))


def _assemble_with_hubs(cells: Cells, blocks: Ints, wanted: Flags) -> _Assembled | None:
    """First with as many hubs as cost little. If the rest proves dense too, with as many as fit in memory."""
    most = MAX_HUB_ENTRIES // len(blocks)
    cheap = int((FREE_HUB_WORK + HUB_WORK_PER_CELL * cells.count) ** (1 / 3))
    matrix = _assemble(cells, wanted, _hub_slots(cells, blocks, wanted, min(cheap, most)))
    if matrix is None and cheap < most:
        matrix = _assemble(cells, wanted, _hub_slots(cells, blocks, wanted, most))
    return matrix


def _hub_slots(cells: Cells, blocks: Ints, wanted: Flags, room: int) -> Ints:
    """From the smallest term up, make its coefficients hubs in each block that has `room` for them all."""
    entries, size = cells.entries, len(blocks)
    slots = np.full(size, NO_HUB)
    used = np.zeros(size, np.int64)  # By block.
    for term in reversed(entries.terms):
        candidates = entries.of(term).start + np.flatnonzero(wanted[entries.of(term)])
        needed = np.bincount(blocks[candidates], minlength=size)
        fits = used + needed <= room
        hubs = candidates[fits[blocks[candidates]]]
        slots[hubs] = used[blocks[hubs]] + positions(blocks[hubs], size)
        used[fits] += needed[fits]
    return slots


def _assemble(cells: Cells, wanted: Flags, slots: Ints) -> _Assembled | None:
    """None if there are too many pairs. Summing each shard apart keeps the rounding errors small."""
    size, n_slots = len(slots), int(slots.max()) + 1
    hubs = np.zeros((lanes(), size, n_slots))
    diagonals = np.zeros((lanes(), size))
    n_pairs = [0.0] * lanes()

    def add(lane: int, levels: slice, shard: Shard) -> _Pairs | None:
        if sum(n_pairs) > MAX_PAIRS:
            return None
        part = _assemble_shard(
            shard, np.repeat(cells.inverse_weights[levels], cells.largest.p), wanted, slots
        )
        if part is None:
            n_pairs[lane] = np.inf
            return None
        hubs[lane] += part.hubs
        diagonals[lane] += part.diagonal
        n_pairs[lane] += len(part.pairs.values)
        return part.pairs

    listed = [pairs for pairs in cells.visit(add) if pairs]
    if sum(n_pairs) > MAX_PAIRS or not listed:
        return None
    pairs = _Pairs(*(np.concatenate(field) for field in zip(*listed, strict=True)))
    return _Assembled(slots, hubs.sum(axis=0), diagonals.sum(axis=0), pairs)


def _assemble_shard(shard: Shard, inverse_weights: Floats, wanted: Flags, slots: Ints) -> _Assembled | None:
    """A shard's part of S, or None if it has too many pairs. A little room is tried first."""
    size, n_slots = len(slots), int(slots.max()) + 1
    couplings = shard.couplings(size)
    for room in (shard.columns.size, SPARE_PAIRS + PAIRS_PER_ENTRY * shard.columns.size):
        hubs = np.zeros((size, n_slots))
        diagonal = np.zeros(size)
        ends = np.empty((2, room), np.int64)
        values = np.empty(room)
        cells = (shard.weight, shard.columns, shard.value)
        count = kernels.assemble(
            *cells, *couplings, inverse_weights, wanted, slots, hubs, diagonal, ends, values
        )
        if count > room:
            continue
        left, right = ends[:, :count].copy()
        values = values[:count].copy()
        if count > size:
            (left, right), (values,) = sum_equal_keys([left, right], [values])
        return _Assembled(slots, hubs, diagonal, _Pairs(left, right, values))
    return None
