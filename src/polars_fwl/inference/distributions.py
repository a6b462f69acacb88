"""Tail areas and quantiles of t and F."""

import numpy as np
from scipy import special

from polars_fwl.kernels.jit import Floats
from polars_fwl.runtime.threads import in_slices

VALUES_PER_THREAD = 1_000  # Fewer are not worth handing over.


def t_p_values(statistics: Floats, df: Floats) -> Floats:
    """Two-sided, from the tail itself so that tiny values keep their digits. Both lead with the group."""
    tails = -abs(statistics)

    def compute(groups: slice) -> None:
        special.stdtr(df[groups], tails[groups], out=tails[groups])

    in_slices(compute, len(tails), grain=VALUES_PER_THREAD // max(tails[:1].size, 1) + 1)
    return np.asarray(2 * tails)


def t_quantiles(conf_level: float, df: Floats) -> Floats:
    """The critical values of two-sided intervals, in the shape of `df`."""
    if df.size == 1:
        return np.asarray(-special.stdtrit(df, (1 - conf_level) / 2))
    distinct, places = np.unique(df, return_inverse=True)
    return np.asarray(-special.stdtrit(distinct, (1 - conf_level) / 2)[places].reshape(df.shape))


def f_p_values(statistics: Floats, df: Floats, df_test: Floats) -> Floats:
    return np.asarray(
        special.fdtrc(df[:, None], df_test[:, None], np.where(np.isfinite(statistics), statistics, np.nan))
    )
