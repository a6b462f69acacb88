"""Look up words or strings in a hash table, and insert the new ones.

A slot holds a word and its code plus one. For a string the word is its hash, and two more
fields identify it. Each look-up codes the rows from `start` that have no code yet, inserting up to
`room` new values, and returns the table's size and the row to go on from. With a `room` of
`ONLY_FIND`, it codes every row and gives unknown values -1.
"""

import numpy as np

from polars_fwl.kernels.jit import Codes, Ints, OutCodeMatrix, OutCodes, Specs, at, inlined, kernel
from polars_fwl.kernels.machine import address_of, pointer, prefetch_near, prefetch_row
from polars_fwl.kernels.tiles import AHEAD, CACHED_NUMBERS

WORD, CODE, HEAD, TEXT = range(4)
ONLY_FIND = -1
INLINE = 12  # A string of up to so many bytes lies within its view.
NULL = 1 << 32  # The head of a null: no length, yet a byte.
STAGE = 32


@inlined
def _mix(word: int) -> int:
    return (word ^ (word >> 29 & 0x7FFFFFFFF)) * 0x2545F4914F6CDD1D


@inlined
def _home(word: int, table: Ints) -> int:
    return _mix(word) >> 32 & (len(table) - 1)


@inlined
def _next(slot: int, table: Ints) -> int:
    return (slot + 1) & (len(table) - 1)


@kernel
def look_up_words(
    words: Codes, table: OutCodeMatrix, size: int, room: int, codes: OutCodes, start: int
) -> tuple[int, int]:
    until = len(words) - AHEAD if table.size > CACHED_NUMBERS else 0
    for i in range(start, len(words)):
        if room != ONLY_FIND and codes[at(i)] >= 0:
            continue
        if i < until:
            prefetch_row(table, _home(words[at(i + AHEAD)], table), 1)
        word = words[at(i)]
        slot = _home(word, table)
        while table[at(slot), WORD] != word and table[at(slot), CODE]:
            slot = _next(slot, table)
        if room != ONLY_FIND and not table[at(slot), CODE]:
            if room == 0:
                return size, i
            size, room = size + 1, room - 1
            table[slot, WORD], table[slot, CODE] = word, size
        codes[at(i)] = table[at(slot), CODE] - 1
    return size, len(words)


@inlined
def _eight_bytes(address: int, offset: int, length: int) -> int:
    return pointer(address + min(offset, length - 8), np.int64)[0]  # type: ignore[no-any-return]


@inlined
def _length(head: int) -> int:
    return head & 0xFFFFFFFF


@inlined
def _address(rest: int, buffers: Ints) -> int:
    return buffers[at(rest & 0xFFFFFFFF)] + (rest >> 32 & 0xFFFFFFFF)  # type: ignore[no-any-return]


@inlined
def _hash(head: int, rest: int, buffers: Ints) -> int:
    """A view's head holds the length and four bytes. The rest holds eight more, zero-padded, or
    for a long string, the number of a buffer and an offset into it.
    """
    if _length(head) <= INLINE:
        return _mix(head) + rest
    word, address = head, _address(rest, buffers)
    for offset in range(4, _length(head), 8):
        word = _mix(word) + _eight_bytes(address, offset, _length(head))
    return word


@inlined
def _holds(slot: Ints, word: int, head: int, rest: int, buffers: Ints) -> bool:
    same = (slot[WORD] == word) & (slot[HEAD] == head)
    if _length(head) > INLINE and same:  # For a short string, those two determine the rest.
        length, address = _length(head), _address(rest, buffers)
        for offset in range(4, length, 8):
            same &= _eight_bytes(address, offset, length) == _eight_bytes(slot[TEXT], offset, length)
    return bool(same)


@inlined
def _view(views: Ints, validity: int, first_bit: int, i: int) -> tuple[int, int]:
    bit = first_bit + i
    if validity and not pointer(validity, np.uint8)[bit >> 3] >> (bit & 7) & 1:
        return NULL, 0
    pair = pointer(address_of(views) + 16 * i, np.int64)
    return pair[0], pair[1]


@kernel
def look_up_strings(
    views: Specs,
    buffers: Codes,
    validity: int,
    first_bit: int,
    words: OutCodes,
    table: OutCodeMatrix,
    size: int,
    room: int,
    codes: OutCodes,
    start: int,
) -> tuple[int, int]:
    """The table points into the `buffers` of the strings that it takes in. `words` is scratch."""
    slots, only_finds = pointer(address_of(table), np.int64), room == ONLY_FIND
    for i in range(start, len(views) + 2 * STAGE):
        # A row goes through three stages, so that its slot and then the slot's text arrive in time.
        if i < len(views) and (only_finds or codes[at(i)] < 0):
            word = words[i & (4 * STAGE - 1)] = _hash(*_view(views, validity, first_bit, i), buffers)
            prefetch_row(table, _home(word, table), 1)
        if len(buffers):
            prefetch_near(slots[4 * _home(words[(i - STAGE) & (4 * STAGE - 1)], table) + TEXT] + 4)
        row = i - 2 * STAGE
        if row < start or not (only_finds or codes[at(row)] < 0):
            continue
        word, (head, rest) = words[row & (4 * STAGE - 1)], _view(views, validity, first_bit, row)
        slot = _home(word, table)
        while not _holds(table[at(slot)], word, head, rest, buffers) and table[at(slot), CODE]:
            slot = _next(slot, table)
        found = table[at(slot)]
        if not (only_finds or found[CODE]):
            if room == 0:
                return size, row
            size, room = size + 1, room - 1
            found[WORD], found[CODE], found[HEAD] = word, size, head
            found[TEXT] = _address(rest, buffers) if _length(head) > INLINE else 0
        codes[at(row)] = found[CODE] - 1
    return size, len(views)


@kernel
def rehash(old: Specs, table: OutCodeMatrix) -> None:
    for i in range(len(old)):
        if old[i, CODE]:
            slot = _home(old[i, WORD], table)
            while table[slot, CODE]:
                slot = _next(slot, table)
            for field in range(table.shape[1]):
                table[slot, field] = old[i, field]
