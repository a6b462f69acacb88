"""Each cluster's cross-products, which are all that CR2, CR3 and the wild bootstrap need.

Take the regression with all its dummies, and multiply its rows by the roots of their weights. Project
the terms that are nested in the clusters out of the other columns, and let Q be an orthonormal basis of
what is left: first the p regressors, and then the terms that cross the clusters. Cluster g has

    the products  A_g = Q_g'Q_g,  which add up to I,      the scores  s_g = Q_g'e_g,  which add up to 0.

Its block of the hat matrix is H_gg = Q_g Q_g' + P_g, where P_g projects on its nested terms. Both Q_g and
e_g are orthogonal to those terms, so they drop out: for any function f,

    Q_g' f(H_gg) e_g = f(A_g) s_g.

So no matrix has the size of a cluster's rows (MacKinnon, Nielsen and Webb 2023). An eigenvalue of 1 in A_g
is a *lone direction*: a combination of the columns that is zero outside the cluster.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from polars_fwl.errors import LimitError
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
from polars_fwl.inference.nesting import nested_terms
from polars_fwl.inference.scores import Sample, ScoreBasis
from polars_fwl.kernels import clusters as kernels
from polars_fwl.kernels.jit import Floats, Ints
from polars_fwl.kernels.scores import sum_outer_products
from polars_fwl.runtime.blocks import Block, ColumnViews, Rows
from polars_fwl.runtime.fold import Summaries, Totals
from polars_fwl.runtime.threads import each, serial_blas

MAX_PRODUCTS = 50_000_000  # Clusters times the square of the columns.
SLICE_NUMBERS = 250_000  # So many products are handled at a time, which bounds the temporary arrays.
FEW_LEVELS = (
    50  # A term with so few, and fewer than the clusters, is not worth a pass to see if it is nested.
)

# A combination of unit columns whose square is under this is a dependency among the crossed terms.
DEPENDENT = 1e-10
# A direction is lone if the other clusters have less than this share of it. That is above the rounding
# errors of the sums, or, with both nested and crossed terms, above the tolerance of their joint fit.
LONE, LONE_IN_JOINT_FIT = 1e-11, 1e-8
SUM_NOISE = 1e-13  # Making the crossed columns orthonormal magnifies this rounding error of their products.
# Under this norm of A, a power series of I - A gains a digit with each term, and beats eigenvalues.
SMALL_NORM = 0.1


class Adjusted(NamedTuple):
    sides: Floats  # (clusters, k, any)
    lone: Floats  # (clusters, p, p): the regressors' block of the projection on the lone directions.


@dataclass(frozen=True)
class ClusterProducts:
    """Of the clusters that have rows, sorted by group and then by their key."""

    products: Floats  # (clusters, k, k)
    scores: Floats  # (clusters, k, outcomes)
    p: int
    groups: Ints  # (clusters,)
    n_clusters: Floats  # (groups,)
    noise: Floats  # (groups,): how near to 1 an eigenvalue of a lone direction comes.

    def in_slices(self, work: Callable[[slice], None]) -> None:
        """Call `work` for some clusters at a time, on threads."""
        _in_slices(work, *self.products.shape[:2])

    def outer_products(self, scores: Floats) -> Floats:
        """A meat, (outcomes, groups, p, p), from each cluster's scores, (clusters, p, outcomes)."""
        meat = np.zeros((scores.shape[2], len(self.n_clusters), self.p, self.p))
        for outcome, total in enumerate(meat):
            rows = np.ascontiguousarray(scores[:, :, outcome])
            sum_outer_products(rows, rows, self.groups, 0, total)
        return meat

    def adjust(self, clusters: slice, sides: Floats, power: float) -> Adjusted:
        """(I - A_g)^power times each cluster's `sides`, for a negative power of the pseudo-inverse."""
        products = self.products[clusters]
        norms = np.sqrt(np.einsum("gab,gab->g", products, products))
        is_small = norms < SMALL_NORM
        adjusted = np.empty_like(sides)
        lone = np.zeros((len(sides), self.p, self.p))
        if is_small.any():
            n_terms = np.log(np.finfo(float).eps) / np.log(max(norms[is_small].max(), np.finfo(float).eps))
            adjusted[is_small] = _binomial_series(products[is_small], sides[is_small], power, int(n_terms))
        if not is_small.all():
            shares, axes = np.linalg.eigh(products[~is_small])
            is_lone = 1 - shares < self.noise[self.groups[clusters][~is_small], None]
            factors = np.where(is_lone, np.inf, 1 - shares) ** power
            adjusted[~is_small] = axes @ (factors[:, :, None] * (axes.swapaxes(1, 2) @ sides[~is_small]))
            lone_axes = axes[:, : self.p] * is_lone[:, None, :]
            lone[~is_small] = lone_axes @ lone_axes.swapaxes(1, 2)
        return Adjusted(adjusted, lone)


def _binomial_series(products: Floats, sides: Floats, power: float, n_terms: int) -> Floats:
    total, term = sides.copy(), sides
    for order in range(n_terms):
        term = products @ term
        term *= (order - power) / (order + 1)
        total += term
    return total


def sum_by_group(values: Floats, n_clusters: Floats) -> Floats:
    """Of arrays that lead with the cluster."""
    counts = n_clusters.astype(np.int64)
    totals = np.zeros((len(counts), *values.shape[1:]))
    totals[counts > 0] = np.add.reduceat(values, (np.cumsum(counts) - counts)[counts > 0])
    return totals


@np.errstate(all="ignore")
def cluster_products(model: FittedModel, sample: Sample, key: Key) -> ClusterProducts:
    """One pass; and more if it takes one to find what is nested, or if several terms are, beside others."""
    n_groups, p = model.groups.size, model.solution.p
    nested, crossed_shapes = _nested_and_crossed(model, sample, key)
    crossed = CrossedColumns.of(crossed_shapes, n_groups)
    k = p + crossed.size
    _check_size(key.size, k, crossed.size, model.n_outcomes)

    sums = _sum_products(model, sample, key, nested, crossed)
    seen = np.flatnonzero(sums.dense.count > 0)
    groups = np.ascontiguousarray(key.spread(np.arange(n_groups))[seen])
    n_clusters = np.bincount(groups, minlength=n_groups).astype(np.float64)
    dense = np.nan_to_num(sums.dense.about(0.0).products()[seen, 1:, 1:], posinf=0.0, neginf=0.0)
    products, scores = np.empty((len(seen), k, k)), np.empty((len(seen), k, model.n_outcomes))
    products[:, :p, :p] = dense[:, :, :p]
    scores[:, :p] = dense[:, :, p:]
    noise = np.full(n_groups, LONE_IN_JOINT_FIT if nested and crossed.size else LONE)

    if sums.sparse:
        sparse = sums.sparse.array
        of_crossed = sparse[:, :, p + model.n_outcomes :]
        if sums.couplings:
            of_crossed -= sums.couplings.nested_part(key.size, crossed.size)
        elif nested:
            of_crossed -= nested_part_of_several(sample, model.groups, nested, crossed, key)
        sparse = np.nan_to_num(sparse if len(seen) == key.size else sparse[seen], False, 0.0, 0.0, 0.0)
        whiteners = _whiteners(sum_by_group(sparse[:, :, p + model.n_outcomes :], n_clusters))
        noise = np.maximum(noise, SUM_NOISE * (whiteners**2).sum(axis=2).max(axis=1))

        def whiten(clusters: slice) -> None:
            whitener = whiteners if n_groups == 1 else whiteners[groups[clusters]]
            with_regressors, with_residuals, with_crossed = np.split(
                whitener @ sparse[clusters], [p, p + model.n_outcomes], axis=2
            )
            products[clusters, p:, :p] = with_regressors
            products[clusters, :p, p:] = with_regressors.swapaxes(1, 2)
            products[clusters, p:, p:] = with_crossed @ whitener.swapaxes(1, 2)
            scores[clusters, p:] = with_residuals

        _in_slices(whiten, len(seen), k)
    _make_sums_exact(products, scores, groups, n_clusters)
    return ClusterProducts(products, scores, p, groups, n_clusters, noise)


def _nested_and_crossed(
    model: FittedModel, sample: Sample, key: Key
) -> tuple[list[TermShape], list[TermShape]]:
    """Taking a nested term for crossed costs room, but changes no result."""
    shapes = model.projection.shapes if model.projection else []
    n_clusters = key.per_group(np.ones(key.size), model.groups.size)
    in_groups = nested_terms(model, sample.source, [key], [np.minimum(n_clusters, FEW_LEVELS)])
    nested = [shape for shape, is_nested in zip(shapes, in_groups, strict=True) if is_nested.all()]
    crossed = [shape for shape, is_nested in zip(shapes, in_groups, strict=True) if not is_nested.all()]
    return nested, crossed


def _check_size(n_clusters: int, k: int, n_crossed: int, n_outcomes: int) -> None:
    if n_clusters * k * max(k, n_outcomes) <= MAX_PRODUCTS:
        return
    among = (
        f", {n_crossed:,} of them for absorbed terms that are not nested in the clusters" if n_crossed else ""
    )
    raise LimitError(
        f"CR2, CR3 and the wild bootstrap are limited to {MAX_PRODUCTS:,} for the clusters times the square "
        f"of the columns. This model has {n_clusters:,} clusters and {k:,} columns{among}. Use cluster=, "
        "which is reliable with many clusters; or absorb nested factors, or fit the groups in several calls."
    )


@dataclass
class _Sums(Summaries):
    """By cluster. The dense columns are the orthonormal regressors, and then the residuals."""

    dense: Moments
    sparse: Totals | None  # (clusters, crossed, dense + crossed)
    couplings: Couplings | None


def _sum_products(
    model: FittedModel, sample: Sample, key: Key, nested: list[TermShape], crossed: CrossedColumns
) -> _Sums:
    basis, rows_of, n_rows, scratch = ScoreBasis.of(model), sample.rows_of, sample.n_rows, sample.scratch
    n_dense = basis.p + model.n_outcomes
    only_nested = OrthonormalTerm.of(nested[0]) if crossed.size and len(nested) == 1 else None

    def start() -> _Sums:
        return _Sums(
            Moments(key.size, n_dense, basis.p, squares=False),
            Totals(np.zeros((key.size, crossed.size, n_dense + crossed.size))) if crossed.size else None,
            Couplings.zeros(only_nested.shape, crossed.size, n_rows, scratch) if only_nested else None,
        )

    def add(sums: _Sums, block: Block) -> None:
        rows, clusters = rows_of(block), block.codes[key.position]
        regressors = basis.whitened_rows(rows)
        sums.dense.add(
            Rows(ColumnViews.of(regressors) + ColumnViews.of(rows.residuals), block.weights, clusters)
        )
        if sums.sparse is None:
            return
        weights = block.usable_weights()
        weights[weights == 0] = np.nan
        sparse = crossed.rows(block)
        dense = np.concatenate([regressors, rows.residuals])
        kernels.add_sparse_products(
            clusters, weights, sparse.columns, sparse.values, dense, sums.sparse.array
        )
        if sums.couplings and only_nested:
            sums.couplings.add(only_nested, block, clusters, weights, sparse)

    return sample.source.fold(start, add)


def _whiteners(totals: Floats) -> Floats:
    """For each group, the matrix that makes its crossed columns orthonormal, or zero."""
    with serial_blas():
        squares, axes = np.linalg.eigh(totals)
    return np.asarray(
        axes.swapaxes(1, 2) / np.sqrt(np.where(squares > DEPENDENT, squares, np.inf))[:, :, None]
    )


def _make_sums_exact(products: Floats, scores: Floats, groups: Ints, n_clusters: Floats) -> None:
    """Remove the fit's rounding errors from the totals, which a nearly lone direction would magnify.

    With E = sum(A_g) - I, the columns Q (I - E / 2) are orthonormal to second order.
    """
    totals = sum_by_group(products, n_clusters)
    corrections = np.eye(products.shape[1]) - (totals - totals.round()) / 2
    total_scores = sum_by_group(scores, n_clusters)

    def correct(clusters: slice) -> None:
        chosen = groups[clusters] if len(n_clusters) > 1 else slice(None)
        scores[clusters] = corrections[chosen] @ (
            scores[clusters] - products[clusters] @ total_scores[chosen]
        )
        products[clusters] = corrections[chosen] @ products[clusters] @ corrections[chosen]

    _in_slices(correct, *products.shape[:2])


def _in_slices(work: Callable[[slice], None], n_clusters: int, k: int) -> None:
    step = max(SLICE_NUMBERS // k**2, 1)
    with serial_blas():
        each(work, [slice(start, start + step) for start in range(0, n_clusters, step)])
