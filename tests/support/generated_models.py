"""Models over a generated frame, each with its design matrix and with the reasons, if any, to refuse it.

A `Model` reads a role through `number`, `levels` or `time`. These give its values for the truth, with NaN
where one is missing, and note a `Fault` if the column does not suit. `Model.attempt` then demands a refusal
for a noted cause, or else a result. To cover a new feature, add a function to `TERMS` here, or to the list in
`generated_covariances` or `generated_sources`.
"""

import re
import warnings
from dataclasses import dataclass
from typing import Any

import numpy as np
import polars as pl
import pytest

import polars_fwl as fwl
from tests.support import truth
from tests.support.generated_frames import TEXTS, TICKS_PER_SECOND

MISSING_LABELS = ["None", "nan", "inf", "-inf"]


@dataclass
class Fault:
    """A reason to refuse a call."""

    kind: type
    message: str  # A regular expression.
    is_certain: bool = True
    is_of_features: bool = False  # They do not combine, whatever the data.


def unsupported(message):
    return Fault(fwl.ArgumentError, message, is_of_features=True)


@dataclass
class Term:
    argument: Any
    columns: np.ndarray  # With a constant, they span what the term adds.
    effect: np.ndarray | None = None  # If it is absorbed: the dummies that can be singletons, or nested.
    has_keys: bool = True  # A trend without `per` is no effect, so it makes no singleton.


def labels(series):
    return np.array([repr(value) for value in series.alias("key").to_physical()], dtype=object)


def dummies(labels):
    """NaN in the rows whose key is missing."""
    is_missing = np.isin(labels, MISSING_LABELS)
    matrix = (labels[:, None] == np.array([*set(labels[~is_missing]), None])).astype(float)
    matrix[is_missing] = np.nan
    return matrix


def products(left, right):
    return (left[:, :, None] * right[:, None, :]).reshape(len(left), left.shape[1] * right.shape[1])


def rank(matrix):
    return truth.span(matrix).shape[1] if matrix.size else 0


class Model:
    """It starts with the case's choice of groups and weights, and no terms."""

    def __init__(self, case, *, grouped=True, weighted=True):
        self.case, self.rng, self.length = case, case.rng, case.frame.height
        self.faults, self.x, self.absorb = [], [], []
        self.number_roles, self.key_roles = set(), set()  # What has been read, and how.
        self.warnings = []  # Patterns of those that the data calls for.
        self.is_tame = True  # Otherwise rounding decides ranks, and only a result's form is checked.
        self.intercept = True
        self.has_frequencies = False
        self.constant = np.ones((self.length, 1))
        self.group_roles = case.some("group", share=0.3) if grouped else []
        for role in self.group_roles:
            self.levels(role)
        self.weight_roles = case.some("weight", share=0.3) if weighted else []
        self.weights = self.number("weight") if self.weight_roles else np.ones(self.length)
        if (self.weights < 0).any():
            self.faults.append(Fault(fwl.DataError, "A weight must be zero or positive"))

    def with_weights_of_either_type(self):
        is_whole = self.weight_roles and "weight" not in self.case.extreme_roles
        self.has_frequencies = bool(is_whole) and self.rng.random() < 0.4
        return self

    def options(self):
        options = {"group_by": self.case.named(self.group_roles) or None}
        if self.weight_roles:
            options["weights"] = self.case.names["weight"]
        if self.has_frequencies:
            options["weights_type"] = "frequency"
        return options

    def arguments(self):
        """`x`, and the keywords."""
        absorb = [term.argument for term in self.absorb]
        return [term.argument for term in self.x], {"absorb": absorb, **self.options()}

    # Reading the frame

    def refuse_dtype(self, role, message):
        name = re.escape(self.case.names[role].strip())
        self.faults.append(Fault(fwl.ArgumentError, f"(?=.*{name})(?=.*{message})"))

    def number(self, role):
        self.number_roles.add(role)
        series = self.case.columns[role]
        if not (series.dtype.is_numeric() or series.dtype in (pl.Boolean, pl.Null)):
            self.refuse_dtype(role, "must be numeric")
            return np.zeros(self.length)
        values = series.cast(pl.Float64).to_numpy()
        if np.isinf(values).any():
            self.warnings.append("infinite")
        values = np.where(np.isfinite(values), values, np.nan)
        if role in self.case.extreme_roles:
            self.is_tame = False
            sizes = abs(values[np.isfinite(values) & (values != 0)])
            if ((sizes > 1e75) | (sizes < 1e-75)).any():  # Its square, or a product's, may not fit.
                self.faults.append(Fault(fwl.DataError, "too large or too small", is_certain=False))
                self.warnings.append("too large or too small")
            values = np.sign(values)
        return values

    def levels(self, role):
        self.key_roles.add(role)
        series = self.case.columns[role]
        if series.dtype in (pl.List, pl.Array):
            self.refuse_dtype(role, "cannot be a key")
            return self.constant
        if series.dtype.is_float() and series.is_infinite().any():
            self.warnings.append("infinite")
        return dummies(labels(series))

    def time(self, role="time"):
        """In days, if it is temporal."""
        self.key_roles.add(role)
        series = self.case.columns[role]
        if series.dtype.is_temporal():
            per_day = 86_400 * TICKS_PER_SECOND[getattr(series.dtype, "time_unit", "ns")]
            return series.to_physical().cast(pl.Float64).to_numpy() / (
                1 if series.dtype == pl.Date else per_day
            )
        if series.dtype.is_numeric() or series.dtype == pl.Null:
            return self.number(role)
        self.refuse_dtype(role, "must be a number, Date")
        return np.zeros(self.length)

    def periods(self, role="time"):
        """A value for `every` that keeps the times apart, and the number of each row's period."""
        dtype, times = self.case.columns[role].dtype, self.time(role)
        if role in self.case.extreme_roles:  # Steps are not exact, so times may share one.
            self.faults.append(Fault(fwl.DataError, "period", is_certain=False))
        if dtype == pl.Date:
            return "1d", times
        if dtype == pl.Time:
            return "30m", np.round(times * 48)
        return ("7h", np.round(times * 24 / 7)) if dtype.is_temporal() else (None, times)

    def season(self):
        """A season that suits the time if any does, and its dummies."""
        series = self.case.columns["time"]
        self.time()
        if series.dtype.is_integer():
            return 3, dummies(np.array([repr(v if v is None else v % 3) for v in series], dtype=object))
        if series.dtype == pl.Date or (series.dtype == pl.Datetime and self.rng.random() < 0.5):
            return "day_of_week", dummies(labels(series.dt.weekday()))
        if series.dtype in (pl.Datetime, pl.Time):
            return "hour_of_day", dummies(labels(series.dt.hour()))
        self.refuse_dtype("time", "needs an integer time")
        return 3, self.constant

    def regressor(self, role):
        is_text = self.case.columns[role].dtype in TEXTS
        return Term(self.case.names[role], self.levels(role) if is_text else self.number(role)[:, None])

    def effect(self, role):
        levels = self.levels(role)
        return Term(self.case.names[role], levels, levels)

    def with_columns_as_terms(self):
        self.x += map(self.regressor, self.case.some("x", share=0.8) + self.case.some("x2"))
        self.absorb += map(self.effect, self.case.some("effect", "effect2"))
        return self

    def with_a_built_term(self, share=0.6):
        if self.rng.random() < share:
            is_absorbed = self.rng.random() < 0.5
            (self.absorb if is_absorbed else self.x).append(self.rng.choice(TERMS)(self, is_absorbed))
        return self

    # The truth

    def absorbed_columns(self):
        return np.hstack([self.constant * bool(self.absorb), *(term.columns for term in self.absorb)])

    def design(self):
        return np.hstack(
            [self.constant * self.intercept, self.absorbed_columns(), *(t.columns for t in self.x)]
        )

    def groups(self):
        """Each group's rows, by the labels of its keys."""
        keys = [labels(self.case.columns[role]) for role in self.group_roles]
        rows = [tuple(key[row] for key in keys) for row in range(self.length)]
        return {key: np.array([row == key for row in rows], bool) for key in (set(rows) if keys else [()])}

    def is_complete(self, *more):
        return np.isfinite(np.column_stack([self.design(), *more])).all(axis=1)

    def sample(self, group, *more, drop_singletons=False):
        rows = group & self.is_complete(self.weights, *more) & (self.weights > 0)
        while drop_singletons and any(term.has_keys for term in self.absorb):
            effects = np.hstack([term.effect == 1 for term in self.absorb if term.has_keys])
            alone = effects[:, effects[self.observations(rows)[0]].sum(axis=0) == 1].any(axis=1)
            if not (rows & alone).any():
                break
            rows = rows & ~alone
        return rows

    def observations(self, rows):
        """The positions of some rows, each as often as its frequency, and their analytic weights."""
        if not self.has_frequencies:
            return np.flatnonzero(rows), self.weights[rows]
        positions = np.repeat(np.flatnonzero(rows), self.weights[rows].astype(int))
        return positions, np.ones(len(positions))

    def predictions(self, y, fit_on=True):
        """NaN for a row that lacks a regressor, or that its group's fit does not identify."""
        design, expected = self.design(), np.full(self.length, np.nan)
        if np.ndim(fit_on) == 2:
            return self._predictions_by_row(y, fit_on)
        for group in self.groups().values():
            rows, train = group & self.is_complete(), self.sample(group, y) & fit_on
            if train.any():
                expected[rows] = truth.predictions(y[rows], design[rows], train[rows], self.weights[rows])
        return expected

    def residuals(self, y, fit_on=True):
        """As a transform gives them: NaN without a weight too."""
        return y - self.predictions(y, fit_on) + 0 * self.weights

    def _predictions_by_row(self, y, decays):
        """`decays[i]` multiplies the weights in the fit for row i."""
        design, is_usable, expected = self.design(), self.sample(True, y), np.full(self.length, np.nan)
        for row in np.flatnonzero(self.is_complete()):
            train = np.flatnonzero(is_usable & (decays[row] > 0))
            if len(train):
                rows, weights = np.r_[train, row], self.weights * decays[row]
                is_fitted = np.arange(len(rows)) < len(train)
                expected[row] = truth.predictions(y[rows], design[rows], is_fitted, weights[rows])[-1]
        return expected

    # Calling the product

    def attempt(self, call, *faults, warns=()):
        """The result, or None if it was rightly refused. `faults` and `warns` are this call's alone."""
        expected_warnings = [*self.warnings, *warns]
        if self.is_complete(self.weights).sum() < 0.9 * self.length or any(
            c.has_nulls() for c in self.case.frame
        ):
            expected_warnings.append("[Mm]issing values")
        with warnings.catch_warnings():
            for pattern in expected_warnings:
                warnings.filterwarnings("ignore", f".*{pattern}", fwl.FwlWarning)
            try:
                result = call()
            except fwl.FwlError as error:
                known = [*self.faults, *faults]
                named = [f for f in known if isinstance(error, f.kind) and re.search(f.message, str(error))]
                if not named:
                    raise
                self.case.was_judged |= any(fault.is_of_features for fault in named)
                return None
        if certain := [fault for fault in [*self.faults, *faults] if fault.is_certain]:
            pytest.fail(f"It was not refused: {certain}")
        return result


# Terms


def _per(model):
    """The argument `per`, and its dummies."""
    if model.rng.random() < 0.5:
        return None, model.constant
    return model.case.names["effect"], model.levels("effect")


def powers(time, degree):
    return (time[:, None] / (np.nanmax(abs(time), initial=0.0) or 1.0)) ** np.arange(degree + 1)


def trend(model, is_absorbed):
    degree, (per, levels) = model.rng.choice([1, 2]), _per(model)
    columns = products(levels, powers(model.time(), degree))
    return Term(fwl.trend(model.case.names["time"], degree, per), columns, levels, per is not None)


def season(model, is_absorbed):
    (cycle, seasons), (per, levels) = model.season(), _per(model)
    columns = products(levels, seasons)
    return Term(fwl.season(model.case.names["time"], cycle, per), columns, columns)


def fourier(model, is_absorbed):
    dtype, (per, levels) = model.case.columns["time"].dtype, _per(model)
    period, length = ("21h", 21 / 24) if dtype == pl.Time else ("7d" if dtype.is_temporal() else 7, 7)
    angle = 2 * np.pi * model.time() / length
    columns = products(levels, np.column_stack([model.constant, np.sin(angle), np.cos(angle)]))
    return Term(fwl.fourier(model.case.names["time"], period, 1, per), columns, levels, per is not None)


def interaction(model, is_absorbed):
    x, effect2 = model.case.named(["x", "effect2"])
    if is_absorbed:
        cells = products(model.levels("x"), model.levels("effect2"))
        return Term(fwl.interact(x, effect2), cells, cells)
    model.key_roles.add("x")  # A product cannot be had from moments.
    slopes = products(model.regressor("x").columns, model.levels("effect2"))
    return Term(fwl.interact(x, fwl.factor(effect2)), slopes)


def factor(model, is_absorbed):
    levels = model.levels("effect2")
    return Term(fwl.factor(model.case.names["effect2"]), levels, levels)


TERMS = [trend, season, fourier, interaction, factor]


def event_time(model):
    """The term, and each row's level of it: NaN without a time, and infinity if it is never treated."""
    (every, now), (_, start) = model.periods(), model.periods("start")
    elapsed = np.where(np.isnan(start), np.inf + now, np.clip(now - start, -3, 2))
    columns = np.where(np.isnan(elapsed)[:, None], np.nan, elapsed[:, None] == [0, -3, -2, 1, 2])
    argument = fwl.event_time(*model.case.named(["time", "start"]), window=(-3, 2), every=every)
    return Term(argument, columns), elapsed


def lag(model, role, n):
    """The expression, and the position of each row's lag, or -1. A series is an `effect` in a group."""
    keys = ["effect", *model.group_roles]
    model.levels("effect")
    every, periods = model.periods()
    places = list(zip(*(labels(model.case.columns[key]) for key in keys), periods, strict=True))
    dated = [place for place in places if np.isfinite(place[-1])]
    if len(set(dated)) < len(dated):
        model.faults.append(Fault(fwl.DataError, "period", is_certain=model.is_tame))
    known = {place: position for position, place in enumerate(places) if np.isfinite(place[-1])}
    positions = np.array([known.get((*series, period - n), -1) for *series, period in places], int)
    names = model.case.names
    expr = fwl.lag(names[role], n, time=names["time"], every=every, group_by=model.case.named(keys))
    return expr, positions


# Results


def plain_names(frame):
    return pl.DataFrame([series.alias(f"c{i}") for i, series in enumerate(frame)])


def assert_no_nan(frame):
    for series in plain_names(frame):
        if series.dtype == pl.Struct:
            assert_no_nan(series.struct.unnest())
        assert not (series.dtype.is_float() and series.is_nan().any())


def assert_values(model, series, expected, rows=slice(None)):
    """NaN in `expected` stands for null."""
    assert (series.dtype, len(series)) == (pl.Float64, model.length)
    assert not series.alias("values").is_nan().any()
    if model.is_tame:
        np.testing.assert_allclose(
            series.alias("values").to_numpy()[rows], expected[rows], rtol=1e-6, atol=1e-6
        )
        model.case.was_judged |= bool(np.isfinite(expected[rows]).any())
