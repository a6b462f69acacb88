"""Expressions that handle all groups in one call, even when written with `.over`."""

from collections.abc import Callable, Container, Sequence
from dataclasses import dataclass, field
from typing import Any

import polars as pl

from polars_fwl.spec import arguments
from polars_fwl.spec.arguments import Column, as_expr, is_awkward, is_row_wise
from polars_fwl.spec.inputs import broadcast


@dataclass(frozen=True, eq=False)
class Window:
    """The groups that an expression works within, and the order of their rows."""

    keys: tuple[pl.Expr, ...] = ()
    ordering: dict[str, Any] = field(default_factory=dict)  # Arguments of `over`.

    def evaluate(self, column: Column) -> pl.Expr:
        """An input as it would be within each group."""
        expr = as_expr(column)
        if not (self.keys or self.ordering) or is_row_wise(expr):
            return expr
        return expr.over(self.keys or None, **self.ordering)

    def position(self) -> pl.Expr | None:
        """Each row's position in its group, if that is not simply the order of the rows."""
        return self.evaluate(pl.int_range(pl.len())) if self.ordering else None


class WindowedExpr(pl.Expr):
    """Polars would call a function once for each group of `.over`. This hands it the keys instead."""

    _build: Callable[[Window], pl.Expr]
    _window: Window

    @classmethod
    def of(cls, build: Callable[[Window], pl.Expr], window: Window) -> "WindowedExpr":
        expr = cls._from_pyexpr(build(window)._pyexpr)
        assert isinstance(expr, cls)
        expr._build, expr._window = build, window
        return expr

    def alias(self, name: str) -> pl.Expr:
        return self.renamed(lambda expr: expr.alias(name))

    @property
    def name(self) -> Any:
        return _Renamer(self)

    def renamed(self, rename: Callable[[pl.Expr], pl.Expr]) -> pl.Expr:
        build = self._build
        return self.of(lambda window: rename(build(window)), self._window)

    def over(self, partition_by: Any = None, *more_exprs: Any, **options: Any) -> pl.Expr:
        keys = arguments.listed([partition_by, *more_exprs] if partition_by is not None else more_exprs)
        ordering = {
            k: v
            for k, v in options.items()
            if k != "mapping_strategy" and options.get("order_by") is not None
        }
        if (
            options.get("mapping_strategy", "group_to_rows") != "group_to_rows"
            or not options.keys() <= {"order_by", "descending", "nulls_last", "mapping_strategy"}
            or not all(isinstance(key, str | pl.Expr) for key in keys)
            or not (keys or ordering)
            or self._window.ordering
        ):
            return super().over(partition_by, *more_exprs, **options)
        outer = Window(tuple(pl.col(key) if isinstance(key, str) else key for key in keys), ordering)
        return self.of(self._build, Window((*outer.keys, *map(outer.evaluate, self._window.keys)), ordering))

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


def windowed(build: Callable[[Window], pl.Expr], group_by: Sequence[Column]) -> pl.Expr:
    return WindowedExpr.of(build, Window(tuple(map(as_expr, group_by))))


class Bundle:
    """The inputs of one `map_batches` call, and the frame that its function makes of them.

    The first input may stand for several columns, and Polars then makes one call for each. Any
    other selector travels as a struct.
    """

    def __init__(self, first: pl.Expr) -> None:
        self.exprs = [first]
        self._is_struct = [False]

    def add(self, expr: pl.Expr) -> int:
        """Register an input, and return its position."""
        is_struct = expr.meta.has_multiple_outputs()
        self.exprs.append(pl.struct(expr) if is_struct else expr)
        self._is_struct.append(is_struct)
        return len(self.exprs) - 1

    def is_selector(self, position: int) -> bool:
        return self._is_struct[position]

    def unpack(self, series: Sequence[pl.Series]) -> tuple[pl.DataFrame, list[dict[str, str]]]:
        """The frame, and for each input a map from its columns' names in that frame to their own."""
        columns: dict[str, pl.Series] = {}
        names: list[dict[str, str]] = []
        for own, is_struct in zip(broadcast(series), self._is_struct, strict=True):
            names.append({})
            for column in own.struct.unnest() if is_struct else [own]:
                name = unused_name(column.name, columns)
                columns[name], names[-1][name] = column.alias(name), column.name
        return pl.DataFrame(list(columns.values())), names


def unused_name(name: str, taken: Container[str]) -> str:
    """The name if it will do, since errors quote it, or else a variant."""
    name = name or "an input"
    while name in taken or is_awkward(name):
        name += " "
    return name
