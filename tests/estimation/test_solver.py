"""Graphs that take conjugate gradient, the sparse factor, and the switch between them."""

import numpy as np
import polars as pl
import pytest
from scipy import sparse
from scipy.sparse.csgraph import connected_components
from scipy.sparse.linalg import splu

import polars_fwl as fwl
from polars_fwl.design import encoder
from polars_fwl.estimation import cross_products
from polars_fwl.estimation.absorb import absorption, conjugate_gradient, factorization, schur
from polars_fwl.runtime import spill_buffer
from tests.support import truth
from tests.support.marks import may_warn
from tests.support.truth import assert_close, evaluate, glance

FIRMS = 2_500  # More than are factored for the rank alone.


def moves(shape, rng, firms=FIRMS):
    """The two firms that each worker is seen at."""
    each = np.arange(1, firms)
    match shape:
        case "chain":
            return each - 1, each
        case "ring":
            return np.r_[each - 1, firms - 1], np.r_[each, 0]
        case "tree":
            return (each - 1) // 2, each
        case "star":
            return 0 * each, each
        case "grid":
            return np.r_[each - 1, each[49:] - 50], np.r_[each, each[49:]]
        case "islands":
            return each[each % 50 > 0] - 1, each[each % 50 > 0]
        case "lollipop":
            first, second = rng.integers(500, size=(2, 5_000))
            return np.r_[first, each[499:] - 1], np.r_[second, each[499:]]
        case "random":
            return rng.integers(firms // 4, size=(2, 2 * firms))


def labour_market(shape, firms=FIRMS):
    rng = np.random.default_rng(1)
    first, second = moves(shape, rng, firms)
    firm, worker = np.r_[first, first, second, second], np.tile(np.arange(len(first)), 4)
    x = rng.normal(size=len(firm)) + 30 * firm / firms  # A drift along the graph is the hard direction.
    frame = pl.DataFrame(
        {
            "worker": worker,
            "firm": rng.permutation(firms)[firm],
            "year": rng.integers(6, size=len(firm)),
            "x": x,
            "y": x + np.sin(worker) + 50 * np.sin(5 * firm / firms) + rng.normal(size=len(firm)),
            "w": rng.lognormal(size=len(firm)),
        }
    )
    return frame.sample(fraction=1, shuffle=True, seed=0)


def sparse_truth(frame, *extra, weights=None):
    """The estimate, residuals and rank, from a direct solve with one firm less in each component."""
    w, rows = frame[weights].to_numpy() if weights else np.ones(frame.height), np.arange(frame.height)
    workers, firms = (
        sparse.csc_array((np.ones(frame.height), (rows, truth.codes(frame, key))))
        for key in ("worker", "firm")
    )
    _, labels = connected_components(firms.T @ workers @ workers.T @ firms)
    kept = np.setdiff1d(np.arange(len(labels)), np.unique(labels, return_index=True)[1])
    effects = sparse.hstack([workers, firms[:, kept]], format="csc")
    weighted = effects.T @ sparse.diags_array(w)
    factor = splu((weighted @ effects).tocsc(), "MMD_AT_PLUS_A", 0.0, options={"SymmetricMode": True})

    within = np.hstack([truth.numbers(frame, "y", "x"), *(truth.dummies(frame, key)[:, 1:] for key in extra)])
    for _ in range(2):  # The second round removes the rounding errors of the first.
        within = within - effects @ factor.solve(weighted @ within)
    rest = truth.Regression(within[:, 0], within[:, 1:], weights=w)
    return rest.estimates[0], rest.residuals, effects.shape[1] + rest.rank - 1


SHAPES = ["chain", "ring", "tree", "star", "grid", "islands", "lollipop", "random"]


@pytest.mark.parametrize("shape", SHAPES)
@pytest.mark.parametrize(("extra", "weights"), [([], None), (["year"], "w")], ids=["two", "three weighted"])
def test_any_graph_matches_a_direct_solve(shape, extra, weights):
    frame, options = labour_market(shape), {"absorb": ["worker", "firm", *extra], "weights": weights}
    estimate, residuals, rank = sparse_truth(frame, *extra, weights=weights)
    fit = frame.fwl.ols("y", "x", **options)
    assert (glance(fit)["status"], glance(fit)["df_absorbed"]) == ("ok", rank)
    assert_close(fit.tidy()["estimate"], [estimate])
    assert_close(evaluate(frame, fit.residuals()), residuals, 1e-7)
    assert_close(evaluate(frame, fwl.residualize("y", "x", **options)), residuals, 1e-7)


@pytest.mark.parametrize("shape", SHAPES)
@may_warn("rank_deficient")
def test_a_sum_of_effects_is_absorbed_on_any_graph(shape):
    known = 1e6 * (pl.col("worker") / 500 + pl.col("firm").sin())
    frame = labour_market(shape).with_columns(known=known, shifted=pl.col("x") + known)
    fit = frame.fwl.ols("y", ["known", "x", "shifted"], absorb=["firm", "worker"])
    assert fit.tidy()["status"].to_list() == ["absorbed", "ok", "collinear"]


def test_easy_and_hard_groups_are_solved_side_by_side():
    frames = [labour_market(shape).with_columns(shape=pl.lit(shape)) for shape in ("chain", "random", "tree")]
    fit = pl.concat(frames).fwl.ols("y", "x", absorb=["worker", "firm"], group_by="shape")
    assert_close(fit.tidy()["estimate"], [sparse_truth(frame)[0] for frame in frames])


@pytest.mark.parametrize("shape", ["chain", "random"])
def test_weights_may_span_eight_orders_of_magnitude(shape):
    frame = labour_market(shape, firms=120).with_columns(w=10 ** (4 * (pl.col("worker") * 1.7).sin()))
    absorbed = truth.dummies(frame, "worker"), truth.dummies(frame, "firm")
    expected = truth.Regression(frame["y"], truth.numbers(frame, "x"), *absorbed, weights=frame["w"])
    fit = frame.fwl.ols("y", "x", absorb=["worker", "firm"], weights="w")
    assert glance(fit)["df_resid"] == expected.df_resid
    assert_close(fit.tidy()["estimate"], expected.estimates)
    assert_close(evaluate(frame, fit.residuals()), expected.residuals, 1e-5)


@pytest.mark.parametrize("firms", [700, 1_500])
class TestUnevenWeightsOnALongRing:
    @staticmethod
    def fit(firms, decades):
        frame = labour_market("ring", firms=firms).with_columns(
            w=10 ** (decades / 2 * (pl.col("worker") * 1.7).sin()),
            known=pl.col("worker") / 50 + pl.col("firm").sin(),
        )
        return frame.fwl.ols("y", ["x", "known"], absorb=["worker", "firm", "year"], weights="w")

    def test_eight_orders_of_magnitude_are_solved(self, firms):
        with pytest.warns(fwl.FwlWarning, match="'known' is absorbed"):
            fit = self.fit(firms, decades=8)
        assert glance(fit)["df_absorbed"] == 2 * firms + 6 - 2
        assert fit.tidy()["status"].to_list() == ["ok", "absorbed"]

    def test_twelve_are_past_the_solver_and_give_no_numbers(self, firms):
        with pytest.warns(fwl.FwlWarning, match="not_converged"):
            fit = self.fit(firms, decades=12)
        assert glance(fit)["df_absorbed"] is None
        assert fit.tidy()["estimate"].to_list() == [None, None]


def light_chain(firms, ratio):
    """Workers who stay weigh `ratio` times as much as those who link one firm to the next."""
    rng = np.random.default_rng(0)
    movers, stayers = np.repeat(np.arange(firms - 1), 2), np.repeat(np.arange(firms), 2)
    firm = np.r_[movers, movers + 1, stayers]
    x, noise = rng.normal(size=(2, len(firm)))
    return pl.DataFrame(
        {
            "worker": np.r_[movers, movers, 2 * firms + stayers],
            "firm": firm,
            "year": rng.integers(4, size=len(firm)),
            "x": x,
            "y": x + noise + 50 * np.sin(5 * firm / firms),
            "w": np.r_[np.full(2 * len(movers), 1 / ratio), np.ones(len(stayers))],
        }
    )


@pytest.mark.parametrize("extra", [[], ["year"]], ids=["two", "three"])
def test_links_under_the_noise_of_the_factor_are_counted_and_fitted(extra, monkeypatch):
    monkeypatch.setattr(factorization, "FACTORING_ERROR", 5e-12)  # That of a large frame.
    frame = light_chain(5_000, ratio=1e5)
    _, residuals, rank = sparse_truth(frame, *extra, weights="w")
    fit = frame.fwl.ols("y", "x", absorb=["worker", "firm", *extra], weights="w")
    assert (glance(fit)["status"], glance(fit)["df_absorbed"]) == ("ok", rank)
    np.testing.assert_allclose(evaluate(frame, fit.residuals()), residuals, atol=1e-3)


def test_extreme_weights_are_seen_when_whole_shards_weigh_one(monkeypatch):
    monkeypatch.setattr(encoder, "MAX_BLOCK_ROWS", 1_024)
    monkeypatch.setattr(spill_buffer, "BUCKET_ROWS", 1_024)
    worker = np.arange(4_096) // 2
    rng = np.random.default_rng(0)
    firm = 2 * rng.integers(900, size=len(worker)) + np.arange(len(worker)) % 2
    y, x = rng.normal(size=(2, len(worker)))
    weights = np.where(worker < 1_024, 1.0, 1e8)
    frame = pl.DataFrame({"worker": worker, "firm": firm, "y": y, "x": x, "w": weights})
    fit = frame.fwl.ols("y", "x", absorb=["worker", "firm"], weights="w", drop_singletons=False)
    np.testing.assert_allclose(
        evaluate(frame, fit.residuals()), sparse_truth(frame, weights="w")[1], atol=1e-4
    )


def test_a_factor_first_made_in_a_refinement_is_checked(monkeypatch):
    """The first solve is rough and has no factor, so only the second can see that links are lost."""
    factorize, refine = schur.factorize, cross_products.refine

    def refine_with_a_factor(first, problem):
        assert not first.failed.any()
        monkeypatch.setattr(schur, "factorize", factorize)
        monkeypatch.setattr(schur, "FREE_WORK", 1e12)
        return refine(first, problem)

    monkeypatch.setattr(schur, "factorize", lambda *_: None)
    monkeypatch.setattr(absorption, "TOLERANCE", 1e-3)
    monkeypatch.setattr(cross_products, "refine", refine_with_a_factor)
    frame = labour_market("ring", firms=700).with_columns(
        w=10 ** (6 * (pl.col("worker") * 1.7).sin()), x=pl.col("x") + 1e6 * pl.col("worker").sin()
    )
    with pytest.warns(fwl.FwlWarning, match="not_converged"):
        frame.fwl.ols("y", "x", absorb=["worker", "firm"], weights="w")


def test_a_search_that_meets_nan_has_not_converged(monkeypatch):
    monkeypatch.setattr(schur.SchurComplement, "multiply", lambda _, sides: sides * np.nan)
    with pytest.raises(fwl.ConvergenceError):
        labour_market("random").select(fwl.demean("y", "worker", "firm"))


@pytest.mark.parametrize(("degree", "units", "times"), [(1, 600, 400), (2, 600, 400), (3, 60, 40)])
def test_unit_trends_over_short_staggered_spells_beside_time_effects(degree, units, times):
    rng, spell = np.random.default_rng(2), 10
    unit, age = np.divmod(np.arange(units * spell), spell)
    y, x = rng.normal(size=(2, len(unit)))
    frame = pl.DataFrame({"unit": unit, "t": rng.integers(times, size=units)[unit] + age, "x": x, "y": y})
    fit = frame.fwl.ols("y", "x", absorb=[fwl.trend("t", degree, per="unit"), "t"], drop_singletons=False)

    # Every spell is equally long, so one small matrix removes each unit's trend.
    basis = truth.span(np.vander(np.linspace(-1, 1, spell), degree + 1))
    columns = np.column_stack([y, x, truth.dummies(frame, "t")]).reshape(units, spell, -1)
    within = (columns - basis @ (basis.T @ columns)).reshape(len(unit), -1)
    expected = truth.Regression(within[:, 0], within[:, 1:2], within[:, 2:])
    assert glance(fit)["df_resid"] == expected.df_resid - units * (degree + 1)
    assert_close(fit.tidy()["estimate"], expected.estimates, 1e-6)
    assert_close(evaluate(frame, fit.residuals()), expected.residuals, 1e-6)


def test_conjugate_gradient_alone_crosses_a_chain(monkeypatch):
    monkeypatch.setattr(schur, "factorize", lambda *_: None)
    frame = labour_market("chain", firms=600)
    result = evaluate(frame, fwl.residualize("y", "x", absorb=["worker", "firm"]))
    assert_close(result, sparse_truth(frame)[1], 1e-7)


def test_only_connected_pairs_are_predicted_in_a_large_graph():
    frame = labour_market("islands")
    fit = frame.fwl.ols("y", "x", absorb=["worker", "firm"])
    swapped = frame.with_columns(pl.col("firm", "worker").shift().name.prefix("other_")).drop_nulls()
    fitted = evaluate(swapped.with_columns(firm="other_firm"), fit.predict())
    assert fitted.is_null().equals(swapped["worker"] // 49 != swapped["other_worker"] // 49)


def test_past_the_exact_size_the_rank_is_never_too_small():
    frame = labour_market("random", firms=10_000)
    effects = ["worker", "firm", "year"]
    rank = sum(frame[key].n_unique() for key in effects) - 2
    nested, line = (
        glance(frame.fwl.ols("y", "x", absorb=[*effects, term]))["df_absorbed"]
        for term in (pl.col("firm") // 3, fwl.trend("year"))
    )
    assert nested == rank
    assert rank <= line <= rank + 1


def test_leverage_past_the_size_limit_is_refused_with_a_remedy():
    frame = labour_market("chain", firms=3_500)
    with pytest.raises(fwl.LimitError, match=r"2,000.*HC1"):
        frame.fwl.ols("y", "x", absorb=["worker", "firm"], vcov="HC3")
    assert glance(frame.fwl.ols("y", "x", absorb=["worker", "firm"], vcov="HC1"))["status"] == "ok"


class TestWithoutConvergence:
    @pytest.fixture(autouse=True)
    def allow_two_steps(self, monkeypatch):
        monkeypatch.setattr(conjugate_gradient, "MAX_STEPS", 2)

    def test_a_fit_gives_no_numbers(self):
        frame = labour_market("random")
        with pytest.warns(fwl.FwlWarning, match="not_converged"):
            fit = frame.fwl.ols("y", "x", absorb=["worker", "firm"])
        assert glance(fit)["status"] == "not_converged"
        for table in (fit.tidy(), fit.glance(), fit.vcov(), fit.effects(), frame.select(fit.predict())):
            assert all(column.is_null().all() for column in table.select(pl.col(pl.Float64)))

    def test_a_transform_raises(self):
        with pytest.raises(fwl.ConvergenceError):
            labour_market("random").select(fwl.demean("y", "worker", "firm"))

    @may_warn("not_converged")
    def test_other_groups_are_fitted(self):
        easy = labour_market("chain", firms=2).with_columns(group=0)
        both = pl.concat([easy, labour_market("random").with_columns(group=1)])
        fit = both.fwl.ols("y", "x", absorb=["worker", "firm"], group_by="group")
        assert fit.glance()["status"].to_list() == ["ok", "not_converged"]
        assert_close(fit.tidy()["estimate"], [sparse_truth(easy)[0], None])
