"""The mean of each cell, and a triangular root of its centred products. `kernels.roots` has the algebra.

One pass sums the moments. A root taken from them in Float64 loses as many digits as the cell's columns are
collinear, so the cells where that matters are summed again in double-double, as in a fit.
"""

from dataclasses import dataclass

import numpy as np

from polars_fwl.errors import DataError
from polars_fwl.estimation.cross_products import Within, accumulate
from polars_fwl.estimation.least_squares import SMALL_JOB
from polars_fwl.estimation.moments import Moments, PreciseMoments
from polars_fwl.estimation.problem import Key, Problem
from polars_fwl.estimation.residuals import OUT_OF_RANGE
from polars_fwl.kernels import roots as kernels
from polars_fwl.kernels.jit import Floats
from polars_fwl.kernels.ldl import LARGEST_SQUARES, SMALLEST_SQUARES, SMALLEST_VALUE
from polars_fwl.runtime.blocks import Block
from polars_fwl.runtime.fold import Source, Totals
from polars_fwl.runtime.threads import in_slices

MAX_CONDITION = 1e4  # Stricter than a fit's, since the stored cells must serve any later model.


@dataclass(frozen=True)
class Cells:
    """Arrays that lead with the cell."""

    n_obs: Floats
    n_missing: Floats
    n_weightless: Floats  # Rows of analytic weight zero. A model counts them as missing if they lack a key.
    weight: Floats
    log_weights: Floats  # Their sum, for the likelihood.
    means: Floats  # (cells, k)
    roots: Floats  # (cells, k (k + 1) / 2)


def sum_cells(source: Source, problem: Problem) -> tuple[Cells, bool]:
    """The problem's groups are the cells, and its regressors the columns. Also, whether any was infinite."""
    products = accumulate(source, problem, None, lean=False)
    moments = products.moments
    _check_range(moments)
    means, roots, condition = _triangulate(moments.k, moments.table, np.empty((0, 0)))

    is_small_job = moments.count.sum() * (moments.k + 1) ** 2 <= SMALL_JOB
    chosen = np.flatnonzero(condition > (1 if is_small_job else MAX_CONDITION))
    if len(chosen):
        slots = np.full(len(means), -1)
        slots[chosen] = np.arange(len(chosen))
        rough, rows_of = moments.subset(chosen), Within(None, problem.groups)
        precise = source.fold(
            lambda: PreciseMoments(rough, slots), lambda sums, block: sums.add(rows_of(block))
        )
        means[chosen], roots[chosen], _ = _triangulate(moments.k, *precise.table)
    n_weightless = np.zeros(len(means))
    if moments.has_weightless_rows and not problem.frequency:
        n_weightless = _count_weightless(source, problem.groups)
    cells = Cells(
        moments.count, moments.missing, n_weightless, moments.weight, products.log_weights, means, roots
    )
    return cells, moments.has_infinity


def _count_weightless(source: Source, cells: Key) -> Floats:
    def add(counts: Totals, block: Block) -> None:
        np.add.at(counts.array, block.all_codes(cells.position)[block.usable_weights() == 0], 1)

    return source.fold(lambda: Totals(np.zeros(cells.size)), add).array


def _triangulate(k: int, high: Floats, low: Floats) -> tuple[Floats, Floats, Floats]:
    n_cells = len(high)
    means = np.zeros((n_cells, k))
    roots = np.zeros((n_cells, k * (k + 1) // 2))
    condition = np.empty(n_cells)

    def triangulate(part: slice) -> None:
        kernels.triangulate(high[part], low[part], means[part], roots[part], condition[part])

    in_slices(triangulate, n_cells, grain=2_000)
    return means, roots, condition


def _check_range(moments: Moments) -> None:
    squares, anchors = moments.squares(), abs(moments.anchors)
    has_vanished = (
        (squares < SMALLEST_SQUARES) & (anchors < SMALLEST_VALUE) & (anchors + abs(moments.sums) > 0)
    )
    if not (squares < LARGEST_SQUARES).all() or has_vanished[moments.count > 1].any():
        raise DataError(OUT_OF_RANGE)
