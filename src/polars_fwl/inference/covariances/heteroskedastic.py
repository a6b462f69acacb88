"""Errors that are independent but of any variance (White 1980; MacKinnon and White 1985).

With scores u and leverages h, the meat is the sum over the rows of

    HC0  u u'                HC2  u u' / (1 - h)
    HC1  u u' N / (N - K)    HC3  u u' / (1 - h)²

A row of leverage 1 has no residual to show its variance. It adds nothing, and a term whose estimate
depends on it gets no error. HC0 and HC1 need leverage only to find those rows, so they compute it only
where a residual is tiny.
"""

from contextlib import suppress
from dataclasses import dataclass

import numpy as np

from polars_fwl.errors import LimitError
from polars_fwl.estimation.dummies import DesignMoments
from polars_fwl.estimation.fitted import FittedModel
from polars_fwl.estimation.problem import Key
from polars_fwl.inference.covariance import Covariance, unsupported_terms
from polars_fwl.inference.leverage import FULL_LEVERAGE, Leverage
from polars_fwl.inference.score_sums import FIRST_SCORE, add_by_level
from polars_fwl.inference.scores import RowsOf, Sample, ScoreBasis, ScoreRows
from polars_fwl.kernels.jit import Flags, Floats
from polars_fwl.runtime.blocks import Block, ColumnViews, Rows
from polars_fwl.runtime.fold import Summaries, SummaryList, Totals

LEVERAGE_POWERS = {"HC0": 0, "HC1": 0, "HC2": 1, "HC3": 2}
TINY_RESIDUAL = 1e-7  # Relative to a typical one. The solver's error in an exact fit is under this.
FEW_SUSPECTS = 3  # This many tiny residuals in a block may be chance, and are looked at one by one.
SOME_LEVERAGE = 1e-5  # A row with less in the regressors cannot matter to their estimates.


def covariance(model: FittedModel, sample: Sample, keys: list[Key], *, kind: str) -> Covariance:
    power = LEVERAGE_POWERS[kind]
    leverage = Leverage.of(model, sample.links if power else None)
    sums = _sum_squared_scores(model, sample, leverage, power)
    if sums.n_doubtful.array.any() and sample.links:
        with suppress(LimitError):  # Then those rows stay, and add their residuals of nearly zero.
            sums = _sum_squared_scores(model, sample, Leverage.of(model, sample.links), power)

    basis = leverage.basis
    meat = basis.whitened_sums(np.stack([_outer_products(moments, basis) for moments in sums.by_outcome]))
    correction = None
    if kind == "HC1":
        correction = model.n_obs / np.where(model.df_resid > 0, model.df_resid, np.nan)
        meat *= correction[:, None, None]

    influence = sums.exact_influence.array[:, FIRST_SCORE:]
    unsupported = unsupported_terms(influence, model.solution.root()) if influence.any() else None
    return Covariance(meat, model.df_resid, correction, unsupported=unsupported)


@dataclass
class _Sums(Summaries):
    by_outcome: SummaryList[DesignMoments]  # Of the regressors, weighted by (w e)² / (1 - h)^power.
    exact_influence: Totals  # For each group and term: the squared influence of the rows of leverage 1.
    n_doubtful: Totals  # Rows that only the other absorbed terms could show to have leverage 1.


def _sum_squared_scores(model: FittedModel, sample: Sample, leverage: Leverage, power: int) -> _Sums:
    basis, n_groups, n_outcomes = leverage.basis, model.groups.size, model.n_outcomes
    # Moments supply the constant themselves, but whitened rows have their own.
    width = basis.p if basis.whitens_rows else basis.p - 1
    dummies = None if basis.whitens_rows else sample.dummies
    mean_square = model.solution.rss[:, 0] / np.maximum(model.weight, np.finfo(float).tiny)
    tiny = np.where(model.df_resid > 0, TINY_RESIDUAL * np.sqrt(mean_square), 0.0)
    adder = _Adder(sample.rows_of, leverage, power, model.frequency, model.solution.root(), tiny)

    def start() -> _Sums:
        return _Sums(
            by_outcome=SummaryList(DesignMoments(n_groups, width, width, dummies) for _ in range(n_outcomes)),
            exact_influence=Totals(np.zeros((n_groups, FIRST_SCORE + basis.p))),
            n_doubtful=Totals(np.zeros(1)),
        )

    return sample.source.fold(start, adder.add)


@dataclass(frozen=True)
class _Adder:
    rows_of: RowsOf
    leverage: Leverage
    power: int
    frequency: bool
    root: Floats  # Of the bread.
    tiny: Floats  # For each group, the residual under which a row may have leverage 1.

    def add(self, sums: _Sums, block: Block) -> None:
        rows = self.rows_of(block)
        is_tiny = self._has_tiny_residual(rows)
        factors = np.square(rows.residuals, out=rows.residuals)
        if (weights := block.given_weights()) is not None:
            factors *= weights if self.frequency else weights**2  # Repeated rows are each a score.

        if self.power or np.count_nonzero(is_tiny) > FEW_SUSPECTS:
            factors /= self._divisors(sums, block, rows, is_tiny)
        else:
            for row in np.flatnonzero(is_tiny).tolist():
                single, place = block.rows(row, row + 1), slice(row, row + 1)
                factors[:, place] /= self._divisors(sums, single, self.rows_of(single), is_tiny[place])

        basis = self.leverage.basis
        columns = basis.design(rows) if basis.whitens_rows else rows.regressors
        for moments, outcome_factors in zip(sums.by_outcome, factors, strict=True):
            moments.add(Rows(columns, ColumnViews.of(outcome_factors), rows.groups), block)

    def _has_tiny_residual(self, rows: ScoreRows) -> Flags:
        sizes = abs(rows.residuals[0])
        is_tiny: Flags = sizes < np.nan_to_num(self.tiny).max()  # That spares most rows a look-up.
        if len(rows.groups):
            suspects = np.flatnonzero(is_tiny)
            is_tiny[suspects] = sizes[suspects] < self.tiny[rows.groups[suspects]]
        return is_tiny

    def _divisors(self, sums: _Sums, block: Block, rows: ScoreRows, is_tiny: Flags) -> Floats:
        """(1 - h)^power, or infinity for the rows of leverage 1, which it notes in the sums."""
        weights = block.usable_weights()
        if self.frequency:
            weights = np.sign(weights)  # Of one copy.
        leverage = self.leverage(block, rows) * weights
        is_exact = leverage > FULL_LEVERAGE
        if is_exact.any():
            basis = self.leverage.basis
            to_estimates = np.einsum("gab,gbc->gac", self.root, basis.whitener)
            influence = basis.anchored.design(rows.regressors, rows.groups, to_estimates)
            counted = np.where(is_exact, weights, np.nan)
            add_by_level(ColumnViews.of(influence**2), counted, rows.groups, sums.exact_influence.array)
        if not self.power:
            matters = self.leverage.of_regressors(rows) * weights > SOME_LEVERAGE
            sums.n_doubtful.array += np.count_nonzero(is_tiny & ~is_exact & matters)
        return np.where(is_exact, np.inf, (1 - leverage) ** self.power)


def _outer_products(sums: DesignMoments, basis: ScoreBasis) -> Floats:
    """Of the basis' design, (groups, p, p)."""
    moments = sums.total()
    if basis.whitens_rows:
        return moments.about(0.0).products()[:, 1:, 1:]
    return moments.about(basis.anchors).products()
