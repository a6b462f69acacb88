import json

import numpy as np
import polars as pl
import polars.selectors as cs
import pytest
import statsmodels.api as sm

import polars_fwl as fwl
from tests.report.test_plot import drawn
from tests.support.marks import may_warn
from tests.support.truth import assert_close, assert_same_table

HEIGHTS = ["estimate", "conf_low", "conf_high"]


def make_frame(n):
    rng = np.random.default_rng(5)
    x, w, noise = rng.normal(size=(3, n))
    firm = rng.integers(0, 25, n)
    w = 3 + w + x**2
    columns = {"y": np.sin(2 * x) + w + firm / 9 + noise * (1 + abs(x)) / 4, "x": x, "w": w, "firm": firm}
    return pl.DataFrame(columns | {"sector": rng.choice(list("abc"), n), "n": rng.integers(1, 4, n)})


@pytest.fixture(scope="module")
def frame():
    return make_frame(600)


def bin_dummies(frame, n_bins):
    edges = np.quantile(frame["x"], np.arange(1, n_bins) / n_bins, method="inverted_cdf")
    return np.eye(n_bins)[np.searchsorted(edges, frame["x"])]


def centred(frame, factors, weights):
    columns = frame.select("w", *factors).to_dummies(factors, drop_first=True).to_numpy()
    return columns - np.average(columns, axis=0, weights=weights)


def covariance_options(frame, vcov):
    if vcov == "cluster":
        return {"cluster": "firm"}, {"cov_type": "cluster", "cov_kwds": {"groups": frame["firm"].to_numpy()}}
    return {"vcov": vcov}, {"cov_type": "nonrobust" if vcov == "iid" else vcov}


@pytest.mark.parametrize("weighted", [False, True])
@pytest.mark.parametrize("vcov", ["iid", "HC1", "HC3", "cluster"])
def test_points_are_the_bins_of_a_joint_fit_at_the_means_of_the_controls(frame, vcov, weighted):
    weights = frame["n"].to_numpy() if weighted else np.ones(frame.height)
    dummies, (ours, theirs) = bin_dummies(frame, 8), covariance_options(frame, vcov)
    design = np.column_stack([dummies, centred(frame, ["sector"], weights)])
    truth = sm.WLS(frame["y"].to_numpy(), design, weights).fit(use_t=True, **theirs)
    options = {"weights": "n" if weighted else None, "conf_level": 0.9, **ours}
    points = fwl.plot.binned(frame, "y", "x", ["w", "sector"], bins=8, **options).data
    assert_close(points[HEIGHTS].to_numpy(), np.column_stack([truth.params, truth.conf_int(0.1)])[:8])
    assert_close(points["x"], (weights * frame["x"].to_numpy()) @ dummies / (weights @ dummies))
    assert points["rows"].to_list() == [75] * 8


@pytest.mark.parametrize("vcov", ["iid", "HC1"])
def test_absorbed_terms_give_the_points_of_their_dummies(frame, vcov):
    weights, dummies = frame["n"].to_numpy(), bin_dummies(frame, 5)
    design = np.column_stack([dummies, centred(frame, ["sector", "firm"], weights)])
    truth = sm.WLS(frame["y"].to_numpy(), design, weights).fit(
        use_t=True, **covariance_options(frame, vcov)[1]
    )
    distances = np.eye(5, design.shape[1])
    distances[:, :5] -= np.average(dummies, axis=0, weights=weights)
    points = fwl.plot.binned(
        frame, "y", "x", "w", absorb=["sector", "firm"], bins=5, weights="n", vcov=vcov
    ).data
    assert_close(points["estimate"], truth.params[:5])
    assert_close(points["conf_high"] - points["conf_low"], np.diff(truth.t_test(distances).conf_int())[:, 0])


def test_a_curve_is_recovered_though_the_control_is_not_linear_in_x():
    frame = make_frame(40_000).filter(pl.col("x").abs() < 2)
    points = fwl.plot.binned(frame.lazy(), "y", "x", "w", absorb="firm", bins=50).data
    gaps = points["estimate"] - (2 * points["x"]).sin()
    assert gaps.std() < 0.04


def test_the_line_is_the_linear_fit(frame):
    chart = fwl.plot.binned(frame, "y", "x", "w", absorb="firm")
    slope = frame.fwl.ols("y", ["x", "w"], absorb="firm").tidy()["estimate"][0]
    line = chart.layer[0].data
    assert_close(line["estimate"], frame["y"].mean() + slope * (line["x"] - frame["x"].mean()))
    assert f"Slope {slope:#.3g}" in drawn(chart)


@pytest.mark.parametrize("lazy", [False, True])
def test_rows_outside_the_sample_move_no_bin(frame, lazy):
    extra = frame.head(60).with_columns(pl.col("x") + 9, town=pl.lit(1, pl.Int64))
    spoiled = [
        extra.with_columns(y=None),
        extra.with_columns(w=float("nan")),
        extra.with_columns(x=float("nan")),
        extra.with_columns(n=0),
        extra.with_columns(town=None),
        extra.with_columns(firm=100 + pl.int_range(pl.len())),
    ]
    frame = frame.with_columns(town=pl.int_range(pl.len()) % 11)
    whole = pl.concat([*spoiled, frame.reverse()], how="vertical_relaxed")
    options = {"absorb": "firm", "weights": "n", "cluster": "town"}
    points = fwl.plot.binned(whole.lazy() if lazy else whole, "y", "x", "w", **options).data
    assert_same_table(points, fwl.plot.binned(frame, "y", "x", "w", **options).data)


def test_frequency_weights_are_repeated_rows(frame):
    repeated = frame[np.repeat(np.arange(frame.height), frame["n"])]
    counted = fwl.plot.binned(frame, "y", "x", "w", weights="n", weights_type="frequency", vcov="HC1")
    assert_same_table(counted.data, fwl.plot.binned(repeated, "y", "x", "w", vcov="HC1").data)


@pytest.mark.parametrize(
    "controls",
    [cs.float(), ["x", "w"], (pl.col("w") * 1e3 + 1e7).alias("a`b + 1"), pl.col("w").alias("bin")],
)
def test_the_way_to_write_the_controls_changes_nothing(frame, controls):
    expected = fwl.plot.binned(frame, "y", "x", "w").data
    assert_same_table(fwl.plot.binned(frame, "y", "x", controls).data, expected, 1e-7)


def test_a_trend_is_held_at_its_mean_too(frame):
    frame = frame.with_columns(day=(19_000 + pl.col("firm")).cast(pl.Date), square=pl.col("firm") ** 2)
    expected = fwl.plot.binned(frame, "y", "x", ["firm", "square"]).data
    assert_same_table(fwl.plot.binned(frame, "y", "x", fwl.trend("day", 2)).data, expected, 1e-7)


@may_warn("rank_deficient")
def test_a_redundant_control_changes_nothing(frame):
    points = fwl.plot.binned(frame, "y", "x", ["w", 2 * pl.col("w")]).data
    assert_same_table(points, fwl.plot.binned(frame, "y", "x", "w").data)


def test_a_discrete_x_shows_the_mean_at_each_value(frame):
    means = frame.group_by("n").agg(pl.col("y").mean()).sort("n")
    assert_close(fwl.plot.binned(frame, "y", "n").data["x", "estimate"].to_numpy(), means.to_numpy())


def test_many_rows_give_a_small_chart():
    chart = fwl.plot.binned(make_frame(200_000).lazy(), "y", pl.col("x").exp().alias("a.b"), "w")
    assert chart.data["rows"].to_list() == [10_000] * 20
    assert len(json.dumps(chart.to_dict())) < 10_000
    assert ">a.b<" in drawn(chart)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"x": "sector"}, "x must be numeric"),
        ({"x": cs.numeric()}, "one column"),
        ({"y": ["y", "w"]}, "one outcome"),
        ({"group_by": "sector"}, "no groups"),
        ({"intercept": False}, "Leave out intercept"),
        ({"bins": 1}, "bins must"),
        ({"bins": 101}, "limit is 100"),
        ({"cluter": "firm"}, "Did you mean 'cluster'"),
        ({"x": "firm", "absorb": "firm"}, "'firm' is absorbed"),
        ({"x": "n", "controls": pl.col("n") > 1}, "determine which bin"),
        ({"x": pl.col("x").clip(upper_bound=-2), "bins": 5}, "share the largest value"),
    ],
)
@may_warn("rank_deficient")
def test_what_cannot_be_drawn_says_why(frame, options, message):
    with pytest.raises(fwl.FwlError, match=message):
        fwl.plot.binned(frame, **{"y": "y", "x": "x"} | options)


@pytest.mark.parametrize(
    "vcov",
    [
        fwl.Cluster("firm", kind="CR2"),
        fwl.Cluster("firm", kind="CR3"),
        fwl.WildBootstrap("firm", draws=499),
        fwl.Cluster("firm", pl.int_range(pl.len()) % 30),
        fwl.DriscollKraay("firm", lags=2),
    ],
)
@may_warn("repaired")
def test_intervals_are_those_of_any_covariance(frame, vcov):
    bins = fwl.factor(pl.lit(pl.Series("bin", bin_dummies(frame, 4).argmax(axis=1))))
    expected = frame.fwl.ols("y", [bins, pl.col("w") - pl.col("w").mean()], intercept=False, vcov=vcov).tidy()
    assert_close(
        fwl.plot.binned(frame, "y", "x", "w", bins=4, vcov=vcov).data[HEIGHTS], expected[:4][HEIGHTS], 1e-5
    )
    within = fwl.plot.binned(frame, "y", "x", "w", bins=4, vcov=vcov, absorb="firm").data
    assert (within["conf_low"] < within["estimate"]).sum() == 4
