"""A temporary file that has no name, so that no way of ending the process leaves it behind."""

import mmap
import os
import shutil
import tempfile
import threading
import weakref
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import numpy as np

from polars_fwl.errors import LimitError

# What is left free for other programs: this many bytes, or on a small disk this share of it.
RESERVE_BYTES = 1_000_000_000
RESERVE_SHARE = 0.05
MOUNTS = "/proc/self/mountinfo"


class SpillFile:
    """Bytes that one thread at a time appends, and any thread reads. Failing to write is a `LimitError`."""

    def __init__(self) -> None:
        self.size = 0
        self._folder = "TMPDIR"
        self._seeking = threading.Lock()
        with self._explained():
            self._folder = tempfile.gettempdir()
            self._file = tempfile.TemporaryFile(buffering=0, prefix="polars-fwl-")  # noqa: SIM115
        self.close = weakref.finalize(self, self._file.close)

    def room(self) -> int:
        """The bytes that may still be appended."""
        with self._explained():
            disk = shutil.disk_usage(self._folder)
        return disk.free - min(RESERVE_BYTES, int(RESERVE_SHARE * disk.total))

    def is_in_memory(self) -> bool:
        """Whether the folder is no disk at all, as /tmp is not on many Linux systems."""
        with suppress(OSError, AttributeError):  # Other systems have neither this table nor the habit.
            device = os.fstat(self._file.fileno()).st_dev
            number = f" {os.major(device)}:{os.minor(device)} "
            mounts = Path(MOUNTS).read_text(errors="replace").splitlines()
            return any(number in mount and " - tmpfs " in mount for mount in mounts)
        return False

    def append(self, array: np.ndarray) -> int:
        """Write the array's bytes, and return where they start."""
        start, rest = self.size, np.ascontiguousarray(array).reshape(-1).view(np.uint8)
        if len(rest) > self.room():
            raise self._error("the disk is nearly full")
        with self._explained(), self._seeking:
            self._file.seek(start)
            while len(rest):
                rest = rest[self._file.write(rest.data) :]
        self.size += array.nbytes
        return start

    def read(self, start: int, out: np.ndarray) -> None:
        """Fill a contiguous array."""
        rest = out.reshape(-1).view(np.uint8)
        while len(rest):
            if hasattr(os, "preadv"):  # No thread then waits for another.
                count = os.preadv(self._file.fileno(), [rest.data], start)
            else:
                with self._seeking:
                    self._file.seek(start)
                    count = self._file.readinto(rest.data)
            if not count:
                raise EOFError("The temporary file was cut short.")
            start += count
            rest = rest[count:]

    def view(self, start: int, stop: int) -> np.ndarray:
        """Some bytes, not copied. Each view that is alive holds a file descriptor."""
        lead = start % mmap.ALLOCATIONGRANULARITY
        mapped = mmap.mmap(
            self._file.fileno(), stop - start + lead, access=mmap.ACCESS_READ, offset=start - lead
        )
        return np.frombuffer(mapped, np.uint8, offset=lead)

    @contextmanager
    def _explained(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            raise self._error(error.strerror or str(error)) from error

    def _error(self, cause: str) -> LimitError:
        return LimitError(
            f"The fit is past memory_budget, and cannot spill to {self._folder} ({cause}). Point TMPDIR to "
            "a writable folder with more room, or raise the budget with fwl.Config(memory_budget=...)."
        )
