"""A selector in x leaves out the outcomes, weights and keys, and nothing else."""

import weakref

import numpy as np
import polars as pl
import polars.selectors as cs
import pytest
from polars.testing import assert_frame_equal

import polars_fwl as fwl
from polars_fwl.design import key_columns

RNG = np.random.default_rng(0)
FRAME = pl.DataFrame({name: RNG.normal(size=60) for name in "yxz"}).with_columns(
    g=pl.Series(RNG.choice(list("abc"), 60))
)
x, y = pl.col("x"), pl.col("y")


@pytest.mark.parametrize(
    ("selected", "named"),
    [
        (y.fwl.residualize(pl.col("x", "z"), x**2), y.fwl.residualize("x", "z", x**2)),
        (y.fwl.residualize(cs.float(), weights=x**2), y.fwl.residualize("x", "z", weights=x**2)),
        (y.fwl.residualize(cs.float() * 2), y.fwl.residualize("x", "z")),
        (y.fwl.demean(cs.string(), fit_on=pl.col("g") != "q"), y.fwl.demean("g")),
        (y.fwl.residualize(cs.float()).abs().over("g"), y.fwl.residualize("x", "z", group_by="g").abs()),
        (pl.col("y", "z").fwl.residualize(cs.float()), pl.col("y", "z").fwl.residualize("x")),
        (
            y.fwl.rolling_ols(cs.float() * 2, window=10, weights=x**2).struct["residual"],
            y.fwl.rolling_ols("x", "z", window=10, weights=x**2).struct["residual"],
        ),
        (y.fwl.demean().name.suffix("_d").over("g"), y.fwl.demean(group_by="g").alias("y_d")),
    ],
)
def test_in_expressions(selected, named):
    assert_frame_equal(FRAME.select(selected), FRAME.select(named))


@pytest.mark.parametrize("options", [{"weights": x**2}, {"absorb": x > 0}, {"cluster": x.round()}])
def test_a_computed_key_does_not_take_its_column_away(options):
    assert FRAME.fwl.ols("y", cs.float(), **options).tidy()["term"].to_list()[-2:] == ["x", "z"]


def test_fit_on_does_not_take_its_column_from_those_transformed():
    result = FRAME.fwl.residualize(pl.col("x", "y"), absorb="g", fit_on=x > -1)
    assert_frame_equal(result, FRAME.fwl.residualize(["x", "y"], absorb="g", fit_on=x > -1))


@pytest.mark.parametrize("argument", ["x", "absorb", "group_by"])
def test_a_selector_that_matches_nothing_is_an_error(argument):
    with pytest.raises(fwl.ArgumentError, match="selects no column"):
        FRAME.fwl.ols("y", **{argument: cs.starts_with("typo")})


def test_columns_share_a_text_key_and_the_expression_keeps_none_of_it(monkeypatch):
    built, build = [], key_columns.StringColumn.__init__

    def note(column, series):
        built.append(weakref.ref(column))
        build(column, series)

    monkeypatch.setattr(key_columns.StringColumn, "__init__", note)
    many = FRAME.with_columns(y.alias(f"y{i}") for i in range(30))
    demeaned = cs.float().fwl.demean().over("g")
    many.select(demeaned)
    assert 0 < len(built) <= pl.thread_pool_size()  # Calls that start together each do the work.
    many.lazy().with_columns(demeaned).select("x").collect()  # The other columns never run.
    assert not any(column() for column in built)
