"""Which columns a name, an expression or a selector stands for. Every call binds its inputs here.

What the user names is in the model: `pl.col("a", "b")` is the list of those two, computed or not.
Only an open-ended selector, which picks by dtype or pattern or takes all that is left, leaves columns
out. Those are the reserved ones: the weights, the keys, and all that the outcomes are computed from.
"""

import json
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import replace

import polars as pl

from polars_fwl.errors import ArgumentError, near_match
from polars_fwl.spec.arguments import Column, as_expr
from polars_fwl.spec.labels import label_of, text_of
from polars_fwl.spec.model import Model
from polars_fwl.spec.terms import Factor, Fourier, Interaction, Season, Term, Trend, with_inputs
from polars_fwl.spec.trees import Tree, expr_of, kind_of, selections_in, tree_of, with_branches

Schema = Mapping[str, pl.DataType]


def expand(column: Column, schema: Schema, argument: str, reserved: Collection[str] = ()) -> list[Column]:
    """The single columns that `column` stands for: a name for each that is in the schema as it is."""
    if isinstance(column, str) or column.meta.is_column():
        name = column if isinstance(column, str) else column.meta.output_name()
        require_column(name, schema, argument)
        return [name]
    for name in column.meta.root_names():
        require_column(name, schema, argument)
    if not column.meta.has_multiple_outputs():
        return [column]
    if column.meta.is_column_selection():
        return list(_selected(column, schema, argument, reserved))
    if not outputs_of(column, schema, argument, may_fail=True):
        _selected(next(selections_in(column)), schema, argument, ())
    tree = tree_of(column)
    if tree is None:
        return _fields(column, schema, argument, reserved)
    try:
        pinned = _pinned(tree, schema, argument, reserved)
    except _AllReservedError:
        return []
    names = list(outputs_of(expr_of(pinned), schema, argument))
    singles = [expr_of(_single(pinned, i, schema)) for i in range(len(names))]
    if any(len(outputs_of(single, schema, argument)) > 1 for single in singles):  # A struct's fields.
        return _fields(expr_of(pinned), schema, argument, ())
    unaliased = outputs_of(expr_of(pinned).meta.undo_aliases(), schema, argument, may_fail=True)
    is_renamed = names != list(unaliased or names) or kind_of(pinned) == "Alias"
    return [single.alias(name) if is_renamed else single for single, name in zip(singles, names, strict=True)]


def require_column(name: str, schema: Schema, argument: str) -> None:
    if name in schema:
        return
    hint = "List several names, or write a formula in y." if " + " in name else near_match(name, schema)
    raise ArgumentError(f"{argument} names {name!r}, which is not a column. {hint}")


def outputs_of(expr: pl.Expr, schema: Schema, argument: str, *, may_fail: bool = False) -> Schema:
    """The names and dtypes of an expression's results."""
    try:
        return pl.LazyFrame(schema=schema).select(expr).collect_schema()
    except pl.exceptions.PolarsError as error:
        if may_fail:
            return {}
        raise ArgumentError(f"{argument} cannot be computed: {str(error).splitlines()[0]}") from error


def columns_read(columns: Iterable[Column], schema: Schema) -> set[str]:
    """Every column that some inputs are computed from."""
    names: set[str] = set()
    for column in columns:
        if isinstance(column, str):
            names.add(column)
            continue
        for selection in selections_in(column):
            if selection.meta.is_column():
                names.add(selection.meta.output_name())
            else:
                names.update(outputs_of(selection, schema, "", may_fail=True))
    return names


def columns_used_as_they_are(keys: Iterable[Column], schema: Schema) -> set[str]:
    """The columns that keys and weights reserve. One that is computed, as `x > 0` is, reserves none."""
    plain = [key for key in keys if as_expr(key).meta.is_column_selection(allow_aliasing=True)]
    return columns_read(plain, schema)


def keys_of(model: Model) -> Iterator[Column]:
    """The weights, and the columns that group the rows or whose levels are absorbed."""
    yield from model.group_by
    yield from (column for column in (model.weights, model.fit_on) if isinstance(column, str | pl.Expr))
    for term in model.absorbed:
        yield from term.per if isinstance(term, Trend | Season | Fourier) else inputs_of(term)


def inputs_of(term: Term) -> list[Column]:
    found: list[Column] = []

    def note(column: Column) -> Column:
        found.append(column)
        return column

    with_inputs(term, note)
    return found


def expand_terms(
    terms: Iterable[Term], schema: Schema, argument: str, reserved: Collection[str]
) -> list[Term]:
    """The terms with each selector written out. In an interaction, all its columns are parts."""

    def expanded(term: Term) -> list[Term]:
        if isinstance(term, str | pl.Expr):
            return list(expand(term, schema, argument, reserved))
        if isinstance(term, Factor):
            return [replace(term, column=c) for c in expand(term.column, schema, argument, reserved)]
        if isinstance(term, Interaction):
            return [Interaction(tuple(single for part in term.parts for single in expanded(part)))]  # type: ignore[misc]
        return [term]

    return [single for term in terms for single in expanded(term)]


def with_regressors_bound(model: Model, keys: Sequence[Column], build: Callable[[Model], pl.Expr]) -> pl.Expr:
    """Bind a model that runs inside an expression, where no schema is known until Polars plans the query.

    `build` gets a model with one outcome, in whose regressors no selector is left. It is called at
    once if there was none, and otherwise as Polars plans each outcome. `keys` are the columns beside
    the model's that an open-ended selector leaves out, such as those of `.over` or a window's time.
    """
    inputs = [as_expr(column) for term in model.regressors for column in inputs_of(term)]
    if not any(expr.meta.has_multiple_outputs() for expr in inputs):
        return build(model)
    named = {name: pl.col(name) for expr in inputs for name in _names_in(expr)}

    def planned(resolved: list[tuple[pl.Expr, pl.DataType]]) -> pl.Expr:
        outcome, _ = resolved[0]
        selectable, *also_named = (_schema_of(dtype) for _, dtype in resolved[1:])
        schema = {**selectable, **(also_named[0] if also_named else {})}
        reserved = columns_used_as_they_are([*keys, *keys_of(model)], schema)
        reserved |= columns_read(model.outcomes, schema)
        reserved |= schema.keys() - selectable.keys()  # The keys of `group_by(...).agg`.
        regressors = expand_terms(model.regressors, schema, "x", reserved)
        return build(replace(model, outcomes=(outcome,), regressors=tuple(regressors)))

    schemas = [pl.struct(pl.all().exclude(pl.Object))]
    if named:
        schemas.append(pl.struct(map(as_expr, named)))
    return pl.pipe_with_dtype([as_expr(model.outcomes[0]), *schemas], planned)


def refuse_outcome_as_regressor(outcome: Column, regressors: Iterable[Term]) -> None:
    """For a call that reports coefficients. Aliases hide nothing."""
    bare = as_expr(outcome).meta.undo_aliases()
    for term in regressors:
        if isinstance(term, str | pl.Expr) and as_expr(term).meta.undo_aliases().meta.eq(bare):
            label = label_of(as_expr(term))
            raise ArgumentError(f"{label!r} is both an outcome and a regressor. Remove it from x.")


class _AllReservedError(Exception):
    """Every column of a selector has another role, so nothing is left to compute on."""


def _schema_of(struct: pl.DataType) -> Schema:
    assert isinstance(struct, pl.Struct)
    return pl.Schema(struct.to_schema())


def _selector_tree(selector: pl.Expr) -> Tree:
    return json.loads(selector.meta.serialize(format="json"))["Selector"]


def _names_in(expr: pl.Expr) -> Iterator[str]:
    """The columns that an expression names outright."""
    for selection in selections_in(expr):
        if selection.meta.is_column():
            yield selection.meta.output_name()
        elif kind_of(tree := _selector_tree(selection)) == "ByName" and tree["ByName"]["strict"]:
            yield from tree["ByName"]["names"]


def _named_part(selector: Tree, schema: Schema) -> set[str]:
    """The columns that a selector picks by name or position, and so never leaves out."""
    kind = kind_of(selector)
    if kind in ("ByName", "ByIndex"):
        return set(outputs_of(expr_of({"Selector": selector}), schema, ""))
    if kind == "Difference":
        return _named_part(selector[kind][0], schema)
    if kind in ("Union", "Intersect", "ExclusiveOr"):
        return {name for side in selector[kind] for name in _named_part(side, schema)}
    return set()


def _selected(selector: pl.Expr, schema: Schema, argument: str, reserved: Collection[str]) -> list[str]:
    for name in _names_in(selector):
        require_column(name, schema, argument)
    names = list(outputs_of(selector, schema, argument))
    if not names and not selector.meta.eq(pl.selectors.by_name([])):
        raise ArgumentError(f"{argument} selects no column with {selector}. Check it against the schema.")
    if selector.meta.is_column() or not any(name in reserved for name in names):
        return names
    named = _named_part(_selector_tree(selector), schema)
    return [name for name in names if name in named or name not in reserved]


def _pinned(tree: Tree, schema: Schema, argument: str, reserved: Collection[str]) -> Tree:
    """The tree with each selector replaced by a list of the names that it picks."""
    if kind_of(tree) == "Selector":
        names = _selected(expr_of(tree), schema, argument, reserved)
        if not names:
            raise _AllReservedError
        return {"Selector": {"ByName": {"names": names, "strict": True}}}
    if kind_of(tree) == "Over":  # Its keys are keys, so none is left out.
        over = {key: _pinned(branch, schema, argument, ()) for key, branch in tree["Over"].items()}
        return {"Over": over | {"function": _pinned(tree["Over"]["function"], schema, argument, reserved)}}
    return with_branches(tree, lambda branch: _pinned(branch, schema, argument, reserved))


def _single(tree: Tree, position: int, schema: Schema) -> Tree:
    """The tree of one output. A function such as `sum_horizontal` takes a whole list, and keeps it."""
    kind = kind_of(tree)
    if kind == "Selector":
        names = tree["Selector"]["ByName"]["names"]
        return {"Column": names[position if len(names) > 1 else 0]}
    if kind == "Over":
        return {"Over": tree["Over"] | {"function": _single(tree["Over"]["function"], position, schema)}}
    single = with_branches(tree, lambda branch: _single(branch, position, schema))
    is_list_kept = kind is not None and kind[0].isupper() and single != tree and _is_one(tree, schema)
    return tree if is_list_kept and _has_list(tree) else single


def _is_one(tree: Tree, schema: Schema) -> bool:
    try:
        return len(outputs_of(expr_of(tree), schema, "", may_fail=True)) == 1
    except pl.exceptions.PolarsError:  # Not an expression, but a part of one.
        return False


def _has_list(tree: Tree) -> bool:
    """Whether a selector in it picks several columns."""
    return any(len(list(_names_in(selection))) > 1 for selection in selections_in(expr_of(tree)))


def _fields(expr: pl.Expr, schema: Schema, argument: str, reserved: Collection[str]) -> list[Column]:
    """Each output as a field of a struct, for an expression that cannot be rewritten."""
    names = list(outputs_of(expr, schema, argument))
    sources = list(outputs_of(expr.meta.undo_aliases(), schema, argument, may_fail=True)) or names
    selectors = [selection for selection in selections_in(expr) if not selection.meta.is_column()]
    kept = {name for selector in selectors for name in _selected(selector, schema, argument, reserved)}
    left_out = columns_read(selectors, schema) - kept
    if len(names) == 1 and not left_out:
        return [expr]
    if not left_out <= set(sources):
        raise ArgumentError(
            f"{argument} cannot leave {min(left_out - set(sources))!r} out of {text_of(expr)}, "
            "and it has another role in the model. Name the columns, or exclude it."
        )
    fields: list[Column] = []
    for position, (name, source) in enumerate(zip(names, sources, strict=True)):
        if source not in left_out:
            is_computed_column = name == source and name in schema and len(selectors) > 0
            label = text_of(expr).replace(text_of(selectors[-1]), name) if is_computed_column else name
            fields.append(pl.struct(expr).struct[position].alias(label))
    return fields
