import builtins
import pickle
import sys
from concurrent.futures import ThreadPoolExecutor
from datetime import date, timedelta

import numpy as np
import polars as pl
import pytest
from polars.testing import assert_frame_equal

import polars_fwl as fwl
from tests.support.marks import may_warn
from tests.support.truth import assert_same_fit

a, b, pos = pl.col("a"), pl.col("b"), pl.col("pos")
GRADES = ["low", "medium", "high"]


@pytest.fixture(scope="module")
def frame():
    rng, n = np.random.default_rng(0), 600
    return pl.DataFrame(
        {
            **{name: rng.normal(size=n) for name in ("y", "y2", "a", "b", "c", "t")},
            "pos": rng.uniform(0.5, 3, n),
            "sector": rng.choice(["farm", "mill", "a) | ~ `b`"], n),
            "firm": rng.integers(0, 20, n),
            "industry": rng.integers(-1, 3, n),
            "year": rng.integers(2000, 2005, n),
            "day": [date(2020, 1, 1) + timedelta(int(days)) for days in rng.integers(0, 900, n)],
            "grade": pl.Series(rng.choice(GRADES, n), dtype=pl.Enum(GRADES)),
        }
    )


AB = fwl.interact("a", "b")
SAME = {
    "y ~ a + b": {"x": ["a", "b"]},
    "y~b+a": {"x": ["b", "a"]},
    "y ~\n  a +\n  b": {"x": ["a", "b"]},
    "y ~ 1": {},
    "y ~ a - 1": {"x": "a", "intercept": False},
    "y ~ 0 + sector": {"x": "sector", "intercept": False},
    "y ~ -1 + a": {"x": "a", "intercept": False},
    "y ~ a * b": {"x": ["a", "b", AB]},
    "y ~ a:b + c": {"x": [AB, "c"]},
    "y ~ a * b - b": {"x": ["a", AB]},
    "y ~ (a + b)^2": {"x": ["a", AB, "b"]},
    "y ~ sector / a": {"x": ["sector", fwl.interact("sector", "a")]},
    "y ~ C(year) * a": {"x": [fwl.factor("year"), "a", fwl.interact(fwl.factor("year"), "a")]},
    "y ~ C(year, ref=2003)": {"x": fwl.factor("year", 2003)},
    "y ~ factor(industry, -1)": {"x": fwl.factor("industry", -1)},
    "y ~ C(sector, ref='a) | ~ `b`')": {"x": fwl.factor("sector", "a) | ~ `b`")},
    "y ~ C(floor(pos))": {"x": fwl.factor(pos.floor().alias("floor(pos)"))},
    "y ~ I(a^2 + 1) + I(b**2)": {"x": [(a**2 + 1).alias("I(a^2 + 1)"), (b**2).alias("I(b**2)")]},
    "y ~ I(-a / pos - 1e-1)": {"x": (-a / pos - 0.1).alias("I(-a / pos - 1e-1)")},
    "y ~ I(year >= 2002)": {"x": (pl.col("year") >= 2002).alias("I(year >= 2002)")},
    'y ~ I(sector == "mill")': {"x": (pl.col("sector") == "mill").alias('I(sector == "mill")')},
    "y ~ I(day > '2021-01-01')": {"x": (pl.col("day") > date(2021, 1, 1)).alias("I(day > '2021-01-01')")},
    "y + log(pos) ~ a": {"y": ["y", pos.log().alias("log(pos)")], "x": "a"},
    "y ~ 1 | firm": {"absorb": "firm"},
    "y ~ a | 0": {"x": "a"},
    "y ~ a | C(firm) + industry:year": {"x": "a", "absorb": ["firm", fwl.interact("industry", "year")]},
    "y ~ a | firm[t, b]": {"x": "a", "absorb": [fwl.trend("t", per="firm"), fwl.trend("b", per="firm")]},
    "y ~ a | industry^year[t]": {"x": "a", "absorb": fwl.trend("t", per=["industry", "year"])},
    "y ~ trend(day, 2) + fourier(day, '1y', order=2) | season(day, 'day_of_week', per=sector)": {
        "x": [fwl.trend("day", 2), fwl.fourier("day", "1y", 2)],
        "absorb": fwl.season("day", "day_of_week", per="sector"),
    },
    "y ~ c + log(pos) + C(sector) + a:b | firm + industry^year + firm[t]": {
        "x": ["c", pos.log().alias("log(pos)"), fwl.factor("sector"), AB],
        "absorb": ["firm", fwl.interact("industry", "year"), fwl.trend("t", per="firm")],
    },
}


@pytest.mark.parametrize("formula", SAME)
def test_formula_and_list_forms_give_identical_frames(frame, formula):
    assert_same_fit(frame.fwl.ols(formula), fwl.ols(frame, **{"y": "y", **SAME[formula]}), tolerance=0)


def test_keywords_apply_to_a_formula(frame):
    options = {"group_by": "industry", "weights": "pos", "cluster": "firm", "intercept": False}
    assert_same_fit(frame.fwl.ols("y ~ a", **options), frame.fwl.ols("y", "a", **options), tolerance=0)


@pytest.mark.parametrize(
    "name", ["log", "log2", "log10", "log1p", "exp", "sqrt", "abs", "floor", "sin", "cos", "asinh"]
)
def test_functions_match_numpy(frame, name):
    slope = np.polyfit(getattr(np, name)(frame["pos"].to_numpy()), frame["y"].to_numpy(), 1)[0]
    term, estimate = frame.fwl.ols(f"y ~ {name}(pos)").tidy().select("term", "estimate").row(1)
    assert (term, estimate) == (f"{name}(pos)", pytest.approx(slope))


@pytest.mark.parametrize(
    "name", ["my col", "a|b", "a~b", "it's", 'q"', "1", "0", ".", "*", "^a.*$", "a\\", "x:y", "True", "_0v"]
)
def test_any_name_can_stand_in_backticks(frame, name):
    got = frame.rename({"pos": name}).fwl.ols(f"y ~ `{name}` + log(`{name}`)").tidy()
    assert got["term"].to_list() == ["(Intercept)", name, f"log({name})"]
    assert got["estimate"].equals(frame.fwl.ols("y ~ pos + log(pos)").tidy()["estimate"])


@pytest.mark.parametrize("name", ["yield", "Sepal.Length", "µ", "2nd", "log", "C", "in", "None"])
def test_words_need_no_backticks(frame, name):
    terms = frame.rename({"pos": name}).fwl.ols(f"y ~ {name} + log({name})").tidy()["term"]
    assert terms.to_list() == ["(Intercept)", name, f"log({name})"]


def test_integer_arithmetic_does_not_wrap(frame):
    integers = frame.with_columns(k=(pos * 40).cast(pl.Int8), u=(a.abs() * 40).cast(pl.UInt8))
    formula = "y ~ I(k * k) + I(k^3) + I(-u) + k:u + I(u % 7)"
    floats = integers.cast({"k": pl.Float64, "u": pl.Float64})
    assert_same_fit(integers.fwl.ols(formula), floats.fwl.ols(formula), tolerance=0)


@may_warn("Missing values")
def test_a_comparison_keeps_nan_missing(frame):
    assert frame.fwl.ols("y ~ I(sqrt(a) > 1)").glance()["n_missing"].item() == (frame["a"] < 0).sum()


@pytest.mark.parametrize(
    ("comparison", "levels"),
    [
        ("grade >= 'medium'", ["medium", "high"]),
        ("grade < 'high'", ["low", "medium"]),
        ("'medium' > grade", ["low"]),
        ("grade != 'low'", ["medium", "high"]),
    ],
)
def test_an_enum_is_compared_in_its_own_order(frame, comparison, levels):
    dummy = pl.col("grade").is_in(levels).alias(f"I({comparison})")
    assert_same_fit(frame.fwl.ols(f"y ~ I({comparison})"), frame.fwl.ols("y", dummy), tolerance=0)


@pytest.mark.parametrize("dtype", [pl.String, pl.Categorical, pl.Enum(["high", "low", "top"])], ids=str)
def test_predictions_keep_the_order_of_the_fitted_enum(frame, dtype):
    fit = frame.fwl.ols("y ~ I(grade > 'low')")
    base, step = fit.tidy()["estimate"]
    new = pl.DataFrame({"grade": ["low", "high", "top"]}, schema={"grade": dtype})
    assert new.select(fit.predict())["fitted"].to_list() == pytest.approx([base, base + step, None])


def test_formulas_stream_and_partition(frame, tmp_path):
    comparisons = "I(a > 0) + I(sector == 'mill') + I(grade > 'low') + I(day < '2021-01-01')"
    formula = f"y ~ log(pos) + I(b^2) + {comparisons} | firm[t]"
    frame.write_parquet(tmp_path / "rows.parquet", row_group_size=100)
    scan = pl.scan_parquet(tmp_path / "rows.parquet")
    with ThreadPoolExecutor(2) as executor:
        for source in (scan, fwl.Partitioned([scan.head(250), scan.slice(250)], executor)):
            assert_frame_equal(fwl.ols(source, formula).tidy().collect(), frame.fwl.ols(formula).tidy())


def test_a_formula_fit_pickles_and_predicts(frame):
    fit = pickle.loads(pickle.dumps(frame.fwl.ols("log(pos) ~ I(a^2) | firm")))
    rss = frame.select((fit.residuals() ** 2).sum()).item()
    assert rss == pytest.approx(fit.glance()["rss"].item())


def test_a_column_with_a_tilde_is_no_formula(frame):
    assert frame.rename({"y": "y ~ b"}).fwl.ols("y ~ b", "a").outcomes == ("y ~ b",)


@pytest.mark.parametrize(
    ("formula", "message"),
    [
        ("y ~ sectr", "Did you mean 'sector'"),
        ("y ~ log(poss)", "Did you mean 'pos'"),
        ("y ~ np.log(pos)", "'np.log' is not a function.*Did you mean 'log'"),
        ("y ~ poly(a, 2)", "'poly' is not a function"),
        ("y ~ log(pos, 2)", "exactly one argument"),
        ("y ~ log(sector)", "'sector' is String"),
        ("y ~ I(a == 'x')", "compared with text"),
        *[(f"y ~ I(day > '{text}')", "real date") for text in ("2021-1-1", "2020-31-01", "2021-02-29")],
        ("y ~ I(grade >= 'medum')", "not a level of 'grade'. Did you mean 'medium'"),
        ("y ~ I('top' == grade)", "not a level of 'grade'"),
        ("y ~ I(0 < a < 1)", "0 < a < 1 is not supported"),
        ("y ~ I(2)", "holds no column"),
        ("y ~ 2:a", "holds no column"),
        ("y ~ a + a^2", r"write I\(a\^2\)"),
        ("y - y2 ~ a", r"write I\(a - b\)"),
        ("C(year) ~ a", "an outcome must be"),
        ("1 ~ a", "y is empty"),
        ("y ~ 0", "model is empty"),
        ("y ~ .", "selector"),
        ("y ~ 'a'", "backticks"),
        ("y ~ C(year, base=1)", "C takes column, ref"),
        ("y ~ C(sector, ref=mill)", "quoted text, not mill"),
        ("y ~ firm[t]", r"key\[x\] belongs after the \|"),
        ("y ~ a | firm[[t]]", r"Write key\[x\]"),
        ("y ~ a | firm[t]^year", "slopes come last"),
        ("y ~ `a", "stray `"),
        *[(text, "must read") for text in ("y ~", "~ a", "y ~ a |", "y ~ a | firm | b ~ c ~ a", "y | a ~ b")],
        *[(f"y ~ {text}", "does not parse") for text in ("a +", "a b", "(a", "log(a", "I(a +)", "a $ b")],
    ],
)
def test_bad_formulas_say_why(frame, formula, message):
    with pytest.raises(fwl.ArgumentError, match=message):
        frame.lazy().fwl.ols(formula)


@pytest.mark.parametrize("beside", [{"x": "b"}, {"x": b}, {"absorb": ["firm"]}])
def test_terms_cannot_be_given_twice(frame, beside):
    with pytest.raises(fwl.ArgumentError, match="beside a formula"):
        frame.fwl.ols("y ~ a", **beside)


@pytest.mark.parametrize("call", ["spy()", "I(spy())", "C(a, ref=spy())", "(a + b)^spy()", "{spy()}"])
def test_text_is_never_evaluated(frame, call, monkeypatch):
    calls = []
    monkeypatch.setattr(builtins, "spy", lambda: calls.append(call), raising=False)
    with pytest.raises(fwl.ArgumentError):
        frame.fwl.ols(f"y ~ {call}")
    assert not calls


def test_a_missing_extra_gives_the_install_command(frame, monkeypatch):
    monkeypatch.setitem(sys.modules, "formulaic", None)
    with pytest.raises(fwl.MissingExtraError, match=r'pip install "\.\[formula\]"'):
        frame.fwl.ols("y ~ a")
