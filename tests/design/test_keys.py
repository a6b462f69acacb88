"""Keys become codes, and rows are ordered by them, as Python's own dicts and sorting would have it."""

import numpy as np
import polars as pl
import pytest

from polars_fwl.design.key_columns import code_column
from polars_fwl.runtime import hashing
from polars_fwl.runtime.ordering import lexical_order, sum_equal_keys


def texts(rng, count):
    """Lengths on both sides of a view's 12 bytes, that differ in as little as one byte anywhere."""
    values = [None, "", "\0", "\0\0", "é" * 6, "é" * 7]
    for length in rng.integers(1, 40, count):
        text = ["a"] * length
        text[rng.integers(length)] = chr(rng.integers(1, 128))
        values.append("".join(text))
    return values


@pytest.mark.parametrize("seed", range(6))
@pytest.mark.parametrize("kind", ["text", "sparse"])
def test_equal_values_and_only_those_share_a_code(monkeypatch, kind, seed):
    monkeypatch.setattr(hashing, "PIECE_ROWS", 1_001)
    rng, count = np.random.default_rng(seed), [5, 300, 20_000][seed % 3]
    pool = pl.Series(
        texts(rng, count) if kind == "text" else [None, 0, *rng.integers(-(2**63), 2**63, count).tolist()]
    )
    rows = rng.integers(len(pool) - 2, size=30_003)
    rows[-3:] = len(pool) - 2  # Unseen until the end.
    whole = pool.gather(np.sort(rows) if seed > 2 else rows)
    series = pl.concat([whole[3:15_001], whole[15_001:]], rechunk=False)

    column = code_column(series)
    code_of = dict(zip(series, column.codes.tolist(), strict=True))
    assert [code_of[value] for value in series] == column.codes.tolist()
    assert len(set(code_of.values())) == len(code_of)
    assert column.find(pool).tolist() == [code_of.get(value, -1) for value in pool]


@pytest.mark.parametrize("seed", range(20))
def test_rows_are_ordered_by_columns_of_any_width(seed):
    rng = np.random.default_rng(seed)
    bounds = 2 ** rng.choice([0, 2, 12, 30, 50, 63], rng.integers(1, 5)).astype(object)
    columns = [rng.choice(rng.integers(-bound, bound, 9), 500) for bound in bounds]
    assert lexical_order(columns).tolist() == np.lexsort(columns[::-1]).tolist()


def test_amounts_are_summed_over_equal_keys():
    keys = [np.array([2, 1, 2, 1, 2], np.int32), np.array([0.5, 0.5, 0.5, 0.5, 0.25])]
    (first, second), (sums,) = sum_equal_keys(keys, [np.arange(10.0).reshape(5, 2)])
    found = sorted(zip(first, second, sums.tolist(), strict=True))
    assert found == [(1, 0.5, [8, 10]), (2, 0.25, [8, 9]), (2, 0.5, [4, 6])]
