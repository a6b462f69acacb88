"""Put rows in order, and add up those that have equal keys.

Several integer columns are sorted as the digits of one number, by radix sort: pack them into as few words
as hold them, and sort stably by each word, from the least significant.
"""

from typing import NamedTuple

import numpy as np

from polars_fwl.kernels import allocation
from polars_fwl.kernels import codes as kernels
from polars_fwl.kernels.jit import Ints
from polars_fwl.runtime.index import build_index, widen
from polars_fwl.runtime.threads import in_slices

CACHED_BITS = 16  # The bins of a counting sort by this many bits stay in the cache.
WORD_BITS = 63  # Without the sign.


class _Digit(NamedTuple):
    words: Ints  # One for each row, from 0.
    bits: int


def sort_by_code(codes: Ints, low: int, bins: int, shift: int = 0) -> tuple[Ints, Ints | None]:
    """Where each bin `(code - low) >> shift` starts, and the stable order, or None if rows are in it."""
    starts = np.zeros(bins + 1, np.int64)
    if kernels.count_sorted(codes, low, shift, starts):
        return starts, None
    order = allocation.empty(len(codes), np.int64)
    kernels.sort_rows(codes, low, shift, starts.copy(), order)
    return starts, order


def gather(words: Ints, order: Ints, out: Ints | None = None) -> Ints:
    """`words[order]`, on threads."""
    gathered = allocation.empty(len(order), np.int64) if out is None else out
    in_slices(lambda part: kernels.gather(words, order[part], gathered[part]), len(order))
    return gathered


def lexical_order(columns: list[np.ndarray]) -> Ints:
    """The stable order of at least one row, by one column of integers after another."""
    n_rows = len(columns[0])
    row_bits = n_rows.bit_length()
    order = None  # While the rows are in order as they came.
    for digit in reversed(_digits(columns, WORD_BITS - row_bits)):
        words = digit.words if order is None else digit.words[order]
        if digit.bits <= CACHED_BITS:
            _, step = sort_by_code(words, 0, 1 << digit.bits)
        else:
            step = _order_of(words, row_bits)
        if step is not None:
            order = step if order is None else order[step]
    return np.arange(n_rows) if order is None else order


def _order_of(words: Ints, row_bits: int) -> Ints:
    """The stable order of the words, which it overwrites.

    NumPy sorts values several times faster than it finds their order, so the row's number rides in
    the low bits of the value.
    """
    words <<= row_bits
    words |= np.arange(len(words))
    words.sort()
    words &= _mask(row_bits)
    return words


def _digits(columns: list[np.ndarray], most_bits: int) -> list[_Digit]:
    """New words that sort as the columns do, the most significant first."""
    digits: list[_Digit] = []
    for column in columns:
        low, high = int(column.min()), int(column.max())
        words = np.subtract(column, low, dtype=np.int64)
        bits = (high - low).bit_length()
        if bits > most_bits:  # The column needs two digits.
            high_bits = bits - most_bits
            digits.append(_Digit((words >> most_bits) & _mask(high_bits), high_bits))
            digits.append(_Digit(words & _mask(most_bits), most_bits))
        elif digits and digits[-1].bits + bits <= most_bits:  # It fits behind the last one.
            shared, earlier_bits = digits.pop()
            shared <<= bits
            shared |= words
            digits.append(_Digit(shared, earlier_bits + bits))
        else:
            digits.append(_Digit(words, bits))
    return digits


def _mask(bits: int) -> int:
    return (1 << bits) - 1


def sum_equal_keys(
    keys: list[np.ndarray], amounts: list[np.ndarray]
) -> tuple[list[np.ndarray], list[np.ndarray]]:
    """The distinct keys, sorted if they are integers, and the sum of each amount, a vector or matrix."""
    order = lexical_order([_as_integers(key) for key in keys])
    keys = [key.take(order) for key in keys]
    is_boundary = np.zeros(len(order) + 1, bool)  # Between rows with different keys, and at both ends.
    is_boundary[[0, -1]] = True
    for key in keys:
        is_boundary[1:-1] |= key[1:] != key[:-1]
    starts = np.flatnonzero(is_boundary)
    n_distinct = len(starts) - 1

    def total(amount: np.ndarray) -> np.ndarray:
        sums = np.empty((n_distinct, *amount.shape[1:]))
        rows = np.ascontiguousarray(amount).reshape(len(amount), -1)
        kernels.sum_runs(rows, order, starts, sums.reshape(n_distinct, -1))
        return sums

    if n_distinct < len(order):
        keys = [key.take(starts[:-1]) for key in keys]
    return keys, [total(amount) for amount in amounts]


def _as_integers(key: np.ndarray) -> np.ndarray:
    """Floats become codes of their bits, which brings equal ones together."""
    if key.dtype.kind != "f":
        return key
    _, codes = build_index(widen([key]))
    return codes
