"""The kinds of data that a fit takes, and the reader for each."""

from __future__ import annotations

import sys
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, Protocol

import polars as pl

from polars_fwl.errors import ArgumentError, kind_of_value
from polars_fwl.spec.compressed import Compressed
from polars_fwl.spec.partitioned import Partitioned
from polars_fwl.spec.plan import Plan

if TYPE_CHECKING:
    from polars_fwl.sources.reader import Reader


class ArrowTable(Protocol):
    """A pyarrow Table."""

    def combine_chunks(self) -> Any: ...


class ArrowDataset(Protocol):
    """A pyarrow Dataset."""

    def scanner(self) -> Any: ...


type Eager = pl.DataFrame | ArrowTable | Compressed[pl.DataFrame]
type Deferred = pl.LazyFrame | ArrowDataset | Partitioned | Compressed[pl.LazyFrame] | Compressed[Partitioned]
type Data = pl.DataFrame | pl.LazyFrame | Partitioned | Compressed[Any]


def is_eager(data: Data) -> bool:
    """Whether results on it are computed at once."""
    return isinstance(data.frame if isinstance(data, Compressed) else data, pl.DataFrame)


def as_polars(frame: Any) -> Data:
    if isinstance(frame, pl.DataFrame | pl.LazyFrame | Partitioned | Compressed):
        return frame
    if (arrow := sys.modules.get("pyarrow")) and isinstance(frame, arrow.Table | arrow.RecordBatch):
        from polars_fwl.sources.arrow import read_table

        return read_table(frame)
    if (datasets := sys.modules.get("pyarrow.dataset")) and isinstance(frame, datasets.Dataset):
        from polars_fwl.sources.arrow import scan_dataset

        return scan_dataset(frame)
    raise ArgumentError(
        "The data must be a Polars frame, a pyarrow Table or Dataset, or fwl.Partitioned, "
        f"not {kind_of_value(frame)}. Convert it, for example with pl.from_pandas or pl.scan_parquet."
    )


def reader_for(data: pl.DataFrame | pl.LazyFrame | Partitioned, plan: Plan) -> Callable[[], Reader]:
    from polars_fwl.sources.arrow import refuse_unreadable
    from polars_fwl.sources.memory import MemoryReader
    from polars_fwl.sources.scan import read_scan

    refuse_unreadable(plan.inputs.dtypes_read(plan.slots()))
    if isinstance(data, pl.DataFrame):
        return lambda: MemoryReader(data, plan)
    if isinstance(data, pl.LazyFrame):
        return lambda: read_scan(data, plan)
    from polars_fwl.sources.partitioned import WorkerReader

    if plan.inputs.not_row_wise:
        raise ArgumentError(
            f"{plan.inputs.not_row_wise[0]} is not known to be row-wise, so each part could give it "
            "another meaning. Compute it before partitioning, or if it holds a selector, "
            "write it out for each column."
        )
    return lambda: WorkerReader(data, plan)
