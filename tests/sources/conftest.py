import pytest

import polars_fwl as fwl
from polars_fwl.sources import spilled_rows


@pytest.fixture(autouse=True)
def temporary_folder_is_a_disk(monkeypatch):
    monkeypatch.setattr("polars_fwl.runtime.spill_file.MOUNTS", "no such table")


@pytest.fixture
def spilled():
    with fwl.Config(memory_budget=0):
        yield


@pytest.fixture
def not_kept(spilled, monkeypatch):
    """The disk has no room for the rows, so each pass runs the query."""
    monkeypatch.setattr(spilled_rows, "DISK_SHARE", 0.0)


@pytest.fixture(params=["held", "spilled", "not_kept"])
def keeping(request):
    """Each thing that can become of a query's rows."""
    if request.param != "held":
        request.getfixturevalue(request.param)
    return request.param
