"""Which rows a rolling fit uses, and how their weight fades."""

import numbers
import re
import sys
from dataclasses import dataclass
from datetime import timedelta
from typing import Any

import polars as pl

from polars_fwl.errors import ArgumentError
from polars_fwl.spec import arguments
from polars_fwl.spec.arguments import Column
from polars_fwl.spec.inputs import Input, require_time
from polars_fwl.spec.times import Duration

type Length = Duration | int  # Of time. An integer counts the steps of an integer time.


@dataclass(frozen=True)
class Span:
    """A window is a number of rows, a length of time, or with neither, all earlier rows."""

    holds_own_row: bool
    rows: int | None = None
    length: Length | None = None
    half_life_rows: float | None = None
    half_life: Length | None = None
    min_samples: int | None = None

    @classmethod
    def parse(cls, window: Any, half_life: Any, min_samples: Any, *, has_time: bool, closed: Any) -> Span:
        holds_own_row = arguments.choice(closed, "closed", ("right", "left")) == "right"
        least = None if min_samples is None else arguments.whole_number(min_samples, "min_samples", 1)
        length = _length_of_time(window, "window", has_time)
        rows = None
        if window is not None and length is None:
            rows = arguments.whole_number(window, "window, unless it is a duration or None,", 1)
            if least and least > rows:
                raise ArgumentError(f"min_samples is {least}, but a window holds only {rows} rows. Lower it.")
        fading = _length_of_time(half_life, "half_life", has_time)
        fading_rows = None if half_life is None or fading else _half_life_in_rows(half_life)
        return cls(holds_own_row, rows, length, fading_rows, fading, least or rows)

    def rows_needed(self, n_terms: int) -> int:
        """To report that many coefficients."""
        if self.rows and self.rows < n_terms:
            raise ArgumentError(
                f"A window of {self.rows} rows cannot estimate {n_terms} coefficients. Lengthen window=."
            )
        return self.min_samples or n_terms

    def check_time(self, time: Input) -> None:
        dtype = require_time(time).dtype
        for argument, length in (("window", self.length), ("half_life", self.half_life)):
            if length is None or dtype == pl.Null:
                continue
            if isinstance(length, int):
                suits, remedy = dtype.is_integer(), 'Steps such as "12i" need an integer time.'
            elif length.months:
                suits, remedy = dtype in (pl.Date, pl.Datetime), "Months and years need a Date or Datetime."
            else:
                suits = dtype.is_temporal()
                remedy = 'Convert it to a date, or count integer steps, as in "12i".'
            if not suits:
                raise ArgumentError(
                    f"{time.label!r} is {dtype}, which does not suit this {argument}. {remedy}"
                )


def _length_of_time(value: Any, argument: str, has_time: bool) -> Length | None:
    """None if the value is not meant as one."""
    if not isinstance(value, str | timedelta):
        return None
    steps = re.fullmatch(r"([1-9]\d*)i", value) if isinstance(value, str) else None
    length = int(steps[1]) if steps else Duration.parse(value, argument)
    if not has_time:
        raise ArgumentError(
            f"{argument}={value!r} is a duration. Name the column that it runs on with time=, "
            "or give a number of rows."
        )
    return length


def _half_life_in_rows(value: Any) -> float:
    if isinstance(value, bool) or not isinstance(value, numbers.Real) or not 0 < value <= sys.float_info.max:  # type: ignore[operator]
        raise ArgumentError(
            f'half_life must be a positive number of rows or a duration such as "30d", not {value!r}.'
        )
    return float(value)


class Past:
    """For `fit_on=`: transform each row by the fit on the strictly earlier rows of its group.

    A row's fit never uses that row, one with the same time, or a later one. The result is null where
    those earlier rows do not identify it.

    Args:
        time: The column that orders the rows. Without it, earlier means above in the frame.
        window: None for all earlier rows; a number n for the last n, missing ones included; or a
            duration such as `"8w"`, or `"12i"` on an integer time, for those in `[time - window, time)`.
        half_life: The age at which a row's weight is halved: a number of rows, or a duration.
        min_samples: With fewer usable rows, the result is null. The default is a full window of rows,
            and otherwise no minimum.

    Examples:
        >>> frame = pl.DataFrame({"y": [1, 3, 8, 4]})
        >>> frame.select(pl.col("y").fwl.demean(fit_on=fwl.Past()).round(3))["y"].to_list()
        [None, 2.0, 6.0, 0.0]
    """

    def __init__(
        self,
        time: Column | None = None,
        *,
        window: int | str | timedelta | None = None,
        half_life: float | str | timedelta | None = None,
        min_samples: int | None = None,
    ) -> None:
        self.time = None if time is None else arguments.column(time, "time")
        self.span = Span.parse(window, half_life, min_samples, has_time=time is not None, closed="left")
        self._given = {"time": time, "window": window, "half_life": half_life, "min_samples": min_samples}

    def __repr__(self) -> str:
        given = [
            f"{name}={value if isinstance(value, pl.Expr) else repr(value)}"
            for name, value in self._given.items()
            if value is not None
        ]
        return f"Past({', '.join(given)})"
