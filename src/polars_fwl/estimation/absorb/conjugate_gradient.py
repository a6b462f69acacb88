"""Conjugate gradient, for every group and every column of a panel at once.

It needs few steps on a well-connected graph, where a factor would fill in. On a badly connected
one it crawls, but there the factor is sparse. So slow progress triggers an attempt to factor, and
the factor then serves as the preconditioner. Arrays of states and sizes are (groups, 4).
"""

import numpy as np

from polars_fwl.estimation.absorb.schur import SchurComplement
from polars_fwl.kernels.jit import Flags, Floats

MAX_STEPS = 10_000
PATIENT_STEPS, PATIENCE = 300, 50  # After so many steps, a factor is worth so many times the work.
# Once rounding errors are all that is left, residuals grow again. If their squares fell under
# STALLED and have since grown by REBOUND, the best solution so far is the answer.
# A refinement starts from little but rounding errors, so it stalls sooner.
STALLED, STALLED_IN_REFINEMENT, REBOUND = 1e-16, 1e-12, 1e4


def solve_schur(
    system: SchurComplement, sides: Floats, left: Floats, tolerance: float, floor: Floats
) -> tuple[Floats, Flags]:
    """Solve for a panel, and say which groups converged.

    Columns have norm 1 in each group, and `left` is the share of their squares that the largest
    term leaves. A solve stops when the error of the residuals is bounded by `tolerance` times
    their norm, or when its own residual is under the `floor`.
    """
    search = _Search(system, sides, left, STALLED if tolerance else STALLED_IN_REFINEMENT)
    search.stop_where_done(tolerance, floor)
    for step in range(MAX_STEPS):
        if not search.active.any():
            break
        search.advance()
        search.stop_where_stalled()
        work = system.usual_work * (PATIENCE if step > PATIENT_STEPS else 1)
        if step >= 2 and search.is_slow() and system.factor_all(work):
            search.restart()
        search.stop_where_done(tolerance, floor)
    return search.solution, np.asarray(~search.active.any(axis=1))


class _Search:
    def __init__(self, system: SchurComplement, sides: Floats, left: Floats, stalled: float) -> None:
        self.system, self.spread, self.stalled = system, system.graph.nodes.spread, stalled
        self.solution, self.residual, self.left = np.zeros_like(sides), sides.copy(), left.copy()
        self.active, self.is_stuck = np.ones(left.shape, bool), np.zeros(left.shape, bool)
        self.restart()

    def restart(self) -> None:
        self.direction = self.system.precondition(self.residual)
        self.sizes = [self.system.dot(self.residual, self.direction)]  # The last few squared residuals.
        # The trace of the inverse Lanczos matrix bounds one over its smallest eigenvalue.
        self.inverse_trace, self.growth = np.ones_like(self.left), np.ones_like(self.left)
        self.smallest, self.best = np.minimum(self.sizes[0], self.stalled), self.solution.copy()

    def advance(self) -> None:
        system, size, active = self.system, self.sizes[-1], self.active
        product = system.multiply(self.direction)
        curvature = system.dot(self.direction, product)
        length = np.divide(size, curvature, out=np.zeros_like(size), where=active & (curvature > 0))
        self.solution += self.spread(length) * self.direction
        self.residual -= self.spread(length) * product
        self.left -= length * size
        self.inverse_trace += length * self.growth
        self.is_stuck = length <= 0

        steepest = system.precondition(self.residual)
        self.sizes = [*self.sizes[-2:], system.dot(self.residual, steepest)]
        ratio = np.divide(self.sizes[-1], size, out=np.zeros_like(size), where=active)
        self.direction, self.growth = steepest + self.spread(ratio) * self.direction, 1 + ratio * self.growth

    def stop_where_done(self, tolerance: float, floor: Floats) -> None:
        size = abs(self.sizes[-1])
        self.active &= size > floor**2
        if len(self.sizes) > 1:  # The bound needs a step.
            self.active &= size * self.inverse_trace > tolerance**2 * self.left
        if self.system.factor:  # It magnifies rounding errors too, so the plain residual has a say.
            plain = self.system.dot(self.residual, self.residual)
            self.active &= plain > np.where(self.is_stuck, floor * 10, floor / 10) ** 2

    def stop_where_stalled(self) -> None:
        size = self.sizes[-1]
        if (improved := self.active & (size < self.smallest)).any():
            self.smallest[improved] = size[improved]
            np.copyto(self.best, self.solution, where=self.spread(improved))
        if (
            stalled := self.active & (self.smallest < self.stalled) & ~(size < REBOUND * self.smallest)
        ).any():
            self.active &= ~stalled
            np.copyto(self.solution, self.best, where=self.spread(stalled))

    def is_slow(self) -> bool:
        return bool(
            (self.active & (self.sizes[-1] > 0.05 * self.sizes[0]) & (self.smallest >= STALLED)).any()
        )
