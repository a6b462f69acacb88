import pickle
import re
import sys
from html.parser import HTMLParser
from itertools import pairwise

import numpy as np
import polars as pl
import polars.selectors as cs
import pytest

import polars_fwl as fwl
from polars_fwl.report.markup import MINUS, TIMES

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
    plain, within = (frame.fwl.fama_macbeth("y", "a", time="sector", absorb=term) for term in ([], "firm"))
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
    assert glance.pop("trend_origin") is None  # A row that no model has is left out.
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


def test_only_html_needs_the_extra(fit, monkeypatch):
    monkeypatch.setitem(sys.modules, "great_tables", None)
    table = fwl.table(fit)
    assert "Observations" in table.to_markdown()
    assert table._repr_html_() is None
    assert "Observations" in table.to_latex()
    for method in (table.to_html, table.to_gt):
        with pytest.raises(fwl.MissingExtraError, match=r'pip install "\.\[tables\]"'):
            method()


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"digits": -1}, "digits must"),
        ({"stars": True}, "stars must"),
        ({"labels": ["a"]}, "labels must"),
        ({"statistics": "r_square"}, "Did you mean 'r_squared'"),
        ({"keep": pl.col("a") + 1}, "names of terms and selectors"),
        ({"rows": ["a"]}, "rows must"),
        ({"rows": {"Sample": ["All", "Men"]}}, "fills 2 of the table's columns, and there are 1"),
        ({"rows": {"Sample": {"(1)": "All"}}}, "must list its cells"),
        ({"fits": {"a": {"b": {"c": None}}}}, "not dict"),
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


def shown_terms(table):
    labels = table.to_frame()["term"].to_list()
    return [label for label, below in pairwise(labels) if below == ""]


@pytest.mark.parametrize("parts", [("a", "b"), ("a", "sector"), ("sector", "C(half)", "a")])
def test_an_interaction_is_one_row_in_any_order(frame, parts):
    frame = frame.with_columns(half=pl.col("firm") % 2)
    fits = [frame.fwl.ols(f"y ~ {':'.join(order)}") for order in (parts, parts[::-1])]
    table = fwl.table(fits, digits=5)
    assert shown_terms(table) == fits[0].tidy()["term"].to_list()
    assert all(left == right for _, left, right in table.to_frame().rows())
    assert fwl.plot.coefficients(fits).data["estimate"].null_count() == 0


def test_a_term_answers_to_its_name_in_any_order(frame):
    fit = frame.fwl.ols("y ~ a * b + a:sector")
    table = fwl.table(fit, keep=["b:a", "sector:a"], drop="sector[mill]:a", labels={"b:a": "Both"})
    assert shown_terms(table) == ["Both", "a:sector[shop]"]


def test_labels_reach_levels_parts_effects_and_clusters(frame):
    absorbed = [fwl.interact("firm", "sector"), fwl.trend("b", per="firm")]
    fits = [
        frame.fwl.ols("y ~ a * sector", cluster="firm"),
        frame.fwl.ols("y", "a", absorb=absorbed, cluster="firm"),
    ]
    labels = {"a": "Age", "sector": "Sector", "sector[shop]": "Retail", "firm": "Firm", "(": "never"}
    table = fwl.table(fits, labels=labels, drop="(Intercept)")
    products = [f"Age {TIMES} Sector = mill", f"Age {TIMES} Retail"]
    assert shown_terms(table) == ["Age", "Sector = mill", "Retail", *products]
    assert (
        cells(table, "Absorbed: Firm:Sector") == cells(table, "Absorbed: trend(b) per Firm") == ["No", "Yes"]
    )
    assert "in parentheses: cluster(Firm)." in table.to_text()
    assert "in parentheses: by firm." in fwl.table(fits, labels={"cluster(firm)": "by firm"}).to_text()


def test_labels_reach_the_pieces_of_a_title(frame):
    fit = frame.fwl.ols(["y", "z"], group_by="sector")
    labels = {"sector": "Trade", "y": "Wage", "sector = mill": "Mills", "sector = farm, z": "Other"}
    titles = fwl.table(fit, labels=labels).to_frame().columns[1:4]
    assert titles == ["Trade = farm, Wage", "Other", "Mills, Wage"]


def test_names_and_levels_may_hold_colons_and_brackets(frame):
    frame = frame.select("y", pl.col("a").alias("a:b[1]"), s=pl.format("{}]:[", "sector"))
    fit = frame.fwl.ols("y", ["a:b[1]", "s", fwl.interact("s", "a:b[1]")])
    table = fwl.table(fit, labels={"a:b[1]": "A", "s": "S"}, keep=["a:b[1]", "a:b[1]:s[mill]:[]"])
    assert shown_terms(table) == ["A", f"S = mill]:[ {TIMES} A"]


@pytest.mark.parametrize(
    ("options", "terms"),
    [
        ({"keep": cs.starts_with("sector")}, ["sector[mill]", "sector[shop]"]),
        ({"keep": ["b", cs.all()], "drop": cs.contains("mill")}, ["b", "a", "sector[shop]"]),
        ({"keep": ~cs.matches(r"\[")}, ["a", "b"]),
        ({"keep": ["absent", "b"]}, ["b"]),
        ({"keep": cs.by_name("b", "absent", "sector")}, ["b", "sector[mill]", "sector[shop]"]),
        ({"drop": ["absent", cs.ends_with("absent"), pl.col("gone"), "sector"]}, ["a", "b"]),
    ],
)
def test_keep_and_drop_take_selectors_and_pass_over_unknown_names(fit, options, terms):
    assert shown_terms(fwl.table(fit, **options)) == terms
    assert fwl.plot.coefficients(fit, **options).data["term"].to_list() == terms


def test_a_table_may_keep_no_term(fit):
    table = fwl.table(fit, keep="absent", statistics="y_mean")
    assert table.to_frame()["term"].to_list() == ["Outcome", "Absorbed: firm", "Mean of outcome"]


def test_contrasts_are_a_column_or_a_row(frame):
    fit = frame.fwl.ols("y", ["a", "b"], group_by="sector")
    ratios = fit.contrast("b / a")
    expected = [f"{value:.4f}" for value in ratios["estimate"]]
    assert cells(fwl.table([fit, ratios], digits=4, stars=None), "b / a") == ["", "", "", *expected]
    assert cells(fwl.table(fit, rows={"Ratio": ratios}, digits=4, stars=None), "Ratio") == expected


def test_headings_and_a_shared_outcome_are_written_once(frame, fit):
    table = fwl.table(
        {"Plain": [fit, fit], "Others": {"Third": fit, "Noise": frame.fwl.ols("z", "a")}},
        labels={"y": "Wage"},
    )
    assert table.to_frame().columns[1:] == ["Plain, (1)", "Plain, (2)", "Others, Third", "Others, Noise"]
    assert cells(table, "Outcome") == ["Wage", "Wage", "Wage", "z"]
    for text in (table.to_text(), table.to_markdown(), table.to_latex()):
        assert text.count("Wage") == 1
    header = table.to_html().partition("<tbody")[0]
    assert re.findall(r'colspan="(\d)"[^>]*>\s*<span[^>]*>(\w+)', header) == [
        ("3", "Wage"),
        ("1", "z"),
        ("2", "Plain"),
        ("2", "Others"),
    ]
    assert re.findall(r"\\cmidrule\(.*?\)\{(.*?)\}", table.to_latex()) == ["2-4", "5-5", "2-3", "4-5"]


def test_rows_of_the_users_are_formatted_by_kind(fit):
    rows = {
        "Sample": "All",
        "Trends": [True, None],
        "Towns": np.array([1200, 3]),
        "P-value": pl.Series([0.01234, float("nan")]),
    }
    table = fwl.table([fit, fit], rows=rows)
    shown = [cells(table, label) for label in rows]
    assert shown == [["All", "All"], ["Yes", ""], ["1,200", "3"], ["0.0123", ""]]


@pytest.fixture
def contrasts():
    numbers = {"estimate": [1.5, -0.25], "std_error": [0.25, 0.5], "p_value": [0.001, 0.6]}
    frame = pl.DataFrame({"outcome": "y", "term": ["a + b", "a"], **numbers})
    return frame.with_columns(conf_low=pl.col("estimate") - 1, conf_high=pl.col("estimate") + 1)


def test_a_frame_of_estimates_is_a_column(fit, contrasts):
    table = fwl.table({"Fit": fit, "Sums": contrasts.lazy()}, digits=2)
    assert cells(table, "a + b") + cells(table, "a + b", below=1) == ["", "1.50***", "", "(0.25)"]
    assert cells(table, "a")[1] == "-0.25"
    # The frame does not say what was absorbed, or where its errors come from.
    assert cells(table, "Absorbed: firm") == ["Yes", ""]
    assert cells(table, "Standard errors") == ["cluster(firm)", ""]
    assert fwl.plot.coefficients(contrasts).data["conf_high"].to_list() == [2.5, 0.75]


def test_tidy_lines_up_with_its_fit(frame):
    fit = frame.fwl.ols("y ~ a * b", group_by="sector")
    rows = fwl.table([fit, fit.tidy()], statistics=None).to_frame().rows()[:-1]
    assert len(rows) == 9
    assert all(row[1:4] == row[4:] for row in rows)


def test_frames_of_estimates_fill_a_row(frame, fit, contrasts):
    grouped = frame.fwl.ols("y", "a", group_by="sector")
    row = [contrasts.head(1), None, grouped.tidy().filter(term="a")]
    table = fwl.table([fit, fit, grouped], rows={"Total": row}, digits=2)
    assert cells(table, "Total") == ["1.50***", "", *cells(table, "a")[2:]]
    assert cells(table, "Total", below=1) == ["(0.25)", "", *cells(table, "a", below=1)[2:]]


def test_an_ambiguous_frame_is_refused(fit, contrasts):
    with pytest.raises(fwl.ArgumentError, match="several terms"):
        fwl.table([fit, fit], rows={"Total": contrasts})
    with pytest.raises(fwl.ArgumentError, match="twice"):
        fwl.table(pl.concat([contrasts, contrasts]))


def test_only_wrapped_strings_are_markup(frame):
    age = fwl.Markup("CO2", latex="CO$_2$", html="CO<sub>2</sub>", markdown="*CO2*")
    fit = frame.rename({"b": "<b_1>"}).fwl.ols("y", fwl.interact("a", "<b_1>"))
    table = pickle.loads(pickle.dumps(fwl.table(fit, labels={"a": age})))
    assert f"CO2 {TIMES} <b_1>" in table.to_text()
    assert r"CO$_2$ $\times$ \textless{}b\_1\textgreater{}" in table.to_latex()
    assert f"CO<sub>2</sub> {TIMES} &lt;b_1&gt;" in table.to_html()
    assert rf"*CO2* {TIMES} &#60;b\_1&#62;" in table.to_markdown()


def test_markup_goes_wherever_text_does(fit):
    marked = [fwl.Markup(f"<i>$x_{place}$</i>") for place in range(8)]
    table = fwl.table(
        {marked[0]: {marked[1]: fit}},
        labels={"y": marked[2], "firm": marked[3]},
        rows={marked[4]: marked[5]},
        title=marked[6],
        notes=marked[7],
    )
    for text in (table.to_latex(), table.to_html(), table.to_markdown()):
        assert all(markup in text for markup in marked)


def test_save_goes_by_suffix_in_utf8(frame, tmp_path):
    table = fwl.table(frame.fwl.ols("y", (-pl.col("a")).alias("Δa")))
    for name, text in {"t.txt": table.to_text(), "t.MD": table.to_markdown()}.items():
        table.save(tmp_path / name)
        assert (tmp_path / name).read_text("utf-8") == text + "\n"
    table.save(str(tmp_path / "t.tex"), label="tab:t")
    assert (tmp_path / "t.tex").read_text("utf-8") == table.to_latex(label="tab:t")
    table.save(tmp_path / "t.csv")
    assert pl.read_csv(tmp_path / "t.csv").equals(table.to_frame())
    table.save(tmp_path / "t.html")
    page = (tmp_path / "t.html").read_text("utf-8")
    assert 'charset="utf-8"' in page
    assert f">{MINUS}" in page
    with pytest.raises(fwl.ArgumentError, match=r"must end in one of \.tex"):
        table.save(tmp_path / "t.docx")
    with pytest.raises(fwl.ArgumentError, match="only to LaTeX"):
        table.save(tmp_path / "t.md", bare=True)


def test_terms_that_print_alike_stay_different(frame):
    first, second = (frame.fwl.ols("y", pl.col(name).abs().alias("size")) for name in ("a", "b"))
    table = fwl.table([first, second, first], digits=5, stars=None, keep="size")
    of_a, of_b = (f"{fit.tidy()['estimate'][1]:.5f}" for fit in (first, second))
    assert (cells(table, "size"), cells(table, "size #2")) == ([of_a, "", of_a], ["", of_b, ""])
    assert shown_terms(fwl.table([first, second], labels={"size #2": "B"}))[1:] == ["size", "B"]
    assert fwl.plot.coefficients([first, second]).data["term"].n_unique() == 2


def test_functions_that_print_alike_stay_different(frame):
    functions = [lambda column: column**2, lambda column: column**3]
    terms = [pl.col("a").map_batches(function, pl.Float64, is_elementwise=True) for function in functions]
    assert len(shown_terms(fwl.table([frame.fwl.ols("y", term, intercept=False) for term in terms]))) == 2


def test_one_expression_is_one_row_under_any_name(frame):
    fits = [frame.fwl.ols("y", pl.col("a").abs().alias(name)) for name in ("size", "magnitude")]
    assert shown_terms(fwl.table(fits)) == ["(Intercept)", "size"]
    assert "" not in cells(fwl.table(fits, keep="magnitude"), "size")


def test_absorbed_terms_go_by_their_expressions_too(frame):
    halves, thirds = ((pl.col("firm") % count).alias("block") for count in (2, 3))
    terms = [fwl.interact("firm", "sector"), fwl.interact("sector", "firm"), halves, thirds]
    table = fwl.table([frame.fwl.ols("y", "a", absorb=term) for term in terms])
    assert cells(table, "Absorbed: firm:sector") == ["Yes", "Yes", "No", "No"]
    assert cells(table, "Absorbed: block #2") == ["No", "No", "No", "Yes"]


def test_event_time_runs_forwards_and_a_pooled_end_is_a_row_of_its_own(frame):
    frame = frame.with_columns(year=pl.int_range(pl.len()) % 5, start=pl.when(pl.col("firm") < 9).then(2))
    fits = [
        frame.fwl.ols("y", [fwl.event_time("year", "start", window=ends), "a"]) for ends in [(-1, 1), None]
    ]
    table = fwl.table(fits, labels={"event_time": "k"}, drop="(Intercept)")
    assert shown_terms(table) == ["k = -2", "k = 0", "k ≥ 1", "k = 1", "k = 2", "a"]


@pytest.fixture(scope="module")
def instrumented(frame):
    u, v = np.random.default_rng(4).normal(size=(2, frame.height))
    return frame.with_columns(u=pl.col("a") + u, v=pl.col("b") + v)


def test_first_stages_are_columns_and_their_f_is_a_row(instrumented):
    iv = instrumented.fwl.iv("y ~ 1 | a ~ u", vcov="HC1")
    first = instrumented.fwl.ols("a", "u", vcov="HC1")
    table = fwl.table([instrumented.fwl.ols("y", "a"), iv.first_stage(), iv], digits=4, stars=None)
    assert cells(table, "Outcome") == ["y", "a", "y"]
    assert cells(table, "u") == ["", f"{first.coef('u'):.4f}", ""]
    assert cells(table, "a")[1:] == ["", f"{iv.coef('a'):.4f}"]
    assert cells(table, "First-stage F") == ["", "", f"{(first.coef('u') / first.se('u')) ** 2:.1f}"]


def test_each_endogenous_term_and_group_has_its_own_f(instrumented):
    both = instrumented.lazy().fwl.iv("y ~ 1 | a + b ~ u + v", group_by="sector")
    table = fwl.table([instrumented.fwl.iv("y ~ 1 | b ~ v"), both], labels={"a": "Age"})
    tests = both.collect().iv_tests()
    for label, test in [("First-stage F", "first_stage"), ("Conditional F", "conditional_first_stage")]:
        expected = [f"{value:.1f}" for value in tests.filter(test=test, term="a")["statistic"]]
        assert cells(table, f"{label}: Age") == ["", *expected]
    assert all(cells(table, "First-stage F: b"))


def test_the_other_tests_of_instruments_show_their_p_values(instrumented):
    iv = instrumented.fwl.iv(["y", "z"], endogenous="a", instruments=["u", "v"])
    names = ["anderson_rubin", "wu_hausman", "overidentification"]
    table = fwl.table(iv, statistics=names, labels={name: name for name in names})
    for name in names:
        expected = iv.iv_tests().filter(test=name)["p_value"].to_list()
        assert list(map(float, cells(table, name))) == pytest.approx(expected, rel=0.01, abs=0)
