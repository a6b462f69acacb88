"""`.over` takes a shortcut, which must mean what Polars means."""

import pickle

import polars as pl
import pytest

import polars_fwl as fwl
from tests.support import truth
from tests.support.truth import assert_close, evaluate

y = pl.col("y")


def group_by_group(frame, expr, keys, order_by="row", descending=False):
    """Evaluate on each group alone, and put the rows back in their places."""
    groups = frame.with_row_index("row").sort(order_by, descending=descending).partition_by(keys)
    return pl.concat(rows.select("row", out=expr) for rows in groups).sort("row")["out"]


EXPRESSIONS = {
    "by position": y.fwl.detrend(degree=2),
    "alias": y.fwl.detrend().alias("other"),
    "arithmetic": y.fwl.demean("sector") * 2,
    "scaled": y.fwl.demean("sector") / y.std(),
    "reflected": y.first() - y.fwl.detrend("t").abs().alias("size") * pl.col("x1"),
    "two verbs": (y.fwl.demean() - fwl.detrend("x1")).round(6).clip(upper_bound=y.std()),
    "verb and its own spread": y.fwl.demean() / y.fwl.demean().std(),
    "operand in order": y.fwl.demean() + y.cum_sum(),
    "operand of one row": y.fwl.demean() + y.head(1),
    "filled": y.fwl.lag(time=pl.int_range(pl.len())).fill_null(y.mean()).cast(pl.Float64),
    "filled in order": y.fwl.residualize(pl.col("x1").shift(2)).fill_null(strategy="backward"),
    "field": y.fwl.rolling_ols("x1", window=5).alias("fit").struct["estimate"].struct["x1"] * 2,
    "steps between windows": (y.fwl.demean().over("year") / y.std()).over("sector") - y.mean(),
    "computed outcome": y.cum_sum().fwl.demean(),
    "lagged regressor": y.fwl.residualize(pl.col("x1").shift()),
    "computed weights": y.fwl.demean(weights=pl.col("w").rank()),
    "computed effect": y.fwl.demean(pl.col("x1") > pl.col("x1").median()),
    "computed fit_on": y.fwl.detrend("t", fit_on=pl.int_range(pl.len()) < pl.len() // 2),
    "scalar weights": y.fwl.demean(weights=pl.lit(2)),
    "aggregate regressor": y.fwl.project("x1", pl.col("x2").mean(), intercept=False),
    "chained": y.fwl.demean("sector").fwl.detrend(),
    "transformed regressor": y.fwl.residualize(fwl.detrend("x1")),
    "own groups": y.fwl.detrend(group_by="sector"),
    "own computed groups": y.fwl.demean(group_by=pl.col("x1") > pl.col("x1").mean()),
    "own groups and a lag": y.fwl.residualize(pl.col("x1").shift(), group_by="sector"),
    "nested": y.fwl.detrend().over("sector"),
    "nested in order": y.fwl.detrend().over("sector", order_by="x2"),
    "chained across groups": y.fwl.demean().over("sector").fwl.demean().over("year"),
}


@pytest.mark.parametrize("expr", EXPRESSIONS.values(), ids=EXPRESSIONS)
class TestOver:
    def test_it_equals_each_group_alone(self, panel, expr):
        assert_close(evaluate(panel, expr.over("region")), group_by_group(panel, expr, "region"))

    @pytest.mark.parametrize("descending", [False, True])
    def test_order_by_sets_the_positions(self, panel, expr, descending):
        result = evaluate(panel, expr.over("region", order_by="t", descending=descending))
        assert_close(result, group_by_group(panel, expr, "region", "t", descending))


@pytest.mark.parametrize(
    "keys",
    [
        ("region", "sector"),
        (["region", "sector"],),
        (pl.col("region", "sector"),),
        (pl.selectors.string(),),
        (pl.col("region") + pl.col("sector"),),
        (pl.struct("region", "sector"),),
    ],
    ids=["names", "list", "columns", "selector", "computed", "struct"],
)
def test_keys_may_be_given_in_any_way(panel, keys):
    expected = evaluate(panel, y - y.mean().over("region", "sector"))
    assert_close(evaluate(panel, y.fwl.demean().over(*keys)), expected)
    assert_close(evaluate(panel, y.fwl.demean(group_by=keys)), expected)


def test_order_by_needs_no_keys(panel):
    assert_close(evaluate(panel, y.fwl.detrend().over(order_by="t")), evaluate(panel, y.fwl.detrend("t")))


@pytest.mark.parametrize("strategy", ["explode", "join"])
def test_mapping_strategy_keeps_its_meaning(panel, strategy):
    frame = panel.sort("region")
    ours, native = (e.over("region", mapping_strategy=strategy) for e in (y.fwl.demean(), y - y.mean()))
    truth.assert_same_table(frame.select(ours), frame.select(native))


def test_names_survive(panel):
    result = panel.select(
        y.fwl.demean().alias("before").over("firm"),
        y.fwl.demean().over("firm").alias("after"),
        pl.col("x1", "x2").fwl.demean().over("firm").name.suffix("_within"),
    )
    assert result.columns == ["before", "after", "x1_within", "x2_within"]


@pytest.mark.parametrize("engine", ["streaming", "in-memory"])
def test_later_filters_and_slices_do_not_change_the_fit(panel, engine):
    ours, native = (
        panel.lazy().with_columns(e.over("firm")).filter(pl.col("t") > 99).head(9).collect(engine=engine)
        for e in (y.fwl.demean(), y - y.mean())
    )
    truth.assert_same_table(ours, native)


def test_a_transform_can_be_aggregated(panel):
    result = panel.group_by("firm").agg(y.fwl.detrend("t").pow(2).sum()).sort("firm")
    assert_close(result["y"], panel.fwl.ols("y", "t", group_by="firm").glance()["rss"])


def test_an_expression_pickles(panel):
    expr = y.fwl.detrend("t").over("firm")
    assert_close(evaluate(panel, pickle.loads(pickle.dumps(expr))), evaluate(panel, expr))


def test_a_long_chain_of_steps_works(panel):
    expr = y.fwl.demean()
    for _ in range(400):
        expr = expr + 1
    assert_close(evaluate(panel, expr.over("firm")), evaluate(panel, y - y.mean().over("firm") + 400))


def test_a_step_applies_to_each_column_of_a_selector(panel):
    frame = panel.select("x1", "x2", "year")
    scaled = frame.select((pl.selectors.numeric().fwl.demean() * 2).over("year"))
    assert_close(scaled["x2"], evaluate(frame, 2 * (pl.col("x2") - pl.col("x2").mean().over("year"))))
