"""Multiply by the Schur complement straight from the cells, and fit a term on its own.

`estimation.absorb.schur` has the mathematics. A is the design of the largest absorbed term, B that of
the others, and W holds the weights. A cell is one row of `[A B]`. The cells of a shard are sorted by
their level in the largest term:

    starts (levels + 1,)       where each level's cells begin
    weight (cells,)            the diagonal of W
    basis  (p, cells)          the cell's values in the p columns of A that belong to its level
    index  (entries, cells)    the columns of B in which the cell is not zero
    value  (entries, cells)    its values there

An empty `weight`, `basis` or `value` stands for ones. `basis[0]` is 1, and within a level the basis is
orthogonal, each function with the level's weight as its squared norm. So `(A'WA)^-1` is diagonal, and
`inverse_weights` holds it, with one number for each level.

The coefficients of A are `alpha`, and those of B are `beta`.
Every vector comes as a block of four right-hand sides, which fill one register: see `vectors`.
"""

from polars_fwl.kernels.jit import (
    Codes,
    Floats,
    IndexMatrix,
    Matrix,
    OutMatrix,
    OutStack,
    Specs,
    Stack,
    Vector,
    at,
    inlined,
    kernel,
)
from polars_fwl.kernels.layouts import coefficient_row, moments_row
from polars_fwl.kernels.machine import prefetch_row
from polars_fwl.kernels.tiles import AHEAD, level_of
from polars_fwl.kernels.vectors import N_SIDES, Four, load, nothing, plus, store

# `pairs` is (coefficients, 2, 4). A coefficient's input lies beside its output, on one cache line.
INPUT, PRODUCT = range(2)
CACHED_PAIRS = 32_768  # This many pairs are found without asking ahead.


@inlined
def _plus_other_terms(
    total: Four, index: IndexMatrix, value: Floats, i: int, pairs: Floats, entries: int, valued: bool
) -> Four:
    """`total + (B beta)[i]`."""
    for e in range(entries):
        total = plus(total, value[e, i] if valued else 1.0, load(pairs, 2 * index[e, i] + INPUT))
    return total


@inlined
def _less_slopes(total: Four, basis: Floats, i: int, alpha: Floats, level: int, p: int) -> Four:
    """`total - (A alpha)[i]`, leaving out the level's constant."""
    for a in range(1, p):
        total = plus(total, -basis[a, i], load(alpha, level * p + a))
    return total


@inlined
def _apply(
    starts: Codes,
    weight: Floats,
    basis: Floats,
    index: IndexMatrix,
    value: Floats,
    inverse_weights: Floats,
    pairs: Floats,
    alpha: Floats,
    correction: Floats,
    entries: int,
    plain: bool,
    weighted: bool,
) -> None:
    """`plain` promises no slopes and no correction, so that the code for those is not compiled in."""
    p = 1 if plain else alpha.shape[1]
    prefetch_until = at(max(index.shape[1] - AHEAD, 0) if len(pairs) > CACHED_PAIRS else 0)
    valued = not plain and len(value) > 0
    corrects = not plain and len(correction) > 0
    has_all_levels = len(alpha) == len(starts) - 1
    for level in range(len(starts) - 1):
        begin, end = at(starts[level]), at(starts[level + 1])
        place = level if has_all_levels else 0

        # alpha += (A'WA)^-1 A'W B beta. Without slopes, that is the level's mean of B beta.
        for a in range(p):
            total = nothing()
            for i in range(begin, end):
                if i < prefetch_until:
                    prefetch_row(pairs, index[0, i + at(AHEAD)], 1)
                fitted = _plus_other_terms(nothing(), index, value, i, pairs, entries, valued)
                total = plus(total, (weight[i] if weighted else 1.0) * (basis[a, i] if a else 1.0), fitted)
            before = load(alpha, place * p + a) if has_all_levels else nothing()
            store(alpha, place * p + a, plus(before, inverse_weights[level], total))
        minus_mean = plus(nothing(), -1.0, load(alpha, place * p))

        # correction = (A'WA)^-1 A'W (B beta - A alpha), which only rounding keeps from being zero.
        if corrects:
            for a in range(p):
                total = nothing()
                for i in range(begin, end):
                    left = _plus_other_terms(minus_mean, index, value, i, pairs, entries, valued)
                    left = _less_slopes(left, basis, i, alpha, place, p)
                    total = plus(total, (weight[i] if weighted else 1.0) * (basis[a, i] if a else 1.0), left)
                store(correction, a, plus(nothing(), inverse_weights[level], total))

        # product += B'W (B beta - A alpha - A correction).
        for i in range(begin, end):
            left = _plus_other_terms(minus_mean, index, value, i, pairs, entries, valued)
            left = _less_slopes(left, basis, i, alpha, place, p)
            cell_weight = weight[i] if weighted else 1.0
            if corrects:
                left = plus(left, -1.0, load(correction, 0))
                left = _less_slopes(left, basis, i, correction, 0, p)
            for e in range(entries):
                row = 2 * index[e, i] + PRODUCT
                factor = cell_weight * value[e, i] if valued else cell_weight
                store(pairs, row, plus(load(pairs, row), factor, left))


@kernel
def apply_schur(
    starts: Codes,
    weight: Vector,
    basis: Matrix,
    index: IndexMatrix,
    value: Matrix,
    inverse_weights: Vector,
    pairs: OutStack,
    alpha: OutStack,
    correction: OutMatrix,
) -> None:
    """Add the largest term's fit of `B beta` to `alpha`, and then `B'W(B beta - A alpha)` to the product.

    If `alpha`, (levels, p, 4), starts at zero, that product is `S beta`. A single level of zeros stands
    for that, and keeps the cache free. Given the scratch array `correction`, (p, 4), it projects on A a
    second time, which removes the first time's rounding errors.
    """
    plain = len(basis) == 0 and len(value) == 0 and len(correction) == 0
    weighted = len(weight) > 0
    cells = (starts, weight, basis, index, value, inverse_weights)
    # Two or three plain effects get loops of constant length.
    if plain and len(index) == 1:
        _apply(*cells, pairs, alpha, correction, 1, True, weighted)
    elif plain and len(index) == 2 and not weighted:
        _apply(*cells, pairs, alpha, correction, 2, True, False)
    elif plain and len(index) == 2:
        _apply(*cells, pairs, alpha, correction, 2, True, True)
    else:
        _apply(*cells, pairs, alpha, correction, len(index), False, weighted)


@kernel
def fit_levels(
    table: Matrix,
    layout: Specs,
    anchors: Matrix,
    whiteners: Stack,
    centres: Matrix,
    groups: Codes,
    first_target: int,
    out: OutStack,
    explained: OutMatrix,
) -> None:
    """Fit one term alone to four targets, from its `table` of moments: `(A'WA)^-1 A'W (y - centre)`.

    The moments' columns are the term's slopes and then the targets, and `layout` locates their products.
    A is the orthogonal basis `whiteners @ [1, slopes - anchors]`, and the centre is that of the
    level's group. `out` is (levels, p, 4). `explained`, (groups, 4), sums the squared fitted values.
    """
    p, k = layout.shape[0], layout.shape[1] - 1
    fields = moments_row(k)
    for level in range(len(table)):
        row, group = table[level], level_of(groups, level)
        weight = row[fields.weight]
        if weight == 0:
            continue
        for side in range(min(N_SIDES, k - (p - 1) - first_target)):
            target = first_target + side
            column = p - 1 + target
            total = row[fields.sums + column]
            # The moments have anchors of their own. Products move from those as in `moments.merge`.
            shift = row[fields.anchors + column] - centres[group, target]
            out[level, 0, side] = total / weight + shift
            for a in range(1, p):
                for b in range(a + 1):
                    slope_shift = row[fields.anchors + b - 1] - anchors[level, b - 1] if b else 0.0
                    slope_total = row[fields.weight + b] + weight * slope_shift
                    product = row[layout[b, 1 + column]] + slope_shift * total + slope_total * shift
                    out[level, a, side] += whiteners[level, a, b] * product / weight
            for a in range(p):
                explained[group, side] += weight * out[level, a, side] ** 2


@kernel
def add_coefficients(
    sides: Stack,
    whiteners: Stack,
    first_side: int,
    count: int,
    first_target: int,
    n_targets: int,
    table: OutMatrix,
) -> None:
    """Add `count` solved right-hand sides to those of a table's targets that start at `first_target`.

    `sides`, (levels, p, 4), are coefficients on the orthogonal basis. The table's are on
    `[1, slopes - anchors]`, so they are multiplied by the transposed `whiteners` on the way.
    """
    p = sides.shape[1]
    fields = coefficient_row(p - 1, n_targets)
    for level in range(len(table)):
        for c in range(count):
            first = fields.minus_coefficients + (first_target + c) * fields.per_target
            table[level, first] -= sides[level, 0, first_side + c]
            for a in range(1, p):
                for b in range(a + 1):
                    table[level, first + b] -= sides[level, a, first_side + c] * whiteners[level, a, b]
