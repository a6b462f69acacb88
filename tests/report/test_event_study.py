import re

import polars as pl
import pytest

import polars_fwl as fwl
from polars_fwl.report.markup import MINUS
from tests.report.test_plot import drawn
from tests.support.staggered import make_staggered

NUMBERS = ["estimate", "conf_low", "conf_high"]


@pytest.fixture(scope="module")
def frame():
    return make_staggered()


def fit_of(frame, term=None, **options):
    term = term or fwl.event_time("year", "start", **options)
    return frame.fwl.ols("y", [term, "x"], absorb=["unit", "year"], cluster="unit")


def ticks(chart):
    return re.findall(rf">((?:[≤≥] )?{MINUS}?\d+)<", drawn(chart).partition("Y-axis")[0])


def test_time_runs_forwards_through_a_reference_at_zero(frame):
    fit = fit_of(frame, window=(-3, 2))
    chart = fwl.plot.event_study(fit)
    assert chart.data["x"].to_list() == [-3, -2, -1, 0, 1, 2]
    assert chart.data.filter("reference")["period", "estimate", "conf_low"].rows() == [(-1, 0, None)]
    assert chart.data.filter(~pl.col("reference"))[NUMBERS].equals(fit.tidy()[:-1][NUMBERS])
    assert chart.data["relation"].to_list() == ["≤", "=", "=", "=", "=", "≥"]
    assert ticks(chart) == [f"≤ {MINUS}3", f"{MINUS}2", f"{MINUS}1", "0", "1", "≥ 2"]


def test_fits_share_a_panel_and_keep_their_own_ends_and_references(frame):
    fits = {"Short": fit_of(frame, window=(-2, 1), ref=-2), "<Long>": fit_of(frame.lazy(), ref=[-6, -1])}
    chart = fwl.plot.event_study(fits, labels={"y": "wage", "event_time": "Years"})
    references = chart.data.filter("reference")["model", "period", "relation"].rows()
    assert references == [("Short", -2, "≤"), ("<Long>", -6, "="), ("<Long>", -1, "=")]
    assert chart.data["x"].is_unique().all()
    assert (chart.data["x"].round() == chart.data["period"]).all()
    assert "≥ 1" not in ticks(chart)  # Only one of the fits pools there.
    assert all(f">{text}<" in drawn(chart) for text in ["<Long>", "Effect on wage", "Years"])


def test_an_interaction_has_a_path_for_each_level(frame):
    fit = fit_of(frame, fwl.interact(fwl.factor("start"), fwl.event_time("year", "start")))
    points = fwl.plot.event_study(fit, labels={"start": "Cohort"}).data
    spans = points.group_by("model", maintain_order=True).agg(pl.col("period").min()).rows()
    assert spans == [("Cohort = 2003", -3), ("Cohort = 2005", -5), ("Cohort = 2006", -6)]
    chosen = fwl.plot.event_study(fit, keep="start[2005]:event_time").data
    assert chosen[NUMBERS].equals(points.filter(model="Cohort = 2005")[NUMBERS])


def test_a_frame_of_estimates_is_a_path(frame):
    fit, pooled = fit_of(frame), fit_of(frame, window=(-2, 2), ref=-2)
    points = fwl.plot.event_study({"Pooled": pooled, "Frame": fit.tidy().reverse()}).data.filter(
        model="Frame"
    )
    assert points.drop("model", "x").equals(fwl.plot.event_study(fit).data.drop("model", "x"))
    assert not fwl.plot.event_study(fit.tidy().tail(4)).data["reference"].any()


def test_a_factor_of_calendar_years_is_drawn_too(frame):
    frame = frame.with_columns(treated=pl.col("start").is_not_null())
    chart = fwl.plot.event_study(fit_of(frame, fwl.interact(fwl.factor("year", ref=2002), "treated")))
    assert ticks(chart) == [str(year) for year in range(2000, 2009)]
    assert chart.data.filter("reference")["period"].to_list() == [2002]


def test_a_long_study_has_few_ticks():
    chart = fwl.plot.event_study(fit_of(make_staggered(years=70), window=(-5, 58)))
    assert ticks(chart) == [f"≤ {MINUS}5", *map(str, range(0, 53, 4)), "≥ 58"]


def test_what_cannot_be_drawn_says_why(frame):
    with pytest.raises(fwl.ArgumentError, match="'Plain' has no event time"):
        fwl.plot.event_study({"Study": fit_of(frame), "Plain": frame.fwl.ols("y", "x")})
    with pytest.raises(fwl.LimitError, match="21 paths"):
        fwl.plot.event_study([fit_of(frame)] * 21)
