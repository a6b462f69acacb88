"""Settle what depends on the sample: the levels of factors, and where columns are measured from."""

import copy
from collections.abc import Callable, Sequence
from dataclasses import replace

import numpy as np

from polars_fwl.design.encoder import Encoder, Value
from polars_fwl.design.footprint import check_footprint
from polars_fwl.design.matrix import Design, build_design
from polars_fwl.design.origins import Offsets, Reading
from polars_fwl.design.powers import EXACT_INTEGERS, trend_offsets, with_shifts_undone
from polars_fwl.design.problems import WHOLE_UP_TO, WIDE_INTEGERS, problem_of
from polars_fwl.design.survey import Survey
from polars_fwl.estimation.absorb.singletons import Singletons, find_singletons
from polars_fwl.estimation.census import Census, Range, take_census
from polars_fwl.estimation.problem import Key
from polars_fwl.estimation.resolution import CoarseColumns
from polars_fwl.kernels.jit import Flags, Floats, Ints
from polars_fwl.sources.reader import Passes
from polars_fwl.spec.inputs import Input
from polars_fwl.spec.plan import Plan, Slots


def settle_design(
    plan: Plan, survey: Survey, reader: Passes, outcomes: list[Input]
) -> tuple[Design, Encoder, Singletons | None]:
    """Factors, and trends that start at their first time, depend on the sample, so they cost a pass."""
    targets = [Value.of(outcome) for outcome in outcomes]
    trends = {
        Reading.of_value(number): number.input
        for number in plan.numbers
        if number.power or (number.per and survey.origins.get(number.input.slot))
    }
    if not plan.factors and not trends:
        design = _checked_design(plan, survey, reader, {}, outcomes)
        return design, Encoder(plan, survey, design.values + targets), None

    sample = _Sample(reader, Encoder(plan, survey, [*(Value.of(n.input) for n in plan.numbers), *targets]))
    dates = [time for time in dict.fromkeys(trends.values()) if time.dtype.is_temporal()]
    ranged = [(time, _key(sample.encoder, reading.per)) for reading, time in trends.items()]
    ranged += [(date, _key(sample.encoder, ())) for date in dates]
    factor_keys = [survey.keys[plan.in_groups([factor])] for factor in plan.factors]
    seen, ranges = sample.levels_and_ranges(factor_keys, ranged)

    by_slot = {factor.slot: levels for factor, levels in zip(plan.factors, seen, strict=True)}
    design = _checked_design(plan, survey, reader, by_slot, outcomes)
    first_times = {
        date.slot: sample.first_times(date, found.low)
        for date, found in zip(dates, ranges[len(trends) :], strict=True)
    }
    encoder = Encoder(plan, survey, design.values + targets, first_times)
    for (reading, time), found in zip(trends.items(), ranges, strict=False):
        encoder.offsets[reading] = trend_offsets(encoder, time, _at_lows(_key(encoder, reading.per), found))
    return *with_shifts_undone(design, encoder), sample.singletons


def _checked_design(
    plan: Plan, survey: Survey, reader: Passes, seen: dict[str, Flags], outcomes: list[Input]
) -> Design:
    design = build_design(plan, survey, seen)
    check_footprint(
        plan, survey, len(design.values), len(outcomes), spills=reader.spills, is_shared=reader.is_shared
    )
    return design


def with_digits_kept[Result](
    reader: Passes, encoder: Encoder, fit: Callable[[Encoder], Result], keys: Sequence[Key] = ()
) -> Result:
    """Fit; and if the sums show that the columns were read too coarsely, measure them and fit again.

    Regressors and outcomes then get offsets by group, or by whichever of some `keys` serves them best.
    Those must be absorbed, and then only residuals keep their meaning.
    """
    try:
        return fit(encoder)
    except CoarseColumns:
        pass  # Leaving this block first frees the sums.
    return fit(_measured(reader, encoder, keys or [_key(encoder, ())]))


def _measured(reader: Passes, encoder: Encoder, keys: Sequence[Key]) -> Encoder:
    """Find the narrow floats that are exact, and give offsets to the wide integers that need them."""
    numbers = [value.number for value in encoder.values if value.number]
    candidates = [(Reading.of_value(number), number.input, key) for number in numbers for key in keys]
    candidates += [
        (Reading.of_base(base), base.input, _key(encoder, base.per)) for base in encoder.plan.bases
    ]
    wanted = {
        (reading, key.position): (column, key)
        for reading, column, key in candidates
        if column.dtype in WHOLE_UP_TO or (column.slot in encoder.survey.origins and reading.role != "trend")
    }
    census = _Sample(reader, encoder).census([], list(wanted.values()), finds_whole=True)

    offsets = dict(encoder.offsets)
    exact = set()
    for (reading, position), found, is_whole in zip(wanted, census.ranges, census.is_whole, strict=True):
        column, key = wanted[reading, position]
        size = max(found.high.max(), -found.low.min())
        if column.dtype in WHOLE_UP_TO:
            if is_whole and size <= WHOLE_UP_TO[column.dtype]:
                exact.add(column.slot)
        elif size > WIDE_INTEGERS.safe_distance:
            choices = [_at_lows(key, found), *filter(None, [offsets.get(reading)])]
            offsets[reading] = min(choices, key=lambda choice: choice.widths.max())
    return replace(encoder, offsets=offsets, exact=sorted(exact))


def _key(encoder: Encoder, per: Slots) -> Key:
    return encoder.survey.keys[tuple(dict.fromkeys([*encoder.plan.group_slots, *per]))]


def _at_lows(key: Key, found: Range) -> Offsets:
    return Offsets(key, found.low, found.high - found.low)


class _Sample:
    """The rows that an encoder finds usable, less the singletons."""

    def __init__(self, reader: Passes, encoder: Encoder) -> None:
        self.reader = reader
        self.encoder = encoder
        self.singletons = find_singletons(reader.source(encoder), problem_of(encoder, 0))

    def census(self, keys: list[Key], ranged: list[tuple[Input, Key]], finds_whole: bool = False) -> Census:
        values = [*(Value.of(column) for column, _ in ranged), *self.encoder.values]
        source = self.singletons.leave_out(self.reader.source(replace(self.encoder, values=values)))
        return take_census(source, keys, [key for _, key in ranged], finds_whole)

    def levels_and_ranges(
        self, keys: list[Key], ranged: list[tuple[Input, Key]]
    ) -> tuple[list[Flags], list[Range]]:
        """A range that is asked for twice is found once."""
        distinct = {(column.slot, key.position): (column, key) for column, key in ranged}
        census = self.census(keys, list(distinct.values()))
        ranges = dict(zip(distinct, census.ranges, strict=True))
        return census.seen, [ranges[column.slot, key.position] for column, key in ranged]

    def first_times(self, time: Input, lows: Floats) -> Ints:
        """Each group's, in ticks. Where its `lows` were rounded, another pass finds by how much."""
        # Ticks may lie further apart than Int64 holds. The sum then wraps around to the right value.
        halves = np.floor(lows / 2)
        ticks: Ints = 2 * halves.astype(np.int64) + (lows - 2 * halves).astype(np.int64)
        ticks += self.encoder.survey.origins.get(time.slot, 0)
        if abs(lows).max() < EXACT_INTEGERS:
            return ticks
        groups = _key(self.encoder, ())
        again = copy.copy(self)
        offsets = {Reading(time.slot, "column", ()): Offsets(groups, lows, np.zeros_like(lows))}
        again.encoder = replace(self.encoder, offsets=offsets)
        (rests,) = again.census([], [(time, groups)]).ranges
        return ticks + rests.low.astype(np.int64)
