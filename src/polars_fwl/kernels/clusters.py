"""Each cluster's products of some dense columns, and of absorbed terms' columns, of which a row has few."""

from typing import NamedTuple

from polars_fwl.kernels.jit import (
    CodeMatrix,
    Codes,
    Floats,
    Matrix,
    OutStack,
    OutVector,
    Specs,
    at,
    inlined,
    kernel,
)
from polars_fwl.kernels.machine import new_zeros
from polars_fwl.kernels.tiles import PITCH, TILE, load_tile
from polars_fwl.kernels.vectors import N_SIDES, load, plus, store


class SparseRows(NamedTuple):
    """Row i has `values[:, i]` in the columns `columns[:, i]`, and zeros in the others."""

    columns: CodeMatrix
    values: Matrix


class ClusterSums(NamedTuple):
    """Weighted sums, by cluster. The dense columns are padded with zeros to a multiple of four."""

    weight: OutVector
    dense_by_dense: OutStack  # (clusters, some leading dense columns, dense)
    sparse_by_dense: OutStack
    sparse_by_sparse: OutStack


@inlined
def _add_multiple(table: Floats, line: int, factor: float, rows: Floats, row: int, n_fours: int) -> None:
    for four in range(n_fours):
        place = line * n_fours + four
        store(table, place, plus(load(table, place), factor, load(rows, row * n_fours + four)))


@inlined
def _add_rows(
    weights: Floats,
    dense: Floats,
    clusters: Codes,
    sparse: SparseRows,
    start: int,
    sums: ClusterSums,
    n_fours: int,
) -> None:
    """Of one tile, whose first row is `start` among the sparse ones."""
    columns, values = sparse
    n_leading, n_sparse = sums.dense_by_dense.shape[1], sums.sparse_by_dense.shape[1]
    for i in range(len(clusters)):
        weight, cluster, row = weights[i], clusters[i], at(start + i)
        if not weight > 0:
            continue
        sums.weight[at(cluster)] += weight
        for a in range(n_leading):
            _add_multiple(
                sums.dense_by_dense, cluster * n_leading + a, weight * dense[i, a], dense, i, n_fours
            )
        for a in range(len(columns)):
            column, factor = columns[a, row], weight * values[a, row]
            _add_multiple(sums.sparse_by_dense, cluster * n_sparse + column, factor, dense, i, n_fours)
            for b in range(len(columns)):
                sums.sparse_by_sparse[at(cluster), at(column), at(columns[b, row])] += factor * values[b, row]


@kernel
def add_products(
    dense: Specs, weights: Specs, clusters: Codes, sparse: SparseRows, sums: ClusterSums
) -> None:
    """Add each usable row to the sums of its cluster."""
    width = sums.dense_by_dense.shape[2]
    tile = new_zeros(len(dense) + 2, PITCH)
    rows = new_zeros(TILE, width)
    for start in range(0, len(clusters), TILE):
        n = min(TILE, len(clusters) - start)
        load_tile(dense, weights, start, n, tile)
        for j in range(len(dense)):
            for i in range(n):
                rows[i, j] = tile[1 + j, i]
        some = clusters[start : start + n]
        # The commonest widths get loops of constant length.
        if width == N_SIDES:
            _add_rows(tile[0], rows, some, sparse, start, sums, 1)
        elif width == 2 * N_SIDES:
            _add_rows(tile[0], rows, some, sparse, start, sums, 2)
        else:
            _add_rows(tile[0], rows, some, sparse, start, sums, width // N_SIDES)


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
