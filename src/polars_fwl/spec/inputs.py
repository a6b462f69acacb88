"""The columns that a model reads from a frame, and the expressions of those that are computed."""

import uuid
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import polars as pl

from polars_fwl.errors import ArgumentError, DataError
from polars_fwl.spec.arguments import Column, as_expr, is_awkward, is_row_wise
from polars_fwl.spec.labels import is_aliased, label_of, numbered, text_of, without_alias
from polars_fwl.spec.selection import columns_read, expand, outputs_of
from polars_fwl.spec.terms import EventTime, Factor, Interaction
from polars_fwl.spec.trees import digest_of, unplanned
from polars_fwl.spec.widening import widened

_ROWS_WORTH_THREADS = 500_000  # From here on the lazy engine, which uses all threads, is the quicker.


@dataclass(frozen=True, slots=True)
class Input:
    """One column of the prepared frame."""

    slot: str  # Its name there.
    name: str  # The name Polars would give it.
    label: str  # The name of a term made from it, which shows whether it is computed.
    dtype: pl.DataType
    identity: str  # The same in any fit for the same values: a column's name, or an expression's digest.

    def __hash__(self) -> int:
        return hash(self.slot)  # A dtype is slow to hash, and an Enum's takes all its levels.


class Binding(NamedTuple):
    """One column that an expression or a selector stands for."""

    column: Column
    input: Input


class Inputs:
    """Binds columns to a schema, and gives each computed one a slot."""

    def __init__(self, schema: Mapping[str, pl.DataType], bound: Mapping[str, Input] | None = None) -> None:
        """The inputs of some columns may be `bound` already."""
        self.schema = schema
        self.resolved: list[tuple[pl.Expr, list[Binding]]] = []  # Each expression as given, in order.
        self._bound = bound or {}
        self.computed: dict[str, pl.Expr] = {}  # By slot, as given. `expr` is what to evaluate.
        self.not_row_wise: list[str] = []
        self.groups: list[Input] = []  # Once set, later expressions are evaluated within them.
        self._slots: dict[str, str] = {}  # By digest.
        self._widened: dict[str, pl.Expr] = {}  # By slot.
        self._labels: dict[str, str] = {}  # By identity, for expressions without an alias.
        self._undigested: dict[str, pl.Expr] = {}  # By the random text that stands for a digest.

    def resolve(self, columns: Iterable[Column], argument: str) -> list[Input]:
        """The distinct inputs that some columns stand for."""
        found: list[Binding] = []
        for column in columns:
            bindings = [
                Binding(one, self._bind(one, argument)) for one in expand(column, self.schema, argument)
            ]
            if not isinstance(column, str):
                self.resolved.append((column, bindings))
            found += bindings
        return list(dict.fromkeys(binding.input for binding in found))

    def one(self, column: Column, argument: str) -> Input:
        found = self.resolve([column], argument)
        if len(found) != 1:
            raise ArgumentError(f"{argument} must be one column, but {column} gives {len(found)}.")
        return found[0]

    def keys(self, term: Column | Factor | EventTime | Interaction, argument: str) -> Iterator[list[Input]]:
        """The columns of each key that a term stands for. A selector gives several keys."""
        parts = term.parts if isinstance(term, Interaction) else [term]
        columns = [_key_column(part, argument) for part in parts]
        found = [require_key(column) for column in self.resolve(columns, argument)]
        if isinstance(term, Interaction):
            yield found
        else:
            yield from ([column] for column in found)

    def derive(
        self, expr: pl.Expr, label: str, dtype: pl.DataType, name: str = "", identity: str = ""
    ) -> Input:
        """Register a computed column, once."""
        digest = self._digest(expr)
        if digest not in self._slots:
            slot = f"_fwl{len(self.computed)}"
            while slot in self.schema:
                slot += "_"
            self._slots[digest] = slot
            self.computed[slot] = expr
        return Input(self._slots[digest], name or label, label, dtype, identity or digest)

    def label(self, text: str, identity: str) -> str:
        """The text, numbered if a different input already prints that way."""
        if identity not in self._labels:
            self._labels[identity] = numbered(text, set(self._labels.values()))
        return self._labels[identity]

    def given(self, column: Input) -> pl.Expr:
        """An input's expression, to `derive` another from."""
        return self.computed[column.slot] if column.slot in self.computed else as_expr(column.slot)

    def expr(self, slot: str) -> pl.Expr:
        """What to evaluate on a frame of this schema."""
        if slot not in self.computed:
            return as_expr(slot)
        if slot not in self._widened:
            self._widened[slot] = widened(self.computed[slot], self.schema)
        return self._widened[slot]

    def exprs(self, slots: Iterable[str]) -> list[pl.Expr]:
        return [self.expr(slot).alias(slot) if slot in self.computed else as_expr(slot) for slot in slots]

    def dtypes_read(self, slots: Iterable[str]) -> dict[str, pl.DataType]:
        """The columns of the schema that some slots are, or are computed from."""
        names = columns_read([self.computed.get(slot, slot) for slot in slots], self.schema)
        return {name: dtype for name, dtype in self.schema.items() if name in names}

    def prepare[Frame: (pl.DataFrame, pl.LazyFrame)](self, frame: Frame) -> Frame:
        """The frame with the computed columns added."""
        if not self.computed:
            return frame
        if isinstance(frame, pl.DataFrame) and frame.height > _ROWS_WORTH_THREADS:
            return frame.lazy().with_columns(self.exprs(self.computed)).collect()
        return frame.with_columns(self.exprs(self.computed))

    def _bind(self, column: Column, argument: str) -> Input:
        """One column of the schema, or an expression with one output."""
        if isinstance(column, str):
            if column in self._bound:
                return self._bound[column]
            if is_awkward(column):
                renamed = self.derive(as_expr(column), column, self.schema[column], identity=column)
                self._widened[renamed.slot] = as_expr(column)  # Nothing is computed, so nothing can wrap.
                return renamed
            return Input(column, column, column, self.schema[column], column)
        ((name, given_dtype),) = outputs_of(column, self.schema, argument).items()
        bare = without_alias(column)
        identity = bare.meta.output_name() if bare.meta.is_column() else self._digest(bare)
        label = name if is_aliased(column) else self.label(label_of(column), identity)
        expr = column
        if not (is_row_wise(column) or is_row_wise(unplanned(column), self.schema)):
            self.not_row_wise.append(text_of(column))
            expr = column.over([self.given(key) for key in self.groups]) if self.groups else column
        slot = self.derive(expr, label, given_dtype).slot
        dtype = given_dtype
        # A narrow float stays one here, since its dtype says how many of the digits are real.
        if self.expr(slot) is not self.computed[slot] and not given_dtype.is_float():
            (dtype,) = outputs_of(self.expr(slot), self.schema, argument).values()
        return Input(slot, name, label, dtype, identity)

    def _digest(self, expr: pl.Expr) -> str:
        digest = digest_of(expr)
        if digest is None:
            known = (text for text, other in self._undigested.items() if other.meta.eq(expr))
            digest = next(known, uuid.uuid4().hex)
            self._undigested[digest] = expr
        return digest


def _key_column(part: Column | Factor | EventTime, argument: str) -> Column:
    if isinstance(part, EventTime):
        raise ArgumentError(f"{argument} cannot hold fwl.event_time. Put it in x.")
    if isinstance(part, Factor) and len(part.ref) > 1:
        raise ArgumentError(
            f"{argument} takes every level of a factor, so ref cannot pool several. "
            "Put the factor in x, or recode those levels as one."
        )
    return part.column if isinstance(part, Factor) else part


def is_text(dtype: pl.DataType) -> bool:
    """By class, since a Categorical with categories of its own does not equal `pl.Categorical`."""
    return dtype.base_type() in (pl.String, pl.Categorical, pl.Enum)


def require_number(column: Input, role: str) -> Input:
    dtype = column.dtype
    if dtype.is_numeric() or dtype in (pl.Boolean, pl.Null):
        return column
    if dtype.is_temporal():
        remedy = "Use fwl.trend or fwl.factor for a time in x, or convert it to a number."
    elif is_text(dtype):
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
    lengths = {len(column) for column in series} - {1}
    if len(lengths) > 1:
        raise DataError(
            f"The inputs differ in length: {sorted(lengths)}. Filter the frame, not one expression."
        )
    length = lengths.pop() if lengths else 1
    return [column if len(column) == length else column.new_from_index(0, length) for column in series]
