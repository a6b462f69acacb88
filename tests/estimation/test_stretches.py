"""Rows that are sorted by their level are summed a stretch at a time."""

import numpy as np
import polars as pl
import pytest

from tests.support.truth import Regression, assert_close, dummies, evaluate, per_level, residuals

y = pl.col("y")
ORIGIN = 2.0**40


def sorted_rows(seed):
    """Values are multiples of 1/64, so that adding `ORIGIN` rounds nothing."""
    rng = np.random.default_rng(seed)
    g = np.repeat(np.arange(12), rng.permutation([1, 2, 23, 24, 25, 90, 130, 255, 256, 257, 600, 1100]))
    columns = {name: np.round(64 * rng.normal(size=len(g))) / 64 for name in ("x", "z", "y")}
    return pl.DataFrame({"g": g, **columns, "w": rng.integers(1, 5, len(g))})


@pytest.mark.parametrize("weights", [None, "w"])
@pytest.mark.parametrize("seed", range(3))
def test_residuals_are_those_of_the_dummy_regression(seed, weights):
    frame = sorted_rows(seed)
    design = per_level(frame, frame.select(pl.lit(1.0), "x", "z").to_numpy(), "g")
    expected = residuals(frame["y"], design, weights=frame[weights] if weights else None)
    far = frame.with_columns(pl.col("x", "y") + ORIGIN)
    assert_close(evaluate(far, y.fwl.residualize("x", "z", weights=weights).over("g")), expected)


@pytest.mark.parametrize("bad", [None, np.nan])
@pytest.mark.parametrize("seed", range(3))
def test_a_missing_value_costs_only_its_row(seed, bad):
    frame = sorted_rows(seed)
    whole = frame.filter(pl.row_index() != 1500)
    truth = Regression(whole["y"], whole.select("x", "z").to_numpy(), dummies(whole, "g"))
    with_gap = frame.with_columns(z=pl.when(pl.row_index() == 1500).then(bad).otherwise("z"))
    assert_close(with_gap.fwl.ols("y", ["x", "z"], absorb="g").tidy()["estimate"], truth.estimates)


def test_a_frequency_weight_counts_its_rows():
    frame = sorted_rows(0).filter(pl.len().over("g") > 9)
    repeated = frame[np.repeat(np.arange(frame.height), frame["w"])].sample(fraction=1, shuffle=True, seed=0)
    weighted = frame.fwl.ols("y", "x", group_by="g", weights="w", weights_type="frequency")
    assert_close(weighted.tidy()["std_error"], repeated.fwl.ols("y", "x", group_by="g").tidy()["std_error"])


def test_a_constant_leaves_exactly_nothing():
    frame = sorted_rows(0).with_columns(y=0.1 * (pl.col("g") + 1))
    assert (evaluate(frame, y.fwl.demean(weights="w").over("g")) == 0).all()
