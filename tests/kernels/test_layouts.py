"""The packed rows hold what `kernels.layouts` says, at the positions it says."""

import numpy as np
import pytest

from polars_fwl.estimation.least_squares import solve
from polars_fwl.estimation.level_coefficients import LevelCoefficients
from polars_fwl.estimation.moments import Moments, PreciseMoments
from polars_fwl.estimation.problem import Noise
from polars_fwl.kernels import tiles
from polars_fwl.kernels.layouts import coefficient_row, count_targets, moments_row, moments_width
from polars_fwl.runtime.blocks import ColumnViews, Rows, spec

# Columns and leading columns: each shape that has a loop of its own, and some that have none.
SHAPES = [(1, 0), (2, 0), (2, 1), (2, 2), (3, 0), (3, 1), (3, 2), (4, 0), (4, 2), (4, 3), (7, 0), (9, 7)]


def some_rows(k, levels, n=700, weighted=True):
    rng = np.random.default_rng(k)
    columns = rng.normal(size=(k, n)) + 10 * rng.normal(size=(k, 1))
    weights = rng.uniform(0.5, 2, n) if weighted else np.ones(n)
    codes = rng.integers(0, levels, n)
    views = ColumnViews.of(weights) if weighted else ColumnViews.ones(n)
    return columns, weights, codes, Rows(ColumnViews.of(columns), views, codes)


def packed(columns, weights, anchors, leading, squares):
    """A row of moments, written out as the layout's docstring describes it."""
    z = np.vstack([np.ones(len(weights)), columns - anchors[:, None]])
    products = (z * weights) @ z.T
    lines = [products[a, a:] for a in range(leading + 1)]
    later = np.diag(products)[leading + 1 :] if squares else []
    return np.concatenate([[len(weights)], anchors, *lines, later])


def test_the_examples_in_the_docstrings():
    row = [
        "count",
        "a",
        "b",
        "x",
        "y",
        "weight",
        "a",
        "b",
        "x",
        "y",
        "aa",
        "ab",
        "ax",
        "ay",
        "bb",
        "bx",
        "by",
        "xx",
        "yy",
    ]
    fields = moments_row(4)
    assert [row[start] for start in fields] == ["count", "a", "weight", "a", "aa"]
    assert fields.anchors < fields.weight < fields.sums
    assert moments_width(4, 2, squares=True) == len(row)
    assert moments_width(4, 2, squares=False) == row.index("xx")

    row = ["a", "b", "x", "y", "x1", "xa", "xb", "y1", "ya", "yb"]
    fields = coefficient_row(2, 2)
    assert row[fields.regressor_anchors] == "a"
    assert row[fields.target_anchors] == "x"
    assert row[fields.minus_coefficients :: fields.per_target] == ["x1", "y1"]
    assert fields.width == len(row)
    assert count_targets(2, len(row)) == 2


@pytest.mark.parametrize(("k", "leading"), SHAPES)
@pytest.mark.parametrize("squares", [True, False])
@pytest.mark.parametrize("weighted", [True, False])
@pytest.mark.parametrize("levels", [1, 3, 20])
def test_every_way_to_sum_fills_the_same_row(k, leading, squares, weighted, levels):
    columns, weights, codes, rows = some_rows(k, levels, weighted=weighted)
    moments = Moments(levels, k, leading, squares=squares)
    moments.add(rows)
    precise = PreciseMoments(moments, np.arange(levels))
    precise.add(rows)
    for level in range(levels):
        chosen = codes == level
        expected = packed(columns[:, chosen], weights[chosen], moments.anchors[level], leading, squares)
        np.testing.assert_allclose(moments.table[level], expected, atol=1e-10)
        np.testing.assert_allclose(precise.table[:, level].sum(axis=0), expected, atol=1e-10)


@pytest.mark.parametrize(("k", "leading"), SHAPES)
def test_merged_and_moved_moments_are_those_about_the_new_anchors(k, leading):
    columns, weights, codes, rows = some_rows(k, 2)
    halves = [Moments(2, k, leading), Moments(2, k, leading)]
    for half, (start, stop) in zip(halves, [(0, 300), (300, 700)], strict=True):
        half.add(Rows(rows.columns.rows(start, stop), rows.weights.rows(start, stop), codes[start:stop]))
    halves[0].merge(halves[1])
    anchors = np.arange(2.0 * k).reshape(2, k)
    moved = halves[0].about(anchors)
    for level in range(2):
        chosen = codes == level
        expected = packed(columns[:, chosen], weights[chosen], anchors[level], leading, True)
        np.testing.assert_allclose(moved.table[level], expected, rtol=1e-11, atol=1e-9)
        z = columns[:, chosen] - anchors[level][:, None]
        np.testing.assert_allclose(moved.squares()[level], z**2 @ weights[chosen])
        np.testing.assert_allclose(moved.sums[level], z @ weights[chosen])


@pytest.mark.parametrize(("q", "n_targets"), [(0, 1), (0, 3), (0, 6), (1, 1), (3, 1), (2, 3)])
@pytest.mark.parametrize("levels", [1, 5])
def test_a_row_of_coefficients_is_read_as_laid_out(q, n_targets, levels):
    columns, _, codes, rows = some_rows(q + n_targets, levels, weighted=False)
    table = np.random.default_rng(0).normal(size=(levels, coefficient_row(q, n_targets).width))
    residuals = np.empty((n_targets, len(codes)))
    LevelCoefficients(table, q).subtract(rows._replace(codes=codes if levels > 1 else codes[:0]), residuals)

    anchors, minus = np.split(table[codes], [q + n_targets], axis=1)
    z = columns.T - anchors
    design = np.column_stack([np.ones(len(codes)), z[:, :q]])
    expected = z[:, q:] + np.einsum("itp,ip->it", minus.reshape(-1, n_targets, 1 + q), design)
    np.testing.assert_allclose(residuals, expected.T, atol=1e-12)


@pytest.mark.parametrize(("q", "n_targets"), [(0, 2), (1, 1), (3, 2)])
@pytest.mark.parametrize("details", [True, False])
def test_the_solver_writes_the_row_that_is_read(q, n_targets, details):
    k = q + n_targets
    columns, weights, codes, rows = some_rows(k, 3)
    moments = Moments(3, k, q)
    moments.add(rows)
    residuals = np.empty((n_targets, len(codes)))
    solve(moments, Noise.of([0.0] * k), details=details).by_level.subtract(rows, residuals)
    for level in range(3):
        chosen = codes == level
        x = np.column_stack([np.ones(chosen.sum()), columns[:q, chosen].T])
        y = columns[q:, chosen].T
        roots = np.sqrt(weights[chosen])[:, None]
        expected = y - x @ np.linalg.lstsq(x * roots, y * roots)[0]
        np.testing.assert_allclose(residuals[:, chosen].T, expected, atol=1e-10)


def test_a_spec_is_read_field_by_field():
    values = np.arange(100, 116, dtype=np.int64) * 10
    validity = np.array([0b11011111, 0xFF, 0xFF], np.uint8)  # Bit 5 is clear, and the first bit is 2.
    described = spec(tiles.INT64, values.ctypes.data, validity.ctypes.data, bit=2, origin=1_000)
    assert len(described) == tiles.SPEC_WIDTH
    column = ColumnViews.described([described], len(values))
    np.testing.assert_array_equal(column.rows(1, 6).less(np.ones(1)).to_numpy(), [[9, 19, np.nan, 39, 49]])

    codes = np.arange(16) % 2
    column.specs[0, [tiles.CODES, tiles.LEVEL]] = codes.ctypes.data, 1
    np.testing.assert_array_equal(column.rows(4, 8).to_numpy(), [[0, 50, 0, 70]])
    np.testing.assert_array_equal(column.without_dummies([0]).rows(4, 8).to_numpy(), [[40, 50, 60, 70]])
