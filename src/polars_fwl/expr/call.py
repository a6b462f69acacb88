"""One call to Python for many groups, in any context.

Polars calls an ordinary Python function once for each group, which is far too slow. So each input is
imploded, and a group becomes one row of a list column. The function is then elementwise: it gets
many whole groups in a call, however Polars splits them into batches, and handles them all at once.
Outside any groups there is one such row.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import polars as pl

from polars_fwl.expr.inputs import Sent
from polars_fwl.spec.inputs import broadcast
from polars_fwl.spec.labels import numbered

# A batch is worked through in pieces, so that working memory does not grow with it.
_ROWS_IN_A_PIECE = 2_000_000
_PRODUCTS_IN_A_PIECE = 8_000_000

type Work = Callable[[pl.DataFrame, tuple[str, ...]], pl.Series]  # Takes the rows, and their key columns.


def most_groups(width: int) -> int:
    """In one piece of work that keeps the cross-products of `width` columns for each."""
    return max(_PRODUCTS_IN_A_PIECE // (width + 1) ** 2, 1)


@dataclass(frozen=True, eq=False)
class Call:
    """Work on the columns that Polars will send. The first of them names the result."""

    columns: Sequence[Sent]
    keys: tuple[str, ...]  # Those that split the rows further than the context does.
    work: Work
    dtype: pl.DataType
    is_aggregation: bool = False  # The work gives a value for each group, in order, and not for each row.
    width: int = 1  # How many columns' cross-products the work keeps for each group.

    def expr(self, *, may_be_grouped: bool) -> pl.Expr:
        """Whole columns are never copied, but within groups Polars would send them a group at a time."""
        exprs = [column.expr for column in self.columns]
        if not may_be_grouped:
            return pl.map_batches(exprs, self._on_columns, self.dtype)
        lists = [expr.implode() for expr in exprs]
        if self.is_aggregation:
            return pl.map_batches(lists, self._on_lists, self.dtype, is_elementwise=True)
        results = pl.map_batches(lists, self._on_lists, pl.List(self.dtype), is_elementwise=True)
        rows = results.explode(empty_as_null=False)
        if "pl.field(" in str(exprs[0]):  # `struct.with_fields` must be shown that the length is kept.
            return rows.gather(pl.int_range(pl.len()))
        return rows

    # Polars offers `return_dtype`, and calls again without it if that is refused.
    def _on_columns(self, series: Sequence[pl.Series], **_: Any) -> pl.Series:
        return self.work(self._frame(broadcast(series)), self.keys)

    def _on_lists(self, series: Sequence[pl.Series], **_: Any) -> pl.Series:
        from polars_fwl.expr.lists import Groups

        groups = Groups.of(series)
        if not len(groups.lengths):
            return pl.Series(dtype=self.dtype if self.is_aggregation else pl.List(self.dtype))
        group_column = numbered("group", [column.name for column in self.columns])
        results = []
        for piece in groups.pieces(_ROWS_IN_A_PIECE, most_groups(self.width)):
            if self.is_aggregation:
                piece = piece.with_none_empty()
            frame, keys = self._frame(piece.columns), self.keys
            if len(piece.lengths) > 1:
                frame.hstack([piece.numbers().alias(group_column)], in_place=True)
                keys = (group_column, *keys)
            result = self.work(frame, keys)
            results.append(result if self.is_aggregation else piece.as_lists(result))
        return pl.concat(results)

    def _frame(self, series: Sequence[pl.Series]) -> pl.DataFrame:
        return pl.DataFrame({column.name: s for column, s in zip(self.columns, series, strict=True)})
