"""Polars dtypes as JSON, and the plainer ones that their values are stored in."""

from typing import Any

import polars as pl

from polars_fwl.errors import ArgumentError
from polars_fwl.storage.records import Damaged, Json, Record, require

MAX_DEPTH = 20  # Of structs and lists within each other.

_PLAIN: dict[str, pl.DataType] = {
    "null": pl.Null(),
    "boolean": pl.Boolean(),
    "int8": pl.Int8(),
    "int16": pl.Int16(),
    "int32": pl.Int32(),
    "int64": pl.Int64(),
    "int128": pl.Int128(),
    "uint8": pl.UInt8(),
    "uint16": pl.UInt16(),
    "uint32": pl.UInt32(),
    "uint64": pl.UInt64(),
    "uint128": pl.UInt128(),
    "float16": pl.Float16(),
    "float32": pl.Float32(),
    "float64": pl.Float64(),
    "string": pl.String(),
    "binary": pl.Binary(),
    "date": pl.Date(),
    "time": pl.Time(),
}
_NAMES = {type(dtype): name for name, dtype in _PLAIN.items()}


def describe_dtype(dtype: Any, column: str, depth: int = 0) -> Json:
    if dtype.base_type() in _NAMES:
        return _NAMES[dtype.base_type()]
    match dtype:
        case pl.Datetime():
            return {"type": "datetime", "unit": dtype.time_unit, "zone": dtype.time_zone}
        case pl.Duration():
            return {"type": "duration", "unit": dtype.time_unit}
        case pl.Decimal():
            return {"type": "decimal", "precision": dtype.precision, "scale": dtype.scale}
        case pl.Enum():
            return {"type": "enum", "levels": dtype.categories.to_list()}
        case pl.Categorical():
            known = dtype.categories
            codes = describe_dtype(known.physical(), column)
            return {
                "type": "categorical",
                "name": known.name(),
                "namespace": known.namespace(),
                "codes": codes,
            }
        case pl.Struct() if dtype.fields and depth < MAX_DEPTH:
            fields = {field.name: describe_dtype(field.dtype, column, depth + 1) for field in dtype.fields}
            return {"type": "struct", "fields": [{"name": name, "dtype": fields[name]} for name in fields]}
        case pl.List() if depth < MAX_DEPTH:
            return {"type": "list", "items": describe_dtype(dtype.inner, column, depth + 1)}
        case pl.Array() if dtype.size and depth < MAX_DEPTH:
            return {
                "type": "array",
                "items": describe_dtype(dtype.inner, column, depth + 1),
                "size": dtype.size,
            }
    raise ArgumentError(
        f"{column!r} holds {dtype}, which cannot be saved. Convert it to text, and fit again."
    )


def read_dtype(described: Json, depth: int = 0) -> pl.DataType:
    if isinstance(described, str) and described in _PLAIN:
        return _PLAIN[described]
    record = Record(described)
    match record.get("type", str):
        case "datetime":
            return pl.Datetime(_unit(record), record.get("zone", str) if "zone" in record else None)
        case "duration":
            return pl.Duration(_unit(record))
        case "decimal":
            return pl.Decimal(record.get("precision", int), record.get("scale", int))
        case "enum":
            return pl.Enum(record.listed("levels", str))
        case "categorical":
            codes = read_dtype(record.get("codes", str))
            return pl.Categorical(pl.Categories(record.get("name", str), record.get("namespace", str), codes))
        case "struct" if depth < MAX_DEPTH and (fields := record.records("fields")):
            return pl.Struct({f.get("name", str): read_dtype(f.optional("dtype"), depth + 1) for f in fields})
        case "list" if depth < MAX_DEPTH:
            return pl.List(read_dtype(record.optional("items"), depth + 1))
        case "array" if depth < MAX_DEPTH:
            return pl.Array(
                read_dtype(record.optional("items"), depth + 1), record.position("size", 2**31, 1)
            )
    raise Damaged("it has an unknown dtype")


def _unit(record: Record) -> Any:
    unit = record.get("unit", str)
    require(unit in ("ms", "us", "ns"), "it has an unknown unit of time")
    return unit


def stored_dtype(dtype: Any) -> pl.DataType:
    """One that any reader of Arrow knows, and that takes some room for each value."""
    match dtype:
        case pl.Enum() | pl.Categorical() | pl.Int128() | pl.UInt128():
            return pl.String()
        case pl.Null():
            return pl.Boolean()
        case pl.Struct():
            return pl.Struct({field.name: stored_dtype(field.dtype) for field in dtype.fields})
        case pl.List():
            return pl.List(stored_dtype(dtype.inner))
        case pl.Array():
            return pl.Array(stored_dtype(dtype.inner), dtype.size)
    plain: pl.DataType = dtype
    return plain
