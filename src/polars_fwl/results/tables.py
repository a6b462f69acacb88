"""Lay the statistics of a fit out as frames."""

import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np
import polars as pl

from polars_fwl.design.footprint import check_covariance_table
from polars_fwl.design.matrix import as_text
from polars_fwl.estimation.absorb.components import count_components
from polars_fwl.estimation.fitted import FittedModel
from polars_fwl.inference.f_tests import df_model, model_test
from polars_fwl.inference.goodness import goodness_of_fit
from polars_fwl.inference.inflation import term_inflation
from polars_fwl.inference.reference import f_tests, t_tests
from polars_fwl.inference.statistics import FIT_STATUSES, TERM_STATUSES
from polars_fwl.kernels.jit import Floats, Ints
from polars_fwl.pipeline.part import Part
from polars_fwl.results.schemas import Schema, with_keys

FEW_ROWS = 100  # Up to this many are quicker to list in Python than to gather in Polars.


class Labels(NamedTuple):
    """A text column, as positions among some names."""

    names: Sequence[str | None] | pl.Series
    codes: Ints


class Grid:
    """Rows of a table: one for each group, outcome, and position along any further axes."""

    def __init__(self, part: Part, *sizes: int) -> None:
        self.shape = (part.model.groups.size, max(len(part.outcomes), 1), *sizes)

    def flat(self, values: Any) -> np.ndarray:
        out = np.empty(self.shape, values.dtype)
        out[...] = values
        return out.ravel()

    def along(self, axis: int) -> Ints:
        return self.flat(np.arange(self.shape[axis]).reshape(-1, *[1] * (len(self.shape) - 1 - axis)))

    def rows(self, **columns: Any) -> TableRows:
        return TableRows(self.along(0), self.along(1), columns)


class TableRows(NamedTuple):
    groups: Ints
    outcomes: Ints  # Positions in the part.
    columns: dict[str, Floats | Labels]


@np.errstate(all="ignore")
def build(parts: list[Part], schema: Schema, rows_of: Callable[[Part], TableRows]) -> pl.DataFrame:
    """One frame for all parts, sorted by group and then by outcome as given."""
    plan, survey = parts[0].plan, parts[0].encoder.survey
    keys = survey.dictionaries[plan.group_slots].levels
    if plan.groups and not keys.height:
        return pl.DataFrame(schema=with_keys(plan, schema))
    frames, places = [], []
    for part in parts:
        groups, outcomes, columns = rows_of(part)
        columns["outcome"] = Labels([outcome.label for outcome in part.outcomes], outcomes)
        series = [keys.get_column(key.slot)[groups].alias(key.name) for key in plan.groups]
        series += [_series(name, columns[name], dtype) for name, dtype in schema.items()]
        frames.append(series[0].to_frame().hstack(series[1:]))
        if len(parts) > 1:
            positions = np.array([plan.outcomes.index(outcome) for outcome in part.outcomes])
            places.append(groups * len(plan.outcomes) + positions[outcomes])
    return pl.concat(frames)[np.argsort(np.concatenate(places), kind="stable")] if places else frames[0]


def _series(name: str, values: Floats | Labels, dtype: Any) -> pl.Series:
    if isinstance(values, Labels):
        if len(values.codes) < FEW_ROWS and isinstance(values.names, list):
            return pl.Series(name, [values.names[code] for code in values.codes.tolist()], pl.String)
        return pl.Series(name, values.names, pl.String)[values.codes]
    values = values.ravel()
    if len(values) < FEW_ROWS:
        series = pl.Series(name, [x if math.isfinite(x) else None for x in values.tolist()], pl.Float64)
    elif np.isfinite(values).all():
        series = pl.Series(name, values)
    else:
        series = pl.Series(name, values + 0 * values, nan_to_null=True)  # That makes infinity NaN too.
    return series if dtype is pl.Float64 else series.cast(dtype)


def tidy(part: Part) -> TableRows:
    statistics, first = part.statistics, part.statistics.first
    names = part.design.names[first:]
    grid = Grid(part, len(names))
    estimates = statistics.coefficients()[:, :, first:]
    errors = statistics.std_errors()[:, :, first:]
    directions = statistics.root[:, None, first:]
    tests = t_tests(part.covariance, directions, estimates, errors, part.plan.model.conf_level)
    return grid.rows(
        term=Labels(names, grid.along(2)),
        estimate=estimates,
        std_error=errors,
        **tests._asdict(),
        vif=grid.flat(statistics.vif()[:, None, first:]),
        status=Labels(TERM_STATUSES, grid.flat(statistics.term_status[:, None, first:])),
    )


def glance(part: Part) -> TableRows:
    statistics, model, covariance, grid = part.statistics, part.model, part.covariance, Grid(part)
    counts = {
        "n_obs": model.n_obs,
        "n_missing": model.totals.missing,
        "n_singletons": model.n_singletons,
        "n_clusters": np.full(1, np.nan) if covariance.n_clusters is None else covariance.n_clusters,
    }
    test = f_tests(covariance, model_test(statistics))
    fitted = {
        "df_model": df_model(statistics)[:, None],
        "df_absorbed": model.df_absorbed[:, None],
        "df_resid": np.maximum(model.df_resid, 0)[:, None],
        "df_test": np.maximum(covariance.df, 0)[:, None],
        "f_statistic": test.statistic,
        "f_p_value": test.p_value,
        "n_components": _n_components(model)[:, None],
        **goodness_of_fit(model, statistics.origins),
    }
    label = part.plan.covariance.label
    repaired = np.zeros(1) if covariance.repaired is None else covariance.repaired.T
    return grid.rows(
        status=Labels(FIT_STATUSES, grid.flat(statistics.status[:, None])),
        vcov=Labels([label, f"{label}, repaired"], grid.flat(repaired.astype(np.int64))),
        trend_origin=_trend_origins(part, grid),
        **{name: grid.flat(values[:, None]) for name, values in counts.items()},
        **{
            name: grid.flat(np.where(statistics.has_fit[:, None], values, np.nan))
            for name, values in fitted.items()
        },
    )


def _trend_origins(part: Part, grid: Grid) -> Labels:
    """The moment at which each temporal trend in `x` is zero, as text."""
    times = {number.input.slot: number.input.dtype for number in part.plan.numbers}
    texts = [
        as_text(pl.Series(ticks).cast(times[slot])).rename(slot)
        for slot, ticks in part.encoder.first_times.items()
    ]
    if not texts:
        return Labels([None], grid.flat(np.zeros(1, np.int64)))
    has_rows = pl.lit(pl.Series(part.model.n_obs > 0))
    return Labels(
        pl.select(pl.when(has_rows).then(pl.concat_str(texts, separator="; "))).to_series(), grid.along(0)
    )


def _n_components(model: FittedModel) -> Floats:
    n_groups = model.groups.size
    return count_components(model.projection, n_groups) if model.projection else np.full(n_groups, np.nan)


def vcov(part: Part) -> TableRows:
    first = part.statistics.first
    names = part.design.names[first:]
    grid = Grid(part, len(names), len(names))
    check_covariance_table(part.plan, part.encoder.survey, math.prod(grid.shape))
    covariance = part.statistics.covariance_matrices()[:, :, first:, first:]
    return grid.rows(
        term_1=Labels(names, grid.along(2)), term_2=Labels(names, grid.along(3)), covariance=covariance
    )


def vif(part: Part) -> TableRows:
    terms = part.plan.regressors
    is_factor = [term.number is None for term in terms]
    inflation = term_inflation(part.statistics, np.array(part.design.terms), is_factor)
    grid = Grid(part, len(terms))
    return grid.rows(
        term=Labels([term.label for term in terms], grid.along(2)),
        df=grid.flat(inflation.df[:, None]),
        vif=grid.flat(inflation.vif[:, None]),
        vif_within=grid.flat(inflation.vif_within[:, None]),
        vif_scaled=grid.flat((inflation.vif ** (0.5 / inflation.df))[:, None]),
        status=Labels(TERM_STATUSES, grid.flat(inflation.status[:, None])),
        n_obs=grid.flat(part.model.n_obs[:, None, None]),
    )
