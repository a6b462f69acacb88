"""The first stage of a fit: from the rows to the projection on the absorbed terms.

1. Measure the span of each level's times, if a trend has a degree above one.
2. Sum the columns by level of each term. If that shows singletons, leave them out and sum again.
3. With one term, solve each level's small regression. With several, solve them jointly.
4. For plain effects, find from those sums the cross-products of what they leave.
"""

from dataclasses import dataclass, replace

import numpy as np

from polars_fwl.estimation.absorb.basis import Basis, TermShape, measure_bases
from polars_fwl.estimation.absorb.cells import Cells
from polars_fwl.estimation.absorb.joint_fit import TOLERANCE, JointFit, add_joint_fit
from polars_fwl.estimation.absorb.projection import MAX_WEIGHT_RATIO, Components, Projection
from polars_fwl.estimation.absorb.schur import SchurComplement
from polars_fwl.estimation.absorb.singletons import Singletons, find_singletons
from polars_fwl.estimation.absorb.term_sums import TermSums, sum_terms
from polars_fwl.estimation.absorb.within import WithinSums, subtract_explained
from polars_fwl.estimation.least_squares import Solution, solve, solve_again_precisely
from polars_fwl.estimation.level_coefficients import LevelCoefficients
from polars_fwl.estimation.magnitudes import FOR_JOINT_FIT, beyond_range
from polars_fwl.estimation.moments import Moments
from polars_fwl.estimation.problem import Problem
from polars_fwl.estimation.resolution import check_column, check_levels
from polars_fwl.kernels.jit import Flags, Floats
from polars_fwl.runtime.blocks import Block, ColumnViews
from polars_fwl.runtime.fold import Source
from polars_fwl.runtime.scratch import Scratch


@dataclass(frozen=True)
class Absorption:
    """A projection, and what was learnt on the way. It holds the rows' cells, so no result keeps it."""

    projection: Projection
    source: Source  # The rows, less the singletons.
    singletons: Singletons
    system: SchurComplement | None  # With several terms.
    totals: Moments | None  # Of the columns as they came. A lean fit of one term has none.
    has_unfitted_rows: bool  # Whether the projection will be applied to rows that it was not fitted on.
    has_infinity: bool
    failed: Flags  # (groups,)
    out_of_range: bool
    cancellation: Floats  # (groups, columns): how much larger than a column its fitted parts are.
    within: WithinSums | None  # If a regression follows, and the terms are plain effects.

    @property
    def is_exact(self) -> bool:
        """Whether the projection is only a subtraction of means."""
        return self.system is None and self.projection.shapes[0].p == 1

    def magnification(self) -> Floats:
        """By what factor subtracting the terms magnifies rounding errors, (groups, columns)."""
        conditions = [shape.condition(len(self.failed)) for shape in self.projection.shapes]
        return np.asarray(self.cancellation * np.max(conditions, axis=0)[:, None])

    def rank(self) -> Floats:
        """Of the absorbed columns in each group: the largest term's, plus that of the Schur complement."""
        largest = self.projection.shapes[0]
        by_level = largest.kept().sum(axis=1) if largest.p > 1 else largest.weight > 0
        rank = largest.key.per_group(by_level, len(self.failed))
        return rank + self.system.rank() if self.system else rank

    def components(self) -> list[Components]:
        """For each term but the largest, the connected components that it forms with that one."""
        if self.system is None:
            return []
        graph, entries = self.system.graph, self.system.cells.entries
        largest = self.projection.shapes[0]
        found = []
        for term, shape in zip(entries.terms, entries.shapes, strict=True):
            labels, roots = graph.components(0, term)
            if graph.nodes.per_group(roots, graph.n_groups).max() > 1:
                found.append(Components(labels[entries.of(term)][:: shape.p], graph.partners(term)))
            else:
                found.append(Components(shape.key.groups, largest.key.groups))
        return found


def absorb(
    source: Source, problem: Problem, scratch: Scratch, *, lean: bool, singletons: Singletons | None = None
) -> Absorption:
    """Fit the absorbed terms to every column. A `lean` fit keeps only what subtracting them needs."""
    terms = tuple(sorted(problem.terms, key=lambda term: -term.key.size * (1 + term.n_slopes)))
    sample = singletons.leave_out(source) if singletons else source
    bases = measure_bases(sample, terms)
    sums = _sum_values(sample, problem, bases, scratch, lean)
    _check_resolution(problem, bases, sums.by_level)

    if singletons is None:  # Hoping that there are none saves a pass whenever it is so.
        counts = [sums.by_level[terms.index(term)].count for term in problem.terms if problem.drop_singletons]
        singletons = find_singletons(source, problem, counts)
        if singletons.emptied:
            del sums, counts
            sample = singletons.leave_out(source)
            sums = _sum_values(sample, problem, bases, scratch, lean)

    has_unfitted_rows = leaves_rows_unfitted(sums.by_level[0], problem)
    identifies = has_unfitted_rows or not lean
    if len(bases) == 1:
        fitted = _fit_one_term(sample, problem, bases[0], sums.by_level[0], identifies)
    else:
        fitted = _fit_several_terms(sample, problem, bases, sums, identifies)
    within = None
    if _sums_give_within(problem, lean) and not fitted.failed.any():
        within = subtract_explained(problem, [term.key for term in terms], sums, fitted.joint)
    cancellation = np.ones((problem.groups.size, problem.width))
    if fitted.joint:
        cancellation += fitted.joint.part_norms
    return Absorption(
        projection=fitted.projection,
        source=sample,
        singletons=singletons,
        system=fitted.system,
        totals=sums.totals,
        has_unfitted_rows=has_unfitted_rows,
        has_infinity=sums.by_level[0].has_infinity,
        failed=fitted.failed,
        out_of_range=fitted.out_of_range,
        cancellation=cancellation,
        within=within,
    )


def refine(absorption: Absorption, problem: Problem) -> Absorption:
    """Fit the terms again to what they left, which removes the first fit's error from the projection.

    The projection's tables are large, so they are corrected in place: do not use the argument afterwards.
    """
    projection, system = absorption.projection, absorption.system
    bases = [shape.basis for shape in projection.shapes]
    sums = sum_terms(absorption.source, problem, bases, projection.within, n_crossed=0)
    centres = np.zeros((problem.groups.size, problem.width))
    earlier_factor = system.factor if system else None
    fit = add_joint_fit(
        projection, system, sums, centres, skip=absorption.failed, tolerance=0.0, is_weighted=problem.weighted
    )
    failed = fit.failed
    if system and system.factor is not earlier_factor:
        failed = failed | system.beyond_precision()
    out_of_range = absorption.out_of_range or fit.out_of_range
    return replace(absorption, failed=failed, out_of_range=out_of_range, within=None)


def leaves_rows_unfitted(moments: Moments, problem: Problem) -> bool:
    """Whether some rows that get a result did not enter these sums, so that the fit may not identify them."""
    return moments.has_weightless_rows or (problem.forecasts and bool(moments.missing.any()))


def _sum_values(
    source: Source, problem: Problem, bases: list[Basis], scratch: Scratch, lean: bool
) -> TermSums:
    if len(bases) == 1 and lean:
        return sum_terms(source, problem, bases, _values, n_crossed=None)
    return sum_terms(
        source,
        problem,
        bases,
        _values,
        n_crossed=0 if lean else problem.n_regressors,
        scratch=scratch if len(bases) > 1 else None,
        log_weights=_sums_give_within(problem, lean),
    )


def _sums_give_within(problem: Problem, lean: bool) -> bool:
    return not lean and problem.n_regressors > 0 and not any(term.n_slopes for term in problem.terms)


def _check_resolution(problem: Problem, bases: list[Basis], by_level: list[Moments]) -> None:
    for column, resolution in enumerate(problem.resolutions, bases[0].term.n_slopes):
        check_column(by_level[0], column, resolution)
    for basis, moments in zip(bases, by_level, strict=True):
        column = 0
        for base, degree in basis.term.degrees.items():
            resolution = basis.term.resolutions.get(base)
            if degree == 1:
                check_column(moments, column, resolution)
            elif resolution:
                centres, half_widths = basis.spans[base][moments.count > 1].T
                check_levels(centres, half_widths, resolution)
            column += degree


def _values(block: Block) -> ColumnViews:
    return block.values


@dataclass(frozen=True)
class _FittedTerms:
    projection: Projection
    system: SchurComplement | None
    failed: Flags
    out_of_range: bool
    joint: JointFit | None


def _fit_one_term(
    source: Source, problem: Problem, basis: Basis, moments: Moments, identifies: bool
) -> _FittedTerms:
    solution = _solve_levels(source, problem, basis, moments, identifies)
    failed = _groups_out_of_range(problem, basis, solution)
    projection = Projection([TermShape.of(basis, moments, solution)], [solution.by_level])
    return _FittedTerms(projection, None, failed, bool(failed.any()), None)


def _fit_several_terms(
    source: Source, problem: Problem, bases: list[Basis], sums: TermSums, identifies: bool
) -> _FittedTerms:
    assert sums.totals is not None and sums.cells is not None
    out_of_range = beyond_range(sums.totals, 0, FOR_JOINT_FIT)
    shapes = []
    for basis, moments in zip(bases, sums.by_level, strict=True):
        slopes = None
        if basis.term.n_slopes:  # Solving makes each level's columns orthogonal.
            slopes = _solve_levels(source, problem, basis, moments, True)
            out_of_range |= _groups_out_of_range(problem, basis, slopes)
        shapes.append(TermShape.of(basis, moments, slopes))

    cells = Cells(sums.cells, shapes)
    sums.cells = None  # The sorted copy replaces them.
    system = SchurComplement(cells, problem.groups.size)
    needs_test = identifies and not system.identifies_all_pairs()
    projection = Projection(
        shapes=shapes,
        coefficients=[_zero_coefficients(shape, problem.width) for shape in shapes],
        null_combination=[_zero_coefficients(shape, 1) for shape in shapes if needs_test],
        weight_ratio=min(cells.weight_ratio, MAX_WEIGHT_RATIO),
    )
    # The largest term takes each group's means, and the solve sees only what is left.
    means = sums.totals.means()
    for anchors, mean in zip(projection.coefficients[0].target_anchors.T, means.T, strict=True):
        anchors += shapes[0].key.spread(mean)  # NumPy is slow along short rows, so go by column.
    fit = add_joint_fit(
        projection,
        system,
        sums,
        means,
        skip=out_of_range | system.unresolved(),  # Solving those would only use up the steps.
        tolerance=TOLERANCE,
        finds_test=needs_test,
        is_weighted=problem.weighted,
    )
    failed = fit.failed | system.beyond_precision()
    return _FittedTerms(projection, system, failed, fit.out_of_range or bool(out_of_range.any()), fit)


def _solve_levels(
    source: Source, problem: Problem, basis: Basis, moments: Moments, identifies: bool
) -> Solution:
    """Each level's regression of the columns on the term alone."""
    noise = basis.term.noise.with_targets(problem.width)
    solution = solve(moments, noise, details=identifies and basis.term.n_slopes > 0)
    solve_again_precisely(solution, moments, noise, source, lambda block: basis.rows(block, block.values))
    return solution


def _groups_out_of_range(problem: Problem, basis: Basis, solution: Solution) -> Flags:
    if basis.term.n_slopes and solution.out_of_range.any():
        return basis.term.key.per_group(solution.out_of_range, problem.groups.size) > 0
    return np.zeros(problem.groups.size, bool)


def _zero_coefficients(shape: TermShape, n_targets: int) -> LevelCoefficients:
    """A level with no row has NaN, so that nothing is predicted for it."""
    coefficients = LevelCoefficients.zeros(shape.anchors, n_targets)
    coefficients.table[shape.weight == 0] = np.nan
    return coefficients
