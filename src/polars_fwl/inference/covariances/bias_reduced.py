"""CR2: clustered errors with reduced bias (Bell and McCaffrey 2002; Pustejovsky and Tipton 2018).

Residuals are smaller than errors, most of all in a cluster of high leverage. CR2 multiplies a cluster's
residuals by (I - H_gg)^(-1/2), the root of a pseudo-inverse. In the terms of `cluster_products`,

    U_g = (I - A_g)^(-1/2) s_g,    and the meat is  M = sum(u_g u_g'),

where u_g is the first p entries of U_g: those of the regressors.

That is unbiased under the *working model*: the errors are independent, with variances in proportion to one
over the weights. Frequency weights stand for repeated rows of equal variance, and give the same products.

The exception is a coefficient that loads on a lone direction, as does the dummy of a single treated
cluster. The residuals are zero along it, so the pseudo-inverse leaves out that part of the variance, and
the error is too small. CR2 reports it all the same, as its definition has it; CR3 gives none.

Tests take their degrees of freedom from `satterthwaite`, which needs two arrays of each cluster:

    levers          the first p columns of A_g (I - A_g)^(-1/2)
    expected_meats  the mean of u_g u_g' for errors of variance 1: that block of A_g, less lone directions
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
    expected_meats = np.empty((count, p, p))

    def reduce_bias(part: slice) -> None:
        of_regressors = clusters.products[part, :, :p]
        sides = np.concatenate([of_regressors, clusters.scores[part]], axis=2)
        adjusted = clusters.adjust(part, sides, power=-0.5)
        levers[part] = adjusted.sides[:, :, :p]
        scores[part] = adjusted.sides[:, :p, p:]
        expected_meats[part] = of_regressors[:, :p] - adjusted.lone

    clusters.in_slices(reduce_bias)
    return Covariance(
        clusters.outer_products(scores),
        # Only `glance` shows this, as `df_test`. No test uses it, so it does not give the model F's p-value.
        df=clusters.n_clusters - 1,
        n_clusters=clusters.n_clusters,
        reduced_bias=ReducedBias(levers, expected_meats),
    )
