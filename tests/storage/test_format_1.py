"""Every release must open these files. Never write them again: give a new format a folder of its own.

Each is one of `FITS`, fitted to `rows.parquet`, which is `panel()`.
"""

import json
import re
from pathlib import Path

import polars as pl
import pyarrow as pa
import pytest
from polars.testing import assert_frame_equal

import polars_fwl as fwl
from tests.support import child
from tests.support.damage import members_of
from tests.support.saved_fits import FITS, answers, fitted, saved, with_expressions

FOLDER = Path(__file__).with_name("format_1")
FILES = {path.stem.replace("_", " "): path for path in sorted(FOLDER.glob("*.zip"))}


@pytest.fixture(scope="module")
def frame():
    return pl.read_parquet(FOLDER / "rows.parquet")


def layout(data):
    """What another release must know to read a file: its members, their columns, and its model."""
    members = members_of(data)
    model = json.loads(re.sub(rb'"identity": "\w+"', b'"identity": ""', members["fit.json"]))["model"]
    tables = {name: pa.ipc.open_file(members[name]).schema for name in members if name.endswith(".arrow")}
    return json.loads(members["format.json"])["version"], model, tables


@pytest.mark.parametrize("name", FILES)
def test_a_stored_file_gives_what_a_new_fit_does(frame, name):
    fit = fitted(FITS[name], frame)
    rows = with_expressions(frame, fit)
    found = answers(fwl.load(FILES[name]), rows)
    for call, expected in answers(fit, rows).items():
        if isinstance(expected, str):
            assert found[call] == expected
        elif not call.endswith("printed"):
            assert_frame_equal(found[call], expected, rel_tol=1e-7, abs_tol=1e-9)
    assert layout(saved(fit)) == layout(FILES[name].read_bytes()), "Changing the format needs a new version."


def test_the_manual_names_every_column_and_field():
    page = (FOLDER.parents[2] / "docs/reference/saved-fits.md").read_text("utf-8")
    names = set()
    for path in FILES.values():
        _, model, tables = layout(path.read_bytes())
        names.update(model)
        for name, schema in tables.items():
            if name.startswith("samples") and not name.endswith("tests.arrow"):
                names.update(column.rstrip("0123456789") for column in schema.names)
    assert len(names) > 50
    assert [name for name in names if not re.search(rf"[`.]{name}[A-Z]?`", page)] == []


def test_another_process_scores_a_formula_without_the_extra(frame, tmp_path):
    fit = fitted(FITS["formula"], frame)
    fit.save(tmp_path / "fit.zip")
    script = """
        sys.modules["formulaic"] = None
        import polars as pl, polars_fwl as fwl
        print(json.dumps(fwl.load(sys.argv[1]).augment(pl.read_parquet(sys.argv[2]))["fitted"].to_list()))
    """
    scores = child.run(script, tmp_path / "fit.zip", FOLDER / "rows.parquet")
    assert scores == fit.augment(frame)["fitted"].to_list()
