"""A model's inputs as JSON, with no Polars expression among them.

A column is saved as its name, a column under an alias as both names, and a formula's arithmetic as its
text. Any other expression becomes a column that the loaded fit reads, and keeps its label and identity.
"""

from collections.abc import Callable, Iterable, Mapping

import polars as pl

from polars_fwl.spec.arguments import Column, as_expr, is_awkward
from polars_fwl.spec.inputs import Binding, Input
from polars_fwl.spec.labels import numbered, text_of, without_alias
from polars_fwl.spec.plan import Plan
from polars_fwl.spec.selection import names_in
from polars_fwl.spec.trees import column_name
from polars_fwl.storage.dtypes import describe_dtype, read_dtype
from polars_fwl.storage.records import Json, Record, require

type ParseArithmetic = Callable[[str, Mapping[str, pl.DataType]], pl.Expr]


class ColumnWriter:
    """Describes the inputs of a plan, and gathers the schema that the descriptions refer to."""

    def __init__(self, plan: Plan) -> None:
        self.plan = plan
        self._schema: dict[str, Json] = {}
        self._taken = set(plan.inputs.dtypes_read(plan.slots()))
        self._names: dict[str, str] = {}  # Of the columns that stand for expressions, by slot.
        self._texts = {id(expr): text for expr, text in plan.model.formula_texts}
        self._bindings: dict[int, list[list[Binding]]] = {}
        for expr, bindings in plan.inputs.resolved:
            self._bindings.setdefault(id(expr), []).append(bindings)

    def schema(self) -> list[Json]:
        return list(self._schema.values())

    def describe(self, columns: Iterable[Column], *, are_groups: bool = False) -> list[Json]:
        """One entry for each column that they stand for."""
        described = []
        for column in columns:
            if isinstance(column, str):
                described.append(self._column(column))
                continue
            # The groups are bound first. Later, the same expression is evaluated within them.
            bindings = self._bindings[id(column)][0 if are_groups else -1]
            described += [self._single(*binding) for binding in bindings]
        return described

    def one(self, column: Column) -> Json:
        return self.describe([column])[0]

    def _single(self, column: Column, bound: Input) -> Json:
        if isinstance(column, str):
            return self._column(column)
        if (text := self._formula_text(column)) is not None:
            for read in names_in(column):
                self._column(read)
            return {"formula": text}
        if (name := column_name(without_alias(column))) is not None and bound.name == bound.label:
            return {"column": self._column(name), "alias": bound.name}
        if bound.slot not in self._names:
            self._names[bound.slot] = self._name_for(column, bound)
        return self._expression(self._names[bound.slot], bound)

    def _formula_text(self, expr: pl.Expr) -> str | None:
        if id(expr) in self._texts:
            return self._texts[id(expr)]
        return next((text for other, text in self.plan.model.formula_texts if other.meta.eq(expr)), None)

    def _name_for(self, expr: pl.Expr, bound: Input) -> str:
        """Never one that the model reads: for `x.log().alias("x")`, the column x is not the logarithm."""
        name = bound.label
        if name in self._taken or is_awkward(name):
            name = numbered(text_of(without_alias(expr)), self._taken)
        self._taken.add(name)
        return name

    def _column(self, name: str) -> str:
        if saved := self.plan.model.saved_expressions.get(name):
            return self._expression(name, saved)
        if name not in self._schema:
            self._schema[name] = {"name": name, "dtype": describe_dtype(self.plan.inputs.schema[name], name)}
        return name

    def _expression(self, name: str, bound: Input) -> str:
        self._schema[name] = {
            "name": name,
            "dtype": describe_dtype(bound.dtype, bound.label),
            "expression": {"name": bound.name, "label": bound.label, "identity": bound.identity},
        }
        return name


class ColumnReader:
    def __init__(self, schema: list[Record], parse: ParseArithmetic) -> None:
        self.schema: dict[str, pl.DataType] = {}
        self.saved_expressions: dict[str, Input] = {}
        self.parsed: dict[str, pl.Expr] = {}  # By text.
        self._parse = parse
        for column in schema:
            name, dtype = column.get("name", str), read_dtype(column.optional("dtype"))
            require(name not in self.schema, f"it lists the column {name!r} twice")
            self.schema[name] = dtype
            if "expression" in column:
                require(not is_awkward(name), f"an expression cannot be saved as {name!r}")
                was = column.record("expression")
                self.saved_expressions[name] = Input(
                    name, was.get("name", str), was.get("label", str), dtype, was.get("identity", str)
                )

    def one(self, described: Json) -> Column:
        if isinstance(described, str):
            return described
        record = Record(described)
        if "formula" not in record:
            return as_expr(record.get("column", str)).alias(record.get("alias", str))
        text = record.get("formula", str)
        if text not in self.parsed:
            self.parsed[text] = self._parse(text, self.schema)
        return self.parsed[text]

    def listed(self, record: Record, name: str) -> list[Column]:
        return [self.one(described) for described in record.get(name, list)]
