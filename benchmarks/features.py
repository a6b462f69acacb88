"""One call for each public feature, and the same job done by the quickest peers.

A call takes a frame, eager or lazy, and the names of its group keys.
"""

import importlib
import io

import numpy as np
import polars as pl
import polars.selectors as cs
from data import X

import polars_fwl as fwl

Y = pl.col("y")
REGION, MONTH = pl.col("shop") % 40, fwl.season("date", "month_of_year")
INSTRUMENT = pl.col("x0") + pl.col("x1")
EVENT = fwl.event_time("t", pl.when(pl.col("shop") % 3 > 0).then(pl.col("shop") % 100), window=(-5, 5))


def done(result):
    """Make a result, whatever its kind, do all its work."""
    result = result.tidy() if hasattr(result, "tidy") else result
    return result.collect() if isinstance(result, pl.LazyFrame) else result


def fitted(fit):
    return fit.collect() if hasattr(fit, "collect") else fit


def unit(keys):
    return keys[0] if len(keys) == 1 else fwl.interact(*keys)


def copies(frame, count):
    return frame.with_columns(**{f"y{i}": Y + i * pl.col("x0") for i in range(count)})


def reloaded(fit):
    fitted(fit).save(file := io.BytesIO())
    return fwl.load(io.BytesIO(file.getvalue()))


def _with_factor(frame):
    return frame.with_columns(f=pl.format("level-{}", pl.col("shop") % 200))


FEATURES = {
    "demean": lambda d, g: d.select(Y.fwl.demean().over(g)),
    "detrend": lambda d, g: d.select(Y.fwl.detrend("t").over(g)),
    "detrend-cubic": lambda d, g: d.select(Y.fwl.detrend("t", 3).over(g)),
    "deseasonalize": lambda d, g: d.select(Y.fwl.deseasonalize("date", "month_of_year").over(g)),
    "seasonal-adjust": lambda d, g: d.select(
        Y.fwl.deseasonalize("date", "month_of_year", keep_trend=True).over(g)
    ),
    "demean-two": lambda d, g: d.select(Y.fwl.demean(unit(g), "shop")),
    "residualize": lambda d, g: d.select(Y.fwl.residualize(X).over(g)),
    "project": lambda d, g: d.select(Y.fwl.project(X, absorb=unit(g))),
    "frame-residualize": lambda d, g: d.fwl.residualize(["y", *X], absorb=unit(g)).select("y", *X),
    "ols": lambda d, g: d.fwl.ols("y", X),
    "weighted": lambda d, g: d.fwl.ols("y", X, weights="w"),
    "by-group": lambda d, g: d.fwl.ols("y", X, group_by=g),
    "by-group-HC1": lambda d, g: d.fwl.ols("y", X, group_by=g, vcov="HC1"),
    "cubic-by-group": lambda d, g: d.fwl.ols("y", fwl.trend(pl.col("t") + 1_700_000_000, 3), group_by=g),
    "HC1": lambda d, g: d.fwl.ols("y", X, vcov="HC1"),
    "HC3": lambda d, g: d.fwl.ols("y", X, absorb=unit(g), vcov="HC3"),
    "cluster": lambda d, g: d.fwl.ols("y", X, cluster=unit(g)),
    "cluster-two": lambda d, g: d.fwl.ols("y", X, cluster=[unit(g), "shop"]),
    "CR2": lambda d, g: d.fwl.ols("y", X, absorb=["shop", MONTH], vcov=fwl.Cluster(REGION, kind="CR2")),
    "CR3": lambda d, g: d.fwl.ols("y", X, absorb=["shop", MONTH], vcov=fwl.Cluster(REGION, kind="CR3")),
    "bootstrap": lambda d, g: d.fwl.ols("y", X, absorb=["shop", MONTH], vcov=fwl.WildBootstrap(REGION)),
    "newey-west": lambda d, g: d.fwl.ols("y", X, vcov=fwl.NeweyWest("t", 4, unit=g)),
    "driscoll-kraay": lambda d, g: d.fwl.ols("y", X, vcov=fwl.DriscollKraay("t", 4)),
    "absorb": lambda d, g: d.fwl.ols("y", X, absorb=unit(g)),
    "absorb-two": lambda d, g: d.fwl.ols("y", X, absorb=[unit(g), "shop"]),
    "iv": lambda d, g: d.fwl.iv("y", "x2", endogenous="x0", instruments=INSTRUMENT),
    "iv-absorb": lambda d, g: d.fwl.iv(
        "y", "x2", endogenous="x0", instruments=INSTRUMENT, absorb=[unit(g), "shop"], cluster=unit(g)
    ),
    "event-study": lambda d, g: d.fwl.ols("y", EVENT, absorb=[unit(g), "t"], cluster=unit(g)),
    "binned": lambda d, g: fwl.plot.binned(d, "y", X[0], X[1:], absorb=unit(g)),
    "vif": lambda d, g: d.fwl.vif(X, absorb=unit(g)),
    "effects": lambda d, g: d.fwl.ols("y", X, absorb=unit(g)).effects(),
    "augment": lambda d, g: fitted(d.fwl.ols("y", X, absorb=unit(g))).augment(d),
    "intervals": lambda d, g: fitted(d.fwl.ols("y", X, absorb=unit(g))).augment(d, interval="prediction"),
    "effect-parts": lambda d, g: fitted(d.fwl.ols("y", X, absorb=[unit(g), "shop"])).augment(d, effects=True),
    "save-and-load": lambda d, g: reloaded(d.fwl.ols("y", X, absorb=[unit(g), "shop"])),
    "contrast": lambda d, g: d.fwl.ols("y", X, group_by=g).contrast("x0 - x1", "x0 / x1"),
    "rolling": lambda d, g: d.select(Y.fwl.rolling_ols(*X, window=30, time="t", group_by=g)),
    "half-life": lambda d, g: d.select(
        Y.fwl.rolling_ols(*X, window=None, half_life=10, time="t", group_by=g)
    ),
    "past-detrend": lambda d, g: d.select(Y.fwl.detrend("t", fit_on=fwl.Past("t", window=30)).over(g)),
    "past-season": lambda d, g: d.select(Y.fwl.deseasonalize("t", 7, trend=1, fit_on=fwl.Past("t")).over(g)),
    "lag": lambda d, g: d.select(Y.fwl.lag(time="t").over(g)),
    "scaled-detrend": lambda d, g: d.select((Y.fwl.detrend("t") / Y.std()).over(g)),
    "agg-ols": lambda d, g: d.group_by(g).agg(Y.fwl.ols(X)),
    "compress": lambda d, g: d.fwl.compress(["y", *X], by=g),
    "compress-and-fit": lambda d, g: fwl.ols(
        fwl.Compressed(d.fwl.compress(["y", *X], by=g)), "y", X, absorb=unit(g)
    ),
    "fama-macbeth": lambda d, g: d.fwl.fama_macbeth("y", X, time="shop", lags=2),
}

# Wide jobs have no variants. Each has a way to prepare the frame, off the clock, and a call.
WIDE = {
    "factor-200": (_with_factor, lambda d, g: d.fwl.ols("y", [*X, "f"])),
    "factor-200-HC1": (_with_factor, lambda d, g: d.fwl.ols("y", [*X, "f"], vcov="HC1")),
    "outcomes-20": (lambda d: copies(d, 20), lambda d, g: d.fwl.ols(cs.matches(r"^y\d"), X)),
    "selector-50": (lambda d: copies(d, 50), lambda d, g: d.select(cs.matches(r"^y\d").fwl.demean().over(g))),
}


def polars_ds(d, std_err="se", over=None, x=X):
    report = importlib.import_module("polars_ds").lin_reg_report(
        *x, target="y", add_bias=True, std_err=std_err
    )
    return d.lazy().group_by(over).agg(report) if over else d.lazy().select(report)


def polars_ols(function, *x, **options):
    return getattr(importlib.import_module("polars_ols"), function)("y", *x, add_intercept=True, **options)


def _rolling(d, g):
    window = importlib.import_module("polars_ols").RollingKwargs(window_size=30, min_periods=30)
    fit = polars_ols("compute_rolling_least_squares", *X, mode="coefficients", rolling_kwargs=window)
    return d.lazy().select(fit.over(g, order_by="t"))


def residual_from_sums():
    t, y = pl.col("t") - pl.col("t").mean(), Y - Y.mean()
    return y - t * (t * y).sum() / (t * t).sum()


def _errors_from_sums(d, g):
    """Standard errors only, by inverting each group's raw cross-products of `[1, x, y]`."""
    columns, (left, right) = [None, *map(pl.col, X), Y], np.triu_indices(len(X) + 2)
    products = [pl.len(), *(column.sum() for column in columns[1:])]
    products += [(columns[i] * columns[j]).sum() for i, j in zip(left, right, strict=True) if i]
    sums = (
        d.lazy().group_by(g).agg(**{f"s{n}": product for n, product in enumerate(products)}).drop(g).collect()
    )
    gram = np.empty((sums.height, len(columns), len(columns)))
    gram[:, left, right] = gram[:, right, left] = sums.to_numpy()
    bread, cross = np.linalg.inv(gram[:, :-1, :-1]), gram[:, -1, :-1]
    rss = gram[:, -1, -1] - np.einsum("ga,gab,gb->g", cross, bread, cross)
    return np.sqrt(np.einsum("gaa->ga", bread) * (rss / (gram[:, 0, 0] - len(X) - 1))[:, None])


def feols(formula, vcov):
    """In the formula and in a cluster key, `{g}` stands for the group keys."""

    def call(d, g):
        key = "^".join(g)
        errors = vcov if isinstance(vcov, str) else {kind: by.format(g=key) for kind, by in vcov.items()}
        return importlib.import_module("fereg").feols(formula.format(g=key), data=d, vcov=errors).se()

    call.wants_pandas = True
    return call


def fereg(effects="", vcov="iid", x=X):
    return feols(f"y ~ {' + '.join(x)}{effects}", vcov if vcov in ("iid", "hetero") else {"CRV1": vcov})


PEERS = {
    "demean": {"polars": lambda d, g: d.lazy().select(Y - Y.mean().over(g))},
    "detrend": {"polars": lambda d, g: d.lazy().select(residual_from_sums().over(g))},
    "deseasonalize": {
        "polars": lambda d, g: d.lazy().select(Y - Y.mean().over(*g, pl.col("date").dt.month()))
    },
    "residualize": {
        "polars-ols": lambda d, g: d.lazy().select(
            polars_ols("compute_least_squares", *X, mode="residuals").over(g)
        )
    },
    "ols": {"polars-ds": lambda d, g: polars_ds(d), "fereg": fereg()},
    "by-group": {"polars-ds": lambda d, g: polars_ds(d, over=g), "polars and numpy": _errors_from_sums},
    "HC1": {"polars-ds": lambda d, g: polars_ds(d, "hc1")},
    "cluster": {"fereg": fereg(vcov="{g}")},
    "cluster-two": {"fereg": fereg(vcov="{g} + shop")},
    "absorb": {"fereg": fereg(" | {g}")},
    "absorb-two": {"fereg": fereg(" | {g} + shop")},
    "rolling": {"polars-ols": _rolling},
    "selector-50": {
        "polars": lambda d, g: d.lazy().select(cs.matches(r"^y\d") - cs.matches(r"^y\d").mean().over(g))
    },
}
