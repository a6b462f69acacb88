import io
import json
import pickle
import zipfile
from datetime import date, datetime, time, timedelta
from decimal import Decimal
from functools import partial

import numpy as np
import polars as pl
import pytest

import polars_fwl as fwl
from tests.support.damage import members_of, zipped
from tests.support.saved_fits import (
    FITS,
    MORE_FITS,
    answers,
    differences,
    fitted,
    loaded,
    panel,
    saved,
    with_expressions,
)

c = pl.col
ALL_FITS = FITS | MORE_FITS


@pytest.fixture(scope="module")
def frame():
    return panel()


def assert_same(fit, rows):
    again = loaded(data := saved(fit))
    expected = answers(fit, rows)
    assert not isinstance(expected["augment"], str)
    assert differences(answers(again, rows), expected) == []
    assert saved(again) == data


@pytest.mark.parametrize("name", ALL_FITS)
def test_a_loaded_fit_gives_the_same_bits(frame, name):
    fit = fitted(ALL_FITS[name], frame)
    assert_same(fit, with_expressions(frame, fit))


@pytest.mark.parametrize("name", ["effects", "slopes", "formula", "instruments"])
def test_new_rows_with_unseen_levels_get_the_same_predictions(frame, name):
    fit, rows = fitted(FITS[name], frame), panel(n_firms=16, n_years=9, seed=1)
    found = rows.select(loaded(saved(fit)).predict())
    assert found.equals(rows.select(fit.predict()))
    assert 0 < found.to_series().null_count() < rows.height


KEYS = [
    pl.Series([None, "", "é" * 30]),
    pl.Series(["b", None, "a"], dtype=pl.Categorical),
    pl.Series(["b", "c", "a"], dtype=pl.Categorical(pl.Categories("saved", "tests", pl.UInt8))),
    pl.Series(["b", None, "a"], dtype=pl.Enum(["z", "b", "a"])),
    pl.Series([True, False, None]),
    pl.Series([float("nan"), -0.0, float("inf")]),
    pl.Series([0.5, 1.5, None], dtype=pl.Float16),
    pl.Series([2**64 - 1, 0, 1], dtype=pl.UInt64),
    pl.Series([2**100, -(2**100), None], dtype=pl.Int128),
    pl.Series([2**128 - 1, 0, 1], dtype=pl.UInt128),
    pl.Series([Decimal("1.50"), Decimal("-2.25"), None]),
    pl.Series([b"\xff", b"", b"\0"]),
    pl.Series([date(1, 1, 1), date(9999, 1, 1), None]),
    pl.Series([datetime(2024, 1, 1, hour) for hour in range(3)]).dt.replace_time_zone("Asia/Kathmandu"),
    pl.Series([timedelta(-1), timedelta(0), timedelta(1)], dtype=pl.Duration("ms")),
    pl.Series([time(0), time(23, 59, 59, 1), None]),
    pl.Series([None] * 3),
    pl.Series(
        [{"a": "x", "b": [1]}, {"a": None, "b": []}, None],
        dtype=pl.Struct({"a": pl.Enum(["x"]), "b": pl.List(pl.Int8)}),
    ),
]


@pytest.mark.parametrize("levels", KEYS, ids=lambda levels: str(levels.dtype.base_type()))
def test_keys_of_any_dtype(frame, levels):
    rows = frame.with_columns(key=levels.gather(frame["firm"] % 3), other=levels.gather(frame["year"] % 3))
    effects = {} if levels.dtype == pl.Null else {"absorb": "other"}
    fit = fitted(lambda f: f.fwl.ols("y", "x", group_by="key", **effects), rows)
    again = loaded(saved(fit))
    assert again.glance().schema == fit.glance().schema
    assert again.effects().equals(fit.effects())
    assert again.augment(rows).equals(fit.augment(rows))


def test_any_text_can_name_a_column(frame):
    rows = frame.rename({"x": "^a.*$", "z": "*", "firm": "", "size": "a | b", "kind": '../"é'})
    assert_same(rows.fwl.ols("y", ["^a.*$", "*", '../"é'], absorb=""), rows)
    assert_same(rows.fwl.ols("log(`a | b`) ~ I(`^a.*$` * `*`) + I(`../\"é` == 'a')"), rows)


@pytest.mark.parametrize("rows", [pl.lit(False), c("x") > 9], ids=["no rows", "no sample"])
def test_a_fit_of_nothing(frame, rows):
    empty = frame.filter(rows) if rows.meta.is_literal() else frame.with_columns(y=pl.when(rows).then("y"))
    options = {"absorb": ["firm", "year"], "group_by": "half", "vcov": fwl.Cluster("firm", kind="CR2")}
    fit = fitted(lambda f: f.fwl.ols("y", ["x", "kind", fwl.trend("date")], **options), empty)
    again = loaded(saved(fit))
    assert again.glance().equals(fit.glance())
    assert again.augment(frame)["fitted"].null_count() == frame.height


def test_a_fit_that_was_pickled_saves_the_same_file(frame):
    for name in ("formula", "expressions"):
        fit = fitted(FITS[name], frame)
        assert saved(pickle.loads(pickle.dumps(fit))) == saved(fit)


def test_an_expression_is_read_by_its_name(frame):
    fit = frame.fwl.ols("y", [c("size").log(), c("z").exp().alias("growth")])
    again = loaded(saved(fit))
    with pytest.raises(fwl.ArgumentError, match=r"lacks the column 'size\.log\(\)'.*saves by its name"):
        again.augment(frame)
    rows = frame.select(c("size").log().alias("size.log()"), growth=c("z").exp())
    assert rows.select(again.predict()).equals(frame.select(fit.predict()))


def test_an_expression_never_reads_its_own_input_in_its_place(frame):
    fit = frame.fwl.ols("y", c("size").log().alias("size"), group_by=c("firm") // 6)
    again = loaded(saved(fit))
    assert again.tidy().equals(fit.tidy())
    with pytest.raises(fwl.ArgumentError, match="lacks the column"):
        again.augment(frame)
    rows = frame.select(c("size").log().alias("size.log()"), (c("firm") // 6).alias("(firm // 6)"))
    assert rows.select(again.predict()).equals(frame.select(fit.predict()))


def test_a_computed_outcome_is_not_read_from_its_own_input(frame):
    fit = frame.fwl.ols(c("y").exp().alias("y"), "x")
    again = loaded(saved(fit))
    assert again.augment(frame)["residual"].null_count() == frame.height
    rows = frame.with_columns(c("y").exp().alias("y.exp()"))
    assert again.augment(rows).equals(fit.augment(rows))


def test_a_python_function_is_not_in_the_file(frame):
    double = c("x").map_batches(lambda x: 2 * x, pl.Float64, is_elementwise=True).alias("double")
    fit = frame.fwl.ols("y", double)
    assert b"lambda" not in (data := saved(fit))
    assert frame.select(double).select(loaded(data).predict()).equals(frame.select(fit.predict()))


def test_loaded_and_fresh_fits_share_the_rows_of_a_table(frame):
    fits = [fitted(FITS[name], frame) for name in ("expressions", "formula", "events")]
    mixed = [*fits, *(loaded(saved(fit)) for fit in fits)]
    assert str(fwl.table(mixed)) == str(fwl.table(fits + fits))


def test_the_file_does_not_grow_with_the_rows_or_name_other_columns(frame):
    def fit(rows):
        return saved(rows.fwl.ols("y", ["x", "kind"], absorb=["firm", "year"], cluster="firm"))

    assert len(fit(pl.concat([frame] * 50))) == pytest.approx(len(fit(frame)), abs=20)
    assert b"gappy" not in fit(frame)


def numbers_by_column(data):
    members = members_of(data)
    tables = {name: pl.read_ipc(io.BytesIO(members[name])) for name in members if name.endswith(".arrow")}
    return {
        (name, column.name): column.to_numpy().astype(float)
        for name, table in tables.items()
        for column in table
        if name.startswith("samples")
    }


BY_LEVEL = [
    {"group_by": "firm"},
    {"group_by": "firm", "intercept": False, "vcov": "HC1"},
    {"absorb": "firm", "group_by": "half", "weights": "size"},
    {"absorb": fwl.trend("d2", per="firm"), "group_by": "half", "cluster": "firm"},
    {"absorb": [fwl.trend("d2", per="firm"), "year"], "group_by": "half"},
]


@pytest.mark.parametrize("options", BY_LEVEL)
@pytest.mark.parametrize("call", [fwl.ols, partial(fwl.iv, endogenous="d", instruments="z")])
def test_the_file_holds_statistics_and_no_row(call, options):
    """Statistics do not depend on which row of a level comes first."""
    frame = panel(n_years=30)
    found, of_reversed = (
        numbers_by_column(saved(call(rows, "y", ["x", "z2"], **options))) for rows in (frame, frame.reverse())
    )
    values = frame.select("y", "x", "z2", "d", "z", "d2").to_numpy()
    for name, numbers in found.items():
        assert not np.isin(numbers, values).any(), name
        np.testing.assert_allclose(numbers, of_reversed[name], atol=1e-4, err_msg=str(name))
        if name[1] == "squared_noise":
            assert np.isin(np.frexp(numbers)[0], [0, 0.5]).all()


@pytest.mark.parametrize("options", [{"group_by": "firm"}, {"absorb": "firm"}])
def test_means_far_from_zero_cost_the_residuals_no_digits(frame, options):
    near = frame.with_columns((c("x", "y") * 64).round())
    far = near.with_columns(c("x", "y") + 2.0**40)
    expected = near.select(near.fwl.ols("y", "x", **options).residuals())
    found = far.select(loaded(saved(far.fwl.ols("y", "x", **options))).residuals())
    np.testing.assert_allclose(found, expected, atol=1e-10)


def test_other_tools_can_read_it_and_zip_it_again(frame):
    fit = frame.fwl.ols("y", "x", group_by="region")
    members = members_of(saved(fit))
    assert json.loads(members["format.json"])["version"] == 1
    assert pl.read_ipc(io.BytesIO(members["keys/0.arrow"]))["0"].to_list() == ["east", "north", "west"]
    groups = pl.read_ipc(io.BytesIO(members["samples/0/regression/groups.arrow"]))
    assert groups["outcome_coefficients"].arr.last().equals(fit.tidy().filter(term="x")["estimate"])
    repacked = zipped({"samples/": b"", **dict(reversed(members.items()))}, zipfile.ZIP_DEFLATED)
    assert loaded(repacked).tidy().equals(fit.tidy())


def test_a_lazy_fit_says_to_collect_first(frame):
    with pytest.raises(AttributeError, match="Call collect"):
        frame.lazy().fwl.ols("y", "x").save(io.BytesIO())
