"""One regression for each position: move the window, solve it in a batch, and write what is asked for."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from polars_fwl.kernels.jit import Codes, OutMatrix, at, inlined, kernel, subroutine
from polars_fwl.kernels.machine import WORD_BYTES, address_of, prefetch_far, vector_in_registers
from polars_fwl.kernels.sliding import WHOLE_WINDOW, Accumulator, slide
from polars_fwl.kernels.window_batch import Batch, add_row, add_window
from polars_fwl.kernels.window_estimates import Estimates, estimate_coefficients, measure_fits
from polars_fwl.kernels.window_levels import add_levels
from polars_fwl.kernels.window_moments import Spares, layout
from polars_fwl.kernels.window_residuals import RowFits, fit_rows
from polars_fwl.kernels.window_rows import FITTED, NO_REFERENCE, RESIDUAL, LinedUpRows, Regression, Variant
from polars_fwl.kernels.window_solver import LOST_DIGITS, SOLVED, Factorization, solve_windows

ANY_WIDTH = 0


class Task(NamedTuple):
    """Some positions to fit, in rising order, and where their results go."""

    positions: Codes  # A kernel leaves at their start those that must be fitted again.
    firsts: Codes  # The window of position i is `firsts[i]:stops[i]`.
    stops: Codes
    order: Codes  # The row at each position. Empty if they are the same.
    fields: Codes  # Those to write.
    out: OutMatrix  # (fields, rows)


class Workspace(NamedTuple):
    batch: Batch
    factors: Factorization
    fits: RowFits
    estimates: Estimates
    statuses: Codes  # How many rows have had each, except SOLVED.


@inlined
def _write_results(task: Task, work: Workspace, n: int) -> None:
    places = work.batch.positions
    if len(task.order):
        for r in range(n):
            places[r] = task.order[at(places[r])]
    for i, field in enumerate(task.fields):
        out = task.out[i]
        if field in (RESIDUAL, FITTED):
            by_row = work.fits.fitted if field == FITTED else work.fits.residuals
            for r in range(n):
                out[at(places[r])] = by_row[r]
            continue
        by_window = work.estimates.fields[field]
        for w in range(work.batch.windows[n - 1] + 1):
            by_window[w] = by_window[w] if abs(by_window[w]) < np.inf else np.nan
        for r in range(n):
            out[at(places[r])] = by_window[at(work.batch.windows[r])]


@subroutine
def _finish_batch(rows: LinedUpRows, regression: Regression, task: Task, work: Workspace, n: int) -> None:
    """Solve the windows of the batch's first n rows, and write the results."""
    batch = work.batch
    n_windows = batch.windows[n - 1] + 1
    solve_windows(rows, batch, regression, work.factors, n_windows)
    if regression.asked.rows:
        fit_rows(rows, batch, regression, work.factors, work.fits, n)
    if regression.asked.squares:
        measure_fits(batch, regression, work.factors, work.estimates, n_windows)
    if regression.asked.estimates:
        estimate_coefficients(rows, batch, regression, work.factors, work.estimates, n)
    for r in range(n):
        status = work.factors.statuses[at(batch.windows[r])]
        if status == LOST_DIGITS:
            task.positions[work.statuses[LOST_DIGITS]] = batch.positions[r]
        if status != SOLVED:
            work.statuses[at(status)] += 1
    _write_results(task, work, n)


@inlined
def _prefetch_results(task: Task, position: int) -> None:
    """Interleaved series leave each row far from the last, so its results' memory is asked for early."""
    if len(task.order):
        address = address_of(task.out) + WORD_BYTES * task.order[at(position)]
        for i in range(len(task.out)):
            prefetch_far(address + i * task.out.strides[0])


def _roller(fixed_k: int, precise: bool, has_levels: bool) -> Callable[..., None]:
    def roll(
        rows: LinedUpRows, regression: Regression, task: Task, window: Accumulator, work: Workspace
    ) -> None:
        is_plain = fixed_k != ANY_WIDTH
        variant = Variant(fixed_k if is_plain else len(rows.columns), precise, is_plain, has_levels)
        if is_plain:  # In registers, a row's moments and the gaps are never stored.
            row = vector_in_registers()
            for i in range(layout(variant).size):
                row[i] = 0.0
            window = Accumulator(
                *window[:-1], Spares(row, vector_in_registers(), row, row)
            )  # Nothing is shifted.
        batch = work.batch
        first = stop = -1
        n_rows = n_windows = 0
        for position in task.positions:
            _prefetch_results(task, position)
            has_moved = task.firsts[at(position)] != first or task.stops[at(position)] != stop
            if has_moved:
                first = task.firsts[at(position)]
                stop = task.stops[at(position)]
                slide(rows, window, first, stop, variant)
            if has_moved or n_windows == 0:
                add_window(batch, n_windows, window.table[WHOLE_WINDOW], regression, variant)
                if has_levels and regression.reference != NO_REFERENCE:
                    add_levels(work.estimates.levels, n_windows, rows, window, regression.reference, variant)
                n_windows += 1
            if regression.asked.rows:
                add_row(batch, n_rows, position, rows, window, regression, variant)
            batch.positions[at(n_rows)] = position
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
# For plain columns, by their number and whether a factor may be absorbed. These are about twice as fast.
# The moments of up to four columns fit in `vector_in_registers`.
UNROLLED = {
    (k, has_levels): _roller(k, precise=False, has_levels=has_levels)
    for k, has_levels in [(1, False), (2, False), (3, False), (4, False), (1, True), (2, True)]
}
