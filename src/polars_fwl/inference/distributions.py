"""Tail areas and quantiles of t and F."""

import numpy as np
from scipy import special

from polars_fwl.kernels.jit import Floats
from polars_fwl.runtime.threads import in_slices


def t_p_values(statistics: Floats, df: Floats) -> Floats:
    """Two-sided, from the tail itself so that tiny values keep their digits. Both lead with the group."""
    out, df = -abs(statistics), df.reshape(-1, *[1] * (statistics.ndim - 1))
    in_slices(
        lambda part: special.stdtr(df[part], out[part], out=out[part]),
        len(out),
        grain=1_000 // max(out[:1].size, 1) + 1,
    )
    return 2 * out


def t_quantiles(conf_level: float, df: Floats) -> Floats:
    if len(df) == 1:
        return np.asarray(-special.stdtrit(df, (1 - conf_level) / 2))
    distinct, places = np.unique(df, return_inverse=True)
    return np.asarray(-special.stdtrit(distinct, (1 - conf_level) / 2)[places])


def f_p_values(statistics: Floats, df: Floats, df_test: Floats) -> Floats:
    return np.asarray(
        special.fdtrc(df[:, None], df_test[:, None], np.where(np.isfinite(statistics), statistics, np.nan))
    )
