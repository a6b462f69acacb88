"""The terms of `x`, bound to a schema."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import combinations
from typing import Any

import polars as pl

from polars_fwl.errors import ArgumentError
from polars_fwl.spec import times
from polars_fwl.spec.arguments import Column
from polars_fwl.spec.event_time import bind_event_time, known_if_never_treated
from polars_fwl.spec.inputs import Input, Inputs, is_text, require_key, require_number, require_time
from polars_fwl.spec.terms import EventTime, Factor, Fourier, Interaction, Season, Term, Trend


@dataclass(frozen=True)
class Number:
    """A numeric regressor, or the time or wave that an absorbed slope multiplies."""

    input: Input
    label: str
    power: int = 0  # If set, the regressor is this power of the input, or of its days since a first time.
    is_wave: bool = False
    per: tuple[str, ...] = ()  # The slots of keys whose levels each have a slope, and may have an origin.


@dataclass(frozen=True)
class Categories:
    """A column whose levels get dummies."""

    input: Input
    ref: tuple[Any, ...] = ()  # The levels that the user has said get none.
    is_bare_text: bool = False  # A factor only by its dtype, which may be a mistake.
    is_event_time: bool = False
    window: tuple[int, int] | None = None  # The ends that event time is pooled into.


type Part = Input | Categories


@dataclass(frozen=True)
class Regressor:
    """A term of `x`: at most one number, times the dummies of any factors."""

    parts: tuple[Part, ...]  # In the order given, for naming. `number` is the product of the numeric ones.
    number: Number | None = None

    @cached_property
    def factors(self) -> list[Categories]:
        return [part for part in self.parts if isinstance(part, Categories)]

    @cached_property
    def label(self) -> str:
        return ":".join(input_of(part).label for part in self.parts)

    def as_input(self, label: str = "") -> Input:
        """As the outcome of a first stage. `label` names one of its columns, if it has factors."""
        if len(self.parts) == 1 and isinstance(self.parts[0], Input):
            return self.parts[0]
        label = label or self.label
        source = self.number.input if self.number else self.factors[0].input
        return replace(source, name=label, label=label, identity=f"{self.identity()} {label}")

    def identity(self, without: Categories | None = None) -> tuple[tuple[str, bool], ...]:
        """What the term is made of, in no order and whatever its labels; or what it is less one factor."""
        parts = [part for part in self.parts if part is not without]
        return tuple(sorted((input_of(part).identity, isinstance(part, Categories)) for part in parts))


def input_of(part: Part) -> Input:
    return part.input if isinstance(part, Categories) else part


def bind_regressors(term: Term, inputs: Inputs) -> Iterator[Regressor]:
    """The term holds no selector."""
    if not isinstance(term, Trend | Season | Fourier):
        yield _product(_parts(term.parts if isinstance(term, Interaction) else [term], inputs), inputs)
        return
    time, keys = time_and_per(term, inputs)
    per = tuple(map(Categories, keys))
    for size in range(len(per)):
        yield from map(Regressor, combinations(per, size + 1))
    if isinstance(term, Season):
        yield from (Regressor((*per, Categories(season))) for season in seasons(term, time, inputs))
        return
    for number in _powers(term, time, keys) if isinstance(term, Trend) else waves(term, time, inputs):
        part = replace(number.input, label=number.label)
        if number.power > 1:
            part = replace(part, identity=f"{time.identity}^{number.power}")
        yield Regressor((*per, part), number)


def distinct(regressors: Sequence[Regressor]) -> list[Regressor]:
    """Each term once: `a:b` is `b:a`. A copy that the user has named otherwise stays, and is collinear."""
    first: dict[Any, Regressor] = {}
    for term in regressors:
        labels = sorted(input_of(part).label for part in term.parts)
        references = sorted(repr(factor.ref) for factor in term.factors)
        first.setdefault((term.identity(), *labels, *references), term)
    return list(first.values())


def time_and_per(term: Trend | Season | Fourier, inputs: Inputs) -> tuple[Input, list[Input]]:
    time = require_time(inputs.one(term.time, "time"))
    return time, [require_key(key) for key in inputs.resolve(term.per, "per")]


def seasons(term: Season, time: Input, inputs: Inputs) -> Iterator[Input]:
    for cycle in term.cycles:
        label = f"{cycle}({time.label})" if isinstance(cycle, str) else f"season({time.label}, {cycle})"
        expr = times.season_of(inputs.given(time), time.label, time.dtype, cycle)
        yield inputs.derive(expr, label, pl.Int64(), identity=f"season({time.identity}, {cycle})")


def waves(term: Fourier, time: Input, inputs: Inputs) -> Iterator[Number]:
    angle = times.angle(inputs.given(time), time.label, time.dtype, term.period)
    for k in range(1, term.order + 1):
        for name, wave in (("sin", pl.Expr.sin), ("cos", pl.Expr.cos)):
            label = f"{name}{k}({time.label}, {term.period})"
            identity = f"{name}{k}({time.identity}, {term.period})"
            column = inputs.derive(wave(angle * k), label, pl.Float64(), identity=identity)
            yield Number(column, label, is_wave=True)


def _powers(term: Trend, time: Input, per: list[Input]) -> Iterator[Number]:
    if term.degree == 1 and not per and not time.dtype.is_temporal():
        yield Number(time, time.label)  # A plain column, which spares the pass that finds the first time.
        return
    for power in range(1, term.degree + 1):
        label = time.label if power == 1 else f"{time.label}^{power}"
        yield Number(time, label, power, per=tuple(key.slot for key in per))


def _parts(given: Sequence[Column | Factor | EventTime], inputs: Inputs) -> list[Part]:
    event = next((part for part in given if isinstance(part, EventTime)), None)

    def bind(column: Column) -> Input:
        bound = inputs.one(column, "x")
        return known_if_never_treated(bound, event, inputs) if event else bound

    parts: list[Part] = []
    for part in given:
        if isinstance(part, EventTime):
            periods = bind_event_time(part, inputs)
            parts.append(Categories(periods, part.ref, is_event_time=True, window=part.window))
        elif isinstance(part, Factor):
            parts.append(Categories(require_key(bind(part.column)), part.ref))
        elif is_text((column := bind(part)).dtype):
            parts.append(Categories(column, is_bare_text=column.dtype == pl.String))
        else:
            parts.append(require_number(column, "a regressor"))
    return parts


def _product(parts: list[Part], inputs: Inputs) -> Regressor:
    factors = [part.input.identity for part in parts if isinstance(part, Categories)]
    if len(set(factors)) < len(factors) or not parts:
        raise ArgumentError("An interaction must hold at least one column, and no factor twice.")
    # In one order, so that a:b and b:a are one column.
    numbers = sorted((part for part in parts if isinstance(part, Input)), key=lambda number: number.identity)
    if not numbers:
        return Regressor(tuple(parts))
    label = ":".join(sorted(number.label for number in numbers))
    if len(numbers) == 1:
        per = tuple(part.input.slot for part in parts if isinstance(part, Categories))
        return Regressor(
            tuple(parts), Number(numbers[0], label, per=per if is_wide(numbers[0].dtype) else ())
        )
    first, *rest = (inputs.given(number).cast(pl.Float64) for number in numbers)  # Integers would wrap.
    dtype = pl.Float32() if any(number.dtype == pl.Float32 for number in numbers) else pl.Float64()
    return Regressor(tuple(parts), Number(inputs.derive(math.prod(rest, start=first), "", dtype), label))


def is_wide(dtype: pl.DataType) -> bool:
    """Whether it holds whole numbers that Float64 may not."""
    return isinstance(dtype, pl.Int64 | pl.UInt64 | pl.Int128 | pl.UInt128 | pl.Datetime | pl.Duration)
