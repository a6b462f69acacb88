"""Whether Float64 can hold the products that a fit forms of a group's weight, regressors and targets.

A product that underflows does so in silence: an outcome near 1e-200 has squares of zero, and would pass for
a perfect fit. So each is judged from the sizes of its factors, and a group fails if one is out of range.
"""

from typing import NamedTuple

import numpy as np

from polars_fwl.estimation.moments import Moments
from polars_fwl.kernels.jit import Flags, Floats
from polars_fwl.kernels.ldl import LARGEST_SQUARES, SMALLEST_SQUARES
from polars_fwl.runtime.threads import in_slices

GROUPS_PER_THREAD = 5_000  # Fewer are not worth handing over.
ORDINARY = 1e40  # No product has over six factors, so sizes within this ratio of 1 need no closer look.


class Product(NamedTuple):
    """The powers of its factors. The constant counts as a regressor."""

    weight: int
    regressor: int
    target: int


# The normal equations, and the coefficients.
FOR_RESIDUALS = [Product(1, 2, 0), Product(1, 1, 1), Product(0, -1, 1)]
# The solver of several absorbed terms measures its progress in squares.
FOR_JOINT_FIT = [Product(1, 0, 2)]
# Sums of squares, mean squares, and the variances of the coefficients.
FOR_ERRORS = [*FOR_RESIDUALS, Product(1, 0, 2), Product(0, 2, 0), Product(0, -2, 2)]
# Squared scores.
FOR_ROBUST_ERRORS = [*FOR_ERRORS, Product(2, 0, 0), Product(2, 2, 2)]


def beyond_range(moments: Moments, n_regressors: int, products: list[Product]) -> Flags:
    """For each group. A column of zeros is within any range."""

    def of_groups(groups: slice) -> Flags:
        some = moments.subset(groups)
        if _is_ordinary(some):
            return np.zeros(len(some.table), bool)
        return _beyond_range(some, n_regressors, products)

    return np.concatenate(in_slices(of_groups, len(moments.table), grain=GROUPS_PER_THREAD))


def _is_ordinary(moments: Moments) -> bool:
    """A quick look that settles most fits: every number in the table is zero, or of an ordinary size."""
    sizes = abs(moments.table)
    n_tiny = np.count_nonzero(sizes < 1 / ORDINARY) - np.count_nonzero(sizes == 0)
    return bool(n_tiny == 0 and sizes.max() < ORDINARY)


@np.errstate(all="ignore")
def _beyond_range(moments: Moments, n_regressors: int, products: list[Product]) -> Flags:
    weight = np.where(moments.count > 0, moments.weight, 1.0)[:, None]
    sizes = _sizes(moments, weight)
    logs = np.log(np.where(sizes > 0, sizes, np.nan))
    regressors = _ends(np.column_stack([np.zeros(len(weight)), logs[:, :n_regressors]]))
    targets = _ends(logs[:, n_regressors:])
    is_beyond = np.zeros(len(weight), bool)
    for powers in products:
        of_regressors = powers.weight * np.log(weight) + powers.regressor * regressors
        extremes = of_regressors[:, :, None] + powers.target * targets[:, None, :]
        is_within = (extremes > np.log(SMALLEST_SQUARES)) & (extremes < np.log(LARGEST_SQUARES))
        is_beyond |= ~is_within.all(axis=(1, 2))
    return is_beyond


def _sizes(moments: Moments, weight: Floats) -> Floats:
    """A typical size of each column's values, (groups, columns)."""
    sizes = abs(moments.anchors) + abs(moments.sums) / weight
    leading = moments.leading
    if moments.has_squares:
        sizes += np.sqrt(moments.squares() / weight)
    else:
        sizes[:, :leading] += np.sqrt(moments.table[:, np.diagonal(moments.layout())[1:]] / weight)
    # Tiny values may cancel in their sum, and their squares underflow. Products with the others remain.
    groups, columns = np.nonzero(sizes[:, leading:] == 0)
    if len(groups):
        products = moments.table[groups[:, None], moments.layout().T[1 + leading + columns]]
        sizes[groups, leading + columns] = abs(products).max(axis=1) / weight[groups, 0]
    groups, columns = np.nonzero(sizes[:, :leading] == 0)
    if len(groups):
        products = moments.table[groups, moments.layout()[1 + columns, -1]]
        sizes[groups, columns] = abs(products) / weight[groups, 0]
    return sizes


def _ends(logs: Floats) -> Floats:
    """The least and the greatest in each row, leaving out NaN; zeros where nothing is left."""
    ends = np.column_stack([np.fmin.reduce(logs, 1, initial=np.nan), np.fmax.reduce(logs, 1, initial=np.nan)])
    return np.where(np.isnan(ends), 0.0, ends)
