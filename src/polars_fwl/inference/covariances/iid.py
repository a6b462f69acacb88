"""Errors of equal variance and no correlation: the covariance is s² (X'WX)^-1, with s² = RSS / (N - K)."""

from polars_fwl.estimation.fitted import FittedModel
from polars_fwl.estimation.problem import Key
from polars_fwl.inference.covariance import Covariance
from polars_fwl.inference.scores import Sample


def covariance(model: FittedModel, sample: Sample, keys: list[Key]) -> Covariance:
    return Covariance(meat=None, df=model.df_resid)
