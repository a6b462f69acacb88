"""A trend in `x` is reported in raw powers, and is as accurate as if the time started at zero."""

import warnings
from datetime import date, datetime, timedelta
from fractions import Fraction

import numpy as np
import polars as pl
import pytest

import polars_fwl as fwl
from tests.support.truth import assert_close, by_term, evaluate, glance

UNIX = 1_700_000_000


def sample(times, seed=0):
    rng = np.random.default_rng(seed)
    n = len(times)
    return pl.DataFrame(
        {
            "t": times,
            "g": np.array(list("abc"))[np.arange(n) % 3],
            "h": np.arange(n) // 3 % 2,
            "x": rng.normal(size=n),
            "y": rng.normal(size=n) + np.linspace(-2, 2, n) ** 3,
        }
    )


def solve_exactly(matrix, sides):
    """Gauss-Jordan elimination of a positive definite matrix."""
    rows = np.concatenate([matrix, sides], axis=1)
    for i in range(len(rows)):
        rows[i] = rows[i] / rows[i, i]
        for j in range(len(rows)):
            if j != i:
                rows[j] = rows[j] - rows[j, i] * rows[i]
    return rows[:, len(rows) :]


def exact_fit(frame, terms, times=None):
    """Estimates, iid errors, HC0 errors and VIFs in rational arithmetic, for terms named as in `tidy`."""
    times = times or [Fraction(t) for t in frame["t"]]

    def part(name):
        if name == "(Intercept)":
            return [Fraction(1)] * frame.height
        if name.startswith("t"):
            return [t ** int(name.partition("^")[2] or 1) for t in times]
        column, _, level = name.rstrip("]").partition("[")
        return [Fraction(int(str(v) == level) if level else v) for v in frame[column]]

    x = np.array([np.prod([part(name) for name in term.split(":")], axis=0) for term in terms]).T
    y = np.array([Fraction(v) for v in frame["y"]])
    bread = solve_exactly(x.T @ x, np.eye(len(terms), dtype=int).astype(object))
    estimates = bread @ (x.T @ y)
    residuals = y - x @ estimates
    variance = residuals @ residuals / (len(y) - len(terms))
    spread = ((x - x.sum(axis=0) / len(y)) ** 2).sum(axis=0)
    robust = ((x @ bread).astype(float) ** 2 * residuals.astype(float)[:, None] ** 2).sum(axis=0)
    return {
        "estimate": estimates.astype(float),
        "iid": np.sqrt((np.diag(bread) * variance).astype(float)),
        "HC0": np.sqrt(robust),
        "vif": (np.diag(bread) * spread).astype(float),
        "residuals": residuals.astype(float),
    }


def assert_exact(fit, frame, vcov="iid", times=None):
    tidy = fit.tidy().filter(status="ok")
    expected = exact_fit(frame, tidy["term"].to_list(), times)
    np.testing.assert_allclose(tidy["estimate"], expected["estimate"], rtol=1e-7)
    np.testing.assert_allclose(tidy["std_error"], expected[vcov], rtol=1e-7)
    slopes = (tidy["term"] != "(Intercept)").to_numpy()
    np.testing.assert_allclose(tidy["vif"].filter(slopes), expected["vif"][slopes], rtol=1e-7)
    assert_close(evaluate(frame, fit.residuals()), expected["residuals"])
    assert_close(evaluate(frame, fit.predict()), frame["y"].to_numpy() - expected["residuals"])


STEPS = np.arange(36)
TIMES = {
    "seconds": UNIX + 7 * STEPS,
    "float seconds": UNIX + STEPS / 4,
    "years": 1990 + STEPS,
    "nanoseconds": UNIX * 10**9 + 3 * STEPS,
    "negative": -UNIX - 60 * STEPS,
    "levels far apart": UNIX + STEPS + STEPS % 3 * 10**8,
}


@pytest.mark.parametrize("times", TIMES)
@pytest.mark.parametrize("vcov", ["iid", "HC0"])
def test_powers_far_from_zero(times, vcov):
    frame = sample(TIMES[times])
    fit = frame.fwl.ols("y", ["x", fwl.trend("t", 2 if times == "levels far apart" else 4)], vcov=vcov)
    assert glance(fit)["status"] == "ok"
    assert_exact(fit, frame, vcov)


@pytest.mark.parametrize("times", TIMES)
@pytest.mark.parametrize("intercept", [True, False])
def test_powers_for_each_level(times, intercept):
    frame = sample(TIMES[times])
    fit = frame.lazy().fwl.ols("y", fwl.trend("t", 3, per="g"), intercept=intercept).collect()
    assert glance(fit)["df_resid"] == 36 - 12
    assert_exact(fit, frame)


@pytest.mark.parametrize(
    "x",
    [
        [fwl.trend("t", 2, per=["g", "h"])],
        [fwl.trend("t", 2), fwl.trend("t", 2, per="g")],
        [fwl.trend("t", 1), fwl.trend("t", 3, per="h")],
        ["t", fwl.trend("t", 3)],
    ],
    ids=["two factors", "with its margin", "with a linear margin", "after the plain time"],
)
def test_reference_levels_and_margins(x):
    frame = sample(TIMES["seconds"])
    fit = frame.fwl.ols("y", x)
    assert glance(fit)["status"] == "ok"
    assert_exact(fit, frame)


@pytest.mark.parametrize("formula", ["y ~ g * t", "y ~ g + g:t"])
def test_dummies_times_huge_integers(formula):
    frame = sample(TIMES["nanoseconds"])
    fit = frame.fwl.ols(formula)
    assert glance(fit)["status"] == "ok"
    assert_exact(fit, frame)


def test_dummies_times_huge_integers_without_their_margin():
    frame = sample(UNIX * 10**9 + STEPS * 10**16)
    assert_exact(frame.fwl.ols("y ~ g:t"), frame)


def test_a_dropped_column_leaves_the_model_without_it():
    frame = sample(TIMES["seconds"]).with_columns(x=(pl.col("t") - UNIX) * 2.0)
    with pytest.warns(fwl.FwlWarning, match="'t' is collinear"):
        fit = frame.fwl.ols("y", ["x", fwl.trend("t", 3)])
    assert fit.tidy()["status"].to_list() == ["ok", "ok", "collinear", "ok", "ok"]
    assert_exact(fit, frame)
    assert by_term(fit.vif(), "status") == {"x": "collinear", "t": "collinear", "t^2": "ok", "t^3": "ok"}


def test_a_level_with_a_single_time():
    frame = sample(TIMES["nanoseconds"]).with_columns(t=pl.when(g="b").then(UNIX * 10**9).otherwise("t"))
    with pytest.warns(fwl.FwlWarning, match="collinear"):
        fit = frame.fwl.ols("y", fwl.trend("t", 2, per="g"))
    dropped = fit.tidy().filter(pl.col("status") != "ok")
    assert by_term(dropped, "status") == {"g[b]:t": "collinear", "g[b]:t^2": "collinear"}
    assert_exact(fit, frame)


@pytest.mark.parametrize("values", [(0, 0.25, -3), (0, 0.1, 0.7), (2, 0.25, -3), (2**-20, 0.25, -3)])
@pytest.mark.parametrize("seed", range(4))
def test_the_intercept_where_a_dropped_dummy_has_a_cubic(values, seed):
    """That dummy's raw coefficient is near 1e50, and `x` takes it over. The first level has no trend."""
    level = np.random.default_rng(seed).permutation(np.arange(17) % 3)
    frame = sample(UNIX * 10**9 + 7 * np.arange(17) * (level > 0), seed)
    frame = frame.with_columns(g=np.array(list("abc"))[level], x=np.array(values)[level])
    with pytest.warns(fwl.FwlWarning, match="collinear"):
        tidy = frame.fwl.ols("y", ["x", fwl.trend("t", 3, per="g")]).tidy().filter(status="ok")
    assert tidy.height == 9
    expected = exact_fit(frame, tidy["term"].to_list())
    np.testing.assert_allclose(tidy["estimate"], expected["estimate"], rtol=1e-7)
    np.testing.assert_allclose(tidy["std_error"], expected["iid"], rtol=1e-7)


def test_each_group_has_its_own_shift():
    frame = sample(TIMES["levels far apart"])
    grouped = frame.fwl.ols("y", fwl.trend("t", 3), group_by="g").tidy()
    for (name,), rows in frame.group_by("g"):
        tidy = grouped.filter(g=name)
        np.testing.assert_allclose(tidy["estimate"], exact_fit(rows, tidy["term"])["estimate"], rtol=1e-7)


@pytest.mark.parametrize("per", [(), "g"])
def test_effects_go_with_the_raw_powers(per):
    frame = sample(TIMES["years"])
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", ".*absorbed", fwl.FwlWarning)  # The trend's dummies are.
        fit = frame.fwl.ols("y", fwl.trend("t", 3, per=per), absorb="g")
    slopes = fit.tidy().filter(status="ok")
    assert slopes.height == (9 if per else 3)
    expected = exact_fit(frame, ["g[a]", "g[b]", "g[c]", *slopes["term"]])
    np.testing.assert_allclose(
        [*fit.effects()["estimate"], *slopes["estimate"]], expected["estimate"], rtol=1e-7
    )
    np.testing.assert_allclose(slopes["vif"], expected["vif"][3:], rtol=1e-7)


def test_a_power_beside_an_absorbed_line():
    frame = sample(TIMES["seconds"])
    with pytest.warns(fwl.FwlWarning, match="'t' is absorbed"):
        fit = frame.fwl.ols("y", fwl.trend("t", 3), absorb=fwl.trend("t"))
    expected = exact_fit(frame, ["(Intercept)", "t", "t^2", "t^3"])["estimate"]
    np.testing.assert_allclose([*fit.effects()["estimate"], *fit.tidy()["estimate"][1:]], expected, rtol=1e-7)


def test_the_joint_test_of_a_trend_does_not_depend_on_its_origin():
    frame = sample(TIMES["seconds"])
    far, near = (
        frame.with_columns(pl.col("t") - t).fwl.ols("y", ["x", fwl.trend("t", 4)]) for t in (0, UNIX)
    )
    hypotheses = ["t", "`t^2`", "`t^3`", "`t^4`"]
    assert_close(far.wald(*hypotheses)["statistic"], near.wald(*hypotheses)["statistic"])


def test_rounding_errors_of_a_time_are_not_a_trend():
    frame = sample(np.where(STEPS % 2, UNIX + 0.1, np.nextafter(UNIX + 0.1, 0)))
    with pytest.warns(fwl.FwlWarning, match="collinear"):
        fit = frame.fwl.ols("y", fwl.trend("t", 2))
    assert fit.tidy()["status"].to_list() == ["ok", "collinear", "collinear"]


def test_temporal_levels_far_from_the_first_time():
    microseconds = (STEPS + STEPS % 3 * 10**15).tolist()
    frame = sample([datetime(1990, 1, 1) + timedelta(microseconds=i) for i in microseconds])
    fit = frame.fwl.ols("y", fwl.trend("t", 2, per="g"))
    assert glance(fit)["status"] == "ok"
    assert_exact(fit, frame, times=[Fraction(i, 86_400 * 10**6) for i in microseconds])


def test_glance_gives_the_origin_of_a_temporal_trend():
    frame = sample([date(2020, 1, 1) + timedelta(days=i) for i in range(36)])
    frame = frame.with_columns(y=pl.when(pl.int_range(pl.len()) > 0).then("y"))
    origins = frame.fwl.ols("y", fwl.trend("t", 2), group_by="g").glance()["trend_origin"]
    assert origins.to_list() == ["2020-01-04", "2020-01-02", "2020-01-03"]
    assert glance(frame.fwl.ols("y", "x", absorb=fwl.trend("t")))["trend_origin"] is None
