"""State a plan as the estimator's problem."""

from collections import Counter

from polars_fwl.design.buffers import noise_of
from polars_fwl.design.encoder import Encoder, Value
from polars_fwl.design.survey import Survey
from polars_fwl.estimation.problem import (
    ANY_LEVEL,
    AbsorbedTerm,
    Dummies,
    Noise,
    Problem,
)
from polars_fwl.spec.plan import Absorbed, Number, Plan

WAVE_NOISE = 1e-10  # A wave that should vanish at the sampled times leaves its angle's rounding error.


def problem_of(encoder: Encoder, n_targets: int) -> Problem:
    """The last `n_targets` of the encoder's values are regressed on the others."""
    plan, survey = encoder.plan, encoder.survey
    values = encoder.values[: len(encoder.values) - n_targets]
    return Problem(
        len(values),
        n_targets,
        _noise([value.number for value in values]),
        survey.keys[plan.group_slots],
        tuple(_term(plan, survey, term) for term in plan.absorbed),
        plan.intercept,
        plan.weights is not None,
        plan.model.frequency,
        plan.model.drop_singletons,
        survey.rows,
        None if plan.absorbed else _dummies(values, survey),
        has_robust_errors=plan.covariance.method != "iid",
    )


def _noise(numbers: list[Number | None]) -> Noise:
    relative = [noise_of(number.input.dtype) if number else 0.0 for number in numbers]
    return Noise.of(relative, [WAVE_NOISE if number and number.is_wave else 0.0 for number in numbers])


def _dummies(values: list[Value], survey: Survey) -> Dummies | None:
    """By the key that has the most."""
    positions = [value.dummy[0] for value in values if value.dummy]
    if not positions:
        return None
    key = list(survey.keys.values())[Counter(positions).most_common(1)[0][0]]
    dummies = Dummies(key, [], [], [], [])
    base_places: dict[Number | None, int] = {None: 0}
    for regressor, (number, dummy) in enumerate(values):
        if not dummy or dummy[0] != key.position:
            dummies.sources.append(regressor)
            dummies.levels.append(ANY_LEVEL)
            dummies.places.append(len(dummies.sources))
            continue
        if number not in base_places:
            dummies.bases.append(len(dummies.sources))
            dummies.sources.append(regressor)
            base_places[number] = len(dummies.sources)
        dummies.levels.append(dummy[1])
        dummies.places.append(base_places[number])
    return dummies


def _term(plan: Plan, survey: Survey, term: Absorbed) -> AbsorbedTerm:
    degrees = {plan.bases.index(base): degree for base, degree in term.degrees.items()}
    noise = _noise([base for base, degree in term.degrees.items() for _ in range(degree)])
    return AbsorbedTerm(survey.keys[plan.in_groups(term.keys)], degrees, noise, is_effect=bool(term.keys))
