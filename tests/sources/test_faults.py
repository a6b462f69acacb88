"""A source that breaks gives no fit, and lazy work survives the ways in which people run it."""

import io
import multiprocessing
import os
import pickle
import sys
import types
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor

import polars as pl
import pyarrow as pa
import pyarrow.dataset as ds
import pytest

import polars_fwl as fwl
from polars_fwl.sources import progress
from tests.support import child
from tests.support.scale_data import Source, X, ols, panel
from tests.support.truth import assert_same_fit, assert_same_table

PANEL = panel()
CLUSTERED = {"absorb": "firm", "cluster": "firm"}
POLARS_ERRORS = (pl.exceptions.PolarsError, pl.exceptions.PanicException, OSError)


def ways_to_read(scan):
    def on_a_worker():
        with ThreadPoolExecutor(1) as executor:
            return ols(fwl.Partitioned([scan], executor), {}).collect()

    return [
        ols(scan, {}).collect,
        ols(scan, CLUSTERED).tidy().collect,
        scan.fwl.vif(X).collect,
        scan.fwl.residualize("y", absorb="firm").head(3).collect,
        ols(PANEL.lazy(), {}).augment(scan).collect,
        on_a_worker,
    ]


def test_a_file_cut_short_gives_no_fit(keeping, tmp_path):
    path = tmp_path / "rows.parquet"
    pl.concat([PANEL] * 20).write_parquet(path, row_group_size=1_000)
    scan = pl.scan_parquet(path)
    ways = ways_to_read(scan)
    scan.collect()  # Polars now keeps the footer.
    os.truncate(path, path.stat().st_size // 2)
    for way in ways:
        with fwl.Config(batch_rows=1_000), pytest.raises(POLARS_ERRORS):
            way()


@pytest.mark.parametrize(
    "later", [lambda rows: rows.head(300), lambda rows: rows.filter(pl.col("y") > 0).head(100)]
)
def test_a_stream_that_is_left_early_does_not_hide_a_change(later, not_kept):
    def within(source):
        with fwl.Config(batch_rows=250):
            return later(source.scan().fwl.residualize("y", absorb="firm")).collect()

    steady = Source(PANEL)
    within(steady)
    fitting = [PANEL] * (len(steady.passes) - 1)
    with pytest.raises(fwl.SourceChangedError):
        within(Source(*fitting, PANEL.with_columns(pl.col("y").shuffle(1))))
    reordered = within(Source(*fitting, PANEL.reverse()))
    assert_same_table(reordered, later(PANEL.reverse().fwl.residualize("y", absorb="firm")))


def test_more_lazy_transforms_in_one_query_than_polars_has_threads():
    code = """
        import polars as pl, polars_fwl
        frame = pl.LazyFrame({"y": [1, 2, 3, 6], "g": [0, 1] * 2})
        results = pl.collect_all([frame.fwl.residualize("y", absorb="g") for _ in range(600)])
        print(json.dumps([result["y"].to_list() for result in results]))
    """
    assert child.run(code) == [[-1, -2, 1, 2]] * 600


def test_the_in_memory_engine_does_not_turn_streaming_off(not_kept):
    sizes = []
    rows = (
        Source(PANEL).scan().map_batches(lambda batch: sizes.append(batch.height) or batch, streamable=True)
    )
    with pl.Config(engine_affinity="in-memory"):
        assert_same_fit(ols(rows, CLUSTERED).collect(), ols(PANEL, CLUSTERED))
    assert max(sizes) < PANEL.height


@pytest.mark.parametrize(
    "odd",
    [
        pa.array([0] * PANEL.height, pa.timestamp("s", "+05:30")),
        pa.UnionArray.from_sparse(pa.array([0] * PANEL.height, pa.int8()), [pa.array([0] * PANEL.height)]),
        pa.RunEndEncodedArray.from_arrays([PANEL.height], [1]),
        pa.array([1] * PANEL.height, pa.decimal256(60, 2)),
    ],
    ids=["offset", "union", "runs", "decimal256"],
)
def test_an_arrow_column_that_polars_cannot_read_matters_only_if_it_is_used(odd):
    table = PANEL.drop("sector").to_arrow().append_column("odd", odd)
    expected = ols(PANEL, CLUSTERED)
    assert_same_fit(ols(table, CLUSTERED), expected)
    assert_same_fit(ols(table.combine_chunks().to_batches()[0], CLUSTERED), expected)
    assert_same_fit(ols(ds.dataset(table), CLUSTERED).collect(), expected)
    for data in (table, ds.dataset(table)):
        for model in ({"x": "odd"}, {"absorb": "odd"}, {"x": pl.col("odd").is_null()}):
            with pytest.raises(fwl.FwlError, match=r"'odd'.*Polars cannot read"):
                ols(data, model)


def test_lazy_results_pickle_and_serialise():
    lazy, rows = ols(PANEL.lazy(), CLUSTERED), PANEL.lazy()
    assert_same_fit(pickle.loads(pickle.dumps(lazy)).collect(), ols(PANEL, CLUSTERED))
    means = rows.fwl.fama_macbeth("y", X, time="year")
    assert_same_table(pickle.loads(pickle.dumps(means)).tidy().collect(), means.tidy().collect())
    for query in (lazy.tidy(), lazy.augment(rows), rows.fwl.vif(X), rows.fwl.residualize("y", absorb="firm")):
        assert_same_table(pl.LazyFrame.deserialize(io.BytesIO(query.serialize())).collect(), query.collect())


@pytest.mark.skipif(sys.platform == "win32", reason="cannot fork")
def test_a_pool_that_forks_is_refused():
    pool = ProcessPoolExecutor(1, multiprocessing.get_context("fork"))
    with pool, pytest.raises(fwl.ArgumentError, match="spawn"):
        fwl.Partitioned([PANEL.lazy()], pool)


@pytest.mark.parametrize("stream", [None, types.SimpleNamespace(write=len)])
def test_standard_error_may_be_missing_or_a_logger(stream, monkeypatch):
    monkeypatch.setattr(progress, "DELAY", 0.0)
    monkeypatch.setattr(sys, "stderr", stream)
    assert_same_fit(ols(PANEL.lazy(), {}).collect(), ols(PANEL, {}))


def test_a_thread_may_fit_after_the_script_has_ended():
    code = """
        import threading, numpy as np, polars as pl, polars_fwl
        frame = pl.DataFrame({"x": np.arange(500_000.0), "y": np.arange(500_000) % 7})
        frame.fwl.ols("y", "x")

        def later():
            threading.main_thread().join()
            fits = frame.fwl.ols("y", "x"), frame.lazy().fwl.ols("y", "x").collect()
            print(json.dumps([fit.glance()["n_obs"].item() for fit in fits]))

        threading.Thread(target=later).start()
    """
    assert child.run(code) == [500_000] * 2
