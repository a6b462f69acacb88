"""Compiling ahead of the first fit."""

from pathlib import Path

import polars as pl


def precompile() -> Path:
    """Compile every feature now, so that no later process has to.

    Call it where an image or an environment is built. It uses up to four cores, and returns at once
    if nothing is left to do.

    Returns:
        The folder that holds the machine code. It lies in `NUMBA_CACHE_DIR`, if that is set.

    Raises:
        FwlError: If the cache cannot be written.
    """
    from polars_fwl.kernels.precompile import fill_cache

    return fill_cache(cores=pl.thread_pool_size())
