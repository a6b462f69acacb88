"""Beside a prediction: its interval, and whether its row was in the sample.

A fitted value is z'c, for the row's orthonormal regressors z and the loadings c, so its variance is z'Mz (see
`inference.statistics`). Under iid errors that is s² times the row's leverage per unit of weight, which also
covers one absorbed term. A new outcome of weight w adds s² / w.
"""

from dataclasses import replace
from typing import Literal

import numpy as np
import polars as pl

from polars_fwl.design.encoder import Value
from polars_fwl.inference import satterthwaite
from polars_fwl.inference.distributions import t_quantiles
from polars_fwl.inference.leverage import Leverage
from polars_fwl.inference.scores import least_squares_rows
from polars_fwl.inference.statistics import VARIANCE_NOISE
from polars_fwl.kernels.jit import Floats, Ints
from polars_fwl.pipeline.part import Part
from polars_fwl.pipeline.predict import fitted_values, one_target, regressors_only, row_wise
from polars_fwl.runtime.blocks import Block
from polars_fwl.runtime.threads import serial_blas
from polars_fwl.spec.inputs import Input
from polars_fwl.spec.plan import Plan

Interval = Literal["confidence", "prediction"]
INTERVAL = ["fitted_error", "fitted_low", "fitted_high"]


def in_sample(part: Part, target: int) -> pl.Expr:
    """A row that was dropped as a singleton left one of its levels with no weight."""
    projection = part.model.projection

    def compute(block: Block) -> Floats:
        is_used = block.usable_weights() > 0
        for shape in projection.shapes if projection else []:
            is_used &= shape.weight[block.all_codes(shape.key.position)] > 0
        return np.where(is_used, 1.0, np.nan)[None]

    encoder = one_target(part, target, predicts=False)
    if joint := part.joint:
        others = [value for value in joint.values if value.number and value.number.input not in part.outcomes]
        encoder = replace(joint, values=encoder.values + others, exact=encoder.exact)
    return row_wise(part, encoder, ["in_sample"], compute).is_not_null()


def weights_of_new_outcomes(plan: Plan, kind: Interval | None) -> Input | None:
    """The weights, if the interval needs them. A row of any frequency is one observation."""
    return plan.weights if kind == "prediction" and not plan.model.frequency else None


def interval(part: Part, target: int, kind: Interval) -> pl.Expr:
    """A struct of the `INTERVAL` columns."""
    model, covariance, conf_level = part.at_means, part.covariance, part.plan.model.conf_level
    rows_of = least_squares_rows(model.within, model.solution.by_level)
    leverage = Leverage.of(model, None)
    variances = part.statistics.variance[:, target]
    quantiles = t_quantiles(conf_level, covariance.df)

    @np.errstate(all="ignore")
    def compute(block: Block) -> Floats:
        fitted, rows = fitted_values(part, target, block), rows_of(block)
        groups = block.all_codes(model.groups.position)
        variance = np.where(np.isnan(fitted), np.nan, variances[groups] * leverage(block, rows))
        quantile = quantiles[groups]
        if covariance.meat is not None:
            orthonormal = leverage.basis.whitened_rows(rows)
            robust = _quadratic_forms(covariance.meat[target], orthonormal, groups)
            variance = np.where(robust >= VARIANCE_NOISE * variance, robust, np.nan)
            if covariance.reduced_bias:
                quantile = t_quantiles(conf_level, _satterthwaite_df(part, orthonormal, groups))
        if covariance.unsupported is not None:
            is_needed = np.vstack([np.ones(block.length), block.values[model.regressors].to_numpy()]) != 0
            variance[(is_needed.T & covariance.unsupported[groups]).any(axis=1)] = np.nan
        error = spread = np.sqrt(variance)
        if kind == "prediction":
            weights = block.values[model.outcomes].to_numpy()[0]
            spread = np.sqrt(variance + variances[groups] / np.where(weights > 0, weights, np.nan))
        return np.stack([error, fitted - quantile * spread, fitted + quantile * spread])

    # No outcome is read, so the weights, or ones, take the outcomes' place in a block.
    weights = weights_of_new_outcomes(part.plan, kind)
    encoder = regressors_only(part)
    values = encoder.values + [Value.of(weights) if weights else Value(None)] * len(part.outcomes)
    return row_wise(part, replace(encoder, values=values), INTERVAL, compute)


def _quadratic_forms(matrices: Floats, vectors: Floats, groups: Ints) -> Floats:
    """z'Mz for each column z of `vectors`, with its group's M."""
    if len(matrices) == 1:
        with serial_blas():
            return np.asarray(np.einsum("ai,ai->i", matrices[0] @ vectors, vectors))
    forms = np.zeros(len(groups))
    for column, values in enumerate(vectors):
        forms += values * np.einsum("ia,ai->i", matrices[groups, column], vectors)
    return forms


def _satterthwaite_df(part: Part, orthonormal: Floats, groups: Ints) -> Floats:
    """Under CR2, each fitted value has its own degrees of freedom, as a contrast does."""
    kept, n_clusters = part.covariance.reduced_bias, part.covariance.n_clusters
    assert kept is not None and n_clusters is not None
    df = np.full(len(groups), np.nan)
    ends = np.cumsum(n_clusters).astype(np.int64)
    order = np.argsort(groups, kind="stable")
    for rows in np.split(order, np.flatnonzero(np.diff(groups[order])) + 1):
        group = groups[rows[:1]]
        clusters = slice(ends[group[0]] - int(n_clusters[group[0]]), ends[group[0]])
        of_group = replace(kept, levers=kept.levers[clusters], expected_meats=kept.expected_meats[clusters])
        directions = np.nan_to_num(orthonormal.T[None, rows])
        df[rows] = satterthwaite.t_test_df(
            of_group, n_clusters[group], directions, part.statistics.has_errors[group]
        )[0]
    return df
