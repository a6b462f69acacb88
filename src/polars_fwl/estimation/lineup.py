"""The rows of several series in time order, and the window of each."""

from dataclasses import dataclass

import numpy as np

from polars_fwl.kernels import allocation
from polars_fwl.kernels import window_bounds as kernels
from polars_fwl.kernels.jit import Flags, Floats, Ints
from polars_fwl.runtime.ordering import gather, lexical_order, sort_by_code


@dataclass(frozen=True)
class Lineup:
    """The rows, series after series. A position is a place in this order."""

    starts: Ints  # The first position of each series, and then the number of rows.
    order: Ints | None  # The row at each position. None if the rows are in order already.

    @classmethod
    def by_series(cls, series: Ints, n_series: int, n_rows: int) -> Lineup:
        """Each series in the order that its rows came in. No codes at all stand for one series."""
        if not len(series):
            return cls(np.array([0, n_rows]), None)
        return cls(*sort_by_code(series, 0, n_series))

    @classmethod
    def by_time(cls, series: Ints, n_series: int, times: Ints) -> tuple[Lineup, Ints]:
        """Each series in time order, with ties as they came; and the time at each position."""
        lineup = cls.by_series(series, n_series, len(times))
        arranged = lineup.arrange(times)
        falls = np.zeros(len(times) + 1, bool)
        np.less(arranged[1:], arranged[:-1], out=falls[1:-1])
        falls[lineup.starts] = False
        if not falls.any():  # Rows that are in order cost no sort.
            return lineup, arranged
        lineup = cls(lineup.starts, lexical_order([series, times] if len(series) else [times]))
        return lineup, lineup.arrange(times, arranged)

    @property
    def n_rows(self) -> int:
        return int(self.starts[-1])

    def arrange[Words: (Floats, Ints)](self, values: Words, out: Words | None = None) -> Words:
        """The value at each position, given that of each row."""
        if out is None:
            out = allocation.empty(values.shape, values.dtype)
        if self.order is None:
            out[:] = values
        else:
            gather(values.view(np.int64), self.order, out.view(np.int64))
        return out


@dataclass(frozen=True)
class Windows:
    """The window of position i is the positions `firsts[i]:stops[i]`. Neither end ever goes back."""

    firsts: Ints
    stops: Ints
    longest: int  # Zero if each window reaches back to the start of its series.


def find_stops(lineup: Lineup, times: Ints | None, holds_own_row: bool) -> Ints:
    """A window holds all the rows with its own time or none of them. Without times, there are no ties."""
    if times is None:
        return np.arange(holds_own_row, lineup.n_rows + holds_own_row)
    stops = allocation.empty(lineup.n_rows, np.int64)
    kernels.find_stops(lineup.starts, times, holds_own_row, stops)
    return stops


def last_rows(lineup: Lineup, stops: Ints, count: int | None) -> Windows:
    """Windows of `count` rows, or of all."""
    firsts = allocation.empty(stops.shape, stops.dtype)
    slides = count is not None and count < lineup.n_rows
    longest = kernels.start_by_count(lineup.starts, stops, count if slides and count else len(stops), firsts)
    return Windows(firsts, stops, longest if slides else 0)


def firsts_by_age(lineup: Lineup, times: Ints, oldest: Ints) -> Ints:
    """Where windows start if that of position i goes back `oldest[i]` ticks, read as unsigned."""
    firsts = allocation.empty(times.shape, times.dtype)
    kernels.start_by_age(lineup.starts, times, oldest, firsts)
    return firsts


def monthly_positions(lineup: Lineup, times: Ints, months: Ints, sees_ahead: bool) -> Flags:
    """Whether no two times of a position's series share a month: at all, or up to that position."""
    ends = np.empty(len(lineup.starts) - 1, np.int64)
    kernels.find_monthly_ends(lineup.starts, times, months, ends)
    sizes = np.diff(lineup.starts)
    if sees_ahead:
        return np.repeat(ends == lineup.starts[1:], sizes)
    return np.arange(lineup.n_rows) < np.repeat(ends, sizes)


def count_in_windows(flags: Flags, windows: Windows) -> Ints:
    """How many of each window's positions are flagged."""
    before = np.concatenate([[0], np.cumsum(flags)])
    return np.asarray(before[windows.stops] - before[windows.firsts])


def find_lowest(values: Floats, lows: Floats, weights: Floats, windows: Windows) -> Ints:
    """The position in each window of the usable row with the lowest value."""
    queue, lowest = np.empty((2, len(values)), np.int64)
    kernels.find_lowest(values, lows, weights, windows.firsts, windows.stops, queue, lowest)
    return np.asarray(lowest)
