"""Generated frames go through formulas, tables, plots and summaries, which must show the fit's numbers.

A call may be refused only for a fault that its model is known to have, and by name: see `generated_models`.
"""

import json
import operator
import re
import warnings
from functools import partial
from html import unescape

import altair as alt
import numpy as np
import polars as pl
import pytest

import polars_fwl as fwl
from polars_fwl.results.schemas import GLANCE
from tests.support import truth
from tests.support.generated_covariances import COVARIANCES, NOISE, iid
from tests.support.generated_fits import (
    NOT_OK,
    assert_true_fits,
    can_be_quoted,
    cross_sections,
    fitted,
    new_model,
    samples_of,
    slope_of,
)
from tests.support.generated_frames import NUMBERS, TEXTS, on_cases
from tests.support.generated_models import Fault, Model, Term
from tests.support.generated_sources import held, in_memory

COMPARISONS = {"==": operator.eq, "!=": operator.ne, "<": operator.lt, ">=": operator.ge}
NOTHING_TO_SHOW = Fault(
    fwl.FwlError, r"(There is no|No row has a) \w+ to (plot|show)|no vif_within", is_certain=False
)


def least_squares(case):
    """A model, and its result unless that was rightly refused."""
    choose_covariance = case.rng.choice(COVARIANCES)
    model = new_model(case, choose_covariance).with_columns_as_terms().with_a_built_term()
    outcomes, covariance = ["y", *case.some("y2", share=0.2)], choose_covariance(model)
    samples_of(model, outcomes, covariance)
    return model, fitted(
        model, case.rng.choice([in_memory, held]), fwl.ols, covariance, y=case.named(outcomes)
    )


def fama_macbeth(case):
    model, _, result = cross_sections(case, case.rng.choice([in_memory, held]))
    return model, result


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


def compared_with_one(model, compare):
    """How a formula writes the value 1 of `x2`, and the comparison with it."""
    series = model.case.columns["x2"]
    if series.dtype not in TEXTS:
        values = series.cast(pl.Float64).to_numpy()
        model.number("x2")
        return "1", np.where(np.isnan(values), np.nan, compare(values, 1))
    order = (
        series.dtype.categories.to_list() if series.dtype == pl.Enum else sorted(f"k{i}" for i in range(40))
    )
    return "'k1'", np.array([v and compare(order.index(v), order.index("k1")) for v in series], float)


@on_cases(20)
def test_a_formula_is_the_regression_on_the_columns_that_it_describes(case):
    is_computable = case.columns["x"].dtype in NUMBERS and case.columns["x2"].dtype in NUMBERS + TEXTS
    if not (is_computable and can_be_quoted(case, "y", "x", "x2", "effect")):
        return
    model, (sign, compare) = new_model(case), case.rng.choice(list(COMPARISONS.items()))
    value, dummy = compared_with_one(model, compare)
    model.x += [Term(None, model.number("x")[:, None] ** 2), Term(None, dummy[:, None])]
    model.absorb.append(model.effect("effect"))
    samples = samples_of(model, ["y"], iid(model))
    y, x, x2, effect = case.named(["y", "x", "x2", "effect"])
    formula = f"`{y}` ~ I(`{x}`^2) + I(`{x2}` {sign} {value}) | `{effect}`"
    print(formula)
    if fit := model.attempt(lambda: fwl.ols(case.frame, formula, **model.options()), warns=[NOT_OK]):
        assert_true_fits(model, iid(model), samples, fit.tidy(), fit.glance(), fit.tidy()["term"].first())


@pytest.mark.parametrize("estimator", [least_squares, fama_macbeth])
@on_cases(12)
def test_summaries_and_tables_show_the_numbers_of_tidy(case, estimator):
    model, result = estimator(case)
    if result is None:
        return
    if isinstance(result, fwl.Fit) or len(model.group_roles) == 1:  # Fama-MacBeth prints keys as a column.
        assert_no_nan_text(repr(result))
    faults = [NOTHING_TO_SHOW] if result.glance().is_empty() else []
    table = model.attempt(partial(fwl.table, result, statistics=[*GLANCE, "n_periods"]), *faults)
    if table is None:
        return
    for text in (table.to_text(), unescape(table.to_markdown()), table.to_latex()):
        assert_no_nan_text(text)
    assert_no_nan_text(re.sub(r"(?s)<style.*?</style>|<[^>]*>", " ", table.to_html()))
    tidy = result.tidy()
    rows, terms = table.to_frame().rows(), tidy["term"].unique(maintain_order=True).to_list()
    seen = dict.fromkeys(terms, 0)
    for term, estimate, error in tidy["term", "estimate", "std_error"].rows():
        seen[term] += 1
        if tidy.height == len(terms) * (len(rows[0]) - 1) and estimate is not None:
            top, bottom = (rows[2 * terms.index(term) + below][seen[term]] for below in (1, 2))
            assert abs(shown_number(top) - estimate) <= 0.05 * max(abs(estimate), error or 0)
            assert error is None or shown_number(bottom) == pytest.approx(error, rel=0.05, abs=0)
            case.was_judged = True


@pytest.mark.parametrize("estimator", [least_squares, fama_macbeth])
@on_cases(8)
def test_plots_draw_unless_there_is_nothing_to_show(case, estimator):
    model, result = estimator(case)
    if result is None or not model.is_tame:
        return
    plots = [(partial(fwl.plot.coefficients, result), result.tidy().height)]
    if isinstance(result, fwl.Fit):
        outcome, within = result.outcomes[-1], case.rng.random() < 0.5
        vifs = result.vif()["vif_within" if within else "vif"]
        is_fitted = case.frame.select(result.in_sample())[:, -1]
        plots.append((partial(fwl.plot.vif, result, within=within), vifs.count()))
        plots.append((partial(fwl.plot.residuals, result, case.frame, outcome=outcome), is_fitted.sum()))
    for plot, n_values in plots:
        if (chart := model.attempt(plot, *([] if n_values else [NOTHING_TO_SHOW]))) is not None:
            assert_draws(chart)
            case.was_judged = True


@on_cases(12)
def test_an_added_variable_plot_shows_what_the_other_terms_leave(case):
    model = Model(case, grouped=False)
    model.x += map(model.regressor, ["x", *case.some("x2")])
    model.absorb += map(model.effect, case.some("effect", "effect2"))
    if case.columns["x"].dtype not in NUMBERS:
        return
    ((y, rows),) = samples_of(model.with_a_built_term(share=0.3), ["y"], iid(model)).values()
    found = slope_of(model, y, rows, *(term.columns for term in model.x))
    if not (model.is_tame and found):
        return
    x, options = model.arguments()
    del options["group_by"]
    print(x, options)
    plot = partial(fwl.plot.added_variable, case.frame, case.names["y"], x, term=x[0], **options)
    if (chart := model.attempt(plot, warns=[NOT_OK])) is None:
        return
    assert_draws(chart)
    slope, _ = found
    for axis, values in (("x", slope.x[:, 0]), ("y", slope.y)):
        left = truth.residuals(values, *slope.others, weights=slope.weights)
        np.testing.assert_allclose(chart.layer[0].data[axis].sort(), np.sort(left), atol=NOISE**0.5)
    case.was_judged = True


@on_cases(8)
def test_fama_macbeth_warns_once_of_the_periods_that_are_not_ok(case):
    caught = []

    def recorded(model, call, **options):
        with warnings.catch_warnings(record=True, action="always") as warned:
            result = call(case.frame, **options)
        caught.extend(str(warning.message) for warning in warned)
        return result

    if (result := cross_sections(case, recorded)[-1]) is None:
        return
    statuses = result.glance()["status"]
    assert len(caught) <= 1
    counts = [text.split(" cross")[0] for text in caught if "not ok" in text]
    n_bad = (statuses != "ok").sum()
    assert len(counts) == (n_bad > 0)
    assert all(f"{n_bad} of {len(statuses)} " in text for text in counts)
    case.was_judged = n_bad > 0
