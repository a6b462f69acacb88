"""Compress rows to their moments, as a typed function. `frame.fwl.compress` is the same."""

from typing import Literal, TypedDict, Unpack, overload

import polars as pl

from polars_fwl.api.data import ArrowDataset, ArrowTable, as_polars, is_eager, reader_for
from polars_fwl.errors import ArgumentError
from polars_fwl.spec import arguments
from polars_fwl.spec.arguments import Column, Columns
from polars_fwl.spec.calls import explain_extra_arguments
from polars_fwl.spec.compressed import Compressed
from polars_fwl.spec.model import build_model
from polars_fwl.spec.partitioned import Partitioned

type EagerRows = pl.DataFrame | ArrowTable
type DeferredRows = pl.LazyFrame | ArrowDataset | Partitioned


class CompressOptions(TypedDict, total=False):
    """The keywords of `compress`."""

    weights: Column | None
    weights_type: Literal["analytic", "frequency"]


@overload
def compress(
    frame: EagerRows, columns: Columns, by: Columns = (), **options: Unpack[CompressOptions]
) -> pl.DataFrame: ...
@overload
def compress(
    frame: DeferredRows, columns: Columns, by: Columns = (), **options: Unpack[CompressOptions]
) -> pl.LazyFrame: ...
@explain_extra_arguments('Put several columns in one list, as in compress(["y", "x"], by=["day", "store"]).')
def compress(
    frame: EagerRows | DeferredRows,
    columns: Columns,
    by: Columns = (),
    *,
    weights: Column | None = None,
    weights_type: Literal["analytic", "frequency"] = "analytic",
) -> pl.DataFrame | pl.LazyFrame:
    """Reduce rows to what least squares needs of them: counts, means and cross-products.

    It gives one row for each combination of `by`, sorted: the keys, `n_obs`, `n_missing` and `moments`.
    Store, concatenate and filter those rows with Polars, and fit them through `Compressed`.

    Args:
        frame: A DataFrame or pyarrow Table gives a DataFrame. A LazyFrame, pyarrow Dataset or
            `Partitioned` gives a LazyFrame, and streams.
        columns: Numbers that later models may use. A row that lacks any of them is missing for all.
            Expressions are evaluated on the whole frame, and not within the combinations.
        by: Keys that later models may filter, group, absorb or cluster by.
        weights: Non-negative weights, which every later model will have.
        weights_type: `"analytic"` for inverse variances, or `"frequency"` for repeated rows.

    Examples:
        >>> frame = pl.DataFrame({"day": [1, 1, 1, 2], "x": [1, 2, 3, 4], "y": [1, 3, 2, None]})
        >>> frame.fwl.compress(["y", "x"], by="day").drop("moments").rows()
        [(1, 3, 0), (2, 0, 1)]
    """
    from polars_fwl.pipeline.compress import compress_rows, layout_of, plan_compression
    from polars_fwl.results.deferred import lazy_table
    from polars_fwl.results.notices import notify_compression
    from polars_fwl.sources.cell_frames import cell_schema

    data = as_polars(frame)
    if isinstance(data, Compressed):
        raise ArgumentError(
            "These rows are compressed already. A model ignores the keys that it does not use."
        )
    model = build_model(
        arguments.columns(columns, "columns"),
        group_by=arguments.columns(by, "by"),
        weights=weights,
        weights_type=weights_type,
    )
    plan = plan_compression(model, data.collect_schema())
    layout = layout_of(plan)
    open_reader = reader_for(data, plan)

    def run() -> pl.DataFrame:
        compression = compress_rows(plan, layout, open_reader())
        notify_compression(compression)
        return compression.frame

    return run() if is_eager(data) else lazy_table(plan, run, cell_schema(layout))
