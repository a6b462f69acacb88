"""In an empty sample a factor has no dummies. The rows must not come back for want of a column to miss."""

import polars as pl
import pytest

import polars_fwl as fwl

TERMS = [fwl.interact("unknown", "sector"), fwl.fourier("unknown", 7, 1, per="sector")]


@pytest.fixture
def frame(panel):
    return panel.with_columns(unknown=pl.lit(None, pl.Float64))


@pytest.mark.parametrize("term", TERMS)
def test_a_number_that_only_multiplies_a_factor_still_costs_its_rows(frame, term):
    with pytest.raises(fwl.DataError, match="No row is usable"):
        frame.fwl.ols("y", ["x1", term])
    with pytest.raises(fwl.DataError, match="No row is usable"):
        frame.lazy().fwl.vif(["x1", term]).collect()
    with pytest.warns(fwl.FwlWarning, match="not ok"):
        fit = frame.fwl.ols("y", ["x1", term], group_by="region")
    assert fit.glance()["status", "n_obs"].rows() == [("no_data", 0)] * 2


def test_a_missing_reference_is_not_matched_with_its_negative(panel):
    with pytest.raises(fwl.DataError, match=r"no level -1 .* Choose from"):
        panel.fwl.ols("y", fwl.factor("firm", ref=-1))


def test_an_infinite_frequency_is_one_missing_row():
    frame = pl.DataFrame({"y": [1, 2, 4, 8], "w": [2, 1, -float("inf"), float("inf")]}, strict=False)
    with pytest.warns(fwl.FwlWarning, match="infinite"):
        fit = frame.fwl.ols("y", weights="w", weights_type="frequency")
    assert fit.glance()["n_obs", "n_missing"].row(0) == (3, 2)
