"""Two-sided tail areas of Student's t with many degrees of freedom, several times faster than in general.

With n degrees of freedom, `T = n / 2 - 1 / 4` and `s = log(1 + t^2 / n)`, the tail is proportional to

    integral from s to infinity of exp(-T v) v^(-1/2) f(v) dv,    where f(v) = (sinh(v / 2) / (v / 2))^(-1/2).

Write f as the power series `sum(c[i] v^(2i))`. The integral is then a sum of incomplete gamma functions,

    sum(c[i] T^(-2i) Gamma(2i + 1/2, T s)) / sqrt(T),

which follow from `Gamma(1/2, u) = sqrt(pi) erfc(sqrt(u))` and `Gamma(z + 1, u) = z Gamma(z, u) + u^z / e^u`.
Dividing by the same sum at s = 0 gives the constant. This is the expansion of the incomplete beta function
in DiDonato and Morris (1992). Nothing in it cancels, so tiny areas keep their digits.
"""

import math

import numpy as np

from polars_fwl.kernels.jit import OutVector, Vector, inlined, kernel

# The series of f converges for v under 2 pi. Within these bounds, this many terms leave only rounding errors.
MIN_DF = 20
MAX_LOG = 1.0  # Of s.
N_TERMS = 14


def _series_of_f() -> np.ndarray:
    """The coefficients of a power of a power series, by Euler's recurrence."""
    base = [1 / (4**i * math.factorial(2 * i + 1)) for i in range(N_TERMS)]
    series = [1.0]
    for n in range(1, N_TERMS):
        series.append(sum((i / 2 - n) * base[i] * series[n - i] for i in range(1, n + 1)) / n)
    return np.array(series)


SERIES = _series_of_f()


@inlined
def _integral(rate: float, s: float) -> float:
    """The sum above, where `rate` is T. `gamma` and `step` both carry a power of 1 / T."""
    u = rate * s
    inverse_rate = 1 / rate
    gamma = math.sqrt(math.pi) * math.erfc(math.sqrt(u))
    step = math.sqrt(u) * math.exp(-u) * inverse_rate
    total = gamma
    for i in range(1, N_TERMS):
        for z in (2 * i - 1.5, 2 * i - 0.5):
            gamma = z * inverse_rate * gamma + step
            step *= s
        term = SERIES[i] * gamma
        if total + term == total:
            break
        total += term
    return total


@kernel
def two_sided_tails(statistics: Vector, df: Vector, out: OutVector) -> None:
    """NaN where the expansion does not reach."""
    known_df = whole = 0.0
    for i in range(len(out)):
        s = math.log1p(statistics[i] ** 2 / df[i])
        out[i] = np.nan
        if MIN_DF <= df[i] < np.inf and s <= MAX_LOG:
            rate = df[i] / 2 - 0.25
            if df[i] != known_df:  # A group's terms come together, and usually share it.
                known_df = df[i]
                whole = _integral(rate, 0.0)
            out[i] = min(_integral(rate, s) / whole, 1.0)
