"""Residuals as a transform: the fit, and then a row-wise apply."""

from dataclasses import dataclass
from typing import Literal

import numpy as np

from polars_fwl.errors import ConvergenceError, DataError
from polars_fwl.estimation.absorb.absorption import Absorber
from polars_fwl.estimation.absorb.effects import seasons_only
from polars_fwl.estimation.moments import Moments
from polars_fwl.estimation.problem import Problem
from polars_fwl.estimation.regression import Regression, regress
from polars_fwl.kernels.jit import Floats
from polars_fwl.runtime.blocks import Block, Source
from polars_fwl.runtime.scratch import Scratch

Output = Literal["residual", "residual and mean", "fitted"]
INFINITIES = "Some inputs are infinite. Those rows were treated as missing."
OUT_OF_RANGE = (
    "Some values are too large or too small for their squares to fit in Float64. Rescale the inputs."
)


@dataclass
class Transform:
    regression: Regression
    check: bool  # Whether some rows were not fitted on, so that the fit may not identify them.
    means: Floats | None  # To add back, (groups, targets).
    fitted: bool
    keeps_level: bool  # Whether the result moves with the target's origin.
    notices: list[str]

    def apply(self, block: Block, out: Floats, offset: int) -> int:
        """Write each target's result to `out[:, offset:]`. Returns zero if there is no NaN."""
        nans = self.regression.residuals(block, out, offset, check=self.check)
        part, problem = out[:, offset : offset + block.length], self.regression.problem
        if self.fitted:
            np.subtract(block.values[problem.n_regressors :].to_numpy(), part, out=part)
        if self.means is not None:
            groups = block.codes[problem.groups.position]
            part += self.means.T[:, groups] if len(groups) else self.means.T
        return nans


def fit_transform(
    source: Source, problem: Problem, scratch: Scratch, output: Output, only: list[int] | None = None
) -> Transform:
    """`only` gives the key positions of the seasons to subtract, if the rest of the fit is to stay."""
    keep_mean = output == "residual and mean" and not only
    detailed = keep_mean or bool(only) or problem.n_regressors > 0
    absorber = Absorber(source, problem, scratch, detailed) if problem.terms else None
    passes: list[Absorber | Moments] = [absorber] if absorber else []
    totals = absorber.totals if absorber else None
    if absorber and not problem.n_regressors:
        projection = absorber.projection
        regression = Regression(
            problem, seasons_only(projection, only, problem.groups.size) if only else projection
        )
    else:
        regression, moments, *_ = regress(source, problem, absorber, inference=False)
        passes, totals = [*passes, moments], totals or moments
    out_of_range = _withhold_failures(regression, absorber)
    return Transform(
        regression,
        check=bool(only) or any(own.has_weightless_rows for own in passes),
        means=totals.means()[:, problem.n_regressors :] if keep_mean and totals else None,
        fitted=output == "fitted",
        keeps_level=output != "residual" or bool(only),
        notices=[INFINITIES] * passes[0].has_infinity + [OUT_OF_RANGE] * out_of_range,
    )


def _withhold_failures(regression: Regression, absorber: Absorber | None) -> bool:
    """Raise if the fit failed, unless only some groups overflowed. Those give NaN, and it says so."""
    solution, projection = regression.solution, regression.projection
    out_of_range = bool((solution and solution.out_of_range.any()) or (absorber and absorber.out_of_range))
    if out_of_range and regression.problem.groups.size == 1:
        raise DataError(OUT_OF_RANGE)
    if absorber and absorber.system and projection and absorber.failed.any():
        if not out_of_range:
            raise ConvergenceError(
                "The absorbed terms are too weakly connected to be removed to full accuracy. "
                "Drop a term, lower a trend's degree, or check the weights for extreme values."
            )
        for layer, shape in zip(projection.layers, projection.shapes, strict=True):
            layer.table[shape.key.spread(absorber.failed)] = np.nan
    return out_of_range
