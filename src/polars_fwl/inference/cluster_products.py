"""Each cluster's cross-products, which are all that CR2, CR3 and the wild bootstrap need.

Take the regression with all its dummies, and multiply its rows by the roots of their weights. An absorbed
term is either nested in the clusters or crosses them. Let Q have orthonormal columns, of two kinds:

- The first p span what *all* absorbed terms leave of the regressors. They are those of `least_squares`.
- The rest span what the nested terms leave of the crossed terms.

So Q spans what the nested terms leave of the whole model. Cluster g has

    the products  A_g = Q_g'Q_g,  which add up to I,      the scores  s_g = Q_g'e_g,  which add up to 0.

Q keeps a column of zeros for an absorbed constant, for a dropped regressor, and for each dependency among
the crossed terms. So that I is really a diagonal of ones and zeros.

The cluster's block of the hat matrix is H_gg = Q_g Q_g' + P_g, where P_g projects on its nested terms.
Both Q_g and e_g are orthogonal to those terms, so they drop out: for any function f,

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
from polars_fwl.estimation.problem import Key
from polars_fwl.inference.cluster_sums import RawProducts, sum_products
from polars_fwl.inference.crossed_terms import CrossedColumns
from polars_fwl.inference.nesting import nested_rank, nested_terms
from polars_fwl.inference.scores import Sample
from polars_fwl.kernels.jit import Floats, Ints
from polars_fwl.kernels.scores import sum_outer_products
from polars_fwl.runtime.threads import each, serial_blas

MAX_PRODUCTS = 50_000_000  # Clusters times the square of the columns.
SLICE_NUMBERS = 250_000  # This many products are handled at a time, which bounds the temporary arrays.
# Finding out whether a term is nested takes a pass. A term is taken for crossed without one if it has fewer
# levels than this, and also fewer than there are clusters.
FEW_LEVELS = 50

# A combination of unit columns whose square is under this is a dependency among the crossed terms. The
# solver tells far weaker ones apart, but these products are too rough for that: see `_check_rank`.
DEPENDENT = 1e-10
# A direction is lone if the other clusters have less than this share of it. That is above the rounding
# errors of the sums, or, with both nested and crossed terms, above the tolerance of their joint fit.
LONE = 1e-11
LONE_IN_JOINT_FIT = 1e-8
SUM_NOISE = 1e-13  # Making the crossed columns orthonormal magnifies this rounding error of their products.
# If no eigenvalue of A can be above this, a power series in A is quicker than finding them. A large matrix,
# of many more columns than it is to multiply, is worth a longer series.
SMALL_NORM = 0.1
SMALL_NORM_IF_LARGE = 0.6
LARGE = 10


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
        count, k, _ = self.products.shape
        step = max(SLICE_NUMBERS // k**2, 1)
        with serial_blas():
            each(work, [slice(start, start + step) for start in range(0, count, step)])

    def outer_products(self, scores: Floats) -> Floats:
        """A meat, (outcomes, groups, p, p), from each cluster's scores, (clusters, p, outcomes)."""
        meat = np.zeros((scores.shape[2], len(self.n_clusters), self.p, self.p))
        for outcome, total in enumerate(meat):
            rows = np.ascontiguousarray(scores[:, :, outcome])
            sum_outer_products(rows, rows, self.groups, 0, total)
        return meat

    def adjust(self, clusters: slice, sides: Floats, power: float) -> Adjusted:
        """(I - A_g)^power times each cluster's `sides`.

        The power is negative. Lone directions, where I - A_g is zero, get zero, as in a pseudo-inverse.
        """
        products = self.products[clusters]
        is_large = sides.shape[1] > LARGE * sides.shape[2]
        limit = SMALL_NORM_IF_LARGE if is_large else SMALL_NORM
        norms = _eigenvalue_bounds(products, limit)
        is_small = norms < limit
        adjusted = np.empty_like(sides)
        lone = np.zeros((len(sides), self.p, self.p))
        if is_small.any():
            n_terms = np.log(np.finfo(float).eps) / np.log(max(norms[is_small].max(), np.finfo(float).eps))
            adjusted[is_small] = _binomial_series(products[is_small], sides[is_small], power, int(n_terms))
        if not is_small.all():
            leverages, axes = np.linalg.eigh(products[~is_small])
            is_lone = 1 - leverages < self.noise[self.groups[clusters][~is_small], None]
            factors = np.where(is_lone, np.inf, 1 - leverages) ** power
            adjusted[~is_small] = axes @ (factors[:, :, None] * (axes.swapaxes(1, 2) @ sides[~is_small]))
            lone_axes = axes[:, : self.p] * is_lone[:, None, :]
            lone[~is_small] = lone_axes @ lone_axes.swapaxes(1, 2)
        return Adjusted(adjusted, lone)


def _eigenvalue_bounds(products: Floats, limit: float) -> Floats:
    """The 2-norm of each matrix's eigenvalues; or, where that is over the limit, their 4-norm."""
    bounds: Floats = np.einsum("gab,gab->g", products, products) ** 0.5
    loose = products[bounds >= limit]
    squares = loose @ loose
    bounds[bounds >= limit] = np.einsum("gab,gab->g", squares, squares) ** 0.25
    return bounds


def _binomial_series(products: Floats, sides: Floats, power: float, n_terms: int) -> Floats:
    total, term = sides.copy(), sides
    for order in range(n_terms):
        term = products @ term
        term *= (order - power) / (order + 1)
        total += term
    return total


def sum_by_group(values: Floats, n_clusters: Floats) -> Floats:
    """Of arrays that lead with the cluster."""
    if len(n_clusters) == 1:
        return np.asarray(values.sum(axis=0, keepdims=True))
    counts = n_clusters.astype(np.int64)
    totals = np.zeros((len(counts), *values.shape[1:]))
    totals[counts > 0] = np.add.reduceat(values, (np.cumsum(counts) - counts)[counts > 0])
    return totals


@np.errstate(all="ignore")
def cluster_products(model: FittedModel, sample: Sample, key: Key) -> ClusterProducts:
    """It takes one pass over the rows, or two if the keys do not show which terms are nested.

    A model with both crossed terms and several nested ones takes more: see `nested_part_of_several`.
    """
    n_groups, p = model.groups.size, model.solution.p
    nested, crossed_shapes = _nested_and_crossed(model, sample, key)
    crossed = CrossedColumns.of(crossed_shapes, n_groups)
    k = p + crossed.size
    _check_size(key.size, k, crossed.size, model.n_outcomes)

    sums = sum_products(model, sample, key, nested, crossed)
    seen = sums.clusters
    groups = np.ascontiguousarray(key.spread(np.arange(n_groups))[seen])
    clusters = ClusterProducts(
        products=np.empty((len(seen), k, k)),
        scores=np.empty((len(seen), k, model.n_outcomes)),
        p=p,
        groups=groups,
        n_clusters=np.bincount(groups, minlength=n_groups).astype(np.float64),
        noise=np.full(n_groups, LONE_IN_JOINT_FIT if nested and crossed.size else LONE),
    )
    clusters.products[:, :p, :p] = sums.regressors_by_dense[:, :, :p]
    clusters.scores[:, :p] = sums.regressors_by_dense[:, :, p:]
    if crossed.size:
        crossed_rank = _fill_in_crossed(clusters, sums)
        _check_rank(model, sample, nested, crossed_rank)
    _make_sums_exact(clusters)
    return clusters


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


def _check_rank(model: FittedModel, sample: Sample, nested: list[TermShape], crossed_rank: Ints) -> None:
    """Refuse a model if Q lacks a direction that the solver has fitted, since its leverage would be lost."""
    if sample.links is None or model.projection is None:
        return
    n_groups = model.groups.size
    is_nested = [
        np.full(n_groups, any(shape is term for term in nested)) for shape in model.projection.shapes
    ]
    most_nested = nested_rank(model, sample, is_nested)
    for shape in nested:
        most_nested += shape.key.per_group(shape.kept()[:, 1:].sum(axis=1), n_groups)
    is_short = crossed_rank + most_nested < model.df_absorbed
    if (is_short & sample.links.has_exact_rank() & ~model.failed).any():
        raise LimitError(
            "The absorbed terms are too nearly collinear for CR2, CR3 and the wild bootstrap. "
            "Use cluster=, or lower a trend's degree."
        )


def _fill_in_crossed(clusters: ClusterProducts, sums: RawProducts) -> Ints:
    """Make the crossed columns orthonormal, and give their rank in each group."""
    p = clusters.p
    with serial_blas():
        squares, axes = np.linalg.eigh(sum_by_group(sums.crossed_by_crossed, clusters.n_clusters))
    squares[squares < DEPENDENT] = np.inf
    whiteners = axes.swapaxes(1, 2) / np.sqrt(squares)[:, :, None]
    np.maximum(clusters.noise, SUM_NOISE / squares.min(axis=1), out=clusters.noise)

    def whiten(part: slice) -> None:
        whitener = whiteners[clusters.groups[part]] if len(whiteners) > 1 else whiteners
        with_regressors, with_residuals = np.split(whitener @ sums.crossed_by_dense[part], [p], axis=2)
        clusters.products[part, p:, :p] = with_regressors
        clusters.products[part, :p, p:] = with_regressors.swapaxes(1, 2)
        clusters.products[part, p:, p:] = whitener @ sums.crossed_by_crossed[part] @ whitener.swapaxes(1, 2)
        clusters.scores[part, p:] = with_residuals

    clusters.in_slices(whiten)
    return np.asarray(np.isfinite(squares).sum(axis=1))


def _make_sums_exact(clusters: ClusterProducts) -> None:
    """Remove the fit's rounding errors from the totals, since a nearly lone direction would magnify them.

    The regressors are not quite orthonormal, nor the residuals quite orthogonal to them. Taking a small
    multiple of Q from each mends that, to second order.
    """
    products, scores, p = clusters.products, clusters.scores, clusters.p
    totals = sum_by_group(products[:, :, :p], clusters.n_clusters)
    excess = totals - totals.round()  # They should be ones and zeros.
    excess[:, :p] /= 2  # Both of two regressors move.
    total_scores = sum_by_group(scores, clusters.n_clusters)

    def correct(part: slice) -> None:
        groups = clusters.groups[part] if len(totals) > 1 else slice(None)
        multiples = excess[groups]
        scores[part] -= products[part] @ total_scores[groups]
        scores[part, :p] -= multiples.swapaxes(1, 2) @ scores[part]
        products[part, :, :p] -= products[part] @ multiples
        products[part, :p] -= multiples.swapaxes(1, 2) @ products[part]

    clusters.in_slices(correct)
