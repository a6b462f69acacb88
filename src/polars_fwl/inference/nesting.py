"""Absorbed effects that are *nested* in clusters: each of their levels lies within one cluster."""

from typing import Self

import numpy as np

from polars_fwl.estimation.fitted import FittedModel
from polars_fwl.estimation.problem import Key
from polars_fwl.inference.scores import Sample
from polars_fwl.kernels import nesting as kernels
from polars_fwl.kernels.jit import Flags, Floats
from polars_fwl.runtime.blocks import Block
from polars_fwl.runtime.fold import Source, SummaryList


class Homes:
    """The cluster of each level of one effect, and the groups in which some level has several.

    An effect that is not nested usually shows it in the first block, and costs nothing after that.
    """

    def __init__(self, term: int, effect: Key, cluster: Key, n_groups: int) -> None:
        self.term = term
        self.effect = effect
        self.cluster = cluster
        self.homes = np.zeros(effect.size, np.int64)
        self.is_split = np.zeros(n_groups, np.int64)

    def add(self, block: Block, marks: Floats) -> None:
        """`marks` are NaN for the rows outside the sample, as residuals are."""
        if self.is_split.all():
            return
        levels, clusters = block.codes[self.effect.position], block.codes[self.cluster.position]
        kernels.note_homes(levels, clusters, marks, self.effect.groups, self.homes, self.is_split)
        if self.is_split.all():
            self.homes = np.empty(0, np.int64)  # So that no worker sends them.

    def merge(self, other: Self) -> None:
        self.is_split |= other.is_split
        if not self.is_split.all():
            levels = np.flatnonzero(other.homes != kernels.UNSEEN)
            clusters = other.homes[levels] - 1
            marks = np.zeros(len(levels))
            kernels.note_homes(levels, clusters, marks, self.effect.groups, self.homes, self.is_split)


def open_questions(model: FittedModel, clusters: list[Key]) -> list[tuple[int, Key, Key]]:
    """Each term, its key and a cluster key, where the keys' columns alone do not show nesting."""
    return [
        (term, effect, cluster)
        for term, effect in enumerate(_effects(model))
        if not any(map(effect.refines, clusters))
        for cluster in clusters
    ]


def nested_given(model: FittedModel, clusters: list[Key], found: list[Homes]) -> list[Flags]:
    """For each absorbed term, the groups in which it is nested in some cluster key."""
    nested = [np.full(model.groups.size, any(map(effect.refines, clusters))) for effect in _effects(model)]
    for homes in found:
        nested[homes.term] |= homes.is_split == 0
    return nested


def nested_terms(
    model: FittedModel, source: Source, clusters: list[Key], n_clusters: list[Floats]
) -> list[Flags]:
    """The same, for a caller that has no pass to share."""
    n_groups, n_levels = model.groups.size, _count_levels(model)
    # An effect with fewer levels than there are clusters cannot be nested, which usually saves the pass.
    counts = {cluster.position: count for cluster, count in zip(clusters, n_clusters, strict=True)}
    questions = [
        (term, effect, cluster)
        for term, effect, cluster in open_questions(model, clusters)
        if ((n_levels[term] >= counts[cluster.position]) & (counts[cluster.position] > 1)).any()
    ]

    def start() -> SummaryList[Homes]:
        return SummaryList(Homes(*question, n_groups) for question in questions)

    def add(found: SummaryList[Homes], block: Block) -> None:
        marks = np.where(block.usable_weights() > 0, 0.0, np.nan)
        for homes in found:
            homes.add(block, marks)

    return nested_given(model, clusters, source.fold(start, add) if questions else [])


def clustered_df_resid(model: FittedModel, sample: Sample, nested: list[Flags]) -> Floats:
    """N - K in each group, where all nested effects together count in K as one intercept."""
    return model.df_resid + np.maximum(nested_rank(model, sample, nested) - 1, 0)


def nested_rank(model: FittedModel, sample: Sample, nested: list[Flags]) -> Floats:
    """In each group, the rank of the intercepts of all nested terms."""
    rank = np.zeros(model.groups.size)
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


def _effects(model: FittedModel) -> list[Key]:
    return [shape.key for shape in model.projection.shapes] if model.projection else []


def _count_levels(model: FittedModel) -> list[Floats]:
    """For each absorbed term, its levels that have rows in each group."""
    shapes = model.projection.shapes if model.projection else []
    return [shape.key.per_group(shape.weight > 0, model.groups.size) for shape in shapes]
