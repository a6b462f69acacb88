"""Variance inflation of whole terms, after Fox and Monette (1992)."""

import numpy as np

from polars_fwl.inference.statistics import ABSORBED, COLLINEAR, NOT_ESTIMATED, OK, Statistics
from polars_fwl.kernels.jit import Flags, Floats, Ints
from polars_fwl.runtime.threads import serial_blas


def term_inflation(
    statistics: Statistics, terms: Ints, n_terms: int, factors: set[int]
) -> dict[str, np.ndarray]:
    """Arrays (groups, terms). `terms` gives each column's term, and -1 for the constant.

    The generalised VIF is the determinant of the term's own centred products times that of its
    block of the bread. A factor with no reference level is first given one.
    """
    estimate, root = statistics.estimate, statistics.root
    total, within = estimate.totals.centred_products(), estimate.within.centred_products()
    dependent = _dependent_terms(statistics, terms)
    results = []
    for term in range(n_terms):
        own = np.flatnonzero(terms == term)
        if not len(own):
            results.append([np.full(len(root), value) for value in (0.0, np.nan, np.nan, NOT_ESTIMATED)])
            continue
        statuses, kept, block = statistics.column_status[:, own], estimate.solution.kept[:, own], root[:, own]
        # Dummies that sum to one, for lack of a reference level, have one dimension fewer.
        means = estimate.totals.means()[:, own - 1] * (term in factors)
        dimensions = (statuses != NOT_ESTIMATED).sum(axis=1) - (abs(means.sum(axis=1) - 1) < 1e-12)
        groups = np.flatnonzero(kept.sum(axis=1) > dimensions)
        reference = kept[groups].argmax(axis=1)
        block[groups] -= block[groups, reference][:, None]
        kept[groups, reference] = False
        status = np.where(dependent[:, term] | (kept.sum(axis=1) < np.maximum(dimensions, 1)), COLLINEAR, OK)
        status[(statuses == ABSORBED).any(axis=1) & ~kept.any(axis=1)] = ABSORBED
        status[(statuses == NOT_ESTIMATED).all(axis=1)] = NOT_ESTIMATED
        bread = _log_determinant(np.einsum("gap,gbp->gab", block, block), kept)
        vifs = [
            np.exp(bread + _log_determinant(own_products[:, own - 1][:, :, own - 1], kept))
            for own_products in (total, within)
        ]
        df = np.where(statistics.has_fit, np.maximum(kept.sum(axis=1), 1), np.nan)
        results.append([df, *(np.where((status == OK) & (vif > 0), vif, np.nan) for vif in vifs), status])
    df, vif, vif_within, status = np.array(results, np.float64).reshape(-1, 4, len(root)).transpose(1, 2, 0)
    if not estimate.regression.projection:
        vif_within = np.full(vif.shape, np.nan)
    return {
        "df": df,
        "vif": vif,
        "vif_within": vif_within,
        "vif_scaled": vif ** (0.5 / df),
        "status": status.astype(np.int64),
    }


def _log_determinant(matrices: Floats, kept: Flags) -> Floats:
    matrices = np.where(kept[:, :, None] & kept[:, None, :], np.nan_to_num(matrices), np.eye(kept.shape[1]))
    if kept.shape[1] == 1:
        return np.asarray(np.log(matrices[:, 0, 0]))
    with serial_blas():
        return np.asarray(np.linalg.slogdet(matrices)[1])


def _dependent_terms(statistics: Statistics, terms: Ints) -> Flags:
    """(groups, terms): those that take part in an exact dependency with another term."""
    solution, within = statistics.estimate.solution, statistics.estimate.within
    dependent = np.zeros((len(solution.kept), terms.max() + 1), bool)
    groups, dropped = np.nonzero(statistics.column_status[:, 1:] == COLLINEAR)
    if len(groups):
        has_constant = statistics.estimate.regression.problem.intercept
        squares = (within.centred_squares() if has_constant else within.about(0.0).squares())[
            groups, : statistics.q
        ]
        parts = solution.relations[groups, 1 + dropped, 1:] ** 2 * squares
        floor = 1e-14 * parts.max(axis=1) + solution.noise[groups, 1 + dropped]
        relation, column = np.nonzero(parts > floor[:, None])
        # A factor's dummies depend on each other where the reference level is absent. That is no fault.
        across = terms[1 + column] != terms[1 + dropped[relation]]
        dependent[groups[relation[across]], terms[1 + column[across]]] = True
        dependent[groups[relation[across]], terms[1 + dropped[relation[across]]]] = True
    return dependent
