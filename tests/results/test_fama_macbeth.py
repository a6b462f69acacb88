"""Fama-MacBeth against linearmodels, and on periods that cannot be fitted."""

import pickle
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import polars as pl
import pytest
from linearmodels import FamaMacBeth
from numpy.testing import assert_allclose
from polars.testing import assert_frame_equal
from scipy.stats import ttest_1samp

import polars_fwl as fwl

X = ["a", "b"]


@pytest.fixture
def panel():
    rng = np.random.default_rng(0)
    t, firm = np.divmod(np.arange(1_200), 40)
    a, b, noise = rng.normal(size=(3, 1_200))
    y = rng.normal(size=30).cumsum()[t] * a + 0.3 * b + firm % 4 + noise
    frame = pl.DataFrame({"t": t, "firm": firm, "a": a, "b": b, "y": y, "w": rng.uniform(0.5, 2, 1_200)})
    return frame.with_columns(industry=pl.col("firm") % 4).sample(fraction=0.9, shuffle=True, seed=1)


def peer(frame, lags=0, weights=None):
    data = frame.with_columns(one=1.0).sort("firm", "t").to_pandas().set_index(["firm", "t"])
    model = FamaMacBeth(data["y"], data[["one", *X]], weights=weights and data[weights])
    return model.fit(cov_type="kernel", kernel="bartlett", bandwidth=lags)


@pytest.mark.parametrize("lags", [0, 3])
@pytest.mark.parametrize("weights", [None, "w"])
def test_matches_linearmodels(panel, lags, weights):
    result, expected = (
        panel.fwl.fama_macbeth("y", X, time="t", lags=lags, weights=weights),
        peer(panel, lags, weights),
    )
    assert_allclose(result.tidy()["estimate"], expected.params, rtol=1e-10)
    assert_allclose(result.tidy()["std_error"], expected.std_errors, rtol=1e-10)
    assert_allclose(result.periods()["estimate"], expected.all_params.to_numpy().ravel(), rtol=1e-9)
    assert result.tidy().schema == panel.fwl.ols("y", X).tidy().schema


def test_without_lags_it_is_a_t_test_of_the_estimates(panel):
    result = panel.fwl.fama_macbeth("y", X, time=pl.col("t").cast(pl.String).alias("label"), conf_level=0.9)
    periods, row = result.periods().filter(term="a"), result.tidy().row(1, named=True)
    test = ttest_1samp(periods["estimate"], 0)
    assert (row["p_value"], row["vif"]) == pytest.approx((test.pvalue, periods["vif"].mean()))
    assert (row["conf_low"], row["conf_high"]) == pytest.approx(tuple(test.confidence_interval(0.9)))


def test_absorbing_gives_the_slopes_of_the_dummy_regression(panel):
    absorbed = panel.fwl.fama_macbeth("y", X, time="t", lags=2, absorb="industry")
    dummies = panel.fwl.fama_macbeth("y", [*X, fwl.factor("industry")], time="t", lags=2)
    assert_frame_equal(absorbed.tidy(), dummies.tidy()[1:3], rel_tol=1e-9)


def test_outcomes_and_groups_are_separate_calls(panel):
    panel = panel.with_columns(z=pl.when(pl.col("firm") != 3).then("w"), half=pl.col("firm") % 2)
    together = panel.fwl.fama_macbeth(["z", "y"], X, time="t", lags=1, group_by="half").tidy()
    apart = [
        panel.filter(half=half).fwl.fama_macbeth(y, X, time="t", lags=1).tidy()
        for half in (0, 1)
        for y in "zy"
    ]
    assert_frame_equal(together.drop("half"), pl.concat(apart), rel_tol=1e-9)


@pytest.mark.filterwarnings("ignore:2 of the cross-sectional regressions")
def test_degenerate_periods_are_left_out_whole(panel):
    constant = pl.when(pl.col("t") == 7).then(1.0).otherwise("b")
    spoiled = panel.with_columns(b=constant).filter(
        (pl.col("t") != 12) | (pl.int_range(pl.len()).over("t") < 2)
    )
    with pytest.warns(fwl.FwlWarning, match="2 of 30"):
        result = spoiled.fwl.fama_macbeth("y", X, time="t", lags=2)
    assert result.periods().filter(~pl.col("used"))["t"].to_list() == [7] * 3 + [12] * 3
    assert result.glance().filter(pl.col("status") != "ok")["t"].to_list() == [7, 12]
    expected = peer(spoiled, 2)
    assert_allclose(result.tidy()["estimate"], expected.params, rtol=1e-10)
    assert_allclose(result.tidy()["std_error"], expected.std_errors, rtol=1e-10)


def test_a_term_that_no_period_estimates_is_null(panel):
    with pytest.warns(fwl.FwlWarning):
        table = (
            panel.with_columns(market=pl.col("t") ** 2).fwl.fama_macbeth("y", [*X, "market"], time="t").tidy()
        )
    assert table.row(3) == ("y", "market", *[None] * 7, "collinear", None)
    assert_frame_equal(table[:3], panel.fwl.fama_macbeth("y", X, time="t").tidy())


def test_a_period_without_a_level_still_counts_for_the_other_terms(panel):
    panel = panel.filter((pl.col("t") != 4) | (pl.col("industry") != 3))
    with pytest.warns(fwl.FwlWarning):
        periods = panel.fwl.fama_macbeth("y", ["a", fwl.factor("industry")], time="t").periods()
    assert periods.filter(~pl.col("used"))["t", "term"].rows() == [(4, "industry[3]")]


@pytest.mark.parametrize("missing", [None, np.nan])
def test_rows_without_a_time_are_no_period(panel, missing):
    holed = panel.with_columns(t=pl.when(pl.col("t") == 5).then(missing).otherwise(pl.col("t") * 1.0))
    expected = panel.filter(pl.col("t") != 5).fwl.fama_macbeth("y", X, time="t", lags=2)
    assert_frame_equal(holed.fwl.fama_macbeth("y", X, time="t", lags=2).tidy(), expected.tidy())


@pytest.mark.parametrize("source", ["eager", "lazy", "partitioned"])
def test_a_row_without_a_time_neither_warns_nor_adds_a_level(panel, source):
    stray = panel.head(1).with_columns(t=None, industry=-1)
    holed, x = pl.concat([stray, panel], how="vertical_relaxed"), ["a", fwl.factor("industry")]
    with ThreadPoolExecutor(1) as executor:
        parts = fwl.Partitioned([holed[:500].lazy(), holed[500:].lazy()], executor)
        data = {"eager": holed, "lazy": holed.lazy(), "partitioned": parts}[source]
        table = fwl.fama_macbeth(data, "y", x, time="t").tidy().lazy().collect()
    assert_frame_equal(table, panel.fwl.fama_macbeth("y", x, time="t").tidy())


def test_a_time_that_depends_on_other_rows_sees_them_all(panel):
    time = pl.col("t").shift()
    expected = panel.with_columns(time).fwl.fama_macbeth("y", X, time="t")
    assert_frame_equal(panel.fwl.fama_macbeth("y", X, time=time).tidy(), expected.tidy())


def test_several_faults_give_one_warning(panel):
    with pytest.warns(fwl.FwlWarning, match="1 no_residual_df.*two periods") as caught:
        panel.filter(t=0).head(3).fwl.fama_macbeth("y", X, time="t")
    assert len(caught) == 1


def test_one_period_has_no_errors(panel):
    with pytest.warns(fwl.FwlWarning):
        table = panel.filter(t=0).fwl.fama_macbeth("y", X, time="t", lags=1).tidy()
    assert (table["estimate"].null_count(), table["std_error"].null_count()) == (0, 3)


def test_lazy_reads_nothing_until_collected(panel):
    reads = []
    source = panel.lazy().map_batches(lambda batch: reads.append(1) or batch)
    lazy, eager = (
        frame.fwl.fama_macbeth("y", X, time="t", lags=2, absorb="industry") for frame in (source, panel)
    )
    tables = [lazy.tidy(), lazy.periods(), lazy.glance()]
    schemas = [table.collect_schema() for table in tables]
    assert not reads
    expected = [eager.tidy(), eager.periods(), eager.glance()]
    for schema, table, wanted in zip(schemas, pl.collect_all(tables), expected, strict=True):
        assert schema == wanted.schema
        assert_frame_equal(table, wanted)
    assert_frame_equal(lazy.collect().tidy(), eager.tidy())


def test_the_result_pickles_and_prints(panel):
    result = panel.fwl.fama_macbeth("y", X, time="t")
    assert_frame_equal(pickle.loads(pickle.dumps(result)).tidy(), result.tidy())
    assert "(Intercept)" in repr(result)


@pytest.mark.parametrize("rows", [0, 500])
def test_no_usable_period_is_an_error(panel, rows):
    with pytest.raises(fwl.DataError, match="No period"):
        panel.head(rows).fwl.fama_macbeth("y", pl.col("a").shift().over("firm"), time="t")


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"time": "tt"}, "time names 'tt'"),
        ({"time": pl.col("t", "firm")}, "one column"),
        ({"time": "t", "lags": -1}, "at least 0"),
        ({"time": "t", "group_by": "t"}, "both the time"),
        ({"time": pl.col("t").cast(pl.String), "lags": 1}, "Parse it"),
        ({"time": pl.col("t").alias("used")}, "alias"),
    ],
)
def test_bad_arguments_fail_before_reading(panel, options, message):
    with pytest.raises(fwl.ArgumentError, match=message):
        panel.lazy().fwl.fama_macbeth("y", X, **options)
