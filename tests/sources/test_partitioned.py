"""Parts on threads, on spawned processes and on a Dask cluster give what one frame gives."""

import multiprocessing
import os
import pickle
import signal
from concurrent.futures import Future, ProcessPoolExecutor, ThreadPoolExecutor

import polars as pl
import pytest
from distributed import Client, LocalCluster

import polars_fwl as fwl
from polars_fwl.spec import partitioned
from tests.support.marks import may_warn
from tests.support.scale_data import MODELS, X, ols, panel
from tests.support.truth import assert_same_fit, assert_same_table

PANEL = panel()
CLUSTERED = {"x": ["x1", "sector"], "absorb": "firm", "cluster": "firm"}


@pytest.fixture(scope="module")
def threads():
    with ThreadPoolExecutor(2) as executor:
        yield executor


@pytest.fixture(scope="module")
def processes():
    with ProcessPoolExecutor(2, multiprocessing.get_context("spawn")) as executor:
        yield executor


@pytest.fixture(scope="module")
def dask():
    options = {"host": "127.0.0.1", "dashboard_address": None, "processes": True}
    with (
        LocalCluster(n_workers=2, threads_per_worker=1, **options) as cluster,
        Client(cluster) as client,
    ):
        yield client


@pytest.fixture(params=["threads", "processes", "dask"])
def executor(request):
    return request.getfixturevalue(request.param)


@pytest.fixture(scope="module")
def files(tmp_path_factory):
    """A glob of three files, one of them empty."""
    folder = tmp_path_factory.mktemp("parts")
    for i, part in enumerate([PANEL[:500], PANEL.clear(), PANEL[500:]]):
        part.write_parquet(folder / f"{i}.parquet")
    return folder / "*.parquet"


class Recorder:
    """An executor that runs at once, and counts the bytes that would cross a network."""

    def __init__(self):
        self.sent, self.returned = [], []

    def submit(self, function, *arguments):
        future, message = Future(), pickle.dumps((function, arguments))
        future.set_result(function(*arguments))
        self.sent.append(len(message))
        self.returned.append(len(pickle.dumps(future.result())))
        return future


def in_parts(executor, *frames):
    return fwl.Partitioned([frame.lazy() for frame in frames], executor=executor)


@pytest.mark.parametrize("name", MODELS)
@may_warn("repaired")
def test_every_model_agrees(name, executor, files):
    with fwl.Config(batch_rows=300):
        got = ols(fwl.Partitioned(files, executor=executor), MODELS[name]).collect()
    assert_same_fit(got, ols(PANEL, MODELS[name]))


def test_vif_and_lazy_tables(executor, files):
    data, options = fwl.Partitioned(files, executor=executor), {"absorb": "firm", "group_by": "region"}
    assert_same_table(fwl.vif(data, X, **options).collect(), PANEL.fwl.vif(X, **options))
    assert_same_table(ols(data, options).tidy().collect(), ols(PANEL, options).tidy())
    assert_same_table(ols(data, options).augment(PANEL).collect(), ols(PANEL, options).augment(PANEL))


def test_summaries_from_workers_spill(processes, files):
    with fwl.Config(memory_budget=0):
        got = ols(fwl.Partitioned(files, executor=processes), MODELS["three effects"]).collect()
    assert_same_fit(got, ols(PANEL, MODELS["three effects"]))


def test_parts_that_meet_categories_in_other_orders(executor):
    frame = PANEL.with_columns(pl.col("firm").cast(pl.Categorical)).sort("sector", descending=True)
    parts = [part.with_columns(pl.col("firm", "sector").cast(pl.String)) for part in frame.iter_slices(130)]
    parts = [part.lazy().with_columns(pl.col("firm", "sector").cast(pl.Categorical)) for part in parts]
    assert_same_fit(ols(in_parts(executor, *parts), CLUSTERED).collect(), ols(frame, CLUSTERED))


def test_huge_integers_keep_their_digits(executor):
    frame = PANEL.with_columns(pl.col("row") + 2**62).sort("row", descending=True)
    got = ols(in_parts(executor, frame.clear(), frame[:500], frame[500:]), {"x": "row"}).collect()
    assert_same_table(got.tidy()[1, :], ols(PANEL, {"x": "row"}).tidy()[1, :])


def test_empty_parts_anywhere(threads):
    empty, model = PANEL.clear(), {**MODELS["three effects"], "x": ["x1", "count"]}
    assert_same_fit(ols(in_parts(threads, empty, PANEL, empty), model).collect(), ols(PANEL, model))
    with pytest.raises(fwl.DataError):
        ols(in_parts(threads, empty, empty), model).collect()


def test_unused_columns_and_column_order_may_differ(threads):
    other = PANEL[500:].select(reversed(PANEL.columns)).drop("w").with_columns(row=pl.lit("text"))
    assert_same_fit(ols(in_parts(threads, PANEL[:500], other), CLUSTERED).collect(), ols(PANEL, CLUSTERED))


@pytest.mark.parametrize(
    ("other", "message"),
    [
        (PANEL.drop("x1"), r"'x1' is missing from parts\[1\]"),
        (PANEL.cast({"x1": pl.String}), r"'x1' is String in parts\[1\], but it is Float64"),
        (PANEL.cast({"date": pl.Datetime}), r"'date' is Datetime"),
        (PANEL.cast({"year": pl.Float64}), r"'year' is Float64"),
    ],
    ids=["missing", "text", "time", "key"],
)
def test_parts_that_differ_in_a_used_column_are_named(other, message, executor):
    model = {"x": pl.col("x1") * 2, "absorb": fwl.trend("date"), "cluster": "year"}
    with pytest.raises(fwl.DataError, match=message):
        ols(in_parts(executor, PANEL, other), model).collect()


@pytest.mark.parametrize(
    "model",
    [
        {"x": pl.col("x1").shift()},
        {"y": pl.col("y") - pl.col("y").mean()},
        {"x": pl.col("x1").fwl.demean("firm")},
        {"x": pl.col(X).rank()},
        {"weights": pl.col("w") / pl.col("w").sum().over("firm")},
        {"absorb": fwl.trend(pl.int_range(pl.len()))},
        {"group_by": pl.col("x1") > pl.col("x1").median()},
        {"cluster": pl.col("firm").rle_id()},
    ],
)
def test_expressions_that_are_not_row_wise_are_refused(model, threads):
    with pytest.raises(fwl.ArgumentError, match="row-wise"):
        ols(in_parts(threads, PANEL), model)


def test_large_files_are_split_between_row_groups(tmp_path, threads, monkeypatch):
    monkeypatch.setattr(partitioned, "PART_ROWS", 250)
    path = tmp_path / "panel [1].parquet"
    PANEL.write_parquet(path, row_group_size=100)
    data = fwl.Partitioned(path, executor=threads)
    assert [part.collect().height for part in data.parts] == [300, 300, 300]
    assert_same_fit(ols(data, CLUSTERED).collect(), ols(PANEL, CLUSTERED))


def test_wrong_arguments(tmp_path, threads):
    for parts in ([], [PANEL], PANEL, PANEL.lazy(), None, tmp_path, tmp_path / "*.parquet"):
        with pytest.raises(fwl.ArgumentError, match="Parquet files"):
            fwl.Partitioned(parts, executor=threads)
    with pytest.raises(fwl.ArgumentError, match="executor"):
        fwl.Partitioned([PANEL.lazy()], executor=4)
    with pytest.raises(fwl.ArgumentError, match="not Partitioned"):
        fwl.residualize_frame(in_parts(threads, PANEL), "y")


def test_errors_on_workers_keep_their_type(executor, tmp_path):
    with pytest.raises(fwl.DataError, match="zero or positive"):
        ols(in_parts(executor, PANEL, PANEL.with_columns(w=-1.0)), {"weights": "w"}).collect()
    with pytest.raises(FileNotFoundError):
        ols(in_parts(executor, PANEL, pl.scan_parquet(tmp_path / "gone.parquet")), {}).collect()


def test_a_part_that_changes_is_an_error(executor):
    sample = PANEL.lazy().filter(pl.int_range(pl.len()).shuffle() < 600)
    with pytest.raises(fwl.SourceChangedError):
        ols(in_parts(executor, PANEL, sample), {"vcov": "HC1"}).collect()


@pytest.mark.parametrize(
    "model",
    [
        {},
        {"vcov": "HC1", "weights": "w", "group_by": "region"},
        {"absorb": ["firm", "year"], "cluster": ["firm", "year"]},
        MODELS["Driscoll-Kraay"],
        CLUSTERED,
    ],
)
def test_traffic_does_not_grow_with_the_rows_of_a_part(model, tmp_path):
    def traffic(copies):
        pl.concat([PANEL] * copies, rechunk=True).write_parquet(path := tmp_path / f"{copies}.parquet")
        ols(fwl.Partitioned(path, executor=(recorder := Recorder())), model).collect()
        return sum(recorder.sent) + sum(recorder.returned)

    assert traffic(100) < 1.5 * traffic(10)


def test_killing_a_worker_in_mid_fit_changes_nothing(dask, tmp_path):
    calls, owner = tmp_path / "calls", os.getpid()

    def kill_this_worker_in_the_third_pass(batch):
        with calls.open("a") as log:
            log.write(f"{os.getpid()}\n")
        if len(calls.read_text().split()) == 3 and os.getpid() != owner:
            os.kill(os.getpid(), getattr(signal, "SIGKILL", signal.SIGTERM))
        return batch

    parts = [part.lazy() for part in PANEL.iter_slices(150)]
    parts[3] = parts[3].map_batches(kill_this_worker_in_the_third_pass)
    got = ols(fwl.Partitioned(parts, executor=dask), MODELS["three effects"]).collect()
    assert_same_fit(got, ols(PANEL, MODELS["three effects"]))
    readers = calls.read_text().split()
    assert len(readers) > 3
    assert readers[2] not in readers[3:]
