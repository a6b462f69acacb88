"""The cross-products of what absorbed effects leave, from the sums by level and with no pass of their own.

For one effect this is the analysis of variance. With V the columns, and m their means in each level,

    V'W (I - P) V  =  V'WV  -  sum over levels of weight * m m',    or: within = total - between.

For several, take the symbols of `joint_fit`. A column v is left as `(I - P)(v - B b)`, where b nearly solves
`S b = c` and misses by `r = c - S b`. So the product of what is left of columns i and j is

    v_i'W (I - P) v_j  -  b_i'c_j  -  r_i'b_j

That holds for the b that was found, so the solver's error enters only by its square, as it would in a pass.

Subtracting cancels digits where the effects explain much of a column, which a pass would not. `cancellation`
measures that, and the caller makes the pass after all if it matters.
"""

import copy
from dataclasses import dataclass

import numpy as np

from polars_fwl.estimation.absorb.joint_fit import JointFit
from polars_fwl.estimation.absorb.term_sums import TermSums
from polars_fwl.estimation.moments import Moments
from polars_fwl.estimation.problem import Key, Problem
from polars_fwl.kernels import within as kernels
from polars_fwl.kernels.jit import Floats
from polars_fwl.kernels.machine import aligned_zeros
from polars_fwl.runtime.threads import in_slices

PRODUCTS_PER_THREAD = 200_000  # Fewer are not worth handing over.


@dataclass(frozen=True)
class WithinSums:
    moments: Moments  # About anchors of zero.
    cancellation: Floats  # (groups,): the most by which subtracting magnified a column's rounding errors.
    log_weights: Floats


@np.errstate(all="ignore")
def subtract_explained(
    problem: Problem, keys: list[Key], sums: TermSums, joint: JointFit | None
) -> WithinSums:
    """`keys` are those of the effects, the largest first. With several there is a `joint` fit."""
    totals, largest, by_level = sums.totals, keys[0], sums.by_level[0]
    assert totals is not None
    k, leading, fields = totals.k, totals.leading, totals.fields

    def between(levels: slice) -> Floats:
        table = aligned_zeros(*totals.table.shape)
        table[:, fields.anchors : fields.weight] = totals.anchors
        kernels.add_between(by_level.table[levels], largest.groups[levels], k, leading, table)
        return table

    explained, *others = in_slices(between, largest.size, grain=PRODUCTS_PER_THREAD // k**2 + 1)
    for part in others:
        explained += part
    squares = totals.squares()
    if problem.weighted:
        for key, moments in zip(keys, sums.by_level, strict=True):
            squares += _squares_of_anchors(key, moments, problem.groups.size)
    if joint and (solved := joint.solved):
        kernels.add_products(solved.b, solved.sides, solved.groups, leading, explained)
        kernels.add_products(solved.missed, solved.b, solved.groups, leading, explained)
        squares *= (1 + joint.part_norms) ** 2  # The terms' parts may be larger than their sum.

    within = copy.copy(totals)
    within.table = totals.table.copy()
    within.anchors[:] = 0.0
    within.sums[:] = 0.0
    within.table[:, fields.products :] -= explained[:, fields.products :]
    left = within.squares()
    cancellation = np.where(left > 0, squares / left, np.inf).max(axis=1)
    return WithinSums(within, np.where(totals.count > 0, cancellation, 1.0), sums.log_weights.total())


def _squares_of_anchors(key: Key, moments: Moments, n_groups: int) -> Floats:
    """About the levels' means. A row with hardly any weight can be an anchor, and lie far from the rest."""
    by_level = moments.sums * moments.offsets()
    return np.column_stack([key.per_group(column, n_groups) for column in by_level.T])
