"""Measure a fitted model from its means, so that it holds statistics and no row's values.

While rows are summed, a level's anchors are often the values of its first row. Moving the anchors by d
changes only the constant of each linear function:

    c + b'(x - anchors)  =  (c + b'd) + b'(x - anchors - d)

A mean that lies far from zero is rounded when it becomes an anchor. So d is taken from the rounded mean,
and the constant keeps the rest. Slopes, pivots and the orthonormal regressors stay as they are.
"""

from dataclasses import replace

import numpy as np

from polars_fwl.estimation.absorb.basis import TermShape
from polars_fwl.estimation.absorb.projection import Projection
from polars_fwl.estimation.fitted import FittedModel
from polars_fwl.estimation.least_squares import Solution
from polars_fwl.estimation.level_coefficients import LevelCoefficients
from polars_fwl.kernels.jit import Floats
from polars_fwl.runtime.threads import in_slices


@np.errstate(all="ignore")
def anchored_at_means(model: FittedModel) -> FittedModel:
    """The same fit up to rounding. Its moments are left to `Moments.centred`, since no row needs them."""
    if model.has_final_anchors:
        return model
    return replace(
        model,
        projection=_moved_projection(model.projection) if model.projection else None,
        solution=_moved_solution(model.solution, model.has_intercept),
        has_final_anchors=True,
    )


def coarse(squared_noise: Floats) -> Floats:
    """Rounded up to a power of two. Noise is bounded by the anchors' sizes, so its digits would tell them."""
    fractions, exponents = np.frexp(squared_noise)
    return np.asarray(np.ldexp(np.ceil(2 * fractions) / 2, exponents))


def _moved_solution(solution: Solution, has_intercept: bool) -> Solution:
    solution = replace(solution, squared_noise=coarse(solution.squared_noise))
    if not has_intercept:  # Its anchors are zero.
        return solution
    before = solution.by_level
    after = _moved(before, before.regressor_anchors + solution.mean_design()[:, 1:])
    shifts = after.anchors - before.anchors  # NaN in a level that was not fitted.
    inverse_factor, multiples = solution.inverse_factor.copy(), solution.multiples.copy()
    of_constant = np.einsum("lab,lb->la", inverse_factor[:, 1:, 1:], shifts[:, : before.q])
    inverse_factor[:, 1:, 0] = np.nan_to_num(inverse_factor[:, 1:, 0] + of_constant)
    multiples[:, :, 0] = np.nan_to_num(multiples[:, :, 0] - shifts[:, before.q :])
    return replace(solution, by_level=after, inverse_factor=inverse_factor, multiples=multiples)


def _moved_projection(projection: Projection) -> Projection:
    shapes = [_moved_shape(shape) for shape in projection.shapes]

    def moved(by_term: list[LevelCoefficients]) -> list[LevelCoefficients]:
        return [_moved(fitted, shape.anchors) for fitted, shape in zip(by_term, shapes, strict=False)]

    return replace(
        projection,
        shapes=shapes,
        coefficients=moved(projection.coefficients),
        null_combination=moved(projection.null_combination),
    )


def _moved_shape(shape: TermShape) -> TermShape:
    if shape.solution is None:
        return shape
    return replace(shape, solution=_moved_solution(shape.solution, has_intercept=True), squares=None)


def _moved(fitted: LevelCoefficients, anchors: Floats) -> LevelCoefficients:
    """The same functions about other `anchors` of the regressors. A target's anchor is its value there."""
    moved = LevelCoefficients.zeros(anchors, fitted.n_targets)

    @np.errstate(all="ignore")
    def move(levels: slice) -> None:
        before = LevelCoefficients(fitted.table[levels], fitted.q)
        after = LevelCoefficients(moved.table[levels], fitted.q)
        after.minus_coefficients[:] = before.minus_coefficients
        shifts = after.regressor_anchors - before.regressor_anchors
        for target in range(fitted.n_targets):  # NumPy is slow along short rows, so go by column.
            minus, anchor = after.minus_coefficients[:, target], before.target_anchors[:, target]
            if fitted.q:
                minus[:, 0] += np.einsum("lq,lq->l", minus[:, 1:], shifts)
            value = anchor - minus[:, 0]
            minus[:, 0] += value - anchor
            after.target_anchors[:, target] = value

    in_slices(move, len(anchors))
    return moved
