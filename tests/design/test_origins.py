"""Huge integers and ticks keep their digits, however far apart groups or levels lie."""

from concurrent.futures import ThreadPoolExecutor
from datetime import date, datetime

import numpy as np
import polars as pl
import pytest

import polars_fwl as fwl
from tests.support.truth import assert_close, assert_same_table, evaluate

N = 60
STARTS = {
    "Int64": (pl.Int64, [-(2**63), 5, 2**63 - 200]),
    "UInt64": (pl.UInt64, [0, 2**63 + 1, 2**64 - 200]),
    "Int128": (pl.Int128, [-(2**95) + 1, 3, 2**90 + 12_345]),
    "microseconds": (pl.Datetime("us"), [253_402_214_400_000_001, 1_700_000_000_000_003, -(10**16)]),
    "nanoseconds": (
        pl.Datetime("ns", "UTC"),
        [2**63 - 200, 1_700_000_000 * 10**9 + 1, -(2**63) + 10**15 + 1],
    ),
    "durations": (pl.Duration("ns"), [7, 10**18 + 1, -(10**18) - 1]),
}
INTEGERS = ["Int64", "UInt64", "Int128"]


def far_apart(kind):
    """`t` is `step` plus a start for each `g`."""
    dtype, starts = STARTS[kind]
    rng = np.random.default_rng(0)
    groups, steps = np.arange(N) % 3, rng.permutation(N)
    ticks = [starts[g] + int(step) for g, step in zip(groups, steps, strict=True)]
    times = pl.Series(ticks, dtype=pl.Int64 if dtype.is_temporal() else dtype).cast(dtype)
    columns = {"g": groups, "h": rng.integers(4, size=N), "step": steps, "t": times, "x": rng.normal(size=N)}
    return pl.DataFrame(columns).with_columns(y=pl.col("step") * (1.0 + pl.col("g")) + rng.normal(size=N))


def fit_from(source, frame, *arguments, **options):
    if source == "memory":
        return frame.fwl.ols(*arguments, **options)
    if source == "lazy":
        with fwl.Config(batch_rows=7, memory_budget=0):
            return frame.lazy().fwl.ols(*arguments, **options).collect()
    with ThreadPoolExecutor(2) as executor:
        parts = fwl.Partitioned([part.lazy() for part in frame.iter_slices(25)], executor=executor)
        return fwl.ols(parts, *arguments, **options).collect()


@pytest.mark.parametrize("kind", STARTS)
@pytest.mark.parametrize("degree", [1, 3])
def test_detrending_each_group(kind, degree):
    frame = far_apart(kind)
    expected = evaluate(frame, fwl.detrend("y", "step", degree, group_by="g"))
    assert_close(evaluate(frame, fwl.detrend("y", "t", degree, group_by="g")), expected)
    assert_close(evaluate(frame, (fwl.detrend("y", "t", degree) * 1).over("g")), expected)
    with fwl.Config(memory_budget=0):
        lazy = frame.lazy().fwl.residualize("y", absorb=fwl.trend("t", degree, per="g")).collect()
    assert_close(lazy["y"], expected)


@pytest.mark.parametrize("kind", STARTS)
@pytest.mark.parametrize("source", ["memory", "lazy", "partitioned"])
def test_an_absorbed_trend_for_each_level(kind, source):
    frame = far_apart(kind)
    fit = fit_from(source, frame, "y", "x", absorb=[fwl.trend("t", per="g"), "h"], cluster="h")
    expected = frame.fwl.ols("y", "x", absorb=[fwl.trend("step", per="g"), "h"], cluster="h")
    assert_same_table(fit.tidy(), expected.tidy())
    assert_close(evaluate(frame, fit.predict()), evaluate(frame, expected.predict()))


@pytest.mark.parametrize("kind", INTEGERS)
@pytest.mark.parametrize("source", ["memory", "lazy", "partitioned"])
@pytest.mark.parametrize("absorb", [(), "h"])
def test_a_regressor_in_each_group(kind, source, absorb):
    frame = far_apart(kind)
    fit = fit_from(source, frame, "y", ["t", "x"], absorb=absorb, group_by="g", drop_singletons=False)
    for (g,), rows in frame.group_by("g"):
        alone = rows.fwl.ols("y", ["t", "x"], absorb=absorb, drop_singletons=False)
        assert_same_table(fit.tidy().filter(g=g).drop("g"), alone.tidy())
        assert_same_table(fit.effects().filter(g=g).drop("g"), alone.effects())
    expected = evaluate(frame, fwl.project("y", "step", "x", absorb=absorb, group_by="g"))
    assert_close(evaluate(frame, fit.predict()), expected)
    assert_close(evaluate(frame, fwl.project("y", "t", "x", absorb=absorb, group_by="g")), expected)


@pytest.mark.parametrize("kind", INTEGERS)
def test_an_outcome_in_each_group(kind):
    frame = far_apart(kind)
    fit, near = (frame.fwl.ols(y, "x", group_by="g") for y in ("t", "step"))
    assert_close(fit.glance()["rss"], near.glance()["rss"])
    fitted = frame["t"].cast(pl.Float64) - evaluate(frame, near.residuals())
    for expr in (fit.predict(), fwl.project("t", "x", group_by="g")):
        np.testing.assert_allclose(evaluate(frame, expr), fitted, rtol=1e-14)
    for options in ({"group_by": "g"}, {"absorb": "g"}, {"absorb": ["g", "h"]}):
        far, expected = (evaluate(frame, fwl.residualize(y, **options)) for y in ("t", "step"))
        assert_close(far, expected)


@pytest.mark.parametrize("kind", ["microseconds", "nanoseconds", "durations"])
@pytest.mark.parametrize("source", ["memory", "lazy"])
def test_a_temporal_trend_starts_at_each_groups_first_tick(kind, source):
    frame = far_apart(kind)
    ticks_per_day = 86_400 * 10 ** (6 if kind == "microseconds" else 9)
    days = (pl.col("step") - pl.col("step").min().over("g")) / ticks_per_day
    fit = fit_from(source, frame, "y", fwl.trend("t", 2), group_by="g")
    expected = frame.with_columns(t=days).fwl.ols("y", fwl.trend("t", 2), group_by="g")
    assert_same_table(fit.tidy(), expected.tidy())


def test_absorbed_slopes_are_per_day():
    frame = far_apart("microseconds")
    slopes = [
        frame.fwl.ols("y", absorb=fwl.trend(time, per="g")).effects().filter(term=time)["estimate"]
        for time in ("t", "step")
    ]
    assert_close(slopes[0], slopes[1] * 86_400e6)


def test_a_far_time_outside_the_sample_costs_no_digits():
    frame = far_apart("nanoseconds").with_columns(y=pl.when(g=1).then("y"))
    assert_close(evaluate(frame, fwl.detrend("y", "t")), evaluate(frame, fwl.detrend("y", "step")))


@pytest.mark.parametrize("where", ["x", "absorb"])
def test_new_rows_may_have_another_time_unit(where):
    frame = pl.DataFrame({"t": [date(2024, 1, day) for day in (1, 2, 4)], "y": [0.0, 2.0, 6.0]})
    noon = pl.DataFrame({"t": [datetime(2024, 1, 5, 12), None]})
    for fitted_dtype in (pl.Date, pl.Datetime("ms"), pl.Datetime("ns")):
        fit = frame.cast({"t": fitted_dtype}).fwl.ols("y", **{where: fwl.trend("t")})
        assert_close(evaluate(noon, fit.predict()), [9.0, None])
        assert_close(evaluate(noon.cast({"t": pl.Date}), fit.predict()), [8.0, None])
