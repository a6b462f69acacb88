"""Exact quantile bins of a column, in a few passes and in memory that does not grow with the rows.

Floats that share their leading bits form an interval, here a *cell*. One pass counts the rows of each
cell, which shows the cells that hold the quantiles. Each further pass splits only those, by more bits,
until each holds a single value. Every bin is then a run of whole cells.
"""

import numpy as np
import polars as pl

from polars_fwl.errors import DataError

FIRST_SHIFT = 44  # It leaves the sign, the exponent and 8 bits: 256 cells for each doubling of x.
BITS_PER_PASS = 11
FEW_ROWS = 250_000  # This many rows can each have a cell of their own, which saves the remaining passes.

_BITS = pl.col("x").reinterpret(dtype=pl.UInt64)
_IS_SPLIT = pl.col("low") < pl.col("high")


def quantile_bins(points: pl.LazyFrame, n_bins: int) -> pl.DataFrame:
    """A row for each bin, with its `low` and `high` x, its `count` and `weight`, and its mean `x` and `y`.

    `points` has finite x, y, weight and count. Bins hold about equal counts. Equal values share a bin, so
    there may be fewer bins than asked for; and if there are no more values than bins, each has its own.
    """
    shift = FIRST_SHIFT
    cells = _cells(points, shift)
    if cells.is_empty():
        raise DataError("No row has a value of every column, so there is nothing to bin.")
    while not (unsettled := cells[_last_cells(cells, n_bins)].filter(_IS_SPLIT)).is_empty():
        inside = points.filter((_BITS // 2**shift).is_in(unsettled["key"].implode()))
        shift = 0 if unsettled["count"].sum() <= FEW_ROWS else shift - BITS_PER_PASS
        others = cells.filter(~pl.col("low").is_in(unsettled["low"].implode()) | ~_IS_SPLIT)
        cells = pl.concat([others, _cells(inside, shift)]).sort("low")
    edges = cells["high"][_last_cells(cells, n_bins)].unique().sort()
    weight = pl.col("weight").sum()
    return (
        cells.group_by(edges.search_sorted(cells["high"]).alias("bin"), maintain_order=True)
        .agg(
            pl.col("low").min(),
            pl.col("high").max(),
            pl.col("count").sum(),
            weight,
            pl.col("x", "y").sum() / weight,
        )
        .drop("bin")
    )


def _cells(points: pl.LazyFrame, shift: int) -> pl.DataFrame:
    """In order. Their x and y are weighted sums."""
    sums = [(pl.col("x", "y") * pl.col("weight")).sum(), pl.col("weight", "count").sum()]
    cells = points.group_by(key=_BITS // 2**shift).agg(*sums, low=pl.col("x").min(), high=pl.col("x").max())
    return cells.sort("low").collect(engine="streaming")


def _last_cells(cells: pl.DataFrame, n_bins: int) -> list[int]:
    """The position of the cell in which each bin ends."""
    if cells["low"].n_unique() <= n_bins:
        return list(range(cells.height))
    so_far = cells["count"].to_numpy().cumsum()
    ends = np.searchsorted(so_far * n_bins, so_far[-1] * np.arange(1, n_bins + 1))
    return sorted(set(ends.tolist()))
