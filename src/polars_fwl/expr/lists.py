"""Groups that arrive as the rows of list columns, and results that go back as such rows."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import reduce

import numpy as np
import polars as pl

from polars_fwl.errors import DataError
from polars_fwl.kernels.jit import Ints

_SAME_IN_ARROW = (pl.Float64, pl.Float32, pl.Int64, pl.Int32, pl.Int16, pl.Int8, pl.Date, pl.Datetime)


@dataclass(frozen=True)
class Groups:
    """Columns that hold one group after another."""

    columns: list[pl.Series]
    lengths: Ints  # The number of rows in each group.

    @classmethod
    def of(cls, lists: Sequence[pl.Series]) -> Groups:
        """As in Polars, one value is stretched to the length of its group, and one list to all the groups."""
        flat = [_flattened(column) for column in lists]
        lengths = reduce(_common_lengths, (counts for _, counts in flat))
        return cls([_stretched(values, counts, lengths) for values, counts in flat], lengths)

    def pieces(self, rows: int, most_groups: int) -> Iterator[Groups]:
        """Runs of whole groups, each of about `rows` rows."""
        ends = self.lengths.cumsum()
        if ends[-1] <= rows and len(ends) <= most_groups:
            yield self
            return
        first = 0
        while first < len(ends):
            start = int(ends[first] - self.lengths[first])
            last = int(np.searchsorted(ends, start + rows))
            stop = min(last + 1, first + most_groups, len(ends))
            columns = [column[start : int(ends[stop - 1])] for column in self.columns]
            yield Groups(columns, self.lengths[first:stop])
            first = stop

    def with_none_empty(self) -> Groups:
        """A group with no rows is given one row of nulls."""
        if self.lengths.all():
            return self
        lengths = np.maximum(self.lengths, 1)
        is_given = np.repeat(self.lengths > 0, lengths)
        rows = pl.Series(np.cumsum(is_given) - 1).set(pl.Series(~is_given), None)
        return Groups([column.gather(rows) for column in self.columns], lengths)

    def numbers(self) -> pl.Series:
        """The group of each row."""
        return pl.Series(np.arange(len(self.lengths)).repeat(self.lengths))

    def as_lists(self, values: pl.Series) -> pl.Series:
        """One list for each group. The values are not copied."""
        if len(self.lengths) == 1:
            return values.implode()
        import pyarrow as pa

        portable = values.cast(pl.String) if values.dtype in (pl.Int128, pl.UInt128) else values  # For Arrow.
        offsets = np.concatenate([[0], self.lengths.cumsum()])
        lists = pa.LargeListArray.from_arrays(
            offsets, portable.to_arrow(compat_level=pl.CompatLevel.newest())
        )
        return pl.Series(lists).cast(pl.List(values.dtype))


def _flattened(lists: pl.Series) -> tuple[pl.Series, Ints]:
    """The values of all the lists, and the length of each."""
    if len(lists) == 1:
        values: pl.Series = lists.item()
        return values, np.array([len(values)])
    assert isinstance(lists.dtype, pl.List)
    if lists.dtype.inner.base_type() in _SAME_IN_ARROW:  # Arrow shows the buffers, where Polars may copy.
        array = lists.to_arrow()
        return pl.Series(array.flatten()), np.diff(array.offsets.to_numpy())
    lists = lists.alias("lists")  # Polars would read some names as patterns.
    return lists.explode(empty_as_null=False), lists.list.len().to_numpy().astype(np.int64)


def _common_lengths(first: Ints, second: Ints) -> Ints:
    if np.array_equal(first, second):
        return first
    first, second = np.broadcast_arrays(first, second)
    clashes = np.flatnonzero((first != second) & (first != 1) & (second != 1))
    if len(clashes):
        sizes = sorted([int(first[clashes[0]]), int(second[clashes[0]])])
        raise DataError(f"The inputs differ in length: {sizes}. Filter the frame, not one expression.")
    return np.where(first == 1, second, first)


def _stretched(values: pl.Series, counts: Ints, lengths: Ints) -> pl.Series:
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
