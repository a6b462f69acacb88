"""CR2: clustered errors with reduced bias (Bell and McCaffrey 2002; Pustejovsky and Tipton 2018).

Residuals are smaller than errors, most of all in a cluster of high leverage. Multiplying a cluster's
residuals by (I - H_gg)^(-1/2), a pseudo-inverse, undoes that exactly if the errors are iid. In the terms of
`cluster_products`, the meat is

    M = sum(U_g U_g'),    U_g = (I - A_g)^(-1/2) s_g.

Its tests take their degrees of freedom from `satterthwaite`.
"""

import numpy as np

from polars_fwl.estimation.fitted import FittedModel
from polars_fwl.estimation.problem import Key
from polars_fwl.inference.cluster_products import cluster_products
from polars_fwl.inference.covariance import Covariance, ReducedBias
from polars_fwl.inference.scores import Sample


def covariance(model: FittedModel, sample: Sample, keys: list[Key]) -> Covariance:
    clusters = cluster_products(model, sample, keys[0])
    count, k, n_outcomes = clusters.scores.shape
    p = clusters.p
    scores = np.empty((count, p, n_outcomes))
    levers = np.empty((count, k, p))
    shares = np.empty((count, p, p))

    def reduce_bias(part: slice) -> None:
        of_regressors = clusters.products[part, :, :p]
        sides = np.concatenate([of_regressors, clusters.scores[part]], axis=2)
        adjusted = clusters.adjust(part, sides, power=-0.5)
        levers[part] = adjusted.sides[:, :, :p]
        scores[part] = adjusted.sides[:, :p, p:]
        shares[part] = of_regressors[:, :p] - adjusted.lone

    clusters.in_slices(reduce_bias)
    return Covariance(
        clusters.outer_products(scores),
        df=clusters.n_clusters - 1,
        n_clusters=clusters.n_clusters,
        reduced_bias=ReducedBias(levers, shares),
    )
