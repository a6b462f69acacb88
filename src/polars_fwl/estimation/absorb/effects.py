"""Absorbed coefficients as people read them: in raw units, and under a stated normalisation.

The projection holds each term's fit of every column. The effects of the model are the fit of y - Xb, and
so that combination of those fits. Only sums of effects are identified: within a connected component, a
constant can move from one term to another. The largest term takes it all.
"""

import math
from typing import NamedTuple

import numpy as np
from numpy.polynomial.chebyshev import cheb2poly

from polars_fwl.estimation.absorb.basis import TermShape
from polars_fwl.estimation.absorb.projection import Components, Projection
from polars_fwl.estimation.level_coefficients import LevelCoefficients
from polars_fwl.kernels.jit import Floats, Ints
from polars_fwl.runtime.blocks import Block


def _coefficients(fitted: LevelCoefficients) -> Floats:
    """Each target's fit, on `[1, slopes - anchors]`: (levels, targets, p)."""
    coefficients = -fitted.minus_coefficients
    coefficients[:, :, 0] += fitted.target_anchors
    return coefficients


class TimeScale(NamedTuple):
    """A time was read as `reported time * ticks - origin`."""

    origin: Floats | float  # One for each level of its term, or for all.
    ticks: float


def normalised(projection: Projection, residual: Floats) -> list[Floats]:
    """Each term's coefficients, (levels, p), on `[1, slopes - anchors]`.

    `residual`, (groups, columns), combines the columns into the outcome less its regressors' part.
    The largest term takes the constant: each other term's effects average zero over the rows of each
    component that the two form.
    """
    shapes = projection.shapes
    combined = [
        np.einsum("lkp,lk->lp", _coefficients(fitted), shape.key.spread(residual))
        for shape, fitted in zip(shapes, projection.coefficients, strict=True)
    ]
    largest, *others = combined
    for shape, coefficients, components in zip(shapes[1:], others, projection.components, strict=True):
        _move_constants(shape, coefficients, components, largest)
    return combined


def values_at(shape: TermShape, coefficients: Floats, block: Block) -> Floats:
    """A term's value in each row, for coefficients on `[1, slopes - anchors]`."""
    levels = block.all_codes(shape.key.position)
    values = coefficients[levels, 0]
    if shape.p > 1:
        slopes = shape.basis.columns(block).to_numpy().T - shape.anchors[levels]
        values += np.einsum("ia,ia->i", slopes, coefficients[levels, 1:])
    return np.asarray(values)


def only_bases(shape: TermShape, coefficients: Floats, bases: list[int]) -> Floats:
    """The coefficients with zero for the constant, and for the slopes of any other base."""
    degrees = shape.basis.term.degrees
    is_wanted = [False] + [base in bases for base, degree in degrees.items() for _ in range(degree)]
    return np.where(is_wanted, coefficients, 0.0)


def _move_constants(shape: TermShape, coefficients: Floats, components: Components, largest: Floats) -> None:
    """Take a term's mean in each component out of its coefficients, and add it to the largest term's."""
    labels = components.of_levels if len(components.of_levels) else np.zeros(len(coefficients), np.int64)
    level_means = coefficients[:, 0]
    if shape.solution:
        level_means = np.einsum("lp,lp->l", coefficients, shape.solution.mean_design())
    means = _means(np.nan_to_num(level_means), shape.weight, labels)
    coefficients[:, 0] -= means[labels]
    largest[:, 0] += means[components.of_largest] if len(components.of_largest) else means[0]


def _means(values: Floats, weight: Floats, labels: Ints) -> Floats:
    total = np.bincount(labels, weight)
    return np.asarray(np.bincount(labels, values * weight) / np.where(total > 0, total, 1.0))


def in_raw_powers(shape: TermShape, coefficients: Floats, times: dict[int, TimeScale]) -> Floats:
    """Turn coefficients on `[1, Chebyshev polynomials - anchors]` into ones on powers of the raw bases.

    `times` are the bases that are not waves.
    """
    raw = np.zeros_like(coefficients)
    raw[:, 0] = coefficients[:, 0] - np.einsum("lp,lp->l", coefficients[:, 1:], shape.anchors)
    kept = shape.kept()
    first = 1
    for base, degree in shape.basis.term.degrees.items():
        slopes = slice(first, first + degree)
        centre, half_width = shape.basis.spans[base].T if degree > 1 else (0.0, 1.0)
        origin, ticks = times.get(base, TimeScale(0.0, 1.0))
        by_power = _expand(coefficients[:, slopes], (centre + origin) / ticks, half_width / ticks)
        raw[:, 0] += by_power[:, 0]
        raw[:, slopes] = by_power[:, 1:]
        if base in times:  # With too few times, every power's coefficient is arbitrary.
            kept = kept & kept[:, slopes].all(axis=1, keepdims=True)
        first += degree
    return np.where(kept, raw, np.nan)


def _expand(coefficients: Floats, centre: Floats | float, half_width: Floats | float) -> Floats:
    """From coefficients on T_1(u), ..., T_d(u) to those on 1, t, ..., t^d. `basis` defines u."""
    levels, degree = coefficients.shape
    by_power = np.zeros((levels, 1 + degree))
    for order in range(1, degree + 1):
        in_powers_of_u = cheb2poly([0] * order + [1])
        for n, factor in enumerate(in_powers_of_u):
            scaled = coefficients[:, order - 1] * factor / half_width**n
            for power in range(n + 1):  # The binomial theorem, for (t - centre)^n.
                by_power[:, power] += scaled * (math.comb(n, power) * (-centre) ** (n - power))
    return by_power


def seasons_only(projection: Projection, seasons: list[int], n_groups: int) -> Projection:
    """The terms whose keys are at the positions `seasons`, each summing to zero over its levels."""
    chosen = [term for term, shape in enumerate(projection.shapes) if shape.key.position in seasons]

    def centred(by_term: list[LevelCoefficients]) -> list[LevelCoefficients]:
        return [_centred(projection.shapes[term], by_term[term], n_groups) for term in chosen]

    return Projection(
        shapes=[projection.shapes[term] for term in chosen],
        coefficients=centred(projection.coefficients),
        null_combination=centred(projection.null_combination),
        weight_ratio=projection.weight_ratio,
    )


def _centred(shape: TermShape, fitted: LevelCoefficients, n_groups: int) -> LevelCoefficients:
    """A season's constants, less their plain mean over the levels that each group has."""
    is_seen = shape.weight > 0
    n_seen = np.maximum(shape.key.per_group(is_seen, n_groups), 1)
    centred = LevelCoefficients.zeros(shape.anchors, fitted.n_targets)
    for target, constants in enumerate(_coefficients(fitted)[:, :, 0].T):
        means = shape.key.per_group(np.where(is_seen, constants, 0.0), n_groups) / n_seen
        centred.target_anchors[:, target] = constants - shape.key.spread(means)
    return centred
