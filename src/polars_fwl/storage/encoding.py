"""How rows become numbers: the levels of keys, and where columns are measured from.

Slots are private to one binding, so a key or a number is known by its position in the model, and its
label confirms that.
"""

import numpy as np
import polars as pl

from polars_fwl.design.encoder import Encoder, Value
from polars_fwl.design.keys import Dictionary
from polars_fwl.design.origins import Offsets, Reading
from polars_fwl.design.survey import Survey
from polars_fwl.kernels.jit import Flags
from polars_fwl.spec.inputs import Input
from polars_fwl.spec.plan import Plan
from polars_fwl.spec.regressors import Number, is_wide
from polars_fwl.storage.archive import Members
from polars_fwl.storage.dtypes import describe_dtype, read_dtype
from polars_fwl.storage.records import Json, Record, require
from polars_fwl.storage.tables import Table, levels_bytes, read_levels, table_bytes

MAX_ORIGIN = 2**128


def write_survey(plan: Plan, survey: Survey, out: Members) -> Json:
    """What all samples share."""
    columns, keys = _key_columns(plan), []
    for position, slots in enumerate(plan.model_keys()):
        levels = survey.dictionaries[slots].levels
        if slots:
            out[f"keys/{position}.arrow"] = levels_bytes(levels)
        labels = [columns[slot].label for slot in slots]
        keys.append(
            {"columns": labels, "dtypes": list(map(describe_dtype, levels.dtypes, labels, strict=True))}
        )
    return {
        "keys": keys,
        "numbers": [
            {"label": number.label, "origin": int(survey.origins.get(reading.slot, 0))}
            for reading, number in _numbers(plan).items()
        ],
    }


def read_survey(plan: Plan, record: Record, members: Members) -> Survey:
    survey, columns = Survey(), _key_columns(plan)
    keys, numbers = record.records("keys"), record.records("numbers")
    require(len(keys) == len(plan.model_keys()), "its keys do not match its model")
    for position, (key, slots) in enumerate(zip(keys, plan.model_keys(), strict=True)):
        labels = [columns[slot].label for slot in slots]
        require(key.listed("columns", str) == labels, "its keys do not match its model")
        dtypes = dict(zip(slots, map(read_dtype, key.get("dtypes", list)), strict=True))
        levels = read_levels(members, f"keys/{position}.arrow", dtypes) if slots else pl.DataFrame()
        survey.add_levels(slots, Dictionary(levels), plan.group_slots)
        groups, n_groups = survey.keys[slots].groups, survey.keys[plan.group_slots].size
        if slots[: len(plan.group_slots)] == plan.group_slots:
            require(groups.max(initial=0) == n_groups - 1, f"keys/{position}.arrow has other groups")

    require(len(numbers) == len(_numbers(plan)), "its numbers do not match its model")
    for number, described in zip(_numbers(plan).values(), numbers, strict=True):
        origin = described.position("origin", MAX_ORIGIN, lowest=-MAX_ORIGIN)
        require(not origin or is_wide(number.input.dtype), f"{number.label!r} cannot have an origin")
        if is_wide(number.input.dtype):
            survey.origins[number.input.slot] = origin
    return survey


def write_encoder(encoder: Encoder, known: dict[int, Flags], folder: str, out: Members) -> Json:
    """What one sample settled. With instruments, the encoder is that of both stages."""
    plan = encoder.plan
    for position, in_sample in known.items():
        out[f"{folder}/keys/{position}.arrow"] = table_bytes({"in_sample": in_sample})
    exact, first_times = [], dict(encoder.first_times)
    for position, reading in enumerate(_numbers(plan)):
        if offsets := encoder.offsets.get(reading):
            arrays = {"offset": offsets.values, "width": offsets.widths}
            out[f"{folder}/offsets/{position}.arrow"] = table_bytes(arrays)
        if reading.slot in first_times:
            out[f"{folder}/first_times/{position}.arrow"] = table_bytes(
                {"ticks": first_times.pop(reading.slot)}
            )
        if reading.slot in (encoder.exact or ()):
            exact.append(position)
    return {"exact": exact}


def read_encoder(
    plan: Plan, survey: Survey, outcomes: list[Input], record: Record, folder: str, members: Members
) -> Encoder:
    """It reads only the outcomes so far, and has the levels of the sample."""
    numbers, n_groups = _numbers(plan), survey.keys[plan.group_slots].size
    readings = list(numbers)
    exact = [readings[position].slot for position in record.positions("exact", len(readings))]
    encoder = Encoder(plan, survey, list(map(Value.of, outcomes)), exact=exact)
    encoder.known = {}
    for key in (survey.keys[factor.slot,] for factor in plan.factors):
        table = Table(members, f"{folder}/keys/{key.position}.arrow", key.size)
        encoder.known[key.position] = table.flags("in_sample")
    for position, (reading, number) in enumerate(numbers.items()):
        if (name := f"{folder}/offsets/{position}.arrow") in members:
            key = survey.keys[tuple(dict.fromkeys(plan.group_slots + reading.per))]
            table = Table(members, name, key.size)
            encoder.offsets[reading] = Offsets(key, table.floats("offset"), table.floats("width"))
            require(np.isfinite(encoder.offsets[reading].values).all(), f"{name} is not finite")
        if (name := f"{folder}/first_times/{position}.arrow") in members:
            ticks, dtype = Table(members, name, n_groups).integers("ticks"), number.input.dtype
            is_time = dtype.is_temporal() and not pl.Series(ticks).cast(dtype, strict=False).has_nulls()
            require(reading.role == "trend" and is_time, f"{name} is not the start of a trend")
            encoder.first_times[reading.slot] = ticks
    return encoder


def _key_columns(plan: Plan) -> dict[str, Input]:
    """By slot."""
    columns = [*plan.groups, *(key for term in plan.absorbed for key in term.keys), *plan.factors]
    return {column.slot: column for column in columns}


def _numbers(plan: Plan) -> dict[Reading, Number]:
    """Those of the outcomes, the regressors and the absorbed slopes. A trend's powers are one."""
    numbers: dict[Reading, Number] = {}
    for number in [*(Number(outcome, outcome.label) for outcome in plan.outcomes), *plan.numbers]:
        numbers.setdefault(Reading.of_value(number), number)
    for base in plan.bases:
        numbers.setdefault(Reading.of_base(base), base)
    return numbers
