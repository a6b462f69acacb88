"""Seasons, phases and periods of a time column, as Polars expressions."""

import math
import re
from collections.abc import Callable
from dataclasses import dataclass
from datetime import timedelta
from typing import NamedTuple

import polars as pl

from polars_fwl.errors import ArgumentError

DAY = 86_400 * 10**9
_NANOSECONDS = {"ns": 1, "us": 10**3, "ms": 10**6, "s": 10**9, "m": 60 * 10**9, "h": 3_600 * 10**9}
_DAYS, _MONTHS = {"d": 1, "w": 7}, {"mo": 1, "q": 3, "y": 12}
_PART = r"(\d+)(ns|us|ms|mo|[smhdwqy])"
# A time that rounding put before its step, by at most this share of a step, still belongs to it.
_STEP_SLACK = 1e-6
_STEP_SLACK_IN_FLOAT32 = 1e-2


class Cycle(NamedTuple):
    """A named season."""

    level_of: Callable[[pl.Expr], pl.Expr]
    levels: range
    dtypes: tuple[type[pl.DataType], ...] = (pl.Date, pl.Datetime)


def _hour_of_week(time: pl.Expr) -> pl.Expr:
    """From 0, at midnight on Monday."""
    return (time.dt.weekday().cast(pl.Int16) - 1) * 24 + time.dt.hour()


def _day_of_year(time: pl.Expr) -> pl.Expr:
    """Counted as in a leap year, so that a date always has the same level: 1 March is day 61."""
    skips_leap_day = ~time.dt.is_leap_year() & (time.dt.month() > 2)
    return time.dt.ordinal_day() + skips_leap_day.cast(pl.Int16)


SEASONS = {
    "month_of_year": Cycle(lambda time: time.dt.month(), range(1, 13)),
    "quarter_of_year": Cycle(lambda time: time.dt.quarter(), range(1, 5)),
    "week_of_year": Cycle(lambda time: time.dt.week(), range(1, 54)),
    "day_of_year": Cycle(_day_of_year, range(1, 367)),
    "day_of_month": Cycle(lambda time: time.dt.day(), range(1, 32)),
    "day_of_week": Cycle(lambda time: time.dt.weekday(), range(1, 8)),
    "hour_of_week": Cycle(_hour_of_week, range(168), (pl.Datetime,)),
    "hour_of_day": Cycle(lambda time: time.dt.hour(), range(24), (pl.Datetime, pl.Time)),
}


@dataclass(frozen=True)
class Duration:
    """As in Polars, months and days follow the calendar, and the rest is elapsed time."""

    months: int = 0
    days: int = 0
    nanoseconds: int = 0

    @classmethod
    def parse(cls, value: str | timedelta, argument: str) -> Duration:
        duration = cls()
        if isinstance(value, timedelta) and value > timedelta(0):
            duration = cls(0, value.days, value.seconds * 10**9 + value.microseconds * 1_000)
        elif isinstance(value, str) and re.fullmatch(f"(?:{_PART})+", value):
            parts = re.findall(_PART, value)
            duration = cls(
                *(sum(int(n) * units.get(u, 0) for n, u in parts) for units in (_MONTHS, _DAYS, _NANOSECONDS))
            )
        if duration == cls():
            raise ArgumentError(
                f'{argument} must be a positive duration such as "7d" or "1y", not {value!r}.'
            )
        return duration

    @property
    def length(self) -> int:
        """In nanoseconds, with a year of 365.25 days."""
        return self.months * (DAY * 1461 // 48) + self.days * DAY + self.nanoseconds


def tick(dtype: pl.DataType) -> int:
    """The nanoseconds in one physical unit of a temporal dtype."""
    return DAY if dtype == pl.Date else _NANOSECONDS[getattr(dtype, "time_unit", "ns")]


def ticks_per_day(dtype: pl.DataType) -> int:
    return DAY // tick(dtype)


def _on_the_clock(time: pl.Expr, dtype: pl.DataType) -> pl.Expr:
    return time.dt.replace_time_zone(None) if getattr(dtype, "time_zone", None) else time


def _as_length(
    value: float | str | timedelta, argument: str, name: str, dtype: pl.DataType
) -> Duration | float:
    """A duration for a temporal column, or a number for a numeric one."""
    if dtype.is_temporal() != isinstance(value, str | timedelta):
        wanted = 'a duration such as "7d"' if dtype.is_temporal() else "a number"
        raise ArgumentError(f"{name!r} is {dtype}, so {argument} must be {wanted}, not {value!r}.")
    return Duration.parse(value, argument) if isinstance(value, str | timedelta) else value


def season_of(time: pl.Expr, name: str, dtype: pl.DataType, season: str | int) -> pl.Expr:
    if isinstance(season, int):
        if not dtype.is_integer():
            remedy = 'Name a calendar season, such as "month_of_year".' if dtype.is_temporal() else "Cast it."
            raise ArgumentError(
                f"A season of {season} periods needs an integer time, but {name!r} is {dtype}. {remedy}"
            )
        return time % season
    cycle = SEASONS[season]
    if dtype not in cycle.dtypes:
        suitable = " or ".join(map(str, cycle.dtypes))
        raise ArgumentError(
            f"The season {season!r} needs a {suitable} column, but {name!r} is {dtype}. "
            "Convert it, or give an integer period over an integer time."
        )
    return cycle.level_of(time.cast(dtype) if getattr(dtype, "time_zone", None) else time)


def angle(time: pl.Expr, name: str, dtype: pl.DataType, period: float | str | timedelta) -> pl.Expr:
    """The position within the period, in radians. Whole periods go first, exactly where possible."""
    length = _as_length(period, "period", name, dtype)
    if isinstance(length, Duration):
        # The cast keeps the unit when a fit is applied to times of another dtype.
        dtype = pl.Datetime("us") if dtype == pl.Date else dtype
        time = (
            time.cast(dtype) if length.nanoseconds else _on_the_clock(time.cast(dtype), dtype)
        ).to_physical()
        whole, rest = divmod(length.length, tick(dtype))
        length = length.length / tick(dtype) if rest else whole
    exact = not dtype.is_float() and not dtype.is_decimal() and length == int(length)
    phase = (time % int(length)).cast(pl.Float64) if exact else time.cast(pl.Float64) % length
    return phase * (2 * math.pi / length)


def step_of(time: pl.Expr, name: str, dtype: pl.DataType, every: float | str | timedelta) -> pl.Expr:
    """The number of the step that each time falls in."""
    length = _as_length(every, "every", name, dtype)
    if not isinstance(length, Duration):
        if dtype.is_integer() and length == int(length):
            return (time // int(length)).cast(pl.Int64, wrap_numerical=True)
        slack = _STEP_SLACK_IN_FLOAT32 if dtype == pl.Float32 else _STEP_SLACK
        return (time.cast(pl.Float64) / length + slack).floor().cast(pl.Int64, strict=False)
    if length.months and not length.days and not length.nanoseconds and dtype in (pl.Date, pl.Datetime):
        return calendar_month(time) // length.months
    if length.months or length.length % tick(dtype):
        raise ArgumentError(
            f"{name!r} is {dtype}, which cannot be counted in steps of {every!r}. Use a simpler step."
        )
    ticks = (time if length.nanoseconds else _on_the_clock(time, dtype)).to_physical().cast(pl.Int64)
    monday = 3 * DAY // tick(dtype) if length.length % (7 * DAY) == 0 and dtype != pl.Duration else 0
    return (ticks + monday) // (length.length // tick(dtype))


def calendar_month(time: pl.Expr) -> pl.Expr:
    """The months since the year 0."""
    return time.dt.year().cast(pl.Int64) * 12 + time.dt.month() - 1
