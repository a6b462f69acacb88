"""Codes for one key column of any dtype."""

from collections.abc import Callable

import numpy as np
import polars as pl

from polars_fwl.design.buffers import chunks_of, physical
from polars_fwl.errors import DataError
from polars_fwl.kernels.jit import Ints
from polars_fwl.runtime.hashing import Strings, StringTable, WordTable
from polars_fwl.runtime.index import Index, Range, build_index, rows_of, widen

_WORDS = (pl.Boolean, pl.Int8, pl.Int16, pl.Int32, pl.Int64, pl.UInt8, pl.UInt16, pl.UInt32, pl.UInt64)
_VIEWS = ("string_view", "binary_view")


def _as_words(series: pl.Series) -> Ints:
    return widen([chunk.to_numpy() for chunk in chunks_of(series)])


def _as_strings(series: pl.Series) -> list[Strings]:
    described = []
    for chunk in filter(len, chunks_of(series)):
        arrow = chunk.to_arrow(compat_level=pl.CompatLevel.newest())
        if str(arrow.type) not in _VIEWS:  # Polars does not promise which layout is the newest.
            arrow = arrow.cast("binary_view")
        validity, views, *buffers = arrow.buffers()
        words = np.frombuffer(views, np.int64, 2 * len(chunk), 16 * arrow.offset).reshape(-1, 2)
        addresses = np.array([buffer.address if buffer else 0 for buffer in buffers], np.int64)
        described.append(
            Strings(words, addresses, validity.address if arrow.null_count else 0, arrow.offset, arrow)
        )
    return described


class IntegerColumn:
    """A column whose physical values are integers. Null comes after them. Codes may be narrow."""

    def __init__(self, series: pl.Series) -> None:
        self.index: Index
        narrow = series.to_numpy() if series.dtype == pl.Int8 and not series.has_nulls() else None
        if narrow is not None and len(narrow) and 0 <= narrow.min() <= 1:  # A season is its own code.
            self.index, codes = Range(0, int(narrow.max()) + 1), narrow
        else:
            self.index, codes = build_index(self._words(series))
        self.null = self.index.size if series.null_count() else -1
        self.size = self.index.size + (self.null >= 0)
        self.codes = self._with_nulls(series, codes)
        in_order = series.dtype.base_type() not in (pl.Categorical, pl.UInt64) and self.null < 0
        self.is_sorted = in_order and isinstance(self.index, Range)

    def find(self, series: pl.Series) -> Ints:
        return self._with_nulls(series, self.index.find(self._words(series)))

    def _with_nulls(self, series: pl.Series, codes: Ints) -> Ints:
        if not series.null_count():
            return codes
        codes = codes if codes.flags.owndata else codes.copy()
        codes[series.is_null().arg_true().to_numpy()] = self.null
        return codes

    @staticmethod
    def _words(series: pl.Series) -> Ints:
        words = physical(series)
        if words.null_count():
            words = words.fill_null(pl.lit(words.min() or 0).cast(words.dtype))
        return _as_words(words)


class StringColumn:
    is_sorted = False

    def __init__(self, series: pl.Series) -> None:
        self.index = StringTable()
        self.codes = self.index.add(_as_strings(series))
        self.size = self.index.size

    def find(self, series: pl.Series) -> Ints:
        return self.index.find(_as_strings(series))


class HashedColumn:
    """Any other column. A hash finds the candidate level, and the value itself confirms it."""

    is_sorted = False

    def __init__(self, series: pl.Series) -> None:
        for seed in range(8):
            self.seed, self.index = seed, WordTable()
            self.codes = self.index.add(_as_words(series.hash(self.seed)))
            self.size = self.index.size
            self.values = series.gather(rows_of(self.codes, self.size)).rechunk()
            if not self._refute(series, self.codes):
                return
        raise DataError(f"Values of {series.name!r} cannot be told apart. Cast it to String.")

    def find(self, series: pl.Series) -> Ints:
        codes = self.index.find(_as_words(series.hash(self.seed)))
        self._refute(series, codes)
        return codes

    def _refute(self, series: pl.Series, codes: Ints) -> int:
        """Set the codes to -1 where the level is not the row's value, and count those."""
        if not self.size:
            return 0
        # An unknown hash's -1 picks the last level, which cannot be its value.
        differs = self.values.gather(codes).ne_missing(series).arg_true().to_numpy()
        codes[differs] = -1
        return len(differs)


type KeyColumn = IntegerColumn | StringColumn | HashedColumn


def code_column(series: pl.Series) -> KeyColumn:
    if series.dtype == pl.String:
        return StringColumn(series)
    return IntegerColumn(series) if physical(series).dtype in _WORDS else HashedColumn(series)


class ColumnMemo:
    """`code_column` for the calls that a selector makes with the same keys."""

    def __init__(self) -> None:
        self._known: dict[str, tuple[pl.Series, KeyColumn]] = {}

    def __call__(self, series: pl.Series) -> KeyColumn:
        if physical(series).dtype in _WORDS:  # Coding those costs no more than comparing them.
            return code_column(series)
        known = self._known.get(series.name)
        if known is None or not known[0].equals(series, check_dtypes=True):
            self._known[series.name] = known = series, code_column(series)
        return known[1]


type CodeColumn = Callable[[pl.Series], KeyColumn]
