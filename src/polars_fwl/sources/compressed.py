"""Compressed rows as a frame of stand-ins, which any reader can then read."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
import polars as pl

from polars_fwl.config import settings
from polars_fwl.errors import DataError
from polars_fwl.kernels import roots as kernels
from polars_fwl.kernels.jit import Floats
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

        def expand_some(part: slice) -> tuple[np.ndarray, list[Floats]]:
            """The cell of each stand-in, and their numbers."""
            n_obs, weight = cells.n_obs[part], cells.weight[part]
            most = len(n_obs) * max(len(used) + 1, 2)
            numbers, sizes = np.empty((len(used) + 1, most)), np.empty(len(n_obs), np.int64)
            kernels.stand_in(cells.means[part], cells.roots[part], weight, n_obs, used, numbers, sizes)
            ends = np.cumsum(sizes)
            with np.errstate(all="ignore"):
                logs = np.where(n_obs > 0, cells.log_weights[part] - sizes * np.log(weight / sizes), 0.0)
            uncounted = np.zeros((len(self.uncounted), ends[-1]))
            uncounted[:, ends - 1] = n_obs - sizes, cells.n_missing[part], logs  # With each cell's last row.
            owners = np.repeat(np.arange(part.start, part.stop, dtype=np.uint32), sizes)
            return owners, [*numbers[:, : ends[-1]], *uncounted]

        pieces = []
        for owners, numbers in in_slices(expand_some, frame.height, grain=10_000):
            positions = pl.Series(owners)
            columns = {name: frame.get_column(name).gather(positions) for name in self.keys}
            columns |= zip(
                [*self.columns, self.weight, *self.uncounted], map(pl.Series, numbers), strict=True
            )
            columns |= dict.fromkeys(self.blanks, columns[self.weight])
            pieces.append(pl.DataFrame(columns))
        return pl.concat(pieces)
