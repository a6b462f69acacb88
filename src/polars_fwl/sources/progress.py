"""A progress bar for long passes, where someone is watching."""

import sys
import time
from collections.abc import Generator
from contextlib import closing
from typing import Any

import polars as pl

from polars_fwl.config import settings

DELAY = 2.0  # Seconds of work before a bar appears.


class Progress:
    """Counts the passes of one fit."""

    def __init__(self, unit: str, total: int = 0) -> None:
        self.unit, self.passes, self.total = unit, 0, total
        self._started, self._done = time.monotonic(), 0
        self._bar: Any = None

    def counting(self, batches: Generator[pl.DataFrame]) -> Generator[pl.DataFrame]:
        """The batches, as one pass."""
        self.start()
        try:
            with closing(batches):
                for batch in batches:
                    yield batch
                    self.advance(batch.height)
        finally:
            self.finish()

    def start(self) -> None:
        self.passes += 1
        self._done = 0

    def advance(self, count: int) -> None:
        self._done += count
        if self._bar is not None:
            self._bar.update(count)
        elif settings.progress and time.monotonic() - self._started >= DELAY and _is_watched():
            from tqdm import tqdm

            self._bar = tqdm(
                desc=f"polars-fwl, pass {self.passes}",
                total=self.total or None,
                initial=self._done,
                unit=f" {self.unit}",
                unit_scale=self.unit == "rows",
                leave=False,
            )

    def finish(self) -> None:
        self.total = self._done
        if self._bar is not None:
            self._bar.close()
            self._bar = None


def _is_watched() -> bool:
    if "ipykernel" in sys.modules:
        return True
    try:
        return bool(sys.stderr.isatty())
    except AttributeError, OSError, ValueError:  # It may be None, closed, or a logger that only writes.
        return False
