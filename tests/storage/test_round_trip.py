import pytest

from tests.support.saved_fits import (
    FITS,
    MORE_FITS,
    answers,
    differences,
    fitted,
    loaded,
    panel,
    saved,
    with_expressions,
)

ALL_FITS = FITS | MORE_FITS


@pytest.fixture(scope="module")
def frame():
    return panel()


@pytest.mark.parametrize("name", ALL_FITS)
def test_a_loaded_fit_gives_the_same_bits(frame, name):
    fit = fitted(ALL_FITS[name], frame)
    again = loaded(data := saved(fit))
    rows = with_expressions(frame, fit)
    expected = answers(fit, rows)
    assert not isinstance(expected["augment"], str)
    assert differences(answers(again, rows), expected) == []
    assert saved(again) == data
