"""A progress bar for long passes, where someone is watching."""

import sys
import time
from typing import Any, Self

from polars_fwl.config import settings

DELAY = 2.0  # Seconds of work before a bar appears.


class Progress:
    """Counts the passes of one fit. Use it as a context around each."""

    def __init__(self, unit: str) -> None:
        self.unit, self.passes, self.total = unit, 0, 0
        self._started, self._done = time.monotonic(), 0
        self._bar: Any = None

    def __enter__(self) -> Self:
        self.passes, self._done = self.passes + 1, 0
        return self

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

    def __exit__(self, *_: object) -> None:
        self.total = self._done
        if self._bar is not None:
            self._bar.close()
            self._bar = None


def _is_watched() -> bool:
    if "ipykernel" in sys.modules:
        return True
    try:
        return bool(sys.stderr.isatty())
    except (AttributeError, OSError, ValueError):  # It may be None, closed, or a logger that only writes.
        return False
