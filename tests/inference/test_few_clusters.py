"""CR2, CR3 and the wild bootstrap, against their definitions on the regression with dummies."""

import pickle
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import polars as pl
import pyfixest
import pytest
from pytest import approx
from scipy import stats
from threadpoolctl import threadpool_limits

import polars_fwl as fwl
from polars_fwl.inference import cluster_products, crossed_terms, satterthwaite
from tests.support import child, truth
from tests.support.few_clusters import RADEMACHER, WEBB, ClusteredRegression, every_draw
from tests.support.marks import may_warn
from tests.support.truth import assert_close, dummies, polynomial

X = ["x1", "x2"]
CR2, CR3 = fwl.Cluster("state", kind="CR2"), fwl.Cluster("state", kind="CR3")
SIGNS = fwl.WildBootstrap("state", distribution="rademacher")
each_covariance = pytest.mark.parametrize(
    "vcov", [CR2, CR3, fwl.WildBootstrap("state", draws=199)], ids=["CR2", "CR3", "bootstrap"]
)


def make_states(seed=0, rows=260, states=8, years=6):
    """Uneven states. Firms and counties lie within them, and cross each other."""
    frame = truth.make_panel(seed, rows, firms=3 * states, years=years)
    state = pl.min_horizontal(pl.col("firm") // 2, states - 1)
    return frame.with_columns(state=state, county=2 * state + pl.col("t") % 2)


STATES = make_states()
# What is absorbed, and the same as columns.
EFFECTS = {
    "none": ([], lambda d: []),
    "cluster": (["state"], lambda d: [dummies(d, "state")]),
    "nested": (["firm"], lambda d: [dummies(d, "firm")]),
    "crossed": (["year"], lambda d: [dummies(d, "year")]),
    "two crossed": (["year", "sector"], lambda d: [dummies(d, "year"), dummies(d, "sector")]),
    "both": (["state", "year"], lambda d: [dummies(d, "state"), dummies(d, "year")]),
    "two nested": (["firm", "county"], lambda d: [dummies(d, "firm"), dummies(d, "county")]),
    "two nested and crossed": (
        ["firm", "county", "year", fwl.trend("t", per="region")],
        lambda d: [
            dummies(d, "firm"),
            dummies(d, "county"),
            dummies(d, "year"),
            polynomial(d, "t", 1, "region"),
        ],
    ),
    "nested trends": (
        [fwl.trend("year", per="state"), "year"],
        lambda d: [polynomial(d, "year", 1, "state"), dummies(d, "year")],
    ),
    "crossed trends": (
        ["firm", fwl.trend("t", 2, per="sector")],
        lambda d: [dummies(d, "firm"), polynomial(d, "t", 2, "sector")],
    ),
    "one trend": ([fwl.trend("t", 2)], lambda d: [polynomial(d, "t", 2)]),
    "crossed within nested": (
        [fwl.interact("state", "year"), "year"],
        lambda d: [dummies(d, "state", "year")],
    ),
}


@pytest.fixture(autouse=True, scope="module")
def one_blas_thread():
    """The definitions take many small factorisations, which threads only slow down."""
    with threadpool_limits(1, "blas"):
        yield


def by_definition(frame, effects="none", x=X, weights=None, clusters="state"):
    absorbed = EFFECTS[effects][1](frame)
    design = truth.numbers(frame, *x) if absorbed else truth.with_constant(frame, *x)
    return ClusteredRegression(
        frame["y"], design, frame[clusters], *absorbed, weights=weights and frame[weights]
    )


def ols(frame, vcov, effects="none", x=X, **options):
    return frame.fwl.ols("y", x, absorb=EFFECTS[effects][0], vcov=vcov, drop_singletons=False, **options)


def assert_is_cr2(fit, expected, tolerance=1e-8):
    tidy = fit.tidy()
    df = np.array([expected.satterthwaite(row) for row in np.eye(expected.p)])
    errors = truth.errors(expected.cr2())
    assert tidy["std_error"].to_list() == approx(errors, rel=tolerance)
    assert tidy["df"].to_list() == approx(df, rel=tolerance)
    assert_close(truth.covariance(fit), expected.cr2(), tolerance)
    assert_close(tidy["p_value"], 2 * stats.t.sf(abs(expected.estimates / errors), df), 10 * tolerance)
    assert_close(tidy["conf_high"], expected.estimates + errors * stats.t.isf(0.025, df), 10 * tolerance)


def assert_inverts(row, expected, restriction, draws, size=0.05):
    def p_value(null):
        return expected.bootstrap(restriction, null, draws)

    assert row["p_value"] == approx(p_value(0.0))
    step = (row["conf_high"] - row["conf_low"]) * 1e-6
    assert p_value(row["conf_low"] - step) <= size < p_value(row["conf_low"] + step)
    assert p_value(row["conf_high"] + step) <= size < p_value(row["conf_high"] - step)


@pytest.mark.parametrize("weights", [None, "w"])
@pytest.mark.parametrize("effects", EFFECTS)
def test_each_follows_its_definition(effects, weights):
    expected = by_definition(STATES, effects, weights=weights)
    assert_is_cr2(ols(STATES, CR2, effects, weights=weights), expected)

    jackknife = ols(STATES, CR3, effects, weights=weights)
    assert_close(truth.covariance(jackknife), expected.cr3())
    assert set(jackknife.tidy()["df"]) == {7}

    bootstrap = ols(STATES, SIGNS, effects, weights=weights)
    truth.assert_same_table(
        bootstrap.vcov(), ols(STATES, fwl.Cluster("state"), effects, weights=weights).vcov()
    )
    for row, restriction in zip(bootstrap.tidy().to_dicts(), np.eye(expected.p), strict=True):
        assert_inverts(row, expected, restriction, every_draw(RADEMACHER, 8))


@pytest.mark.parametrize("effects", ["none", "crossed", "nested"])
def test_many_small_clusters(effects):
    frame = truth.make_panel(1, 400, firms=130, years=3).with_columns(state="firm")
    expected = by_definition(frame, effects)
    fit = ols(frame, CR2, effects)
    assert_is_cr2(fit, expected)
    assert fit.wald("x1 = 2", "x2 = -1").row(0)[1:5:2] == approx(
        expected.hotelling(np.eye(expected.p)[-2:], [2, -1])[:2]
    )
    assert_close(truth.covariance(ols(frame, CR3, effects)), expected.cr3())


def test_clusters_of_one_row_give_hc2_and_hc3():
    def variances(vcov):
        return STATES.fwl.ols("y", X, absorb=["firm", "year"], weights="w", vcov=vcov).vcov()["covariance"]

    assert_close(variances(fwl.Cluster("t", kind="CR2")), variances("HC2"))
    assert_close(variances(fwl.Cluster("t", kind="CR3")), variances("HC3") * (1 - 1 / STATES.height))


def test_several_nested_terms_beside_many_crossed_columns(monkeypatch):
    monkeypatch.setattr(crossed_terms, "MAX_AT_ONCE", 3)
    assert_is_cr2(ols(STATES, CR2, "two nested and crossed"), by_definition(STATES, "two nested and crossed"))


@pytest.mark.parametrize("n_regressors", [1, 9, 30])
def test_any_number_of_regressors(n_regressors):
    x = [f"noise{j}" for j in range(n_regressors)]
    frame = STATES.hstack(
        pl.DataFrame(np.random.default_rng(0).normal(size=(STATES.height, n_regressors)), x)
    )
    assert_is_cr2(ols(frame, CR2, "both", x, weights="w"), by_definition(frame, "both", x, "w"))


def test_nested_effects_count_for_nothing_against_the_limit():
    """Blocks that repeat with new firms and counties in each have the jackknife of one block."""
    copies = pl.concat(STATES.with_columns(pl.col("firm", "county") + 100 * copy) for copy in range(400))
    for absorb in (["firm", "year"], ["firm", "county", "year"]):
        large, small = (frame.fwl.ols("y", X, absorb=absorb, vcov=CR3) for frame in (copies, STATES))
        truth.assert_same_table(large.vcov(), small.vcov(), 1e-7)


class TestOneClusterDominates:
    @pytest.mark.parametrize("years", [6, 30])
    @pytest.mark.parametrize("effects", ["none", "crossed", "both", "nested trends"])
    def test_a_law_in_one_state(self, effects, years):
        law = (pl.col("state") == 2) & (pl.col("year") >= 2000 + years // 2)
        frame = make_states(rows=500, years=years).with_columns(
            law=law + 1e3 * pl.col("year") * (effects != "none")
        )
        expected = by_definition(frame.with_columns(law=law), effects, ["x1", "law"])
        assert_is_cr2(ols(frame, CR2, effects, ["x1", "law"]), expected, 1e-6)
        jackknife = ols(frame, CR3, effects, ["x1", "law"])
        assert jackknife.tidy()["std_error"].is_null().to_list()[-2:] == [False, True]
        assert_close(truth.covariance(jackknife), expected.cr3(), 1e-6)
        assert truth.glance(jackknife)["f_statistic"] is None
        assert jackknife.contrast("law - x1", "2 * x1")["status"].to_list() == ["no_variance", "ok"]

    @pytest.mark.parametrize("states", [8, 40])
    def test_a_regressor_far_larger_in_one_state(self, states):
        frame = make_states(states=states).with_columns(pl.col("x2") * (1 + 3e4 * (pl.col("state") == 1)))
        expected = by_definition(frame)
        assert_is_cr2(ols(frame, CR2), expected, 1e-4)
        assert ols(frame, CR3).tidy()["std_error"].to_list() == approx(truth.errors(expected.cr3()), rel=1e-4)

    @pytest.mark.parametrize("origin", [0, 2**54])
    def test_a_slope_of_one_state_leaves_the_intercept_its_error(self, origin):
        frame = STATES.with_columns(pl.col("t") + origin)
        tidy = ols(frame, CR3, x=[fwl.interact("t", pl.col("state") == 2)]).tidy()
        expected = by_definition(STATES, x=[(pl.col("t") + origin) * (pl.col("state") == 2) / (origin + 1)])
        assert_close(tidy["std_error"], truth.errors(expected.cr3()), 1e-6)

    def test_dummies_in_x_give_the_slopes_that_absorbing_does(self):
        for vcov in (CR2, CR3, SIGNS):
            written = ols(STATES, vcov, x=[*X, fwl.factor("state"), fwl.factor("year")]).tidy()[1:3]
            columns = ["p_value", "conf_low", "conf_high", "df"]
            truth.assert_same_table(written[columns], ols(STATES, vcov, "both").tidy()[columns], 1e-7)


class TestHypotheses:
    TERMS = ("x1", "x2", "w")

    def fit_and_truth(self, vcov):
        return ols(STATES, vcov, "both", self.TERMS), by_definition(STATES, "both", self.TERMS)

    def test_cr2_gives_a_contrast_its_own_degrees_of_freedom(self):
        fit, expected = self.fit_and_truth(CR2)
        b = expected.estimates
        gradients = [[1, 2, 0], [1 / b[1], -b[0] / b[1] ** 2, 0]]
        assert_close(
            fit.contrast("x1 + 2 * x2", "x1 / x2")["df"], list(map(expected.satterthwaite, gradients))
        )

    def test_cr2_tests_jointly_by_hotelling(self):
        fit, expected = self.fit_and_truth(CR2)
        row = fit.wald("x1 + 2 * x2 = 0.2", "w = 0").select("statistic", "df_resid", "p_value").row(0)
        assert row == approx(expected.hotelling([[1, 2, 0], [0, 0, 1]], [0.2, 0]))
        assert fit.glance().select("f_statistic", "f_p_value").row(0) == approx(
            expected.hotelling(np.eye(3))[::2]
        )

    def test_hotelling_can_run_out_of_degrees_of_freedom(self):
        fit = ols(STATES, CR2, x=[*X, fwl.factor("year")])
        row = fit.wald("x1", "x2", "year").row(0, named=True)
        assert (row["p_value"], row["df_resid"], row["status"]) == (None, 0, "too_few_clusters")

    @each_covariance
    def test_two_clusters_cannot_test_two_restrictions(self, vcov):
        fit = ols(make_states(states=2), vcov)
        assert fit.wald("x1", "x2").select("statistic", "p_value", "status").row(0) == (
            None,
            None,
            "too_few_clusters",
        )
        assert truth.glance(fit)["f_p_value"] is None

    def test_the_bootstrap_draws_under_each_null(self):
        fit, expected = self.fit_and_truth(SIGNS)
        draws = every_draw(RADEMACHER, 8)
        assert_inverts(fit.contrast("x1 + 2 * x2").row(0, named=True), expected, [1, 2, 0], draws)
        p_value = fit.wald("x1 + 2 * x2 = 0.2", "w = 0")["p_value"].item()
        assert p_value == approx(expected.bootstrap([[1, 2, 0], [0, 0, 1]], [0.2, 0], draws))
        assert truth.glance(fit)["f_p_value"] == approx(expected.bootstrap(np.eye(3), 0.0, draws))

    @each_covariance
    def test_all_calls_agree_on_one_term(self, vcov):
        fit = ols(STATES, vcov, x=["w"])
        row = fit.tidy()[1:].drop("vif")
        truth.assert_same_table(fit.contrast("w").drop("vif"), row)
        assert fit.wald("w")["p_value"].item() == approx(row["p_value"].item())
        assert truth.glance(fit)["f_p_value"] == approx(row["p_value"].item())

    def test_the_printed_fit_shows_degrees_of_freedom_that_vary(self):
        fit = ols(STATES, CR2)
        assert f"{fit.tidy()['df'][1]:#.4g}" in repr(fit)
        assert "kind=CR2" in repr(fit) and "F(2, 7)" not in repr(fit)


class TestDraws:
    def test_webb_is_the_default_with_few_clusters(self):
        frame = make_states(states=4)
        row = ols(frame, fwl.WildBootstrap("state"), conf_level=0.9).tidy().row(1, named=True)
        assert_inverts(row, by_definition(frame), [0, 1, 0], every_draw(WEBB, 4), size=0.1)

    @pytest.mark.parametrize(("states", "distribution"), [(11, "webb"), (12, "rademacher")])
    def test_the_default_changes_at_twelve(self, states, distribution):
        frame = make_states(states=states)
        chosen = fwl.WildBootstrap("state", distribution=distribution)
        assert ols(frame, fwl.WildBootstrap("state")).tidy().equals(ols(frame, chosen).tidy())

    def test_random_draws_come_near_all_draws(self):
        frame = make_states(states=14)
        exact = by_definition(frame, x=["w"]).bootstrap([0, 1], 0.0, every_draw(RADEMACHER, 14))
        p_values = [
            ols(frame, fwl.WildBootstrap("state", seed=s), x=["w"]).tidy()["p_value"][1] for s in range(3)
        ]
        assert p_values == approx([exact] * 3, abs=0.015)
        assert len(set(p_values)) == 3

    def test_the_number_of_threads_changes_no_draw(self, tmp_path):
        make_states(states=20).write_parquet(tmp_path / "states.parquet")
        script = """
            import polars as pl, polars_fwl as fwl
            fit = pl.read_parquet(sys.argv[1]).fwl.ols("y", ["w", "t"], vcov=fwl.WildBootstrap("state"))
            print(json.dumps(fit.tidy()["p_value"].to_list()))
        """
        here = ols(make_states(states=20), fwl.WildBootstrap("state"), x=["w", "t"]).tidy()["p_value"]
        threads = "1" if pl.thread_pool_size() > 1 else "3"
        assert child.run(script, tmp_path / "states.parquet", POLARS_MAX_THREADS=threads) == here.to_list()

    def test_the_sample_counts_as_one_more_random_draw(self):
        fit = ols(make_states(states=40), fwl.WildBootstrap("state", draws=99))
        assert fit.tidy()["p_value"][1] == truth.glance(fit)["f_p_value"] == 1 / 100

    @pytest.mark.parametrize("slope", [1e2, 1e6, 1e10])
    def test_ties_count_however_large_the_statistic(self, slope):
        fit = ols(STATES.with_columns(pl.col("y") + slope * pl.col("x1")), SIGNS, "both")
        assert fit.tidy()["p_value"][0] == fit.wald("x1")["p_value"].item() == 2 / 256

    def test_a_test_that_cannot_reject_has_no_interval(self):
        row = ols(make_states(states=5), SIGNS).tidy().row(1, named=True)
        assert (row["p_value"], row["conf_low"], row["conf_high"]) == (2 / 32, None, None)


class TestSameNumbers:
    @each_covariance
    @pytest.mark.parametrize("effects", ["none", "nested trends", "two nested and crossed"])
    def test_from_any_source_and_order(self, vcov, effects):
        frame = STATES.with_columns(pl.col("state").cast(pl.String), truth.blank("x1", [3, 90]))
        options = {"absorb": EFFECTS[effects][0], "vcov": vcov, "weights": "w"}
        expected = frame.drop_nulls().fwl.ols("y", X, **options)
        with fwl.Config(batch_rows=70, memory_budget=0), ThreadPoolExecutor(2) as executor:
            fits = [
                frame.reverse().fwl.ols("y", X, **options),
                frame.lazy().fwl.ols("y", X, **options).collect(),
                fwl.ols(
                    fwl.Partitioned([frame[:100].lazy(), frame[100:].lazy()], executor=executor),
                    "y",
                    X,
                    **options,
                ).collect(),
            ]
        for fit in fits:
            truth.assert_same_table(pickle.loads(pickle.dumps(fit)).tidy(), expected.tidy(), 1e-7)

    @each_covariance
    @may_warn("not ok", "rank_deficient", "too_few_clusters")
    @pytest.mark.parametrize("absorb", [[], ["firm", "year"], ["firm", "county", "year"]])
    def test_groups_and_outcomes_are_separate_fits(self, vcov, absorb):
        sizes = {"a": (8, 6), "b": (13, 4), "c": (8, 9), "one state": (1, 4)}
        good = {name: make_states(seed, 200, *size) for seed, (name, size) in enumerate(sizes.items())}
        good["b"] = good["b"].with_columns(x2=2 * pl.col("x1"))
        groups = good | {"a missing": STATES.with_columns(pl.lit(None, pl.Float64).alias("x1"))}
        frame = pl.concat(rows.with_columns(group=pl.lit(name)) for name, rows in groups.items())
        together = frame.fwl.ols(["y", "z"], X, absorb=absorb, vcov=vcov, group_by="group")
        assert together.glance()["status"].unique(maintain_order=True).to_list() == [
            "ok",
            "no_data",
            "rank_deficient",
            "too_few_clusters",
        ]
        for table in (fwl.Fit.tidy, fwl.Fit.glance, lambda fit: fit.contrast("x1 * x2")):
            alone = [
                table(rows.fwl.ols(y, X, absorb=absorb, vcov=vcov)) for rows in good.values() for y in "yz"
            ]
            found = table(together).filter(pl.col("group") != "a missing").drop("group")
            truth.assert_same_table(found, pl.concat(alone), 1e-7)

    @each_covariance
    def test_as_an_aggregation(self, vcov):
        fit = pl.col("y").fwl.ols(*X, absorb=["state", "year"], vcov=vcov)
        found = STATES.group_by("region").agg(fit.struct["p_value"].struct["x2"]).sort("region")
        expected = STATES.fwl.ols("y", X, absorb=["state", "year"], vcov=vcov, group_by="region")
        assert_close(found["x2"], expected.tidy().filter(term="x2")["p_value"])

    @each_covariance
    def test_frequency_weights_repeat_rows(self, vcov):
        frame = STATES.with_columns(copies=pl.col("copies") * (pl.col("state") != 3))
        repeated = frame[np.repeat(np.arange(frame.height), frame["copies"])]
        counted = ols(frame, vcov, "both", weights="copies", weights_type="frequency")
        truth.assert_same_table(counted.tidy(), ols(repeated, vcov, "both").tidy(), 1e-7)
        assert truth.glance(counted)["n_clusters"] == 7

    @each_covariance
    def test_units_and_origins_change_nothing(self, vcov):
        moved = STATES.with_columns(
            pl.col("y") * 1e-30, pl.col("x1") * 1e20, pl.col("x2") + 1e6, pl.col("w") * 1e9
        )
        for effects in ("none", "both"):
            tables = [ols(frame, vcov, effects, weights="w").tidy()[-2:] for frame in (moved, STATES)]
            truth.assert_same_table(*(table["statistic", "p_value", "df"] for table in tables), 1e-6)

    @each_covariance
    def test_a_perfect_fit_has_errors_of_zero(self, vcov):
        tidy = ols(STATES.with_columns(y=2 * pl.col("x1")), vcov, "both").tidy()
        assert tidy.select("std_error", "p_value").rows() == [(0, None)] * 2


@pytest.mark.filterwarnings("ignore:::pyfixest")
def test_the_jackknife_agrees_with_pyfixest():
    other = pyfixest.feols(
        "y ~ x1 + x2", STATES.to_pandas(), vcov={"CRV3": "state"}, ssc=pyfixest.ssc(k_adj=False, G_adj=False)
    )
    assert_close(ols(STATES, CR3).tidy()["std_error"], other.se().to_numpy() * (7 / 8) ** 0.5)


@pytest.mark.filterwarnings("ignore:::pyfixest", "ignore:::wildboottest")
def test_the_bootstrap_agrees_with_wildboottest():
    """It uses every sign too, but whether it counts the two that tie with the sample is up to rounding."""
    other = pyfixest.feols("y ~ x1 + w | state + year", STATES.to_pandas(), vcov={"CRV1": "state"})
    theirs = other.wildboottest(param="w", reps=9999)["Pr(>|t|)"]
    ours = ols(STATES, SIGNS, "both", ["x1", "w"]).tidy()["p_value"][1]
    assert 256 * (ours - theirs) in (0, 2)


def test_an_indefinite_matrix_can_stay():
    frame = truth.make_panel(3, 40, firms=3, years=3)
    regression = truth.Regression(frame["y"], truth.with_constant(frame, *X))
    expected = regression.clustered(frame["firm"], frame["year"])
    assert np.linalg.eigvalsh(expected)[0] < 0
    fit = frame.fwl.ols("y", X, vcov=fwl.Cluster("firm", "year", repair=False))
    assert_close(truth.covariance(fit), expected)
    assert fit.tidy()["std_error"].is_null().to_list() == (np.diag(expected) < 0).tolist()
    assert truth.glance(fit)["vcov"] == "cluster(firm, year, repair=False)"


class TestRefusals:
    def test_a_kind_can_stand_beside_cluster(self):
        truth.assert_same_fit(ols(STATES, "CR2", cluster="state"), ols(STATES, CR2))

    @pytest.mark.parametrize(
        ("options", "message"),
        [
            (lambda: {"vcov": "CR2"}, r'fwl.Cluster\("firm", kind="CR2"\)'),
            (lambda: {"vcov": "CRV3", "cluster": "state"}, 'kind="CR3"'),
            (lambda: {"vcov": "bootstrap", "cluster": "state"}, "fwl.WildBootstrap"),
            (lambda: {"cluster": SIGNS}, "goes in vcov="),
            (lambda: {"vcov": fwl.Cluster("state", kind="cr2")}, "Did you mean 'CR2'"),
            (lambda: {"vcov": fwl.Cluster("state", "year", kind="CR3")}, "CR3 takes one cluster key"),
            (lambda: {"vcov": fwl.WildBootstrap(["state", "year"])}, "takes one cluster key"),
            (lambda: {"vcov": fwl.WildBootstrap("state", "year")}, "draws"),
            (lambda: {"vcov": fwl.WildBootstrap("state", draws=0)}, "draws"),
            (lambda: {"vcov": fwl.WildBootstrap("state", seed=-1)}, "seed"),
            (lambda: {"vcov": fwl.WildBootstrap("state", distribution="mammen")}, "'webb'"),
        ],
    )
    def test_bad_arguments(self, options, message):
        with pytest.raises(fwl.ArgumentError, match=message):
            STATES.fwl.ols("y", X, **options())

    @each_covariance
    def test_too_many_products(self, vcov, monkeypatch):
        monkeypatch.setattr(cluster_products, "MAX_PRODUCTS", 8 * 9**2 - 1)
        with pytest.raises(fwl.LimitError, match="8 clusters and 9 columns, 6 of them for absorbed terms"):
            ols(STATES, vcov, "both")

    def test_too_many_draws(self):
        with pytest.raises(fwl.LimitError, match="Lower draws="):
            ols(STATES, fwl.WildBootstrap("state", draws=10**7))

    def test_too_many_restrictions_under_cr2(self, monkeypatch):
        monkeypatch.setattr(satterthwaite, "MAX_SIDE", 5)
        fit = ols(STATES, CR2)
        assert truth.glance(fit)["f_p_value"] is None
        with pytest.raises(fwl.LimitError, match="limited to 1 restrictions"):
            fit.wald("x1", "x2")
