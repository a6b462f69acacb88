"""The absorbed coefficients rebuild the fit, under their stated normalisation."""

from datetime import date

import numpy as np
import polars as pl
import pytest

import polars_fwl as fwl
from tests.support import truth
from tests.support.truth import assert_close, evaluate

t = pl.col("t")


def part(frame, fit, effect, level=None, **terms):
    """An effect's share of each row's fitted value. `terms` are the columns that its slopes multiply."""
    table = fit.effects().filter(effect=effect)
    total = np.zeros(frame.height)
    levels = frame.with_columns(level=pl.lit(None) if level is None else level)["level"].cast(pl.String)
    for row in table.iter_rows(named=True):
        column = 1.0 if row["term"] == "(Intercept)" else evaluate(frame, terms[row["term"]]).to_numpy()
        total += levels.eq_missing(row["level"]).to_numpy() * row["estimate"] * column
    return total


def absorbed_part(frame, fit):
    return evaluate(frame, fit.predict()) - frame["x1"] * fit.tidy()["estimate"][0]


def test_one_effect_gives_the_coefficients_of_its_dummies(panel):
    effects = panel.fwl.ols("y", "x1", absorb="firm", weights="w").effects()
    dummies = panel.fwl.ols("y", [fwl.factor("firm"), "x1"], intercept=False, weights="w").tidy()
    assert effects["level"].to_list() == [str(firm) for firm in range(12)]
    assert_close(effects["estimate"], dummies["estimate"][:12])


@pytest.mark.parametrize("weights", [None, "w"])
@pytest.mark.parametrize("islands", [1, 3])
def test_the_largest_term_carries_the_constant_of_each_component(panel, islands, weights):
    island = pl.col("firm") % islands
    frame = panel.with_columns(pl.col("year") % 3 + 10 * island, island=island)
    fit = frame.fwl.ols("y", "x1", absorb=["year", "firm", "region"], weights=weights)
    years, firms, regions = (part(frame, fit, key, key) for key in ("year", "firm", "region"))
    assert_close(years + firms + regions, absorbed_part(frame, fit))
    w = frame[weights].to_numpy() if weights else 1.0
    assert_close([*np.bincount(frame["island"], years * w), (regions * w).sum()], [0] * (islands + 1))


@pytest.mark.parametrize("shift", [0, 2000])
def test_trends_are_in_powers_of_the_time_itself(panel, shift):
    frame = panel.with_columns(t + shift)
    fit = frame.fwl.ols("y", "x1", absorb=["year", fwl.trend("t", 3, per="firm")])
    trends = part(frame, fit, "trend(t) per firm", "firm", **{"t": t, "t^2": t**2, "t^3": t**3})
    assert_close(trends + part(frame, fit, "year", "year"), absorbed_part(frame, fit), 1e-7)


def test_a_smaller_term_with_slopes_averages_zero(panel):
    fit = panel.fwl.ols("y", "x1", absorb=["firm", fwl.trend("t", 2, per="region")], weights="w")
    trends = part(panel, fit, "trend(t) per region", "region", **{"t": t, "t^2": t**2})
    assert_close(trends + part(panel, fit, "firm", "firm"), absorbed_part(panel, fit))
    assert_close(np.average(trends, weights=panel["w"]), 0)


@pytest.mark.parametrize("dtype", [pl.Date, pl.Datetime("ns"), pl.Datetime("ms", "UTC")])
def test_dates_count_days_since_1970(panel, dtype):
    days = t + (date(2020, 1, 1) - date(1970, 1, 1)).days
    frame = panel.with_columns(day=days.cast(pl.Date).cast(dtype), days=days)
    fits = (frame.fwl.ols("y", "x1", absorb=fwl.trend(time, 2, per="firm")) for time in ("day", "days"))
    np.testing.assert_allclose(*(fit.effects()["estimate"] for fit in fits), rtol=1e-7)


def test_waves_and_a_trend_share_one_intercept(panel):
    terms = [fwl.trend("t"), fwl.fourier("t", 12, 2)]
    effects, tidy = panel.fwl.ols("y", absorb=terms).effects(), panel.fwl.ols("y", terms).tidy()
    truth.assert_same_table(effects["term", "estimate"], tidy["term", "estimate"])


def test_levels_of_an_interaction_are_joined(panel):
    effects = panel.fwl.ols("y", absorb=fwl.interact("region", "sector")).effects()
    means = panel.group_by(level=pl.format("{}:{}", "region", "sector")).agg(estimate=pl.mean("y"))
    truth.assert_same_table(effects["level", "estimate"], means.sort("level"))


def test_a_trend_fitted_to_one_time_is_null(panel):
    frame = panel.with_columns(t=pl.when(firm=0).then(7).otherwise(t))
    effects = frame.fwl.ols("y", absorb=fwl.trend("t", per="firm")).effects()
    assert effects["estimate"].is_null().equals(effects["level"] == "0")


def test_integers_with_a_large_origin_keep_their_level(panel):
    frame = panel.with_columns(y=2**55 + pl.col("firm") * 2**20)
    assert_close(frame.fwl.ols("y", absorb="firm").effects()["estimate"] - 2.0**55, np.arange(12) * 2**20)


def test_with_nothing_absorbed_there_are_none(panel):
    assert panel.fwl.ols("y", "x1").effects().shape == (0, 6)
