"""The range of a column in each level, and Chebyshev polynomials over it.

With u the column scaled to [-1, 1], `T[0] = 1`, `T[1] = u` and `T[n + 1] = 2 u T[n] - T[n - 1]`. They
span the same functions as powers do, but are far from collinear.
"""

from polars_fwl.kernels.jit import Codes, Matrix, OutMatrix, Vector, at, kernel
from polars_fwl.kernels.tiles import level_of


@kernel
def widen_ranges(values: Vector, weights: Vector, codes: Codes, ranges: OutMatrix) -> None:
    """Lower `ranges[level]` to minus the largest and the smallest value of rows with weight."""
    for i in range(len(values)):
        if weights[i] > 0:
            level = at(level_of(codes, i))
            ranges[level, 0] = min(ranges[level, 0], -values[i])
            ranges[level, 1] = min(ranges[level, 1], values[i])


@kernel
def chebyshev(times: Vector, codes: Codes, spans: Matrix, out: OutMatrix) -> None:
    """Chebyshev polynomials of degree 1 and up, over each level's (centre, half width)."""
    for i in range(len(times)):
        level = level_of(codes, i)
        u = (times[i] - spans[level, 0]) / spans[level, 1]
        previous, current = 1.0, u
        for degree in range(len(out)):
            out[degree, i] = current
            previous, current = current, 2 * u * current - previous
