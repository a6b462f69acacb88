"""Generated frames are fitted from every source under every covariance, and compared with dummy regressions.

A call may be refused only for a fault that its model is known to have, and by name: see `generated_models`.
"""

import numpy as np
import pytest
from scipy.linalg import null_space

import polars_fwl as fwl
from polars_fwl.spec.terms import Interaction
from tests.support import truth
from tests.support.generated_covariances import (
    COVARIANCES,
    NOISE,
    Slope,
    assert_true_test,
    bootstrap,
    iid,
    multiway,
)
from tests.support.generated_fits import (
    NO_ROWS,
    NOT_OK,
    assert_true_fits,
    can_be_quoted,
    cross_sections,
    fitted,
    new_model,
    note_if_empty,
    rows_by_fit,
    samples_of,
    slope_of,
    starts_with_numbers,
)
from tests.support.generated_frames import KEYS, ROLES, TEXTS, on_cases
from tests.support.generated_models import (
    Fault,
    Model,
    Term,
    assert_no_nan,
    assert_values,
    event_time,
    lag,
    plain_names,
    rank,
    unsupported,
)
from tests.support.generated_sources import (
    FRAMES,
    SOURCES,
    compressed,
    held,
    in_memory,
    partitioned,
)
from tests.support.two_stages import TwoStages

every_source = pytest.mark.parametrize("source", SOURCES)
every_covariance = pytest.mark.parametrize("choose_covariance", COVARIANCES)


@every_source
@every_covariance
@on_cases(3)
def test_a_fit_is_the_dummy_regression(case, source, choose_covariance):
    model = new_model(case, choose_covariance).with_columns_as_terms()
    if model.x and case.rng.random() < 0.2:
        model.intercept = False
    else:
        model.with_a_built_term()
    outcomes, covariance = ["y", *case.some("y2", share=0.2)], choose_covariance(model)
    singletons = {"drop_singletons": case.rng.random() < 0.7}
    samples = samples_of(model, outcomes, covariance, **singletons, are_shared=source is compressed)
    fit = fitted(
        model, source, fwl.ols, covariance, y=case.named(outcomes), intercept=model.intercept, **singletons
    )
    if fit is None:
        return
    assert_true_fits(model, covariance, samples, fit.tidy(), fit.glance())
    for table in (fit.vcov(), fit.vif(), fit.effects()):
        assert_no_nan(table[:, len(model.group_roles) :])


@every_source
@every_covariance
@on_cases(1)
def test_a_contrast_is_a_slope_of_the_rearranged_regression(case, source, choose_covariance):
    """a x + b x2 is (a + b) x + b (x2 - x)."""
    model = new_model(case, choose_covariance)
    model.x += map(model.regressor, ["x", "x2"])
    model.absorb += map(model.effect, case.some("effect", "effect2"))
    covariance = choose_covariance(model)
    samples = samples_of(model, ["y"], covariance)
    fit = fitted(model, source, fwl.ols, covariance, y=case.names["y"])
    if not (fit and starts_with_numbers(model, "x", "x2") and can_be_quoted(case, "x", "x2")):
        return
    text = "`{}` + `{}`".format(*case.named(["x", "x2"]))
    contrasts, tests, terms = (
        rows_by_fit(model, t) for t in (fit.contrast(text), fit.wald(text), fit.tidy())
    )
    x, x2 = (term.columns for term in model.x)
    for key, (y, rows) in samples.items() if model.is_tame else ():
        (contrast,), (test,) = contrasts[key], tests[key]
        if not (slope_of(model, y, rows, x, x2) and slope_of(model, y, rows, x2, x)):
            continue
        if any(term["std_error"] is None for term in terms[key][-2:]):
            # Under several keys a term's variance can be negative, and the sum's positive.
            assert contrast["std_error"] is None or choose_covariance is multiway
            continue
        assert_true_test(model, covariance, *slope_of(model, y, rows, x, x2 - x), contrast)
        if contrast["statistic"] is not None and contrast["std_error"] ** 2 > NOISE:
            assert test["statistic"] == pytest.approx(contrast["statistic"] ** 2, rel=1e-6, abs=1e-9)
            assert test["p_value"] == pytest.approx(contrast["p_value"], abs=1e-6)


@every_source
@every_covariance
@on_cases(1)
def test_an_event_study_is_the_regression_on_its_dummies(case, source, choose_covariance):
    model = new_model(case, choose_covariance)
    term, elapsed = event_time(model)
    model.x += [Term(term.argument, term.columns), *map(model.regressor, case.some("x"))]
    model.absorb += map(model.effect, case.some("effect", "effect2"))
    covariance = choose_covariance(model)
    samples = samples_of(model, ["y"], covariance)
    if not model.is_tame or not all(
        (elapsed[rows] == k).any() for _, rows in samples.values() for k in (-1, 0)
    ):
        return  # What a missing period means has tests of its own.
    if fit := fitted(model, source, fwl.ols, covariance, y=case.names["y"]):
        model.x[:1] = [Term(None, term.columns[:, :1]), Term(None, term.columns[:, 1:])]
        assert_true_fits(model, covariance, samples, fit.tidy(), fit.glance(), "event_time[0]")


@every_source
@on_cases(3)
def test_a_lag_is_a_regressor_like_any_other(case, source):
    case.drop_repeats("time", "effect")
    model = new_model(case)
    expr, positions = lag(model, "x", 1)
    model.x.append(Term(expr.alias("lagged"), np.r_[model.number("x"), np.nan][positions, None]))
    if case.columns["x"].dtype in TEXTS:
        return
    if source in (partitioned, compressed):
        model.faults.append(unsupported("(?i)(?=.*lag)(?=.*(partitioning|compress))"))
    if "time" in case.extreme_roles:  # A time past Int64 is in no period.
        model.faults.append(Fault(fwl.DataError, "'lagged' has no usable value", is_certain=False))
    model.warnings.append("Missing values")
    samples = samples_of(model, ["y"], iid(model))
    if fit := fitted(model, source, fwl.ols, y=case.names["y"]):
        assert_true_fits(model, iid(model), samples, fit.tidy(), fit.glance(), "lagged")


@every_source
@every_covariance
@on_cases(2)
def test_instruments_give_two_stages_of_dummy_regressions(case, source, choose_covariance):
    model = new_model(case, choose_covariance)
    model.x += map(model.regressor, case.some("x2"))
    model.absorb += map(model.effect, case.some("effect", "effect2"))
    roles = ["instrument", *case.some("y2", share=0.3)]
    if any(case.columns[role].dtype in TEXTS for role in ["x", *roles]):
        return
    endogenous, instruments = model.number("x")[:, None], np.column_stack(list(map(model.number, roles)))
    model.warnings.append("The instrument .* is (absorbed|collinear)")
    covariance = choose_covariance(model)
    if covariance.needs_least_squares:
        model.faults.append(unsupported(f"{covariance.name}.* not .* with instruments"))
    samples = samples_of(model, ["y"], covariance, endogenous, instruments)
    names = {"y": case.names["y"], "endogenous": case.names["x"], "instruments": case.named(roles)}
    fit = fitted(model, source, fwl.iv, covariance, **names)
    if fit is None:
        return
    terms, summaries, tests = (rows_by_fit(model, t) for t in (fit.tidy(), fit.glance(), fit.iv_tests()))
    for key, (y, rows) in samples.items() if model.is_tame else ():
        positions, weights = model.observations(rows)
        assert summaries[key][0]["n_obs"] == len(positions)
        others, columns = model.design()[positions], [endogenous[positions], instruments[positions]]
        if rank(np.hstack([others, *columns])) < rank(others) + 1 + len(roles):
            continue
        stages = TwoStages(y[positions], others[:, :0], *columns, [others], weights, truth.Regression.iid)
        if abs(stages.first[0].estimates).max() < 1e-9:
            assert summaries[key][0]["status"] == "under_identified"
            continue
        assert_true_test(model, covariance, stages.second, positions, terms[key][-1])
        statistics = {test["test"]: test["statistic"] for test in tests[key]}
        if choose_covariance is iid and stages.second.df_resid > 2 and stages.second.rss > NOISE:
            assert statistics["wu_hausman"] == pytest.approx(stages.wu_hausman(), rel=1e-6, abs=1e-9)
            assert statistics["overidentification"] == (pytest.approx(stages.sargan()) if roles[1:] else None)
        for name, outcome in (
            [("first_stage", endogenous[:, 0]), ("anderson_rubin", y)] if not roles[1:] else ()
        ):
            slope = Slope(outcome[positions], columns[1], others, weights)
            spread = covariance.spread(slope, positions)
            if spread and spread.variance > NOISE and not covariance.may_be_repaired:
                assert statistics[name] == pytest.approx(
                    slope.estimates[0] ** 2 / spread.variance, abs=1e-9, rel=1e-6
                )


@every_source
@on_cases(6)
def test_a_fit_is_applied_to_its_rows(case, source):
    model = Model(case).with_columns_as_terms().with_a_built_term()
    samples = samples_of(model, ["y"], iid(model), drop_singletons=False)
    fit = fitted(model, source, fwl.ols, y=case.names["y"], drop_singletons=False)
    if fit is None:
        return
    y = model.number("y")
    expected = model.predictions(y)
    augmented = model.attempt(lambda: case.rng.choice(FRAMES)(model, fit.augment))
    expressions = case.frame.select(a=fit.predict(), b=fit.residuals(), c=fit.in_sample())
    for series in (augmented["fitted"], expressions["a"]):
        assert_values(model, series, expected)
    for series in (augmented["residual"], expressions["b"]):
        assert_values(model, series, y - expected)
    if model.is_tame:
        assert expressions["c"].to_list() == model.sample(True, y).tolist()
        diagnostics = fit.augment(case.frame, diagnostics=True, effects=bool(model.absorb))[:, len(ROLES) :]
        assert_no_nan(diagnostics)
        for _, rows in samples.values():
            if rows.any():
                basis = truth.span(model.design()[rows] * np.sqrt(model.weights[rows])[:, None])
                truth.assert_close(diagnostics["leverage"].filter(rows), (basis**2).sum(axis=1), 1e-7)
        if model.absorb and not model.x:
            parts = [series.to_numpy() for series in diagnostics if series.name.startswith("effect_")]
            np.testing.assert_allclose(sum(parts), expected, rtol=1e-6, atol=1e-6)


@every_source
@every_covariance
@on_cases(1)
def test_the_error_of_a_fitted_value_is_that_of_its_combination(case, source, choose_covariance):
    model = new_model(case, choose_covariance)
    model.x += map(model.regressor, ["x", *case.some("x2")])
    model.absorb += map(model.effect, case.some("effect", "effect2", share=0.2))
    covariance = choose_covariance(model)
    samples = samples_of(model, ["y"], covariance)
    fit = fitted(model, source, fwl.ols, covariance, y=case.names["y"])
    if fit is None:
        return
    refusals = [unsupported("bootstrap")] if choose_covariance is bootstrap else []
    if len(model.absorb) > (choose_covariance is iid):
        refusals.append(Fault(fwl.ArgumentError, "(?i)(?=.*interval)(?=.*absorbed)"))
    scored = model.attempt(lambda: fit.augment(case.frame, interval="confidence"), *refusals)
    if scored is None or not model.is_tame:
        return
    terms = rows_by_fit(model, fit.tidy())
    for key, (y, rows) in samples.items():
        if not rows.any() or any(term["std_error"] is None for term in terms[key]):
            continue
        positions, weights = model.observations(rows)
        basis = truth.span(model.design()[positions])
        # In these columns, the first coefficient is the fitted value of the first row.
        column, others = basis @ basis[:1].T / (basis[0] @ basis[0]), basis @ null_space(basis[:1])
        found = dict(
            zip(["estimate", "std_error"], scored["fitted", "fitted_error"].row(positions[0]), strict=True)
        )
        assert_true_test(model, covariance, Slope(y[positions], column, others, weights), positions, found)


@every_source
@on_cases(8)
def test_variance_inflation_is_that_of_the_auxiliary_regression(case, source):
    model = Model(case)
    model.x.append(model.regressor("x"))
    model.with_a_built_term()
    model.x += map(model.regressor, case.some("x2"))
    model.absorb += map(model.effect, case.some("effect", "effect2"))
    if any(isinstance(term.argument, Interaction) for term in model.x):
        model.is_tame = False  # Which of its columns is left out for x changes the VIF of x.
    if source is compressed and model.number_roles <= {*model.key_roles, "weight"}:
        return  # There is nothing to compress.
    samples = {key: model.sample(group, drop_singletons=True) for key, group in model.groups().items()}
    note_if_empty(model, samples.values())
    table = fitted(model, source, fwl.vif)
    if table is None:
        return
    found = rows_by_fit(model, table)
    others = np.hstack([model.constant, model.absorbed_columns(), *(term.columns for term in model.x[1:])])
    for key, rows in samples.items() if model.is_tame and starts_with_numbers(model, "x") else ():
        vif, values, weights = found[key, None][0]["vif"], model.x[0].columns[rows, 0], model.weights[rows]
        if rank(others[rows]) == rank(model.design()[rows]):
            assert vif is None
        else:
            total, left = (
                truth.residuals(values, part[rows], weights=weights) for part in (model.constant, others)
            )
            assert vif == pytest.approx((weights @ total**2) / (weights @ left**2), rel=1e-6)
            case.was_judged = True


@every_source
@on_cases(3)
def test_fama_macbeth_averages_the_regressions_of_its_periods(case, source):
    model, samples, result = cross_sections(case, source)
    n_keys = len(model.group_roles) - 1
    if result is None:
        return
    assert_true_fits(model, iid(model), samples, result.periods(), result.glance())
    assert_no_nan(result.tidy()[:, n_keys:])
    estimates = {}
    for row in plain_names(result.periods()).filter(result.periods()["used"]).rows():
        *keys, _, outcome, term, estimate = row[: n_keys + 4]
        estimates.setdefault(repr([*keys, outcome, term]), []).append(estimate)
    for *names, estimate in (row[: n_keys + 3] for row in result.tidy().rows() if model.is_tame):
        used = estimates.get(repr(names))
        assert estimate == (used and pytest.approx(np.mean(used), rel=1e-9, abs=1e-9))


@every_covariance
@on_cases(5)
def test_the_aggregation_is_the_dummy_regression(case, choose_covariance):
    if case.columns["group"].dtype not in KEYS:
        return  # Polars does the grouping, and takes any key.
    model = new_model(case, choose_covariance)
    model.x += map(model.regressor, ["x", *case.some("x2")])
    model.absorb += map(model.effect, case.some("effect", "effect2"))
    for dtype in (case.frame.schema[term.argument] for term in model.x):
        if dtype in TEXTS[:2]:
            model.faults.append(Fault(fwl.ArgumentError, "(?s)struct's fields must be known.*Enum"))
    covariance = choose_covariance(model)
    samples = samples_of(model, ["y"], covariance)
    # An empty sample gets a status instead.
    model.faults = [fault for fault in model.faults if fault.message != NO_ROWS]
    x, options = model.arguments()
    print(x, options, covariance.argument)
    options["vcov"] = covariance.argument

    def aggregate(frame):
        return frame.with_columns(fit=fwl.ols_expr(case.names["y"], *x, **options))

    result = model.attempt(lambda: case.rng.choice([in_memory, held])(model, aggregate), warns=[NOT_OK])
    if result is None:
        return
    assert_no_nan(result["fit"].to_frame())
    for (key, _), (y, rows) in samples.items() if model.is_tame and model.length else ():
        struct = result["fit"].filter(model.groups()[key]).last()
        assert struct["n_obs"] == len(model.observations(rows)[0])
        if starts_with_numbers(model, "x") and (
            slope := slope_of(model, y, rows, *(t.columns for t in model.x))
        ):
            found = {field: struct[field][x[0]] for field in ("estimate", "std_error", "p_value")}
            assert_true_test(model, covariance, *slope, found)
