"""Errors that are correlated in any way within clusters, by one to three keys.

With U_g the sum of the scores in cluster g, and G clusters, one key has the meat (Liang and Zeger 1986)

    M = G / (G - 1) * (N - 1) / (N - K) * sum(U_g U_g').

Two rows are correlated if they share a cluster of any key. So several keys add and subtract the meats of
their intersections in turn, as in M_a + M_b - M_ab (Cameron, Gelbach and Miller 2011). That can have
negative eigenvalues, which `repair` sets to zero.

The small-sample factors are those of fixest: every part takes the smallest G, and absorbed effects whose
levels each lie within one cluster count in K as a single intercept.
"""

from dataclasses import dataclass
from itertools import combinations
from typing import Any

import numpy as np

from polars_fwl.estimation.fitted import FittedModel
from polars_fwl.estimation.problem import Key
from polars_fwl.inference.cluster_scores import ScatteredClusters, Shape, SortedClusters
from polars_fwl.inference.covariance import Covariance, small_sample_factor
from polars_fwl.inference.nesting import Homes, clustered_df_resid, nested_given, open_questions
from polars_fwl.inference.scores import Sample, ScoreBasis, weighted_residuals
from polars_fwl.kernels.jit import Flags, Floats
from polars_fwl.runtime.blocks import Block
from polars_fwl.runtime.fold import Summaries, SummaryList
from polars_fwl.runtime.threads import serial_blas

NEGATIVE = -1e-10  # Relative to the largest eigenvalue. Anything nearer zero is rounding.


def covariance(
    model: FittedModel, sample: Sample, keys: list[Key], *, corrects_each: bool, repair: bool
) -> Covariance:
    basis = ScoreBasis.of(model)
    # The single keys come first.
    intersections = [list(subset) for size in range(len(keys)) for subset in combinations(keys, size + 1)]
    summed = _sum_scores(model, sample, basis, keys, intersections)
    parts = [scores.total() for scores in summed.scores]

    counts = [part.n_clusters.array for part in parts[: len(keys)]]
    fewest = np.min(counts, axis=0)
    df_resid = clustered_df_resid(model, sample, nested_given(model, keys, summed.nesting))

    total = np.zeros_like(parts[0].outer_products.array)
    for subset, part in zip(intersections, parts, strict=True):
        factor = small_sample_factor(
            part.n_clusters.array if corrects_each else fewest, model.n_obs, df_resid
        )
        factor[fewest < 2] = 0.0
        sign = 1 if len(subset) % 2 else -1
        with np.errstate(all="ignore"):
            total += part.outer_products.array * (sign * factor)[:, None, None]
    meat = basis.whitened_sums(total)
    repaired = _clip_negative_eigenvalues(meat) if repair and len(keys) > 1 else None
    correction = small_sample_factor(fewest, model.n_obs, df_resid)
    return Covariance(meat, df=fewest - 1, correction=correction, n_clusters=fewest, repaired=repaired)


@dataclass
class _RowSums(Summaries):
    scores: SummaryList[Any]  # The clusters of each intersection of keys.
    nesting: SummaryList[Homes]


def _sum_scores(
    model: FittedModel, sample: Sample, basis: ScoreBasis, keys: list[Key], intersections: list[list[Key]]
) -> _RowSums:
    """The one pass over the rows."""
    rows_of, n_rows, scratch = sample.rows_of, sample.n_rows, sample.scratch
    shape = Shape(model.n_outcomes, model.groups.size, basis.p)
    questions = open_questions(model, keys)

    def clusters_of(subset: list[Key]) -> SortedClusters | ScatteredClusters:
        if len(subset) == 1 and subset[0].is_sorted:
            return SortedClusters(subset[0], shape)
        return ScatteredClusters(subset, shape, n_rows, scratch)

    def start() -> _RowSums:
        nesting = SummaryList(Homes(*question, shape.n_groups) for question in questions)
        return _RowSums(SummaryList(map(clusters_of, intersections)), nesting)

    def add(sums: _RowSums, block: Block) -> None:
        rows = rows_of(block)
        design = basis.design(rows)
        residuals = weighted_residuals(block, rows)
        for scores in sums.scores:
            scores.add(block, design, residuals)
        for homes in sums.nesting:
            homes.add(block, residuals[0])

    return sample.source.fold(start, add)


def _clip_negative_eigenvalues(meat: Floats) -> Flags:
    """Repair in place, and say where. For orthonormal regressors the result does not depend on units."""
    with serial_blas():
        values, vectors = np.linalg.eigh(np.nan_to_num(meat, posinf=0.0, neginf=0.0))
        is_indefinite = values[..., 0] < NEGATIVE * abs(values[..., -1])
        values = np.maximum(values[is_indefinite], 0)
        vectors = vectors[is_indefinite]
        meat[is_indefinite] = (vectors * values[:, None, :]) @ vectors.transpose(0, 2, 1)
    return np.asarray(is_indefinite)
