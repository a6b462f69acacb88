"""Solve `S x = c` by preconditioned conjugate gradient (Hestenes and Stiefel 1952).

S is the scaled Schur complement, and M its preconditioner: the identity, or a factorisation. From x = 0,
with the residual r = c and the direction d = M r, a step is

    length = r'M r / d'S d,    x += length d,    r -= length S d,
    ratio  = the new r'M r over the old one,     d = M r + ratio d

It needs few steps on a well-connected graph, where a factor would fill in. On a badly connected one it
crawls, but there the factor is sparse. So slow progress triggers an attempt to factor.

What matters is the error in the residuals of v, the column behind c, on the absorbed terms. Its squared
norm is `r'S^+ r`, which is at most the *size* `r'M r` over the smallest positive eigenvalue of M S. The
steps build the Lanczos matrix of M S, and the trace of that matrix's inverse estimates one over that
eigenvalue. Each step also lowers the sum of the squares of those residuals by `length * r'M r`. So their
relative error is estimated without reading any rows.

A search has converged once any of four things holds:

1. That estimate is within the tolerance.
2. The size is under the square of the floor, which stands for the rounding errors in c.
3. M is a factor, and the plain norm of r is near the floor: see `PLAIN_MARGIN`.
4. It has stalled: the size became tiny, and then grew again. Its best solution is the answer.

It has failed if it meets none of them in `MAX_STEPS`, or if its size stops being a finite number before.

Each group and each right-hand side has its own lengths and stops by itself. Vectors are
(coefficients, N_SIDES), and the numbers that steer them are (groups, N_SIDES).
"""

import numpy as np

from polars_fwl.estimation.absorb.schur import SchurComplement
from polars_fwl.kernels.jit import Flags, Floats

MAX_STEPS = 10_000
# Progress is slow if two steps leave more than this share of `r'M r`. Faster, a solve ends within the
# few dozen steps that a factor would cost anyway.
SLOW = 0.05
# After PATIENT_STEPS, a factor is worth PATIENCE times the usual work.
PATIENT_STEPS = 300
PATIENCE = 50
# Once rounding errors are all that is left, residuals grow again. If `r'M r` fell under STALLED and has
# since grown by REBOUND, the best solution so far is the answer.
STALLED = 1e-16
STALLED_IN_REFINEMENT = 1e-12  # A refinement starts from little but rounding errors, so it stalls sooner.
REBOUND = 1e4
# A factor magnifies rounding errors in `r'M r`, so a search also stops when the plain residual is this
# factor under the floor. If no step can be taken, it may be the same factor above.
PLAIN_MARGIN = 10


def solve_schur(
    system: SchurComplement, sides: Floats, unexplained: Floats, tolerance: float, floor: Floats
) -> tuple[Floats, Flags]:
    """Solve for `N_SIDES` right-hand sides, and say which groups converged.

    The columns behind the sides have norm 1 in each group, and `unexplained` is the share of their
    squares that the largest term leaves. A `tolerance` of zero marks a refinement.
    """
    search = _Search(system, sides, unexplained, is_refinement=tolerance == 0)
    search.stop_where_done(tolerance, floor)
    for step in range(MAX_STEPS):
        if not search.active.any():
            break
        search.advance()
        search.stop_where_stalled()
        if step > 0 and search.is_slow():
            patience = PATIENCE if step > PATIENT_STEPS else 1
            if system.factor_all(system.usual_work * patience):
                search.restart()
        search.stop_where_done(tolerance, floor)
    return search.solution, np.asarray(~(search.active | search.is_broken).any(axis=1))


class _Search:
    """The state between steps."""

    def __init__(
        self, system: SchurComplement, sides: Floats, unexplained: Floats, *, is_refinement: bool
    ) -> None:
        self.system = system
        self.is_refinement = is_refinement
        self.stalled = STALLED_IN_REFINEMENT if is_refinement else STALLED
        self.solution = np.zeros_like(sides)
        self.residual = sides.copy()
        self.unexplained = unexplained.copy()
        self.active = np.ones(unexplained.shape, bool)
        self.is_stuck = np.zeros(unexplained.shape, bool)
        self.is_broken = np.zeros(unexplained.shape, bool)  # By NaN or infinity, short of an answer.
        self.restart()

    def per_coefficient(self, values: np.ndarray) -> np.ndarray:
        """Each group's row for each of its coefficients. A copy, since broadcasting short rows is slow."""
        nodes = self.system.graph.nodes
        return values.take(nodes.groups, axis=0) if len(nodes.groups) else values.repeat(nodes.size, axis=0)

    def restart(self) -> None:
        """Forget the earlier directions, as a new preconditioner requires."""
        self.direction = self.system.precondition(self.residual)
        self.sizes = [self.system.dot(self.residual, self.direction)]  # The last three, the latest last.
        # The eigenvalues are of order 1 or less. Starting at 1 keeps a few lucky steps from saying otherwise.
        self.inverse_trace = np.ones_like(self.unexplained)
        self.trace_per_length = np.ones_like(self.unexplained)  # What the next step adds to it.
        self.smallest_size = np.minimum(self.sizes[-1], self.stalled)
        self.best_solution = self.solution.copy()

    def advance(self) -> None:
        system, size = self.system, self.sizes[-1]
        product = system.multiply(self.direction)
        curvature = system.dot(self.direction, product)
        length = _quotient(size, curvature, where=self.active & (curvature > 0))
        lengths = self.per_coefficient(length)
        self.solution += lengths * self.direction
        self.residual -= lengths * product
        self.unexplained -= length * size
        self.inverse_trace += length * self.trace_per_length
        self.is_stuck = length <= 0

        steepest = system.precondition(self.residual)
        new_size = system.dot(self.residual, steepest)
        ratio = _quotient(new_size, size, where=self.active)
        self.direction = steepest + self.per_coefficient(ratio) * self.direction
        self.trace_per_length = 1 + ratio * self.trace_per_length
        self.sizes = [*self.sizes[-2:], new_size]

    def stop_where_done(self, tolerance: float, floor: Floats) -> None:
        size = abs(self.sizes[-1])
        self.is_broken |= self.active & ~np.isfinite(size)
        self.active &= ~self.is_broken & (size > floor**2)
        if len(self.sizes) > 1:  # The estimate of the error needs a step.
            squared_error = size * self.inverse_trace
            self.active &= squared_error > tolerance**2 * self.unexplained
        if self.system.factor:
            plain_floor = np.where(self.is_stuck, floor * PLAIN_MARGIN, floor / PLAIN_MARGIN)
            self.active &= self.system.dot(self.residual, self.residual) > plain_floor**2

    def stop_where_stalled(self) -> None:
        size = self.sizes[-1]
        has_improved = self.active & (size < self.smallest_size)
        if has_improved.any():
            self.smallest_size[has_improved] = size[has_improved]
            np.copyto(self.best_solution, self.solution, where=self.per_coefficient(has_improved))

        has_rebounded = ~(size < REBOUND * self.smallest_size)  # NaN counts too.
        has_stalled = self.active & (self.smallest_size < self.stalled) & has_rebounded
        if has_stalled.any() and not self.is_refinement:
            # The factor hides a faint link from the size, which rebounds when the search comes to it.
            has_stalled &= ~self.system.faint_links()[:, None]
        if has_stalled.any():
            self.active &= ~has_stalled
            np.copyto(self.solution, self.best_solution, where=self.per_coefficient(has_stalled))

    def is_slow(self) -> bool:
        """Whether some search gains little, and not because only rounding errors are left."""
        gains_little = self.sizes[-1] > SLOW * self.sizes[0]
        return bool((self.active & gains_little & (self.smallest_size >= STALLED)).any())


def _quotient(numerator: Floats, denominator: Floats, where: Flags) -> Floats:
    """Zero elsewhere, which leaves a finished search where it is."""
    return np.divide(numerator, denominator, out=np.zeros_like(numerator), where=where)
