"""Seasons, phases and periods of a time column, as Polars expressions."""

import math
import re
from collections.abc import Callable
from dataclasses import dataclass
from datetime import timedelta

import polars as pl

from polars_fwl.errors import ArgumentError

DAY = 86_400 * 10**9
_NANOSECONDS = {"ns": 1, "us": 10**3, "ms": 10**6, "s": 10**9, "m": 60 * 10**9, "h": 3_600 * 10**9}
_DAYS, _MONTHS = {"d": 1, "w": 7}, {"mo": 1, "q": 3, "y": 12}
_PART = r"(\d+)(ns|us|ms|mo|[smhdwqy])"

SEASONS: dict[str, Callable[[pl.Expr], pl.Expr]] = {
    "month_of_year": lambda time: time.dt.month(),
    "quarter_of_year": lambda time: time.dt.quarter(),
    "week_of_year": lambda time: time.dt.week(),
    "day_of_month": lambda time: time.dt.day(),
    "day_of_week": lambda time: time.dt.weekday(),
    "hour_of_day": lambda time: time.dt.hour(),
}


@dataclass(frozen=True)
class Duration:
    """As in Polars, months and days follow the calendar, and the rest is elapsed time."""

    months: int = 0
    days: int = 0
    nanoseconds: int = 0

    @classmethod
    def parse(cls, value: str | timedelta, argument: str) -> "Duration":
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
    suitable = (pl.Datetime, pl.Time) if season == "hour_of_day" else (pl.Date, pl.Datetime)
    if dtype not in suitable:
        raise ArgumentError(
            f"The season {season!r} needs a {suitable[0]} or {suitable[1]} column, but {name!r} is {dtype}. "
            "Convert it, or give an integer period over an integer time."
        )
    return SEASONS[season](time.cast(dtype) if getattr(dtype, "time_zone", None) else time)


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
        # A time that rounding put just before its step still belongs to it.
        slack = 1e-2 if dtype == pl.Float32 else 1e-6
        return (time.cast(pl.Float64) / length + slack).floor().cast(pl.Int64, strict=False)
    if length.months and not length.days and not length.nanoseconds and dtype in (pl.Date, pl.Datetime):
        return (time.dt.year().cast(pl.Int64) * 12 + time.dt.month() - 1) // length.months
    if length.months or length.length % tick(dtype):
        raise ArgumentError(
            f"{name!r} is {dtype}, which cannot be counted in steps of {every!r}. Use a simpler step."
        )
    ticks = (time if length.nanoseconds else _on_the_clock(time, dtype)).to_physical().cast(pl.Int64)
    monday = 3 * DAY // tick(dtype) if length.length % (7 * DAY) == 0 and dtype != pl.Duration else 0
    return (ticks + monday) // (length.length // tick(dtype))
