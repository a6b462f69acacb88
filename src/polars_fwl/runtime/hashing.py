"""Hash tables, which give dense codes in order of first appearance."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from polars_fwl.kernels import hashing as kernels
from polars_fwl.kernels.jit import Ints
from polars_fwl.kernels.machine import aligned_zeros
from polars_fwl.runtime.threads import each

PIECE_ROWS = 125_000
FEW_NEW = 0.005  # Once a piece brings a smaller share of new values, threads look up the rest.
HUGE_SLOTS = 1_000_000


class LookUp(NamedTuple):
    """Some rows, and the kernel that looks them up, with its first arguments."""

    length: int
    look_up: Callable[..., tuple[int, int]]


class Strings(NamedTuple):
    """A chunk in Arrow's view layout."""

    views: Ints
    buffers: Ints  # Their addresses.
    validity: int  # Its address, or 0.
    first_bit: int
    owner: Any


class _Table:
    def __init__(self, width: int) -> None:
        self.slots, self.size = np.zeros((1_024, width), np.int64), 0

    def _find(self, pieces: Sequence[LookUp]) -> Ints:
        codes, parts = _empty_codes(pieces)
        self._look_up(parts)
        return codes

    def _add(self, pieces: Sequence[LookUp]) -> Ints:
        """Inserting is serial, but the first rows usually hold most of the values."""
        codes, parts = _empty_codes(pieces)
        while parts:
            (piece, own), before = parts.pop(0), self.size
            own[:] = -1
            self._insert(piece, own)
            if self.size - before < FEW_NEW * piece.length:
                break
        for (piece, own), is_done in zip(parts, self._look_up(parts), strict=True):
            if not is_done:
                self._insert(piece, own)
        return codes

    def _look_up(self, parts: list[tuple[LookUp, Ints]]) -> list[bool]:
        """Says of each part whether all its values are known."""

        def look_up(part: tuple[LookUp, Ints]) -> bool:
            piece, codes = part
            codes[:] = -1
            piece.look_up(self.slots, self.size, kernels.ONLY_FIND, codes, 0)
            return bool(codes.min() >= 0)

        return each(look_up, parts)

    def _insert(self, piece: LookUp, codes: Ints) -> None:
        row = 0
        while row < piece.length:
            if not self._room():
                count, width = self.slots.shape
                old, self.slots = (
                    self.slots,
                    aligned_zeros(count * (2 if count > 4 * kernels.CACHED_SLOTS else 4), width).view(
                        np.int64
                    ),
                )
                kernels.rehash(old, self.slots)
            self.size, row = piece.look_up(self.slots, self.size, self._room(), codes, row)

    def _room(self) -> int:
        """A sparse table is quicker, which only a small one can afford."""
        count = len(self.slots)
        return count // (12 if count <= kernels.CACHED_SLOTS else 2 if count > HUGE_SLOTS else 3) - self.size


def _empty_codes(pieces: Sequence[LookUp]) -> tuple[Ints, list[tuple[LookUp, Ints]]]:
    codes, parts, start = np.empty(sum(piece.length for piece in pieces), np.int64), [], 0
    for piece in pieces:
        parts.append((piece, codes[start : start + piece.length]))
        start += piece.length
    return codes, parts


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
