"""Generated frames go through the transforms, rolling fits and lags, and are compared with refits.

A call may be refused only for a fault that its model is known to have, and by name: see `generated_models`.
"""

from functools import partial

import numpy as np
import polars as pl
import pytest

import polars_fwl as fwl
from tests.support import truth
from tests.support.generated_covariances import Slope
from tests.support.generated_frames import TEXTS, on_cases
from tests.support.generated_models import (
    Fault,
    Model,
    Term,
    assert_no_nan,
    assert_values,
    labels,
    lag,
    powers,
    rank,
)
from tests.support.generated_sources import FRAMES, held, in_memory

# The rows to fit on. Each gives the keywords, and which rows they choose: for all rows, or for each.


def all_rows(model):
    return {}, True


def some_rows(model):
    """Two of every three in each group."""
    chosen = np.zeros(model.length, bool)
    for group in model.groups().values():
        chosen[group] = np.arange(group.sum()) % 3 > 0
    return {"fit_on": pl.int_range(pl.len()).alias("position") % 3 > 0}, chosen


def earlier_rows(model):
    keywords, decays = windows_of(model, closed="left")
    return {"fit_on": fwl.Past(**keywords, min_samples=1)}, decays


def windows_of(model, closed):
    """The keywords of a window, and for each row the weight that age gives every other."""
    dtype, has_time = model.case.columns["time"].dtype, model.rng.random() < 0.7
    times = model.time() if has_time else np.arange(model.length)
    if has_time and "time" in model.case.extreme_roles:
        model.faults.append(Fault(fwl.DataError, "further apart than Int64", is_certain=False))
    unit = "i" if dtype.is_integer() else "d" if dtype in (pl.Date, pl.Datetime) else None
    window = model.rng.choice([None, 12, f"5{unit}" if has_time and unit else 8])
    half_life = model.rng.choice([None, None, 10, f"4{unit}" if has_time and unit else None])
    decays = np.zeros((model.length, model.length))
    for group in model.groups().values():
        rows = np.flatnonzero(group & np.isfinite(times))
        rows = rows[np.argsort(times[rows], kind="stable")]
        for position, row in enumerate(rows):
            ages = np.round(times[row] - times[rows], 9)
            is_inside = ages > 0 if closed == "left" else ages >= 0
            if closed == "right" and isinstance(window, int):
                is_inside[position + 1 :] = False  # Counting rows takes ties in the frame's order.
            if isinstance(window, str):
                is_inside &= ages <= 5 if closed == "left" else ages < 5
            inside = np.flatnonzero(is_inside)[-window if isinstance(window, int) else 0 :]
            if isinstance(half_life, str):
                halvings = ages[inside] / 4
            else:
                halvings = np.arange(len(inside))[::-1] / (half_life or np.inf)
            decays[row, rows[inside]] = 0.5**halvings
    time = model.case.names["time"] if has_time else None
    return {"time": time, "window": window, "half_life": half_life}, decays


every_choice_of_rows = pytest.mark.parametrize("choose_rows", [all_rows, some_rows, earlier_rows])

# Transforms. Each adds its terms to the model, and gives an expression and its true values.


def residualize(model, name, y, choose_rows):
    x, options = model.with_columns_as_terms().with_a_built_term().arguments()
    fit_on, chosen = choose_rows(model)
    return fwl.residualize(name, *x, **options, **fit_on), model.residuals(y, chosen)


def project(model, name, y, choose_rows):
    x, options = model.with_columns_as_terms().with_a_built_term().arguments()
    fit_on, chosen = choose_rows(model)
    return fwl.project(name, *x, **options, **fit_on), model.predictions(y, chosen)


def demean(model, name, y, choose_rows):
    model.absorb += map(model.effect, model.case.some("effect", "effect2"))
    effects, (fit_on, chosen) = [term.argument for term in model.absorb], choose_rows(model)
    keep_mean, expected = model.rng.random() < 0.5, model.residuals(y, chosen)
    for group in model.groups().values() if keep_mean else ():
        weights = np.where(model.sample(group, y), model.weights, 0) * np.broadcast_to(
            chosen, [model.length] * 2
        )
        with np.errstate(invalid="ignore"):
            expected[group] += (weights @ np.nan_to_num(y) / weights.sum(axis=1))[group]
    return fwl.demean(name, *effects, keep_mean=keep_mean, **model.options(), **fit_on), expected


def detrend(model, name, y, choose_rows):
    degree, has_time = model.rng.choice([1, 2]), model.rng.random() < 0.7
    fit_on, chosen = choose_rows(model)
    times = model.time() if has_time else np.zeros(model.length)
    if not has_time:  # The position in the group, which follows the time of a `Past` that has one.
        is_dated = getattr(fit_on.get("fit_on"), "time", None) is not None
        order = model.time() if is_dated else np.arange(model.length)
        for group in model.groups().values():
            times[group] = np.argsort(np.argsort(order[group], kind="stable"))
    model.absorb.append(Term(None, powers(times, degree)))
    expr = fwl.detrend(
        name, model.case.names["time"] if has_time else None, degree, **model.options(), **fit_on
    )
    return expr, model.residuals(y, chosen)


def deseasonalize(model, name, y, choose_rows):
    cycle, seasons = model.season()
    model.absorb += [Term(None, seasons), Term(None, powers(model.time(), 1))]
    expr = partial(fwl.deseasonalize, name, model.case.names["time"], cycle, **model.options())
    fit_on, chosen = choose_rows(model)
    if fit_on:
        return expr(trend=1, **fit_on), model.residuals(y, chosen)
    # The season alone is a row's dummies less their mean over the seasons seen, predicted as a further row.
    design, expected = np.hstack([term.columns for term in model.absorb]), np.full(model.length, np.nan)
    for group in model.groups().values():
        rows, train = group & model.is_complete(y, model.weights), model.sample(group, y)
        if train.any():
            seen = seasons[train].any(axis=0)
            contrasts = np.hstack([seasons[rows] - seen / seen.sum(), np.zeros((rows.sum(), 2))])
            stacked = np.vstack([design[train], contrasts])
            is_fitted = np.arange(len(stacked)) < train.sum()
            outcome, weights = (np.r_[values[train], values[rows]] for values in (y, model.weights))
            expected[rows] = y[rows] - truth.predictions(outcome, stacked, is_fitted, weights)[~is_fitted]
    return expr(keep_trend=True), expected


@every_choice_of_rows
@pytest.mark.parametrize("transform", [residualize, project, demean, detrend, deseasonalize])
@on_cases(15)
def test_an_expression_is_the_dummy_regression(case, transform, choose_rows):
    model = Model(case)
    expr, expected = transform(model, case.names["y"], model.number("y"), choose_rows)
    source = case.rng.choice([in_memory, held])
    print(*model.arguments())
    result = model.attempt(lambda: source(model, lambda frame: frame.select(expr)))
    if result is not None:
        assert result.columns == case.named(["y"])
        assert_values(model, result.to_series(), expected)


@every_choice_of_rows
@pytest.mark.parametrize("source", FRAMES)
@on_cases(5)
def test_a_frame_is_residualized_on_the_rows_that_all_outcomes_have(case, source, choose_rows):
    model = Model(case).with_columns_as_terms().with_a_built_term()
    y, y2 = model.number("y"), model.number("y2")
    (x, options), (fit_on, chosen) = model.arguments(), choose_rows(model)
    print(x, options, fit_on)
    call = partial(fwl.residualize_frame, columns=case.named(["y", "y2"]), x=x, **options, **fit_on)
    result = model.attempt(lambda: source(model, call))
    if result is not None:
        assert result.columns == case.frame.columns
        for position, shared in enumerate([y + 0 * y2, y2 + 0 * y]):
            assert_values(model, result.to_series(position), model.residuals(shared, chosen))


@pytest.mark.parametrize("closed", ["right", "left"])
@on_cases(25)
def test_a_rolling_fit_is_the_regression_on_each_window(case, closed):
    model, roles = Model(case), ["x", *case.some("x2", share=0.3)]
    if any(case.columns[role].dtype in TEXTS for role in roles):
        return
    model.x += map(model.regressor, roles)
    y, (window, decays) = model.number("y"), windows_of(model, closed)
    options = {"min_samples": 4, "closed": closed, **window, **model.options()}
    expr, source = (
        fwl.rolling_ols(case.names["y"], *case.named(roles), **options),
        case.rng.choice([in_memory, held]),
    )
    print(roles, options)
    result = model.attempt(lambda: source(model, lambda frame: frame.select(expr)))
    if result is None:
        return
    assert_no_nan(result)
    fields, samples = result.to_series().struct.unnest(), (decays > 0) & model.sample(True, y)
    fitted = np.where(samples.sum(axis=1) >= 4, model.predictions(y, decays), np.nan)
    assert_values(model, fields["fitted"], fitted)
    assert_values(model, fields["residual"], y - fitted + 0 * model.weights)
    if not model.is_tame:
        return
    assert fields["n_obs"].fill_null(0).to_list() == samples.sum(axis=1).tolist()
    design = model.design()
    for row in np.flatnonzero(samples.sum(axis=1) >= 4)[::7]:
        rows, found = samples[row], fields.row(row, named=True)
        others = np.hstack([model.constant, *(term.columns for term in model.x[1:])])[rows]
        if rank(others) < rank(design[rows]):
            slope = Slope(y[rows], model.x[0].columns[rows], others, (model.weights * decays[row])[rows])
            assert found["estimate"][case.names["x"]] == pytest.approx(slope.estimates[0], abs=1e-7)
            if not window["half_life"]:
                assert found["std_error"][case.names["x"]] == pytest.approx(
                    slope.iid().item() ** 0.5, abs=1e-7
                )


@on_cases(30)
def test_a_lag_is_the_value_of_the_earlier_row(case):
    if case.rng.random() < 0.9:
        case.drop_repeats("time", "effect")
    model, role = Model(case, weighted=False), case.rng.choice(["x", "effect2"])
    expr, positions = lag(model, role, case.rng.choice([1, 2, -1]))
    source = case.rng.choice([in_memory, held])
    result = model.attempt(lambda: source(model, lambda frame: frame.select(expr)))
    if result is not None:
        assert result.schema == {case.names[role]: case.columns[role].dtype}
        if model.is_tame:
            assert (
                labels(result.to_series()).tolist()
                == np.r_[labels(case.columns[role]), ["None"]][positions].tolist()
            )
            case.was_judged = bool((positions >= 0).any())
