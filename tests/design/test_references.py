"""Which level of a factor goes without a coefficient."""

import numpy as np
import polars as pl
import pytest

import polars_fwl as fwl
from tests.support.truth import assert_close, glance


@pytest.fixture(scope="module")
def study():
    unit, year = np.divmod(np.arange(60), 5)
    noise = np.random.default_rng(0).normal(size=60)
    frame = pl.DataFrame({"unit": unit, "year": year, "treated": 1 * (unit < 6), "half": unit % 2})
    return frame.with_columns(y=pl.col("unit") + pl.col("year") * (0.5 + pl.col("treated")) + noise)


def by_hand(frame, years, **options):
    dummies = [((pl.col("year") == t) * pl.col("treated")).alias(f"year[{t}]:treated") for t in years]
    return frame.fwl.ols("y", dummies, absorb=["unit", "year"], cluster="unit", **options)


def assert_same_terms(fit, expected):
    assert fit.tidy()["term"].to_list() == expected.tidy()["term"].to_list()
    assert_close(fit.tidy()["estimate", "std_error"], expected.tidy()["estimate", "std_error"])


@pytest.mark.parametrize("lazy", [False, True], ids=["eager", "lazy"])
@pytest.mark.parametrize(
    ("ref", "years"), [(2, [0, 1, 3, 4]), ([0, 2], [1, 3, 4]), (None, [1, 2, 3, 4])], ids=str
)
def test_an_event_study_leaves_out_the_reference(study, ref, years, lazy):
    term = fwl.interact(fwl.factor("year", ref=ref), "treated")
    fit = (study.lazy() if lazy else study).fwl.ols("y", term, absorb=["unit", "year"], cluster="unit")
    fit = fit.collect() if lazy else fit
    assert_same_terms(fit, by_hand(study, years))
    assert glance(fit)["status"] == "ok"
    assert_close(study.select(fit.predict()), study.select(by_hand(study, years).predict()))


def test_the_first_level_goes_in_every_group(study):
    fit = study.fwl.ols("y ~ C(year):treated | unit + year", group_by="half", cluster="unit")
    assert_same_terms(fit, by_hand(study, [1, 2, 3, 4], group_by="half"))


def test_every_level_stays_where_nothing_holds_their_sum(study):
    fit = study.fwl.ols("y ~ C(year):treated | year")
    assert fit.tidy()["term"].to_list() == [f"year[{t}]:treated" for t in range(5)]
