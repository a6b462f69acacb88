import numpy as np
import polars as pl
import pytest

from polars_fwl.report import quantiles

SHAPES = {
    "normal": lambda rng, n: rng.normal(size=n),
    "heavy tails": lambda rng, n: rng.standard_cauchy(n) ** 31,
    "far from zero": lambda rng, n: 1e15 + rng.integers(0, 999, n),
    "tiny": lambda rng, n: rng.normal(size=n) * 1e-300,
    "mass points": lambda rng, n: np.maximum(rng.normal(size=n), 0) * rng.choice([-1, 1], n),
}


def bins_of(x, n_bins, count=1.0):
    points = pl.DataFrame({"x": x, "y": np.arange(len(x), dtype=float)})
    return quantiles.quantile_bins(points.with_columns(weight=count, count=count).lazy(), n_bins)


@pytest.mark.parametrize("few_rows", [0, quantiles.FEW_ROWS])
@pytest.mark.parametrize("n_bins", [2, 7, 100])
@pytest.mark.parametrize("shape", SHAPES)
def test_bins_end_at_the_exact_quantiles(monkeypatch, shape, n_bins, few_rows):
    monkeypatch.setattr(quantiles, "FEW_ROWS", few_rows)
    x = SHAPES[shape](np.random.default_rng(n_bins), 3001)
    bins = bins_of(x, n_bins)
    ranks = -(-len(x) * np.arange(1, n_bins + 1) // n_bins)
    edges = np.unique(np.sort(x)[ranks - 1])
    assert bins["high"].to_list() == edges.tolist()
    members = [np.flatnonzero(np.searchsorted(edges, x) == j) for j in range(len(edges))]
    assert bins["count"].to_list() == list(map(len, members))
    assert bins["y"].to_list() == pytest.approx([rows.mean() for rows in members])
    assert bins["x"].to_list() == pytest.approx([x[rows].mean() for rows in members], rel=1e-9, abs=0)


def test_few_values_get_a_bin_each():
    x = 1e9 + np.repeat([0.0, 1.0, 2.0, 3.0], [1000, 1, 1, 2])
    assert bins_of(x, 4)["count"].to_list() == [1000, 1, 1, 2]


def test_counts_are_repeated_rows():
    rng = np.random.default_rng(0)
    x, counts = rng.normal(size=200), rng.integers(1, 9, 200)
    counted, repeated = bins_of(x, 10, pl.Series(counts, dtype=pl.Float64)), bins_of(np.repeat(x, counts), 10)
    assert counted["low", "high", "count"].equals(repeated["low", "high", "count"])
