"""An aggregation that takes the keys of its `.over`, and gives each row the value of its group."""

from dataclasses import dataclass

import polars as pl

from polars_fwl.expr.call import Work


@dataclass(frozen=True, eq=False)
class Spread:
    """Work that gives a value for each row, from work that gives one for each group."""

    work: Work
    group_column: str  # The key that the work is given, in place of all the others.
    dtype: pl.DataType
    most_groups: int  # To work on at once, so that memory does not grow with their number.

    def __call__(self, frame: pl.DataFrame, keys: tuple[str, ...]) -> pl.Series:
        from polars_fwl.design.keys import dense_codes_by_name

        if not frame.height:
            return pl.Series(dtype=self.dtype)
        n_groups, codes = dense_codes_by_name(frame, keys)
        frame = frame.with_columns(pl.Series(self.group_column, codes))
        is_whole = n_groups <= self.most_groups
        values = []
        for first in range(0, n_groups, self.most_groups):
            rows = frame if is_whole else frame.filter((codes >= first) & (codes < first + self.most_groups))
            values.append(self.work(rows, (self.group_column,)))
        return pl.concat(values).rechunk()[codes]
