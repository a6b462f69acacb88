"""What was fitted to each sample: one regression, or with instruments its first stage and its tests too."""

from dataclasses import replace

from polars_fwl.design.encoder import Encoder, Value
from polars_fwl.design.survey import Survey
from polars_fwl.pipeline.iv import for_stage
from polars_fwl.pipeline.part import Part
from polars_fwl.spec.inputs import Input
from polars_fwl.spec.plan import Plan
from polars_fwl.storage.archive import Members
from polars_fwl.storage.encoding import read_encoder, write_encoder
from polars_fwl.storage.inference import read_tests, tests_bytes
from polars_fwl.storage.records import Json, Record, require
from polars_fwl.storage.regressions import describe_column, read_column, read_regression, write_regression
from polars_fwl.storage.tables import Table


def write_samples(parts: list[Part], out: Members) -> list[Json]:
    return [_write_sample(part, f"samples/{position}", out) for position, part in enumerate(parts)]


def _write_sample(part: Part, folder: str, out: Members) -> Json:
    encoder = part.joint or part.encoder
    is_first_stage = part.joint is not None and part.first_stage is None
    first_stage = part if is_first_stage else part.first_stage
    outcomes = part.outcomes
    if is_first_stage:  # The joint encoder reads its columns, and then the outcomes that decided its sample.
        outcomes = [number.input for number, _ in encoder.values[len(part.encoder.values) :] if number]
    described = {
        "outcomes": [encoder.plan.outcomes.index(outcome) for outcome in outcomes],
        **write_encoder(encoder, part.design.known, folder, out),
    }
    if first_stage:
        described["endogenous"] = _describe_endogenous(first_stage, encoder.plan)
        described["first_stage"] = write_regression(first_stage, f"{folder}/first_stage", out)
    if not is_first_stage:
        described["regression"] = write_regression(part, f"{folder}/regression", out)
    if part.instrument_tests:
        out[f"{folder}/tests.arrow"] = tests_bytes(part.instrument_tests)
    return described


def _describe_endogenous(first_stage: Part, plan: Plan) -> list[Json]:
    def term_of(outcome: Input) -> int:
        terms = plan.terms_in("endogenous")
        return plan.regressors.index(next(term for term in terms if term.as_input(outcome.label) == outcome))

    values = first_stage.encoder.values[first_stage.model.outcomes]
    return [
        describe_column(outcome.label, term_of(outcome), value)
        for outcome, value in zip(first_stage.outcomes, values, strict=True)
    ]


def read_samples(samples: list[Record], plan: Plan, survey: Survey, members: Members) -> list[Part]:
    n_outcomes = len(plan.outcomes)
    fitted = sorted(position for sample in samples for position in sample.positions("outcomes", n_outcomes))
    is_first_stage = plan.has_instruments and len(samples) == 1 and "regression" not in samples[0]
    require(is_first_stage or fitted == list(range(n_outcomes)), "its samples do not match its outcomes")

    parts = []
    for position, sample in enumerate(samples):
        folder = f"samples/{position}"
        outcomes = [plan.outcomes[outcome] for outcome in sample.positions("outcomes", n_outcomes)]
        require(outcomes, "a sample has no outcome")
        encoder = read_encoder(plan, survey, outcomes, sample, folder, members)
        if is_first_stage:
            part = _read_first_stage(sample, encoder, folder, members)
        elif plan.has_instruments:
            part = _read_both_stages(sample, outcomes, encoder, folder, members)
        else:
            part = read_regression(
                sample.record("regression"), outcomes, encoder, f"{folder}/regression", members
            )
        parts.append(part)
    return parts


def _read_first_stage(sample: Record, encoder: Encoder, folder: str, members: Members) -> Part:
    plan = encoder.plan
    endogenous: list[Input] = []
    values: list[Value] = []
    for column in sample.records("endogenous"):
        name, term, value = read_column(column, encoder)
        require(plan.roles[term] == "endogenous", f"{name!r} is not endogenous")
        endogenous.append(plan.regressors[term].as_input(name))
        values.append(value)
    stage = for_stage(encoder, plan.without("endogenous", endogenous), values)
    part = read_regression(sample.record("first_stage"), endogenous, stage, f"{folder}/first_stage", members)
    return replace(part, joint=replace(encoder, values=part.encoder.values + encoder.values))


def _read_both_stages(
    sample: Record, outcomes: list[Input], encoder: Encoder, folder: str, members: Members
) -> Part:
    first_stage = _read_first_stage(sample, encoder, folder, members)
    stage = for_stage(encoder, encoder.plan.without("instrument", encoder.plan.outcomes), encoder.values)
    part = read_regression(sample.record("regression"), outcomes, stage, f"{folder}/regression", members)
    table = Table(members, f"{folder}/tests.arrow", part.model.groups.size)
    tests = read_tests(table, len(first_stage.outcomes), len(outcomes))
    return replace(part, first_stage=first_stage, instrument_tests=tests, joint=first_stage.joint)
