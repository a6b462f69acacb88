"""The stages of a fit, in order. Each reads the rows only by folding a source, and hands on plain data."""

import importlib
from dataclasses import dataclass
from typing import Any

from polars_fwl.estimation.absorb.absorption import absorb
from polars_fwl.estimation.absorb.singletons import Singletons
from polars_fwl.estimation.cross_products import Regression, Within, regress
from polars_fwl.estimation.fitted import FittedModel
from polars_fwl.estimation.problem import Key, Problem
from polars_fwl.inference.covariance import Covariance
from polars_fwl.inference.scores import Sample, least_squares_rows
from polars_fwl.runtime.fold import Source
from polars_fwl.runtime.scratch import Scratch


@dataclass(frozen=True)
class CovarianceMethod:
    """A `CovariancePlan` whose keys have codes."""

    module: str
    keys: list[Key]
    options: dict[str, Any]

    def __call__(self, model: FittedModel, sample: Sample) -> Covariance:
        method = importlib.import_module(f"polars_fwl.inference.covariances.{self.module}")
        covariance: Covariance = method.covariance(model, sample, self.keys, **self.options)
        if covariance.meat is not None:  # Where the fit is perfect, residuals are only rounding errors.
            covariance.meat[model.solution.rss.T == 0] = 0.0
        return covariance


def least_squares(
    source: Source, problem: Problem, scratch: Scratch, singletons: Singletons | None
) -> tuple[Regression, Sample]:
    """The fit, and its rows for a covariance to read. `singletons` are given if they are already known."""
    absorption = None
    if problem.terms:
        absorption = absorb(source, problem, scratch, lean=False, singletons=singletons)
        source = absorption.source
    regression = regress(source, problem, absorption, lean=False)
    within = Within(regression.absorption.projection if regression.absorption else None, problem.groups)
    rows_of = least_squares_rows(within, regression.solution.by_level)
    links = absorption.system if absorption else None
    return regression, Sample(source, rows_of, links, problem.dummies, problem.rows, scratch)
