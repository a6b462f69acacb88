"""The batches of a query, kept in a private file so that it need not run again."""

import time
from collections.abc import Generator
from typing import Any, NamedTuple

import numpy as np
import polars as pl

from polars_fwl.design.buffers import chunks_of
from polars_fwl.errors import LimitError
from polars_fwl.runtime.spill_file import SpillFile

DISK_SHARE = 0.5  # Of the room on the disk. The rest is for the solver's state, which has nowhere else to go.
ALIGNMENT = 64
# Columns of these dtypes are their own bytes, so they are read in place. Polars serialises the others.
_PLAIN = (
    pl.Float64,
    pl.Float32,
    pl.Int64,
    pl.Int32,
    pl.Int16,
    pl.Int8,
    pl.UInt64,
    pl.UInt32,
    pl.UInt16,
    pl.UInt8,
)


class _Stored(NamedTuple):
    """Where one column of a batch lies."""

    start: int
    stop: int
    dtype: np.dtype[Any] | None  # None if it is serialised.


class SpilledRows:
    """Whatever keeps it from taking more rows is a `LimitError`, which leaves the earlier ones readable."""

    def __init__(self) -> None:
        self.seconds = 0.0  # Spent writing.
        self._batches: list[dict[str, _Stored]] = []
        self._file = SpillFile()
        # A folder in memory would only hide the rows from the budget.
        self._room = 0 if self._file.is_in_memory() else DISK_SHARE * self._file.room()

    def append(self, batch: pl.DataFrame) -> None:
        if self._file.size + batch.estimated_size() >= self._room:
            raise LimitError("There is no room for the rows.")
        started = time.perf_counter()
        self._batches.append({column.name: self._write(column) for column in batch})
        self.seconds += time.perf_counter() - started

    def batches(self, names: list[str]) -> Generator[pl.DataFrame, None, None]:
        for stored in self._batches:
            start = min(stored[name].start for name in names)
            data = self._file.view(start, max(stored[name].stop for name in names))
            yield pl.DataFrame({name: _read(name, stored[name], data, start) for name in names})

    def close(self) -> None:
        self._file.close()

    def _write(self, column: pl.Series) -> _Stored:
        if column.dtype in _PLAIN and not column.has_nulls():
            pieces = [chunk.to_numpy() for chunk in chunks_of(column)]
            dtype = pieces[0].dtype
        else:
            pieces = [np.frombuffer(column.to_frame().serialize(), np.uint8)]
            dtype = None
        self._file.append(np.zeros(-self._file.size % ALIGNMENT, np.uint8))
        start = self._file.size
        for piece in pieces:
            self._file.append(piece)
        return _Stored(start, self._file.size, dtype)


def can_spill(dtype: pl.DataType) -> bool:
    """Python objects live only in memory."""
    return dtype != pl.Object


def _read(name: str, stored: _Stored, data: np.ndarray, offset: int) -> pl.Series:
    raw = data[stored.start - offset : stored.stop - offset]
    if stored.dtype is None:
        return pl.DataFrame.deserialize(raw.tobytes()).to_series()
    return pl.Series(name, raw.view(stored.dtype))
