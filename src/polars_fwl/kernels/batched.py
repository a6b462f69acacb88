"""Arithmetic on a batch of numbers at once, in loops that the compiler turns into vector instructions.

A batch is an array (halves, room) of which the first n entries count. With one half it is Float64, and
with two it is double-double. So the same algorithm runs in either precision, by the shape of its arrays.
"""

import math

import numpy as np

from polars_fwl.kernels.doubledouble import add_product, product, quotient
from polars_fwl.kernels.jit import Floats, Ints, at, subroutine
from polars_fwl.kernels.machine import LINE_BYTES, LINE_WORDS, WORD_BYTES

HIGH, LOW = 0, 1


def zeros(*shape: int) -> Floats:
    """An array that starts on a cache line, where vector instructions read it fastest."""
    memory = np.zeros(math.prod(shape) + LINE_WORDS)
    first = -memory.ctypes.data % LINE_BYTES // WORD_BYTES
    return memory[first : first + math.prod(shape)].reshape(shape)


@subroutine
def fill(out: Floats, value: float, n: int) -> None:
    for half in range(len(out)):
        for i in range(n):
            out[half, i] = value if half == HIGH else 0.0


@subroutine
def copy(out: Floats, values: Floats, n: int) -> None:
    for half in range(len(out)):
        for i in range(n):
            out[half, i] = values[half, i]


@subroutine
def take(out: Floats, values: Floats, places: Ints, n: int) -> None:
    for half in range(len(out)):
        for i in range(n):
            out[half, i] = values[half, at(places[i])]


@subroutine
def multiply(out: Floats, a: Floats, b: Floats, n: int) -> None:
    if len(out) == 1:
        for i in range(n):
            out[HIGH, i] = a[HIGH, i] * b[HIGH, i]
        return
    for i in range(n):
        out[HIGH, i], out[LOW, i] = product(a[HIGH, i], a[LOW, i], b[HIGH, i], b[LOW, i])


@subroutine
def add_products(total: Floats, sign: float, a: Floats, b: Floats, n: int) -> None:
    """`total += sign * a * b`, where the sign is 1 or -1."""
    if len(total) == 1:
        for i in range(n):
            total[HIGH, i] += sign * a[HIGH, i] * b[HIGH, i]
        return
    for i in range(n):
        total[HIGH, i], total[LOW, i] = add_product(
            total[HIGH, i], total[LOW, i], sign * a[HIGH, i], sign * a[LOW, i], b[HIGH, i], b[LOW, i]
        )


@subroutine
def invert(out: Floats, values: Floats, n: int) -> None:
    """The reciprocal of each positive value, and zero for the others."""
    if len(out) == 1:
        for i in range(n):
            out[HIGH, i] = 1 / values[HIGH, i] if values[HIGH, i] > 0 else 0.0
        return
    for i in range(n):
        high, low = quotient(1.0, 0.0, values[HIGH, i], values[LOW, i])
        out[HIGH, i] = high if values[HIGH, i] > 0 else 0.0
        out[LOW, i] = low if values[HIGH, i] > 0 else 0.0
