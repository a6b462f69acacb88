"""The table of absorbed coefficients."""

import numpy as np
import polars as pl

from polars_fwl.design.encoder import Encoder
from polars_fwl.design.matrix import as_text
from polars_fwl.design.origins import Reading
from polars_fwl.estimation.absorb.effects import TimeScale, effects
from polars_fwl.kernels.jit import Floats, Ints
from polars_fwl.pipeline.fit import Part
from polars_fwl.results.tables import Labels, TableRows
from polars_fwl.spec.plan import Number, Plan
from polars_fwl.spec.terms import INTERCEPT
from polars_fwl.spec.times import ticks_per_day


def absorbed_effects(part: Part) -> TableRows:
    plan, survey, statistics = part.plan, part.encoder.survey, part.statistics
    projection, n_targets = part.model.projection, len(part.outcomes)
    pieces: list[pl.DataFrame] = []
    times = {i: _time_scale(part.encoder, base) for i, base in enumerate(plan.bases) if not base.is_wave}
    for target in range(n_targets if projection else 0):
        assert projection is not None
        fitted = statistics.fitted_coefficients()[:, target]
        slopes = fitted[:, 1:]
        residual = np.column_stack([-slopes, np.tile(np.eye(n_targets)[target], (len(slopes), 1))])
        found = effects(projection, residual, times)
        # What origins and shifts would add to an intercept belongs to the term that holds the constant.
        constants = statistics.raw_coefficients()[:, target, 0] - fitted[:, 0]
        found[0][:, 0] += projection.shapes[0].key.spread(constants)
        by_key = {
            shape.key.position: (shape, estimates)
            for shape, estimates in zip(projection.shapes, found, strict=True)
        }
        for position, term in enumerate(plan.absorbed):
            slots = plan.in_groups(term.keys)
            shape, estimates = by_key[survey.keys[slots].position]
            estimates[~shape.key.spread(statistics.has_fit)] = np.nan
            seen = np.flatnonzero(shape.weight > 0)
            groups = shape.key.spread(np.arange(part.model.groups.size))[seen]
            levels = _level_names(survey.dictionaries[slots].levels, [key.slot for key in term.keys], seen)
            frame = pl.DataFrame({"group": groups, "level": levels}).with_columns(outcome=target)
            pieces.append(_one_row_per_coefficient(frame, plan, position, estimates[seen]))
    schema = {
        "group": pl.Int64,
        "level": pl.String,
        "outcome": pl.Int32,
        "effect": pl.String,
        "term": pl.String,
    }
    table = pl.concat(pieces) if pieces else pl.DataFrame(schema=schema | {"estimate": pl.Float64})
    table, each = table.sort("group", "outcome", maintain_order=True), np.arange(table.height)
    texts = {name: Labels(table[name], each) for name in ("effect", "level", "term")}
    return TableRows(
        table["group"].to_numpy(),
        table["outcome"].to_numpy(),
        {**texts, "estimate": table["estimate"].to_numpy()},
    )


def _time_scale(encoder: Encoder, base: Number) -> TimeScale:
    time = base.input
    origin = float(encoder.survey.origins.get(time.slot, 0))
    offsets = encoder.offsets.get(Reading.of_base(base))
    ticks = ticks_per_day(time.dtype) if time.dtype.is_temporal() else 1
    return TimeScale(origin + offsets.values if offsets else origin, float(ticks))


def _level_names(levels: pl.DataFrame, slots: list[str], chosen: Ints) -> pl.Series:
    if not slots:
        return pl.Series([None] * len(chosen), dtype=pl.String)
    texts = [as_text(levels.get_column(slot).gather(chosen)) for slot in slots]
    return pl.select(pl.concat_str(texts, separator=":")).to_series()


def _one_row_per_coefficient(
    levels: pl.DataFrame, plan: Plan, position: int, estimates: Floats
) -> pl.DataFrame:
    term = plan.absorbed[position]
    names = [(term.label, INTERCEPT)] + [
        (term.slope_labels[base], base.label if power == 1 else f"{base.label}^{power}")
        for base, degree in term.degrees.items()
        for power in range(1, degree + 1)
    ]
    rows, columns = np.divmod(np.arange(estimates.size), len(names))
    labels = pl.DataFrame(names, schema=["effect", "term"], orient="row")
    return levels[rows].hstack(labels[columns]).with_columns(estimate=estimates.ravel())
