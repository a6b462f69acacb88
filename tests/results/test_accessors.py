import pickle
from datetime import date

import numpy as np
import polars as pl
import pytest
import statsmodels.formula.api as smf

import polars_fwl as fwl
from tests.support.marks import may_warn
from tests.support.staggered import make_staggered
from tests.support.truth import assert_close


@pytest.fixture(scope="module")
def frame():
    return make_staggered().with_columns(z=pl.col("y").sin())


def test_they_give_the_numbers_of_statsmodels(frame):
    fit = pickle.loads(pickle.dumps(frame.fwl.ols("y ~ x * z", vcov="HC1")))
    truth = smf.ols("y ~ x * z", frame.to_pandas()).fit(cov_type="HC1", use_t=True)
    assert list(fit.coef()) == ["(Intercept)", "x", "z", "x:z"]
    pairs = [
        (fit.coef, truth.params),
        (fit.se, truth.bse),
        (fit.pvalue, truth.pvalues),
        (fit.confint, truth.conf_int()),
    ]
    for accessor, expected in pairs:
        assert_close(list(accessor().values()), expected)
        assert accessor("z:x") == accessor()["x:z"]
    assert_close(fit.vcov_matrix(), truth.cov_params())
    assert (fit.nobs(), fit.r2()) == (truth.nobs, pytest.approx(truth.rsquared))


@pytest.mark.parametrize("start", [2005, None])
def test_keywords_choose_a_group_and_an_outcome(frame, start):
    many = frame.fwl.ols(["y", "z"], "x", group_by="start")
    one = frame.filter(pl.col("start").eq_missing(start)).fwl.ols("z", "x")
    which = {"outcome": "z", "start": start}
    assert many.coef("x", **which) == pytest.approx(one.coef("x"))
    assert many.nobs(**which) == one.nobs()
    assert_close(many.vcov_matrix(**which), one.vcov_matrix())


@pytest.mark.parametrize(
    ("value", "other", "dtype"),
    [
        (float("nan"), 1.0, pl.Float64),
        (0.1, 0.2, pl.Float32),
        (date(2020, 1, 1), None, pl.Date),
        ("b", "a", pl.Enum(["a", "b"])),
        ({"a": 1}, {"a": 2}, None),
    ],
)
def test_a_key_may_have_any_dtype_and_name(value, other, dtype):
    frame = pl.DataFrame({"y": [1, 2, 3, 5], "^a$": pl.Series([other, other, value, value], dtype=dtype)})
    assert frame.fwl.ols("y", group_by="^a$").coef("(Intercept)", **{"^a$": value}) == pytest.approx(4)


@may_warn("rank_deficient")
def test_what_was_not_estimated_is_none(frame):
    fit = frame.fwl.ols("y", ["x", "unit"], absorb="unit")
    assert (fit.coef("unit"), fit.confint("unit")) == (None, (None, None))
    assert np.isnan(fit.vcov_matrix()).tolist() == [[False, True], [True, True]]


def test_a_fit_with_no_terms_has_no_coefficients(frame):
    fit = frame.fwl.ols("y", absorb="unit")
    assert (fit.coef(), fit.vcov_matrix().shape) == ({}, (0, 0))


def test_fama_macbeth_has_those_of_terms(frame):
    means = frame.fwl.fama_macbeth("y", "x", time="year")
    assert (means.coef("x"), means.se("x")) == means.tidy()["estimate", "std_error"].row(1)


@pytest.mark.parametrize(
    ("term", "which", "message"),
    [
        ("x", {}, "as with start=None, outcome='y'"),
        ("x", {"start": 2003}, "as with outcome='y'"),
        ("x", {"start": 1999}, "No fit has start=1999"),
        ("x", {"start": "2003"}, "No fit has start='2003'"),
        ("x", {"strat": 2003}, "neither a group key"),
        ("w", {"start": 2003, "outcome": "y"}, "'w' is not a term"),
        (0, {"start": 2003, "outcome": "y"}, "0 is not a term"),
    ],
)
def test_an_unclear_choice_says_why(frame, term, which, message):
    with pytest.raises(fwl.ArgumentError, match=message):
        frame.fwl.ols(["y", "z"], "x", group_by="start").coef(term, **which)


def test_a_name_from_statsmodels_points_to_ours(frame):
    with pytest.raises(AttributeError, match=r"Use coef\(\)"):
        _ = frame.fwl.ols("y", "x").params
    with pytest.raises(AttributeError, match=r"collect\(\) first"):
        frame.lazy().fwl.ols("y", "x").coef("x")
