"""Rows that a transform was not fitted on get a result wherever the fitted rows determine it."""

import numpy as np
import polars as pl
import pytest

import polars_fwl as fwl
from tests.support.truth import assert_close, evaluate

IS_KNOWN = pl.int_range(pl.len()) % 5 > 0
MODELS = {
    "columns": {"x": ["x1", "x2"]},
    "an effect": {"x": ["x1"], "absorb": "firm"},
    "two effects": {"x": ["x1"], "absorb": ["firm", "year"]},
    "trends": {"x": [fwl.trend("t", 2, per="sector")]},
    "slopes": {"x": ["sector", fwl.interact("sector", "x1")]},
    "weights and groups": {"x": ["x1"], "weights": "w", "group_by": "region"},
}


@pytest.mark.parametrize("name", MODELS)
def test_project_forecasts_an_unknown_outcome(panel, name):
    options = dict(MODELS[name])
    x = options.pop("x")
    fit = panel.filter(IS_KNOWN).fwl.ols("y", x, drop_singletons=False, **options)
    expected = evaluate(panel, fit.predict())
    assert not expected.has_nulls()
    for missing in (None, np.nan):
        frame = panel.with_columns(pl.when(IS_KNOWN).then(pl.col("y", "w")).otherwise(missing))
        assert_close(evaluate(frame, fwl.project("y", *x, **options)), expected)


def test_project_forecasts_nothing_that_the_known_rows_leave_open():
    frame = pl.DataFrame(
        {
            "y": [1.0, 2.0, 5.0, 7.0, None, None, None, None],
            "x": [1.0, 2.0, 1.0, 3.0, 4.0, None, 1.0, 1.0],
            "level": ["a", "a", "b", "b", "a", "a", "new", "b"],
            "holiday": [0, 0, 0, 0, 0, 0, 0, 1],
        }
    )
    forecasts = evaluate(frame, fwl.project("y", "x", "holiday", absorb="level"))
    assert_close(forecasts, [1, 2, 5, 7, 4, None, None, None])


@pytest.mark.parametrize(
    "x",
    [
        ["x1", fwl.interact("sector", "x1")],
        [fwl.interact("sector", "x1")],
        [fwl.factor("sector", ref=["farm", "mine"])],
    ],
    ids=["beside its margin", "alone", "pooled references"],
)
def test_an_unseen_level_does_not_pass_for_the_reference(panel, x):
    frame = panel.with_columns(sector=pl.when(IS_KNOWN).then("sector").otherwise(pl.lit("new")))
    fit = frame.filter(IS_KNOWN).fwl.ols("y", x)
    residuals = evaluate(frame, fit.residuals())
    assert residuals.is_not_null().to_list() == evaluate(frame, IS_KNOWN).to_list()

    is_old = pl.col("sector") != "new"
    assert_close(evaluate(frame, fwl.residualize("y", *x, fit_on=is_old)), residuals)
    with fwl.Config(memory_budget=0):
        assert_close(frame.lazy().fwl.residualize("y", x, fit_on=is_old).collect()["y"], residuals)
    unknown = frame.with_columns(y=pl.when(is_old).then("y"))
    assert_close(evaluate(unknown, fwl.project("y", *x)), evaluate(frame, fit.predict()))
