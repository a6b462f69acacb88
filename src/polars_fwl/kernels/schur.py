"""The system that is left once the largest absorbed term is eliminated.

Cells are sorted by that term's level, which begins at `starts[level]`. Each cell has a `weight`,
a `basis` in that term, and entries (`index`, `value`) among the other terms' coefficients.
Bases are orthogonal within a level, with the level's weight as their squared norm. An empty
array of weights, bases or values stands for ones.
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
from polars_fwl.kernels.machine import prefetch_row
from polars_fwl.kernels.tiles import AHEAD, level_of
from polars_fwl.kernels.vectors import N_SIDES, Four, load, nothing, plus, store


@inlined
def _less_slopes(left: Four, basis: Floats, i: int, fits: Floats, level: int, p: int) -> Four:
    for a in range(1, p):
        left = plus(left, -basis[a, i], load(fits, level * p + a))
    return left


@inlined
def _plus_entries(
    fitted: Four, index: IndexMatrix, value: Floats, i: int, pairs: Floats, entries: int, valued: bool
) -> Four:
    for e in range(entries):
        fitted = plus(fitted, value[e, i] if valued else 1.0, load(pairs, 2 * index[e, i]))
    return fitted


@inlined
def _apply(
    starts: Codes,
    weight: Floats,
    basis: Floats,
    index: IndexMatrix,
    value: Floats,
    shares: Floats,
    pairs: Floats,
    first: Floats,
    again: Floats,
    entries: int,
    plain: bool,
) -> None:
    p, weighted, valued = 1 if plain else first.shape[1], len(weight) > 0, not plain and len(value) > 0
    twice = not plain and len(again) > 0
    for level in range(len(starts) - 1):
        begin, end = at(starts[level]), at(starts[level + 1])
        for a in range(p):
            total = nothing()
            for i in range(begin, end):
                if i + at(AHEAD) < at(index.shape[1]):
                    prefetch_row(pairs, index[0, i + at(AHEAD)], 1)
                fitted = _plus_entries(nothing(), index, value, i, pairs, entries, valued)
                total = plus(total, (weight[i] if weighted else 1.0) * (basis[a, i] if a else 1.0), fitted)
            store(first, level * p + a, plus(load(first, level * p + a), shares[level], total))
        minus_mean = plus(nothing(), -1.0, load(first, level * p))
        for a in range(p if twice else 0):
            total = nothing()
            for i in range(begin, end):
                left = _plus_entries(minus_mean, index, value, i, pairs, entries, valued)
                left = _less_slopes(left, basis, i, first, level, p)
                total = plus(total, (weight[i] if weighted else 1.0) * (basis[a, i] if a else 1.0), left)
            store(again, a, plus(nothing(), shares[level], total))
        for i in range(begin, end):
            left = _plus_entries(minus_mean, index, value, i, pairs, entries, valued)
            left, factor = _less_slopes(left, basis, i, first, level, p), weight[i] if weighted else 1.0
            if twice:
                left = _less_slopes(plus(left, -1.0, load(again, 0)), basis, i, again, 0, p)
            for e in range(entries):
                row = 2 * index[e, i] + 1
                store(pairs, row, plus(load(pairs, row), factor * value[e, i] if valued else factor, left))


@kernel
def apply_schur(
    starts: Codes,
    weight: Vector,
    basis: Matrix,
    index: IndexMatrix,
    value: Matrix,
    shares: Vector,
    pairs: OutMatrix,
    first: OutStack,
    again: OutMatrix,
) -> None:
    """Add the largest term's fit of `B beta` to `first`, and `B'W(B beta - D first)` to `out`.

    A row of `pairs` holds a coefficient's four values of `beta` and then of `out`, so that one cache
    line serves both. `first` is (levels, p, 4), and `shares` is one over each level's weight.
    Given the scratch `again`, (p, 4), it also removes the fit of its own rounding errors.
    """
    plain = len(basis) == 0 and len(value) == 0 and len(again) == 0
    if plain and len(index) == 1:
        _apply(starts, weight, basis, index, value, shares, pairs, first, again, 1, True)
    elif plain and len(index) == 2:
        _apply(starts, weight, basis, index, value, shares, pairs, first, again, 2, True)
    else:
        _apply(starts, weight, basis, index, value, shares, pairs, first, again, len(index), False)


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
    """Each level's coefficients on its orthogonal basis, for a panel of targets, from its moments.

    The basis is `whiteners @ [1, slopes - anchors]`, and targets are measured from their group's
    `centres`. `explained`, (groups, 4), sums the squares of the fitted values.
    """
    p, k = layout.shape[0], layout.shape[1] - 1
    for level in range(len(table)):
        row, group = table[level], level_of(groups, level)
        weight = row[1 + k]
        if weight == 0:
            continue
        for c in range(min(N_SIDES, k + 1 - p - first_target)):
            target = p + first_target + c
            shift, total = row[target] - centres[group, first_target + c], row[1 + k + target]
            out[level, 0, c] = total / weight + shift
            for a in range(1, p):
                for b in range(a + 1):
                    moved = row[b] - anchors[level, b - 1] if b else 0.0
                    cross = row[layout[b, target]] + moved * total + (row[1 + k + b] + weight * moved) * shift
                    out[level, a, c] += whiteners[level, a, b] * cross / weight
            for a in range(p):
                explained[group, c] += weight * out[level, a, c] ** 2


@kernel
def add_to_layer(
    coefficients: Stack, whiteners: Stack, column: int, count: int, place: int, layer: OutMatrix
) -> None:
    """Make a layer subtract `count` columns of a panel too, in its relations from `place` on."""
    p = coefficients.shape[1]
    for level in range(len(layer)):
        for c in range(count):
            layer[level, place + c * p] -= coefficients[level, 0, column + c]
            for a in range(1, p):
                for b in range(a + 1):
                    layer[level, place + c * p + b] -= (
                        coefficients[level, a, column + c] * whiteners[level, a, b]
                    )
