"""Read the numbers and keys of a rolling fit from a frame, in the order of a lineup."""

import math
from dataclasses import dataclass

import numpy as np
import polars as pl

from polars_fwl.design.buffers import noise_of
from polars_fwl.design.encoder import refuse_negative_weights
from polars_fwl.design.keys import Coder
from polars_fwl.design.powers import EXACT_INTEGERS
from polars_fwl.estimation.lineup import Lineup
from polars_fwl.estimation.problem import FLOAT64_NOISE
from polars_fwl.kernels import allocation
from polars_fwl.kernels import window_bounds as kernels
from polars_fwl.kernels.jit import Floats, Ints
from polars_fwl.kernels.window_rows import MISSING
from polars_fwl.runtime.threads import in_slices
from polars_fwl.spec.inputs import Input

_SPLIT = 2**48  # Float64 holds both the quotient and the remainder of a huge integer by this.


@dataclass(frozen=True)
class Numbers:
    """Columns by position, with NaN for null. Times are in the ticks of their dtype."""

    values: Floats
    lows: Floats  # What Float64 lost of huge integers. Empty if it lost nothing.
    weights: Floats  # NaN where any of them is not finite.
    has_infinity: bool


def read_numbers(frame: pl.DataFrame, columns: list[Input], weights: Input | None, lineup: Lineup) -> Numbers:
    values = allocation.empty((len(columns), frame.height))
    lows = np.empty((0, 0))
    for i, column in enumerate(columns):
        high, low = _as_floats(frame.get_column(column.slot))
        lineup.arrange(high, values[i])
        if low is not None:
            lows = lows if len(lows) else np.zeros_like(values)
            lineup.arrange(low, lows[i])

    usable = (
        allocation.empty(frame.height) if weights is None else lineup.arrange(_read_weights(frame, weights))
    )
    checked = [*values] if weights is None else [usable, *values]

    def mark_missing(part: slice) -> int:
        if weights is None:
            usable[part] = 1.0
        return sum(kernels.mark_missing(column[part], usable[part]) for column in checked)

    return Numbers(values, lows, usable, any(in_slices(mark_missing, frame.height)))


def _read_weights(frame: pl.DataFrame, column: Input) -> Floats:
    weights = frame.get_column(column.slot).cast(pl.Float64)
    refuse_negative_weights(weights, column.label)
    return weights.to_numpy()


def _as_floats(series: pl.Series) -> tuple[Floats, Floats | None]:
    """The nearest floats, and if those are not exact integers, what they lack."""
    words = series.to_physical() if series.dtype.is_temporal() else series
    nearest = (words if words.dtype == pl.Float64 else words.cast(pl.Float64)).to_numpy()
    if not words.dtype.is_integer() or not _largest_size(nearest) >= EXACT_INTEGERS:
        return nearest, None
    # As expressions, since a Series of 128-bit integers does no arithmetic with a Python integer.
    halves = pl.select(upper=pl.lit(words) // _SPLIT, lower=pl.lit(words) % _SPLIT).cast(pl.Float64)
    low = (halves["upper"].to_numpy() * _SPLIT - nearest) + halves["lower"].to_numpy()
    low[np.isnan(low)] = 0.0
    return nearest, low if low.any() else None


def _largest_size(values: Floats) -> float:
    return float(max(np.fmax.reduce(values, initial=0.0), -np.fmin.reduce(values, initial=0.0)))


def relative_noise(dtype: pl.DataType) -> float:
    """The rounding error that a column came with, as a share of its values.

    Only the dtype may decide, or a later row could change an earlier fit. Float16 counts as exact, since
    its rounding would hide the steps between years.
    """
    if dtype.is_integer() or dtype.is_temporal():
        return 0.0
    return FLOAT64_NOISE if dtype == pl.Float16 else noise_of(dtype)


def shrink_time(numbers: Numbers, i: int) -> float:
    """Divide a time by about its range, so that Float64 holds its powers. Returns the divisor.

    That is a power of two, which changes no digit of any result.
    """
    times = numbers.values[i]
    is_finite = np.isfinite(times)
    extent = times.max(initial=-np.inf, where=is_finite) / 2 - times.min(initial=np.inf, where=is_finite) / 2
    divisor = 2.0 ** (math.frexp(extent)[1] - 1) if extent > 0 else 1.0
    times /= divisor
    if len(numbers.lows):
        numbers.lows[i] /= divisor
    return divisor


def read_levels(coder: Coder, keys: list[Input], lineup: Lineup) -> tuple[Ints, int]:
    """The level at each position, and the most that any series has. Each series numbers its own."""
    size, codes = coder.rough_codes(tuple(key.slot for key in keys))
    for key in keys:
        series = coder.frame.get_column(key.slot)
        if series.null_count() or series.dtype.is_float():
            codes = np.where(is_known(series).to_numpy(), codes, MISSING)
    levels = lineup.arrange(codes)
    return levels, kernels.number_levels(lineup.starts, levels, np.full(size, -1), np.empty(size, np.int64))


def is_known(series: pl.Series) -> pl.Series:
    """A float key or time is missing unless it is finite."""
    return series.is_finite().fill_null(False) if series.dtype.is_float() else series.is_not_null()
