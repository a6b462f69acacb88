"""Rolling regressions against statsmodels, fresh fits of each window, and exact arithmetic."""

from datetime import date, datetime, timedelta
from fractions import Fraction

import numpy as np
import polars as pl
import polars.selectors as cs
import pytest
from numpy.testing import assert_allclose
from polars.testing import assert_frame_equal
from statsmodels.regression.rolling import RollingWLS

import polars_fwl as fwl
from polars_fwl.design import window_terms

Y = pl.col("y")


def sample(n=120, seed=0):
    rng = np.random.default_rng(seed)
    a, b = rng.normal(size=(2, n))
    y = 1 + 2 * a - b + rng.normal(size=n)
    return pl.DataFrame(
        {"y": y, "a": a, "b": b, "w": rng.uniform(0.5, 2, n), "g": rng.integers(3, size=n), "t": range(n)}
    )


def rolled(frame, *x, **options):
    return frame.select(Y.fwl.rolling_ols(*x, **options)).unnest("y")


def matrix(result, field):
    return result[field].struct.unnest().to_numpy()


def with_value(frame, column, rows, value):
    return frame.with_columns(frame[column].clone().scatter(rows, value))


def assert_fresh(result, row, window, x, rtol=1e-9, **options):
    """One row of results is `ols` on its window."""
    fit, got = window.fwl.ols("y", x, **options), result.row(row, named=True)
    for field in ("estimate", "std_error"):
        assert list(got[field]) == fit.tidy()["term"].to_list()
        assert_allclose(np.array(list(got[field].values()), float), fit.tidy()[field], rtol=rtol)
    assert got["r_squared"] == pytest.approx(fit.glance()["r_squared"].item(), rel=rtol, abs=1e-13)
    assert got["sigma"] == pytest.approx(fit.glance()["sigma"].item(), rel=rtol)
    assert got["n_obs"] == fit.glance()["n_obs"].item()


@pytest.mark.parametrize("weights", [None, "w"])
@pytest.mark.parametrize("intercept", [True, False])
@pytest.mark.usefixtures("either_precision")
def test_matches_statsmodels(weights, intercept):
    frame = sample()
    result = rolled(frame, "a", "b", window=20, weights=weights, intercept=intercept)
    design = frame.select(*[pl.lit(1.0)] * intercept, "a", "b").to_numpy()
    peer = RollingWLS(frame["y"].to_numpy(), design, 20, weights=weights and frame["w"].to_numpy()).fit()
    assert_allclose(matrix(result, "estimate"), peer.params, rtol=1e-9)
    assert_allclose(matrix(result, "std_error"), peer.bse, rtol=1e-9)
    assert_allclose(result["r_squared"], peer.rsquared, rtol=1e-9)
    assert_allclose(result["residual"], frame["y"] - (design * peer.params).sum(axis=1), atol=1e-10)
    assert result["n_obs"].to_list() == [min(i + 1, 20) for i in range(120)]
    assert result["residual"].null_count() == matrix(result, "estimate")[:19, 0].size == 19


def test_many_regressors_match_statsmodels():
    values = np.random.default_rng(1).normal(size=(900, 13))
    frame = pl.DataFrame(values, ["y", *(f"x{i}" for i in range(12))])
    design = np.column_stack([np.ones(900), values[:, 1:]])
    peer = RollingWLS(values[:, 0], design, 400).fit()
    result = rolled(frame, cs.all(), window=400)
    assert_allclose(matrix(result, "estimate"), peer.params, atol=1e-12)
    assert_allclose(matrix(result, "std_error"), peer.bse, rtol=1e-9)


def test_expanding_window_starts_when_the_terms_are_identified():
    frame = sample(40)
    result = rolled(frame, "a", "b", window=None)
    assert result["residual"].is_null().to_list() == [True] * 2 + [False] * 38
    assert set(result["std_error"][2].values()) == {None}
    for row in (3, 17, 39):
        assert_fresh(result, row, frame.head(row + 1), ["a", "b"])


@pytest.mark.usefixtures("either_precision")
def test_missing_rows_are_positions_but_not_observations():
    frame = with_value(with_value(sample(), "a", [5, 30, *range(50, 80)], None), "y", [0, 31], np.nan)
    frame = with_value(with_value(frame, "w", [33], 0.0), "w", [34], None)
    result = rolled(frame, "a", "b", window=12, min_samples=6, weights="w")
    for row in range(120):
        window = frame[max(row - 11, 0) : row + 1]
        usable = window.drop_nulls().drop_nans().filter(pl.col("w") > 0).height
        assert result["n_obs"][row] == usable
        if usable >= 6:
            assert_fresh(result, row, window, ["a", "b"], weights="w")
        else:
            assert set(result["estimate"][row].values()) == {None}
    assert result["residual"][30:35].is_null().to_list() == [True, True, False, False, True]


def test_infinities_warn_and_are_missing():
    frame = sample()
    with pytest.warns(fwl.FwlWarning, match="infinite"):
        result = rolled(with_value(frame, "a", [40], np.inf), "a", "b", window=9, min_samples=5)
    assert_frame_equal(result, rolled(with_value(frame, "a", [40], None), "a", "b", window=9, min_samples=5))


@pytest.mark.usefixtures("either_precision")
def test_squares_beyond_float64_null_only_their_windows():
    with pytest.warns(fwl.FwlWarning, match="Rescale"):
        result = rolled(with_value(sample(), "a", [40], 1e200), "a", "b", window=10)
    assert result["r_squared"].is_null().arg_true().to_list() == [*range(9), *range(40, 50)]


def test_later_rows_change_nothing():
    frame = sample()
    changed = with_value(frame, "y", list(range(70, 120)), 1e9)
    assert rolled(frame, "a", "b", window=15)[:70].equals(rolled(changed, "a", "b", window=15)[:70])


@pytest.mark.parametrize("column", ["y", "a", "w"])
@pytest.mark.parametrize("row", [0, 39, 40, 47])
@pytest.mark.usefixtures("either_precision")
def test_an_outlier_leaves_no_trace(column, row):
    frame = sample()
    spoiled = with_value(frame, column, [row], 1e12)
    result, clean = (rolled(rows, "a", "b", window=20, weights="w") for rows in (spoiled, frame))
    assert_frame_equal(result[row + 20 :], clean[row + 20 :], rel_tol=1e-10, abs_tol=1e-12)
    assert_fresh(result, row + 19, spoiled[row : row + 20], ["a", "b"], rtol=1e-8, weights="w")


@pytest.mark.parametrize("window", [50, 30_000, None])
def test_long_series_do_not_drift(window):
    frame = sample(200_000).with_columns(pl.col("a").cum_sum() + 1e6, Y + pl.col("t") * 0.1)
    result = rolled(frame, "a", "t", window=window)
    for row in (60_000, 99_999, 100_000, 100_001, 199_999):
        assert_fresh(result, row, frame.head(row + 1).tail(window or row + 1), ["a", "t"], rtol=1e-8)


def test_long_interleaved_series_match_statsmodels():
    frame = sample(200_000).with_columns(g=pl.col("t") % 101)
    result = rolled(frame, "a", "b", window=60, group_by="g")
    for group in (0, 50, 100):
        part = frame.filter(g=group)
        peer = RollingWLS(part["y"].to_numpy(), part.select(pl.lit(1.0), "a", "b").to_numpy(), 60).fit()
        assert_allclose(matrix(result[part["t"]], "estimate"), peer.params, rtol=1e-9)
        assert_allclose(matrix(result[part["t"]], "std_error"), peer.bse, rtol=1e-9)


def exact_coefficients(window, x):
    rows = [[Fraction(1), *map(Fraction, row)] for row in window.select(*x, "y").rows()]
    size = len(x) + 1
    system = np.array([[sum(r[i] * r[j] for r in rows) for j in range(size + 1)] for i in range(size)])
    for i in range(size):
        system[i] /= system[i, i]
        for j in set(range(size)) - {i}:
            system[j] -= system[j, i] * system[i]
    return system[:, -1]


@pytest.mark.usefixtures("either_precision")
def test_nearly_collinear_windows_match_exact_arithmetic():
    frame = sample(6_000).with_columns(b=pl.col("a") + 1e-8 * pl.col("b"))
    result = rolled(frame, "a", "b", window=25)
    for row in (24, 777, 5_999):
        exact = exact_coefficients(frame[row - 24 : row + 1], ["a", "b"])
        assert_allclose(matrix(result, "estimate")[row], exact.astype(float), rtol=1e-10)


@pytest.mark.usefixtures("either_precision")
def test_residuals_beside_an_outlier_match_exact_arithmetic():
    frame = with_value(with_value(sample(), "a", [40], 1e12), "y", [40], 2e12)
    result = rolled(frame, "a", window=20)
    for row in range(41, 60):
        intercept, slope = exact_coefficients(frame[row - 19 : row + 1], ["a"])
        exact = Fraction(frame["y"][row]) - intercept - slope * Fraction(frame["a"][row])
        assert_allclose(result["residual"][row], float(exact), rtol=1e-7)


@pytest.mark.usefixtures("either_precision")
def test_nearly_perfect_fits_keep_their_errors():
    frame = sample().with_columns(y=3 + pl.col("a") + 1e-10 * Y)
    result = rolled(frame, "a", "b", window=20)
    for row in (19, 64, 119):
        assert_fresh(result, row, frame[row - 19 : row + 1], ["a", "b"], rtol=1e-8)


@pytest.mark.parametrize("dependent", [pl.lit(0.1), pl.lit(0.0), 0.3 * pl.col("a") + 0.7])
@pytest.mark.usefixtures("either_precision")
def test_a_collinear_term_is_null_only_there(dependent):
    frame = sample().with_columns(b=pl.when(pl.col("t").is_between(40, 69)).then(dependent).otherwise("b"))
    result = rolled(frame, "a", "b", window=10)
    assert result["estimate"].struct["b"].is_null().arg_true().to_list() == [*range(9), *range(49, 70)]
    assert result["estimate"].struct["a"].null_count() == 9
    with pytest.warns(fwl.FwlWarning):
        assert_fresh(result, 60, frame[51:61], ["a", "b"])


@pytest.mark.usefixtures("either_precision")
def test_a_constant_outcome_has_no_r_squared():
    last = rolled(sample().with_columns(y=0.1), "a", "b", window=10).row(-1, named=True)
    assert last["estimate"] == {"(Intercept)": 0.1, "a": 0.0, "b": 0.0}
    assert last["r_squared"] is None


@pytest.mark.usefixtures("either_precision")
def test_dummies_that_span_the_constant_centre_r_squared():
    frame = sample().with_columns(odd=pl.col("t") % 2 == 1, even=pl.col("t") % 2 == 0)
    result = rolled(frame, "odd", "even", "a", window=30, intercept=False)
    assert_fresh(result, 119, frame.tail(30), ["odd", "even", "a"], intercept=False)


@pytest.mark.usefixtures("either_precision")
def test_huge_integers_keep_their_digits():
    frame = sample().with_columns(big=pl.col("t") + 2**60)
    assert_fresh(rolled(frame, "a", "big", window=30), 119, frame.tail(30), ["a", "big"])


def test_groups_are_separate_series():
    frame = with_value(sample(), "g", list(range(0, 120, 7)), None)
    x, options = [pl.col("a").shift().alias("lag"), "b"], {"window": 8, "weights": "w"}
    result = rolled(frame, *x, group_by="g", **options)
    assert_frame_equal(frame.select(Y.fwl.rolling_ols(*x, **options).over("g")).unnest("y"), result)
    for part in frame.partition_by("g"):
        assert_frame_equal(result[part["t"]], rolled(part, *x, **options), rel_tol=1e-9)
    listed = frame.group_by("g").agg(Y.fwl.rolling_ols(*x, **options), "t")
    assert_frame_equal(listed.explode("y", "t").sort("t").select("y").unnest("y"), result, rel_tol=1e-9)


@pytest.mark.parametrize("dtype", [pl.Int32, pl.UInt64, pl.Float64, pl.Date, pl.Decimal(10, 2)])
@pytest.mark.parametrize("window", [8, None])
def test_time_orders_the_rows(dtype, window):
    frame = sample()
    shuffled = frame.sample(fraction=1, shuffle=True, seed=1)
    expected = rolled(frame, "a", "b", window=window, group_by="g")[shuffled["t"]]
    time = pl.col("t").cast(dtype)
    assert_frame_equal(rolled(shuffled, "a", "b", window=window, time=time, group_by="g"), expected)
    ordered = Y.fwl.rolling_ols("a", "b", window=window).over("g", order_by=time)
    assert_frame_equal(shuffled.select(ordered).unnest("y"), expected)


def test_rows_without_a_time_are_in_no_window():
    frame = with_value(sample(), "t", [0, 50], None)
    result = rolled(frame, "a", "b", window=10, time="t")
    assert result[[0, 50]]["n_obs", "residual"].rows() == [(0, None)] * 2
    assert_frame_equal(
        result.filter(frame["t"].is_not_null()), rolled(frame.drop_nulls(), "a", "b", window=10)
    )


def test_tied_times_enter_an_expanding_window_together():
    frame = sample(12).with_columns(pl.col("t") // 4)
    assert rolled(frame, "a", "b", window=None, time="t")["n_obs"].to_list() == [4] * 4 + [8] * 4 + [12] * 4


HOURS = pl.lit(datetime(2024, 1, 20)) + pl.duration(hours=pl.col("t") * 3)
DAYS = pl.lit(date(2023, 12, 1)) + pl.duration(days=pl.col("t") // 3)
PARIS = HOURS.dt.replace_time_zone("UTC").dt.convert_time_zone("Europe/Paris")


@pytest.mark.parametrize(
    ("time", "window"),
    [
        (DAYS, "1mo"),
        (DAYS, "2w"),
        (DAYS, "1mo3d"),
        (DAYS, "300y"),
        (DAYS, timedelta(days=9)),
        (HOURS, "50h"),
        (HOURS, "1mo"),
        (PARIS, "3d"),
        (PARIS, "72h"),
        (pl.col("t"), "25i"),
    ],
)
def test_durations_hold_the_rows_that_polars_does(time, window):
    ticks = np.sort(np.random.default_rng(2).integers(700, size=600))
    frame = sample(600).with_columns(t=ticks).with_columns(t=time).with_row_index()
    members = frame.rolling("t", period=window).agg("index")["index"]
    shuffled = frame.sample(fraction=1, shuffle=True, seed=3)
    result = rolled(shuffled, "a", "b", window=window, time="t", min_samples=5)[shuffled["index"].arg_sort()]
    assert result["n_obs"].to_list() == members.list.len().to_list()
    assert result["r_squared"].is_null().to_list() == (members.list.len() < 5).to_list()
    for row in (members.list.len() >= 5).arg_true()[::37]:
        assert_fresh(result, row, frame[members[row]], ["a", "b"])


SIZES = pl.Enum(["small", "medium", "large"])


def with_terms(n=160):
    return sample(n).with_columns(
        when=pl.lit(datetime(2024, 5, 1), pl.Datetime("ns")) + pl.duration(hours=pl.col("t") * 13),
        size=pl.col("g").replace_strict(dict(enumerate(SIZES.categories)), return_dtype=SIZES),
    )


@pytest.mark.parametrize("closed", ["right", "left"])
@pytest.mark.parametrize(
    ("x", "intercept"),
    [
        (["a", "size"], True),
        (["a", "size"], False),
        ([fwl.factor("size", ref="large"), fwl.interact("size", "a")], True),
        ([fwl.trend("when"), "a"], True),
        ([fwl.trend("when", 3), fwl.season("when", "day_of_week")], True),
        ([fwl.trend("t", 2), fwl.fourier("when", "9d", 2)], True),
        ([fwl.trend("when", 2, per="size")], True),
        ([fwl.trend("when", per="size"), "a"], False),
    ],
)
@pytest.mark.usefixtures("either_precision")
def test_terms_give_the_numbers_of_ols(x, intercept, closed):
    frame, options = with_value(with_terms(), "y", [40], None), {"weights": "w", "intercept": intercept}
    result = rolled(frame, *x, window=60, time="when", min_samples=50, closed=closed, **options)
    for row in (60, 99, 100, 159):
        stop = row + (closed == "right")
        window = frame[stop - 60 : stop]
        assert_fresh(result, row, window, x, rtol=1e-7, **options)
        expected = frame[row].select(window.fwl.ols("y", x, **options).predict()).item()
        assert result["fitted"][row] == pytest.approx(expected, rel=1e-7)
        assert result["residual"][row] == pytest.approx(frame["y"][row] - expected, rel=1e-7)


@pytest.mark.parametrize("half_life", [None, 70])
@pytest.mark.parametrize(
    "x",
    [
        [fwl.season("t", 19)],
        ["a", fwl.season("t", 19), "size", fwl.trend("when", 2)],
        [fwl.factor((pl.col("t") % 20).cast(pl.String).cast(pl.Enum(map(str, range(21)))), ref="7"), "b"],
    ],
)
@pytest.mark.usefixtures("either_precision")
def test_a_large_factor_gives_the_numbers_of_its_dummies(x, half_life, monkeypatch):
    frame = with_value(with_terms(400), "y", list(range(190, 400, 19)), None)
    options = {"window": 100, "min_samples": 30, "half_life": half_life, "weights": "w", "closed": "left"}
    absorbed = rolled(frame, *x, **options)
    monkeypatch.setattr(window_terms, "WORTH_ABSORBING", 100)
    assert_frame_equal(absorbed, rolled(frame, *x, **options), rel_tol=1e-8)
    assert absorbed["std_error"].struct["(Intercept)"].count() > 200


@pytest.mark.parametrize("x", [["a"], [fwl.trend("when"), fwl.season("t", 19)]])
def test_a_field_taken_alone_is_that_of_the_struct(x):
    frame, fit = with_terms(), Y.fwl.rolling_ols(*x, window=None, closed="left")
    whole = frame.select(fit.over("g")).unnest("y")
    assert_frame_equal(frame.select(fit.over("g").struct[name] for name in whole.columns), whole)
    assert_frame_equal(frame.select(fit.struct.field(name).over("g") for name in whole.columns), whole)
    named = fit.alias("fit").over("g").struct
    assert_frame_equal(
        frame.select(named.field("n_obs", "sigma"), named[2]), whole["n_obs", "sigma", "residual"]
    )
    assert_frame_equal(frame.select(named.field("*")), whole)


def test_a_window_without_the_reference_level_compares_nothing_with_it():
    frame = with_terms().filter((pl.col("t") < 50) | (pl.col("size") != "small"))
    last = rolled(frame, "a", "size", window=40).row(-1, named=True)
    fit = frame.tail(40).fwl.ols("y", "a", absorb="size")
    assert list(last["estimate"].values()) == [None, pytest.approx(fit.tidy()["estimate"].item()), None, None]
    assert last["fitted"] == pytest.approx(frame[-1].select(fit.predict()).item())


@pytest.mark.parametrize("window", [None, 45])
@pytest.mark.parametrize("half_life", [12.5, "7d"])
@pytest.mark.usefixtures("either_precision")
def test_a_half_life_weighs_rows_by_their_age(half_life, window):
    frame = with_terms().filter(pl.col("b") < 0.5)
    result = rolled(frame, "a", "b", window=window, half_life=half_life, time="when", weights="w")
    for row in (50, 77, frame.height - 1):
        rows = frame.head(row + 1).tail(window or row + 1)
        age = (
            np.arange(rows.height)[::-1] / 12.5
            if half_life == 12.5
            else (rows["t"][-1] - rows["t"]) * 13 / 168
        )
        decay = 0.5 ** np.asarray(age)
        design, weights = rows.select(pl.lit(1.0), "a", "b").to_numpy(), decay * rows["w"].to_numpy()
        bread = np.linalg.inv(design.T @ (design * weights[:, None]))
        slopes = bread @ design.T @ (weights * rows["y"].to_numpy())
        m = decay.sum() ** 2 / (decay**2).sum()
        variance = weights @ (rows["y"].to_numpy() - design @ slopes) ** 2 / decay.sum() * m / (m - 3)
        assert_allclose(matrix(result, "estimate")[row], slopes, rtol=1e-10)
        assert_allclose(result["sigma"][row], np.sqrt(variance), rtol=1e-10)
        assert_allclose(
            matrix(result, "std_error")[row], np.sqrt(variance * np.diag(bread) * decay.sum() / m), rtol=1e-10
        )


def test_a_half_life_on_a_constant_is_polars_ewm():
    frame = sample(20_000)
    result = rolled(frame, half_life=4)
    assert_allclose(result["fitted"], frame["y"].ewm_mean(half_life=4), atol=1e-12)
    assert_allclose(result["sigma"][1:], frame["y"].ewm_std(half_life=4)[1:], rtol=1e-10)


@pytest.mark.usefixtures("either_precision")
def test_a_tiny_outcome_is_no_perfect_fit():
    with pytest.warns(fwl.FwlWarning, match="Rescale"):
        result = rolled(sample().with_columns(Y * 1e-200), "a", window=20)
    assert result["sigma"].null_count() == result.height


def test_whole_numbers_in_a_narrow_float_are_not_noise():
    frame = sample(12).with_columns(year=pl.col("t") // 4 + 2000)
    narrow = frame.with_columns(pl.col("year").cast(pl.Float16))
    assert_frame_equal(rolled(narrow, "year", window=8), rolled(frame, "year", window=8))


def test_fields_are_known_without_reading():
    fit = Y.fwl.rolling_ols("b", cs.numeric(), pl.col("a").abs(), window=9, time="t", weights="w").over("g")
    query = sample().lazy().select(fit)
    terms = pl.Struct(dict.fromkeys(["(Intercept)", "b", "a", "a.abs()"], pl.Float64))
    fields = {"estimate": terms, "std_error": terms, "residual": pl.Float64, "r_squared": pl.Float64}
    fields |= {"n_obs": pl.Int64, "fitted": pl.Float64, "sigma": pl.Float64}
    assert query.collect_schema() == {"y": pl.Struct(fields)} == query.collect().schema


def test_computed_selectors_are_labelled_as_in_ols():
    frame = sample()
    for x in (pl.col("a", "b").abs(), pl.col("a", "b").abs().name.suffix("_size")):
        assert_fresh(rolled(frame, x, window=30), 119, frame.tail(30), x)


def test_several_outcomes_each_get_a_struct():
    frame = sample().select("y", "a", "b", z=with_value(sample(), "w", [20], None)["w"])
    both = frame.select(pl.col("y", "z").fwl.rolling_ols(cs.all(), window=10))
    assert_frame_equal(both, frame.select(pl.col(y).fwl.rolling_ols("a", "b", window=10) for y in "yz"))


def test_chunks_dtypes_and_engines_change_nothing():
    frame = sample().with_columns(pl.col("a").cast(pl.Float32), b=pl.col("b") > 0)
    chunked = pl.concat([frame[:50], frame[50:]], rechunk=False).lazy()
    fit = Y.fwl.rolling_ols("a", "b", window=30)
    for engine in ("streaming", "in-memory"):
        assert_frame_equal(chunked.select(fit).collect(engine=engine), frame.cast(pl.Float64).select(fit))


@pytest.mark.parametrize("rows", [0, 1, 2])
@pytest.mark.parametrize("options", [{"window": 10**30}, {"window": "9i", "time": "t", "min_samples": 5}])
@pytest.mark.parametrize("group_by", [None, "g"])
def test_short_series_give_nulls(rows, options, group_by):
    result = rolled(sample().head(rows), "a", "b", group_by=group_by, **options)
    assert result.height == result["residual"].null_count() == rows


@pytest.mark.parametrize(
    ("x", "options", "message"),
    [
        ("a", {}, "window= or half_life="),
        ("a", {"window": 0}, "at least 1"),
        ("a", {"window": 2.5}, "whole number"),
        ("a", {"window": "soon"}, "positive duration"),
        ("a", {"window": "5d", "min_samples": 3}, "time="),
        ("a", {"window": "5d", "time": "t", "min_samples": 3}, "does not suit"),
        ("a", {"window": None, "half_life": 0}, "positive number of rows"),
        ("a", {"window": 5, "closed": "both"}, "'right', 'left'"),
        ("a", {"window": 5, "min_samples": 6}, "only 5 rows"),
        ("a", {"window": 5, "time": pl.col("t").cast(pl.String)}, "Parse it"),
        ("a", {"window": 5, "time": pl.col("t", "g")}, "one column"),
        ("a", {"window": 5, "weights": "b"}, "zero or positive"),
        (["a", "b"], {"window": 2}, "3 coefficients"),
        (["a", pl.col("b").alias("a")], {"window": 5}, "both named"),
        (fwl.factor("g"), {"window": 5}, "Cast it to an Enum"),
        (pl.col("g").cast(pl.String), {"window": 5}, "Cast it to an Enum"),
    ],
)
def test_bad_arguments_are_explained(x, options, message):
    with pytest.raises(fwl.FwlError, match=message):
        rolled(sample(), x, **options)
