"""Run a producer on a thread of its own, and take its items one at a time."""

import threading
import weakref
from collections import deque
from collections.abc import Callable, Generator, Iterator

import polars as pl

PATIENCE_SECONDS = 0.1  # How long any wait lasts before it looks whether it is still wanted.
FAREWELL_SECONDS = 2.0  # How long a producer that was abandoned is given to stop.


class Abandoned(Exception):
    """Nobody waits for this thread's items any more."""


class Relay[Item](threading.Thread):
    """Calls `produce(hand_over)`. The items end only when that call has returned, or with its error.

    `hand_over(item)` waits until the item is taken, and returns True once no more are wanted.
    """

    def __init__(self, produce: Callable[[Callable[[Item], bool]], object]) -> None:
        super().__init__(name="relay for polars-fwl", daemon=True)
        self._consumer: Callable[[], Iterator[Item] | None] = lambda: None  # A weak reference.
        self._produce = produce
        self._changed = threading.Condition()
        self._waiting: deque[Item] = deque()
        self._has_ended = False
        self._error: BaseException | None = None

    @property
    def is_abandoned(self) -> bool:
        """Ctrl-C can cut short the code that would say so, so the consumer's mere end counts too."""
        return self._consumer() is None

    def run(self) -> None:
        try:
            self._produce(self._hand_over)
        except BaseException as error:  # A panic in Polars is no `Exception`.
            self._error = error
        with self._changed:
            self._has_ended = True
            self._changed.notify_all()

    def _hand_over(self, item: Item) -> bool:
        with self._changed:
            self._waiting.append(item)
            self._changed.notify_all()
        while not self._wait_for(lambda: self.is_abandoned or not self._waiting):
            # After Ctrl-C, every call to Polars fails until all the queries that were running have ended.
            check_interrupt()
        return self.is_abandoned

    def items(self, while_idle: Item | None = None) -> Generator[Item]:
        """Start, and yield the items; and `while_idle`, if given, each time that none came for a while."""
        consumer = self._consume(while_idle)
        self._consumer = weakref.ref(consumer)
        return consumer

    def _consume(self, while_idle: Item | None) -> Generator[Item]:
        self.start()
        try:
            while True:
                _stop_if_abandoned()
                if self._wait_for(lambda: self._has_ended or bool(self._waiting)):
                    if not self._waiting:
                        break
                    yield self._take()
                elif while_idle is not None:
                    yield while_idle
        finally:
            self._consumer = lambda: None
            with self._changed:
                self._changed.notify_all()
            if threading.current_thread() is threading.main_thread():  # It may go on to call Polars.
                self.join(FAREWELL_SECONDS)
        if self._error is not None:
            raise self._error

    def _wait_for(self, condition: Callable[[], bool]) -> bool:
        with self._changed:
            return self._changed.wait_for(condition, PATIENCE_SECONDS)

    def _take(self) -> Item:
        with self._changed:
            self._changed.notify_all()
            return self._waiting.popleft()


def _stop_if_abandoned() -> None:
    thread = threading.current_thread()
    if isinstance(thread, Relay) and thread.is_abandoned:
        raise Abandoned


def check_interrupt() -> None:
    """Raise if this work is to stop. Away from the main thread, only a query hears of Ctrl-C."""
    _stop_if_abandoned()
    if threading.current_thread() is not threading.main_thread():
        pl.LazyFrame({"probe": [0]}).select(pl.col("probe") + 1).collect(engine="in-memory")
