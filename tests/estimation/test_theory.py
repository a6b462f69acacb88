"""What must hold of any least-squares fit, whatever its numbers are."""

import os
import subprocess
import sys

import numpy as np
import polars as pl
import pytest

import polars_fwl as fwl
from tests.support import truth
from tests.support.truth import assert_close, assert_same_fit, dummies, evaluate, glance

X = ["x1", "x2"]
MODELS = {
    "plain": {},
    "weighted": {"weights": "w"},
    "one effect": {"absorb": "firm"},
    "joint": {"absorb": ["year", fwl.trend("t", 2, per="firm"), fwl.season("t", 4)], "weights": "w"},
}
any_model = pytest.mark.parametrize("model", MODELS.values(), ids=MODELS)
any_errors = pytest.mark.parametrize(
    "vcov", ["iid", "HC3", fwl.Cluster("year"), fwl.NeweyWest("t", 3)], ids=["iid", "HC3", "cluster", "lags"]
)


def test_residuals_are_orthogonal_to_everything_fitted(panel):
    residuals = evaluate(panel, fwl.residualize("y", *X, **MODELS["joint"]))
    fitted = [
        truth.numbers(panel, *X),
        dummies(panel, "year"),
        truth.polynomial(panel, "t", 2, "firm"),
        dummies(panel, pl.col("t") % 4),
    ]
    assert abs((residuals * panel["w"]).to_numpy() @ np.hstack(fitted)).max() < 1e-7


@any_model
@pytest.mark.parametrize("verb", [fwl.residualize, fwl.project])
def test_projection_is_idempotent(panel, verb, model):
    once = verb("y", *X, **model)
    assert_close(evaluate(panel, verb(once, *X, **model)), evaluate(panel, once))


@any_model
def test_projection_and_residual_add_up(panel, model):
    total = fwl.project("y", *X, **model) + fwl.residualize("y", *X, **model)
    assert_close(evaluate(panel, total), panel["y"], 1e-12)


@any_model
def test_frisch_waugh_lovell(panel, model):
    full = panel.fwl.ols("y", X, **model)
    partialled = panel.fwl.residualize(["y", "x1"], "x2", **model)
    short = partialled.fwl.ols("y", "x1", intercept=False, weights=model.get("weights"))
    assert_close(short.tidy()["estimate"], full.tidy().filter(term="x1")["estimate"])
    assert_close(evaluate(partialled, short.residuals()), evaluate(panel, full.residuals()))


@pytest.mark.parametrize("model", [{}, {"absorb": ["firm", "year"]}], ids=["plain", "absorbed"])
def test_the_vif_identity_for_standard_errors(panel, model):
    fit = panel.fwl.ols("y", X, **model)
    for term in fit.tidy().tail(2).iter_rows(named=True):
        variance = glance(fit)["sigma"] ** 2 * term["vif"] / ((panel.height - 1) * panel[term["term"]].var())
        assert term["std_error"] ** 2 == pytest.approx(variance, rel=1e-9)


@any_errors
def test_absorbing_a_factor_equals_fitting_it(panel, vcov):
    absorbed = panel.fwl.ols("y", X, absorb=["firm", "sector"], vcov=vcov)
    fitted = panel.fwl.ols("y", [*X, fwl.factor("firm"), "sector"], vcov=vcov)
    truth.assert_same_table(absorbed.tidy(), fitted.tidy()[1:3])
    shared = ["df_resid", "r_squared", "r_squared_adj", "r_squared_uncentered", "sigma", "aic", "bic"]
    truth.assert_same_table(absorbed.glance()[shared], fitted.glance()[shared])


@any_model
@any_errors
class TestInvariance:
    def test_row_order_and_chunks(self, panel, model, vcov):
        pieces = panel.sort("y").iter_slices(7)
        assert_same_fit(
            *(d.fwl.ols("y", X, vcov=vcov, **model) for d in (pl.concat(pieces, rechunk=False), panel))
        )

    def test_batch_size(self, panel, model, vcov):
        with fwl.Config(batch_rows=37):
            streamed = panel.lazy().fwl.ols("y", X, vcov=vcov, **model).collect()
        assert_same_fit(streamed, panel.fwl.ols("y", X, vcov=vcov, **model))

    @pytest.mark.parametrize("unit", [1e-40, 1e40])
    def test_units(self, panel, model, vcov, unit):
        scaled = panel.with_columns(pl.col("y", "w") * unit, pl.col("x1") / unit)
        self.assert_same_tests(*(d.fwl.ols("y", X, vcov=vcov, **model) for d in (scaled, panel)))

    def test_origins(self, panel, model, vcov):
        moved = panel.with_columns(pl.col("y") + 1e7, pl.col("x1") - 1e7, pl.col("t") + 2**60)
        self.assert_same_tests(*(d.fwl.ols("y", X, vcov=vcov, **model) for d in (moved, panel)))

    @staticmethod
    def assert_same_tests(actual, expected):
        for table, columns in (("tidy", ["statistic", "vif"]), ("glance", ["r_squared", "f_statistic"])):
            truth.assert_same_table(*(getattr(fit, table)()[columns].tail(2) for fit in (actual, expected)))


@any_model
@pytest.mark.parametrize("vcov", ["iid", "HC3", fwl.Cluster("year")], ids=["iid", "HC3", "cluster"])
@pytest.mark.parametrize("order", ["t", "firm"])
def test_rows_that_fill_many_blocks_sum_to_the_same(panel, model, vcov, order):
    frame, options = panel.with_columns(pl.col("copies") * 400).sort(order), model | {"vcov": vcov}
    repeated = frame[np.repeat(np.arange(frame.height), frame["copies"])].with_columns(w=1.0)
    counted = frame.fwl.ols("y", X, **options | {"weights": "copies", "weights_type": "frequency"})
    assert_same_fit(repeated.fwl.ols("y", X, **options), counted)


@pytest.mark.parametrize("threads", [1, 5])
def test_the_number_of_threads_changes_nothing(tmp_path, threads):
    frame = truth.make_panel(rows=300_000, firms=5_000)
    frame.write_ipc(tmp_path / "rows")
    options = {"absorb": ["firm", "year"], "weights": "w", "cluster": "firm", "group_by": "region"}
    # The pool is sized once, so another size needs another process.
    script = f"import polars as pl, polars_fwl; pl.read_ipc('{(tmp_path / 'rows').as_posix()}')"
    script += f".fwl.ols('y', {X}, **{options}).tidy().write_ipc('{(tmp_path / 'tidy').as_posix()}')"
    subprocess.run(
        [sys.executable, "-c", script], env=os.environ | {"POLARS_MAX_THREADS": str(threads)}, check=True
    )
    truth.assert_same_table(pl.read_ipc(tmp_path / "tidy"), frame.fwl.ols("y", X, **options).tidy())
