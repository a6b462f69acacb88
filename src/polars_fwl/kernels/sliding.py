"""The moments of a window that moves over rows, without ever subtracting a row.

The window is cut in two. Its *front* has the moments of each of its suffixes, so dropping a row picks a
shorter suffix, and its *back* grows by adding rows. When the front runs out, the whole window becomes
the new front. So a row costs a few merges whatever the window's length, and leaves no trace once it is
out. An expanding window is all back.

A long front is cut into blocks, counted from its end. It keeps the suffixes that start a block, as
*checkpoints*, and those within one *held* block, so memory grows as the root of the window's length.

Each level of an absorbed factor has its own front and back. Their totals are the leaves of a binary
tree that pools them, so a row that enters or leaves costs one pooling for each doubling of the levels.
"""

import math
from typing import NamedTuple

import numpy as np

from polars_fwl.kernels.jit import OutCodes, OutMatrix, at, inlined
from polars_fwl.kernels.window_moments import (
    COUNT,
    NEWEST,
    Spares,
    combine,
    copy_moments,
    layout_of,
    load_row,
)
from polars_fwl.kernels.window_rows import LinedUpRows, Variant, level_at

# Sets of moments lie in the rows, or slots, of one table. The first is all zeros, and the tree follows:
# slot i pools the slots 2 i and 2 i + 1. With L levels, the leaves are the L slots from L on.
NO_ROWS = 0
WHOLE_WINDOW = 1

# The marks. The positions FIRST <= HELD_STOP <= CUT <= STOP bound the held block, the front and the back.
FIRST, HELD_STOP, CUT, STOP, N_STALE = range(5)
N_MARKS = 5

CACHED_NUMBERS = 32_768  # A front whose suffixes take no more than this stays in the cache as one block.


class Parts(NamedTuple):
    """The slots at which the parts of a table start, after the tree."""

    backs: int
    suffixes: int
    checkpoints: int
    size: int


class Accumulator(NamedTuple):
    """A window's moments, and the room to move it."""

    table: OutMatrix
    parts: Parts
    n_levels: int
    block: int  # How many suffixes are held. Zero for an expanding window.
    fronts: OutCodes  # The slot of each level's front.
    shorter_fronts: OutCodes  # For each held suffix, the slot of that level's front once its row has left.
    stale: OutCodes  # Lists the levels whose leaves are out of date.
    is_stale: OutCodes
    marks: OutCodes
    spares: Spares


def plan_table(variant: Variant, n_levels: int, longest: int) -> Parts:
    """For a window that slides and holds at most `longest` rows; or if that is zero, one that expands."""
    leaves = n_levels
    if not longest:  # With no front, a level's back is its total.
        return Parts(leaves, leaves + n_levels, leaves + n_levels, leaves + n_levels)
    block = min(longest, max(math.isqrt(longest * n_levels) + 1, CACHED_NUMBERS // layout_of(variant).size))
    backs = leaves + n_levels
    suffixes = backs + n_levels
    checkpoints = suffixes + block
    return Parts(backs, suffixes, checkpoints, checkpoints + (longest - 1) // block * n_levels)


def new_accumulator(variant: Variant, n_levels: int, longest: int) -> Accumulator:
    parts = plan_table(variant, n_levels, longest)
    block = parts.checkpoints - parts.suffixes
    return Accumulator(
        table=np.zeros((parts.size, layout_of(variant).size)),
        parts=parts,
        n_levels=n_levels,
        block=block,
        fronts=np.full(n_levels, NO_ROWS),
        shorter_fronts=np.zeros(block, np.int64),
        stale=np.zeros(n_levels, np.int64),
        is_stale=np.zeros(n_levels, np.int64),
        marks=np.zeros(N_MARKS, np.int64),
        spares=Spares(*np.zeros((len(Spares._fields), layout_of(variant).size))),
    )


@inlined
def leaf_of(window: Accumulator, level: int) -> int:
    """The slot of a level's moments over the whole window."""
    return window.n_levels + level


@inlined
def _checkpoint(window: Accumulator, n_blocks: int, level: int) -> int:
    """The slot of a level's moments over the front's last `n_blocks` blocks."""
    return window.parts.checkpoints + (n_blocks - 1) * window.n_levels + level if n_blocks else NO_ROWS


@inlined
def _mark_stale(window: Accumulator, level: int, variant: Variant) -> None:
    if variant.has_levels and not window.is_stale[at(level)]:
        window.is_stale[at(level)] = 1
        window.stale[at(window.marks[N_STALE])] = level
        window.marks[N_STALE] += 1


@inlined
def _empty_front_and_back(rows: LinedUpRows, window: Accumulator, variant: Variant) -> None:
    for position in range(window.marks[FIRST], window.marks[STOP]):
        if rows.weights[at(position)] > 0:
            level = level_at(rows, position, variant)
            window.fronts[at(level)] = NO_ROWS
            window.table[at(window.parts.backs + level), COUNT] = 0.0
            _mark_stale(window, level, variant)


@inlined
def _prepend_row(
    rows: LinedUpRows, window: Accumulator, position: int, source: int, target: int, variant: Variant
) -> None:
    row = window.spares.row
    load_row(rows, position, row, variant)
    combine(rows, row, window.table[at(source)], window.table[at(target)], False, window.spares, variant)


@inlined
def _make_checkpoints(rows: LinedUpRows, window: Accumulator, n_blocks: int, variant: Variant) -> None:
    """For each of the last `n_blocks` blocks of a new front."""
    for count in range(1, n_blocks + 1):
        for level in range(window.n_levels):
            shorter = window.table[_checkpoint(window, count - 1, level)]
            copy_moments(shorter, window.table[_checkpoint(window, count, level)], variant)
        stop = window.marks[CUT] - (count - 1) * window.block
        for position in range(stop - 1, stop - window.block - 1, -1):
            if rows.weights[at(position)] > 0:
                slot = _checkpoint(window, count, level_at(rows, position, variant))
                _prepend_row(rows, window, position, slot, slot, variant)


@inlined
def _hold_block(rows: LinedUpRows, window: Accumulator, first: int, is_new: bool, variant: Variant) -> None:
    """Make the suffixes of the block in which `first` lies."""
    n_later_blocks = (window.marks[CUT] - 1 - first) // window.block
    held_stop = window.marks[CUT] - n_later_blocks * window.block
    window.marks[HELD_STOP] = held_stop
    if is_new:
        _make_checkpoints(rows, window, n_later_blocks, variant)
    # A new front of one block starts empty. With many levels, this loop would cost more than its rows.
    if n_later_blocks > 0 or not is_new:
        for level in range(window.n_levels):
            window.fronts[level] = _checkpoint(window, n_later_blocks, level)
    for suffix in range(held_stop - first):
        position = held_stop - 1 - suffix
        if rows.weights[at(position)] > 0:
            level = level_at(rows, position, variant)
            shorter = window.fronts[at(level)]
            window.shorter_fronts[suffix] = shorter
            window.fronts[at(level)] = window.parts.suffixes + suffix
            _prepend_row(rows, window, position, shorter, window.parts.suffixes + suffix, variant)


@inlined
def _drop_rows(rows: LinedUpRows, window: Accumulator, first: int, variant: Variant) -> None:
    marks = window.marks
    is_past_front = first > marks[HELD_STOP] and first >= marks[CUT]
    if first >= marks[STOP]:
        _empty_front_and_back(rows, window, variant)
        marks[HELD_STOP] = marks[CUT] = marks[STOP] = first
    elif is_past_front:
        _empty_front_and_back(rows, window, variant)
        marks[CUT] = marks[STOP]
    else:
        for position in range(marks[FIRST], first):
            if rows.weights[at(position)] > 0:
                level = level_at(rows, position, variant)
                _mark_stale(window, level, variant)
                if position < marks[HELD_STOP]:
                    window.fronts[at(level)] = window.shorter_fronts[at(marks[HELD_STOP] - 1 - position)]
    if first > marks[HELD_STOP]:
        _hold_block(rows, window, first, is_past_front, variant)
    marks[FIRST] = first


@inlined
def _add_rows(rows: LinedUpRows, window: Accumulator, stop: int, variant: Variant) -> None:
    for position in range(window.marks[STOP], stop):
        if rows.weights[at(position)] > 0:
            level = level_at(rows, position, variant)
            back = window.table[at(window.parts.backs + level)]
            load_row(rows, position, window.spares.row, variant)
            combine(rows, back, window.spares.row, back, False, window.spares, variant)
            _mark_stale(window, level, variant)
    window.marks[STOP] = stop


@inlined
def _refresh_leaf(rows: LinedUpRows, window: Accumulator, level: int, variant: Variant) -> None:
    if window.block:
        front = window.table[at(window.fronts[at(level)])]
        back = window.table[at(window.parts.backs + level)]
        combine(rows, front, back, window.table[at(leaf_of(window, level))], False, window.spares, variant)


@inlined
def _refresh_tree(rows: LinedUpRows, window: Accumulator, variant: Variant) -> None:
    if not variant.has_levels:
        _refresh_leaf(rows, window, 0, variant)
        return
    table = window.table
    for i in range(window.marks[N_STALE]):
        window.is_stale[at(window.stale[i])] = 0
        _refresh_leaf(rows, window, window.stale[i], variant)
    for i in range(window.marks[N_STALE]):
        node = leaf_of(window, window.stale[i]) >> 1
        while node:
            older = 2 * node + (table[at(2 * node), NEWEST] > table[at(2 * node + 1), NEWEST])
            newer = older ^ 1  # The other of the two.
            combine(rows, table[at(older)], table[at(newer)], table[at(node)], True, window.spares, variant)
            node >>= 1
    window.marks[N_STALE] = 0


@inlined
def slide(rows: LinedUpRows, window: Accumulator, first: int, stop: int, variant: Variant) -> None:
    """Put the moments of the positions `first:stop` in WHOLE_WINDOW. Neither end may go back."""
    if first > window.marks[FIRST]:
        _drop_rows(rows, window, first, variant)
    _add_rows(rows, window, stop, variant)
    _refresh_tree(rows, window, variant)
