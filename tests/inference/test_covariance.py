"""Robust covariances, against sandwiches written out over all pairs of rows."""

from datetime import date, datetime

import numpy as np
import polars as pl
import pytest
from scipy import stats

import polars_fwl as fwl
from tests.support import truth
from tests.support.truth import assert_close, assert_same_fit, covariance, dummies, glance

X, HC = ["x1", "x2"], ["HC0", "HC1", "HC2", "HC3"]
ABSORBED = {
    "nothing": ([], lambda d: []),
    "one": (["firm"], lambda d: [dummies(d, "firm")]),
    "two": (["firm", "year"], lambda d: [dummies(d, "firm"), dummies(d, "year")]),
    "trends": (
        [fwl.trend("t", 2, per="firm"), "sector"],
        lambda d: [truth.polynomial(d, "t", 2, "firm"), dummies(d, "sector")],
    ),
}
any_weights = pytest.mark.parametrize("weights", [None, "w"])


def both(frame, absorbed="nothing", weights=None, **options):
    """Our fit, and the dummy regression."""
    absorb, columns = ABSORBED[absorbed]
    x = (truth.numbers if absorb else truth.with_constant)(frame, *X)
    expected = truth.Regression(frame["y"], x, *columns(frame), weights=weights and frame[weights])
    return frame.fwl.ols("y", X, absorb=absorb, weights=weights, **options), expected


class TestHeteroskedastic:
    @any_weights
    @pytest.mark.parametrize("absorbed", ABSORBED)
    @pytest.mark.parametrize("kind", ["iid", *HC])
    def test_it_is_that_of_the_dummy_regression(self, panel, kind, absorbed, weights):
        fit, expected = both(panel, absorbed, weights, vcov=kind)
        assert_close(covariance(fit), expected.named(kind))
        assert (glance(fit)["df_test"], glance(fit)["vcov"]) == (expected.df_resid, kind)

    @pytest.mark.parametrize("kind", HC)
    def test_without_an_intercept(self, panel, kind):
        expected = truth.Regression(panel["y"], truth.numbers(panel, *X))
        assert_close(covariance(panel.fwl.ols("y", X, intercept=False, vcov=kind)), expected.named(kind))

    @pytest.mark.parametrize("absorbed", ABSORBED)
    @pytest.mark.parametrize("kind", HC)
    def test_a_term_that_one_row_identifies_has_no_error(self, panel, kind, absorbed):
        absorb, spike = ABSORBED[absorbed][0], (pl.col("t") == 5).alias("spike")
        tidy = panel.fwl.ols("y", [*X, spike], absorb=absorb, vcov=kind).tidy()
        rest = panel.filter(~spike).fwl.ols("y", X, absorb=absorb, vcov=kind).tidy()
        assert tidy["estimate"].null_count() == 0
        assert_close(tidy["std_error"], [*rest["std_error"] * (240 / 239) ** (0.5 * (kind == "HC1")), None])

    def test_no_usable_row_is_not_taken_for_too_many(self, panel):
        with pytest.raises(fwl.DataError, match="singletons"):
            panel.fwl.ols("y", X, absorb=["t", "firm"], vcov="HC3")

    @pytest.mark.parametrize("kind", ["HC0", "HC2", "HC3"])
    def test_a_kept_singleton_adds_nothing(self, panel, kind):
        frame = panel.with_columns(truth.blank("firm", [0], 99))
        kept, dropped = (both(frame, "two", vcov=kind, drop_singletons=drop)[0] for drop in (False, True))
        assert_close(covariance(kept), covariance(dropped))


@pytest.mark.filterwarnings("ignore:.*repaired")
class TestClustered:
    @pytest.fixture
    def frame(self):
        return truth.make_panel(4, rows=400, firms=25, years=20).with_columns(
            shift=pl.col("t") % 31, lot=pl.col("t") // 14, site=pl.col("t") * 7 % 23
        )

    @any_weights
    @pytest.mark.parametrize("absorbed", ["nothing", "two", "trends"])
    @pytest.mark.parametrize("correction", ["min", "each"])
    @pytest.mark.parametrize("keys", [["shift"], ["shift", "lot"], ["shift", "lot", "site"]], ids=len)
    def test_one_to_three_ways(self, frame, keys, correction, absorbed, weights):
        fit, expected = both(frame, absorbed, weights, cluster=fwl.Cluster(*keys, correction=correction))
        fewest = min(frame[key].n_unique() for key in keys)
        assert_close(covariance(fit), expected.clustered(*frame[keys], each=correction == "each"))
        assert (glance(fit)["n_clusters"], glance(fit)["df_test"]) == (fewest, fewest - 1)

    def test_tests_and_intervals_use_the_number_of_clusters(self, panel):
        tidy = panel.fwl.ols("y", X, cluster="firm", conf_level=0.9).tidy()
        assert_close(tidy["p_value"].log(), np.log(2 * stats.t.sf(tidy["statistic"].abs(), 11)))
        assert_close(tidy["conf_high"], tidy["estimate"] + stats.t.ppf(0.95, 11) * tidy["std_error"])

    @pytest.mark.parametrize(
        ("absorbed", "keys", "uncounted"),
        [
            pytest.param("one", ["firm"], 24, id="the same key"),
            pytest.param("two", ["firm"], 24, id="beside an effect that is not nested"),
            pytest.param("one", [pl.col("firm") // 2], 24, id="a coarser key"),
            pytest.param("one", [pl.col("firm") * 2 + pl.col("t") % 2], 0, id="a finer key"),
            pytest.param("trends", ["firm"], 24, id="slopes count in full"),
            pytest.param("two", ["firm", "year"], 25 + 20 - 2, id="both"),
        ],
    )
    def test_nested_effects_count_as_one_intercept(self, frame, absorbed, keys, uncounted):
        fit, expected = both(frame, absorbed, cluster=keys)
        assert_close(covariance(fit), expected.clustered(*frame.select(keys), uncounted=uncounted))
        assert glance(fit)["df_resid"] == expected.df_resid

    def test_an_interaction_is_one_key(self, panel):
        fit, expected = both(panel, cluster=fwl.interact("firm", "region"))
        assert_close(covariance(fit), expected.clustered(truth.codes(panel, "firm", "region")))

    def test_one_row_per_cluster_is_hc1(self, panel):
        assert_close(covariance(both(panel, cluster="t")[0]), covariance(both(panel, vcov="HC1")[0]))

    def test_keys_with_many_combinations(self):
        frame = truth.make_panel(5, rows=1_200, firms=500, years=400)
        fit, expected = both(frame, cluster=fwl.Cluster("firm", "year", correction="each"))
        assert_close(covariance(fit), expected.clustered(frame["firm"], frame["year"], each=True))

    def test_a_cluster_with_no_usable_row_is_not_counted(self, panel):
        frame = panel.with_columns(
            y=pl.when(pl.col("firm") != 0).then("y"), w=pl.col("w") * (pl.col("firm") != 1)
        )
        fit = frame.fwl.ols("y", X, weights="w", cluster="firm")
        assert glance(fit)["n_clusters"] == 10
        assert_close(
            covariance(fit),
            covariance(both(panel.filter(pl.col("firm") > 1), weights="w", cluster="firm")[0]),
        )

    def test_a_single_cluster_gives_estimates_without_errors(self, panel):
        with pytest.warns(fwl.FwlWarning, match="too_few_clusters"):
            fit, expected = both(panel.filter(firm=0), cluster="firm")
        assert_close(fit.tidy()["estimate"], expected.estimates)
        assert fit.tidy()["std_error"].is_null().all()

    def test_a_variance_that_is_only_rounding_noise_gives_no_test(self, panel):
        # Each cluster's residuals sum to zero, so its dummy's score vanishes.
        tidy = panel.fwl.ols("y", "sector", cluster="sector").tidy()
        assert tidy["p_value"].is_null().all()

    def test_an_indefinite_matrix_is_repaired_alike_in_any_units(self, panel):
        with pytest.warns(fwl.FwlWarning, match="positive semi-definite"):
            fit, expected = both(panel, cluster=["sector", "region"])
        assert np.linalg.eigvalsh(expected.clustered(panel["sector"], panel["region"]))[0] < 0
        assert np.linalg.eigvalsh(covariance(fit))[0] > -1e-15
        assert "repaired" in glance(fit)["vcov"]

        moved = panel.with_columns(x1=pl.col("x1") * 1e6, x2=pl.col("x2") + 500)
        other = moved.fwl.ols("y", ["x2", "x1"], cluster=["sector", "region"]).tidy()
        assert_close([other["statistic"][2], other["statistic"][1]], fit.tidy()["statistic"][1:])


class TestSerial:
    @pytest.fixture
    def series(self):
        """Shuffled, with gaps."""
        return truth.make_panel(2, rows=120).filter(pl.col("t") % 7 != 3, ~pl.col("t").is_between(40, 50))

    @pytest.fixture
    def units(self):
        """Each firm misses some years, and all miss 2005."""
        frame = truth.make_panel(2, rows=300, years=20).filter(pl.col("year") != 2005)
        return frame.unique(["firm", "year"], maintain_order=True)

    @any_weights
    @pytest.mark.parametrize("lags", [0, 1, 4, 500])
    def test_a_period_is_a_distinct_time(self, series, lags, weights):
        fit, expected = both(series, weights=weights, vcov=fwl.NeweyWest("t", lags))
        assert_close(covariance(fit), expected.serial(series["t"].rank("dense"), lags))
        assert glance(fit)["df_test"] == series.height - 1

    def test_a_time_with_no_usable_row_is_no_period(self, series):
        frame, vcov = series.with_columns(truth.blank("y", range(20))), fwl.NeweyWest("t", 3)
        assert_close(*(covariance(rows.fwl.ols("y", X, vcov=vcov)) for rows in (frame, series[20:])))

    @pytest.mark.parametrize(
        ("time", "every"),
        [
            (pl.col("t"), 1),
            (pl.col("t") * 5 - 300, 5),
            (pl.col("t") / 10, 0.1),
            (pl.col("t") / 12 + 1990, 1 / 12),
            (pl.lit(date(1969, 12, 1)) + pl.duration(days="t"), "1d"),
            (pl.lit(date(2020, 1, 3)) + pl.duration(weeks="t"), "1w"),
            (pl.date(2000 + pl.col("t") // 12, pl.col("t") % 12 + 1, 1).dt.month_end(), "1mo"),
            (pl.date(2000 + pl.col("t") // 4, pl.col("t") % 4 * 3 + 1, 1), "1q"),
            (pl.date(1900 + pl.col("t"), 12, 31), "1y"),
            (pl.duration(minutes=15 * pl.col("t")), "15m"),
            ((datetime(2021, 2, 1) + pl.duration(days="t")).dt.replace_time_zone("Europe/London"), "1d"),
        ],
        ids=["1", "5", "tenths", "twelfths", "days", "weeks", "months", "quarters", "years", "span", "clock"],
    )
    def test_with_every_a_gap_is_a_gap_in_the_lags(self, series, time, every):
        fit, expected = both(series.with_columns(time=time), vcov=fwl.NeweyWest("time", 3, every=every))
        assert_close(covariance(fit), expected.serial(series["t"], 3))

    @any_weights
    @pytest.mark.parametrize("absorbed", ["nothing", "two"])
    @pytest.mark.parametrize("every", [None, 1])
    def test_panels(self, units, every, absorbed, weights):
        periods = units["year"] if every else units["year"].rank("dense")
        fit, expected = both(units, absorbed, weights, vcov=fwl.NeweyWest("year", 2, "firm", every))
        assert_close(covariance(fit), expected.serial(periods, 2, units["firm"]))
        fit, expected = both(units, absorbed, weights, vcov=fwl.DriscollKraay("year", 2, every))
        assert_close(covariance(fit), expected.serial(periods, 2))
        assert glance(fit)["df_test"] == 19 - 1

    def test_units_that_share_few_times(self):
        frame = truth.make_panel(4, rows=900, firms=300)
        fit, expected = both(frame, vcov=fwl.NeweyWest("t", 200, unit="firm"))
        assert_close(covariance(fit), expected.serial(frame["t"], 200, frame["firm"]))

    def test_driscoll_kraay_without_lags_clusters_by_time(self, units):
        serial, clustered = both(units, vcov=fwl.DriscollKraay("year", 0)), both(units, cluster="year")
        truth.assert_same_table(serial[0].tidy(), clustered[0].tidy())

    @pytest.mark.parametrize("unit", [None, "firm"])
    def test_a_repeated_time_is_an_error(self, panel, unit):
        with pytest.raises(fwl.DataError, match="year"):
            panel.fwl.ols("y", X, vcov=fwl.NeweyWest("year", 2, unit=unit))


COVARIANCES = ["iid", *HC, fwl.Cluster("firm"), fwl.Cluster("firm", "year"), fwl.DriscollKraay("year", 2)]
NAMES = ["iid", *HC, "cluster", "two-way", "Driscoll-Kraay"]


@pytest.mark.filterwarnings("ignore:.*repaired")
@pytest.mark.parametrize("absorbed", ["nothing", "one", "two"])
@pytest.mark.parametrize("vcov", COVARIANCES, ids=NAMES)
def test_frequency_weights_equal_repeated_rows(panel, vcov, absorbed):
    # Two firms have one row each, but only the one that stands for a single copy is a singleton.
    frame = panel.with_columns(truth.blank("firm", [0], 98), truth.blank("copies", [0, 2], 1))
    frame = frame.with_columns(truth.blank("firm", [1], 99), truth.blank("copies", [1], 3))
    frame = frame.with_columns(truth.blank("copies", [5, 6], 0))
    repeated = frame[np.repeat(np.arange(frame.height), frame["copies"])]
    options = {"absorb": ABSORBED[absorbed][0], "vcov": vcov}
    fit = frame.fwl.ols("y", X, weights="copies", weights_type="frequency", **options)
    assert_same_fit(fit, repeated.fwl.ols("y", X, **options))


@pytest.mark.filterwarnings("ignore:.*repaired")
@pytest.mark.parametrize("absorbed", ["nothing", "two"])
@pytest.mark.parametrize("vcov", [*COVARIANCES, fwl.NeweyWest("t", 3)], ids=[*NAMES, "Newey-West"])
def test_groups_and_outcomes_equal_separate_calls(panel, vcov, absorbed):
    frame = panel.with_columns(truth.blank("z", range(30)), also=pl.col("y") ** 2)
    outcomes, options = ["y", "z", "also"], {"absorb": ABSORBED[absorbed][0], "vcov": vcov, "weights": "w"}
    together = frame.fwl.ols(outcomes, X, group_by="region", **options)
    apart = [frame.filter(region=r).fwl.ols(y, X, **options) for r in ("east", "west") for y in outcomes]
    for table in (fwl.Fit.tidy, fwl.Fit.glance, fwl.Fit.vcov, fwl.Fit.vif, fwl.Fit.effects):
        truth.assert_same_table(table(together).drop("region"), pl.concat(map(table, apart)))


@pytest.mark.parametrize("group_by", [None, "half"])
@pytest.mark.parametrize("cluster", ["unit", ["unit", "period"]], ids=str)
def test_many_sorted_clusters_give_what_shuffled_ones_do(cluster, group_by):
    """They are summed block by block. Here one spans several blocks, and some have no usable row."""
    rng = np.random.default_rng(0)
    sizes = rng.integers(1, 6, 30_000)
    sizes[7_000] = 400_000
    unit = np.repeat(np.arange(len(sizes)), sizes)
    x, y, z = rng.normal(size=(3, len(unit)))
    frame = pl.DataFrame(
        {"unit": unit, "x": x, "y": x + y, "z": z, "period": rng.integers(9, size=len(unit))}
    )
    frame = frame.with_columns(half=pl.col("unit") // 15_000, x=pl.when(pl.col("unit") % 11 > 0).then("x"))
    fits = [
        rows.fwl.ols(["y", "z"], "x", vcov=fwl.Cluster(cluster, repair=False), group_by=group_by)
        for rows in (frame, frame.sample(fraction=1.0, shuffle=True, seed=0))
    ]
    assert fits[0].glance()["n_clusters"].equals(fits[1].glance()["n_clusters"])
    assert_close(fits[0].vcov()["covariance"], fits[1].vcov()["covariance"])
