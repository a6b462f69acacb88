"""Arrays that are kept in memory up to a budget, and on disk past it."""

import tempfile
import threading
import weakref
from contextlib import ExitStack
from io import BufferedReader
from pathlib import Path
from typing import IO, Any, Self

import numpy as np


class Scratch:
    """Holds arrays for one fit. Past `budget` bytes they go to a private folder, removed on exit."""

    def __init__(self, budget: float = np.inf) -> None:
        self.spare = budget
        self._lock = threading.RLock()
        self._cleanup = ExitStack()
        self._file: IO[bytes] | None = None
        self._readers: dict[int, BufferedReader] = {}

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        with self._lock:
            self._cleanup.close()

    def __reduce__(self) -> tuple[Any, ...]:
        # A worker holds one part's worth, and sends it home.
        return Scratch, ()

    def keep(self, array: np.ndarray) -> "np.ndarray | Spilled":
        """The array, or a stand-in that reads it back when sliced."""
        if self.spare == np.inf or not array.size:
            return array
        with self._lock:
            if array.nbytes <= self.spare:
                self.spare -= array.nbytes
                weakref.finalize(array, self._release, array.nbytes)
                return array
            if self._file is None:
                folder = self._cleanup.enter_context(tempfile.TemporaryDirectory(prefix="polars-fwl-"))
                self._file = self._cleanup.enter_context(Path(folder, "spill").open("wb"))  # noqa: SIM115
            position = self._file.tell()
            self._file.write(np.ascontiguousarray(array).data)
            self._file.flush()
        return Spilled(self, position, array.shape, array.dtype)

    def _release(self, size: int) -> None:
        with self._lock:
            self.spare += size

    def read(self, position: int, out: np.ndarray) -> None:
        """Each thread has its own handle, so that none waits for another."""
        if (thread := threading.get_ident()) not in self._readers:
            with self._lock:
                assert self._file is not None
                self._readers[thread] = self._cleanup.enter_context(Path(self._file.name).open("rb"))  # noqa: SIM115
        self._readers[thread].seek(position)
        self._readers[thread].readinto(out.data)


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
