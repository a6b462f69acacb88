"""A model bound to a schema: which columns to read, and what each one is for."""

import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from itertools import combinations
from typing import Any

import polars as pl

from polars_fwl.errors import ArgumentError
from polars_fwl.spec import times
from polars_fwl.spec.arguments import Column
from polars_fwl.spec.covariances import bind_covariance
from polars_fwl.spec.inputs import TEXT_DTYPES, Input, Inputs, require_key, require_number, require_time
from polars_fwl.spec.model import Model
from polars_fwl.spec.terms import Factor, Fourier, Interaction, Season, Term, Trend

Slots = tuple[str, ...]


@dataclass(frozen=True)
class Number:
    """A numeric regressor, or the time or wave that an absorbed slope multiplies."""

    input: Input
    label: str
    days_power: int = 0  # If set, the regressor is this power of the days since the group's first time.
    is_wave: bool = False


@dataclass(frozen=True)
class Categories:
    input: Input
    ref: Any = None


@dataclass(frozen=True)
class Regressor:
    """A term of `x`: at most one number, times the dummies of any factors."""

    parts: tuple[str | Categories, ...]  # In the order given, for naming.
    number: Number | None = None

    @property
    def factors(self) -> list[Categories]:
        return [part for part in self.parts if isinstance(part, Categories)]

    @property
    def label(self) -> str:
        return ":".join(part if isinstance(part, str) else part.input.label for part in self.parts)


@dataclass
class Absorbed:
    """All that is absorbed per level of the same columns."""

    label: str
    keys: list[Input]
    degrees: dict[Number, int] = field(default_factory=dict)
    slope_labels: dict[Number, str] = field(default_factory=dict)  # The term that each came from.
    is_season: bool = False


class Plan:
    """A transform absorbs whatever it can, since it reports no coefficients."""

    def __init__(
        self, model: Model, schema: Mapping[str, pl.DataType], *, is_transform: bool = False
    ) -> None:
        self.model, self.inputs = model, Inputs(schema)
        inputs = self.inputs
        self.groups = inputs.groups = [require_key(key) for key in inputs.resolve(model.group_by, "group_by")]
        self.group_slots: Slots = tuple(key.slot for key in self.groups)
        self.weights = (
            None if model.weights is None else require_number(inputs.one(model.weights, "weights"), "weights")
        )
        self.fit_on = None if model.fit_on is None else inputs.one(model.fit_on, "fit_on")
        if self.fit_on and self.fit_on.dtype != pl.Boolean:
            raise ArgumentError(f"fit_on must be Boolean, but {self.fit_on.label!r} is {self.fit_on.dtype}.")
        self.absorbed: list[Absorbed] = []
        self.absorbed_labels: list[str] = []
        for term in model.absorbed:
            self._absorb(term)
        self.covariance = bind_covariance(model.covariance, inputs)

        others = [*self.groups, *self.required_keys(), *filter(None, [self.weights, self.fit_on])]
        taken = {column.name for column in others if column.name == column.label}
        self.outcomes = [require_number(y, "an outcome") for y in inputs.resolve(model.outcomes, "y", taken)]
        if model.outcomes and not self.outcomes:
            raise ArgumentError("y selects no column. Check the selector against the schema.")
        taken |= {outcome.name for outcome in self.outcomes}
        self.intercept = model.intercept
        self.regressors: list[Regressor] = []
        self.bare_text: list[Input] = []  # Factors only by their dtype, which may be a mistake.
        for term in model.regressors:
            if is_transform and isinstance(term, Factor | Trend | Season | Fourier):
                self._absorb(term)
                continue
            for regressor in self._regressors(term, taken):
                if is_transform and regressor.number is None:
                    self._add_absorbed(regressor.label, [factor.input for factor in regressor.factors])
                else:
                    self.regressors.append(regressor)
        self.regressors = list(dict.fromkeys(self.regressors))
        self.numbers = [term.number for term in self.regressors if term.number]
        bare = [term.number.input for term in self.regressors if term.number and not term.factors]
        if not is_transform and (both := next((y for y in self.outcomes if y in bare), None)):
            raise ArgumentError(f"{both.label!r} is both an outcome and a regressor. Remove it from x.")
        self.intercept |= bool(self.absorbed)
        if not (self.intercept or self.regressors):
            raise ArgumentError("The model is empty: x selects no column, and intercept=False.")
        self.bases = list(dict.fromkeys(base for term in self.absorbed for base in term.degrees))
        self.factors = list(dict.fromkeys(f.input for term in self.regressors for f in term.factors))

    def in_groups(self, keys: list[Input]) -> Slots:
        """The columns of a key whose levels each lie in one group."""
        return tuple(dict.fromkeys([*self.group_slots, *(key.slot for key in keys)]))

    def model_keys(self) -> list[Slots]:
        """The keys that applying the model needs. The first is the group."""
        keys = [self.group_slots, *(self.in_groups(term.keys) for term in self.absorbed)]
        keys += [
            tuple(factor.input.slot for factor in term.factors) for term in self.regressors if term.factors
        ]
        return list(dict.fromkeys(keys + [(factor.slot,) for factor in self.factors]))

    def all_keys(self) -> list[Slots]:
        """Those, and then the keys that only fitting needs."""
        fitting = [[factor] for factor in self.factors] + self.covariance.keys
        return list(dict.fromkeys(self.model_keys() + [self.in_groups(keys) for keys in fitting]))

    def required_keys(self) -> list[Input]:
        """Key columns of effects and errors. Unlike a group's, their missing values are missing rows."""
        keys = [term.keys for term in self.absorbed] + self.covariance.keys
        return [column for key in keys for column in key]

    def _absorb(self, term: Term) -> None:
        if not isinstance(term, Trend | Season | Fourier):
            for keys in self.inputs.keys(term, "absorb"):
                self._add_absorbed(":".join(key.label for key in keys), keys)
            return
        time, per = self._time_and_per(term)
        suffix = f" per {':'.join(key.label for key in per)}" if per else ""
        if isinstance(term, Season):
            for season in self._seasons(term, time):
                self._add_absorbed(season.label + suffix, [*per, season]).is_season = True
            return
        kind = type(term).__name__.lower()
        label = f"{kind}({time.label}){suffix}"
        shape = (
            f", {term.period}, {term.order}"
            if isinstance(term, Fourier)
            else f", {term.degree}" * (term.degree != 1)
        )
        absorbed = self._add_absorbed(label, per, f"{kind}({time.label}{shape}){suffix}")
        slopes = (
            [Number(time, time.label)] * (term.degree > 0)
            if isinstance(term, Trend)
            else self._waves(term, time)
        )
        for slope in slopes:
            absorbed.degrees[slope] = max(absorbed.degrees.get(slope, 1), getattr(term, "degree", 1))
            absorbed.slope_labels.setdefault(slope, label)

    def _add_absorbed(self, label: str, keys: list[Input], full_label: str = "") -> Absorbed:
        """The `full_label` tells models apart in a summary or table."""
        if (full_label or label) not in self.absorbed_labels:
            self.absorbed_labels.append(full_label or label)
        for known in self.absorbed:
            if set(self.in_groups(known.keys)) == set(self.in_groups(keys)):
                known.keys = known.keys + [key for key in keys if key not in known.keys]
                return known
        self.absorbed.append(Absorbed(label, keys))
        return self.absorbed[-1]

    def _time_and_per(self, term: Trend | Season | Fourier) -> tuple[Input, list[Input]]:
        time = require_time(self.inputs.one(term.time, "time"))
        return time, [require_key(key) for key in self.inputs.resolve(term.per, "per")]

    def _seasons(self, term: Season, time: Input) -> Iterator[Input]:
        for cycle in term.cycles:
            label = f"{cycle}({time.label})" if isinstance(cycle, str) else f"season({time.label}, {cycle})"
            expr = times.season_of(self.inputs.expr(time.slot), time.label, time.dtype, cycle)
            yield self.inputs.derive(expr, label, pl.Int64())

    def _waves(self, term: Fourier, time: Input) -> list[Number]:
        angle = times.angle(self.inputs.expr(time.slot), time.label, time.dtype, term.period)
        waves = {
            f"{name}{k}({time.label}, {term.period})": wave(angle * k)
            for k in range(1, term.order + 1)
            for name, wave in (("sin", pl.Expr.sin), ("cos", pl.Expr.cos))
        }
        return [
            Number(self.inputs.derive(e, label, pl.Float64()), label, is_wave=True)
            for label, e in waves.items()
        ]

    def _powers(self, term: Trend, time: Input) -> Iterator[Number]:
        for power in range(1, term.degree + 1):
            label = time.label if power == 1 else f"{time.label}^{power}"
            if time.dtype.is_temporal():
                yield Number(time, label, days_power=power)
            else:
                raised = self.inputs.expr(time.slot).cast(pl.Float64) ** power
                yield Number(time if power == 1 else self.inputs.derive(raised, label, pl.Float64()), label)

    def _regressors(self, term: Term, taken: set[str]) -> Iterator[Regressor]:
        if isinstance(term, Interaction):
            yield self._product([part for column in term.parts for part in self._parts(column, taken)])
        elif not isinstance(term, Trend | Season | Fourier):
            yield from (self._product([part]) for part in self._parts(term, taken))
        else:
            time, keys = self._time_and_per(term)
            per = tuple(map(Categories, keys))
            for size in range(len(per)):
                yield from map(Regressor, combinations(per, size + 1))
            if isinstance(term, Season):
                yield from (Regressor((*per, Categories(season))) for season in self._seasons(term, time))
                return
            self.intercept |= not per
            numbers = self._powers(term, time) if isinstance(term, Trend) else self._waves(term, time)
            yield from (Regressor((*per, number.label), number) for number in numbers)

    def _parts(self, part: Column | Factor, taken: set[str]) -> list[Input | Categories]:
        if isinstance(part, Factor):
            return [
                Categories(require_key(c), part.ref) for c in self.inputs.resolve([part.column], "x", taken)
            ]
        columns = self.inputs.resolve([part], "x", taken)
        self.bare_text += [column for column in columns if column.dtype == pl.String]
        return [
            Categories(c) if c.dtype in TEXT_DTYPES else require_number(c, "a regressor") for c in columns
        ]

    def _product(self, parts: list[Input | Categories]) -> Regressor:
        numbers = [part for part in parts if isinstance(part, Input)]
        named = tuple(part.label if isinstance(part, Input) else part for part in parts)
        factors = [part.input for part in parts if isinstance(part, Categories)]
        if len(set(factors)) < len(factors) or not parts:
            raise ArgumentError("An interaction must hold at least one column, and no factor twice.")
        if not numbers:
            return Regressor(named)
        product = numbers[0]
        if len(parts) > 1 and (len(numbers) > 1 or not product.dtype.is_float()):
            # In one order, so that a:b and b:a are one column, and as floats, since integers wrap.
            exprs = [self.inputs.expr(slot).cast(pl.Float64) for slot in sorted(n.slot for n in numbers)]
            dtype = pl.Float32() if any(n.dtype == pl.Float32 for n in numbers) else pl.Float64()
            product = self.inputs.derive(math.prod(exprs[1:], start=exprs[0]), "", dtype)
        label = ":".join(sorted(number.label for number in numbers))
        return Regressor(named, Number(product, label))
