"""How often a query runs: once if its rows can be kept, and never once for each outcome."""

import os
import sys
import tempfile
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from datetime import timedelta
from decimal import Decimal

import polars as pl
import pytest
from polars.testing import assert_frame_equal

import polars_fwl as fwl
from polars_fwl.runtime import spill_file
from polars_fwl.sources import scan, spilled_rows
from polars_fwl.spec.model import build_model
from polars_fwl.spec.plan import Plan
from tests.support.marks import may_warn
from tests.support.scale_data import MODELS, Source, X, ols, panel
from tests.support.truth import assert_same_fit, assert_same_table

PANEL = panel()
CLUSTERED = {"absorb": "firm", "cluster": "firm"}
BYTES_READ = 8 * PANEL.height  # By a model of one Float64 column.


@pytest.fixture(autouse=True)
def small_batches():
    with fwl.Config(batch_rows=250):
        yield


def samples():
    """A source that gives other rows each time."""
    return Source(*(PANEL.sample(800, seed=seed) for seed in range(9)))


@pytest.mark.parametrize("name", MODELS)
@may_warn("repaired")
def test_a_query_within_the_budget_runs_once(name):
    source = samples()
    assert_same_fit(ols(source.scan(), MODELS[name]).collect(), ols(source.frames[0], MODELS[name]))
    assert len(source.passes) == 1


@pytest.mark.parametrize("name", ["HC1", "factors", "outcomes", "three effects", "everything"])
@may_warn("repaired")
def test_a_query_that_is_spilled_runs_once(name, spilled):
    source = samples()
    assert_same_fit(ols(source.scan(), MODELS[name]).collect(), ols(source.frames[0], MODELS[name]))
    assert len(source.passes) == 1


def test_instruments_without_keys_are_spilled_too(spilled):
    source, model = samples(), {"endogenous": "x1", "instruments": ["x2", "w"]}
    assert_same_fit(source.scan().fwl.iv("y", **model).collect(), source.frames[0].fwl.iv("y", **model))
    assert len(source.passes) == 1


@pytest.mark.parametrize("budget", [10**9, 0])
def test_a_transform_runs_its_query_once(budget):
    source, options = samples(), {"absorb": ["firm", "year"], "suffix": "_left"}
    with fwl.Config(memory_budget=budget):
        got = source.scan().fwl.residualize(["y", "x1"], **options).collect()
    assert_same_table(got, source.frames[0].fwl.residualize(["y", "x1"], **options))
    assert len(source.passes) == 1


def test_no_rows_are_read_just_to_find_an_origin(keeping):
    rows = []
    query = PANEL.lazy().map_batches(lambda batch: rows.append(batch.height) or batch, streamable=True)
    assert_same_fit(ols(query, {"x": "row"}).collect(), ols(PANEL, {"x": "row"}))
    assert sum(rows) == PANEL.height


@pytest.mark.parametrize(("budget", "runs"), [(BYTES_READ, 1), (BYTES_READ - 1, 2)])
def test_the_budget_counts_only_the_columns_in_use(budget, runs, not_kept):
    source = Source(PANEL)
    with fwl.Config(memory_budget=budget):
        source.scan().fwl.ols("y", vcov="HC1").collect()
    assert source.passes == [{"y"}] * runs


def test_files_that_cannot_fit_are_not_held_up_to_the_budget(tmp_path, monkeypatch):
    def rows_held(query):
        plan = Plan(build_model("y"), query.collect_schema())
        with fwl.Config(memory_budget=3 * BYTES_READ), closing(scan.read_scan(query, plan)) as reader:
            return sum(map(len, reader._first.held)) if isinstance(reader, scan.ScanReader) else "all"

    monkeypatch.setattr(scan, "ENOUGH_TO_TIME", 0)
    PANEL.write_parquet(whole := tmp_path / "whole.parquet")
    PANEL[:1].write_parquet(tiny := tmp_path / "tiny.parquet")
    assert rows_held(pl.scan_parquet([whole] * 4)) == 250
    assert rows_held(pl.scan_parquet([whole] * 4).filter(pl.col("row") < 100)) == "all"
    assert rows_held(pl.scan_parquet([whole, *[tiny] * 9])) == "all"


@pytest.mark.parametrize("budget", [5 * BYTES_READ, 3 * BYTES_READ])
@pytest.mark.parametrize(("kind", "is_moved"), [("csv", True), ("ndjson", True), ("parquet", False)])
def test_the_last_rows_of_a_text_file_are_held_on_disk(kind, is_moved, budget, tmp_path, monkeypatch):
    moved, move = [], spilled_rows.SpilledRows.moved
    monkeypatch.setattr(spilled_rows.SpilledRows, "moved", lambda *args: moved.append(1) or move(*args))
    monkeypatch.setattr(scan, "HEADROOM", 2 * BYTES_READ)
    monkeypatch.setattr(scan, "LARGE_BATCH", 0)
    getattr(PANEL, f"write_{kind}")(path := tmp_path / "rows")
    with fwl.Config(memory_budget=budget):
        got = ols(getattr(pl, f"scan_{kind}")(path), {"absorb": "year"}).collect()
    assert_same_fit(got, ols(PANEL, {"absorb": "year"}))
    assert bool(moved) == is_moved


def test_one_pass_writes_nothing(spilled, monkeypatch):
    monkeypatch.setattr(tempfile, "TemporaryFile", None)
    assert_same_fit(ols(PANEL.lazy(), {}).collect(), ols(PANEL, {}))


def out_of_room_midway(monkeypatch):
    monkeypatch.setattr(spill_file.SpillFile, "room", lambda file: 80_000)


def failing_midway(monkeypatch):
    monkeypatch.setattr(spill_file.SpillFile, "room", lambda file: 10**9 if file.size < 40_000 else 0)


def slower_than_the_query(monkeypatch):
    monkeypatch.setattr(scan, "ENOUGH_TO_TIME", 20_000)
    monkeypatch.setattr(scan._FirstRun, "seconds_for", lambda *_: 0.0)


def unwritable(monkeypatch):
    monkeypatch.setattr(tempfile, "tempdir", os.path.join(__file__, "no folder"))


@pytest.mark.parametrize("obstacle", [out_of_room_midway, failing_midway, slower_than_the_query, unwritable])
def test_a_spill_that_is_given_up_costs_only_more_runs(obstacle, spilled, monkeypatch):
    obstacle(monkeypatch)
    source = Source(PANEL)
    assert_same_fit(ols(source.scan(), CLUSTERED).collect(), ols(PANEL, CLUSTERED))
    assert len(source.passes) > 1
    changed_early = PANEL.with_columns(PANEL["y"].clone().scatter(0, 0.0))
    with pytest.raises(fwl.SourceChangedError):
        ols(Source(PANEL, changed_early).scan(), CLUSTERED).collect()


@pytest.mark.skipif(sys.platform != "linux", reason="reads the table of mounts")
@pytest.mark.parametrize(("kind", "is_spilled"), [("tmpfs", False), ("ext4", True)])
def test_rows_are_not_spilled_to_a_folder_in_memory(kind, is_spilled, spilled, tmp_path, monkeypatch):
    with tempfile.TemporaryFile() as file:
        device = os.fstat(file.fileno()).st_dev
    mounts = tmp_path / "mounts"
    mounts.write_text(f"36 25 {os.major(device)}:{os.minor(device)} / /tmp rw shared:1 - {kind} none rw\n")
    monkeypatch.setattr(spill_file, "MOUNTS", mounts)
    source = Source(PANEL)
    ols(source.scan(), CLUSTERED).collect()
    assert (len(source.passes) == 1) == is_spilled


def test_every_dtype_comes_back_from_the_spill():
    frame = pl.DataFrame(
        [
            pl.Series("^odd$", [1.5, 2.5, float("nan")], pl.Float32),
            pl.Series("", [1, None, 3], pl.Int8),
            pl.Series("half", [1, 2, 3], pl.Float16),
            pl.Series("narrow", [1, 2, 3], pl.UInt8),
            pl.Series("wide", [2**100, 0, -1], pl.Int128),
            pl.Series("text", ["a long text that is not inlined", None, ""]),
            pl.Series("^category$", ["b", None, "a"], pl.Categorical(pl.Categories("of the spill"))),
            pl.Series("enum", ["b", "b", "a"], pl.Enum(["b", "a"])),
            pl.Series("time", [0, 1, None], pl.Datetime("ns", "Asia/Kolkata")),
            pl.Series("span", [timedelta(1)] * 3),
            pl.Series("money", [Decimal("1.25")] * 3),
            pl.Series("flag", [True, False, None]),
            pl.Series("nested", [{"a": [1]}, None, {"a": []}]),
            pl.Series("nothing", [None] * 3),
        ]
    )
    batches = [frame, pl.concat([frame[1:], frame], rechunk=False)]
    spill = spilled_rows.SpilledRows()
    for batch in batches:
        spill.append(batch)
    for got, expected in zip(spill.batches(frame.columns), batches, strict=True):
        assert got.schema == expected.schema
        assert got.equals(expected)
    assert_frame_equal(next(spill.batches(["enum", "narrow"])), frame.select("enum", "narrow"))


def test_categories_outlive_the_batches_that_brought_them():
    spill = spilled_rows.SpilledRows()
    for text in ("first", "second"):
        spill.append(pl.Series("key", [text], pl.Categorical(pl.Categories("short-lived"))).to_frame())
    assert [batch.item() for batch in spill.batches(["key"])] == ["first", "second"]


def test_python_objects_pass_through_a_transform(keeping):
    frame = PANEL.with_columns(thing=pl.Series([range(i) for i in range(PANEL.height)], dtype=pl.Object))
    got = frame.lazy().fwl.residualize("y", absorb="firm").collect()
    assert got["thing"].to_list() == frame["thing"].to_list()


def with_outcomes(count):
    """Each has its own missing rows."""
    outcomes = {f"y{i}": pl.when(pl.col("row") % 17 != i).then(pl.col("y") + i) for i in range(count)}
    return PANEL.with_columns(**outcomes), list(outcomes)


@pytest.mark.parametrize("model", [{"vcov": "HC1"}, {"x": [*X, "sector"], "absorb": ["worker", "year"]}])
def test_runs_do_not_grow_with_the_outcomes(model, not_kept):
    def runs(count):
        frame, outcomes = with_outcomes(count)
        source, with_y = Source(frame), {**model, "y": outcomes}
        assert_same_fit(ols(source.scan(), with_y).collect(), ols(frame, with_y))
        return len(source.passes)

    assert runs(2) == runs(9)


def test_nor_do_the_runs_of_a_workers_part():
    def runs(count):
        frame, outcomes = with_outcomes(count)
        source, model = Source(frame), {**CLUSTERED, "y": outcomes}
        with ThreadPoolExecutor(1) as executor:
            assert_same_fit(
                ols(fwl.Partitioned([source.scan()], executor), model).collect(), ols(frame, model)
            )
        return len(source.passes)

    assert runs(2) == runs(9)


def test_only_fits_that_run_at_once_count_together_against_the_limit_of_memory(keeping, monkeypatch):
    seen = set()
    monkeypatch.setattr(
        "polars_fwl.pipeline.settle.check_footprint", lambda *_, **how: seen.add(tuple(how.values()))
    )
    frame, outcomes = with_outcomes(2)
    ols(frame.lazy(), {"y": outcomes}).collect()
    assert seen == {(True, keeping == "not_kept")}


def test_outcomes_that_are_missing_together_share_a_fit(keeping):
    frame, _ = with_outcomes(2)
    frame = frame.with_columns(like_y0=pl.col("y0").fill_null(float("nan")) * pl.col("w"))
    outcomes = ["y0", "y", "y1", "like_y0", "count"]
    fit = ols(frame.lazy(), {"y": outcomes}).collect()
    samples = [[outcome.label for outcome in part.outcomes] for part in fit._parts]
    assert samples == [["y0", "like_y0"], ["y", "count"], ["y1"]]
    assert_same_table(fit.tidy(), pl.concat(ols(frame, {"y": y}).tidy() for y in outcomes))


def threads_that_linger():
    ours = [thread for thread in threading.enumerate() if thread.name.endswith("for polars-fwl")]
    for thread in ours:
        thread.join(20)
    return [thread for thread in ours if thread.is_alive()]


def test_one_outcomes_error_ends_the_fits_of_all(not_kept):
    frame, outcomes = with_outcomes(3)
    with pytest.raises(fwl.DataError, match="share a period"):
        ols(frame.lazy(), {"y": outcomes, "vcov": fwl.NeweyWest("year", 1)}).collect()
    assert not threads_that_linger()


def test_an_error_that_is_kept_does_not_keep_the_query_running(spilled):
    with pytest.raises(fwl.DataError, match="zero or positive") as kept:
        ols(PANEL.lazy().with_columns(w=-1.0), {"weights": "w"}).collect()
    assert kept.traceback
    assert not threads_that_linger()
