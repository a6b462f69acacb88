"""Measures of fit. Each R² is 1 - RSS / TSS, for a total sum of squares of the outcome y:

about its mean, if the model spans a constant; about zero; or of what the absorbed terms leave of y.
"""

import numpy as np

from polars_fwl.estimation.fitted import FittedModel
from polars_fwl.kernels.jit import Floats


def goodness_of_fit(model: FittedModel, origins: Floats) -> dict[str, Floats]:
    """(groups, outcomes) for each measure. `origins` were subtracted from the columns."""
    totals, rss = model.totals, model.solution.rss
    n_obs = model.n_obs[:, None]
    rank = model.rank[:, None]
    weight = totals.weight[:, None]
    df_resid = np.where(model.df_resid > 0, model.df_resid, np.nan)[:, None]
    spans_constant = model.spans_constant[:, None]

    def unexplained(total: Floats) -> Floats:
        share = rss / np.where(total > 0, total, np.nan)
        # Least squares can pass 1 only by rounding, but instruments do not minimise the RSS.
        return share if model.has_instruments else np.minimum(share, 1.0)

    means = (totals.means() + origins)[:, model.outcomes]
    centred = totals.centred_squares()[:, model.outcomes]
    uncentred = centred + weight * means**2
    overall = unexplained(np.where(spans_constant, centred, uncentred))
    within = np.full(rss.shape, np.nan)
    if model.projection:
        left = model.within_moments.centred_squares()[:, model.outcomes]
        is_real = left > model.noise_floor[:, model.outcomes] ** 2 * weight
        within = unexplained(np.where(is_real, left, 0.0))
    log_likelihood = (model.log_weights[:, None] - n_obs * (np.log(2 * np.pi * rss / n_obs) + 1)) / 2
    return {
        "r_squared": 1 - overall,
        "r_squared_adj": 1 - overall * (n_obs - spans_constant) / df_resid,
        "r_squared_uncentered": 1 - unexplained(uncentred),
        "r_squared_within": 1 - within,
        "r_squared_within_adj": 1 - within * (n_obs - model.df_absorbed[:, None]) / df_resid,
        "sigma": np.sqrt(rss / df_resid),
        "rss": rss,
        "log_likelihood": log_likelihood,
        "aic": 2 * rank - 2 * log_likelihood,
        "bic": np.log(n_obs) * rank - 2 * log_likelihood,
        "y_mean": means,
    }
