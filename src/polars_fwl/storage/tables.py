"""Arrays and the levels of keys, as Arrow IPC files of one uncompressed batch.

Every type that is read has at least a bit for each value, and no bit serves twice. So a table cannot
claim to be much larger than it is, as one of nulls or a compressed one could.
"""

import math
import struct
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
import polars as pl
import pyarrow as pa

from polars_fwl.kernels.jit import Flags, Floats, Ints
from polars_fwl.storage.archive import Members
from polars_fwl.storage.dtypes import stored_dtype
from polars_fwl.storage.records import Damaged, require

MAX_COUNT = 2.0**53

_MAGIC = b"ARROW1\0\0"
_NUMBER_TYPES = (pa.float64(), pa.int64(), pa.bool_())
# Positions among the fields of Arrow's Message and RecordBatch, from its Message.fbs.
_MESSAGE_HEADER = 2
_BATCH_COMPRESSION = 3


def table_bytes(arrays: Mapping[str, np.ndarray | None]) -> bytes:
    """The first axis gives the rows. An array that is None, or has nothing in a row, is left out."""
    columns = {}
    for name, array in arrays.items():
        if array is not None and (width := math.prod(array.shape[1:])):
            values = pa.array(array.ravel())
            columns[name] = pa.FixedSizeListArray.from_arrays(values, width) if array.ndim > 1 else values
    return _batch_bytes(pa.record_batch(columns))


class Table:
    """Gives each column as a new array, with the shape that is asked for after the rows."""

    def __init__(self, members: Members, name: str, n_rows: int) -> None:
        self.name = name
        self.n_rows = n_rows
        self._batch = _read_batch(members, name, lambda schema: all(map(_holds_numbers, schema.types)))
        require(self._batch.num_rows == n_rows, f"{name} has {self._batch.num_rows} rows, not {n_rows}")

    def __contains__(self, column: str) -> bool:
        return bool(self._batch.schema.get_field_index(column) >= 0)

    def width(self, column: str) -> int:
        require(column in self, f"{self.name} lacks {column!r}")
        return int(getattr(self._batch.schema.field(column).type, "list_size", 1))

    def floats(self, column: str, *shape: int) -> Floats:
        return self._array(column, shape, np.float64)

    def counts(self, column: str, *, least: float = 0.0, most: float = MAX_COUNT) -> Floats:
        """Numbers that a fit shows as integers."""
        counts = self.floats(column)
        is_count = (least <= counts) & (counts <= most)
        require(is_count.all(), f"{column!r} in {self.name} is not a count")
        return counts

    def flags(self, column: str, *shape: int) -> Flags:
        return self._array(column, shape, np.bool_)

    def integers(self, column: str) -> Ints:
        return self._array(column, (), np.int64)

    def codes(self, column: str, size: int, lowest: int = 0) -> Ints:
        codes = self.integers(column)
        require(((lowest <= codes) & (codes < size)).all(), f"{column!r} in {self.name} is out of range")
        return codes

    def _array(self, column: str, shape: tuple[int, ...], dtype: Any) -> np.ndarray:
        if not math.prod(shape):
            return np.empty((self.n_rows, *shape), dtype)
        fault = f"{column!r} in {self.name} has the wrong shape or type"
        require(self.width(column) == math.prod(shape), fault)
        values = self._batch.column(column)
        require(not values.null_count, fault)
        if pa.types.is_fixed_size_list(values.type):
            values = values.flatten()
        require(values.type == pa.from_numpy_dtype(dtype) and not values.null_count, fault)
        return np.array(values.to_numpy(zero_copy_only=False)).reshape(self.n_rows, *shape)


def levels_bytes(levels: pl.DataFrame) -> bytes:
    stored = pl.DataFrame([series.cast(stored_dtype(series.dtype)) for series in _by_position(levels)])
    table = stored.to_arrow(compat_level=pl.CompatLevel.oldest())
    columns = [column.combine_chunks() for column in table.columns]
    return _batch_bytes(pa.record_batch(columns, names=table.column_names))


def read_levels(members: Members, name: str, schema: Mapping[str, pl.DataType]) -> pl.DataFrame:
    empty = pl.DataFrame(schema={str(i): stored_dtype(dtype) for i, dtype in enumerate(schema.values())})
    expected = empty.to_arrow(compat_level=pl.CompatLevel.oldest()).schema
    batch = _read_batch(members, name, expected.equals)
    # Distinct levels take at least a byte each. Eight times as many Booleans would be costly to compare.
    require(batch.num_rows <= len(members[name]), f"{name} repeats a level")
    # Built from the expected schema, so that no metadata of the file's reaches Polars.
    stored = pl.DataFrame(pa.table(batch.columns, schema=expected))
    columns = zip(stored, schema.items(), strict=True)
    levels = pl.DataFrame([series.cast(dtype).alias(slot) for series, (slot, dtype) in columns])
    require(not stored.is_duplicated().any(), f"{name} repeats a level")
    return levels


def _by_position(frame: pl.DataFrame) -> list[pl.Series]:
    return [series.alias(str(position)) for position, series in enumerate(frame)]


def _holds_numbers(kind: Any) -> bool:
    if pa.types.is_fixed_size_list(kind):
        return bool(kind.list_size > 0 and kind.value_type in _NUMBER_TYPES)
    return kind in _NUMBER_TYPES


def _batch_bytes(batch: Any) -> bytes:
    options = pa.ipc.IpcWriteOptions(metadata_version=pa.ipc.MetadataVersion.V5, allow_64bit=True)
    with pa.ipc.new_file(sink := pa.BufferOutputStream(), batch.schema, options=options) as writer:
        writer.write_batch(batch)
    return bytes(sink.getvalue())


def _read_batch(members: Members, name: str, suits: Callable[[Any], bool]) -> Any:
    """An Arrow file is a stream of messages, and then an index, which is not needed."""
    require(name in members, f"{name} is missing")
    data = members[name]
    require(data.startswith(_MAGIC), f"{name} is not an Arrow file")
    try:
        stream = pa.BufferReader(pa.py_buffer(data).slice(len(_MAGIC)))
        schema = pa.ipc.read_schema(pa.ipc.read_message(stream))
        require(len(schema) and suits(schema), f"{name} has columns of the wrong types")
        message = pa.ipc.read_message(stream)
        require(_is_plain_batch(message), f"{name} is not one uncompressed batch")
        batch = pa.ipc.read_record_batch(message, schema)
        batch.validate()
        require(batch.nbytes <= len(data), f"{name} claims more values than it holds")
        batch.validate(full=True)
    except pa.ArrowException, OSError, EOFError, UnicodeError, struct.error:
        raise Damaged(f"{name} is not valid Arrow") from None
    return batch


def _is_plain_batch(message: Any) -> bool:
    """pyarrow would inflate a compressed batch to any size that it declares, and cannot be told not to."""
    if message.type != "record batch" or message.metadata_version != pa.ipc.MetadataVersion.V5:
        return False
    metadata = message.metadata.to_pybytes()
    header = _field_of(metadata, 0, _MESSAGE_HEADER)
    return header is not None and _field_of(metadata, header, _BATCH_COMPRESSION) is None


def _field_of(flatbuffer: bytes, pointer: int, position: int) -> int | None:
    """Where a field is, in the FlatBuffers table that `pointer` points to. None if it is absent."""
    table = pointer + struct.unpack_from("<I", flatbuffer, pointer)[0]
    directory = table - struct.unpack_from("<i", flatbuffer, table)[0]
    entry = 4 + 2 * position  # It starts with its own size and the table's.
    if entry >= struct.unpack_from("<H", flatbuffer, directory)[0]:
        return None
    offset = struct.unpack_from("<H", flatbuffer, directory + entry)[0]
    return int(table + offset) if offset else None
