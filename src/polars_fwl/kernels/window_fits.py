"""One regression for each position: move the window, solve it in a batch, and write what is asked for."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from polars_fwl.kernels.jit import Codes, OutMatrix, at, kernel, subroutine
from polars_fwl.kernels.machine import WORD_BYTES, address_of, prefetch_far
from polars_fwl.kernels.sliding import WHOLE_WINDOW, Accumulator, slide
from polars_fwl.kernels.window_batch import Batch, add_row, add_window
from polars_fwl.kernels.window_estimates import (
    FITTED_FIELD,
    N_OBS,
    RESIDUAL_FIELD,
    Estimates,
    estimate_windows,
)
from polars_fwl.kernels.window_residuals import RowFits, fit_rows
from polars_fwl.kernels.window_rows import ESTIMATES, FITTED, LinedUpRows, Regression, Variant
from polars_fwl.kernels.window_solver import LOST_DIGITS, Factorization, solve_windows

ANY_WIDTH = 0


class Task(NamedTuple):
    """Some positions to fit, in rising order, and where their results go."""

    positions: Codes  # A kernel leaves at their start those that must be fitted again.
    firsts: Codes  # The window of position i is `firsts[i]:stops[i]`.
    stops: Codes
    order: Codes  # The row at each position. Empty if they are the same.
    out: OutMatrix  # (fields, rows)


class Workspace(NamedTuple):
    batch: Batch
    factors: Factorization
    fits: RowFits
    estimates: Estimates
    statuses: Codes  # How many rows have had each.


@subroutine
def _finish_batch(rows: LinedUpRows, regression: Regression, task: Task, work: Workspace, n: int) -> None:
    """Solve the windows of the batch's first n rows, and write the results."""
    batch, fits = work.batch, work.fits
    solve_windows(rows, batch, regression, work.factors, batch.windows[n - 1] + 1)
    fit_rows(rows, batch, regression, work.factors, fits, n)
    if regression.output == ESTIMATES:
        estimate_windows(rows, batch, regression, work.factors, work.estimates, n)

    places = batch.positions
    for r in range(n):
        status = work.factors.statuses[at(batch.windows[r])]
        if status == LOST_DIGITS:
            task.positions[work.statuses[LOST_DIGITS]] = places[r]
        if status:
            work.statuses[at(status)] += 1
        if len(task.order):
            places[r] = task.order[at(places[r])]

    first_field = fits.fitted if regression.output == FITTED else fits.residuals
    for r in range(n):
        task.out[RESIDUAL_FIELD, at(places[r])] = first_field[r]
    if regression.output != ESTIMATES:
        return
    for r in range(n):
        task.out[FITTED_FIELD, at(places[r])] = fits.fitted[r]
    for field in range(N_OBS, len(task.out)):
        values, out = work.estimates.fields[field], task.out[field]
        if len(task.order) and field + 1 < len(task.out):  # Interleaved series leave the rows far apart.
            for r in range(n):
                prefetch_far(address_of(task.out[field + 1]) + WORD_BYTES * places[r])
        for r in range(n):
            value = values[at(batch.windows[r])]
            out[at(places[r])] = value if abs(value) < np.inf else np.nan


def _roller(fixed_k: int, precise: bool, has_levels: bool) -> Callable[..., None]:
    def roll(
        rows: LinedUpRows, regression: Regression, task: Task, window: Accumulator, work: Workspace
    ) -> None:
        is_plain = fixed_k != ANY_WIDTH
        variant = Variant(fixed_k if is_plain else len(rows.columns), precise, is_plain, has_levels)
        batch = work.batch
        first = stop = -1
        n_rows = n_windows = 0
        for position in task.positions:
            has_moved = task.firsts[at(position)] != first or task.stops[at(position)] != stop
            if has_moved:
                first, stop = task.firsts[at(position)], task.stops[at(position)]
                slide(rows, window, first, stop, variant)
            if has_moved or n_windows == 0:
                add_window(batch, n_windows, window.table[WHOLE_WINDOW], regression, variant)
                n_windows += 1
            add_row(batch, n_rows, position, rows, window, regression, variant)
            batch.windows[at(n_rows)] = n_windows - 1
            n_rows += 1
            is_full = n_rows == len(batch.positions) or n_windows == batch.totals.shape[1]
            if is_full or position == task.positions[-1]:
                _finish_batch(rows, regression, task, work, n_rows)
                n_rows = n_windows = 0

    roll.__qualname__ = f"roll_{fixed_k}_{precise}_{has_levels}"
    return kernel(roll)


roll = _roller(ANY_WIDTH, precise=False, has_levels=True)
roll_precisely = _roller(ANY_WIDTH, precise=True, has_levels=True)
# For plain columns, by their number and whether a factor is absorbed. These are about twice as fast.
UNROLLED = {
    (k, has_levels): _roller(k, precise=False, has_levels=has_levels)
    for k, has_levels in [(2, False), (3, False), (4, False), (2, True)]
}
