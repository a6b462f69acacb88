"""The batches of a query, kept in a private file so that it need not run again."""

import time
from collections.abc import Callable, Generator
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import polars as pl

from polars_fwl.design.buffers import chunks_of
from polars_fwl.errors import LimitError
from polars_fwl.runtime.spill_file import SpillFile

DISK_SHARE = 0.5  # Of the room on the disk. The rest is for the solver's state, which has nowhere else to go.
ALIGNMENT = 64
_NOT_IN_NUMPY = (pl.Int128, pl.UInt128)

type Decode = Callable[[np.ndarray], pl.Series]  # From bytes.


class _Stored(NamedTuple):
    """Where one column of a batch lies."""

    start: int
    stop: int
    decode: Decode

    def read(self, data: np.ndarray, offset: int) -> pl.Series:
        """From the file's bytes that start at `offset`."""
        return self.decode(data[self.start - offset : self.stop - offset])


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

    def batches(self, names: list[str]) -> Generator[pl.DataFrame]:
        for stored in self._batches:
            yield self._read(stored, names)

    def moved(self, batch: pl.DataFrame) -> pl.DataFrame:
        """The same rows, as a view of the file that stays valid after it is closed."""
        self.append(batch)
        return self._read(self._batches[-1], batch.columns)

    def close(self) -> None:
        self._file.close()

    def _read(self, stored: dict[str, _Stored], names: list[str]) -> pl.DataFrame:
        start = min(stored[name].start for name in names)
        data = self._file.view(start, max(stored[name].stop for name in names))
        return pl.DataFrame({name: stored[name].read(data, start) for name in names})

    def _write(self, column: pl.Series) -> _Stored:
        pieces, decode = _encode(column.alias("column"))  # Polars would read some names as patterns.
        self._file.append(np.zeros(-self._file.size % ALIGNMENT, np.uint8))
        start = self._file.size
        for piece in pieces:
            self._file.append(piece)
        return _Stored(start, self._file.size, decode)


def can_spill(dtype: pl.DataType) -> bool:
    """Python objects live only in memory."""
    return dtype != pl.Object


def _encode(column: pl.Series) -> tuple[list[np.ndarray], Decode]:
    """The arrays to write, and how to read them. Numbers and text are read in place, and the rest copied."""
    dtype = column.dtype
    if isinstance(dtype, pl.Categorical | pl.Enum):
        pieces, decode = _encode(column.to_physical())
        return pieces, partial(_read_categories, decode, column.clear())
    if dtype == pl.String:
        stream = column.to_frame().write_ipc_stream(None, compat_level=pl.CompatLevel.newest())
        return [np.frombuffer(stream.getbuffer(), np.uint8)], _read_text
    if (dtype.is_float() or dtype.is_integer()) and dtype not in _NOT_IN_NUMPY and not column.has_nulls():
        pieces = [chunk.to_numpy() for chunk in chunks_of(column)]
        return pieces, partial(_read_numbers, pieces[0].dtype)
    return [np.frombuffer(column.to_frame().serialize(), np.uint8)], _deserialize


def _read_numbers(dtype: np.dtype[Any], raw: np.ndarray) -> pl.Series:
    return pl.Series(raw.view(dtype))


def _read_categories(read_codes: Decode, empty: pl.Series, raw: np.ndarray) -> pl.Series:
    """The `empty` column keeps Polars from forgetting what the codes stand for."""
    return read_codes(raw).cat.to(empty.dtype)


def _read_text(raw: np.ndarray) -> pl.Series:
    import pyarrow as pa  # Polars' own reader would copy the text and check it, in each pass.

    return pl.Series(pa.ipc.open_stream(pa.py_buffer(raw)).read_all().column(0))


def _deserialize(raw: np.ndarray) -> pl.Series:
    return pl.DataFrame.deserialize(raw.tobytes()).to_series()
