"""For each row, the row of its group that lies some periods earlier."""

import numpy as np
import polars as pl

from polars_fwl.design.buffers import chunks_of
from polars_fwl.design.keys import codes_by_name
from polars_fwl.errors import DataError
from polars_fwl.kernels import allocation
from polars_fwl.kernels.jit import Ints
from polars_fwl.kernels.lags import NO_ROW, link_rows, restore_rows
from polars_fwl.runtime.index import widen
from polars_fwl.runtime.ordering import gather, lexical_order
from polars_fwl.runtime.threads import in_slices


def earlier_rows(
    frame: pl.DataFrame, keys: tuple[str, ...], time: str, periods: pl.Series, n: int
) -> pl.Series:
    """Positions in the frame, or null. Rows are sorted only if some series is out of order."""
    n_series, series = codes_by_name(frame, keys)
    filled = periods.fill_null(0) if periods.has_nulls() else periods
    numbers = widen([chunk.to_numpy() for chunk in chunks_of(filled)])
    if periods.has_nulls():
        timed = np.flatnonzero(periods.is_not_null().to_numpy())
        order = timed[lexical_order([numbers[timed]])] if len(timed) else timed
    else:
        links, misfit = _links(series, n_series, numbers, n)
        if misfit == NO_ROW:
            return _with_nulls(links)
        order = lexical_order([numbers])

    links, misfit = _links(gather(series, order) if keys else series, n_series, gather(numbers, order), n)
    if misfit != NO_ROW:
        raise _repeated_period(frame.get_column(time), int(order[misfit]))
    rows = _no_rows(len(numbers))
    in_slices(lambda part: restore_rows(links, order, part.start, part.stop, rows), len(order))
    return _with_nulls(rows)


def _links(series: Ints, n_series: int, periods: Ints, n: int) -> tuple[Ints, int]:
    """And the first row that is not later than the one before it in its series, if any."""
    links = _no_rows(len(periods))
    chains = allocation.empty(len(periods), np.int64)
    return links, link_rows(series, periods, n, np.full((n_series, 2), NO_ROW), chains, links)


def _no_rows(length: int) -> Ints:
    rows = allocation.empty(length, np.int64)
    rows.fill(NO_ROW)
    return rows


def _with_nulls(rows: Ints) -> pl.Series:
    """Arrow takes the marks as they are, which is several times quicker than a cast or a `when`."""
    import pyarrow as pa

    is_found = np.packbits(rows != NO_ROW, bitorder="little")
    indices = rows.astype(np.uint32) if len(rows) < 2**32 else rows  # Polars would convert them more slowly.
    buffers = [pa.py_buffer(is_found), pa.py_buffer(indices)]
    return pl.Series(pa.Array.from_buffers(pa.from_numpy_dtype(indices.dtype), len(rows), buffers))


def _repeated_period(times: pl.Series, row: int) -> DataError:
    return DataError(
        f"Two rows of a group are in the period of {times.name} = {times[row]}, so lag "
        "cannot tell which to take. Give the series' keys in .over or group_by (per= in a formula), "
        "use a shorter period in every=, or combine the rows first."
    )
