"""Each cluster's products with the columns of absorbed terms, of which a row has only a few."""

from polars_fwl.kernels.jit import CodeMatrix, Codes, Matrix, OutStack, Vector, at, kernel


@kernel
def add_sparse_products(
    clusters: Codes, weights: Vector, columns: CodeMatrix, values: Matrix, dense: Matrix, out: OutStack
) -> None:
    """Add `weight * sparse * [dense, sparse]'` to each row's cluster. A weight of NaN skips the row.

    Row i's sparse vector has `values[:, i]` at the positions `columns[:, i]`.
    """
    n_dense = len(dense)
    for i in range(len(clusters)):
        if not weights[i] > 0:
            continue
        for a in range(len(columns)):
            line = out[at(clusters[i]), at(columns[a, i])]
            factor = weights[i] * values[a, i]
            for j in range(n_dense):
                line[j] += factor * dense[j, i]
            for b in range(len(columns)):
                line[at(n_dense + columns[b, i])] += factor * values[b, i]


@kernel
def add_level_products(
    levels: Codes, columns: Codes, records: Matrix, first: int, clusters: Codes, out: OutStack
) -> None:
    """Add `C' C` for each level to its cluster. The records, sorted by level, are the filled columns of C.

    A record's numbers start at `first`, and `clusters` has one entry for each level.
    """
    start = 0
    while start < len(levels):
        stop = start + 1
        while stop < len(levels) and levels[at(stop)] == levels[at(start)]:
            stop += 1
        total = out[at(clusters[at(levels[at(start)])])]
        for j in range(first, records.shape[1]):
            for a in range(start, stop):
                line = total[at(columns[at(a)])]
                factor = records[at(a), at(j)]
                for b in range(start, stop):
                    line[at(columns[at(b)])] += factor * records[at(b), at(j)]
        start = stop
