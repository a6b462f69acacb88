"""Cells as the columns of a frame, and back. This is a stored format, which the manual describes."""

import zlib
from typing import Any

import numpy as np
import polars as pl

from polars_fwl.errors import DataError
from polars_fwl.estimation.roots import Cells
from polars_fwl.kernels.jit import Floats
from polars_fwl.kernels.roots import add_to_checksums
from polars_fwl.spec import compressed as names
from polars_fwl.spec.compressed import Layout


def cell_schema(layout: Layout) -> dict[str, Any]:
    """Of the columns that follow the keys."""
    moments = pl.Struct({names.VERSION: pl.Struct(layout.fields())})
    return {names.N_OBS: pl.Int64, names.N_MISSING: pl.Int64, names.MOMENTS: moments}


def write_cells(cells: Cells, layout: Layout) -> dict[str, pl.Series]:
    n_cells = len(cells.n_obs)
    fields = {
        names.MEAN: _struct(dict(zip(layout.columns, cells.means.T, strict=True))),
        names.ROOT: pl.Series(cells.roots.reshape(-1)).reshape(cells.roots.shape),
        layout.weights_type: _struct({layout.weights or "": cells.weight}),
        names.LOG_WEIGHTS: cells.log_weights,
        names.N_WEIGHTLESS: cells.n_weightless.astype(np.int64),
        names.CHECKSUM: _checksums(cells, layout),
    }
    if layout.narrow:
        nulls = {name: pl.Series(dtype=dtype).clear(n_cells) for name, dtype in layout.narrow.items()}
        fields[names.NARROW] = _struct(nulls)
    moments = _struct({names.VERSION: _struct({name: fields[name] for name in layout.fields()})})
    return {
        names.N_OBS: pl.Series(cells.n_obs.astype(np.int64)),
        names.N_MISSING: pl.Series(cells.n_missing.astype(np.int64)),
        names.MOMENTS: moments,
    }


def read_cells(frame: pl.DataFrame, layout: Layout) -> Cells:
    """Raises unless they are as `write_cells` left them."""
    fields = frame.get_column(names.MOMENTS).struct.unnest().to_series().struct.unnest()
    n_obs = _floats(frame.get_column(names.N_OBS))
    weight = n_obs
    if layout.weights is not None:
        weight = _floats(fields.get_column(layout.weights_type).struct.unnest().to_series())
    log_weights = n_weightless = np.zeros(frame.height)
    if layout.is_analytic:
        log_weights = _floats(fields.get_column(names.LOG_WEIGHTS))
        n_weightless = _floats(fields.get_column(names.N_WEIGHTLESS))
    cells = Cells(
        n_obs=n_obs,
        n_missing=_floats(frame.get_column(names.N_MISSING)),
        n_weightless=n_weightless,
        weight=weight,
        log_weights=log_weights,
        means=np.stack([_floats(mean) for mean in fields.get_column(names.MEAN).struct.unnest()], axis=1),
        roots=np.ascontiguousarray(fields.get_column(names.ROOT).to_numpy(), np.float64),
    )
    if not np.array_equal(_checksums(cells, layout), fields.get_column(names.CHECKSUM).to_numpy()):
        raise DataError(
            "Some counts or moments are not those that compress wrote. Filter its rows and change their "
            f"keys freely, but do not edit, sum or fill the other columns. {names.ONE_KIND}"
        )
    return cells


def _checksums(cells: Cells, layout: Layout) -> np.ndarray:
    """They cover the layout's names too, since Polars can match other frames' fields to these."""
    texts = list(layout.columns)
    vectors = [cells.n_obs, cells.n_missing]
    if layout.weights is not None:
        texts += [layout.weights_type, layout.weights]
        vectors.append(cells.weight)
    if layout.is_analytic:
        vectors += [cells.log_weights, cells.n_weightless]
    hashes = np.full(len(cells.n_obs), zlib.crc32("\n".join(texts).encode()), np.int64)
    for values in (np.stack(vectors, axis=1), cells.means, cells.roots):
        add_to_checksums(values, hashes)
    return hashes.astype(np.uint32)


def _struct(fields: dict[str, Any]) -> pl.Series:
    return pl.DataFrame(fields).to_struct()


def _floats(series: pl.Series) -> Floats:
    return np.ascontiguousarray(series.to_numpy(), np.float64)
