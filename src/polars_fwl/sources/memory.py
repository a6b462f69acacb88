"""A frame in memory. Its keys are coded once, and its blocks are views."""

from collections.abc import Callable
from dataclasses import dataclass

import polars as pl

from polars_fwl.design.buffers import origin_for
from polars_fwl.design.encoder import Encoder
from polars_fwl.design.key_columns import CodeColumn, code_column
from polars_fwl.design.keys import Coder
from polars_fwl.design.survey import Survey, origin_slots
from polars_fwl.estimation.problem import Key
from polars_fwl.kernels.jit import Ints
from polars_fwl.runtime.blocks import ONE_LEVEL, Block
from polars_fwl.runtime.fold import S
from polars_fwl.runtime.scratch import Scratch
from polars_fwl.sources.reader import Folder
from polars_fwl.spec.plan import Plan


@dataclass
class BlockList:
    blocks: list[Block]
    survey: Survey

    def fold(self, start: Callable[[], S], add: Callable[[S, Block], None]) -> S:
        folder = Folder(start, add, self.survey)
        folder.fold(self.blocks)
        return folder.result()


class MemoryReader:
    def __init__(self, frame: pl.DataFrame, plan: Plan, code: CodeColumn = code_column) -> None:
        self.frame, self.plan, self._code = plan.inputs.prepare(frame), plan, code
        self.codes: list[Ints] | None = None

    def survey(self) -> Survey:
        survey, coder = self._origins(), Coder(self.frame, self._code)
        self.codes = [survey.add_key(slots, coder, self.plan.group_slots) for slots in self.plan.all_keys()]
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

    def source(self, encoder: Encoder, *, once: bool = False) -> BlockList:
        codes = encoder.find_codes(self.frame) if self.codes is None else self.codes
        return BlockList(encoder.blocks(self.frame, codes), encoder.survey)

    def scratch(self) -> Scratch:
        return Scratch()
