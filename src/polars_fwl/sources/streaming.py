"""The Polars interfaces that streaming rests on. They are marked unstable, so they live here alone."""

import functools
import re
from collections.abc import Callable, Generator, Iterator
from contextlib import closing, suppress
from dataclasses import dataclass
from typing import Any

import polars as pl
from polars.io.plugins import register_io_source

from polars_fwl.config import settings
from polars_fwl.runtime.relay import Relay
from polars_fwl.spec.arguments import as_expr
from polars_fwl.spec.polars_checks import require

# How Polars explains a count that it can take from the files' footers. If that changes, only memory is lost.
_COUNT_FROM_FOOTERS = (
    r"SELECT \[len\(\)\]\s+(Parquet|Ipc) SCAN .*\s+PROJECT 0/\d+ COLUMNS\s+ESTIMATED ROWS: \d+"
)


def rows_if_known(frame: pl.LazyFrame) -> int:
    """How many rows a query gives, if Polars can tell without reading any, and otherwise zero."""
    count = frame.select(pl.len())
    with suppress(pl.exceptions.PolarsError):  # The query's own run is the one to report a bad file.
        if re.fullmatch(_COUNT_FROM_FOOTERS, count.explain()):
            return int(count.collect().item())
    return 0


def batches(frame: pl.LazyFrame, rows: int = 0) -> Generator[pl.DataFrame]:
    """The frame's rows in order, a batch at a time. They end only if the whole query succeeded.

    `collect_batches` would not do: after a panic in Polars its batches just stop.
    """
    _require_known_sink()
    size = rows or settings.batch_rows
    relay = Relay[pl.DataFrame](lambda take: frame.sink_batches(take, chunk_size=size, engine="streaming"))
    return relay.items()


def batches_of(frame: pl.LazyFrame, names: list[str], rows: int) -> Generator[pl.DataFrame]:
    """Some columns of the frame. If it has no rows, one empty batch still tells their dtypes."""
    selected = frame.select(map(as_expr, names))
    has_rows = False
    with closing(batches(selected, rows)) as run:
        for batch in run:
            if batch.height:
                has_rows = True
                yield batch
    if not has_rows:
        yield pl.DataFrame(schema=selected.collect_schema())


def streamed(produce: Callable[[list[str]], Iterator[pl.DataFrame]], schema: pl.Schema) -> pl.LazyFrame:
    """A LazyFrame of the batches that `produce` yields, given the columns that are wanted."""
    _require_known_source()
    return _io_source(produce, schema)


def _io_source(produce: Callable[[list[str]], Iterator[pl.DataFrame]], schema: pl.Schema) -> pl.LazyFrame:
    def selected(wanted: list[str], predicate: pl.Expr | None, limit: int | None) -> Iterator[pl.DataFrame]:
        needed = wanted if predicate is None else list(dict.fromkeys([*wanted, *predicate.meta.root_names()]))
        for batch in produce(needed):
            if limit is not None:
                batch, limit = batch.head(limit), limit - batch.height
            batch = batch if predicate is None else batch.filter(predicate)
            yield pl.DataFrame({name: batch.get_column(name) for name in wanted}) if wanted else batch
            if limit is not None and limit <= 0:
                return

    def source(
        wanted: list[str] | None, predicate: pl.Expr | None, limit: int | None, _: Any
    ) -> Iterator[pl.DataFrame]:
        names = schema.names() if wanted is None else wanted
        relay = Relay[pl.DataFrame](lambda take: any(map(take, selected(names, predicate, limit))))
        # Polars has 512 threads for calls that block, and the queries that `produce` runs need some.
        # Answering with no rows gives this one back, however many sources are waiting.
        return relay.items(while_idle=pl.DataFrame(schema={name: schema[name] for name in names}))

    return register_io_source(source, schema=schema)


@functools.cache
def _require_known_sink() -> None:
    require(_sink_gives_all_rows_or_raises, "sink_batches", "collect the frame first")


def _sink_gives_all_rows_or_raises() -> bool:
    taken: list[int] = []

    def take(batch: pl.DataFrame) -> bool:
        taken.extend(batch["a"])
        return False  # Go on.

    def sink(texts: list[str]) -> None:
        numbers = pl.LazyFrame({"a": texts}).cast(pl.Int64)
        numbers.sink_batches(take, chunk_size=2, engine="streaming")

    sink(["1", "2", "3", "4", "5"])
    if taken != [1, 2, 3, 4, 5]:
        return False
    try:
        sink(["1", "2", "no number"])
    except pl.exceptions.PolarsError:
        return True
    return False


@functools.cache
def _require_known_source() -> None:
    require(_source_filters_and_limits_in_order, "register_io_source", "collect the frame first")


def _source_filters_and_limits_in_order() -> bool:
    """Polars hands a source both a filter and a limit, and does not say which comes first."""
    rows, is_late = pl.DataFrame({"a": range(6)}), pl.col("a") > 1
    source = _io_source(lambda _: iter([rows[:3], rows.clear(), rows[3:]]), rows.schema)
    queries = [source.filter(is_late).head(3), source.head(3).filter(is_late)]
    return [query.collect()["a"].to_list() for query in queries] == [[2, 3, 4], [2]]


@dataclass
class _Box:
    """Keeps Polars from looking into a value, or taking it for a column."""

    value: Any


def deferred(compute: Callable[[], Any]) -> pl.LazyFrame:
    """One row that holds the result of `compute`. Frames derived from it share one call in a query."""

    def run(_: pl.DataFrame) -> pl.DataFrame:
        return pl.Series("result", [_Box(compute())], dtype=pl.Object).to_frame()

    # Once the query has been serialised, Polars no longer takes its Object for the one that is returned.
    seed = pl.LazyFrame({"result": [None]})
    return seed.map_batches(run, schema={"result": pl.Object}, validate_output_schema=False)


def derived(
    result: pl.LazyFrame, table: Callable[[Any], pl.DataFrame], schema: dict[str, Any]
) -> pl.LazyFrame:
    """A table made from a `deferred` result."""
    return result.map_batches(lambda frame: table(frame.item().value), schema=schema)
