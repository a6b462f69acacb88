import pickle
from datetime import date, datetime, timedelta

import numpy as np
import polars as pl
import pytest
import statsmodels.api as sm

import polars_fwl as fwl
from tests.support.marks import may_warn
from tests.support.staggered import make_staggered
from tests.support.truth import assert_close, assert_same_fit, assert_same_table

TWO_WAY = {"absorb": ["unit", "year"], "cluster": "unit"}
PERIODS = pl.col("year") - pl.col("start")


@pytest.fixture(scope="module")
def frame():
    return make_staggered()


@pytest.fixture(scope="module")
def fit(frame):
    return frame.fwl.ols("y", fwl.event_time("year", "start"), **TWO_WAY)


def assert_same_estimates(actual, expected):
    for table in ("tidy", "glance"):
        assert_same_table(getattr(actual, table)(), getattr(expected, table)())


def by_hand(periods, wanted):
    return [periods.eq_missing(k).alias(f"event_time[{k}]") for k in wanted]


def test_it_is_the_regression_on_dummies_with_the_never_treated_in_it(frame):
    wanted = [k for k in range(-6, 6) if k != -1]
    effects = frame.select("unit", "year").to_dummies(drop_first=True)
    design = sm.add_constant(
        np.column_stack([frame.select(by_hand(PERIODS, wanted)), effects]), prepend=False
    )
    truth = sm.OLS(frame["y"].to_numpy(), design.astype(float)).fit(cov_type="HC1")
    fit = frame.fwl.ols("y", fwl.event_time("year", "start"), absorb=["unit", "year"], vcov="HC1")
    assert fit.tidy()["term"].to_list() == [f"event_time[{k}]" for k in wanted]
    assert_close(fit.tidy()["estimate", "std_error"].to_numpy().T, [truth.params[:11], truth.bse[:11]])
    assert fit.glance()["n_obs", "n_missing"].row(0) == (frame.height, 0)


@pytest.mark.parametrize("lazy", [False, True])
@pytest.mark.parametrize("model", [TWO_WAY, {}, {"intercept": False}, {"group_by": pl.col("unit") < 16}])
@pytest.mark.parametrize(
    ("options", "wanted"),
    [
        ({"window": (-3, 2)}, [-3, -2, 0, 1, 2]),
        ({"window": (-3, 2), "ref": [-3, 0]}, [-2, -1, 1, 2]),
        ({"window": (-1, 1)}, [0, 1]),
        ({"window": (-2, 99), "ref": range(-2, 2)}, [2, 3, 4, 5]),
    ],
)
def test_a_window_pools_and_references_get_no_dummy(frame, options, wanted, model, lazy):
    expected = frame.fwl.ols("y", by_hand(PERIODS.clip(*options["window"]), wanted), **model)
    fit = (frame.lazy() if lazy else frame).fwl.ols("y", fwl.event_time("year", "start", **options), **model)
    assert_same_estimates(fit.collect() if lazy else fit, expected)


def test_periods_are_in_numeric_order():
    fit = make_staggered(years=18).fwl.ols("y", fwl.event_time("year", "start"))
    assert fit.tidy()["term"][1:].to_list() == [f"event_time[{k}]" for k in range(-6, 15) if k != -1]


@pytest.mark.parametrize(
    ("time", "start"),
    [(dtype, dtype) for dtype in (pl.UInt8, pl.Int8, pl.UInt16, pl.UInt32, pl.UInt64, pl.Int128, pl.Float32)]
    + [(pl.Int16, pl.Float64), (pl.Float64, pl.UInt8), (pl.UInt64, pl.Int8), (pl.Decimal(9, 2), pl.Int64)],
)
def test_any_numbers_will_do(frame, fit, time, start):
    frame = frame.with_columns(t=(pl.col("year") - 2000).cast(time), s=(pl.col("start") - 2000).cast(start))
    assert_same_fit(frame.fwl.ols("y", fwl.event_time("t", "s"), **TWO_WAY), fit)


def test_narrow_integers_do_not_wrap():
    frame = pl.DataFrame({"t": [-120, 120, 99] * 2, "s": [100, -100, 100] * 2}).cast(pl.Int8)
    fit = frame.with_columns(y=pl.int_range(6)).fwl.ols("y", fwl.event_time("t", "s"))
    assert fit.tidy()["term"][1:].to_list() == ["event_time[-220]", "event_time[220]"]


@pytest.mark.parametrize("never", [float("nan"), float("inf")])
def test_a_start_that_is_not_finite_never_comes(frame, fit, never):
    start = pl.col("start").cast(pl.Float64).fill_null(never)
    assert_same_fit(frame.fwl.ols("y", fwl.event_time("year", start), **TWO_WAY), fit)


def month(count, day=1):
    return pl.date(2019 + (count + 9) // 12, (count + 9) % 12 + 1, day)


def after(origin, **units):
    ((unit, count),) = units.items()
    return lambda steps: pl.lit(origin) + pl.duration(**{unit: steps * count})


def in_london(steps):
    """Midnights, around the start of summer time."""
    return after(datetime(2021, 3, 24), days=1)(steps).dt.replace_time_zone("Europe/London")


@pytest.mark.parametrize(
    ("every", "time", "start"),
    [
        (5, lambda steps: 1962 + 5 * steps, None),
        (0.1, lambda steps: steps / 10, None),
        (1 / 12, lambda steps: 1990 + steps / 12, None),
        ("1mo", lambda steps: month(steps).dt.month_end(), lambda steps: month(steps, 15)),
        ("1mo", month, lambda steps: month(steps, 20).cast(pl.Datetime("ns"))),
        ("1q", lambda steps: month(3 * steps), None),
        ("1y", lambda steps: month(12 * steps), None),
        ("1w", after(date(1969, 12, 3), days=7), None),
        (timedelta(hours=6), after(datetime(2020, 1, 1, 1), hours=6), None),
        ("1d", in_london, None),
        ("1m", after(timedelta(minutes=-4), minutes=1), None),
    ],
)
def test_every_is_the_length_of_a_period(frame, fit, every, time, start):
    frame = frame.with_columns(t=time(pl.col("year") - 2000), s=(start or time)(pl.col("start") - 2000))
    assert_same_fit(frame.fwl.ols("y", fwl.event_time("t", "s", every=every), **TWO_WAY), fit)


@pytest.mark.parametrize("missing", [None, float("nan")])
def test_a_row_without_a_time_is_missing_whether_or_not_it_is_treated(frame, missing):
    time = pl.when(pl.col("x") < 1).then(pl.col("year").cast(pl.Float64)).otherwise(missing)
    fit = frame.fwl.ols("y", fwl.event_time(time, "start"))
    assert_same_table(
        fit.tidy(), frame.filter(pl.col("x") < 1).fwl.ols("y", fwl.event_time("year", "start")).tidy()
    )
    assert fit.glance()["n_missing"].item() == (frame["x"] >= 1).sum()


def test_a_start_may_be_computed_or_one_for_all(frame, fit):
    frame = frame.with_columns(post=PERIODS >= 0, since=PERIODS)
    start = (pl.col("year") - pl.col("since")).max().over("unit")
    assert_same_fit(frame.fwl.ols("y", fwl.event_time("year", start), **TWO_WAY), fit)
    common = frame.fwl.ols("y", fwl.event_time("year", pl.lit(2004), window=(-2, 1)))
    assert_same_estimates(
        common, frame.fwl.ols("y", by_hand((pl.col("year") - 2004).clip(-2, 1), [-2, 0, 1]))
    )


def test_it_works_in_formulas(frame):
    term = fwl.event_time("year", "start", ref=[-3, -1], window=(-3, 2))
    text = "event_time(year, start, ref=[-3, -1], window=(-3, 2))"
    for formula, x in [(text, term), (f"x * {text}", ["x", term, fwl.interact("x", term)])]:
        fit = frame.fwl.ols(f"y ~ {formula} | unit + year", cluster="unit")
        assert_same_fit(fit, frame.fwl.ols("y", x, **TWO_WAY))


@pytest.mark.parametrize(
    "dtype", [pl.Int64, pl.Float32, pl.String, pl.Categorical, pl.Enum(["2003", "2005", "2006"])]
)
def test_cohorts_get_the_cells_that_occur_and_the_never_treated_stay(frame, dtype):
    cohort = pl.col("start").cast(pl.String).cast(dtype).alias("cohort")
    fit = frame.fwl.ols("y", fwl.interact(fwl.factor(cohort), fwl.event_time("year", "start")), **TWO_WAY)
    cells = frame.select("start", k=PERIODS).drop_nulls().filter(pl.col("k") != -1).unique().sort(pl.all())
    dummies = [
        ((pl.col("start") == g) & (k == PERIODS)).fill_null(False).alias(f"{g} {k}") for g, k in cells.rows()
    ]
    expected = frame.fwl.ols("y", dummies, **TWO_WAY)
    assert_same_table(fit.tidy().drop("term"), expected.tidy().drop("term"))
    assert fit.glance()["n_obs"].item() == frame.height


@pytest.mark.parametrize("dtype", [pl.Float64, pl.Duration("ms"), pl.Date, pl.Decimal(12, 2)])
def test_the_first_cohort_is_the_reference_beside_a_main_effect(frame, dtype):
    term = fwl.event_time("year", "start", window=(-1, 0))
    cohorts = [pl.col("start"), (pl.col("start") * 40).cast(dtype)]
    expected, fit = (
        frame.fwl.ols("y", [term, fwl.interact(fwl.factor(c), term)], **TWO_WAY) for c in cohorts
    )
    assert expected.tidy()["term"][1:].to_list() == [f"start[{year}]:event_time[0]" for year in (2005, 2006)]
    assert_same_table(fit.tidy().drop("term"), expected.tidy().drop("term"))


@pytest.mark.parametrize("dtype", [pl.Float64, pl.Float32, pl.Int64, pl.Decimal(38, 0)])
def test_the_never_treated_need_no_dose(frame, dtype):
    dose = pl.when(pl.col("start").is_not_null()).then(1 + pl.col("unit") % 5)
    frame = frame.with_columns(dose=dose.cast(dtype)).sort("start")  # The never treated come first.
    fit = frame.fwl.ols("y", fwl.interact(fwl.event_time("year", "start", window=(-2, 1)), "dose"), **TWO_WAY)
    doses = [
        (dummy * pl.col("dose").cast(pl.Float64)).fill_null(0)
        for dummy in by_hand(PERIODS.clip(-2, 1), [-2, 0, 1])
    ]
    assert_same_table(fit.tidy().drop("term"), frame.fwl.ols("y", doses, **TWO_WAY).tidy().drop("term"))


def test_an_interaction_beside_the_main_effect_is_a_difference(frame):
    frame = frame.with_columns(
        size=pl.when(pl.col("unit") < 16).then(pl.lit("big")).otherwise(pl.lit("small"))
    )
    term, dummies = fwl.event_time("year", "start", window=(-2, 1)), by_hand(PERIODS.clip(-2, 1), [-2, 0, 1])
    small = [(dummy & (pl.col("size") == "small")).name.suffix(":size[small]") for dummy in dummies]
    fit = frame.fwl.ols("y", [term, fwl.interact(term, "size")], **TWO_WAY)
    by_size = frame.with_columns(dummy.alias(f"d{i}") for i, dummy in enumerate(dummies + small))
    expected = by_size.fwl.ols("y", [f"d{i}" for i in range(6)], **TWO_WAY)
    assert_same_table(fit.tidy().drop("term"), expected.tidy().drop("term"))


def test_two_events_are_two_terms(frame):
    frame = frame.with_columns(other=pl.when(pl.col("unit") % 3 == 0).then(2004))
    terms = [fwl.event_time("year", start, window=(-1, 0)) for start in ("start", "other")]
    assert frame.fwl.ols("y", terms, **TWO_WAY).tidy()["term"].to_list() == [
        "event_time[0]",
        "event_time #2[0]",
    ]


def test_predictions_pool_as_the_fit_did(frame):
    fit = frame.fwl.ols("y", fwl.event_time("year", "start", window=(-2, 1)))
    constant, before, _, later = fit.tidy()["estimate"]
    rows = pl.DataFrame({"year": [1900, 2100, 2004, 2004, None], "start": [2003, 2003, 2005, None, None]})
    fitted = rows.select(pickle.loads(pickle.dumps(fit)).predict())["fitted"].to_list()
    assert fitted == pytest.approx([constant + before, constant + later, constant, constant, None])


def test_a_period_that_was_not_fitted_has_no_prediction(frame):
    fit = frame.fwl.ols("y", fwl.event_time("year", "start"))
    assert pl.DataFrame({"year": [2100], "start": [2003]}).select(fit.predict()).item() is None


def test_transforms_take_it(frame, fit):
    term, expected = fwl.event_time("year", "start"), frame.select(fit.residuals()).to_series()
    assert_close(
        frame.select(pl.col("y").fwl.residualize(term, absorb=["unit", "year"])).to_series(), expected
    )
    assert_close(frame.lazy().fwl.residualize("y", term, absorb=["unit", "year"]).collect()["y"], expected)


@pytest.mark.parametrize("other", [fwl.event_time("year", "start"), fwl.factor("year", ref=[2001, 2002])])
def test_an_added_variable_plot_holds_the_same_dummies(frame, other):
    points = fwl.plot.added_variable(frame, "y", ["x", other], term="x").layer[0].data
    assert_close(points["x"], frame.select(frame.fwl.ols("x", other).residuals()).to_series())


@may_warn("rank_deficient")
def test_without_never_treated_units_one_more_period_is_lost(frame):
    frame = frame.drop_nulls("start")
    assert (
        frame.fwl.ols("y", fwl.event_time("year", "start"), **TWO_WAY).glance()["status"][0]
        == "rank_deficient"
    )
    fit = frame.fwl.ols("y", fwl.event_time("year", "start", ref=[-6, -1]), **TWO_WAY)
    assert fit.glance()["status"].item() == "ok"


@may_warn("rank_deficient")
def test_a_group_without_the_reference_is_not_compared_with_another_period(frame):
    frame = frame.with_columns(half=pl.col("unit") < 16).filter(pl.col("half") | PERIODS.ne_missing(-1))
    tidy = frame.fwl.ols("y", fwl.event_time("year", "start"), group_by="half", **TWO_WAY).tidy()
    assert tidy.group_by("half", maintain_order=True).agg(pl.col("estimate").count()).rows() == [
        (False, 0),
        (True, 11),
    ]


@pytest.mark.parametrize(
    ("time", "start", "options", "message"),
    [
        ("year", "start", {"ref": -9}, "no level -9"),
        ("year", "start", {"ref": []}, "ref is empty"),
        ("year", "start", {"ref": None}, "ref is empty"),
        ("year", "start", {"ref": -1.5}, "whole numbers"),
        ("year", "start", {"window": (3, -3)}, "window must"),
        ("year", "start", {"window": 3}, "window must"),
        ("year", "start", {"window": (0, 3)}, "outside window"),
        ("year", "start", {"every": 0}, "positive"),
        ("year", "start", {"every": "1y"}, "year"),
        ("year", pl.lit(None), {}, "ever treated"),
        ("year", pl.col("start").cast(pl.String), {}, "must be a number"),
        (pl.col("year").cast(pl.Date), "start", {"every": "1d"}, "same kind of time"),
        (pl.col("year").cast(pl.Date), pl.col("start").cast(pl.Date), {}, "period's length"),
    ],
)
def test_bad_arguments_say_why(frame, time, start, options, message):
    with pytest.raises(fwl.FwlError, match=message):
        frame.fwl.ols("y", fwl.event_time(time, start, **options))


def test_it_cannot_be_absorbed(frame):
    with pytest.raises(fwl.ArgumentError, match="Put it in x"):
        frame.fwl.ols("y", "x", absorb=fwl.event_time("year", "start"))


@pytest.mark.parametrize("by_cohort", [False, True])
def test_a_sample_in_which_all_are_treated_predicts_the_outcome_without_treatment(frame, by_cohort, tmp_path):
    treated = frame.drop_nulls("start")
    untreated = treated.with_columns(start=pl.lit(None, pl.Int64))
    event = fwl.event_time("year", "start", window=(-1, 1))
    fit = treated.fwl.ols(
        "y", fwl.interact(event, fwl.factor("start")) if by_cohort else event, absorb="unit"
    )
    fit.save(tmp_path / "fit.zip")
    at_reference = treated.with_columns(year=pl.col("start") - 1).select(fit.predict())
    assert at_reference.count().item() == treated.height
    for model in (fit, fwl.load(tmp_path / "fit.zip")):
        assert_close(untreated.select(model.predict()), at_reference)


@pytest.mark.parametrize("lazy", [False, True])
def test_a_transform_fitted_on_the_treated_reaches_the_never_treated(frame, lazy):
    rows = frame.lazy() if lazy else frame
    options = {"absorb": "year", "fit_on": pl.col("start").is_not_null()}
    actual = rows.fwl.residualize("y", fwl.event_time("year", "start", window=(-1, 1)), **options)
    expected = frame.fwl.residualize("y", by_hand(PERIODS.clip(-1, 1), [0, 1]), **options)
    assert expected["y"].null_count() == 0
    assert_close(actual.lazy().collect()["y"], expected["y"])
