"""Absorbed effects that are *nested* in clusters: each of their levels lies within one cluster."""

import numpy as np

from polars_fwl.estimation.absorb.basis import empty_ranges, ends_of
from polars_fwl.estimation.fitted import FittedModel
from polars_fwl.estimation.problem import Key
from polars_fwl.inference.scores import Sample
from polars_fwl.kernels import polynomials as kernels
from polars_fwl.kernels.jit import Flags, Floats
from polars_fwl.runtime.blocks import Block
from polars_fwl.runtime.fold import Source, SummaryList, Totals


def clustered_df_resid(
    model: FittedModel, sample: Sample, clusters: list[Key], n_clusters: list[Floats]
) -> Floats:
    """N - K in each group, where all nested effects together count in K as one intercept."""
    return model.df_resid + np.maximum(_nested_rank(model, sample, clusters, n_clusters) - 1, 0)


def _nested_rank(model: FittedModel, sample: Sample, clusters: list[Key], n_clusters: list[Floats]) -> Floats:
    """In each group, the rank of the intercepts of all terms that are nested in some cluster key."""
    rank = np.zeros(model.groups.size)
    nested = nested_terms(model, sample.source, clusters, n_clusters)
    for term, n_levels in enumerate(_count_levels(model)):
        if not nested[term].any():
            continue
        # Two effects share one constant for each connected component that they form.
        shared = np.zeros_like(rank)
        for earlier in range(term):
            if nested[earlier].any():
                assert sample.links is not None
                components = sample.links.graph.repeated_intercepts(earlier, term)
                shared = np.maximum(shared, np.where(nested[earlier], components, 0))
        rank += np.where(nested[term], n_levels - shared, 0)
    return rank


def nested_terms(
    model: FittedModel, source: Source, clusters: list[Key], n_clusters: list[Floats]
) -> list[Flags]:
    """For each absorbed term, the groups in which it is nested in some cluster key. It may take a pass."""
    n_groups = model.groups.size
    effects = [shape.key for shape in model.projection.shapes] if model.projection else []
    nested = [np.full(n_groups, any(map(effect.refines, clusters))) for effect in effects]

    # An effect with fewer levels than there are clusters cannot be nested, which usually saves the pass.
    undecided = [
        (term, cluster)
        for term, n_levels in enumerate(_count_levels(model))
        for cluster, count in zip(clusters, n_clusters, strict=True)
        if (~nested[term] & (n_levels >= count) & (count > 1)).any()
    ]
    if not undecided:
        return nested

    def start() -> SummaryList[Totals]:
        return SummaryList(empty_ranges(effects[term]) for term, _ in undecided)

    def add(all_ranges: SummaryList[Totals], block: Block) -> None:
        weights = block.usable_weights()
        for (term, cluster), ranges in zip(undecided, all_ranges, strict=True):
            codes = block.codes[cluster.position].astype(np.float64)
            kernels.widen_ranges(codes, weights, block.codes[effects[term].position], ranges.array)

    for (term, _), ranges in zip(undecided, source.fold(start, add), strict=True):
        first_cluster, last_cluster = ends_of(ranges)
        nested[term] |= effects[term].per_group(first_cluster != last_cluster, n_groups) == 0
    return nested


def _count_levels(model: FittedModel) -> list[Floats]:
    """For each absorbed term, its levels that have rows in each group."""
    shapes = model.projection.shapes if model.projection else []
    return [shape.key.per_group(shape.weight > 0, model.groups.size) for shape in shapes]
