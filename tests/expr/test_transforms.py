"""The five expressions, and `frame.fwl.residualize`."""

from datetime import date, datetime, timedelta

import numpy as np
import polars as pl
import polars.selectors as cs
import pytest

import polars_fwl as fwl
from tests.support import truth
from tests.support.truth import assert_close, dummies, evaluate, polynomial

y = pl.col("y")
VERBS = {
    "mean": (y.fwl.demean, lambda d: [dummies(d)]),
    "effect": (lambda **k: y.fwl.demean("firm", **k), lambda d: [dummies(d, "firm")]),
    "effects": (
        lambda **k: y.fwl.demean("firm", "year", **k),
        lambda d: [dummies(d, "firm"), dummies(d, "year")],
    ),
    "line": (lambda **k: y.fwl.detrend("t", **k), lambda d: [polynomial(d, "t")]),
    "cubic": (lambda **k: y.fwl.detrend("t", 3, **k), lambda d: [polynomial(d, "t", 3)]),
    "position": (y.fwl.detrend, lambda d: [polynomial(d, pl.int_range(pl.len()))]),
    "season": (lambda **k: y.fwl.deseasonalize("t", 4, **k), lambda d: [dummies(d, pl.col("t") % 4)]),
    "seasons and trend": (
        lambda **k: y.fwl.deseasonalize("t", [4, 5], trend=2, **k),
        lambda d: [dummies(d, pl.col("t") % 4), dummies(d, pl.col("t") % 5), polynomial(d, "t", 2)],
    ),
    "regressors": (
        lambda **k: y.fwl.residualize("x1", "sector", fwl.interact("x2", "sector"), **k),
        lambda d: [truth.numbers(d, "x1"), truth.per_level(d, truth.with_constant(d, "x2"), "sector")],
    ),
    "no intercept": (
        lambda **k: y.fwl.residualize("x1", "x2", intercept=False, **k),
        lambda d: [truth.numbers(d, "x1", "x2")],
    ),
    "regressor and terms": (
        lambda **k: y.fwl.residualize("x1", absorb=["year", fwl.fourier("t", 9, 2)], **k),
        lambda d: [truth.numbers(d, "x1"), dummies(d, "year"), truth.waves(d, "t", 9, 2)],
    ),
}


@pytest.mark.parametrize(("verb", "columns"), VERBS.values(), ids=VERBS)
class TestEveryVerb:
    def test_it_gives_the_residuals(self, panel, verb, columns):
        result = evaluate(panel, verb())
        assert (result.name, result.dtype) == ("y", pl.Float64)
        assert_close(result, truth.residuals(panel["y"], *columns(panel)))

    def test_weighted_groups_keep_their_means(self, panel, verb, columns):
        result = panel.with_columns(out=verb(group_by="region", weights="w", keep_mean=True))
        for rows in result.partition_by("region"):
            residuals = truth.residuals(rows["y"], *columns(rows), weights=rows["w"])
            assert_close(rows["out"], residuals + np.average(rows["y"], weights=rows["w"]))

    def test_over_and_agg_equal_group_by(self, panel, verb, columns):
        grouped = panel.with_columns(verb(group_by="region"))
        assert_close(evaluate(panel, verb().over("region")), grouped["y"], 1e-12)
        lists = panel.lazy().group_by("region").agg("t", verb()).explode("t", "y").collect()
        assert_close(lists.sort("t")["y"], grouped.sort("t")["y"])

    def test_fit_on_applies_to_all_rows(self, panel, verb, columns):
        fitted = truth.predictions(panel["y"], np.hstack(columns(panel)), panel["t"] < 90, panel["w"])
        assert_close(evaluate(panel, verb(fit_on=pl.col("t") < 90, weights="w")), panel["y"] - fitted)

    def test_a_row_of_weight_zero_is_not_fitted_on(self, panel, verb, columns):
        early = pl.col("t") < 90
        assert_close(evaluate(panel, verb(weights=early * 2)), evaluate(panel, verb(fit_on=early)))

    def test_missing_rows_are_null_and_change_no_other(self, panel, verb, columns):
        frame = panel.with_columns(truth.blank("y", [3]), truth.blank("w", [9], np.nan))
        usable = ~np.isin(np.arange(240), [3, 9])
        fitted = truth.predictions(panel["y"], np.hstack(columns(panel)), usable, panel["w"])
        assert_close(evaluate(frame, verb(weights="w")), np.where(usable, panel["y"] - fitted, np.nan))

    def test_no_rows_give_no_rows(self, panel, verb, columns):
        assert panel.clear().select(verb(group_by="region")).schema == {"y": pl.Float64}
        assert evaluate(panel.with_columns(y=pl.lit(None, pl.Float64)), verb()).null_count() == 240


@pytest.mark.parametrize("dtype", [pl.Int8, pl.UInt64, pl.Int128, pl.Float32, pl.Decimal(9, 2), pl.Boolean])
def test_any_number_becomes_float64(dtype):
    frame = pl.DataFrame({"y": [0, 1, 1, 1, None]}).cast(dtype)
    assert evaluate(frame, y.fwl.demean()).to_list() == [-0.75, 0.25, 0.25, 0.25, None]


def test_integers_past_the_precision_of_floats_keep_their_differences():
    frame = pl.DataFrame({"y": [2**62, 2**62 + 1, 2**62 + 5]})
    assert_close(evaluate(frame, y.fwl.demean()), [-2, -1, 3])
    assert_close(evaluate(frame, y.fwl.project()), [float(2**62)] * 3)


def test_infinity_is_missing_and_warns():
    with pytest.warns(fwl.FwlWarning, match="nfinit"):
        assert_close(
            evaluate(pl.DataFrame({"y": [1, np.inf, 3]}, strict=False), y.fwl.demean()), [-1, None, 1]
        )


def test_a_null_group_is_a_group_but_a_null_level_is_missing():
    frame = pl.DataFrame({"key": ["a", "a", None, None], "y": [1, 3, 10, 20]})
    assert_close(evaluate(frame, y.fwl.demean(group_by="key")), [-1, 1, -5, 5])
    assert_close(evaluate(frame, y.fwl.demean("key")), [-1, 1, None, None])


class TestFitOn:
    frame = pl.DataFrame({"key": [*"aaabbc"], "t": [1, 2, 3, 1, 2, 5], "y": [1, 3, 9, 4, 7, 5]})

    def test_an_unseen_level_or_group_is_null(self):
        early = pl.col("t") < 3
        for verb in (y.fwl.demean("key", fit_on=early), y.fwl.demean(fit_on=early).over("key")):
            assert_close(evaluate(self.frame, verb), [-1, 1, 7, -1.5, 1.5, None])

    def test_a_trend_fitted_to_one_time_says_nothing_of_others(self):
        verb = y.fwl.detrend("t", fit_on=pl.col("t") == 1).over("key")
        assert_close(evaluate(self.frame, verb), [0, None, None, 0, None, None])

    def test_the_kept_mean_is_that_of_the_fitted_rows(self):
        verb = y.fwl.detrend("t", fit_on=pl.col("t") < 3, keep_mean=True)
        assert_close(evaluate(self.frame.head(3), verb), [2, 2, 6])

    def test_a_null_condition_is_not_fitted_on(self):
        verb = y.fwl.demean(fit_on=truth.blank("t", [2]) < 9)
        assert_close(evaluate(self.frame.head(3), verb)[:2], [-1, 1])


class TestTrends:
    @pytest.mark.parametrize(
        "time",
        [
            pl.lit(date(2020, 1, 1)) + pl.duration(days="t"),
            pl.lit(datetime(2020, 1, 1), pl.Datetime("ns")) + pl.duration(nanoseconds="t", time_unit="ns"),
            (datetime(2021, 3, 25) + pl.duration(hours="t")).dt.convert_time_zone("Europe/Paris"),
            pl.duration(milliseconds="t"),
            pl.col("t") * 1e-9 + 1e-5,
            pl.col("t").cast(pl.UInt8),
        ],
        ids=["date", "nanoseconds", "across a clock change", "duration", "tiny", "byte"],
    )
    @pytest.mark.parametrize("degree", [1, 4])
    def test_they_run_on_elapsed_time(self, panel, time, degree):
        expected = truth.residuals(panel["y"], polynomial(panel, "t", degree))
        assert_close(evaluate(panel, y.fwl.detrend(time, degree)), expected)

    @pytest.mark.parametrize("degree", [0, 10, 30, 50])
    def test_high_degrees_far_from_the_origin(self, panel, degree):
        expected = truth.residuals(panel["y"], polynomial(panel, "t", degree))
        assert_close(evaluate(panel, y.fwl.detrend(pl.col("t") + 1e9, degree)), expected)

    def test_groups_may_cover_very_different_spans(self, panel):
        stretched = pl.col("t") * 10.0 ** (pl.col("firm") - 6) + pl.col("firm")
        assert_close(*(evaluate(panel, y.fwl.detrend(t, 3).over("firm")) for t in (stretched, "t")), 1e-7)

    def test_too_few_times_are_fitted_exactly(self):
        frame = pl.DataFrame({"t": [1, 1, 2], "y": [1, 3, 7]})
        assert_close(evaluate(frame, y.fwl.detrend("t", 5)), [-1, 1, 0])


class TestSeasons:
    @pytest.mark.parametrize(
        ("season", "level"),
        [
            ("month_of_year", lambda time: time.month),
            ("quarter_of_year", lambda time: (time.month - 1) // 3),
            ("week_of_year", lambda time: time.isocalendar().week),
            ("day_of_month", lambda time: time.day),
            ("day_of_week", lambda time: time.weekday()),
            ("hour_of_day", lambda time: time.hour),
        ],
    )
    def test_they_follow_the_clock_of_the_time_zone(self, panel, season, level):
        time = (datetime(2019, 12, 1) + pl.col("t") * timedelta(hours=61)).dt.convert_time_zone(
            "America/Denver"
        )
        frame = panel.with_columns(time=time)
        frame = frame.with_columns(level=pl.Series(map(level, frame["time"])))
        expected = truth.residuals(frame["y"], dummies(frame, "level"))
        assert_close(evaluate(frame, y.fwl.deseasonalize("time", season)), expected)

    def test_a_period_runs_through_negative_times(self, panel):
        assert_close(*(evaluate(panel, y.fwl.deseasonalize(t, 7)) for t in (pl.col("t") - 100, "t")))

    @pytest.mark.parametrize("periods", [[4], [4, 3], [4, 6]])
    @pytest.mark.parametrize("degree", [0, 2])
    def test_keep_trend_subtracts_only_the_season(self, panel, periods, degree):
        t = pl.col("t")
        cycles = sum((t % p).sqrt() - np.sqrt(np.arange(p)).mean() for p in periods)
        trend = 5 + t / 10 + (t / 50) ** degree
        frame = panel.filter(t < 101).with_columns(
            y=trend + cycles * (pl.col("region") == "east"), trend=trend
        )
        verb = y.fwl.deseasonalize("t", periods, trend=degree, keep_trend=True, weights="w")
        assert_close(evaluate(frame, verb.over("region")), frame["trend"])

    def test_keep_trend_extends_past_the_fitted_rows(self, panel):
        frame = panel.with_columns(y=pl.col("t") + 10 * (pl.col("t") % 2))
        verb = y.fwl.deseasonalize("t", 2, keep_trend=True, fit_on=pl.col("t") < 9, keep_mean=True)
        assert_close(evaluate(frame, verb), frame["t"] + 5)

    def test_keep_trend_is_null_where_one_cycle_cannot_tell_the_two_apart(self):
        frame = pl.DataFrame({"t": range(4), "y": [1, 5, 2, 8]})
        assert evaluate(frame, y.fwl.deseasonalize("t", 4, keep_trend=True)).null_count() == 4


class TestSeveralColumns:
    @pytest.fixture
    def frame(self, panel):
        return panel.with_columns(truth.blank("y", range(10)))

    @pytest.mark.parametrize("columns", [pl.col("y", "z"), cs.by_name("y", "z"), pl.col("^[yz]$")])
    def test_in_an_expression_each_keeps_its_own_sample(self, frame, columns):
        expected = frame.select(fwl.detrend(name, "t", group_by="region") for name in "yz")
        truth.assert_same_table(frame.select(columns.fwl.detrend("t").over("region")), expected)

    def test_a_selector_in_x_leaves_out_the_outcome_and_weights(self, frame):
        chosen, named = (y.fwl.residualize(x, weights="w") for x in (cs.float(), ["z", "x1", "x2"]))
        assert_close(evaluate(frame, chosen), evaluate(frame, named))

    @pytest.mark.parametrize("lazy", [False, True])
    def test_on_a_frame_they_share_one_sample(self, frame, lazy):
        options = {"absorb": ["firm", "year"], "weights": "w", "group_by": "region", "keep_mean": True}
        result = (frame.lazy() if lazy else frame).fwl.residualize(["y", "z"], "x1", suffix="_r", **options)
        result = result.lazy().collect()
        assert result.columns == [*frame.columns, "y_r", "z_r"]
        assert_close(
            result["z_r"], [None] * 10 + [*evaluate(frame[10:], fwl.residualize("z", "x1", **options))]
        )
