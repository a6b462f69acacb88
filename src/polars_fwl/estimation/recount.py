"""Count the observations behind rows that only stand for them, as those of compressed cells do.

The estimator counts the stand-ins, and sums the logarithms of their weights. Each cell says what those two
lack. A singleton stands for itself and lacks nothing, so it does not matter whether it was left out.
"""

import numpy as np

from polars_fwl.estimation.moments import Moments
from polars_fwl.estimation.problem import Key, Uncounted
from polars_fwl.runtime.blocks import Block
from polars_fwl.runtime.fold import Source, Totals


def find_uncounted(source: Source, groups: Key) -> Uncounted:
    """One pass. A block's first values are what its rows lack, in that order; the rest are the model's."""
    n_totals = len(Uncounted._fields)

    def add(totals: Totals, block: Block) -> None:
        n_obs, n_missing, log_weights = block.values[:n_totals].to_numpy()
        weights = block.usable_weights()
        if not (is_used := weights > 0).all():
            n_missing += n_obs * np.isnan(weights)  # All the rows of a cell that lacks a key are missing.
            n_obs *= is_used
            log_weights *= is_used
        codes = block.codes[groups.position]
        for total, amounts in zip(totals.array, (n_obs, n_missing, log_weights), strict=True):
            total += np.bincount(codes, amounts, groups.size) if len(codes) else amounts.sum()

    return Uncounted(*source.fold(lambda: Totals(np.zeros((n_totals, groups.size))), add).array)


def recounted(totals: Moments, uncounted: Uncounted) -> Moments:
    """A copy, since solving goes by the rows that were summed."""
    counted = totals.subset(np.arange(len(totals.table)))
    counted.count[:] += uncounted.n_obs
    counted.missing += uncounted.n_missing
    return counted
