"""On another frame, a model's inputs mean what they meant in the fit, or the prediction is refused."""

import pickle
from concurrent.futures import ThreadPoolExecutor
from datetime import date, datetime

import numpy as np
import polars as pl
import pytest

import polars_fwl as fwl
from tests.support.truth import assert_close

c = pl.col
x = c("x")


@pytest.fixture(scope="module")
def rows():
    rng = np.random.default_rng(0)
    frame = pl.DataFrame(rng.normal(size=(90, 3)), schema=["y", "x", "z"])
    return frame.with_columns(
        t=pl.int_range(90), g=pl.int_range(90) % 3, small=pl.int_range(90, dtype=pl.Int8)
    )


def fit_of(frame, term, lazy=False, **options):
    fit = (frame.lazy() if lazy else frame).fwl.ols("y", [term, "z"], **options)
    return fit.collect() if lazy else fit


def by_a_column(frame, term):
    """The fitted values if the term had been computed beforehand."""
    plain = frame.cast({"small": pl.Int64}).with_columns(term=term)
    return plain.select(fit_of(plain, "term").predict())["fitted"]


SCALED = [
    x - x.mean(),
    (x - x.mean()) / x.std(),
    (x - x.min()) / (x.max() - x.min()),
    x > x.median(),
    x == x.max(),
    x.clip(x.quantile(0.1), x.quantile(0.9)),
    x * x.filter(c("g") == 1).mean(),
    c("t") / pl.len(),
    c("small") / (c("small") ** 2).mean(),
    (x - x.first()).abs(),
]
ONLY_FITTED_ROWS = [
    x.rank(),
    x.rank() / x.count(),
    x - x.mean().over("g"),
    x.shift().fill_null(strategy="mean"),
    x.fwl.demean("g"),
    x.map_batches(lambda values: values - values.mean(), pl.Float64),
    x.cum_sum(),
    pl.int_range(pl.len()),
]
LOCAL = [
    x.shift(),
    x.diff().over("g", order_by="t"),
    x.rolling_mean(3),
    x.mean().rolling("t", period="3i"),
    np.exp(x.shift()),
    x.shift().forward_fill().fill_null(strategy="zero"),
    c("g").is_in(pl.Series([1]).implode()),
    x.shift() - x.mean(),
    x.fwl.lag(time="t"),
    c("g").replace({1: 7}).shift(),
]


@pytest.mark.parametrize("lazy", [False, True], ids=["eager", "lazy"])
@pytest.mark.parametrize("term", SCALED, ids=str)
def test_an_aggregate_keeps_its_fitted_value(rows, term, lazy):
    fit, expected = pickle.loads(pickle.dumps(fit_of(rows, term, lazy))), by_a_column(rows, term)
    assert_close(rows.select(fit.predict())["fitted"], expected)
    assert_close(fit.augment(rows[70:].lazy()).collect(engine="streaming")["fitted"], expected[70:])
    assert_close(rows.select(fit.predict().over("g"))["fitted"], expected)


def test_the_aggregates_of_outcomes_and_interactions_are_kept_too(rows):
    fit = rows.fwl.ols(
        c("y") / c("y").std(), fwl.interact(x - x.mean(), "z"), absorb=c("t") > c("t").median()
    )
    assert_close(fit.augment(rows[:5])["residual"], fit.augment(rows)["residual"][:5])


@pytest.mark.parametrize("lazy", [False, True], ids=["eager", "lazy"])
@pytest.mark.parametrize("term", ONLY_FITTED_ROWS, ids=lambda term: str(term)[:40])
def test_other_whole_column_inputs_apply_only_to_the_fitted_rows(rows, term, lazy):
    fit = fit_of(rows, term, lazy)
    assert_close(fit.augment(rows)["fitted"], by_a_column(rows, term))
    for other in (rows[70:], rows.with_columns(c("x", "z") + 1)):
        with pytest.raises(fwl.DataError, match="depends on the whole column"):
            other.select(fit.predict())


def test_a_series_in_an_input_is_not_lent_to_other_rows(rows):
    fit = fit_of(rows, x * pl.Series(np.arange(90)))
    with pytest.raises(fwl.DataError, match="depends on the whole column"):
        rows.with_columns(x + 1).select(fit.predict())


def test_the_fitted_rows_may_come_in_any_order_and_with_other_columns_changed(rows):
    fit = fit_of(rows, x.rank())
    expected = by_a_column(rows, x.rank()) + fit.tidy()["estimate"][2]
    assert_close(rows.reverse().with_columns(c("z") + 1).select(fit.predict())["fitted"], expected.reverse())


def test_a_mean_within_each_fitted_group_is_not_taken_from_new_rows(rows):
    fit = fit_of(rows, x - x.mean(), group_by="g")
    assert_close(rows.select(fit.predict()), rows.select(fit_of(rows, x, group_by="g").predict()))
    with pytest.raises(fwl.DataError, match="depends on the whole column"):
        fit.augment(rows[70:])


def test_each_collected_fit_keeps_its_own_scale(rows, tmp_path):
    rows.write_parquet(path := tmp_path / "rows.parquet")
    lazy = pl.scan_parquet(path).fwl.ols("y", [x - x.mean(), "z"])
    first = lazy.collect()
    rows.with_columns(x + 5).write_parquet(path)
    lazy.collect()
    assert_close(rows.select(first.predict())["fitted"], by_a_column(rows, x))


@pytest.mark.parametrize("term", LOCAL, ids=lambda term: str(term)[:40])
def test_a_lag_is_taken_from_the_new_rows(rows, term):
    predicted = rows[30:].select(fit_of(rows, term).predict())["fitted"]
    assert_close(predicted[3:], by_a_column(rows, term)[33:])


def test_another_fits_prediction_is_as_local_as_its_inputs(rows):
    for term in (fit_of(rows, x - x.mean()).predict(), fit_of(rows, x.shift()).residuals().shift()):
        predicted = rows[30:].select(fit_of(rows, term).predict())["fitted"]
        assert_close(predicted[2:], by_a_column(rows, term)[32:])
    with pytest.raises(fwl.DataError, match="depends on the whole column"):
        rows[30:].select(fit_of(rows, fit_of(rows, x.rank()).predict()).predict())


def test_a_prediction_can_be_an_input_of_a_partitioned_fit(rows):
    term = fit_of(rows, x).predict() * np.exp(x)
    with ThreadPoolExecutor(1) as pool:
        fit = fwl.ols(fwl.Partitioned([rows[:40].lazy(), rows[40:].lazy()], pool), "y", [term, "z"]).collect()
    assert_close(fit.tidy()["estimate"], fit_of(rows, term).tidy()["estimate"])


ZONED = pl.Datetime("us", "America/New_York")
TIME_TERMS = {
    "absorbed season": {"absorb": fwl.season("t", "day_of_week")},
    "season": {"x": fwl.season("t", "hour_of_day")},
    "trend": {"x": fwl.trend("t")},
    "absorbed trend": {"absorb": fwl.trend("t", 2)},
    "waves": {"x": fwl.fourier("t", "1d", 1)},
    "key": {"absorb": "t"},
    "group": {"group_by": "t"},
    "clock": {"x": c("t").dt.hour()},
    "ticks": {"x": c("t").cast(pl.Int64)},
}


@pytest.fixture(scope="module")
def hours():
    times = pl.datetime_range(
        date(2024, 1, 1), date(2024, 1, 15), "5h", time_zone=ZONED.time_zone, eager=True
    )
    return pl.DataFrame({"t": pl.concat([times, times])}).with_columns(y=pl.int_range(pl.len()).sin())


@pytest.mark.parametrize("model", TIME_TERMS)
def test_new_rows_must_hold_the_fitted_kind_of_time(hours, model):
    plain = hours.with_columns(c("t").dt.replace_time_zone(None))
    others = [hours.with_columns(t) for t in (c("t") - c("t").min(), c("t").dt.time(), c("t").dt.epoch())]
    dates = hours.with_columns(c("t").dt.date())
    for fitted, wrong in [(hours, [plain, dates, *others]), (plain, [hours, *others])]:
        fit = fitted.fwl.ols("y", **TIME_TERMS[model])
        for frame in wrong:
            with pytest.raises(fwl.DataError, match=r"'t' is .* here, but it was Datetime"):
                fit.augment(frame)


@pytest.mark.parametrize("model", TIME_TERMS)
def test_the_same_instants_in_another_zone_and_unit_give_the_same_predictions(hours, model):
    fit = hours.fwl.ols("y", **TIME_TERMS[model])
    abroad = hours.with_columns(c("t").dt.convert_time_zone("Asia/Tokyo").dt.cast_time_unit("ns"))
    assert_close(abroad.select(fit.predict()), hours.select(fit.predict()))


def test_a_fitted_first_time_is_kept_to_the_nanosecond():
    start = pl.lit(datetime(2024, 1, 1), pl.Datetime("ns"))
    frame = pl.select(y=pl.int_range(7, 17)).with_columns(t=start + pl.duration(nanoseconds="y"))
    fit = frame.fwl.ols("y", (c("t") - c("t").min()).dt.total_nanoseconds())
    assert_close(frame[5:].select(fit.predict())["fitted"], frame["y"][5:])


@pytest.mark.parametrize("dtype", [pl.Int8, pl.Int32, pl.UInt16, pl.Float32])
def test_the_fitted_rows_are_known_in_a_narrow_dtype(dtype):
    frame = pl.DataFrame({"y": [16.0, 6, 12, 20, 0], "x": pl.Series([14, 18, 13, 9, 17], dtype=dtype)})
    fit = frame.fwl.ols("y", pl.col("x").rank())
    ranked = frame.with_columns(pl.col("x").rank())
    expected = ranked.select(ranked.fwl.ols("y", "x").predict())["fitted"]
    assert frame.select(fit.predict())["fitted"].to_list() == pytest.approx(expected.to_list())
