"""Regressions over sliding windows: put the rows in order, bound the windows, and fit them on threads."""

from dataclasses import dataclass
from itertools import accumulate
from typing import NamedTuple

import numpy as np

from polars_fwl.estimation.least_squares import MAX_LOSS, MAX_LOSS_IF_SMALL, SMALL_JOB
from polars_fwl.kernels import window_fits as kernels
from polars_fwl.kernels.jit import Floats, Ints
from polars_fwl.kernels.sliding import empty_window
from polars_fwl.runtime.blocks import Block
from polars_fwl.runtime.ordering import lexical_order, sort_by_code
from polars_fwl.runtime.threads import each, in_slices

# Loops of constant length are faster, but each length takes seconds to compile on its first use.
WORTH_UNROLLING = 200_000
SAMPLE_ROWS = 20_000
_NONE: Ints = np.empty(0, np.int64)


@dataclass
class Lineup:
    """The rows, group after group. A position is a place in this order."""

    starts: Ints  # The first position of each group, and then the number of rows.
    order: Ints | None  # The row at each position; None if they are the same.

    @classmethod
    def of(cls, codes: Ints, size: int, length: int, ranks: list[Ints]) -> "Lineup":
        """Order each group by the ranks, and ties as they came. Rows that are in order cost no sort."""
        for rows in sorted({min(SAMPLE_ROWS, length), length}):  # The first rows usually show any disorder.
            lineup = (
                cls(*sort_by_code(codes[:rows], 0, size)) if len(codes) else cls(np.array([0, rows]), None)
            )
            if not all(lineup.is_sorted_by(rank[:rows]) for rank in ranks):
                counts = np.bincount(codes, minlength=size) if len(codes) else [length]
                return cls(
                    np.cumsum(np.append(0, counts)), lexical_order([codes, *ranks] if len(codes) else ranks)
                )
        return lineup

    def arrange(self, values: Ints) -> Ints:
        return values if self.order is None else values[self.order]

    def is_sorted_by(self, values: Ints) -> bool:
        """Whether the values, one for each row, never fall within a group."""
        arranged = self.arrange(values)
        falls = np.zeros(len(values) + 1, bool)
        falls[1:-1] = arranged[1:] < arranged[:-1]
        falls[self.starts] = False
        return not falls.any()

    def last_rows(self, length: int) -> Ints:
        """Where each position's window starts and stops, (2, rows), if it holds `length` rows."""
        bounds = np.empty((2, self.starts[-1]), np.int64)
        kernels.bound_by_count(self.starts, min(length, bounds.shape[1]), *bounds)
        return bounds

    def since(self, times: Ints, cutoffs: Ints | None) -> Ints:
        """The same if it holds the times in `(cutoff, time]`. Both have one value for each row."""
        bounds = np.empty((2, len(times)), np.int64)
        arranged = _NONE if cutoffs is None else self.arrange(cutoffs)
        kernels.bound_by_time(self.starts, self.arrange(times), arranged, *bounds)
        return bounds


class RollingFit(NamedTuple):
    """Arrays end in the rows, in their own order. Of the p coefficients, the constant is first."""

    estimates: Floats
    std_errors: Floats
    r_squared: Floats
    residuals: Floats
    counts: Ints
    in_range: bool  # Whether Float64 held every window's squares.


def pack(blocks: list[Block], n_columns: int) -> tuple[Floats, bool]:
    """Each row's weight and values, (rows, 1 + columns), and whether any is infinite."""
    offsets = [0, *accumulate(block.length for block in blocks)]
    rows = np.empty((offsets[-1], 1 + n_columns))

    def copy(i: int) -> int:
        columns = blocks[i].weights[:1] + blocks[i].values
        return kernels.pack_rows(columns.specs, rows[offsets[i] : offsets[i + 1]])

    return rows, any(each(copy, range(len(blocks))))


def fit_windows(
    rows: Floats,
    lineup: Lineup,
    bounds: Ints,
    intercept: bool,
    min_samples: int,
    noise: Floats,
    origins: Floats,
) -> RollingFit:
    """Regress the last column of `rows` on the others. Threads split the positions, even of one series."""
    n, p = len(rows), rows.shape[1] - 1
    out, counts = np.empty((2 * p + 2, n)), np.empty(n, np.int64)
    order = _NONE if lineup.order is None else lineup.order
    max_loss = MAX_LOSS_IF_SMALL if n * (p + 1) * p <= SMALL_JOB else MAX_LOSS
    settings = intercept, min(min_samples, n + 1), max_loss, noise, origins
    fixed_p = p if intercept and p <= kernels.MAX_UNROLLED and n >= WORTH_UNROLLING else 0

    def roll(part: slice) -> bool:
        arguments = rows, order, part.start, *bounds[:, part], *settings, out, counts
        longest = kernels.longest_window(*bounds[:, part])
        seen = kernels.ROLLERS[fixed_p](*arguments, *empty_window(p, longest, False))
        if seen >> kernels.LOST_DIGITS & 1:
            seen |= kernels.roll_precisely(*arguments, *empty_window(p, longest, True))
        return not seen >> kernels.OUT_OF_RANGE & 1

    in_range = all(in_slices(roll, n, grain=100_000 // p**2 + 1))
    return RollingFit(out[:p], out[p : 2 * p], out[2 * p], out[2 * p + 1], counts, in_range)
