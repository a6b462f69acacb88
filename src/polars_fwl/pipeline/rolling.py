"""Fit a plan over rolling windows of a frame in memory."""

import numpy as np
import polars as pl

from polars_fwl.design.encoder import Encoder, Value
from polars_fwl.design.problems import problem_of
from polars_fwl.errors import ArgumentError, warn
from polars_fwl.estimation.residuals import INFINITIES, OUT_OF_RANGE
from polars_fwl.estimation.windows import Lineup, RollingFit, fit_windows, pack
from polars_fwl.kernels.jit import Flags, Floats, Ints
from polars_fwl.sources.memory import MemoryReader
from polars_fwl.spec.inputs import Input, require_time
from polars_fwl.spec.spans import Span
from polars_fwl.spec.times import DAY, Duration, tick

_LOWEST = -(2**63)


def roll_frame(reader: MemoryReader, span: Span, terms: list[str], time: Input | None) -> pl.DataFrame:
    """One row of results for each row. Windows follow `time`, and then the order of the rows."""
    frame, plan = reader.frame, reader.plan
    min_samples = span.rows_needed(len(terms))
    clock = None if time is None else Clock(frame[require_time(time).slot], span)
    survey = reader.rough_survey()
    encoder = Encoder(plan, survey, [*(Value(x.number) for x in plan.regressors), Value.of(plan.outcomes[0])])
    rows, has_infinity = pack(reader.source(encoder).blocks, len(encoder.values))

    assert reader.codes is not None
    groups, n_groups = reader.codes[0], survey.keys[plan.group_slots].size
    if clock and clock.missing is not None:
        # A row without a time has no place in any window, so such rows form a group of their own.
        groups, n_groups = np.where(clock.missing, n_groups, groups if len(groups) else 0), n_groups + 1
        rows[clock.missing, 0] = np.nan
    ranks = [clock.times] if clock else []
    lineup = Lineup.of(groups, n_groups, frame.height, ranks)
    if clock and not span.rows:
        bounds = lineup.since(clock.times, clock.cutoffs)
    else:
        bounds = lineup.last_rows(span.rows or frame.height)

    noise = problem_of(encoder, 1).noise.relative
    fit = fit_windows(rows, lineup, bounds, plan.intercept, min_samples, noise, encoder.origins())
    has_infinity |= bool(clock and clock.has_infinity)
    if notices := [INFINITIES] * has_infinity + [OUT_OF_RANGE] * (not fit.in_range):
        warn(" ".join(notices))
    return _as_frame(fit, terms)


class Clock:
    """A time column as integers in the same order, and the time at which each row's window opens."""

    def __init__(self, time: pl.Series, span: Span) -> None:
        self.has_infinity = time.dtype.is_float() and time.is_infinite().any()
        known = time.is_finite().fill_null(False) if time.dtype.is_float() else time.is_not_null()
        self.missing: Flags | None = None if known.all() else ~known.to_numpy()
        if span.length:
            _check_length(time, span.length)
        words = time.to_physical()
        if words.dtype.is_integer():
            words = words.cast(pl.Int64, strict=False)
        if words.dtype != pl.Int64 or words.null_count() > time.null_count():
            if span.length and time.dtype != pl.Null:
                raise ArgumentError(
                    f"{time.name!r} is beyond the range of Int64. Subtract an origin from it."
                )
            words = time.cast(pl.Int64) if time.dtype == pl.Null else time.rank("dense").cast(pl.Int64)
        self.times: Ints = words.fill_null(strategy="min").fill_null(0).to_numpy()
        self.cutoffs = self._cutoffs(time, span.length) if span.length and known.any() else None

    def _cutoffs(self, time: pl.Series, length: Duration | int) -> Ints | None:
        """None if every window reaches back to the start, where the arithmetic could overflow."""
        extent = int(self.times.max()) - int(self.times.min())
        if isinstance(length, Duration):
            unit = tick(time.dtype)
            if length.length > extent * unit + 7 * DAY + length.length // 1_000:
                return None
            if length.months or (length.days and getattr(time.dtype, "time_zone", None)):
                # Whole ticks, rounded up: `(t - length, t]` then holds the same times.
                rest = -(-length.nanoseconds // unit)
                opened = time.dt.offset_by(f"-{length.months}mo{length.days}d").to_physical()
                return np.asarray(opened.cast(pl.Int64).fill_null(strategy="min").to_numpy() - rest)
            length = -(-length.length // unit)
        if length > extent:
            return None
        return np.maximum(self.times, _LOWEST + length) - length


def _check_length(time: pl.Series, length: Duration | int) -> None:
    dtype = time.dtype
    if isinstance(length, int):
        suits, remedy = dtype.is_integer(), 'Steps such as "12i" need an integer time.'
    elif length.months:
        suits, remedy = dtype in (pl.Date, pl.Datetime), "Months and years need a Date or Datetime."
    else:
        suits, remedy = dtype.is_temporal(), 'Convert it to a date, or count integer steps, as in "12i".'
    if not suits and dtype != pl.Null:
        raise ArgumentError(f"{time.name!r} is {dtype}, which does not suit this window. {remedy}")


def _as_frame(fit: RollingFit, terms: list[str]) -> pl.DataFrame:
    def numbers(name: str, values: Floats) -> pl.Series:
        return pl.Series(name, values, nan_to_null=True)

    def by_term(name: str, values: Floats) -> pl.Series:
        return pl.DataFrame(
            dict(zip(terms, map(numbers, terms, values[-len(terms) :]), strict=True))
        ).to_struct(name)

    return pl.DataFrame(
        [
            by_term("estimate", fit.estimates),
            by_term("std_error", fit.std_errors),
            numbers("residual", fit.residuals),
            numbers("r_squared", fit.r_squared),
            pl.Series("n_obs", fit.counts),
        ]
    )
