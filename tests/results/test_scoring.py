"""Scoring rows: without the outcome, with intervals, with the parts of absorbed terms, and `in_sample`."""

import numpy as np
import polars as pl
import pytest
import statsmodels.api as sm
from polars.testing import assert_frame_equal
from scipy import stats

import polars_fwl as fwl
from tests.support.truth import assert_close, glance

c = pl.col
X = ["x1", "x2"]
INTERVAL = ["fitted_error", "fitted_low", "fitted_high"]


def test_rows_without_the_outcome_get_a_forecast_and_no_residual(panel):
    fit = panel.fwl.ols(["y", c("z").abs()], X, absorb="firm")
    scored, whole = fit.augment(panel.drop("z")), fit.augment(panel).drop("z")
    assert_frame_equal(scored, whole.with_columns(pl.lit(None, pl.Float64).alias("z.abs()_residual")))


@pytest.mark.parametrize("kind", ["confidence", "prediction"])
@pytest.mark.parametrize("weights", [None, "w"])
@pytest.mark.parametrize(
    ("options", "theirs"),
    [
        ({"x": [*X, "sector"]}, {}),
        ({"x": [*X, "sector"], "vcov": "HC1"}, {"cov_type": "HC1"}),
        ({"x": [*X, "sector"], "cluster": "firm"}, {"cov_type": "cluster"}),
        ({"x": X, "absorb": "sector"}, {}),
    ],
    ids=["iid", "HC1", "cluster", "absorbed"],
)
def test_intervals_agree_with_statsmodels(panel, options, theirs, weights, kind):
    design = np.column_stack([panel.select(X), panel["sector"].to_dummies()]).astype(float)
    w = panel["w"].to_numpy() if weights else np.ones(panel.height)
    if "cluster" in options:
        theirs = theirs | {"cov_kwds": {"groups": panel["firm"].rank("dense").to_numpy()}}
    model = sm.WLS(panel["y"].to_numpy(), design, w).fit(use_t=True, **theirs)
    expected = model.get_prediction(design, weights=w)
    spread = expected.se_mean if kind == "confidence" else expected.se_obs
    margin = spread * stats.t.ppf(0.95, getattr(model, "df_resid_inference", model.df_resid))
    fit = panel.fwl.ols("y", weights=weights, conf_level=0.9, **options)
    scored = fit.augment(panel.drop("y"), interval=kind)
    mean = expected.predicted_mean
    assert_close(scored[INTERVAL], np.column_stack([expected.se_mean, mean - margin, mean + margin]))


def test_an_absorbed_trend_has_the_interval_of_the_same_trend_in_x(panel):
    trend, later = fwl.trend("t", 2, per="sector"), panel.with_columns(c("t") + 100)
    fits = panel.fwl.ols("y", X, absorb=trend), panel.fwl.ols("y", [*X, trend])
    assert_close(*(fit.augment(later, interval="prediction")[INTERVAL] for fit in fits))


@pytest.mark.parametrize(
    "vcov", ["HC3", fwl.Cluster("firm", kind="CR2"), fwl.Cluster("firm", kind="CR3")], ids=str
)
def test_a_confidence_interval_is_that_of_the_rows_contrast(panel, vcov):
    fit = panel.fwl.ols(["y", "z"], X, group_by="region", vcov=vcov)
    rows = pl.DataFrame({"region": ["west", "east"], "x1": 2.0, "x2": -1.0})
    scored = fit.augment(rows, interval="confidence").sort("region")
    expected = fit.contrast("(Intercept) + 2 * x1 - x2").filter(outcome="z")
    assert_close(scored[[f"z_{name}" for name in INTERVAL]], expected["std_error", "conf_low", "conf_high"])


def test_frequency_weights_give_the_intervals_of_repeated_rows(panel):
    repeated = panel[np.repeat(np.arange(panel.height), panel["copies"])]
    fits = panel.fwl.ols("y", X, weights="copies", weights_type="frequency"), repeated.fwl.ols("y", X)
    assert_close(*(fit.augment(panel[X], interval="prediction")[INTERVAL] for fit in fits))


def test_an_interval_is_null_where_the_prediction_or_its_error_is(panel):
    frame = panel.with_columns(spike=c("t") == 5)
    fit = frame.fwl.ols("y", ["x1", "spike", "sector"], vcov="HC1")
    rows = pl.DataFrame(
        {
            "x1": [1, None, 1, 1],
            "spike": [False, False, False, True],
            "sector": ["mine", "mine", "new", "mine"],
        }
    )
    scored = fit.augment(rows, interval="confidence")
    assert scored["fitted"].is_null().to_list() == [False, True, True, False]
    assert scored["fitted_high"].is_null().to_list() == [False, True, True, True]


@pytest.mark.parametrize(
    ("options", "additions", "message"),
    [
        ({"absorb": ["firm", "year"]}, {"interval": "confidence"}, "at most one absorbed term.*fwl.factor"),
        ({"absorb": "firm", "vcov": "HC1"}, {"interval": "confidence"}, "needs iid errors"),
        ({"vcov": fwl.WildBootstrap("firm")}, {"interval": "confidence"}, "wild bootstrap"),
        ({"weights": "w"}, {"interval": "prediction"}, "lacks the column 'w'.*weight"),
        ({}, {"interval": True}, "interval cannot be True"),
        ({}, {"effects": True}, "has none"),
        ({}, {"diagnostics": True}, "lacks the column 'y'"),
    ],
)
def test_what_cannot_be_added_is_refused_before_any_row_is_read(panel, options, additions, message):
    with pytest.raises(fwl.ArgumentError, match=message):
        panel.lazy().fwl.ols("y", X, **options).augment(panel.drop("y", "w"), **additions)


@pytest.mark.parametrize("group_by", [None, "region"])
@pytest.mark.parametrize(
    "absorb",
    [
        ["firm"],
        ["year", "firm"],
        ["firm", "year", fwl.trend("t", 2, per="firm")],
        ["sector", fwl.trend("t", per="sector"), fwl.fourier("t", 7, 1, per="sector"), fwl.trend("z")],
    ],
    ids=["one", "two", "unit trends", "several of one key"],
)
def test_the_parts_of_a_prediction_are_those_of_the_effects_table(panel, absorb, group_by):
    frame = panel.with_columns(c("y") + 50, region=c("region") if group_by else pl.lit("east"))
    fit = frame.fwl.ols("y", X, absorb=absorb, group_by=group_by, weights="w")
    scored = fit.augment(frame.drop("y"), effects=True).filter(region="east")
    tidy, effects = fit.tidy(), fit.effects()
    if group_by:
        tidy, effects = tidy.filter(region="east"), effects.filter(region="east")
    parts = scored.select(pl.selectors.starts_with("effect_"))
    assert parts.columns == [f"effect_{name}" for name in effects["effect"].unique(maintain_order=True)]
    assert_close(
        parts.sum_horizontal() + scored[X].to_numpy() @ tidy["estimate"].to_numpy(), scored["fitted"]
    )
    for key in (term for term in absorb if isinstance(term, str)):
        by_level = dict(effects.filter(effect=key)["level", "estimate"].rows())
        assert_close(scored[f"effect_{key}"], scored[key].cast(pl.String).replace_strict(by_level), 1e-7)


def test_a_lazy_fit_adds_the_same_columns(panel):
    additions = {"diagnostics": True, "interval": "prediction", "effects": True}
    eager = panel.fwl.ols(["y", "z"], X, absorb="firm").augment(panel, **additions)
    lazy = panel.lazy().fwl.ols(["y", "z"], X, absorb="firm").augment(panel, **additions)
    assert_frame_equal(lazy.collect(), eager)
    assert eager.columns[panel.width :][:9:2] == [
        f"y_{name}" for name in ("fitted", "leverage", "cooks_distance", "fitted_low", "effect_firm")
    ]


@pytest.mark.parametrize("seed", range(4))
def test_in_sample_marks_exactly_the_rows_that_were_used(seed):
    rng = np.random.default_rng(seed)
    columns = {name: rng.normal(size=400) for name in ("y", "other", "x")} | {"w": rng.integers(0, 9, 400)}
    sizes = {"firm": 90, "year": 40, "state": 12, "half": 2}
    frame = pl.DataFrame(columns | {name: rng.integers(0, size, 400) for name, size in sizes.items()})
    frame = frame.with_columns(
        pl.when(pl.Series(rng.random(400) > 0.03)).then(name).alias(name)
        for name in ("y", "x", "firm", "state")
    )
    options = {"absorb": ["firm", "year"], "weights": "w", "cluster": "state"}
    fit = frame.fwl.ols(["y", "other"], "x", **options)
    marks = frame.select(fit.in_sample())
    assert marks.columns == ["y_in_sample", "other_in_sample"]
    assert list(marks.sum().row(0)) == fit.glance()["n_obs"].to_list()
    assert fit.glance()["n_singletons"].min() > 0
    again = frame.filter(marks["y_in_sample"]).fwl.ols("y", "x", **options)
    assert (glance(again)["n_missing"], glance(again)["n_singletons"]) == (0, 0)
    assert_close(again.tidy()["estimate"], fit.tidy()["estimate"][:1])
