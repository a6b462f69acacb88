import re
import shutil
import subprocess

import numpy as np
import polars as pl
import pytest

import polars_fwl as fwl
from tests.report.test_table import AWKWARD

LONG = {
    "y": "Logarithm of the hourly wage",
    "a": "Years of completed schooling at the first interview",
    "b": "Member of a union",
}


@pytest.fixture(scope="module")
def fit():
    a, b, noise = np.random.default_rng(1).normal(size=(3, 400))
    frame = pl.DataFrame({"a": a, "b": b, "y": noise - a / 2 - b / 3, "firm": np.arange(400) % 20})
    return frame.fwl.ols("y ~ a * b | firm", cluster="firm")


@pytest.fixture(scope="module")
def long():
    frame = pl.DataFrame({"y": np.random.default_rng(1).normal(size=400), "b": np.arange(400) % 50})
    return frame.fwl.ols("y", fwl.factor("b"))


def test_rows_continue_on_further_pages_with_their_errors(long):
    latex = fwl.table(long, title="Wages").to_latex()
    assert latex.count(r"\toprule") == latex.count("& (1) ") == 3
    assert re.findall(r"\nb\[(\d+)\] & .*\n & \(", latex) == [str(level) for level in range(1, 50)]


def test_text_is_escaped(fit):
    latex = fwl.table(fit, rows=dict.fromkeys([*AWKWARD, "Δβ ≤ λ"], "")).to_latex()
    for escaped in (r"a\_b", r"50\%", r"x\textbar{}y", r"\textless{}b\textgreater{}", "{}*a*", "a-{}-b"):
        assert escaped in latex
    assert "\n{}[1] &" in latex
    assert r"$\Delta$$\beta$ $\le$ $\lambda$" in latex
    assert latex.isascii()


def test_a_label_follows_a_caption(fit):
    assert "\\caption{Wages}\n\\label{tab:a_b}" in fwl.table(fit, title="Wages").to_latex(label="tab:a_b")
    assert "\\caption{}\n\\label{tab:a}" in fwl.table(fit).to_latex(label="tab:a")


def test_a_bare_tabular_is_whole_and_alone(fit):
    latex = fwl.table([fit] * 10, title="Wages", labels=LONG).to_latex(bare=True)
    assert re.findall(r"\\(?:begin|end)\{(\w+)\}", latex) == ["tabular", "tabular"]
    assert not re.search("Wages|parbox|fontsize|parentheses", latex)


@pytest.mark.parametrize(("n_models", "width", "n_blocks"), [(5, None, 1), (10, None, 2), (10, 470, 1)])
def test_columns_continue_in_blocks_only_if_they_must(fit, n_models, width, n_blocks):
    latex = fwl.table([fit] * n_models, title="Wages").to_latex(width=width)
    assert latex.count(r"\begin{table}") == n_blocks
    assert latex.count(r"\caption") == latex.count("in parentheses") == 1
    assert re.findall(r"& \((\d+)\)", latex) == [str(number + 1) for number in range(n_models)]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"label": "a}b"}, "label must"),
        ({"label": "tab:a", "bare": True}, "takes no label"),
        ({"width": 6.5}, "number of points"),
        ({"lable": "a"}, "Did you mean 'label'"),
    ],
)
def test_bad_options_say_why(fit, options, message):
    with pytest.raises(fwl.ArgumentError, match=message):
        fwl.table(fit).to_latex(**options)


@pytest.mark.skipif(not shutil.which("pdflatex"), reason="needs pdflatex")
def test_tables_compile_and_fit_a_plain_article(fit, long, tmp_path):
    tables = [fwl.table(fit, rows=dict.fromkeys(AWKWARD, "[x]"), title="<i>5% {{a}}", notes=AWKWARD)]
    for n_models in range(1, 13):
        titled = {f"Random effects, WAVE {number}": fit for number in range(n_models)}
        tables += [
            fwl.table([fit] * n_models, digits=2 + n_models % 4),
            fwl.table({"Men": titled, "Women and children": [fit]}, labels=LONG, title="Wages"),
        ]
    tables += [fwl.table([long] * count, labels=LONG, title="Wages", notes=AWKWARD) for count in (1, 5, 7)]
    body = "\\clearpage\n".join(table.to_latex() for table in tables)
    document = r"\documentclass{article}\usepackage{booktabs}\begin{document}" + body + r"\end{document}"
    (tmp_path / "tables.tex").write_text(document)
    command = ["pdflatex", "-interaction=nonstopmode", "-draftmode", "tables"]
    run = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    assert run.returncode == 0, run.stdout
    assert "Overfull" not in run.stdout
    assert "too large for page" not in run.stdout
