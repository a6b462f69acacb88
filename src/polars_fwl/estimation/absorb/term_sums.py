"""The pass over the rows that absorbing needs: D'Wv for each term, and how the terms' levels meet."""

from collections.abc import Callable
from dataclasses import dataclass

from polars_fwl.estimation.absorb.basis import Basis
from polars_fwl.estimation.absorb.cells import keep_cells
from polars_fwl.estimation.log_weights import LogWeights
from polars_fwl.estimation.moments import Moments
from polars_fwl.estimation.problem import Problem
from polars_fwl.runtime.blocks import Block, ColumnViews, Rows
from polars_fwl.runtime.fold import Source, Summaries, SummaryList
from polars_fwl.runtime.scratch import Scratch
from polars_fwl.runtime.spill_buffer import SpillBuffer


@dataclass
class TermSums(Summaries):
    by_level: SummaryList[Moments]  # For each term: its slopes' products with themselves and the columns.
    totals: Moments | None  # The columns' moments in each group.
    cells: SpillBuffer | None
    log_weights: LogWeights


def sum_terms(
    source: Source,
    problem: Problem,
    bases: list[Basis],
    columns_of: Callable[[Block], ColumnViews],
    *,
    n_crossed: int | None,
    scratch: Scratch | None = None,
    log_weights: bool = False,
) -> TermSums:
    """Sum the columns that `columns_of` takes from each block.

    The totals hold all products of the first `n_crossed` columns; None asks for no totals. Given a
    `scratch` to hold them, the cells are kept too.
    """
    width = problem.width

    def level_moments(basis: Basis) -> Moments:
        n_levels, n_slopes = basis.term.key.size, basis.term.n_slopes
        return Moments(n_levels, n_slopes + width, n_slopes, squares=False, frequency=problem.frequency)

    def start() -> TermSums:
        totals = None
        if n_crossed is not None:
            totals = Moments(problem.groups.size, width, n_crossed, frequency=problem.frequency)
        cells = SpillBuffer(bases[0].term.key.size, problem.rows, scratch) if scratch else None
        return TermSums(
            SummaryList(map(level_moments, bases)), totals, cells, LogWeights(problem, log_weights)
        )

    def add(sums: TermSums, block: Block) -> None:
        columns = columns_of(block)
        sums.log_weights.add(block)
        for basis, moments in zip(bases, sums.by_level, strict=True):
            moments.add(basis.rows(block, columns))
        if sums.totals:
            sums.totals.add(Rows(columns, block.weights, block.codes[problem.groups.position]))
            if sums.cells:
                keep_cells(sums.cells, bases, block, is_complete=not sums.totals.missing.any())

    return source.fold(start, add)
