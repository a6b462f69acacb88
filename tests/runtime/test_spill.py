"""State past the memory budget goes to a private folder, and nothing outlives a fit or Ctrl-C."""

import stat
import sys
import tempfile

import polars as pl
import pytest

import polars_fwl as fwl
from tests.support import child
from tests.support.scale_data import MODELS, THREE_EFFECTS, ols, panel
from tests.support.truth import assert_same_fit

PANEL = panel()
posix_only = pytest.mark.skipif(sys.platform == "win32", reason="needs POSIX signals and permissions")


@pytest.fixture
def spills(tmp_path, monkeypatch):
    """The permissions of each folder that is made in the test's own temporary folder."""
    made, make = [], tempfile.mkdtemp

    def record(*arguments):
        folder = make(*arguments)
        made.append(stat.S_IMODE((tmp_path / folder).stat().st_mode))
        return folder

    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    monkeypatch.setattr(tempfile, "mkdtemp", record)
    with fwl.Config(memory_budget=0, batch_rows=700):
        yield made


@posix_only
@pytest.mark.parametrize(
    "model",
    [{"absorb": THREE_EFFECTS}, {"cluster": ["worker", "row"]}, {"vcov": fwl.NeweyWest("row", 2, "worker")}],
)
def test_the_folder_is_private_and_gone_after_a_fit(model, spills, tmp_path):
    frame = panel(workers=1_000)
    fit = ols(frame.lazy(), model).collect()
    assert spills == [0o700]
    assert not list(tmp_path.iterdir())
    assert_same_fit(fit, ols(frame, model))


def test_nothing_is_written_within_the_budget(spills):
    with fwl.Config(memory_budget=10**8):
        ols(PANEL.lazy(), MODELS["three effects"]).collect()
    assert not spills


def test_the_folder_is_gone_after_an_error(spills, tmp_path):
    def fail_once_spilled(batch):
        if spills:
            raise ZeroDivisionError
        return batch

    with pytest.raises(ZeroDivisionError):
        ols(PANEL.lazy().map_batches(fail_once_spilled), MODELS["three effects"]).tidy().collect()
    assert not list(tmp_path.iterdir())


def test_the_folder_is_gone_when_a_stream_is_left_early(spills, tmp_path):
    rows = PANEL.lazy().fwl.residualize("y", absorb=THREE_EFFECTS).head(5).collect()
    assert (rows.height, len(spills)) == (5, 1)
    assert not list(tmp_path.iterdir())


def test_the_solver_does_not_read_the_source_again(spills):
    def passes(firm):
        reads = []
        frame = panel(workers=400).with_columns(firm=firm).lazy().map_batches(lambda b: reads.append(1) or b)
        ols(frame, {"absorb": THREE_EFFECTS, "drop_singletons": False}).collect()
        return len(reads)

    chain_of_firms = (pl.col("worker") // 10**12 + pl.col("year") % 2) // 2
    assert passes(chain_of_firms) == passes(pl.col("firm")) <= 5


# The work never ends by itself, so a Ctrl-C that is not heard shows as a hang.
INTERRUPTED = """
    import os, signal, tempfile, threading, time
    from concurrent.futures import Future

    # A shell's background jobs ignore SIGINT. Polars adds its own handler to this one on import.
    signal.signal(signal.SIGINT, signal.default_int_handler)
    import polars as pl
    import polars_fwl as fwl
    from tests.support.scale_data import THREE_EFFECTS, panel

    tempfile.tempdir, output = sys.argv[1:]
    fwl.Config(memory_budget=0, batch_rows=900)
    frame, steps, is_stuck, futures = panel(), [], threading.Event(), []

    def step():
        steps.append(1)
        is_stuck.set()
        time.sleep(0.002)

    def endless_once_spilled(columns, *_):
        columns = columns or frame.columns
        yield frame.select(columns)
        while os.listdir(tempfile.tempdir):
            step()
            yield frame.select(columns)

    def read_for_ever(scratch, position, out):
        while True:
            step()
            read_once(scratch, position, out)

    class Stalled:
        def submit(self, *_):
            futures.append(Future())
            is_stuck.set()
            return futures[-1]

    def press_ctrl_c():
        is_stuck.wait()
        time.sleep(0.05)
        os.kill(os.getpid(), signal.SIGINT)

    def interrupt(work):
        is_stuck.clear()
        threading.Thread(target=press_ctrl_c, daemon=True).start()
        try:
            try:
                work()
            finally:
                time.sleep(0.01)  # After a sink, Polars and Python each raise once.
        except KeyboardInterrupt:
            while os.listdir(tempfile.tempdir) or not all(future.cancelled() for future in futures):
                time.sleep(0.01)
            while True:  # Until the reading ahead has stopped too.
                before = len(steps)
                time.sleep(0.1)
                if len(steps) == before:
                    return is_stuck.is_set()

    def ways(data, rows):
        fit = fwl.ols(data, "y", "x1", absorb=THREE_EFFECTS)
        return [fit.collect, fit.tidy().collect, lambda: rows(fit).sink_parquet(output)]

    scan = pl.io.plugins.register_io_source(endless_once_spilled, schema=frame.schema)
    residuals = scan.fwl.residualize("y", "x1", absorb=THREE_EFFECTS)
    results = list(map(interrupt, ways(scan, lambda _: residuals)))
    parts = fwl.Partitioned([frame.lazy()], Stalled())
    results += map(interrupt, ways(parts, lambda fit: fit.augment(frame)))
    scratch_type = fwl.sources.scan.InterruptibleScratch
    read_once, scratch_type.read = scratch_type.read, read_for_ever
    results += map(interrupt, ways(frame.lazy(), lambda fit: fit.augment(frame)))
    print(json.dumps(results))
"""


@posix_only
def test_ctrl_c_stops_scanning_waiting_and_solving(tmp_path):
    (folder := tmp_path / "temporary").mkdir()
    assert child.run(INTERRUPTED, folder, tmp_path / "out.parquet", POLARS_MAX_THREADS="1") == [True] * 9
    assert not list(folder.iterdir())
