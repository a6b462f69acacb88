"""A model's inputs as the columns of a frame, and the model in terms of those columns.

Polars computes the inputs. It tells their dtypes while it plans a query, so the model is bound once,
before any row is read, by the `Plan` that binds it to any other frame.
"""

import copy
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

import polars as pl

from polars_fwl.errors import ArgumentError
from polars_fwl.spec.arguments import Column, as_expr, listed
from polars_fwl.spec.covariances import Vcov
from polars_fwl.spec.labels import is_aliased, label_of, numbered, text_of
from polars_fwl.spec.model import Model
from polars_fwl.spec.terms import with_inputs

# Each row's position in its group. It is never sent, since counting it here is quicker.
POSITION = pl.int_range(pl.len()).alias("position")
_PADDING = pl.lit(None).alias("fwl: no column")  # Keeps a struct valid if its selector picks nothing.
_COVARIANCE_COLUMNS = ("key", "keys", "time", "unit")  # The fields of a covariance that hold columns.

type Resolved = tuple[pl.Expr, pl.DataType]  # What Polars makes of an expression as it plans.


def with_columns(model: Model, change: Callable[[Column], Column]) -> Model:
    """The same model over other columns. The regressors go first, and the outcomes are left alone."""
    return replace(
        model,
        regressors=tuple(with_inputs(term, change) for term in model.regressors),
        absorbed=tuple(with_inputs(term, change) for term in model.absorbed),
        weights=None if model.weights is None else change(model.weights),
        fit_on=None if model.fit_on is None else change(model.fit_on),
        covariance=_covariance_with_columns(model.covariance, change),
    )


def _covariance_with_columns(covariance: Vcov, change: Callable[[Column], Column]) -> Vcov:
    if isinstance(covariance, str):
        return covariance
    changed = copy.copy(covariance)
    for field, given in vars(covariance).items():
        if field in _COVARIANCE_COLUMNS:
            terms = tuple(with_inputs(term, change) for term in listed(given))
            object.__setattr__(changed, field, terms if isinstance(given, tuple | list) else terms[0])
    return changed


def covariance_columns(model: Model) -> list[pl.Expr]:
    return columns_of(Model((), covariance=model.covariance))


def columns_of(model: Model) -> list[pl.Expr]:
    """What `with_columns` would change."""
    found: list[pl.Expr] = []

    def note(column: Column) -> Column:
        found.append(as_expr(column))
        return column

    with_columns(model, note)
    return found


def is_position(column: Column) -> bool:
    return isinstance(column, pl.Expr) and column.meta.eq(POSITION)


def as_one(expr: pl.Expr) -> pl.Expr:
    """A selector as a struct. Polars would otherwise plan the model once for each of its columns."""
    return pl.struct(expr, _PADDING) if expr.meta.has_multiple_outputs() else expr


@dataclass(frozen=True, eq=False)
class Sent:
    """One column that Polars computes for the model."""

    name: str
    expr: pl.Expr
    dtype: pl.DataType


class SentColumns:
    """The distinct columns among some inputs, each named by its label."""

    def __init__(self) -> None:
        self.columns: list[Sent] = []
        self.position: str | None = None  # The name for `POSITION`, if the model uses it.
        self._names: list[tuple[pl.Expr, list[str]]] = []  # Each input, and the columns that it gives.

    def add(self, given: pl.Expr, resolved: Resolved) -> None:
        """Register an input, from what Polars made of `as_one(given)`."""
        if not given.meta.has_multiple_outputs():
            self._names.append((given, [self.add_column(given, *resolved)]))
            return
        struct, dtype = resolved
        assert isinstance(dtype, pl.Struct)
        exprs = {expr.meta.output_name(): expr for expr in struct.meta.pop()}
        fields = dtype.fields[:-1]
        if not fields:
            raise ArgumentError(f"{text_of(given)} selects no column. Check it against the schema.")
        names = [self.add_column(exprs[f.name], exprs[f.name], f.dtype) for f in fields]  # type: ignore[arg-type]
        self._names.append((given, names))

    def add_column(self, given: pl.Expr, expr: pl.Expr, dtype: pl.DataType) -> str:
        """Register one column, and return its name."""
        label = label_of(given)
        for known in self.columns:
            if known.expr.meta.eq(expr):
                return known.name
        name = self.unused(label)
        self.columns.append(Sent(name, expr, dtype))
        return name

    def add_position(self) -> None:
        self.position = self.unused("position")
        self._names.append((POSITION, [self.position]))

    def unused(self, label: str) -> str:
        return numbered(label, self.schema())

    def schema(self) -> dict[str, pl.DataType]:
        schema = {column.name: column.dtype for column in self.columns}
        if self.position is not None:
            schema[self.position] = pl.Int64()
        return schema

    def starting_with(self, name: str) -> list[Sent]:
        """Polars names a result after its first input."""
        return sorted(self.columns, key=lambda column: column.name != name)

    def names_of(self, column: Column) -> list[str]:
        expr = as_expr(column)
        return next(names for given, names in self._names if given.meta.eq(expr))

    def received(self, column: Column) -> Column:
        """An input in terms of the columns' names."""
        names = self.names_of(column)
        return names[0] if len(names) == 1 else pl.selectors.by_name(names)


def refuse_shared_names(regressors: Sequence[pl.Expr]) -> None:
    """Terms that merely print alike are numbered, but a name that the user chose must be kept."""
    named: dict[str, pl.Expr] = {}
    for expr in regressors:
        if expr.meta.is_column() or is_aliased(expr):
            name, bare = expr.meta.output_name(), expr.meta.undo_aliases()
            if not named.setdefault(name, bare).meta.eq(bare):
                raise ArgumentError(f"Two terms are both named {name!r}. Remove one, or give it an alias.")
