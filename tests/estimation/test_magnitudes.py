"""Units change nothing while Float64 holds the products of a fit. Past that, the fit says so."""

import polars as pl
import pytest

import polars_fwl as fwl
from tests.support.truth import assert_close, evaluate, glance

ABSORBED = [(), "firm", ["firm", "year"], [fwl.trend("t", per="firm"), "year"]]
ERRORS = ["iid", "HC1", "HC3", fwl.Cluster("firm"), fwl.DriscollKraay("year", 1)]


def scaled(panel, **powers):
    return panel.with_columns(pl.col(name) * 10.0**power for name, power in powers.items())


def unit_free(frame, absorb, vcov):
    fit = frame.fwl.ols("y", ["x1", "x2"], absorb=absorb, weights="w", vcov=vcov)
    return [*fit.tidy()["statistic"], glance(fit)["r_squared"], glance(fit)["f_statistic"], *fit.vif()["vif"]]


@pytest.mark.parametrize("absorb", ABSORBED)
@pytest.mark.parametrize("vcov", ERRORS)
def test_units_change_nothing_within_the_range(panel, absorb, vcov):
    expected = unit_free(panel, absorb, vcov)
    for powers in [{"y": -130}, {"y": 130}, {"x1": -130}, {"x1": 130}, {"y": -60, "x1": 60}, {"w": -130}]:
        assert_close(unit_free(scaled(panel, **powers), absorb, vcov), expected)


@pytest.mark.parametrize("absorb", ABSORBED)
@pytest.mark.parametrize(
    "powers", [{"y": -200}, {"y": 200}, {"x1": -200}, {"y": -100, "x1": 100}, {"y": -100, "w": -150}], ids=str
)
def test_a_fit_beyond_it_is_refused(panel, absorb, powers):
    with pytest.raises(fwl.DataError, match="Rescale"):
        unit_free(scaled(panel, **powers), absorb, "iid")


@pytest.mark.parametrize("powers", [{"y": -100, "x1": -100}, {"y": 100, "x1": 100}, {"w": -200}], ids=str)
def test_robust_errors_need_more_room(panel, powers):
    frame = scaled(panel, **powers)
    assert_close(unit_free(frame, (), "iid"), unit_free(panel, (), "iid"))
    with pytest.raises(fwl.DataError, match="Rescale"):
        unit_free(frame, (), "HC1")


def test_a_tiny_group_gets_a_status_and_changes_no_other(panel):
    frame = panel.with_columns(y=pl.when(region="east").then(pl.col("y") * 1e-200).otherwise("y"))
    with pytest.warns(fwl.FwlWarning, match="Rescale"):
        fits = frame.lazy().fwl.ols("y", "x1", absorb="firm", group_by="region").collect().glance()
    assert fits["status"].to_list() == ["not_converged", "ok"]
    assert_close(
        fits["rss"], [None, glance(panel.filter(region="west").fwl.ols("y", "x1", absorb="firm"))["rss"]]
    )


@pytest.mark.parametrize("power", [-200, 200])
def test_a_transform_needs_the_outcomes_squares_only_with_several_terms(panel, power):
    frame = scaled(panel, y=power)
    for expr in (fwl.demean("y"), fwl.detrend("y", "t", group_by="firm"), fwl.residualize("y", "x1")):
        assert_close(evaluate(frame, expr) / 10.0**power, evaluate(panel, expr))
    with pytest.raises(fwl.DataError, match="Rescale"):
        evaluate(frame, fwl.residualize("y", absorb=["firm", "year"]))


def test_centred_columns_are_judged_by_their_spread(panel):
    centred = panel.with_columns(pl.col("y", "x1") - pl.col("y", "x1").mean())
    statistic = centred.fwl.ols("y", "x1").tidy()["statistic"][1]
    assert_close(scaled(centred, y=-135).fwl.ols("y", "x1").tidy()["statistic"][1], statistic)
    with pytest.raises(fwl.DataError, match="Rescale"):
        scaled(centred, y=80, x1=80).fwl.ols("y", "x1", vcov="HC1")


@pytest.mark.parametrize(("y", "x"), [("tiny", "other"), ("other", "tiny")])
def test_tiny_values_that_cancel_are_not_zeros(y, x):
    frame = pl.DataFrame({"tiny": [0.0, 1e-200, -1e-200, 0.0], "other": [1.0, 2.0, 4.0, 3.0]})
    with pytest.raises(fwl.DataError, match="Rescale"):
        frame.fwl.ols(y, x)


@pytest.mark.parametrize("column", ["y", "x1", "z"])
def test_instruments_have_the_same_range(panel, column):
    with pytest.raises(fwl.DataError, match="Rescale"):
        scaled(panel, **{column: -200}).fwl.iv("y", "x2", endogenous="x1", instruments="z")
