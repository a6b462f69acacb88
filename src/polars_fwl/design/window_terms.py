"""The columns of a rolling fit that reports coefficients. They are those of `ols`, known from the schema."""

from collections import Counter
from typing import NamedTuple

import numpy as np
import polars as pl

from polars_fwl.design.encoder import Dummy
from polars_fwl.design.fixed_terms import Levels, combinations_of, declared_levels, fixed_design
from polars_fwl.design.matrix import Design
from polars_fwl.design.survey import Survey
from polars_fwl.design.window_columns import Step, WindowColumns, add_regressors, check_size
from polars_fwl.errors import ArgumentError
from polars_fwl.estimation.lineup import Lineup
from polars_fwl.kernels.jit import Ints
from polars_fwl.kernels.window_rows import CONSTANT
from polars_fwl.spec.plan import Plan
from polars_fwl.spec.regressors import Number

WORTH_ABSORBING = 16  # Fewer dummies cost little as columns.
_REMEDY = "Cast it to an Enum. For fitted values or residuals alone, any factor works with fit_on=fwl.Past()."


class AbsorbedFactor(NamedTuple):
    term: int  # Its position among the plan's regressors.
    slot: str
    reference: int
    n_levels: int


class WindowTerms:
    """Making one refuses a plan that cannot be fitted."""

    def __init__(self, plan: Plan) -> None:
        levels = declared_levels(plan, _REMEDY)
        self.survey, self.design = fixed_design(plan, levels)
        self.absorbed = _factor_to_absorb(plan, self.design, levels)
        terms = self.design.terms
        # The columns of the design that are also the kernel's. The constant is the first.
        self._kept = [j for j, term in enumerate(terms) if not self.absorbed or term != self.absorbed.term]
        self._columns = self.design.with_columns(self._kept)
        degree = max((number.power for number in plan.numbers), default=0)
        check_size(len(self._columns.values), degree, self._columns.names[-1])
        self._steps = _steps_of_design(plan, self.survey, self._columns, levels)

    @property
    def n_estimates(self) -> int:
        """How many the kernel makes. The reference level has a place among them."""
        return len(self._kept) + (self.absorbed.n_levels if self.absorbed else 0)

    def places(self) -> list[int]:
        """For each column of the design, which of the kernel's estimates it has."""
        places = {j: place for place, j in enumerate(self._kept)}
        for j, (_, dummy) in enumerate(self.design.values, 1):
            if j not in places and dummy:
                places[j] = len(self._kept) + dummy.level
        return [places[j] for j in range(len(places))]

    def levels_of(self, slot: str, frame: pl.DataFrame, lineup: Lineup) -> Ints:
        return lineup.arrange(self.survey.dictionaries[slot,].find(frame))

    def columns(self, frame: pl.DataFrame, lineup: Lineup) -> WindowColumns:
        found = WindowColumns(steps=self._steps)
        add_regressors(found, self.survey, self._columns, frame, lineup)
        if self.absorbed:
            found.absorbed = self.levels_of(self.absorbed.slot, frame, lineup)
            found.n_absorbed = self.absorbed.n_levels
        return found


def _factor_to_absorb(plan: Plan, design: Design, levels: Levels) -> AbsorbedFactor | None:
    """The largest that stands alone and spans all its levels with the intercept, if it is large."""
    in_trends = {slot for number in plan.numbers if number.power for slot in number.per}
    n_dummies = Counter(design.terms)
    candidates = [
        AbsorbedFactor(term, slot, references[0], len(levels[slot]))
        for slot, references, (term, _) in design.comparisons
        if len(plan.regressors[term].parts) == 1
        and slot not in in_trends
        and WORTH_ABSORBING <= n_dummies[term] == len(levels[slot]) - 1
    ]
    return max(candidates, key=lambda factor: factor.n_levels) if candidates and plan.intercept else None


def _steps_of_design(plan: Plan, survey: Survey, design: Design, levels: Levels) -> list[Step]:
    """For each power of a trend, write the next lower one in terms of the design's columns.

    It is usually one of them. But a reference level has no dummy: that is the constant less the others.
    """
    keys = list(survey.dictionaries)
    values = design.values
    steps = []
    for j, (number, dummy) in enumerate(values):
        if number is None or not number.power:
            continue
        slots = keys[dummy.key] if dummy else ()
        cells = combinations_of([levels[slot] for slot in slots]) if slots else pl.DataFrame({"one": [1]})
        candidates: dict[int, Dummy | None] = {}
        if number.power == 1 and plan.intercept:
            candidates[CONSTANT] = None
        for i, other in enumerate(values):
            if _is_next_lower(other.number, number) and (
                not other.dummy or set(keys[other.dummy.key]) <= set(slots)
            ):
                candidates[i] = other.dummy
        spanned = np.array([_holds(survey, each, cells) for each in candidates.values()], float)
        signs = _whole_combination(spanned.reshape(-1, cells.height).T, _holds(survey, dummy, cells))
        if signs is None:
            raise ArgumentError(
                f"{design.names[1 + j]!r} needs all its lower powers in x. "
                "Give the trends on that time one degree, and their factors no ref."
            )
        steps += [Step(j, i, sign) for i, sign in zip(candidates, signs.tolist(), strict=True) if sign]
    return steps


def _is_next_lower(other: Number | None, number: Number) -> bool:
    if other is None:
        return number.power == 1
    return other.input == number.input and 0 < other.power == number.power - 1


def _holds(survey: Survey, dummy: Dummy | None, cells: pl.DataFrame) -> np.ndarray:
    """A dummy's value in each cell."""
    if dummy is None:
        return np.ones(cells.height)
    return np.asarray(list(survey.dictionaries.values())[dummy.key].find(cells) == dummy.level, float)


def _whole_combination(columns: np.ndarray, target: np.ndarray) -> Ints | None:
    multiples = np.linalg.lstsq(columns, target)[0].round().astype(np.int64)
    return multiples if (columns @ multiples == target).all() else None
