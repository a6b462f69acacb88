"""One pool of threads, no larger than Polars' own.

Work given to it must not call Polars: inside an expression, every Polars thread may be waiting
for that work.
"""

import functools
import os
import threading
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor, wait
from contextlib import contextmanager, suppress
from typing import Any

from polars import thread_pool_size

lanes = functools.cache(thread_pool_size)
_BLAS_IN_USE = threading.RLock()


@functools.cache
def _pool() -> ThreadPoolExecutor:
    return ThreadPoolExecutor(lanes() - 1, thread_name_prefix="polars-fwl")


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_pool.cache_clear)


def _submit[Result](work: Callable[[], Result]) -> Future[Result]:
    """Once the main thread has ended, the pool takes no work. It then stays pending, for the caller."""
    future: Future[Result] = Future()

    def run() -> None:
        if future.set_running_or_notify_cancel():
            try:
                future.set_result(work())
            except BaseException as error:
                future.set_exception(error)

    with suppress(RuntimeError):
        _pool().submit(run)
    return future


def in_lanes[Item, Result](
    work: Callable[[int, Item], Result], items: Sequence[Item], most: int = 0
) -> list[Result]:
    """Call `work(lane, item)` for each item. A lane is one thread's run of consecutive items.

    The split depends only on the counts, so sums come out the same on every run.
    """
    count = min(most or lanes(), lanes(), len(items))
    if count <= 1:
        return [work(0, item) for item in items]
    failed = threading.Event()

    def run(lane: int) -> list[Result]:
        share = items[len(items) * lane // count : len(items) * (lane + 1) // count]
        return [work(lane, item) for item in share if not failed.is_set()]

    futures = [_submit(functools.partial(run, lane)) for lane in range(1, count)]
    try:
        results = run(0)
        for lane, future in enumerate(futures, 1):
            # Taking back what has not started keeps a busy pool from stalling or deadlocking us.
            results += run(lane) if future.cancel() else future.result()
    except BaseException:
        failed.set()
        wait([future for future in futures if not future.cancel()])
        raise
    return results


def each[Item, Result](work: Callable[[Item], Result], items: Sequence[Item]) -> list[Result]:
    """`map`, on threads."""
    return in_lanes(lambda _, item: work(item), items)


def in_slices[Result](work: Callable[[slice], Result], length: int, grain: int = 100_000) -> list[Result]:
    """Split `range(length)` among the threads, giving each at least `grain`."""
    count = min(lanes(), length // max(grain, 1))
    if count <= 1:
        return [work(slice(0, length))]
    return each(work, [slice(length * i // count, length * (i + 1) // count) for i in range(count)])


@functools.cache
def _blas() -> Any:
    from threadpoolctl import ThreadpoolController

    return ThreadpoolController()


@contextmanager
def serial_blas() -> Iterator[None]:
    """Keep NumPy's linear algebra on the calling thread, and restore the setting afterwards."""
    with _BLAS_IN_USE, _blas().limit(limits=1, user_api="blas"):
        yield
