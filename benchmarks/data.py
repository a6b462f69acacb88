"""A seeded panel, and the forms in which users really bring it."""

import io

import numpy as np
import polars as pl

X = ["x0", "x1", "x2"]
NUMBERS = ["y", *X]


def panel(rows, groups=None, regressors=3, seed=0):
    """Shuffled rows of `groups` series, by default of 100 periods each, spread over 1,000 shops."""
    rng = np.random.default_rng(seed)
    groups = groups or max(rows // 100, 2)
    period, group = np.divmod(rng.permutation(rows), groups)
    level = rng.normal(size=groups)[group]
    x = {f"x{j}": rng.normal(size=rows) + level / 2 for j in range(regressors)}
    return pl.DataFrame(
        {
            "y": sum(x.values()) + level + rng.normal(size=rows),
            **x,
            "w": rng.uniform(0.5, 2, rows),
            "g": group,
            "shop": rng.integers(0, min(1_000, rows // 50), rows),
            "t": period,
        }
    ).with_columns(date=(pl.col("t") * 7 % 3_000 + 18_000).cast(pl.Date))


def _keyed(key):
    return lambda rows: (panel(rows).with_columns(g=key).rechunk(), ["g"])


def _changed(change):
    return lambda rows: (change(panel(rows)), ["g"])


def _with_nulls(frame):
    rng = np.random.default_rng(1)
    holes = {name: pl.Series(rng.random(frame.height) < 0.01) for name in NUMBERS}
    return frame.with_columns(pl.when(~hole).then(name).alias(name) for name, hole in holes.items()).rechunk()


def as_parquet(frame, **options):
    file = io.BytesIO()
    frame.write_parquet(file, **options)
    return file.getvalue()


def _in_chunks(frame):
    return pl.read_parquet(as_parquet(frame, row_group_size=min(frame.height // 8, 122_880)))


def _one_huge_group(frame):
    is_huge = pl.col("g") % 2 == 0
    return frame.with_columns(
        g=pl.when(is_huge).then(0).otherwise("g"),
        t=pl.when(is_huge).then(is_huge.cum_sum().cast(pl.Int64)).otherwise("t"),
    ).rechunk()


_NAME = pl.format("store-{}", "g")

# Each gives a frame and its group keys.
VARIANTS = {
    "clean": _changed(lambda frame: frame.rechunk()),
    "sorted": _changed(lambda frame: frame.sort("g", "t").rechunk()),
    "string": _keyed(_NAME),
    "categorical": _keyed(_NAME.cast(pl.Categorical)),
    "date": _keyed(pl.col("g").cast(pl.Date)),
    "sparse": _keyed(pl.col("g") * 1_000_000_007),
    "two-keys": lambda rows: (
        panel(rows).with_columns(g=pl.col("g") // 10, h=pl.col("g") % 10).rechunk(),
        ["g", "h"],
    ),
    "nulls": _changed(_with_nulls),
    "float32": _changed(lambda frame: frame.with_columns(pl.col(NUMBERS).cast(pl.Float32)).rechunk()),
    "integers": _changed(lambda frame: frame.with_columns((pl.col(NUMBERS) * 100).cast(pl.Int64)).rechunk()),
    "chunks": _changed(_in_chunks),
    "3-groups": lambda rows: (panel(rows, groups=3).rechunk(), ["g"]),
    "tiny-groups": lambda rows: (panel(rows, groups=rows // 5).rechunk(), ["g"]),
    "one-huge": _changed(_one_huge_group),
    "tenfold": lambda rows: (panel(10 * rows).rechunk(), ["g"]),
}


def labour_market(rows, moves, seed=0):
    """Ten years of each worker. With `moves` of 1, firms are drawn anew; below it, moves are near."""
    rng = np.random.default_rng(seed)
    workers, firms = rows // 10, max(rows // (200 if moves == 1 else 100), 2)
    reach = firms if moves == 1 else 20
    steps = rng.integers(-reach, reach + 1, (workers, 10)) * (rng.random((workers, 10)) < moves)
    firm = (rng.integers(firms, size=(workers, 1)) + steps.cumsum(axis=1)).ravel() % firms
    worker, year = np.divmod(np.arange(workers * 10), 10)
    level = rng.normal(size=workers)[worker] + rng.normal(size=firms)[firm] + year / 5
    x0, x1, noise = rng.normal(size=(3, len(firm)))
    numbers = {"y": x0 - x1 + 2 * level + noise, "x0": x0 + level / 2, "x1": x1}
    return pl.DataFrame({**numbers, "worker": worker, "firm": firm, "year": year})
