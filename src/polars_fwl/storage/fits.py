"""Save and load a whole fit: its model, and a regression for each sample. Instruments add a first stage."""

from collections.abc import Callable
from dataclasses import replace

import polars as pl

from polars_fwl.design.encoder import Encoder, Value
from polars_fwl.errors import DataError, FwlError
from polars_fwl.pipeline.fit import Part
from polars_fwl.pipeline.iv import for_stage
from polars_fwl.spec.inputs import Input
from polars_fwl.spec.plan import Plan
from polars_fwl.storage.archive import SIGNATURE, Members, pack, unpack
from polars_fwl.storage.columns import ParseArithmetic
from polars_fwl.storage.encoding import read_sample, read_survey, write_sample, write_survey
from polars_fwl.storage.files import File, name_of, read_file, write_file
from polars_fwl.storage.inference import read_tests, tests_bytes
from polars_fwl.storage.records import Damaged, Json, Record, json_bytes, require
from polars_fwl.storage.regressions import describe_column, read_column, read_regression, write_regression
from polars_fwl.storage.specification import describe_model, read_plan
from polars_fwl.storage.tables import Table

CONTENTS = "fit.json"
# How the binder, Polars or a parser refuse a model or a level that no fit could have had.
_REFUSALS = (
    FwlError,
    pl.exceptions.PolarsError,
    pl.exceptions.PanicException,
    ValueError,
    TypeError,
    ArithmeticError,
    SyntaxError,
    RecursionError,
)


def save_parts(parts: list[Part], file: File) -> None:
    members: Members = {}
    encoder = parts[0].joint or parts[0].encoder
    contents = {
        "model": describe_model(encoder.plan),
        **write_survey(encoder.plan, encoder.survey, members),
        "samples": [_write_part(part, f"samples/{i}", members) for i, part in enumerate(parts)],
    }
    write_file(file, pack({CONTENTS: json_bytes(contents), **members}))


def load_parts(file: File, parse: ParseArithmetic, check_plan: Callable[[Plan], None]) -> list[Part]:
    """`parse` reads a formula's arithmetic, and `check_plan` refuses what a fit would have."""
    data, shown = read_file(file, SIGNATURE), name_of(file)
    try:
        members = unpack(data, shown)
        try:
            return _read_parts(members, parse, check_plan)
        except Damaged:
            raise
        except _REFUSALS as error:
            cause = str(error).partition("\n")[0].rstrip(".")
            raise Damaged(f"it holds no valid model ({cause})") from error
    except Damaged as fault:
        raise DataError(f"{shown} is damaged: {fault}. Restore it, or fit again.") from fault.__cause__


def _write_part(part: Part, folder: str, out: Members) -> Json:
    encoder = part.joint or part.encoder
    first_stage = part.first_stage or (part if part.joint else None)
    outcomes = part.outcomes
    if first_stage:  # The joint encoder reads the first stage's columns, and then the outcomes.
        outcomes = [v.number.input for v in encoder.values[len(first_stage.encoder.values) :] if v.number]
    described = {
        "outcomes": [encoder.plan.outcomes.index(outcome) for outcome in outcomes],
        **write_sample(encoder, part.design.known, folder, out),
    }
    if first_stage:
        described["endogenous"] = _describe_endogenous(first_stage, encoder.plan)
        described["first_stage"] = write_regression(first_stage, f"{folder}/first_stage", out)
    if part is not first_stage:
        described["regression"] = write_regression(part, f"{folder}/regression", out)
    if part.instrument_tests:
        out[f"{folder}/tests.arrow"] = tests_bytes(part.instrument_tests)
    return described


def _describe_endogenous(first_stage: Part, plan: Plan) -> list[Json]:
    described = []
    for outcome, value in zip(
        first_stage.outcomes, first_stage.encoder.values[first_stage.model.outcomes], strict=True
    ):
        position = next(
            position
            for position, term in enumerate(plan.regressors)
            if plan.roles[position] == "endogenous" and term.as_input(outcome.label) == outcome
        )
        described.append(describe_column(outcome.label, position, value))
    return described


def _read_parts(members: Members, parse: ParseArithmetic, check_plan: Callable[[Plan], None]) -> list[Part]:
    require(CONTENTS in members, f"{CONTENTS} is missing")
    contents = Record.parse(members[CONTENTS], CONTENTS)
    plan = read_plan(contents.record("model"), parse)
    check_plan(plan)
    survey, samples = read_survey(plan, contents, members), contents.records("samples")
    fitted = [sample.positions("outcomes", len(plan.outcomes)) for sample in samples]
    is_first_stage = plan.has_instruments and len(samples) == 1 and "regression" not in samples[0]
    is_complete = sorted(i for positions in fitted for i in positions) == list(range(len(plan.outcomes)))
    require(all(fitted) and (is_complete or is_first_stage), "its samples do not match its outcomes")

    parts = []
    for i, (sample, positions) in enumerate(zip(samples, fitted, strict=True)):
        folder, outcomes = f"samples/{i}", [plan.outcomes[position] for position in positions]
        encoder = read_sample(plan, survey, sample, folder, members)
        encoder.values = [Value.of(outcome) for outcome in outcomes]
        if not plan.has_instruments:
            parts.append(
                read_regression(
                    sample.record("regression"), outcomes, encoder, f"{folder}/regression", members
                )
            )
            continue
        first_stage = _read_first_stage(sample, encoder, folder, members)
        parts.append(
            first_stage
            if is_first_stage
            else _read_second_stage(sample, outcomes, encoder, first_stage, folder, members)
        )
    return parts


def _read_first_stage(sample: Record, encoder: Encoder, folder: str, members: Members) -> Part:
    plan = encoder.plan
    endogenous, values = [], []
    for column in sample.records("endogenous"):
        name, position, value = read_column(column, encoder)
        require(plan.roles[position] == "endogenous", f"{name!r} is not endogenous")
        endogenous.append(plan.regressors[position].as_input(name))
        values.append(value)
    stage = for_stage(encoder, plan.without("endogenous", endogenous), values)
    part = read_regression(sample.record("first_stage"), endogenous, stage, f"{folder}/first_stage", members)
    return replace(part, joint=replace(encoder, values=part.encoder.values + encoder.values))


def _read_second_stage(
    sample: Record, outcomes: list[Input], encoder: Encoder, first_stage: Part, folder: str, members: Members
) -> Part:
    stage = for_stage(encoder, encoder.plan.without("instrument", encoder.plan.outcomes), encoder.values)
    part = read_regression(sample.record("regression"), outcomes, stage, f"{folder}/regression", members)
    table = Table(members, f"{folder}/tests.arrow", part.model.groups.size)
    tests = read_tests(table, len(first_stage.outcomes), len(outcomes))
    return replace(part, first_stage=first_stage, instrument_tests=tests, joint=first_stage.joint)
