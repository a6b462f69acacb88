"""pyarrow data as Polars frames. A column that Polars cannot read matters only to a model that uses it."""

from collections.abc import Iterator, Mapping
from typing import Any

import polars as pl

from polars_fwl.errors import DataError
from polars_fwl.sources.streaming import streamed

# Such a column becomes an empty struct, whose one field is named by this and the Arrow type.
_UNREADABLE = "an Arrow type that Polars cannot read: "


def read_table(table: Any) -> pl.DataFrame:
    """A Table or a RecordBatch."""
    return pl.DataFrame([_read_column(table.select([position])) for position in range(table.num_columns)])


def scan_dataset(dataset: Any) -> pl.LazyFrame:
    """A Dataset. `pl.scan_pyarrow_dataset` lets its threads read gigabytes ahead of the consumer."""
    import pyarrow as pa

    def produce(wanted: list[str]) -> Iterator[pl.DataFrame]:
        on_demand = {"use_threads": False, "batch_readahead": 0, "fragment_readahead": 0}
        yield from map(pl.DataFrame, dataset.to_batches(columns=wanted, **on_demand))

    # With no rows, Polars accepts some types that it cannot read.
    one_row = pa.table([pa.nulls(1, field.type) for field in dataset.schema], dataset.schema.names)
    return streamed(produce, read_table(one_row).schema)


def refuse_unreadable(dtypes: Mapping[str, pl.DataType]) -> None:
    for name, dtype in dtypes.items():
        if isinstance(dtype, pl.Struct) and dtype.fields and dtype.fields[0].name.startswith(_UNREADABLE):
            raise DataError(f"{name!r} has {dtype.fields[0].name}. Cast it with pyarrow first.")


def _read_column(table: Any) -> pl.Series:
    field = table.schema.field(0)
    try:
        return pl.DataFrame(pl.from_arrow(table, rechunk=False)).to_series().alias(field.name)
    except pl.exceptions.PolarsError, pl.exceptions.PanicException:
        dtype = pl.Struct({f"{_UNREADABLE}{field.type}": pl.Null})
        return pl.Series(field.name, dtype=dtype).clear(table.num_rows)
