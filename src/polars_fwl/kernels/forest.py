"""Connected components, by union-find.

Each node has a parent, and a root is its own. Two nodes are in one component if they have one root. A
component's root is always its lowest node, so the labels do not depend on the order of the links.
"""

from polars_fwl.kernels.jit import (
    Codes,
    Indices,
    Ints,
    OutCodes,
    at,
    inlined,
    kernel,
)


@inlined
def _root(parents: Ints, node: int) -> int:
    while parents[at(node)] != node:  # Each step halves the path, for the next search.
        parents[at(node)] = parents[at(parents[at(node)])]
        node = parents[at(node)]
    return node


@kernel
def link(starts: Codes, left: Indices, right: Indices, parents: OutCodes, links: int) -> int:
    """Join each cell's `right` to the `left` of the first cell in its run, in a union-find forest.

    No starts make each cell its own run. Stops when `links` more joins have been made, and
    returns how many are still to make.
    """
    for run in range(len(starts) - 1 if len(starts) else len(left)):
        begin = starts[run] if len(starts) else run
        end = starts[run + 1] if len(starts) else run + 1
        if links == 0:
            break
        for i in range(begin, end):
            if parents[at(left[at(begin)])] != parents[at(right[at(i)])]:
                a, b = _root(parents, left[begin]), _root(parents, right[i])
                if a != b:
                    parents[max(a, b)] = min(a, b)
                    links -= 1
    return links


@kernel
def flatten_forest(parents: OutCodes) -> None:
    """Point each node at its root. Parents come before their children."""
    for node in range(len(parents)):
        parents[node] = parents[parents[node]]
