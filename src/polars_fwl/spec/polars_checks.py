"""Proof that the parts of Polars which it does not promise to keep still mean what this package assumes.

A change to most of them raises an error by itself. These could give a wrong number instead, so each is
tried on a tiny example, once in a process. The architecture page lists them all.
"""

import functools
import json
from collections.abc import Callable, Iterator

import polars as pl
import polars.selectors as cs

from polars_fwl.errors import FwlError, warn

_REMEDY = "Upgrade polars-fwl, or install an earlier Polars."


def holds(trial: Callable[[], bool]) -> bool:
    """A trial that an interface no longer takes has failed too."""
    try:
        return trial()
    except AttributeError, LookupError, TypeError, ValueError, pl.exceptions.PolarsError:
        return False


def require(trial: Callable[[], bool], interface: str, alternative: str) -> None:
    if not holds(trial):
        raise FwlError(
            f"Polars {pl.__version__} has changed {interface}, so results could be wrong. {_REMEDY} "
            f"Until then, {alternative}."
        )


@functools.cache
def require_known_expressions() -> None:
    alternative = "compute the inputs first, and give their names to a frame's ols"
    require(_trees_are_known, "the JSON form of expressions", alternative)
    require(_texts_are_known, "how expressions print", alternative)
    require(_parts_are_known, "meta.pop, meta.eq or meta.is_scalar", alternative)
    require(_selectors_are_piped_singly, "pipe_with_dtype", alternative)


@functools.cache
def can_tell_row_wise() -> bool:
    """If not, no computed input counts as row-wise, which is slower or refused, but never wrong."""
    if holds(_row_wise_is_known):
        return True
    warn(
        f"Polars {pl.__version__} has changed meta.is_row_separable. Results are the same, but computed "
        f"inputs are slower, and refused in predictions and partitions. {_REMEDY}"
    )
    return False


def _trees_are_known() -> bool:
    for expr, *expected in _trees():
        text = json.dumps(json.loads(expr.meta.serialize(format="json")))
        if not all(part in text for part in expected):
            return False
    return True


def _trees() -> Iterator[tuple[pl.Expr, *tuple[str, ...]]]:
    """An expression of each kind that is looked for in a tree, and the parts of its JSON that are read."""
    a, b = pl.col("a"), pl.col("b")
    yield a + b, '{"BinaryExpr": {', '"op": "Plus"', '"left": {"Column": "a"}', '"right": {"Column": "b"}'
    yield a - b, '"op": "Minus"'
    yield a * b, '"op": "Multiply"'
    yield a**2, '{"Function": {', '"input": [', '"function": {"Pow":', '{"Literal": {'
    yield a.cast(pl.Int64), '{"Cast": {', '"expr": {"Column": "a"}'
    yield a.mean().over(b), '{"Over": {', '"function": {"Agg":', '"partition_by": [{"Column": "b"}]'
    yield pl.len().rolling("b", period="2i"), '{"Rolling": {', '"function": "Len"', '"index_column":'
    yield a.list.eval(pl.element()), '{"Eval": {'
    yield a.struct.with_fields(b), '{"StructEval": {'
    yield pl.col("a", "b"), '{"Selector": {"ByName": {', '"names": ["a", "b"]', '"strict": true'
    first, rest = cs.by_index(0), cs.numeric()
    yield first - rest, '{"Difference": [{"ByIndex":'
    yield ((first | rest) & rest) ^ rest, '{"ExclusiveOr": [', '{"Intersect": [', '{"Union": ['


def _texts_are_known() -> bool:
    a, b = pl.col("a"), pl.col("b")
    return (
        ") * (" in str(a * b)
        and ".pow(" in str(a**2)
        and "python_udf" in str(a.map_batches(abs, pl.Int64))
        and str(a.alias("c")) == f'{a}.alias("c")'
    )


def _parts_are_known() -> bool:
    a, b = pl.col("a"), pl.col("b")
    schema = {"a": pl.Int64()}
    return (
        sorted(part.meta.output_name() for part in a.over(b).meta.pop()) == ["a", "b"]
        and not a.rolling_mean(3).meta.eq(a.rolling_mean(12))
        and a.mean().meta.is_scalar(schema=schema)
        and not (a - a.mean()).meta.is_scalar(schema=schema)
    )


def _selectors_are_piped_singly() -> bool:
    """The function must be called for each column of a selector, with that column's expression and dtype."""
    calls: list[object] = []

    def note(inputs: list[tuple[pl.Expr, pl.DataType]]) -> pl.Expr:
        calls.append([(expr.meta.root_names(), dtype) for expr, dtype in inputs])
        return inputs[0][0]

    frame = pl.LazyFrame(schema={"a": pl.Int8, "b": pl.Float32, "c": pl.String})
    frame.select(pl.pipe_with_dtype([cs.numeric().abs(), pl.col("c")], note)).collect_schema()
    text = (["c"], pl.String)
    return calls == [[(["a"], pl.Int8), text], [(["b"], pl.Float32), text]]


def _row_wise_is_known() -> bool:
    a = pl.col("a")
    others = [a - a.mean(), a.shift(), a.rank(), a.cum_sum(), a.sum().over("b"), pl.int_range(pl.len())]
    return all(
        (a.log() + 1).meta.is_row_separable(schema=schema)
        and not any(expr.meta.is_row_separable(schema=schema) for expr in others)
        for schema in (None, {"a": pl.Float64(), "b": pl.Int64()})
    )
