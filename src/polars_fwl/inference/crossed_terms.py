"""Absorbed terms that *cross* the clusters, as years cross states, beside those that are nested in them.

Write C for the crossed terms' columns, and N for the nested terms'. Few-cluster errors need, for each
cluster, the products of what N leaves of C. No column of N reaches over two clusters, so those are

    C_g'W C_g  -  C_g'W N (N'WN)^+ N'W C.

This module gives the columns, and the second matrix: the *nested part*. A row has only a few nonzero
entries of C, and no step forms the others.
"""

from dataclasses import dataclass, replace

import numpy as np

from polars_fwl.estimation.absorb.absorption import absorb, refine
from polars_fwl.estimation.absorb.basis import TermShape
from polars_fwl.estimation.problem import Key, Noise, Problem
from polars_fwl.inference.score_sums import FIRST_SCORE, CellScores, ScoreSums, add_by_level
from polars_fwl.inference.scores import Sample
from polars_fwl.kernels import clusters as kernels
from polars_fwl.kernels.clusters import SparseRows
from polars_fwl.kernels.jit import Floats, Ints
from polars_fwl.runtime.blocks import ONE_LEVEL, Block, ColumnViews
from polars_fwl.runtime.fold import Mapped, Summaries, Totals
from polars_fwl.runtime.index import pair_up, positions
from polars_fwl.runtime.scratch import Scratch

MAX_AT_ONCE = 32  # Crossed columns that are written out in full, to be fitted on several nested terms.
MAX_COEFFICIENTS = 30_000_000  # Of such a fit.


@dataclass(frozen=True)
class OrthonormalTerm:
    """An absorbed term as columns that are orthonormal under the weights."""

    shape: TermShape
    whiteners: Floats
    scales: Floats  # (levels,)

    @classmethod
    def of(cls, shape: TermShape) -> OrthonormalTerm:
        return cls(shape, shape.whiteners(), np.sqrt(shape.inverse_weights()))

    def levels(self, block: Block) -> Ints:
        return block.all_codes(self.shape.key.position)

    def orthogonal(self, block: Block) -> ColumnViews:
        """Each row's entries before they are scaled. The first is 1."""
        if self.shape.p == 1:
            return ColumnViews.ones(block.length)
        slopes = self.shape.basis.columns(block)
        return ColumnViews.of(self.shape.orthogonal(slopes, self.levels(block), self.whiteners))

    def values(self, block: Block) -> Floats:
        """Each row's entries in the columns of its level, (p, rows)."""
        scales = self.scales.take(self.levels(block))[None]
        return scales if self.shape.p == 1 else self.orthogonal(block).to_numpy() * scales


@dataclass(frozen=True)
class CrossedColumns:
    """C. Each group numbers its columns from zero, so that its clusters need room for no other's."""

    terms: list[OrthonormalTerm]
    first_columns: list[Ints]  # For each term and level.
    size: int

    @classmethod
    def of(cls, shapes: list[TermShape], n_groups: int) -> CrossedColumns:
        first_columns, size = [], 0
        for shape in shapes:
            seen = np.flatnonzero(shape.weight > 0)
            places = np.zeros(shape.key.size, np.int64)
            places[seen] = positions(shape.key.spread(np.arange(n_groups))[seen], n_groups)
            first_columns.append(size + shape.p * places)
            size += shape.p * (int(places.max()) + 1)
        return cls([OrthonormalTerm.of(shape) for shape in shapes], first_columns, size)

    def rows(self, block: Block) -> SparseRows:
        n_entries = sum(term.shape.p for term in self.terms)
        rows = SparseRows(np.empty((n_entries, block.length), np.int64), np.empty((n_entries, block.length)))
        entry = 0
        for term, first_columns in zip(self.terms, self.first_columns, strict=True):
            first = first_columns.take(term.levels(block))
            for slope, values in enumerate(term.values(block)):
                np.add(first, slope, out=rows.columns[entry])
                rows.values[entry] = values
                entry += 1
        return rows


@dataclass
class Couplings(Summaries):
    """N'WC for a single nested term, whose columns are orthonormal. It is summed along with other things."""

    cells: ScoreSums  # By level, and by crossed column.
    clusters: Totals  # Of each level.

    @classmethod
    def zeros(cls, nested: TermShape, n_columns: int, n_rows: int, scratch: Scratch) -> Couplings:
        column_key = Key(position=-1, size=n_columns, groups=ONE_LEVEL)
        cells = ScoreSums([nested.key, column_key], 1, nested.p, n_rows, scratch)
        return cls(cells, Totals(np.zeros(nested.key.size, np.int64), np.maximum))

    def add(self, nested: OrthonormalTerm, block: Block, clusters: Ints, crossed: SparseRows) -> None:
        weights = block.usable_weights()
        weights[weights == 0] = np.nan
        design = ColumnViews.of(nested.values(block))
        for columns, values in zip(crossed.columns, crossed.values, strict=True):
            self.cells.add(replace(block, codes=[*block.codes, columns]), design, (weights * values)[None])
        is_missing = np.isnan(weights)
        used = ~is_missing if is_missing.any() else slice(None)
        self.clusters.array[nested.levels(block)[used]] = clusters[used]

    def nested_part(self, n_clusters: int, n_columns: int) -> Floats:
        """(clusters, columns, columns)"""

        def add(total: Totals, cells: CellScores) -> None:
            levels, columns = cells.codes
            kernels.add_level_products(
                levels, columns, cells.records[0], FIRST_SCORE, self.clusters.array, total.array
            )

        return self.cells.fold(lambda: Totals(np.zeros((n_clusters, n_columns, n_columns))), add).array


def nested_part_of_several(
    sample: Sample, groups: Key, nested: list[TermShape], crossed: CrossedColumns, key: Key
) -> Floats:
    """The nested part by cluster, from regressions of the crossed columns on several nested terms."""
    n_coefficients = sum(shape.key.size * shape.p for shape in nested)
    step = int(np.clip(MAX_COEFFICIENTS // n_coefficients, 1, MAX_AT_ONCE))
    terms = tuple(shape.basis.term for shape in nested)
    parts = []
    for first in range(0, crossed.size, step):
        count = min(step, crossed.size - first)
        problem = Problem(0, count, Noise.of([]), groups, terms, weighted=True, rows=sample.n_rows)
        parts.append(_products_with_fit(sample, problem, crossed, first, key))
    return np.concatenate(parts, axis=2)


def _products_with_fit(
    sample: Sample, problem: Problem, crossed: CrossedColumns, first: int, key: Key
) -> Floats:
    """Some columns of the nested part: the problem's targets are the crossed columns from `first` on."""
    count = problem.n_targets

    def with_crossed_targets(block: Block) -> Block:
        rows = crossed.rows(block)
        targets = np.zeros((count, block.length))
        for columns, values in zip(rows.columns, rows.values, strict=True):
            chosen = np.flatnonzero((columns >= first) & (columns < first + count))
            targets[columns[chosen] - first, chosen] = values[chosen]
        return replace(block.reweighted(block.usable_weights()), values=ColumnViews.of(targets))

    source = Mapped(sample.source, with_crossed_targets)
    projection = refine(absorb(source, problem, sample.scratch, lean=False), problem).projection

    def add(total: Totals, block: Block) -> None:
        fitted = block.values.to_numpy() - projection.within(block).to_numpy()
        weights = block.usable_weights()
        rows = crossed.rows(block)
        for columns, values in zip(rows.columns, rows.values, strict=True):
            cells = pair_up(block.codes[key.position], columns, crossed.size)
            add_by_level(
                ColumnViews.of(fitted), np.where(weights > 0, weights * values, np.nan), cells, total.array
            )

    sums = source.fold(lambda: Totals(np.zeros((key.size * crossed.size, FIRST_SCORE + count))), add)
    return sums.array[:, FIRST_SCORE:].reshape(key.size, crossed.size, count)
