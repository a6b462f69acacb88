"""Groups as text."""

import polars as pl

from polars_fwl.data.design import as_text


def group_labels(table: pl.DataFrame, keys: list[str]) -> list[str]:
    """For each row, text such as `region = east, year = 2020`. Values read as in a factor's dummies."""
    columns = [as_text(table.get_column(key).alias("key")).fill_null("null") for key in keys]
    return [
        ", ".join(f"{key} = {column[row]}" for key, column in zip(keys, columns, strict=True))
        for row in range(table.height)
    ]
