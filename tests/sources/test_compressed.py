"""Compressed rows give the fit of the rows themselves, or are refused by name."""

import pickle
from concurrent.futures import ThreadPoolExecutor
from datetime import date
from pathlib import Path

import numpy as np
import polars as pl
import polars.selectors as cs
import pytest

import polars_fwl as fwl
from polars_fwl.estimation import roots
from polars_fwl.pipeline import compress as pipeline
from tests.support import truth
from tests.support.marks import may_warn
from tests.support.scale_data import Source, X, ols, panel
from tests.support.truth import assert_same_fit, assert_same_table

PANEL = panel().with_columns(
    pl.when(pl.col("row") % 97 != 0).then("firm"),
    level=pl.col("year") % 3 * 1.5,  # Constant in each cell.
    flag=pl.col("x1") > 1,  # And this in many.
)
COLUMNS = ["y", "x1", "level", "x2", "y2", "flag"]
ROWS = PANEL.with_columns(
    pl.when(pl.all_horizontal(pl.col(COLUMNS).is_not_null())).then(pl.col(COLUMNS)).name.keep()
)
KEYS = ["firm", "year", "date", "region", "sector"]
WEIGHTS = {
    "none": {},
    "analytic": {"weights": "w"},
    "frequency": {"weights": "count", "weights_type": "frequency"},
}
MODELS = {
    "plain": {},
    "mean": {"x": []},
    "every column": {"x": ["flag", "x2", "level", "x1"], "y": ["y2", "y"]},
    "no intercept": {"x": ["x2", "sector"], "intercept": False},
    "keys as numbers": {"x": ["x1", pl.col("year") % 4, fwl.trend("date", 2)]},
    "a key as the outcome": {
        "y": ["year", pl.when(pl.col("year") > 2001).then(pl.col("year") % 2).alias("odd")]
    },
    "slopes by level": {"x": ["sector", fwl.interact("sector", "x2")], "group_by": "region"},
    "one effect": {"absorb": "firm", "cluster": "firm"},
    "singletons": {"absorb": [fwl.interact("firm", "year"), fwl.interact("firm", "region", "sector")]},
    "absorbed slopes": {
        "x": "x1",
        "absorb": [fwl.trend("x2", per="sector"), fwl.trend("date", 2, per="region")],
    },
    "two-way clusters": {"absorb": "year", "cluster": ["firm", "year"]},
    "Driscoll-Kraay": {"absorb": "firm", "vcov": fwl.DriscollKraay("date", 2, every="1y")},
    "CR2": {"absorb": ["firm", "year"], "vcov": fwl.Cluster("firm", kind="CR2")},
    "CR3": {"absorb": "sector", "vcov": fwl.Cluster("year", kind="CR3")},
    "bootstrap": {"absorb": "year", "vcov": fwl.WildBootstrap("year")},
    "formula": {"y": "y ~ x1 * sector + log(year) | firm", "x": ()},
}
CELLS = PANEL.fwl.compress(COLUMNS, by=KEYS)
STORED = Path(__file__).parent / "compressed"


@pytest.mark.parametrize("weights", WEIGHTS)
@pytest.mark.parametrize("name", MODELS)
@may_warn("repaired")
def test_every_model_is_that_of_the_rows(name, weights):
    # Most cells have fewer rows than columns, and some come twice.
    halves = [half.fwl.compress(COLUMNS, by=KEYS, **WEIGHTS[weights]) for half in PANEL.iter_slices(450)]
    got = ols(fwl.Compressed(pl.concat(halves)), MODELS[name])
    assert_same_fit(got, ols(ROWS, MODELS[name] | WEIGHTS[weights]), 1e-8)


@pytest.mark.parametrize("seed", [*range(30), 1404])
@may_warn("are not ok", "The fit is")  # The statuses are compared instead.
def test_tiny_and_degenerate_samples(seed, monkeypatch):
    rng = np.random.default_rng(seed)
    monkeypatch.setattr(roots, "SMALL_JOB", seed % 2 * 10**9)
    n = rng.integers(3, 60)
    columns = {
        name: rng.integers(0, size, n) for name, size in {"g": 3, "a": 6, "b": 4, "w": 4, "d": 2}.items()
    }
    rows = pl.DataFrame(columns | {"y": rng.normal(size=n), "x": rng.normal(size=n)}).with_columns(
        (pl.when(pl.Series(rng.random(n) > 0.1)).then(name).alias(name) for name in ("g", "a")),
        twice=2 * pl.col("x") - pl.col("d"),
        of_a=pl.col("a") / 3,
    )
    weights = [{}, {"weights": "w"}, {"weights": "w", "weights_type": "frequency"}][seed % 3]
    model = {
        "x": [name for name in ("x", "d", "twice", "of_a") if rng.random() < 0.6],
        "absorb": [name for name in ("a", "b") if rng.random() < 0.5],
        "cluster": [None, "a", "b"][rng.integers(3)],
        "group_by": "g",
    }
    cells = rows.fwl.compress(["twice", "d", "y", "of_a", "x"], by=["g", "a", "b"], **weights)
    got, expected = ols(fwl.Compressed(cells), model), ols(rows, model | weights)
    assert_same_table(got.glance(), expected.glance(), 1e-7)
    assert_same_table(got.tidy(), expected.tidy(), 1e-7)


@pytest.mark.parametrize("by", [[], ["year"], ["row"]])
@pytest.mark.parametrize("is_small", [True, False])
def test_cells_of_any_size(by, is_small, monkeypatch):
    monkeypatch.setattr(roots, "SMALL_JOB", 10**9 if is_small else 0)
    cells = fwl.Compressed(PANEL.fwl.compress(COLUMNS, by=by, weights="w"))
    assert_same_fit(ols(cells, MODELS["every column"]), ols(ROWS, MODELS["every column"] | {"weights": "w"}))


@pytest.mark.parametrize("weights", WEIGHTS)
@pytest.mark.parametrize("options", [{}, {"absorb": "firm", "cluster": "firm"}, {"group_by": "region"}])
def test_instruments(options, weights):
    model = {"y": "y", "x": "flag", "endogenous": "x1", "instruments": ["x2", "y2", "sector"], **options}
    got = fwl.iv(fwl.Compressed(PANEL.fwl.compress(COLUMNS, by=KEYS, **WEIGHTS[weights])), **model)
    expected = fwl.iv(ROWS, **model, **WEIGHTS[weights])
    assert_same_fit(got, expected, 1e-8)
    assert_same_fit(got.first_stage(), expected.first_stage(), 1e-8)
    assert_same_table(got.iv_tests(), expected.iv_tests(), 1e-8)
    assert_same_table(got.first_stage().augment(ROWS), expected.first_stage().augment(ROWS), 1e-8)


def test_vif_fama_macbeth_and_selectors():
    cells = fwl.Compressed(CELLS)
    assert_same_table(
        fwl.vif(cells, [*X, "sector"], absorb="firm"), ROWS.fwl.vif([*X, "sector"], absorb="firm")
    )
    means = fwl.fama_macbeth(cells, "y", X, time="year", lags=1)
    assert_same_table(means.tidy(), ROWS.fwl.fama_macbeth("y", X, time="year", lags=1).tidy())
    named = ["year", "x1", "level", "x2", "y2", "flag"]
    assert_same_table(fwl.ols(cells, "y", cs.numeric()).tidy(), ROWS.fwl.ols("y", named).tidy())


@pytest.mark.parametrize("weights", WEIGHTS)
def test_the_fit_applies_to_rows_and_prints_as_theirs(weights):
    model = {"absorb": ["firm", "year"]}
    got = ols(fwl.Compressed(PANEL.fwl.compress(COLUMNS, by=KEYS, **WEIGHTS[weights])), model)
    expected = ols(ROWS, model | WEIGHTS[weights])
    for fit in (got, pickle.loads(pickle.dumps(got))):
        assert_same_table(fit.augment(ROWS, diagnostics=True), expected.augment(ROWS, diagnostics=True), 1e-8)
    assert fwl.table([got]).to_text() == fwl.table([expected]).to_text()


def test_the_frame_has_the_keys_in_order_and_the_counts():
    frame = pl.DataFrame(
        {
            "g": ["b", None, "a", "b", "b", "c"],
            "y": [1, 2, 3, None, 5, 6],
            "x": [1.0, 1.0, float("nan"), 1.0, 3.0, 1.0],
            "w": [2, 1, 1, 3, 2, 0],
        }
    )
    counts = frame.fwl.compress(cs.numeric(), by="g", weights="w", weights_type="frequency")
    expected = frame.fwl.compress(["y", "x"], by="g", weights="w")
    assert counts.columns == ["g", "n_obs", "n_missing", "moments"]
    assert sorted(counts.drop("moments").rows(), key=str) == [
        ("a", 0, 1),
        ("b", 4, 3),
        ("c", 0, 0),
        (None, 1, 0),
    ]
    assert expected.drop_nulls("g").drop("moments").rows() == [("a", 0, 1), ("b", 2, 1), ("c", 0, 0)]
    moments = counts.filter(g="b")["moments"].item()["v1"]
    assert moments["mean"] == {"y": 3, "x": 2}
    assert moments["root"] == pytest.approx([4, 2, 0])
    assert moments["frequency"] == {"w": 4}


@may_warn("are not ok")
def test_cells_without_usable_rows_keep_their_group_and_their_count():
    rows = ROWS.with_columns(
        pl.when(pl.col("year") != 2003).then("y"), w=pl.col("w") * (pl.col("year") != 2004)
    )
    cells = fwl.Compressed(rows.fwl.compress(["y", *X], by=["year", "sector"], weights="w"))
    assert_same_fit(ols(cells, {"group_by": "year"}), ols(rows, {"group_by": "year", "weights": "w"}))


def test_no_rows():
    for frame in (PANEL.clear(), PANEL.clear().lazy()):
        assert frame.fwl.compress(COLUMNS, by=KEYS).lazy().collect().equals(CELLS.clear())
    assert PANEL.clear().fwl.compress("y").drop("moments").rows() == [(0, 0)]
    for frame in (CELLS.clear(), CELLS.clear().lazy()):
        with pytest.raises(fwl.DataError, match="No row is usable"):
            ols(fwl.Compressed(frame), {}).tidy().lazy().collect()


def test_expressions_are_evaluated_on_the_whole_frame():
    lag = pl.col("x1").shift().over("worker", order_by="year").alias("lag")
    cells = PANEL.fwl.compress(["y", lag], by=(pl.col("year") // 2).alias("span"))
    assert_same_table(fwl.ols(fwl.Compressed(cells), "y", "lag").tidy(), PANEL.fwl.ols("y", lag).tidy())


def test_awkward_names():
    names = {"y": "^y$", "x1": "*", "x2": "", "w": "^.*$", "firm": "_fwl_weight", "year": "^a$"}
    rows = ROWS.rename(names)
    model = {"y": "^y$", "x": ["*", ""], "absorb": "_fwl_weight", "cluster": "^a$"}
    cells = rows.lazy().fwl.compress(["^y$", "*", ""], by=["_fwl_weight", "^a$"], weights="^.*$")
    assert_same_fit(ols(fwl.Compressed(cells), model).collect(), ols(rows, model | {"weights": "^.*$"}))


# Sources


def test_lazy_rows_are_read_once_and_lazy_cells_too(keeping, tmp_path):
    rows = Source(PANEL)
    with fwl.Config(batch_rows=300):
        lazy = rows.scan().fwl.compress(COLUMNS, by=KEYS)
        assert lazy.collect_schema() == CELLS.schema
        assert not rows.passes
        lazy.sink_parquet(tmp_path / "cells.parquet")
        cells = Source(pl.read_parquet(tmp_path / "cells.parquet"))
        got = ols(fwl.Compressed(cells.scan().filter(pl.col("year") > 2001)), MODELS["one effect"])
        assert_same_fit(got.collect(), ols(ROWS.filter(pl.col("year") > 2001), MODELS["one effect"]))
    if keeping != "not_kept":
        assert (len(rows.passes), len(cells.passes)) == (1, 1)


def test_parts_of_rows_and_of_cells():
    rows = ROWS.cast({"x1": pl.Float32})
    with ThreadPoolExecutor(2) as executor:
        parts = fwl.Partitioned([part.lazy() for part in rows.iter_slices(400)], executor)
        cells = fwl.compress(parts, COLUMNS, by=KEYS, weights="w").collect()
        parts = fwl.Partitioned([part.lazy() for part in cells.iter_slices(300)], executor)
        got = ols(fwl.Compressed(parts), MODELS["one effect"]).collect()
        assert_same_fit(got, ols(rows, MODELS["one effect"] | {"weights": "w"}))
        with pytest.raises(fwl.DataError, match="parts differ"):
            ols(fwl.Compressed(fwl.Partitioned([cells.lazy(), CELLS.lazy()], executor)), {}).collect()


def test_an_arrow_table_and_a_join_of_more_keys():
    cells = fwl.compress(PANEL.to_arrow(), COLUMNS, by="year")
    eras = pl.DataFrame({"year": range(2000, 2008), "era": list("aaabbbcc")})
    got = ols(fwl.Compressed(cells.join(eras, on="year")), {"absorb": "era"})
    assert_same_fit(got, ols(ROWS.join(eras, on="year"), {"absorb": "era"}))


# Digits


@pytest.mark.parametrize("is_small", [True, False])
def test_nearly_collinear_columns_keep_the_digits_that_their_squares_would_lose(is_small, monkeypatch):
    monkeypatch.setattr(roots, "SMALL_JOB", 10**9 if is_small else 0)
    rng = np.random.default_rng(0)
    a, gap, e = rng.normal(size=(3, 200))
    frame = pl.DataFrame({"a": a, "b": a + 1e-7 * gap, "y": a + gap + e, "g": np.arange(200) % 3})
    got = fwl.ols(fwl.Compressed(frame.fwl.compress(["y", "a", "b"], by="g")), "y", ["a", "b"]).tidy()
    estimates, errors = truth.exact_least_squares(frame["y"].to_numpy(), truth.with_constant(frame, "a", "b"))
    np.testing.assert_allclose(got["estimate"], estimates, rtol=1e-7)
    np.testing.assert_allclose(got["std_error"], errors, rtol=1e-7)


@pytest.mark.parametrize("dtype", [pl.Float64, pl.Float32])
@pytest.mark.parametrize("by", [["year"], ["firm", "year"]])
@may_warn("rank_deficient")
def test_collinear_columns_stay_so(dtype, by, monkeypatch):
    monkeypatch.setattr(roots, "SMALL_JOB", 0)
    rows = ROWS.cast({"x1": dtype, "x2": dtype}).with_columns(sum=pl.col("x1") + pl.col("x2"))
    model = {"x": [*X, "sum", "level"], "absorb": "year"}
    got = ols(fwl.Compressed(rows.fwl.compress(["y", *X, "sum", "level"], by=by)), model).tidy()
    assert got["estimate"].is_null().to_list() == [False, False, True, True]
    assert_same_table(got, ols(rows, model).tidy(), 1e-8)


def test_units_and_an_origin_change_only_rounding():
    rows = ROWS.with_columns(pl.col("x1") * 1e100, pl.col("x2") * 1e-100, pl.col("y") + 1e6)
    cells = fwl.Compressed(rows.fwl.compress(["y", *X], by="year"))
    assert_same_table(ols(cells, {}).tidy(), ols(rows, {}).tidy(), 1e-7)


@pytest.mark.parametrize(
    ("x", "message"),
    [
        (pl.col("x1") * 1e200, "Rescale|range"),
        (pl.col("x1") * 1e-200, "Rescale|range"),
        (pl.col("row") + 2**60, "too large"),
    ],
)
def test_values_that_moments_cannot_keep_are_refused(x, message):
    with pytest.raises(fwl.DataError, match=f"(?i){message}"):
        PANEL.fwl.compress(["y", x], by="year")


def test_infinities_are_missing_with_a_warning():
    with pytest.warns(fwl.FwlWarning, match="(?i)infinit"):
        cells = pl.DataFrame({"y": [1.0, float("inf")]}).fwl.compress("y")
    assert cells.drop("moments").rows() == [(1, 1)]


def test_losing_most_rows_warns_when_compressing_and_when_fitting():
    rows = PANEL.with_columns(pl.when(pl.col("row") < 100).then("x1"))
    with pytest.warns(fwl.FwlWarning, match=r"left out 800 of 900 rows.*'x1' \(800\)"):
        cells = rows.fwl.compress(["y", "x1"], by="year")
    with pytest.warns(fwl.FwlWarning, match="left out 800 of 900 rows"):
        fwl.ols(fwl.Compressed(cells), "y")


# Refusals


@pytest.mark.parametrize(
    ("model", "message"),
    [
        *(({"vcov": kind}, f"{kind} errors need each row") for kind in ("HC0", "HC1", "HC2", "HC3")),
        ({"vcov": fwl.NeweyWest("year", 1, unit="firm")}, "NeweyWest.* need each row"),
        ({"x": pl.col("x1").exp()}, "expression.* of 'x1'"),
        ({"y": pl.col("y").abs()}, "expression.* of 'y'"),
        ({"x": pl.sum_horizontal(cs.starts_with("x"))}, "expression.* of 'x1'"),
        ({"x": fwl.interact("x1", "x2")}, "product of 'x1'"),
        ({"x": fwl.interact("year", "x2")}, "product of 'x2'"),
        ({"y": "y ~ I(x1^2)", "x": ()}, "of 'x1'"),
        ({"x": fwl.trend("x1", 2)}, "power.* of 'x1'"),
        ({"x": "x2", "absorb": fwl.trend("x1", 2, per="firm")}, "power.* of 'x1'"),
        ({"x": fwl.fourier("x1", 3, 1)}, "of 'x1'"),
        ({"x": fwl.factor("flag")}, "'flag'.*by="),
        ({"absorb": "level"}, "'level'.*by="),
        ({"group_by": pl.col("x1") > 0}, "'x1'.*by="),
        ({"cluster": "level"}, "'level'.*by="),
        ({"x": pl.col("year") - pl.col("year").mean()}, "row-wise"),
        ({"weights": "year"}, "Give weights= to compress"),
        ({"x": "n_obs"}, "n_obs"),
    ],
)
def test_what_needs_rows_is_refused(model, message):
    with pytest.raises(fwl.ArgumentError, match=message):
        ols(fwl.Compressed(CELLS.lazy()), model)


def test_the_weights_are_a_column_only_if_they_were_compressed():
    with pytest.raises(fwl.ArgumentError, match="'w' weighted"):
        ols(fwl.Compressed(PANEL.fwl.compress("y", weights="w")), {"x": "w"})
    got = ols(fwl.Compressed(PANEL.fwl.compress(["y", "w"], weights="w")), {"x": "w"})
    assert_same_fit(got, ols(PANEL, {"x": "w", "weights": "w"}))


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: PANEL.fwl.compress([]), "columns is empty"),
        (lambda: PANEL.fwl.compress("yy"), "columns names 'yy'"),
        (lambda: PANEL.fwl.compress("y", by="yeer"), "by names 'yeer'"),
        (lambda: PANEL.fwl.compress("sector"), "'sector' is Categorical"),
        (lambda: PANEL.fwl.compress(["y", "year"], by="year"), "'year' comes twice"),
        (lambda: PANEL.fwl.compress("y", by=pl.col("year").alias("n_obs")), "'n_obs' comes twice"),
        (lambda: PANEL.fwl.compress("y", "x1", "x2"), "one list"),
        (lambda: fwl.compress(fwl.Compressed(CELLS), "y"), "compressed already"),
        (lambda: fwl.Compressed("cells.parquet"), "scan_parquet"),
        (lambda: fwl.residualize_frame(fwl.Compressed(CELLS), "y"), "not Compressed"),
        (lambda: CELLS.fwl.ols("y", "x1"), r"fwl\.Compressed"),
    ],
)
def test_wrong_calls(call, message):
    with pytest.raises(fwl.ArgumentError, match=message):
        call()


def test_too_many_moments(monkeypatch):
    monkeypatch.setattr(pipeline, "MAX_NUMBERS", 1_000)
    with pytest.raises(fwl.LimitError, match="several calls"):
        PANEL.fwl.compress(COLUMNS, by=KEYS)


def edited(**fields):
    return CELLS.with_columns(
        pl.col("moments").struct.with_fields(pl.field("v1").struct.with_fields(**fields))
    )


def beside(columns=COLUMNS, **options):
    return pl.concat([CELLS, PANEL.fwl.compress(columns, by=KEYS, **options)], how="vertical_relaxed")


FAULTS = {
    "rows": (lambda: PANEL, "no column 'n_obs'"),
    "no counts": (lambda: CELLS.drop("n_missing"), "no column 'n_missing'"),
    "other moments": (lambda: CELLS.with_columns(moments=1.0), "dtypes"),
    "fractional counts": (lambda: CELLS.with_columns(pl.col("n_obs") / 2), "dtypes"),
    "newer": (
        lambda: CELLS.with_columns(pl.col("moments").struct.rename_fields(["v2"])),
        "format v2.*Upgrade",
    ),
    "counts": (lambda: CELLS.with_columns(pl.col("n_obs") * 2), "not those that compress wrote"),
    "null counts": (lambda: CELLS.with_columns(pl.col("n_missing").shift()), "not those"),
    "null moments": (lambda: CELLS.with_columns(pl.when(pl.col("year") > 2000).then("moments")), "not those"),
    "moved": (lambda: CELLS.with_columns(pl.col("moments").reverse()), "not those"),
    "means": (lambda: edited(mean=pl.field("mean").struct.with_fields(pl.field("y") + 1e-9)), "not those"),
    "names": (lambda: edited(mean=pl.field("mean").struct.rename_fields(COLUMNS[::-1])), "not those"),
    "roots": (lambda: edited(root=pl.field("root") * -1.0), "not those"),
    "short roots": (
        lambda: edited(root=pl.field("root").arr.to_list().list.head(3).list.to_array(3)),
        "dtypes",
    ),
    "another order": (lambda: beside(COLUMNS[::-1]), "same order"),
    "another column": (lambda: beside([*COLUMNS[:-1], "w"]), "same columns"),
    "other weights": (lambda: beside(weights="w"), "and weights"),
    "a key named as a column": (lambda: CELLS.with_columns(y=1), "both a key"),
}


@pytest.mark.parametrize("fault", FAULTS)
def test_frames_that_compress_did_not_give_are_refused(fault):
    make, message = FAULTS[fault]
    frame = make()
    with pytest.raises(fwl.DataError, match=message):
        ols(fwl.Compressed(frame), {})
    with pytest.raises(fwl.DataError, match=message):
        ols(fwl.Compressed(frame.lazy()), {}).tidy().collect()


# The stored format


def stored_rows():
    """The rows that the files in `STORED` were compressed from. Neither may ever change."""
    i = pl.int_range(60)
    return pl.select(
        day=pl.lit(date(2024, 1, 1)) + pl.duration(days=i % 4),
        store=pl.format("store {}", i % 7 // 2),
        y=pl.when(i != 5).then(i * i % 17 + i / 4),
        price=(i * 7 % 11 / 8).cast(pl.Float32),
        promo=i % 3 == 0,
        w=i % 5,
    )


@pytest.mark.parametrize("weights_type", ["none", "analytic", "frequency"])
def test_files_of_format_1_still_fit(weights_type):
    weights = {} if weights_type == "none" else {"weights": "w", "weights_type": weights_type}
    model = {"x": ["price", "promo"], "absorb": "store", "cluster": "day"}
    stored = pl.scan_parquet(STORED / f"v1-{weights_type}.parquet")
    assert_same_fit(ols(fwl.Compressed(stored), model).collect(), ols(stored_rows(), model | weights))
    today = stored_rows().fwl.compress(["y", "price", "promo"], by=["day", "store"], **weights)
    assert today.schema == stored.collect_schema()
