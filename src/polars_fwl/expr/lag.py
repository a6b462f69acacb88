"""A column's value some periods earlier, as an expression."""

from dataclasses import dataclass
from datetime import timedelta

import polars as pl

from polars_fwl.errors import ArgumentError
from polars_fwl.expr.call import Call
from polars_fwl.expr.inputs import Resolved, SentColumns, as_one
from polars_fwl.expr.over import Placement, Recipe
from polars_fwl.spec import arguments, terms, times
from polars_fwl.spec.arguments import Column, Columns, as_expr, is_row_wise
from polars_fwl.spec.inputs import Inputs, require_key, require_time
from polars_fwl.spec.labels import verb_tag

_MOST_PERIODS = 2**62


def lag(
    x: Column,
    n: int = 1,
    *,
    time: Column,
    every: float | str | timedelta | None = None,
    group_by: Columns | None = None,
) -> pl.Expr:
    """The value `n` periods earlier in the same group. Unlike `shift`, it is null across a gap.

    The rows may be in any order, and the result has the dtype of `x`. Two rows of a group in one
    period are a `DataError`.

    Args:
        x: A column of any dtype, or a selector.
        n: How many periods back to look. A negative number looks ahead.
        time: A number, Date, Datetime or Duration. A row with no time has no lag, and is no row's lag.
        every: The length of a period: 1 by default on numbers, and required on temporal columns.
        group_by: Columns whose groups are each a series. It means what `.over` does.

    Examples:
        >>> frame = pl.DataFrame({"year": [2004, 2001, 2002], "x": [40, 10, 20]})
        >>> frame.select(pl.col("x").fwl.lag(time="year"))["x"].to_list()
        [None, None, 10]
    """
    values, clock = as_expr(arguments.column(x, "x")), as_expr(arguments.column(time, "time"))
    if isinstance(n, bool) or not hasattr(n, "__index__") or abs(n) > _MOST_PERIODS:
        raise ArgumentError(f"n must be a whole number of periods, not {n!r}. Give their length in every=.")
    step = None if every is None else terms.length(every, "every")

    def build(place: Placement) -> pl.Expr:
        def planned(resolved: list[Resolved]) -> pl.Expr:
            (column, dtype), _, *others, _ = resolved
            sent = SentColumns()
            for given, answer in zip([clock, *place.keys], others, strict=True):
                sent.add(given, answer)
            name = sent.add_column(column, column, dtype)
            keys = tuple(name for key in place.keys for name in sent.names_of(key))
            work = _Lag(name, int(n), *_periods(sent, clock, keys, step))
            call = Call(sent.starting_with(name), keys, work, dtype)
            return call.expr(may_be_grouped=place.may_be_grouped)

        others = map(as_one, [place.input(clock), *place.keys])
        shown_in_label = pl.lit(int(n))
        return pl.pipe_with_dtype([place.input(values), shown_in_label, *others, verb_tag("lag")], planned)

    recipe = Recipe(build, ignores_order=is_row_wise(values) and is_row_wise(clock))
    return recipe.expr(arguments.columns(group_by, "group_by"))


def _periods(
    sent: SentColumns, clock: pl.Expr, keys: tuple[str, ...], every: float | str | timedelta | None
) -> tuple[str, pl.Expr]:
    """The name of the time's column, and the number of each row's period."""
    inputs = Inputs(sent.schema())
    for key in inputs.resolve(keys, "group_by"):
        require_key(key)
    time = require_time(inputs.one(sent.received(clock), "time"))
    if every is None and time.dtype.is_temporal():
        raise ArgumentError(
            f"{time.label!r} is {time.dtype}, so lag needs a period's length, such as every='1d' or '1mo'."
        )
    if time.dtype == pl.Null:
        return time.label, as_expr(time.label).cast(pl.Int64)
    column = as_expr(time.label)
    is_wide = time.dtype in (pl.UInt64, pl.Int128, pl.UInt128)
    if time.dtype.is_integer() and not is_wide:
        column = column.cast(pl.Int64)
    steps = times.step_of(column, time.label, time.dtype, 1 if every is None else every)
    if not is_wide:
        return time.label, steps
    # Such steps wrap around in Int64. Counted from the middle of UInt64, or else from one of their own, they
    # keep their order.
    origin = pl.lit(-(2**63), pl.Int64) if time.dtype == pl.UInt64 else steps.first(ignore_nulls=True)
    return time.label, steps - origin


@dataclass(frozen=True, eq=False)
class _Lag:
    column: str
    n: int
    time: str
    period: pl.Expr

    def __call__(self, frame: pl.DataFrame, keys: tuple[str, ...]) -> pl.Series:
        from polars_fwl.design.lags import earlier_rows

        periods = frame.select(self.period.alias("period")).to_series()
        rows = earlier_rows(frame, keys, self.time, periods, self.n)
        return frame.get_column(self.column).alias("lag").gather(rows)
