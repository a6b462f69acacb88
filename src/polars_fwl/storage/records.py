"""JSON objects whose fields have the types asked for, or else are a sign of damage."""

import json
from typing import Any

from polars_fwl.errors import DataError

type Json = Any


class Damaged(DataError):
    """Says what is wrong inside a file. `load` adds which file it is."""


def require(holds: Any, fault: str) -> None:
    if not holds:
        raise Damaged(fault)


class Record:
    def __init__(self, fields: Json) -> None:
        require(isinstance(fields, dict), f"it has a {type(fields).__name__} where an object belongs")
        self._fields: dict[str, Json] = fields

    @classmethod
    def parse(cls, data: bytes, name: str) -> Record:
        try:
            return cls(json.loads(data))
        except ValueError, RecursionError:
            raise Damaged(f"{name} is not a JSON object") from None

    def __contains__(self, name: str) -> bool:
        return self._fields.get(name) is not None

    def optional(self, name: str) -> Json:
        """For a value that its user will check."""
        return self._fields.get(name)

    def get[Kind](self, name: str, kind: type[Kind]) -> Kind:
        return _typed(self._fields.get(name), kind, name)

    def listed[Kind](self, name: str, kind: type[Kind]) -> list[Kind]:
        return [_typed(item, kind, name) for item in self.get(name, list)]

    def record(self, name: str) -> Record:
        return Record(self.get(name, dict))

    def records(self, name: str) -> list[Record]:
        return [Record(item) for item in self.listed(name, dict)]

    def position(self, name: str, size: int, lowest: int = 0) -> int:
        position = self.get(name, int)
        require(lowest <= position < size, f"the field {name!r} is out of range")
        return position

    def positions(self, name: str, size: int) -> list[int]:
        positions = self.listed(name, int)
        require(all(0 <= position < size for position in positions), f"the field {name!r} is out of range")
        return positions


def _typed[Kind](value: Json, kind: type[Kind], name: str) -> Kind:
    if type(value) is not kind:  # To `isinstance`, True would be a number.
        raise Damaged(f"the field {name!r} is missing, or of the wrong type")
    return value


def json_bytes(value: Json) -> bytes:
    return json.dumps(value, indent=1, allow_nan=False).encode("ascii")
