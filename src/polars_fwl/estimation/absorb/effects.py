"""Absorbed coefficients as people read them: in raw units, and under a stated normalisation.

The projection holds each term's fit of every column. The effects of the model are the fit of y - Xb, and
so that combination of those fits. Only sums of effects are identified: within a connected component, a
constant can move from one term to another. The largest term takes it all.
"""

import math

import numpy as np
from numpy.polynomial.chebyshev import cheb2poly

from polars_fwl.estimation.absorb.basis import TermShape
from polars_fwl.estimation.absorb.projection import Projection
from polars_fwl.estimation.level_coefficients import LevelCoefficients
from polars_fwl.kernels.jit import Floats, Ints


def _coefficients(layer: LevelCoefficients) -> Floats:
    """What a layer subtracts, on `[1, slopes - anchors]`: (levels, targets, p)."""
    coefficients = -layer.minus_coefficients
    coefficients[:, :, 0] += layer.anchors[:, layer.q :]
    return coefficients


def effects(projection: Projection, residual: Floats, origins: list[float], times: set[int]) -> list[Floats]:
    """Each term's coefficients, (levels, p), on the constant and on powers of its bases.

    `residual`, (groups, columns), combines the columns into the outcome less its regressors'
    part. `origins` were subtracted from the bases, and `times` are the bases that are not waves.
    The largest term takes the constant: each other term's effects average zero over the rows of
    each component that the two form.
    """
    shapes = projection.shapes
    combined = [
        np.einsum("lkp,lk->lp", _coefficients(layer), shape.key.spread(residual))
        for shape, layer in zip(shapes, projection.coefficients, strict=True)
    ]
    for shape, coefficients, (labels, partners) in zip(
        shapes[1:], combined[1:], projection.components, strict=True
    ):
        labels = labels if len(labels) else np.zeros(len(coefficients), np.int64)
        level_means = np.einsum("lp,lp->l", coefficients, _mean_basis(shape))
        means = _means(np.nan_to_num(level_means), shape.weight, labels)
        coefficients[:, 0] -= means[labels]
        combined[0][:, 0] += means[partners] if len(partners) else means[0]
    return [
        _in_raw_powers(shape, coefficients, origins, times)
        for shape, coefficients in zip(shapes, combined, strict=True)
    ]


def _mean_basis(shape: TermShape) -> Floats:
    """The mean of `[1, slopes - anchors]` over each level's rows."""
    means = np.ones((shape.key.size, shape.p))
    if shape.solution:
        # A slope's relation averages zero, and holds only the slope itself and earlier ones.
        for a in range(1, shape.p):
            means[:, a] = -np.einsum("lb,lb->l", shape.solution.inverse_factor[:, a, :a], means[:, :a])
    return means


def _means(values: Floats, weight: Floats, labels: Ints) -> Floats:
    total = np.bincount(labels, weight)
    return np.asarray(np.bincount(labels, values * weight) / np.where(total > 0, total, 1.0))


def _in_raw_powers(shape: TermShape, coefficients: Floats, origins: list[float], times: set[int]) -> Floats:
    raw, kept = np.zeros_like(coefficients), shape.kept()
    raw[:, 0] = coefficients[:, 0] - np.einsum("lp,lp->l", coefficients[:, 1:], shape.anchors)
    first = 1
    for base, degree in shape.basis.term.degrees.items():
        centre, half = shape.basis.spans[base].T if degree > 1 else (0.0, 1.0)
        for order in range(1, degree + 1):
            for power, factor in enumerate(cheb2poly(np.eye(order + 1)[order])):
                scaled = coefficients[:, first + order - 1] * factor / half**power
                for r in range(power + 1):
                    shifted = math.comb(power, r) * (-centre - origins[base]) ** (power - r)
                    raw[:, first + r - 1 if r else 0] += scaled * shifted
        if base in times:  # With too few times, every power's coefficient is arbitrary.
            kept = kept & kept[:, first : first + degree].all(axis=1, keepdims=True)
        first += degree
    return np.where(kept, raw, np.nan)


def seasons_only(projection: Projection, seasons: list[int], n_groups: int) -> Projection:
    """The terms whose keys are at the positions `seasons`, each summing to zero over its levels."""
    chosen = [i for i, shape in enumerate(projection.shapes) if shape.key.position in seasons]

    def centred(shape: TermShape, layer: LevelCoefficients) -> LevelCoefficients:
        values, seen = _coefficients(layer)[:, :, 0], shape.weight > 0
        counts = np.maximum(shape.key.per_group(seen, n_groups), 1)
        result = LevelCoefficients.zeros(shape.anchors, values.shape[1])
        for target, column in enumerate(values.T):
            means = shape.key.per_group(np.where(seen, column, 0.0), n_groups) / counts
            result.anchors[:, target] = column - shape.key.spread(means)
        return result

    shapes = [projection.shapes[i] for i in chosen]
    layers, probe = (
        [centred(projection.shapes[i], all_layers[i]) for i in chosen]
        for all_layers in (projection.coefficients, projection.null_combination)
    )
    return Projection(shapes, layers, probe, projection.weight_ratio)
