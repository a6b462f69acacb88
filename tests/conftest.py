import pytest

pytest.register_assert_rewrite("tests.support")


@pytest.fixture(scope="session")
def panel():
    """240 rows of 12 firms over 8 years: see `truth.make_panel`."""
    from tests.support.truth import make_panel

    return make_panel()
