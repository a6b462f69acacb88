"""The frames of `test_fuzz` go through formulas, tables, plots and summaries.

The result is right, or a `FwlError`. Each case depends on its seed alone. Set FWL_FUZZ_CASES to run more.
"""

import json
import operator
import os
import re
import warnings
from functools import partial
from html import unescape

import altair as alt
import numpy as np
import polars as pl
import pytest
from polars.testing import assert_frame_equal

import polars_fwl as fwl
from polars_fwl.results.schemas import GLANCE
from tests.product.test_fuzz import TEXTS, Case, Refused, assert_no_nan, attempt, plain_names

pytestmark = pytest.mark.filterwarnings("ignore::polars_fwl.FwlWarning")

SEEDS = range(int(os.environ.get("FWL_FUZZ_CASES", "40")))
COMPARISONS = {"==": operator.eq, "!=": operator.ne, "<": operator.lt, ">=": operator.ge}


@pytest.fixture(params=SEEDS)
def case(request):
    case = Case(request.param)
    print(case)
    return case


def model_of(case):
    """The arguments that `ols` and `fama_macbeth` share."""
    y, x, absorb = (case.named(roles) for roles in (["y", *case.some("y2", share=0.2)], case.x, case.absorb))
    case.rng.choice([x, absorb, [], []]).append(case.term())
    model = {"y": y, "x": x, "absorb": absorb, **case.options()}
    print(model)
    return model


def results_of(case):
    """Those of `ols` and `fama_macbeth` that are not refused."""
    model, source = model_of(case), case.rng.choice([case.frame, case.frame.lazy()])
    calls = [
        lambda: source.fwl.ols(**model, vcov=case.covariance()),
        lambda: source.fwl.fama_macbeth(**model, time=case.names["effect2"]),
    ]
    results = [
        attempt(lambda call=call: call() if source is case.frame else call().collect()) for call in calls
    ]
    return [result for result in results if not isinstance(result, Refused)]


def assert_no_nan_text(text):
    """A group's key may be NaN or infinite, but no number may."""
    assert not re.search(r"(?i)(?<!= )(?<!= -)\b(nan|inf|none)\b", text), text


def assert_draws(chart):
    """Validating against Vega-Lite's schema is slow, and `test_plot` does it."""
    with alt.data_transformers.enable(consolidate_datasets=False):
        specification = chart.to_dict(validate=False)
    json.dumps(specification, allow_nan=False)
    assert_no_nan_text(json.dumps(specification.get("title", "")))


def shown_number(text):
    return float(text.strip("(*)").replace(",", ""))


def test_a_formula_gives_the_fit_of_the_list_form(case):
    y, x, x2, effect = case.named(["y", "x", "x2", "effect"])
    sign, compare = case.rng.choice(list(COMPARISONS.items()))
    number, other = (case.columns[role] for role in ("x", "x2"))
    if other.dtype in TEXTS:
        order = (
            other.dtype.categories.to_list() if other.dtype == pl.Enum else sorted(f"k{i}" for i in range(40))
        )
        value, dummy = "'k1'", [v and compare(order.index(v), order.index("k1")) for v in other]
    else:
        value, dummy = "1", None
    formula = f"`{y}` ~ I(`{x}`^2) + I(`{x2}` {sign} {value}) | `{effect}`"
    got = attempt(lambda: case.frame.fwl.ols(formula, **case.options()))
    if not case.has_usual_dtypes or "`" in (y, x, x2, effect):  # No formula can name a backtick.
        assert isinstance(got, Refused) or len(got.outcomes) == 1
        return
    frame = case.frame.with_columns(
        square=number.cast(pl.Float64) ** 2,
        dummy=pl.Series(dummy, dtype=pl.Boolean)
        if dummy is not None
        else compare(other.cast(pl.Float64).fill_nan(None), 1),
    )
    expected = attempt(lambda: frame.fwl.ols(y, ["square", "dummy"], absorb=effect, **case.options()))
    if isinstance(expected, Refused):
        assert got == expected
    else:
        assert_frame_equal(*(fit.tidy()["estimate", "std_error", "status"] for fit in (got, expected)))


def test_summaries_and_tables_show_the_numbers_of_tidy(case):
    for result in results_of(case):
        tidy = result.tidy()
        if isinstance(result, fwl.Fit) or not case.group:  # Fama-MacBeth prints keys as a column.
            assert_no_nan_text(repr(result))
        table = attempt(partial(fwl.table, result, statistics=[*GLANCE, "n_periods"]))
        if isinstance(table, Refused):
            assert result.glance().is_empty()
            continue
        for text in (table.to_text(), unescape(table.to_markdown()), table.to_latex()):
            assert_no_nan_text(text)
        assert_no_nan_text(re.sub(r"(?s)<style.*?</style>|<[^>]*>", " ", table.to_html()))
        rows, terms = table.to_frame().rows(), tidy["term"].unique(maintain_order=True).to_list()
        seen = dict.fromkeys(terms, 0)
        for term, estimate, error in tidy["term", "estimate", "std_error"].rows():
            seen[term] += 1
            if tidy.height == len(terms) * (len(rows[0]) - 1) and estimate is not None:
                top, bottom = (rows[2 * terms.index(term) + below][seen[term]] for below in (1, 2))
                assert abs(shown_number(top) - estimate) <= 0.05 * max(abs(estimate), error or 0)
                assert error is None or shown_number(bottom) == pytest.approx(error, rel=0.05, abs=0)


def test_plots_draw_unless_there_is_nothing_to_show(case):
    for result in results_of(case):
        plots = [(partial(fwl.plot.coefficients, result), result.tidy().height)]
        if isinstance(result, fwl.Fit):
            outcome, within = result.outcomes[-1], case.rng.random() < 0.5
            residuals = case.frame.select(result.residuals())[:, -1]
            plots += [
                (
                    partial(fwl.plot.vif, result, within=within),
                    result.vif()["vif_within" if within else "vif"].count(),
                ),
                (partial(fwl.plot.residuals, result, case.frame, outcome=outcome), residuals.count()),
            ]
        for plot, n_values in plots:
            if isinstance(chart := attempt(plot), Refused):
                assert not (n_values and case.is_tame)
            else:
                assert_draws(chart)


def test_an_added_variable_plot_has_the_spread_that_the_error_implies(case):
    y, term = case.named(["y", "x"])
    selector = pl.nth([0, 2, 3])  # y, x and x2
    x = [*case.rng.choice([[term], [selector]]), *[case.term()] * (case.rng.random() < 0.4)]
    options = {"absorb": case.named(case.absorb), "weights": case.options()["weights"]}
    print(x, options)
    chart = attempt(lambda: fwl.plot.added_variable(case.frame, y, x, term=term, **options))
    fit = attempt(lambda: case.frame.fwl.ols(y, x, **options))
    if isinstance(chart, Refused):
        if case.is_tame and case.has_usual_dtypes and len(x) == 1 and not isinstance(fit, Refused):
            assert fit.vif().filter(term=term)["status"].item() != "ok"
        return
    assert_draws(chart)
    points = chart.layer[0].data
    if case.is_tame:
        assert points.height == fit.glance()["n_obs"].item()
    estimate, error = fit.tidy().filter(term=term)["estimate", "std_error"].row(0)
    if case.is_tame and error and not case.weight:
        squares = points["x"].dot(points["x"])
        assert points["x"].dot(points["y"]) / squares == pytest.approx(estimate, abs=1e-7)
        assert fit.glance()["sigma"].item() / squares**0.5 == pytest.approx(error)


def test_fama_macbeth_averages_its_periods_and_warns_of_what_it_shows(case):
    with warnings.catch_warnings(record=True, action="always") as caught:
        result = attempt(lambda: case.frame.fwl.fama_macbeth(**model_of(case), time=case.names["effect2"]))
    if isinstance(result, Refused):
        return
    n_keys, statuses = len(case.group), result.glance()["status"]
    counted = [str(own.message) for own in caught if "not ok" in str(own.message)]
    assert len(caught) <= 1
    assert len(counted) == (statuses != "ok").any()
    assert all(text.startswith(f"{(statuses != 'ok').sum()} of {len(statuses)} ") for text in counted)
    assert_no_nan(result.tidy()[:, n_keys:])
    estimates = {}
    for row in plain_names(result.periods()).filter(result.periods()["used"]).rows():
        *keys, _, outcome, term, estimate = row[: n_keys + 4]
        estimates.setdefault(repr([*keys, outcome, term]), []).append(estimate)
    for *labels, estimate in (row[: n_keys + 3] for row in result.tidy().rows()):
        own = estimates.get(repr(labels))
        if case.is_tame:
            assert estimate == (own and pytest.approx(np.mean(own), rel=1e-9, abs=1e-9))
