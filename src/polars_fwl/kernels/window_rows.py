"""What the kernels of a rolling fit are given: the rows, and the regression to fit on each window.

The rows are lined up, series after series and each in time order. A *position* is a place in that order.
A regression has k columns: p regressors, and then the outcome. The constant is not among them.
"""

from typing import NamedTuple

import numpy as np

from polars_fwl.kernels.doubledouble import Pair, exact_sum
from polars_fwl.kernels.jit import CodeMatrix, Codes, Floats, Matrix, Vector, at, inlined, subroutine

# A column is a NUMBER, which counts only where the row has a LEVEL of a KEY. So dummies take no memory.
NUMBER, KEY, LEVEL = range(3)
ONE = -1
ZERO = -2
EVERY_ROW = -1  # As a key.
MISSING = -1  # As a row's level.

# The origin of a trend's powers moves by steps of the form `COLUMN += SIGN * distance * LOWER_POWER`,
# where the distance is in the number TIME.
COLUMN, LOWER_POWER, SIGN, TIME = range(4)
CONSTANT = -1  # As the power below the first.

# The columns FIRST_DUMMY:DUMMIES_STOP of a factor hold a dummy for every one of its levels.
FIRST_DUMMY, DUMMIES_STOP = range(2)

# The fields of a result. The first two are the row's own, and the rest are its window's. The estimates
# are of the constant, the regressors and any absorbed levels. Their errors follow, in the same order.
RESIDUAL, FITTED, N_OBS, SIGMA, R_SQUARED, FIRST_ESTIMATE = range(6)

FROM_ZERO = -1  # As the origin of a trend.
NO_REFERENCE = -1


class LinedUpRows(NamedTuple):
    numbers: Matrix  # (numbers, positions). The times of trends come last.
    numbers_low: Matrix  # What Float64 lost of huge integers. Empty if there are none.
    keys: CodeMatrix  # (keys, positions)
    columns: CodeMatrix  # (NUMBER, KEY, LEVEL) of each.
    shifts: CodeMatrix  # (COLUMN, LOWER_POWER, SIGN, TIME) of each step.
    weights: Vector  # NaN where the row is missing.
    levels: Codes  # Of the absorbed factor. Empty if there is none.
    ticks: Codes  # What ages are measured on. Empty to count rows.
    half_lives_per_tick: float  # Zero without a half-life.
    decay_per_tick: float  # What the usual age of 1 does to a weight.


class Asked(NamedTuple):
    """The steps that the wanted fields need."""

    rows: bool  # Residuals or fitted values.
    only_seasons: bool  # Whether a residual is to subtract the factors' part of the fit, and no other.
    squares: bool  # Whether the outcome's sums of squares must be right.
    estimates: bool
    errors: bool


class Regression(NamedTuple):
    """What to fit on each window."""

    asked: Asked
    intercept: bool
    min_samples: int
    max_condition: float  # Past this, a window is solved again in double-double.
    usual_rows: float  # Rounding errors grow as the root of the rows. That limit allows for this many.
    relative_noise: Vector  # The rounding error of each column, as a share of its values.
    noise_floor: Vector  # The same, whatever its values.
    factors: CodeMatrix  # (FIRST_DUMMY, DUMMIES_STOP) of each factor that is not absorbed.
    origins: CodeMatrix  # For each time and position, the position that estimates measure powers from.
    reference: int  # The absorbed level that the others are compared with, if their estimates are needed.


class Variant(NamedTuple):
    """What a kernel is compiled for. Where these are constants, loops unroll and branches vanish."""

    k: int
    precise: bool  # Whether products are double-double.
    is_plain: bool  # Whether each column is simply a number, with no low half.
    has_levels: bool  # Whether there may be an absorbed factor.


@inlined
def level_at(rows: LinedUpRows, position: int, variant: Variant) -> int:
    return int(rows.levels[at(position)]) if variant.has_levels and len(rows.levels) else 0


@inlined
def _number_at(numbers: Floats, numbers_low: Floats, number: int, position: int) -> Pair:
    low = numbers_low[at(number), at(position)] if len(numbers_low) else 0.0
    return numbers[at(number), at(position)], low


@inlined
def column_at(rows: LinedUpRows, j: int, position: int, variant: Variant) -> Pair:
    if variant.is_plain:
        return rows.numbers[at(rows.columns[j, NUMBER]), at(position)], 0.0
    number = rows.columns[j, NUMBER]
    key = rows.columns[j, KEY]
    high = 1.0 if number == ONE else 0.0
    low = 0.0
    if number >= 0:
        high, low = _number_at(rows.numbers, rows.numbers_low, number, position)
    if key == EVERY_ROW:
        return high, low
    level = rows.keys[at(key), at(position)]
    if level == MISSING:
        return np.nan, 0.0
    dummy = 1.0 if level == rows.columns[j, LEVEL] else 0.0
    return high * dummy, low * dummy


@subroutine
def time_between(numbers: Floats, numbers_low: Floats, time: int, start: int, end: int) -> Pair:
    """How much a trend's time grows from one position, or FROM_ZERO, to another."""
    after, after_low = _number_at(numbers, numbers_low, time, end)
    if start == FROM_ZERO:
        return after, after_low
    before, before_low = _number_at(numbers, numbers_low, time, start)
    high, low = exact_sum(after, -before)
    return exact_sum(high, low + (after_low - before_low))
