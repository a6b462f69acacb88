"""Variance inflation of whole terms, after Fox and Monette (1992).

With C the products of a term's columns about their means, and B their block of the bread, the generalised
VIF is det(C) det(B). For one column that is 1 / (1 - R²) of the column on all others. Taking C from what the
absorbed terms leave gives the *within* VIF.
"""

from typing import NamedTuple

import numpy as np

from polars_fwl.inference.reported import fitted_squares, takes_part
from polars_fwl.inference.statistics import ABSORBED, COLLINEAR, NOT_ESTIMATED, OK, Statistics
from polars_fwl.kernels.jit import Flags, Floats, Ints
from polars_fwl.runtime.threads import serial_blas

SUMS_TO_ONE = 1e-12  # How nearly the means of a full set of dummies do, given rounding.
CANCELS = 1e-9  # A sum that is a smaller share of its summands is zero, as they have about ten digits.


class Inflation(NamedTuple):
    """Arrays are (groups, terms)."""

    df: Floats
    vif: Floats
    vif_within: Floats
    status: Ints


def term_inflation(statistics: Statistics, terms: Ints, is_factor: list[bool]) -> Inflation:
    """`terms` gives each column's term, and -1 for the constant."""
    model = statistics.model
    shape = (model.groups.size, len(is_factor))
    result = Inflation(
        np.zeros(shape), np.full(shape, np.nan), np.full(shape, np.nan), np.full(shape, NOT_ESTIMATED)
    )
    products = [(statistics.centred_products(model.totals), result.vif)]
    if model.projection:
        products.append((statistics.centred_products(model.within_moments), result.vif_within))
    is_dependent = _dependent_terms(statistics, terms)

    for term in range(len(is_factor)):
        columns = np.flatnonzero(terms == term)
        if not len(columns):
            continue
        statuses = statistics.column_status[:, columns]
        dimensions = (statuses != NOT_ESTIMATED).sum(axis=1)
        if is_factor[term]:  # Dummies that sum to one, for lack of a reference level, have one fewer.
            dimensions -= abs(model.totals.means()[:, columns - 1].sum(axis=1) - 1) < SUMS_TO_ONE
        root, kept = _with_reference(statistics.root[:, columns], model.solution.kept[:, columns], dimensions)
        rank = kept.sum(axis=1)

        status = np.where(is_dependent[:, term] | (rank < np.maximum(dimensions, 1)), COLLINEAR, OK)
        status[(statuses == ABSORBED).any(axis=1) & (rank == 0)] = ABSORBED
        status[(statuses == NOT_ESTIMATED).all(axis=1)] = NOT_ESTIMATED
        result.status[:, term] = status
        result.df[:, term] = np.where(statistics.has_fit, np.maximum(rank, 1), np.nan)

        log_bread = _log_determinant(np.einsum("gap,gbp->gab", root, root), kept)
        for centred, out in products:
            vif = np.exp(log_bread + _log_determinant(centred[:, columns - 1][:, :, columns - 1], kept))
            out[:, term] = np.where((status == OK) & (vif > 0), vif, np.nan)
    return result


def _with_reference(root: Floats, kept: Flags, dimensions: Ints) -> tuple[Floats, Flags]:
    """Where a factor has more columns than dimensions, measure the others from the first. In place."""
    groups = np.flatnonzero(kept.sum(axis=1) > dimensions)
    reference = kept[groups].argmax(axis=1)
    root[groups] -= root[groups, reference][:, None]
    kept[groups, reference] = False
    return root, kept


def _log_determinant(matrices: Floats, kept: Flags) -> Floats:
    """Of the kept rows and columns."""
    matrices = np.where(kept[:, :, None] & kept[:, None, :], np.nan_to_num(matrices), np.eye(kept.shape[1]))
    if kept.shape[1] == 1:
        return np.asarray(np.log(matrices[:, 0, 0]))
    with serial_blas():
        return np.asarray(np.linalg.slogdet(matrices)[1])


def _dependent_terms(statistics: Statistics, terms: Ints) -> Flags:
    """(groups, terms): those that take part in an exact dependency with another term."""
    model = statistics.model
    dependent = np.zeros((model.groups.size, terms.max() + 1), bool)
    groups, dropped = np.nonzero(statistics.column_status[:, 1:] == COLLINEAR)
    if not len(groups):
        return dependent
    # A dropped column's row of the inverse factor is the combination of columns that vanishes.
    dependencies = model.solution.inverse_factor[groups, 1 + dropped, 1:]
    squares = fitted_squares(model)[groups]
    noise = model.solution.squared_noise[groups, 1 + dropped]
    is_partner = takes_part(dependencies, squares, noise)
    if statistics.shifts is not None:
        is_partner = _as_given(statistics.shifts, groups, dependencies * is_partner)
    dependency, partner = np.nonzero(is_partner)
    groups = groups[dependency]
    dropped_terms = terms[1 + dropped[dependency]]
    partner_terms = terms[1 + partner]
    # A factor's dummies depend on each other where the reference level is absent. That is no fault.
    across = partner_terms != dropped_terms
    dependent[groups[across], partner_terms[across]] = True
    dependent[groups[across], dropped_terms[across]] = True
    return dependent


def _as_given(shifts: Floats, groups: Ints, dependencies: Floats) -> Flags:
    """Which of the given columns take part in dependencies among the fitted ones."""
    takes = np.zeros(dependencies.shape, bool)
    for column in range(dependencies.shape[1]):
        summands = shifts[groups, 1 + column, 1:] * dependencies
        takes[:, column] = abs(summands.sum(axis=1)) > CANCELS * abs(summands).sum(axis=1)
    return takes
