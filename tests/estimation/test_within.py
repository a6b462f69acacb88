"""Plain effects give the within cross-products from the sums by level, unless that would lose digits."""

import numpy as np
import polars as pl
import pytest

import polars_fwl  # noqa: F401
from polars_fwl.estimation import cross_products
from tests.support import truth

EFFECTS = [["firm"], ["firm", "year"], ["firm", "year", "sector"]]


@pytest.fixture
def passes(monkeypatch):
    """Has an item for each pass that sums cross-products."""
    made, accumulate = [], cross_products.accumulate

    def counted(*args, **kwargs):
        made.append(None)
        return accumulate(*args, **kwargs)

    monkeypatch.setattr(cross_products, "accumulate", counted)
    return made


@pytest.fixture(scope="module")
def frame():
    """Too large to be redone just because that is cheap. Six columns take two blocks of right-hand sides."""
    panel = truth.make_panel(rows=8_000, firms=40)
    noise = np.random.default_rng(1).normal(size=(2, panel.height))
    return panel.with_columns(x3=noise[0] + panel["firm"] / 20, x4=noise[1] + panel["year"] / 4)


def by_rows(frame, monkeypatch, *args, **options):
    with monkeypatch.context() as patch:
        patch.setattr(cross_products, "_solve_from_sums", lambda *_: None)
        return frame.fwl.ols(*args, **options)


@pytest.mark.parametrize("absorb", EFFECTS)
@pytest.mark.parametrize("x", [["x1"], ["x1", "x2"], ["x1", "x2", "x3", "x4"]])
def test_the_sums_give_the_dummy_regression(frame, passes, absorb, x):
    fit = frame.fwl.ols(["y", "z"], x, absorb=absorb, weights="w")
    assert not passes
    roots = np.sqrt(truth.numbers(frame, "w"))
    design = roots * np.hstack([truth.numbers(frame, *x), *(truth.dummies(frame, key) for key in absorb)])
    outcomes = roots * truth.numbers(frame, "y", "z")
    coefficients = np.linalg.lstsq(design, outcomes)[0]
    rss = ((outcomes - design @ coefficients) ** 2).sum(axis=0)
    truth.assert_close(fit.tidy()["estimate"], coefficients[: len(x)].T.ravel(), 1e-11)
    glance = fit.glance()
    truth.assert_close(glance["sigma"] ** 2 * glance["df_resid"], rss, 1e-11)


@pytest.mark.parametrize("absorb", EFFECTS)
@pytest.mark.parametrize(
    "options",
    [
        {"cluster": "firm"},
        {"weights": "w", "group_by": "region"},
        {"weights": "copies", "weights_type": "frequency", "vcov": "HC1"},
    ],
)
def test_they_agree_with_a_pass_far_from_zero_and_with_gaps(frame, passes, monkeypatch, absorb, options):
    alone = pl.when(pl.col("t") < 5).then(1_000 + pl.col("t")).otherwise("firm")
    awkward = frame.with_columns(truth.blank("x1", [3, 900]), x2=pl.col("x2") + 1e9, firm=alone)
    fit = awkward.fwl.ols("y", ["x1", "x2"], absorb=absorb, **options)
    assert not passes
    expected = by_rows(awkward, monkeypatch, "y", ["x1", "x2"], absorb=absorb, **options)
    assert passes
    for table in ("tidy", "glance"):
        truth.assert_same_table(getattr(fit, table)(), getattr(expected, table)(), 1e-9)


@pytest.mark.parametrize("absorb", EFFECTS)
@pytest.mark.parametrize("column", ["x1", "y"])
@pytest.mark.parametrize("size", [1, 1e2, 1e4])
def test_large_effects_cost_no_digits(frame, passes, absorb, column, size):
    shifted = frame.with_columns(pl.col(column) + size * pl.col("firm").sin())
    fit = shifted.fwl.ols("y", ["x1", "x2"], absorb=absorb).tidy()
    assert passes or size < 1e4
    expected = frame.fwl.ols("y", ["x1", "x2"], absorb=absorb).tidy()
    for statistic in ("estimate", "std_error"):
        truth.assert_close(fit[statistic], expected[statistic], 1e-10)


@pytest.mark.parametrize("absorb", EFFECTS)
@pytest.mark.parametrize("key", ["firm", "year"])
def test_a_far_row_with_hardly_any_weight_costs_none(frame, passes, absorb, key):
    """It is the first of its level, and so the level's anchor."""
    is_far = pl.col(key).is_first_distinct() & (pl.int_range(pl.len()) > 0)
    light = frame.with_columns(w=pl.when(is_far).then(1e-20).otherwise("w"))
    far = light.with_columns(pl.when(is_far).then(1e5).otherwise(name).alias(name) for name in ("x1", "y"))
    fits = [rows.fwl.ols("y", ["x1", "x2"], absorb=absorb, weights="w").tidy() for rows in (far, light)]
    assert passes or key not in absorb
    truth.assert_close(fits[0]["estimate"], fits[1]["estimate"], 1e-10)


@pytest.mark.parametrize("seed", range(10))
def test_the_rounding_errors_of_a_far_anchor_do_not_keep_three_effects_from_converging(seed):
    frame = truth.make_panel(seed, rows=8_000, firms=40)
    is_far = pl.col("firm").is_first_distinct() & (pl.int_range(pl.len()) > 0)
    near = frame.filter(~is_far)
    far = frame.with_columns(
        pl.when(is_far).then(value).otherwise(name).alias(name)
        for name, value in {"w": 1e-20, "x1": 1e5, "y": 1e5}.items()
    )
    fits = [rows.fwl.ols("y", ["x1", "x2"], absorb=EFFECTS[2], weights="w").tidy() for rows in (far, near)]
    truth.assert_close(fits[0]["estimate"], fits[1]["estimate"], 1e-10)
