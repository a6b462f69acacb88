"""Tests that read each cluster of their group, in batches of one shape, so that NumPy can stack them."""

from collections.abc import Callable

import numpy as np

from polars_fwl.kernels.jit import Flags, Floats, Ints
from polars_fwl.runtime.threads import each, serial_blas

type Places = tuple[Ints, ...]  # Of some tests: their groups, and then their positions on any other axes.


def in_batches(
    work: Callable[[Places, Ints], None], wanted: Flags, n_clusters: Floats, size: Callable[[int], int]
) -> None:
    """Call `work(places, clusters)` on threads, for the `wanted` tests, (groups, ...).

    The tests of a batch have the same number G of clusters, which are (tests, G). There are at most
    `size(G)` of them.
    """
    counts = n_clusters.astype(np.int64)
    firsts = np.cumsum(counts) - counts
    places = np.argwhere(wanted)
    batches = []
    for count in np.unique(counts[places[:, 0]]).tolist():
        alike = places[counts[places[:, 0]] == count]
        step = max(size(count), 1)
        batches += [(alike[start : start + step], count) for start in range(0, len(alike), step)]

    def run(batch: tuple[Ints, int]) -> None:
        chosen, count = batch
        with np.errstate(all="ignore"):
            work(tuple(chosen.T), firsts[chosen[:, :1]] + np.arange(count))

    with serial_blas():
        each(run, batches)
