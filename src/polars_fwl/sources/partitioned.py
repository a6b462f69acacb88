"""Parts on an executor's workers. Each runs the same job as a scan would, and returns its summary."""

import pickle
from collections import deque
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from operator import methodcaller
from typing import Any

import cloudpickle
import polars as pl

from polars_fwl.config import settings
from polars_fwl.errors import DataError
from polars_fwl.runtime.fold import S
from polars_fwl.runtime.relay import check_interrupt
from polars_fwl.sources.fingerprint import History
from polars_fwl.sources.progress import Progress
from polars_fwl.sources.scan import INTERRUPT_SECONDS, Scan, ScanReader, numeric_inputs
from polars_fwl.spec.inputs import Inputs
from polars_fwl.spec.partitioned import Executor, Partitioned
from polars_fwl.spec.plan import Plan

MIN_IN_FLIGHT = 8


@dataclass
class Job:
    """What a worker does with any part."""

    work: Callable[[Scan], Any]
    inputs: Inputs
    dtypes: dict[str, pl.DataType]  # Of the columns that the model reads, in the first part.
    batch_rows: int

    def run(self, part: pl.LazyFrame, position: int) -> Any:
        # Checked here, so that thousands of files are not opened one after another by the caller.
        schema = part.collect_schema()
        for name, dtype in self.dtypes.items():
            if schema.get(name) != dtype:
                found = f"is {schema[name]} in" if name in schema else "is missing from"
                raise DataError(
                    f"{name!r} {found} parts[{position}], but it is {dtype} in parts[0]. "
                    "Give every part the model's columns with the same dtypes, by a cast or a schema."
                )
        return self.work(Scan(self.inputs.prepare(part), self.batch_rows))


def _run_job(job: bytes, part: pl.LazyFrame, position: int) -> Any:
    return pickle.loads(job).run(part, position)


class WorkerReader(ScanReader):
    def __init__(self, data: Partitioned, plan: Plan) -> None:
        self.plan, self.executor, self.parts = plan, data.executor, data.parts
        self.history, self.progress = History(), Progress("parts")
        self.progress.total = len(self.parts)

    def run(self, job: Callable[[Scan], S], start: Callable[[], S]) -> S:
        """Merges in the order of the parts, so the result does not depend on who finishes first."""
        total, shared, waiting = start(), self._share(job), deque(range(len(self.parts)))
        running: deque[Any] = deque()
        most = max(2 * _capacity(self.executor), MIN_IN_FLIGHT)  # Finished summaries wait in memory.
        try:
            with self.progress:
                while waiting or running:
                    while waiting and len(running) < most:
                        running.append(self._start(shared, waiting.popleft()))
                    total.merge(_result(running[0]))
                    running.popleft()
                    self.progress.advance(1)
        finally:
            for future in running:
                future.cancel()
        return total

    def first_values(self, slots: list[str]) -> dict[str, pl.Series]:
        found: dict[str, pl.Series] = {}
        for position in range(len(self.parts)):
            if wanted := [slot for slot in slots if slot not in found]:
                shared = self._share(methodcaller("first_values", wanted))
                found |= _result(self._start(shared, position))
        return found

    def _share(self, work: Callable[[Scan], Any]) -> Any:
        """The pickled job. Dask gets it once, as a task, which unlike scattered data outlives a worker."""
        job = cloudpickle.dumps(Job(work, self.plan.inputs, _dtypes_read(self.plan), settings.batch_rows))
        return self._submit(bytes, job) if _is_dask(self.executor) else job

    def _start(self, shared: Any, position: int) -> Any:
        return self._submit(_run_job, shared, self.parts[position], position)

    def _submit(self, function: Callable[..., Any], *arguments: Any) -> Any:
        # Dask would otherwise answer a repeated pass from its cache, and hide a changed source.
        options = {"pure": False} if _is_dask(self.executor) else {}
        return self.executor.submit(function, *arguments, **options)


def _dtypes_read(plan: Plan) -> dict[str, pl.DataType]:
    slots = [column.slot for column in numeric_inputs(plan)]
    slots += [slot for key in plan.all_keys() for slot in key]
    exprs = plan.inputs.exprs([*slots, *plan.inputs.computed])
    return {name: plan.inputs.schema[name] for expr in exprs for name in expr.meta.root_names()}


def _result(future: Any) -> Any:
    while not future.done():
        with suppress(TimeoutError):
            future.exception(INTERRUPT_SECONDS)
        check_interrupt()
    return future.result()


def _is_dask(executor: Executor) -> bool:
    return hasattr(executor, "nthreads")


def _capacity(executor: Any) -> int:
    return int(
        sum(executor.nthreads().values()) if _is_dask(executor) else getattr(executor, "_max_workers", 32)
    )
