"""`lag` against a join on the earlier period."""

import pickle
from concurrent.futures import ThreadPoolExecutor
from datetime import date, datetime, timedelta

import numpy as np
import polars as pl
import pytest
from polars.testing import assert_frame_equal, assert_series_equal

import polars_fwl as fwl
from tests.support.truth import assert_close, assert_same_table, evaluate

t, x = pl.col("t"), pl.col("x")


def with_gaps(seed=0):
    rng = np.random.default_rng(seed)
    cells = rng.permutation(9 * 15)[:100]
    numbers = {name: rng.normal(size=100) for name in "xy"}
    return pl.DataFrame({"g": cells // 15, "h": cells // 45, "t": cells % 15, **numbers})


def by_join(frame, n=1, keys=("g",), column="x"):
    earlier = frame.select(*keys, t + n, lagged=column)
    return frame.join(earlier, on=[*keys, "t"], how="left", maintain_order="left")["lagged"]


def assert_same(actual, expected):
    assert_series_equal(actual, expected, check_names=False)


@pytest.mark.parametrize("n", [1, 3, 0, -2, 99])
@pytest.mark.parametrize("seed", range(3))
def test_it_is_the_join_in_every_context(n, seed):
    frame = with_gaps(seed).with_columns(t=pl.when(x > -1).then(t))
    expected, lag = by_join(frame, n), x.fwl.lag(n, time="t")
    spellings = [
        fwl.lag("x", n, time="t", group_by="g"),
        lag.over("g"),
        lag.over("g", order_by="y"),
        (lag * 1).over("g"),
        (lag.over("g") * 1).over("h"),
    ]
    for expr in spellings:
        assert_same(evaluate(frame, expr), expected)
        assert_same(frame.lazy().select(expr).collect().to_series(), expected)
    lists = frame.with_columns(expected=expected).group_by("g").agg(lag, "expected")
    assert_same(lists["x"], lists["expected"])


@pytest.mark.parametrize(
    "values",
    [
        x.cast(pl.Float32),
        x > 0,
        x.cast(pl.Int8),
        x.cast(pl.Int128),
        x.cast(pl.Decimal(9, 2)),
        x.cast(pl.String),
        t.cast(pl.String).cast(pl.Categorical),
        t.cast(pl.String).cast(pl.Enum(map(str, range(15)))),
        t.cast(pl.Datetime("ms", "Asia/Tokyo")),
        pl.struct("x", "y"),
        pl.concat_list("x", "y"),
    ],
    ids=str,
)
def test_the_dtype_is_kept(values):
    frame = with_gaps().with_columns(x=values)
    for expr in (x.fwl.lag(time="t").over("g"), pl.Expr.over(x.fwl.lag(time="t"), "g")):
        assert_same(evaluate(frame, expr), by_join(frame))


@pytest.mark.parametrize(
    ("time", "every"),
    [
        (t.cast(pl.UInt8), None),
        (t.cast(pl.Int8) - 127 - 1, None),
        (t.cast(pl.UInt64) + 2**63 - 7, None),
        (t.cast(pl.Int128) + 5 * 2**63 - 7, None),
        (t * 10**15 - 5 * 10**15, 10**15),
        (t.cast(pl.Float32) + 1990, None),
        (1990 + t * 0.1, 0.1),
        (t * 5 + 2, 5),
        (pl.lit(date(2023, 12, 31)).dt.offset_by(pl.format("{}mo", t)), "1mo"),
        (pl.date(2024, 1, 1) + pl.duration(days=7 * t + t % 5), "1w"),
        (pl.datetime(2024, 3, 25, time_zone="Europe/Paris").dt.offset_by(pl.format("{}d", t)), "1d"),
        (pl.lit(datetime(2024, 3, 31)).dt.convert_time_zone("Europe/Paris") + pl.duration(hours=t), "1h"),
        (pl.duration(minutes=15 * t), timedelta(minutes=15)),
    ],
    ids=range(13),
)
def test_a_period_is_a_step_of_every(time, every):
    frame = with_gaps()
    assert_same(evaluate(frame, x.fwl.lag(time=time, every=every).over("g")), by_join(frame))


def test_one_series_needs_no_keys_and_a_selector_lags_each_column():
    frame = with_gaps().filter(g=0)
    expected = pl.DataFrame({name: by_join(frame, 1, (), name) for name in "xy"})
    assert_frame_equal(frame.select(pl.col("x", "y").fwl.lag(time="t")), expected)
    assert_frame_equal(frame.clear().select(pl.col("x", "y").fwl.lag(time="t").over("g")), expected.clear())


def test_times_far_apart_cost_no_memory():
    frame = pl.DataFrame({"t": [2**62, -(2**62), 2**62 - 1, None, None], "x": [1, 2, 3, 4, 5]})
    assert evaluate(frame, x.fwl.lag(time="t")).to_list() == [3, None, None, None, None]


def test_unsigned_times_keep_their_order_over_their_whole_range():
    times = pl.Series([0, 2**63 - 1, 2**63, 2**64 - 2, 2**64 - 1], dtype=pl.UInt64)
    frame = pl.DataFrame({"t": times, "x": [1, 2, 3, 4, 5]})
    assert evaluate(frame, x.fwl.lag(time="t")).to_list() == [None, None, 2, None, 4]


@pytest.mark.parametrize("lag", [x.fwl.lag(time="t"), x.fwl.lag(time="t", every=2).over("g")])
def test_two_rows_in_one_period_are_an_error(lag):
    with pytest.raises(fwl.DataError, match=r"Two rows of a group are in the period of t = \d"):
        with_gaps().select(lag)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"time": t.cast(pl.Date)}, "needs a period's length"),
        ({"time": "t", "every": "1d"}, "must be a number"),
        ({"time": t.cast(pl.String)}, "a time must be"),
        ({"time": pl.col("t", "g")}, "time must be one column"),
        ({"time": "t", "n": "1d"}, "whole number of periods"),
        ({"time": "t", "n": 1.5}, "whole number of periods"),
        ({"time": "t", "every": 0}, "positive"),
    ],
)
def test_bad_arguments_are_refused_before_any_row_is_read(options, message):
    with pytest.raises(fwl.ArgumentError, match=message):
        with_gaps().lazy().select(x.fwl.lag(**options)).collect_schema()


class TestInFits:
    frame = with_gaps().with_columns(first=by_join(with_gaps()), second=by_join(with_gaps(), 2))
    lags = tuple(x.fwl.lag(n, time="t", group_by="g") for n in (1, 2))

    @pytest.mark.parametrize("group_by", [None, "h"])
    def test_eager_and_lazy_fits_and_predictions(self, group_by):
        expected = self.frame.fwl.ols("y", ["first", "second"], group_by=group_by)
        eager = self.frame.fwl.ols("y", self.lags, group_by=group_by)
        lazy = self.frame.lazy().fwl.ols("y", self.lags, group_by=group_by).collect()
        other = with_gaps(1).with_columns(first=by_join(with_gaps(1)), second=by_join(with_gaps(1), 2))
        for fit in (eager, lazy, pickle.loads(pickle.dumps(eager))):
            assert_same_table(fit.tidy().drop("term"), expected.tidy().drop("term"))
            assert_same_table(fit.augment(other.lazy()).collect(), expected.augment(other))
        assert eager.tidy()["term"][1:3].to_list() == ["fwl.lag(x, 1, t, g)", "fwl.lag(x, 2, t, g)"]

    @pytest.mark.parametrize(
        ("formula", "terms"),
        [
            ("lag(x, time=t, per=g) + lag(x, 2, time=t, per=[g, h])", ["first", "second"]),
            ("I(x - lag(x, n=1, time=t, per=g))", [x - pl.col("first")]),
            ("lag(exp(x), 1, time=day, every='1d', per=g):x", [pl.col("first").exp() * x]),
            ("lag(lag(x, 3, time=t, per=g), -1, time=t, per=g)", [pl.col("third_then_lead")]),
            ("I(lag(x, 1, time=narrow, per=g) > 0)", [pl.col("first") > 0]),
            ("lag(sign, 1, time=t, per=g)", [fwl.factor(pl.col("first") > 0)]),
        ],
    )
    @pytest.mark.parametrize("group_by", [None, "h"])
    def test_formulas(self, formula, terms, group_by):
        frame = self.frame.with_columns(
            day=t.cast(pl.Date), narrow=t.cast(pl.Int8), sign=(x > 0).cast(pl.String)
        ).with_columns(third=by_join(self.frame, 3))
        frame = frame.with_columns(third_then_lead=by_join(frame, -1, column="third"))
        expected = frame.fwl.ols("y", terms, group_by=group_by)
        for rows in (frame, frame.lazy()):
            fit = rows.fwl.ols(f"y ~ {formula}", group_by=group_by)
            assert_same_table(fit.tidy().lazy().collect().drop("term"), expected.tidy().drop("term"))
            fit = fit if rows is frame else fit.collect()
            assert_same_table(fit.augment(frame.reverse()), expected.augment(frame.reverse()))

    @pytest.mark.parametrize(
        "piece", ["lag(x, 1)", "lag(x, 1, t)", "lag(x, 1, n=2, time=t)", "lag(x, time=t, by=g)", "l(x, 1)"]
    )
    def test_a_formula_shows_how_a_lag_is_written(self, piece):
        with pytest.raises(fwl.ArgumentError, match=r"lag\(x, 1, time=year, per=firm\)"):
            self.frame.fwl.ols(f"y ~ {piece}")

    def test_a_table_lines_up_the_same_lag(self):
        formulas = ["y ~ lag(x, 1, time=t, per=g)", "y ~ x + lag(x, 1, time=t, per=g)"]
        assert str(fwl.table([self.frame.fwl.ols(text) for text in formulas])).count("lag(x, 1") == 1

    def test_a_lag_works_within_the_groups_of_a_fit(self):
        fit = self.frame.fwl.residualize("y", x.fwl.lag(time="t"), group_by="g")
        assert_close(fit["y"], evaluate(self.frame, fwl.residualize("y", "first", group_by="g")))

    def test_the_lagged_outcome_is_a_regressor_of_the_aggregation(self):
        frame = self.frame.with_columns(first=by_join(self.frame, column="y"))
        ours, expected = (
            frame.group_by("g").agg(fwl.ols_expr("y", term).struct["sigma"]).sort("g")
            for term in (fwl.lag("y", time="t"), "first")
        )
        assert_same_table(ours, expected)

    def test_parts_that_may_split_a_series_are_refused(self):
        parts = [self.frame[:50].lazy(), self.frame[50:].lazy()]
        with ThreadPoolExecutor(1) as pool, pytest.raises(fwl.ArgumentError, match=r"lag.*not .* row-wise"):
            fwl.ols(fwl.Partitioned(parts, pool), "y", self.lags).collect()
