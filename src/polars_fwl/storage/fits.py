"""Save and load a whole fit: its model, its keys, and what was fitted to each sample."""

from collections.abc import Callable

import polars as pl

from polars_fwl.errors import DataError, FwlError
from polars_fwl.pipeline.part import Part
from polars_fwl.spec.plan import Plan
from polars_fwl.storage.archive import SIGNATURE, Members, pack, unpack
from polars_fwl.storage.columns import ParseArithmetic
from polars_fwl.storage.encoding import read_survey, write_survey
from polars_fwl.storage.files import File, name_of, read_file, write_file
from polars_fwl.storage.records import Damaged, Record, json_bytes, require
from polars_fwl.storage.samples import read_samples, write_samples
from polars_fwl.storage.specification import describe_model, read_plan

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
        "samples": write_samples(parts, members),
    }
    write_file(file, pack({CONTENTS: json_bytes(contents), **members}))


def load_parts(file: File, parse: ParseArithmetic, check_plan: Callable[[Plan], None]) -> list[Part]:
    """`parse` reads a formula's arithmetic, and `check_plan` refuses what a fit would have."""
    data, shown = read_file(file, SIGNATURE), name_of(file)
    try:
        return _read_parts(unpack(data, shown), parse, check_plan)
    except Damaged as fault:
        raise DataError(f"{shown} is damaged: {fault}. Restore it, or fit again.") from fault.__cause__


def _read_parts(members: Members, parse: ParseArithmetic, check_plan: Callable[[Plan], None]) -> list[Part]:
    require(CONTENTS in members, f"{CONTENTS} is missing")
    contents = Record.parse(members[CONTENTS], CONTENTS)
    try:
        plan = read_plan(contents.record("model"), parse)
        check_plan(plan)
        survey = read_survey(plan, contents, members)
        return read_samples(contents.records("samples"), plan, survey, members)
    except Damaged:
        raise
    except _REFUSALS as error:
        cause = str(error).partition("\n")[0].rstrip(".")
        raise Damaged(f"it holds no valid model ({cause})") from error
