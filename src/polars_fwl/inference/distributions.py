"""Tail areas and quantiles of t and F."""

import numpy as np
from scipy import special

from polars_fwl.kernels.jit import Floats, Ints
from polars_fwl.kernels.student import two_sided_tails
from polars_fwl.runtime.threads import in_slices

VALUES_PER_THREAD = 1_000  # Fewer are not worth handing over.
MANY_VALUES = 10_000  # From here, a kernel saves more than it costs to load.


def t_p_values(statistics: Floats, df: Floats) -> Floats:
    """Two-sided, from the tail itself so that tiny values keep their digits."""
    sizes = abs(statistics).ravel()
    each_df = np.broadcast_to(df, statistics.shape).astype(np.float64).ravel()
    tails = np.empty(len(sizes))

    def compute(part: slice) -> None:
        rest: slice | Ints = part
        if len(sizes) >= MANY_VALUES:
            two_sided_tails(sizes[part], each_df[part], tails[part])
            rest = part.start + np.flatnonzero(np.isnan(tails[part]))
        tails[rest] = 2 * special.stdtr(each_df[rest], -sizes[rest])

    in_slices(compute, len(sizes), grain=VALUES_PER_THREAD)
    return tails.reshape(statistics.shape)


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
