"""Compressed rows as a frame of stand-ins, which any reader can then read."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import polars as pl

from polars_fwl.config import settings
from polars_fwl.errors import DataError
from polars_fwl.estimation.roots import Cells
from polars_fwl.kernels import roots as kernels
from polars_fwl.kernels.jit import Floats, Ints
from polars_fwl.runtime.threads import in_slices
from polars_fwl.sources.cell_frames import read_cells
from polars_fwl.sources.streaming import batches_of, streamed
from polars_fwl.spec.compressed import COLUMNS, ONE_KIND, Compressed, Layout
from polars_fwl.spec.partitioned import Partitioned
from polars_fwl.spec.stand_ins import StandInPlan

BATCH_NUMBERS = 4_000_000  # Of the roots in a batch, which grow with the square of the columns.


def stand_ins(data: Compressed[Any], plan: StandInPlan) -> pl.DataFrame | pl.LazyFrame | Partitioned:
    """The columns that the plan reads."""
    assert plan.weights is not None
    read = plan.inputs.dtypes_read([*plan.slots(), *plan.inputs.computed])
    expansion = _Expansion(
        layout=data.layout,
        keys={name: dtype for name, dtype in data.keys.items() if name in read},
        columns=[name for name in data.layout.columns if name in read],
        blanks=[name for name in read if name not in data.collect_schema()],
        weight=plan.weights.slot,
        uncounted=[column.slot for column in plan.uncounted],
    )
    if isinstance(data.frame, pl.DataFrame):
        return expansion.expand(data.frame)
    if isinstance(data.frame, pl.LazyFrame):
        return expansion.expand_lazily(data.frame)
    return Partitioned(map(expansion.expand_lazily, data.frame.parts), data.frame.executor)


@dataclass(frozen=True)
class _Expansion:
    layout: Layout
    keys: dict[str, pl.DataType]
    columns: list[str]  # In the layout's order.
    blanks: list[str]  # The rows' weights, if the plan renames them. Nothing reads their values.
    weight: str
    uncounted: list[str]  # The names for the fields of `Uncounted`.

    def schema(self) -> pl.Schema:
        numbers = [*self.columns, self.weight, *self.uncounted, *self.blanks]
        return pl.Schema(self.keys | dict.fromkeys(numbers, pl.Float64()))

    def expand_lazily(self, frame: pl.LazyFrame) -> pl.LazyFrame:
        def produce(_: list[str]) -> Iterator[pl.DataFrame]:
            schema = frame.collect_schema()
            if Layout.of(schema) != self.layout or any(schema.get(k) != v for k, v in self.keys.items()):
                raise DataError(f"The parts differ in their moments or their keys. {ONE_KIND}")
            n_cells = min(
                settings.batch_rows // (len(self.columns) + 1), BATCH_NUMBERS // len(self.layout.columns) ** 2
            )
            yield from map(self.expand, batches_of(frame, [*self.keys, *COLUMNS], max(n_cells, 1)))

        return streamed(produce, self.schema())

    def expand(self, frame: pl.DataFrame) -> pl.DataFrame:
        if not frame.height:
            return pl.DataFrame(schema=self.schema())
        cells = read_cells(frame, self.layout)
        used = np.array([self.layout.columns.index(name) for name in self.columns], np.int64)
        pieces = []
        for owners, numbers in in_slices(partial(_stand_in, cells, used), frame.height, grain=10_000):
            positions = pl.Series(owners)
            columns = {name: frame.get_column(name).alias("key").gather(positions) for name in self.keys}
            columns |= zip(
                [*self.columns, self.weight, *self.uncounted], map(pl.Series, numbers), strict=True
            )
            columns |= dict.fromkeys(self.blanks, columns[self.weight])
            pieces.append(pl.DataFrame(columns))
        return pl.concat(pieces)


def _stand_in(cells: Cells, used: Ints, part: slice) -> tuple[np.ndarray, list[Floats]]:
    """The cell of each stand-in; and their columns, their weights and what they leave uncounted."""
    n_obs, n_weightless, weight = cells.n_obs[part], cells.n_weightless[part], cells.weight[part]
    adds_weightless = (n_weightless > 0) | (n_obs == 0)  # An empty cell needs a row to carry its keys.
    most = len(n_obs) * max(len(used) + 1, 2) + adds_weightless.sum()
    numbers = np.empty((len(used) + 1, most))
    sizes = np.empty(len(n_obs), np.int64)
    kernels.stand_in(
        cells.means[part], cells.roots[part], weight, n_obs, adds_weightless, used, numbers, sizes
    )

    lasts = np.cumsum(sizes) - 1
    firsts = lasts + 1 - sizes
    n_weighted = sizes - adds_weightless
    more_obs, more_missing, more_logs = np.zeros((3, lasts[-1] + 1))
    more_obs[firsts] = n_obs - n_weighted
    more_obs[lasts[adds_weightless]] = n_weightless[adds_weightless] - 1
    more_missing[firsts] = cells.n_missing[part]
    with np.errstate(all="ignore"):
        logs_counted = np.where(n_obs > 0, n_weighted * np.log(weight / n_weighted), 0.0)
    more_logs[firsts] = cells.log_weights[part] - logs_counted
    owners = np.repeat(np.arange(part.start, part.stop, dtype=np.uint32), sizes)
    return owners, [*numbers[:, : len(owners)], more_obs, more_missing, more_logs]
