"""Parts on an executor's workers. Each runs the same work as a scan would, and returns its summary."""

import pickle
from collections import deque
from collections.abc import Callable, Generator, Iterator
from contextlib import closing, suppress
from dataclasses import dataclass
from typing import Any

import cloudpickle
import polars as pl

from polars_fwl.config import settings
from polars_fwl.errors import DataError
from polars_fwl.runtime.fold import Summary
from polars_fwl.runtime.relay import PATIENCE_SECONDS, check_interrupt
from polars_fwl.sources.batched import Batches, BatchReader, Fold
from polars_fwl.sources.fingerprint import Fingerprint, source_changed
from polars_fwl.sources.progress import Progress
from polars_fwl.sources.streaming import batches_of
from polars_fwl.spec.arguments import as_expr
from polars_fwl.spec.partitioned import Executor, Partitioned
from polars_fwl.spec.plan import Plan

MIN_IN_FLIGHT = 8
FIRST_ROWS = 1_000


@dataclass
class Job[S: Summary]:
    """What a worker does with any part."""

    work: Callable[[Batches], S]
    plan: Plan
    dtypes: dict[str, pl.DataType]  # Of the columns that the model reads, in the first part.
    names: list[str]  # The columns of the prepared frame to read.
    numbers: list[str]  # Those to fingerprint beside the keys.
    batch_rows: int

    def run(self, part: pl.LazyFrame, position: int) -> tuple[S, Fingerprint]:
        check_part(part, position, self.dtypes)
        seen, keys = Fingerprint(), self.plan.key_slots()

        def watched(batches: Batches) -> Iterator[pl.DataFrame]:
            for batch in batches:
                seen.merge(Fingerprint.of(batch, keys, self.numbers))
                yield batch

        with closing(batches_of(self.plan.inputs.prepare(part), self.names, self.batch_rows)) as batches:
            return self.work(watched(batches)), seen


def check_part(part: pl.LazyFrame, position: int, dtypes: dict[str, pl.DataType]) -> None:
    """For a worker to call, so that thousands of files are not opened one after another by the caller."""
    schema = part.collect_schema()
    for name, dtype in dtypes.items():
        if schema.get(name) != dtype:
            found = f"is {schema[name]} in" if name in schema else "is missing from"
            raise DataError(
                f"{name!r} {found} parts[{position}], but it is {dtype} in parts[0]. "
                "Give every part the model's columns with the same dtypes, by a cast or a schema."
            )


class WorkerReader(BatchReader):
    def __init__(self, data: Partitioned, plan: Plan) -> None:
        self.plan = plan
        self._data = data
        schema = data.collect_schema()
        self._dtypes = {name: schema[name] for name in plan.inputs.dtypes_read(plan.slots())}
        self._progress = Progress("parts", len(data.parts))
        self._last_seen: Fingerprint | None = None
        self._room: int | None = None  # For how many summaries, if memory is short.

    def fold_all(self, folds: list[Fold[Any]]) -> list[Any]:
        self._room = folds[0].encoder.survey.most_lanes
        return super().fold_all(folds)

    def run[S: Summary](
        self, work: Callable[[Batches], S], empty: Callable[[], S], slots: list[str] | None = None
    ) -> S:
        plan = self.plan
        job = Job(
            work,
            plan,
            self._dtypes,
            slots or plan.slots(),
            [] if slots else plan.number_slots(),
            settings.batch_rows,
        )
        total, seen = empty(), Fingerprint()
        with closing(on_workers(self._data, job.run, self._progress, self._room)) as results:
            for summary, fingerprint in results:
                total.merge(summary)
                seen.merge(fingerprint)
        if self._last_seen and not seen.matches(self._last_seen):
            raise source_changed()
        self._last_seen = seen
        return total

    def first_rows(self, slots: list[str]) -> pl.DataFrame:
        inputs, executor = self.plan.inputs, self._data.executor
        head = inputs.prepare(self._data.parts[0]).select(map(as_expr, slots)).head(FIRST_ROWS)
        rows: pl.DataFrame = _result(_submit(executor, _collect, head))
        return rows


def on_workers[Result](
    data: Partitioned,
    work: Callable[[pl.LazyFrame, int], Result],
    progress: Progress,
    room: int | None = None,
) -> Generator[Result]:
    """`work(part, position)` for each part, in their order, so that who finishes first changes nothing."""
    executor = data.executor
    shared: Any = cloudpickle.dumps(work)
    if _is_dask(executor):  # It is sent once, as a task, which unlike scattered data outlives a worker.
        shared = _submit(executor, bytes, shared)
    waiting = deque(enumerate(data.parts))
    running: deque[Any] = deque()
    most = max(2 * _capacity(executor), MIN_IN_FLIGHT)  # Finished summaries wait in memory.
    most = min(most, room or most)
    progress.start()
    try:
        while waiting or running:
            while waiting and len(running) < most:
                position, part = waiting.popleft()
                running.append(_submit(executor, _run_pickled, shared, part, position))
            yield _result(running[0])
            running.popleft()
            progress.advance(1)
    finally:
        progress.finish()
        for future in running:
            future.cancel()


def _run_pickled(work: bytes, part: pl.LazyFrame, position: int) -> Any:
    return pickle.loads(work)(part, position)


def _collect(frame: pl.LazyFrame) -> pl.DataFrame:
    return frame.collect()


def _submit(executor: Executor, function: Callable[..., Any], *arguments: Any) -> Any:
    # Dask would otherwise answer a repeated pass from its cache, and hide a changed source.
    options = {"pure": False} if _is_dask(executor) else {}
    return executor.submit(function, *arguments, **options)


def _result(future: Any) -> Any:
    try:
        while not future.done():
            with suppress(TimeoutError):
                future.exception(PATIENCE_SECONDS)
            check_interrupt()
    except BaseException:
        future.cancel()
        raise
    return future.result()


def _is_dask(executor: Executor) -> bool:
    return hasattr(executor, "nthreads")


def _capacity(executor: Any) -> int:
    return int(
        sum(executor.nthreads().values()) if _is_dask(executor) else getattr(executor, "_max_workers", 32)
    )
