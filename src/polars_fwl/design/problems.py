"""State a plan as the estimator's problem."""

from collections import Counter
from typing import Any

import numpy as np
import polars as pl

from polars_fwl.design.buffers import noise_of
from polars_fwl.design.encoder import Encoder, Value
from polars_fwl.design.origins import Reading
from polars_fwl.design.powers import by_group, cells_of
from polars_fwl.design.survey import Survey
from polars_fwl.estimation.problem import (
    ANY_LEVEL,
    FLOAT64_NOISE,
    AbsorbedTerm,
    Dummies,
    Noise,
    Problem,
    Resolution,
)
from polars_fwl.spec.absorbed import Absorbed
from polars_fwl.spec.regressors import Number, is_wide

WAVE_NOISE = 1e-10  # A wave that should vanish at the sampled times leaves its angle's rounding error.
WHOLE_UP_TO: dict[Any, float] = {pl.Float16: 2.0**11, pl.Float32: 2.0**24}  # Whole numbers are exact so far.

# Under the distance, whole numbers are read exactly and differ by more than their supposed noise. Under the
# ratio, rounding errors are at most 1e-10 of the spread.
WIDE_INTEGERS = Resolution(safe_distance=2.0**49, safe_ratio=1e6)
# These times are read exactly, but could be taken for noise: at about a hundred times these limits.
FLOAT32_TIMES = Resolution(safe_distance=2.0**15, safe_ratio=1e5)
FLOAT16_TIMES = Resolution(safe_distance=0.0, safe_ratio=0.0)  # Their noise can hide a power anywhere.


def problem_of(encoder: Encoder, n_targets: int) -> Problem:
    """The last `n_targets` of the encoder's values are regressed on the others."""
    plan, survey = encoder.plan, encoder.survey
    values = encoder.values[: len(encoder.values) - n_targets]
    noise = _noise(encoder, [value.number for value in values])
    return Problem(
        len(values),
        n_targets,
        _with_noise_of_shifts(noise, encoder, values) if encoder.offsets else noise,
        survey.keys[plan.group_slots],
        tuple(_term(encoder, term) for term in plan.absorbed),
        plan.intercept,
        plan.weights is not None,
        plan.model.frequency,
        plan.model.drop_singletons,
        survey.rows,
        None if plan.absorbed else _dummies(values, survey),
        has_robust_errors=plan.covariance.method != "iid",
        resolutions=tuple(_value_resolution(encoder, value.number) for value in encoder.values),
        narrow=tuple(i for i, value in enumerate(values) if _may_be_exact(encoder, value.number)),
    )


def _relative_noise(encoder: Encoder, number: Number) -> float:
    """A polynomial in a rounded time is still that polynomial, so only the first power has the time's."""
    if number.power > 1 or number.input.slot in (encoder.exact or ()):
        return FLOAT64_NOISE
    return noise_of(number.input.dtype)


def _with_noise_of_shifts(noise: Noise, encoder: Encoder, values: list[Value]) -> Noise:
    """Shifting a float makes it small, but its rounding errors keep their size."""
    floor = noise.floor
    cells = {}
    for column, (number, dummy) in enumerate(values):
        offsets = encoder.offsets.get(Reading.of_value(number)) if number else None
        if not (number and offsets and number.input.dtype.is_float() and offsets.values.any()):
            continue
        if number.per not in cells:
            cells[number.per] = cells_of(encoder, number.per)
        with np.errstate(all="ignore"):
            steepest_slope = number.power * offsets.widths ** (number.power - 1)
            errors = noise.relative[column] * abs(offsets.values) * steepest_slope
        errors = by_group(encoder, offsets, errors, cells[number.per], dummy)
        if floor is noise.floor:
            floor = np.repeat(floor, len(errors), axis=0)
        floor[:, column] = errors
    return Noise(noise.relative, floor)


def _may_be_exact(encoder: Encoder, number: Number | None) -> bool:
    return encoder.exact is None and number is not None and number.input.dtype in WHOLE_UP_TO


def _value_resolution(encoder: Encoder, number: Number | None) -> Resolution | None:
    if encoder.exact is not None or number is None or number.power or number.per:
        return None
    return WIDE_INTEGERS if number.input.slot in encoder.survey.origins else None


def _base_resolution(encoder: Encoder, base: Number) -> Resolution | None:
    dtype = base.input.dtype
    if encoder.exact is not None:
        return None
    if dtype in WHOLE_UP_TO:
        return FLOAT32_TIMES if dtype == pl.Float32 else FLOAT16_TIMES
    return WIDE_INTEGERS if is_wide(dtype) else None


def _noise(encoder: Encoder, numbers: list[Number | None]) -> Noise:
    relative = [_relative_noise(encoder, number) if number else 0.0 for number in numbers]
    return Noise.of(relative, [WAVE_NOISE if number and number.is_wave else 0.0 for number in numbers])


def _dummies(values: list[Value], survey: Survey) -> Dummies | None:
    """By the key that has the most."""
    positions = [value.dummy.key for value in values if value.dummy]
    if not positions:
        return None
    key = list(survey.keys.values())[Counter(positions).most_common(1)[0][0]]
    dummies = Dummies(key, [], [], [], [])
    base_places: dict[Number | None, int] = {None: 0}
    for regressor, (number, dummy) in enumerate(values):
        if not dummy or dummy.key != key.position:
            dummies.sources.append(regressor)
            dummies.levels.append(ANY_LEVEL)
            dummies.places.append(len(dummies.sources))
            continue
        if number not in base_places:
            dummies.bases.append(len(dummies.sources))
            dummies.sources.append(regressor)
            base_places[number] = len(dummies.sources)
        dummies.levels.append(dummy.level)
        dummies.places.append(base_places[number])
    return dummies


def _term(encoder: Encoder, term: Absorbed) -> AbsorbedTerm:
    plan = encoder.plan
    degrees = {plan.bases.index(base): degree for base, degree in term.degrees.items()}
    noise = _noise(encoder, [base for base, degree in term.degrees.items() for _ in range(degree)])
    resolutions = {
        position: resolution
        for position in degrees
        if (resolution := _base_resolution(encoder, plan.bases[position]))
    }
    key = encoder.survey.keys[plan.in_groups(term.keys)]
    return AbsorbedTerm(key, degrees, noise, is_effect=bool(term.keys), resolutions=resolutions)
