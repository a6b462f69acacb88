"""Turn rows of the prepared frame into blocks."""

from dataclasses import dataclass, field
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np
import polars as pl

from polars_fwl.design.buffers import Buffer, describe_mask
from polars_fwl.design.survey import Survey
from polars_fwl.errors import DataError
from polars_fwl.kernels import tiles
from polars_fwl.kernels.jit import Flags, Floats, Ints
from polars_fwl.runtime.blocks import Block, ColumnViews, spec
from polars_fwl.runtime.threads import lanes
from polars_fwl.spec.inputs import Input
from polars_fwl.spec.plan import Number, Plan

BLOCK_NUMBERS = 600_000  # What a pass computes from a block then stays in the cache.
MIN_BLOCK_ROWS, MAX_BLOCK_ROWS = 4_096, 250_000


class Value(NamedTuple):
    """A column of the design: a number, or 1, perhaps times a dummy."""

    number: Number | None
    dummy: tuple[int, int] | None = None  # A key's position, and the level.

    @classmethod
    def of(cls, column: Input) -> "Value":
        return cls(Number(column, column.label))


@dataclass
class Encoder:
    plan: Plan
    survey: Survey
    values: list[Value]
    first_times: dict[str, Floats] = field(default_factory=dict)  # Per group.
    # For applying a fit: read no weights, and no keys that only fitting needs.
    predicts: bool = False
    # Levels that the sample had, by key position. Rows with others are missing.
    known: dict[int, Flags] | None = None

    def slots(self) -> list[str]:
        """The columns of the prepared frame that it reads."""
        plan = self.plan
        extras = [] if self.predicts else [plan.weights, plan.fit_on, *plan.required_keys()]
        slots = [number.input.slot for number in self._numbers()]
        slots += [slot for key in self.survey.keys for slot in key] + [
            extra.slot for extra in extras if extra
        ]
        return list(dict.fromkeys(slots))

    def _numbers(self) -> list[Number]:
        return [value.number for value in self.values if value.number] + self.plan.bases

    def origins(self) -> Floats:
        """What was subtracted from each of the values, and must be added back to report them."""
        origins = self.survey.origins
        return np.array(
            [float(origins.get(n.input.slot, 0)) if n and not n.days_power else 0.0 for n, _ in self.values]
        )

    def find_codes(self, frame: pl.DataFrame) -> list[Ints]:
        return [self.survey.dictionaries[slots].find(frame) for slots in self.survey.keys]

    def blocks(self, frame: pl.DataFrame, codes: list[Ints]) -> list[Block]:
        """Split where any column's chunks end, and then into pieces that suit the cache and the threads."""
        if not frame.height:
            return []
        masks, float_keys = self._missing_keys(frame)
        if self.known is not None:
            codes = self._set_unknown_aside(codes, masks)
        numbers = {(number.input, number.days_power) for number in self._numbers()}
        buffers = {
            (column.slot, power): self._buffer(frame, column, power, codes[0]) for column, power in numbers
        }
        weights, chosen = self._weights(frame)
        read = [*buffers.values(), *float_keys, *filter(None, [weights])]
        segments = list(pairwise(sorted({0, frame.height}.union(*(buffer.starts for buffer in read)))))
        most = min(max(BLOCK_NUMBERS // (len(self.values) + 1), MIN_BLOCK_ROWS), MAX_BLOCK_ROWS)
        blocks = []
        for start, stop in segments:
            length, owners = stop - start, [chosen, codes, read]
            specs = {name: buffer.describe(start) for name, buffer in buffers.items()}
            values = [
                _times_dummy(
                    specs[number.input.slot, number.days_power] if number else spec(tiles.ONES),
                    dummy and (codes[dummy[0]][start:], dummy[1]),
                )
                for number, dummy in self.values
            ]
            bases = [specs[base.input.slot, 0] for base in self.plan.bases]
            weight = weights.describe(start) if weights else spec(tiles.ONES)
            guards = [_times_dummy(weight, None if chosen is None else (chosen[start:], 1))]
            guards += [] if self.survey.is_rough else bases  # There, every pass reads them anyway.
            guards += [key.describe(start) for key in float_keys]
            guards += [describe_mask(mask, start, length, owners) for mask in masks]
            parts = [ColumnViews.described(part, length, owners) for part in (values, bases, guards)]
            segment = Block(parts[0], parts[1], parts[2], [own[start:stop] for own in codes])
            blocks += _split(segment, most, alone=len(segments) == 1)
        return blocks

    def _buffer(self, frame: pl.DataFrame, column: Input, days_power: int, groups: Ints) -> Buffer:
        slot, series = column.slot, frame.get_column(column.slot)
        if (
            self.known is not None
            and series.dtype != pl.Null
            and series.dtype.is_temporal() != column.dtype.is_temporal()
        ):
            raise DataError(
                f"{column.label!r} is {series.dtype} here, but it was {column.dtype} in the fit. Cast it."
            )
        buffer = Buffer(series.rechunk() if days_power else series, self.survey.origins.get(slot, 0))
        if not days_power:
            return buffer
        days = ColumnViews.described([buffer.describe(0)], frame.height).to_numpy()[0]
        days -= self.first_times[slot][groups if len(groups) else 0]
        return Buffer(pl.Series(days**days_power))

    def _weights(self, frame: pl.DataFrame) -> tuple[Buffer | None, Ints | None]:
        """The weights, and 1 or 0 for whether to fit on each row."""
        plan, chosen = self.plan, None
        if plan.fit_on and not self.predicts:
            chosen = frame.get_column(plan.fit_on.slot).fill_null(False).cast(pl.Int64).to_numpy()
        if not plan.weights or self.predicts:
            return None, chosen
        weights = Buffer(frame.get_column(plan.weights.slot))
        series: Any = weights.series
        if (series.min() or 0) < 0 and (lowest := series.filter(series.is_finite()).min() or 0) < 0:
            raise DataError(
                f"The weights {plan.weights.label!r} hold {lowest}. A weight must be zero or positive."
            )
        if (
            plan.model.frequency
            and series.dtype.is_float()
            and len(odd := series.filter(series != series.floor()))
        ):
            raise DataError(
                f"Frequency weights count rows, but {plan.weights.label!r} holds {odd[0]}. "
                'Round them, or use weights_type="analytic".'
            )
        return weights, chosen

    def _missing_keys(self, frame: pl.DataFrame) -> tuple[list[pl.Series], list[Buffer]]:
        """Masks for keys that have nulls, and the keys that may have NaN or infinity."""
        plan = self.plan
        required = (
            [key for term in plan.absorbed for key in term.keys] if self.predicts else plan.required_keys()
        )
        keys = [frame.get_column(slot) for slot in {key.slot for key in required + plan.factors}]
        masks = [key.is_not_null().rechunk() for key in keys if key.null_count()]
        return masks, [Buffer(key) for key in keys if key.dtype.is_float()]

    def _set_unknown_aside(self, codes: list[Ints], masks: list[pl.Series]) -> list[Ints]:
        assert self.known is not None
        checks = [own >= 0 for own in codes if len(own)]
        checks += [levels[codes[position]] for position, levels in self.known.items()]
        if checks and not (known := np.logical_and.reduce(checks)).all():
            masks.append(pl.Series(known))
        return [np.maximum(own, 0) for own in codes]


def _times_dummy(column: list[int], dummy: tuple[Ints, int] | None) -> list[int]:
    return column if dummy is None else [*column[: tiles.CODES], dummy[0].ctypes.data, dummy[1]]


def _split(block: Block, most: int, alone: bool) -> list[Block]:
    count = -(-block.length // most)
    if alone and block.length * (len(block.values) + 1) > BLOCK_NUMBERS // 2:
        count = min(-(-count // lanes()) * lanes(), block.length)
    if count == 1:
        return [block]
    return [block.rows(block.length * i // count, block.length * (i + 1) // count) for i in range(count)]
