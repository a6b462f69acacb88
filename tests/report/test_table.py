import pickle
import shutil
import subprocess
import sys
from html.parser import HTMLParser

import numpy as np
import polars as pl
import pytest

import polars_fwl as fwl

AWKWARD = ["a_b", "50%", "x|y", "<b>", "*a*", "[1]", "$x$ & #", "{{m^2}}", "a\\b~", "a--b", '"q"']


@pytest.fixture(scope="module")
def frame():
    rng, n = np.random.default_rng(1), 400
    a, b, noise = rng.normal(size=(3, n))
    columns = {"a": a, "b": b, "y": 2 * a + noise, "z": noise, "firm": rng.integers(0, 20, n)}
    return pl.DataFrame(columns | {"sector": rng.choice(["farm", "mill", "shop"], n)})


@pytest.fixture(scope="module")
def fit(frame):
    return frame.fwl.ols("y", ["a", "b", "sector"], absorb="firm", cluster="firm")


@pytest.fixture(scope="module")
def awkward(frame):
    rng = np.random.default_rng(2)
    named = frame.with_columns(pl.Series(name, rng.normal(size=frame.height)) for name in AWKWARD)
    fit = named.fwl.ols("y", AWKWARD, intercept=False)
    return fwl.table(dict.fromkeys(AWKWARD[:4] + AWKWARD[7:8], fit), title="<i>5% {{a}}", notes="# _n_")


def cells(table, label, below=0):
    rows = table.to_frame().rows()
    return list(rows[[row[0] for row in rows].index(label) + below][1:])


def texts_of(markup):
    parser, found = HTMLParser(), []
    parser.handle_data = lambda text: found.append(text.strip())
    parser.feed(markup)
    return found


def test_cells_are_read_from_the_fits(frame, fit):
    table = fwl.table([frame.fwl.ols("y", "a"), fit], digits=4)
    term, glance = fit.tidy().row(0, named=True), fit.glance().row(0, named=True)
    assert table.to_frame().columns == ["term", "(1)", "(2)"]
    assert cells(table, "a")[1] == f"{term['estimate']:.4f}***"
    assert cells(table, "a", below=1)[1] == f"({term['std_error']:.4f})"
    assert cells(table, "b")[0] == ""
    assert cells(table, "Absorbed: firm") == ["No", "Yes"]
    assert cells(table, "Observations") == ["400", "400"]
    assert cells(table, "Within R²") == ["", f"{glance['r_squared_within']:.3f}"]
    assert cells(table, "Standard errors") == ["iid", "cluster(firm)"]


def test_a_shared_covariance_is_a_note(fit):
    assert "Standard errors in parentheses: cluster(firm)." in repr(
        pickle.loads(pickle.dumps(fwl.table(fit)))
    )


def test_groups_and_outcomes_are_columns_and_lazy_fits_are_collected(frame):
    grouped = frame.lazy().fwl.ols(["y", "z"], "a", group_by="sector")
    table = fwl.table(grouped, digits=5, stars=None)
    assert table.to_frame().columns[1:3] == ["sector = farm, y", "sector = farm, z"]
    assert cells(table, "a") == [f"{v:.5f}" for v in grouped.collect().tidy().filter(term="a")["estimate"]]


def test_fama_macbeth_stands_beside_ols(frame, fit):
    means = frame.fwl.fama_macbeth("y", "a", time="firm")
    table = fwl.table({"OLS": fit, "FM": means}, digits=3)
    assert cells(table, "a")[1] == f"{means.tidy()['estimate'][1]:.3f}***"
    assert (cells(table, "Periods"), cells(table, "Observations")) == (["", "20"], ["400", "400"])


def test_fama_macbeth_shows_what_it_absorbed(frame):
    plain, within = (frame.fwl.fama_macbeth("y", "a", time="sector", absorb=own) for own in ([], "firm"))
    assert within.absorbed == ("firm",)
    assert cells(fwl.table([plain, within]), "Absorbed: firm") == ["No", "Yes"]


@pytest.mark.parametrize("key", ["*", "^.*$", "^a$", "n_periods", "key_1"])
def test_a_group_key_may_have_any_name(frame, key):
    frame = frame.with_columns((pl.col("firm") % 2).alias(key))
    fits = [frame.fwl.ols("y", group_by=key), frame.fwl.fama_macbeth("y", time="sector", group_by=key)]
    table = fwl.table(fits)
    assert table.to_frame().columns[3:] == [f"(2), {key} = 0", f"(2), {key} = 1"]
    assert cells(table, "Periods") == ["", "", "3", "3"]
    assert repr(fits[0]).startswith(f"OLS of y, {key} = 0")


def test_keep_orders_drop_removes_and_labels_rename(fit):
    table = fwl.table(fit, keep=["sector", "a"], drop="sector[mill]", labels={"a": "A"}, statistics="aic")
    terms = ["Outcome", "sector[shop]", "", "A", "", "Absorbed: firm", "AIC"]
    assert table.to_frame()["term"].to_list() == terms


def test_stars_follow_the_levels(fit):
    p_value = fit.tidy()["p_value"][1]
    assert cells(fwl.table(fit, stars=[p_value * 0.99, p_value * 1.01]), "b")[0].count("*") == 1


@pytest.mark.parametrize("scale", [1e-12, 1e-4, 1e-2, 1, 1e3, 1e7, 1e15])
def test_digits_suit_the_magnitude(frame, scale):
    fit = frame.with_columns(pl.col("y") * scale).fwl.ols("y", "a")
    shown = [cells(fwl.table(fit), "a", below)[0] for below in (0, 1)]
    numbers = [float(text.strip("(*)").replace(",", "")) for text in shown]
    assert numbers == pytest.approx(fit.tidy()["estimate", "std_error"].row(1), rel=0.02, abs=0)
    assert max(map(len, shown)) <= 13


@pytest.mark.parametrize(
    ("estimate", "error", "shown"),
    [
        (123.456, 0.0006, ["123.456", "(0.00060)"]),
        (123.456, 0.00004, ["123.456", "(0.000040)"]),
        (123.456, 4e-6, ["123.456", "(4.00e-06)"]),
        (1234567.0, 3.2, ["1,234,567", "(3.2)"]),
        (1.5, 0.25, ["1.50", "(0.25)"]),
    ],
)
def test_an_error_shows_two_digits(estimate, error, shown):
    table = fwl.table(pl.DataFrame({"y": [estimate - error, estimate + error]}).fwl.ols("y"), stars=None)
    assert cells(table, "(Intercept)") + cells(table, "(Intercept)", below=1) == shown


def test_every_column_of_glance_can_be_shown(fit):
    glance = fit.glance().row(0, named=True)
    table = fwl.table(fit, statistics=list(glance), labels={name: f"<{name}>" for name in glance})
    for name, value in glance.items():
        (text,) = cells(table, f"<{name}>")
        if isinstance(value, str):
            assert text == value
        else:
            assert float(text.replace(",", "")) == pytest.approx(value, rel=0.01, abs=0), name


@pytest.mark.parametrize(("value", "text"), [(None, "null"), (True, "True"), ({"a": 1}, "{'a': 1}")])
def test_a_group_has_one_label_everywhere(frame, value, text):
    keys = pl.Series([value, {"a": 2} if isinstance(value, dict) else False] * 200)
    fit = frame.with_columns(g=keys).fwl.ols("y", "a", group_by="g")
    assert f"g = {text}" in fwl.table(fit).to_frame().columns
    assert f"OLS of y, g = {text}" in repr(fit).splitlines()
    assert f"g = {text}, a" in fwl.plot.vif(fit).data["term"]


def test_what_was_not_estimated_says_why(frame):
    with pytest.warns(fwl.FwlWarning):
        table = fwl.table(frame.with_columns(twice=2 * pl.col("a")).fwl.ols("y", ["a", "twice"]))
    assert (cells(table, "twice"), cells(table, "Status")) == (["collinear"], ["rank deficient"])


def test_names_stay_text_in_html(awkward):
    texts = texts_of(awkward._repr_html_())
    assert {*AWKWARD, "<i>5% {{a}}", "# _n_"} <= set(texts)
    assert texts.count("{{m^2}}") == texts.count("<b>") == 2


def test_names_stay_text_in_markdown(awkward):
    markdown_it = pytest.importorskip("markdown_it")
    markup = markdown_it.MarkdownIt().enable("table").render(awkward.to_markdown())
    assert {*AWKWARD, "<i>5% {{a}}", "# _n_"} <= set(texts_of(markup))


@pytest.mark.parametrize(("name", "sign"), [("a^2:b^2", "^"), ("@a", "@"), ("{.a}", "{"), ("a==b==c", "==")])
def test_markdown_hides_what_other_dialects_read_as_markup(fit, name, sign):
    markdown = fwl.table(fit, labels={"a": name}).to_markdown()
    assert sign not in markdown
    assert name in texts_of(pytest.importorskip("markdown_it").MarkdownIt().enable("table").render(markdown))


def test_names_are_escaped_in_latex(awkward):
    latex = awkward.to_latex()
    for escaped in (r"a\_b", r"50\%", r"x\textbar{}y", r"\textless{}b\textgreater{}", "{}*a*", "a-{}-b"):
        assert escaped in latex
    assert latex.isascii()


@pytest.mark.skipif(not shutil.which("pdflatex"), reason="needs pdflatex")
def test_latex_compiles(awkward, fit, tmp_path):
    tables = awkward.to_latex() + fwl.table(fit).to_latex()
    document = r"\documentclass{article}\usepackage{booktabs}\begin{document}" + tables + r"\end{document}"
    (tmp_path / "tables.tex").write_text(document)
    run = subprocess.run(
        ["pdflatex", "-interaction=nonstopmode", "tables"], cwd=tmp_path, capture_output=True
    )
    assert run.returncode == 0, run.stdout


def test_only_html_and_latex_need_the_extra(fit, monkeypatch):
    monkeypatch.setitem(sys.modules, "great_tables", None)
    table = fwl.table(fit)
    assert "Observations" in table.to_markdown()
    assert table._repr_html_() is None
    for method in (table.to_html, table.to_latex):
        with pytest.raises(fwl.MissingExtraError, match=r'pip install "\.\[tables\]"'):
            method()


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"keep": "sectr[mill]"}, "Did you mean"),
        ({"digits": -1}, "digits must"),
        ({"stars": True}, "stars must"),
        ({"labels": ["a"]}, "labels must"),
        ({"statistics": "r_square"}, "Did you mean 'r_squared'"),
        ({"fits": []}, "no model"),
        ({"fits": pl.DataFrame()}, "is a DataFrame"),
    ],
)
def test_bad_arguments_say_why(fit, options, message):
    with pytest.raises(fwl.ArgumentError, match=message):
        fwl.table(**{"fits": fit, **options})


def test_too_many_models_are_refused(frame):
    many = pl.concat([frame] * 3).fwl.ols("y", group_by="a")
    with pytest.raises(fwl.LimitError, match="400 models"):
        fwl.table(many)


def test_the_limit_counts_the_models_of_all_fits(frame):
    hundred = frame.fwl.ols("y", group_by=pl.int_range(pl.len()) % 100)
    assert fwl.table([hundred] * 2).to_frame().width == 201
    with pytest.raises(fwl.LimitError, match="201 models"):
        fwl.table([hundred, hundred, frame.fwl.ols("y")])


def test_trends_of_different_degrees_are_different_rows(frame):
    fits = [
        frame.fwl.ols("y", absorb=term)
        for term in (fwl.trend("a"), fwl.trend("a", 2), fwl.fourier("a", 7, 3))
    ]
    assert [fit.absorbed for fit in fits] == [("trend(a)",), ("trend(a, 2)",), ("fourier(a, 7, 3)",)]
    assert ("Absorbed: trend(a, 2)", "No", "Yes", "No") in fwl.table(fits).to_frame().rows()
