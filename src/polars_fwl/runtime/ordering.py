"""Put rows in order, and add up those that have equal keys."""

import numpy as np

from polars_fwl.kernels import codes as kernels
from polars_fwl.kernels.jit import Ints
from polars_fwl.runtime.index import build_index, widen

CACHED_BINS = 65_536


def sort_by_code(codes: Ints, low: int, bins: int, shift: int = 0) -> tuple[Ints, Ints | None]:
    """Where each bin `(code - low) >> shift` starts, and the stable order, or None if rows are in it."""
    starts = np.zeros(bins + 1, np.int64)
    if kernels.count_sorted(codes, low, shift, starts):
        return starts, None
    order = np.empty(len(codes), np.int64)
    kernels.sort_rows(codes, low, shift, starts.copy(), order)
    return starts, order


def lexical_order(columns: list[np.ndarray]) -> Ints:
    """The stable order of at least one row, by one column of integers after another.

    NumPy sorts values several times faster than it finds their order, so the row's number rides in
    the low bits of the value.
    """
    row_bits, order = len(columns[0]).bit_length(), None
    for digit, width in reversed(_digits(columns, 63 - row_bits)):
        words = digit if order is None else digit[order]
        step = sort_by_code(words, 0, 1 << width)[1] if 1 << width <= CACHED_BINS else _sort(words, row_bits)
        if step is not None:
            order = step if order is None else order[step]
    return np.arange(len(columns[0])) if order is None else order


def _sort(words: Ints, row_bits: int) -> Ints:
    """The order of the words, which it overwrites."""
    words <<= row_bits
    words |= np.arange(len(words))
    words.sort()
    words &= (1 << row_bits) - 1
    return words


def _digits(columns: list[np.ndarray], bits: int) -> list[tuple[Ints, int]]:
    """New words that sort as the columns do, each with its width of at most `bits`."""
    digits: list[tuple[Ints, int]] = []
    for column in columns:
        low = int(column.min())
        words, width = np.subtract(column, low, dtype=np.int64), (int(column.max()) - low).bit_length()
        if width > bits:
            digits.append((words >> bits & (1 << width - bits) - 1, width - bits))
            digits.append((words & (1 << bits) - 1, bits))
        elif digits and digits[-1][1] + width <= bits:
            major, major_width = digits.pop()
            major <<= width
            major |= words
            digits.append((major, major_width + width))
        else:
            digits.append((words, width))
    return digits


def sum_equal_keys(
    keys: list[np.ndarray], amounts: list[np.ndarray]
) -> tuple[list[np.ndarray], list[np.ndarray]]:
    """The distinct keys, sorted if they are integers, and the sum of each amount, a vector or matrix."""
    order = lexical_order([build_index(widen([key]))[1] if key.dtype.kind == "f" else key for key in keys])
    keys, is_first = [key.take(order) for key in keys], np.zeros(len(order) + 1, bool)
    is_first[[0, -1]] = True
    for key in keys:
        is_first[1:-1] |= key[1:] != key[:-1]
    starts = np.flatnonzero(is_first)

    def total(amount: np.ndarray) -> np.ndarray:
        sums = np.empty((len(starts) - 1, *amount.shape[1:]))
        rows = np.ascontiguousarray(amount).reshape(len(amount), -1)
        kernels.sum_runs(rows, order, starts, sums.reshape(len(sums), -1))
        return sums

    distinct = keys if len(starts) > len(order) else [key.take(starts[:-1]) for key in keys]
    return distinct, [total(amount) for amount in amounts]
