"""Headline workloads beside the quickest peers: python benchmarks/peers.py [WORKLOAD ...]."""

import argparse
import warnings
from functools import partial

import numpy as np
import polars as pl
from breadth import best_times, peer_time, print_table
from data import VARIANTS, X, as_parquet, labour_market, panel
from features import FEATURES, PEERS, Y, feols, fereg, polars_ds, polars_ols, residual_from_sums

import polars_fwl as fwl

EFFECTS = ["worker", "firm", "year"]


def feature(name, rows, variant="clean"):
    return lambda: VARIANTS[variant](rows)[0], FEATURES[name], PEERS[name]


def plain(rows, k, **options):
    x = [f"x{j}" for j in range(k)]
    errors = "{g}" if "cluster" in options else options.get("vcov", "iid").replace("HC1", "hetero")
    peers = {"fereg": fereg(vcov=errors, x=x)}
    if "cluster" not in options:
        peers["polars-ds"] = lambda d, g: polars_ds(d, options.get("vcov", "se").lower(), x=x)
    return lambda: panel(rows, regressors=k).rechunk(), lambda d, g: d.fwl.ols("y", x, **options), peers


def scanning(rows, k):
    make, call, peers = plain(rows, k)
    return lambda: pl.scan_parquet(as_parquet(make())), call, {"polars-ds": peers["polars-ds"]}


def absorbing(rows, moves, effects, change=lambda frame: frame, cluster=None):
    return (
        lambda: change(labour_market(rows, moves)).rechunk(),
        lambda d, g: d.fwl.ols("y", X[:2], absorb=effects, cluster=cluster),
        {"fereg": fereg(" | " + " + ".join(effects), cluster or "iid", X[:2])},
    )


def shuffled(frame):
    return frame.sample(fraction=1, shuffle=True, seed=0)


def with_text_keys(frame):
    return frame.with_columns(pl.format("id-{}", key).alias(key) for key in EFFECTS)


def cross_sections(dates=5_000, stocks=2_000):
    rng, rows = np.random.default_rng(0), dates * stocks
    numbers = {name: rng.normal(size=rows) for name in ("y", "size")}
    return pl.DataFrame({"date": np.arange(rows) // stocks, "industry": rng.integers(0, 50, rows), **numbers})


def neutralize_with_dummies(d, g):
    dummies = [(pl.col("industry") == level).cast(pl.Float64).alias(f"d{level}") for level in range(1, 50)]
    return d.lazy().select(
        polars_ols("compute_least_squares", "size", *dummies, mode="residuals").over("date")
    )


def series(ours, **peers):
    return lambda: panel(10_000_000).rechunk(), ours, peers


def residual_from_the_past():
    t = pl.col("t").cast(pl.Float64)
    mean_t, mean_y, mean_tt, mean_ty = (c.rolling_mean(30).shift() for c in (t, Y, t * t, t * Y))
    return Y - mean_y - (t - mean_t) * (mean_ty - mean_t * mean_y) / (mean_tt - mean_t**2)


def instrumented(rows):
    frame = labour_market(rows, moves=1)
    z0, z1 = np.random.default_rng(1).normal(size=(2, frame.height))
    return frame.with_columns(z0=z0, z1=z1, x0=frame["x0"] + z0 + z1 / 2)


def state_years(rows):
    return panel(rows).with_columns(state=pl.col("g") % 50, year=pl.col("t") % 20).rechunk()


IV = "y ~ x1 | worker + year | x0 ~ z0 + z1"
STATES = "y ~ x0 + x1 + x2 | state + year"

WORKLOADS = {
    "demean": feature("demean", 10_000_000),
    "demean, text key": feature("demean", 10_000_000, "string"),
    "detrend": feature("detrend", 10_000_000),
    "deseasonalize": feature("deseasonalize", 10_000_000),
    "detrend, scaled": series(
        FEATURES["scaled-detrend"],
        polars=lambda d, g: d.lazy().select((residual_from_sums() / Y.std()).over(g)),
    ),
    "detrend in agg": series(
        lambda d, g: d.lazy().group_by(g).agg(Y.fwl.detrend("t").std()),
        polars=lambda d, g: d.lazy().group_by(g).agg(residual_from_sums().std()),
    ),
    "detrend by the past": series(
        FEATURES["past-detrend"],
        polars=lambda d, g: d.lazy().select(residual_from_the_past().over(g, order_by="t")),
    ),
    "neutralize": (
        cross_sections,
        lambda d, g: d.select(Y.fwl.residualize("size", absorb="industry", group_by="date")),
        {"polars-ols": neutralize_with_dummies},
    ),
    "ols 10M x 10": plain(10_000_000, 10),
    "ols 500k x 100": plain(500_000, 100),
    "ols 1k x 5": plain(1_000, 5),
    "ols on Parquet": scanning(10_000_000, 10),
    "ols HC1": plain(10_000_000, 10, vcov="HC1"),
    "ols clustered": plain(10_000_000, 10, cluster="g"),
    "ols 50k groups": feature("by-group", 5_000_000),
    "ols in agg": (
        lambda: panel(5_000_000).rechunk(),
        FEATURES["agg-ols"],
        {"polars-ds": PEERS["by-group"]["polars-ds"]},
    ),
    "1 effect": absorbing(5_000_000, 1, EFFECTS[:1]),
    "2 effects": absorbing(5_000_000, 1, EFFECTS[::2]),
    "3 effects": absorbing(5_000_000, 1, EFFECTS),
    "3 effects, clustered": absorbing(5_000_000, 1, EFFECTS, cluster="worker"),
    "3 effects, shuffled": absorbing(5_000_000, 1, EFFECTS, shuffled),
    "3 effects, text keys": absorbing(5_000_000, 1, EFFECTS, with_text_keys),
    "3 effects, few movers": absorbing(2_000_000, 0.05, EFFECTS),
    "iv, 2 effects, clustered": (
        partial(instrumented, 5_000_000),
        lambda d, g: d.fwl.iv(IV, cluster="worker"),
        {"fereg": feols(IV, {"CRV1": "worker"})},
    ),
    "CR3, 2 effects": (
        partial(state_years, 2_000_000),
        lambda d, g: d.fwl.ols(STATES, vcov=fwl.Cluster("state", kind="CR3")),
        {"fereg": feols(STATES, {"CRV3": "state"})},
    ),
    "rolling": feature("rolling", 2_000_000),
}


def measure(names):
    for name in names:
        make, call, peers = WORKLOADS[name]
        frame = make()
        (seconds,) = best_times([partial(call, frame, ["g"])], runs=6)
        peer, peer_seconds = peer_time(peers, frame, ["g"], runs=6, strict=True)
        yield name, seconds * 1e3, peer, peer_seconds * 1e3, peer_seconds / seconds


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("workloads", nargs="*", metavar="WORKLOAD", help="; ".join(WORKLOADS))
    warnings.simplefilter("ignore")
    rows = measure(parser.parse_args().workloads or WORKLOADS)
    print_table(pl.DataFrame(rows, ["workload", "ms", "fastest peer", "its ms", "ratio"], orient="row"))
