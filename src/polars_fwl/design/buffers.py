"""Describe a Series' memory to the kernels, without copying it where its dtype allows."""

from bisect import bisect_right
from typing import Any, cast

import polars as pl

from polars_fwl.errors import DataError
from polars_fwl.estimation.problem import FLOAT32_NOISE, FLOAT64_NOISE
from polars_fwl.kernels import tiles
from polars_fwl.runtime.blocks import spec
from polars_fwl.spec.times import DAY, tick

MIN_CHUNK_ROWS = 4_096
_KINDS: dict[type, int] = {
    pl.Float64: tiles.FLOAT64,
    pl.Float32: tiles.FLOAT32,
    pl.Int64: tiles.INT64,
    pl.Int32: tiles.INT32,
}
_NARROW = (pl.Boolean, pl.Int8, pl.Int16, pl.UInt8, pl.UInt16)
_WIDE = (pl.Int64, pl.UInt64, pl.Int128, pl.UInt128, pl.Datetime, pl.Duration)


def noise_of(dtype: pl.DataType) -> float:
    """The relative size of rounding errors in a column."""
    return FLOAT32_NOISE if dtype == pl.Float32 else 2.0**-10 if dtype == pl.Float16 else FLOAT64_NOISE


def physical(series: pl.Series) -> pl.Series:
    """`to_physical`, which runs a query even where there is nothing to do."""
    return series if series.dtype.is_integer() else series.to_physical()


def may_need_origin(dtype: pl.DataType) -> bool:
    return dtype in _WIDE


def origin_for(values: pl.Series) -> int:
    """What to subtract, judging by some values, so that Float64 holds the rest exactly; days if temporal."""
    if values.null_count() == len(values):
        return 0
    words = physical(values)
    first: int = words[0] if words[0] is not None else words.drop_nulls()[0]
    if values.dtype.is_temporal():
        return first * tick(values.dtype) // DAY
    if abs(first) < 2**51:
        return 0
    # The value nearest zero: no row then loses more digits than it would with no origin.
    return cast("int", max(words.min(), 0) if first > 0 else min(words.max(), 0))  # type: ignore[type-var]


class Buffer:
    """A numeric or temporal Series, in a dtype that the kernels read."""

    __slots__ = ("owners", "series", "specs", "starts")

    def __init__(self, series: pl.Series, origin: int = 0) -> None:
        dtype, unit = series.dtype, 1
        if dtype.is_temporal():
            unit = DAY // tick(dtype)
            series, origin = series.to_physical(), origin * unit
        elif not (dtype.is_numeric() or dtype in (pl.Boolean, pl.Null)):
            raise DataError(f"{series.name!r} is {dtype} here, but the model needs numbers. Cast it.")
        if origin and (series.dtype != pl.Int64 or abs(origin) >= 2**63):
            series, origin, unit = _less(series, origin) / unit, 0, 1
        if type(series.dtype) not in _KINDS:
            series = series.cast(pl.Int32 if series.dtype in _NARROW else pl.Float64)
        self.series, kind = series, _KINDS[type(series.dtype)]

        # A stretch is rows that lie side by side. Streaming cuts one buffer into many chunks.
        self.starts: list[int] = []
        self.specs: list[list[int]] = []
        self.owners: list[Any] = []
        start = 0
        for chunk in chunks_of(series):
            own = spec(kind, *_locate(chunk, self.owners), origin, unit)
            if not self.starts or own != self.describe(start):
                self.starts.append(start)
                self.specs.append(own)
            start += len(chunk)

    def describe(self, start: int) -> list[int]:
        """The spec of the rows from `start` to the end of their stretch."""
        stretch = bisect_right(self.starts, start) - 1
        own, offset = self.specs[stretch].copy(), start - self.starts[stretch]
        own[tiles.ADDRESS] += offset * (4 if own[tiles.KIND] >= tiles.FLOAT32 else 8)
        own[tiles.FIRST_BIT] += offset if own[tiles.VALIDITY] else 0
        return own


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


def _less(series: pl.Series, origin: int) -> pl.Series:
    """The difference as Float64, rounded once, for integers of any width and sign."""
    if not series.dtype.is_integer():
        return series.cast(pl.Float64) - float(origin)
    wide = pl.lit(series) if series.dtype == pl.UInt128 else pl.lit(series).cast(pl.Int128)
    high, low = (part.cast(pl.Int128) for part in (wide // 2**48, wide % 2**48))
    high -= pl.lit(origin >> 48, pl.Int128)
    return pl.select(high.cast(pl.Float64) * 2.0**48 + (low - origin % 2**48).cast(pl.Float64)).to_series()


def describe_mask(mask: pl.Series, start: int, length: int, owners: list[Any]) -> list[int]:
    """A column that is missing where a Boolean Series without nulls is false."""
    owners.append(arrow := mask.slice(start, length).to_arrow())
    return spec(tiles.ONES, validity=arrow.buffers()[1].address, bit=arrow.offset)
