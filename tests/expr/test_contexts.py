"""An expression gives each group's own values wherever Polars accepts it, in a few calls to Python."""

import numpy as np
import polars as pl
import polars.selectors as cs
import pytest
from polars.testing import assert_frame_equal

import polars_fwl as fwl
from polars_fwl.expr import call

g, h, t, x, y = map(pl.col, "ghtxy")
RNG = np.random.default_rng(0)
ROWS = pl.DataFrame(
    {
        "g": RNG.integers(0, 6, 240),
        "h": RNG.choice(["a", "b"], 240),
        "t": range(240),
        "x": RNG.normal(size=240),
        "y": RNG.normal(size=240),
    }
)


def by_numpy(compute):
    """An expression of an outcome and a regressor, which Polars calls once for each group."""

    def run(series):
        values, regressor = (column.to_numpy().astype(float) for column in series)
        return pl.Series(compute(values, regressor), dtype=pl.Float64).fill_nan(None)

    return lambda *inputs: pl.map_batches(list(inputs), run, pl.Float64)


def residuals(values, *regressors):
    design = np.column_stack([np.ones(len(values)), *regressors])
    return values - design @ np.linalg.lstsq(design, values)[0]


def last_residuals(values, regressor):
    windows = [slice(end - 4, end) for end in range(1, len(values) + 1)]
    return [residuals(values[w], regressor[w])[-1] if w.start >= 0 else np.nan for w in windows]


EXPRESSIONS = {
    "detrend": (fwl.detrend, by_numpy(residuals)),
    "by position": (
        lambda y, x: fwl.residualize(y, x).fwl.detrend(),
        by_numpy(lambda y, x: residuals(residuals(y, x), np.arange(len(y)))),
    ),
    "project": (fwl.project, by_numpy(lambda y, x: y - residuals(y, x))),
    "rolling_ols": (
        lambda y, x: fwl.rolling_ols(y, x, window=4).struct["residual"].alias("y"),
        by_numpy(last_residuals),
    ),
}
CONTEXTS = {
    "select": lambda f, e: f.select(e(y, x)),
    "scaled over": lambda f, e: f.select((e(y, x) / y.std()).over("g")),
    "ordered over": lambda f, e: f.select(e(y, x).over("g", order_by=y.sin(), descending=True)),
    "nested over": lambda f, e: f.select(((e(y, x) * 2).over("h") - y.mean()).over("g")),
    "keys under over": lambda f, e: f.select((1 - e(y, x).over("h")).over("g")),
    "keys in agg": lambda f, e: f.group_by("g").agg(e(y, x).over("h").std()).sort("g"),
    "when": lambda f, e: f.select(pl.when(x > 0).then(e(y, x)).over("g")),
    "filter": lambda f, e: f.filter(e(y, x).abs().over("g") > 0.5),
    "later filter": lambda f, e: f.with_columns(r=e(y, x) * 2).filter(x > 0).head(9),
    "agg": lambda f, e: f.group_by("g").agg(e(y, x).std()).sort("g"),
    "agg of lists": lambda f, e: f.group_by("g", "h").agg(e(y, x)).sort("g", "h"),
    "empty groups": lambda f, e: f.group_by("g").agg(e(y.filter(g % 2 == 1), x.filter(g % 2 == 1))).sort("g"),
    "sorted inputs": lambda f, e: f.group_by("g").agg(e(y.sort_by("x"), x.sort())).sort("g"),
    "dynamic": lambda f, e: f.group_by_dynamic("t", every="30i", period="70i").agg(e(y, x).max()),
    "rolling": lambda f, e: f.head(50).rolling("t", period="9i").agg(e(y, x).last()),
    "list.eval": lambda f, e: (
        f.group_by("g").agg("y").sort("g").select(y.list.eval(e(pl.element(), pl.element() ** 2)))
    ),
    "struct": lambda f, e: f.select(pl.struct("x", "y").struct.with_fields(e(pl.field("y"), pl.field("x")))),
    "no rows": lambda f, e: f.clear().group_by("g").agg(e(y, x)),
}


@pytest.mark.parametrize("engine", ["streaming", "in-memory"])
@pytest.mark.parametrize("context", CONTEXTS.values(), ids=CONTEXTS)
@pytest.mark.parametrize(("ours", "truth"), EXPRESSIONS.values(), ids=EXPRESSIONS)
def test_each_group_gets_its_own_values(ours, truth, context, engine):
    assert_frame_equal(context(ROWS.lazy(), ours).collect(engine=engine), context(ROWS, truth))


@pytest.mark.parametrize(
    "name",
    [
        "scaled over",
        "ordered over",
        "nested over",
        "keys under over",
        "keys in agg",
        "agg",
        "dynamic",
        "list.eval",
    ],
)
@pytest.mark.parametrize("expression", ["detrend", "rolling_ols"])
def test_python_is_not_called_for_each_group(monkeypatch, name, expression):
    calls, frame = [], call.Call._frame
    monkeypatch.setattr(call.Call, "_frame", lambda *given: calls.append(1) or frame(*given))
    many = pl.concat([ROWS] * 100).with_columns(g=pl.int_range(pl.len()) % 4_000, t=pl.int_range(pl.len()))
    CONTEXTS[name](many, EXPRESSIONS[expression][0])
    assert 0 < len(calls) < 400


@pytest.mark.parametrize("rows", [1, 50])
@pytest.mark.parametrize("name", ["agg of lists", "empty groups", "keys in agg", "rolling"])
def test_a_batch_may_be_cut_into_pieces(monkeypatch, name, rows):
    monkeypatch.setattr(call, "_ROWS_IN_A_PIECE", rows)
    assert_frame_equal(*(CONTEXTS[name](ROWS, expr) for expr in EXPRESSIONS["detrend"]))


@pytest.mark.parametrize("scalar", [pl.lit(2.0), x.abs().mean()])
def test_a_scalar_input_is_stretched_in_each_group(scalar):
    ours = ROWS.group_by("g").agg(y.filter(g > 1).fwl.demean(weights=scalar)).sort("g")
    assert_frame_equal(ours, ROWS.group_by("g").agg((y - y.mean()).filter(g > 1)).sort("g"))


def test_inputs_must_have_one_length_in_each_group():
    with pytest.raises(fwl.DataError, match="differ in length"):
        ROWS.group_by("g").agg(y.head(5).fwl.detrend(t.head(4)))


def test_selectors_work_in_an_aggregation():
    chosen = pl.col("x", "y").fwl.residualize(cs.numeric(), absorb=cs.string()).name.suffix("_r")
    named = [fwl.residualize(name, "t", absorb="h").alias(f"{name}_r") for name in "xy"]
    assert_frame_equal(*(ROWS.group_by("g").agg(exprs).sort("g") for exprs in (chosen, named)))


def test_terms_that_print_alike_stay_different():
    first, second = (x.map_batches(power, pl.Float64) for power in (lambda s: s**2, lambda s: s**3))
    assert_frame_equal(*(ROWS.select(y.fwl.project(*terms)) for terms in ([first, second], [x**2, x**3])))


@pytest.mark.parametrize("regressor", ["y", y.alias("other"), pl.col("x", "y")])
def test_the_outcome_is_no_regressor_of_a_rolling_fit(regressor):
    with pytest.raises(fwl.ArgumentError, match="both an outcome and a regressor"):
        ROWS.lazy().select(y.fwl.rolling_ols(regressor, window=9)).collect_schema()
