"""Describe a Series' memory to the kernels, without copying it where its dtype allows."""

from bisect import bisect_right
from typing import Any, cast

import numpy as np
import polars as pl

from polars_fwl.errors import DataError
from polars_fwl.estimation.problem import FLOAT16_NOISE, FLOAT32_NOISE, FLOAT64_NOISE
from polars_fwl.kernels import tiles
from polars_fwl.kernels.jit import Floats
from polars_fwl.runtime.blocks import ColumnViews, spec
from polars_fwl.spec.times import tick

MIN_CHUNK_ROWS = 4_096
_KINDS: dict[type, int] = {
    pl.Float64: tiles.FLOAT64,
    pl.Float32: tiles.FLOAT32,
    pl.Int64: tiles.INT64,
    pl.Int32: tiles.INT32,
}
_NARROW = (pl.Boolean, pl.Int8, pl.Int16, pl.UInt8, pl.UInt16)
NEAR = 2**51  # Whole numbers under this, and their differences, are exact in Float64.
_HALF = 2**48  # Where an integer is split, so that Float64 holds both parts.


def noise_of(dtype: pl.DataType) -> float:
    """The relative size of rounding errors in a column."""
    if dtype == pl.Float16:
        return FLOAT16_NOISE
    return FLOAT32_NOISE if dtype == pl.Float32 else FLOAT64_NOISE


def physical(series: pl.Series) -> pl.Series:
    """`to_physical`, which runs a query even where there is nothing to do."""
    return series if series.dtype.is_integer() else series.to_physical()


def origin_for(values: pl.Series) -> int:
    """What to subtract, judging by some values, so that Float64 holds the rest exactly."""
    if values.null_count() == len(values):
        return 0
    words = physical(values)
    first: int = words[0] if words[0] is not None else words.drop_nulls()[0]
    if values.dtype.is_temporal():
        return first
    if abs(first) < NEAR:
        return 0
    # The value nearest zero: no row then loses more digits than it would with no origin.
    return cast("int", max(words.min(), 0) if first > 0 else min(words.max(), 0))  # type: ignore[type-var]


class Buffer:
    """A numeric or temporal Series less an origin, in a dtype that the kernels read. Times are in ticks."""

    __slots__ = ("owners", "series", "specs", "starts")

    def __init__(self, series: pl.Series, origin: int = 0) -> None:
        series = _as_numbers(series)
        if origin and (series.dtype != pl.Int64 or abs(origin) >= 2**63):
            high, low = _halves(series, origin)
            series = high + low
            origin = 0
        if type(series.dtype) not in _KINDS:
            series = series.cast(pl.Int32 if series.dtype in _NARROW else pl.Float64)
        self.series = series

        # A stretch is rows that lie side by side. Streaming cuts one buffer into many chunks.
        self.starts: list[int] = []
        self.specs: list[list[int]] = []
        self.owners: list[Any] = []
        start = 0
        for chunk in chunks_of(series):
            described = spec(_KINDS[type(series.dtype)], *_locate(chunk, self.owners), origin)
            if not self.starts or described != self.describe(start):
                self.starts.append(start)
                self.specs.append(described)
            start += len(chunk)

    def describe(self, start: int) -> list[int]:
        """The spec of the rows from `start` to the end of their stretch."""
        stretch = bisect_right(self.starts, start) - 1
        described = self.specs[stretch].copy()
        skipped = start - self.starts[stretch]
        described[tiles.ADDRESS] += skipped * tiles.VALUE_BYTES[described[tiles.KIND]]
        if described[tiles.VALIDITY]:
            described[tiles.FIRST_BIT] += skipped
        return described


def measured(series: pl.Series, dtype: pl.DataType, origin: int, offsets: Floats | None = None) -> Floats:
    """`series - origin - offsets`, with no digit of the result lost on the way, and NaN for null.

    A time is in the ticks of `dtype`, whatever its own are. There is one offset for each row, or for all.
    """
    offsets = np.zeros(1) if offsets is None else offsets
    if has_other_ticks(series, dtype):
        nanoseconds = pl.lit(series.to_physical()).cast(pl.Int128) * tick(series.dtype)
        ticks, rest = pl.select(ticks=nanoseconds // tick(dtype), rest=nanoseconds % tick(dtype))
        fractions: Floats = rest.cast(pl.Float64).to_numpy() / tick(dtype)
        return measured(ticks, dtype, origin, offsets) + fractions
    if abs(offsets).max() < NEAR:
        buffer = Buffer(series.rechunk(), origin)
        values: Floats = ColumnViews.described([buffer.describe(0)], len(series)).to_numpy()[0]
        values -= offsets
        return values
    series = _as_numbers(series)
    if _cannot_overflow(series, origin, offsets):
        differences = series - pl.Series(origin + offsets.astype(np.int64))
        return differences.cast(pl.Float64).to_numpy(writable=True)
    high, low = _halves(series, origin)
    return np.asarray((high.to_numpy() - offsets) + low.to_numpy())


def _cannot_overflow(series: pl.Series, origin: int, offsets: Floats) -> bool:
    """Whether plain Int64 arithmetic will do, which is several times quicker than working in halves."""
    if series.dtype != pl.Int64 or series.null_count() == len(series):
        return False
    ends = [series.min(), series.max(), origin, origin + int(offsets.min()), origin + int(offsets.max())]
    return all(abs(cast("int", end)) < 2**62 for end in ends)


def has_other_ticks(series: pl.Series, dtype: pl.DataType) -> bool:
    return dtype.is_temporal() and series.dtype.is_temporal() and tick(series.dtype) != tick(dtype)


def _as_numbers(series: pl.Series) -> pl.Series:
    dtype = series.dtype
    if dtype.is_temporal():
        return series.to_physical()
    if not (dtype.is_numeric() or dtype in (pl.Boolean, pl.Null)):
        raise DataError(f"{series.name!r} is {dtype} here, but the model needs numbers. Cast it.")
    return series


def chunks_of(series: pl.Series) -> list[pl.Series]:
    """Tiny chunks are joined, which costs less than visiting each."""
    count = series.n_chunks()
    if count == 1:
        return [series]
    return (
        [series.rechunk()]
        if count > len(series) // MIN_CHUNK_ROWS
        else list(filter(len, series.get_chunks()))
    )


def _locate(chunk: pl.Series, owners: list[Any]) -> tuple[int, int, int]:
    """The addresses of the values and of their validity bits, and the first of those bits."""
    if not chunk.null_count():
        owners.append(array := chunk.to_numpy())
        return array.ctypes.data, 0, 0
    owners.append(arrow := chunk.to_arrow())
    validity, values = arrow.buffers()
    return values.address + arrow.offset * arrow.type.byte_width, validity.address, arrow.offset


def _halves(series: pl.Series, origin: int) -> tuple[pl.Series, pl.Series]:
    """Two Float64 parts that add up to `series - origin`, exactly for integers of any width and sign."""
    if not series.dtype.is_integer():
        return series.cast(pl.Float64) - float(origin), pl.zeros(len(series), eager=True)
    words = pl.lit(series if series.dtype in (pl.Int64, pl.UInt128) else series.cast(pl.Int128))
    high = (words // _HALF).cast(pl.Int128) - pl.lit(origin // _HALF, pl.Int128)
    low = (words % _HALF).cast(pl.Int64) - origin % _HALF
    halves = pl.select(high=high.cast(pl.Float64) * float(_HALF), low=low.cast(pl.Float64))
    return halves["high"], halves["low"]


def describe_mask(mask: pl.Series, start: int, length: int, owners: list[Any]) -> list[int]:
    """A column that is missing where a Boolean Series without nulls is false."""
    owners.append(arrow := mask.slice(start, length).to_arrow())
    return spec(tiles.ONES, validity=arrow.buffers()[1].address, bit=arrow.offset)
