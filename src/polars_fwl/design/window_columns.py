"""The columns of a rolling fit, as the kernels take them.

A transform reports no coefficients, so any columns with the right span will do. The factor with the most
levels is absorbed and has no columns, and each other factor has a dummy for every level.

A trend's powers are measured from each window's newest row, and their origin moves by Horner's rule: for
a polynomial of degree d, d sweeps that each add a multiple of one power to the next, from the top down.
"""

from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np
import polars as pl

from polars_fwl.design.fixed_terms import fixed_design
from polars_fwl.design.keys import Coder
from polars_fwl.design.matrix import Design
from polars_fwl.design.survey import Survey
from polars_fwl.design.text_numbers import refuse_parsable_text
from polars_fwl.design.window_numbers import is_known, read_levels
from polars_fwl.errors import LimitError
from polars_fwl.estimation.lineup import Lineup
from polars_fwl.kernels.jit import Ints
from polars_fwl.kernels.window_rows import CONSTANT, EVERY_ROW, MISSING
from polars_fwl.spec.absorbed import Absorbed
from polars_fwl.spec.inputs import Input
from polars_fwl.spec.plan import Plan
from polars_fwl.spec.regressors import Number

MAX_COLUMNS = 400  # Each window costs their cube.
MAX_DEGREE = 10  # Higher powers are so nearly collinear that even double-double leaves few digits.


class Column(NamedTuple):
    """A number, or 1, that counts only in the rows with one level of a key."""

    number: Number | None
    power: int = 0  # If set, the column is this power of the number, with an origin that moves.
    key: int = EVERY_ROW
    level: int = 0


class Step(NamedTuple):
    """As the origin moves, a power gains `sign` times the distance times a lower one."""

    column: int
    lower_power: int
    sign: int


@dataclass
class WindowColumns:
    columns: list[Column] = field(default_factory=list)
    keys: list[Ints] = field(default_factory=list)  # The level at each position.
    factors: list[tuple[int, int]] = field(default_factory=list)  # The ranges that hold all a key's dummies.
    steps: list[Step] = field(default_factory=list)  # Those of one sweep, for all the columns.
    absorbed: Ints | None = None  # The level at each position.
    n_absorbed: int = 1

    def sweeps(self) -> list[Step]:
        """All the steps that move the origin, in order."""
        downwards = sorted(self.steps, key=lambda step: -self.columns[step.column].power)
        degree = max((column.power for column in self.columns), default=0)
        return [
            step for sweep in range(degree) for step in downwards if self.columns[step.column].power > sweep
        ]


def check_size(n_columns: int, degree: int, label: str) -> None:
    if degree > MAX_DEGREE:
        raise LimitError(
            f"A trend on moving windows is limited to degree {MAX_DEGREE}, not {degree}. "
            "Lower it, and follow the curve with a shorter window or a half-life."
        )
    if n_columns > MAX_COLUMNS:
        raise LimitError(
            f"With {label!r}, a fit on moving windows has {n_columns:,} columns, and the limit is "
            f"{MAX_COLUMNS}. Fit each level of a factor alone with group_by=, "
            "or use fwl.fourier for a long season."
        )


def columns_of_transform(plan: Plan, coder: Coder, lineup: Lineup) -> WindowColumns:
    _check_text(plan, coder)
    found = WindowColumns()
    levels = [read_levels(coder, term.keys, lineup) if term.keys else (None, 1) for term in plan.absorbed]
    effects = [i for i, term in enumerate(plan.absorbed) if term.keys and not term.degrees]
    largest = max(effects, key=lambda i: levels[i][1], default=None)
    for i, (term, (codes, n_levels)) in enumerate(zip(plan.absorbed, levels, strict=True)):
        if i == largest:
            found.absorbed = codes
            found.n_absorbed = max(n_levels, 1)
        else:
            _add_absorbed_term(found, term, codes, max(n_levels, 1))

    observed = {factor.slot: _observed_levels(coder, factor) for factor in plan.factors}
    if all(map(len, observed.values())):
        add_regressors(found, *fixed_design(plan, observed), coder.frame, lineup)
    else:  # No row is usable.
        found.absorbed = np.full(lineup.n_rows, MISSING)
    return found


def _check_text(plan: Plan, coder: Coder) -> None:
    survey = Survey()
    for column in plan.bare_text:
        survey.add_key((column.slot,), coder, ())
    refuse_parsable_text(plan, survey)


def _observed_levels(coder: Coder, factor: Input) -> pl.Series:
    levels = coder.codes((factor.slot,))[0].levels.to_series()
    return levels.filter(is_known(levels))


def _add_absorbed_term(found: WindowColumns, term: Absorbed, codes: Ints | None, n_levels: int) -> None:
    columns = found.columns
    per_level = sum(term.degrees.values()) + (codes is not None)
    check_size(len(columns) + n_levels * per_level, max(term.degrees.values(), default=0), term.label)
    key = EVERY_ROW
    first_dummy = len(columns)
    if codes is not None:
        key = len(found.keys)
        found.keys.append(codes)
        found.factors.append((first_dummy, first_dummy + n_levels))
        columns += [Column(None, 0, key, level) for level in range(n_levels)]
    for base, degree in term.degrees.items():
        for level in range(n_levels):
            if base.is_wave or (degree == 1 and codes is None):  # Centring is all that a plain line needs.
                columns.append(Column(base, 0, key, level))
                continue
            lower_power = CONSTANT if codes is None else first_dummy + level
            for power in range(1, degree + 1):
                found.steps.append(Step(len(columns), lower_power, 1))
                lower_power = len(columns)
                columns.append(Column(base, power, key, level))


def add_regressors(
    found: WindowColumns, survey: Survey, design: Design, frame: pl.DataFrame, lineup: Lineup
) -> None:
    """Add the columns of a design, in its order."""
    keys = {}  # By their positions in the survey.
    dictionaries = list(survey.dictionaries.values())
    for name, (number, dummy) in zip(design.names[1:], design.values, strict=True):
        power = number.power if number else 0
        check_size(len(found.columns) + 1, power, name)
        if dummy is None:
            found.columns.append(Column(number, power))
            continue
        position, level = dummy
        if position not in keys:
            keys[position] = len(found.keys)
            found.keys.append(lineup.arrange(dictionaries[position].find(frame)))
        found.columns.append(Column(number, power, keys[position], level))
