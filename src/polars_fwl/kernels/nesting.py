"""Find the levels of one key whose rows lie in several levels of another."""

from polars_fwl.kernels.jit import Codes, OutCodes, Vector, at, kernel
from polars_fwl.kernels.tiles import level_of

UNSEEN = 0  # A level's home is its first row's cluster plus one, so that a fresh table is all zeros.


@kernel
def note_homes(
    levels: Codes, clusters: Codes, marks: Vector, groups: Codes, homes: OutCodes, is_split: OutCodes
) -> None:
    """Flag the group of any level that has a row away from its home. Rows marked with NaN are passed over."""
    for i in range(len(marks)):
        if marks[i] == marks[i]:
            level = level_of(levels, i)
            cluster = level_of(clusters, i) + 1
            if homes[at(level)] == UNSEEN:
                homes[at(level)] = cluster
            elif homes[at(level)] != cluster:
                is_split[at(level_of(groups, level))] = 1
