"""Connected components of the terms' levels, and the dependencies that they reveal.

Take the levels of two effects as nodes, and let each row link its two levels. Within a connected
component, the dummies of either effect add up to the same column. So each component holds one dependency,
and two plain effects have no others (Abowd, Creecy and Kramarz 2002). Their rank is the number of levels
less the number of components.

The largest term's levels need no nodes: all that one of them meets is linked directly.
"""

from functools import cached_property
from typing import NamedTuple

import numpy as np

from polars_fwl.estimation.absorb.cells import Cells, Shard
from polars_fwl.estimation.problem import Key
from polars_fwl.kernels import forest as kernels
from polars_fwl.kernels.jit import Flags, Floats, Ints

LARGEST = 0  # Terms are numbered by size.
_EACH_CELL = np.empty(0, np.int64)


class Forest(NamedTuple):
    """Connected components, with an element for each node."""

    labels: Ints  # The root of its component.
    is_root: Flags  # Only for a node that takes part.


class Graph:
    """The nodes are the coefficients of all terms but the largest, as `cells.entries` numbers them."""

    def __init__(self, cells: Cells, n_groups: int) -> None:
        entries = cells.entries
        self.cells = cells
        self.n_groups = n_groups
        self.nodes = Key(-1, entries.size, entries.per_coefficient(lambda shape: shape.key.groups))
        self.observed: Flags = entries.per_coefficient(lambda shape: shape.weight > 0)
        self._forests: dict[tuple[tuple[int, ...], bool], Forest] = {}

    def blocks(self) -> Ints:
        """A label for each coefficient. The Schur complement is zero between different labels."""
        return self._blocks

    @cached_property
    def _blocks(self) -> Ints:
        # Every cell has a level of the smallest term. If those are connected, as years soon prove to be,
        # then so is all of their group.
        smallest = self.components(LARGEST, len(self.cells.entries.shapes))
        roots = np.flatnonzero(smallest.is_root)
        if self.nodes.per_group(smallest.is_root, self.n_groups).max() <= 1:
            root_of_group = np.zeros(self.n_groups, np.int64)
            root_of_group[self.nodes.spread(np.arange(self.n_groups))[roots]] = roots
            return np.where(self.observed, self.nodes.spread(root_of_group), np.arange(self.nodes.size))
        every_entry = tuple(range(len(self.cells.entries.places)))
        return self._forest(every_entry, through_largest=True).labels

    def components(self, earlier: int, term: int) -> Forest:
        """Those that two terms' intercepts form."""
        if earlier == LARGEST:
            return self._forest((self._intercept(term),), through_largest=True)
        return self._forest((self._intercept(earlier), self._intercept(term)), through_largest=False)

    def repeated_intercepts(self, earlier: int, term: int, among: Flags | bool = True) -> Floats:
        """How many of a term's intercepts an earlier term spans, per group: one for each component."""
        return self.nodes.per_group(self.components(earlier, term).is_root & among, self.n_groups)

    def partners(self, term: int) -> Ints:
        """For each level of the largest term, its component with another term; -1 if it is empty."""
        labels = self.components(LARGEST, term).labels
        entry = self._intercept(term)
        partners = np.full(self.cells.largest.key.size, -1)

        def look_up(_: int, levels: slice, shard: Shard) -> None:
            begins, ends = shard.starts[:-1], shard.starts[1:]
            first_nodes = shard.columns[entry].take(begins, mode="clip")  # Any cell of the level would do.
            partners[levels] = np.where(ends > begins, labels.take(first_nodes), -1)

        self.cells.visit(look_up)
        return partners

    def _intercept(self, term: int) -> int:
        """Which of a cell's entries is the term's constant."""
        return self.cells.entries.places.index((term, 0))

    def _forest(self, linked: tuple[int, ...], through_largest: bool) -> Forest:
        """Link some entries of each cell, and if asked, all cells in a level of the largest term."""
        if (linked, through_largest) not in self._forests:
            self._forests[linked, through_largest] = self._grow_forest(linked, through_largest)
        return self._forests[linked, through_largest]

    def _grow_forest(self, linked: tuple[int, ...], through_largest: bool) -> Forest:
        takes_part = np.zeros(self.nodes.size, bool)
        for entry in linked:
            takes_part[self.cells.entries.of_entry(entry)] = True
        takes_part &= self.observed

        # Once each group is connected there is nothing left to find, which is usually soon.
        occupied_groups = np.count_nonzero(self.nodes.per_group(takes_part, self.n_groups))
        links_left = int(takes_part.sum() - occupied_groups)
        parents = np.arange(self.nodes.size)

        def link(_: int, __: slice, shard: Shard) -> None:
            nonlocal links_left
            runs = shard.starts if through_largest else _EACH_CELL
            first = shard.columns[linked[0]]
            for entry in linked if through_largest else linked[1:]:
                links_left = kernels.link(runs, first, shard.columns[entry], parents, links_left)

        self.cells.visit(link, most=1)
        kernels.flatten_forest(parents)
        return Forest(parents, takes_part & (parents == np.arange(self.nodes.size)))
