"""Where things lie in the two packed tables that have one row for each level.

A pass over the data visits levels at random, so its cost is the number of cache lines that it
touches. That is why a level's numbers lie side by side in one row, and not in several named arrays.
Kernels and NumPy code both take the positions from here. (A column's spec is laid out in `tiles`.)
"""

from collections.abc import Callable
from typing import NamedTuple, cast

from numba.extending import register_jitable


def _also_in_kernels[**P, R](function: Callable[P, R]) -> Callable[P, R]:
    """Let kernels call a plain function. It is inlined, so constant arguments give constant positions."""
    return cast("Callable[P, R]", register_jitable(forceinline=True, _nrt=False)(function))


class MomentsRow(NamedTuple):
    """Where each part of a level's moments starts.

    Let `z = [1, columns - anchors]`, and let w be the weight. The row holds the count, the anchors,
    and then the upper triangle of `sum(w z z')`, line by line. Only the lines of the constant and
    the `leading` columns are whole. Of each later line just the square is kept, or nothing if the
    row ends before it. For two leading columns a and b, and two more, x and y:

        count | anchors: a b x y | weight | sums: a b x y | products: aa ab ax ay  bb bx by  xx yy
    """

    observations: int  # The count of rows, or of their frequencies.
    anchors: int
    weight: int  # The triangle starts here, with the constant's square.
    sums: int
    products: int


@_also_in_kernels
def moments_row(k: int) -> MomentsRow:
    """The layout for k columns."""
    return MomentsRow(0, 1, 1 + k, 2 + k, 2 + 2 * k)


@_also_in_kernels
def line_length(a: int, k: int, leading: int) -> int:
    """How many of the products `z[a] * z[a:]` the triangle keeps."""
    return k + 1 - a if a <= leading else 1


def moments_width(k: int, leading: int, squares: bool) -> int:
    """The length of a row, with or without the squares of the later columns."""
    whole_lines = (leading + 1) * (2 * k + 2 - leading) // 2  # k + 1 numbers, then k, and so on.
    later_squares = k - leading if squares else 0
    return moments_row(k).weight + whole_lines + later_squares


class CoefficientRow(NamedTuple):
    """Where each part of a level's fitted coefficients starts.

    The row holds an anchor for each column, and then for each target minus its coefficients on
    `[1, regressors - anchors]`. A residual is so the sum of `target - anchor` and those products.
    For two regressors a and b, and two targets x and y:

        regressor anchors: a b | target anchors: x y | minus coefficients: x1 xa xb  y1 ya yb
    """

    regressor_anchors: int
    target_anchors: int
    minus_coefficients: int
    per_target: int  # How many of those each target has.
    width: int


@_also_in_kernels
def coefficient_row(q: int, n_targets: int) -> CoefficientRow:
    """The layout for q regressors beside the constant."""
    return CoefficientRow(0, q, q + n_targets, q + 1, q + n_targets * (q + 2))


def count_targets(q: int, width: int) -> int:
    """How many targets a row of coefficients holds, given its length."""
    return (width - q) // (q + 2)
