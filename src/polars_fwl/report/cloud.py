"""Reduce a scatter of any size to what a small chart can draw."""

from typing import NamedTuple

import polars as pl

from polars_fwl.errors import DataError

MAX_POINTS = 5_000  # Also Altair's default limit on the rows of a chart.
COLUMNS = 60
ROWS = 40
COLUMNS_PER_MEAN = 3


class Cloud(NamedTuple):
    points: pl.DataFrame | None  # x, y; or None if there are too many.
    cells: pl.DataFrame  # x, x2, y, y2, rows
    means: pl.DataFrame  # x, y, rows: weighted means over intervals of x.


def summarize(points: pl.LazyFrame) -> Cloud:
    """`points` has x, y and weight. It is streamed twice, and once more if it is small."""
    x, y, weight = pl.col("x"), pl.col("y"), pl.col("weight")
    points = points.filter(x.is_finite(), y.is_finite(), weight.is_finite(), weight > 0)
    extent = points.select(pl.len(), x0=x.min(), x1=x.max(), y0=y.min(), y1=y.max()).collect()
    count, x0, x1, y0, y1 = extent.row(0)
    if not count:
        raise DataError("No row has a residual to plot. Pass the rows that the model was fitted to.")
    width, height = (x1 - x0) / COLUMNS or 1.0, (y1 - y0) / ROWS or 1.0
    sums = (
        points.group_by(i=_bin(x, x0, width, COLUMNS), j=_bin(y, y0, height, ROWS))
        .agg((x * weight).sum(), (y * weight).sum(), weight.sum(), rows=pl.len().cast(pl.Int64))
        .sort("i", "j")
        .collect()
    )
    left, bottom = x0 + pl.col("i") * width, y0 + pl.col("j") * height
    cells = sums.select("rows", x=left, x2=left + width, y=bottom, y2=bottom + height)
    means = sums.group_by(pl.col("i") // COLUMNS_PER_MEAN, maintain_order=True).agg(
        x.sum() / weight.sum(), y.sum() / weight.sum(), pl.col("rows").sum()
    )
    return Cloud(points.select(x, y).collect() if count <= MAX_POINTS else None, cells, means.drop("i"))


def _bin(value: pl.Expr, start: float, step: float, count: int) -> pl.Expr:
    return ((value - start) / step).cast(pl.Int32).clip(0, count - 1)
