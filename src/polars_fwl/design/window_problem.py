"""State a plan as a regression on each row's window."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import polars as pl

from polars_fwl.design.problems import WAVE_NOISE
from polars_fwl.design.timeline import Timeline
from polars_fwl.design.window_columns import Column, WindowColumns
from polars_fwl.design.window_numbers import Numbers, read_numbers, relative_noise, shrink_time
from polars_fwl.estimation.windows import WindowProblem
from polars_fwl.kernels.jit import Floats, Ints
from polars_fwl.kernels.window_moments import MAX_HALF_LIVES
from polars_fwl.kernels.window_rows import EVERY_ROW, MISSING, ONE, ZERO, LinedUpRows
from polars_fwl.spec.inputs import Input
from polars_fwl.spec.plan import Plan


@dataclass(frozen=True)
class WindowDesign:
    problem: WindowProblem  # For the plan's first outcome. The others follow it among the numbers.
    times: dict[Input, int]  # The number that each trend's powers are of.
    divisors: dict[Input, float]  # What each of those was divided by.
    has_infinity: bool


def design_windows(frame: pl.DataFrame, plan: Plan, found: WindowColumns, timeline: Timeline) -> WindowDesign:
    """All the outcomes share one sample."""
    columns = found.columns
    plain = list(dict.fromkeys(c.number.input for c in columns if c.number and not c.power))
    trends = list(dict.fromkeys(c.number.input for c in columns if c.number and c.power))
    numbers = read_numbers(frame, [*plain, *plan.outcomes, *trends], plan.weights, timeline.lineup)
    times = {time: len(plain) + len(plan.outcomes) + i for i, time in enumerate(trends)}
    divisors = {time: shrink_time(numbers, i) for time, i in times.items()}
    _mark_missing(numbers, found, timeline)

    def number_of(column: Column) -> int:
        if column.number is None:
            return ONE
        return ZERO if column.power else plain.index(column.number.input)

    table = [(number_of(column), column.key, column.level) for column in columns]
    shifts = [
        (*step, times[trend.input]) for step in found.sweeps() if (trend := columns[step.column].number)
    ]
    rows = LinedUpRows(
        numbers=numbers.values,
        numbers_low=numbers.lows,
        keys=np.array(found.keys, np.int64).reshape(len(found.keys), frame.height),
        columns=_as_matrix([*table, (len(plain), EVERY_ROW, 0)]),
        shifts=_as_matrix(shifts),
        weights=numbers.weights,
        levels=np.empty(0, np.int64) if found.absorbed is None else found.absorbed,
        ticks=timeline.ticks,
        half_lives_per_tick=timeline.half_lives_per_tick,
        decay_per_tick=2.0 ** -min(timeline.half_lives_per_tick, MAX_HALF_LIVES),
    )
    noises = [relative_noise(column.dtype) for column in plain]
    problem = WindowProblem(
        rows=rows,
        lineup=timeline.lineup,
        windows=timeline.windows,
        intercept=plan.intercept,
        n_levels=found.n_absorbed,
        factors=_as_matrix(found.factors),
        relative_noise=np.array([noises[number] if number >= 0 else 0.0 for number, _, _ in table]),
        noise_floor=_noise_floors(columns),
    )
    return WindowDesign(problem, times, divisors, numbers.has_infinity or timeline.has_infinity)


def _mark_missing(numbers: Numbers, found: WindowColumns, timeline: Timeline) -> None:
    for levels in [*found.keys, found.absorbed]:
        if levels is not None:
            numbers.weights[levels == MISSING] = np.nan
    numbers.weights[timeline.n_timed :] = np.nan


def _noise_floors(columns: list[Column]) -> Floats:
    return np.array([WAVE_NOISE if column.number and column.number.is_wave else 0.0 for column in columns])


def _as_matrix(entries: Sequence[tuple[int, ...]]) -> Ints:
    return np.array(entries, np.int64) if entries else np.empty((0, 0), np.int64)
