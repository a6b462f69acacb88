"""The arguments of `.over`."""

from dataclasses import dataclass, field
from typing import Any

import polars as pl

from polars_fwl.spec.arguments import is_row_wise

_ORDER_OPTIONS = {"order_by", "descending", "nulls_last"}


@dataclass(frozen=True, eq=False)
class Window:
    """The arguments of one `.over`."""

    keys: tuple[Any, ...]
    options: dict[str, Any] = field(default_factory=dict)

    @property
    def is_ordered(self) -> bool:
        return self.options.get("order_by") is not None

    @property
    def is_plain(self) -> bool:
        """Whether it only groups and orders the rows, and gives each row its own value."""
        return (
            all(isinstance(key, pl.Expr) for key in self.keys)
            and self.options.get("mapping_strategy", "group_to_rows") == "group_to_rows"
            and self.options.keys() <= {*_ORDER_OPTIONS, "mapping_strategy"}
        )

    def around(self, expr: pl.Expr) -> pl.Expr:
        """Polars' own `.over`."""
        return pl.Expr.over(expr, list(self.keys) or None, **self.options)


type Windows = tuple[Window, ...]  # The innermost first.


def nest(windows: Windows, outer: Window) -> Windows:
    """Put windows inside another. Where they only add keys, the two become one."""
    if len(windows) != 1 or windows[0].is_ordered or not (windows[0].is_plain and outer.is_plain):
        return (*windows, outer)
    inner_keys = [key if is_row_wise(key) else outer.around(key) for key in windows[0].keys]
    return (Window((*outer.keys, *inner_keys), outer.options),)


def around(expr: pl.Expr, windows: Windows) -> pl.Expr:
    for window in windows:
        expr = window.around(expr)
    return expr
