"""A trend's time need not rise along the window, as age does not when rows are in order of date."""

import numpy as np
import polars as pl
import pytest
from numpy.testing import assert_allclose

import polars_fwl as fwl
from polars_fwl.estimation import windows
from tests.support import truth

N_ROWS = 30


def rows_with_tied_times(seed):
    rng = np.random.default_rng(seed)
    keys = {name: rng.integers(size, size=N_ROWS) for name, size in {"e": 4, "f": 3, "x": 20}.items()}
    return pl.DataFrame({"t": rng.choice([0, 0, 0, 7, 11, 22], N_ROWS), **keys, "y": rng.normal(size=N_ROWS)})


def forecasts(frame, degree, window=N_ROWS, half_life=np.inf):
    trends = truth.polynomial(frame, "t", degree, "e")
    design = np.column_stack([frame["x"] / 20, trends, truth.dummies(frame, "f")])
    expected = [np.nan]
    for row in range(1, N_ROWS):
        rows = np.arange(max(row - window, 0), row + 1)
        weights = 0.5 ** ((row - rows) / half_life)
        expected.append(truth.predictions(frame["y"].to_numpy()[rows], design[rows], rows < row, weights)[-1])
    return expected


@pytest.mark.parametrize("small_job", [0, windows.SMALL_JOB], ids=["Float64", "double-double"])
@pytest.mark.parametrize("span", [{}, {"window": 12}, {"window": 12, "half_life": 10}], ids=str)
@pytest.mark.parametrize("is_absorbed", [False, True])
@pytest.mark.parametrize("degree", [1, 2])
def test_a_level_seen_at_one_time_has_no_slope(degree, is_absorbed, span, small_job, monkeypatch):
    """Its powers cancel to rounding errors whenever the origin comes back to that time."""
    monkeypatch.setattr(windows, "SMALL_JOB", small_job)
    trend = fwl.trend("t", degree, per="e")
    x, absorb = (["x"], ["f", trend]) if is_absorbed else (["x", trend], ["f"])
    expr = fwl.project("y", x, absorb=absorb, fit_on=fwl.Past(**span, min_samples=1))
    for frame in map(rows_with_tied_times, range(30)):
        assert_allclose(frame.select(expr)["y"].to_numpy(), forecasts(frame, degree, **span), atol=1e-6)
