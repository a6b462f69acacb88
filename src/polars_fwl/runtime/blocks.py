"""What the estimator sees of the data: blocks of rows, whose columns are read where they lie."""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from polars_fwl.kernels import allocation, tiles
from polars_fwl.kernels.jit import Floats, Ints

ONE_LEVEL: Ints = np.empty(0, np.int64)  # The codes of a key that has no columns.


@dataclass(slots=True)
class ColumnViews:
    """Numeric columns of one length, described for the kernels but not copied."""

    specs: Ints
    length: int
    owners: Any  # Keeps alive the memory that the specs point to.

    @classmethod
    def of(cls, array: Floats) -> ColumnViews:
        """One column for a vector, or one for each row of a matrix."""
        matrix = np.ascontiguousarray(array if array.ndim == 2 else array[None], np.float64)
        count, length = matrix.shape
        first = matrix.ctypes.data
        return cls.described(
            [spec(tiles.FLOAT64, first + 8 * length * j) for j in range(count)], length, matrix
        )

    @classmethod
    def described(cls, specs: list[list[int]], length: int, owners: Any = None) -> ColumnViews:
        return cls(np.array(specs, np.int64).reshape(-1, tiles.SPEC_WIDTH), length, owners)

    @classmethod
    def ones(cls, length: int) -> ColumnViews:
        return cls(_ONES, length, None)

    def __len__(self) -> int:
        return len(self.specs)

    def __getitem__(self, which: slice | list[int]) -> ColumnViews:
        return ColumnViews(self.specs[which], self.length, self.owners)

    def __add__(self, other: ColumnViews) -> ColumnViews:
        if not len(self.specs):
            return other
        return ColumnViews(
            np.concatenate([self.specs, other.specs]), self.length, (self.owners, other.owners)
        )

    def rows(self, start: int, stop: int) -> ColumnViews:
        specs = self.specs.copy()
        specs[:, tiles.START] += start
        specs[:, tiles.FIRST_BIT] += start
        return ColumnViews(specs, stop - start, self.owners)

    def less(self, shifts: Floats) -> ColumnViews:
        """Each column minus a number."""
        specs = self.specs.copy()
        specs.view(np.float64)[:, tiles.SHIFT] += shifts
        return ColumnViews(specs, self.length, self.owners)

    def without_dummies(self, which: list[int]) -> ColumnViews:
        """With some columns no longer multiplied by their dummies."""
        specs = self.specs.copy()
        specs[which, tiles.CODES] = 0
        return ColumnViews(specs, self.length, self.owners)

    def to_numpy(self, out: Floats | None = None) -> Floats:
        """A copy, (columns, rows), with NaN for null."""
        if out is None:
            out = allocation.empty((len(self), self.length))
        tiles.read_columns(self.specs, out)
        return out


def spec(kind: int, address: int = 0, validity: int = 0, bit: int = 0, origin: int = 0) -> list[int]:
    """A column's spec, as `kernels.tiles` lays it out: from its first row, with no shift and no dummy."""
    start = shift = codes = level = 0
    return [start, bit, kind, address, validity, origin, shift, codes, level]


_ONES = np.array([spec(tiles.ONES)], np.int64)


class Rows(NamedTuple):
    """Columns to summarise by level."""

    columns: ColumnViews
    weights: ColumnViews
    codes: Ints


@dataclass(slots=True)
class Block:
    """Some rows of a model's inputs."""

    values: ColumnViews  # The regressors, then the targets.
    bases: ColumnViews  # Times and waves of the absorbed terms.
    weights: ColumnViews  # The weight, then all else that can make a row missing, the bases included.
    codes: list[Ints]  # One array for each key.

    @property
    def length(self) -> int:
        return self.weights.length

    def rows(self, start: int, stop: int) -> Block:
        values, bases, weights = (part.rows(start, stop) for part in (self.values, self.bases, self.weights))
        return Block(values, bases, weights, [codes[start:stop] for codes in self.codes])

    def all_codes(self, key: int) -> Ints:
        """A code for each row, even if the key has no columns."""
        return self.codes[key] if len(self.codes[key]) else np.zeros(self.length, np.int64)

    def usable_weights(self) -> Floats:
        """Each row's weight, or NaN if anything in the row is missing."""
        out = allocation.empty(self.length)
        tiles.read_weights(self.values.specs, self.weights.specs, out)
        return out

    @property
    def has_unit_weights(self) -> bool:
        """Whether the weight column is all ones. Rows may still be missing."""
        weight = self.weights.specs[0]
        return bool(weight[tiles.KIND] == tiles.ONES and not weight[tiles.CODES])

    def given_weights(self) -> Floats | None:
        """A copy of the weight column, or None if it is all ones."""
        return None if self.has_unit_weights else self.weights[:1].to_numpy()[0]

    def reweighted(self, weights: Floats) -> Block:
        return replace(self, weights=ColumnViews.of(weights) + self.weights[1:])


def side_by_side(parts: Iterable[ColumnViews], length: int) -> ColumnViews:
    return sum(parts, ColumnViews(_ONES[:0], length, None))
