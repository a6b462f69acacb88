"""Report the coefficients of each row's window, for a frame in memory."""

from dataclasses import replace

import numpy as np
import polars as pl

from polars_fwl.design.fixed_terms import declared_levels, fixed_design
from polars_fwl.design.keys import Coder
from polars_fwl.design.timeline import build_timeline
from polars_fwl.design.window_columns import WindowColumns, add_regressors, check_size, steps_of_design
from polars_fwl.design.window_problem import WindowDesign, design_windows
from polars_fwl.estimation.lineup import count_in_windows, find_lowest
from polars_fwl.estimation.windows import WindowProblem, fit_windows
from polars_fwl.kernels import window_estimates as fields
from polars_fwl.kernels.jit import Floats
from polars_fwl.kernels.window_rows import ESTIMATES, FROM_ZERO
from polars_fwl.pipeline.past import warn_of_bad_values
from polars_fwl.spec.inputs import Input
from polars_fwl.spec.plan import Plan
from polars_fwl.spec.spans import Span
from polars_fwl.spec.times import ticks_per_day

_REMEDY = "Cast it to an Enum. For fitted values or residuals alone, any factor works with fit_on=fwl.Past()."


class RollingModel:
    """What `rolling_ols` knows from the schema. Making one refuses what it cannot fit."""

    def __init__(self, plan: Plan, span: Span) -> None:
        self.plan = plan
        self.span = span
        levels = declared_levels(plan, _REMEDY)
        self.survey, self.design = fixed_design(plan, levels)
        self.terms = self.design.names if plan.intercept else self.design.names[1:]
        degree = max((number.power for number in plan.numbers), default=0)
        check_size(len(self.design.values), degree, self.design.names[-1])
        self.steps = steps_of_design(plan, self.survey, self.design, levels)
        self.min_samples = span.rows_needed(len(self.terms))

    @property
    def dtype(self) -> pl.Struct:
        by_term = pl.Struct(dict.fromkeys(self.terms, pl.Float64))
        numbers = {"residual": pl.Float64, "r_squared": pl.Float64, "n_obs": pl.Int64}
        return pl.Struct(
            {"estimate": by_term, "std_error": by_term, **numbers, "fitted": pl.Float64, "sigma": pl.Float64}
        )

    def fit(self, frame: pl.DataFrame, time: Input | None) -> pl.Series:
        """One struct for each row. The frame holds the plan's computed columns."""
        if not frame.height:
            return pl.Series(dtype=self.dtype)
        timeline = build_timeline(Coder(frame), self.plan.group_slots, time, self.span)
        found = WindowColumns(steps=self.steps)
        add_regressors(found, self.survey, self.design, frame, timeline.lineup)
        windows = design_windows(frame, self.plan, found, timeline)
        fits = fit_windows(_with_origins(windows), ESTIMATES, self.min_samples)
        warn_of_bad_values(windows.has_infinity, fits.out_of_range)

        by_term = fits.fields[fields.FIRST_ESTIMATE :].reshape(2, -1, frame.height)  # Estimates, then errors.
        for j, column in enumerate(found.columns, 1):
            if column.number and column.power:
                trend = column.number.input
                unit = ticks_per_day(trend.dtype) if trend.dtype.is_temporal() else 1
                by_term[:, j] *= (unit / windows.divisors[trend]) ** column.power
        self._withhold_rebased(by_term, frame, windows.problem)
        return self._as_structs(fits.fields, *by_term[:, -len(self.terms) :])

    def _withhold_rebased(self, by_term: Floats, frame: pl.DataFrame, problem: WindowProblem) -> None:
        """In a window that lacks a factor's reference level, some coefficients would change their meaning."""
        lineup = problem.lineup
        for slot, references, terms in self.design.comparisons:
            levels = lineup.arrange(self.survey.dictionaries[slot,].find(frame))
            is_reference = np.isin(levels, references) & (problem.rows.weights > 0)
            positions = np.flatnonzero(count_in_windows(is_reference, problem.windows) == 0)
            rows = positions if lineup.order is None else lineup.order[positions]
            for column in np.flatnonzero(np.isin(self.design.terms, terms)):
                by_term[:, column, rows] = np.nan

    def _as_structs(self, results: Floats, estimates: Floats, errors: Floats) -> pl.Series:
        def numbers(values: Floats) -> pl.Series:
            return pl.Series(values, nan_to_null=True)

        def by_term(values: Floats) -> pl.Series:
            return pl.DataFrame(dict(zip(self.terms, map(numbers, values), strict=True))).to_struct()

        columns = {
            "estimate": by_term(estimates),
            "std_error": by_term(errors),
            "residual": numbers(results[fields.RESIDUAL_FIELD]),
            "r_squared": numbers(results[fields.R_SQUARED]),
            "n_obs": pl.Series(results[fields.N_OBS].astype(np.int64)),
            "fitted": numbers(results[fields.FITTED_FIELD]),
            "sigma": numbers(results[fields.SIGMA]),
        }
        return pl.DataFrame(columns).to_struct()


def _with_origins(design: WindowDesign) -> WindowProblem:
    """As in `ols` on a window's rows, a temporal trend counts from their first time, and others from 0."""
    problem, rows = design.problem, design.problem.rows
    if not design.times:
        return problem
    origins = np.full((len(design.times), len(rows.weights)), FROM_ZERO)
    for i, (time, number) in enumerate(design.times.items()):
        if time.dtype.is_temporal():
            lows = rows.numbers_low[number] if len(rows.numbers_low) else np.zeros(len(rows.weights))
            origins[i] = find_lowest(rows.numbers[number], lows, rows.weights, problem.windows)
    return replace(problem, origins=origins)
