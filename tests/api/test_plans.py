"""A plan is used again only for the same model on the same schema."""

import polars as pl
import pytest

import polars_fwl as fwl
from tests.support.truth import assert_same_table


def test_the_same_call_on_other_rows_shares_only_the_plan(panel):
    first, second = (rows.fwl.ols("y", ["x1", "sector"], cluster="firm") for rows in (panel, panel[:99]))
    assert first._plan is second._plan
    unshared = panel[:99].fwl.ols("y", [pl.col("x1"), "sector"], cluster="firm")
    assert unshared._plan is not first._plan
    assert_same_table(second.tidy(), unshared.tidy())


@pytest.mark.parametrize("model", [("y", "sector"), ("y ~ sector",)])
def test_another_dtype_is_bound_anew(panel, model):
    levels = ["farm", "mine", "shop"]
    for order in (levels, levels[::-1]):
        fit = panel.cast({"sector": pl.Enum(order)}).fwl.ols(*model)
        assert fit.tidy()["term"][1:].to_list() == [f"sector[{level}]" for level in order[1:]]
    assert panel.with_columns(sector="x1").fwl.ols(*model).tidy()["term"][1] == "sector"


def test_a_list_that_has_changed_and_an_equal_value_of_another_type_are_not_mistaken(panel):
    x = ["x1"]
    panel.fwl.ols("y", x, intercept=True)
    with pytest.raises(fwl.ArgumentError, match="True or False"):
        panel.fwl.ols("y", x, intercept=1.0)
    x.append("x2")
    assert panel.fwl.ols("y", x).tidy().height == 3
