"""Notice when the way that columns were read may have cost digits that the data hold.

Reading with one origin, and judging noise by the dtype, suits nearly all data and costs nothing. The sums of
the first pass show where it does not. The fit is then given up, so that its caller can measure the columns
and start again.
"""

from collections.abc import Sequence

import numpy as np

from polars_fwl.estimation.least_squares import Solution
from polars_fwl.estimation.moments import Moments
from polars_fwl.estimation.problem import Resolution
from polars_fwl.kernels.jit import Floats


class CoarseColumns(Exception):
    """Some column varies too little beside its distance from zero, or beside its supposed noise."""


def check_column(moments: Moments, column: int, resolution: Resolution | None) -> None:
    """Where the moments lack the column's squares, its spread counts as zero."""
    if resolution is None:
        return
    anchors = moments.anchors[:, column]
    if abs(anchors).max() <= resolution.safe_distance:
        return
    spreads: Floats | float = 0.0
    if moments.has_squares or column < moments.leading:
        with np.errstate(all="ignore"):
            spreads = np.sqrt(_centred_squares(moments, column) / moments.weight)
    check_levels(np.where(moments.count > 1, anchors, 0.0), spreads, resolution)


def check_levels(centres: Floats, spreads: Floats | float, resolution: Resolution) -> None:
    distances = abs(centres)
    if ((distances > resolution.safe_distance) & (distances > resolution.safe_ratio * spreads)).any():
        raise CoarseColumns


def check_dropped(solution: Solution, moments: Moments, suspects: Sequence[int]) -> None:
    """A regressor may have been dropped only because the `suspects`, narrow floats, were taken for noisy."""
    if not suspects:
        return
    has_room = moments.count > solution.p
    dropped = ~solution.kept[has_room, 1:]
    if not dropped.any():
        return
    regressors = range(moments.leading)
    squares = np.column_stack([_centred_squares(moments, column)[has_room] for column in regressors])
    if (dropped & (squares > 0))[:, min(suspects) :].any():
        raise CoarseColumns


def _centred_squares(moments: Moments, column: int) -> Floats:
    """Of one column, which spares the work on the others."""
    if column >= moments.leading:
        return moments.centred_squares()[:, column]
    squares = moments.table[:, moments.layout()[1 + column, 1 + column]]
    with np.errstate(all="ignore"):
        return np.maximum(squares - moments.sums[:, column] ** 2 / moments.weight, 0.0)
