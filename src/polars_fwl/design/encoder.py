"""Turn rows of the prepared frame into blocks."""

from dataclasses import dataclass, field
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np
import polars as pl

from polars_fwl.design.buffers import Buffer, describe_mask, has_other_ticks, measured
from polars_fwl.design.origins import Offsets, Reading
from polars_fwl.design.survey import Survey
from polars_fwl.errors import DataError, LimitError
from polars_fwl.kernels import tiles
from polars_fwl.kernels.jit import Flags, Floats, Ints
from polars_fwl.runtime.blocks import ONE_LEVEL, Block, ColumnViews, spec
from polars_fwl.runtime.threads import lanes
from polars_fwl.spec.event_time import NEVER_TREATED
from polars_fwl.spec.inputs import Input
from polars_fwl.spec.plan import Plan, Slots
from polars_fwl.spec.regressors import Number
from polars_fwl.spec.times import ticks_per_day

BLOCK_NUMBERS = 600_000  # What a pass computes from a block then stays in the cache.
MIN_BLOCK_ROWS = 4_096
MAX_BLOCK_ROWS = 250_000
MAX_OBSERVATIONS = 2**53  # Float64 counts no further one by one.


class Dummy(NamedTuple):
    key: int  # Its position among a block's codes.
    level: int


class Value(NamedTuple):
    """A column of the design: a number, or 1, perhaps times a dummy."""

    number: Number | None
    dummy: Dummy | None = None

    @classmethod
    def of(cls, column: Input) -> Value:
        return cls(Number(column, column.label))


class _Columns(NamedTuple):
    """What an encoder reads from one frame."""

    numbers: dict[Number, Buffer]
    bases: list[Buffer]
    weights: Buffer | None
    chosen: Ints | None  # 1 for a row to fit on, and otherwise 0.
    float_keys: list[Buffer]  # A row is missing where one of these is not finite,
    masks: list[pl.Series]  # and where one of these is false.
    codes: list[Ints]

    def buffers(self) -> list[Buffer]:
        weights = [self.weights] if self.weights else []
        return [*self.numbers.values(), *self.bases, *weights, *self.float_keys]


@dataclass
class Encoder:
    plan: Plan
    survey: Survey
    values: list[Value]
    # For the time of each temporal trend in `x`, by slot: the first in each group's sample, in ticks.
    first_times: dict[str, Ints] = field(default_factory=dict)
    offsets: dict[Reading, Offsets] = field(default_factory=dict)
    # The slots of narrow floats that hold only whole numbers, and so no noise. None until a fit has shown
    # that the columns must be measured.
    exact: list[str] | None = None
    # For applying a fit: read no weights, and no keys that only fitting needs.
    predicts: bool = False
    # Levels that the sample had, by key position. Rows with others are missing.
    known: dict[int, Flags] | None = None
    spare_keys: tuple[Slots, ...] = ()  # With instruments, those of the other stage's terms.

    def slots(self) -> list[str]:
        """The columns of the prepared frame that it reads."""
        plan = self.plan
        extras = [] if self.predicts else [plan.weights, plan.fit_on, *plan.required_keys()]
        slots = [number.input.slot for number in self._numbers()]
        slots += [column.slot for column in self._without_columns()]
        slots += [slot for key in self.survey.keys if self._reads(key) for slot in key]
        slots += [extra.slot for extra in extras if extra]
        return list(dict.fromkeys(slots))

    def _reads(self, key: Slots) -> bool:
        if key not in self.spare_keys:
            return True
        return any(dummy and dummy.key == self.survey.keys[key].position for _, dummy in self.values)

    def _numbers(self) -> list[Number]:
        return [value.number for value in self.values if value.number] + self.plan.bases

    def _without_columns(self) -> list[Input]:
        """Numbers of terms whose factors gave no dummy, as in an empty sample. A row still needs them."""
        if self.predicts or not self.plan.factors:
            return []
        read = {number.input.slot for number in self._numbers()}
        multiplied = [term.number.input for term in self.plan.regressors if term.number and term.factors]
        return [column for column in multiplied if column.slot not in read]

    def origins(self) -> Floats:
        """What was subtracted from each of the values but trends, (groups or 1, values)."""
        if not self.offsets and not any(self.survey.origins.values()):
            return np.zeros((1, len(self.values)))
        n_groups = self.survey.keys[self.plan.group_slots].size
        by_group = any(reading.role == "column" for reading in self.offsets)
        origins = np.zeros((n_groups if by_group else 1, len(self.values)))
        for column, (number, _) in enumerate(self.values):
            if number and (reading := Reading.of_value(number)).role == "column":
                origins[:, column] = float(self.survey.origins.get(reading.slot, 0))
                if reading in self.offsets:
                    origins[:, column] += self.offsets[reading].values
        return origins

    def find_codes(self, frame: pl.DataFrame) -> list[Ints]:
        return [
            self.survey.dictionaries[slots].find(frame) if self._reads(slots) else ONE_LEVEL
            for slots in self.survey.keys
        ]

    def blocks(self, frame: pl.DataFrame, codes: list[Ints]) -> list[Block]:
        """Split where any column's chunks end, and then into pieces that suit the cache and the threads."""
        if not frame.height:
            return []
        columns = self._read(frame, codes)
        starts = {start for buffer in columns.buffers() for start in buffer.starts}
        stretches = list(pairwise(sorted({0, frame.height, *starts})))
        most_rows = min(max(BLOCK_NUMBERS // (len(self.values) + 1), MIN_BLOCK_ROWS), MAX_BLOCK_ROWS)
        blocks = []
        for start, stop in stretches:
            blocks += _split(self._block(columns, start, stop), most_rows, alone=len(stretches) == 1)
        return blocks

    def _read(self, frame: pl.DataFrame, codes: list[Ints]) -> _Columns:
        masks, float_keys = self._missing_keys(frame)
        if self.known is not None:
            codes = self._set_unknown_aside(frame, codes, masks)
        measures: dict[Reading, Floats] = {}  # The powers of a trend share one.
        numbers = {
            number: self._buffer(frame, number, Reading.of_value(number), codes, measures)
            for number in dict.fromkeys(value.number for value in self.values if value.number)
        }
        bases = [self._buffer(frame, b, Reading.of_base(b), codes, measures) for b in self.plan.bases]
        weights, chosen = self._weights(frame)
        return _Columns(numbers, bases, weights, chosen, float_keys, masks, codes)

    def _block(self, columns: _Columns, start: int, stop: int) -> Block:
        """Some rows that lie side by side in every buffer."""
        length = stop - start
        codes = [key_codes[start:stop] for key_codes in columns.codes]
        owners: list[Any] = [columns]

        numbers: dict[Number | None, list[int]] = {None: spec(tiles.ONES)}
        for number, buffer in columns.numbers.items():
            numbers[number] = buffer.describe(start)
        values = []
        for value in self.values:
            column = numbers[value.number]
            if value.dummy:
                column = _times_dummy(column, codes[value.dummy.key], value.dummy.level)
            values.append(column)
        bases = [buffer.describe(start) for buffer in columns.bases]

        weight = columns.weights.describe(start) if columns.weights else spec(tiles.ONES)
        if columns.chosen is not None:
            weight = _times_dummy(weight, columns.chosen[start:], 1)
        # After the weight come the columns that can only make a row missing.
        guards = [weight]
        if not self.survey.is_rough:  # With one simple term, every pass reads the bases anyway.
            guards += bases
        guards += [key.describe(start) for key in columns.float_keys]
        guards += [describe_mask(mask, start, length, owners) for mask in columns.masks]

        return Block(
            values=ColumnViews.described(values, length, owners),
            bases=ColumnViews.described(bases, length, owners),
            weights=ColumnViews.described(guards, length, owners),
            codes=codes,
        )

    def _buffer(
        self,
        frame: pl.DataFrame,
        number: Number,
        reading: Reading,
        codes: list[Ints],
        measures: dict[Reading, Floats],
    ) -> Buffer:
        """A view of the column where that will do, and otherwise the numbers that it stands for."""
        column = number.input
        series = frame.get_column(column.slot)
        is_new = self.known is not None and series.dtype != pl.Null
        if is_new and series.dtype.is_temporal() != column.dtype.is_temporal():
            raise DataError(
                f"{column.label!r} is {series.dtype} here, but it was {column.dtype} in the fit. Cast it."
            )
        origin = self.survey.origins.get(column.slot, 0)
        offsets = self.offsets.get(reading)
        if offsets is None and not number.power and not has_other_ticks(series, column.dtype):
            return Buffer(series, origin)
        if reading not in measures:
            measures[reading] = measured(
                series, column.dtype, origin, offsets.of_rows(codes) if offsets else None
            )
            if number.power and column.dtype.is_temporal():
                measures[reading] /= ticks_per_day(column.dtype)
        values = pl.Series(measures[reading])
        return Buffer(values**number.power if number.power > 1 else values)

    def _weights(self, frame: pl.DataFrame) -> tuple[Buffer | None, Ints | None]:
        """The weights, and 1 or 0 for whether to fit on each row."""
        plan, chosen = self.plan, None
        if plan.fit_on and not self.predicts:
            chosen = frame.get_column(plan.fit_on.slot).fill_null(False).cast(pl.Int64).to_numpy()
        if not plan.weights or self.predicts:
            return None, chosen
        weights = Buffer(frame.get_column(plan.weights.slot))
        refuse_negative_weights(weights.series, plan.weights.label)
        if plan.model.frequency:
            _check_frequencies(weights.series, plan.weights.label)
        return weights, chosen

    def _missing_keys(self, frame: pl.DataFrame) -> tuple[list[pl.Series], list[Buffer]]:
        """Masks for keys that have nulls, and the keys that may have NaN or infinity."""
        plan = self.plan
        required = (
            [key for term in plan.absorbed for key in term.keys] if self.predicts else plan.required_keys()
        )
        slots = {column.slot for column in [*required, *plan.factors, *self._without_columns()]}
        keys = [frame.get_column(slot) for slot in slots]
        masks = [key.is_not_null().rechunk() for key in keys if key.null_count()]
        return masks, [Buffer(key) for key in keys if key.dtype.is_float()]

    def _set_unknown_aside(
        self, frame: pl.DataFrame, codes: list[Ints], masks: list[pl.Series]
    ) -> list[Ints]:
        """Mask the rows with a level that the sample lacked, and make their codes safe to index by."""
        assert self.known is not None
        never_treated = _never_treated(self.plan, frame)
        is_usable = np.ones(frame.height, bool)
        safe_codes = [np.maximum(key_codes, 0) for key_codes in codes]
        for slots, key in self.survey.keys.items():
            key_codes = codes[key.position]
            if not len(key_codes):
                continue
            is_known = key_codes >= 0
            if key.position in self.known:
                is_known &= self.known[key.position][key_codes]
            for slot in never_treated.keys() & slots:
                is_known |= never_treated[slot]
                safe_codes[key.position] = key_codes  # Only dummies read it, and -1 matches none of them.
            is_usable &= is_known
        if not is_usable.all():
            masks.append(pl.Series(is_usable))
        return safe_codes


def _never_treated(plan: Plan, frame: pl.DataFrame) -> dict[str, Flags]:
    """For each factor that only terms of event time hold, by slot: the rows that are never treated.

    Those terms are zero there, so such a row needs no level that the sample had.
    """
    rows: dict[str, Flags] = {}
    held_elsewhere = {key.slot for key in [*plan.groups, *plan.required_keys()]}
    for term in plan.regressors:
        slots = [factor.input.slot for factor in term.factors]
        periods = next((factor.input.slot for factor in term.factors if factor.is_event_time), None)
        if periods is None:
            held_elsewhere.update(slots)
        elif periods in frame:
            rows |= dict.fromkeys(slots, frame.get_column(periods).eq_missing(NEVER_TREATED).to_numpy())
    return {slot: flags for slot, flags in rows.items() if slot not in held_elsewhere}


def refuse_negative_weights(weights: pl.Series, label: str) -> None:
    """Minus infinity is a missing value, like any other infinity."""
    lowest: Any = weights.min()
    if lowest is not None and lowest < 0:
        lowest = weights.filter(weights.is_finite()).min()
    if lowest is not None and lowest < 0:
        raise DataError(f"The weights {label!r} hold {lowest}. A weight must be zero or positive.")


@np.errstate(over="ignore")
def _check_frequencies(weights: pl.Series, label: str) -> None:
    if weights.dtype.is_float() and len(fractions := weights.filter(weights != weights.floor())):
        raise DataError(
            f"Frequency weights count rows, but {label!r} holds {fractions[0]}. "
            'Round them, or use weights_type="analytic".'
        )
    largest: Any = weights.max()
    if largest is None or largest * len(weights) <= MAX_OBSERVATIONS:  # Far quicker than the sum.
        return
    counts = weights.cast(pl.Float64).to_numpy()
    if (total := counts.sum(where=np.isfinite(counts))) > MAX_OBSERVATIONS:
        raise LimitError(
            f"The frequency weights in {label!r} stand for {total:.3g} rows or more, and the limit is "
            f'{MAX_OBSERVATIONS:.3g}. If they are not counts, use weights_type="analytic".'
        )


def add_origins(results: Floats, origins: Floats, block: Block) -> None:
    """Add to a block's results, (columns, rows), the origins of those columns, (groups or 1, columns)."""
    if len(origins) > 1:
        results += origins.T[:, block.codes[0]]
    elif origins.any():
        results += origins.T


def _times_dummy(column: list[int], codes: Ints, level: int) -> list[int]:
    return [*column[: tiles.CODES], codes.ctypes.data, level]


def _split(block: Block, most: int, alone: bool) -> list[Block]:
    count = -(-block.length // most)
    if alone and block.length * (len(block.values) + 1) > BLOCK_NUMBERS // 2:
        count = min(-(-count // lanes()) * lanes(), block.length)
    if count == 1:
        return [block]
    return [block.rows(block.length * i // count, block.length * (i + 1) // count) for i in range(count)]
