"""Tell whether two passes saw the same rows, in whatever order."""

from typing import Self

import numpy as np
import polars as pl

from polars_fwl.errors import SourceChangedError
from polars_fwl.kernels import fingerprint as kernels
from polars_fwl.runtime.blocks import Block


def source_changed() -> SourceChangedError:
    return SourceChangedError(
        "The source gave different rows when it was read again. A file may have been replaced, or the "
        "query may be random, as an unseeded sample is. Seed it, or sink it to a file first."
    )


class KeyHash:
    """The values in key columns. Unlike their codes, it can be had while the levels are being found."""

    def __init__(self, slots: list[str]) -> None:
        self.slots, self.value = slots, 0

    def add(self, batch: pl.DataFrame) -> None:
        for slot in self.slots:
            self.value = (self.value + int(batch.get_column(slot).alias("key").hash().sum())) % 2**64

    def merge(self, other: Self) -> None:
        self.value = (self.value + other.value) % 2**64


class Fingerprint:
    """Counts and keys must match exactly. Numbers may differ by rounding, as sums upstream do."""

    def __init__(self, most_rows: float = np.inf) -> None:
        """Past `most_rows`, it gives up on the numbers."""
        self.rows, self.keys, self.most_rows, self.has_numbers = 0, 0, most_rows, True
        self.sums = np.zeros((0, kernels.SUMS))

    def add(self, block: Block) -> None:
        self.has_numbers &= self.rows < self.most_rows
        if not (self.has_numbers or any(map(len, block.codes))):
            self.rows += block.length
            return
        columns = block.values + block.bases + block.weights[:1]
        words = np.zeros(block.length, np.int64)
        for codes in block.codes:
            kernels.mix_in(codes, words)
        sums = np.zeros((len(columns), kernels.SUMS))
        if self.has_numbers:
            kernels.add_sums(columns.specs, words, sums)
        self._add(block.length, int(words.sum()), sums)

    def merge(self, other: Self) -> None:
        self.has_numbers &= other.has_numbers
        self._add(other.rows, other.keys, other.sums)

    def _add(self, rows: int, keys: int, sums: np.ndarray) -> None:
        if rows:
            self.sums = self.sums + sums if self.rows else sums
            self.rows, self.keys = self.rows + rows, (self.keys + keys) % 2**64

    @np.errstate(all="ignore")
    def matches(self, other: Self, tolerance: float) -> bool:
        """Whether the numbers agree, given that the counts do."""
        return not (abs(self.sums - other.sums)[:, ::2] > tolerance * self.sums[:, 1::2]).any()


class History:
    """What all passes over a source must agree on, whichever numbers they read."""

    def __init__(self) -> None:
        self.rows: int | None = None
        self.keys: int | None = None
        self.key_hash = KeyHash([])  # From the pass that found the levels.

    def check_hash(self, key_hash: KeyHash) -> None:
        """One comparison is enough: later passes are tied to this one by their codes."""
        if key_hash.value != self.key_hash.value:
            raise source_changed()
        self.key_hash = KeyHash([])

    def check_keys(self, fingerprint: Fingerprint) -> None:
        if self.rows not in (None, fingerprint.rows) or self.keys not in (None, fingerprint.keys):
            raise source_changed()
        self.rows, self.keys = fingerprint.rows, fingerprint.keys
