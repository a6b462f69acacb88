"""Which columns are missing in just the same rows, so that one fit can serve them all."""

from collections.abc import Hashable, Iterable
from typing import Self

import numpy as np

from polars_fwl.runtime.blocks import Block
from polars_fwl.runtime.fold import Source


def share_samples(source: Source, n_columns: int) -> list[list[int]]:
    """The positions of the source's values, in sets that are missing in the same rows. It takes a pass."""
    labels = source.fold(lambda: _Patterns(n_columns), _Patterns.add).labels
    sets: dict[int, list[int]] = {}
    for position, label in enumerate(labels):
        sets.setdefault(label, []).append(position)
    return list(sets.values())


class _Patterns:
    """Columns have the same label until some row has one of them and lacks the other."""

    def __init__(self, n_columns: int) -> None:
        self.labels = [0] * n_columns

    def add(self, block: Block) -> None:
        present = np.packbits(np.isfinite(block.values.to_numpy()), axis=1)
        self._split_by(pattern.tobytes() for pattern in present)

    def merge(self, other: Self) -> None:
        self._split_by(other.labels)

    def _split_by(self, marks: Iterable[Hashable]) -> None:
        numbers: dict[tuple[int, Hashable], int] = {}
        self.labels = [
            numbers.setdefault(pair, len(numbers)) for pair in zip(self.labels, marks, strict=True)
        ]
