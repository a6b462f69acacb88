"""Fit a generated model, and compare its tables with the dummy regression."""

import io
import pickle
from functools import partial

import numpy as np
import pytest

import polars_fwl as fwl
from tests.support import truth
from tests.support.generated_covariances import (
    Slope,
    assert_true_test,
    iid,
    newey_west,
)
from tests.support.generated_frames import TEXTS
from tests.support.generated_models import (
    MISSING_LABELS,
    Fault,
    Model,
    assert_no_nan,
    labels,
    rank,
)
from tests.support.generated_sources import (
    compressed,
    note_limits,
)

NOT_OK = "(The fit is|are not ok)"
NO_ROWS = "No row is usable"


def new_model(case, choose_covariance=iid):
    if choose_covariance is newey_west and case.rng.random() < 0.9:
        case.drop_repeats("time", "effect")
    return Model(case).with_weights_of_either_type()


def note_if_empty(model, samples):
    if not (model.group_roles or all(rows.any() for rows in samples)):
        model.faults.append(Fault(fwl.DataError, NO_ROWS, is_certain=model.is_tame))


def samples_of(model, outcomes, covariance, *more, drop_singletons=True, are_shared=False):
    """The outcome and the rows of each fit, by the labels of its group and by outcome."""
    samples, values = {}, {role: model.number(role) for role in outcomes}
    needed = [*covariance.keys, *more, *(values.values() if are_shared else [])]
    for role, y in values.items():
        for key, group in model.groups().items():
            rows = model.sample(group, y, *needed, drop_singletons=drop_singletons)
            samples[key, model.case.names[role]] = y, rows
            covariance.check_sample(rows)
    note_if_empty(model, [rows for _, rows in samples.values()])
    return samples


def fitted(model, source, call, covariance=None, **arguments):
    """The fit, after a round trip through a file; or None if it was rightly refused."""
    x, options = model.arguments()
    if covariance:
        note_limits(model, source, covariance)
        options["vcov"] = covariance.argument
    print(x, options, arguments)
    fit = model.attempt(lambda: source(model, partial(call, x=x, **arguments), **options), warns=[NOT_OK])
    if not isinstance(fit, fwl.Fit):
        return fit
    if model.rng.random() < 0.3:
        return pickle.loads(pickle.dumps(fit))
    fit.save(file := io.BytesIO())
    return fwl.load(io.BytesIO(file.getvalue()))


def rows_by_fit(model, table):
    """A table's rows as dictionaries, by the labels of their group and by outcome."""
    n_keys, found = len(model.group_roles), {}
    assert_no_nan(table[:, n_keys:])
    keys = [labels(series) for series in table[:, :n_keys]]
    for i, row in enumerate(table[:, n_keys:].to_dicts()):
        found.setdefault((tuple(key[i] for key in keys), row.get("outcome")), []).append(row)
    return found


def slope_of(model, y, rows, column, *others):
    """The true regression on a column, and its rows. None if the other terms leave nothing of that column."""
    positions, weights = model.observations(rows)
    others = np.hstack([model.constant * model.intercept, model.absorbed_columns(), *others])[positions]
    if rank(others) == rank(np.hstack([others, column[positions]])):
        return None
    return Slope(y[positions], column[positions], others, weights), positions


def starts_with_numbers(model, *roles):
    given = [term.argument for term in model.x[: len(roles)]]
    are_numbers = all(model.case.columns[role].dtype not in TEXTS for role in roles)
    return are_numbers and all(isinstance(name, str) for name in given) and given == model.case.named(roles)


def assert_true_fits(model, covariance, samples, tidy, glance, term=None):
    """What does not depend on the choice of dummies: counts, ranks, the residual sum and the first slope."""
    terms, summaries = rows_by_fit(model, tidy), rows_by_fit(model, glance)
    assert summaries.keys() == samples.keys()
    if term is None and starts_with_numbers(model, "x"):
        term = model.case.names["x"]
    for key, (y, rows) in samples.items() if model.is_tame else ():
        (summary,), (positions, weights) = summaries[key], model.observations(rows)
        assert summary["n_obs"] == len(positions)
        assert summary["n_missing"] >= 0
        assert (summary["status"] == "no_data") == (not rows.any())
        if not rows.any():
            continue
        design = model.design()[positions]
        assert summary["df_resid"] == len(positions) - rank(design)
        statuses = [found["status"] for found in terms.get(key, [])]
        if "not_estimated" not in statuses:  # A group that lacks a reference level withholds estimates.
            assert statuses.count("ok") == rank(design) - rank(model.absorbed_columns()[rows])
        residuals = truth.residuals(y[positions], design, weights=weights)
        assert summary["rss"] == pytest.approx(weights @ residuals**2, rel=1e-7, abs=1e-7)
        if term is not None and (slope := slope_of(model, y, rows, *(t.columns for t in model.x))):
            (found, *_) = (found for found in terms[key] if found["term"] == term)
            assert_true_test(model, covariance, *slope, found)


def can_be_quoted(case, *roles):
    return all(name and "`" not in name for name in case.named(roles))


def cross_sections(case, source):
    """The model of each period's fit, those fits' samples, and the result of `fama_macbeth`."""
    model = Model(case)
    model.x += map(model.regressor, ["x", *case.some("x2")])
    model.absorb += map(model.effect, case.some("effect"))
    x, options = model.arguments()
    outcomes = ["y", *case.some("y2", share=0.2)]
    model.levels("effect2")
    model.group_roles = [*model.group_roles, "effect2"]
    samples = samples_of(model, outcomes, iid(model), are_shared=source is compressed)
    samples = {key: sample for key, sample in samples.items() if key[0][-1] not in MISSING_LABELS}
    columns = [term.columns for term in model.x]
    has_slope = [rows.any() and slope_of(model, y, rows, *columns) for y, rows in samples.values()]
    if not (model.is_tame and has_slope and all(has_slope)):  # Such a period is left out, and all may be.
        model.faults.append(Fault(fwl.DataError, "No (period|row)", is_certain=False))
    print(x, options)
    call = partial(fwl.fama_macbeth, y=case.named(outcomes), x=x, time=case.names["effect2"])
    return (
        model,
        samples,
        model.attempt(lambda: source(model, call, **options), warns=[NOT_OK, "at least two periods"]),
    )
