"""Unit trends over short spells beside time effects, which are real where a matrix shows only rounding."""

import numpy as np
import polars as pl
import pytest

import polars_fwl as fwl
from tests.support.marks import may_warn
from tests.support.truth import evaluate, glance

SPELL = 8


def staggered(periods, seed=0):
    """Two units start in each period."""
    starts = np.repeat(np.arange(periods - SPELL + 1), 2)
    unit, age = np.divmod(np.arange(len(starts) * SPELL), SPELL)
    x, y = np.random.default_rng(seed).normal(size=(2, len(unit)))
    return pl.DataFrame({"unit": unit, "t": starts[unit] + age, "x": x, "y": y})


def terms(degree):
    return [fwl.trend("t", degree, per="unit"), "t"]


def projected(frame, degree):
    """The residuals of y and the rank, from a decomposition that squares nothing."""
    trends = np.linalg.qr(np.vander(np.linspace(-1, 1, SPELL), degree + 1))[0]
    columns = np.column_stack([frame["y"], frame["t"].to_dummies()]).reshape(-1, SPELL, frame["t"].max() + 2)
    left = (columns - trends @ (trends.T @ columns)).reshape(frame.height, -1)
    rank = frame["t"].n_unique() - degree - 1  # The trends span the polynomials among the time effects.
    effects = np.linalg.svd(left[:, 1:], full_matrices=False)[0][:, :rank]
    return left[:, 0] - effects @ (effects.T @ left[:, 0]), rank + frame["unit"].n_unique() * (degree + 1)


@pytest.mark.parametrize(("periods", "degree"), [(150, 3), (400, 3), (60, 5), (130, 5)])
def test_they_count_in_the_rank_and_are_removed(periods, degree):
    frame = staggered(periods)
    residuals, rank = projected(frame, degree)
    fit = frame.fwl.ols("y", absorb=terms(degree))
    assert (glance(fit)["status"], glance(fit)["df_absorbed"]) == ("ok", rank)
    for expr in (fit.residuals(), pl.col("y").fwl.residualize(absorb=terms(degree))):
        np.testing.assert_allclose(evaluate(frame, expr), residuals, atol=1e-7)


def test_each_group_has_its_own():
    frames = [staggered(periods, seed).with_columns(g=seed) for seed, periods in enumerate([130, 20, 60])]
    fit = pl.concat(frames).fwl.ols("y", absorb=terms(5), group_by="g").glance()
    residuals, ranks = zip(*(projected(frame, 5) for frame in frames), strict=True)
    assert fit["df_absorbed"].to_list() == list(ranks)
    np.testing.assert_allclose(fit["rss"], [of_group @ of_group for of_group in residuals], rtol=1e-8)


def test_a_regressor_along_one_is_absorbed():
    frame = staggered(400).with_columns(smooth=(pl.col("t") / 400) ** 4)
    with pytest.warns(fwl.FwlWarning, match="'smooth' is absorbed"):
        fit = frame.fwl.ols("y", ["smooth", "x"], absorb=terms(3))
    expected = frame.fwl.ols("y", "x", absorb=terms(3)).tidy()["estimate"][0]
    assert fit.tidy()["estimate"].to_list() == [None, pytest.approx(expected, rel=1e-7)]


def test_dozens_of_them_in_a_long_panel():
    frame = staggered(20_000)
    rank = 2 * frame["unit"].n_unique() + frame["t"].n_unique() - 2
    assert glance(frame.fwl.ols("y", absorb=terms(1)))["df_absorbed"] == rank


@pytest.mark.parametrize("periods", [500, 3_000])
def test_what_is_too_weak_even_for_the_cells_gives_no_numbers(periods):
    with pytest.warns(fwl.FwlWarning, match="not_converged"):
        fit = staggered(periods).fwl.ols("y", "x", absorb=terms(5))
    assert fit.tidy()["estimate"].to_list() == [None]


def test_exact_leverage_is_refused():
    with pytest.raises(fwl.LimitError, match="HC1"):
        staggered(400).fwl.ols("y", "x", absorb=terms(3), vcov="HC3")


@pytest.mark.parametrize("kind", ["CR2", "CR3"])
def test_few_cluster_errors_are_refused_only_if_they_would_lose_a_direction(kind):
    def fit(periods):
        frame = staggered(periods).with_columns(state=pl.col("unit") // 20)
        return frame.fwl.ols("y", "x", absorb=terms(3), vcov=fwl.Cluster("state", kind=kind))

    assert fit(100).se("x") > 0
    with pytest.raises(fwl.LimitError, match=r"too nearly collinear.*cluster="):
        fit(150)


@pytest.mark.parametrize("degree", [0, 1])
@may_warn("rank_deficient")
def test_links_that_only_very_light_rows_make(degree):
    for seed in range(200):
        rng = np.random.default_rng(seed)
        n = 20 + 20 * degree
        a, b, t = rng.integers(9, size=(3, n))
        w = np.where(rng.random(n) < 0.6, 1, 1e8) * rng.uniform(0.5, 2, n)
        terms = np.hstack(
            [np.eye(9)[b], *(np.eye(9)[a] * t[:, None] ** power for power in range(degree + 1))]
        )
        z, (x, y) = terms @ rng.normal(size=terms.shape[1]), rng.normal(size=(2, n))
        frame = pl.DataFrame({"a": a, "b": b, "t": t, "w": w, "x": x, "y": y, "z": z})
        absorb = [fwl.trend("t", degree, per="a"), "b"]
        fit = frame.fwl.ols("y", ["z", "x"], absorb=absorb, weights="w", drop_singletons=False)
        assert glance(fit)["df_absorbed"] == np.linalg.matrix_rank(terms), seed
        assert fit.tidy()["status"].to_list() == ["absorbed", "ok"], seed
        assert not evaluate(frame, fit.residuals()).has_nulls(), seed
