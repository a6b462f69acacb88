"""The connected sets within which absorbed effects can be compared, and the other counts of a fit."""

import numpy as np
import polars as pl
import pytest
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components

import polars_fwl as fwl
from tests.support.truth import assert_close, glance

c = pl.col


@pytest.fixture(scope="module")
def jobs():
    """Few workers move, so the firms fall into many connected sets."""
    rng = np.random.default_rng(0)
    worker, year = np.divmod(np.arange(1_200), 4)
    firm = np.where(rng.random(1_200) < 0.04, rng.integers(0, 60, 1_200), worker % 60)
    frame = pl.DataFrame({"worker": worker, "firm": firm, "year": year, "half": worker // 150})
    return frame.with_columns(x=rng.normal(size=1_200), y=rng.normal(size=1_200))


def connected_sets(frame):
    """The set of each row."""
    workers, firms = frame["worker"].to_numpy(), frame["firm"].to_numpy() + 300
    _, labels = connected_components(
        coo_array((np.ones(len(firms)), (workers, firms)), (360, 360)), directed=False
    )
    return labels[workers]


@pytest.mark.parametrize("absorb", [["worker", "firm"], ["year", "firm", "worker"]], ids=str)
def test_components_are_counted_and_shown(jobs, absorb):
    fit, count = jobs.fwl.ols("y", "x", absorb=absorb), len(set(connected_sets(jobs)))
    assert glance(fit)["n_components"] == count > 10
    assert f"{count} connected components" in repr(fit)
    grouped = jobs.lazy().fwl.ols("y", "x", absorb=absorb, group_by="half", drop_singletons=False)
    expected = [len(set(connected_sets(half))) for half in jobs.partition_by("half")]
    assert grouped.glance().collect()["n_components"].to_list() == expected


@pytest.mark.parametrize(("absorb", "count"), [([], None), ("firm", 1), (["worker", "year"], 1)], ids=str)
def test_one_component_goes_without_saying(jobs, absorb, count):
    fit = jobs.fwl.ols("y", "x", absorb=absorb)
    assert glance(fit)["n_components"] == count
    assert "component" not in repr(fit)


def test_the_outcomes_mean_is_weighted_and_of_the_sample(panel):
    frame = panel.with_columns(x1=pl.when(c("t") % 3 > 0).then("x1"))
    used = frame.drop_nulls("x1")
    fit = frame.fwl.ols(["y", "z"], "x1", absorb="year", weights="w")
    assert_close(fit.glance()["y_mean"], np.average(used["y", "z"], axis=0, weights=used["w"]))


def test_vif_counts_its_rows(panel):
    frame = panel.with_columns(x1=pl.when(c("t") % 3 > 0).then("x1"))
    assert fwl.vif(frame, ["x1", "x2"])["n_obs"].to_list() == [frame["x1"].count()] * 2


@pytest.mark.parametrize("absorb", [["firm", "worker"], ["year", "firm", "worker"]], ids=str)
def test_levels_share_a_component_exactly_where_rows_connect_them(jobs, absorb):
    effects = jobs.fwl.ols("y", "x", absorb=absorb, group_by="half").effects()
    for half in jobs.partition_by("half"):
        found = effects.filter(half=half["half"][0])
        of_workers, of_firms = (
            half[key]
            .cast(pl.String)
            .replace_strict(dict(found.filter(effect=key)["level", "component"].rows()))
            for key in ("worker", "firm")
        )
        assert of_workers.to_list() == of_firms.to_list()
        expected = connected_sets(half)
        assert len(set(zip(of_firms, expected, strict=True))) == len(set(expected)) == of_firms.max() + 1
        sizes = found.filter(effect="worker")["component"].value_counts().sort("component")["count"]
        assert sizes.is_sorted(descending=True)
