"""What fitting asks of data, wherever it lies."""

from collections.abc import Callable
from contextlib import AbstractContextManager
from typing import Protocol

import numpy as np
import polars as pl

from polars_fwl.design.encoder import Encoder
from polars_fwl.design.survey import Survey
from polars_fwl.runtime.blocks import Block
from polars_fwl.runtime.fold import Source, Summary
from polars_fwl.runtime.scratch import Scratch
from polars_fwl.runtime.threads import in_lanes, lanes


class Passes(Protocol):
    """What one fit needs once the levels are known."""

    @property
    def spills(self) -> bool:
        """Whether its scratch goes to disk past the memory budget."""

    @property
    def is_shared(self) -> bool:
        """Whether other fits are making the same passes."""

    def source(self, encoder: Encoder) -> Source: ...

    def scratch(self) -> AbstractContextManager[Scratch]: ...


class Reader(Passes, Protocol):
    def first_rows(self, slots: list[str]) -> pl.DataFrame:
        """Some rows, before any pass."""

    def survey(self) -> Survey: ...

    def close(self) -> None:
        """Stop any query that still runs, and delete any file. No pass may follow."""


class Folder[S: Summary]:
    """Folds lists of blocks on threads, into one summary for each thread."""

    def __init__(self, start: Callable[[], S], add: Callable[[S, Block], None], survey: Survey) -> None:
        self.start, self.add = start, add
        self.summaries: dict[int, S] = {}
        # A thread's table has a row per level, so it must see several rows per level to be of use.
        largest = max(key.size for key in survey.keys.values())
        self.most_lanes = max(survey.rows // (2 * largest), 2) if largest > 1 else lanes()
        if survey.most_lanes is not None:
            self.most_lanes = min(self.most_lanes, survey.most_lanes)

    def fold(self, blocks: list[Block]) -> None:
        in_lanes(self._add, blocks, self.most_lanes)

    @np.errstate(all="ignore")  # Missing rows are NaN, and overflow is reported by the solver.
    def _add(self, lane: int, block: Block) -> None:
        if lane not in self.summaries:
            self.summaries[lane] = self.start()
        self.add(self.summaries[lane], block)

    def result(self) -> S:
        total = self.summaries.pop(0) if self.summaries else self.start()
        for lane in sorted(self.summaries):
            total.merge(self.summaries.pop(lane))
        return total
