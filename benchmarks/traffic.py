"""The bytes that cross the network, over all passes, for one part of a partitioned fit."""

import pickle
from concurrent.futures import Future

import polars as pl
from breadth import print_table
from data import panel

import polars_fwl as fwl

ROWS, REGRESSORS = 5_000_000, 10
MODELS = {
    "iid errors": {},
    "HC1": {"vcov": "HC1"},
    "Driscoll-Kraay, 20 years": {"vcov": fwl.DriscollKraay("year", 2)},
    "1,000 groups": {"group_by": "shop"},
    "100,000 firms, absorbed and clustered": {"absorb": "g", "cluster": "g"},
    "the same, with 20 years absorbed too": {"absorb": ["g", "year"], "cluster": "g"},
}


class Meter:
    """An executor that runs each task at once. The part is not counted, since workers read it themselves."""

    sent = received = 0

    def submit(self, function, job, *part):
        future = Future()
        future.set_result(function(job, *part))
        self.sent += len(job)
        self.received += len(pickle.dumps(future.result()))
        return future


def measure():
    part = panel(ROWS, 100_000, REGRESSORS).with_columns(year=pl.col("t") % 20).lazy()
    for name, options in MODELS.items():
        meter = Meter()
        fwl.ols(fwl.Partitioned([part], meter), "y", pl.selectors.starts_with("x"), **options).collect()
        yield name, meter.sent / 1e3, meter.received / 1e3


if __name__ == "__main__":
    print_table(pl.DataFrame(measure(), ["model", "kB to a worker", "kB from a worker"], orient="row"))
