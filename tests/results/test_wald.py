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
    assert_close(fit.wald(*X).row(0)[1:5], [expected, 3, summary["df_test"], summary["f_p_value"]])


def test_a_constant_among_the_terms_is_not_tested(panel):
    cells, plain = (
        panel.fwl.ols("y", ["x1", "sector"], intercept=flag, vcov="HC1") for flag in (False, True)
    )
    assert_close(glance(cells)["f_statistic"], glance(plain)["f_statistic"])


def test_a_term_without_an_error_leaves_the_model_untested(panel):
    fit = panel.fwl.ols("y", ["x1", (pl.col("t") == 5).alias("spike")], vcov="HC1")
    assert glance(fit)["f_statistic"] is None
    assert fit.wald("x1", "spike")["statistic", "status"].row(0) == (None, "no_variance")


def test_more_restrictions_than_clusters_can_carry_are_null(panel):
    fit = panel.fwl.ols("y", X, cluster="sector")
    assert glance(fit)["f_statistic"] is None
    assert fit.wald(*X)["statistic", "p_value", "status"].row(0) == (None, None, "too_few_clusters")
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
        (["(x1 + x2) / 2 = -(z - 1) * 3"], [[0, 0.5, 0.5, 3]], [3]),
        (["2 * ((x1) - ((Intercept)))"], [[-2, 2, 0, 0]], [0]),
        (["x1 = x2 = z"], [[0, 1, -1, 0], [0, 0, 1, -1]], [0, 0]),
        (["(Intercept) = 1", " `z` "], [[1, 0, 0, 0], [0, 0, 0, 1]], [1, 0]),
    ],
)
def test_equations_are_read_as_written(panel, hypotheses, restrictions, values):
    fit = panel.fwl.ols("y", X, vcov="HC1")
    assert_close(
        fit.wald(*hypotheses)["statistic", "df"].row(0), [f_of(fit, restrictions, values), len(values)]
    )


@pytest.mark.parametrize(
    "name", ["x1 - x2", "x1x", "2020x", "a=b", "log(z)", "k[-1]", "sector[mine]", "t^2", "größe"]
)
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
        (["x1 / 0"], "divides by zero"),
        (["x1 / (x2 - x2)"], "divides by zero"),
        (["(x1 + x2"], "never closed"),
        (["`x1"], "never closed"),
        (["x1 + x2)"], "cannot be read"),
        (["(" * 500 + "x1" + ")" * 500], "nested"),
        (["2020 = 0"], "backticks"),
        (["x1 / x2 = 1", "x2 / x1 = 1"], "new way"),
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
    assert table["status"].to_list() == ["ok", "collinear"]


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


@pytest.mark.parametrize("name", ["0", "1", "-1", "0.5", "1e0", "1-1"])
def test_a_number_is_a_number_whatever_the_terms_are_named(panel, name):
    fit = panel.fwl.ols("y", ["x1", pl.col("x2").alias(name)])
    assert_close(fit.wald(f"x1 = {name}")["statistic"], [f_of(fit, [[0, 1, 0]], eval(name))])
    assert_close(fit.wald(f"`{name}`")["statistic"], [f_of(fit, [[0, 0, 1]])])


def test_ratios_and_products_are_tested_by_the_delta_method(panel):
    fit = panel.fwl.ols("y", X, cluster="firm")
    _, a, b, c = fit.tidy()["estimate"]
    gradients = np.array([[0, 1 / b, -a / b**2, 0], [0, c, 0, a]])
    gaps = np.array([a / b + 1, a * c - 0.5])
    expected = gaps @ np.linalg.solve(gradients @ truth.covariance(fit) @ gradients.T, gaps) / 2
    assert_close(fit.wald("x1 / x2 = -1", "x1 * z = 0.5")["statistic", "df"].row(0), [expected, 2])


@pytest.mark.parametrize(
    ("name", "value"), [("sector", 0), ("sector", 1), ("x1:sector", 0), ("sector:x1", 0)]
)
def test_a_factors_name_stands_for_all_its_levels(panel, name, value):
    fit = panel.fwl.ols("y ~ x1 * sector", vcov="HC1")
    levels = np.eye(6)[2:4] if name == "sector" else np.eye(6)[4:]
    assert_close(fit.wald(f"{name} = {value}")["statistic", "df"].row(0), [f_of(fit, levels, value), 2])


@pytest.mark.parametrize("missing", [0, 2], ids=["reference", "other"])
def test_a_factor_is_tested_on_the_levels_that_each_group_has(panel, missing):
    frame = panel.with_columns(k=pl.col("t") % 4).filter(
        (pl.col("k") != missing) | (pl.col("region") == "east")
    )
    with pytest.warns(fwl.FwlWarning):
        table = frame.fwl.ols("y ~ x1 + C(k)", group_by="region", vcov="HC1").wald("k", "x1")
    alone = [
        rows.fwl.ols("y ~ x1 + C(k)", vcov="HC1") for rows in frame.sort("region").partition_by("region")
    ]
    assert table["df"].to_list() == [4, 3]
    assert_close(table["statistic"], [glance(fit)["f_statistic"] for fit in alone])


def test_no_other_level_is_offered_for_the_reference(panel):
    fit = panel.fwl.ols("y ~ C(year)")
    with pytest.raises(fwl.ArgumentError, match="is the reference"):
        fit.wald(f"year[{panel['year'].min()}]")


def test_two_factors_cannot_share_an_equation(panel):
    with pytest.raises(fwl.ArgumentError, match="two factors"):
        panel.fwl.ols("y ~ sector + C(year)").wald("sector = year")
