"""Functions of the coefficients, by the delta method.

Near the estimates, a function f is its tangent: f(b) = g'b + c, for the gradient g. So its variance is
g'Vg, and the hypothesis f(b) = 0 is the linear one g'b = -c. If f is linear, both are exact.
"""

from dataclasses import dataclass

import numpy as np

from polars_fwl.inference.statistics import VARIANCE_NOISE, Statistics
from polars_fwl.kernels.jit import Floats
from polars_fwl.runtime.threads import serial_blas

type Values = float | Floats  # One for all fits, or (groups, outcomes).


@dataclass(frozen=True)
class Tangent:
    """A function's value and tangent at the estimates. Arithmetic follows the rules of derivatives."""

    value: Values
    gradient: dict[int, Values]  # By column, for those that the function names.
    offset: Values  # Kept apart from the value, so that it is exact for a linear function.

    @classmethod
    def of_number(cls, number: float) -> Tangent:
        return cls(np.float64(number), {}, np.float64(number))

    @classmethod
    def of_coefficient(cls, column: int, estimates: Values) -> Tangent:
        return cls(estimates, {column: 1.0}, 0.0)

    def __add__(self, other: Tangent) -> Tangent:
        gradient = dict(self.gradient)
        for column, slope in other.gradient.items():
            gradient[column] = gradient.get(column, 0.0) + slope
        return Tangent(self.value + other.value, gradient, self.offset + other.offset)

    def __neg__(self) -> Tangent:
        return self._scaled(-1.0)

    def __sub__(self, other: Tangent) -> Tangent:
        return self + -other

    def __mul__(self, other: Tangent) -> Tangent:
        if not other.gradient:
            return self._scaled(other.value)
        if not self.gradient:
            return other._scaled(self.value)
        product = self.value * other.value
        both = self._scaled(other.value) + other._scaled(self.value)
        return Tangent(product, both.gradient, both.offset - product)

    def __truediv__(self, other: Tangent) -> Tangent:
        if not other.gradient:
            return self._scaled(1 / other.value)
        ratio = self.value / other.value
        change = (self - other._scaled(ratio))._scaled(1 / other.value)
        return Tangent(ratio, change.gradient, change.offset + ratio)

    def _scaled(self, factor: Values) -> Tangent:
        gradient = {column: factor * slope for column, slope in self.gradient.items()}
        return Tangent(factor * self.value, gradient, factor * self.offset)


def stacked_gradients(functions: list[Tangent], n_groups: int, n_columns: int) -> Floats:
    """(groups, outcomes, functions, columns). If all are linear, one outcome stands for all."""
    shapes = {np.shape(slope) for function in functions for slope in function.gradient.values()}
    gradients = np.zeros((*np.broadcast_shapes((n_groups, 1), *shapes), len(functions), n_columns))
    for row, function in enumerate(functions):
        for column, slope in function.gradient.items():
            gradients[:, :, row, column] = slope
    return gradients


def contrast_directions(statistics: Statistics, gradients: Floats) -> Floats:
    """The gradients with respect to the loadings."""
    with serial_blas():
        return np.asarray(gradients @ statistics.root[:, None])


def contrast_errors(statistics: Statistics, directions: Floats) -> Floats:
    """The standard errors, (groups, outcomes, functions). NaN where scores cancel, as for a term."""
    with serial_blas():
        iid_variances = statistics.variance[:, :, None] * (directions**2).sum(axis=3)
        if statistics.covariance.meat is None:
            return np.asarray(np.sqrt(iid_variances))
        variances = (directions @ statistics.meat() * directions).sum(axis=3)
    return np.where(variances < VARIANCE_NOISE * iid_variances, np.nan, np.sqrt(variances))
