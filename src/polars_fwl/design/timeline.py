"""Order a frame's rows in time, and turn a span into each row's window."""

from dataclasses import dataclass

import numpy as np
import polars as pl

from polars_fwl.design.keys import Coder
from polars_fwl.design.window_numbers import is_known
from polars_fwl.errors import DataError
from polars_fwl.estimation.lineup import (
    Lineup,
    Windows,
    find_stops,
    firsts_by_age,
    last_rows,
    monthly_positions,
)
from polars_fwl.kernels.jit import Ints
from polars_fwl.runtime.index import build_index, rows_of
from polars_fwl.spec.inputs import Input
from polars_fwl.spec.plan import Slots
from polars_fwl.spec.spans import Length, Span
from polars_fwl.spec.times import DAY, Duration, calendar_month, tick

MAX_AGE = 2**64 - 1  # In ticks. No two times are further apart.
# In nanoseconds. Polars' calendar ends some 260,000 years from now, and must hold a time less a window.
CALENDAR_REACH = 100_000 * 365 * DAY
FEW_SERIES = 4


@dataclass(frozen=True)
class Timeline:
    lineup: Lineup
    windows: Windows
    n_timed: int  # The positions from here on have no time. They are in no window, and get no result.
    has_infinity: bool
    ticks: Ints  # The time at each position, if ages are times.
    half_lives_per_tick: float


def build_timeline(coder: Coder, groups: Slots, time: Input | None, span: Span) -> Timeline:
    """Each group is a series."""
    n_rows = coder.frame.height
    n_series, series = coder.rough_codes(groups)
    no_ticks = np.empty(0, np.int64)
    half_lives_per_row = 1 / span.half_life_rows if span.half_life_rows else 0.0
    if time is None:
        lineup = Lineup.by_series(series, n_series, n_rows)
        windows = last_rows(lineup, find_stops(lineup, None, span.holds_own_row), span.rows)
        return Timeline(lineup, windows, n_rows, False, no_ticks, half_lives_per_row)

    span.check_time(time)
    given = coder.frame.get_column(time.slot).alias("time")  # Polars may read its own name as a pattern.
    given = given.cast(pl.Int64) if given.dtype == pl.Null else given
    has_time = is_known(given)
    n_timed = int(has_time.sum())
    if n_timed < n_rows:  # The others form one more series.
        series = np.where(has_time.to_numpy(), series if len(series) else 0, n_series)
        n_series += 1
    is_measured = span.length is not None or span.half_life is not None
    lineup, times = Lineup.by_time(series, n_series, _as_integers(given, time.label, series, is_measured))
    windows = _find_windows(lineup, times, given.dtype, span)
    has_infinity = n_timed < n_rows and given.dtype.is_float() and given.is_infinite().any()
    if span.half_life is None:
        return Timeline(lineup, windows, n_timed, has_infinity, no_ticks, half_lives_per_row)
    length, unit = _in_units(span.half_life, given.dtype)
    return Timeline(lineup, windows, n_timed, has_infinity, times, unit / length)


def _find_windows(lineup: Lineup, times: Ints, dtype: pl.DataType, span: Span) -> Windows:
    takes_ties_in_turn = span.holds_own_row and span.rows is not None
    stops = find_stops(lineup, None if takes_ties_in_turn else times, span.holds_own_row)
    if span.length is None:
        return last_rows(lineup, stops, span.rows)
    firsts = _find_firsts(lineup, times, dtype, span.length, span.holds_own_row)
    return Windows(firsts, stops, int((stops - firsts).max()))


def _as_integers(time: pl.Series, label: str, series: Ints, is_measured: bool) -> Ints:
    """Int64s in the order of the times, and if `is_measured`, as far apart within each series."""
    words = time.to_physical()
    if words.dtype.is_float():
        # The bits of a positive float are in its order, and those of a negative one in the reverse.
        bits = (words.cast(pl.Float64).to_numpy() + 0.0).view(np.int64)
        return np.where(np.isfinite(bits.view(np.float64)), np.where(bits < 0, bits ^ (2**63 - 1), bits), 0)
    narrow = words.cast(pl.Int64, strict=False)
    if narrow.null_count() > words.null_count() and not is_measured:
        narrow = words.rank("dense").cast(pl.Int64)
    elif narrow.null_count() > words.null_count():
        group = pl.lit(pl.Series(series if len(series) else np.zeros(len(words))))
        since_first = pl.col("time") - pl.col("time").min().over(group)
        narrow = words.to_frame("time").select(since_first.cast(pl.Int64, strict=False)).to_series()
        if narrow.null_count() > words.null_count():
            raise DataError(
                f"The times of a series in {label!r} are further apart than Int64 holds. "
                "Count them in coarser steps."
            )
    return narrow.fill_null(0).to_numpy()


def _in_units(length: Length, dtype: pl.DataType) -> tuple[int, int]:
    """A length of time and a tick of the dtype, in the same unit."""
    return (length.length, tick(dtype)) if isinstance(length, Duration) else (length, 1)


def _follows_calendar(length: Duration, dtype: pl.DataType) -> bool:
    """Whether a window's length in ticks depends on where it lies."""
    if not dtype.is_temporal() or length.length > CALENDAR_REACH:
        return False
    return bool(length.months or (length.days and getattr(dtype, "time_zone", None)))


def _find_firsts(lineup: Lineup, times: Ints, dtype: pl.DataType, length: Length, is_open: bool) -> Ints:
    """A window that holds its own row `is_open` at its start: it leaves out the rows just that old."""
    if not isinstance(length, Duration) or not _follows_calendar(length, dtype):
        total, unit = _in_units(length, dtype)
        oldest = np.full(len(times), min((total - is_open) // unit, MAX_AGE), np.uint64)
        return firsts_by_age(lineup, times, oldest.view(np.int64))

    distinct, places = _without_repeats(times, lineup)
    calendar = _on_calendar(distinct, dtype)
    is_monthly = np.zeros(len(times), bool)
    firsts = np.zeros_like(times)
    if not (length.days or length.nanoseconds):
        months = pl.select(calendar_month(pl.lit(calendar))).to_series().to_numpy()[places]
        # Only a window that holds its own row may depend on how later rows are spaced.
        is_monthly = monthly_positions(lineup, times, months, sees_ahead=is_open)
        if is_monthly.any():
            firsts = firsts_by_age(lineup, months, np.full(len(times), length.months - is_open))
    if not is_monthly.all():
        by_time = firsts_by_age(lineup, times, _oldest_ages(calendar, dtype, length, is_open)[places])
        firsts = np.where(is_monthly, firsts, by_time)
    return firsts


def _without_repeats(times: Ints, lineup: Lineup) -> tuple[Ints, Ints | slice]:
    """Fewer times, and each position's place among them. The calendar is slow, and panels repeat times."""
    if len(lineup.starts) > FEW_SERIES:
        index, codes = build_index(times)
        if index.size < len(times):
            return times[rows_of(codes, index.size)], codes
    return times, slice(None)


def _on_calendar(times: Ints, dtype: pl.DataType) -> pl.Series:
    """The times in a unit so coarse that going back by a window cannot overflow."""
    coarse = dtype if dtype == pl.Date else pl.Datetime("ms", getattr(dtype, "time_zone", None))
    reach = CALENDAR_REACH // tick(coarse)
    return pl.Series(np.clip(times // (tick(coarse) // tick(dtype)), -reach, reach)).cast(coarse)


def _oldest_ages(calendar: pl.Series, dtype: pl.DataType, length: Duration, is_open: bool) -> Ints:
    """The greatest age in the window of each time, in ticks of the dtype, as unsigned bits."""
    opened = calendar.dt.offset_by(f"-{length.months}mo{length.days}d")
    whole = (calendar.to_physical() - opened.to_physical()).to_numpy().astype(np.uint64)
    scale = tick(calendar.dtype) // tick(dtype)
    rest = min(length.nanoseconds // tick(dtype), MAX_AGE - scale)
    ages = np.minimum(whole, (MAX_AGE - rest) // scale) * np.uint64(scale) + np.uint64(rest)
    if is_open and length.nanoseconds % tick(dtype) == 0:
        ages -= np.uint64(1)
    return np.asarray(ages.view(np.int64))
