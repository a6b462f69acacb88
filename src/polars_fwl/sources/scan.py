"""A lazy query. It runs once if its rows can be kept, in memory or on disk, and otherwise for each pass.

The first run holds its batches. If it ends within the memory budget, they are a frame in memory like any
other. If not, the first pass takes them and the rest of that run, and writes them to a private file for as
long as there is room and writing costs less than the runs that it saves. Without that file, each later
pass runs the query again, and must find the rows that the first one did.
"""

import re
import time
from collections import deque
from collections.abc import Callable, Generator, Iterator, Sequence
from contextlib import closing, suppress
from dataclasses import dataclass, field
from functools import cached_property

import polars as pl

from polars_fwl.config import settings
from polars_fwl.errors import LimitError
from polars_fwl.runtime.fold import Summary
from polars_fwl.sources.batched import Batches, BatchReader
from polars_fwl.sources.fingerprint import Fingerprint, source_changed
from polars_fwl.sources.memory import MemoryReader
from polars_fwl.sources.progress import Progress
from polars_fwl.sources.spilled_rows import SpilledRows, can_spill
from polars_fwl.sources.streaming import batches_of, rows_if_known
from polars_fwl.spec.plan import Plan

ENOUGH_TO_TIME = 32_000_000  # Bytes. Reading or writing fewer takes too little time to judge the cost by.
# A later run counts for more than its time: it must be checked, and there may be more than were foreseen.
RERUN_COST = 2
HEADROOM = 125_000_000  # Bytes of the budget that are left to Polars while it parses text.
LARGE_BATCH = 2_000_000  # Bytes. A batch that is held on disk takes a file descriptor, so small ones are not.
TEXT_VIEW_BYTES = 16  # What a text value takes beside its characters.
_UNREADABLE = (pl.exceptions.ComputeError, pl.exceptions.PanicException)


def read_scan(frame: pl.LazyFrame, plan: Plan, carried: Sequence[str] = ()) -> MemoryReader | ScanReader:
    """Start the query. The `carried` columns are no part of the model, but go with its rows to the output."""
    query = _Query(plan.inputs.prepare(frame), settings.batch_rows, Progress("rows"))
    names = list(dict.fromkeys([*plan.slots(), *carried]))
    first = _FirstRun(query.run(names), deque())
    started = time.perf_counter()
    least_bytes = None  # Of the whole run. Rows that are sure not to fit are not worth holding.
    headroom = _Headroom(query.frame)
    for batch in first.rest:
        first.held_bytes += _size(batch)
        first.arrivals.append(time.perf_counter() - started)
        first.held.append(headroom.hold(batch, first.held_bytes))
        if least_bytes is None and first.held_bytes > ENOUGH_TO_TIME:
            least_bytes = rows_if_known(query.frame) * _least_row_size(batch)
        if max(first.held_bytes, least_bytes or 0) > settings.memory_budget:
            return ScanReader(plan, query, first)
    return MemoryReader(pl.concat(first.held), plan, is_prepared=True, budget=settings.memory_budget)


@dataclass
class _Query:
    frame: pl.LazyFrame
    batch_rows: int
    progress: Progress

    def run(self, names: list[str]) -> Generator[pl.DataFrame]:
        return self.progress.counting(batches_of(self.frame, names, self.batch_rows))


@dataclass
class _FirstRun:
    """A run that has given some batches, and waits."""

    rest: Generator[pl.DataFrame]
    held: deque[pl.DataFrame]
    held_bytes: int = 0
    arrivals: list[float] = field(default_factory=list)  # Of those batches, in seconds from the start.

    def batches(self) -> Iterator[pl.DataFrame]:
        while self.held:
            yield self.held.popleft()
        yield from self.rest

    def seconds_for(self, n_bytes: int) -> float:
        """What a run would take to give `n_bytes`. A sort does most of its work before the first batch."""
        scale = max(n_bytes / self.held_bytes, 1)
        if len(self.arrivals) == 1:
            return self.arrivals[0] * scale
        return self.arrivals[0] + (self.arrivals[-1] - self.arrivals[0]) * scale


class _Headroom:
    """Polars parses text files hundreds of megabytes ahead. The budget's last batches then go to disk."""

    def __init__(self, frame: pl.LazyFrame) -> None:
        self._frame = frame

    def hold(self, batch: pl.DataFrame, held_bytes: int) -> pl.DataFrame:
        is_last_part = held_bytes > max(settings.memory_budget - HEADROOM, HEADROOM)
        if is_last_part and _size(batch) >= LARGE_BATCH and all(map(can_spill, batch.dtypes)):
            with suppress(LimitError):
                if self._spill:
                    return self._spill.moved(batch)
        return batch

    @cached_property
    def _spill(self) -> SpilledRows | None:
        return SpilledRows() if re.search("(Csv|NDJson) SCAN", self._frame.explain()) else None


class ScanReader(BatchReader):
    """A query whose rows are past the memory budget."""

    def __init__(self, plan: Plan, query: _Query, first: _FirstRun) -> None:
        self.plan = plan
        self._query = query
        self._first = first
        self._has_passed = False
        self._spill: SpilledRows | None = None
        self._fingerprints: list[Fingerprint] = []  # Of the first run's batches, if they are not spilled.

    @property
    def runs_query_for_each_pass(self) -> bool:
        return self._spill is None

    def first_rows(self, slots: list[str]) -> pl.DataFrame:
        return pl.DataFrame([self._first.held[0].get_column(slot) for slot in slots])

    def run[S: Summary](
        self, work: Callable[[Batches], S], empty: Callable[[], S], slots: list[str] | None = None
    ) -> S:
        with closing(self.batches(slots or self.plan.slots())) as batches:
            return work(batches)

    def batches(self, names: list[str], *, may_stop: bool = False) -> Generator[pl.DataFrame]:
        """One pass over at least those columns. If the caller `may_stop` early, each batch is checked."""
        if not self._has_passed:
            self._has_passed = True
            yield from self._first_pass()
        elif self._spill:
            yield from self._query.progress.counting(self._spill.batches(names))
        else:
            yield from self._run_again(list(dict.fromkeys([*self.plan.slots(), *names])), may_stop)

    def close(self) -> None:
        self._first.held.clear()
        self._first.rest.close()
        if self._spill:
            self._spill.close()

    def _first_pass(self) -> Iterator[pl.DataFrame]:
        later_passes = _fewest_passes(self.plan) - 1
        if later_passes and all(map(can_spill, self._first.held[0].dtypes)):
            with suppress(LimitError):
                self._spill = SpilledRows()
        n_bytes = 0
        for batch in self._first.batches():
            n_bytes += _size(batch)
            if batch.height and not self._spills(batch, n_bytes, later_passes):
                self._give_up_spill()
                self._fingerprints.append(self._fingerprint(batch))
            yield batch

    def _spills(self, batch: pl.DataFrame, n_bytes: int, later_passes: int) -> bool:
        """Write the batch, which brings the run to `n_bytes`, unless that does not pay or cannot be done."""
        if self._spill is None:
            return False
        saved_seconds = RERUN_COST * later_passes * self._first.seconds_for(n_bytes)
        if n_bytes > ENOUGH_TO_TIME and self._spill.seconds > saved_seconds:
            return False
        try:
            self._spill.append(batch)
        except LimitError:
            return False
        return True

    def _give_up_spill(self) -> None:
        if self._spill:
            self._fingerprints = list(map(self._fingerprint, self._spill.batches(self.plan.slots())))
            self._spill.close()
            self._spill = None

    def _run_again(self, names: list[str], checks_each: bool) -> Iterator[pl.DataFrame]:
        expected, seen = Fingerprint(), Fingerprint()
        for fingerprint in self._fingerprints:
            expected.merge(fingerprint)
        in_first_run = iter(self._fingerprints)
        try:
            for batch in self._query.run(names):
                fingerprint = self._fingerprint(batch)
                seen.merge(fingerprint)
                if checks_each and not fingerprint.matches(next(in_first_run, Fingerprint())):
                    # The rows may only be in another order, which takes a whole run to tell.
                    deque(self._run_again(self.plan.slots(), checks_each=False), maxlen=0)
                    checks_each = False
                yield batch
        except _UNREADABLE as error:
            # Polars keeps a Parquet file's footer, so a replaced file looks corrupt to it.
            raise source_changed() from error
        if not seen.matches(expected):
            raise source_changed()

    def _fingerprint(self, batch: pl.DataFrame) -> Fingerprint:
        return Fingerprint.of(batch, self.plan.key_slots(), self.plan.number_slots())


def _fewest_passes(plan: Plan) -> int:
    """Singletons, nested effects and lost digits add more, which only the rows can tell."""
    reasons = [
        any(plan.all_keys()),  # To find the levels.
        len(plan.outcomes) > 1 and not plan.is_transform,  # To see which outcomes share a sample.
        bool(plan.factors) or any(number.power for number in plan.numbers),  # To settle the design.
        bool(plan.bases) and bool(plan.regressors),  # To fit the absorbed slopes first.
        True,  # For the cross-products, and the sums by level.
        plan.has_instruments,  # For the second stage, which needs one unless it is well conditioned.
        plan.covariance.method != "iid" or plan.is_transform,  # For the scores, or the output.
    ]
    return sum(reasons)


def _least_row_size(batch: pl.DataFrame) -> int:
    """Text and lists may be shorter in other batches."""
    fixed = [column for column in batch if column.dtype.is_numeric() or column.dtype.is_temporal()]
    return sum(int(column.estimated_size()) // batch.height for column in fixed)


def _size(batch: pl.DataFrame) -> int:
    n_texts = sum(dtype in (pl.String, pl.Binary) for dtype in batch.dtypes)
    return int(batch.estimated_size()) + TEXT_VIEW_BYTES * n_texts * batch.height
