"""Report the fit of each row's window, for a frame in memory."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import polars as pl

from polars_fwl.design.keys import Coder
from polars_fwl.design.timeline import build_timeline
from polars_fwl.design.window_problem import WindowDesign, design_windows
from polars_fwl.design.window_terms import WindowTerms
from polars_fwl.estimation.lineup import count_in_windows, find_lowest
from polars_fwl.estimation.windows import WindowProblem, fit_windows
from polars_fwl.kernels import window_rows as kernel
from polars_fwl.kernels.jit import Floats, Ints
from polars_fwl.pipeline.past import warn_of_bad_values
from polars_fwl.spec.inputs import Input
from polars_fwl.spec.plan import Plan
from polars_fwl.spec.spans import Span
from polars_fwl.spec.times import ticks_per_day

_BY_TERM = ("estimate", "std_error")
_NUMBERS = {
    "residual": kernel.RESIDUAL,
    "r_squared": kernel.R_SQUARED,
    "n_obs": kernel.N_OBS,
    "fitted": kernel.FITTED,
    "sigma": kernel.SIGMA,
}


class RollingModel:
    """Some fields of `rolling_ols`, bound to a schema. Making one refuses what it cannot fit."""

    def __init__(self, plan: Plan, span: Span, fields: Sequence[str]) -> None:
        self.plan = plan
        self.span = span
        self.fields = fields
        self.terms = WindowTerms(plan)
        self.first = 0 if plan.intercept else 1  # Of the design's columns that are reported.
        self.names = self.terms.design.names[self.first :]
        self.min_samples = span.rows_needed(len(self.names))

    @property
    def dtype(self) -> pl.Struct:
        dtypes: dict[str, pl.DataType] = {"n_obs": pl.Int64()}
        dtypes |= dict.fromkeys(_BY_TERM, pl.Struct(dict.fromkeys(self.names, pl.Float64)))
        return pl.Struct({name: dtypes.get(name, pl.Float64()) for name in self.fields})

    def fit(self, frame: pl.DataFrame, time: Input | None) -> pl.Series:
        """One struct for each row. The frame holds the plan's computed columns."""
        if not frame.height:
            return pl.Series(dtype=self.dtype)
        timeline = build_timeline(Coder(frame), self.plan.group_slots, time, self.span)
        design = design_windows(frame, self.plan, self.terms.columns(frame, timeline.lineup), timeline)
        asked = kernel.Asked(
            rows="residual" in self.fields or "fitted" in self.fields,
            only_seasons=False,
            squares=True,
            estimates=any(name in _BY_TERM for name in self.fields),
            errors="std_error" in self.fields,
        )
        problem = _with_origins(design) if asked.estimates else design.problem
        if self.terms.absorbed and (asked.estimates or "r_squared" in self.fields):
            problem = replace(problem, reference=self.terms.absorbed.reference)
        wanted = [self._kernel_fields(name) for name in self.fields]
        fits = fit_windows(problem, asked, [field for each in wanted for field in each], self.min_samples)
        warn_of_bad_values(design.has_infinity, fits.out_of_range)

        parts = np.split(fits.fields, np.cumsum([len(each) for each in wanted])[:-1])
        results = dict(zip(self.fields, parts, strict=True))
        if asked.estimates:
            by_term = [results[name] for name in _BY_TERM if name in results]
            self._restore_units(by_term, design)
            self._withhold_rebased(by_term, frame, problem)
        return pl.DataFrame({name: self._as_series(name, results[name]) for name in results}).to_struct()

    def _kernel_fields(self, name: str) -> list[int]:
        if name in _NUMBERS:
            return [_NUMBERS[name]]
        start = kernel.FIRST_ESTIMATE + _BY_TERM.index(name) * self.terms.n_estimates
        return [start + place for place in self.terms.places()[self.first :]]

    def _restore_units(self, by_term: list[Floats], design: WindowDesign) -> None:
        """A trend's coefficients are per day, or per unit of a time that is a number."""
        for j, (number, _) in enumerate(self.terms.design.values, 1 - self.first):
            if number and number.power:
                dtype = number.input.dtype
                unit = ticks_per_day(dtype) if dtype.is_temporal() else 1
                for values in by_term:
                    values[j] *= (unit / design.divisors[number.input]) ** number.power

    def _withhold_rebased(self, by_term: list[Floats], frame: pl.DataFrame, problem: WindowProblem) -> None:
        """In a window that lacks a factor's reference level, some coefficients would change their meaning."""
        design = self.terms.design
        for slot, references, terms in design.comparisons:
            rows = _rows_without(self.terms.levels_of(slot, frame, problem.lineup), references, problem)
            for j in np.flatnonzero(np.isin(design.terms[self.first :], terms)):
                for values in by_term:
                    values[j, rows] = np.nan

    def _as_series(self, name: str, values: Floats) -> pl.Series:
        if name == "n_obs":
            return pl.Series(values[0].astype(np.int64))
        series = [pl.Series(each, nan_to_null=True) for each in values]
        return (
            series[0]
            if name in _NUMBERS
            else pl.DataFrame(dict(zip(self.names, series, strict=True))).to_struct()
        )


def _rows_without(levels: Ints, wanted: list[int], problem: WindowProblem) -> Ints:
    """The rows whose windows have none of some levels."""
    is_wanted = np.isin(levels, wanted) & (problem.rows.weights > 0)
    positions = np.flatnonzero(count_in_windows(is_wanted, problem.windows) == 0)
    return positions if problem.lineup.order is None else problem.lineup.order[positions]


def _with_origins(design: WindowDesign) -> WindowProblem:
    """As in `ols` on a window's rows, a temporal trend counts from their first time, and others from 0."""
    problem = design.problem
    rows = problem.rows
    origins = np.full((len(design.times), len(rows.weights)), kernel.FROM_ZERO)
    for i, (time, number) in enumerate(design.times.items()):
        if time.dtype.is_temporal():
            lows = rows.numbers_low[number] if len(rows.numbers_low) else np.zeros(len(rows.weights))
            origins[i] = find_lowest(rows.numbers[number], lows, rows.weights, problem.windows)
    return replace(problem, origins=origins)
