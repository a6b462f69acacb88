"""Hash tables, which give dense codes in order of first appearance.

`kernels.hashing` has the table's layout. Only one thread may insert, but any number may look up. So rows
are inserted a piece at a time until new values grow rare. Threads then look up all the rest, and only the
pieces that held an unknown value are gone through again.
"""

from collections.abc import Callable, Sequence
from functools import partial
from itertools import accumulate
from typing import Any, NamedTuple

import numpy as np

from polars_fwl.kernels import hashing as kernels
from polars_fwl.kernels.jit import Ints
from polars_fwl.kernels.machine import aligned_zeros
from polars_fwl.runtime.threads import each

PIECE_ROWS = 125_000
FEW_NEW = 0.005  # Once a piece brings a smaller share of new values, threads look up the rest.
FIRST_SLOTS = 1_024
# A sparse table is quicker, which only a small one can afford. These are the fewest slots for each value.
SPARSE_IF_CACHED = 12
SPARSE = 3
SPARSE_IF_HUGE = 2
HUGE_SLOTS = 1_000_000
SMALL_SLOTS = 4 * kernels.CACHED_SLOTS  # Up to here, a full table grows fourfold. Later it doubles.
UNKNOWN = -1


class LookUp(NamedTuple):
    """Some rows, and the kernel that looks them up, with its first arguments."""

    length: int
    look_up: Callable[..., tuple[int, int]]


class _Job(NamedTuple):
    piece: LookUp
    codes: Ints  # The piece's part of the result.


class Strings(NamedTuple):
    """A chunk in Arrow's view layout."""

    views: Ints
    buffers: Ints  # Their addresses.
    validity: int  # Its address, or 0.
    first_bit: int
    owner: Any


class _Table:
    def __init__(self, width: int) -> None:
        self.slots = np.zeros((FIRST_SLOTS, width), np.int64)
        self.size = 0

    def _find(self, pieces: Sequence[LookUp]) -> Ints:
        codes, jobs = _plan(pieces)
        each(self._look_up, jobs)
        return codes

    def _add(self, pieces: Sequence[LookUp]) -> Ints:
        codes, jobs = _plan(pieces)
        while jobs:
            job = jobs.pop(0)
            size_before = self.size
            job.codes[:] = UNKNOWN
            self._insert(job)
            if self.size - size_before < FEW_NEW * job.piece.length:
                break
        for job, is_done in zip(jobs, each(self._look_up, jobs), strict=True):
            if not is_done:
                self._insert(job)
        return codes

    def _look_up(self, job: _Job) -> bool:
        """Says whether all the values were known."""
        job.codes[:] = UNKNOWN
        job.piece.look_up(self.slots, self.size, kernels.ONLY_FIND, job.codes, 0)
        return bool(job.codes.min() != UNKNOWN)

    def _insert(self, job: _Job) -> None:
        """Code the rows that are still unknown. The kernel returns early whenever the table is full."""
        row = 0
        while row < job.piece.length:
            if not self._room():
                self._grow()
            self.size, row = job.piece.look_up(self.slots, self.size, self._room(), job.codes, row)

    def _room(self) -> int:
        """How many more values the table takes."""
        n_slots = len(self.slots)
        if n_slots <= kernels.CACHED_SLOTS:
            return n_slots // SPARSE_IF_CACHED - self.size
        return n_slots // (SPARSE_IF_HUGE if n_slots > HUGE_SLOTS else SPARSE) - self.size

    def _grow(self) -> None:
        n_slots, width = self.slots.shape
        growth = 4 if n_slots <= SMALL_SLOTS else 2
        larger = aligned_zeros(growth * n_slots, width).view(np.int64)
        kernels.rehash(self.slots, larger)
        self.slots = larger


def _plan(pieces: Sequence[LookUp]) -> tuple[Ints, list[_Job]]:
    """Room for the codes of all pieces, and each piece with its part of that."""
    ends = list(accumulate(piece.length for piece in pieces))
    codes = np.empty(ends[-1] if ends else 0, np.int64)
    return codes, [
        _Job(piece, codes[end - piece.length : end]) for piece, end in zip(pieces, ends, strict=True)
    ]


class WordTable(_Table):
    def __init__(self) -> None:
        super().__init__(kernels.CODE + 1)

    def find(self, words: Ints) -> Ints:
        """The code of each word, or -1."""
        return self._find(self._pieces(words))

    def add(self, words: Ints) -> Ints:
        """The code of each word, new if need be."""
        return self._add(self._pieces(words))

    @staticmethod
    def _pieces(words: Ints) -> list[LookUp]:
        parts = (words[start : start + PIECE_ROWS] for start in range(0, len(words), PIECE_ROWS))
        return [LookUp(len(part), partial(kernels.look_up_words, part)) for part in parts]


class StringTable(_Table):
    """Null is a value like any other."""

    def __init__(self) -> None:
        super().__init__(kernels.TEXT + 1)
        self._owners: list[Strings] = []

    def find(self, chunks: list[Strings]) -> Ints:
        return self._find(self._pieces(chunks))

    def add(self, chunks: list[Strings]) -> Ints:
        self._owners += chunks
        return self._add(self._pieces(chunks))

    @staticmethod
    def _pieces(chunks: list[Strings]) -> list[LookUp]:
        pieces = []
        for views, buffers, validity, first_bit, _ in chunks:
            for start in range(0, len(views), PIECE_ROWS):
                part = views[start : start + PIECE_ROWS]
                look_up = partial(kernels.look_up_strings, part, buffers, validity, first_bit + start)
                pieces.append(LookUp(len(part), look_up))
        return pieces
