"""A LazyFrame, read again for each pass, one batch at a time."""

import threading
import time
from collections import deque
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
import polars as pl

from polars_fwl.config import settings
from polars_fwl.design.buffers import noise_of, origin_for
from polars_fwl.design.encoder import Encoder
from polars_fwl.design.keys import Coder
from polars_fwl.design.survey import Distinct, Survey, origin_slots
from polars_fwl.runtime.blocks import Block
from polars_fwl.runtime.fold import S, Several
from polars_fwl.runtime.relay import check_interrupt
from polars_fwl.runtime.scratch import Scratch
from polars_fwl.runtime.threads import lanes
from polars_fwl.sources.fingerprint import Fingerprint, History, KeyHash, source_changed
from polars_fwl.sources.progress import Progress
from polars_fwl.sources.reader import Folder, UnforeseenPass
from polars_fwl.sources.streaming import batches
from polars_fwl.spec.arguments import as_expr
from polars_fwl.spec.inputs import Input
from polars_fwl.spec.plan import Plan, Slots

INTERRUPT_SECONDS = 0.1  # How often work that runs no query looks for Ctrl-C.
CHEAP_ROWS = 1_000_000  # So few are fingerprinted even for one pass, which spares small fits a restart.
_UNREADABLE = (pl.exceptions.ComputeError, pl.exceptions.PanicException)


@dataclass
class Scan:
    """The prepared rows of a whole source or of one part, and the jobs that can be run over them."""

    frame: pl.LazyFrame
    batch_rows: int
    progress: Progress | None = None
    read_before: pl.LazyFrame | None = None  # The columns of the last pass that finished.

    def batches(self, slots: list[str]) -> Iterator[pl.DataFrame]:
        selected = self.frame.select(map(as_expr, slots))
        try:
            for batch in batches(selected, self.batch_rows):
                yield batch
                if self.progress:
                    self.progress.advance(batch.height)
        except _UNREADABLE as error:
            # Polars keeps a Parquet file's footer, so a replaced file looks corrupt to it.
            if self.read_before is not None and not _can_read(self.read_before):
                raise source_changed() from error
            raise
        self.read_before = selected

    def first_values(self, slots: list[str]) -> dict[str, pl.Series]:
        """Some values of each column that has any."""
        head = self.frame.select(map(as_expr, slots)).head(1_000).collect()
        found = [
            series
            if series.count()
            else self.frame.select(as_expr(series.name)).drop_nulls().head(1).collect().to_series()
            for series in head
        ]
        return {series.name: series for series in found if series.count()}

    def ends(self, slots: list[str]) -> "Ends":
        ends = Ends()
        for batch in self.batches(slots):
            ends.merge({own.name: [own.min(), own.max()] for own in batch if own.count()})
        return ends

    def distinct(self, keys: list[Slots]) -> Several:
        """The "levels" of the keys, and their "hash"."""
        slots, found = _columns_of(keys), _no_levels(keys)
        found["levels"].add(self.frame.select(map(as_expr, slots)).clear().collect())
        for batch in self.batches(slots):
            found["levels"].add(batch)
            found["hash"].add(batch)
        return found

    def fold(
        self,
        encoder: Encoder,
        start: Callable[[], Several],
        add: Callable[[Several, Block], None],
        hashed: list[str],
    ) -> Several:
        """Some summaries, and the "hash" of some key columns."""
        folder, key_hash = Folder(start, add, encoder.survey), KeyHash(hashed)
        for batch in self.batches(encoder.slots()):
            folder.fold(blocks_of(batch, encoder))
            key_hash.add(batch)
        return Several(folder.result(), hash=key_hash)


class Ends(dict[str, list[Any]]):
    """The least and the greatest value of some columns."""

    def merge(self, other: dict[str, list[Any]]) -> None:
        for slot, ends in other.items():
            values = self.get(slot, []) + ends
            self[slot] = [min(values), max(values)]


def _can_read(frame: pl.LazyFrame) -> bool:
    try:
        deque(batches(frame), maxlen=0)
    except _UNREADABLE:
        return False
    return True


def _columns_of(keys: list[Slots]) -> list[str]:
    return list(dict.fromkeys(slot for key in keys for slot in key))


def _no_levels(keys: list[Slots]) -> Several:
    return Several(levels=Distinct(keys), hash=KeyHash(_columns_of(keys)))


def blocks_of(batch: pl.DataFrame, encoder: Encoder) -> list[Block]:
    codes = encoder.find_codes(batch)
    if encoder.known is None and any(own.min(initial=0) < 0 for own in codes):
        raise source_changed()
    return encoder.blocks(batch, codes)


class InterruptibleScratch(Scratch):
    """Looks for Ctrl-C while the solver reads spilled state, which can take minutes."""

    def __init__(self, budget: float) -> None:
        super().__init__(budget)
        self._owner, self._checked = threading.current_thread(), time.monotonic()

    def read(self, position: int, out: np.ndarray) -> None:
        # The pool's threads must not call Polars.
        if threading.current_thread() is self._owner and time.monotonic() - self._checked > INTERRUPT_SECONDS:
            check_interrupt()
            self._checked = time.monotonic()
        super().read(position, out)


class ScanReader:
    def __init__(self, frame: pl.LazyFrame, plan: Plan) -> None:
        self.plan, self.progress = plan, Progress("rows")
        self.scan = Scan(plan.inputs.prepare(frame), settings.batch_rows, self.progress)
        self.history = History()

    def run(self, job: Callable[[Scan], S], start: Callable[[], S]) -> S:
        """One pass. `start` gives an empty result, for readers that must merge several."""
        with self.progress:
            return job(self.scan)

    def first_values(self, slots: list[str]) -> dict[str, pl.Series]:
        return self.scan.first_values(slots)

    def survey(self) -> Survey:
        survey, keys = Survey(origins=self._origins()), self.plan.all_keys()
        distinct = Distinct(keys)
        if any(keys):
            found = self.run(lambda scan: scan.distinct(keys), lambda: _no_levels(keys))
            distinct, self.history.key_hash = found["levels"], found["hash"]
            self.history.rows = survey.rows = distinct.rows
        for key in keys:
            survey.add_key(key, Coder(distinct.frame(key)), self.plan.group_slots)
        return survey

    def _origins(self) -> dict[str, int]:
        """The first rows settle them, except for huge integers, whose origin must suit every row."""
        slots = origin_slots(self.plan)
        values = self.first_values(slots) if slots else {}
        if huge := [slot for slot, own in values.items() if own.dtype.is_integer() and origin_for(own)]:
            ends = self.run(lambda scan: scan.ends(huge), Ends)
            values |= {slot: pl.Series(ends[slot], dtype=values[slot].dtype) for slot in huge}
        return {slot: origin_for(own) for slot, own in values.items()}

    def source(self, encoder: Encoder, *, once: bool = False) -> "ScanSource":
        return ScanSource(self, encoder, CHEAP_ROWS / lanes() if once else np.inf)

    def scratch(self) -> Scratch:
        return InterruptibleScratch(settings.memory_budget)


class ScanSource:
    def __init__(self, reader: ScanReader, encoder: Encoder, fingerprinted_rows: float) -> None:
        self.reader, self.encoder, self.fingerprinted_rows = reader, encoder, fingerprinted_rows
        self._first: Fingerprint | None = None

    def fold(self, start: Callable[[], S], add: Callable[[S, Block], None]) -> S:
        if self._first and not self._first.has_numbers:
            raise UnforeseenPass
        encoder, history = self.encoder, self.reader.history
        hashed, most_rows = history.key_hash.slots, np.inf if self._first else self.fingerprinted_rows

        def start_all() -> Several:
            return Several(summary=start(), fingerprint=Fingerprint(most_rows), hash=KeyHash([]))

        def add_all(sums: Several, block: Block) -> None:
            add(sums["summary"], block)
            sums["fingerprint"].add(block)

        sums = self.reader.run(lambda scan: scan.fold(encoder, start_all, add_all, hashed), start_all)
        history.check_hash(sums["hash"])
        self.check(sums["fingerprint"])
        return sums["summary"]  # type: ignore[no-any-return]

    def check(self, fingerprint: Fingerprint) -> None:
        """Raise unless a pass saw what the earlier ones did."""
        self.reader.history.check_keys(fingerprint)
        self._first = self._first or fingerprint
        tolerance = max([1e-11, *(noise_of(column.dtype) for column in numeric_inputs(self.encoder.plan))])
        if not self._first.matches(fingerprint, tolerance):
            raise source_changed()


def numeric_inputs(plan: Plan) -> list[Input]:
    numbers = [*plan.bases, *plan.numbers]
    return [*plan.outcomes, *filter(None, [plan.weights]), *(number.input for number in numbers)]
