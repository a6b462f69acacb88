"""Whole numbers in Float16 and Float32 are exact, and are not taken for rounding noise."""

import numpy as np
import polars as pl
import pytest

import polars_fwl as fwl
from tests.support.truth import assert_close, assert_same_table, evaluate

WHOLE = [(pl.Float16, 2020), (pl.Float32, 16_000_000)]


def sample(dtype, first):
    rng = np.random.default_rng(0)
    frame = pl.DataFrame({"t": first + np.arange(60) % 4, "g": np.arange(60) % 3, "x": rng.normal(size=60)})
    frame = frame.with_columns(y=pl.col("t") - first + rng.normal(size=60))
    return frame.cast({"t": dtype}), frame


@pytest.mark.parametrize(("dtype", "first"), WHOLE)
@pytest.mark.parametrize(
    "model",
    [
        {"x": ["t", "x"]},
        {"x": "t", "absorb": "g"},
        {"x": "t", "group_by": "g"},
        {"x": fwl.trend("t", 3)},
        {"x": [fwl.factor("g"), fwl.interact(fwl.factor("g"), "t")]},
        {"x": "x", "absorb": fwl.trend("t", per="g")},
        {"x": "x", "absorb": [fwl.trend("t", 2), "g"]},
    ],
    ids=["plain", "absorbed", "grouped", "powers", "interacted", "slopes", "curved"],
)
def test_whole_numbers_fit_as_integers_do(dtype, first, model):
    narrow, integers = sample(dtype, first)
    expected = integers.fwl.ols("y", **model)
    with fwl.Config(memory_budget=0):
        fits = [narrow.fwl.ols("y", **model), narrow.lazy().fwl.ols("y", **model).collect()]
    for fit in fits:
        assert_same_table(fit.tidy(), expected.tidy(), 1e-7)
        assert_close(evaluate(narrow, fit.predict()), evaluate(integers, expected.predict()))


@pytest.mark.parametrize(("dtype", "first"), WHOLE)
@pytest.mark.parametrize("expr", [fwl.detrend("y", "t").over("g"), fwl.residualize("y", "t", "x")])
def test_so_do_transforms(dtype, first, expr):
    narrow, integers = sample(dtype, first)
    assert_close(evaluate(narrow, expr), evaluate(integers, expr))


def test_whole_numbers_that_were_rounded_are_still_noisy():
    frame = sample(pl.Float32, 0)[1].with_columns(a=pl.col("x") * 1e9, b=(pl.col("x") * 3e9).cast(pl.Float32))
    with pytest.warns(fwl.FwlWarning, match="'b' is collinear"):
        frame.fwl.ols("y", ["a", "b"])
