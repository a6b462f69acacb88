"""Errors clustered by one to three keys, with the conventions of fixest."""

from itertools import combinations

import numpy as np

from polars_fwl.estimation.absorb.absorption import Absorber
from polars_fwl.estimation.absorb.basis import empty_ranges
from polars_fwl.estimation.problem import Clustered, Key
from polars_fwl.inference.scores import Meat, Scorer, ScoreSums, add_outer_products
from polars_fwl.kernels import polynomials as kernels
from polars_fwl.kernels.jit import Flags, Floats, Ints
from polars_fwl.runtime.blocks import Block, Several, Source, Totals
from polars_fwl.runtime.scratch import Scratch
from polars_fwl.runtime.threads import serial_blas


def clustered_meat(
    kind: Clustered,
    source: Source,
    scorer: Scorer,
    absorber: Absorber | None,
    n: Floats,
    df: Floats,
    scratch: Scratch,
) -> Meat:
    problem, p, ways = scorer.regression.problem, scorer.p, range(len(kind.keys))
    n_groups, n_targets = problem.groups.size, problem.n_targets
    subsets = [subset for size in ways for subset in combinations(ways, size + 1)]

    def start() -> Several:
        keys = {subset: tuple(kind.keys[way] for way in subset) for subset in subsets}
        return Several(
            {subset: ScoreSums(keys[subset], n_targets, p, problem.rows, scratch) for subset in subsets}
        )

    def add(sums: Several, block: Block) -> None:
        design, factors = scorer.scores(block)
        for own in sums.values():
            own.add(block, design, factors)

    components, counts = [], []
    for subset, sums in source.fold(start, add).items():
        component, count = _sum_clusters(sums, kind.keys[subset[0]], n_groups)
        components.append(component if len(subset) % 2 else -component)
        counts.append(count)

    fewest = np.min(counts[: len(ways)], axis=0)
    if absorber:
        df = df + np.maximum(_nested_intercepts(kind, absorber, counts) - 1, 0)
    with np.errstate(all="ignore"):
        sizes = counts if kind.each else [fewest] * len(counts)
        factors = [np.where((fewest > 1) & (df > 0), size / (size - 1) * (n - 1) / df, 0.0) for size in sizes]
        total = np.sum(
            [own * factor[:, None, None] for own, factor in zip(components, factors, strict=True)], axis=0
        )
    matrices = scorer.whitened(total)
    repaired = _clip_negative_eigenvalues(matrices) if len(ways) > 1 else None
    return Meat(matrices, fewest - 1, fewest, repaired=repaired)


def _sum_clusters(scores: ScoreSums, first_key: Key, n_groups: int) -> tuple[Floats, Floats]:
    """The outer products of the clusters' scores, and the number of clusters, in each group."""

    def start() -> Several:
        products = np.zeros((scores.n_targets, n_groups, scores.p, scores.p))
        return Several(products=Totals(products), count=Totals(np.zeros(n_groups)))

    def add(sums: Several, codes: list[Ints], tables: list[Floats]) -> None:
        groups = first_key.groups_of(codes[0])
        add_outer_products(tables, tables, groups, sums["products"].array)
        sums["count"].array += np.bincount(groups, minlength=n_groups) if len(groups) else len(codes[0])

    sums = scores.fold(start, add)
    return sums["products"].array, sums["count"].array


def _clip_negative_eigenvalues(matrices: Floats) -> Flags:
    """The repair of Cameron, Gelbach and Miller, in place. For orthonormal regressors it has no units."""
    with serial_blas():
        values, vectors = np.linalg.eigh(np.nan_to_num(matrices, posinf=0.0, neginf=0.0))
        negative = values[..., 0] < -1e-10 * abs(values[..., -1])
        values, vectors = np.maximum(values[negative], 0), vectors[negative]
        matrices[negative] = (vectors * values[:, None, :]) @ vectors.transpose(0, 2, 1)
    return np.asarray(negative)


def _nested_intercepts(kind: Clustered, absorber: Absorber, counts: list[Floats]) -> Floats:
    """The rank, per group, of the effects whose levels each lie within one cluster."""
    shapes, n_groups = absorber.projection.shapes, len(counts[0])
    levels = [shape.key.per_group(shape.weight > 0, n_groups) for shape in shapes]
    nested = [np.full(n_groups, shape.key.position in kind.nested) for shape in shapes]
    # An effect with fewer levels than there are clusters cannot be nested, which saves the pass.
    unknown = {
        (i, way): (shape.key, key)
        for i, shape in enumerate(shapes)
        for way, key in enumerate(kind.keys)
        if (~nested[i] & (levels[i] >= counts[way]) & (counts[way] > 1)).any()
    }

    def add(ranges: Several, block: Block) -> None:
        weights = block.usable_weights()
        for name, (effect, cluster) in unknown.items():
            clusters = block.codes[cluster.position].astype(np.float64)
            kernels.widen_ranges(clusters, weights, block.codes[effect.position], ranges[name].array)

    if unknown:
        found = absorber.source.fold(
            lambda: Several({n: empty_ranges(keys[0]) for n, keys in unknown.items()}), add
        )
        for (i, _), ranges in found.items():
            nested[i] |= shapes[i].key.per_group(ranges.array.sum(axis=1) < 0, n_groups) == 0

    rank = np.zeros(n_groups)
    for term in (term for term in range(len(shapes)) if nested[term].any()):
        repeated = np.zeros(n_groups)
        for earlier in (earlier for earlier in range(term) if nested[earlier].any()):
            assert absorber.system is not None
            repeated = np.maximum(
                repeated, nested[earlier] * absorber.system.graph.repeated_intercepts(earlier, term)
            )
        rank += nested[term] * (levels[term] - repeated)
    return rank
