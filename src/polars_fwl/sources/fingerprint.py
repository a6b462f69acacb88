"""Tell whether two runs of a query gave the same rows, in whatever order."""

from dataclasses import dataclass, field
from itertools import pairwise
from typing import Self

import numpy as np
import polars as pl

from polars_fwl.design.buffers import Buffer, noise_of
from polars_fwl.errors import SourceChangedError
from polars_fwl.kernels import fingerprint as kernels
from polars_fwl.kernels.jit import Floats, Ints
from polars_fwl.runtime.blocks import ColumnViews
from polars_fwl.runtime.index import widen

SUMS_UPSTREAM = 1e-11  # How far, relative to its size, a float may move when a sum is taken in another order.
_WORD = 2**64


def source_changed() -> SourceChangedError:
    return SourceChangedError(
        "The source gave different rows when it was read again. A file may have been replaced, or the "
        "query may be random, as an unseeded sample is. Seed it, or sink it to a file first."
    )


@dataclass
class Fingerprint:
    """Of some rows. Floats that are not keys may differ by rounding, and all else must match exactly."""

    rows: int = 0
    keys: int = 0  # The sum of the rows' hashes of their keys.
    exact: int = 0  # The same, with the numbers that are not floats.
    sums: Floats = field(default_factory=lambda: np.zeros((0, kernels.SUMS)))  # For each column of floats.
    tolerance: float = SUMS_UPSTREAM
    has_numbers: bool = False  # A run may read the keys alone.

    @classmethod
    def of(cls, batch: pl.DataFrame, keys: list[str], numbers: list[str]) -> Self:
        columns = [batch.get_column(slot) for slot in numbers]
        floats = [column for column in columns if column.dtype.is_float()]
        hashes = np.zeros(batch.height, np.int64)
        return cls(
            rows=batch.height,
            keys=_mix_in([batch.get_column(slot) for slot in keys], hashes),
            exact=_mix_in([column for column in columns if not column.dtype.is_float()], hashes),
            sums=_sum_floats(floats, hashes),
            tolerance=max([SUMS_UPSTREAM, *(noise_of(column.dtype) for column in floats)]),
            has_numbers=bool(numbers),
        )

    def merge(self, other: Self) -> None:
        if not other.rows:
            return
        self.sums = self.sums + other.sums if self.rows else other.sums
        self.rows += other.rows
        self.keys = (self.keys + other.keys) % _WORD
        self.exact = (self.exact + other.exact) % _WORD
        self.tolerance = other.tolerance
        self.has_numbers = other.has_numbers

    @np.errstate(all="ignore")
    def matches(self, other: Self) -> bool:
        if (self.rows, self.keys) != (other.rows, other.keys):
            return False
        if not (self.has_numbers and other.has_numbers):
            return True
        gaps = abs(self.sums - other.sums)[:, [kernels.MARKED, kernels.PAIRED, kernels.MISSING]]
        sizes = self.sums[:, [kernels.MARKED_SIZE, kernels.PAIRED_SIZE, kernels.MISSING_SIZE]]
        return self.exact == other.exact and not (gaps > self.tolerance * sizes).any()


def _mix_in(columns: list[pl.Series], hashes: Ints) -> int:
    """Hash more columns into each row's word, and sum the words."""
    if not columns:
        return 0
    for column in columns:
        kernels.mix_in(widen([chunk.to_numpy() for chunk in column.alias("key").hash().get_chunks()]), hashes)
    return int(hashes.sum()) % _WORD


def _sum_floats(columns: list[pl.Series], hashes: Ints) -> Floats:
    sums = np.zeros((len(columns), kernels.SUMS))
    if not columns:
        return sums
    buffers = [Buffer(column) for column in columns]
    for start, stop in pairwise(sorted({len(hashes)}.union(*(buffer.starts for buffer in buffers)))):
        views = ColumnViews.described([buffer.describe(start) for buffer in buffers], stop - start)
        kernels.add_sums(views.specs, hashes[start:stop], sums)
    return sums
