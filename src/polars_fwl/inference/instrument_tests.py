"""The covariance of two-stage least squares, and the tests of its instruments.

The symbols are those of `estimation.instruments`. The scores of the estimates are [W, F] times the structural
residuals u. Each test is a Wald test in an ordinary regression, under the same kind of covariance.

Make [1, W, Z] orthonormal, in that order, and keep the L directions that Z adds. On those, let c_j be the
loadings of the endogenous regressor j, and c_y those of an outcome. Each statistic measures a vector of such
loadings against its covariance, which comes from the scores of [W, Z] with some residual:

    first stage         c_j                            V_j
    conditional         c_j less its fit on the rest   the same combination of V (Sanderson, Windmeijer 2016)
    Anderson-Rubin      c_y                            the reduced form's residual
    overidentification  c_y less its fit on all c_j    u (Sargan 1958; Hansen 1982)

The Wu-Hausman test is that of V in the control regression.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from polars_fwl.estimation.fitted import FittedModel
from polars_fwl.estimation.instruments import TwoStages
from polars_fwl.estimation.level_coefficients import LevelCoefficients
from polars_fwl.inference.covariance import Covariance
from polars_fwl.inference.f_tests import f_statistic
from polars_fwl.inference.scores import RowsOf, Sample, ScoreRows
from polars_fwl.kernels import allocation
from polars_fwl.kernels.jit import Floats, Ints
from polars_fwl.runtime.blocks import Block, Rows
from polars_fwl.runtime.fold import Mapped, Source
from polars_fwl.runtime.lockstep import share_source

type CovarianceOf = Callable[[FittedModel, Sample], Covariance]


class Statistic(NamedTuple):
    """NaN where there is no test."""

    value: Floats  # (groups, endogenous regressors or outcomes)
    df: Floats  # (groups,)
    df_resid: Floats  # (groups,); NaN for a chi-squared statistic.


@dataclass(frozen=True)
class InstrumentTests:
    first_stage: Statistic
    conditional_first_stage: Statistic  # It has no columns if there is one endogenous regressor.
    anderson_rubin: Statistic
    wu_hausman: Statistic
    overidentification: Statistic


class Inference(NamedTuple):
    covariance: Covariance
    first_stage_covariance: Covariance
    tests: InstrumentTests


@np.errstate(all="ignore")
def infer(stages: TwoStages, sample: Sample, covariance_of: CovarianceOf) -> Inference:
    """`sample` has the fitted rows. The three covariances share one pass over them."""
    structural, first_stage, control = stages.structural, stages.first_stage, stages.control
    w, z, e, y, f, v = stages.columns.roles
    conditional = _conditional_combinations(structural, len(e))

    # One covariance serves all four of the residuals in the table above.
    conditional_rss = np.einsum("gja,gab,gjb->gj", conditional, stages.residual_products, conditional)
    all_rss = [
        first_stage.solution.rss,
        conditional_rss,
        stages.reduced_form.solution.rss,
        structural.solution.rss,
    ]
    scored = replace(first_stage, solution=replace(first_stage.solution, rss=np.hstack(all_rss)))

    def job(model: FittedModel, rows_of: RowsOf) -> Callable[[Source], Covariance]:
        return lambda source: covariance_of(model, replace(sample, source=source, rows_of=rows_of))

    structural_covariance, covariance, control_covariance = share_source(
        Mapped(sample.source, stages.columns),
        [
            job(structural, _rows(structural, scored_on=w + f, fitted_on=w + e + y)),
            job(scored, _instrument_rows(stages, conditional)),
            job(control, _rows(control, scored_on=w + e + v, fitted_on=w + e + v + y)),
        ],
    )
    ends = np.cumsum([rss.shape[1] for rss in all_rss])
    of_first, of_conditional, of_reduced, of_structural = np.split(np.arange(ends[-1]), ends[:-1])

    test = _TrailingTest(scored, covariance, len(z))
    first_loadings = test.trailing(first_stage.solution.loadings())
    reduced_loadings = test.trailing(stages.reduced_form.solution.loadings())
    n_endogenous = structural.solution.kept[:, 1 + len(w) :].sum(axis=1)

    sanderson = test(conditional @ first_loadings, of_conditional)
    conditional_df = sanderson.df - n_endogenous + 1
    scaled = sanderson.value * (sanderson.df / conditional_df)[:, None]
    hausman = _TrailingTest(control, control_covariance, len(v))
    tests = InstrumentTests(
        first_stage=test(first_loadings, of_first),
        conditional_first_stage=_if_fitted(Statistic(scaled, conditional_df, sanderson.df_resid), structural),
        anderson_rubin=test(reduced_loadings, of_reduced),
        wu_hausman=_if_fitted(
            hausman(hausman.trailing(control.solution.loadings()), np.arange(len(y))), structural
        ),
        overidentification=_if_fitted(
            _overidentification(test, structural, first_loadings, reduced_loadings, of_structural), structural
        ),
    )
    return Inference(structural_covariance, _of_outcomes(covariance, of_first), tests)


@dataclass(frozen=True)
class _TrailingTest:
    """The F test that the last `size` regressors of a model add nothing to the others."""

    model: FittedModel
    covariance: Covariance
    size: int

    def trailing(self, by_regressor: np.ndarray) -> np.ndarray:
        return by_regressor[..., self.model.solution.p - self.size :]

    def __call__(self, loadings: Floats, outcomes: Ints, onto: Floats | None = None) -> Statistic:
        """`onto` is an orthogonal projection on the directions to test; by default, all that exist."""
        model, covariance = self.model, self.covariance
        if onto is None:
            onto = self.trailing(model.solution.kept)[:, :, None] * np.eye(self.size)
        df = np.rint(np.einsum("gaa->g", onto))
        has_errors = ~model.failed & (model.df_resid > 0) & (covariance.df > 0) & (df > 0)
        if covariance.unsupported is not None:
            has_errors &= ~self.trailing(covariance.unsupported).any(axis=1)
        variance = model.solution.rss[:, outcomes] / np.where(has_errors, model.df_resid, np.nan)[:, None]
        if covariance.meat is None:
            meat = variance[:, :, None, None] * np.eye(self.size)
        else:
            meat = self.trailing(self.trailing(covariance.meat[outcomes]).swapaxes(2, 3)).swapaxes(0, 1)
        value = f_statistic(loadings, onto[:, None], df, meat, variance) if self.size else variance
        return Statistic(value, df, np.maximum(covariance.df, 0))


def _conditional_combinations(structural: FittedModel, n_endogenous: int) -> Floats:
    """Row j combines the endogenous regressors into E_j less its two-stage fit on the others.

    As in any regression, that is row j of the inverse cross-products, scaled to a diagonal of 1.
    """
    if n_endogenous < 2:
        return np.empty((structural.groups.size, 0, n_endogenous))
    root = structural.solution.root()[:, -n_endogenous:]
    bread = np.einsum("gap,gbp->gab", root, root)
    return np.asarray(np.nan_to_num(bread / np.einsum("gaa->ga", bread)[:, :, None]))


def _overidentification(
    test: _TrailingTest, structural: FittedModel, first: Floats, reduced: Floats, outcomes: Ints
) -> Statistic:
    """Testing only the directions that F leaves free is the same as minimising the two-step GMM criterion."""
    endogenous = slice(structural.solution.p - first.shape[1], None)
    used = np.nan_to_num(structural.solution.whitener()[:, endogenous, endogenous] @ first)  # Orthonormal.
    free = (
        test.trailing(test.model.solution.kept)[:, :, None] * np.eye(test.size) - used.swapaxes(1, 2) @ used
    )
    found = test(reduced @ free, outcomes, free)
    # Neither Sargan's statistic nor Hansen's has a small-sample factor.
    correction = test.covariance.correction
    if test.covariance.meat is None:
        correction = test.model.n_obs / test.model.df_resid
    scale = found.df if correction is None else found.df * correction
    return Statistic(found.value * scale[:, None], found.df, np.full(len(found.df), np.nan))


def _rows(model: FittedModel, scored_on: list[int], fitted_on: list[int]) -> RowsOf:
    coefficients, groups = model.solution.by_level, model.groups.position

    def rows_of(block: Block) -> ScoreRows:
        residuals = allocation.empty((coefficients.n_targets, block.length))
        _subtract(coefficients, block, fitted_on, groups, residuals)
        return ScoreRows(block.values[scored_on], residuals, block.codes[groups])

    return rows_of


def _instrument_rows(stages: TwoStages, conditional: Floats) -> RowsOf:
    w, z, e, y, _, v = stages.columns.roles
    reduced_form, structural = stages.reduced_form.solution.by_level, stages.structural.solution.by_level
    groups = stages.structural.groups.position
    ends = np.cumsum([len(v), conditional.shape[1], len(y), len(y)])

    def rows_of(block: Block) -> ScoreRows:
        codes = block.codes[groups]
        residuals = allocation.empty((ends[-1], block.length))
        of_first, of_conditional, of_reduced, of_structural = np.split(residuals, ends[:-1])
        block.values[v].to_numpy(out=of_first)
        if len(of_conditional):
            of_conditional[:] = np.einsum(
                "...ja,a...->j...", conditional[codes] if len(codes) else conditional, of_first
            )
        _subtract(reduced_form, block, w + z + y, groups, of_reduced)
        _subtract(structural, block, w + e + y, groups, of_structural)
        return ScoreRows(block.values[w + z], residuals, codes)

    return rows_of


def _subtract(
    coefficients: LevelCoefficients, block: Block, columns: list[int], groups: int, out: Floats
) -> None:
    """`columns` are the regressors and then the outcomes. The last V is NaN in any row that is missing."""
    guards = block.weights + block.values[[-1]]
    coefficients.subtract(Rows(block.values[columns], guards, block.codes[groups]), out)


def _of_outcomes(covariance: Covariance, outcomes: Ints) -> Covariance:
    return replace(
        covariance,
        meat=None if covariance.meat is None else covariance.meat[outcomes],
        repaired=None if covariance.repaired is None else covariance.repaired[outcomes],
    )


def _if_fitted(statistic: Statistic, structural: FittedModel) -> Statistic:
    failed = structural.failed
    value = np.where(failed[:, None], np.nan, statistic.value)
    return Statistic(value, np.where(failed, np.nan, statistic.df), statistic.df_resid)
