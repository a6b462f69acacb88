"""Slow and obvious reference implementations. They share no code with the package."""

from fractions import Fraction
from itertools import combinations

import numpy as np
import polars as pl
from polars.testing import assert_frame_equal

# Comparing


def assert_close(actual, expected, tolerance=1e-8):
    """Equal relative to the largest expected value. None or NaN stands for null; `actual` has no NaN."""
    if isinstance(actual, pl.Series):
        assert not actual.cast(pl.Float64).is_nan().any(), f"{actual.name} holds NaN"
    actual, expected = np.asarray(actual, float), np.asarray(expected, float)
    scale = np.nanmax(abs(expected), initial=0.0) or 1.0
    np.testing.assert_allclose(actual, expected, rtol=0, atol=tolerance * scale)


def assert_same_table(actual, expected, tolerance=1e-9):
    """Each number is equal relative to itself, or both are near zero. A tolerance of 0 means exactly."""
    assert_frame_equal(actual, expected, check_exact=not tolerance, rel_tol=tolerance, abs_tol=1e-11)


def assert_same_fit(actual, expected, tolerance=1e-9):
    assert actual.absorbed == expected.absorbed
    for table in ("tidy", "glance", "vcov", "vif"):
        assert_same_table(getattr(actual, table)(), getattr(expected, table)(), tolerance)
    # Single effects can be near zero, so they are compared on the scale of the outcome.
    assert_frame_equal(actual.effects(), expected.effects(), rel_tol=tolerance, abs_tol=10 * tolerance)


def evaluate(frame, expr):
    return frame.select(expr).to_series()


def glance(fit):
    """The one row of an ungrouped fit."""
    (row,) = fit.glance().to_dicts()
    return row


def by_term(table, column):
    return dict(zip(table["term"], table[column], strict=True))


def covariance(fit):
    size = fit.tidy().height
    return fit.vcov()["covariance"].to_numpy().reshape(size, size)


# Data


def make_panel(seed=0, rows=240, firms=12, years=8):
    """Unbalanced and shuffled. Regressors are correlated with the effects, and `t` is unique."""
    rng = np.random.default_rng(seed)
    firm, year, t = rng.integers(firms, size=rows), rng.integers(years, size=rows), rng.permutation(rows)
    effect = rng.normal(size=firms)[firm] + rng.normal(size=years)[year]
    x1 = rng.normal(size=rows) + effect / 2
    x2 = rng.normal(size=rows) + x1 / 2 + t / rows
    return pl.DataFrame(
        {
            "y": 1 + 2 * x1 - x2 + effect + rng.normal(size=rows) * (1 + abs(x1) / 2),
            "z": x2 - effect + rng.normal(size=rows),
            "x1": x1,
            "x2": x2,
            "w": rng.uniform(0.2, 3, rows),
            "copies": rng.integers(1, 4, rows),
            "firm": firm,
            "year": 2000 + year,
            "t": t,
            "sector": rng.choice(["farm", "mine", "shop"], rows),
            "region": rng.choice(["east", "west"], rows),
        }
    )


def blank(column, rows, value=None):
    """The column with a missing value at some row positions."""
    return pl.when(pl.int_range(pl.len()).is_in(rows)).then(value).otherwise(column).alias(column)


def without_singletons(frame, *effects):
    """Each effect is a column or a list of columns."""
    while effects and frame.height:
        kept = frame.filter(pl.len().over(effect) > 1 for effect in effects)
        if kept.height == frame.height:
            break
        frame = kept
    return frame


# Design matrices


def numbers(frame, *columns):
    return frame.select(*columns).cast(pl.Float64).to_numpy().reshape(frame.height, -1)


def with_constant(frame, *columns):
    return numbers(frame, pl.repeat(1.0, pl.len()).alias("constant"), *columns)


def codes(frame, *keys):
    known = {}
    rows = frame.select(*keys).rows() if keys else [()] * frame.height
    return np.array([known.setdefault(row, len(known)) for row in rows])


def dummies(frame, *keys):
    """One column for each combination of the keys; with no key, the constant."""
    levels = codes(frame, *keys)
    return np.eye(levels.max() + 1)[levels]


def per_level(frame, columns, *keys):
    return (dummies(frame, *keys)[:, :, None] * columns[:, None, :]).reshape(frame.height, -1)


def polynomial(frame, time, degree=1, *per):
    time = numbers(frame, time)[:, 0]
    scaled = 2 * (time - time.min()) / (np.ptp(time) or 1) - 1
    return per_level(frame, np.polynomial.legendre.legvander(scaled, degree), *per)


def waves(frame, time, period, order, *per):
    angle = 2 * np.pi * numbers(frame, time)[:, 0] / period
    columns = [wave(k * angle) for k in range(1, order + 1) for wave in (np.sin, np.cos)]
    return per_level(frame, np.column_stack([np.ones(frame.height), *columns]), *per)


# Least squares


def span(*blocks):
    """An orthonormal basis of columns that are all of about the same size."""
    vectors, sizes, _ = np.linalg.svd(np.hstack(blocks), full_matrices=False)
    return vectors[:, sizes > 1e-10 * sizes[0]]


def residuals(y, *blocks, weights=None):
    root = np.ones(len(y)) if weights is None else np.sqrt(np.asarray(weights, float))
    basis, scaled = span(*(block * root[:, None] for block in blocks)), np.asarray(y, float) * root
    return (scaled - basis @ (basis.T @ scaled)) / root


def predictions(y, design, train, weights=None):
    """Fit on the `train` rows. A row outside the span of those rows is not identified, and gets NaN."""
    train = np.asarray(train)
    root = np.sqrt((np.ones(len(y)) if weights is None else np.asarray(weights, float))[train])
    inverse = np.linalg.pinv(design[train] * root[:, None], rcond=1e-10)
    identified = abs(design @ inverse @ (design[train] * root[:, None]) - design).max(axis=1) < 1e-7
    return np.where(identified, design @ inverse @ (np.asarray(y, float)[train] * root), np.nan)


class Regression:
    """The regression of `y` on `x` and all the dummies. Results cover `x`, which has full rank."""

    def __init__(self, y, x, *absorbed, weights=None):
        y, self.n = np.asarray(y, float), len(y)
        self.weights = w = np.ones(self.n) if weights is None else np.asarray(weights, float)
        design = np.hstack([x, span(*absorbed)]) if absorbed else x
        inverse = np.linalg.pinv(design * np.sqrt(w)[:, None]) * np.sqrt(w)
        self.rank = design.shape[1]
        self.df_absorbed, self.df_resid = self.rank - x.shape[1], self.n - self.rank
        self.influence = inverse[: x.shape[1]]  # The estimates are this times y.
        self.estimates = self.influence @ y
        self.fitted = design @ (inverse @ y)
        self.residuals = y - self.fitted
        self.leverage = np.einsum("ia,ai->i", design, inverse)
        self.rss = w @ self.residuals**2

    def r_squared(self, *removed):
        """The share explained of what some columns leave of `y`."""
        left = residuals(self.fitted + self.residuals, *removed, weights=self.weights)
        return 1 - self.rss / (self.weights @ left**2)

    def iid(self):
        return self.rss / self.df_resid * (self.influence / self.weights) @ self.influence.T

    def sandwich(self, kernel):
        """`kernel[i, j]` is the weight on the product of the scores of rows i and j."""
        scores = self.influence * self.residuals
        return scores @ kernel @ scores.T

    def named(self, kind):
        if kind == "iid":
            return self.iid()
        rest = np.where(self.leverage < 1 - 1e-9, 1 - self.leverage, np.inf)
        factor = {"HC0": 1.0, "HC1": self.n / self.df_resid, "HC2": 1 / rest, "HC3": 1 / rest**2}[kind]
        return self.sandwich(np.eye(self.n) * factor)

    def clustered(self, *keys, each=False, uncounted=0):
        """`uncounted` parameters are left out of K, as nested effects are."""
        together = [np.equal.outer(key, key) for key in map(np.asarray, keys)]
        fewest, total = min(len(set(key)) for key in keys), 0.0
        for size in range(1, len(keys) + 1):
            for subset in combinations(together, size):
                kernel = np.logical_and.reduce(subset)
                count = len(np.unique(kernel.argmax(axis=1))) if each else fewest
                total += (-1) ** (size + 1) * count / (count - 1) * self.sandwich(kernel)
        return total * (self.n - 1) / (self.df_resid + uncounted)

    def serial(self, periods, lags, unit=None):
        """Newey-West within each `unit`. With none, Driscoll-Kraay, or Newey-West for one series."""
        periods = np.asarray(periods, float)
        kernel = np.maximum(1 - abs(np.subtract.outer(periods, periods)) / (lags + 1), 0)
        if unit is not None:
            kernel *= np.equal.outer(np.asarray(unit), np.asarray(unit))
        count = len(set(periods))
        return self.sandwich(kernel) * count / (count - 1) * (self.n - 1) / self.df_resid


def errors(covariance):
    return np.sqrt(np.diag(covariance))


def f_statistic(estimates, covariance, restrictions, values=0.0):
    restrictions = np.asarray(restrictions, float)
    gaps = restrictions @ estimates - values
    return gaps @ np.linalg.solve(restrictions @ covariance @ restrictions.T, gaps) / len(gaps)


def exact_least_squares(y, x):
    """The estimates and iid errors for these very floats, in rational arithmetic."""
    rows = np.array([[Fraction(value) for value in row] for row in np.column_stack([x, y]).tolist()])
    products, p = rows.T @ rows, x.shape[1]
    work = np.hstack([products[:p], np.eye(p, dtype=int).astype(object)])
    for i in range(p):
        work[i] /= work[i, i]
        for j in set(range(p)) - {i}:
            work[j] -= work[j, i] * work[i]
    variance = (products[p, p] - work[:, p] @ products[:p, p]) / (len(rows) - p)
    return work[:, p].astype(float), np.sqrt((variance * np.diag(work[:, p + 1 :])).astype(float))
