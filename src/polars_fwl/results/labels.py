"""Groups as text."""

import polars as pl


def group_labels(table: pl.DataFrame, keys: list[str]) -> list[str]:
    """For each row, text such as `region = east, year = 2020`."""
    return [
        ", ".join(f"{key} = {'null' if row[key] is None else row[key]}" for key in keys)
        for row in table.iter_rows(named=True)
    ]
