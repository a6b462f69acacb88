"""Several jobs that share each pass over the rows.

A job is straight-line code that folds its source whenever it needs to. So each gets a thread, which stops
at every fold. When all have stopped, one pass serves them all. Only one thread runs at a time.
"""

import threading
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

from polars_fwl.runtime.blocks import Block
from polars_fwl.runtime.fold import Source, Summary, SummaryList
from polars_fwl.runtime.relay import PATIENCE_SECONDS, Abandoned, check_interrupt

type Ask[Request] = Callable[[Request], Any]  # Asks for a fold, and gives its summary.
_Fold = tuple[Callable[[], Any], Callable[[Any, Block], None]]


def in_lockstep[Request, Result](
    jobs: Sequence[Callable[[Ask[Request]], Result]], serve: Callable[[list[Request]], list[Any]]
) -> list[Result]:
    """Call each job with a way to ask. `serve` answers one request of each job that has not ended."""
    threads = [_JobThread(job) for job in jobs]
    try:
        for thread in threads:
            thread.start()
            thread.resume(None)
        while requests := {thread: thread.request for thread in threads if thread.request}:
            summaries = serve(list(requests.values()))
            for thread in reversed(requests):
                thread.resume(summaries.pop())
    finally:
        for thread in threads:
            thread.abandon()
    return [thread.result for thread in threads]


def share_source[Result](source: Source, jobs: Sequence[Callable[[Source], Result]]) -> list[Result]:
    """For jobs that all read the same blocks."""

    def serve(folds: list[_Fold]) -> list[Any]:
        def add(summaries: SummaryList[Any], block: Block) -> None:
            for (_, add_to), summary in zip(folds, summaries, strict=True):
                add_to(summary, block)

        return source.fold(lambda: SummaryList(start() for start, _ in folds), add)

    def run(job: Callable[[Source], Result], ask: Ask[_Fold]) -> Result:
        return job(_AskingSource(ask))

    return in_lockstep([partial(run, job) for job in jobs], serve)


@dataclass(frozen=True)
class _AskingSource:
    ask: Ask[_Fold]

    def fold[S: Summary](self, start: Callable[[], S], add: Callable[[S, Block], None]) -> S:
        summary: S = self.ask((start, add))
        return summary


class _JobThread[Request, Result](threading.Thread):
    result: Result

    def __init__(self, job: Callable[[Ask[Request]], Result]) -> None:
        super().__init__(name="fit for polars-fwl", daemon=True)
        self.request: Request | None = None  # What it waits for, unless it has ended.
        self._job = job
        self._summary: Any = None
        self._error: BaseException | None = None
        self._is_abandoned = False
        self._may_go_on = threading.Semaphore(0)
        self._has_paused = threading.Semaphore(0)

    # On the caller's thread.

    def resume(self, summary: Any) -> None:
        """Answer its request, and wait for the next one or for its end."""
        self.request = None
        self._summary = summary
        self._may_go_on.release()
        while not self._has_paused.acquire(timeout=PATIENCE_SECONDS):
            check_interrupt()
        if self._error is not None:
            raise self._error

    def abandon(self) -> None:
        self._is_abandoned = True
        self._may_go_on.release()

    # On the job's thread.

    def run(self) -> None:
        try:
            self._wait()
            self.result = self._job(self._ask)
        except BaseException as error:
            self._error = error
        self._has_paused.release()

    def _ask(self, request: Request) -> Any:
        self.request = request
        self._has_paused.release()
        return self._wait()

    def _wait(self) -> Any:
        self._may_go_on.acquire()
        if self._is_abandoned:
            raise Abandoned
        summary, self._summary = self._summary, None
        return summary
