"""Newey-West and Driscoll-Kraay: scores that are correlated across nearby periods."""

import numpy as np

from polars_fwl.estimation.problem import Hac
from polars_fwl.inference.scores import Meat, Scorer, ScoreSums, add_outer_products
from polars_fwl.kernels import scores as kernels
from polars_fwl.kernels.jit import Floats, Ints
from polars_fwl.runtime.blocks import Block, Several, Source, Totals
from polars_fwl.runtime.scratch import Scratch


class RepeatedPeriod(Exception):
    """Two rows of a series share a period. Its arguments are the codes of the time and the unit."""


def hac_meat(kind: Hac, source: Source, scorer: Scorer, n: Floats, df: Floats, scratch: Scratch) -> Meat:
    problem, p, time, unit = scorer.regression.problem, scorer.p, kind.time, kind.unit
    n_groups, n_targets = problem.groups.size, problem.n_targets

    def start() -> Several:
        scores = ScoreSums((unit, time) if unit else (time,), n_targets, p, problem.rows, scratch)
        return Several(scores=scores, seen=Totals(np.zeros(time.size, bool), np.logical_or))

    def add(sums: Several, block: Block) -> None:
        design, factors = scorer.scores(block)
        sums["scores"].add(block, design, factors)
        sums["seen"].array[block.codes[time.position][~np.isnan(factors[0])]] = True

    sums = source.fold(start, add)
    seen = sums["seen"].array
    periods = np.cumsum(seen) if kind.steps is None else kind.steps

    def add_series(total: Totals, codes: list[Ints], tables: list[Floats]) -> None:
        if kind.one_row_per_period and len(repeated := np.flatnonzero(tables[0][:, 0] > 1)):
            raise RepeatedPeriod(int(codes[-1][repeated[0]]), int(codes[0][repeated[0]]))
        groups = time.groups_of(codes[-1])
        series = codes[0] if unit else groups if len(groups) else np.zeros(len(codes[0]), np.int64)
        weighted = [np.empty_like(table) for table in tables]
        for table, out in zip(tables, weighted, strict=True):
            kernels.weigh_lags(series, periods[codes[-1]], table, kind.lags, out)
        add_outer_products(tables, weighted, groups, total.array)

    total = sums["scores"].fold(lambda: Totals(np.zeros((n_targets, n_groups, p, p))), add_series).array
    count = time.per_group(seen, n_groups)
    with np.errstate(all="ignore"):
        factor = np.where((count > 1) & (df > 0), count / (count - 1) * (n - 1) / df, 0.0)
        total = (total + total.swapaxes(2, 3)) / 2 * factor[:, None, None]
    return Meat(scorer.whitened(total), count - 1)
