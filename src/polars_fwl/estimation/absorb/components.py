"""The connected sets within which absorbed effects can be compared.

Within each connected component that a term forms with the largest, a constant can move from one to the
other. So two levels of that term can be compared only within such a component, and two levels of the
largest only if every other term puts them in the same one. Those finest sets are the ones that count.
"""

import numpy as np

from polars_fwl.estimation.absorb.projection import Components, Projection
from polars_fwl.kernels.jit import Floats, Ints


def count_components(projection: Projection, n_groups: int) -> Floats:
    """For each group."""
    if not _divided(projection):
        return np.ones(n_groups)
    groups, numbers = _of_largest(projection, n_groups)
    counts = np.zeros(n_groups)
    np.maximum.at(counts, groups, numbers + 1.0)
    return counts


def number_components(projection: Projection, n_groups: int) -> list[Ints]:
    """Each term's levels' components, from 0 in each group. One that spans several has the first's number."""
    numbered = [np.zeros(shape.key.size, np.int64) for shape in projection.shapes]
    if not (divided := _divided(projection)):
        return numbered
    is_seen = projection.shapes[0].weight > 0
    _, numbers = _of_largest(projection, n_groups)
    numbered[0][is_seen] = numbers
    for term, components in divided.items():
        firsts = np.full(components.of_levels.max() + 1, len(numbers))
        np.minimum.at(firsts, components.of_largest[is_seen], numbers)
        numbered[term] = firsts[components.of_levels]
    return numbered


def _divided(projection: Projection) -> dict[int, Components]:
    """By term, those that are more than the groups themselves."""
    groups = projection.shapes[0].key.groups
    return {
        term: components
        for term, components in enumerate(projection.components, start=1)
        if not np.array_equal(components.of_largest, groups)
    }


def _of_largest(projection: Projection, n_groups: int) -> tuple[Ints, Ints]:
    """The group and the component of each level with rows. Components with more levels come first."""
    largest = projection.shapes[0]
    is_seen = largest.weight > 0
    groups = largest.key.spread(np.arange(n_groups))[is_seen]
    labels = groups
    for components in _divided(projection).values():
        with_term = components.of_largest[is_seen]
        pairs = labels * (with_term.max(initial=0) + 1) + with_term
        _, first_levels, labels, sizes = np.unique(
            pairs, return_index=True, return_inverse=True, return_counts=True
        )
    group_of_label = groups[first_levels]
    order = np.lexsort((first_levels, -sizes, group_of_label))
    numbers = np.empty(len(order), np.int64)
    numbers[order] = np.arange(len(order)) - np.searchsorted(group_of_label[order], group_of_label[order])
    return groups, numbers[labels]
