"""Records that grow with the rows, kept so that they can be handled a bucket at a time."""

from typing import Self

import numpy as np

from polars_fwl.kernels.jit import Ints
from polars_fwl.runtime.index import widen
from polars_fwl.runtime.ordering import sort_by_code, sum_equal_keys
from polars_fwl.runtime.scratch import Scratch, Spilled

BUCKET_ROWS = 250_000
MAX_BUCKETS = 1024
SAMPLE_ROWS = 10_000  # A few repeats among this many keys mean many repeats among all.
MOSTLY_DISTINCT = 0.95  # Summing pays if under this share of them is distinct.


class SpillBuffer:
    """Records, sorted into buckets by their first key so that each bucket can be handled alone.

    A record is some keys and some amounts, each a number or a row of them. Records with equal
    keys may be replaced by their sum.
    """

    def __init__(self, levels: int, rows: int, scratch: Scratch, fewest_buckets: int = 1) -> None:
        """`levels` bounds the first key, and `rows` is about how many records will come."""
        wanted = min(max(rows // BUCKET_ROWS, fewest_buckets, 1), MAX_BUCKETS)
        self.levels, self.scratch = levels, scratch
        self.shift = max((levels // wanted).bit_length() - (wanted > 1), 0)
        self.n_buckets = ((max(levels, 1) - 1) >> self.shift) + 1
        self.runs: list[tuple[Ints, list[np.ndarray | Spilled]]] = []
        self._summing_pays: bool | None = None

    def put(self, keys: list[np.ndarray], amounts: list[np.ndarray]) -> None:
        """Add records. Integer keys are codes."""
        if not len(keys[0]):
            return
        if self._summing_pays is None:
            sample = [key[:SAMPLE_ROWS] for key in keys]
            distinct, _ = sum_equal_keys(sample, [])
            self._summing_pays = len(distinct[0]) < MOSTLY_DISTINCT * len(sample[0])
        if self._summing_pays:
            keys, amounts = sum_equal_keys(keys, amounts)
        starts, order = sort_by_code(keys[0], 0, self.n_buckets, self.shift)
        # Codes that lie in the rows, and in order, are best left there. Copies are made in 32 bits.
        if order is not None or not self.scratch.rows_stay or any(key.flags.owndata for key in keys):
            keys = [key.astype(np.int32) if key.dtype == np.int64 else key for key in keys]
        self._store(
            starts, [column if order is None else _reorder(column, order) for column in keys + amounts]
        )

    def order_of(self, first_keys: Ints) -> Ints | slice:
        """The order in which `put` would store some records."""
        order = sort_by_code(first_keys, 0, self.n_buckets, self.shift)[1]
        return slice(None) if order is None else order

    def _store(self, starts: Ints, columns: list[np.ndarray]) -> None:
        self.runs.append((starts, [c if is_constant(c) else self.scratch.keep(c) for c in columns]))

    def merge(self, other: Self) -> None:
        if other.scratch is self.scratch:
            self.runs += other.runs
            return
        for starts, columns in other.runs:
            self._store(starts, [column[:] for column in columns])

    def span(self, bucket: int) -> slice:
        """The first keys that a bucket holds."""
        return slice(bucket << self.shift, min((bucket + 1) << self.shift, self.levels))

    def buckets(self) -> list[int]:
        """The buckets that hold records."""
        sizes = sum((np.diff(starts) for starts, _ in self.runs), np.zeros(self.n_buckets, np.int64))
        return np.flatnonzero(sizes).tolist()

    def take(self, bucket: int) -> list[np.ndarray]:
        """The keys and then the amounts of a bucket's records."""
        runs = [(slice(*starts[bucket : bucket + 2]), columns) for starts, columns in self.runs]
        pieces = [[column[part] for column in columns] for part, columns in runs if part.stop > part.start]
        return [_join(parts) for parts in zip(*pieces, strict=True)]


def ones(length: int) -> np.ndarray:
    """A column of ones that takes no memory, in a buffer too."""
    return np.broadcast_to(1.0, length)


def is_constant(column: np.ndarray) -> bool:
    return column.strides == (0,)


def _reorder(column: np.ndarray, order: Ints) -> np.ndarray:
    return column if is_constant(column) else column.take(order, axis=0)


def _join(parts: tuple[np.ndarray, ...]) -> np.ndarray:
    if all(map(is_constant, parts)):
        return ones(sum(map(len, parts)))
    if all(part.dtype == np.int64 for part in parts):
        return widen(list(parts))  # Which copies nothing if they lie side by side.
    return np.concatenate(parts) if len(parts) > 1 else parts[0]
