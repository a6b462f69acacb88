"""The two steps that a fit of compressed cells adds to that of rows."""

from dataclasses import replace

from polars_fwl.design.encoder import Encoder, Value
from polars_fwl.estimation.problem import Problem
from polars_fwl.estimation.recount import find_uncounted
from polars_fwl.pipeline.part import Part
from polars_fwl.sources.reader import Passes
from polars_fwl.spec.stand_ins import StandInPlan


def with_rows_counted(problem: Problem, encoder: Encoder, reader: Passes) -> Problem:
    """If the rows are stand-ins, a pass finds what their counts lack."""
    if not isinstance(encoder.plan, StandInPlan):
        return problem
    # The numbers are read only to see where they are missing, so their dummies are left out.
    numbers = dict.fromkeys(Value(value.number) for value in encoder.values if value.number)
    source = reader.source(replace(encoder, values=[*map(Value.of, encoder.plan.uncounted), *numbers]))
    return replace(problem, uncounted=find_uncounted(source, problem.groups))


def for_rows(part: Part) -> Part:
    """What a finished fit keeps, which shows no trace of any stand-ins."""
    if not isinstance(part.plan, StandInPlan):
        return part
    return replace(
        part,
        encoder=_encoder_for_rows(part.encoder),
        model=replace(part.model, frequency=part.plan.rows_frequency),
        first_stage=for_rows(part.first_stage) if part.first_stage else None,
        joint=_encoder_for_rows(part.joint) if part.joint else None,
    )


def _encoder_for_rows(encoder: Encoder) -> Encoder:
    assert isinstance(encoder.plan, StandInPlan)
    return replace(encoder, plan=encoder.plan.for_rows())
