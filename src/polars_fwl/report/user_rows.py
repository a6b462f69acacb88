"""The rows that a user adds to a table: one value or estimate for each column."""

import numbers
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

import polars as pl

from polars_fwl.errors import ArgumentError
from polars_fwl.report.markup import as_string
from polars_fwl.report.models import Record, estimates_in

type Entry = str | bool | int | float | Record | None  # A record is a row of a frame of estimates.


def read_rows(rows: Mapping[str, Any] | None, n_columns: int) -> dict[str, list[Entry]]:
    if rows is not None and not isinstance(rows, Mapping):
        raise ArgumentError('rows must be a dict of cells by label, such as {"Controls": ["No", "Yes"]}.')
    read = {}
    for label, given in (rows or {}).items():
        entries = list(_entries(given, label))
        if isinstance(given, str | numbers.Real):
            entries *= n_columns
        if len(entries) != n_columns:
            raise ArgumentError(
                f"The row {label!r} fills {len(entries)} of the table's columns, and there are {n_columns}. "
                "Give a value for each fit, group and outcome, with None for an empty cell."
            )
        read[as_string(label)] = entries
    return read


def _entries(given: Any, label: str) -> Iterator[Entry]:
    if given is None or isinstance(given, str | bool):
        yield given
    elif isinstance(given, numbers.Integral):
        yield int(given)
    elif isinstance(given, numbers.Real):
        yield float(given)
    elif isinstance(given, pl.DataFrame | pl.LazyFrame):
        estimates = estimates_in(given)
        if estimates["term"].n_unique() > 1:
            raise ArgumentError(f"A frame in the row {label!r} holds several terms. Give each one a row.")
        yield from estimates.iter_rows(named=True)
    elif isinstance(given, Mapping | set | frozenset):
        raise ArgumentError(f"The row {label!r} must list its cells, in the order of the columns.")
    elif isinstance(given, Iterable):
        for item in given:
            yield from _entries(item, label)
    else:
        yield str(given)
