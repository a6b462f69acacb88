"""Assemble and factor the reduced system, where its graph makes that cheap."""

from dataclasses import dataclass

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

MAX_HUB_ENTRIES, MAX_PAIRS, MAX_ENVELOPE = 16_000_000, 20_000_000, 60_000_000


RIDGE = 300  # As a multiple of the rounding errors in the assembled matrix.


@dataclass
class RidgedFactorization:
    """The factor of `S + ridge I` over the coefficients in `order`.

    S is singular, and dropping pivots would need an order of elimination that fills in. With a
    ridge any order is stable.
    """

    order: Ints
    entries: Floats
    firsts: Ints
    ends: Ints
    ridge: float
    independent: Ints  # In each block, as many coefficients as its rank.

    def solve(self, sides: Floats, *, precisely: bool = False) -> Floats:
        """Nearly the pseudo-inverse times a panel, (coefficients, 4). Other coefficients pass through."""
        inside = self.solve_ridged(self._without_null_space(sides.take(self.order, axis=0)))
        if precisely:  # Each of the three solves falls short by the ridge.
            inside = self._without_null_space(inside)
            inside += 3 * self.ridge * self.solve_ridged(inside)
        solved = sides.copy()
        solved[self.order] = inside
        return solved

    def _without_null_space(self, sides: Floats) -> Floats:
        """Solving would magnify that part by one over the ridge."""
        return sides - self.ridge * self.solve_ridged(sides)

    def solve_ridged(self, sides: Floats) -> Floats:
        """`(S + ridge I)^-1` times a panel whose rows are in `order`."""
        solved = aligned_zeros(*sides.shape)
        solved[:] = sides
        envelope.solve(self.entries, self.firsts, self.ends, solved)
        return solved


def factorize(
    cells: Cells, blocks: Ints, wanted: Flags, scale: Floats, max_work: float
) -> RidgedFactorization | None:
    """Factor the `wanted` blocks, scaled to a diagonal of at most 1; None if that is too costly."""
    # Hubs are few enough that factoring them densely costs little beside the cells. If the rest
    # then proves dense as well, as many are hubs as memory allows.
    room = MAX_HUB_ENTRIES // len(blocks)
    for most in sorted({min(int((3e7 + 3e3 * cells.count) ** (1 / 3)), room), room}):
        slots = _hub_slots(cells, blocks, wanted, most)
        if assembled := _assemble(cells, wanted, slots):
            break
    if not assembled:
        return None
    hubs, diagonal, left, right, sums = assembled
    chosen = np.flatnonzero(wanted)
    sequence = np.where(slots >= 0, len(slots) + slots, _narrow_band(left, right, len(slots)))
    order = chosen[np.argsort(blocks[chosen] * (2 * len(slots)) + sequence[chosen], kind="stable")]
    place = np.full(len(slots), -1)
    place[order] = np.arange(len(order))

    # A block's hubs come last, in the order of their slots.
    first_hub = np.zeros(len(slots), np.int64)
    first_hub[blocks[slots == 0]] = place[slots == 0]
    filled = np.flatnonzero(hubs != 0)
    spokes, hub_slots = np.divmod(filled, max(hubs.shape[1], 1))
    triples = [
        (left, right, sums),
        (spokes, order[first_hub[blocks[spokes]] + hub_slots], hubs.take(filled)),
        (chosen, chosen, diagonal[chosen]),
    ]
    firsts = np.arange(len(order))
    for i, j, _ in triples:
        envelope.widen(i, j, place, firsts)
    ends = np.cumsum(np.arange(1, len(order) + 1) - firsts)
    heights = np.cumsum(np.bincount(firsts, minlength=len(order)) - 1.0)
    if not len(order) or ends[-1] > MAX_ENVELOPE or (heights**2).sum() / 2 > max_work:
        return None
    entries = np.zeros(ends[-1])
    for triple in triples:
        envelope.add(*triple, scale, place, ends, entries)
    noise, lowered = _rounding_error(cells), entries.copy()
    each(
        lambda job: envelope.factor(job[0], firsts, ends, job[1]),
        [(entries, RIDGE * noise), (lowered, -noise)],
    )
    # By Sylvester's law, there are as many positive pivots as eigenvalues above the noise.
    return RidgedFactorization(order, entries, firsts, ends, RIDGE * noise, order[lowered[ends - 1] > 0])


def _rounding_error(cells: Cells) -> float:
    """In the eigenvalues of the assembled matrix: from its sums, and from the largest term's basis."""
    first = cells.first
    condition = first.condition(int(first.key.groups.max(initial=0)) + 1).max()
    return 3e-14 + 2e-17 * min(cells.count, BUCKET_ROWS) + min(1e-15 * float(condition), 1e-11)


def _hub_slots(cells: Cells, blocks: Ints, wanted: Flags, room: int) -> Ints:
    """Number the hubs within each block, and give -1 to the rest.

    Hubs are the coefficients of small terms, such as years. They meet all others, so they are
    stored densely, and kept out of the ordering that makes the rest a narrow band.
    """
    entries = cells.entries
    slots, used = np.full(len(blocks), -1), np.zeros(len(blocks), np.int64)
    for term in reversed(range(len(entries.shapes))):
        own = np.flatnonzero(wanted[entries.of(term)]) + entries.offsets[term]
        counts = np.bincount(blocks[own], minlength=len(blocks))
        fits = used + counts <= room
        own = own[fits[blocks[own]]]
        slots[own] = used[blocks[own]] + positions(blocks[own], len(blocks))
        used += counts * fits
    return slots


def _assemble(cells: Cells, wanted: Flags, slots: Ints) -> tuple[Floats, Floats, Ints, Ints, Floats] | None:
    size = len(slots)
    shape = (size, int(slots.max()) + 1)
    hubs, diagonals = np.zeros((lanes(), *shape)), np.zeros((lanes(), size))
    listed = [0] * lanes()

    def add(lane: int, levels: slice, shard: Shard) -> list[np.ndarray] | None:
        if sum(listed) > MAX_PAIRS:
            return None
        shares = np.repeat(cells.shares[levels], cells.first.p)
        inputs = (shard.weight, shard.columns, shard.value, *shard.couplings(size), shares, wanted, slots)
        for room in (shard.columns.size, 4_000_000 + 8 * shard.columns.size):
            # Summing each shard apart keeps rounding errors well under the rank tolerance.
            own_hubs, diagonal = np.zeros(shape), np.zeros(size)
            pairs, sums = np.empty((2, room), np.int64), np.empty(room)
            if (count := kernels.assemble(*inputs, own_hubs, diagonal, pairs, sums)) <= room:
                hubs[lane] += own_hubs
                diagonals[lane] += diagonal
                keys, amounts = [pairs[0, :count].copy(), pairs[1, :count].copy()], [sums[:count].copy()]
                if count > size:
                    keys, amounts = sum_equal_keys(keys, amounts)
                listed[lane] += len(amounts[0])
                return keys + amounts
        listed[lane] = MAX_PAIRS + 1
        return None

    parts = [part for part in cells.visit(add) if part]
    if sum(listed) > MAX_PAIRS or not parts:
        return None
    left, right, sums = (np.concatenate(arrays) for arrays in zip(*parts, strict=True))
    return hubs.sum(axis=0), diagonals.sum(axis=0), left, right, sums


def _narrow_band(left: Ints, right: Ints, size: int) -> Ints:
    """A position for each node that keeps linked nodes close."""
    sequence = np.arange(size)
    if len(left):
        from scipy.sparse import coo_array
        from scipy.sparse.csgraph import reverse_cuthill_mckee

        graph = coo_array(
            (np.ones(len(left), bool), (left.astype(np.int32), right.astype(np.int32))), (size, size)
        )
        sequence[reverse_cuthill_mckee(graph.tocsr())] = np.arange(size)
    return sequence
