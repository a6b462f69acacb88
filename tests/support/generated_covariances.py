"""Every covariance, over a generated model, with the true test of one slope under it."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
import pytest
from scipy import stats

import polars_fwl as fwl
from tests.support import few_clusters, truth
from tests.support.generated_models import Fault, rank

NOISE = 1e-12  # A variance this small is rounding, or that of a perfect fit: the data are whole numbers.


class Slope(truth.Regression):
    """The regression on one column of interest, and on others that may be collinear."""

    def __init__(self, y, x, others, weights):
        self.y, self.x, self.others = y, x, [others] if others.any() else []
        super().__init__(y, x, *self.others, weights=weights)

    def by_clusters(self, codes):
        return few_clusters.ClusteredRegression(self.y, self.x, codes, *self.others, weights=self.weights)


@dataclass
class Spread:
    variance: float
    df: float
    p_value: Any = None  # Unless it is that of Student's t.


@dataclass
class Covariance:
    argument: Any
    name: str  # By which a refusal must call it.
    spread: Callable  # Of a `Slope` and its rows. It gives None where no error is defined.
    keys: tuple = ()  # Columns whose missing values cost the row.
    check_sample: Callable = lambda rows: None  # Notes the faults that only the sample shows.
    needs_rows: bool = False
    needs_least_squares: bool = False
    may_be_repaired: bool = False


def assert_true_test(model, covariance, slope, rows, found):
    """`found` has a coefficient's numbers, by their names in `tidy`."""
    assert found["estimate"] == pytest.approx(slope.estimates[0], rel=1e-6, abs=1e-7)
    spread = covariance.spread(slope, rows) if slope.df_resid else None
    if spread is None:
        assert found["std_error"] is None or (slope.rss < NOISE and found["std_error"] == 0)  # A perfect fit.
    elif covariance.may_be_repaired:  # Repair only adds variance.
        assert (found["std_error"] or 0) ** 2 >= spread.variance * (1 - 1e-6) - NOISE
        model.case.was_judged = True
    elif spread.variance < NOISE:
        assert (found["std_error"] or 0) ** 2 < NOISE
    else:
        error = spread.variance**0.5
        assert found["std_error"] == pytest.approx(error, rel=1e-6)
        if "df" in found:
            assert found["df"] == pytest.approx(spread.df, rel=1e-6)
        if "p_value" in found:
            by_student = 2 * stats.t.sf(abs(slope.estimates[0]) / error, spread.df)
            expected = pytest.approx(by_student, abs=1e-6) if spread.p_value is None else spread.p_value
            assert found["p_value"] == expected
        model.case.was_judged = True


def iid(model):
    return Covariance("iid", "iid", lambda slope, rows: Spread(slope.iid().item(), slope.df_resid))


def _heteroskedastic(kind, needs_least_squares):
    def spread(slope, rows):
        depends_on_one_row = (abs(slope.influence[:, slope.leverage > 1 - 1e-8]) > 1e-9).any()
        return None if depends_on_one_row else Spread(slope.named(kind).item(), slope.df_resid)

    return Covariance(kind, "HC", spread, needs_rows=True, needs_least_squares=needs_least_squares)


def heteroskedastic(model):
    return _heteroskedastic(model.rng.choice(["HC0", "HC1"]), needs_least_squares=False)


def by_leverage(model):
    return _heteroskedastic(model.rng.choice(["HC2", "HC3"]), needs_least_squares=True)


def _clustered_spread(model, keys, slope, rows, each=False):
    codes = [key[rows].argmax(axis=1) for key in keys]
    fewest = min(len(set(code)) for code in codes)
    if fewest < 2:
        return None
    effects = [term.effect[rows] for term in model.absorb]
    nested = [e for e in effects if any(((e.T @ key[rows] > 0).sum(axis=1) <= 1).all() for key in keys)]
    uncounted = rank(np.hstack(nested)) - 1 if nested else 0
    return Spread(slope.clustered(*codes, each=each, uncounted=uncounted).item(), fewest - 1)


def _one_key(model):
    role = model.rng.choice(["effect", "effect", "time"])
    return model.case.names[role], model.levels(role)


def clustered(model):
    name, key = _one_key(model)
    return Covariance(
        fwl.Cluster(name), "cluster", lambda slope, rows: _clustered_spread(model, [key], slope, rows), (key,)
    )


def multiway(model):
    roles = ["effect2", "time", *model.case.some("effect", share=0.3)]
    keys, correction = tuple(map(model.levels, roles)), model.rng.choice(["min", "each"])
    repair = model.rng.random() < 0.3
    if repair:
        model.warnings.append("repaired")
    return Covariance(
        fwl.Cluster(*model.case.named(roles), correction=correction, repair=repair),
        "cluster",
        lambda slope, rows: _clustered_spread(model, keys, slope, rows, each=correction == "each"),
        keys,
        may_be_repaired=repair,
    )


def bias_reduced(model):
    name, key = _one_key(model)

    def spread(slope, rows):
        regression = slope.by_clusters(key[rows].argmax(axis=1))
        if len(regression.members) < 2:
            return None
        variance = regression.cr2().item()
        return Spread(variance, regression.satterthwaite([1.0]) if variance >= NOISE else np.nan)

    return Covariance(fwl.Cluster(name, kind="CR2"), "CR2", spread, (key,), needs_least_squares=True)


def jackknife(model):
    name, key = _one_key(model)

    def spread(slope, rows):
        regression = slope.by_clusters(key[rows].argmax(axis=1))
        n_clusters = len(regression.members)
        variance = regression.cr3().item() if n_clusters > 1 else np.nan
        return None if np.isnan(variance) else Spread(variance, n_clusters - 1)

    return Covariance(fwl.Cluster(name, kind="CR3"), "CR3", spread, (key,), needs_least_squares=True)


def bootstrap(model):
    name, key = _one_key(model)
    distribution, values = model.rng.choice(
        [("webb", few_clusters.WEBB), ("rademacher", few_clusters.RADEMACHER)]
    )
    n_draws = 1_999

    def spread(slope, rows):
        found = _clustered_spread(model, [key], slope, rows)
        if found is None or found.variance < NOISE:
            return found
        regression, n_clusters = slope.by_clusters(key[rows].argmax(axis=1)), found.df + 1
        if len(values) ** n_clusters <= n_draws:
            draws, tolerance = few_clusters.every_draw(values, n_clusters), 1e-9
        else:  # Other draws agree to within five standard deviations.
            draws, tolerance = np.random.default_rng(0).choice(values, (n_draws, n_clusters)), 0.08
        p_value = regression.bootstrap([1.0], 0.0, draws)
        return Spread(found.variance, found.df, pytest.approx(p_value, abs=tolerance))

    argument = fwl.WildBootstrap(name, n_draws, distribution=distribution)
    return Covariance(argument, "[Bb]ootstrap", spread, (key,), needs_least_squares=True)


def _autocorrelated(model, units):
    """The arguments `time`, `lags` and `every`; each row's period; and the spread."""
    series = model.case.columns["time"]
    if model.rng.random() < 0.5 or "time" in model.case.extreme_roles:
        every, periods = None, model.time()
        if series.dtype.is_numeric():  # Distinct times are exact, even where their values are extreme.
            periods = np.where(np.isnan(periods), np.nan, series.rank("dense").to_numpy())
    else:
        every, periods = model.periods()
        every = every or 1

    def spread(slope, rows):
        distinct, positions = np.unique(periods[rows], return_inverse=True)
        if len(distinct) < 2:
            return None
        matrix = slope.serial(
            periods[rows] if every else positions, 2, None if units is None else units[rows]
        )
        return Spread(matrix.item(), len(distinct) - 1)

    return {"time": model.case.names["time"], "lags": 2, "every": every}, periods, spread


def driscoll_kraay(model):
    arguments, periods, spread = _autocorrelated(model, None)
    return Covariance(fwl.DriscollKraay(**arguments), "Driscoll", spread, (periods,))


def newey_west(model):
    key = model.levels("effect")
    units = key.argmax(axis=1)
    arguments, periods, spread = _autocorrelated(model, units)
    if model.has_frequencies:
        model.faults.append(Fault(fwl.ArgumentError, "(?=.*Newey)(?=.*Frequency)"))

    def check_sample(rows):
        if len(set(zip(units[rows], periods[rows], strict=True))) < rows.sum():
            model.faults.append(Fault(fwl.DataError, "Newey-West"))

    argument = fwl.NeweyWest(**arguments, unit=model.case.names["effect"])
    return Covariance(argument, "Newey", spread, (periods, key), check_sample, needs_rows=True)


COVARIANCES = [
    iid,
    heteroskedastic,
    by_leverage,
    clustered,
    multiway,
    bias_reduced,
    jackknife,
    bootstrap,
    driscoll_kraay,
    newey_west,
]
