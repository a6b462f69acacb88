import json
import sys
from html import unescape

import numpy as np
import polars as pl
import polars.selectors as cs
import pytest
import vl_convert

import polars_fwl as fwl
from tests.support.marks import may_warn


def make_frame(n):
    rng = np.random.default_rng(3)
    a, b, noise = rng.normal(size=(3, n))
    firm = rng.integers(0, 30, n)
    columns = {"a": a + b + firm / 9, "b": b, "y": 2 * a + noise + firm / 5, "w": rng.integers(0, 4, n)}
    return pl.DataFrame(columns | {"firm": firm, "sector": rng.choice(["farm", "mill", "shop"], n)})


@pytest.fixture(scope="module")
def frame():
    """With missing values, missing keys, weights of zero and a singleton."""
    row = pl.int_range(pl.len())
    return make_frame(300).with_columns(
        y=pl.when(row % 17 > 0).then("y"),
        b=pl.when(row % 19 > 0).then("b").otherwise(float("nan")),
        firm=pl.when(row == 1).then(99).otherwise("firm"),
        w=pl.when(row == 1).then(1).otherwise("w"),
        town=pl.when(row % 23 > 0).then(row % 10),
    )


def drawn(chart):
    """The text that the rendered chart shows."""
    return unescape(vl_convert.vegalite_to_svg(chart.to_dict()))


def test_added_variable_points_are_the_residuals_of_both_on_the_rest(frame):
    chart = fwl.plot.added_variable(frame, "y ~ a + b | firm", term="a", weights="w", cluster="town")
    sample = frame.drop_nulls().drop_nans().filter(pl.col("w") > 0, pl.col("firm") != 99)
    rest, both = sample.select("b", "firm").to_dummies("firm").to_numpy(), sample["a", "y"].to_numpy()
    root = np.sqrt(sample["w"].to_numpy())[:, None]
    expected = both - rest @ np.linalg.lstsq(rest * root, both * root)[0]
    np.testing.assert_allclose(chart.layer[0].data.to_numpy(), expected, atol=1e-9)


@pytest.mark.parametrize("lazy", [False, True])
@pytest.mark.parametrize(
    ("y", "x", "term", "options"),
    [
        ("y ~ a * b + sector | firm[w]", (), "a:b", {}),
        ("y ~ a + I(a^2) - 1", (), "I(a^2)", {}),
        ("y", "a", "a", {"intercept": False}),
        ("y", cs.float(), "a", {"absorb": "firm", "cluster": "town"}),
        ("y", ["a", pl.col("b").shift().alias("lag")], "lag", {}),
        ("y", ["a", "sector"], "a", {"intercept": False}),
        ("y", pl.all(), "a", {}),
        ("y", ["a", pl.max_horizontal(cs.numeric() - cs.by_name("y", "firm"))], "a", {}),
        ("y", pl.all(), "a", {"cluster": "town", "absorb": "firm"}),
        ("y", ["a", fwl.factor(cs.matches("town|sector"))], "a", {"cluster": "town"}),
        ("y", ["a", fwl.interact(cs.float(), "sector")], "a", {}),
        ("y", [cs.float().abs(), "a"], "a.abs()", {}),
        ("y", ["a", "sector", fwl.trend(pl.col("firm").cast(pl.Date), 2, per="sector")], "a", {}),
        ("y ~ a + w * sector + fourier(firm, 7, 1, per=sector) + season(firm, 3)", (), "a", {}),
    ],
)
def test_the_added_variable_slope_is_the_coefficient(frame, lazy, y, x, term, options):
    fit = frame.fwl.ols(y, x, **options)
    data = frame.lazy() if lazy else frame
    points, line, _ = (
        layer.data for layer in fwl.plot.added_variable(data, y, x, term=term, **options).layer
    )
    estimate = fit.tidy().filter(term=term)["estimate"].item()
    assert points.height == fit.glance()["n_obs"].item()
    assert points["x"].dot(points["y"]) / points["x"].dot(points["x"]) == pytest.approx(estimate)
    assert line["y"].diff()[1] / line["x"].diff()[1] == pytest.approx(estimate)
    if cluster := options.get("cluster"):  # The same model and sample, with iid errors.
        sample = frame.drop_nulls(cluster).with_columns(pl.lit(1).alias(cluster))
        fit = sample.fwl.ols(y, x, **options | {"cluster": None, "weights": cluster})
    # The spread of x is what the term's error is made from.
    error = fit.glance()["sigma"].item() / points["x"].dot(points["x"]) ** 0.5
    assert error == pytest.approx(fit.tidy().filter(term=term)["std_error"].item())


def test_many_rows_give_a_small_chart():
    rows = make_frame(200_000).lazy()
    for chart in (
        fwl.plot.added_variable(rows, "y ~ a + b | firm", term="a"),
        fwl.plot.residuals(rows.fwl.ols("y ~ a"), rows),
    ):
        assert chart.layer[0].data["rows"].sum() == 200_000
        assert len(json.dumps(chart.to_dict())) < 400_000
        assert "Rows" in drawn(chart)


def test_residuals_are_those_of_the_chosen_outcome(frame):
    chart = fwl.plot.residuals(frame.fwl.ols(["b", "y"], "a"), frame, outcome="y")
    expected = frame.fwl.ols("y", "a").augment(frame)["fitted", "residual"].drop_nulls()
    np.testing.assert_allclose(chart.layer[0].data.to_numpy(), expected.to_numpy(), atol=1e-12)


def test_coefficients_compare_groups_and_models(frame):
    grouped, means = frame.fwl.ols("y ~ a + b", group_by="sector"), frame.fwl.fama_macbeth("y", "a", time="w")
    chart = fwl.plot.coefficients({"OLS": grouped, "FM": means}, labels={"a": "Alpha"})
    numbers = ["estimate", "conf_low", "conf_high"]
    expected = [row for fit in (grouped, means) for row in fit.tidy().filter(term="a")[numbers].rows()]
    assert chart.data.filter(term="Alpha")[numbers].rows() == expected
    assert "OLS, sector = mill" in drawn(chart)
    assert "(Intercept)" not in drawn(chart)


def test_vif_shows_values_and_dependencies(frame):
    with pytest.warns(fwl.FwlWarning):
        table = frame.with_columns(twice=2 * pl.col("w")).fwl.vif(["a", "b", "sector", "w", "twice"])
    chart = fwl.plot.vif(table)
    assert chart.data["vif"][:3].to_list() == pytest.approx((table["vif_scaled"][:3] ** 2).to_list())
    assert ">collinear<" in drawn(chart)


def test_within_vifs_need_something_absorbed(frame):
    fit = frame.fwl.ols("y", ["a", "b"], absorb="firm")
    assert fwl.plot.vif(fit, within=True).data["vif"].to_list() == fit.vif()["vif_within"].to_list()
    for source in (frame.fwl.ols("y", ["a", "b"]), frame.lazy().fwl.vif(["a", "b"])):
        with pytest.raises(fwl.ArgumentError, match="Nothing is absorbed"):
            fwl.plot.vif(source, within=True)


@pytest.mark.parametrize("plot", ["vif", "coefficients"])
@may_warn("no_residual_df")
def test_too_many_terms_are_refused(frame, plot):
    waves = fwl.fourier("a", 1, 13)
    fit = frame.fwl.ols("y", waves, group_by=pl.int_range(pl.len()) % 200)
    with pytest.raises(fwl.LimitError, match="5,200 terms"):
        getattr(fwl.plot, plot)(fit)


@pytest.mark.parametrize("name", ["a.b", "a[0]", 'it\'s "x"', "a:Q", "<b>", "a\\b"])
def test_names_stay_text(frame, name):
    frame = frame.rename({"a": name})
    fit = frame.fwl.ols("y", [name, "b"])
    for chart in (
        fwl.plot.coefficients(fit),
        fwl.plot.coefficients([fit, fit]),
        fwl.plot.vif(fit),
        fwl.plot.added_variable(frame, "y", [name, "b"], term=name),
    ):
        assert f">{name}" in drawn(chart)


@pytest.mark.parametrize(
    ("formula", "options", "message"),
    [
        ("y ~ a + sector", {"term": "sector[mill]"}, "numeric regressor"),
        ("y ~ a * sector", {"term": "a"}, "slope for each level"),
        ("y ~ a + I(2 * a)", {"term": "a"}, "is collinear"),
        ("y + b ~ a", {"term": "a"}, "one outcome"),
        ("y ~ a", {"term": "a", "group_by": "sector"}, "no groups"),
        ("y ~ a", {"term": "a", "cluter": "firm"}, "Did you mean 'cluster'"),
        ("y ~ a", {"term": "a", "fit_on": "w"}, "no keyword 'fit_on'"),
    ],
)
@may_warn("rank_deficient")
def test_an_added_variable_plot_that_cannot_be_drawn_says_why(frame, formula, options, message):
    with pytest.raises(fwl.FwlError, match=message):
        fwl.plot.added_variable(frame, formula, **options)


def test_bad_input_says_why(frame):
    fit = frame.fwl.ols("y", "a")
    with pytest.raises(fwl.ArgumentError, match="lacks a column"):
        fwl.plot.residuals(fit, frame.drop("a"))
    with pytest.raises(fwl.DataError, match="No row"):
        fwl.plot.residuals(fit, frame.clear())
    with pytest.raises(fwl.ArgumentError, match="a frame from vif"):
        fwl.plot.vif(frame)
    with pytest.raises(fwl.ArgumentError, match="no term"):
        fwl.plot.coefficients(fit, keep=[])


def test_a_missing_extra_gives_the_install_command(frame, monkeypatch):
    monkeypatch.setitem(sys.modules, "altair", None)
    with pytest.raises(fwl.MissingExtraError, match=r'pip install "\.\[plot\]"'):
        fwl.plot.coefficients(frame.fwl.ols("y", "a"))
