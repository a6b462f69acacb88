"""Regressions over moving windows, on threads.

| Step | Module of `kernels` |
|---|---|
| Keep the moments of a window that slides, expands or fades | `sliding`, `window_moments` |
| Gather windows, to solve them side by side | `window_batch` |
| Factor their cross-products | `window_solver` |
| Apply each fit to its rows | `window_residuals` |
| Report its coefficients | `window_estimates`, `window_levels` |

All of it runs in Float64, and then again in double-double for the windows that lost too many digits.
A small job runs in double-double from the start.
"""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import NamedTuple

import numpy as np

from polars_fwl.errors import LimitError
from polars_fwl.estimation.least_squares import (
    MAX_CONDITION,
    SMALL_JOB,
    USUAL_ROUNDINGS,
)
from polars_fwl.estimation.lineup import Lineup, Windows
from polars_fwl.kernels import allocation
from polars_fwl.kernels import window_fits as kernels
from polars_fwl.kernels.jit import Floats, Ints
from polars_fwl.kernels.sliding import new_accumulator, plan_table
from polars_fwl.kernels.window_batch import new_batch
from polars_fwl.kernels.window_estimates import new_estimates
from polars_fwl.kernels.window_moments import layout_of
from polars_fwl.kernels.window_residuals import new_row_fits
from polars_fwl.kernels.window_rows import (
    EVERY_ROW,
    KEY,
    NO_REFERENCE,
    NUMBER,
    Asked,
    LinedUpRows,
    Regression,
    Variant,
)
from polars_fwl.kernels.window_solver import LOST_DIGITS, N_STATUSES, OUT_OF_RANGE, new_factorization
from polars_fwl.runtime.threads import in_slices

# Fewer rows do not repay compiling a kernel for their number of columns. It is low, since Polars hands an
# expression a large frame in many batches.
WORTH_UNROLLING = 5_000
PRODUCTS_PER_THREAD = 100_000  # Less work is not worth sharing.
MAX_NUMBERS = 200_000_000  # In the moments of all threads, in double-double.


def _no_entries() -> Ints:
    return np.empty((0, 0), np.int64)


@dataclass(frozen=True)
class WindowProblem:
    """Regress the last column on the others, in each position's window. See `Regression` for the fields."""

    rows: LinedUpRows
    lineup: Lineup
    windows: Windows
    intercept: bool
    relative_noise: Floats
    noise_floor: Floats
    n_levels: int = 1  # Of the absorbed factor.
    factors: Ints = field(default_factory=_no_entries)
    origins: Ints = field(default_factory=_no_entries)
    reference: int = NO_REFERENCE

    def for_outcome(self, later: int) -> WindowProblem:
        """The same for a number that lies `later` places after the outcome."""
        columns = self.rows.columns.copy()
        columns[-1, NUMBER] += later
        return replace(self, rows=self.rows._replace(columns=columns))

    def only_mean(self) -> WindowProblem:
        """The outcome on a constant, in the same sample."""
        rows = self.rows._replace(
            columns=self.rows.columns[-1:], shifts=_no_entries(), levels=np.empty(0, np.int64)
        )
        return WindowProblem(rows, self.lineup, self.windows, True, np.empty(0), np.empty(0))


class WindowFits(NamedTuple):
    fields: Floats  # (fields, rows). NaN stands for null.
    out_of_range: bool  # Whether Float64 could not hold some window's squares.


def fit_windows(problem: WindowProblem, asked: Asked, fields: list[int], min_samples: int) -> WindowFits:
    """The fields are those of `kernels.window_rows`. Threads split the positions, even of one series."""
    rows = problem.rows
    lineup = problem.lineup
    windows = problem.windows
    n_rows = lineup.n_rows
    k = len(rows.columns)
    most_threads = _count_threads(problem)
    regression = Regression(
        asked=asked,
        intercept=problem.intercept,
        min_samples=min(min_samples, n_rows + 1),
        max_condition=MAX_CONDITION,
        usual_rows=float(USUAL_ROUNDINGS**2),
        relative_noise=problem.relative_noise,
        noise_floor=problem.noise_floor,
        factors=problem.factors,
        origins=problem.origins,
        reference=problem.reference,
    )
    out = allocation.empty((len(fields), n_rows))
    order = np.empty(0, np.int64) if lineup.order is None else lineup.order

    def run(kernel: Callable[..., None], positions: Ints, precise: bool) -> Ints:
        """Returns how many of the positions had each status."""
        variant = Variant(k, precise, is_plain=False, has_levels=True)
        work = _new_workspace(variant, regression, problem.n_levels, len(positions))
        task = kernels.Task(positions, windows.firsts, windows.stops, order, np.array(fields), out)
        kernel(rows, regression, task, new_accumulator(variant, problem.n_levels, windows.longest), work)
        return work.statuses

    def fit(part: slice) -> bool:
        positions = np.arange(part.start, part.stop)
        if n_rows * (k + 1) * k <= SMALL_JOB:
            return bool(run(kernels.roll_precisely, positions, precise=True)[OUT_OF_RANGE])
        statuses = run(_fastest_kernel(rows), positions, precise=False)
        if statuses[LOST_DIGITS]:
            statuses += run(kernels.roll_precisely, positions[: statuses[LOST_DIGITS]], precise=True)
        return bool(statuses[OUT_OF_RANGE])

    grain = max(PRODUCTS_PER_THREAD // k**2, n_rows // most_threads) + 1
    return WindowFits(out, any(in_slices(fit, n_rows, grain)))


def _count_threads(problem: WindowProblem) -> int:
    """How many may hold a window's moments at once."""
    variant = Variant(len(problem.rows.columns), precise=True, is_plain=False, has_levels=True)
    numbers = plan_table(variant, problem.n_levels, problem.windows.longest).size * layout_of(variant).size
    if numbers > MAX_NUMBERS:
        raise LimitError(
            f"A moving window with {problem.n_levels:,} absorbed levels and {variant.k - 1} other columns "
            f"keeps {numbers:,} numbers, and the limit is {MAX_NUMBERS:,}. Fit each level alone with "
            "group_by=, or use fewer columns."
        )
    return MAX_NUMBERS // numbers


def _new_workspace(variant: Variant, regression: Regression, n_levels: int, n_rows: int) -> kernels.Workspace:
    batch = new_batch(variant, len(regression.factors), n_rows)
    return kernels.Workspace(
        batch=batch,
        factors=new_factorization(batch),
        fits=new_row_fits(batch),
        estimates=new_estimates(
            batch, 0 if regression.reference == NO_REFERENCE else n_levels, len(regression.origins)
        ),
        statuses=np.zeros(N_STATUSES, np.int64),
    )


def _fastest_kernel(rows: LinedUpRows) -> Callable[..., None]:
    if len(rows.weights) < WORTH_UNROLLING or len(rows.numbers_low):
        return kernels.roll
    if (rows.columns[:, NUMBER] < 0).any() or (rows.columns[:, KEY] != EVERY_ROW).any():
        return kernels.roll
    k = len(rows.columns)
    return kernels.UNROLLED.get((k, len(rows.levels) > 0)) or kernels.UNROLLED.get((k, True), kernels.roll)
