"""Fit a plan: survey the data, settle each outcome's sample and design, and run the estimator."""

from contextlib import closing
from dataclasses import replace
from functools import partial

import numpy as np
import polars as pl

from polars_fwl.design.encoder import Encoder, Value
from polars_fwl.design.gaps import Gaps, count_gaps
from polars_fwl.design.matrix import Design
from polars_fwl.design.powers import with_shifts_undone
from polars_fwl.design.problems import problem_of
from polars_fwl.design.references import with_references_gone
from polars_fwl.design.survey import Survey
from polars_fwl.design.text_numbers import refuse_parsable_text
from polars_fwl.errors import DataError
from polars_fwl.estimation.absorb.singletons import Singletons
from polars_fwl.estimation.fitted import fitted_model
from polars_fwl.estimation.instruments import dependencies
from polars_fwl.estimation.samples import share_samples
from polars_fwl.inference.covariance import UnusableLevel
from polars_fwl.pipeline.cells import for_rows, with_rows_counted
from polars_fwl.pipeline.iv import fit_stages, roles_of
from polars_fwl.pipeline.part import Part
from polars_fwl.pipeline.settle import settle_design, with_digits_kept
from polars_fwl.pipeline.stages import CovarianceMethod, least_squares
from polars_fwl.sources.lockstep import share_passes
from polars_fwl.sources.reader import Passes, Reader
from polars_fwl.spec.inputs import Input
from polars_fwl.spec.plan import Plan
from polars_fwl.spec.stand_ins import StandInPlan


def fit_parts(plan: Plan, reader: Reader, *, is_whole_sample: bool = True) -> list[Part]:
    """Fit, and leave any warning to the caller. Gaps are not counted in a mere batch of groups."""
    with closing(reader):
        summary = _read_summary(plan, reader)
        survey = reader.survey()
        refuse_parsable_text(plan, survey)
        samples = _by_sample(plan, survey, reader)
        survey.n_samples = len(samples)
        parts = share_passes(reader, [partial(_fit_part, plan, survey, outcomes) for outcomes in samples])
        gaps = None
        if isinstance(plan, StandInPlan):  # Cells do not say which of their columns were missing.
            gaps = Gaps(0, {})
        elif is_whole_sample and (sparse := list(filter(_lost_most_rows, parts))):
            gaps = count_gaps(plan, survey, [y for part in sparse for y in part.outcomes], reader.source)
    survey.keep_only(plan.model_keys())
    return [
        replace(for_rows(part), summary=summary, gaps=gaps if _lost_most_rows(part) else None)
        for part in parts
    ]


def _read_summary(plan: Plan, reader: Reader) -> pl.DataFrame | None:
    if not plan.summary_slots:
        return None
    rows = reader.first_rows(list(dict.fromkeys(plan.summary_slots.values())))
    if not rows.height:
        return None
    return pl.DataFrame({name: rows[slot].gather([0]) for name, slot in plan.summary_slots.items()})


def _lost_most_rows(part: Part) -> bool:
    missing, model = part.model.totals.missing.sum(), part.model
    return bool(missing and missing > model.n_obs.sum() + model.n_singletons.sum())


def _fit_part(plan: Plan, survey: Survey, outcomes: list[Input], reader: Passes) -> Part:
    design, encoder, singletons = settle_design(plan, survey, reader, outcomes)
    return with_digits_kept(
        reader, encoder, lambda fine: _fit_design(reader, outcomes, design, fine, singletons)
    )


def _fit_design(
    reader: Passes, outcomes: list[Input], design: Design, encoder: Encoder, singletons: Singletons | None
) -> Part:
    plan, survey = encoder.plan, encoder.survey
    problem = with_rows_counted(problem_of(encoder, len(outcomes)), encoder, reader)
    with reader.scratch() as scratch:
        regression, sample = least_squares(reader.source(encoder), problem, scratch, singletons)
        kept, inverse_factor = regression.solution.kept, regression.solution.inverse_factor
        if plan.has_instruments and design.dummy_sets:
            kept, inverse_factor = dependencies(problem, regression, roles_of(design, encoder))
        revised = with_references_gone(design, kept, inverse_factor)
        if revised is None:
            covariance_of = covariance_method(plan, survey)
            try:
                if plan.has_instruments:
                    return fit_stages(outcomes, design, encoder, problem, regression, sample, covariance_of)
                model = fitted_model(sample.source, problem, regression)
                return Part(outcomes, design, encoder, model, covariance_of(model, sample))
            except UnusableLevel as fault:
                raise _name_levels(plan, survey, *fault.args) from None
    # A factor's reference level must go. A revised design has no dummy sets, so it stands.
    del regression, sample
    values = revised.values + encoder.values[len(design.values) :]
    design, encoder = with_shifts_undone(revised, replace(encoder, values=values))
    return _fit_design(reader, outcomes, design, encoder, singletons)


def covariance_method(plan: Plan, survey: Survey) -> CovarianceMethod:
    covariance = plan.covariance
    keys = [survey.keys[plan.in_groups(key)] for key in covariance.keys]
    options = dict(covariance.options)
    if covariance.steps:
        slots = plan.in_groups([covariance.steps])
        steps = survey.dictionaries[slots].levels[covariance.steps.slot].fill_null(0).to_numpy()
        options["steps"] = np.resize(steps, survey.keys[slots].size)
    return CovarianceMethod(covariance.method, keys, options)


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
