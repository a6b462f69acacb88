"""The periods since treatment began, as a column of whole numbers."""

from datetime import date, timedelta
from decimal import Decimal
from typing import Any

import polars as pl

from polars_fwl.errors import ArgumentError
from polars_fwl.spec import times
from polars_fwl.spec.inputs import Input, Inputs, require_time
from polars_fwl.spec.terms import EventTime

NEVER_TREATED = 2**62  # The level of a unit with no start. It never gets a dummy.


def bind_event_time(term: EventTime, inputs: Inputs) -> Input:
    time, start = (require_time(inputs.one(getattr(term, role), role)) for role in ("time", "start"))
    periods = _periods_between(start, time, term, inputs)
    if term.window:
        periods = periods.clip(*term.window)
    is_dated = _is_known(inputs.given(time), time.dtype)
    levels = pl.when(is_dated).then(
        pl.when(_is_treated(start, inputs)).then(periods).otherwise(NEVER_TREATED)
    )
    identity = f"event_time({time.identity}, {start.identity}, {term.every})"
    return inputs.derive(levels, inputs.label("event_time", identity), pl.Int64(), identity=identity)


def known_if_never_treated(part: Input, term: EventTime, inputs: Inputs) -> Input:
    """Another part of an interaction with event time, such as the cohort or the dose.

    A unit that is never treated often has none, and needs none, since its dummies are all zero. It is
    given a value that sorts last, so that it stays in the sample and is no other level's reference.
    """
    filler, given = _last_value(part.dtype), inputs.given(part)
    if filler is None:
        return part
    is_needed = _is_treated(inputs.one(term.start, "start"), inputs)
    filled = pl.when(is_needed | _is_known(given, part.dtype)).then(given).otherwise(filler)
    return inputs.derive(filled, part.label, part.dtype, part.name, part.identity)


def _is_known(values: pl.Expr, dtype: pl.DataType) -> pl.Expr:
    """NaN and infinity are how other tools write that there is no start."""
    return values.is_finite().fill_null(False) if dtype.is_float() else values.is_not_null()


def _is_treated(start: Input, inputs: Inputs) -> pl.Expr:
    return _is_known(inputs.given(start), start.dtype)


def _periods_between(start: Input, time: Input, term: EventTime, inputs: Inputs) -> pl.Expr:
    if start.dtype == pl.Null:
        return pl.lit(None, pl.Int64)
    if _kind(start.dtype) != _kind(time.dtype):
        raise ArgumentError(
            f"event_time needs the same kind of time in both columns, but {time.label!r} is {time.dtype} "
            f"and {start.label!r} is {start.dtype}. Convert one of them."
        )
    if time.dtype.is_numeric():
        elapsed = inputs.given(time) - inputs.given(start)
        if pl.UInt64 in (time.dtype, start.dtype):
            elapsed = inputs.given(time).cast(pl.Int64) - inputs.given(start).cast(pl.Int64)
        dtype = next((c.dtype for c in (time, start) if not c.dtype.is_integer()), pl.Int64())
        return times.step_of(elapsed, time.label, dtype, 1 if term.every is None else term.every)
    if term.every is None:
        raise ArgumentError(
            f"{time.label!r} is {time.dtype}, so event_time needs a period's length, such as every='1mo'."
        )
    now, then = (times.step_of(inputs.given(c), c.label, c.dtype, term.every) for c in (time, start))
    return now - then


def _kind(dtype: pl.DataType) -> Any:
    """Times of one kind count their periods from the same origin."""
    if dtype in (pl.Date, pl.Datetime):
        return "calendar", getattr(dtype, "time_zone", None)
    return dtype.base_type() if dtype.is_temporal() else "number"


def _last_value(dtype: pl.DataType) -> pl.Expr | None:
    if dtype.is_integer():
        return pl.lit(pl.select(dtype.max()).item(), dtype)  # type: ignore[attr-defined]
    if dtype.is_float():
        return pl.lit(65_504.0 if dtype == pl.Float16 else 1e19, dtype)  # About the largest integer.
    if isinstance(dtype, pl.Decimal):
        nines = "9" * (dtype.precision or 38)
        return pl.lit(Decimal(f"{nines}e-{dtype.scale}"), dtype)
    if dtype == pl.Duration:
        return pl.lit(timedelta(days=100_000)).cast(dtype)  # Within the reach of nanoseconds.
    if dtype in (pl.Date, pl.Datetime):
        return pl.lit(date(2262, 1, 1)).cast(dtype)  # The last year that nanoseconds reach.
    if isinstance(dtype, pl.Enum):
        return pl.lit(dtype.categories[-1], dtype) if len(dtype.categories) else None
    if dtype.base_type() in (pl.String, pl.Categorical):
        return pl.lit("\U0010ffff", dtype)
    return pl.lit(True) if dtype == pl.Boolean else None
