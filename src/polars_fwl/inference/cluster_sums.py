"""The pass over the rows behind `cluster_products`.

It sums the products of two kinds of column by cluster. The *dense* ones are the orthonormal regressors and
then the residuals. The *crossed* ones are those of `crossed_terms`, whose nested part is then taken off.
"""

import math
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from polars_fwl.estimation.absorb.basis import TermShape
from polars_fwl.estimation.fitted import FittedModel
from polars_fwl.estimation.moments import Moments
from polars_fwl.estimation.problem import Key
from polars_fwl.inference.crossed_terms import (
    Couplings,
    CrossedColumns,
    OrthonormalTerm,
    nested_part_of_several,
)
from polars_fwl.inference.scores import Sample, ScoreBasis
from polars_fwl.kernels.clusters import ClusterSums, add_products
from polars_fwl.kernels.jit import Floats, Ints
from polars_fwl.kernels.machine import aligned_zeros
from polars_fwl.kernels.vectors import N_SIDES
from polars_fwl.runtime.blocks import Block, ColumnViews, Rows
from polars_fwl.runtime.fold import Summaries, SummaryList, Totals

MANY_REGRESSORS = 24  # From this many on, `Moments` multiplies them faster, since it sorts the rows.


class RawProducts(NamedTuple):
    """Of the clusters that have rows. Those of a group whose fit failed are zero, not NaN."""

    clusters: Ints
    regressors_by_dense: Floats
    crossed_by_dense: Floats
    crossed_by_crossed: Floats


@dataclass
class _Sums(Summaries):
    tables: SummaryList[Totals]  # The fields of `ClusterSums`.
    many_regressors: Moments | None
    couplings: Couplings | None

    def arrays(self) -> ClusterSums:
        return ClusterSums(*(table.array for table in self.tables))


def sum_products(
    model: FittedModel, sample: Sample, key: Key, nested: list[TermShape], crossed: CrossedColumns
) -> RawProducts:
    n_dense = model.solution.p + model.n_outcomes
    only_nested = OrthonormalTerm.of(nested[0]) if crossed.size and len(nested) == 1 else None
    # If the nested term's levels are the clusters, its columns can be summed as further dense ones.
    of_clusters = only_nested if only_nested and only_nested.shape.key.position == key.position else None
    sums = _sum_rows(model, sample, key, crossed, of_clusters, None if of_clusters else only_nested)
    weight, regressors_by_dense, crossed_by_dense, crossed_by_crossed = sums.arrays()

    if sums.many_regressors:
        regressors_by_dense = sums.many_regressors.about(0.0).products()[:, 1:, 1:]
    if of_clusters:
        couplings = crossed_by_dense[:, :, n_dense:] * of_clusters.scales[:, None, None]
        crossed_by_crossed -= np.einsum("gas,gbs->gab", couplings, couplings)
    elif sums.couplings:
        crossed_by_crossed -= sums.couplings.nested_part(key.size, crossed.size)
    elif nested and crossed.size:
        crossed_by_crossed -= nested_part_of_several(sample, model.groups, nested, crossed, key)

    clusters = np.flatnonzero(weight > 0)
    tables = [regressors_by_dense[:, :, :n_dense], crossed_by_dense[:, :, :n_dense], crossed_by_crossed]
    if len(clusters) < key.size:
        tables = [table[clusters] for table in tables]
    for table in tables:
        table[~np.isfinite(table)] = 0.0
    return RawProducts(clusters, *tables)


def _sum_rows(
    model: FittedModel,
    sample: Sample,
    key: Key,
    crossed: CrossedColumns,
    as_dense: OrthonormalTerm | None,
    coupled: OrthonormalTerm | None,
) -> _Sums:
    """A nested term's products with the crossed columns are summed `as_dense` columns, or by level."""
    basis, rows_of, n_rows, scratch = ScoreBasis.of(model), sample.rows_of, sample.n_rows, sample.scratch
    n_dense = basis.p + model.n_outcomes
    width = n_dense + (as_dense.shape.p if as_dense else 0)
    width += -width % N_SIDES
    has_many = basis.p >= MANY_REGRESSORS
    shapes = [(), (0 if has_many else basis.p, width), (crossed.size, width), (crossed.size, crossed.size)]

    def start() -> _Sums:
        return _Sums(
            SummaryList(Totals(_zeros(key.size, shape)) for shape in shapes),
            Moments(key.size, n_dense, basis.p, squares=False) if has_many else None,
            Couplings.zeros(coupled.shape, crossed.size, n_rows, scratch) if coupled else None,
        )

    def add(sums: _Sums, block: Block) -> None:
        rows, clusters, sparse = rows_of(block), block.codes[key.position], crossed.rows(block)
        dense = ColumnViews.of(basis.whitened_rows(rows)) + ColumnViews.of(rows.residuals)
        if sums.many_regressors:
            sums.many_regressors.add(Rows(dense, block.weights, clusters))
        if sums.couplings and coupled:
            sums.couplings.add(coupled, block, clusters, sparse)
        if as_dense:
            dense += as_dense.orthogonal(block)
        add_products(dense.specs, block.weights.specs, clusters, sparse, sums.arrays())

    return sample.source.fold(start, add)


def _zeros(n_clusters: int, shape: tuple[int, ...]) -> Floats:
    return aligned_zeros(n_clusters, math.prod(shape)).reshape(n_clusters, *shape)
