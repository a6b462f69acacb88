"""Nesting is seen in the pass that sums the scores, however that pass is split."""

import numpy as np
import polars as pl
import pytest

import polars_fwl as fwl
from tests.support import truth

STRAY = pl.int_range(pl.len()) == pl.len() - 1
STATE = pl.col("firm") // 3


@pytest.mark.parametrize("chunk_rows", [240, 239, 120, 7])
@pytest.mark.parametrize(
    ("changes", "is_nested"),
    [
        pytest.param({}, True, id="nested"),
        pytest.param({"state": (STATE + STRAY) % 4}, False, id="one row is elsewhere"),
        pytest.param({"state": (STATE + (pl.int_range(pl.len()) >= 120)) % 4}, False, id="all move halfway"),
        pytest.param(
            {"state": (STATE + STRAY) % 4, "y": pl.when(~STRAY).then("y")}, True, id="it is missing"
        ),
        pytest.param({"state": (STATE + STRAY) % 4, "w": pl.col("w") * ~STRAY}, True, id="it has no weight"),
    ],
)
def test_an_effect_is_nested_if_every_row_of_the_sample_says_so(panel, chunk_rows, changes, is_nested):
    frame = panel.with_columns(**{"state": STATE, **changes})
    chunked = pl.concat(frame.iter_slices(chunk_rows), rechunk=False)
    absorbed = chunked.fwl.ols("y", "x1", absorb="firm", weights="w", cluster="state")
    dummies = frame.fwl.ols("y", ["x1", fwl.factor("firm")], weights="w", cluster="state")
    n = truth.glance(absorbed)["n_obs"]
    # The 12 dummies and the slope all count in K, unless the nested effect counts as one intercept.
    ratio = np.sqrt((n - 13) / (n - 2)) if is_nested else 1.0
    expected = ratio * truth.by_term(dummies.tidy(), "std_error")["x1"]
    truth.assert_close(absorbed.tidy()["std_error"], [expected])


def test_each_group_has_its_own_answer(panel):
    frame = panel.with_columns(
        state=pl.when(pl.col("region") == "east").then(STATE).otherwise(pl.col("t") % 4)
    )
    together = frame.fwl.ols("y", "x1", absorb="firm", cluster="state", group_by="region").tidy()
    for (region,), rows in frame.group_by("region"):
        alone = rows.fwl.ols("y", "x1", absorb="firm", cluster="state").tidy()
        truth.assert_close(together.filter(region=region)["std_error"], alone["std_error"])
