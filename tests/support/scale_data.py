"""A panel, and the models that must agree however it is read."""

import numpy as np
import polars as pl

import polars_fwl as fwl

X = ["x1", "x2"]
THREE_EFFECTS = ["worker", "firm", "year"]
MODELS = {
    "iid": {},
    **{kind: {"vcov": kind, "weights": "w"} for kind in ("HC0", "HC1", "HC2", "HC3")},
    "frequency": {"weights": "count", "weights_type": "frequency", "vcov": "HC1"},
    "cluster": {"cluster": "firm"},
    "three-way cluster": {"cluster": THREE_EFFECTS},
    "CR2": {"vcov": fwl.Cluster("firm", kind="CR2"), "absorb": ["firm", "year"], "weights": "w"},
    "bootstrap": {
        "vcov": fwl.WildBootstrap("year", draws=199),
        "absorb": [fwl.interact("year", "sector"), fwl.interact("year", "firm"), "worker"],
    },
    "panel Newey-West": {"vcov": fwl.NeweyWest("year", 2, unit="worker")},
    "Newey-West": {"vcov": fwl.NeweyWest("row", 3)},
    "Driscoll-Kraay": {"vcov": fwl.DriscollKraay("date", 2, every="1y"), "absorb": "worker"},
    "groups": {"group_by": "region", "vcov": "HC1"},
    "factors": {"x": ["x1", "sector", fwl.interact("sector", "x2"), fwl.trend("date")]},
    "no intercept": {"x": ["sector", pl.col("x1") ** 2], "intercept": False},
    "outcomes": {"y": ["y", "y2", "count"], "absorb": "firm", "cluster": "firm"},
    "one effect": {"absorb": "firm", "vcov": "HC3"},
    "two effects": {"absorb": ["worker", "firm"], "vcov": "HC2", "weights": "w"},
    "three effects": {"absorb": THREE_EFFECTS, "cluster": ["worker", "firm"]},
    "slopes": {"absorb": [fwl.trend("date", 2, per="firm"), fwl.season("row", 4), "sector"]},
    "everything": {
        "x": ["x1", "sector"],
        "absorb": ["firm", "year"],
        "group_by": "region",
        "weights": "w",
        "cluster": "firm",
    },
}


def panel(workers=150, years=8, seed=0):
    """Shuffled and unbalanced, with nulls, singletons and a null group."""
    rng = np.random.default_rng(seed)
    cells = rng.permutation(workers * years)[: workers * years * 3 // 4]
    n, worker, year = len(cells), cells // years, 2000 + cells % years
    worker[:3] = workers + np.arange(3)
    firm, x1, x2 = rng.integers(0, 25, n), rng.normal(size=n), rng.normal(size=n)
    columns = {
        "row": np.arange(n),
        "worker": worker * 10**12,
        "firm": [f"firm number {i:09}" for i in firm],
        "year": year,
        "region": [["east", "west", None][i] for i in rng.integers(0, 3, n)],
        "sector": pl.Series(rng.choice(["c", "a", "b"], n), dtype=pl.Categorical),
        "x1": x1,
        "x2": pl.Series(x2).scatter([5, 30], None),
        "y": x1 - x2 + np.sin(worker) + firm / 10 + rng.normal(size=n),
        "y2": pl.Series(rng.normal(size=n)).scatter([9, n - 1], None),
        "w": rng.uniform(0.5, 2, n),
        "count": rng.integers(0, 4, n),
    }
    return pl.DataFrame(columns).with_columns(date=pl.date("year", 1, 1))


def ols(data, model):
    return fwl.ols(data, **{"y": "y", "x": X, **model})


class Source:
    """A lazy source that records the columns of each pass. It gives `frames` in turn, then the last."""

    def __init__(self, *frames):
        self.frames, self.passes = frames, []

    def scan(self):
        return pl.io.plugins.register_io_source(self._read, schema=self.frames[0].schema)

    def _read(self, columns, predicate, limit, _):
        frame = self.frames[min(len(self.passes), len(self.frames) - 1)]
        if limit is None:
            self.passes.append(set(columns or frame.columns))
        frame = frame[:limit] if predicate is None else frame[:limit].filter(predicate)
        yield from frame.select(columns or frame.columns).iter_slices(400)
