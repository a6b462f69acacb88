"""The degrees of freedom of tests under CR2 (Bell and McCaffrey 2002; Pustejovsky and Tipton 2018).

In the terms of `cluster_products`, let the weighted errors be iid and normal, with variance 1. The residuals
then have the covariance I - H, so the scores are normal, with

    Cov(s_g, s_g) = A_g - A_g A_g,    Cov(s_g, s_h) = -A_g A_h  for two different clusters.

CR2 multiplies each s_g by (I - A_g)^(-1/2). That turns the first into A_g, less its lone directions, and
each A in the second into A (I - A)^(-1/2). `ReducedBias` keeps the regressors' part of both. So along q
directions D of the loadings, the adjusted scores have the q by q covariances

    P_gg = D' expected_meat_g D,    P_gh = -Z_g'Z_h,    where Z_g = lever_g D.

Scale D so that the P_gg add up to I. The estimated covariance is then matched, in its mean and its total
variance, to a Wishart matrix with

    df = q (q + 1) / sum(trace(P_gh P_gh) + trace(P_gh)²),    over all pairs g and h.

For q = 1 that is Satterthwaite's formula. For more, it makes the Wald statistic Hotelling's T².
"""

import numpy as np

from polars_fwl.errors import LimitError
from polars_fwl.inference.batches import Places, in_batches
from polars_fwl.inference.covariance import Covariance, ReducedBias
from polars_fwl.kernels.jit import Flags, Floats, Ints

MAX_SIDE = 4_000  # Of the matrix behind a joint test: q times the lesser of the clusters and the columns.
BATCH_NUMBERS = 1_000_000
# A cluster whose Z has a larger square meets each other one directly. Its pair with itself, if added to a
# sum and taken off again, would drown the rest.
HEAVY = 100.0


def t_test_df(kept: ReducedBias, n_clusters: Floats, directions: Floats, wanted: Flags) -> Floats:
    """For each of the directions, (groups, any, p), in the `wanted` groups; NaN in the others."""
    df = np.full(directions.shape[:2], np.nan)
    (_, k, p), n_tests = kept.levers.shape, directions.shape[1]

    def work(places: Places, clusters: Ints) -> None:
        levers = kept.levers[clusters]
        meats = kept.expected_meats[clusters]
        count = clusters.shape[1]
        step = max(BATCH_NUMBERS // (clusters.size * k), p // 4, 1)
        for start in range(0, n_tests, step):
            some = directions[places][:, None, start : start + step].swapaxes(2, 3)
            with_itself = (meats @ some * some).sum(axis=2).swapaxes(1, 2).reshape(-1, count, 1, 1)
            along = np.moveaxis(levers @ some, 3, 1).reshape(-1, count, k, 1)
            df[places[0], start : start + step] = _wishart_df(with_itself, along).reshape(len(clusters), -1)

    in_batches(work, wanted, n_clusters, lambda count: BATCH_NUMBERS // (count * k * max(p, n_tests)))
    return df


def joint_test_df(kept: ReducedBias, n_clusters: Floats, directions: Floats, wanted: Flags) -> Floats:
    """For each set of directions, (groups, outcomes, q, p). NaN if not `wanted`, or past the limit."""
    df = np.full(wanted.shape, np.nan)
    (_, k, p), q = kept.levers.shape, directions.shape[2]

    def work(places: Places, clusters: Ints) -> None:
        chosen = directions[places][:, None]
        columns = chosen.swapaxes(2, 3)
        with_itself = chosen @ kept.expected_meats[clusters] @ columns
        df[places] = _wishart_df(with_itself, kept.levers[clusters] @ columns)

    wanted = wanted & (q <= _most_restrictions(kept, n_clusters))[:, None]
    in_batches(work, wanted, n_clusters, lambda count: BATCH_NUMBERS // (count * k * max(p, q * q)))
    return df


def check_joint_size(covariance: Covariance, n_restrictions: Floats) -> None:
    """Refuse a test of too many restrictions, (groups,), if the covariance is CR2."""
    if covariance.reduced_bias and covariance.n_clusters is not None:
        most = _most_restrictions(covariance.reduced_bias, covariance.n_clusters)
        if (is_too_many := n_restrictions > most).any():
            raise LimitError(
                f"With this many clusters and columns, a test under CR2 is limited to "
                f'{most[is_too_many].min():.0f} restrictions. Test fewer at once, or use kind="CR3".'
            )


def _most_restrictions(kept: ReducedBias, n_clusters: Floats) -> Floats:
    return np.asarray(MAX_SIDE // np.clip(n_clusters, 1, kept.levers.shape[1]))


def _wishart_df(with_itself: Floats, levers: Floats) -> Floats:
    """From each P_gg, (tests, G, q, q), and each Z_g, (tests, G, k, q)."""
    q = levers.shape[3]
    means, axes = np.linalg.eigh(np.nan_to_num(with_itself.sum(axis=1), posinf=0.0, neginf=0.0))
    scale = (axes / np.sqrt(means)[:, None, :])[:, None]
    with_itself = scale.swapaxes(2, 3) @ with_itself @ scale
    levers = levers * scale if q == 1 else levers @ scale
    return np.asarray(q * (q + 1) / (_variances(with_itself).sum(axis=1) + _between_clusters(levers)))


def _variances(pairs: Floats) -> Floats:
    """trace(P P) + trace(P)², over the last two axes."""
    return np.asarray(np.einsum("...st,...ts->...", pairs, pairs) + np.einsum("...ss->...", pairs) ** 2)


def _between_clusters(levers: Floats) -> Floats:
    """The sum over the pairs of different clusters, (tests,)."""
    n_tests, count, k, q = levers.shape
    if count <= k:
        return np.asarray(_of_pairs(levers, count).sum(axis=(1, 2)))

    total = np.zeros(n_tests)
    squares = np.einsum("igas,igas->ig", levers, levers)
    if n_heavy := int((squares > HEAVY).sum(axis=1).max()):
        levers = np.take_along_axis(levers, np.argsort(-squares)[:, :, None, None], axis=1)
        pairs = _of_pairs(levers, n_heavy)
        total += pairs.sum(axis=(1, 2)) + pairs[:, :, n_heavy:].sum(axis=(1, 2))
        levers = levers[:, n_heavy:]

    # The sum over all pairs depends only on sum(vec(Z) vec(Z)'), so it is linear in the clusters.
    flat = levers.reshape(n_tests, levers.shape[1], k * q)
    moments = (flat.swapaxes(1, 2) @ flat).reshape(n_tests, k, q, k, q)
    total += np.einsum("iasbt,iatbs->i", moments, moments) + np.einsum("iasbt,iasbt->i", moments, moments)
    return np.asarray(total - _variances(levers.swapaxes(2, 3) @ levers).sum(axis=1))


def _of_pairs(levers: Floats, n_first: int) -> Floats:
    """Of each of the first clusters with each cluster, (tests, first, G); zero for one with itself."""
    n_tests, count, k, q = levers.shape
    flat = levers.swapaxes(2, 3).reshape(n_tests, count * q, k)
    pairs = (flat[:, : n_first * q] @ flat.swapaxes(1, 2)).reshape(n_tests, n_first, q, count, q)
    variances = _variances(pairs.swapaxes(2, 3))
    variances[:, np.arange(n_first), np.arange(n_first)] = 0.0
    return variances
