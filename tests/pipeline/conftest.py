import pytest

from polars_fwl.estimation import windows


@pytest.fixture(params=["double-double", "Float64 first"])
def either_precision(request, monkeypatch):
    """A rolling fit of a few rows skips the arithmetic that larger ones start with."""
    if request.param == "Float64 first":
        monkeypatch.setattr(windows, "SMALL_JOB", 0)
