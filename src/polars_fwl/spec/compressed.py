"""Compressed rows: what the schema of such a frame says, and which models it can serve."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Self

import polars as pl

from polars_fwl.errors import ArgumentError, DataError
from polars_fwl.spec.partitioned import Partitioned

N_OBS, N_MISSING, MOMENTS = COLUMNS = ("n_obs", "n_missing", "moments")
VERSION = "v1"  # The name of the one field of the moments.
MEAN, ROOT, NARROW, CHECKSUM = "mean", "root", "narrow", "checksum"
LOG_WEIGHTS, N_WEIGHTLESS = "log_weights", "n_weightless"
WEIGHTS_TYPES = ("analytic", "frequency")
ONE_KIND = "Concatenate only frames that compress made with the same columns, in the same order, and weights."


@dataclass(frozen=True)
class Layout:
    """What was compressed. It is all in the dtype of the moments, so it is known without reading a row."""

    columns: tuple[str, ...]
    narrow: Mapping[str, pl.DataType]  # The floats that had fewer digits than Float64.
    weights: str | None = None
    frequency: bool = False

    @property
    def weights_type(self) -> str:
        return WEIGHTS_TYPES[self.frequency]

    @property
    def is_analytic(self) -> bool:
        return self.weights is not None and not self.frequency

    def fields(self) -> dict[str, pl.DataType]:
        k = len(self.columns)
        fields: dict[str, pl.DataType] = {
            MEAN: pl.Struct(dict.fromkeys(self.columns, pl.Float64)),
            ROOT: pl.Array(pl.Float64, k * (k + 1) // 2),
        }
        if self.weights is not None:
            fields[self.weights_type] = pl.Struct({self.weights: pl.Float64})
        if self.is_analytic:
            fields[LOG_WEIGHTS] = pl.Float64()
            fields[N_WEIGHTLESS] = pl.Int64()
        if self.narrow:
            fields[NARROW] = pl.Struct(self.narrow)
        return fields | {CHECKSUM: pl.UInt32()}

    @classmethod
    def of(cls, schema: Mapping[str, pl.DataType]) -> Self:
        for name in COLUMNS:
            if name not in schema:
                raise DataError(
                    f"The frame has no column {name!r}. Pass one from compress, with all its columns."
                )
        versions = _fields_of(schema[MOMENTS])
        if others := [
            name for name in versions if name != VERSION and name[:1] == "v" and name[1:].isdigit()
        ]:
            raise DataError(
                f"The frame was compressed in format {others[0]}, and this release reads {VERSION}. "
                "Upgrade polars-fwl."
            )
        fields = _fields_of(versions.get(VERSION))
        layout = cls(
            columns=tuple(_fields_of(fields.get(MEAN))),
            narrow=_fields_of(fields.get(NARROW)),
            weights=next((name for kind in WEIGHTS_TYPES for name in _fields_of(fields.get(kind))), None),
            frequency="frequency" in fields,
        )
        has_counts = schema[N_OBS].is_integer() and schema[N_MISSING].is_integer()
        if not (layout.columns and has_counts and len(versions) == 1 and fields == layout.fields()):
            raise DataError(
                f"The counts or the moments are not of the dtypes that compress gives. {ONE_KIND}"
            )
        return layout


def _fields_of(dtype: Any) -> dict[str, pl.DataType]:
    return dict(dtype.to_schema()) if isinstance(dtype, pl.Struct) else {}  # type: ignore[arg-type]


class Compressed[Cells: (pl.DataFrame, pl.LazyFrame, Partitioned)]:
    """Rows from `compress`, for `ols`, `iv`, `vif` and `fama_macbeth` to fit as the rows themselves.

    A model may use any of the compressed columns as they are. All other columns but the counts and the
    moments are keys, which can be used in any way: as groups, effects, factors, times, clusters or numbers.

    Args:
        frame: Results of `compress`, which may have been stored, concatenated, filtered or joined. A
            DataFrame gives results at once, and a LazyFrame or `Partitioned` gives lazy ones.

    Examples:
        >>> frame = pl.DataFrame({"day": [1, 1, 2, 2], "x": [1, 2, 3, 4], "y": [1, 3, 2, 4]})
        >>> cells = frame.fwl.compress(["y", "x"], by="day")
        >>> fwl.ols(fwl.Compressed(cells), "y", "x").tidy()["estimate"].round(3).to_list()
        [0.5, 0.8]
    """

    def __init__(self, frame: Cells) -> None:
        if not isinstance(frame, pl.DataFrame | pl.LazyFrame | Partitioned):
            raise ArgumentError(
                f"Compressed takes a Polars frame or fwl.Partitioned, not {type(frame).__name__}. "
                "Read stored results of compress with pl.scan_parquet."
            )
        self.frame: Cells = frame
        schema = frame.collect_schema()
        self.layout = Layout.of(schema)
        self.keys = {name: dtype for name, dtype in schema.items() if name not in COLUMNS}
        for name in self.layout.columns:
            if name in self.keys:
                raise DataError(f"{name!r} is both a key and a compressed column. Rename or drop the key.")

    def collect_schema(self) -> pl.Schema:
        """The columns that a model can use: the keys, and then the compressed ones."""
        layout = self.layout
        return pl.Schema(self.keys | {name: layout.narrow.get(name, pl.Float64()) for name in layout.columns})

    def __repr__(self) -> str:
        return f"<Compressed {', '.join(self.layout.columns)} by {', '.join(self.keys) or 'nothing'}>"
