"""Fits of every kind, and all that can be asked of one, to compare a loaded fit with."""

import io
import warnings
from datetime import date, datetime, timedelta

import numpy as np
import polars as pl
import polars.selectors as cs

import polars_fwl as fwl

c = pl.col


def panel(n_firms=12, n_years=8, seed=0):
    rng = np.random.default_rng(seed)
    firm, t = np.divmod(np.arange(n_firms * n_years), n_years)
    x, z, z2, noise, shock = rng.normal(size=(5, len(t)))
    d = z + z2 + shock
    frame = pl.DataFrame(
        {
            "firm": firm,
            "year": 2000 + t,
            "x": x,
            "z": z,
            "z2": z2,
            "d": d,
            "d2": z - z2**2 + noise,
            "y": 1 + x + d + firm / 5 + t / 3 + noise + shock,
            "size": np.exp(rng.normal(size=len(t))),
            "count": rng.integers(1, 4, len(t)),
            "region": np.array(["east", "north", "west"])[firm % 3],
            "kind": rng.choice(["a", "b", "c"], len(t)),
        }
    )
    return frame.with_columns(
        half=c("firm") // (n_firms // 2),
        gappy=pl.when(c("x") < 1).then(c("y") - c("z")),
        date=pl.lit(date(2024, 1, 1)) + pl.duration(days=(c("year") - 2000) * 45 + c("firm")),
        instant=pl.lit(datetime(2024, 1, 1)).dt.replace_time_zone("Europe/Oslo").dt.cast_time_unit("ns")
        + pl.duration(hours=pl.int_range(pl.len()) * 7, time_unit="ns"),
        start=pl.when(c("firm") % 4 > 0).then(2002 + c("firm") % 4),
        market=c("firm") // 4 * 2 + c("year") % 2,
        huge=2**62 + c("firm") // (n_firms // 2) * 2**58 + c("count") * 3 + c("year"),
        level=c("kind").cast(pl.Enum(["c", "b", "a", "unused"])),
    )


def _cells(frame):
    by = ["firm", "year", "region", "half"]
    return fwl.Compressed(frame.fwl.compress(["y", "x", "d", "z"], by=by, weights="size"))


_IV = {"endogenous": "d", "instruments": ["z", "z2"]}

FITS = {
    "plain": lambda f: f.fwl.ols("y", ["x", "z"]),
    "groups": lambda f: f.fwl.ols(
        ["y", "gappy", "d"], ["x", "level"], group_by=["half", "region"], vcov="HC3"
    ),
    "effects": lambda f: f.fwl.ols(
        "y", "x", absorb=["firm", "market"], weights="size", cluster=["firm", "year"]
    ),
    "slopes": lambda f: f.fwl.ols(
        "y",
        ["x", fwl.trend("date", 2, per="kind")],
        absorb=[fwl.trend("year", 2, per="firm"), fwl.season("instant", "day_of_week")],
        group_by="half",
        vcov=fwl.DriscollKraay("year", 1),
    ),
    "times": lambda f: f.fwl.ols(
        "y",
        [
            fwl.trend("year", 3),
            fwl.fourier("instant", timedelta(days=1), 2),
            fwl.season("date", "quarter_of_year"),
        ],
        vcov=fwl.NeweyWest("year", 2, unit="firm", every=1),
    ),
    "events": lambda f: f.fwl.ols(
        "y",
        fwl.event_time("year", "start", window=(-2, 2)),
        absorb=["firm", "year"],
        vcov=fwl.Cluster("firm", kind="CR2"),
    ),
    "formula": lambda f: f.fwl.ols(
        'log(size) ~ C(kind, ref="b") * x + lag(z, 1, time=year, per=firm) + I(region == "east"):d | firm',
        vcov=fwl.WildBootstrap("firm", draws=199, seed=3),
    ),
    "expressions": lambda f: f.fwl.ols(
        "y",
        [c("size").log(), c("x").alias("price"), "huge"],
        group_by=(c("firm") > 5).alias("late"),
        cluster="firm",
    ),
    "instruments": lambda f: f.fwl.iv(
        ["y", "gappy"],
        "x",
        endogenous=["d", "d2"],
        instruments=["z", "z2", "kind"],
        absorb="firm",
        vcov="HC1",
    ),
    "first stage": lambda f: f.fwl.iv(
        "gappy", "x", endogenous=fwl.interact("region", "d"), instruments=fwl.interact("region", "z")
    ).first_stage(),
    "compressed": lambda f: fwl.ols(
        _cells(f), "y", ["x", "region"], absorb="year", vcov=fwl.Cluster("firm", kind="CR3")
    ),
}
MORE_FITS = {
    "mean": lambda f: f.fwl.ols("y"),
    "only effects": lambda f: f.fwl.ols(["y", "d"], absorb=["firm", "year", "kind"]),
    "no intercept": lambda f: f.fwl.ols("y", ["x", "kind"], intercept=False, vcov="HC0", conf_level=0.8),
    "frequency": lambda f: f.fwl.ols("y", "x", absorb="firm", weights="count", weights_type="frequency"),
    "collinear": lambda f: f.fwl.ols("y", ["x", "half", "region", fwl.factor("firm")], vcov="HC2"),
    "absorbed regressor": lambda f: f.fwl.ols("y", ["x", "half"], absorb=["firm", "year"], vcov="HC2"),
    "tiny groups": lambda f: f.fwl.ols("gappy", ["x", "kind"], group_by=["firm", "count"], cluster="year"),
    "components by group": lambda f: f.fwl.ols("y", "x", absorb=["firm", "market", "kind"], group_by="half"),
    "singletons": lambda f: f.fwl.ols("y", "x", absorb=fwl.interact("firm", "kind")),
    "absorbed waves": lambda f: f.fwl.ols(
        "y", "x", absorb=[fwl.fourier("date", "1y", 1, per="region"), "year"]
    ),
    "one absorbed trend": lambda f: f.fwl.ols("y", "x", absorb=fwl.trend("instant", 2, per="firm")),
    "shifted trends": lambda f: f.fwl.ols(
        "y", fwl.trend("year", 2, per="region"), group_by="half", vcov="HC1"
    ),
    "narrow": lambda f: f.fwl.ols(
        "y", "x", absorb=fwl.trend((c("year") * 1000).cast(pl.Float32).alias("t"), 2)
    ),
    "wide outcome": lambda f: f.fwl.ols("huge", "x", group_by="half"),
    "selectors": lambda f: f.fwl.ols(
        cs.starts_with("y") - cs.integer(),
        [cs.starts_with("z"), fwl.factor(c("count", "kind"))],
        absorb=cs.matches("^reg"),
        cluster=fwl.Cluster(c("firm", "year"), correction="each", repair=False),
    ),
    "products": lambda f: f.fwl.ols(
        "y",
        [
            fwl.interact(c("x").sin(), c("z").cos(), c("d").abs(), "kind"),
            fwl.factor("date", ref=date(2024, 1, 1)),
        ],
    ),
    "whole columns": lambda f: f.fwl.ols(
        c("y").rank().alias("rank"), [c("x") - c("x").mean(), c("z").fwl.demean()], weights=c("size").sqrt()
    ),
    "cohorts": lambda f: f.fwl.ols("y ~ C(start):event_time(year, start) | firm + year", cluster="firm"),
    "formula slopes": lambda f: f.fwl.ols("y + I(d^2) ~ x + I(x > 0) | firm[year] + region^kind"),
    "CR2 by group": lambda f: f.fwl.ols(
        ["y", "d"], ["x", "z"], group_by="half", vcov=fwl.Cluster(fwl.interact("firm", "region"), kind="CR2")
    ),
    "bootstrap by group": lambda f: f.fwl.ols(
        ["y", "d"],
        "x",
        absorb="year",
        group_by="half",
        vcov=fwl.WildBootstrap("firm", 99, distribution="webb"),
    ),
    "iv formula": lambda f: f.fwl.iv("y ~ x | firm + year | I(2 * d) ~ z + exp(z2)", cluster="firm"),
    "iv by group": lambda f: f.fwl.iv("y", "kind", **_IV, group_by="region", weights="size"),
    "iv with a trend": lambda f: f.fwl.iv("y", "x", endogenous="d", instruments=fwl.trend("date", 2)),
    "iv with a factor": lambda f: f.fwl.iv("y", endogenous="kind", instruments=["z", "z2", "x"]),
    "iv compressed": lambda f: fwl.iv(_cells(f), "y", "x", endogenous="d", instruments="z", group_by="half"),
    "streamed": lambda f: f.lazy().fwl.ols(["y", "gappy"], "kind", absorb="firm", cluster="region").collect(),
}


def fitted(make, frame):
    with warnings.catch_warnings(action="ignore", category=fwl.FwlWarning):
        return make(frame)


def saved(fit):
    fit.save(file := io.BytesIO())
    return file.getvalue()


def loaded(data):
    return fwl.load(io.BytesIO(data))


def answers(fit, frame):
    """Everything that a fit says, by the name of the call. A refusal is an answer too."""
    names = [f"`{name}`" for name in fit.tidy()["term"].unique(maintain_order=True) if "`" not in name][-2:]

    def added(**options):
        return fit.augment(frame, **options).drop(cs.by_name(frame.columns))

    calls = {
        "tidy": fit.tidy,
        "glance": fit.glance,
        "vcov": fit.vcov,
        "vif": fit.vif,
        "effects": fit.effects,
        "wald": lambda: fit.wald(*names),
        "contrast": lambda: fit.contrast(" + ".join(names), " / ".join(names)),
        "iv_tests": fit.iv_tests,
        "augment": added,
        "diagnostics": lambda: added(diagnostics=True),
        "interval": lambda: added(interval="prediction"),
        "effect parts": lambda: added(effects=True),
        "in_sample": lambda: frame.select(fit.in_sample()),
        "printed": lambda: pl.DataFrame({"text": [repr(fit), str(fwl.table(fit))]}),
    }
    found = {}
    for name, call in calls.items():
        try:
            found[name] = call()
        except fwl.FwlError as error:
            found[name] = type(error).__name__
    if not isinstance(found["iv_tests"], str):
        stage = answers(fit.first_stage(fit.outcomes[-1]), frame)
        found |= {f"first stage {name}": answer for name, answer in stage.items()}
    return found


def with_expressions(frame, fit):
    """The frame with a column for each expression that the fit saves by its name."""
    inputs = fit._plan.inputs
    saved_as = loaded(saved(fit))._plan.model.saved_expressions
    slots = {binding.input.label: binding.input.slot for _, found in inputs.resolved for binding in found}
    return frame.with_columns(inputs.expr(slots[was.label]).alias(name) for name, was in saved_as.items())


def differences(found, expected):
    """The calls whose answers differ in any bit."""

    def same(a, b):
        if isinstance(a, str) or isinstance(b, str):
            return type(a) is type(b) and a == b
        return a.schema == b.schema and a.equals(b)

    return [name for name in expected if name not in found or not same(found[name], expected[name])]
