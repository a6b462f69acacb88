"""Fit the absorbed terms to every column of a problem at once."""

from collections.abc import Callable

import numpy as np

from polars_fwl.estimation.absorb.basis import Basis, TermShape, measure_bases
from polars_fwl.estimation.absorb.cells import Cells, shelve_cells
from polars_fwl.estimation.absorb.conjugate_gradient import solve_schur
from polars_fwl.estimation.absorb.projection import MAX_WEIGHT_RATIO, Projection
from polars_fwl.estimation.absorb.schur import SchurComplement
from polars_fwl.estimation.absorb.singletons import Singletons, find_singletons
from polars_fwl.estimation.least_squares import Solution, solve, solve_again_precisely
from polars_fwl.estimation.level_coefficients import LevelCoefficients
from polars_fwl.estimation.moments import Moments
from polars_fwl.estimation.problem import Problem
from polars_fwl.kernels import schur as kernels
from polars_fwl.kernels.jit import Floats
from polars_fwl.kernels.machine import aligned_zeros
from polars_fwl.kernels.vectors import N_SIDES
from polars_fwl.runtime.blocks import Block, ColumnViews, Rows, Several, Source
from polars_fwl.runtime.scratch import Scratch
from polars_fwl.runtime.spill_buffer import SpillBuffer
from polars_fwl.runtime.threads import in_slices

TOLERANCE = 1e-9  # Of the error in a column's residuals, relative to their norm.


class Absorber:
    """The work behind a `Projection`. Unlike that, it holds cells, and lives only during a fit.

    `detailed` keeps what ranks, effects and predictions need. Without it, a single term costs
    one lean pass.
    """

    def __init__(
        self,
        source: Source,
        problem: Problem,
        scratch: Scratch,
        detailed: bool,
        singletons: Singletons | None = None,
    ) -> None:
        self.problem = problem
        terms = tuple(sorted(problem.terms, key=lambda term: -term.key.size * (1 + term.n_slopes)))
        self.source = singletons.leave_out(source) if singletons else source
        bases = measure_bases(self.source, terms)
        sums = self._first_pass(bases, scratch, detailed)
        # Hoping that there are no singletons saves a pass whenever it is so.
        counts = (
            [sums[terms.index(term)].count for term in problem.terms] if problem.drop_singletons else None
        )
        self.singletons = singletons or find_singletons(source, problem, counts)
        if self.singletons.emptied and not singletons:
            self.source = self.singletons.leave_out(source)
            del sums
            sums = self._first_pass(bases, scratch, detailed)

        self.totals: Moments | None = sums.get("totals")
        self.has_weightless_rows: bool = sums[0].has_weightless_rows
        self.has_infinity: bool = sums[0].has_infinity
        self.failed = np.zeros(problem.groups.size, bool)
        self.out_of_range = False
        identify = detailed or self.has_weightless_rows
        # How much larger than a column its fitted parts are before they cancel, (groups, columns).
        self.cancellation = np.ones((problem.groups.size, problem.width))
        self.system: SchurComplement | None = None
        if len(bases) == 1:
            solution = self._solve_alone(bases[0], sums[0], identify)
            self.projection = Projection([TermShape.of(bases[0], sums[0], solution)], [solution.layer])
            return
        shapes = [
            TermShape.of(
                basis, sums[i], self._solve_alone(basis, sums[i], True) if basis.term.degrees else None
            )
            for i, basis in enumerate(bases)
        ]
        self.system = SchurComplement(Cells(sums.pop("cells"), shapes), problem.groups.size)
        self.projection = Projection(shapes, [_blank_layer(shape, problem.width) for shape in shapes])
        self.projection.weight_ratio = min(self.system.cells.weight_ratio, MAX_WEIGHT_RATIO)
        identify = identify and not self.system.identifies_all_pairs()
        if identify:
            self.projection.probe = [_blank_layer(shape, 1) for shape in shapes]
        means = sums["totals"].means()
        self.projection.layers[0].anchors[:, shapes[0].p - 1 :] += shapes[0].key.spread(means)
        self.failed |= self.system.unresolved()  # Solving those would only use up the steps.
        self._fit_jointly(sums, means, TOLERANCE, with_probe=identify)
        self.failed |= self.system.unresolved() | self.system.lost_links()

    @property
    def is_exact(self) -> bool:
        """Whether the projection is only a subtraction of means."""
        return self.system is None and self.projection.shapes[0].p == 1

    def magnification(self) -> Floats:
        """By what factor subtracting the terms magnifies rounding errors, (groups, columns)."""
        conditions = [shape.condition(len(self.failed)) for shape in self.projection.shapes]
        return np.asarray(self.cancellation * np.max(conditions, axis=0)[:, None])

    def refine(self) -> None:
        """Fit the terms again to what they left, which removes the first fit's error."""
        shapes, projection = self.projection.shapes, self.projection
        sums = self._sum(self.source, [shape.basis for shape in shapes], projection.within, 0, None)
        self._fit_jointly(sums, np.zeros_like(sums["totals"].anchors), 0.0, with_probe=False)

    def rank(self) -> Floats:
        first = self.projection.shapes[0]
        rank = first.key.per_group(
            first.kept().sum(axis=1) if first.p > 1 else first.weight > 0, len(self.failed)
        )
        return rank + self.system.rank() if self.system else rank

    def label_components(self) -> None:
        """Record what normalising the effects will need, while the cells are at hand."""
        if self.system:
            graph, entries = self.system.graph, self.system.cells.entries
            for term, shape in enumerate(entries.shapes, 1):
                labels, roots = graph.components(0, term)
                if graph.nodes.per_group(roots, graph.n_groups).max() > 1:
                    own, partners = labels[entries.of(term - 1)][:: shape.p], graph.partners(term)
                else:
                    own, partners = shape.key.groups, self.projection.shapes[0].key.groups
                self.projection.components.append((own, partners))

    def _first_pass(self, bases: list[Basis], scratch: Scratch, detailed: bool) -> Several:
        leading = self.problem.n_regressors if detailed else 0 if len(bases) > 1 else None
        return self._sum(self.source, bases, _values, leading, scratch if len(bases) > 1 else None)

    def _sum(
        self,
        source: Source,
        bases: list[Basis],
        targets_of: Callable[[Block], ColumnViews],
        total_leading: int | None,
        scratch: Scratch | None,
    ) -> Several:
        """Moments per level of each term; if asked, also per group ("totals"), and the "cells"."""
        problem = self.problem
        k, frequency = problem.width, problem.frequency

        def start() -> Several:
            sums = Several()
            for i, basis in enumerate(bases):
                q = basis.term.n_slopes
                sums[i] = Moments(basis.term.key.size, q + k, q, squares=False, frequency=frequency)
            if total_leading is not None:
                sums["totals"] = Moments(problem.groups.size, k, total_leading, frequency=frequency)
            if scratch:
                sums["cells"] = SpillBuffer(bases[0].term.key.size, problem.rows, scratch)
            return sums

        def add(sums: Several, block: Block) -> None:
            targets = targets_of(block)
            for i, basis in enumerate(bases):
                sums[i].add(basis.rows(block, targets))
            if total_leading is not None:
                sums["totals"].add(Rows(targets, block.weights, block.codes[problem.groups.position]))
            if scratch:
                shelve_cells(sums["cells"], bases, block, is_complete=not sums["totals"].missing.any())

        return source.fold(start, add)

    def _solve_alone(self, basis: Basis, moments: Moments, detailed: bool) -> Solution:
        term, has_slopes = basis.term, basis.term.n_slopes > 0
        noise = term.noise.with_targets(self.problem.width)
        solution = solve(moments, noise, details=detailed and has_slopes)
        solve_again_precisely(
            solution, moments, noise, self.source, lambda block: basis.rows(block, block.values)
        )
        if has_slopes and solution.out_of_range.any():
            self.failed |= term.key.per_group(solution.out_of_range, len(self.failed)) > 0
            self.out_of_range = True
        return solution

    def _fit_jointly(self, sums: Several, centres: Floats, tolerance: float, with_probe: bool) -> None:
        """Add to the layers the joint fit of the columns in `sums`, less their groups' `centres`."""
        totals, projection, k = sums["totals"], self.projection, self.problem.width
        shapes = projection.shapes
        whiteners = [shape.whiteners() for shape in shapes]
        with np.errstate(all="ignore"):
            squares = np.column_stack(
                [totals.about(centres).squares(), totals.weight, np.zeros((len(centres), N_SIDES))]
            )
        if not np.isfinite(squares).all():
            self.failed |= ~np.isfinite(squares).all(axis=1)
            self.out_of_range, squares[self.failed] = True, 0.0
        # The probe rides along as one more column.
        for start in range(0, k + with_probe, N_SIDES):
            count = min(N_SIDES, k - start)
            probe = count if with_probe and count < N_SIDES else None
            fits = [
                _fit_levels(shape, sums[i], whiteners[i], centres, start) for i, shape in enumerate(shapes)
            ]
            panels, explained = [panel for panel, _ in fits], fits[0][1]
            if self.system:
                floor = np.maximum(3e-16 * np.sqrt(totals.count), 1e-12)[:, None] * np.ones(N_SIDES)
                # Light rows and slopes count for little in the norm, so the probe must then go further.
                if probe is not None and not (self.problem.weighted or self.system.has_slopes):
                    floor[:, probe] = TOLERANCE
                own_squares = squares[:, start : start + N_SIDES]
                sizes = self._couple(self.system, panels, own_squares, explained, tolerance, floor, probe)
                if tolerance:  # A refinement is too small to count.
                    self.cancellation[:, start : start + count] += sizes[:, :count]
            for i, (panel, own) in enumerate(zip(panels, whiteners, strict=True)):
                _add_to_layer(projection.layers[i], start, panel, own, range(count))
                if probe is not None:
                    _add_to_layer(projection.probe[i], 0, panel, own, range(probe, probe + 1))

    def _couple(
        self,
        system: SchurComplement,
        panels: list[Floats],
        squares: Floats,
        explained: Floats,
        tolerance: float,
        floor: Floats,
        probe: int | None,
    ) -> Floats:
        """Turn each term's fit on its own into its part of the joint fit, in place.

        Returns the norm of the later terms' parts, relative to the columns' own.
        """
        spread, scale = system.graph.nodes.spread, system.scale[:, None]
        guess = np.zeros((len(scale), N_SIDES))
        if probe is not None:
            guess[:, probe] = np.random.default_rng(0).standard_normal(len(scale)) * system.kept
        norms = np.sqrt(np.where(squares > 0, squares, 1.0))
        with np.errstate(all="ignore"):
            alone = (
                np.concatenate([panel.reshape(-1, N_SIDES) for panel in panels[1:]]) * system.weight[:, None]
            )
            sides = (alone + system.apply(guess, panels[0])) * scale / spread(norms)
            sides[spread(self.failed)] = 0.0
            left = np.nan_to_num(1 - explained / norms**2)
        solution, converged = solve_schur(system, sides, left, tolerance, floor)
        self.failed |= ~converged
        beta = solution * scale * spread(norms)
        system.apply(-beta, panels[0])
        # For the probe this leaves the guess's own fit less the guess, which vanishes on the sample.
        for term, panel in enumerate(panels[1:]):
            panel[:] = (beta - guess)[system.cells.entries.of(term)].reshape(panel.shape)
        return np.sqrt(system.dot(solution, solution))


def _fit_levels(
    shape: TermShape, moments: Moments, whiteners: Floats, centres: Floats, start: int
) -> tuple[Floats, Floats]:
    """A panel of coefficients for one term on its own, and the squares that they explain per group."""
    panel, anchors, groups = (
        np.zeros((shape.key.size, shape.p, N_SIDES)),
        shape.anchors.copy(),
        shape.key.groups,
    )

    def fit(part: slice) -> Floats:
        explained = aligned_zeros(len(centres), N_SIDES)
        own = moments.table[part], moments.layout(), anchors[part], whiteners[part]
        kernels.fit_levels(*own, centres, groups[part], start, panel[part], explained)
        return explained

    return panel, np.sum(in_slices(fit, len(panel)), axis=0)


def _add_to_layer(
    layer: LevelCoefficients, target: int, panel: Floats, whiteners: Floats, columns: range
) -> None:
    """Make a layer subtract some columns of a panel too, from its `target` on."""
    place = layer.q + layer.n_targets + target * (layer.q + 1)

    def add(part: slice) -> None:
        kernels.add_to_layer(
            panel[part], whiteners[part], columns.start, len(columns), place, layer.table[part]
        )

    in_slices(add, len(panel))


def _values(block: Block) -> ColumnViews:
    return block.values


def _blank_layer(shape: TermShape, n_targets: int) -> LevelCoefficients:
    layer = LevelCoefficients.zeros(shape.anchors, n_targets)
    layer.table[shape.weight == 0] = np.nan
    return layer
