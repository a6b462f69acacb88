"""Long work shows a bar where someone is watching, and nowhere else."""

import os
import sys
import types
from concurrent.futures import ThreadPoolExecutor

import polars as pl
import pytest

import polars_fwl as fwl
from polars_fwl.sources import progress

FRAME = pl.LazyFrame({"y": [1.0, 3.0, 2.0, 5.0], "x": [1, 2, 3, 4]})
END = "(end)"


@pytest.fixture
def all_work_is_long(monkeypatch):
    monkeypatch.setattr(progress, "DELAY", 0.0)
    monkeypatch.delitem(sys.modules, "ipykernel", raising=False)


def on_a_terminal(work):
    """What the work writes to standard error."""
    termios = pytest.importorskip("termios")
    screen, device = os.openpty()
    termios.tcsetwinsize(device, (24, 100))
    with open(device, "w") as stream, open(screen, "rb", 0) as shown, pytest.MonkeyPatch.context() as patch:
        patch.setattr(sys, "stderr", stream)
        work()
        print(END, file=stream, flush=True)
        text = b""
        while END.encode() not in text:
            text += shown.read(4096)
    return text.decode().partition(END)[0]


def fit(data=FRAME):
    fwl.ols(data, "y", "x", vcov="HC1").tidy().collect()


def test_a_terminal_shows_each_pass(all_work_is_long, spilled):
    shown = on_a_terminal(fit)
    assert "polars-fwl, pass 1" in shown
    assert "polars-fwl, pass 2: 100%" in shown  # The first pass counted the rows.
    assert "pass 2" in on_a_terminal(FRAME.fwl.residualize("y", "x").collect)


def test_workers_are_counted_in_parts(all_work_is_long):
    with ThreadPoolExecutor(1) as executor:
        assert "1/2" in on_a_terminal(lambda: fit(fwl.Partitioned([FRAME, FRAME], executor)))


def test_config_turns_it_off(all_work_is_long):
    with fwl.Config(progress=False):
        assert on_a_terminal(fit) == ""


def test_short_work_shows_nothing(monkeypatch):
    monkeypatch.setattr(progress, "DELAY", 1e6)
    assert on_a_terminal(fit) == ""


def test_a_log_stays_silent_and_a_notebook_does_not(all_work_is_long, capfd, monkeypatch):
    fit()
    assert capfd.readouterr() == ("", "")
    monkeypatch.setitem(sys.modules, "ipykernel", types.ModuleType("ipykernel"))
    fit()
    assert "polars-fwl, pass 1" in capfd.readouterr().err
