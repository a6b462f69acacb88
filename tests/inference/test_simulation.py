"""Over many seeded samples, fitted as groups, estimates of error do what they promise."""

import numpy as np
import polars as pl
import pytest

import polars_fwl as fwl

SAMPLES, FIRMS, YEARS, SLOPE = 2_000, 40, 5, 2.0


def simulate(noise):
    rng, shape = np.random.default_rng(7), (SAMPLES, FIRMS, YEARS)
    sample, firm, year = np.indices(shape)

    def per_firm():
        return rng.normal(size=(SAMPLES, FIRMS, 1))

    x = rng.uniform(-2, 2, shape) + per_firm()
    errors = rng.normal(size=shape)
    if noise == "heteroskedastic":
        errors *= abs(x)
    elif noise == "clustered":
        errors += 2 * per_firm()
    columns = {"sample": sample, "firm": firm, "year": year, "x": x, "y": SLOPE * x + errors}
    return pl.DataFrame({name: values.ravel() for name, values in columns.items()})


def coverage(frame, **options):
    slopes = frame.fwl.ols("y", "x", group_by="sample", **options).tidy().filter(term="x")
    return ((slopes["conf_low"] < SLOPE) & (slopes["conf_high"] > SLOPE)).mean()


@pytest.mark.parametrize(
    "absorb",
    [[], ["firm", "year"], [fwl.trend("year", per="firm"), "year"]],
    ids=["plain", "effects", "trends"],
)
def test_the_variance_is_unbiased_and_iid_intervals_cover(absorb):
    frame = simulate("iid")
    variances = frame.fwl.ols("y", "x", absorb=absorb, group_by="sample").glance()["sigma"] ** 2
    assert variances.mean() == pytest.approx(1, abs=3 * variances.std() / SAMPLES**0.5)
    assert coverage(frame, absorb=absorb) == pytest.approx(0.95, abs=0.015)


@pytest.mark.parametrize(
    ("noise", "options"),
    [
        ("heteroskedastic", {"vcov": "HC1"}),
        ("heteroskedastic", {"vcov": "HC3"}),
        ("clustered", {"cluster": "firm"}),
    ],
    ids=["HC1", "HC3", "cluster"],
)
def test_the_matching_covariance_covers_where_iid_does_not(noise, options):
    frame = simulate(noise)
    assert coverage(frame, **options) == pytest.approx(0.95, abs=0.02)
    assert coverage(frame) < 0.87


def uneven_states(samples):
    """12 states of 12 to 300 people in 6 years. In each sample, 4 of them adopt a law that does nothing."""
    rng, years = np.random.default_rng(16), 6
    per_year = np.geomspace(2, 50, 12).round().astype(int)
    state = np.repeat(np.arange(12), per_year * years)
    year = np.arange(len(state)) % years
    adopts = rng.permuted(np.tile(np.arange(12) < 4, (samples, 1)), axis=1)
    law = adopts[:, state] & (year >= years // 2)
    shocks = rng.normal(size=(samples, 12, years)).cumsum(axis=2)
    y = 0.2 * shocks[:, state, year] + rng.normal(size=law.shape)
    columns = {"sample": np.arange(samples)[:, None], "state": state, "year": year, "law": 1.0 * law, "y": y}
    return pl.DataFrame({name: np.broadcast_to(values, y.shape).ravel() for name, values in columns.items()})


def rejection_rate(frame, vcov):
    fit = frame.fwl.ols("y", "law", absorb=["state", "year"], group_by="sample", vcov=vcov)
    return (fit.tidy()["p_value"] <= 0.05).mean()


def test_with_few_uneven_clusters_only_the_usual_errors_reject_too_often():
    frame = uneven_states(SAMPLES)
    assert rejection_rate(frame, fwl.Cluster("state")) > 0.12
    for vcov in (
        fwl.Cluster("state", kind="CR2"),
        fwl.Cluster("state", kind="CR3"),
        fwl.WildBootstrap("state", 999),
    ):
        assert 0.02 < rejection_rate(frame, vcov) < 0.075
