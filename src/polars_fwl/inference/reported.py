"""From the coefficients of the columns that were fitted to those of the columns that the user gave.

The fitted columns are Z = X B, for the given ones X and a unit upper triangular B: they were measured from
other origins, or are powers of a shifted time (see `design.powers`). So Z c = X b, with b = B c.

A column that was dropped has c_j = 0, but B may give it a part of b. Its row r_j of the inverse factor has
Z r_j = 0, so adding multiples of those rows to c changes no fitted value. One choice, c' = N c, makes B c'
zero in every dropped column, and gives the estimates of the model without them.
"""

from typing import NamedTuple

import numpy as np

from polars_fwl.estimation.anchors import coarse
from polars_fwl.estimation.fitted import FittedModel
from polars_fwl.kernels.jit import Floats, Ints
from polars_fwl.runtime.threads import serial_blas

NO_PART = 1e-14  # A column with a smaller share of the squares in a dependency takes no part in it.
NO_CONSTANT = 1e-13  # A dependency's constant is rounding if it is a smaller share of the other summands.


class Restatement(NamedTuple):
    """Matrices, (groups, p, p), that multiply the fitted coefficients."""

    equivalent: Floats | None  # N, or None if it is the identity.
    reported: Floats  # B N


@np.errstate(all="ignore")
def restatement(model: FittedModel, origins: Floats, shifts: Floats | None) -> Restatement | None:
    """None if the columns were fitted as given.

    Args:
        origins: What was subtracted from each regressor, (groups or 1, p - 1).
        shifts: The B of the trends alone, if any is shifted.
    """
    if shifts is None and not origins.any():
        return None
    p = model.solution.p
    matrix = np.tile(np.eye(p), (model.groups.size, 1, 1)) if shifts is None else shifts.copy()
    matrix[:, 0, 1:] -= origins
    dropped = ~model.solution.kept
    dropped[:, 0] = False  # A model without the constant has no origins.
    groups = np.flatnonzero(dropped.any(axis=1))
    if shifts is None or not len(groups):
        return Restatement(None, matrix)

    dropped = dropped[groups]
    dependencies = np.zeros((len(groups), p, p))  # Column j holds r_j, if it was dropped.
    places, columns = np.nonzero(dropped)
    dependencies[places, :, columns] = _dependencies(model, groups[places], columns)
    equivalent = np.tile(np.eye(p), (model.groups.size, 1, 1))
    with serial_blas():
        parts = matrix[groups] * dropped[:, :, None]
        triangles = np.triu(parts @ dependencies, 1) + np.eye(p)
        equivalent[groups] -= dependencies @ np.linalg.solve(triangles, parts)
        matrix[groups] = np.where(dropped[:, :, None], 0.0, matrix[groups] @ equivalent[groups])
    return Restatement(equivalent, matrix)


def _dependencies(model: FittedModel, groups: Ints, columns: Ints) -> Floats:
    """The rows r_j of some dropped columns, without the rounding errors that B would magnify."""
    dependencies = np.nan_to_num(model.solution.inverse_factor[groups, columns])
    squares = fitted_squares(model)[groups]
    squared_noise = model.solution.squared_noise[groups, columns]
    dependencies[:, 1:] *= takes_part(dependencies[:, 1:], squares, squared_noise)
    dependencies[np.arange(len(columns)), columns] = 1.0
    if model.has_intercept:  # A dependency vanishes at the means, and that gives its constant.
        means = model.within_moments.means()[groups, model.regressors]
        spreads = np.sqrt(squares / model.weight[groups, None])
        constants = -(dependencies[:, 1:] * means).sum(axis=1)
        summands = (abs(dependencies[:, 1:]) * (abs(means) + spreads)).sum(axis=1)
        dependencies[:, 0] = np.where(abs(constants) > NO_CONSTANT * summands, constants, 0.0)
    return dependencies


def fitted_squares(model: FittedModel) -> Floats:
    """Of what the absorbed terms and the constant leave of each regressor, (groups, p - 1)."""
    within = model.within_moments
    squares = within.centred_squares()
    if not model.has_intercept:
        squares += within.weight[:, None] * within.means() ** 2
    return squares[:, model.regressors]


def takes_part(dependencies: Floats, squares: Floats, squared_noise: Floats) -> np.ndarray:
    """Which regressors some dependencies need, (dependencies, p - 1)."""
    parts = dependencies**2 * squares
    noise = NO_PART * parts.max(axis=1) + coarse(squared_noise)  # As a saved fit has it.
    return np.asarray(parts > noise[:, None])


def product(left: Floats, right: Floats) -> Floats:
    with np.errstate(all="ignore"), serial_blas():
        return np.asarray(left @ right)
