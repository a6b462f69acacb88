"""P-values and intervals, from the reference distribution that goes with the covariance.

CR2             t with Satterthwaite's degrees of freedom, and Hotelling's T² for joint tests
wild bootstrap  the statistic's draws under the null
any other       t and F, with the covariance's degrees of freedom
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from polars_fwl.inference import satterthwaite
from polars_fwl.inference.bootstrap_tests import bootstrap_f_tests, bootstrap_t_tests
from polars_fwl.inference.covariance import Covariance
from polars_fwl.inference.distributions import f_p_values, t_p_values, t_quantiles
from polars_fwl.inference.f_tests import Wald
from polars_fwl.kernels.jit import Flags, Floats
from polars_fwl.runtime.threads import serial_blas


class TTests(NamedTuple):
    """Columns of `tidy`, each (groups, outcomes, tests)."""

    statistic: Floats
    p_value: Floats
    conf_low: Floats
    conf_high: Floats
    df: Floats


class FTests(NamedTuple):
    """Each is (groups, outcomes)."""

    statistic: Floats
    df_resid: Floats
    p_value: Floats


def t_tests(
    covariance: Covariance, directions: Floats, estimates: Floats, errors: Floats, conf_level: float
) -> TTests:
    """Of estimates that are the loadings times `directions`, (groups, outcomes or 1, tests, p)."""
    statistics = estimates / np.where(errors > 0, errors, np.nan)
    df = covariance.df[:, None, None]
    if covariance.reduced_bias:
        assert covariance.n_clusters is not None
        n_groups, n_outcomes, n_tests, p = directions.shape
        flat = directions.reshape(n_groups, n_outcomes * n_tests, p)
        wanted = np.asarray(np.isfinite(errors).any(axis=(1, 2)))
        df = satterthwaite.t_test_df(covariance.reduced_bias, covariance.n_clusters, flat, wanted)
        df = df.reshape(directions.shape[:3])
    margins = errors * t_quantiles(conf_level, df)
    shown_df = np.where(np.isnan(errors), np.nan, df)
    tests = TTests(statistics, t_p_values(statistics, df), estimates - margins, estimates + margins, shown_df)
    if covariance.wild_draws:
        assert covariance.n_clusters is not None
        is_tested = np.isfinite(statistics)
        directions = np.broadcast_to(directions, (*estimates.shape, directions.shape[3]))
        drawn = bootstrap_t_tests(
            covariance.wild_draws, covariance.n_clusters, directions, estimates, is_tested, conf_level
        )
        for name, values in drawn._asdict().items():
            getattr(tests, name)[is_tested] = values[is_tested]
    return tests


def f_tests(covariance: Covariance, wald: Wald) -> FTests:
    if covariance.n_clusters is not None:
        # G scores add up to zero, and so test at most G - 1 restrictions. Adjusting them only hides that.
        is_testable = (wald.df < covariance.n_clusters)[:, None]
        wald = wald._replace(statistic=np.where(is_testable, wald.statistic, np.nan))
    statistics = wald.statistic
    df_resid = np.broadcast_to(covariance.df[:, None], statistics.shape)
    if covariance.reduced_bias:
        return _hotelling_tests(covariance, wald)
    if covariance.wild_draws:
        return FTests(statistics, df_resid, _bootstrap_p_values(covariance, wald))
    return FTests(statistics, df_resid, f_p_values(statistics, wald.df, covariance.df))


def _hotelling_tests(covariance: Covariance, wald: Wald) -> FTests:
    """If the covariance has m degrees of freedom, F (m - q + 1) / m follows F(q, m - q + 1)."""
    assert covariance.reduced_bias and covariance.n_clusters is not None
    df: Floats = np.full(wald.statistic.shape, np.nan)
    for wanted, directions, _ in _by_rank(wald):
        found = satterthwaite.joint_test_df(
            covariance.reduced_bias, covariance.n_clusters, directions, wanted
        )
        df[wanted] = found[wanted]
    df_resid = df - wald.df[:, None] + 1
    statistics = np.where(df_resid > 0, wald.statistic * df_resid / df, np.nan)
    p_values = f_p_values(statistics.reshape(-1, 1), wald.df.repeat(df.shape[1]), df_resid.ravel())
    return FTests(statistics, df_resid, p_values.reshape(df.shape))


def _bootstrap_p_values(covariance: Covariance, wald: Wald) -> Floats:
    assert covariance.wild_draws and covariance.n_clusters is not None
    p_values = np.full(wald.statistic.shape, np.nan)
    for wanted, directions, gaps in _by_rank(wald):
        found = bootstrap_f_tests(covariance.wild_draws, covariance.n_clusters, directions, gaps, wanted)
        p_values[wanted] = found[wanted]
    return p_values


def _by_rank(wald: Wald) -> Iterator[tuple[Flags, Floats, Floats]]:
    """For each number q of restrictions: the tests that have it, with just q directions and their gaps."""
    is_tested = np.isfinite(wald.statistic) & (wald.df > 0)[:, None]
    if not is_tested.any():
        return
    directions = np.nan_to_num(wald.directions, posinf=0.0, neginf=0.0)
    with serial_blas():
        mixing, _, directions = np.linalg.svd(directions, full_matrices=False)
    gaps = (mixing * wald.gaps[..., None]).sum(axis=2)
    directions = np.broadcast_to(directions, (*is_tested.shape, *directions.shape[2:]))
    for q in np.unique(wald.df[is_tested.any(axis=1)]).astype(np.int64).tolist():
        yield is_tested & (wald.df == q)[:, None], directions[:, :, :q], gaps[:, :, :q]
