import numpy as np
from scipy import stats

from polars_fwl.inference.distributions import MANY_VALUES, t_p_values


def test_many_p_values_are_those_of_few_down_to_tiny_ones():
    df = np.array([np.nan, 0, 1, 3, 19.9, 20, 20.5, 31, 96, 1e3, 1e5, 1e9, np.inf])[:, None]
    sizes = np.concatenate([[0, 1e-300, 1e-9, 1e200, np.inf, np.nan], np.linspace(-37, 37, MANY_VALUES)])
    statistics = np.tile(sizes, (len(df), 1))
    expected = 2 * stats.t.sf(abs(statistics), df)
    np.testing.assert_allclose(t_p_values(statistics, df), expected, rtol=2e-12)
    np.testing.assert_allclose(t_p_values(statistics[:, ::50], df), expected[:, ::50], rtol=2e-12)
