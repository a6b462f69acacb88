"""Arrays that are kept in memory up to a budget, and on disk past it."""

import threading
import time
import weakref
from typing import Any, Self

import numpy as np

from polars_fwl.runtime.relay import PATIENCE_SECONDS, check_interrupt
from polars_fwl.runtime.spill_file import SpillFile


class Scratch:
    """Holds arrays for one fit. Past `budget` bytes they go to a private file, closed on exit."""

    def __init__(self, budget: float = np.inf) -> None:
        self.spare = budget
        self.rows_stay = False  # Whether all rows are in memory anyway, so that a view of them costs nothing.
        self._lock = threading.RLock()
        self._file: SpillFile | None = None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        with self._lock:
            if self._file is not None:
                self._file.close()

    def __reduce__(self) -> tuple[Any, ...]:
        # A worker holds one part's worth, and sends it home.
        return Scratch, ()

    def keep(self, array: np.ndarray) -> np.ndarray | Spilled:
        """The array, or a stand-in that reads it back when sliced."""
        if self.spare == np.inf or not array.size:
            return array
        with self._lock:
            if array.nbytes <= self.spare:
                self.spare -= array.nbytes
                weakref.finalize(array, self._release, array.nbytes)
                return array
            if self._file is None:
                self._file = SpillFile()
            position = self._file.append(array)
        return Spilled(self, position, array.shape, array.dtype)

    def _release(self, size: int) -> None:
        with self._lock:
            self.spare += size

    def read(self, position: int, out: np.ndarray) -> None:
        assert self._file is not None
        self._file.read(position, out)


class InterruptibleScratch(Scratch):
    """Looks for Ctrl-C while the solver reads spilled state, which can take minutes."""

    def __init__(self, budget: float) -> None:
        super().__init__(budget)
        self.rows_stay = budget == np.inf
        self._owner = threading.current_thread()
        self._checked = time.monotonic()

    def read(self, position: int, out: np.ndarray) -> None:
        # The pool's threads must not call Polars.
        if threading.current_thread() is self._owner and time.monotonic() - self._checked > PATIENCE_SECONDS:
            check_interrupt()
            self._checked = time.monotonic()
        super().read(position, out)


class Spilled:
    """An array on disk, which can be sliced along its first axis."""

    def __init__(self, scratch: Scratch, position: int, shape: tuple[int, ...], dtype: np.dtype[Any]) -> None:
        self.scratch, self.position, self.shape, self.dtype = scratch, position, shape, dtype

    def __getitem__(self, part: slice) -> np.ndarray:
        start, stop, _ = part.indices(self.shape[0])
        out = np.empty((stop - start, *self.shape[1:]), self.dtype)
        if out.size:
            self.scratch.read(self.position + start * out.strides[0], out)
        return out
