"""One group never harms another, and a fit keeps nothing of its rows."""

import pickle
from datetime import date

import numpy as np
import polars as pl
import pytest

import polars_fwl as fwl

RNG = np.random.default_rng(0)
FRAME = pl.DataFrame({"y": RNG.normal(size=20_000), "x": RNG.normal(size=20_000)}).with_columns(
    t=pl.int_range(pl.len()), g=pl.int_range(pl.len()) % 2, h=pl.int_range(pl.len()) % 7
)


@pytest.mark.parametrize(
    "terms",
    [{"x": "x"}, {"absorb": fwl.trend("x")}, {"absorb": [fwl.trend("x"), "h"]}],
    ids=["x", "one", "two"],
)
def test_overflow_in_one_group_leaves_the_transform_of_the_others(terms):
    broken = FRAME.with_columns(x=pl.when(g=1).then(pl.col("x") * 1e200).otherwise("x"))
    expr = fwl.residualize("y", terms.get("x", ()), absorb=terms.get("absorb", ()), group_by="g")
    with pytest.warns(fwl.FwlWarning, match="Rescale"):
        result = broken.select(expr)["y"]
    assert result[1::2].is_null().all()
    np.testing.assert_allclose(result[::2], FRAME.select(expr)["y"][::2], atol=1e-10)


@pytest.mark.parametrize("vcov", [fwl.NeweyWest("t", 2), fwl.Cluster("t")])
def test_a_fit_does_not_keep_the_keys_of_its_errors(vcov):
    fit = FRAME.fwl.ols("y", "x", group_by="g", vcov=vcov)
    assert len(pickle.dumps(fit)) < 20_000
    assert fit.augment(FRAME, diagnostics=True)["leverage"].sum() == pytest.approx(4)


def test_a_number_cannot_stand_for_a_date():
    frame = FRAME.with_columns(t=date(2000, 1, 1) + pl.duration(days="t"))
    with pytest.raises(fwl.DataError, match="was Date in the fit"):
        FRAME.select(frame.fwl.ols("y", fwl.trend("t")).predict())


def test_an_outcome_cannot_be_its_own_regressor():
    with pytest.raises(fwl.ArgumentError, match="both an outcome and a regressor"):
        FRAME.fwl.ols("y", ["x", "y"])
