"""HC0 to HC3: each row is its own cluster."""

from contextlib import suppress

import numpy as np

from polars_fwl.errors import LimitError
from polars_fwl.estimation.absorb.absorption import Absorber
from polars_fwl.estimation.absorb.leverage import AbsorbedLeverage, invert
from polars_fwl.estimation.dummies import DesignMoments
from polars_fwl.estimation.least_squares import Solution
from polars_fwl.estimation.problem import Heteroskedastic
from polars_fwl.estimation.regression import Leverage
from polars_fwl.inference.scores import Meat, Scorer, add_by_level
from polars_fwl.kernels.jit import Floats
from polars_fwl.runtime.blocks import Block, ColumnViews, Rows, Several, Source, Totals

FULL_LEVERAGE = 1 - 1e-8
FEW_SUSPECTS = 3  # So many tiny residuals in a block may be chance, and are looked at one by one.


def leverage_of(solution: Solution, absorber: Absorber | None, *, exact: bool) -> Leverage:
    """Unless `exact`, it leaves out all absorbed terms but the largest."""
    if absorber is None:
        return Leverage(solution, None)
    rest = invert(absorber.system) if exact and absorber.system else None
    return Leverage(solution, AbsorbedLeverage(absorber.projection.shapes[0], rest))


def heteroskedastic_meat(
    kind: Heteroskedastic, source: Source, scorer: Scorer, absorber: Absorber | None, n: Floats, df: Floats
) -> Meat:
    solution = scorer.regression.solution
    assert solution is not None
    power = {"HC2": 1, "HC3": 2}.get(kind.kind, 0)
    sums = _sum(source, scorer, leverage_of(solution, absorber, exact=power > 0), power, df)
    if sums["doubts"].array.any() and absorber and absorber.system:
        with suppress(LimitError):
            sums = _sum(source, scorer, leverage_of(solution, absorber, exact=True), power, df)

    def products(own: DesignMoments) -> Floats:
        moments = own.total()
        if scorer.whitens_rows:
            return moments.about(0.0).products()[:, 1:, 1:]
        return moments.about(solution.layer.anchors[:, : scorer.p - 1]).products()

    matrices = scorer.whitened(
        np.stack([products(sums[target]) for target in range(solution.layer.n_targets)])
    )
    if kind.kind == "HC1":
        matrices *= (n / np.where(df > 0, df, np.nan))[:, None, None]
    influence = sums["influence"].array[:, 1:]
    unsupported = influence > 1e-8 * (solution.root() ** 2).sum(axis=2) if influence.any() else None
    return Meat(matrices, df, unsupported=unsupported)


def _sum(source: Source, scorer: Scorer, leverage: Leverage, power: int, df: Floats) -> Several:
    """Moments weighted by squared scores, and the squared influence of rows of leverage 1 on each term.

    Such a row has no residual, so without `power`, only rows with a tiny one need leverage.
    """
    problem, solution, p = scorer.regression.problem, scorer.regression.solution, scorer.p
    assert solution is not None and scorer.regression.weight is not None
    n_groups, width = problem.groups.size, p if scorer.whitens_rows else p - 1
    dummies = None if scorer.whitens_rows else problem.dummies
    tiny = 1e-7 * np.sqrt(solution.rss[:, 0] * (df > 0) / np.maximum(scorer.regression.weight, 1e-300))
    largest_tiny = np.nan_to_num(tiny).max()

    def start() -> Several:
        sums = Several(
            {target: DesignMoments(n_groups, width, width, dummies) for target in range(problem.n_targets)}
        )
        return Several(sums, influence=Totals(np.zeros((n_groups, 1 + p))), doubts=Totals(np.zeros(1)))

    def inspect(sums: Several, block: Block, rows: Rows) -> Floats:
        """Note the rows of leverage 1, or that may be, and return each row's divisor."""
        weights, residuals = block.usable_weights(), scorer.residuals(rows)[0]
        copies = np.sign(weights) if problem.frequency else weights
        hat = leverage(block, rows) * copies
        if (lone := hat > FULL_LEVERAGE).any():
            matrices = np.einsum("gab,gbc->gac", solution.root(), leverage.whitener)
            influence = ColumnViews.of(scorer.layer.design(rows.columns[: p - 1], rows.codes, matrices) ** 2)
            add_by_level(influence, np.where(lone, copies, np.nan), rows.codes, sums["influence"].array)
        if not power:
            is_tiny = abs(residuals) < tiny[rows.codes if len(rows.codes) else 0]
            sums["doubts"].array += (is_tiny & ~lone & (leverage.of_regressors(rows) * copies > 1e-5)).sum()
        return np.where(lone, np.inf, (1 - hat) ** power)

    def add(sums: Several, block: Block) -> None:
        rows, weights = scorer.regression.rows(block), block.own_weights()
        factors = scorer.residuals(rows)
        suspects = np.flatnonzero(abs(factors[0]) < largest_tiny)
        suspects = suspects[abs(factors[0, suspects]) < tiny[rows.codes[suspects] if len(rows.codes) else 0]]
        np.square(factors, out=factors)
        if weights is not None:
            factors *= weights if problem.frequency else weights**2
        if power or len(suspects) > FEW_SUSPECTS:
            factors /= inspect(sums, block, rows)
        else:
            for row in suspects:
                single = block.rows(row, row + 1)
                factors[:, row : row + 1] /= inspect(sums, single, scorer.regression.rows(single))
        columns = scorer.design(rows) if scorer.whitens_rows else rows.columns[: p - 1]
        for target, own in enumerate(factors):
            sums[target].add(Rows(columns, ColumnViews.of(own), rows.codes), block)

    return source.fold(start, add)
