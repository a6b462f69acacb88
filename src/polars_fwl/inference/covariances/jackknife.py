"""CR3: the jackknife over clusters (MacKinnon, Nielsen and Webb 2023).

    V = (G - 1) / G * sum((b_g - b)(b_g - b)'),    where b_g leaves out cluster g.

No refit is needed. In the terms of `cluster_products`, leaving out a cluster moves the loadings by
-(I - A_g)^+ s_g. The other clusters say nothing of its lone directions, so a term that depends on one has
no b_g, and gets no error.
"""

import numpy as np

from polars_fwl.estimation.fitted import FittedModel
from polars_fwl.estimation.problem import Key
from polars_fwl.inference.cluster_products import cluster_products, sum_by_group
from polars_fwl.inference.covariance import Covariance, sandwich, unsupported_terms
from polars_fwl.inference.scores import Sample


@np.errstate(all="ignore")
def covariance(model: FittedModel, sample: Sample, keys: list[Key]) -> Covariance:
    clusters = cluster_products(model, sample, keys[0])
    count, p, n_clusters = len(clusters.groups), clusters.p, clusters.n_clusters
    changes = np.empty((count, p, model.n_outcomes))
    lone = np.empty((count, p, p))

    def leave_out(part: slice) -> None:
        adjusted = clusters.adjust(part, clusters.scores[part], power=-1.0)
        changes[part] = adjusted.sides[:, :p]
        lone[part] = adjusted.lone

    clusters.in_slices(leave_out)
    correction = np.maximum(n_clusters - 1, 0) / np.maximum(n_clusters, 1)
    meat = clusters.outer_products(changes) * correction[:, None, None]

    root = model.solution.root()
    influence = np.einsum("gaa->ga", sandwich(root, sum_by_group(lone, n_clusters)))
    unsupported = unsupported_terms(influence, root)
    return Covariance(meat, n_clusters - 1, correction, n_clusters, unsupported)
