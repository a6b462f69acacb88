"""Groups that arrive as the rows of list columns, and results that go back as such rows."""

from collections.abc import Sequence

import numpy as np
import polars as pl

from polars_fwl.errors import DataError
from polars_fwl.kernels.jit import Ints


def flatten(lists: Sequence[pl.Series]) -> tuple[list[pl.Series], Ints]:
    """The values of each column, one group after another, and the number of rows in each group.

    As in Polars, one value is stretched to the length of its group, and one list to all the groups.
    """
    lists = [column.alias("lists") for column in lists]  # Polars would read some names as patterns.
    counts = [column.list.len().to_numpy().astype(np.int64) for column in lists]
    lengths = counts[0]
    for other in counts[1:]:
        lengths = _common_lengths(lengths, other)
    return [_values(column, count, lengths) for column, count in zip(lists, counts, strict=True)], lengths


def _common_lengths(first: Ints, second: Ints) -> Ints:
    if np.array_equal(first, second):
        return first
    first, second = np.broadcast_arrays(first, second)
    clashes = np.flatnonzero((first != second) & (first != 1) & (second != 1))
    if len(clashes):
        sizes = sorted([int(first[clashes[0]]), int(second[clashes[0]])])
        raise DataError(f"The inputs differ in length: {sizes}. Filter the frame, not one expression.")
    return np.where(first == 1, second, first)


def _values(column: pl.Series, counts: Ints, lengths: Ints) -> pl.Series:
    values = column.explode(empty_as_null=False, keep_nulls=False)
    if np.array_equal(counts, lengths):
        return values
    if len(values) == 1:
        return values.new_from_index(0, int(lengths.sum()))
    # Each row reads its group's first value, plus its position there unless the group has only one.
    positions = np.arange(lengths.sum()) - np.repeat(_starts(lengths), lengths)
    firsts = np.repeat(np.broadcast_to(_starts(counts), lengths.shape), lengths)
    is_scalar = np.repeat(np.broadcast_to(counts == 1, lengths.shape), lengths)
    return values.gather(np.where(is_scalar, firsts, firsts + positions))


def _starts(lengths: Ints) -> Ints:
    return np.cumsum(lengths) - lengths


def group_numbers(lengths: Ints) -> Ints:
    """The group of each row."""
    return np.repeat(np.arange(len(lengths)), lengths)


def as_lists(values: pl.Series, lengths: Ints) -> pl.Series:
    """One list for each group. The values are not copied."""
    if len(lengths) == 1:
        return values.implode()
    import pyarrow as pa

    offsets = np.concatenate([[0], np.cumsum(lengths)])
    return pl.Series(pa.LargeListArray.from_arrays(offsets, values.to_arrow()))
