"""Fits on the past, against a fresh least-squares fit of each row's earlier rows."""

import functools
from datetime import date, datetime, timedelta
from fractions import Fraction

import numpy as np
import polars as pl
import polars.selectors as cs
import pytest
from numpy.testing import assert_allclose
from polars.testing import assert_frame_equal, assert_series_equal

import polars_fwl as fwl
from polars_fwl.estimation import windows
from polars_fwl.kernels import sliding

Y = pl.col("y")


def sample(n=150, seed=0):
    """Two series in no order, with tied days, gaps, missing values and weights of zero."""
    rng = np.random.default_rng(seed)
    day = rng.integers(70, size=n)

    def holed(values):
        return pl.Series(values).scatter(rng.choice(n, n // 30, replace=False), None)

    return pl.DataFrame(
        {
            "g": rng.integers(2, size=n),
            "day": day,
            "t": [date(2024, 1, 1) + timedelta(int(k)) for k in day],
            "y": holed(rng.normal(size=n) + 0.1 * day + day % 7),
            "x": holed(rng.normal(size=n)),
            "shop": holed(rng.choice(list("abcde"), n, p=[0.4, 0.3, 0.2, 0.05, 0.05])),
            "kind": rng.choice(["new", "old"], n),
            "w": rng.uniform(0.5, 2, n) * (rng.random(n) > 0.05),
        }
    )


def dummies(values):
    values = pl.Series(values)
    return np.column_stack([(values == level).cast(float) for level in values.drop_nulls().unique()])


def decays(frame, i, window=None, half_life=None):
    """The weight that its age gives each row in the fit for row i."""
    age = frame["day"][i] - frame["day"].to_numpy()
    earlier = np.flatnonzero((frame["g"] == frame["g"][i]).to_numpy() & (age > 0))
    earlier = earlier[np.argsort(-age[earlier], kind="stable")]
    if isinstance(window, int):
        earlier = earlier[-window:]
    elif window:
        earlier = earlier[age[earlier] <= int(window[:-1])]
    weights = np.zeros(frame.height)
    weights[earlier] = 1.0
    if isinstance(half_life, str):
        weights[earlier] = 0.5 ** (age[earlier] / int(half_life[:-1]))
    elif half_life:
        weights[earlier] = 0.5 ** (np.arange(len(earlier))[::-1] / half_life)
    return weights


@functools.cache
def all_decays(seed, **span):
    frame = sample(seed=seed)
    return np.array([decays(frame, i, **span) for i in range(frame.height)])


def forecasts(seed, design, min_samples=None, **span):
    frame = sample(seed=seed)
    outcome, weights = frame["y"].to_numpy(), frame["w"].to_numpy()
    is_complete = np.isfinite(design).all(axis=1)
    expected = np.full(frame.height, np.nan)
    for i in np.flatnonzero(is_complete):
        root = np.sqrt(all_decays(seed, **span)[i] * weights * is_complete * np.isfinite(outcome))
        used, rank = root > 0, np.linalg.matrix_rank
        if used.sum() >= (min_samples or 1) and rank(np.vstack([design[used], design[i]])) == rank(
            design[used]
        ):
            slopes = np.linalg.lstsq(design[used] * root[used, None], (outcome * root)[used], rcond=1e-13)[0]
            expected[i] = design[i] @ slopes
    return expected


def designs(frame):
    """Arguments of `project`, and the columns that they span."""
    day, x, one = frame["day"].to_numpy() / 35 - 1, frame["x"].to_numpy(), np.ones(frame.height)
    weekday, shop, kind = dummies(frame["day"] % 7), dummies(frame["shop"]), dummies(frame["kind"])
    angle = 2 * np.pi * frame["day"].to_numpy() / 30
    season = fwl.season("t", "day_of_week")
    return {
        "mean": ([], {}, [one]),
        "slope": (["x"], {}, [one, x]),
        "no intercept": (["x"], {"intercept": False}, [x]),
        "collinear": (["x", (0.3 * pl.col("x") + 0.7).alias("z")], {}, [one, x]),
        "cubic": ([fwl.trend("t", 3)], {}, [one, day, day**2, day**3]),
        "trend and season": ([], {"absorb": [fwl.trend("t"), season]}, [day, weekday]),
        "square and season": ([], {"absorb": [fwl.trend("t", 2), season]}, [day, day**2, weekday]),
        "three effects": (["x"], {"absorb": ["shop", "kind", season]}, [x, shop, kind, weekday]),
        "waves": (["shop", fwl.fourier("day", 30, 1)], {}, [shop, np.sin(angle), np.cos(angle)]),
        "trend per level": (
            [],
            {"absorb": [fwl.trend("t", 2, per="kind"), "shop"]},
            [shop, kind, kind * day[:, None], kind * day[:, None] ** 2],
        ),
        "slope per level": (["x", fwl.interact("shop", "x")], {}, [one, shop * x[:, None]]),
        "pooled references": (
            [fwl.factor("shop", ref=["a", "c"])],
            {},
            [one, *((frame["shop"] == level).cast(float) for level in "bde")],
        ),
    }


SPANS = [
    {},
    {"window": 25, "min_samples": 3},
    {"window": "21d"},
    {"half_life": "10d", "min_samples": 5},
    {"window": "30d", "half_life": 7.5},
]


@pytest.mark.parametrize("span", SPANS, ids=str)
@pytest.mark.parametrize("model", designs(sample()))
@pytest.mark.usefixtures("either_precision")
def test_each_row_gets_the_fit_of_its_past(model, span):
    seed = len(model) % 3
    frame = sample(seed=seed)
    x, options, columns = designs(frame)[model]
    options = {**options, "fit_on": fwl.Past("t", **span), "weights": "w", "group_by": "g"}
    got = frame.select(fitted=Y.fwl.project(*x, **options), residual=Y.fwl.residualize(*x, **options))
    expected = forecasts(seed, np.column_stack(columns), **span)
    assert np.isfinite(expected).sum() > 60
    assert_allclose(got["fitted"], expected, rtol=1e-7, atol=1e-9)
    assert_allclose(got["residual"], frame["y"].to_numpy() - expected, rtol=1e-7, atol=1e-9)
    assert not got["fitted"].is_nan().any()


@pytest.mark.parametrize("model", ["mean", "slope", "cubic", "trend and season", "three effects"])
def test_the_kernels_for_large_frames_and_long_windows_agree(model, monkeypatch):
    frame = sample(600)
    x, options, _ = designs(frame)[model]
    verb = Y.fwl.residualize(*x, **options, fit_on=fwl.Past("t", window="40d", half_life="20d")).over("g")
    expected = frame.select(verb)
    monkeypatch.setattr(sliding, "CACHED_NUMBERS", 0)
    for name in ("WORTH_UNROLLING", "SMALL_JOB", "PRODUCTS_PER_THREAD"):
        monkeypatch.setattr(windows, name, 0)
    assert_frame_equal(frame.select(verb), expected, rel_tol=1e-8, abs_tol=1e-9)


VERBS = {
    "demean": lambda **options: Y.fwl.demean(**options),
    "demean by shop": lambda **options: Y.fwl.demean("shop", keep_mean=True, **options),
    "detrend": lambda **options: Y.fwl.detrend("t", 2, keep_mean=True, **options),
    "deseasonalize": lambda **options: Y.fwl.deseasonalize("t", "day_of_week", trend=1, **options),
    "adjust": lambda **options: Y.fwl.deseasonalize("day", [5, 3], keep_trend=True, **options),
    "residualize": lambda **options: Y.fwl.residualize("x", absorb=["shop", "kind"], **options),
    "project": lambda **options: Y.fwl.project("x", fwl.fourier("t", "2w", 1), **options),
}


@pytest.mark.parametrize("verb", VERBS)
@pytest.mark.usefixtures("either_precision")
def test_a_row_gets_what_fitting_on_its_earlier_rows_gives(verb):
    frame = sample(seed=3).filter(g=0)
    got = frame.select(VERBS[verb](fit_on=fwl.Past("t", window="25d"), weights="w"))["y"]
    for i in range(0, frame.height, 3):
        age = frame["day"][i] - pl.col("day")
        expected = frame.select(VERBS[verb](fit_on=age.is_between(1, 25), weights="w"))["y"][i]
        assert got[i] == pytest.approx(expected, abs=1e-8)


@pytest.mark.parametrize("span", [*SPANS, {"window": "1mo"}], ids=str)
@pytest.mark.parametrize("verb", [*VERBS, "frame", "rolling_ols"])
@pytest.mark.usefixtures("either_precision")
def test_changing_a_row_changes_no_fitted_value_up_to_its_time(verb, span):
    def fitted(frame):
        options = {"fit_on": fwl.Past("t", **span), "weights": "w", "group_by": "g"}
        if verb == "frame":
            return frame["y"] - frame.fwl.residualize(["y", "x"], absorb="shop", **options)["y"]
        if verb == "rolling_ols":
            fit = Y.fwl.rolling_ols("x", time="t", closed="left", weights="w", **{"window": None, **span})
            return frame.select(fit.over("g").struct["fitted"]).to_series()
        result = frame.select(VERBS[verb](**options))["y"]
        return result if verb == "project" else frame["y"] - result

    frame, rng = sample(seed=5), np.random.default_rng(len(verb))
    before = fitted(frame)
    for row in rng.choice(
        frame.with_row_index().drop_nulls().filter(pl.col("day") < 60)["index"], 3
    ).tolist():
        is_later = pl.col("day") > frame["day"][row]
        is_row = pl.int_range(pl.len()) == row
        changes = {"y": Y + 1e3, "x": None, "w": 50.0, "shop": pl.lit("z"), "t": pl.col("t") + timedelta(9)}
        later_changed = {name: pl.when(is_later).then(new).otherwise(name) for name, new in changes.items()}
        row_changed = {name: pl.when(is_row).then(changes[name]).otherwise(name) for name in ("y", "w")}
        is_spared = frame.select(~is_later).to_series()
        for changed in (later_changed, row_changed):
            after = fitted(frame.with_columns(**changed))
            assert_series_equal(after.filter(is_spared), before.filter(is_spared), rel_tol=1e-9, abs_tol=1e-9)
            assert not after.equals(before)


def test_without_a_time_earlier_means_above():
    frame = sample(40).drop_nulls()
    assert_allclose(
        frame.select(Y.fwl.demean(fit_on=fwl.Past()))["y"],
        frame.select(Y - (Y.cum_sum() / Y.cum_count()).shift())["y"],
    )
    assert_allclose(
        frame.select(Y.fwl.project(fit_on=fwl.Past(window=5)))["y"], frame["y"].rolling_mean(5).shift()
    )
    assert_allclose(
        frame.select(Y.fwl.project(fit_on=fwl.Past(half_life=3)))["y"],
        frame["y"].ewm_mean(half_life=3).shift(),
    )


@pytest.mark.parametrize("engine", ["in-memory", "streaming"])
def test_every_context_gives_the_same_values(engine):
    frame = sample().with_row_index().with_columns(pl.col("day") * 1_000 + pl.col("index"))
    verb = Y.fwl.detrend("day", fit_on=fwl.Past("day", window=20, min_samples=4))
    in_order = Y.fwl.detrend("day", fit_on=fwl.Past(window=20, min_samples=4))
    expected = pl.concat(part.select("index", verb) for part in frame.partition_by("g")).sort("index")
    lazy = frame.lazy()
    for query in (
        lazy.select("index", verb.over("g")),
        lazy.select("index", (verb * 1).over("g")),
        lazy.select("index", in_order.over("g", order_by="day")),
        lazy.group_by("g").agg("index", verb).drop("g").explode("index", "y").sort("index"),
        lazy.fwl.residualize(
            "y", absorb=fwl.trend("day"), group_by="g", fit_on=fwl.Past("day", window=20, min_samples=4)
        ).select("index", "y"),
    ):
        assert_frame_equal(query.collect(engine=engine), expected)


def test_a_frames_columns_share_a_sample_and_leave_the_time_out():
    frame = sample().select("y", "x", "day")
    past = fwl.Past("day", window="30i")
    both = frame.fwl.residualize(cs.numeric(), fit_on=past, keep_mean=True, suffix="_new")
    assert both.columns == ["y", "x", "day", "y_new", "x_new"]
    complete = pl.when(pl.all_horizontal(pl.col("y", "x").is_not_null())).then(pl.col("y", "x"))
    expected = frame.with_columns(complete).select(
        pl.col("y", "x").fwl.demean(fit_on=past, keep_mean=True).name.suffix("_new")
    )
    assert_frame_equal(both.select(cs.ends_with("_new")), expected)
    late = frame.lazy().fwl.residualize(cs.numeric(), fit_on=past, keep_mean=True, suffix="_new")
    assert_frame_equal(
        late.filter(pl.col("day") > 50).head(9).collect(), both.filter(pl.col("day") > 50).head(9)
    )


@pytest.mark.usefixtures("either_precision")
def test_a_dummy_that_the_window_never_saw_nulls_only_its_own_rows():
    holiday = pl.int_range(pl.len()) % 10 == 4
    frame = pl.DataFrame({"t": range(40)}).with_columns(holiday=holiday, y=1.0 + 5 * holiday)
    got = frame.select(Y.fwl.project("holiday", fit_on=fwl.Past(window=6)))["y"][6:]
    assert got.to_list() == pytest.approx([None if is_holiday else 1 for is_holiday in frame["holiday"][6:]])


@pytest.mark.parametrize("degree", [1, 3])
@pytest.mark.parametrize("span", [{"window": 40}, {"half_life": 10}])
@pytest.mark.parametrize("dtype", [pl.Int64, pl.Datetime("ns")])
@pytest.mark.usefixtures("either_precision")
def test_a_trend_keeps_its_digits_far_from_the_start(dtype, span, degree):
    noise = np.random.default_rng(0).normal(size=4_000)
    near = pl.DataFrame({"t": np.arange(2_000), "y": noise[2_000:]})
    far = pl.DataFrame({"t": np.append(np.arange(2_000), 2**61 + np.arange(2_000)), "y": noise})
    if "half_life" in span:  # The old rows fade with their age, and not with their number.
        span = {"half_life": "10i" if dtype == pl.Int64 else "10ns"}
    verb = Y.fwl.detrend("t", degree, fit_on=fwl.Past("t", **span))
    assert_allclose(
        far.cast({"t": dtype}).select(verb)["y"][-500:],
        near.cast({"t": dtype}).select(verb)["y"][-500:],
        atol=1e-10,
    )


@pytest.mark.usefixtures("either_precision")
def test_a_residual_far_from_zero_matches_exact_arithmetic():
    values = 1e12 + np.random.default_rng(1).normal(size=60)
    got = pl.select(pl.lit(pl.Series("y", values)).fwl.demean(fit_on=fwl.Past(window=7)))["y"]
    exact = [Fraction(values[i]) - sum(map(Fraction, values[i - 7 : i])) / 7 for i in range(7, 60)]
    assert_allclose(got[7:], np.array(exact, float), rtol=1e-12)


def test_a_half_life_outlasts_any_series_and_any_gap():
    times = np.append(np.arange(30_000), 10**15)
    frame = pl.DataFrame({"t": times, "y": np.random.default_rng(2).normal(size=30_001)})
    got = frame.select(Y.fwl.project(fit_on=fwl.Past("t", half_life="2i")))["y"]
    assert_allclose(got, frame["y"].ewm_mean(half_life=2).shift(), atol=1e-12)


@pytest.mark.parametrize("scale", [1e-200, 1e200])
@pytest.mark.usefixtures("either_precision")
def test_the_outcomes_unit_changes_nothing(scale):
    frame, verb = sample(), Y.fwl.residualize("x", fit_on=fwl.Past("t", min_samples=5))
    assert_allclose(
        frame.with_columns(Y * scale).select(verb)["y"] / scale, frame.select(verb)["y"], rtol=1e-9
    )


@pytest.mark.usefixtures("either_precision")
def test_hours_of_the_week_follow_the_clock_across_a_change_of_time():
    hours = pl.datetime_range(
        datetime(2024, 3, 1), datetime(2024, 4, 20), "1h", time_zone="Europe/Paris", eager=True
    )
    frame = pl.DataFrame({"t": hours}).with_columns(
        y=pl.col("t").dt.hour() * 1.0 + 30.0 * pl.col("t").dt.weekday()
    )
    got = frame.select(Y.fwl.deseasonalize("t", "hour_of_week", trend=1, fit_on=fwl.Past("t", window="3w")))[
        "y"
    ]
    assert got.is_null().arg_true().to_list() == list(range(169))
    assert got.abs().max() < 1e-10


def test_two_hundred_columns_beside_the_absorbed_factor():
    rng = np.random.default_rng(4)
    a, b = np.arange(1_500) % 211, rng.integers(200, size=1_500)
    frame = pl.DataFrame({"a": a, "b": b, "y": rng.normal(size=1_500), "t": np.arange(1_500) // 500})
    got = frame.select(Y.fwl.demean("a", "b", fit_on=fwl.Past("t")))["y"][1_000:]
    assert_allclose(got, frame.select(Y.fwl.demean("a", "b", fit_on=pl.col("t") < 2))["y"][1_000:], atol=1e-7)


@pytest.mark.parametrize("rows", [0, 1])
@pytest.mark.parametrize("verb", VERBS)
@pytest.mark.usefixtures("either_precision")
def test_a_frame_with_no_past_gives_nulls(verb, rows):
    result = sample().head(rows).select(VERBS[verb](fit_on=fwl.Past("t", window="1mo")))["y"]
    assert (result.dtype, result.to_list()) == (pl.Float64, [None] * rows)


@pytest.mark.parametrize("column", ["t", "y", "shop"])
@pytest.mark.usefixtures("either_precision")
def test_a_column_of_nulls_gives_nulls(column):
    frame = sample().with_columns(pl.when(False).then(column).alias(column))
    verb = Y.fwl.project(fwl.interact("shop", "x"), fit_on=fwl.Past("t", window="1mo", half_life="1d"))
    assert frame.select(verb)["y"].null_count() == frame.height


def test_infinities_warn_and_are_missing():
    frame = pl.DataFrame({"y": [1.0, np.inf, 3.0, 8.0]})
    with pytest.warns(fwl.FwlWarning, match="infinite"):
        assert frame.select(Y.fwl.demean(fit_on=fwl.Past()))["y"].to_list() == [None, None, 2.0, 6.0]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"window": "8w"}, "time="),
        ({"half_life": timedelta(3)}, "time="),
        ({"half_life": -1}, "positive number of rows"),
        ({"half_life": float("nan")}, "positive number of rows"),
        ({"time": "t", "half_life": "-3d"}, "positive duration"),
        ({"window": 0}, "at least 1"),
        ({"window": 5, "min_samples": 6}, "only 5 rows"),
        ({"time": "day", "window": "3d"}, "count integer steps"),
        ({"time": "t", "half_life": "3i"}, "integer time"),
        ({"time": "shop"}, "Parse it"),
    ],
)
def test_bad_arguments_are_explained(options, message):
    with pytest.raises(fwl.ArgumentError, match=message):
        sample().select(Y.fwl.demean(fit_on=fwl.Past(**options)))


@pytest.mark.parametrize(
    ("absorb", "message"),
    [(["t", "u"], "1,000 columns.*group_by="), (fwl.trend("t", 11), "degree 10")],
)
def test_sizes_past_the_limits_are_refused(absorb, message):
    frame = pl.DataFrame({"t": range(1_000), "u": range(1_000), "y": 1.0})
    with pytest.raises(fwl.LimitError, match=message):
        frame.select(Y.fwl.residualize(absorb=absorb, fit_on=fwl.Past()))


def test_a_trend_in_the_position_follows_the_time_of_the_past():
    rng = np.random.default_rng(0)
    frame = pl.DataFrame({"g": np.repeat([0, 1], 15), "t": np.arange(30) ** 2, "y": rng.normal(size=30)})
    shuffled = frame.sample(fraction=1, shuffle=True, seed=0)
    actual = shuffled.with_columns(pl.col("y").fwl.detrend(fit_on=fwl.Past("t")).over("g")).sort("t")
    expected = frame.select(pl.col("y").fwl.detrend(fit_on=fwl.Past()).over("g"))
    assert expected["y"].null_count() == 4
    assert_series_equal(actual["y"], expected["y"])


@pytest.mark.parametrize("half_life", [1, 0.7])
def test_a_dummy_that_fades_out_of_float64_nulls_no_ordinary_row(half_life):
    rng = np.random.default_rng(0)
    frame = pl.DataFrame(
        {"y": rng.normal(size=1200), "x": rng.normal(size=1200), "launch": np.arange(1200) == 8}
    )
    past = fwl.Past(half_life=half_life)
    actual = frame.select(Y.fwl.project("x", "launch", fit_on=past))
    expected = frame.select(Y.fwl.project("x", absorb="launch", fit_on=past))
    assert expected[9:].null_count().item() == 0
    assert_frame_equal(actual[9:], expected[9:])


@pytest.mark.parametrize(("dtype", "start"), [(pl.Float32, 2.0**23 - 40), (pl.Float16, 990.0)], ids=str)
def test_a_later_fraction_in_a_narrow_float_changes_no_earlier_row(dtype, start):
    x = start + np.arange(30) % 3
    y = np.random.default_rng(0).normal(size=30)
    fitted = pl.col("y").fwl.project(pl.col("x").cast(dtype), fit_on=fwl.Past(window=8))
    whole, fractional = (
        pl.DataFrame({"x": np.append(x[:-1], last), "y": y}).select(fitted) for last in (start, start + 0.5)
    )
    assert whole.head(29).equals(fractional.head(29))
    assert whole.null_count().item() < 29
