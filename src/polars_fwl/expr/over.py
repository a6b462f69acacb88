"""An expression that sees the `.over` written straight after it.

Polars groups the rows before it evaluates anything under `.over`. A model needs only a code for each
row's group, which costs far less, so it takes the keys as inputs where that gives the same values.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any

import polars as pl

from polars_fwl.spec import arguments
from polars_fwl.spec.arguments import Column, as_expr, is_row_wise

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


Windows = tuple[Window, ...]  # The innermost first.


def within(keys: Sequence[pl.Expr], column: Column) -> pl.Expr:
    """An input as it would be computed within each group."""
    expr = as_expr(column)
    return expr.over(list(keys)) if keys and not is_row_wise(expr) else expr


def _nest(windows: Windows, outer: Window) -> Windows:
    """Put windows inside another. Where they only add keys, the two become one."""
    if len(windows) != 1 or windows[0].is_ordered or not (windows[0].is_plain and outer.is_plain):
        return (*windows, outer)
    inner_keys = [key if is_row_wise(key) else outer.around(key) for key in windows[0].keys]
    return (Window((*outer.keys, *inner_keys), outer.options),)


class WindowedExpr(pl.Expr):
    """An expression that is built anew when `.over` is called on it, or on a new name for it."""

    _build: Callable[[Windows], pl.Expr]
    _windows: Windows

    @classmethod
    def of(cls, build: Callable[[Windows], pl.Expr], windows: Windows) -> "WindowedExpr":
        expr = cls._from_pyexpr(build(windows)._pyexpr)
        assert isinstance(expr, cls)
        expr._build = build
        expr._windows = windows
        return expr

    def over(self, partition_by: Any = None, *more_exprs: Any, **options: Any) -> pl.Expr:
        keys = arguments.listed([partition_by, *more_exprs]) if partition_by is not None else []
        window = Window(tuple(pl.col(key) if isinstance(key, str) else key for key in keys), options)
        return self.of(self._build, _nest(self._windows, window))

    def alias(self, name: str) -> pl.Expr:
        return self.renamed(lambda expr: expr.alias(name))

    @property
    def name(self) -> Any:
        return _Renamer(self)

    def renamed(self, rename: Callable[[pl.Expr], pl.Expr]) -> pl.Expr:
        build = self._build
        return self.of(lambda windows: rename(build(windows)), self._windows)

    def __reduce__(self) -> tuple[Any, ...]:
        return pl.Expr.__new__, (pl.Expr,), self.__getstate__()


@dataclass
class _Renamer:
    """`Expr.name`, for an expression that is to stay windowed."""

    _expr: WindowedExpr

    def __getattr__(self, method: str) -> Callable[..., pl.Expr]:
        getattr(pl.col("").name, method)  # Raises for a method that Polars lacks.
        return lambda *args, **named: self._expr.renamed(
            lambda expr: getattr(expr.name, method)(*args, **named)
        )


def windowed(build: Callable[[Windows], pl.Expr], group_by: Sequence[Column]) -> pl.Expr:
    """`group_by` means what `.over` does."""
    windows = (Window(tuple(map(as_expr, group_by))),) if group_by else ()
    return WindowedExpr.of(build, windows)
