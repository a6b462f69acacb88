"""Absorbing a term gives the numbers of the regression that holds its dummies."""

from typing import NamedTuple

import numpy as np
import polars as pl
import pytest

import polars_fwl as fwl
from tests.support import truth
from tests.support.marks import may_warn
from tests.support.truth import assert_close, by_term, dummies, evaluate, glance, polynomial, waves

X = ["x1", "x2"]


class Term(NamedTuple):
    given: object
    columns: object  # From a frame to the term's dummies.
    levels: list  # The keys within which a row can be a singleton.


def effect(*keys):
    return Term(fwl.interact(*keys) if keys[1:] else keys[0], lambda d: dummies(d, *keys), [*keys])


def trend(time, degree, *per):
    return Term(fwl.trend(time, degree, per), lambda d: polynomial(d, time, degree, *per), [*per])


def season(period, *per):
    keys = [pl.col("t") % period, *per]
    return Term(fwl.season("t", period, per), lambda d: dummies(d, *keys), keys)


def fourier(period, order, *per):
    return Term(fwl.fourier("t", period, order, per), lambda d: waves(d, "t", period, order, *per), [*per])


TERMS = [
    *(effect(key) for key in ("a", "b", "c", "parent", "twin", "t")),
    effect("b", "c"),
    effect("c", "t"),
    trend("t", 1),
    trend("t", 3),
    trend("t", 1, "a"),
    trend("t", 2, "b"),
    trend("t", 2, "c"),
    trend("u", 1, "b"),
    season(4),
    season(6),
    season(3, "c"),
    fourier(12, 2),
    fourier(4, 2, "c"),
    fourier(7.5, 1, "parent"),
]


def awkward_frame(rng, rows):
    """Up to three islands that share no level of `a` or `b`, and levels of very unequal size."""
    island = rng.integers(rng.integers(1, 4), size=rows)
    a = 100 * island + np.minimum(rng.geometric(0.25, rows), 12)
    return pl.DataFrame(
        {
            "a": a,
            "b": 100 * island + rng.integers(4, size=rows),
            "c": rng.choice(["p", "q", "r"], rows),
            "parent": a // 3,
            "twin": -a,
            "t": rng.integers(12, size=rows),
            "u": rng.normal(size=rows),
            "w": rng.lognormal(size=rows),
            "group": rng.integers(2, size=rows),
            **{name: rng.normal(size=rows) + a % 3 for name in ("y", *X)},
        }
    )


def random_model(seed, rows):
    rng = np.random.default_rng(seed)
    terms = [TERMS[i] for i in rng.choice(len(TERMS), rng.integers(1, 5), replace=False)]
    options = {
        "absorb": [term.given for term in terms],
        "weights": "w" if rng.random() < 0.5 else None,
        "group_by": "group" if rng.random() < 0.5 else None,
    }
    return awkward_frame(rng, rows * (2 if options["group_by"] else 1)), terms, options


def groups_of(frame, options):
    return [frame.filter(group=0), frame.filter(group=1)] if options["group_by"] else [frame]


@pytest.mark.parametrize("seed", range(80))
def test_a_random_mix_of_terms_matches_the_dummy_regression(seed):
    frame, terms, options = random_model(seed, rows=160)
    vcov, drops = ["iid", "HC1", "HC2", "HC3", "iid"][seed % 5], seed % 2 == 0
    fit = frame.fwl.ols("y", X, vcov=vcov, drop_singletons=drops, **options)

    for i, rows in enumerate(groups_of(frame, options)):
        sample = truth.without_singletons(rows, *(term.levels for term in terms if term.levels and drops))
        absorbed = [term.columns(sample) for term in terms]
        weights = sample["w"] if options["weights"] else None
        expected = truth.Regression(sample["y"], truth.numbers(sample, *X), *absorbed, weights=weights)
        tidy, summary = fit.tidy().slice(2 * i, 2), fit.glance().row(i, named=True)
        assert (summary["n_obs"], summary["n_singletons"]) == (sample.height, rows.height - sample.height)
        assert (summary["df_absorbed"], summary["df_resid"]) == (expected.df_absorbed, expected.df_resid)
        assert_close(tidy["estimate"], expected.estimates, 1e-7)
        assert_close(tidy["std_error"], truth.errors(expected.named(vcov)), 1e-6)
        assert_close(summary["r_squared"], expected.r_squared(dummies(sample)))
        within, share = expected.r_squared(*absorbed), (expected.df_resid + 2) / expected.df_resid
        assert_close(summary["r_squared_within"], within, 1e-6)
        assert_close(summary["r_squared_within_adj"], 1 - (1 - within) * share, 1e-6)
        assert_close(evaluate(sample, fit.residuals()), expected.residuals, 1e-7)


@pytest.mark.parametrize("seed", range(100, 160))
def test_a_random_mix_fitted_on_some_rows_is_null_exactly_where_they_do_not_identify_it(seed):
    frame, terms, options = random_model(seed, rows=100)
    x, train = X[: seed % 3], pl.col("u") < 0.3
    frame = frame.with_columns(train=train, fitted=fwl.project("y", *x, fit_on=train, **options))

    for rows in groups_of(frame, options):
        design = np.hstack([truth.with_constant(rows, *x), *(term.columns(rows) for term in terms)])
        weights = rows["w"] if options["weights"] else None
        assert_close(rows["fitted"], truth.predictions(rows["y"], design, rows["train"], weights), 1e-6)


@pytest.mark.parametrize("rows", [8, 60])
@may_warn("rank_deficient", "no_residual_df")
def test_what_a_random_mix_explains_is_absorbed_under_very_uneven_weights(rows):
    missed = []
    for seed in range(200, 300):
        frame, terms, options = random_model(seed, rows)
        columns = np.hstack([term.columns(frame) for term in terms])
        known = columns @ np.random.default_rng(seed).normal(size=columns.shape[1])
        frame = frame.with_columns(known=known, w=pl.col("w") ** 4)
        fit = frame.fwl.ols("y", "known", drop_singletons=False, **options | {"weights": "w"})
        missed += [seed] * (set(fit.tidy()["status"]) != {"absorbed"})
    assert not missed


class TestDegreesOfFreedom:
    @pytest.mark.parametrize(
        ("absorb", "expected"),
        [
            pytest.param("firm", 12, id="one effect"),
            pytest.param(["firm", "year"], 12 + 8 - 1, id="two effects"),
            pytest.param(["firm", "firm"], 12, id="repeated"),
            pytest.param([pl.col("firm") // 4, "firm"], 12, id="nested"),
            pytest.param(["year", "region", fwl.interact("year", "region")], 16, id="margins"),
            pytest.param([fwl.trend("t", 2), fwl.season("t", 4)], 3 + 4 - 1, id="shared intercept"),
            pytest.param(fwl.season("t", [4, 6]), 4 + 6 - 2, id="cycles with a common factor"),
            pytest.param([fwl.trend("year", per="firm"), "year"], 24 + 8 - 2, id="unit trends and years"),
            pytest.param(fwl.trend("year", 20), 8, id="more powers than times"),
            pytest.param(fwl.fourier("t", 4, 3), 4, id="aliased waves"),
            pytest.param([fwl.fourier("t", 4, 1), fwl.season("t", 4)], 4, id="waves within a season"),
        ],
    )
    def test_shared_directions_count_once(self, panel, absorb, expected):
        summary = glance(panel.fwl.ols("y", X, absorb=absorb))
        assert (summary["df_absorbed"], summary["df_resid"]) == (expected, 240 - expected - 2)

    def test_each_component_loses_one(self, panel):
        islands = panel.with_columns(year=pl.col("year") + 100 * (pl.col("firm") % 3))
        assert glance(islands.fwl.ols("y", X, absorb=["firm", "year"]))["df_absorbed"] == 12 + 24 - 3

    def test_age_period_and_cohort_share_a_line(self, panel):
        age = (pl.col("year") - pl.col("firm")).alias("age")
        fit = panel.fwl.ols("y", X, absorb=["firm", "year", age], drop_singletons=False)
        assert glance(fit)["df_absorbed"] == 12 + 8 + evaluate(panel, age).n_unique() - 3

    def test_a_level_with_one_time_has_no_slope(self, panel):
        frame = panel.with_columns(t=pl.when(pl.col("firm") < 3).then(7).otherwise("t"))
        assert glance(frame.fwl.ols("y", X, absorb=fwl.trend("t", per="firm")))["df_absorbed"] == 24 - 3


class TestSingletons:
    # A square of four rows, and a tail that unravels one row at a time.
    frame = pl.DataFrame(
        {"a": [0, 0, 1, 1, 1, 2, 2, 3], "b": [0, 1, 0, 1, 2, 2, 3, 3], "y": [1, 4, 2, 9, 3, 5, 8, 7]}
    )

    def test_they_go_round_after_round(self):
        summary = glance(self.frame.fwl.ols("y", absorb=["a", "b"]))
        assert (summary["n_obs"], summary["n_singletons"], summary["df_resid"]) == (4, 4, 1)

    def test_keeping_them_changes_the_count_but_not_the_residual_df(self):
        summary = glance(self.frame.fwl.ols("y", absorb=["a", "b"], drop_singletons=False))
        assert (summary["n_obs"], summary["n_singletons"], summary["df_resid"]) == (8, 0, 1)

    def test_transforms_keep_them_with_a_residual_of_zero(self):
        assert_close(evaluate(self.frame, fwl.demean("y", "a", "b")), [1, -1, -1, 1, 0, 0, 0, 0])

    @pytest.mark.parametrize("gone", [truth.blank("y", [2]), truth.blank("w", [2], 0.0)], ids=["y", "w"])
    def test_a_row_that_is_left_out_can_make_one(self, gone):
        frame = pl.DataFrame({"a": [0, 0, 1, 1], "y": [1.0, 2, 4, 8], "w": 1.0}).with_columns(gone)
        summary = glance(frame.fwl.ols("y", absorb="a", weights="w"))
        assert (summary["n_obs"], summary["n_singletons"]) == (2, 1)

    def test_a_frame_of_nothing_else_is_an_error(self, panel):
        with pytest.raises(fwl.DataError, match="drop_singletons=False"):
            panel.fwl.ols("y", X, absorb="t")


class TestExplainedRegressors:
    @pytest.mark.parametrize("scale", [1e-12, 1.0, 1e12])
    @pytest.mark.parametrize("origin", [0.0, 1e6])
    @pytest.mark.parametrize(
        ("absorb", "explained"),
        [
            (["firm"], pl.col("firm").sin()),
            (["firm", "year"], pl.col("firm").sin() + pl.col("year").cos()),
            (["year", "sector", "firm"], pl.col("firm").sin() + pl.col("year").cos()),
            ([fwl.trend("t", 2, per="firm"), "year"], pl.col("firm").sin() * (pl.col("t") / 99) ** 2),
            ([fwl.fourier("t", 12, 1)], (pl.col("t") * np.pi / 6 + 1).sin()),
        ],
        ids=["one", "two", "three", "trend", "wave"],
    )
    @may_warn("rank_deficient")
    def test_they_are_absorbed_at_any_scale(self, panel, absorb, explained, scale, origin):
        frame = panel.with_columns(known=(explained + origin) * scale)
        fit = frame.fwl.ols("y", ["known", *X], absorb=absorb)
        assert fit.tidy()["status"].to_list() == ["absorbed", "ok", "ok"]
        truth.assert_same_table(fit.tidy()[1:], frame.fwl.ols("y", X, absorb=absorb).tidy())

    @pytest.mark.parametrize("order", [["x1", "x2", "x3"], ["x3", "x1", "x2"], ["x2", "x3", "x1"]])
    @pytest.mark.parametrize("size", [1.0, 1e7])
    @may_warn("rank_deficient")
    def test_of_terms_that_are_collinear_up_to_an_effect_the_last_goes(self, panel, order, size):
        effects = size * (pl.col("firm").sin() + pl.col("year").cos())
        frame = panel.with_columns(x3=pl.col("x1") + pl.col("x2") + effects)
        fit = frame.fwl.ols("y", order, absorb=["firm", "year"])
        assert fit.tidy()["status"].to_list() == ["ok", "ok", "collinear"]

    def test_a_sliver_of_variation_within_is_enough(self, panel):
        frame = panel.with_columns(faint=pl.col("firm").sin() + pl.col("year").cos() + 1e-7 * pl.col("x1"))
        faint, plain = (frame.fwl.ols("y", x, absorb=["firm", "year"]).tidy() for x in ("faint", "x1"))
        assert_close(faint["estimate"] * 1e-7, plain["estimate"], 1e-6)

    @may_warn("rank_deficient")
    def test_float32_rounding_is_not_variation(self, panel):
        known = (pl.col("firm").sin() + pl.col("year").cos()).cast(pl.Float32).alias("known")
        fit = panel.fwl.ols("y", ["x1", known], absorb=["firm", "year"])
        assert by_term(fit.tidy(), "status") == {"x1": "ok", "known": "absorbed"}

    def test_an_explained_outcome_has_no_within_r_squared(self, panel):
        summary = glance(panel.fwl.ols(pl.col("firm").sin(), X, absorb=["firm", "year"]))
        assert summary["r_squared"] == pytest.approx(1)
        assert summary["r_squared_within"] is None

    @pytest.mark.parametrize("vcov", ["iid", "HC1", fwl.Cluster("firm")], ids=["iid", "HC1", "cluster"])
    def test_an_explained_outcome_has_no_significant_regressor(self, panel, vcov):
        y = pl.col("firm").sin() + pl.col("year").cos()
        assert panel.fwl.ols(y, X, absorb=["firm", "year"], vcov=vcov).tidy()["p_value"].null_count() == 2


@pytest.mark.parametrize(
    "key",
    [
        *(pl.col("firm").cast(dtype) for dtype in (pl.String, pl.UInt8, pl.Date, pl.Decimal(10, 2))),
        pl.col("firm").cast(pl.String).cast(pl.Categorical),
        pl.col("firm") / 7,
        pl.col("firm") * 10**17 - 1,
        pl.struct(high=pl.col("firm") // 4, low=pl.col("firm") % 4),
    ],
    ids=["text", "byte", "date", "decimal", "categorical", "float", "sparse", "struct"],
)
def test_an_effect_may_have_any_dtype(panel, key):
    fit = panel.with_columns(firm=key).fwl.ols("y", X, absorb=["firm", "year"])
    expected = panel.fwl.ols("y", X, absorb=["firm", "year"])
    truth.assert_same_table(fit.tidy(), expected.tidy())
    truth.assert_same_table(fit.glance(), expected.glance())


def test_many_columns_are_absorbed_at_once(panel):
    x = [(pl.col("x1") * k).sin().alias(f"wave{k}") for k in range(1, 12)]
    absorbed = dummies(panel, "firm"), dummies(panel, "year")
    expected = truth.Regression(panel["y"], truth.numbers(panel, *x), *absorbed)
    assert_close(panel.fwl.ols("y", x, absorb=["firm", "year"]).tidy()["estimate"], expected.estimates)
