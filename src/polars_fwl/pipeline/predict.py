"""Apply a fit to rows, as row-wise expressions."""

from collections.abc import Callable, Sequence
from contextlib import closing
from dataclasses import replace

import numpy as np
import polars as pl

from polars_fwl.design.encoder import Encoder, add_origins
from polars_fwl.design.problems import problem_of
from polars_fwl.errors import DataError
from polars_fwl.estimation.absorb.absorption import absorb
from polars_fwl.inference.leverage import FULL_LEVERAGE, Leverage
from polars_fwl.inference.scores import least_squares_rows
from polars_fwl.kernels.jit import Floats
from polars_fwl.pipeline.part import Part
from polars_fwl.pipeline.transform import fill_series
from polars_fwl.runtime.blocks import Block
from polars_fwl.sources.memory import MemoryReader
from polars_fwl.sources.scan import read_scan
from polars_fwl.spec.inputs import Input, broadcast
from polars_fwl.spec.new_rows import checks_of_rows, exprs_for_new_rows, other_rows
from polars_fwl.spec.plan import Plan

SAME_WEIGHT = 1e-9  # How nearly a level's weight agrees when the same rows are summed in another order.
DIAGNOSTICS = ["leverage", "std_residual", "cooks_distance"]


def column_name(plan: Plan, outcome: Input, name: str) -> str:
    return f"{outcome.label}_{name}" if len(plan.outcomes) > 1 else name


def for_outcomes(parts: list[Part], name: str, expr: Callable[[Part, int], pl.Expr]) -> list[pl.Expr]:
    """One named expression for each outcome, in the order that they were given."""
    plan = parts[0].plan
    places = {y: (part, target) for part in parts for target, y in enumerate(part.outcomes)}
    return [expr(*places[y]).alias(column_name(plan, y, name)) for y in plan.outcomes]


def fitted(part: Part, target: int) -> pl.Expr:
    return row_wise(
        part, regressors_only(part), ["fitted"], lambda block: fitted_values(part, target, block)[None]
    )


def fitted_values(part: Part, target: int, block: Block) -> Floats:
    values = _apply(part, part.at_means.fitted, block)
    add_origins(values, part.statistics.origins[:, part.model.outcomes], block)
    return np.asarray(values[target])


def residuals(part: Part, target: int) -> pl.Expr:
    def compute(block: Block) -> Floats:
        return _apply(part, part.at_means.residuals, block)[[target]]

    return row_wise(part, one_target(part, target, predicts=True), ["residual"], compute)


def diagnostics(part: Part, target: int, leverage: Leverage) -> pl.Expr:
    """A struct of the `DIAGNOSTICS`, as R defines them."""
    model = part.at_means
    rows_of = least_squares_rows(model.within, model.solution.by_level)

    @np.errstate(all="ignore")
    def compute(block: Block) -> Floats:
        residual = _apply(part, model.residuals, block)[target]
        weights = block.usable_weights()
        weights = np.where(weights > 0, 1.0 if model.frequency else weights, np.nan)
        rows = rows_of(block)
        groups = rows.groups if len(rows.groups) else 0
        hat = np.where(np.isnan(residual), np.nan, leverage(block, rows) * weights)
        rest = np.where(hat < FULL_LEVERAGE, 1 - hat, np.nan)
        variance = model.solution.rss[groups, target] / model.df_resid[groups]
        standardized = residual * np.sqrt(weights / (variance * rest))
        cooks_distance = standardized**2 * hat / (rest * model.rank[groups])
        return np.stack([hat, standardized, cooks_distance])

    return row_wise(part, one_target(part, target, predicts=False), DIAGNOSTICS, compute)


def leverage_for(part: Part, frame: pl.DataFrame | pl.LazyFrame) -> Leverage:
    """With several absorbed terms, leverage depends on how the rows link them, which a fit does not keep."""
    projection = part.model.projection
    if projection is None or len(projection.shapes) == 1:
        return Leverage.of(part.at_means, None)
    reader = (
        MemoryReader(frame, part.plan) if isinstance(frame, pl.DataFrame) else read_scan(frame, part.plan)
    )
    encoder = _encoder(part, predicts=False)
    with closing(reader), reader.scratch() as scratch:
        again = absorb(reader.source(encoder), problem_of(encoder, len(part.outcomes)), scratch, lean=False)
        pairs = zip(again.projection.shapes, projection.shapes, strict=True)
        if not all(np.allclose(new.weight, old.weight, rtol=SAME_WEIGHT, atol=0) for new, old in pairs):
            raise DataError(
                "With several absorbed terms, diagnostics need the rows that were fitted. Pass that frame."
            )
        return Leverage.of(part.at_means, again.system)


def _encoder(part: Part, predicts: bool) -> Encoder:
    exact = part.encoder.exact or []  # How the columns are read is settled.
    return replace(part.encoder, predicts=predicts, known=part.design.known, exact=exact)


def regressors_only(part: Part) -> Encoder:
    encoder = _encoder(part, predicts=True)
    return replace(encoder, values=encoder.values[part.model.regressors])


def one_target(part: Part, target: int, predicts: bool) -> Encoder:
    """Read one outcome in every outcome's place, so that the others need not be there."""
    encoder = _encoder(part, predicts)
    regressors = encoder.values[part.model.regressors]
    outcome = encoder.values[part.model.outcomes][target]
    return replace(encoder, values=regressors + [outcome] * len(part.outcomes))


def _apply(part: Part, write: Callable[..., int], block: Block) -> Floats:
    """The model's `fitted` or `residuals` of a block, (outcomes, rows). A group that failed has NaN."""
    model = part.model
    out = np.empty((model.n_outcomes, block.length))
    write(block, out, check=True)
    if model.failed.any():
        out[:, model.failed[block.all_codes(model.groups.position)]] = np.nan
    return out


def row_wise(part: Part, encoder: Encoder, names: list[str], compute: Callable[[Block], Floats]) -> pl.Expr:
    """The columns that `compute` gives for the encoder's blocks, with null for NaN: a struct if several."""
    slots = encoder.slots()
    checks = checks_of_rows(part.plan, part.summary, slots)

    def write(block: Block, out: Floats, offset: int) -> int:
        values = compute(block)
        out[:, offset : offset + block.length] = np.where(np.isfinite(values), values, np.nan)
        return 1

    def run(series: Sequence[pl.Series]) -> pl.Series:
        columns = broadcast(series)
        for text, is_fitted_frame in zip(checks, columns[len(slots) :], strict=False):
            if not is_fitted_frame.all():
                raise other_rows(text)
        frame = pl.DataFrame(dict(zip(slots or ["rows"], columns, strict=False)))
        results = fill_series(encoder.blocks(frame, encoder.find_codes(frame)), names, write)
        return results[0] if len(names) == 1 else pl.DataFrame(results).to_struct()

    dtype = pl.Float64() if len(names) == 1 else pl.Struct(dict.fromkeys(names, pl.Float64))
    inputs = [*exprs_for_new_rows(part.plan, part.summary, slots), *checks.values()] or [pl.first().is_null()]
    return pl.map_batches(inputs, run, dtype, is_elementwise=True)
