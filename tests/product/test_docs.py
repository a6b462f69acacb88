"""Runs every example in the README, the manual and the docstrings.

`python tests/product/test_docs.py docs/tutorial.md` rewrites the outputs that a page shows.
"""

import ast
import contextlib
import doctest
import importlib
import io
import pkgutil
import re
import sys
import tempfile
import textwrap
from pathlib import Path

import polars as pl
import pytest

import polars_fwl as fwl
from polars_fwl.inference.statistics import FIT_STATUSES, TERM_STATUSES
from polars_fwl.results import schemas
from tests.support.marks import may_warn

ROOT = Path(__file__).resolve().parents[2]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").rglob("*.md"))]
EXAMPLE = re.compile(
    r"^(?P<indent> *)```python\b[^\n]*\n(?P<code>.*?)^ *```$"
    r"(?:\s*^ *```text\b[^\n]*\n(?P<shown>.*?)^ *```$)?",
    re.DOTALL | re.MULTILINE,
)


def run_block(example, names, filename):
    """What a block prints. As in a notebook, that includes the value of a last expression."""
    lines_before = "\n" * example.string.count("\n", 0, example.start("code"))
    module = ast.parse(lines_before + textwrap.dedent(example["code"]), filename)
    last = module.body.pop().value if module.body and isinstance(module.body[-1], ast.Expr) else None
    with contextlib.redirect_stdout(io.StringIO()) as output:
        exec(compile(module, filename, "exec"), names)
        if last and (value := eval(compile(ast.Expression(last), filename, "eval"), names)) is not None:
            print(repr(value))
    return output.getvalue()


def run_page(text, filename):
    """Each example that shows an output, with its real one. Blocks share names, but pages share nothing."""
    names = {"__name__": "__main__"}
    with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder), pl.Config(), fwl.Config():
        results = [(example, run_block(example, names, filename)) for example in EXAMPLE.finditer(text)]
    return [(example, output) for example, output in results if example["shown"] is not None]


def trimmed(text):
    return "".join(f"{line.rstrip()}\n" for line in text.strip("\n").splitlines())


def as_shown(example, output):
    return textwrap.indent(trimmed(output), example["indent"])


def check_page(text, filename):
    for example, output in run_page(text, filename):
        assert trimmed(example["shown"]) == as_shown(example, output), example["code"]


def rewrite_outputs(page):
    text = page.read_text("utf-8")
    for example, output in reversed(run_page(text, str(page))):
        start, end = example.span("shown")
        text = text[:start] + as_shown(example, output) + text[end:]
    page.write_text(text, "utf-8")


def docstrings():
    modules = ["polars_fwl", *(found.name for found in pkgutil.walk_packages(fwl.__path__, "polars_fwl."))]
    finder = doctest.DocTestFinder()
    for name in modules:
        found = finder.find(importlib.import_module(name), globs={"pl": pl, "fwl": fwl})
        yield from (test for test in found if test.examples)


@may_warn("of 314 fits are not ok", "'educ' is absorbed")  # Two pages show what a status means.
@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.relative_to(ROOT).as_posix())
def test_a_page_runs_and_shows_its_real_output(page):
    check_page(page.read_text("utf-8"), str(page))


@pytest.mark.parametrize("docstring", list(docstrings()), ids=lambda test: test.name)
def test_a_docstring_shows_its_real_output(docstring):
    report = []
    with pl.Config(), fwl.Config():
        result = doctest.DocTestRunner(verbose=False).run(docstring, out=report.append)
    assert not result.failed, "".join(report)


@pytest.mark.parametrize("indent", ["", "    "])
@pytest.mark.parametrize("last_line", ["print(a + 1)", "a + 1"])
def test_a_stale_output_is_caught(indent, last_line):
    page = textwrap.indent(
        f"```python\na = 1\n```\n\n```python\n{last_line}\n```\n\n```text\n2\n```\n", indent
    )
    check_page(page, "page")
    with pytest.raises(AssertionError):
        check_page(page.replace("2", "3"), "page")


def test_the_readme_and_the_home_page_link_every_page():
    pages = {page.relative_to(ROOT / "docs").as_posix() for page in PAGES[1:]}
    assert pages <= set(re.findall(r"\]\(docs/([^)#]+)", (ROOT / "README.md").read_text("utf-8")))
    on_home_page = re.findall(r"\]\(([^)#]+)", (ROOT / "docs/index.md").read_text("utf-8"))
    assert pages <= {"index.md", *on_home_page}


def test_the_reference_has_every_public_name():
    text = (ROOT / "docs/reference/api.md").read_text("utf-8")
    documented = {path.rpartition(".")[2] for path in re.findall(r"^::: (\S+)", text, re.MULTILINE)}
    assert set(fwl.__all__) <= documented


def test_the_glossary_has_every_column_status_and_error():
    tables = schemas.TIDY | schemas.GLANCE | schemas.VIF | schemas.VCOV | schemas.EFFECTS | schemas.WALD
    errors = [name for name in fwl.__all__ if name.endswith(("Error", "Warning"))]
    text = (ROOT / "docs/reference/columns.md").read_text("utf-8")
    first_cells = "".join(re.findall(r"^\|[^|]*", text, re.MULTILINE))
    assert {*tables, *FIT_STATUSES, *TERM_STATUSES, *errors} <= set(re.findall(r"`(\w+)`", first_cells))


if __name__ == "__main__":
    for path in sys.argv[1:]:
        rewrite_outputs(Path(path).resolve())
