"""Several fits that share each pass over the rows.

A fit is straight-line code that folds its source whenever it needs to. So each gets a thread, which stops
at every fold. When all have stopped, one pass serves them all. Only one thread runs at a time.
"""

import threading
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, nullcontext
from typing import Any, Generic, TypeVar

from polars_fwl.design.encoder import Encoder
from polars_fwl.runtime.relay import PATIENCE_SECONDS, Abandoned, check_interrupt
from polars_fwl.runtime.scratch import Scratch
from polars_fwl.sources.batched import BatchReader, EncodedSource, Fold
from polars_fwl.sources.reader import Passes

Result = TypeVar("Result")


def share_passes(reader: Passes, fits: Sequence[Callable[[Passes], Result]]) -> list[Result]:
    """Call each fit with the rows. Where passes are cheap, they go one after another, in less memory."""
    if len(fits) < 2 or not (isinstance(reader, BatchReader) and reader.runs_query_for_each_pass):
        return [fit(reader) for fit in fits]
    with reader.scratch() as scratch:
        threads = [_FitThread(fit, scratch) for fit in fits]
        try:
            for thread in threads:
                thread.start()
                thread.resume(None)
            while folds := {thread: thread.fold for thread in threads if thread.fold}:
                summaries = reader.fold_all(list(folds.values()))
                for thread in reversed(folds):
                    thread.resume(summaries.pop())
        finally:
            for thread in threads:
                thread.abandon()
    return [thread.result for thread in threads]


class _FitThread(threading.Thread, Generic[Result]):
    """Runs one fit, and stands in for its reader."""

    result: Result

    def __init__(self, fit: Callable[[Passes], Result], scratch: Scratch) -> None:
        super().__init__(name="fit for polars-fwl", daemon=True)
        self.fold: Fold[Any] | None = None  # What it waits for, unless it has ended.
        self._fit = fit
        self._scratch = scratch
        self._summary: Any = None
        self._error: BaseException | None = None
        self._is_abandoned = False
        self._may_go_on = threading.Semaphore(0)
        self._has_paused = threading.Semaphore(0)

    # On the caller's thread.

    def resume(self, summary: Any) -> None:
        """Answer its fold, and wait for the next one or for its end."""
        self.fold = None
        self._summary = summary
        self._may_go_on.release()
        while not self._has_paused.acquire(timeout=PATIENCE_SECONDS):
            check_interrupt()
        if self._error is not None:
            raise self._error

    def abandon(self) -> None:
        self._is_abandoned = True
        self._may_go_on.release()

    # On the fit's thread.

    def run(self) -> None:
        try:
            self._wait()
            self.result = self._fit(self)
        except BaseException as error:
            self._error = error
        self._has_paused.release()

    def source(self, encoder: Encoder) -> EncodedSource:
        return EncodedSource(encoder, self._ask)

    def scratch(self) -> AbstractContextManager[Scratch]:
        """All the fits share one, and so one budget."""
        return nullcontext(self._scratch)

    def _ask(self, fold: Fold[Any]) -> Any:
        self.fold = fold
        self._has_paused.release()
        return self._wait()

    def _wait(self) -> Any:
        self._may_go_on.acquire()
        if self._is_abandoned:
            raise Abandoned
        summary, self._summary = self._summary, None
        return summary
