"""Find where each row's window starts and stops.

A *position* is a row's place in the lineup, which holds one series after another, each in time order.
"""

import numpy as np

from polars_fwl.kernels.jit import Codes, OutCodes, OutVector, Vector, at, kernel


@kernel
def mark_missing(values: Vector, weights: OutVector) -> int:
    """Make the weight NaN wherever the value is not finite, and count the infinite values."""
    n_infinite = 0
    for i in range(len(values)):
        n_infinite += abs(values[i]) == np.inf
        weights[i] += values[i] * 0.0
    return n_infinite


@kernel
def find_stops(starts: Codes, times: Codes, holds_ties: bool, stops: OutCodes) -> None:
    """Windows stop after the rows that share a row's time, or else before them."""
    for series in range(len(starts) - 1):
        first_tie = starts[series]
        end = starts[series + 1]
        while first_tie < end:
            after_ties = first_tie + 1
            while after_ties < end and times[after_ties] == times[first_tie]:
                after_ties += 1
            for i in range(first_tie, after_ties):
                stops[i] = after_ties if holds_ties else first_tie
            first_tie = after_ties


@kernel
def start_by_count(starts: Codes, stops: Codes, count: int, firsts: OutCodes) -> int:
    """Windows start `count` positions before they stop, if their series does. Returns the longest."""
    longest = 0
    for series in range(len(starts) - 1):
        for i in range(starts[series], starts[series + 1]):
            firsts[at(i)] = max(starts[series], stops[at(i)] - count)
            longest = max(longest, stops[at(i)] - firsts[at(i)])
    return longest


@kernel
def start_by_age(starts: Codes, times: Codes, oldest: Codes, firsts: OutCodes) -> None:
    """The window at position i starts with the first row that is at most `oldest[i]` ticks old.

    Ages are unsigned, which holds the difference of any two times. As in Polars, a row that has left
    stays out, though a month before 31 March at 01:00 is earlier than a month before 30 March at 23:00.
    """
    for series in range(len(starts) - 1):
        first = starts[series]
        for i in range(starts[series], starts[series + 1]):
            while np.uint64(times[i] - times[first]) > np.uint64(oldest[i]):
                first += 1
            firsts[i] = first


@kernel
def find_monthly_ends(starts: Codes, times: Codes, months: Codes, ends: OutCodes) -> None:
    """Each series' first position whose month already holds an earlier time, or else its end."""
    for series in range(len(ends)):
        ends[series] = starts[series + 1]
        for i in range(starts[series] + 1, starts[series + 1]):
            if months[i] == months[i - 1] and times[i] != times[i - 1]:
                ends[series] = i
                break


@kernel
def find_lowest(
    values: Vector, lows: Vector, weights: Vector, firsts: Codes, stops: Codes, queue: OutCodes, out: OutCodes
) -> None:
    """The position of the usable row with the lowest `values + lows` in each window that has any.

    `queue[head:tail]` lists the window's rows that no later one undercuts, so its values rise.
    """
    head = tail = seen = 0
    for i in range(len(out)):
        while seen < stops[i]:
            if weights[seen] > 0:
                while tail > head:
                    last = queue[tail - 1]
                    if (values[last] - values[seen]) + (lows[last] - lows[seen]) < 0:
                        break
                    tail -= 1
                queue[tail] = seen
                tail += 1
            seen += 1
        while head < tail and queue[head] < firsts[i]:
            head += 1
        out[i] = queue[head] if head < tail else i


@kernel
def number_levels(starts: Codes, codes: OutCodes, series_of: OutCodes, levels: OutCodes) -> int:
    """Number each series' codes in the order that they appear, and return the most that any has.

    A negative code stays. For each other, `series_of` starts negative, and notes where it last appeared.
    """
    most = 0
    for series in range(len(starts) - 1):
        n_levels = 0
        for i in range(starts[series], starts[series + 1]):
            code = codes[at(i)]
            if code < 0:
                continue
            if series_of[at(code)] != series:
                series_of[at(code)] = series
                levels[at(code)] = n_levels
                n_levels += 1
            codes[at(i)] = levels[at(code)]
        most = max(most, n_levels)
    return most
