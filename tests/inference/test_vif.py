"""Variance inflation, total and within, for columns and for whole factors."""

import numpy as np
import polars as pl
import pytest

import polars_fwl as fwl
from tests.support import truth
from tests.support.marks import may_warn
from tests.support.truth import assert_close, by_term, dummies

X = ["x1", "x2", "z"]


def generalised_vif(columns, others, partialled, weights):
    """Fox and Monette's ratio of determinants, once `partialled` is removed from everything."""

    def volume(*removed):
        left = np.column_stack([truth.residuals(column, *removed, weights=weights) for column in columns.T])
        return np.linalg.det(left.T * np.asarray(weights) @ left)

    return volume(*partialled) / volume(*partialled, *others)


@pytest.mark.parametrize("absorb", [[], ["firm"], ["firm", "year"]], ids=len)
@pytest.mark.parametrize("weights", [None, "w"])
def test_columns_and_factors_match_their_definition(panel, absorb, weights):
    blocks = [truth.numbers(panel, "x1"), dummies(panel, "sector")[:, 1:], truth.numbers(panel, "x2")]
    absorbed, w = [dummies(panel, key) for key in absorb], panel[weights] if weights else np.ones(240)
    options = {"x": ["x1", "sector", "x2"], "absorb": absorb, "weights": weights}
    table = panel.fwl.vif(**options)
    assert table["term", "df"].rows() == [("x1", 1), ("sector", 2), ("x2", 1)]
    for i, row in enumerate(table.iter_rows(named=True)):
        others = blocks[:i] + blocks[i + 1 :]
        total = generalised_vif(blocks[i], others + absorbed, [dummies(panel)], w)
        assert_close([row["vif"], row["vif_scaled"]], [total, total ** (0.5 / row["df"])])
        assert_close(
            [row["vif_within"]], [generalised_vif(blocks[i], others, absorbed, w) if absorb else None]
        )

    fit = panel.fwl.ols("y", **options)
    truth.assert_same_table(fit.vif().drop("outcome"), table)
    truth.assert_same_table(panel.lazy().fwl.vif(**options).collect(), table)
    assert_close(by_term(fit.tidy(), "vif")["x1"], table["vif"][0])


@pytest.mark.parametrize(
    "options",
    [{"x": ["x1", fwl.factor("sector", "shop")]}, {"x": ["x1", "sector"], "intercept": False}],
    ids=["another", "none"],
)
def test_the_reference_level_does_not_matter(panel, options):
    truth.assert_same_table(panel.fwl.ols("y", **options).vif(), panel.fwl.ols("y", ["x1", "sector"]).vif())


def test_nor_does_a_group_that_lacks_it(panel):
    frame = panel.filter((pl.col("region") == "east") | (pl.col("sector") != "farm"))
    grouped = frame.fwl.vif(["x1", "sector"], group_by="region").filter(region="west").drop("region")
    truth.assert_same_table(grouped, frame.filter(region="west").fwl.vif(["x1", "sector"]))


def test_without_an_intercept_it_is_still_one_over_one_less_the_centred_r_squared(panel):
    frame = panel.with_columns(pl.col(X) + 2)
    auxiliary = truth.Regression(frame["x1"], truth.numbers(frame, "x2", "z"))
    assert_close(
        frame.fwl.ols("y", X, intercept=False).tidy()["vif"][0], 1 / (1 - auxiliary.r_squared(dummies(frame)))
    )


def test_a_lone_regressor_is_not_inflated(panel):
    assert_close(panel.fwl.ols("y", "x1").tidy()["vif"], [None, 1])


@pytest.mark.parametrize("absorb", [[], ["firm", "year"]], ids=len)
@pytest.mark.parametrize("unit", [1e-9, 1, 1e9])
@may_warn("rank_deficient")
def test_every_term_of_an_exact_dependency_is_marked(panel, absorb, unit):
    frame = panel.with_columns(pl.col("x1") * unit, total=pl.col("x1") + pl.col("x2") + 3)
    fit = frame.fwl.ols("y", [*X, "total"], absorb=absorb)
    assert fit.vif()["status"].to_list() == ["collinear", "collinear", "ok", "collinear"]
    assert_close(fit.vif()["vif"], [None, None, frame.fwl.vif(X, absorb=absorb)["vif"][2], None])
    assert fit.tidy()["status"][-4:].to_list() == ["ok", "ok", "ok", "collinear"]


@may_warn("terms are not ok")
def test_a_factor_can_be_part_of_a_dependency(panel):
    table = panel.with_columns(shop=pl.col("sector") == "shop").fwl.vif(["x1", "shop", "sector"])
    assert table["status"].to_list() == ["ok", "collinear", "collinear"]


@may_warn("terms are not ok")
def test_an_absorbed_term_has_none(panel):
    table = panel.fwl.vif(["x1", pl.col("firm").sqrt(), fwl.factor(pl.col("firm") // 4)], absorb="firm")
    assert table["status"].to_list() == ["ok", "absorbed", "absorbed"]
    assert_close(table["vif_within"], [1, None, None])


@may_warn("terms are not ok")
def test_a_factor_that_is_partly_absorbed_is_collinear_whatever_its_reference(panel):
    frame = panel.with_columns(firm=pl.when(sector="shop").then(99).otherwise("firm"))
    tables = [frame.fwl.vif(fwl.factor("sector", ref), absorb="firm") for ref in ("farm", "mine", "shop")]
    assert [table["vif"][0] for table in tables] == [None] * 3


@pytest.mark.parametrize("lazy", [False, True])
@pytest.mark.parametrize(("group_by", "counts"), [(None, "2 of 3"), ("region", "4 of 6")])
def test_terms_without_a_vif_warn_once(panel, lazy, group_by, counts):
    frame = panel.with_columns(twice=2 * pl.col("x1"), x2=pl.col("x2") / (pl.col("t") != 5))
    with pytest.warns(fwl.FwlWarning, match=f"{counts} terms are not ok: . collinear.*nfinit") as caught:
        fwl.vif(frame.lazy() if lazy else frame, ["x1", "x2", "twice"], group_by=group_by).lazy().collect()
    assert len(caught) == 1


def test_a_vif_needs_no_residual_degrees_of_freedom(panel):
    assert panel.head(3).fwl.vif(["x1", "x2"])["status"].to_list() == ["ok", "ok"]
