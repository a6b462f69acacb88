"""Named seasons against Python's calendar."""

from datetime import date, datetime

import polars as pl
import pytest
from polars.testing import assert_series_equal

import polars_fwl as fwl
from polars_fwl.spec.times import SEASONS

Y = pl.col("y")
TIMES = pl.datetime_range(
    datetime(2019, 12, 1), datetime(2021, 4, 1), "5h", time_zone="America/New_York", eager=True
)


@pytest.mark.parametrize(
    ("season", "level_of"),
    [
        ("hour_of_week", lambda time: f"{time.weekday()} {time.hour}"),
        ("day_of_year", lambda time: f"{time.month} {time.day}"),
    ],
)
def test_a_season_follows_the_local_clock_and_calendar(season, level_of):
    frame = pl.DataFrame({"t": TIMES, "level": map(level_of, TIMES)}).with_columns(
        y=pl.int_range(pl.len()).sin()
    )
    expected = frame.select(Y - Y.mean().over("level"))["y"]
    assert_series_equal(frame.select(Y.fwl.deseasonalize("t", season))["y"], expected)


@pytest.mark.parametrize("season", SEASONS)
def test_a_season_lists_the_levels_that_it_gives(season):
    found = pl.select(SEASONS[season].level_of(pl.lit(TIMES))).to_series().unique().sort()
    assert found.to_list() == list(SEASONS[season].levels)


def test_dates_have_no_hour_of_week():
    with pytest.raises(fwl.ArgumentError, match="needs a Datetime column, but 't' is Date"):
        pl.DataFrame({"t": [date(2024, 1, 1)], "y": [1.0]}).select(Y.fwl.deseasonalize("t", "hour_of_week"))
