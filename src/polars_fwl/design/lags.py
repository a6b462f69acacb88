"""For each row, the row of its group that lies some periods earlier."""

import numpy as np
import polars as pl

from polars_fwl.design.key_columns import code_column
from polars_fwl.design.keys import codes_by_name
from polars_fwl.errors import DataError
from polars_fwl.kernels.jit import Ints
from polars_fwl.runtime.index import build_index, pair_up, recode, rows_of, widen


def earlier_rows(
    frame: pl.DataFrame, keys: tuple[str, ...], time: str, periods: pl.Series, n: int
) -> pl.Series:
    """Positions in the frame, or null. Each pair of a group and a period gets a code, and is looked up."""
    levels = code_column(periods)
    current = widen([levels.codes])
    wanted = levels.find(periods - n)
    if periods.has_nulls():
        is_null = periods.is_null().to_numpy()
        current = np.where(is_null, -1, current)
        wanted = np.where(is_null, -1, wanted)
    n_groups = 1
    if keys:
        n_groups, groups = codes_by_name(frame, keys)
        current = pair_up(groups, current, levels.size)
        wanted = pair_up(groups, wanted, levels.size)
    index, cells = build_index(current, 0 if periods.has_nulls() else n_groups * levels.size)
    if periods.has_nulls():
        cells = np.where(current < 0, -1, cells)
    rows = rows_of(cells, index.size)
    if np.count_nonzero(rows >= 0) < len(periods) - periods.null_count():
        raise _repeated_period(frame.get_column(time), cells, rows)
    earlier = recode(index.find(wanted), rows)
    return pl.select(pl.when(pl.Series(earlier >= 0)).then(pl.Series(earlier))).to_series()


def _repeated_period(times: pl.Series, cells: Ints, rows: Ints) -> DataError:
    is_repeat = (cells >= 0) & (rows[cells] != np.arange(len(cells)))
    return DataError(
        f"Two rows of a group are in the period of {times.name} = {times[int(is_repeat.argmax())]}, so lag "
        "cannot tell which to take. Give the series' keys in .over or group_by (per= in a formula), "
        "use a shorter period in every=, or combine the rows first."
    )
