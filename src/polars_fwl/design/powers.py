"""Fit a trend in powers of the time since a nearby moment, and report it in powers of the time itself.

Far from zero, Float64 cannot tell t, t² and t³ apart. So the column for power k in a cell of the trend's
factors is `d (t - s)^k`, where d is the cell's dummy and the *shift* s is its first time in the group. As

    d (t - s)^k = sum(C(k, j) (-s)^(k - j) d t^j)    over j from 0 to k,

the fitted columns are Z = X B, for the reported columns X and a unit upper triangular matrix B. The fit
Z c is then X (B c). A cell at a reference level has no `d t^j` of its own: that is the column of its margin,
less those of the margin's other cells. If a model lacks any of those, it is fitted without a shift.

For a temporal trend, t itself is the days since the group's first time.
"""

import math
from collections import Counter
from dataclasses import replace

import numpy as np
import polars as pl

from polars_fwl.design.buffers import measured
from polars_fwl.design.encoder import Dummy, Encoder
from polars_fwl.design.matrix import Design
from polars_fwl.design.origins import Offsets, Reading
from polars_fwl.kernels.jit import Floats, Ints
from polars_fwl.runtime.blocks import ONE_LEVEL
from polars_fwl.spec.inputs import Input
from polars_fwl.spec.plan import Slots
from polars_fwl.spec.regressors import Regressor
from polars_fwl.spec.times import ticks_per_day

# Times that come within this share of their width of zero are well enough placed, and stay exact unshifted.
NEAR_ZERO = 0.25
EXACT_INTEGERS = 2.0**53  # Float64 holds every whole number below this.

type Cell = tuple[int | None, ...]  # The level of each of a trend's factors; None stands for all of them.
type Combination = Counter[int]  # A multiple for each of some columns.


def trend_offsets(encoder: Encoder, time: Input, firsts: Offsets) -> Offsets:
    """Those that shift a trend, given each level's first time."""
    zero = _reported_zero(encoder, time, firsts)
    margin = NEAR_ZERO * firsts.widths
    is_near = (firsts.values - margin <= zero) & (zero <= firsts.values + firsts.widths + margin)
    return replace(firsts, values=np.where(is_near, zero, firsts.values))


def with_shifts_undone(design: Design, encoder: Encoder) -> tuple[Design, Encoder]:
    """The design with its matrix B, and the encoder without any shift that B cannot undo."""
    times = {Reading.of_value(n): n.input for n, _ in design.values if n}
    trends = [reading for reading in encoder.offsets if reading.role == "trend" and reading in times]
    offsets = dict(encoder.offsets)
    matrix = None
    for reading in trends:
        time = times[reading]
        if not shifts_of(encoder, time, offsets[reading]).any():
            continue
        entries = _entries(design, encoder, reading, time)
        if entries is None:
            offsets[reading] = replace(
                offsets[reading], values=_reported_zero(encoder, time, offsets[reading])
            )
            continue
        if matrix is None:
            n_groups = encoder.survey.keys[encoder.plan.group_slots].size
            matrix = np.tile(np.eye(len(design.names)), (n_groups, 1, 1))
        for row, column, values in entries:
            matrix[:, row, column] += values
    return replace(design, to_reported=matrix), replace(encoder, offsets=offsets)


def shifts_of(encoder: Encoder, time: Input, offsets: Offsets) -> Floats:
    """The shift s of each level, in the units that are reported."""
    origin = encoder.survey.origins.get(time.slot, 0)
    if not time.dtype.is_temporal():
        return offsets.values + float(origin)
    firsts = pl.Series(encoder.first_times[time.slot][offsets.groups()])
    return -measured(firsts, firsts.dtype, origin, offsets.values) / ticks_per_day(time.dtype)


def cells_of(encoder: Encoder, per: Slots) -> Ints:
    """For each level of a trend's offsets, the level that its columns' dummy has; empty without dummies."""
    if not per:
        return ONE_LEVEL
    survey = encoder.survey
    slots = tuple(dict.fromkeys([*encoder.plan.group_slots, *per]))
    return survey.dictionaries[per].find(survey.dictionaries[slots].levels)


def by_group(encoder: Encoder, offsets: Offsets, values: Floats, cells: Ints, dummy: Dummy | None) -> Floats:
    """Of the values by level, those of a dummy's cell; zero for a group without it."""
    in_cell = np.flatnonzero(cells == dummy.level) if dummy else slice(None)
    result = np.zeros(encoder.survey.keys[encoder.plan.group_slots].size)
    result[offsets.groups()[in_cell]] = values[in_cell]
    return result


def _reported_zero(encoder: Encoder, time: Input, offsets: Offsets) -> Floats:
    """The offsets that give no shift."""
    origin = encoder.survey.origins.get(time.slot, 0)
    if not time.dtype.is_temporal():
        return np.full(offsets.key.size, -float(origin))
    firsts = pl.Series(encoder.first_times[time.slot])
    return measured(firsts, firsts.dtype, origin)[offsets.groups()]


@np.errstate(all="ignore")
def _entries(
    design: Design, encoder: Encoder, reading: Reading, time: Input
) -> list[tuple[int, int, Floats]] | None:
    """Those of B above its diagonal for one trend, as row, column and value by group."""
    offsets = encoder.offsets[reading]
    shifts = shifts_of(encoder, time, offsets)
    cells = cells_of(encoder, reading.per)
    lower = _LowerPowers(design, encoder, reading.per, time)
    entries = []
    for column, (number, dummy) in enumerate(design.values, 1):
        if number is None or Reading.of_value(number) != reading:
            continue
        shift = by_group(encoder, offsets, shifts, cells, dummy)
        if not shift.any():
            continue
        power = max(number.power, 1)
        for j in range(power):
            combination = lower.combination(j, lower.cell_of_column[column])
            if combination is None or max(combination) > column:
                return None
            factor = math.comb(power, j) * (-shift) ** (power - j)
            entries += [(row, column, multiple * factor) for row, multiple in combination.items()]
    return entries


class _LowerPowers:
    """Writes `d t^j`, for the dummy d of any cell, as a combination of the reported columns."""

    def __init__(self, design: Design, encoder: Encoder, per: Slots, time: Input) -> None:
        self.survey = encoder.survey
        self.per = per
        self.columns: dict[tuple[int, Cell], int] = {}
        self.cell_of_column: dict[int, Cell] = {}
        everywhere = (None,) * len(per)
        if encoder.plan.intercept:
            self.columns[0, everywhere] = 0
        cells_by_key: dict[Slots, list[Cell]] = {}
        for column, (_, dummy) in enumerate(design.values, 1):
            term = encoder.plan.regressors[design.terms[column]]
            power = _power_of(term, time)
            slots = tuple(factor.input.slot for factor in term.factors)
            if power is None or not set(slots) <= set(per) or (dummy and dummy.level < 0):
                continue
            if dummy and slots not in cells_by_key:
                cells_by_key[slots] = self._cells(slots)
            self.cell_of_column[column] = cells_by_key[slots][dummy.level] if dummy else everywhere
            self.columns.setdefault((power, self.cell_of_column[column]), column)

        known = [design.known[self.survey.keys[slot,].position] for slot in per]
        self.in_sample = [
            cell
            for cell in (self._cells(per) if per else [])
            if all(levels[code] for levels, code in zip(known, cell, strict=True))
        ]

    def _cells(self, slots: Slots) -> list[Cell]:
        """The levels of a key that is made of some of the trend's factors."""
        levels = self.survey.dictionaries[slots].levels
        codes = [
            self.survey.dictionaries[slot,].find(levels).tolist() if slot in slots else [None] * levels.height
            for slot in self.per
        ]
        return list(zip(*codes, strict=True))

    def combination(self, power: int, cell: Cell, first_factor: int = 0) -> Combination | None:
        """None if there is none. Only the factors from `first_factor` on may be at a reference level."""
        if (power, cell) in self.columns:
            return Counter({self.columns[power, cell]: 1})
        for factor in range(first_factor, len(cell)):
            if cell[factor] is not None and (found := self._rest_of_margin(power, cell, factor)):
                return found
        return None

    def _rest_of_margin(self, power: int, cell: Cell, factor: int) -> Combination | None:
        def at(level: int | None) -> Cell:
            return (*cell[:factor], level, *cell[factor + 1 :])

        margin = at(None)
        total = self.combination(power, margin, factor + 1)
        if total is None:
            return None
        levels = {other[factor] for other in self.in_sample if _contains(margin, other)}
        for level in levels - {cell[factor]}:
            other = self.combination(power, at(level), factor + 1)
            if other is None:
                return None
            total.subtract(other)
        return total


def _contains(margin: Cell, cell: Cell) -> bool:
    return all(wanted in (None, level) for wanted, level in zip(margin, cell, strict=True))


def _power_of(term: Regressor, time: Input) -> int | None:
    """The power of the time that a term's dummies multiply, or None if they multiply anything else."""
    if term.number is None:
        return 0
    if term.number.power:
        return term.number.power if term.number.input.identity == time.identity else None
    numbers = [part.identity for part in term.parts if isinstance(part, Input)]
    return 1 if numbers == [time.identity] else None
