"""Lay the statistics of a fit out as frames."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np
import polars as pl

from polars_fwl.inference.distributions import f_p_values, t_p_values, t_quantiles
from polars_fwl.inference.inflation import term_inflation
from polars_fwl.inference.statistics import FIT_STATUSES, TERM_STATUSES, Statistics
from polars_fwl.kernels.jit import Floats, Ints
from polars_fwl.pipeline.fit import Batch
from polars_fwl.results.hypotheses import parse_hypotheses
from polars_fwl.results.schemas import Schema, with_keys


class Labels(NamedTuple):
    """A text column, as positions among some names."""

    names: Sequence[str] | pl.Series
    codes: Ints


class Part:
    """A batch of outcomes, with its statistics."""

    def __init__(self, batch: Batch) -> None:
        self.batch, self.plan, self.names = batch, batch.encoder.plan, batch.design.names
        is_dummy = np.array([False, *(value.dummy is not None for value in batch.design.values)])
        self.statistics = Statistics(batch.estimate, batch.encoder.origins(), is_dummy, batch.design.rebased)

    def grid(self, *sizes: int) -> "Grid":
        return Grid((len(self.statistics.n), max(len(self.batch.outcomes), 1), *sizes))


class Grid:
    """Rows of a table: one for each group, outcome, and position along any further axes."""

    def __init__(self, shape: tuple[int, ...]) -> None:
        self.shape = shape

    def flat(self, values: Any) -> np.ndarray:
        out = np.empty(self.shape, values.dtype)
        out[...] = values
        return out.ravel()

    def along(self, axis: int) -> Ints:
        return self.flat(np.arange(self.shape[axis]).reshape(-1, *[1] * (len(self.shape) - 1 - axis)))

    def rows(self, **columns: Any) -> "TableRows":
        return TableRows(self.along(0), self.along(1), columns)


class TableRows(NamedTuple):
    groups: Ints
    outcomes: Ints  # Positions in the batch.
    columns: dict[str, Floats | Labels]


@np.errstate(all="ignore")
def build(parts: list[Part], schema: Schema, rows_of: Callable[[Part], TableRows]) -> pl.DataFrame:
    """One frame for all batches, sorted by group and then by outcome as given."""
    plan, survey = parts[0].plan, parts[0].batch.encoder.survey
    keys = survey.dictionaries[plan.group_slots].levels
    if plan.groups and not keys.height:
        return pl.DataFrame(schema=with_keys(plan, schema))
    frames, places = [], []
    for part in parts:
        groups, outcomes, columns = rows_of(part)
        columns["outcome"] = Labels([outcome.label for outcome in part.batch.outcomes], outcomes)
        series = [keys.get_column(key.slot)[groups].alias(key.name) for key in plan.groups]
        series += [_series(name, columns[name], dtype) for name, dtype in schema.items()]
        frames.append(series[0].to_frame().hstack(series[1:]))
        if len(parts) > 1:
            positions = np.array([plan.outcomes.index(outcome) for outcome in part.batch.outcomes])
            places.append(groups * len(plan.outcomes) + positions[outcomes])
    return pl.concat(frames)[np.argsort(np.concatenate(places), kind="stable")] if places else frames[0]


def _series(name: str, values: Floats | Labels, dtype: Any) -> pl.Series:
    if isinstance(values, Labels):
        if len(values.codes) < 100 and isinstance(values.names, list):
            return pl.Series(name, [values.names[code] for code in values.codes.tolist()], pl.String)
        return pl.Series(name, values.names, pl.String)[values.codes]
    values = values.ravel()
    series = pl.Series(name, values + 0 * values, nan_to_null=True)  # That makes infinity NaN too.
    return series if dtype is pl.Float64 else series.cast(dtype)


def tidy(part: Part) -> TableRows:
    statistics, first = part.statistics, part.statistics.first
    grid = part.grid(len(part.names) - first)
    estimates, errors = statistics.coefficients()[:, :, first:], statistics.std_errors()[:, :, first:]
    ratios = estimates / np.where(errors > 0, errors, np.nan)
    margins = errors * t_quantiles(part.plan.model.conf_level, statistics.df_test)[:, None, None]
    return grid.rows(
        term=Labels(part.names[first:], grid.along(2)),
        estimate=estimates,
        std_error=errors,
        statistic=ratios,
        p_value=t_p_values(ratios, statistics.df_test),
        conf_low=estimates - margins,
        conf_high=estimates + margins,
        vif=grid.flat(statistics.vif()[:, None, first:]),
        status=Labels(TERM_STATUSES, grid.flat(statistics.term_status[:, None, first:])),
    )


def glance(part: Part) -> TableRows:
    statistics, estimate, grid = part.statistics, part.batch.estimate, part.grid()
    meat, label, f_statistic = estimate.meat, part.plan.covariance.label, statistics.model_test()
    counts = {
        "n_obs": statistics.n,
        "n_missing": estimate.totals.missing,
        "n_singletons": estimate.n_singletons,
        "n_clusters": meat.n_clusters if meat and meat.n_clusters is not None else statistics.n * np.nan,
    }
    fitted = {
        "df_model": statistics.df_model[:, None],
        "df_absorbed": estimate.df_absorbed[:, None],
        "df_resid": np.maximum(statistics.df_resid, 0)[:, None],
        "df_test": np.maximum(statistics.df_test, 0)[:, None],
        "f_statistic": f_statistic,
        "f_p_value": f_p_values(f_statistic, statistics.df_model, statistics.df_test),
        **statistics.goodness(),
    }
    repaired = meat.repaired.T if meat and meat.repaired is not None else np.zeros(1)
    return grid.rows(
        status=Labels(FIT_STATUSES, grid.flat(statistics.status[:, None])),
        vcov=Labels([label, f"{label}, repaired"], grid.flat(repaired.astype(np.int64))),
        **{name: grid.flat(values[:, None]) for name, values in counts.items()},
        **{
            name: grid.flat(np.where(statistics.has_fit[:, None], values, np.nan))
            for name, values in fitted.items()
        },
    )


def vcov(part: Part) -> TableRows:
    first = part.statistics.first
    names = part.names[first:]
    grid = part.grid(len(names), len(names))
    covariance = part.statistics.covariance()[:, :, first:, first:]
    return grid.rows(
        term_1=Labels(names, grid.along(2)), term_2=Labels(names, grid.along(3)), covariance=covariance
    )


def vif(part: Part) -> TableRows:
    terms = part.plan.regressors
    factors = {position for position, term in enumerate(terms) if term.number is None}
    arrays = term_inflation(part.statistics, np.array(part.batch.design.terms), len(terms), factors)
    grid = part.grid(len(terms))
    columns = {name: grid.flat(values[:, None]) for name, values in arrays.items()}
    status = Labels(TERM_STATUSES, columns.pop("status"))
    return grid.rows(term=Labels([term.label for term in terms], grid.along(2)), status=status, **columns)


def wald(part: Part, hypotheses: Sequence[str]) -> TableRows:
    statistics, grid = part.statistics, part.grid()
    restrictions, values = parse_hypotheses(hypotheses, part.names, statistics.first)
    df, statistic = np.full(len(statistics.n), float(len(values))), statistics.wald(restrictions, values)
    return grid.rows(
        statistic=statistic,
        df=grid.flat(df[:, None]),
        df_resid=grid.flat(np.where(statistics.has_fit, np.maximum(statistics.df_test, 0), np.nan)[:, None]),
        p_value=f_p_values(statistic, df, statistics.df_test),
    )
