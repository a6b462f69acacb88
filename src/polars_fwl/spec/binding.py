"""Write out a model's selectors. Fits, transforms, rolling fits and aggregations all do so here.

An open-ended selector leaves out the columns that have another role:

| In       | It leaves out                                                          |
|----------|------------------------------------------------------------------------|
| `absorb` | the weights, and the columns that the outcomes name                    |
| `y`      | the weights and the keys                                               |
| `x`      | those, and every column that an outcome is computed from               |

With instruments, each of `endogenous`, `instruments` and `x` also leaves out what the other two name, and
what the earlier ones select.
"""

from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from dataclasses import replace

import polars as pl

from polars_fwl.errors import ArgumentError
from polars_fwl.spec.arguments import Column, as_expr
from polars_fwl.spec.labels import label_of, without_alias
from polars_fwl.spec.model import Model
from polars_fwl.spec.selection import Schema, columns_read, expand, names_in
from polars_fwl.spec.terms import Factor, Fourier, Interaction, Season, Term, Trend, with_inputs


def without_selectors(model: Model, schema: Schema, keys: Iterable[Column] = ()) -> Model:
    """The model with single columns in its outcomes, regressors and absorbed effects.

    `keys` are those beside the model's groups and effects, such as clusters or the keys of `.over`.
    """
    weights = [column for column in (model.weights, model.fit_on) if isinstance(column, str | pl.Expr)]
    reserved = _used_as_they_are(weights, schema)
    named = {name for outcome in model.outcomes for name in names_in(as_expr(outcome))}
    absorbed = _expand_terms(model.absorbed, schema, "absorb", reserved | named)

    reserved |= _used_as_they_are([*keys, *model.group_by, *_keys_of(absorbed)], schema)
    outcomes = [single for outcome in model.outcomes for single in expand(outcome, schema, "y", reserved)]
    if model.outcomes and not outcomes:
        raise ArgumentError("y selects no column. Check the selector against the schema.")

    reserved |= columns_read(outcomes, schema)
    model = replace(model, outcomes=tuple(outcomes), absorbed=absorbed)
    if model.endogenous:
        reserved |= _named_alone(model.regressors + model.instruments)
        endogenous = _expand_terms(model.endogenous, schema, "endogenous", reserved)
        reserved |= _named_alone(endogenous)
        instruments = _expand_terms(model.instruments, schema, "instruments", reserved)
        reserved |= _named_alone(instruments)
        model = replace(model, endogenous=endogenous, instruments=instruments)
    return replace(model, regressors=_expand_terms(model.regressors, schema, "x", reserved))


def with_regressors_bound(model: Model, keys: Sequence[Column], build: Callable[[Model], pl.Expr]) -> pl.Expr:
    """Bind a model that runs inside an expression, where no schema is known until Polars plans the query.

    `build` gets a model whose regressors and absorbed effects hold no selector. It is called at once
    if there was none, and otherwise as Polars plans each outcome, with that outcome alone.
    """
    inputs = [as_expr(column) for term in model.regressors + model.absorbed for column in inputs_of(term)]
    if not any(expr.meta.has_multiple_outputs() for expr in inputs):
        return build(model)
    outcome = as_expr(model.outcomes[0])
    named = dict.fromkeys(name for expr in [outcome, *inputs] for name in names_in(expr))

    def planned(resolved: list[tuple[pl.Expr, pl.DataType]]) -> pl.Expr:
        selectable, *others = (_fields_of(struct) for _, struct in resolved[1:])
        schema = selectable | (others[0] if others else {})
        hidden = schema.keys() - selectable.keys()  # No selector sees the keys of `group_by(...).agg`.
        bound = without_selectors(model, schema, [*keys, *hidden])
        return build(replace(bound, outcomes=(resolved[0][0],)))

    schemas = [pl.struct(pl.all().exclude(pl.Object))]
    if named:
        schemas.append(pl.struct(map(as_expr, named)))
    return pl.pipe_with_dtype([outcome, *schemas], planned)


def refuse_outcome_as_regressor(outcome: Column, regressors: Iterable[Term]) -> None:
    """For a call that reports coefficients. An alias hides nothing."""
    bare = without_alias(as_expr(outcome))
    for term in regressors:
        if isinstance(term, str | pl.Expr) and without_alias(as_expr(term)).meta.eq(bare):
            label = label_of(as_expr(term))
            raise ArgumentError(f"{label!r} is both an outcome and a regressor. Remove it from x.")


def inputs_of(term: Term) -> list[Column]:
    found: list[Column] = []

    def note(column: Column) -> Column:
        found.append(column)
        return column

    with_inputs(term, note)
    return found


def _named_alone(terms: Iterable[Term]) -> set[str]:
    """The columns that some terms name. An interaction's parts may well have another role too."""
    alone = [term for term in terms if not isinstance(term, Interaction)]
    return {name for term in alone for column in inputs_of(term) for name in names_in(as_expr(column))}


def _fields_of(struct: pl.DataType) -> dict[str, pl.DataType]:
    assert isinstance(struct, pl.Struct)
    return dict(pl.Schema(struct.to_schema()))


def _keys_of(absorbed: Iterable[Term]) -> Iterator[Column]:
    for term in absorbed:
        yield from term.per if isinstance(term, Trend | Season | Fourier) else inputs_of(term)


def _used_as_they_are(columns: Iterable[Column], schema: Schema) -> set[str]:
    """A key or weight that is computed, as `x > 0` is, does not take its column from the model."""
    plain = [c for c in columns if isinstance(c, str) or c.meta.is_column_selection(allow_aliasing=True)]
    return columns_read(plain, schema)


def _expand_terms(
    terms: Iterable[Term], schema: Schema, argument: str, reserved: Collection[str]
) -> tuple[Term, ...]:
    """A selector gives a term for each column. In an interaction, all its columns are parts of one."""

    def expanded(term: Term) -> Sequence[Term]:
        if isinstance(term, str | pl.Expr):
            return expand(term, schema, argument, reserved)
        if isinstance(term, Factor):
            return [replace(term, column=c) for c in expand(term.column, schema, argument, reserved)]
        if isinstance(term, Interaction):
            parts = tuple(single for part in term.parts for single in expanded(part))
            return [Interaction(parts)]  # type: ignore[arg-type]
        return [term]

    return tuple(single for term in terms for single in expanded(term))
