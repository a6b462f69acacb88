"""Fit a plan: survey the data, settle each outcome's sample and design, and run the estimator."""

from contextlib import suppress
from dataclasses import dataclass

import numpy as np

from polars_fwl.design.encoder import Encoder, Value
from polars_fwl.design.matrix import Design, build_design, refuse_parsable_text
from polars_fwl.design.problems import problem_of
from polars_fwl.design.survey import Survey
from polars_fwl.errors import DataError
from polars_fwl.estimation.absorb.singletons import Singletons
from polars_fwl.estimation.census import take_census
from polars_fwl.estimation.moments import check_size
from polars_fwl.estimation.problem import Problem
from polars_fwl.inference.covariances.hac import RepeatedPeriod
from polars_fwl.pipeline.stages import Estimate, estimate
from polars_fwl.runtime.blocks import Block, Totals
from polars_fwl.sources.reader import Reader, UnforeseenPass
from polars_fwl.spec.inputs import Input
from polars_fwl.spec.plan import Plan


@dataclass
class Batch:
    """The fit of some outcomes that share a sample."""

    outcomes: list[Input]
    design: Design
    encoder: Encoder
    estimate: Estimate


def fit_plan(plan: Plan, reader: Reader) -> list[Batch]:
    survey, batches = reader.survey(), []
    refuse_parsable_text(plan, survey)
    for outcomes in _by_sample(plan, survey, reader):
        design, encoder, singletons = settle_design(plan, survey, reader, outcomes)
        problem = problem_of(encoder, len(outcomes))
        check_size(problem.groups.size, problem.width, problem.n_regressors)
        try:
            result = _estimate(reader, encoder, problem, singletons)
        except RepeatedPeriod as repeated:
            raise _explain_repeat(plan, survey, *repeated.args) from None
        batches.append(Batch(outcomes, design, encoder, result))
    survey.keep_only(plan.model_keys())
    return batches


def _estimate(reader: Reader, encoder: Encoder, problem: Problem, singletons: Singletons | None) -> Estimate:
    """A plain fit reads the rows once, unless it loses digits. Then it starts again, ready for more."""
    with reader.scratch() as scratch:
        if problem.groups.size == 1 and not (problem.terms or problem.covariance):
            with suppress(UnforeseenPass):
                return estimate(reader.source(encoder, once=True), problem, scratch, singletons)
        return estimate(reader.source(encoder), problem, scratch, singletons)


def settle_design(
    plan: Plan, survey: Survey, reader: Reader, outcomes: list[Input]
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
        seen = {factor.slot: own for factor, own in zip(plan.factors, levels, strict=True)}
        first_times = {date.slot: first for date, first in zip(dates, firsts, strict=True)}
    design = build_design(plan, survey, seen)
    return design, Encoder(plan, survey, design.values + targets, first_times), singletons


def _by_sample(plan: Plan, survey: Survey, reader: Reader) -> list[list[Input]]:
    """Outcomes with no missing value are fitted together, and each other one alone."""
    outcomes = plan.outcomes
    if len(outcomes) < 2:
        return [outcomes]

    def add(complete: Totals, block: Block) -> None:
        complete.array &= np.isfinite(block.values.to_numpy()).all(axis=1)

    source = reader.source(Encoder(plan, survey, [Value.of(outcome) for outcome in outcomes]))
    complete = source.fold(lambda: Totals(np.ones(len(outcomes), bool), np.logical_and), add).array
    together = [outcome for outcome, is_complete in zip(outcomes, complete, strict=True) if is_complete]
    return [together] * bool(together) + [[outcome] for outcome in outcomes if outcome not in together]


def _explain_repeat(plan: Plan, survey: Survey, time: int, unit: int) -> DataError:
    keys = plan.covariance.keys
    where = [
        f"{column.label} = {survey.dictionaries[plan.in_groups(key)].levels[column.slot][code]!r}"
        for key, code in zip(keys, (time, unit), strict=False)
        for column in key
        if column != plan.covariance.steps
    ]
    return DataError(
        f"Several rows share a period of {keys[0][0].label!r}{' at ' * bool(where)}{', '.join(where)}, "
        "but Newey-West errors need one row per period in each series. "
        "Name the series with unit=, or use fwl.DriscollKraay."
    )
