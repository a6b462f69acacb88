"""An expression that sees the `.over` written after it.

Polars groups the rows before it evaluates anything under `.over`. A model needs only a code for each
row's group, which costs far less, so it takes the keys as inputs where that gives the same values.
Row-wise steps in between do not matter, since

    (verb / y.std()).over(g)    is    verb.over(g) / y.std().over(g)

This is only a shortcut: `expr.call` is right, and quick, in any context.
"""

import functools
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import polars as pl

from polars_fwl.expr.windows import Window, Windows, around, nest
from polars_fwl.spec import arguments
from polars_fwl.spec.arguments import Column, as_expr, is_row_wise
from polars_fwl.spec.polars_checks import require_known_expressions

_ARITHMETIC = ("add", "sub", "mul", "truediv", "floordiv", "mod", "pow")
_COMPARISONS = ("lt", "le", "gt", "ge", "eq", "ne")
_FUNCTIONS = ("neg", "abs", "sign", "sqrt", "exp", "log", "log1p", "round", "clip", "cast")
_ON_NULLS = ("fill_null", "fill_nan", "is_null", "is_not_null")
_ROW_WISE_METHODS = frozenset([*_ARITHMETIC, *_COMPARISONS, *_FUNCTIONS, *_ON_NULLS])
_KEPT_ATTRIBUTES = frozenset(["over", "alias", "name", "struct", "meta", "pipe", "fwl"])
_MOST_STEPS = 20  # Steps are followed by recursion, so a longer chain goes without the shortcut.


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
        return _as_part(expr) if self.may_be_grouped else expr


@dataclass(frozen=True, eq=False)
class Recipe:
    """How to build a verb's expression under any windows."""

    build: Callable[[Placement], pl.Expr]
    takes_keys: bool = True
    ignores_order: bool = False  # Whether `order_by` would change nothing.
    for_field: Callable[[str], Recipe | None] | None = None  # How to build only one field of a struct.

    def under(self, windows: Windows, *, is_part: bool) -> pl.Expr:
        """`is_part` says that a larger expression holds it, and may itself be evaluated in groups."""
        keys = [key for window in windows for key in window.keys if isinstance(key, pl.Expr)]
        if self.has_shortcut(windows):
            return self.build(Placement(keys, keys, may_be_grouped=is_part))
        return around(self.build(Placement(keys, [], may_be_grouped=True)), windows)

    def has_shortcut(self, windows: Windows) -> bool:
        if not self.takes_keys or len(windows) != 1:
            return False
        (window,) = windows
        return bool(window.keys) and window.is_plain and (self.ignores_order or not window.is_ordered)

    def expr(self, group_by: Sequence[Column]) -> pl.Expr:
        """`group_by` means what `.over` does."""
        require_known_expressions()
        windows = (Window(tuple(map(as_expr, group_by))),) if group_by else ()
        return WindowedExpr._of(self, windows)


@dataclass(frozen=True, eq=False)
class _Renamed:
    """A new name, which changes nothing else."""

    inner: _Form
    rename: Callable[[pl.Expr], pl.Expr]

    def under(self, windows: Windows, *, is_part: bool) -> pl.Expr:
        return self.rename(self.inner.under(windows, is_part=is_part))

    def has_shortcut(self, windows: Windows) -> bool:
        return self.inner.has_shortcut(windows)


@dataclass(frozen=True, eq=False)
class _Step:
    """A function of some operands, of which the first is a `WindowedExpr`."""

    function: Callable[..., pl.Expr]
    operands: tuple[pl.Expr, ...]

    @functools.cached_property
    def depth(self) -> int:
        forms = [_bare(operand._form) for operand in self.operands if isinstance(operand, WindowedExpr)]
        return 1 + max((form.depth for form in forms if isinstance(form, _Step)), default=0)

    def under(self, windows: Windows, *, is_part: bool) -> pl.Expr:
        if self.has_shortcut(windows):
            return self.function(*(_operand_under(operand, *windows) for operand in self.operands))
        return around(self.function(*map(_as_part, self.operands)), windows)

    def has_shortcut(self, windows: Windows) -> bool:
        if len(windows) != 1 or not windows[0].is_plain:
            return False
        stand_ins = [pl.col(f"operand {place}") for place in range(len(self.operands))]
        return all(_can_go_under(operand, *windows) for operand in self.operands) and is_row_wise(
            self.function(*stand_ins)
        )


_Form = Recipe | _Renamed | _Step


def _bare(form: _Form) -> Recipe | _Step:
    while isinstance(form, _Renamed):
        form = form.inner
    return form


def _can_go_under(operand: pl.Expr, window: Window) -> bool:
    """Whether to put the window around an operand alone."""
    if isinstance(operand, WindowedExpr):
        return operand._form.has_shortcut(nest(operand._windows, window))
    try:
        return is_row_wise(operand) or operand.meta.is_scalar()
    except pl.exceptions.PolarsError:  # Without a schema, it cannot tell for a selector or a function.
        return False


def _operand_under(operand: pl.Expr, window: Window) -> pl.Expr:
    if isinstance(operand, WindowedExpr):
        return operand._form.under(nest(operand._windows, window), is_part=True)
    return operand if is_row_wise(operand) else window.around(operand)


def _as_part(expr: pl.Expr) -> pl.Expr:
    return expr._as_part if isinstance(expr, WindowedExpr) else expr


class WindowedExpr(pl.Expr):
    """An expression that is built anew when `.over` is called on it.

    A new name or a row-wise step gives another such. Any other method gives a plain expression.
    """

    _form: _Form
    _windows: Windows

    @classmethod
    def _of(cls, form: _Form, windows: Windows = ()) -> WindowedExpr:
        expr = cls._from_pyexpr(form.under(windows, is_part=False)._pyexpr)
        assert isinstance(expr, cls)
        expr._form = form
        expr._windows = windows
        return expr

    @functools.cached_property
    def _as_part(self) -> pl.Expr:
        """The form for a larger expression to hold."""
        if not self._windows:
            return pl.Expr._from_pyexpr(self._pyexpr)
        return self._form.under(self._windows, is_part=True)

    def __getattribute__(self, attribute: str) -> Any:
        if attribute.startswith("_") or attribute in _KEPT_ATTRIBUTES:
            return super().__getattribute__(attribute)
        if attribute in _ROW_WISE_METHODS:
            return functools.partial(self._step, attribute)
        return getattr(self._as_part, attribute)

    def _step(self, method: str, /, *given: Any, **named: Any) -> pl.Expr:
        def function(expr: pl.Expr, *operands: pl.Expr) -> Any:
            return getattr(expr, method)(*(operands or given), **named)

        operands = given if all(isinstance(value, pl.Expr) for value in given) else ()
        step = _Step(function, (self, *operands))
        return self._of(step) if step.depth <= _MOST_STEPS else step.under((), is_part=True)

    def over(self, partition_by: Any = None, *more_exprs: Any, **options: Any) -> pl.Expr:
        keys = arguments.listed([partition_by, *more_exprs]) if partition_by is not None else []
        window = Window(tuple(pl.col(key) if isinstance(key, str) else key for key in keys), options)
        return self._of(self._form, nest(self._windows, window))

    def alias(self, name: str) -> pl.Expr:
        return self._renamed(lambda expr: expr.alias(name))

    @property
    def name(self) -> Any:
        return _Renamer(self)

    @property
    def struct(self) -> Any:
        return _FieldPicker(self)

    def _renamed(self, rename: Callable[[pl.Expr], pl.Expr]) -> pl.Expr:
        return self._of(_Renamed(self._form, rename), self._windows)

    def __reduce__(self) -> tuple[Any, ...]:
        return pl.Expr.__new__, (pl.Expr,), self.__getstate__()


def _forward_operators() -> None:
    """Python looks an operator up on the class, and so passes `__getattribute__` by."""
    for name in [*_ARITHMETIC, *(f"r{name}" for name in _ARITHMETIC), *_COMPARISONS, "neg", "abs"]:
        setattr(WindowedExpr, f"__{name}__", functools.partialmethod(WindowedExpr._step, f"__{name}__"))


_forward_operators()


@dataclass
class _FieldPicker:
    """`Expr.struct`. Polars computes a struct anew for each field taken from it, so build only that one."""

    _expr: WindowedExpr

    def field(self, name: Any, *more_names: str) -> pl.Expr:
        struct = self._narrowed_to(name) if isinstance(name, str) and not more_names else self._expr
        return WindowedExpr._of(_Step(lambda expr: expr.struct.field(name, *more_names), (struct,)))

    def _narrowed_to(self, name: str) -> WindowedExpr:
        form = _bare(self._expr._form)  # The field has a name of its own.
        recipe = form.for_field(name) if isinstance(form, Recipe) and form.for_field else None
        return WindowedExpr._of(recipe, self._expr._windows) if recipe else self._expr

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
