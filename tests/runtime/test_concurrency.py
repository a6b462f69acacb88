"""Threads and nested queries change no answer, never deadlock, and leave the process as it was."""

import pickle
from concurrent.futures import ThreadPoolExecutor

import polars as pl
import pytest

import polars_fwl as fwl
from tests.support import child
from tests.support.scale_data import MODELS, THREE_EFFECTS, X, ols, panel
from tests.support.truth import assert_same_table

LARGE = 14_000  # Workers, in a panel whose passes are split among threads.
EXPRESSIONS = {
    "a": fwl.demean("y", "firm"),
    "b": fwl.demean("y", *THREE_EFFECTS),
    "c": fwl.detrend("x1", "date").over("worker"),
    "d": fwl.deseasonalize("y", "row", 4, trend=1, group_by="region"),
    "e": fwl.residualize(fwl.demean("y", "year"), fwl.demean("x1", "year"), weights="w"),
    "f": fwl.project("y", *X, "sector", absorb="firm"),
}


def nested(frame):
    """Transforms, predictions and fits that each feed the next."""
    left = frame.fwl.residualize(["y", *X], absorb=["firm", "year"]).with_columns(fwl.demean("x1", "region"))
    rows = ols(left, {"group_by": "firm"}).augment(left)
    slopes = ols(rows, {"y": "residual", "x": "y2", "group_by": "firm"}).tidy()
    return fwl.ols(slopes, "estimate", "term", vcov="HC1").tidy()


def workload():
    """Tables from many threads at once, and from queries that hold many of our calls."""
    frame, small = panel(LARGE), panel()
    models = [MODELS[name] for name in ("HC3", "three effects", "everything", "panel Newey-West")]
    jobs = [lambda m=m, d=d: ols(d, m).tidy().lazy().collect() for m in models for d in (frame, frame.lazy())]
    for engine in ("streaming", "in-memory"):
        jobs += [
            lambda e=engine: frame.lazy().select(**EXPRESSIONS).collect(engine=e),
            lambda e=engine: nested(small.lazy()).collect(engine=e),
            lambda e=engine: pl.concat(
                ols(small.lazy(), m).tidy()[:2].select("estimate") for m in models * 2
            ).collect(engine=e),
            lambda e=engine: (
                pl.concat(small.lazy().fwl.residualize("y", absorb=key) for key in THREE_EFFECTS * 3)
                .select("y")
                .collect(engine=e)
            ),
        ]
    return jobs


@pytest.fixture(scope="module")
def one_at_a_time():
    return [job() for job in workload()]


@pytest.mark.parametrize("engine", ["streaming", "in-memory"])
def test_expressions_in_one_query_equal_those_run_alone(engine):
    frame = panel()
    alone = pl.DataFrame({name: frame.select(expr).to_series() for name, expr in EXPRESSIONS.items()})
    assert_same_table(frame.lazy().select(**EXPRESSIONS).collect(engine=engine), alone)


@pytest.mark.parametrize("engine", ["streaming", "in-memory"])
def test_lazy_fits_nest(engine):
    assert_same_table(nested(panel().lazy()).collect(engine=engine), nested(panel()))


def test_one_fit_serves_many_threads():
    frame = panel()
    fit = ols(frame, MODELS["everything"])
    expected, copy = fit.augment(frame), pickle.loads(pickle.dumps(fit))
    with ThreadPoolExecutor(8) as pool:
        for rows in pool.map(copy.augment, [frame] * 16):
            assert rows.equals(expected)


AT_ONCE = """
    import os, pathlib, pickle, signal, threading, warnings
    from concurrent.futures import ThreadPoolExecutor
    import numba, numpy as np, polars as pl, scipy.linalg, scipy.sparse.linalg, scipy.special, threadpoolctl

    def settings():
        libraries = {pool["filepath"]: pool["num_threads"] for pool in threadpoolctl.threadpool_info()}
        process = dict(os.environ), sys.getrecursionlimit(), signal.getsignal(signal.SIGINT)
        others = np.geterr(), np.random.get_state()[1].tolist(), pl.Config.state(), numba.config.DISABLE_JIT
        return libraries, process, others

    pl.select(1)
    before = settings()
    from tests.runtime.test_concurrency import workload
    with ThreadPoolExecutor(8) as pool:
        tables = list(pool.map(lambda job: job(), workload()))
    pathlib.Path(sys.argv[1]).write_bytes(pickle.dumps(tables))
    assert settings() == before
    print(sum(thread.name.startswith("polars-fwl") for thread in threading.enumerate()))
"""


@pytest.mark.parametrize("threads", [1, 3])
def test_many_threads_at_once_with_any_size_of_pool(threads, one_at_a_time, tmp_path):
    helpers = child.run(AT_ONCE, tmp_path / "tables", POLARS_MAX_THREADS=str(threads))
    assert helpers <= threads - 1  # The caller's thread is the first.
    for got, expected in zip(pickle.loads((tmp_path / "tables").read_bytes()), one_at_a_time, strict=True):
        assert_same_table(got, expected)
