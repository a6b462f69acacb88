"""Which rows a window holds."""

from datetime import date, datetime

import numpy as np
import polars as pl
import pytest

import polars_fwl as fwl

MONTH_ENDS = pl.date_range(date(2015, 1, 1), date(2022, 12, 1), "1mo", eager=True).dt.month_end()


def counts(times, window, closed="right", groups=None):
    fit = pl.col("y").fwl.rolling_ols(window=window, time="t", closed=closed, group_by="g")
    return pl.DataFrame({"t": times, "y": 1.0, "g": groups}).select(fit.struct["n_obs"])["n_obs"].to_list()


@pytest.mark.parametrize(("window", "months"), [("36mo", 36), ("3y", 36), ("1q", 3), ("1mo", 1)])
@pytest.mark.parametrize(
    "times",
    [
        MONTH_ENDS,
        MONTH_ENDS.dt.add_business_days(0, roll="backward"),
        MONTH_ENDS.cast(pl.Datetime("ns")).dt.replace_time_zone("Asia/Tokyo").dt.offset_by("1d"),
    ],
)
def test_a_monthly_series_counts_calendar_months(times, window, months):
    assert counts(times, window) == [min(i + 1, months) for i in range(96)]
    assert counts(times, window, "left") == [min(i, months) for i in range(96)]


def test_a_missing_month_leaves_the_window_short_and_ties_stay_monthly():
    times = MONTH_ENDS.gather([0, 1, 1, 3, 4, 5, 6])
    assert counts(times, "3mo") == [1, 3, 3, 3, 2, 3, 3]


def test_each_series_is_judged_alone():
    days = pl.date_range(date(2021, 1, 1), date(2021, 4, 30), eager=True)
    got = counts(pl.concat([MONTH_ENDS, days]), "1mo", groups=[0] * 96 + [1] * 120)
    assert got == [1] * 96 + counts(days, "1mo")
    assert got[-1] == 31  # Back to 31 March, as in Polars.


def test_later_rows_never_change_a_window_on_the_past():
    crowded = MONTH_ENDS.clone().append(pl.Series([date(2023, 1, 5), date(2023, 1, 6)]))
    assert counts(crowded, "2mo", "left")[:96] == counts(MONTH_ENDS, "2mo", "left")


@pytest.mark.parametrize("closed", ["right", "left"])
@pytest.mark.parametrize("window", ["1d", "2w", "1mo", "1mo2d5h", "90m", "1y"])
@pytest.mark.parametrize("dtype", [pl.Datetime("ns"), pl.Datetime("ms", "America/New_York")])
def test_other_series_get_the_windows_of_polars(dtype, window, closed):
    hours = np.sort(np.random.default_rng(0).integers(24 * 400, size=5_000))
    times = pl.select(t=pl.lit(datetime(2023, 1, 3)) + pl.duration(hours=pl.Series(hours)))["t"].cast(dtype)
    expected = times.to_frame().rolling("t", period=window, closed=closed).agg(pl.len())["len"]
    assert counts(times, window, closed) == expected.to_list()


@pytest.mark.parametrize(
    "times",
    [
        pl.Series([-(2**63), -(2**63) + 1, 2**63 - 2, 2**63 - 1]),
        pl.Series([2**64 - 9, 2**64 - 8, 2**64 - 2, 2**64 - 1], dtype=pl.UInt64),
    ],
)
def test_times_at_the_ends_of_their_dtype(times):
    assert counts(times, "2i") == [1, 2, 1, 2]
    assert counts(times, f"{10**30}i", "left") == [0, 1, 2, 3]


@pytest.mark.parametrize("name", ["^t$", "*", ""])
def test_a_time_may_have_any_name(name):
    frame = pl.DataFrame({"y": [3.0, 1.0, 5.0, 9.0], name: [2.0, 1.0, None, 3.0]})
    result = frame.select(pl.col("y").fwl.project(fit_on=fwl.Past(name)))
    assert result["y"].to_list() == [1.0, None, None, 2.0]
