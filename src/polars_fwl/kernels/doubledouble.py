"""Double-double arithmetic: a number is a pair (high, low) whose sum carries about 32 digits.

The rounding error of a sum or a product of two floats is itself a float, and can be found exactly. The
low half collects those errors. See Dekker (1971), "A floating-point technique for extending the
available precision".
"""

from polars_fwl.kernels.jit import inlined
from polars_fwl.kernels.machine import fma

type Pair = tuple[float, float]


@inlined
def exact_sum(a: float, b: float) -> Pair:
    """The rounded sum and its rounding error: Knuth's two-sum."""
    total = a + b
    part = total - a
    return total, (a - (total - part)) + (b - part)


@inlined
def product(a: float, a_low: float, b: float, b_low: float) -> Pair:
    high = a * b
    error = fma(a, b, -high)
    return high, error + (a * b_low + a_low * b)


@inlined
def add_product(total: float, total_low: float, a: float, a_low: float, b: float, b_low: float) -> Pair:
    """`total + a * b`."""
    term, term_low = product(a, a_low, b, b_low)
    high, low = exact_sum(total, term)
    return exact_sum(high, low + (total_low + term_low))


@inlined
def quotient(a: float, a_low: float, b: float, b_low: float) -> Pair:
    high = a / b
    remainder, _ = add_product(a, a_low, -high, 0.0, b, b_low)
    return exact_sum(high, remainder / b)
