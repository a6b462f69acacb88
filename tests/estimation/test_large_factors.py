"""A large factor in x is summed level by level, and must give what its dummies give as columns."""

import numpy as np
import polars as pl
import pytest

import polars_fwl as fwl
from tests.support.marks import may_warn
from tests.support.truth import assert_same_table

LEVELS, ROWS = 30, 4_000
RNG = np.random.default_rng(0)
FRAME = pl.DataFrame(
    {
        **{name: RNG.normal(size=ROWS) for name in ("y", "z", "x")},
        "far": 1e9 + RNG.normal(size=ROWS),
        "holed": pl.Series(np.where(RNG.random(ROWS) < 0.1, np.nan, RNG.normal(size=ROWS))),
        "f": RNG.integers(LEVELS, size=ROWS),
        "h": RNG.integers(3, size=ROWS),
        "g": RNG.integers(3, size=ROWS),
        "w": RNG.integers(4, size=ROWS),
    }
).with_columns(y=pl.col("y") + pl.col("f") % 7, same=0.1)
f, h = fwl.factor("f"), fwl.factor("h")


def dummies(key, levels, times=1):
    return [
        ((pl.col(key) == level) * times).cast(pl.Float64).alias(f"{key}{level}{times}") for level in levels
    ]


F, H = dummies("f", range(1, LEVELS)), dummies("h", range(1, 3))
DESIGNS = {
    "alone": ([f], F),
    "between numbers": (["far", f, "holed"], ["far", *F, "holed"]),
    "beside a constant": (["same", f], ["same", *F]),
    "two factors": ([h, f], H + F),
    "slopes": (["x", f, fwl.interact(f, "x")], ["x", *F, *dummies("f", range(1, LEVELS), pl.col("x"))]),
}
OPTIONS = [
    {},
    {"group_by": "g"},
    {"weights": "w", "vcov": "HC1"},
    {"weights": "w", "weights_type": "frequency", "group_by": "g", "vcov": "HC3"},
    {"cluster": pl.col("x").round(2)},
]


@pytest.mark.parametrize("options", OPTIONS, ids="+".join)
@pytest.mark.parametrize("design", DESIGNS)
@may_warn("rank_deficient")
def test_the_fit_is_that_of_the_dummy_columns(design, options):
    fit, dense = (FRAME.fwl.ols(["y", "z"], x, **options) for x in DESIGNS[design])
    assert_same_table(fit.tidy().drop("term"), dense.tidy().drop("term"))
    assert_same_table(fit.glance(), dense.glance())


def test_without_an_intercept():
    fit = FRAME.fwl.ols("y", [f, "x"], intercept=False)
    dense = FRAME.fwl.ols("y", [*dummies("f", range(LEVELS)), "x"], intercept=False)
    assert_same_table(fit.tidy().drop("term"), dense.tidy().drop("term"))


def test_in_batches():
    with fwl.Config(batch_rows=700):
        streamed = FRAME.lazy().fwl.ols("y", ["holed", f], group_by="g").collect()
    assert_same_table(streamed.tidy(), FRAME.fwl.ols("y", ["holed", f], group_by="g").tidy())


def test_with_no_other_column():
    assert FRAME.fwl.vif(f)["vif"].to_list() == pytest.approx([1.0])


@may_warn("rank_deficient")
def test_a_group_that_lacks_levels_gives_its_own_fit():
    frame = FRAME.filter((pl.col("g") > 0) | (pl.col("f") < 3))
    tidy = frame.fwl.ols("y", ["x", f], group_by="g").tidy().filter(g=0).drop("g")
    assert tidy["status"].to_list() == ["ok"] * 4 + ["not_estimated"] * (LEVELS - 3)
    assert_same_table(tidy.head(4), frame.filter(g=0).fwl.ols("y", ["x", f]).tidy())
