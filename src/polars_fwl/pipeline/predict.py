"""Apply a fit to rows, as row-wise expressions."""

from collections.abc import Callable, Sequence
from dataclasses import replace

import numpy as np
import polars as pl

from polars_fwl.design.encoder import Encoder
from polars_fwl.errors import DataError
from polars_fwl.estimation.absorb.absorption import Absorber
from polars_fwl.estimation.absorb.leverage import AbsorbedLeverage
from polars_fwl.estimation.regression import Leverage
from polars_fwl.inference.covariances.heteroskedastic import FULL_LEVERAGE, leverage_of
from polars_fwl.kernels.jit import Floats
from polars_fwl.pipeline.transform import fill_series
from polars_fwl.results.tables import Part
from polars_fwl.runtime.blocks import Block, ColumnViews
from polars_fwl.sources.memory import MemoryReader
from polars_fwl.sources.scan import ScanReader
from polars_fwl.spec.inputs import Input, broadcast
from polars_fwl.spec.plan import Plan

DIAGNOSTICS = ["leverage", "std_residual", "cooks_distance"]


def column_name(plan: Plan, outcome: Input, name: str) -> str:
    return f"{outcome.label}_{name}" if len(plan.outcomes) > 1 else name


def for_outcomes(parts: list[Part], name: str, expr: Callable[[Part, int], pl.Expr]) -> list[pl.Expr]:
    """One named expression for each outcome, in the order that they were given."""
    plan = parts[0].plan
    places = {y: (part, target) for part in parts for target, y in enumerate(part.batch.outcomes)}
    return [expr(*places[y]).alias(column_name(plan, y, name)) for y in plan.outcomes]


def fitted(part: Part, target: int) -> pl.Expr:
    encoder = _encoder(part, predicts=True)
    origin, q = float(part.statistics.origins[part.statistics.q + target]), part.statistics.q

    def compute(block: Block) -> Floats:
        zeros = ColumnViews.of(np.zeros((len(part.batch.outcomes), block.length)))
        return origin - _residuals(part, replace(block, values=block.values + zeros))[target : target + 1]

    return _row_wise(replace(encoder, values=encoder.values[:q]), ["fitted"], compute)


def residuals(part: Part, target: int) -> pl.Expr:
    encoder = _one_target(part, target, predicts=True)
    return _row_wise(encoder, ["residual"], lambda block: _residuals(part, block)[target : target + 1])


def diagnostics(part: Part, target: int, leverage: Leverage) -> pl.Expr:
    """A struct of the `DIAGNOSTICS`, as R defines them."""
    statistics, regression = part.statistics, part.batch.estimate.regression

    @np.errstate(all="ignore")
    def compute(block: Block) -> Floats:
        residual, weights = _residuals(part, block)[target], block.usable_weights()
        weights = np.where(weights > 0, 1.0 if regression.problem.frequency else weights, np.nan)
        rows = regression.rows(block)
        groups = rows.codes if len(rows.codes) else 0
        hat = leverage(block, rows) * weights + 0 * residual
        rest = np.where(hat < FULL_LEVERAGE, 1 - hat, np.nan)
        variance = statistics.estimate.solution.rss[groups, target] / statistics.df_resid[groups]
        standard = residual * np.sqrt(weights / (variance * rest))
        return np.stack([hat, standard, standard**2 * hat / (rest * statistics.estimate.rank[groups])])

    return _row_wise(_one_target(part, target, predicts=False), DIAGNOSTICS, compute)


def leverage_for(part: Part, frame: pl.DataFrame | pl.LazyFrame) -> Leverage:
    """With several absorbed terms, leverage depends on how the rows link them, which a fit does not keep."""
    estimate = part.batch.estimate
    projection = estimate.regression.projection
    if projection is None or len(projection.shapes) == 1:
        return Leverage(estimate.solution, AbsorbedLeverage(projection.shapes[0]) if projection else None)
    reader = (
        MemoryReader(frame, part.plan) if isinstance(frame, pl.DataFrame) else ScanReader(frame, part.plan)
    )
    with reader.scratch() as scratch:
        absorber = Absorber(
            reader.source(_encoder(part, predicts=False)), estimate.regression.problem, scratch, True
        )
        pairs = zip(absorber.projection.shapes, projection.shapes, strict=True)
        if not all(np.allclose(new.weight, old.weight, rtol=1e-9, atol=0) for new, old in pairs):
            raise DataError(
                "With several absorbed terms, diagnostics need the rows that were fitted. Pass that frame."
            )
        return leverage_of(estimate.solution, absorber, exact=True)


def _encoder(part: Part, predicts: bool) -> Encoder:
    return replace(part.batch.encoder, predicts=predicts, known=part.batch.design.known)


def _one_target(part: Part, target: int, predicts: bool) -> Encoder:
    """Read one outcome in every outcome's place, so that the others need not be there."""
    encoder, q = _encoder(part, predicts), part.statistics.q
    return replace(
        encoder, values=encoder.values[:q] + [encoder.values[q + target]] * len(part.batch.outcomes)
    )


def _residuals(part: Part, block: Block) -> Floats:
    out, regression = np.empty((len(part.batch.outcomes), block.length)), part.batch.estimate.regression
    regression.residuals(block, out, check=True)
    if part.batch.estimate.failed.any():
        out[:, part.batch.estimate.failed[block.all_codes(regression.problem.groups.position)]] = np.nan
    return out


def _row_wise(encoder: Encoder, names: list[str], compute: Callable[[Block], Floats]) -> pl.Expr:
    slots = encoder.slots()

    def write(block: Block, out: Floats, offset: int) -> int:
        values = compute(block)
        out[:, offset : offset + block.length] = np.where(np.isfinite(values), values, np.nan)
        return 1

    def run(series: Sequence[pl.Series]) -> pl.Series:
        frame = pl.DataFrame(
            [own.alias(slot) for own, slot in zip(broadcast(series), slots or ["rows"], strict=True)]
        )
        results = fill_series(encoder.blocks(frame, encoder.find_codes(frame)), names, write)
        return results[0] if len(names) == 1 else pl.DataFrame(results).to_struct()

    dtype = pl.Float64() if len(names) == 1 else pl.Struct(dict.fromkeys(names, pl.Float64))
    inputs = encoder.plan.inputs.exprs(slots) or [pl.first().is_null()]
    return pl.map_batches(inputs, run, dtype, is_elementwise=True)
