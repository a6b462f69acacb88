"""An `FwlWarning` is an error in these tests, unless a test names its cause."""

import pytest


def may_warn(*causes):
    """Let warnings pass that mention one of the causes. `pytest.warns` checks the warning itself."""
    return pytest.mark.filterwarnings(*(f"ignore:.*{cause}:polars_fwl.FwlWarning" for cause in causes))
