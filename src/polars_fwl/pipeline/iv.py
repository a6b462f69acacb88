"""Fit a plan with instruments, and split the result into the model and its first stage."""

from dataclasses import replace

from polars_fwl.design.encoder import Encoder, Value
from polars_fwl.design.matrix import Design
from polars_fwl.estimation.cross_products import Regression
from polars_fwl.estimation.instruments import Roles, two_stage_least_squares
from polars_fwl.estimation.problem import Problem
from polars_fwl.inference.instrument_tests import CovarianceOf, infer
from polars_fwl.inference.scores import Sample
from polars_fwl.pipeline.part import Part
from polars_fwl.spec.inputs import Input
from polars_fwl.spec.plan import Plan


def roles_of(design: Design, encoder: Encoder) -> Roles:
    by_column = [encoder.plan.roles[term] for term in design.terms[1:]]
    return Roles.of(
        n_exogenous=by_column.count("exogenous"),
        n_instruments=by_column.count("instrument"),
        n_endogenous=by_column.count("endogenous"),
        n_outcomes=len(encoder.values) - len(by_column),
    )


def fit_stages(
    outcomes: list[Input],
    design: Design,
    encoder: Encoder,
    problem: Problem,
    joint: Regression,
    sample: Sample,
    covariance_of: CovarianceOf,
) -> Part:
    """The model, with its first stage and tests. The `design` has x, the instruments, and then the rest."""
    plan = encoder.plan
    roles = roles_of(design, encoder)
    stages = two_stage_least_squares(sample.source, problem, joint, roles)
    inference = infer(stages, replace(sample, dummies=None), covariance_of)

    w, z, e, y, _, _ = roles
    endogenous = [
        plan.regressors[design.terms[1 + column]].as_input(design.names[1 + column]) for column in e
    ]
    structural = _narrowed(plan.without("instrument", plan.outcomes), design, encoder, w + e, y)
    first = _narrowed(plan.without("endogenous", endogenous), design, encoder, w + z, e)
    both = replace(encoder, known=design.known)
    return Part(
        outcomes,
        *structural,
        stages.structural,
        inference.covariance,
        first_stage=Part(
            endogenous, *first, stages.first_stage, inference.first_stage_covariance, joint=both
        ),
        instrument_tests=inference.tests,
        joint=both,
    )


def _narrowed(
    plan: Plan, design: Design, encoder: Encoder, regressors: list[int], targets: list[int]
) -> tuple[Design, Encoder]:
    """For a `plan` that has only some of the encoder's terms, so that predicting needs only their columns."""
    values = [encoder.values[column] for column in regressors + targets]
    design = design.with_columns([0, *(1 + column for column in regressors)])
    terms = [plan.regressors.index(encoder.plan.regressors[term]) for term in design.terms[1:]]
    rebased = design.rebased
    if rebased is not None:  # A factor of the other stage changes the meaning of nothing in this one.
        rebased = rebased & rebased[:, design.is_dummy].any(axis=1, keepdims=True)
    return replace(design, terms=design.terms[:1] + terms, rebased=rebased), for_stage(encoder, plan, values)


def for_stage(encoder: Encoder, stage: Plan, values: list[Value]) -> Encoder:
    """From the encoder of both stages."""
    spare = tuple(key for key in encoder.plan.model_keys() if key not in stage.model_keys())
    slots = {number.input.slot for number in stage.numbers if number.power}
    first_times = {slot: ticks for slot, ticks in encoder.first_times.items() if slot in slots}
    return replace(encoder, plan=stage, values=values, first_times=first_times, spare_keys=spare)
