"""The names that the schema alone gives are those of a fit that has every level."""

from datetime import date

import numpy as np
import polars as pl
import pytest

import polars_fwl as fwl
from polars_fwl.design.fixed_terms import declared_levels, term_names
from polars_fwl.spec.model import build_model
from polars_fwl.spec.plan import Plan

rng = np.random.default_rng(0)
FRAME = pl.DataFrame(
    {
        "day": pl.date_range(date(2024, 1, 1), date(2024, 12, 31), eager=True),
        "t": range(366),
        "y": rng.normal(size=366),
        "x": rng.normal(size=366),
        "flag": rng.random(366) < 0.5,
        "size": pl.Series(
            rng.choice(["small", "medium", "large"], 366), dtype=pl.Enum(["small", "medium", "large"])
        ),
    }
)


def names(x, **options):
    plan = Plan(build_model("y", x, **options), FRAME.schema)
    return term_names(plan, declared_levels(plan, "Cast it."))


@pytest.mark.parametrize("intercept", [True, False])
@pytest.mark.parametrize(
    "x",
    [
        ["x", "flag", "size"],
        [fwl.factor("size", ref="large"), fwl.factor("flag"), fwl.interact("size", "x")],
        [fwl.season("day", ["day_of_week", "month_of_year"]), fwl.trend("day", 2)],
        [fwl.season("t", 5, per="size"), fwl.fourier("t", 30, 2), fwl.trend("t", per="flag")],
    ],
)
def test_names_are_those_of_ols(x, intercept):
    assert (
        names(x, intercept=intercept) == FRAME.fwl.ols("y", x, intercept=intercept).tidy()["term"].to_list()
    )


def test_a_factor_with_undeclared_levels_is_refused():
    with pytest.raises(fwl.ArgumentError, match=r"'t' is a factor.*Cast it"):
        names(fwl.factor("t"))
