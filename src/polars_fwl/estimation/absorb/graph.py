"""Connected components of the terms' levels, and the dependencies that they reveal."""

import numpy as np

from polars_fwl.estimation.absorb.cells import Cells, Shard
from polars_fwl.estimation.problem import Key
from polars_fwl.kernels import forest as kernels
from polars_fwl.kernels.jit import Flags, Floats, Ints

_EACH_CELL = np.empty(0, np.int64)


class Graph:
    """Nodes are the coefficients of `cells.entries`. Term 0 is the largest, which has none of them."""

    def __init__(self, cells: Cells, n_groups: int) -> None:
        self.cells, self.n_groups = cells, n_groups
        entries = cells.entries
        groups = entries.per_coefficient(lambda shape: shape.key.groups)
        self.nodes = Key(-1, entries.size, groups)
        self.observed: Flags = entries.per_coefficient(lambda shape: shape.weight > 0)
        # For each row of a shard's columns, the term and basis function.
        self._entries = [(term, a) for term, shape in enumerate(entries.shapes, 1) for a in range(shape.p)]
        self._forests: dict[tuple[tuple[int, ...], bool], tuple[Ints, Flags]] = {}

    def blocks(self) -> Ints:
        """A label for each coefficient. Coefficients with different labels never interact."""
        return self._forest(tuple(range(len(self._entries))), through_first=True)[0]

    def components(self, earlier: int, term: int) -> tuple[Ints, Flags]:
        """Labels of the components that two terms' intercepts form, and one node of each."""
        rows = tuple(self._entries.index((t, 0)) for t in (earlier, term) if t)
        return self._forest(rows, through_first=earlier == 0)

    def repeated_intercepts(self, earlier: int, term: int, among: Flags | bool = True) -> Floats:
        """How many of a term's intercepts an earlier term spans, per group: one for each component."""
        return self.nodes.per_group(self.components(earlier, term)[1] & among, self.n_groups)

    def partners(self, term: int) -> Ints:
        """For each level of the largest term, its component with another term; -1 if it is empty."""
        labels, row = self.components(0, term)[0], self._entries.index((term, 0))
        partners = np.full(self.cells.first.key.size, -1)

        def look_up(_: int, levels: slice, shard: Shard) -> None:
            nodes = shard.columns[row].take(shard.starts[:-1], mode="clip")
            partners[levels] = np.where(shard.starts[1:] > shard.starts[:-1], labels.take(nodes), -1)

        self.cells.visit(look_up)
        return partners

    def _forest(self, rows: tuple[int, ...], through_first: bool) -> tuple[Ints, Flags]:
        if (rows, through_first) in self._forests:
            return self._forests[rows, through_first]
        entries, members = self.cells.entries, np.zeros(self.nodes.size, bool)
        for term, a in (self._entries[row] for row in rows):
            members[entries.of(term - 1)][a :: entries.shapes[term - 1].p] = True
        members &= self.observed
        parents = np.arange(self.nodes.size)
        # Once each group is connected there is nothing left to find, which is usually soon.
        links = int(members.sum() - np.count_nonzero(self.nodes.per_group(members, self.n_groups)))

        def join(_: int, __: slice, shard: Shard) -> None:
            nonlocal links
            starts = shard.starts if through_first else _EACH_CELL
            for row in rows if through_first else rows[1:]:
                links = kernels.link(starts, shard.columns[rows[0]], shard.columns[row], parents, links)

        self.cells.visit(join, most=1)
        kernels.flatten_forest(parents)
        self._forests[rows, through_first] = parents, members & (parents == np.arange(self.nodes.size))
        return self._forests[rows, through_first]
