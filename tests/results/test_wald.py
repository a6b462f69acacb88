"""The model's F test, and tests of linear hypotheses."""

import numpy as np
import polars as pl
import pytest
from scipy import stats

import polars_fwl as fwl
from tests.support import truth
from tests.support.truth import assert_close, glance

X = ["x1", "x2", "z"]


def f_of(fit, restrictions, values=0.0):
    return truth.f_statistic(fit.tidy()["estimate"].to_numpy(), truth.covariance(fit), restrictions, values)


@pytest.mark.parametrize(
    "vcov", ["iid", "HC3", fwl.Cluster("firm"), fwl.NeweyWest("t", 2)], ids=["iid", "HC3", "cluster", "lags"]
)
@pytest.mark.parametrize("options", [{}, {"intercept": False}, {"absorb": ["firm", "year"]}], ids=str)
def test_the_model_test_covers_the_terms_of_x_under_the_chosen_covariance(panel, vcov, options):
    fit = panel.fwl.ols("y", X, vcov=vcov, weights="w", **options)
    summary, expected = glance(fit), f_of(fit, np.eye(fit.tidy().height)[-3:])
    assert summary["df_model"] == 3
    assert_close(summary["f_statistic"], expected)
    assert_close(summary["f_p_value"], stats.f.sf(expected, 3, summary["df_test"]), 1e-6)
    assert_close(fit.wald(*X).row(0)[1:], [expected, 3, summary["df_test"], summary["f_p_value"]])


def test_a_constant_among_the_terms_is_not_tested(panel):
    cells, plain = (panel.fwl.ols("y", ["x1", "sector"], intercept=own, vcov="HC1") for own in (False, True))
    assert_close(glance(cells)["f_statistic"], glance(plain)["f_statistic"])


def test_a_term_without_an_error_leaves_the_model_untested(panel):
    fit = panel.fwl.ols("y", ["x1", (pl.col("t") == 5).alias("spike")], vcov="HC1")
    assert glance(fit)["f_statistic"] is None
    assert fit.wald("x1", "spike")["statistic"][0] is None


def test_more_restrictions_than_clusters_can_carry_are_null(panel):
    fit = panel.fwl.ols("y", X, cluster="sector")
    assert glance(fit)["f_statistic"] is None
    assert fit.wald(*X)["statistic", "p_value"].row(0) == (None, None)
    assert_close(fit.wald("x1", "x2")["statistic"], [f_of(fit, np.eye(4)[1:3])])


@pytest.mark.parametrize(
    ("hypotheses", "restrictions", "values"),
    [
        (["x1"], [[0, 1, 0, 0]], [0]),
        (["x1 = x2"], [[0, 1, -1, 0]], [0]),
        (["x1==2"], [[0, 1, 0, 0]], [2]),
        (["2*x1 - x2/4 + 1 = -z * 1e-1"], [[0, 2, -0.25, 0.1]], [-1]),
        (["-x1 - -x2 = .5"], [[0, -1, 1, 0]], [0.5]),
        (["x1 + x1 = 3 * -2"], [[0, 2, 0, 0]], [-6]),
        (["x1 = x2 = z"], [[0, 1, -1, 0], [0, 0, 1, -1]], [0, 0]),
        (["(Intercept) = 1", " `z` "], [[1, 0, 0, 0], [0, 0, 0, 1]], [1, 0]),
    ],
)
def test_equations_are_read_as_written(panel, hypotheses, restrictions, values):
    fit = panel.fwl.ols("y", X, vcov="HC1")
    assert_close(
        fit.wald(*hypotheses)["statistic", "df"].row(0), [f_of(fit, restrictions, values), len(values)]
    )


@pytest.mark.parametrize("name", ["x1 - x2", "x1x", "2020", "a=b", "sector[mine]", "t^2", "größe"])
def test_any_term_can_be_named(panel, name):
    fit = panel.fwl.ols("y", ["x1", "x2", pl.col("z").alias(name)])
    for text in (f"{name} = 0", f"`{name}`"):
        assert_close(fit.wald(text)["statistic"], fit.tidy()["statistic"][3:] ** 2)


@pytest.mark.parametrize(
    ("hypotheses", "message"),
    [
        ([], "one or more equations"),
        ([3], "as text"),
        (["x11 = 0"], "Did you mean 'x1'"),
        (["x1 ="], "not a term"),
        (["x1 > 0"], "not a term"),
        (["x1 * x2 = 0"], "not linear"),
        (["1 / x1 = 2"], "not linear"),
        (["x1 / 0"], "not linear"),
        (["x1 = x1"], "new way"),
        (["x1 = 0", "2 * x1 = 1"], "new way"),
    ],
)
def test_a_bad_hypothesis_is_explained(panel, hypotheses, message):
    with pytest.raises(fwl.ArgumentError, match=message):
        panel.fwl.ols("y", X).wald(*hypotheses)


def test_each_group_is_tested_and_one_without_the_term_is_null(panel):
    frame = panel.with_columns(x2=pl.col("x2") * (pl.col("region") == "east"))
    with pytest.warns(fwl.FwlWarning):
        table = frame.fwl.ols("y", X, group_by="region").wald("x1 = x2")
    assert_close(
        table["statistic"], [f_of(frame.filter(region="east").fwl.ols("y", X), [[0, 1, -1, 0]]), None]
    )


def test_terms_in_very_different_units_are_tested_together(panel):
    scaled = panel.with_columns(pl.col("x1") * 1e12, pl.col("x2") * 1e-12)
    fits = [frame.fwl.ols("y", X, vcov="HC1") for frame in (scaled, panel)]
    assert_close(fits[0].wald("x1 = x2", "x1 = -x2")["statistic"], fits[1].wald("x1", "x2")["statistic"])


def test_p_values_keep_their_digits_in_the_far_tail():
    # With two degrees of freedom, the two-sided tail is 1 - t / sqrt(t² + 2), or about 1 / t².
    fit = pl.DataFrame({"y": [2**40 - 1, 2**40, 2**40 + 1]}).fwl.ols("y")
    assert_close(fit.tidy()["p_value"], [1 / (3 * 2.0**80)])
    assert_close(fit.wald("(Intercept)")["p_value"], [1 / (3 * 2.0**80)])


def test_t_and_f_agree_far_below_the_precision_of_one(panel):
    fit = panel.fwl.ols(pl.col("x1") * 15 + pl.col("x2"), "x1")
    assert 0 < glance(fit)["f_p_value"] < 1e-250
    assert_close(fit.tidy()["p_value"][1], glance(fit)["f_p_value"])
