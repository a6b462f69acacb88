"""Where a window's moments lie."""

import pytest

from polars_fwl.kernels.machine import REGISTER_FLOATS
from polars_fwl.kernels.sliding import plan_table
from polars_fwl.kernels.window_fits import UNROLLED
from polars_fwl.kernels.window_moments import MEANS, Layout, layout_of
from polars_fwl.kernels.window_rows import Variant


def variant(k, precise=False, is_plain=False):
    return Variant(k, precise, is_plain, has_levels=True)


def test_moments_hold_both_halves_of_the_means_and_a_triangle_for_each_half():
    assert layout_of(variant(3)) == Layout(MEANS + 3, MEANS + 6, MEANS + 12, MEANS + 12, MEANS + 15)
    assert layout_of(variant(3, precise=True)).size == MEANS + 21


def test_the_moments_of_every_unrolled_kernel_fit_in_its_registers():
    assert max(layout_of(variant(k, is_plain=True)).size for k, _ in UNROLLED) <= REGISTER_FLOATS


@pytest.mark.parametrize("n_levels", [1, 168])
def test_memory_grows_as_the_root_of_the_window(n_levels):
    short, long = (plan_table(variant(10), n_levels, rows).size for rows in (10**6, 10**8))
    assert long <= 10 * short <= 25 * (n_levels * 10**6) ** 0.5


def test_an_expanding_window_keeps_only_its_tree():
    assert plan_table(variant(10), 168, 0).size == 2 * 168
