"""Dense codes for keys of any dtypes, and the dictionaries that give other rows the same codes."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import polars as pl

from polars_fwl.design.key_columns import CodeColumn, KeyColumn, code_column
from polars_fwl.errors import DataError
from polars_fwl.kernels.jit import Ints
from polars_fwl.runtime.blocks import ONE_LEVEL
from polars_fwl.runtime.index import (
    Index,
    Range,
    build_index,
    pair_up,
    positions,
    recode,
    rows_of,
    widen,
)
from polars_fwl.spec.arguments import as_expr
from polars_fwl.spec.inputs import is_text


@dataclass
class _Chain:
    """Codes for several columns, made by pairing the codes so far with the next column's."""

    columns: list[KeyColumn]
    pairs: list[Index]
    codes: Ints

    @property
    def size(self) -> int:
        return self.pairs[-1].size if self.pairs else self.columns[0].size

    @property
    def is_sorted(self) -> bool:
        return all(c.is_sorted for c in self.columns) and all(isinstance(pair, Range) for pair in self.pairs)

    def find(self, series: Sequence[pl.Series]) -> Ints:
        codes = self.columns[0].find(series[0])
        for column, pair, values in zip(self.columns[1:], self.pairs, series[1:], strict=True):
            codes = pair.find(pair_up(codes, column.find(values), column.size))
        return codes


class Coder:
    """Codes the keys of one frame, sharing the work on their common columns."""

    def __init__(self, frame: pl.DataFrame, code: CodeColumn = code_column) -> None:
        self.frame, self._code = frame, code
        self._chains: dict[tuple[str, ...], _Chain] = {}

    def chain(self, slots: tuple[str, ...]) -> _Chain:
        chain = self._chain(slots)
        chain.codes = widen([chain.codes])
        return chain

    def _chain(self, slots: tuple[str, ...]) -> _Chain:
        if slots not in self._chains:
            if len(slots) == 1:
                column = self._code(self.frame.get_column(slots[0]))
                self._chains[slots] = _Chain([column], [], column.codes)
            else:
                head, last = self.chain(slots[:-1]), self._chain(slots[-1:])
                pair, codes = build_index(pair_up(head.codes, last.codes, last.size), head.size * last.size)
                self._chains[slots] = _Chain(head.columns + last.columns, [*head.pairs, pair], codes)
        return self._chains[slots]

    def rough_codes(self, slots: tuple[str, ...]) -> tuple[int, Ints]:
        """A bound and codes, in no order, of which some may be unused. This is the cheapest kind."""
        return (self.chain(slots).size, self.chain(slots).codes) if slots else (1, ONE_LEVEL)

    def codes(self, slots: tuple[str, ...]) -> tuple[Dictionary, Ints]:
        """The levels in sort order, and each row's position among them."""
        if not slots:
            return _NO_KEY, ONE_LEVEL
        chain = self.chain(slots)
        rows = rows_of(chain.codes, chain.size)
        columns = [self.frame.get_column(slot) for slot in slots]
        if chain.is_sorted and rows.min(initial=0) >= 0:
            return Dictionary(_every_level(columns, rows)), chain.codes
        used = np.flatnonzero(rows >= 0)
        levels = pl.DataFrame([column.gather(rows[used]) for column in columns])
        if not chain.is_sorted:
            order = levels.select(pl.arg_sort_by([as_expr(slot) for slot in slots])).to_series()
            levels, used = levels[order], used[order.to_numpy()]
        places = np.full(chain.size, -1)
        places[used] = np.arange(len(used))
        return Dictionary(levels), recode(chain.codes, places)


def _every_level(columns: list[pl.Series], rows: Ints) -> pl.DataFrame:
    """Of a sorted chain with no unused code, given a row of each. Consecutive integers need no gathering."""
    first = columns[0]
    if len(columns) == 1 and first.dtype == pl.Int64 and len(rows):
        return pl.Series(first.name, first[int(rows[0])] + np.arange(len(rows))).to_frame()
    return pl.DataFrame([column[rows] for column in columns])


class Dictionary:
    """The levels of a key. Only they are pickled, since hashes and categories belong to one process."""

    def __init__(self, levels: pl.DataFrame) -> None:
        self.levels = levels
        self._lookup: tuple[_Chain, Ints | None] | None = None

    def __reduce__(self) -> tuple[Any, ...]:
        return Dictionary, (self.levels,)

    def find(self, frame: pl.DataFrame) -> Ints:
        """Each row's level, or -1 if it is not among them."""
        if not self.levels.width:
            return ONE_LEVEL
        if self._lookup is None:
            chain = Coder(self.levels).chain(tuple(self.levels.columns))
            is_identity = chain.size == self.levels.height and (chain.codes == np.arange(chain.size)).all()
            self._lookup = chain, None if is_identity else rows_of(chain.codes, chain.size)
        chain, places = self._lookup
        given = [frame.get_column(slot) for slot in self.levels.columns]
        cast = [_cast_key(series, dtype) for series, dtype in zip(given, self.levels.dtypes, strict=True)]
        codes = chain.find(cast) if places is None else recode(chain.find(cast), places)
        for before, after in zip(given, cast, strict=True):
            if before is not after:  # A cast must not turn a new value into a known one.
                codes[~after.cast(before.dtype, strict=False).eq_missing(before).to_numpy()] = -1
        return codes

    def runs(self, slots: tuple[str, ...]) -> Ints:
        """For each level, the level of the key's first columns."""
        if not slots:
            return ONE_LEVEL
        if len(slots) == self.levels.width:
            return np.arange(self.levels.height)
        return (
            self.levels[:, : len(slots)]
            .select(pl.struct(pl.all()).rle_id().cast(pl.Int64))
            .to_series()
            .to_numpy()
        )


_NO_KEY = Dictionary(pl.DataFrame())


def compacted(levels: pl.DataFrame) -> pl.DataFrame:
    """A copy. A few gathered strings would otherwise keep all the text of their column alive."""
    if all(dtype not in (pl.String, pl.Binary, pl.Struct) for dtype in levels.dtypes):
        return levels
    return pl.DataFrame.deserialize(levels.serialize())


def _cast_key(series: pl.Series, dtype: pl.DataType) -> pl.Series:
    if series.dtype == dtype:
        return series
    if series.dtype != pl.Null and is_text(series.dtype) != is_text(dtype):
        raise DataError(f"{series.name!r} is {series.dtype} here, but it was {dtype} in the fit. Cast it.")
    return (series.cast(pl.String) if is_text(series.dtype) else series).cast(dtype, strict=False)


def _coder_by_name(frame: pl.DataFrame, names: tuple[str, ...]) -> tuple[Coder, tuple[str, ...]]:
    """For columns that the user named, with their slots. A Series' methods would read "^a$" as a pattern."""
    keys = pl.DataFrame({f"key{place}": frame.get_column(name) for place, name in enumerate(names)})
    return Coder(keys), tuple(keys.columns)


def codes_by_name(frame: pl.DataFrame, names: tuple[str, ...]) -> tuple[int, Ints]:
    """A bound and codes, of which some may be unused."""
    coder, slots = _coder_by_name(frame, names)
    return coder.rough_codes(slots)


def dense_codes_by_name(frame: pl.DataFrame, names: tuple[str, ...]) -> tuple[int, Ints]:
    """The number of levels, and codes that use them all."""
    coder, slots = _coder_by_name(frame, names)
    dictionary, codes = coder.codes(slots)
    return dictionary.levels.height, codes


def positions_within(frame: pl.DataFrame, slots: tuple[str, ...]) -> Ints:
    """Each row's position among the rows with its key."""
    size, codes = codes_by_name(frame, slots)
    return positions(codes, size) if slots else np.arange(frame.height)
