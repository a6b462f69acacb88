"""A year of daily files: what compressing costs, and what a refit from the cells saves."""

import argparse
import tempfile
import time
from collections.abc import Callable
from datetime import date, timedelta
from functools import partial
from pathlib import Path

import numpy as np
import polars as pl

import polars_fwl as fwl

DAYS = 365
COLUMNS, KEYS = ["y", "price", "promo"], ["day", "sku"]
MODELS = {
    "absorb sku, cluster by day": {"absorb": "sku", "cluster": "day"},
    "a fit for each sku": {"group_by": "sku"},
}


def day_of_sales(day: int, rows: int, products: int) -> pl.DataFrame:
    rng = np.random.default_rng(day)
    sku, price, promo = rng.integers(0, products, rows), rng.normal(size=rows), rng.random(rows) < 0.2
    y = np.sin(sku) - 2 * price + promo + rng.normal(size=rows)
    columns = {"day": date(2024, 1, 1) + timedelta(day), "sku": sku, "y": y, "price": price, "promo": promo}
    return pl.DataFrame(columns)


def best_seconds(call: Callable[[], object], repeats: int) -> float:
    times = []
    for _ in range(repeats):
        started = time.perf_counter()
        call()
        times.append(time.perf_counter() - started)
    return min(times)


def write_year(folder: Path, rows: int, products: int) -> None:
    for day in range(DAYS):
        frame = day_of_sales(day, rows // DAYS, products)
        frame.write_parquet(folder / f"rows-{day}.parquet")
        frame.fwl.compress(COLUMNS, by=KEYS).write_parquet(folder / f"cells-{day}.parquet")


def refit(pattern: Path, wrap: Callable[[pl.LazyFrame], object], model: dict[str, str]) -> pl.DataFrame:
    return fwl.ols(wrap(pl.scan_parquet(pattern)), "y", COLUMNS[1:], **model).collect().tidy()


def report(folder: Path) -> None:
    day = pl.read_parquet(folder / "rows-0.parquet")
    compressing = best_seconds(lambda: day.fwl.compress(COLUMNS, by=KEYS), 9)
    fitting = best_seconds(lambda: day.fwl.ols("y", COLUMNS[1:], group_by=KEYS), 9)
    print(f"  a day: {1e3 * compressing:.1f} ms to compress, {1e3 * fitting:.1f} ms for the grouped fit")
    for kind in ("rows", "cells"):
        print(
            f"  {kind} on disk: {sum(path.stat().st_size for path in folder.glob(f'{kind}-*')) / 1e6:.1f} MB"
        )
    for name, model in MODELS.items():
        of_rows = best_seconds(partial(refit, folder / "rows-*.parquet", pl.LazyFrame.lazy, model), 2)
        of_cells = best_seconds(partial(refit, folder / "cells-*.parquet", fwl.Compressed, model), 4)
        print(f"  {name}: {of_rows:.2f} s from rows, {of_cells:.3f} s from cells, {of_rows / of_cells:.1f}x")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=50_000_000)
    rows = parser.parse_args().rows
    for rows_per_cell in (14, 1_000):
        products = max(rows // DAYS // rows_per_cell, 1)
        print(f"{products:,} products, about {rows_per_cell:,} rows to a cell")
        with tempfile.TemporaryDirectory() as folder:
            write_year(Path(folder), rows, products)
            report(Path(folder))


if __name__ == "__main__":
    main()
