"""Data that lies in parts, with the executor that can reach them."""

import glob
import os
from collections.abc import Iterable
from typing import Any, Protocol

import polars as pl

from polars_fwl.errors import ArgumentError

PART_ROWS = 5_000_000  # Each part sends back a summary, and smaller parts would only add traffic.


class Executor(Protocol):
    def submit(self, function: Any, /, *args: Any, **kwargs: Any) -> Any: ...


class Partitioned:
    """Parts of one data set, for `ols`, `iv`, `vif` and `compress` to summarise on an executor's workers.

    Groups, levels and clusters may span parts. Expressions in the model must be row-wise.

    Args:
        parts: LazyFrames with the same columns, or a glob of Parquet files that every worker can
            read under the same paths. Large files are split between row groups.
        executor: A Dask `Client`, or any `concurrent.futures.Executor` that does not fork.
    """

    def __init__(self, parts: Iterable[pl.LazyFrame] | str | os.PathLike[str], executor: Executor) -> None:
        if not callable(getattr(executor, "submit", None)):
            raise ArgumentError(
                f"executor must be a Dask Client or a concurrent.futures.Executor, not {executor!r}."
            )
        if _forks(executor):
            raise ArgumentError(
                "The executor forks its processes, and Polars hangs in a forked process. Start it with "
                'ProcessPoolExecutor(mp_context=multiprocessing.get_context("spawn")).'
            )
        self.executor = executor
        if isinstance(parts, str | os.PathLike):
            self.parts = _split_parquet(os.fspath(parts))
        else:
            self.parts = list(parts) if isinstance(parts, Iterable) else []
        if not self.parts or not all(isinstance(part, pl.LazyFrame) for part in self.parts):
            raise ArgumentError("parts must be a list of one or more LazyFrames, or a glob of Parquet files.")

    def collect_schema(self) -> pl.Schema:
        """The schema of the first part."""
        return self.parts[0].collect_schema()


def _forks(executor: Executor) -> bool:
    """Whether it is a process pool that forks."""
    context = getattr(executor, "_mp_context", None)
    return context is not None and context.get_start_method() == "fork"


def _split_parquet(pattern: str) -> list[pl.LazyFrame]:
    from pyarrow.parquet import read_metadata

    expanded = os.path.expanduser(pattern)
    matches = [expanded] if os.path.isfile(expanded) else glob.glob(expanded, recursive=True)
    paths = sorted(map(os.path.abspath, matches))  # Workers may run in another folder.
    if not paths or not all(map(os.path.isfile, paths)):
        raise ArgumentError(
            f'{pattern!r} must match Parquet files, as "data/*.parquet" does. '
            "For cloud storage or hive partitions, pass a list of pl.scan_parquet frames."
        )
    parts = []
    for path in paths:
        scan = pl.scan_parquet(path, glob=False)
        scan.collect_schema()  # A corrupt file fails here, with Polars' own error.
        metadata, start, stop = read_metadata(path), 0, 0
        for group in range(metadata.num_row_groups):
            stop += metadata.row_group(group).num_rows
            if stop - start >= PART_ROWS and stop < metadata.num_rows:
                parts.append(scan.slice(start, stop - start))
                start = stop
        parts.append(scan.slice(start))
    return parts
