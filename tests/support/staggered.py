"""A panel whose units are treated at different times, or never."""

import numpy as np
import polars as pl


def make_staggered(seed=0, units=36, years=9):
    """Shuffled, with a tenth of its rows gone. The effect grows with time, and differs by cohort."""
    rng = np.random.default_rng(seed)
    unit, year = np.divmod(np.arange(units * years), years)
    start = np.array([3, 5, 6, np.nan])[unit % 4]
    effect = np.where(year >= start, (1 + year - start) * start / 4, 0.0)
    x, noise = rng.normal(size=(2, len(unit)))
    frame = pl.DataFrame(
        {
            "unit": unit,
            "year": 2000 + year,
            "start": pl.Series(2000 + start, nan_to_null=True).cast(pl.Int64),
            "x": x,
            "y": effect + x + np.sin(unit) + np.cos(year) + noise,
        }
    )
    return frame.sample(fraction=0.9, shuffle=True, seed=seed)
