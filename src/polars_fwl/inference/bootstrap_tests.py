"""Tests by the wild cluster bootstrap, under the null (Cameron, Gelbach and Miller 2008).

A hypothesis says that the loadings along some orthonormal directions D miss their true values by d. In the
terms of `cluster_products`, the fit that obeys it has the scores

    r_g = s_g + A_g D d.

A draw multiplies each cluster's residuals from that fit by a number v_g. The estimates then move by
D'u, for u = sum(v_g r_g), and the new fit's scores along D are D'(v_g r_g - A_g u). Those two make the draw's
Wald statistic, with no refit (Roodman, MacKinnon, Nielsen and Webb 2019). Small-sample factors cancel.

For one direction, both are linear in d. So whether a draw is as extreme as the sample is the sign of a
polynomial of degree four in d, and five numbers for each draw give the p-value of every null. The interval
is found by bisection on those.
"""

from typing import NamedTuple

import numpy as np

from polars_fwl.inference.batches import Places, in_batches
from polars_fwl.inference.covariance import WildDraws
from polars_fwl.inference.multipliers import Multipliers
from polars_fwl.kernels.jit import Flags, Floats, Ints

TIE = 1e-9  # Statistics that differ by a smaller share are equal.
# A polynomial whose coefficients are all under this is zero: its draw ties under every null, as one does
# that multiplies all clusters alike. Other draws have coefficients of order 1.
ALWAYS_TIED = 1e-7
FARTHEST = 2.0**30  # An interval that reaches over this many standard errors has no end.
N_BISECTIONS = 44
# Tests are taken in batches, and draws in runs, so that their arrays fit in the cache.
BATCH_DRAWS = 20_000
BATCH_PRODUCTS = 1_000_000
RUN_NUMBERS = 50_000
# Each run reads all the clusters' products, so it has this many draws anyway, if memory allows.
SHORTEST_RUN = 32
MAX_RUN_NUMBERS = 1_000_000
RIDGE = 1e-14  # Of the trace. It gives a draw with a singular covariance a huge statistic, and no error.


class BootstrapTests(NamedTuple):
    """Each is (groups, outcomes, tests). An interval may have infinite ends."""

    p_value: Floats
    conf_low: Floats
    conf_high: Floats


def bootstrap_t_tests(
    kept: WildDraws,
    n_clusters: Floats,
    directions: Floats,
    estimates: Floats,
    wanted: Flags,
    conf_level: float,
) -> BootstrapTests:
    """Test whether each estimate is zero. `directions`, (groups, outcomes, tests, p), give the estimates."""
    tests = BootstrapTests(*np.full((3, *wanted.shape), np.nan))
    p = directions.shape[3]

    def work(places: Places, clusters: Ints) -> None:
        lengths = np.linalg.norm(directions[places], axis=1)
        direction = directions[places] / lengths[:, None]
        scores = kept.scores[clusters, :, places[1][:, None]]
        spreads = np.linalg.norm(np.einsum("iga,ia->ig", scores[:, :, :p], direction), axis=1)
        errors = lengths * spreads  # Without the small-sample factor. They are the unit of d.
        multipliers = Multipliers.of(kept, clusters.shape[1])
        levers = np.einsum("igka,ia->igk", kept.products[clusters], direction)
        polynomials = _polynomials(multipliers, direction, scores / spreads[:, None, None], levers)

        gaps = estimates[places] / errors
        tests.p_value[places] = _p_values(multipliers, polynomials, gaps[:, None])[:, 0]
        below, above = _reach(multipliers, polynomials, 1 - conf_level).T
        tests.conf_low[places] = estimates[places] - below * errors
        tests.conf_high[places] = estimates[places] + above * errors

    in_batches(work, wanted, n_clusters, lambda count: _batch_size(kept, count))
    return tests


def _batch_size(kept: WildDraws, n_clusters: int) -> int:
    _, k, p = kept.products.shape
    return min(
        BATCH_DRAWS // Multipliers.of(kept, n_clusters).n_draws, BATCH_PRODUCTS // (n_clusters * k * p)
    )


def _run_length(numbers_per_draw: int) -> int:
    return max(RUN_NUMBERS // numbers_per_draw, min(SHORTEST_RUN, MAX_RUN_NUMBERS // numbers_per_draw), 1)


def _polynomials(multipliers: Multipliers, direction: Floats, scores: Floats, levers: Floats) -> Floats:
    """The coefficients, (tests, 5, draws), of each draw's move² - d² variance, by rising power of d.

    The restricted scores are `scores + d * levers`, (tests, G, k), and the sample's statistic is d.
    """
    n_tests, count, k = scores.shape
    restricted = np.stack([scores, levers], axis=1)  # Here and below, axis 1 is the power of d.
    along = np.einsum("ijga,ia->ijg", restricted[..., : direction.shape[1]], direction)
    # With few clusters, one matrix takes the multipliers to the new scores.
    is_square = count <= 2 * k
    if is_square:
        to_scores = along[..., None] * np.eye(count) - levers[:, None] @ restricted.swapaxes(2, 3)

    polynomials = np.empty((n_tests, 5, multipliers.n_draws))
    for draws, values in multipliers.in_runs(_run_length(n_tests * count)):
        if is_square:
            new_scores = to_scores @ values
        else:
            new_scores = along[..., None] * values
            new_scores -= levers[:, None] @ (restricted.swapaxes(2, 3) @ values)
        move, move_per_gap = np.moveaxis(along @ values, 1, 0)
        squares = np.einsum("ijgb,ijgb->jib", new_scores, new_scores) * (1 - TIE)
        product = np.einsum("igb,igb->ib", new_scores[:, 0], new_scores[:, 1]) * (1 - TIE)
        polynomials[:, 0, draws] = move**2
        polynomials[:, 1, draws] = 2 * move * move_per_gap
        polynomials[:, 2, draws] = move_per_gap**2 - squares[0]
        polynomials[:, 3, draws] = -2 * product
        polynomials[:, 4, draws] = -squares[1]
    polynomials *= abs(polynomials).max(axis=1, keepdims=True) > ALWAYS_TIED
    return polynomials


def _p_values(multipliers: Multipliers, polynomials: Floats, gaps: Floats) -> Floats:
    """For some values of d, (tests, any)."""
    is_extreme = gaps[:, :, None] ** np.arange(5) @ polynomials >= 0
    return multipliers.share(is_extreme.sum(axis=2, dtype=np.int32))


def _reach(multipliers: Multipliers, polynomials: Floats, size: float) -> Floats:
    """How far below and above the estimate the test first rejects, (tests, 2); infinite if it never does."""

    def accepts(distances: Floats) -> Flags:
        # 1 - conf_level is rounded, and a p-value that equals it must reject.
        return _p_values(multipliers, polynomials, distances * [1, -1]) > size * (1 + TIE)

    inside = np.zeros((len(polynomials), 2))
    outside = np.ones_like(inside)
    while (goes_on := accepts(outside) & (outside < FARTHEST)).any():
        inside[goes_on] = outside[goes_on]
        outside[goes_on] *= 2
    is_endless = outside >= FARTHEST
    for _ in range(N_BISECTIONS):
        middle = (inside + outside) / 2
        is_inside = accepts(middle)
        inside = np.where(is_inside, middle, inside)
        outside = np.where(is_inside, outside, middle)
    return np.where(is_endless, np.inf, inside)


def bootstrap_f_tests(
    kept: WildDraws, n_clusters: Floats, directions: Floats, gaps: Floats, wanted: Flags
) -> Floats:
    """The p-values, (groups, outcomes), for orthonormal directions, (groups, outcomes, q, p), and gaps d."""
    p_values = np.full(wanted.shape, np.nan)
    (_, k, p), q = kept.products.shape, directions.shape[2]

    def work(places: Places, clusters: Ints) -> None:
        n_tests, count = clusters.shape
        columns = directions[places].swapaxes(1, 2)
        levers = kept.products[clusters] @ columns[:, None]
        scores = kept.scores[clusters, :, places[1][:, None]]
        restricted = scores + np.einsum("igks,is->igk", levers, gaps[places])
        along = restricted[:, :, :p] @ columns
        stacked_levers = levers.transpose(0, 2, 3, 1).reshape(n_tests, k, q * count)

        def wald_statistics(values: Floats) -> Floats:
            totals = values.T @ restricted
            new_scores = along.swapaxes(1, 2)[:, None] * values.T[:, None]
            new_scores -= (totals @ stacked_levers).reshape(n_tests, -1, q, count)
            return _quadratic_forms(totals[:, :, :p] @ columns, new_scores)

        # Computed as a draw is, so that its rounding errors are those of the draws that tie with it.
        of_sample = wald_statistics(np.ones((count, 1)))
        multipliers = Multipliers.of(kept, count)
        n_extreme = np.zeros(n_tests)
        for _, values in multipliers.in_runs(_run_length(n_tests * count * q)):
            is_constant = (values == values[0]).all(axis=0)
            n_extreme += ((wald_statistics(values) >= of_sample * (1 - TIE)) | is_constant).sum(axis=1)
        p_values[places] = multipliers.share(n_extreme)

    in_batches(work, wanted, n_clusters, lambda count: _batch_size(kept, count))
    return p_values


def _quadratic_forms(moves: Floats, scores: Floats) -> Floats:
    """move' (scores scores')^-1 move, for moves (..., q) and scores (..., q, G)."""
    covariances = scores @ np.ascontiguousarray(scores.swapaxes(-1, -2))
    ridges = RIDGE * np.einsum("...ss->...", covariances) + np.finfo(float).tiny
    covariances += ridges[..., None, None] * np.eye(moves.shape[-1])
    return np.asarray((np.linalg.solve(covariances, moves[..., None])[..., 0] * moves).sum(axis=-1))
