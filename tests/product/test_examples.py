import contextlib
import io
import runpy
import sys
from pathlib import Path

import polars as pl
import pytest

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


def test_the_nightly_job_accounts_for_every_route_and_flight(run):
    _, folder = run("nightly_flights")
    flights, fits = (pl.read_parquet(folder / f"{name}.parquet") for name in ("flights", "fits"))
    assert fits.height == flights.n_unique(["origin", "dest"])
    assert (fits["n_obs"] + fits["n_missing"] + fits["n_singletons"]).sum() == flights.height
    assert {"ok", "no_data"} <= set(fits["status"])
    assert pl.read_parquet(folder / "coefficients.parquet").height == 2 * fits.height


def test_the_alerts_find_the_blizzard_and_thanksgiving(run):
    printed, folder = run("departure_alerts")
    assert "2013-02-08" in printed
    assert "2013-11-28" in printed
    assert (pl.read_parquet(folder / "scores.parquet")["score"] < -5).mean() < 0.02
    assert (folder / "alerts.png").read_bytes().startswith(b"\x89PNG")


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
