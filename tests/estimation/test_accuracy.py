"""Ill-conditioned and near-perfect fits, against rational arithmetic on the same floats."""

import numpy as np
import polars as pl
import pytest

import polars_fwl as fwl
from tests.support import truth
from tests.support.marks import may_warn
from tests.support.truth import glance


def digits(actual, exact):
    return -np.log10(np.max(abs(np.asarray(actual, float) / exact - 1), initial=1e-16))


def designs():
    rng = np.random.default_rng(0)
    noise, line = rng.normal(size=60), np.arange(60.0)
    powers = np.vander(rng.uniform(3, 9, 60), 11, increasing=True)[:, 1:]
    quintic = np.vander(line, 6, increasing=True)[:, 1:]
    twins = rng.normal(size=(60, 1)) + 1e-9 * rng.normal(size=(60, 3))
    trending = 1e6 + line[:, None] * [1, 2e3, 3e-2, 40] + rng.normal(size=(60, 4)) * [1e-2, 9, 1e-3, 1]
    yield pytest.param(powers, np.sin(powers[:, 0]) + noise / 100, id="degree ten")
    yield pytest.param(quintic, 1 + quintic.sum(axis=1) + noise / 100, id="near-perfect quintic")
    yield pytest.param(quintic, 1 + quintic.sum(axis=1) + noise * 1e9, id="noisy quintic")
    yield pytest.param(twins, twins.sum(axis=1) + noise, id="nearly equal columns")
    yield pytest.param(trending, trending @ [1, 2, 3, 4] + noise, id="trending together")
    yield pytest.param(1e14 + line[:, None], line + noise, id="far from the origin")


any_design = pytest.mark.parametrize(("x", "y"), list(designs()))


def frame_of(x, y):
    return pl.DataFrame(x).with_columns(y=y), [f"column_{i}" for i in range(x.shape[1])]


@any_design
@pytest.mark.parametrize("intercept", [True, False])
def test_estimates_and_errors_keep_their_digits(x, y, intercept):
    frame, names = frame_of(x, y)
    estimates, errors = truth.exact_least_squares(y, np.column_stack([np.ones(60), x]) if intercept else x)
    tidy = frame.fwl.ols("y", names, intercept=intercept).tidy()
    assert digits(tidy["estimate"], estimates) > 10
    assert digits(tidy["std_error"], errors) > 9


@any_design
def test_so_do_many_rows_and_a_hard_group_among_easy_ones(x, y):
    frame, names = frame_of(x, y)
    easy = frame_of(np.random.default_rng(1).normal(size=x.shape), y)[0]
    both = pl.concat([easy.with_columns(hard=False), *[frame.with_columns(hard=True)] * 500])
    tidy = both.fwl.ols("y", names, group_by="hard").tidy().filter("hard")
    assert digits(tidy["estimate"], truth.exact_least_squares(y, np.column_stack([np.ones(60), x]))[0]) > 8


@any_design
def test_robust_errors_do_not_depend_on_the_basis(x, y):
    frame, names = frame_of(x, y)
    # The last regressor's test is the same once the columns are made orthonormal.
    plain = frame_of(np.linalg.qr(x - x.mean(axis=0))[0], y)[0]
    for options in ({"vcov": "HC3"}, {"cluster": pl.int_range(pl.len()) % 20}):
        hard, easy = (abs(d.fwl.ols("y", names, **options).tidy()["statistic"][-1]) for d in (frame, plain))
        assert hard == pytest.approx(easy, rel=1e-2)


def test_a_perfect_fit_is_exact():
    x = np.vander(np.arange(21.0), 6, increasing=True)[:, 1:]
    frame, names = frame_of(x, 1 + x.sum(axis=1))
    fit = frame.fwl.ols("y", names)
    assert digits(fit.tidy()["estimate"], 1.0) > 14
    assert (glance(fit)["rss"], glance(fit)["r_squared"]) == (0, 1)


@pytest.mark.parametrize("absorb", [["firm"], ["firm", "year"]], ids=["one", "two"])
def test_huge_effects_leave_the_slope_its_digits(panel, absorb):
    effects = 2.0**30 * pl.sum_horizontal(pl.col(absorb) % 7)
    small = panel.with_columns((pl.col("y", "x1") * 64).round())
    large = small.with_columns(pl.col("y", "x1") + effects)
    truth.assert_same_table(
        *(d.fwl.ols("y", "x1", absorb=absorb).tidy().drop("vif", "p_value") for d in (large, small))
    )


@pytest.mark.parametrize(("dtype", "status"), [(pl.Float64, "ok"), (pl.Float32, "collinear")])
@may_warn("rank_deficient")
def test_collinear_means_rounding_noise_for_the_dtype(panel, dtype, status):
    frame = panel.with_columns(near=pl.col("x1") * 3 + 1e-9 * pl.col("x2")).cast({"x1": dtype, "near": dtype})
    assert frame.fwl.ols("y", ["x1", "near"]).tidy()["status"][2] == status


@may_warn("rank_deficient")
def test_a_difference_of_large_columns_is_collinear(panel):
    frame = panel.with_columns(start=1e9 + pl.col("x1"), end=1e9 + pl.col("x1") + pl.col("w"))
    assert frame.fwl.ols("y", ["start", "end", "w"]).tidy()["status"].to_list() == [*["ok"] * 3, "collinear"]


def test_nanosecond_counts_keep_their_differences(panel):
    moved = panel.with_columns(pl.col("t") + 1_700_000_000 * 10**9)
    truth.assert_same_table(*(d.fwl.ols("y", "t").tidy()[1] for d in (moved, panel)))


@pytest.mark.parametrize("descending", [False, True])
def test_a_huge_integer_costs_the_other_rows_no_digits(descending):
    frame = pl.DataFrame({"group": [0, 0, 1], "y": [1, 4, 2**62]}).sort("y", descending=descending)
    result = frame.with_columns(residual=fwl.demean("y", group_by="group")).sort("y")
    assert result["residual"].to_list() == [-1.5, 1.5, 0]


def test_values_whose_squares_overflow_are_refused(panel):
    with pytest.raises(fwl.DataError, match="Rescale"):
        panel.fwl.ols("y", pl.col("x1") * 1e200)
