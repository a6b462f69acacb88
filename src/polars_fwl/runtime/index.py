"""Dense codes for 64-bit words: by position in a range where that is short, or else by hashing."""

import ctypes
from dataclasses import dataclass
from itertools import accumulate, pairwise

import numpy as np

from polars_fwl.kernels import allocation
from polars_fwl.kernels import codes as kernels
from polars_fwl.kernels.jit import Ints
from polars_fwl.runtime.hashing import WordTable
from polars_fwl.runtime.threads import each, in_slices

COPY_ROWS = 500_000  # For one thread at a time. Fewer are not worth handing over.
CACHED_ROWS = 65_536
# A range may have this many codes per row, plus the spare, before its unused ones cost more than hashing.
CODES_PER_ROW = 2
SPARE_CODES = 64
# If codes are equally common, this many rows for each all but surely show them all.
ROWS_TO_SEE_ALL = 20


@dataclass
class Range:
    """Codes that count from the lowest word. They keep the words' order, but some may be unused."""

    low: int
    size: int

    def find(self, words: Ints) -> Ints:
        """The code of each word, or -1."""
        out = allocation.empty(len(words), np.int64)
        high = self.low + self.size - 1
        in_slices(lambda part: kernels.find_in_range(words[part], self.low, high, out[part]), len(words))
        return out


type Index = Range | WordTable


def widen(chunks: list[np.ndarray]) -> Ints:
    """Integers as one array of words, copied only if need be. Unsigned ones wrap around."""
    length = sum(map(len, chunks))
    if chunks[0].itemsize == 8:
        if len(chunks) == 1:
            return chunks[0].view(np.int64)
        # Streaming hands over a column as consecutive slices of one buffer.
        if all(left.ctypes.data + left.nbytes == right.ctypes.data for left, right in pairwise(chunks)):
            whole = (ctypes.c_int64 * length).from_address(chunks[0].ctypes.data)
            whole.owners = chunks  # type: ignore[attr-defined]
            return np.frombuffer(memoryview(whole), np.int64)
    if length < COPY_ROWS:
        return np.concatenate(chunks, dtype=np.int64, casting="unsafe")
    pieces = [
        chunk[start : start + COPY_ROWS] for chunk in chunks for start in range(0, len(chunk), COPY_ROWS)
    ]
    starts = [0, *accumulate(map(len, pieces))]
    out = allocation.empty(length, np.int64)
    each(lambda i: np.copyto(out[starts[i] : starts[i + 1]], pieces[i], "unsafe"), range(len(pieces)))
    return out


def build_index(words: Ints, known_size: int = 0) -> tuple[Index, Ints]:
    """An index of the words, and their codes. `known_size` promises words in `range(known_size)`."""
    longest = CODES_PER_ROW * len(words) + SPARE_CODES
    if not len(words) or 0 < known_size <= longest:
        return Range(0, known_size), words
    lows, highs = zip(*in_slices(lambda part: kernels.bounds(words[part]), len(words)), strict=True)
    low, high = min(lows), max(highs)
    if 0 <= low <= 1 and high < longest:  # The words can serve as codes, which saves a copy.
        return Range(0, high + 1), words
    if high - low < longest:
        span = Range(low, high - low + 1)
        return span, span.find(words)
    table = WordTable()
    return table, table.add(words)


def pair_up(major: Ints, minor: Ints, minor_size: int) -> Ints:
    """`major * minor_size + minor`, keeping -1. Narrow minor codes are widened a cache's worth at a time."""
    out = allocation.empty(len(major), np.int64)

    def pair(part: slice) -> None:
        for start in range(part.start, part.stop, CACHED_ROWS):
            rows = slice(start, min(start + CACHED_ROWS, part.stop))
            kernels.pair_up(major[rows], minor[rows].astype(np.int64, copy=False), minor_size, out[rows])

    in_slices(pair, len(out))
    return out


def recode(codes: Ints, new_codes: Ints) -> Ints:
    """`new_codes[codes]`, keeping -1."""
    out = allocation.empty(len(codes), np.int64)
    or_absent = np.append(new_codes, -1)  # Which is where -1 wraps around to.
    in_slices(lambda part: or_absent.take(codes[part], out=out[part], mode="wrap"), len(out))
    return out


def rows_of(codes: Ints, size: int) -> Ints:
    """A row that has each code, or -1."""
    rows = np.full(size, -1)
    first_rows = ROWS_TO_SEE_ALL * size
    if first_rows < len(codes) // 3:  # Then trying them alone risks little.
        kernels.note_rows(codes[:first_rows], 0, rows)
        if rows.min(initial=0) >= 0:
            return rows
    in_slices(lambda part: kernels.note_rows(codes[part], part.start, rows), len(codes))
    return rows


def positions(codes: Ints, size: int) -> Ints:
    """Each row's position among the rows of its code."""
    out = allocation.empty(len(codes), np.int64)
    kernels.number_rows(codes, np.zeros(size, np.int64), out)
    return out
