"""Fit a plan: survey the data, settle each outcome's sample and design, and run the estimator."""

from contextlib import closing
from dataclasses import dataclass, replace
from functools import cached_property, partial

import numpy as np

from polars_fwl.design.encoder import Encoder, Value
from polars_fwl.design.matrix import Design, build_design, refuse_parsable_text
from polars_fwl.design.problems import problem_of
from polars_fwl.design.references import with_references_gone
from polars_fwl.design.survey import Survey
from polars_fwl.errors import DataError
from polars_fwl.estimation.absorb.singletons import Singletons
from polars_fwl.estimation.census import take_census
from polars_fwl.estimation.fitted import FittedModel
from polars_fwl.estimation.moments import check_size
from polars_fwl.estimation.samples import share_samples
from polars_fwl.inference.covariance import Covariance, UnusableLevel
from polars_fwl.inference.statistics import Statistics
from polars_fwl.pipeline.stages import CovarianceMethod, least_squares
from polars_fwl.sources.lockstep import share_passes
from polars_fwl.sources.reader import Passes, Reader
from polars_fwl.spec.inputs import Input
from polars_fwl.spec.plan import Plan


@dataclass(frozen=True)
class Part:
    """The fit of some outcomes that share a sample. A `Fit` has one or more."""

    outcomes: list[Input]
    design: Design  # The names of the columns.
    encoder: Encoder  # How rows become those columns: the plan, and the levels of its keys.
    model: FittedModel
    covariance: Covariance

    @property
    def plan(self) -> Plan:
        return self.encoder.plan

    @cached_property
    def statistics(self) -> Statistics:
        is_dummy = np.array([False, *(value.dummy is not None for value in self.design.values)])
        return Statistics(self.model, self.covariance, self.encoder.origins(), is_dummy, self.design.rebased)


def fit_parts(plan: Plan, reader: Reader) -> list[Part]:
    """Fit, and leave any warning to the caller."""
    with closing(reader):
        survey = reader.survey()
        refuse_parsable_text(plan, survey)
        samples = _by_sample(plan, survey, reader)
        parts = share_passes(reader, [partial(_fit_part, plan, survey, outcomes) for outcomes in samples])
    survey.keep_only(plan.model_keys())
    return parts


def _fit_part(plan: Plan, survey: Survey, outcomes: list[Input], reader: Passes) -> Part:
    design, encoder, singletons = settle_design(plan, survey, reader, outcomes)
    return _fit_design(reader, outcomes, design, encoder, singletons)


def _fit_design(
    reader: Passes, outcomes: list[Input], design: Design, encoder: Encoder, singletons: Singletons | None
) -> Part:
    plan, survey = encoder.plan, encoder.survey
    problem = problem_of(encoder, len(outcomes))
    check_size(problem.groups.size, problem.width, problem.n_regressors)
    with reader.scratch() as scratch:
        model, sample = least_squares(reader.source(encoder), problem, scratch, singletons)
        revised = with_references_gone(design, model.solution.kept, model.solution.inverse_factor)
        if revised is None:
            try:
                return Part(outcomes, design, encoder, model, covariance_method(plan, survey)(model, sample))
            except UnusableLevel as fault:
                raise _name_levels(plan, survey, *fault.args) from None
    # A factor's reference level must go. A revised design has no dummy sets, so it stands.
    del model, sample
    values = revised.values + encoder.values[len(design.values) :]
    return _fit_design(reader, outcomes, revised, replace(encoder, values=values), singletons)


def covariance_method(plan: Plan, survey: Survey) -> CovarianceMethod:
    covariance = plan.covariance
    keys = [survey.keys[plan.in_groups(key)] for key in covariance.keys]
    options = dict(covariance.options)
    if covariance.steps:
        slots = plan.in_groups([covariance.steps])
        steps = survey.dictionaries[slots].levels[covariance.steps.slot].fill_null(0).to_numpy()
        options["steps"] = np.resize(steps, survey.keys[slots].size)
    return CovarianceMethod(covariance.method, keys, options)


def settle_design(
    plan: Plan, survey: Survey, reader: Passes, outcomes: list[Input]
) -> tuple[Design, Encoder, Singletons | None]:
    """Factors, and trends that start at the first date, depend on the sample, so they cost a pass."""
    targets = [Value.of(outcome) for outcome in outcomes]
    numbers = plan.numbers
    dates = list(dict.fromkeys(number.input for number in numbers if number.days_power))
    singletons, seen, first_times = None, {}, {}
    if plan.factors or dates:
        raw = Encoder(
            plan, survey, [*map(Value.of, [*dates, *(number.input for number in numbers)]), *targets]
        )
        keys = [survey.keys[plan.in_groups([factor])] for factor in plan.factors]
        singletons, levels, firsts = take_census(reader.source(raw), problem_of(raw, 0), keys, len(dates))
        seen = {factor.slot: flags for factor, flags in zip(plan.factors, levels, strict=True)}
        first_times = {date.slot: first for date, first in zip(dates, firsts, strict=True)}
    design = build_design(plan, survey, seen)
    return design, Encoder(plan, survey, design.values + targets, first_times), singletons


def _by_sample(plan: Plan, survey: Survey, reader: Reader) -> list[list[Input]]:
    """Outcomes that are missing in the same rows are fitted together."""
    outcomes = plan.outcomes
    if len(outcomes) < 2:
        return [outcomes]
    source = reader.source(Encoder(plan, survey, [Value.of(outcome) for outcome in outcomes]))
    return [[outcomes[i] for i in positions] for positions in share_samples(source, len(outcomes))]


def _name_levels(plan: Plan, survey: Survey, message: str, codes: list[int]) -> DataError:
    keys = plan.covariance.keys
    levels = [
        f"{column.label} = {survey.dictionaries[plan.in_groups(key)].levels[column.slot][code]!r}"
        for key, code in zip(keys, codes, strict=True)
        for column in key
        if column != plan.covariance.steps  # Its values would mean nothing to the user.
    ]
    where = f" at {', '.join(levels)}" if levels else ""
    return DataError(message.format(key=repr(keys[0][0].label), where=where))
