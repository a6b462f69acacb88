"""An expression that sees the `.over` written straight after it.

Polars groups the rows before it evaluates anything under `.over`. A model needs only a code for each
row's group, which costs far less, so it takes the keys as inputs where that gives the same values.
This is only a shortcut: `expr.call` is right, and quick, in any context.
"""

import functools
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any

import polars as pl

from polars_fwl.spec import arguments
from polars_fwl.spec.arguments import Column, as_expr, is_row_wise
from polars_fwl.spec.polars_checks import require_known_expressions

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


@dataclass(frozen=True, eq=False)
class Placement:
    """Where a call stands among the windows."""

    window_keys: list[pl.Expr]  # Of all the windows.
    keys: list[pl.Expr]  # Those that the call takes as inputs: all of them, or none.
    may_be_grouped: bool  # Whether Polars may evaluate the call within groups of its own.

    def input(self, column: Column) -> pl.Expr:
        """An input as it would be computed within each group."""
        expr = as_expr(column)
        if self.keys and not is_row_wise(expr):
            expr = expr.over(self.keys)
        return expr._as_part if self.may_be_grouped and isinstance(expr, WindowedExpr) else expr


@dataclass(frozen=True, eq=False)
class Recipe:
    """How to build an expression under any windows."""

    build: Callable[[Placement], pl.Expr]
    takes_keys: bool = True
    ignores_order: bool = False  # Whether `order_by` would change nothing.
    for_field: "Callable[[str], Recipe | None] | None" = None  # How to build only one field of a struct.

    def under(self, windows: Windows, *, is_part: bool) -> pl.Expr:
        """`is_part` says that a larger expression holds it, and may itself be evaluated in groups."""
        keys = [key for window in windows for key in window.keys if isinstance(key, pl.Expr)]
        if self._can_take_keys(windows):
            return self.build(Placement(keys, keys, may_be_grouped=is_part))
        expr = self.build(Placement(keys, [], may_be_grouped=True))
        for window in windows:
            expr = window.around(expr)
        return expr

    def _can_take_keys(self, windows: Windows) -> bool:
        if not self.takes_keys or len(windows) != 1:
            return False
        (window,) = windows
        return bool(window.keys) and window.is_plain and (self.ignores_order or not window.is_ordered)

    def expr(self, group_by: Sequence[Column]) -> pl.Expr:
        """`group_by` means what `.over` does."""
        require_known_expressions()
        windows = (Window(tuple(map(as_expr, group_by))),) if group_by else ()
        return WindowedExpr._of(self.under, windows, self)


def _nest(windows: Windows, outer: Window) -> Windows:
    """Put windows inside another. Where they only add keys, the two become one."""
    if len(windows) != 1 or windows[0].is_ordered or not (windows[0].is_plain and outer.is_plain):
        return (*windows, outer)
    inner_keys = [key if is_row_wise(key) else outer.around(key) for key in windows[0].keys]
    return (Window((*outer.keys, *inner_keys), outer.options),)


class WindowedExpr(pl.Expr):
    """An expression that is built anew when `.over` is called on it, or on a new name for it.

    Any other method or operator makes it a part of a larger expression, and gets that form of it.
    """

    _build: Callable[..., pl.Expr]
    _windows: Windows
    _recipe: Recipe

    @classmethod
    def _of(cls, build: Callable[..., pl.Expr], windows: Windows, recipe: Recipe) -> "WindowedExpr":
        expr = cls._from_pyexpr(build(windows, is_part=False)._pyexpr)
        assert isinstance(expr, cls)
        expr._build = build
        expr._windows = windows
        expr._recipe = recipe
        return expr

    @functools.cached_property
    def _as_part(self) -> pl.Expr:
        if not self._windows:
            return pl.Expr._from_pyexpr(self._pyexpr)
        return self._build(self._windows, is_part=True)

    def __getattribute__(self, attribute: str) -> Any:
        if attribute.startswith("_") or attribute in ("over", "alias", "name", "meta", "pipe", "fwl"):
            return super().__getattribute__(attribute)
        if attribute == "struct" and self._recipe.for_field:
            return _FieldPicker(self)
        return getattr(self._as_part, attribute)

    def over(self, partition_by: Any = None, *more_exprs: Any, **options: Any) -> pl.Expr:
        keys = arguments.listed([partition_by, *more_exprs]) if partition_by is not None else []
        window = Window(tuple(pl.col(key) if isinstance(key, str) else key for key in keys), options)
        return self._of(self._build, _nest(self._windows, window), self._recipe)

    def alias(self, name: str) -> pl.Expr:
        return self._renamed(lambda expr: expr.alias(name))

    @property
    def name(self) -> Any:
        return _Renamer(self)

    def _renamed(self, rename: Callable[[pl.Expr], pl.Expr]) -> pl.Expr:
        build = self._build
        return self._of(
            lambda windows, is_part: rename(build(windows, is_part=is_part)), self._windows, self._recipe
        )

    def __reduce__(self) -> tuple[Any, ...]:
        return pl.Expr.__new__, (pl.Expr,), self.__getstate__()


def _forward_operators() -> None:
    """Python looks an operator up on the class, and so passes `__getattribute__` by."""

    def forwarded(operator: str) -> Callable[..., pl.Expr]:
        return lambda expr, *operands: getattr(expr._as_part, operator)(*operands)

    arithmetic = ["add", "sub", "mul", "truediv", "floordiv", "mod", "pow"]
    others = ["neg", "abs", "lt", "le", "gt", "ge", "eq", "ne"]
    for name in [*arithmetic, *(f"r{name}" for name in arithmetic), *others]:
        setattr(WindowedExpr, f"__{name}__", forwarded(f"__{name}__"))


_forward_operators()


@dataclass
class _FieldPicker:
    """`Expr.struct`. Polars computes a struct anew for each field taken from it, so build only that one."""

    _expr: WindowedExpr

    def field(self, name: Any, *more_names: str) -> pl.Expr:
        for_field = self._expr._recipe.for_field
        recipe = for_field(name) if for_field and isinstance(name, str) and not more_names else None
        struct = recipe.under(self._expr._windows, is_part=True) if recipe else self._expr._as_part
        return struct.struct.field(name, *more_names)

    def __getitem__(self, item: str | int) -> pl.Expr:
        return self.field(item) if isinstance(item, str) else self._expr._as_part.struct[item]

    def __getattr__(self, method: str) -> Any:
        return getattr(self._expr._as_part.struct, method)


@dataclass
class _Renamer:
    """`Expr.name`, for an expression that is to stay windowed."""

    _expr: WindowedExpr

    def __getattr__(self, method: str) -> Callable[..., pl.Expr]:
        getattr(pl.col("").name, method)  # Raises for a method that Polars lacks.
        return lambda *args, **named: self._expr._renamed(
            lambda expr: getattr(expr.name, method)(*args, **named)
        )
