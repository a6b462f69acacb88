"""How far back a rolling window reaches."""

import re
from dataclasses import dataclass
from datetime import timedelta
from typing import Any

from polars_fwl.errors import ArgumentError
from polars_fwl.spec import arguments
from polars_fwl.spec.times import Duration


@dataclass(frozen=True)
class Span:
    """A number of rows, or a length of time, or with neither, all earlier rows."""

    rows: int | None = None
    length: Duration | int | None = None  # An integer is for an integer time.
    min_samples: int | None = None

    @classmethod
    def parse(cls, window: Any, min_samples: Any, has_time: bool) -> "Span":
        least = None if min_samples is None else arguments.whole_number(min_samples, "min_samples", 1)
        if window is None:
            return cls(min_samples=least)
        if not isinstance(window, str | timedelta):
            rows = arguments.whole_number(window, "window, unless it is a duration or None,", 1)
            if least and least > rows:
                raise ArgumentError(f"min_samples is {least}, but a window holds only {rows} rows. Lower it.")
            return cls(rows=rows, min_samples=least or rows)
        steps = re.fullmatch(r"([1-9]\d*)i", window) if isinstance(window, str) else None
        length = int(steps[1]) if steps else Duration.parse(window, "window")
        if not has_time:
            raise ArgumentError(
                f"The window {window!r} is a duration. Name the column it runs on with time=."
            )
        if least is None:
            raise ArgumentError(
                f"The window {window!r} holds any number of rows. Say how many suffice with min_samples=."
            )
        return cls(length=length, min_samples=least)

    def rows_needed(self, n_terms: int) -> int:
        if self.rows and self.rows < n_terms:
            raise ArgumentError(
                f"A window of {self.rows} rows cannot estimate {n_terms} coefficients. Lengthen window=."
            )
        return self.min_samples or n_terms
