"""Rows that come a batch at a time: the passes over them, wherever the batches are read."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import partial
from typing import Any, Self

import polars as pl

from polars_fwl.config import settings
from polars_fwl.design.buffers import origin_for
from polars_fwl.design.encoder import Encoder
from polars_fwl.design.keys import Coder
from polars_fwl.design.survey import Distinct, Survey, origin_slots
from polars_fwl.kernels.jit import Ints
from polars_fwl.runtime.blocks import Block
from polars_fwl.runtime.fold import Summaries, Summary, SummaryList
from polars_fwl.runtime.scratch import InterruptibleScratch, Scratch
from polars_fwl.sources.fingerprint import source_changed
from polars_fwl.sources.reader import Folder
from polars_fwl.spec.plan import Plan, Slots

type Batches = Iterable[pl.DataFrame]


@dataclass(frozen=True)
class Fold[S: Summary]:
    """What one fit asks of a pass."""

    encoder: Encoder
    start: Callable[[], S]
    add: Callable[[S, Block], None]


@dataclass(frozen=True)
class EncodedSource:
    """A source that hands each fold, with the encoder of its blocks, to whoever makes the pass."""

    encoder: Encoder
    run: Callable[[Fold[Any]], Any]

    def fold[S: Summary](self, start: Callable[[], S], add: Callable[[S, Block], None]) -> S:
        summary: S = self.run(Fold(self.encoder, start, add))
        return summary


class BatchReader(ABC):
    """A subclass says how to make one pass."""

    plan: Plan
    spills = True
    is_shared = False

    @abstractmethod
    def run[S: Summary](
        self, work: Callable[[Batches], S], empty: Callable[[], S], slots: list[str] | None = None
    ) -> S:
        """One pass. If it is split, the results are merged into `empty()`.

        It reads all the model's columns, unless the keys and some more `slots` are said to be enough.
        """

    @abstractmethod
    def first_rows(self, slots: list[str]) -> pl.DataFrame:
        """Some rows, at far less than the cost of a pass."""

    @property
    def runs_query_for_each_pass(self) -> bool:
        return True

    def survey(self) -> Survey:
        """It takes a pass if there are keys, or if the first rows do not settle the origins."""
        plan = self.plan
        keys, wide = plan.all_keys(), origin_slots(plan)
        first = self.first_rows(wide) if wide and not any(keys) else pl.DataFrame()
        found = _Findings.none(keys)
        if any(keys) or not all(map(_settles_origin, first)):
            slots = list(dict.fromkeys([*plan.key_slots(), *wide]))
            found = self.run(partial(_Findings.of, keys, wide), partial(_Findings.none, keys), slots)
        else:
            found.ends.add(first, wide)
        survey = Survey(found.distinct.rows, {slot: origin_for(ends) for slot, ends in found.ends.items()})
        for key in keys:
            survey.add_key(key, Coder(found.distinct.frame(key)), plan.group_slots)
        return survey

    def source(self, encoder: Encoder) -> EncodedSource:
        return EncodedSource(encoder, lambda fold: self.fold_all([fold])[0])

    def fold_all(self, folds: list[Fold[Any]]) -> list[Any]:
        """The summaries of several folds, from one pass. Their encoders must share a survey."""
        return self.run(partial(_fold, folds), lambda: SummaryList(fold.start() for fold in folds))

    def scratch(self) -> Scratch:
        return InterruptibleScratch(settings.memory_budget)

    def close(self) -> None:  # noqa: B027
        """Most readers hold nothing between passes."""


def find_codes(batch: pl.DataFrame, encoder: Encoder) -> list[Ints]:
    """The codes of a batch whose levels an earlier pass has found."""
    codes = encoder.find_codes(batch)
    if encoder.known is None and any(key_codes.min(initial=0) < 0 for key_codes in codes):
        raise source_changed()
    return codes


def _fold(folds: list[Fold[Any]], batches: Batches) -> SummaryList[Any]:
    folders = [Folder(fold.start, fold.add, fold.encoder.survey) for fold in folds]
    for batch in batches:
        codes = find_codes(batch, folds[0].encoder)
        for fold, folder in zip(folds, folders, strict=True):
            folder.fold(fold.encoder.blocks(batch, codes))
    return SummaryList(folder.result() for folder in folders)


def _settles_origin(values: pl.Series) -> bool:
    """Any time will do as an origin, but that of huge integers must suit every row."""
    return bool(values.count()) and not (values.dtype.is_integer() and origin_for(values))


class _Ends(dict[str, pl.Series]):
    """The least and the greatest value of some columns."""

    def add(self, batch: pl.DataFrame, slots: list[str]) -> None:
        self.merge({slot: batch.get_column(slot) for slot in slots})

    def merge(self, other: dict[str, pl.Series]) -> None:
        for slot, more in other.items():
            values = pl.concat([self[slot], more]) if slot in self else more
            if values.count():
                self[slot] = values.gather([values.arg_min() or 0, values.arg_max() or 0])


@dataclass
class _Findings(Summaries):
    """What the survey's pass learns."""

    distinct: Distinct
    ends: _Ends

    @classmethod
    def none(cls, keys: list[Slots]) -> Self:
        return cls(Distinct(keys), _Ends())

    @classmethod
    def of(cls, keys: list[Slots], wide: list[str], batches: Batches) -> Self:
        found = cls.none(keys)
        for batch in batches:
            found.distinct.add(batch)
            found.ends.add(batch, wide)
        return found
