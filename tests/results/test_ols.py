"""The tables of a fit: their numbers, their shape, and what they say of degenerate data."""

import pickle
import tracemalloc

import numpy as np
import polars as pl
import polars.selectors as cs
import pyarrow as pa
import pytest
import statsmodels.api as sm

import polars_fwl as fwl
from tests.support import truth
from tests.support.marks import may_warn
from tests.support.truth import assert_close, assert_same_fit, evaluate, glance

X = ["x1", "x2"]


@pytest.mark.parametrize("weights", [None, "w"])
@pytest.mark.parametrize(
    ("x", "intercept", "design"),
    [
        (X, True, lambda d: truth.with_constant(d, *X)),
        (X, False, lambda d: truth.numbers(d, *X)),
        (["x1", pl.lit(3)], False, lambda d: truth.numbers(d, "x1", 3)),
        (
            ["x1", "region"],
            False,
            lambda d: truth.numbers(d, "x1", *(pl.col("region").eq(r).alias(r) for r in ("east", "west"))),
        ),
    ],
    ids=["intercept", "none", "own constant", "full dummies"],
)
@pytest.mark.parametrize("vcov", ["iid", "HC1"])
def test_every_number_agrees_with_statsmodels(panel, x, intercept, design, weights, vcov):
    fit = panel.fwl.ols("y", x, intercept=intercept, weights=weights, conf_level=0.9, vcov=vcov)
    model = sm.WLS(panel["y"].to_numpy(), design(panel), panel[weights].to_numpy() if weights else 1.0)
    plain, other = model.fit(), model.fit(cov_type="nonrobust" if vcov == "iid" else vcov, use_t=True)
    tidy = fit.tidy().select("estimate", "std_error", "statistic", "p_value", "conf_low", "conf_high")
    expected = np.column_stack([other.params, other.bse, other.tvalues, other.pvalues, other.conf_int(0.1)])
    np.testing.assert_allclose(tidy, expected, rtol=1e-8)
    assert_close(truth.covariance(fit), other.cov_params())

    expected = {
        "n_obs": plain.nobs,
        "df_model": plain.df_model,
        "df_resid": plain.df_resid,
        "r_squared": plain.rsquared,
        "r_squared_adj": plain.rsquared_adj,
        "r_squared_uncentered": 1 - plain.ssr / plain.uncentered_tss,
        "sigma": plain.scale**0.5,
        "rss": plain.ssr,
        "log_likelihood": plain.llf,
        "aic": plain.aic,
        "bic": plain.bic,
    } | ({"f_statistic": plain.fvalue, "f_p_value": plain.f_pvalue} if vcov == "iid" else {})
    assert {name: glance(fit)[name] for name in expected} == pytest.approx(expected, rel=1e-8, abs=0)


def test_an_intercept_alone_is_the_mean_and_its_error(panel):
    fit = panel.fwl.ols("y")
    assert_close(fit.tidy()["estimate", "std_error"].row(0), [panel["y"].mean(), panel["y"].std() / 240**0.5])
    assert (glance(fit)["df_model"], glance(fit)["f_statistic"]) == (0, None)
    assert glance(fit)["r_squared"] == pytest.approx(0, abs=1e-14)


class TestInputs:
    def test_a_selector_leaves_out_outcomes_weights_and_keys(self, panel):
        options = {"weights": "w", "absorb": "firm", "cluster": "year", "group_by": "copies"}
        assert panel.fwl.ols(["y", "z"], cs.numeric(), **options).tidy()["term"][:4].to_list() == [
            *X,
            "t",
            "x1",
        ]

    def test_a_computed_term_never_takes_the_bare_name(self, panel):
        x = ["x1", pl.col("x1") ** 2, pl.col("x1").sin().alias("wave"), pl.col("x2", "w").abs().sqrt()]
        terms = panel.fwl.ols("y", x).tidy()["term"].to_list()
        assert (terms[:2], terms[3], len(set(terms))) == (["(Intercept)", "x1"], "wave", 6)
        assert not {"x2", "w"} & set(terms)

    @pytest.mark.parametrize("name", ["a ~ b", "^x.*$", "*", "log(x2)", "two words", ""])
    def test_a_string_is_a_name_and_not_code(self, panel, name):
        expected = panel.fwl.ols("y", "x1").tidy()["estimate"]
        assert_close(panel.rename({"y": name}).fwl.ols(name, "x1").tidy()["estimate"], expected)
        assert_close(panel.rename({"x1": name}).fwl.ols("y", name).tidy()["estimate"], expected)

    def test_a_lag_is_taken_within_groups_before_rows_are_dropped(self, panel):
        frame, lag = panel.with_columns(truth.blank("y", range(20, 40))), pl.col("x1").shift().alias("lag")
        prepared = frame.with_columns(lag.over("region"))
        assert_same_fit(
            frame.fwl.ols("y", lag, group_by="region"), prepared.fwl.ols("y", "lag", group_by="region")
        )

    def test_an_arrow_table_gives_the_same_fit(self, panel):
        table = pa.table(panel.to_dict(as_series=False))
        assert_same_fit(fwl.ols(table, "y", [*X, "sector"]), panel.fwl.ols("y", [*X, "sector"]))

    def test_groups_come_sorted_with_null_as_one_of_them(self, panel):
        frame = panel.with_columns(truth.blank("sector", range(30)))
        tidy = frame.fwl.ols(["z", "y"], ["x2", "x1"], group_by="sector").tidy()
        assert tidy["sector"].unique(maintain_order=True).to_list() == [None, "farm", "mine", "shop"]
        assert tidy["outcome", "term"][:4].rows() == [
            ("z", "(Intercept)"),
            ("z", "x2"),
            ("z", "x1"),
            ("y", "(Intercept)"),
        ]
        truth.assert_same_table(tidy[:3].drop("sector"), panel[:30].fwl.ols("z", ["x2", "x1"]).tidy())


class TestMissingRows:
    @pytest.mark.parametrize("value", [None, np.nan, np.inf, -np.inf])
    @pytest.mark.parametrize("column", ["y", "x1", "w", "firm", "t", "year", "copies"])
    @may_warn("infinite")
    def test_a_gap_in_any_input_drops_the_row(self, panel, column, value):
        frame = panel.cast({column: pl.Float64})
        options = {"absorb": ["firm", fwl.trend("t", 2)], "weights": "w", "cluster": "year"}
        fit, expected = (
            rows.fwl.ols("y", ["x1", fwl.factor("copies")], **options)
            for rows in (frame.with_columns(truth.blank(column, [0, 1], value)), frame[2:])
        )
        truth.assert_same_table(fit.tidy(), expected.tidy())
        assert (glance(fit)["n_obs"], glance(fit)["n_missing"]) == (238, 2)

    def test_a_row_of_weight_zero_is_not_an_observation(self, panel):
        frame = panel.with_columns(truth.blank("w", range(9), 0.0), truth.blank("x1", range(9), 1e30))
        assert_same_fit(frame.fwl.ols("y", X, weights="w"), panel[9:].fwl.ols("y", X, weights="w"))


class TestDegenerateFits:
    @pytest.fixture
    def groups(self, panel):
        parts = {
            "a_fine": panel[:50],
            "b_constant_x": panel[50:100].with_columns(x1=0.1),
            "c_exact": panel[100:103],
            "d_one_row": panel[103:104],
            "e_all_missing": panel[104:110].with_columns(y=pl.lit(None, pl.Float64)),
            "f_one_cluster": panel.filter(firm=0),
            "g_constant_y": panel[110:150].with_columns(y=0.3),
        }
        return pl.concat(part.with_columns(key=pl.lit(key)) for key, part in parts.items())

    @may_warn("rank_deficient")
    def test_each_group_gets_its_most_serious_status(self, groups):
        assert groups.fwl.ols("y", X, group_by="key", cluster="firm").glance()["status"].to_list() == [
            "ok",
            "rank_deficient",
            "no_residual_df",
            "no_residual_df",
            "no_data",
            "too_few_clusters",
            "ok",
        ]

    @pytest.mark.parametrize(
        "absorb", [(), "region", ["region", fwl.trend("t")]], ids=["plain", "one", "two"]
    )
    @pytest.mark.parametrize(
        "vcov",
        ["iid", "HC1", "HC3", fwl.Cluster("firm", "year"), fwl.NeweyWest("t", 2)],
        ids=["iid", "HC1", "HC3", "cluster", "lags"],
    )
    @may_warn("rank_deficient", "repaired")
    def test_bad_groups_change_no_other_and_give_no_nan(self, groups, vcov, absorb):
        fit = groups.fwl.ols("y", X, group_by="key", vcov=vcov, absorb=absorb)
        alone = groups[:50].fwl.ols("y", X, group_by="key", vcov=vcov, absorb=absorb)
        for table in (fwl.Fit.tidy, fwl.Fit.glance, fwl.Fit.vcov, fwl.Fit.vif, lambda fit: fit.wald("x1")):
            truth.assert_same_table(table(fit).filter(key="a_fine"), table(alone))
            assert table(fit).height == 7 * table(alone).height
            assert all(
                column.is_finite().all() and not (column.abs() > 1e9).any()
                for column in table(fit).select(cs.float())
            )

    def test_there_is_one_warning_for_the_whole_call(self, groups):
        with pytest.warns(fwl.FwlWarning) as caught:
            fit = groups.with_columns(truth.blank("z", [0], np.inf)).fwl.ols(["y", "z"], X, group_by="key")
            fit.tidy(), fit.glance(), repr(fit)
        assert [warning.filename for warning in caught] == [__file__]
        assert "7 of 14" in str(caught[0].message)

    def test_a_sound_fit_does_not_warn(self, panel):
        assert glance(panel.with_columns(truth.blank("y", [0], np.nan)).fwl.ols("y", X))["status"] == "ok"

    def test_of_collinear_terms_the_later_goes(self, panel):
        frame = panel.with_columns(total=pl.col("x1") + pl.col("x2"), zero=0.0)
        with pytest.warns(fwl.FwlWarning, match="'x2' is collinear"):
            fit = frame.fwl.ols("y", ["total", "x1", "x2", "zero", "w"])
        assert fit.tidy()["status"].to_list() == ["ok", "ok", "ok", "collinear", "collinear", "ok"]
        truth.assert_same_table(
            fit.tidy().filter(status="ok"), frame.fwl.ols("y", ["total", "x1", "w"]).tidy()
        )
        assert fit.tidy().select(cs.float()).row(3) == (None,) * 8

    @may_warn("no_residual_df")
    def test_an_exact_fit_has_estimates_but_no_errors(self):
        tidy = pl.DataFrame({"x": [1, 3], "y": [1, 5]}).fwl.ols("y", "x").tidy()
        assert tidy["estimate", "std_error"].rows() == [(-1, None), (2, None)]

    def test_a_constant_outcome_has_no_r_squared(self, panel):
        assert glance(panel.with_columns(y=0.1).fwl.ols("y", X))["r_squared"] is None

    @may_warn("rank_deficient", "no_data")
    def test_columns_and_dtypes_never_depend_on_the_data(self, panel, groups):
        frames = [groups, groups.clear(), groups.filter(key="e_all_missing")]
        fits = [frame.fwl.ols("y", [*X, "sector"], absorb="region", group_by="key") for frame in frames]
        for table in (fwl.Fit.tidy, fwl.Fit.glance, fwl.Fit.vcov, fwl.Fit.vif, fwl.Fit.effects):
            assert table(fits[0]).schema == table(fits[1]).schema == table(fits[2]).schema


class TestTheFitObject:
    def test_it_pickles(self, panel):
        fit = panel.fwl.ols("y", [pl.col("x1").exp(), "sector"], absorb=["firm", "year"], cluster="firm")
        copy = pickle.loads(pickle.dumps(fit))
        assert_same_fit(copy, fit)
        assert_close(evaluate(panel, copy.predict()), evaluate(panel, fit.predict()))

    @pytest.mark.parametrize("options", [{"vcov": "HC3"}, {"absorb": ["firm", "year"], "cluster": "firm"}])
    def test_it_holds_no_rows(self, panel, options):
        sizes = [len(pickle.dumps(d.fwl.ols("y", X, **options))) for d in (panel, pl.concat([panel] * 50))]
        assert sizes[1] < sizes[0] + 500

    def test_fitting_does_not_copy_the_design(self):
        frame = pl.DataFrame(np.random.default_rng(0).normal(size=(500_000, 10)))
        frame.head(99).fwl.ols("column_0", cs.all())  # Loads the kernels.
        tracemalloc.start()
        frame.fwl.ols("column_0", cs.all())
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        assert peak < frame.estimated_size() / 8

    def test_it_is_immutable(self, panel):
        fit = panel.fwl.ols("y", X, absorb=["firm", "year"])
        before = fit.tidy(), fit.effects(), fit.vif()
        assert all(map(pl.DataFrame.equals, before, (fit.tidy(), fit.effects(), fit.vif()), strict=True))
        with pytest.raises(AttributeError):
            fit.outcomes = ("z",)

    def test_it_prints_a_summary(self):
        frame = pl.DataFrame({"x": [1, 2, 3, 4, 5], "y": [1, 3, 2, 4, None]})
        lines = repr(frame.fwl.ols("y", "x")).splitlines()
        assert lines[:2] == ["OLS of y", "4 observations, 1 missing; errors: iid"]
        assert "R² 0.6400" in lines[2]
        assert lines[-1].split()[:3] == ["x", "0.8000", "0.4243"]

    def test_the_summary_of_many_fits_stays_short(self, panel):
        text = repr(panel.fwl.ols("y", X, group_by="firm", absorb="region"))
        assert "firm = 0" in text and "Absorbed: region" in text and "12 fits in all" in text
        assert len(text.splitlines()) < 40
