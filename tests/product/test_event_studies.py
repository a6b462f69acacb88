"""What the how-to on event studies computes, against pyfixest."""

import contextlib

import numpy as np
import polars as pl
import pyfixest
import pytest

from tests.product.test_docs import EXAMPLE, ROOT, run_block
from tests.support.truth import assert_close

pytestmark = pytest.mark.filterwarnings("ignore:::pyfixest", "ignore::FutureWarning")


@pytest.fixture(scope="module")
def page(tmp_path_factory):
    """The names that its code defines."""
    path, names = ROOT / "docs/how-to/event-studies.md", {}
    with contextlib.chdir(tmp_path_factory.mktemp("page")), pl.Config():
        for example in EXAMPLE.finditer(path.read_text("utf-8")):
            run_block(example, names, str(path))
    return names


@pytest.fixture
def states(page):
    k = (pl.col("year") - pl.col("start")).fill_null(-1)
    columns = {"k": k, "pooled": k.clip(-4, 3), "treated": k >= 0, "start": pl.col("start").fill_null(0)}
    return page["states"].with_columns(**columns).to_pandas()


def test_two_way_effects_and_pre_trends(page, states):
    theirs = pyfixest.feols("homicide ~ i(pooled, ref=-1) | state + year", states, vcov={"CRV1": "state"})
    ours = page["two_way"]
    assert ours.glance()["n_obs"].item() == 550
    assert_close(ours.tidy()["estimate", "std_error", "p_value"], theirs.tidy().iloc[:, [0, 1, 3]], 1e-6)
    leads = theirs.coef().to_numpy()[:3]
    statistic = leads @ np.linalg.solve(theirs._vcov[:3, :3], leads) / 3
    assert ours.wald(*ours.tidy()["term"][:3])["statistic"].item() == pytest.approx(statistic)


def test_sun_and_abraham(page, states):
    fit = pyfixest.event_study(states, "homicide", "state", "year", "start", estimator="saturated")
    theirs = fit.aggregate().loc[page["averages"]["k"].to_list(), ["Estimate", "Std. Error"]]
    assert_close(page["sun_abraham"]["estimate", "std_error"], theirs, 1e-6)


def test_imputation(page, states):
    def did2s(second_stage):
        return pyfixest.did2s(states, "homicide", "~ 0 | state + year", second_stage, "treated", "state")

    by_period = page["gaps"].group_by(page["k"]).agg(pl.col("gap").mean()).sort("k")
    assert_close(by_period["gap"], did2s("~ i(k, ref=-1)").coef().iloc[-5:], 1e-5)
    overall = did2s("~ treated")
    assert page["gaps"]["gap"].mean() == pytest.approx(overall.coef().iloc[-1], rel=1e-5)
    # A jackknife is a little larger than their sandwich.
    assert 1 < page["error"] / overall.se().iloc[-1] < 1.1
