"""What a fit says about the rows that missing values cost it."""

import numpy as np
import polars as pl
import pytest

import polars_fwl as fwl

c = pl.col
row = pl.int_range(pl.len())


@pytest.fixture(scope="module")
def sparse(panel):
    """Each column lacks a quarter of its rows, or fewer, and together they lack most."""
    return panel.with_columns(
        x1=pl.when(row % 4 != 0).then("x1"),
        x2=pl.when(row % 8 != 1).then("x2").otherwise(np.nan),
        firm=pl.when(row % 12 != 2).then("firm"),
        sector=pl.when(row % 24 != 3).then("sector"),
        w=pl.when(row % 48 != 6).then("w"),
    )


X = ["z", "x2", "x1", "sector"]
CALLS = {
    "ols": lambda d: d.fwl.ols("y", X, cluster="firm", weights="w"),
    "lazy": lambda d: d.lazy().fwl.ols("y", X, absorb="firm", weights="w").tidy().collect(),
    "groups": lambda d: d.fwl.ols("y", X, cluster="firm", weights="w", group_by=row < 120),
    "vif": lambda d: d.fwl.vif(X, absorb="firm", weights="w"),
    "fama_macbeth": lambda d: d.with_columns(half=row < 120).fwl.fama_macbeth(
        "y", X, time="half", absorb="firm", weights="w"
    ),
}


@pytest.mark.parametrize("call", CALLS)
def test_losing_most_rows_warns_once_and_names_the_worst_columns(sparse, call):
    with pytest.warns(fwl.FwlWarning) as caught:
        CALLS[call](sparse)
    (warning,) = caught
    assert "left out 125 of 240" in str(warning.message)
    assert "'x1' (60), 'x2' (30), 'firm' (20), 'sector' (10), 'w' (5)" in str(warning.message)


def test_losing_half_the_rows_is_only_counted(panel):
    fit = panel.fwl.ols("y", pl.when(row % 2 == 0).then("x1"))
    assert fit.glance()["n_missing"].item() == 120


def test_several_outcomes_share_one_warning(panel):
    frame = panel.with_columns(rare=pl.when(row < 40).then("y"), rarer=pl.when(row < 20).then("y"))
    with pytest.warns(fwl.FwlWarning, match=r"220 of 240 rows for 'rarer'.*'rarer' \(220\), 'rare' \(200\)"):
        frame.fwl.ols(["y", "rare", "rarer"], "x1")


@pytest.mark.parametrize("empty", [pl.lit(None, pl.Float64), pl.lit(np.nan), pl.lit(None)], ids=str)
@pytest.mark.parametrize(
    "options",
    [{"x": ["x1", "q"]}, {"weights": "q"}, {"absorb": "q"}, {"cluster": "q"}, {"absorb": fwl.trend("q")}],
    ids=str,
)
def test_the_column_with_no_usable_value_is_named(panel, empty, options):
    with pytest.raises(fwl.DataError, match="'q' has no usable value"):
        panel.with_columns(q=empty).fwl.ols("y", **options)
