"""The terms that `x` and `absorb` take beside names and expressions."""

import math
import numbers
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from datetime import timedelta
from typing import Any

from polars_fwl.errors import ArgumentError, LimitError
from polars_fwl.spec import arguments
from polars_fwl.spec.arguments import Column, Columns
from polars_fwl.spec.times import SEASONS, Duration

INTERCEPT = "(Intercept)"
MAX_COLUMNS = 2_000  # Of x, with its factors expanded.
MAX_DEGREE = 50
MAX_ORDER = 200
type Seasons = str | int | Sequence[str | int]


@dataclass(frozen=True, eq=False)
class Factor:
    column: Column
    ref: tuple[Any, ...] = ()  # The levels that get no dummy. If none is given, the model decides.


@dataclass(frozen=True, eq=False)
class EventTime:
    time: Column
    start: Column
    ref: tuple[int, ...]
    window: tuple[int, int] | None
    every: float | str | timedelta | None


@dataclass(frozen=True, eq=False)
class Interaction:
    parts: tuple[Column | Factor | EventTime, ...]


@dataclass(frozen=True, eq=False)
class Trend:
    time: Column
    per: tuple[Column, ...]
    degree: int


@dataclass(frozen=True, eq=False)
class Season:
    time: Column
    per: tuple[Column, ...]
    cycles: tuple[str | int, ...]


@dataclass(frozen=True, eq=False)
class Fourier:
    time: Column
    per: tuple[Column, ...]
    period: float | str | timedelta
    order: int


type Term = Column | Factor | EventTime | Interaction | Trend | Season | Fourier
type Terms = Term | Iterable[Term]


def factor(column: Column, ref: Any = None) -> Factor:
    """Dummies for the levels of a column of any dtype, named `column[level]`.

    Args:
        column: A name or an expression.
        ref: The level, or a list of levels, that never gets a dummy. By default the first in sort
            or Enum order goes, wherever the rest of the model would make its dummy redundant.
    """
    levels = () if ref is None else tuple(ref) if isinstance(ref, list | tuple | range) else (ref,)
    if ref is not None and not levels:
        raise ArgumentError("ref is empty. Name at least one level, or leave it out.")
    return Factor(arguments.column(column, "factor"), levels)


def event_time(
    time: Column,
    start: Column,
    *,
    ref: int | Sequence[int] = -1,
    window: tuple[int, int] | None = None,
    every: float | str | timedelta | None = None,
) -> EventTime:
    """Dummies `event_time[k]` for the periods since treatment began, `k = time - start`.

    A unit whose `start` is null is never treated. It stays in the sample, with all dummies zero.

    Args:
        time: A number, Date, Datetime or Duration.
        start: The first treated period of the row's unit, as the same kind of time.
        ref: The period, or a list of periods, that gets no dummy.
        window: The first and the last `k`. Periods beyond each end are pooled into that end.
        every: The length of a period: 1 by default on numbers, and required on temporal columns.
    """
    periods = tuple(_period(k, "ref") for k in arguments.listed(ref))
    if not periods:
        raise ArgumentError("ref is empty. Name at least one period to compare the others with, such as -1.")
    if window is not None:
        ends = [_period(k, "window") for k in arguments.listed(window)]
        if len(ends) != 2 or ends[0] >= ends[1]:
            raise ArgumentError(
                f"window must be a first and a later last period, as (-5, 5), not {window!r}."
            )
        window = ends[0], ends[1]
        if outside := [k for k in periods if not ends[0] <= k <= ends[1]]:
            raise ArgumentError(f"ref={outside[0]} lies outside window={window}. Widen it, or move the ref.")
    step = None if every is None else length(every, "every")
    return EventTime(arguments.column(time, "time"), arguments.column(start, "start"), periods, window, step)


def _period(value: Any, argument: str) -> int:
    if isinstance(value, bool) or not isinstance(value, numbers.Integral):
        raise ArgumentError(f"{argument} counts periods since the start in whole numbers, not {value!r}.")
    return int(value)


def interact(*parts: Column | Factor | EventTime | Interaction) -> Interaction:
    """In `absorb`, one effect for each combination of values. In `x`, products, with factors expanded.

    It is always one term: every column of a selector is a part of it.
    """
    flat = [part for item in arguments.listed(parts) for part in getattr(item, "parts", [item])]
    if len(flat) < 2:
        raise ArgumentError("interact needs at least two columns. Pass a single one on its own.")
    if any(isinstance(part, Trend | Season | Fourier) for part in flat):
        raise ArgumentError("To vary a trend, season or Fourier term by a column, use its per= argument.")
    return Interaction(
        tuple(p if isinstance(p, Factor | EventTime) else arguments.column(p, "interact") for p in flat)
    )


def trend(time: Column, degree: int = 1, per: Columns | None = None) -> Trend:
    """A polynomial in time, with its intercept.

    Args:
        time: A number, Date, Datetime or Duration. Slopes on temporal columns are per day. In `x`,
            the days count from each group's first time, which `glance()` gives as `trend_origin`.
        degree: The highest power, up to 50.
        per: Columns whose levels each get their own polynomial.
    """
    degree = arguments.whole_number(degree, "degree", 0)
    if degree > MAX_DEGREE:
        raise LimitError(
            f"A trend's degree is limited to {MAX_DEGREE}, not {degree}. Absorb time as an effect instead."
        )
    return Trend(arguments.column(time, "time"), arguments.columns(per, "per"), degree)


def season(time: Column, season: Seasons, per: Columns | None = None) -> Season:
    """Seasonal dummies.

    Args:
        time: A Date or Datetime for a named season, or an integer for a period.
        season: `"month_of_year"`, `"quarter_of_year"`, `"week_of_year"`, `"day_of_year"`,
            `"day_of_month"`, `"day_of_week"`, `"hour_of_week"`, `"hour_of_day"`, an integer period, or a
            list of these. Days of the year count as in a leap year, so 1 March is always day 61.
        per: Columns whose levels each get their own season.
    """
    cycles = tuple(
        arguments.choice(cycle, "season", SEASONS)
        if isinstance(cycle, str)
        else arguments.whole_number(cycle, "season", 2)
        for cycle in arguments.listed(season)
    )
    if not cycles:
        raise ArgumentError('season is empty. Give a name such as "month_of_year", or an integer period.')
    return Season(arguments.column(time, "time"), arguments.columns(per, "per"), cycles)


def fourier(time: Column, period: float | str | timedelta, order: int, per: Columns | None = None) -> Fourier:
    """Pairs of sines and cosines, with an intercept.

    Args:
        time: A number, Date, Datetime or Duration.
        period: A number for a numeric time, or else a duration such as `"1y"`, which is 365.25 days.
        order: The number of pairs, up to 200.
        per: Columns whose levels each get their own waves.
    """
    order = arguments.whole_number(order, "order", 1)
    if order > MAX_ORDER:
        raise LimitError(
            f"A Fourier term's order is limited to {MAX_ORDER}, not {order}. Use fwl.season instead."
        )
    return Fourier(
        arguments.column(time, "time"), arguments.columns(per, "per"), length(period, "period"), order
    )


def length(value: Any, argument: str) -> Any:
    """A positive number or duration."""
    if isinstance(value, str | timedelta):
        Duration.parse(value, argument)
    elif isinstance(value, bool) or not isinstance(value, numbers.Real) or not 0 < float(value) < math.inf:
        raise ArgumentError(f"{argument} must be a positive number or duration, not {value!r}.")
    return value


def terms(value: Any, argument: str) -> tuple[Term, ...]:
    built = Factor | EventTime | Interaction | Trend | Season | Fourier
    return tuple(
        t if isinstance(t, built) else arguments.column(t, argument) for t in arguments.listed(value)
    )


def with_inputs(term: Term, change: Callable[[Column], Column]) -> Term:
    """The same term over other columns."""
    match term:
        case Factor():
            return replace(term, column=change(term.column))
        case EventTime():
            return replace(term, time=change(term.time), start=change(term.start))
        case Interaction():
            return Interaction(tuple(with_inputs(part, change) for part in term.parts))  # type: ignore[misc]
        case Trend() | Season() | Fourier():
            return replace(term, time=change(term.time), per=tuple(map(change, term.per)))
    return change(term)
