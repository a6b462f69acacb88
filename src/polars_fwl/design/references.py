"""Let the reference level go where the data, and not the model's terms, make a factor's columns collinear.

In `C(year):treated | unit + year`, the columns add up to `treated`, which the units absorb. Elimination
drops the last column of a dependent set, and would so compare each year with the last one.

For each column j that was dropped, the solver gives a dependency r_j, with r_j[j] = 1, such that X r_j = 0.
The sum of a set S of a term's columns is in the span of what precedes the term exactly when, within the
term, the indicator of S equals the sum of r_j over the dropped j in S.
"""

import numpy as np

from polars_fwl.design.matrix import Design, DummySet
from polars_fwl.kernels.jit import Flags, Floats, Ints

# Within a term, a dependency has whole numbers. Rounding leaves far less than this, and chance far more.
_DEPENDENCY_TOLERANCE = 1e-6


def with_references_gone(design: Design, kept: Flags, dependencies: Floats) -> Design | None:
    """The design to fit instead, or None if this one stands. It may gain `rebased` coefficients.

    `kept` is (groups, columns), and `dependencies` is (groups, columns, columns). Where some groups can
    estimate the reference's column, it stays but goes last, so that it is the one that the others drop.
    """
    if not design.dummy_sets:
        return None
    removed = np.zeros(len(design.names), bool)
    lateness = np.zeros(len(design.names), int)
    for dummies in design.dummy_sets:
        columns = dummies.columns
        if kept[:, columns].all():
            continue
        is_collinear = _sums_are_dependent(columns, kept, dependencies)
        design.mark_rebased(is_collinear & dummies.groups_without_reference, columns.ravel())
        if not dummies.has_reference:
            continue
        if is_collinear.any() and not _is_estimated(dummies, kept)[~is_collinear].any():
            removed[columns[:, 0]] = True
        elif is_collinear.any() or _sums_are_dependent(columns.reshape(1, -1), kept, dependencies).any():
            lateness[columns[:, 0]] += 1
    if not (removed.any() or lateness.any()):
        return None
    order = np.lexsort((lateness, np.array(design.terms)))
    return design.with_columns(order[~removed[order]].tolist())


def _is_estimated(dummies: DummySet, kept: Flags) -> Flags:
    """For each group, whether the reference level has a coefficient."""
    return np.asarray(kept[:, dummies.columns[:, 0]].any(axis=1))


def _sums_are_dependent(sets: Ints, kept: Flags, dependencies: Floats) -> Flags:
    """For each group, whether each row of `sets` names columns whose sum is dependent.

    A term that is dropped whole does not count: no reference would give it a coefficient.
    """
    columns = sets.ravel()
    n_sets, size = sets.shape
    is_dropped = ~kept[:, columns]
    each_set_lost_one = np.all(np.any(is_dropped.reshape(-1, n_sets, size), axis=2), axis=1)
    groups = np.flatnonzero(each_set_lost_one & ~is_dropped.all(axis=1))
    within_term = np.where(is_dropped[groups, :, None], dependencies[np.ix_(groups, columns, columns)], 0.0)
    sums = within_term.reshape(len(groups), n_sets, size, len(columns)).sum(axis=2)
    indicators = np.repeat(np.eye(n_sets), size, axis=1)
    is_dependent = np.zeros(len(kept), bool)
    is_dependent[groups] = (abs(sums - indicators) < _DEPENDENCY_TOLERANCE).all(axis=(1, 2))
    return is_dependent
