"""State past the memory budget goes to a private file, and nothing outlives a fit, Ctrl-C or a kill."""

import errno
import io
import os
import shutil
import signal
import stat
import subprocess
import sys
import tempfile
import threading

import polars as pl
import pytest

import polars_fwl as fwl
from polars_fwl.runtime.relay import Relay
from tests.support import child
from tests.support.scale_data import MODELS, THREE_EFFECTS, ols, panel
from tests.support.truth import assert_same_fit

PANEL = panel()
posix_only = pytest.mark.skipif(sys.platform == "win32", reason="needs POSIX signals and permissions")


@pytest.fixture
def spills(tmp_path, monkeypatch):
    """Each temporary file that is opened, in the test's own folder."""
    opened, open_file = [], tempfile.TemporaryFile

    def record(**options):
        opened.append(open_file(**options))
        if sys.platform != "win32":
            assert stat.S_IMODE(os.fstat(opened[-1].fileno()).st_mode) == 0o600
        assert sys.platform == "win32" or not list(tmp_path.iterdir())
        return opened[-1]

    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    monkeypatch.setattr(tempfile, "TemporaryFile", record)
    with fwl.Config(memory_budget=0, batch_rows=700):
        yield opened


@pytest.mark.parametrize(
    "model",
    [{"absorb": THREE_EFFECTS}, {"cluster": ["worker", "row"]}, {"vcov": fwl.NeweyWest("row", 2, "worker")}],
)
def test_the_file_is_private_and_closed_after_a_fit(model, spills):
    frame = panel(workers=1_000)
    fit = ols(frame.lazy(), model).collect()
    assert {file.closed for file in spills} == {True}
    assert_same_fit(fit, ols(frame, model))


def test_nothing_is_written_within_the_budget(spills):
    with fwl.Config(memory_budget=10**8):
        ols(PANEL.lazy(), MODELS["three effects"]).collect()
    assert not spills


def test_the_file_is_closed_after_an_error(spills):
    with pytest.raises(fwl.DataError, match="share a period"):
        ols(
            pl.concat([panel(workers=1_000)] * 2).lazy(), {"vcov": fwl.NeweyWest("row", 2, "worker")}
        ).collect()
    assert {file.closed for file in spills} == {True}


def test_the_file_is_closed_when_a_stream_is_left_early(spills):
    rows = PANEL.lazy().fwl.residualize("y", absorb=THREE_EFFECTS).head(5).collect()
    assert rows.height == 5
    for thread in threading.enumerate():
        if isinstance(thread, Relay):
            thread.join(20)
    assert {file.closed for file in spills} == {True}


class FullFile(io.BytesIO):
    def write(self, _):
        raise OSError(errno.ENOSPC, "No space left on device")


def nearly_full(_, usage=shutil.disk_usage(".")):  # noqa: B008
    return usage._replace(free=1_000)


@pytest.mark.parametrize(
    ("module", "name", "value", "cause"),
    [
        (tempfile, "tempdir", os.path.join(__file__, "no folder"), "no folder"),
        (tempfile, "TemporaryFile", lambda **_: FullFile(), "No space left"),
        (shutil, "disk_usage", nearly_full, "nearly full"),
    ],
    ids=["unwritable", "full", "nearly full"],
)
def test_a_spill_that_fails_names_the_remedy(module, name, value, cause, spills, monkeypatch):
    monkeypatch.setattr(module, name, value)
    for query in (
        ols(PANEL.lazy(), MODELS["three effects"]).tidy(),
        PANEL.lazy().fwl.residualize("y", absorb=THREE_EFFECTS),
    ):
        with pytest.raises(fwl.LimitError, match=f"{cause}.*TMPDIR.*memory_budget"):
            query.collect()


KILLED = """
    import time
    import polars_fwl as fwl
    from polars_fwl.runtime.spill_file import SpillFile
    from tests.support.scale_data import MODELS, ols, panel

    SpillFile.read = lambda *_: print("spilled", flush=True) or time.sleep(300)
    fwl.Config(memory_budget=0)
    ols(panel().lazy(), MODELS["three effects"]).collect()
"""


@posix_only
def test_a_killed_process_leaves_nothing(tmp_path):
    environment = os.environ | {"TMPDIR": str(tmp_path)}
    with subprocess.Popen(child.command(KILLED), env=environment, stdout=subprocess.PIPE) as process:
        said = process.stdout.readline()
        process.send_signal(signal.SIGKILL)
    assert said.startswith(b"spilled")
    assert not list(tmp_path.iterdir())


def test_the_solver_does_not_read_the_source_again(spills, monkeypatch):
    monkeypatch.setattr("polars_fwl.sources.spilled_rows.DISK_SHARE", 0.0)

    def passes(firm):
        reads = []
        frame = panel(workers=400).with_columns(firm=firm).lazy().map_batches(lambda b: reads.append(1) or b)
        ols(frame, {"absorb": THREE_EFFECTS, "drop_singletons": False}).collect()
        return len(reads)

    chain_of_firms = (pl.col("worker") // 10**12 + pl.col("year") % 2) // 2
    # The keys, the sums by level, and the cross-products if those sums lose digits.
    assert max(passes(chain_of_firms), passes(pl.col("firm"))) <= 3


# The work never ends by itself, so a Ctrl-C that is not heard shows as a hang.
INTERRUPTED = """
    import os, signal, tempfile, threading, time
    from concurrent.futures import Future

    # A shell's background jobs ignore SIGINT. Polars adds its own handler to this one on import.
    signal.signal(signal.SIGINT, signal.default_int_handler)
    import polars as pl
    import polars_fwl as fwl
    from tests.support.scale_data import THREE_EFFECTS, panel

    output, spills, open_file = sys.argv[1], [], tempfile.TemporaryFile
    tempfile.TemporaryFile = lambda **options: spills.append(open_file(**options)) or spills[-1]
    fwl.Config(memory_budget=0, batch_rows=900)
    frame, steps, is_stuck, futures = panel(), [], threading.Event(), []

    def step():
        steps.append(1)
        is_stuck.set()
        time.sleep(0.002)

    def endless(columns, *_):
        while True:
            step()
            yield frame.select(columns or frame.columns)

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
            while not all([file.closed for file in spills] + [future.cancelled() for future in futures]):
                time.sleep(0.01)
            while True:  # Until the reading ahead has stopped too.
                before = len(steps)
                time.sleep(0.1)
                if len(steps) == before:
                    return is_stuck.is_set()

    def ways(data, rows):
        fit = fwl.ols(data, "y", "x1", absorb=THREE_EFFECTS)
        return [fit.collect, fit.tidy().collect, lambda: rows(fit).sink_parquet(output)]

    scan = pl.io.plugins.register_io_source(endless, schema=frame.schema)
    residuals = scan.fwl.residualize("y", "x1", absorb=THREE_EFFECTS)
    results = list(map(interrupt, ways(scan, lambda _: residuals)))
    parts = fwl.Partitioned([frame.lazy()], Stalled())
    results += map(interrupt, ways(parts, lambda fit: fit.augment(frame)))
    scratch_type = fwl.runtime.scratch.InterruptibleScratch
    read_once, scratch_type.read = scratch_type.read, read_for_ever
    results += map(interrupt, ways(frame.lazy(), lambda fit: fit.augment(frame)))
    print(json.dumps(results))
"""


@posix_only
def test_ctrl_c_stops_scanning_waiting_and_solving(tmp_path):
    assert child.run(INTERRUPTED, tmp_path / "out.parquet", POLARS_MAX_THREADS="1") == [True] * 9
