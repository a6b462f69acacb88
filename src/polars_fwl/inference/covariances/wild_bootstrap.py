"""The wild cluster bootstrap. Its errors are those of `clustered`; its tests are in `bootstrap_tests`.

A bootstrap under the null depends on the hypothesis. So the fit only keeps what any test needs of each
cluster, and the draws are made when a table is asked for.
"""

import numpy as np

from polars_fwl.errors import LimitError
from polars_fwl.estimation.fitted import FittedModel
from polars_fwl.estimation.problem import Key
from polars_fwl.inference.cluster_products import cluster_products
from polars_fwl.inference.covariance import Covariance, WildDraws, small_sample_factor
from polars_fwl.inference.nesting import clustered_df_resid, nested_terms
from polars_fwl.inference.scores import Sample

MAX_DRAWS = 1_000_000
MAX_MULTIPLIERS = 1_000_000_000  # Draws times clusters, over all groups.


def covariance(
    model: FittedModel, sample: Sample, keys: list[Key], *, draws: int, seed: int, distribution: str | None
) -> Covariance:
    if draws > MAX_DRAWS or draws * keys[0].size > MAX_MULTIPLIERS:
        raise LimitError(
            f"The wild bootstrap is limited to {MAX_DRAWS:,} draws, and to {MAX_MULTIPLIERS:,} for the draws "
            f"times the clusters. This fit has {draws:,} draws and {keys[0].size:,} clusters. Lower draws=, "
            "or use cluster=, which is reliable with many clusters."
        )
    clusters = cluster_products(model, sample, keys[0])
    p, n_clusters = clusters.p, clusters.n_clusters
    df_resid = clustered_df_resid(model, sample, nested_terms(model, sample.source, keys, [n_clusters]))
    correction = small_sample_factor(n_clusters, model.n_obs, df_resid)
    meat = clusters.outer_products(clusters.scores[:, :p]) * correction[:, None, None]
    products = np.ascontiguousarray(clusters.products[:, :, :p])
    wild_draws = WildDraws(products, clusters.scores, draws, seed, distribution)
    return Covariance(meat, n_clusters - 1, correction, n_clusters, wild_draws=wild_draws)
