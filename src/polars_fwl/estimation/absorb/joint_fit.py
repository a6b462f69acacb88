"""Fit several absorbed terms at once.

Split the absorbed columns into A, those of the term with the most coefficients, and B, all the others.
The least-squares coefficients a and b of a column v solve

    | A'WA  A'WB | | a |   | A'Wv |
    | B'WA  B'WB | | b | = | B'Wv |

A's columns are orthogonal, so a is eliminated exactly. With P the projection on A,

    S b = B'W (I - P) v,    where S = B'W (I - P) B is the Schur complement,
    a   = (A'WA)^-1 A'W (v - B b).

Both right-hand sides follow from each term's fit of v on its own, which the sums by level give. So the
solve reads no rows, only the cells. Columns are solved `N_SIDES` at a time.

S is singular, since the terms share at least the constant, and any solution gives the same fit on the
sample. Other rows may depend on the choice. The *estimability test* finds those: it takes a random b, and
subtracts from B b its joint fit. What is left is a random combination of the terms that is zero on the
sample, and so on just those rows whose fitted value the sample determines.
"""

from dataclasses import dataclass

import numpy as np

from polars_fwl.estimation.absorb.basis import TermShape
from polars_fwl.estimation.absorb.conjugate_gradient import solve_schur
from polars_fwl.estimation.absorb.projection import Projection
from polars_fwl.estimation.absorb.schur import SchurComplement
from polars_fwl.estimation.absorb.term_sums import TermSums
from polars_fwl.estimation.level_coefficients import LevelCoefficients
from polars_fwl.estimation.moments import Moments
from polars_fwl.kernels import schur as kernels
from polars_fwl.kernels.jit import Flags, Floats, Ints
from polars_fwl.kernels.machine import aligned_zeros
from polars_fwl.kernels.vectors import N_SIDES
from polars_fwl.runtime.threads import in_slices

# Of the error in a column's residuals, relative to their norm. That error lies in the span of the terms, to
# which true residuals are orthogonal, so the final regression's slopes err only by its square.
TOLERANCE = 1e-9
# A solve cannot get under the rounding errors of its right-hand side, which grow as the root of the rows.
ROUNDING_PER_ROOT_ROW = 3e-16
SMALLEST_RESIDUAL = 1e-12


@dataclass(frozen=True)
class SchurSolution:
    """Of `S b = c`, unscaled. The matrices are (coefficients, columns)."""

    groups: Ints  # Of the coefficients.
    sides: Floats  # c
    b: Floats
    missed: Floats  # c - S b


@dataclass(frozen=True)
class JointFit:
    """How a joint fit went."""

    failed: Flags  # (groups,)
    out_of_range: bool  # Whether some failed because Float64 cannot hold their squares.
    # (groups, columns): the root of the summed squares of each term's part of B b, over the column's norm.
    # Where the parts cancel each other, that is far more than the norm of B b.
    part_norms: Floats
    solved: SchurSolution | None  # With several terms.


def add_joint_fit(
    projection: Projection,
    system: SchurComplement | None,
    sums: TermSums,
    centres: Floats,
    *,
    skip: Flags,
    tolerance: float,
    finds_test: bool = False,
    is_weighted: bool = False,
) -> JointFit:
    """Add to the projection the fit of the columns in `sums`, less their groups' `centres`.

    Groups in `skip` are not solved. With one term there is no system, and the term's fit is the joint one.
    """
    assert sums.totals is not None
    n_groups, n_columns = centres.shape
    norms, out_of_range = _column_norms(sums.totals, centres)
    failed = skip | out_of_range
    whiteners = [shape.whiteners() for shape in projection.shapes]
    part_norms = np.zeros((n_groups, n_columns))
    anchor_errors = np.zeros_like(norms)
    if system and is_weighted:
        anchor_errors[:, :n_columns] = _errors_of_far_anchors(projection.shapes, sums, norms[:, :n_columns])
    solved = None
    if system:
        solved = SchurSolution(system.graph.nodes.groups, *np.empty((3, len(system.scale), n_columns)))

    # The estimability test is solved as one more column, after the last.
    for first in range(0, n_columns + finds_test, N_SIDES):
        count = min(N_SIDES, n_columns - first)
        test = count if finds_test and count < N_SIDES else None
        terms = zip(projection.shapes, sums.by_level, whiteners, strict=True)
        separate = [
            _fit_alone(shape, moments, whitener, centres, first) for shape, moments, whitener in terms
        ]
        coefficients = [fit.coefficients for fit in separate]
        if system and solved:
            floor = np.maximum(_residual_floor(sums.totals.count), anchor_errors[:, first : first + N_SIDES])
            # Light rows and slopes count for little in the norm, so with those the test must go further.
            if test is not None and not (is_weighted or system.has_slopes):
                floor[:, test] = TOLERANCE
            accuracy = _Accuracy(norms[:, first : first + N_SIDES], separate[0].explained, tolerance, floor)
            converged, found_norms, latest = _make_joint(system, coefficients, accuracy, failed, test)
            failed |= ~converged
            columns = slice(first, first + count)
            part_norms[:, columns] = found_norms[:, :count]
            solved.sides[:, columns] = latest.sides[:, :count]
            solved.b[:, columns] = latest.b[:, :count]
            solved.missed[:, columns] = latest.missed[:, :count]
        for term, (found, whitener) in enumerate(zip(coefficients, whiteners, strict=True)):
            _store(found, whitener, range(count), projection.coefficients[term], first)
            if test is not None:
                _store(found, whitener, range(test, test + 1), projection.null_combination[term], 0)
    return JointFit(failed, bool(out_of_range.any()), part_norms, solved)


@np.errstate(all="ignore")
def _column_norms(totals: Moments, centres: Floats) -> tuple[Floats, Flags]:
    """The norms of the columns, of the test and of padding, 1 for zero; and the groups that overflow."""
    padding = np.zeros((len(centres), N_SIDES))
    squares = np.column_stack([totals.about(centres).squares(), totals.weight, padding])
    out_of_range = ~np.isfinite(squares).all(axis=1)
    squares[out_of_range] = 0.0
    return np.sqrt(np.where(squares > 0, squares, 1.0)), out_of_range


def _residual_floor(n_rows: Floats) -> Floats:
    floor = np.maximum(ROUNDING_PER_ROOT_ROW * np.sqrt(n_rows), SMALLEST_RESIDUAL)
    return np.repeat(floor[:, None], N_SIDES, axis=1)


@np.errstate(all="ignore")
def _errors_of_far_anchors(shapes: list[TermShape], sums: TermSums, norms: Floats) -> Floats:
    """The rounding errors in the levels' sums as a share of the norms, (groups, columns), up to TOLERANCE.

    A row with hardly any weight can be a level's anchor and lie far from the rest, yet add nothing to a norm.
    """
    assert sums.totals is not None
    n_groups, n_columns = norms.shape
    squared_distances = np.zeros_like(norms)
    for shape, moments in zip(shapes, sums.by_level, strict=True):
        weights = np.where(moments.count > 0, moments.weight, 1.0)
        for column, level_sums in enumerate(moments.sums.T[moments.k - n_columns :]):
            squared_distances[:, column] += shape.key.per_group(level_sums**2 / weights, n_groups)
    errors = ROUNDING_PER_ROOT_ROW * np.sqrt(sums.totals.count[:, None] * squared_distances) / norms
    return np.asarray(np.minimum(np.nan_to_num(errors), TOLERANCE))


@dataclass(frozen=True)
class _SeparateFit:
    """One term's fit of `N_SIDES` columns, as if there were no other term."""

    coefficients: Floats  # (levels, p, N_SIDES), on each level's orthogonal basis.
    explained: Floats  # (groups, N_SIDES): the squares of the fitted values.


def _fit_alone(
    shape: TermShape, moments: Moments, whiteners: Floats, centres: Floats, first_column: int
) -> _SeparateFit:
    coefficients = np.zeros((shape.key.size, shape.p, N_SIDES))
    anchors = shape.anchors.copy()

    def fit(levels: slice) -> Floats:
        explained = aligned_zeros(len(centres), N_SIDES)
        kernels.fit_levels(
            moments.table[levels],
            moments.layout(),
            anchors[levels],
            whiteners[levels],
            centres,
            shape.key.groups[levels],
            first_column,
            coefficients[levels],
            explained,
        )
        return explained

    return _SeparateFit(coefficients, np.sum(in_slices(fit, shape.key.size), axis=0))


@dataclass(frozen=True)
class _Accuracy:
    """What decides when a solve may stop. Arrays are (groups, N_SIDES)."""

    norms: Floats  # Of the columns.
    explained: Floats  # The squares that the largest term explains.
    tolerance: float
    floor: Floats


def _make_joint(
    system: SchurComplement, coefficients: list[Floats], accuracy: _Accuracy, skip: Flags, test: int | None
) -> tuple[Flags, Floats, SchurSolution]:
    """Turn each term's separate fit into its part of the joint fit, in place.

    With `fit(u) = (A'WA)^-1 A'W u`, the largest term's coefficients `a` pass through three states:

        1. fit(v)                 as they come, from its separate fit
        2. fit(v + B random_b)    the same but in the test's column, where v is zero
        3. fit(v + B random_b - B b)

    So the test's column is the joint fit of `B random_b`. Taking `random_b` from its b leaves a combination
    that is zero on the sample. Returns the groups that converged, the `part_norms`, and the solution.
    """
    a, *others = coefficients
    per_coefficient = system.graph.nodes.spread
    scale = system.scale[:, None]
    norms = per_coefficient(accuracy.norms)

    random_b = np.zeros((len(scale), N_SIDES))
    if test is not None:
        random_b[:, test] = np.random.default_rng(0).standard_normal(len(scale)) * system.kept
    with np.errstate(all="ignore"):
        # B'Wv is each coefficient's separate fit times its weight.
        products = np.concatenate([fit.reshape(-1, N_SIDES) for fit in others]) * system.weight[:, None]
        sides = products + system.move_largest(a, random_b)  # State 2, and B'W(I - P)(v + B random_b).
        scaled_sides = sides * scale / norms
        scaled_sides[per_coefficient(skip)] = 0.0
        unexplained = np.nan_to_num(1 - accuracy.explained / accuracy.norms**2)

    scaled_b, converged = solve_schur(system, scaled_sides, unexplained, accuracy.tolerance, accuracy.floor)
    b = scaled_b * scale * norms
    with np.errstate(all="ignore"):
        missed = products + system.move_largest(a, -b)  # State 3, and B'W(v - B b - A a).
    b -= random_b
    for term, fit in zip(system.cells.entries.terms, others, strict=True):
        fit[:] = b[system.cells.entries.of(term)].reshape(fit.shape)
    part_norms = np.sqrt(system.dot(scaled_b, scaled_b))
    return converged, part_norms, SchurSolution(system.graph.nodes.groups, sides, b, missed)


def _store(found: Floats, whiteners: Floats, columns: range, table: LevelCoefficients, target: int) -> None:
    """Add some columns of coefficients on the orthogonal basis to a table's, from its `target` on."""

    def add(levels: slice) -> None:
        kernels.add_coefficients(
            found[levels],
            whiteners[levels],
            columns.start,
            len(columns),
            target,
            table.n_targets,
            table.table[levels],
        )

    in_slices(add, len(found))
