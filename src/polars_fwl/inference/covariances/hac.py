"""Errors that are correlated across nearby periods (Newey and West 1987; Driscoll and Kraay 1998).

With U_t the sum of a series' scores in period t, T periods and L lags, the meat is

    M = T / (T - 1) * (N - 1) / (N - K) * sum(k(t - s) U_t U_s'),    k(d) = max(0, 1 - |d| / (L + 1)),

over all pairs of periods within a series. Newey-West has a series for each unit, with one row in each
period. Driscoll-Kraay has one series in each group, and so allows any correlation across units.
"""

from dataclasses import dataclass

import numpy as np

from polars_fwl.estimation.fitted import FittedModel
from polars_fwl.estimation.problem import Key
from polars_fwl.inference.covariance import Covariance, UnusableLevel, small_sample_factor
from polars_fwl.inference.score_sums import CellScores, ScoreSums, add_outer_products
from polars_fwl.inference.scores import Sample, ScoreBasis, weighted_residuals
from polars_fwl.kernels import scores as kernels
from polars_fwl.kernels.jit import Ints
from polars_fwl.runtime.blocks import Block
from polars_fwl.runtime.fold import Summaries, Totals

MAX_LAGS = 2**62  # More change nothing, and would not fit in a word.
_REPEATED = (
    "Several rows share a period of {key}{where}, but Newey-West errors need one row per period in each "
    "series. Name the series with unit=, or use fwl.DriscollKraay."
)


@dataclass
class _PeriodSums(Summaries):
    scores: ScoreSums  # By unit, if there are units, and then by time.
    seen: Totals  # Which times the sample has.


def covariance(
    model: FittedModel,
    sample: Sample,
    keys: list[Key],
    *,
    lags: int,
    one_row_per_period: bool,
    steps: Ints | None = None,
) -> Covariance:
    """The keys are the time and any unit. `steps` numbers each time's period; by default they count up."""
    time, *unit = keys
    basis = ScoreBasis.of(model)
    sums = _sum_scores(model, sample, basis, time, unit)
    periods = np.cumsum(sums.seen.array) if steps is None else steps

    def start() -> Totals:
        return Totals(np.zeros((model.n_outcomes, model.groups.size, basis.p, basis.p)))

    def add(total: Totals, cells: CellScores) -> None:
        times = cells.codes[-1]
        if one_row_per_period and len(repeated := np.flatnonzero(cells.counts > 1)):
            raise UnusableLevel(_REPEATED, [int(codes[repeated[0]]) for codes in reversed(cells.codes)])
        groups = time.groups_of(times)
        series = cells.codes[0] if unit else time.spread(np.arange(model.groups.size))[times]
        # U_t plus twice the weighted earlier ones. Half of that and its transpose has every pair once.
        lagged = [np.empty_like(records) for records in cells.records]
        for records, out in zip(cells.records, lagged, strict=True):
            kernels.weigh_lags(series, periods[times], records, min(lags, MAX_LAGS), out)
        add_outer_products(cells.records, lagged, groups, total.array)

    one_sided = sums.scores.fold(start, add).array
    n_periods = time.per_group(sums.seen.array, model.groups.size)
    factor = small_sample_factor(n_periods, model.n_obs, model.df_resid)
    with np.errstate(all="ignore"):
        total = (one_sided + one_sided.swapaxes(2, 3)) / 2 * factor[:, None, None]
    return Covariance(basis.whitened_sums(total), df=n_periods - 1, correction=factor)


def _sum_scores(
    model: FittedModel, sample: Sample, basis: ScoreBasis, time: Key, unit: list[Key]
) -> _PeriodSums:
    rows_of, n_rows, scratch, n_outcomes = sample.rows_of, sample.n_rows, sample.scratch, model.n_outcomes

    def start() -> _PeriodSums:
        scores = ScoreSums([*unit, time], n_outcomes, basis.p, n_rows, scratch)
        return _PeriodSums(scores, Totals(np.zeros(time.size, bool), np.logical_or))

    def add(sums: _PeriodSums, block: Block) -> None:
        rows = rows_of(block)
        residuals = weighted_residuals(block, rows)
        sums.scores.add(block, basis.design(rows), residuals)
        sums.seen.array[block.codes[time.position][~np.isnan(residuals[0])]] = True

    return sample.source.fold(start, add)
