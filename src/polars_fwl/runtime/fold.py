"""A pass over the rows is a fold: blocks are added to summaries, and the summaries merge.

That is all that the estimator asks of its data. So memory, files and workers differ only in the
`Source`, and the order in which blocks come changes nothing beyond rounding.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Protocol, Self

import numpy as np

from polars_fwl.runtime.blocks import Block


class Summary(Protocol):
    """What a pass learns from some rows."""

    def merge(self, other: Self) -> None: ...


class Source(Protocol):
    """Rows that can be read any number of times."""

    def fold[S: Summary](self, start: Callable[[], S], add: Callable[[S, Block], None]) -> S:
        """Add every block to a summary from `start`, on any threads or machines, and merge them."""


@dataclass
class Mapped:
    """A source whose blocks are changed on the way."""

    source: Source
    change: Callable[[Block], Block]

    def fold[S: Summary](self, start: Callable[[], S], add: Callable[[S, Block], None]) -> S:
        change = self.change  # Workers must receive this alone, not the source.
        return self.source.fold(start, lambda summary, block: add(summary, change(block)))


@dataclass
class Totals:
    """An array that merges element by element."""

    array: np.ndarray
    operation: np.ufunc = np.add

    def merge(self, other: Self) -> None:
        self.operation(self.array, other.array, out=self.array)


class Summaries:
    """The base of a dataclass whose fields are summaries that share a pass. A field may be None."""

    def merge(self, other: Self) -> None:
        for name, summary in vars(self).items():
            if summary is not None:
                summary.merge(getattr(other, name))


class SummaryList[S: Summary](list[S]):
    """Summaries of one kind that share a pass."""

    def merge(self, other: Self) -> None:
        for summary, more in zip(self, other, strict=True):
            summary.merge(more)
