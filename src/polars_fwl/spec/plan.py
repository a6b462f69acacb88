"""A model bound to a schema: which columns to read, and what each one is for."""

import copy
from collections.abc import Mapping
from typing import Literal

import polars as pl

from polars_fwl.errors import ArgumentError
from polars_fwl.spec.absorbed import AbsorbedTerms
from polars_fwl.spec.binding import refuse_outcome_as_regressor, without_selectors
from polars_fwl.spec.covariances import bind_covariance
from polars_fwl.spec.inputs import Input, Inputs, require_key, require_number
from polars_fwl.spec.instruments import check_instruments
from polars_fwl.spec.model import Model
from polars_fwl.spec.regressors import Regressor, bind_regressors, distinct
from polars_fwl.spec.terms import Fourier, Season, Term, Trend
from polars_fwl.spec.whole_columns import bind_summary

type Slots = tuple[str, ...]
type Role = Literal["exogenous", "instrument", "endogenous"]


class Plan:
    """A transform absorbs whatever it can, since it reports no coefficients."""

    def __init__(
        self, model: Model, schema: Mapping[str, pl.DataType], *, is_transform: bool = False
    ) -> None:
        self.model = model
        self.is_transform = is_transform
        self.inputs = inputs = Inputs(schema, model.saved_expressions)
        self.groups = inputs.groups = [require_key(key) for key in inputs.resolve(model.group_by, "group_by")]
        self.group_slots: Slots = tuple(key.slot for key in self.groups)
        self.weights = (
            None if model.weights is None else require_number(inputs.one(model.weights, "weights"), "weights")
        )
        self.fit_on = None if model.fit_on is None else inputs.one(model.fit_on, "fit_on")
        if self.fit_on and self.fit_on.dtype != pl.Boolean:
            raise ArgumentError(f"fit_on must be Boolean, but {self.fit_on.label!r} is {self.fit_on.dtype}.")
        self.covariance = bind_covariance(model.covariance, inputs)

        self.written_out = bound = without_selectors(model, schema, self._covariance_columns())
        self.outcomes = [require_number(y, "an outcome") for y in inputs.resolve(bound.outcomes, "y")]
        absorbed = AbsorbedTerms(inputs)
        for term in bound.absorbed:
            absorbed.add(term)
        self.intercept = model.intercept
        self.bare_text: list[Input] = []  # Factors only by their dtype, which may be a mistake.
        self.regressors = self._bind_x(bound.regressors, absorbed if is_transform else None)
        self.absorbed = absorbed.by_key
        self.absorbed_labels = list(absorbed.labels.values())
        self.absorbed_identities = list(absorbed.labels)
        self.roles: list[Role] = ["exogenous"] * len(self.regressors)  # Of each regressor.
        if model.endogenous:
            self._add_instruments(bound)
        self.intercept |= bool(self.absorbed)
        if not (self.intercept or self.regressors):
            raise ArgumentError("The model is empty: x selects no column, and intercept=False.")
        for outcome in () if is_transform else bound.outcomes:
            refuse_outcome_as_regressor(outcome, bound.regressors + bound.instruments + bound.endogenous)

        self.bases = list(dict.fromkeys(base for term in self.absorbed for base in term.degrees))
        self._list_inputs()
        self.summary_slots = {} if is_transform else bind_summary(inputs, self.predictor_slots())

    @property
    def has_instruments(self) -> bool:
        return "endogenous" in self.roles

    def terms_in(self, role: Role) -> list[Regressor]:
        return [term for term, its_role in zip(self.regressors, self.roles, strict=True) if its_role == role]

    def without(self, role: Role, outcomes: list[Input]) -> Plan:
        """One stage of a plan with instruments: it lacks either those or the endogenous terms."""
        stage = copy.copy(self)
        kept = [position for position, its_role in enumerate(self.roles) if its_role != role]
        stage.regressors = [self.regressors[position] for position in kept]
        stage.roles = [self.roles[position] for position in kept]
        stage.outcomes = outcomes
        stage._list_inputs()
        return stage

    def in_groups(self, keys: list[Input]) -> Slots:
        """The columns of a key whose levels each lie in one group."""
        return tuple(dict.fromkeys([*self.group_slots, *(key.slot for key in keys)]))

    def model_keys(self) -> list[Slots]:
        """The keys that applying the model needs. The first is the group."""
        keys = [self.group_slots, *(self.in_groups(term.keys) for term in self.absorbed)]
        keys += [
            tuple(factor.input.slot for factor in term.factors) for term in self.regressors if term.factors
        ]
        keys += [tuple(dict.fromkeys(self.group_slots + number.per)) for number in self.numbers if number.per]
        return list(dict.fromkeys(keys + [(factor.slot,) for factor in self.factors]))

    def all_keys(self) -> list[Slots]:
        """Those, and then the keys that only fitting needs."""
        fitting = [[factor] for factor in self.factors] + self.covariance.keys
        return list(dict.fromkeys(self.model_keys() + [self.in_groups(keys) for keys in fitting]))

    def key_slots(self) -> list[str]:
        return list(dict.fromkeys(slot for key in self.all_keys() for slot in key))

    def number_slots(self) -> list[str]:
        columns = [*self.outcomes, *(number.input for number in [*self.numbers, *self.bases])]
        columns += filter(None, [self.weights, self.fit_on])
        return list(dict.fromkeys(column.slot for column in columns))

    def predictor_slots(self) -> list[str]:
        """Every column of the prepared frame that a prediction reads."""
        numbers = [number.input.slot for number in [*self.numbers, *self.bases]]
        return list(dict.fromkeys([*(slot for key in self.model_keys() for slot in key), *numbers]))

    def slots(self) -> list[str]:
        """Every column of the prepared frame that fitting reads."""
        return list(dict.fromkeys([*self.key_slots(), *self.number_slots(), *self.summary_slots.values()]))

    def required_keys(self) -> list[Input]:
        """Key columns of effects and errors. Unlike a group's, their missing values are missing rows."""
        keys = [term.keys for term in self.absorbed] + self.covariance.keys
        return [column for key in keys for column in key]

    def _list_inputs(self) -> None:
        self.numbers = [term.number for term in self.regressors if term.number]
        self.factors = list(dict.fromkeys(f.input for term in self.regressors for f in term.factors))

    def _add_instruments(self, bound: Model) -> None:
        instruments = self._bind_x(bound.instruments, None)
        endogenous = self._bind_x(bound.endogenous, None)
        check_instruments(self.regressors, instruments, endogenous, self.absorbed, self.groups)
        if self.covariance.refusal_of_instruments:
            raise ArgumentError(self.covariance.refusal_of_instruments)
        self.regressors += instruments + endogenous
        self.roles += ["instrument"] * len(instruments)
        self.roles += ["endogenous"] * len(endogenous)

    def _covariance_columns(self) -> list[str]:
        """The columns of the schema that are its keys. The identity of a computed key names none."""
        return [column.identity for key in self.covariance.keys for column in key]

    def _bind_x(self, terms: tuple[Term, ...], absorbed: AbsorbedTerms | None) -> list[Regressor]:
        """If `absorbed` is given, it takes the terms that span the same columns either way."""
        regressors: list[Regressor] = []
        for term in terms:
            if absorbed and isinstance(term, Trend | Season | Fourier):
                absorbed.add(term)
                continue
            if isinstance(term, Trend | Fourier) and not term.per:
                self.intercept = True
            for regressor in bind_regressors(term, self.inputs):
                self.bare_text += [factor.input for factor in regressor.factors if factor.is_bare_text]
                if absorbed and self._spans_all_its_cells(regressor):
                    absorbed.add_effect([factor.input for factor in regressor.factors])
                else:
                    regressors.append(regressor)
        return distinct(regressors)

    def _spans_all_its_cells(self, term: Regressor) -> bool:
        """Whether it is one effect for each combination of its factors, with no level left to another."""
        if term.number or any(factor.is_event_time for factor in term.factors):
            return False
        references = [level for factor in term.factors for level in factor.ref]
        has_constant = self.model.intercept or bool(self.model.absorbed)
        return not references or (len(references) == len(term.factors) == 1 and has_constant)
