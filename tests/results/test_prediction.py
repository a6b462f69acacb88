"""`predict`, `residuals` and `augment`, and what they must leave null."""

from datetime import date

import numpy as np
import polars as pl
import pytest

import polars_fwl as fwl
from tests.support import truth
from tests.support.marks import may_warn
from tests.support.truth import assert_close, dummies, evaluate

X, DIAGNOSTICS = ["x1", "x2"], ["leverage", "std_residual", "cooks_distance"]
MODELS = {
    "plain": ([], [], lambda d: []),
    "factor": (["sector"], [], lambda d: [dummies(d, "sector")]),
    "dated trend": ([fwl.trend("day", 2)], [], lambda d: [truth.polynomial(d, "t", 2)]),
    "one effect": ([], ["firm"], lambda d: [dummies(d, "firm")]),
    "unit trends": ([], [fwl.trend("day", per="firm")], lambda d: [truth.polynomial(d, "t", 1, "firm")]),
    "joint": (
        ["sector"],
        ["firm", "year", fwl.trend("t", 2)],
        lambda d: [*(dummies(d, key) for key in ("sector", "firm", "year")), truth.polynomial(d, "t", 2)],
    ),
}
any_model = pytest.mark.parametrize(("x", "absorb", "columns"), MODELS.values(), ids=MODELS)


@pytest.fixture
def frame(panel):
    return panel.with_columns(day=date(2020, 1, 1) + pl.duration(days="t"))


@any_model
def test_new_rows_get_the_prediction_of_the_dummy_regression(frame, x, absorb, columns):
    train = pl.col("t").is_between(30, 160)
    options = {"absorb": absorb, "weights": "w", "group_by": "region", "drop_singletons": False}
    fit = frame.filter(train).fwl.ols("y", X + x, **options)
    for rows in frame.partition_by("region"):
        design = np.hstack([truth.with_constant(rows, *X), *columns(rows)])
        expected = truth.predictions(rows["y"], design, evaluate(rows, train), rows["w"])
        assert_close(evaluate(rows.drop("y", "w"), fit.predict()), expected, 1e-7)
        assert_close(evaluate(rows.drop("w"), fit.residuals()), rows["y"] - expected, 1e-7)


@any_model
@pytest.mark.parametrize("lazy", [False, True])
def test_diagnostics_are_those_of_the_dummy_regression(frame, x, absorb, columns, lazy):
    fit = frame.fwl.ols("y", X + x, absorb=absorb, weights="w", group_by="region", vcov="HC1")
    augmented = fit.augment(frame.lazy() if lazy else frame, diagnostics=True).lazy().collect()
    assert augmented.columns == [*frame.columns, "fitted", "residual", *DIAGNOSTICS]
    for rows in augmented.partition_by("region"):
        alone = truth.Regression(
            rows["y"], truth.numbers(rows, *X), dummies(rows), *columns(rows), weights=rows["w"]
        )
        standard = alone.residuals * np.sqrt(
            alone.weights * alone.df_resid / (alone.rss * (1 - alone.leverage))
        )
        assert_close(rows["leverage"], alone.leverage)
        assert_close(rows["std_residual"], standard)
        assert_close(
            rows["cooks_distance"], standard**2 * alone.leverage / (alone.rank * (1 - alone.leverage))
        )


@pytest.mark.parametrize("absorb", [[], ["firm"], ["firm", "year"]], ids=len)
class TestDiagnostics:
    def test_with_frequency_weights_they_describe_one_copy(self, panel, absorb):
        repeated = panel[np.repeat(np.arange(240), panel["copies"])]
        fit = panel.fwl.ols("y", X, absorb=absorb, weights="copies", weights_type="frequency")
        expected = repeated.fwl.ols("y", X, absorb=absorb).augment(repeated, diagnostics=True)
        truth.assert_same_table(
            fit.augment(panel, diagnostics=True), expected.unique("t", maintain_order=True)
        )

    def test_rows_outside_the_sample_have_none(self, panel, absorb):
        frame = panel.with_columns(truth.blank("y", [0]), truth.blank("w", [1], 0.0), truth.blank("x1", [2]))
        frame = frame.with_columns(truth.blank("firm", [3], 99))
        outside = 4 if absorb else 3
        full, rest = (
            d.fwl.ols("y", X, absorb=absorb, weights="w").augment(d, diagnostics=True)
            for d in (frame, frame[outside:])
        )
        assert full[DIAGNOSTICS].head(outside).null_count().row(0) == (outside,) * 3
        assert full["fitted"].head(3).is_null().to_list() == [False, False, True]
        truth.assert_same_table(full[outside:], rest)

    def test_a_row_of_leverage_one_has_no_standardised_residual(self, panel, absorb):
        fit = panel.fwl.ols("y", [*X, pl.col("t") == 5], absorb=absorb)
        assert_close(fit.augment(panel, diagnostics=True).filter(t=5)[DIAGNOSTICS].row(0), [1, None, None])

    def test_several_outcomes_get_prefixes(self, panel, absorb):
        frame = panel.with_columns(truth.blank("z", range(9)))
        together = frame.fwl.ols(["y", "z"], X, absorb=absorb).augment(frame, diagnostics=True)
        for y in "yz":
            alone = frame.fwl.ols(y, X, absorb=absorb).augment(frame, diagnostics=True)
            for name in ["fitted", "residual", *DIAGNOSTICS]:
                assert_close(together[f"{y}_{name}"], alone[name])


def test_leverage_under_several_terms_needs_the_fitted_rows(panel):
    with pytest.raises(fwl.DataError, match="rows that were fitted"):
        panel.fwl.ols("y", X, absorb=["firm", "year"]).augment(panel[:100], diagnostics=True)


class TestWhatIsNotIdentified:
    @pytest.mark.parametrize("role", ["x", "absorb", "group_by"])
    @pytest.mark.parametrize("dtype", [pl.String, pl.Categorical])
    def test_an_unseen_or_null_level(self, panel, role, dtype):
        fit = panel.cast({"sector": dtype}).fwl.ols("y", **{role: "sector"})
        new = pl.DataFrame({"sector": ["shop", "bank", None]}).cast(dtype)
        assert_close(evaluate(new, fit.predict()), [panel.filter(sector="shop")["y"].mean(), None, None])

    @pytest.mark.parametrize("role", ["x", "absorb"])
    @may_warn("rank_deficient")
    def test_a_level_that_only_another_group_has(self, panel, role):
        fit = panel.filter((pl.col("region") == "east") | (pl.col("sector") != "farm")).fwl.ols(
            "y", **{role: "sector"}, group_by="region"
        )
        new = pl.DataFrame({"region": ["east", "west"], "sector": "farm"})
        assert evaluate(new, fit.predict()).is_null().to_list() == [False, True]

    @may_warn("no_residual_df")
    def test_levels_from_unconnected_components(self):
        frame = pl.DataFrame({"a": [0, 0, 1, 2], "b": [0, 1, 0, 2], "y": [1, 3, 10, 50]})
        fit = frame.fwl.ols("y", absorb=["a", "b"], drop_singletons=False)
        assert_close(evaluate(pl.DataFrame({"a": [1, 1, 2], "b": [1, 2, 2]}), fit.predict()), [12, None, 50])

    @may_warn("rank_deficient")
    def test_a_row_that_breaks_a_collinearity_of_the_sample(self):
        fit = pl.DataFrame({"a": [1, 2, 3], "b": [2, 4, 6], "y": [3, 5, 7]}).fwl.ols("y", ["a", "b"])
        assert_close(evaluate(pl.DataFrame({"a": [9, 9], "b": [18, 17]}), fit.predict()), [19, None])

    @may_warn("rank_deficient")
    def test_a_new_value_of_an_absorbed_regressor(self, panel):
        frame = panel.with_columns(size=pl.col("firm").sqrt())
        fit = frame.fwl.ols("y", ["x1", "size"], absorb=["firm", "year"])
        assert evaluate(frame, fit.predict()).null_count() == 0
        assert evaluate(frame.with_columns(pl.col("size") + 0.01), fit.predict()).null_count() == 240

    def test_an_input_that_is_not_finite(self, panel):
        new = pl.DataFrame({"x1": [None, np.nan, np.inf]})
        assert evaluate(new, panel.fwl.ols("y", "x1").predict()).null_count() == 3


def test_keys_match_by_value_across_dtypes(panel):
    fit = panel.cast({"sector": pl.Categorical}).fwl.ols("y", "t", absorb=["firm", "sector"])
    other = panel.cast({"firm": pl.UInt8, "t": pl.Float32, "sector": pl.Enum(["shop", "mine", "farm"])})
    assert_close(evaluate(other, fit.predict()), evaluate(panel, fit.predict()))


def test_a_fractional_key_is_not_rounded_to_a_level(panel):
    fit = panel.fwl.ols("y", absorb="firm")
    assert evaluate(pl.DataFrame({"firm": [1.5]}), fit.predict()).to_list() == [None]


@pytest.mark.parametrize("role", ["x", "absorb"])
@pytest.mark.parametrize("fitted_as", [pl.Date, pl.Datetime("us")], ids=["date", "microseconds"])
def test_a_time_may_come_in_another_dtype(frame, role, fitted_as):
    terms = [fwl.trend("day"), fwl.fourier("day", "1y", 1), fwl.season("day", "day_of_week")]
    old, new = frame.cast({"day": fitted_as}), frame.cast({"day": pl.Datetime("ns")})
    predict = old.fwl.ols("y", **{role: terms}).predict()
    assert_close(evaluate(new, predict), evaluate(old, predict))


def test_waves_fitted_on_whole_times_pass_between_them(panel):
    fit = panel.with_columns(y=(pl.col("t") * np.pi / 6).sin()).fwl.ols("y", fwl.fourier("t", 12, 1))
    assert_close(evaluate(pl.DataFrame({"t": [1.5]}), fit.predict()), [np.sin(np.pi / 4)])


def test_an_intercept_alone_is_predicted_for_every_row(panel):
    assert_close(evaluate(panel, panel.fwl.ols("y").predict()), [panel["y"].mean()] * 240)


def test_several_outcomes_give_several_columns(panel):
    fit = panel.fwl.ols(["y", "z"], X)
    expected = panel.select(fwl.residualize(y, *X).alias(f"{y}_residual") for y in "yz")
    truth.assert_same_table(panel.select(fit.residuals()), expected)
    assert panel[X].select(fit.predict()).columns == ["y_fitted", "z_fitted"]


def test_a_lag_is_taken_within_groups_here_too(panel):
    lag = pl.col("x1").shift()
    fit = panel.fwl.ols("y", lag, group_by="firm")
    assert_close(evaluate(panel, fit.predict()), evaluate(panel, fwl.project("y", lag).over("firm")))


def test_fitted_rows_are_identified_beside_collinear_dummies():
    frame = pl.DataFrame({"y": [3, 7, 4, 8, 8, 2], "g": [2, 0, 0, 1, 0, 1], "t": [1, 0, 2, 0, 2, 1]})
    with pytest.warns(fwl.FwlWarning, match="rank_deficient"):
        fit = frame.fwl.ols("y", fwl.season("t", 3, per="g"))
    assert frame.select(fit.residuals()).to_series().to_list() == pytest.approx(
        [0, 0, -2, 0, 2, 0], abs=1e-12
    )
