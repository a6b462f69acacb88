import contextlib
import io
import runpy
import sys
from pathlib import Path

import polars as pl
import pytest

import polars_fwl as fwl
from tests.support.marks import may_warn

pytestmark = may_warn("3 of 7 terms are not ok")  # What the collinearity audit sets out to find.

SCRIPTS = sorted((Path(__file__).resolve().parents[2] / "examples").glob("*.py"))


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    """Run a script once, in an empty folder. Gives what it printed, and its output folder."""
    done = {}

    def run(name):
        if name not in done:
            script, folder = SCRIPTS[0].with_stem(name), tmp_path_factory.mktemp(name)
            with (
                pytest.MonkeyPatch.context() as patch,
                contextlib.chdir(folder),
                contextlib.redirect_stdout(io.StringIO()) as printed,
                pl.Config(),
            ):
                patch.setattr(sys, "argv", [str(script), "out"])
                runpy.run_path(str(script), run_name="__main__")
            done[name] = printed.getvalue(), folder / "out"
        return done[name]

    return run


def line(printed, start):
    return next(text for text in printed.splitlines() if text.startswith(start)).removeprefix(start).split()


@pytest.mark.parametrize("script", SCRIPTS, ids=lambda script: script.stem)
def test_an_example_runs_and_writes_only_to_its_folder(run, script):
    printed, folder = run(script.stem)
    assert printed.strip()
    assert set(folder.parent.iterdir()) <= {folder}


def test_the_wage_panel_ends_in_a_table_of_three_models(run):
    printed, folder = run("wage_panel")
    assert line(printed, "union ")[1] == "0.080***"
    assert line(printed, "Observations") == ["4,360"] * 3
    assert all("schooling" in (folder / f"wages.{kind}").read_text("utf-8") for kind in ("md", "html", "tex"))


def test_adjustment_removes_the_season_and_keeps_the_growth(run):
    _, folder = run("seasonal_adjustment")
    air = pl.read_parquet(folder / "passengers.parquet")
    observed, adjusted = (air[name].log().diff() for name in ("observed", "adjusted"))
    assert adjusted.std() < observed.std() / 2
    assert adjusted.mean() == pytest.approx(observed.mean(), rel=0.05)
    assert (folder / "passengers.png").read_bytes().startswith(b"\x89PNG")


def test_the_nightly_job_accounts_for_every_flight_and_scores_in_another_process(run):
    _, folder = run("nightly_flights")
    fit, cells = fwl.load(folder / "fit.zip"), pl.read_parquet(folder / "days" / "*.parquet")
    fits = fit.glance()
    assert (fits.height, cells["date"].n_unique()) == (cells.n_unique(["origin", "dest"]), 80)
    n_flights = (cells["n_obs"] + cells["n_missing"]).sum()
    assert (fits["n_obs"] + fits["n_missing"] + fits["n_singletons"]).sum() == n_flights
    assert {"ok", "no_data"} <= set(fits["status"])
    scored = pl.read_parquet(folder / "scored.parquet")
    assert scored.equals(fit.augment(pl.read_parquet(folder / "today.parquet")))
    assert scored.select(pl.corr("fitted", "arr_delay")).item() > 0.9


def test_the_audit_finds_the_dependency_and_the_worst_regressor(run):
    printed, folder = run("collinearity_audit")
    assert printed.count("collinear ") == 3
    assert "dropped GNP, with a VIF of 1,789" in printed
    assert (folder / "vif.png").read_bytes().startswith(b"\x89PNG")


def test_the_event_study_ends_in_a_figure_and_a_table_in_under_30_lines(run):
    printed, folder = run("event_study")
    assert line(printed, "Observations") == ["550"] * 2
    assert r"\label{tab:castle}" in (folder / "castle.tex").read_text("utf-8")
    assert (folder / "castle.png").read_bytes().startswith(b"\x89PNG")
    assert len(SCRIPTS[0].with_stem("event_study").read_text("utf-8").splitlines()) < 30
