"""Sum what absorbed effects explain of the moments. `estimation.absorb.within` has the formulas."""

import numpy as np

from polars_fwl.kernels.jit import Codes, Floats, Matrix, OutMatrix, at, inlined, kernel
from polars_fwl.kernels.layouts import line_length, moments_row
from polars_fwl.kernels.machine import new_zeros, registers
from polars_fwl.kernels.tiles import level_of


@inlined
def _add_outer_product(row: Floats, weight: float, left: Floats, right: Floats, k: int, leading: int) -> None:
    """Add `weight * left right'` to the products in a row of moments that has all squares."""
    position = moments_row(k).products
    for a in range(k):
        scaled = weight * left[a]
        length = line_length(1 + a, k, leading)
        for b in range(length):
            row[at(position + b)] += scaled * right[at(a + b)]
        position += length


@inlined
def _add_between(levels: Floats, groups: Codes, out: Floats, means: Floats, k: int, leading: int) -> None:
    fields = moments_row(k)
    for level in range(len(levels)):
        given, row = levels[level], out[at(level_of(groups, level))]
        weight = given[fields.weight]
        if weight > 0:
            for j in range(k):  # The anchors come first, since they may be far from zero.
                anchor = fields.anchors + j
                means[j] = (given[anchor] - row[anchor]) + given[fields.sums + j] / weight
            _add_outer_product(row, weight, means, means, k, leading)


@kernel
def add_between(levels: Matrix, groups: Codes, k: int, leading: int, out: OutMatrix) -> None:
    """Add the products of each level's means, times its weight, about the anchors of its group in `out`."""
    if k == 2 and leading == 1:  # The commonest shapes get loops of constant length.
        _add_between(levels, groups, out, registers(np.float64), 2, 1)
    elif k == 3 and leading == 2:
        _add_between(levels, groups, out, registers(np.float64), 3, 2)
    else:
        _add_between(levels, groups, out, new_zeros(1, k)[0], k, leading)


@kernel
def add_products(left: Matrix, right: Matrix, groups: Codes, leading: int, out: OutMatrix) -> None:
    """Add the outer product of each row of `left` and `right` to the moments of its group."""
    for i in range(len(left)):
        _add_outer_product(out[at(level_of(groups, i))], 1.0, left[i], right[i], left.shape[1], leading)
