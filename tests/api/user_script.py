"""What a user would write. It is type-checked, in strict mode, and run."""

from typing import assert_type

import polars as pl

import polars_fwl as fwl

frame = pl.DataFrame({"t": range(40)}).with_columns(
    firm=pl.col("t") % 4,
    period=pl.col("t") // 10,
    x=pl.col("t").sin(),
    y=(pl.col("t") ** 2).cos(),
    w=pl.col("t") + 1,
)

assert_type(fwl.demean("y", "firm", weights="w"), pl.Expr)
assert_type(fwl.detrend(pl.col("y"), "t", degree=2, group_by="firm"), pl.Expr)
assert_type(fwl.deseasonalize("y", "t", season=4), pl.Expr)
assert_type(fwl.residualize("y", "x", absorb=["firm", fwl.trend("t", per="firm")]), pl.Expr)
assert_type(fwl.project("y", "x"), pl.Expr)
assert_type(fwl.rolling_ols("y", "x", window=10), pl.Expr)

fit = fwl.ols(frame, "y", ["x", pl.col("w").log(), fwl.factor("period")], absorb="firm", cluster="firm")
assert_type(fit, fwl.Fit)
assert_type(fit.tidy(), pl.DataFrame)
assert_type(fit.wald("x = 0"), pl.DataFrame)
assert_type(fit.predict(), pl.Expr)
assert_type(fit.augment(frame), pl.DataFrame)
assert_type(fit.augment(frame.lazy()), pl.LazyFrame)

lazy = fwl.ols(frame.lazy(), "y ~ x | firm", vcov=fwl.NeweyWest("t", lags=2))
assert_type(lazy, fwl.LazyFit)
assert_type(lazy.glance(), pl.LazyFrame)
assert_type(lazy.collect(), fwl.Fit)

assert_type(fwl.vif(frame, ["x", "w"]), pl.DataFrame)
assert_type(fwl.vif(frame.lazy(), ["x", "w"]), pl.LazyFrame)
assert_type(fwl.residualize_frame(frame, ["y", "x"], absorb="firm"), pl.DataFrame)
assert_type(fwl.residualize_frame(frame.lazy(), "y", "x"), pl.LazyFrame)

means = fwl.fama_macbeth(frame, "y", "x", time="period")
assert_type(means, fwl.FamaMacBeth)
assert_type(fwl.fama_macbeth(frame.lazy(), "y", "x", time="period"), fwl.LazyFamaMacBeth)

assert_type(fwl.table([fit, lazy, means], keep="x"), fwl.Table)
assert_type(fwl.table({"a": fit, "b": lazy}, stars=[0.05]).to_latex(), str)

charts = [
    fwl.plot.coefficients([fit, lazy]),
    fwl.plot.vif(fit),
    fwl.plot.residuals(fit, frame),
    fwl.plot.added_variable(frame, "y", ["x", "w"], term="x", absorb="firm"),
]

# Both checkers report an ignore that is not needed, so these must be errors.
if not charts:
    fwl.ols(frame, "y", "x", vcov="HC9")  # type: ignore[call-overload]
    fwl.ols(frame, "y", "x", clusters="firm")  # type: ignore[call-overload]
