"""Look up words or strings in a hash table, and insert the new ones.

The table is open-addressed, with linear probing, and its length is a power of two.
A slot holds a word and its code plus one. For a string the word is its hash, and two more
fields identify it. A look-up codes the rows from `start` whose code is -1, inserting up to `room`
new values, and returns the table's size and the row to go on from. With a `room` of `ONLY_FIND`,
it passes over new values.
"""

import numpy as np

from polars_fwl.kernels.jit import (
    Codes,
    Ints,
    OutCodeMatrix,
    OutCodes,
    Specs,
    at,
    inlined,
    kernel,
    subroutine,
)
from polars_fwl.kernels.machine import address_of, pointer, prefetch_far, prefetch_near, prefetch_row
from polars_fwl.kernels.tiles import AHEAD

WORD, CODE, HEAD, TEXT = range(4)
ONLY_FIND = -1
INLINE = 12  # A string of up to this many bytes lies within its view.
HEAD_BYTES = 4  # This many of a string's first bytes lie in the head of its view.
VIEW_BYTES = 16
NULL = 1 << 32  # The head of a null: no length, yet a byte.
BATCH = 1_024
CACHED_SLOTS = 16_384  # A table this small needs no prefetching, and can afford to be sparse.


@inlined
def _mix(word: int) -> int:
    """Fold the high bits into the low ones, and multiply, so that the high bits depend on all."""
    return (word ^ (word >> 29 & 0x7FFFFFFFF)) * 0x2545F4914F6CDD1D


@inlined
def _home(word: int, table: Ints) -> int:
    """The first slot to try."""
    return (_mix(word) >> 32) & (len(table) - 1)


@inlined
def _next(slot: int, table: Ints) -> int:
    return (slot + 1) & (len(table) - 1)


@inlined
def _prefetch_until(table: Ints, rows: int) -> int:
    return rows - AHEAD if len(table) > CACHED_SLOTS else 0


@kernel
def look_up_words(
    words: Codes, table: OutCodeMatrix, size: int, room: int, codes: OutCodes, start: int
) -> tuple[int, int]:
    until = _prefetch_until(table, len(words))
    for i in range(start, len(words)):
        if codes[at(i)] >= 0:
            continue
        if i < until:
            prefetch_row(table, _home(words[at(i + AHEAD)], table), 1)
        word = words[at(i)]
        slot = _home(word, table)
        while table[at(slot), WORD] != word and table[at(slot), CODE]:
            slot = _next(slot, table)
        if not table[at(slot), CODE] and room != ONLY_FIND:
            if room == 0:
                return size, i
            size += 1
            room -= 1
            table[slot, WORD], table[slot, CODE] = word, size
        codes[at(i)] = table[at(slot), CODE] - 1
    return size, len(words)


@inlined
def _eight_bytes(address: int, offset: int, length: int) -> int:
    """Those from `offset`, or the string's last eight if fewer are left."""
    return pointer(address + min(offset, length - 8), np.int64)[0]  # type: ignore[no-any-return]


@inlined
def _length(head: int) -> int:
    return head & 0xFFFFFFFF


@subroutine
def _describe(views: Ints, buffers: Ints, validity: int, bit: int, n: int, codes: Ints, batch: Ints) -> bool:
    """Fill the batch with what the slots of the rows would hold, and say whether any string is long.

    A view's head holds the length and four bytes. Its rest holds eight more, zero-padded, or for a
    long string, the number of a buffer and an offset into it. Long rows that have a code are skipped.
    """
    pairs, bitmap = pointer(address_of(views), np.int64), pointer(validity, np.uint8)
    words, heads, texts = batch[WORD], batch[HEAD], batch[TEXT]
    longest = 0
    for i in range(n):
        head, rest = pairs[2 * i], pairs[2 * i + 1]
        words[i] = _mix(head) + rest
        heads[i] = head
        texts[i] = 0
        longest = max(longest, _length(head))
    if validity:
        for i in range(n):
            is_valid = (bitmap[(bit + i) >> 3] >> ((bit + i) & 7)) & 1
            if not is_valid:
                words[i] = 0
                heads[i] = NULL
    if longest > INLINE:
        for i in range(n):
            length = _length(heads[i])
            if length > INLINE and codes[i] < 0:
                rest = pairs[2 * i + 1]
                text = buffers[at(rest & 0xFFFFFFFF)] + ((rest >> 32) & 0xFFFFFFFF)
                word = heads[i]
                for offset in range(HEAD_BYTES, length, 8):
                    word = _mix(word) + _eight_bytes(text, offset, length)
                words[i] = word
                texts[i] = text
    return longest > INLINE


@inlined
def _holds(slot: Ints, word: int, head: int, text: int) -> bool:
    if slot[WORD] != word or slot[HEAD] != head:
        return False
    length = _length(head) if text else 0  # For a short string, those two determine the rest.
    offset = HEAD_BYTES
    while offset < length and _eight_bytes(text, offset, length) == _eight_bytes(slot[TEXT], offset, length):
        offset += 8
    return offset >= length


@subroutine
def _next_batch(codes: Ints, first: int) -> tuple[int, int]:
    """The next row without a code, and how many rows to take from there: one, if it is a stray."""
    while first < len(codes) and codes[at(first)] >= 0:
        first += 1
    is_stray = first + 1 < len(codes) and codes[first + 1] >= 0
    return first, 1 if is_stray else min(BATCH, len(codes) - first)


@inlined
def _look_up_batch(
    batch: Ints, n: int, table: Ints, size: int, room: int, codes: Ints, later: int, has_long: bool
) -> tuple[int, int]:
    """Returns the table's size and how many rows were done. `later` is the address of the next views."""
    words, heads, texts = batch[WORD], batch[HEAD], batch[TEXT]
    until = _prefetch_until(table, n)
    for i in range(n):
        if codes[at(i)] >= 0:
            continue
        prefetch_far(later + VIEW_BYTES * i)
        if i < until:
            prefetch_row(table, _home(words[at(i + AHEAD)], table), 1)
        if i < until and has_long:
            coming = table[at(_home(words[at(i + AHEAD // 2)], table))]
            if coming[TEXT]:
                prefetch_near(coming[TEXT])
                prefetch_near(coming[TEXT] + _length(coming[HEAD]) - 1)
        word, head = words[at(i)], heads[at(i)]
        text = texts[at(i)] if has_long else 0
        slot = _home(word, table)
        while not _holds(table[at(slot)], word, head, text) and table[at(slot), CODE]:
            slot = _next(slot, table)
        found = table[at(slot)]
        if not found[CODE] and room != ONLY_FIND:
            if room == 0:
                return size, i
            size += 1
            room -= 1
            found[WORD] = word
            found[CODE] = size
            found[HEAD] = head
            found[TEXT] = text
        codes[at(i)] = found[CODE] - 1
    return size, n


@kernel
def look_up_strings(
    views: Specs,
    buffers: Codes,
    validity: int,
    first_bit: int,
    table: OutCodeMatrix,
    size: int,
    room: int,
    codes: OutCodes,
    start: int,
) -> tuple[int, int]:
    """The table points into the `buffers` of the strings that it takes in."""
    batch = np.empty((TEXT + 1, BATCH + 8), np.int64)
    first, n = _next_batch(codes, start)
    while n:
        rest, before = codes[first:], size
        later = address_of(views) + VIEW_BYTES * (first + n)
        if _describe(views[first:], buffers, validity, first_bit + first, n, rest, batch):
            size, done = _look_up_batch(batch, n, table, size, room, rest, later, True)
        else:
            size, done = _look_up_batch(batch, n, table, size, room, rest, later, False)
        if done < n:
            return size, first + done
        room -= size - before
        first, n = _next_batch(codes, first + n)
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
