"""Resolve names, expressions and selectors against a schema."""

import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import TypeVar

import polars as pl

from polars_fwl.errors import ArgumentError, DataError, near_match
from polars_fwl.spec.arguments import Column, as_expr, is_awkward, is_row_wise
from polars_fwl.spec.terms import Factor, Interaction

Frame = TypeVar("Frame", pl.DataFrame, pl.LazyFrame)
TEXT_DTYPES = (pl.String, pl.Categorical, pl.Enum)
_NOTHING = pl.selectors.by_name([])  # What is left of a selector whose columns all have other roles.


@dataclass(frozen=True, slots=True)
class Input:
    """One column of the prepared frame."""

    slot: str  # Its name there.
    name: str  # The name Polars would give it.
    label: str  # The name of a term made from it, which shows whether it is computed.
    dtype: pl.DataType


class Inputs:
    """The columns that a model reads, and the expressions of those that are computed."""

    def __init__(self, schema: Mapping[str, pl.DataType]) -> None:
        self.schema = schema
        self.computed: dict[str, pl.Expr] = {}
        self.not_row_wise: list[str] = []
        self.groups: list[Input] = []  # Once set, later expressions are evaluated within them.
        self._prefix = "_fwl"

    def resolve(self, columns: Iterable[Column], argument: str, exclude: Iterable[str] = ()) -> list[Input]:
        """The distinct inputs that some columns stand for. Selectors pass over the names in `exclude`."""
        found = [each for column in columns for each in self._expand(column, argument, exclude)]
        return list(dict.fromkeys(found)) if len(found) > 1 else found

    def one(self, column: Column, argument: str) -> Input:
        found = self._expand(column, argument, ())
        if len(found) != 1:
            raise ArgumentError(f"{argument} must be one column, but {column} gives {len(found)}.")
        return found[0]

    def keys(self, term: Column | Factor | Interaction, argument: str) -> Iterator[list[Input]]:
        """The columns of each key that a term stands for. A selector gives several keys."""
        parts = term.parts if isinstance(term, Interaction) else [term]
        columns = [part.column if isinstance(part, Factor) else part for part in parts]
        found = [require_key(column) for column in self.resolve(columns, argument)]
        if isinstance(term, Interaction):
            yield found
        else:
            yield from ([column] for column in found)

    def derive(self, expr: pl.Expr, label: str, dtype: pl.DataType, name: str = "") -> Input:
        """Register a computed column, once."""
        slot = next((slot for slot, known in self.computed.items() if known.meta.eq(expr)), None)
        if slot is None:
            slot = f"{self._prefix}{len(self.computed)}"
            while slot in self.schema:
                slot += "_"
            self.computed[slot] = expr
        return Input(slot, name or label, label, dtype)

    def expr(self, slot: str) -> pl.Expr:
        return self.computed[slot] if slot in self.computed else as_expr(slot)

    def exprs(self, slots: Iterable[str]) -> list[pl.Expr]:
        return [self.expr(slot).alias(slot) if slot in self.computed else as_expr(slot) for slot in slots]

    def prepare(self, frame: Frame) -> Frame:
        """The frame with the computed columns added."""
        if not self.computed:
            return frame
        if isinstance(frame, pl.DataFrame) and frame.height > 500_000:  # The lazy engine uses all threads.
            return frame.lazy().with_columns(self.exprs(self.computed)).collect()
        return frame.with_columns(self.exprs(self.computed))

    def _expand(self, column: Column, argument: str, exclude: Iterable[str]) -> list[Input]:
        if isinstance(column, str):
            return [self._plain(column, argument)]
        if column.meta.is_column():
            return [self._plain(column.meta.output_name(), argument)]
        for name in column.meta.root_names():
            self._plain(name, argument)
        try:
            outputs = pl.LazyFrame(schema=self.schema).select(column).collect_schema()
        except pl.exceptions.PolarsError as error:
            raise ArgumentError(f"{argument} cannot be computed: {str(error).splitlines()[0]}") from error
        if not outputs and not column.meta.eq(_NOTHING):
            raise ArgumentError(f"{argument} selects no column with {column}. Check it against the schema.")
        if column.meta.is_column_selection():
            return [self._plain(name, argument) for name in outputs if name not in exclude]
        several = column.meta.has_multiple_outputs() or len(outputs) != 1
        if not is_row_wise(column):
            self.not_row_wise.append(text_of(column))
            expr = column.over([self.expr(key.slot) for key in self.groups]) if self.groups else column
        else:
            expr = column
        if not several:
            ((name, dtype),) = outputs.items()
            return [self.derive(expr, name if is_aliased(column) else text_of(column), dtype, name)]
        return [
            self.derive(pl.struct(expr).struct[i], f"f({name})" if name in self.schema else name, dtype, name)
            for i, (name, dtype) in enumerate(outputs.items())
            if name not in exclude
        ]

    def _plain(self, name: str, argument: str) -> Input:
        if name not in self.schema:
            hint = (
                "List several names, or write a formula in y."
                if " + " in name
                else near_match(name, self.schema)
            )
            raise ArgumentError(f"{argument} names {name!r}, which is not a column. {hint}")
        if is_awkward(name):
            return self.derive(as_expr(name), name, self.schema[name])
        return Input(name, name, name, self.schema[name])


def is_aliased(expr: pl.Expr) -> bool:
    name = expr.meta.output_name(raise_if_undetermined=False)
    unaliased = expr.meta.undo_aliases().meta.output_name(raise_if_undetermined=False)
    return name != unaliased or str(expr).endswith(f'.alias("{name}")')


def text_of(expr: pl.Expr) -> str:
    """Polars' own text of an expression, without its noise."""
    text = re.sub(r"dyn \w+: ", "", str(expr)).replace("[2.718281828459045]", "")
    text = re.sub(r'\bcol\("([^"]*)"\)', r"\1", text)
    text = re.sub(r"(?<![\w.])\(([\w.]+)\)", r"\1", text)
    text = re.sub(r"\(\[([^\[\]]*)\]\)", r"(\1)", text)
    return text.replace("[", "(").replace("]", ")")


def require_number(column: Input, role: str) -> Input:
    dtype = column.dtype
    if dtype.is_numeric() or dtype in (pl.Boolean, pl.Null):
        return column
    if dtype.is_temporal():
        remedy = "Use fwl.trend or fwl.factor for a time in x, or convert it to a number."
    elif dtype in TEXT_DTYPES:
        remedy = (
            "Parse it first, for example with .cast(pl.Float64) or read_csv's decimal_comma and null_values."
        )
    else:
        remedy = "Convert it to a number."
    raise ArgumentError(f"{column.label!r} is {dtype}, but {role} must be numeric. {remedy}")


def require_time(column: Input) -> Input:
    if column.dtype.is_numeric() or column.dtype.is_temporal() or column.dtype == pl.Null:
        return column
    raise ArgumentError(
        f"{column.label!r} is {column.dtype}, but a time must be a number, Date, Datetime or Duration. "
        "Parse it first, for example with .str.to_date()."
    )


def require_key(column: Input) -> Input:
    if column.dtype == pl.Object or isinstance(column.dtype, pl.List | pl.Array):
        raise ArgumentError(
            f"{column.label!r} is {column.dtype}, which cannot be a key. Convert it to text or a number."
        )
    return column


def broadcast(series: Sequence[pl.Series]) -> list[pl.Series]:
    """Stretch scalars to the length of the other inputs."""
    lengths = {len(own) for own in series} - {1}
    if len(lengths) > 1:
        raise DataError(
            f"The inputs differ in length: {sorted(lengths)}. Filter the frame, not one expression."
        )
    length = lengths.pop() if lengths else 1
    return [own if len(own) == length else own.new_from_index(0, length) for own in series]
