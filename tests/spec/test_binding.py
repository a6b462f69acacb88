"""Every call binds its inputs by the same rules: it fits the model that plain columns would give."""

import numpy as np
import polars as pl
import polars.selectors as cs
import pytest

import polars_fwl as fwl
from tests.support.truth import assert_close

c = pl.col


@pytest.fixture(scope="module")
def frame():
    rng = np.random.default_rng(0)
    rows = pl.DataFrame(rng.normal(size=(160, 3)), schema=["y", "x", "z"])
    age = pl.Series(rng.integers(20, 100, 160), dtype=pl.Int8)
    return rows.with_columns(w=1 + c("z").abs(), g=pl.int_range(pl.len()) % 4, age=age)


def rolled(result):
    return result.to_series().struct["residual"]


# Each gives numbers that change with the model, for a frame, an outcome and a list of regressors.
CALLS = {
    "ols": lambda d, y, x: d.fwl.ols(y, x, weights="w").tidy()["estimate"],
    "lazy": lambda d, y, x: d.lazy().fwl.ols(y, x, weights="w").tidy().collect()["estimate"],
    "predict": lambda d, y, x: d.select(d.fwl.ols(y, x, weights="w").predict()).to_series(),
    "frame": lambda d, y, x: d.fwl.residualize(y, x, weights="w", suffix="_left")[:, -1],
    "expression": lambda d, y, x: d.select(fwl.residualize(y, x, weights="w")).to_series(),
    "rolling": lambda d, y, x: rolled(d.select(fwl.rolling_ols(y, x, weights="w", window=30))),
}
WIDE_AGE = c("age").cast(pl.Int64)
MODELS = {  # The outcome, the regressors as given, and those written out.
    "named weights": (c("y"), [c("w", "x")], [c("w"), c("x")]),
    "lagged outcome": (c("y"), [c("y", "x").shift()], [c("y").shift(), c("x").shift()]),
    "open selector": (c("y"), [cs.float()], [c("x"), c("z")]),
    "computed selector": (c("y"), [cs.float().abs()], [c("x").abs(), c("z").abs()]),
    "pattern": (c("y"), [c("^[w-z]$")], [c("x"), c("z")]),
    "names beside a selector": (c("y"), [cs.by_name("w") | cs.matches("x|y")], [c("x"), c("w")]),
    "aliased outcome": ((c("y") - c("z")).alias("gap"), [cs.float()], [c("x")]),
    "terms that print alike": (c("y"), *[[c("x").rolling_mean(3), c("x").rolling_mean(12)]] * 2),
    "narrow power": (c("y"), [c("age") ** 2], [WIDE_AGE**2]),
    "narrow sum": (c("y"), [c("age") + c("age").shift()], [WIDE_AGE + WIDE_AGE.shift()]),
    "narrow selector": (c("y"), [c(pl.Int8) * 3], [WIDE_AGE * 3]),
}


@pytest.mark.parametrize("call", CALLS)
@pytest.mark.parametrize("model", MODELS)
def test_a_call_fits_the_model_that_was_asked_for(frame, model, call):
    y, given, written_out = MODELS[model]
    plain = frame.select("w", outcome=y, **{f"x{i}": x for i, x in enumerate(written_out)})
    assert_close(CALLS[call](frame, y, given), CALLS[call](plain, "outcome", plain.columns[2:]))


@pytest.mark.parametrize("y", [c("age") ** 2, c(pl.Int8) ** 2], ids=["name", "selector"])
def test_a_narrow_outcome_does_not_wrap(frame, y):
    expected = frame.select(WIDE_AGE**2 - (WIDE_AGE**2).mean().over("g"))["age"]
    assert_close(frame.select(y.fwl.demean().over("g"))["age"], expected)
    assert_close(frame.fwl.residualize(y, absorb="g")["age"], expected)


def test_a_python_function_gets_wide_integers_unless_it_declares_narrow_ones(frame):
    def slope(x):
        return frame.fwl.ols("y", x).tidy()["estimate"]

    assert_close(slope(np.square(c("age"))), slope(WIDE_AGE**2))
    assert_close(slope(c("age").map_batches(lambda age: age - 20, pl.Int8)), slope(WIDE_AGE - 20))


def test_a_fit_on_wide_integers_predicts_narrow_ones(frame):
    wide = frame.cast({"age": pl.Int64})
    fit = wide.fwl.ols("y", c("age") ** 2)
    assert_close(frame.select(fit.predict()), wide.select(fit.predict()))


@pytest.mark.parametrize(
    "options", [{"cluster": "g"}, {"vcov": fwl.DriscollKraay("g", 1)}, {"absorb": "age"}], ids=str
)
def test_a_key_stays_in_x_only_if_it_is_named(frame, options):
    def terms(x):
        return frame.fwl.ols("y", x, **options).tidy()["term"].to_list()

    key = options.get("absorb", "g")
    assert terms(c("g", "x"))[-2:] == ["g", "x"]
    assert key not in terms(cs.numeric())


@pytest.mark.parametrize("call", ["ols", "rolling"])
@pytest.mark.parametrize(
    "x", [["y", "x"], [c("y", "x")], [c("y").alias("copy")]], ids=["name", "among", "alias"]
)
def test_the_outcome_is_refused_as_a_regressor(frame, call, x):
    with pytest.raises(fwl.ArgumentError, match="both an outcome and a regressor"):
        CALLS[call](frame, "y", x)


def test_a_label_says_what_was_computed(frame):
    x = [c("x").rolling_mean(3), c("x").rolling_mean(12), c("x", "z").shift(2), c("w").log(10)]
    labels = ["x.rolling_mean(3)", "x.rolling_mean(12)", "x.shift(2)", "z.shift(2)", "w.log(10)"]
    assert frame.fwl.ols("y", x).tidy()["term"].to_list()[1:] == labels


def test_a_transform_as_a_term_is_named_for_its_verb(frame):
    x = c("x").fwl.demean("g").fwl.project("z")
    assert frame.fwl.ols("y", x).tidy()["term"][1] == "fwl.project(fwl.residualize(x, g), z)"


def test_terms_that_still_print_alike_are_numbered(frame):
    fit = frame.fwl.ols("y", [c("x").map_batches(f, pl.Float64) for f in (np.sin, np.cos)])
    _, first, second = fit.tidy()["term"]
    assert second == f"{first} #2"
    assert_close(fit.tidy()["estimate"], frame.fwl.ols("y ~ sin(x) + cos(x)").tidy()["estimate"])


def test_an_interaction_is_one_term_in_either_order(frame):
    fit = frame.fwl.ols("y", [fwl.interact("x", "z"), fwl.interact("z", "x")])
    assert fit.tidy()["term"].to_list() == ["(Intercept)", "x:z"]


@pytest.mark.parametrize("terms", ["x:x", "x * x", "x:z:x", "x / x", "(x + z) / x", "(x)^2", "abs(x):abs(x)"])
def test_a_formula_refuses_a_number_crossed_with_itself(frame, terms):
    with pytest.raises(fwl.ArgumentError, match=r"crossed with itself.*I\("):
        frame.fwl.ols(f"y ~ {terms}")


def test_a_high_power_of_a_sum_expands_to_every_subset():
    rows = pl.DataFrame(np.random.default_rng(0).normal(size=(300, 9)), schema=list("yabcdefgh"))
    assert rows.fwl.ols("y ~ (a + b + c + d + e + f + g + h)^8").tidy().height == 2**8


@pytest.mark.parametrize(
    ("values", "condition"),
    [
        (pl.Series([0.5, 0.6, 0.7, 0.8], dtype=pl.Float32), "s >= 0.7"),
        (pl.Series([0.5, 0.6, 0.7, 0.8], dtype=pl.Float32), "-s <= -0.7"),
        (pl.Series([2**60 + k for k in range(4)]), f"s > {2**60 + 1}"),
        (pl.Series([10, 11, 12, 13], dtype=pl.Int8), "s^2 > 127"),
    ],
)
def test_a_formula_compares_the_values_that_a_column_holds(values, condition):
    rows = pl.DataFrame({"s": values, "y": [0.0, 0, 1, 1]})
    assert_close(rows.fwl.ols(f"y ~ I({condition})").tidy()["estimate"], [0, 1])


@pytest.mark.parametrize("lazy", [False, True], ids=["eager", "lazy"])
def test_named_categories_are_text(lazy):
    text = pl.DataFrame({"s": list("cab") * 4, "y": np.arange(12.0) ** 2})
    rows = text.cast({"s": pl.Categorical(pl.Categories("letters"))})
    fit = rows.lazy().fwl.ols("y", "s").collect() if lazy else rows.fwl.ols("y", "s")
    assert fit.tidy().equals(text.fwl.ols("y", "s").tidy())
    assert_close(text.select(fit.predict()), rows.select(fit.predict()))
    assert rows.fwl.ols("y", group_by="s").glance()["s"].to_list() == ["a", "b", "c"]
