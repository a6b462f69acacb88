"""Factors, interactions, trends, seasons and Fourier terms as regressors."""

from datetime import date, datetime

import numpy as np
import polars as pl
import pytest

import polars_fwl as fwl
from tests.support import truth
from tests.support.marks import may_warn
from tests.support.truth import assert_close, by_term, glance

ONE = {"(Intercept)": pl.repeat(1, pl.len())}
x1, x2, t, west = pl.col("x1"), pl.col("x2"), pl.col("t"), pl.col("region") == "west"
farm, mine, shop = (pl.col("sector") == level for level in ("farm", "mine", "shop"))


def assert_design(frame, x, columns, **options):
    """The fit has these terms, and the numbers of the regression on these columns."""
    tidy = frame.fwl.ols("y", x, **options).tidy()
    expected = truth.Regression(frame["y"], frame.select(**columns).cast(pl.Float64).to_numpy())
    assert tidy["term"].to_list() == list(columns)
    np.testing.assert_allclose(tidy["estimate"], expected.estimates, rtol=1e-7)
    np.testing.assert_allclose(tidy["std_error"], truth.errors(expected.iid()), rtol=1e-7)


class TestFactors:
    @pytest.mark.parametrize("dtype", [pl.String, pl.Categorical])
    def test_the_reference_is_the_first_level_in_sort_order(self, panel, dtype):
        frame = panel.sort("sector", descending=True).cast({"sector": dtype})
        assert_design(frame, "sector", ONE | {"sector[mine]": mine, "sector[shop]": shop})

    def test_an_enum_has_its_own_order_and_unused_levels_get_no_term(self, panel):
        frame = panel.cast({"sector": pl.Enum(["unused", "shop", "farm", "mine"])})
        assert_design(frame, "sector", ONE | {"sector[farm]": farm, "sector[mine]": mine})

    def test_numbers_sort_as_numbers(self, panel):
        frame = panel.with_columns(size=pl.col("copies") * 4)
        assert_design(frame, fwl.factor("size"), ONE | {f"size[{n}]": pl.col("size") == n for n in (8, 12)})

    def test_the_reference_can_be_chosen(self, panel):
        assert_design(panel, fwl.factor("sector", "mine"), ONE | {"sector[farm]": farm, "sector[shop]": shop})

    def test_a_boolean_is_a_number(self, panel):
        assert_design(panel.with_columns(west=west), "west", ONE | {"west": west})

    def test_without_an_intercept_the_first_factor_keeps_all_levels(self, panel):
        columns = {"region[east]": ~west, "region[west]": west, "sector[mine]": mine, "sector[shop]": shop}
        assert_design(panel, ["region", "sector"], columns, intercept=False)

    def test_a_level_with_no_usable_row_is_no_level(self, panel):
        fit = panel.with_columns(y=pl.when(~farm).then("y")).fwl.ols("y", "sector")
        truth.assert_same_table(fit.tidy(), panel.filter(~farm).fwl.ols("y", "sector").tidy())

    def test_each_outcome_has_the_levels_of_its_own_sample(self, panel):
        frame = panel.with_columns(z=pl.when(~farm).then("z"))
        apart = pl.concat(frame.fwl.ols(y, "sector").tidy() for y in "yz")
        truth.assert_same_table(frame.fwl.ols(["y", "z"], "sector").tidy(), apart)

    @pytest.mark.parametrize(
        ("absent", "statuses"),
        [
            (mine, ["ok", "ok", "not_estimated", "ok"]),
            (farm, ["not_estimated", "ok", *["not_estimated"] * 2]),
        ],
        ids=["another level", "the reference"],
    )
    @may_warn("rank_deficient")
    def test_a_group_that_lacks_a_level_is_never_rebased(self, panel, absent, statuses):
        frame = panel.filter(~(west & absent))
        fit, alone = (
            frame.fwl.ols("y", ["x1", "sector"], group_by="region"),
            frame.filter(west).fwl.ols("y", ["x1", "sector"]),
        )
        tidy = fit.tidy().filter(west)
        assert tidy["status"].to_list() == statuses
        assert tidy["estimate"].is_null().equals(tidy["status"] != "ok")
        truth.assert_same_table(tidy.filter(term="x1").drop("region"), alone.tidy().filter(term="x1"))
        truth.assert_same_table(fit.glance()[1].drop("region", "status"), alone.glance().drop("status"))
        assert_close(*(truth.evaluate(frame.filter(west), each.predict()) for each in (fit, alone)))

    @may_warn("rank_deficient")
    def test_a_factor_that_an_effect_explains_is_absorbed(self, panel):
        fit = panel.fwl.ols("y", ["x1", fwl.factor((pl.col("firm") // 4).alias("size"))], absorb="firm")
        assert by_term(fit.tidy(), "status") == {"x1": "ok", "size[1]": "absorbed", "size[2]": "absorbed"}


class TestInteractions:
    def test_of_numbers(self, panel):
        assert_design(panel, fwl.interact("x1", "x2"), ONE | {"x1:x2": x1 * x2})

    def test_of_small_integers_do_not_wrap(self, panel):
        frame = panel.with_columns(a=(t * 1000).cast(pl.Int32), b=(pl.col("firm") * 10**6).cast(pl.Int32))
        assert_design(frame, fwl.interact("a", "b"), {"a:b": t * pl.col("firm") * 1e9}, intercept=False)

    def test_alone_they_give_a_slope_for_each_level(self, panel):
        columns = {"x1:region[east]": x1 * ~west, "x1:region[west]": x1 * west}
        assert_design(panel, fwl.interact("x1", "region"), ONE | columns)

    def test_beside_their_margins_they_give_contrasts(self, panel):
        x = ["x1", "region", fwl.interact("region", "x1")]
        assert_design(panel, x, ONE | {"x1": x1, "region[west]": west, "region[west]:x1": x1 * west})

    def test_of_two_factors(self, panel):
        sectors = {"sector[mine]": mine, "sector[shop]": shop}
        products = {f"region[west]:{name}": west & column for name, column in sectors.items()}
        x = ["region", "sector", fwl.interact("region", "sector")]
        assert_design(panel, x, ONE | {"region[west]": west} | sectors | products)

    @may_warn("rank_deficient")
    def test_of_two_factors_alone_they_span_every_cell(self, panel):
        cells = fwl.interact("region", "sector")
        assert_close(
            *(glance(fit)["rss"] for fit in (panel.fwl.ols("y", cells), panel.fwl.ols("y", absorb=cells)))
        )

    @may_warn("rank_deficient")
    def test_an_empty_cell_is_not_estimated(self, panel):
        x = ["region", "sector", fwl.interact("region", "sector")]
        statuses = by_term(panel.filter(~(west & mine)).fwl.ols("y", x).tidy(), "status")
        assert [term for term, status in statuses.items() if status != "ok"] == ["region[west]:sector[mine]"]


class TestTimeTerms:
    def test_a_trend_gives_powers_of_the_time(self, panel):
        assert_design(panel, fwl.trend("t", 2), ONE | {"t": t, "t^2": t**2})

    def test_a_trend_brings_its_intercept(self, panel):
        assert_design(panel, fwl.trend("t"), ONE | {"t": t}, intercept=False)

    @pytest.mark.parametrize(
        ("time", "days"),
        [
            (date(2020, 1, 1) + pl.duration(days="t"), t),
            (datetime(2020, 1, 1) + pl.duration(hours="t"), t / 24),
            (pl.duration(weeks="t"), t * 7),
        ],
        ids=["date", "datetime", "duration"],
    )
    def test_temporal_slopes_are_per_day_from_the_first_time(self, panel, time, days):
        columns = ONE | {"day": days, "day^2": days**2}
        assert_design(panel.with_columns(day=time), fwl.trend("day", 2), columns)

    def test_a_trend_per_level(self, panel):
        columns = {"region[west]": west, "region[east]:t": t * ~west, "region[west]:t": t * west}
        assert_design(panel, fwl.trend("t", per="region"), ONE | columns)

    def test_a_season(self, panel):
        assert_design(panel, fwl.season("t", 3), ONE | {f"season(t, 3)[{k}]": t % 3 == k for k in (1, 2)})

    def test_waves(self, panel):
        angle = 2 * np.pi * t / 12
        assert_design(
            panel, fwl.fourier("t", 12, 1), ONE | {"sin1(t, 12)": angle.sin(), "cos1(t, 12)": angle.cos()}
        )

    def test_a_year_is_365_and_a_quarter_days(self, panel):
        frame = panel.with_columns(day=date(1970, 1, 1) + pl.duration(days=t * 11), days=t * 11)
        fits = (frame.fwl.ols("y", fwl.fourier(*given, 2)) for given in (("day", "1y"), ("days", 365.25)))
        assert_close(*(fit.tidy()["estimate"] for fit in fits))

    @may_warn("rank_deficient")
    def test_a_wave_that_vanishes_at_every_time_is_not_fitted_to_its_rounding_errors(self, panel):
        assert by_term(panel.fwl.ols("y", fwl.fourier("t", 4, 2)).tidy(), "estimate")["sin2(t, 4)"] is None

    @pytest.mark.parametrize("per", [None, "region", ["region", "sector"]], ids=["common", "per", "per two"])
    @pytest.mark.parametrize(
        "term",
        [
            lambda per: fwl.trend("t", 3, per),
            lambda per: fwl.season("t", [2, 3], per),
            lambda per: fwl.fourier("t", 7, 2, per),
        ],
        ids=["trend", "seasons", "fourier"],
    )
    def test_they_span_the_same_in_x_as_absorbed(self, panel, term, per):
        fitted, absorbed = panel.fwl.ols("y", ["x1", term(per)]), panel.fwl.ols("y", "x1", absorb=term(per))
        truth.assert_same_table(fitted.tidy().filter(term="x1"), absorbed.tidy())
        assert glance(fitted)["status"] == "ok"

    def test_a_trend_in_dates_by_group_equals_separate_calls(self, panel):
        frame = panel.with_columns(day=date(2020, 1, 1) + pl.duration(days=t + 500 * west))
        together = frame.fwl.ols("y", fwl.trend("day", 2), group_by="region").tidy().filter(west)
        truth.assert_same_table(
            together.drop("region"), frame.filter(west).fwl.ols("y", fwl.trend("day", 2)).tidy()
        )
