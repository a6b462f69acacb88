"""A frame in memory. Its keys are coded once, and its blocks are views."""

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np
import polars as pl

from polars_fwl.design.buffers import origin_for
from polars_fwl.design.encoder import Encoder
from polars_fwl.design.key_columns import CodeColumn, code_column
from polars_fwl.design.keys import Coder
from polars_fwl.design.survey import Survey, origin_slots
from polars_fwl.estimation.problem import Key
from polars_fwl.kernels.jit import Ints
from polars_fwl.runtime.blocks import ONE_LEVEL, Block
from polars_fwl.runtime.fold import Summary
from polars_fwl.runtime.scratch import InterruptibleScratch, Scratch
from polars_fwl.runtime.threads import in_slices
from polars_fwl.sources.reader import Folder
from polars_fwl.spec.plan import Plan

MANY_CLUSTERS = 20_000  # A table of fewer stays in the cache, so their order does not matter.


def _is_sorted(codes: Ints) -> bool:
    """The first rows usually show that they are not."""

    def ascends(part: slice) -> bool:
        overlapping = codes[part.start : part.stop + 1]
        return bool((overlapping[1:] >= overlapping[:-1]).all())

    return ascends(slice(0, 1_000)) and all(in_slices(ascends, len(codes)))


@dataclass
class BlockList:
    blocks: list[Block]
    survey: Survey

    def fold[S: Summary](self, start: Callable[[], S], add: Callable[[S, Block], None]) -> S:
        folder = Folder(start, add, self.survey)
        folder.fold(self.blocks)
        return folder.result()


class MemoryReader:
    def __init__(
        self,
        frame: pl.DataFrame,
        plan: Plan,
        code: CodeColumn = code_column,
        *,
        is_prepared: bool = False,
        budget: float = np.inf,
    ) -> None:
        """A frame that `is_prepared` has the computed columns. The solver's state spills past `budget`."""
        self.frame = frame if is_prepared else plan.inputs.prepare(frame)
        self.plan = plan
        self.codes: list[Ints] | None = None
        self._code = code
        self._budget = budget
        self.spills = budget < np.inf
        self.is_shared = False

    def first_rows(self, slots: list[str]) -> pl.DataFrame:
        return pl.DataFrame([self.frame.get_column(slot).head(1) for slot in slots])

    def survey(self) -> Survey:
        survey, coder = self._origins(), Coder(self.frame, self._code)
        self.codes = [survey.add_key(slots, coder, self.plan.group_slots) for slots in self.plan.all_keys()]
        covariance = self.plan.covariance
        clusters = covariance.keys if covariance.method == "clustered" else []  # No other uses their order.
        for slots in map(self.plan.in_groups, clusters):
            key = survey.keys[slots]
            if key.size >= MANY_CLUSTERS and _is_sorted(self.codes[key.position]):
                survey.keys[slots] = replace(key, is_sorted=True)
        return survey

    def rough_survey(self) -> Survey:
        """Skips finding and sorting the levels. Enough where nothing is summed from levels to groups."""
        survey, coder, self.codes = self._origins(), Coder(self.frame, self._code), []
        for slots in self.plan.all_keys():
            size, codes = coder.rough_codes(slots)
            survey.keys[slots] = Key(len(survey.keys), max(size, 1), ONE_LEVEL)
            self.codes.append(codes)
        return survey

    def _origins(self) -> Survey:
        origins = {slot: origin_for(self.frame.get_column(slot)) for slot in origin_slots(self.plan)}
        return Survey(self.frame.height, origins)

    def source(self, encoder: Encoder) -> BlockList:
        codes = encoder.find_codes(self.frame) if self.codes is None else self.codes
        return BlockList(encoder.blocks(self.frame, codes), encoder.survey)

    def scratch(self) -> Scratch:
        return InterruptibleScratch(self._budget)

    def close(self) -> None:
        """There is nothing to stop or delete."""
