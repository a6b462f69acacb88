"""Functions of the coefficients, with their errors."""

import numpy as np
import polars as pl
import pytest
from polars.testing import assert_frame_equal
from scipy import stats

import polars_fwl as fwl
from tests.support import truth
from tests.support.truth import assert_close, glance

X = ["x1", "x2", "z"]
FUNCTIONS = {
    "x1 + x2": lambda a, b, c: a + b,
    "(x1 + x2) / 2 - z + 1": lambda a, b, c: (a + b) / 2 - c + 1,
    "x1 / x2": lambda a, b, c: a / b,
    "-x1 / (2 * x2)": lambda a, b, c: -a / (2 * b),
    "x1 * x1 * z": lambda a, b, c: a * a * c,
    "(x1 + z) / (1 - x2) / z": lambda a, b, c: (a + c) / (1 - b) / c,
}


@pytest.mark.parametrize(
    "options", [{}, {"vcov": "HC1", "weights": "w"}, {"absorb": "year", "cluster": "firm"}], ids=str
)
def test_errors_are_those_of_the_delta_method(panel, options):
    fit = panel.fwl.ols("y", X, conf_level=0.9, **options)
    slopes, covariance = fit.tidy()["estimate"].to_numpy()[-3:], truth.covariance(fit)[-3:, -3:]
    table, t = fit.contrast(*FUNCTIONS), stats.t(glance(fit)["df_test"])
    assert table["term"].to_list() == list(FUNCTIONS)
    for row, function in zip(table.rows(named=True), FUNCTIONS.values(), strict=True):
        gradient = np.array([function(*(slopes + 1e-30j * step)).imag / 1e-30 for step in np.eye(3)])
        estimate, error = function(*slopes), np.sqrt(gradient @ covariance @ gradient)
        assert_close(
            [row["estimate"], row["std_error"], row["p_value"], row["conf_high"]],
            [estimate, error, 2 * t.sf(abs(estimate / error)), estimate + t.ppf(0.95) * error],
            1e-8,
        )
        assert_close(fit.wald(row["term"])["statistic"], [row["statistic"] ** 2])


def test_a_term_alone_has_its_row_of_tidy(panel):
    fit = panel.fwl.ols(["y", "z"], ["x1", "sector"], group_by="region", cluster="firm")
    table = fit.contrast(fit.tidy()["term"].unique(maintain_order=True).to_list())
    assert_frame_equal(table, fit.tidy().with_columns(vif=pl.lit(None, pl.Float64)), rel_tol=1e-9)


def test_a_difference_is_the_coefficient_of_a_rewritten_model(panel):
    rewritten = panel.fwl.ols("y", ["x1", pl.col("x1") + pl.col("x2")], vcov="HC3").tidy()
    table = panel.fwl.ols("y", ["x1", "x2"], vcov="HC3").contrast("x1 - x2")
    assert_close(table["estimate", "std_error"].row(0), rewritten["estimate", "std_error"].row(1))


def test_groups_and_outcomes_give_what_separate_fits_would(panel):
    frame = panel.with_columns(
        other=pl.when(pl.col("t") % 5 > 0).then(pl.col("y") ** 2), square=pl.col("z") ** 2
    )
    outcomes = ["y", "other", "square"]
    lazy = frame.lazy().fwl.ols(outcomes, X, group_by="region", vcov="HC1")
    alone = [
        rows.fwl.ols(y, X, vcov="HC1")
        for rows in frame.sort("region").partition_by("region")
        for y in outcomes
    ]
    for table in (lambda fit: fit.contrast(*FUNCTIONS), lambda fit: fit.wald("x1 / x2 = 1", "x1 = z")):
        assert_frame_equal(table(lazy).collect().drop("region"), pl.concat(map(table, alone)), rel_tol=1e-8)


def test_a_null_contrast_says_why(panel):
    extras = [
        (2 * pl.col("x1")).alias("twice"),
        pl.col("year").alias("time"),
        (pl.col("t") == 5).alias("spike"),
    ]
    with pytest.warns(fwl.FwlWarning):
        fit = panel.fwl.ols("y", ["x1", *extras], absorb="year", vcov="HC1")
    table = fit.contrast("2 * x1", "x1 + twice", "x1 / time", "x1 + spike")
    assert table["status"].to_list() == ["ok", "collinear", "absorbed", "no_variance"]
    assert table["estimate"].is_null().to_list() == [False, True, True, False]
    assert table["std_error"].is_null().to_list() == [False, True, True, True]


def test_a_ratio_over_an_estimate_of_zero_is_undefined():
    fit = pl.DataFrame({"x": [-1, -1, 1, 1], "y": [1, 3, 1, 3]}).fwl.ols("y", "x")
    assert fit.contrast("(Intercept) / x")["estimate", "status"].row(0) == (None, "undefined")
    assert fit.wald("(Intercept) / x = 1")["statistic", "status"].row(0) == (None, "undefined")


def test_a_level_that_one_outcome_lacks_is_null_for_it_alone(panel):
    frame = panel.with_columns(k=pl.col("t") % 3).with_columns(other=pl.when(pl.col("k") < 2).then("y"))
    fit = frame.fwl.ols(["y", "other"], fwl.factor("k"))
    assert fit.contrast("k[2] - k[1]")["status"].to_list() == ["ok", "not_estimated"]
    assert fit.wald("k[2] = k[1]")["status"].to_list() == ["ok", "not_estimated"]
    assert fit.wald("k")["df", "status"].rows() == [(2, "ok"), (1, "ok")]


def test_a_long_sum_is_read(panel):
    fit = panel.fwl.ols("y", "x1")
    assert_close(fit.contrast(" + ".join(["x1"] * 3_000))["estimate"], fit.tidy()["estimate"][1:] * 3_000)


@pytest.mark.parametrize(
    ("texts", "message"),
    [
        ([], "one or more"),
        (["x1 = 0"], "with wald"),
        (["sector"], "is a factor"),
        (["1 + 2"], "only numbers"),
    ],
)
def test_a_bad_contrast_is_explained(panel, texts, message):
    with pytest.raises(fwl.ArgumentError, match=message):
        panel.fwl.ols("y", ["x1", "sector"]).contrast(*texts)


def test_a_power_is_refused_with_the_product_as_its_remedy():
    fit = pl.DataFrame({"a": [1, 2, 3, 4], "y": [1, 3, 2, 4]}).fwl.ols("y", "a")
    with pytest.raises(fwl.ArgumentError, match="Write it as a product"):
        fit.contrast("a ** 2")
