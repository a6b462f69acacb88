"""Residuals and fitted values as a transform: the fit, and then a row-wise apply."""

from dataclasses import dataclass, replace
from typing import Literal

import numpy as np

from polars_fwl.errors import ConvergenceError, DataError
from polars_fwl.estimation.absorb.absorption import Absorption, absorb, leaves_rows_unfitted
from polars_fwl.estimation.absorb.effects import seasons_only
from polars_fwl.estimation.cross_products import regress
from polars_fwl.estimation.fitted import Predictor
from polars_fwl.estimation.problem import Problem
from polars_fwl.kernels.jit import Floats
from polars_fwl.runtime.blocks import Block
from polars_fwl.runtime.fold import Source
from polars_fwl.runtime.scratch import Scratch

type Output = Literal["residual", "residual and mean", "fitted"]
INFINITIES = "Some inputs are infinite. Those rows were treated as missing."
OUT_OF_RANGE = (
    "Some values are too large or too small for their squares to fit in Float64. Rescale the inputs."
)


@dataclass(frozen=True)
class Transform:
    predictor: Predictor
    check: bool  # Whether some rows were not fitted on, so that the fit may not identify them.
    means: Floats | None  # To add back, (groups, targets).
    fitted: bool
    keeps_level: bool  # Whether the result moves with the target's origin.
    notices: list[str]

    def apply(self, block: Block, out: Floats, offset: int) -> int:
        """Write each target's result to `out[:, offset:]`. Returns zero if there is no NaN."""
        if self.fitted:
            return self.predictor.fitted(block, out, offset, check=self.check)
        n_nans = self.predictor.residuals(block, out, offset, check=self.check)
        if self.means is not None:
            groups = block.codes[self.predictor.groups.position]
            out[:, offset : offset + block.length] += self.means.T[:, groups] if len(groups) else self.means.T
        return n_nans


def fit_transform(
    source: Source, problem: Problem, scratch: Scratch, output: Output, only: list[int] | None = None
) -> Transform:
    """`only` gives the key positions of the seasons to subtract, if the rest of the fit is to stay."""
    problem = replace(problem, forecasts=output == "fitted")
    keep_mean = output == "residual and mean" and not only
    lean = not (keep_mean or only or problem.n_regressors)
    absorption = absorb(source, problem, scratch, lean=lean) if problem.terms else None
    projection = absorption.projection if absorption else None
    totals = absorption.totals if absorption else None
    check = bool(only or (absorption and absorption.has_unfitted_rows))
    has_infinity = bool(absorption and absorption.has_infinity)

    if projection and not problem.n_regressors:
        if only:
            projection = seasons_only(projection, only, problem.groups.size)
        predictor = Predictor(problem.groups, projection, None, None)
    else:
        regression = regress(source, problem, absorption, lean=True)
        absorption, moments = regression.absorption, regression.cross_products.moments
        predictor = Predictor(problem.groups, projection, regression.solution, moments.weight)
        if absorption is None:
            totals = moments
            check = leaves_rows_unfitted(moments, problem)
            has_infinity = moments.has_infinity

    notices = [INFINITIES] if has_infinity else []
    if _withhold_failures(predictor, absorption):
        notices.append(OUT_OF_RANGE)
    return Transform(
        predictor=predictor,
        check=check,
        means=totals.means()[:, problem.n_regressors :] if keep_mean and totals else None,
        fitted=output == "fitted",
        keeps_level=output != "residual" or bool(only),
        notices=notices,
    )


def _withhold_failures(predictor: Predictor, absorption: Absorption | None) -> bool:
    """Raise if the fit failed, unless only some groups overflowed. Those give NaN, and it says so."""
    solution, projection = predictor.solution, predictor.projection
    out_of_range = bool(
        (solution and solution.out_of_range.any()) or (absorption and absorption.out_of_range)
    )
    if out_of_range and predictor.groups.size == 1:
        raise DataError(OUT_OF_RANGE)
    if absorption and absorption.system and projection and absorption.failed.any():
        if not out_of_range:
            raise ConvergenceError(
                "The absorbed terms are too weakly connected to be removed to full accuracy. "
                "Drop a term, lower a trend's degree, or check the weights for extreme values."
            )
        for coefficients, shape in zip(projection.coefficients, projection.shapes, strict=True):
            coefficients.table[shape.key.spread(absorption.failed)] = np.nan
    return out_of_range
