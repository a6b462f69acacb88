"""The table of absorbed coefficients."""

from typing import NamedTuple

import numpy as np
import polars as pl

from polars_fwl.design.encoder import Encoder
from polars_fwl.design.matrix import as_text
from polars_fwl.design.origins import Reading
from polars_fwl.estimation.absorb.basis import TermShape
from polars_fwl.estimation.absorb.components import number_components
from polars_fwl.estimation.absorb.effects import TimeScale, in_raw_powers, normalised
from polars_fwl.kernels.jit import Floats, Ints
from polars_fwl.pipeline.part import Part
from polars_fwl.results.tables import Labels, TableRows
from polars_fwl.spec.absorbed import Absorbed
from polars_fwl.spec.regressors import Number
from polars_fwl.spec.terms import INTERCEPT
from polars_fwl.spec.times import ticks_per_day

_TEXTS = ("effect", "level", "term")
_NUMBERS = ("estimate", "component")


class FittedTerm(NamedTuple):
    term: Absorbed
    place: int  # Among the projection's terms, which are in order of size.
    shape: TermShape
    coefficients: Floats  # (levels, p), on `[1, slopes - anchors]`.


def fitted_terms(part: Part, target: int) -> list[FittedTerm]:
    """One outcome's absorbed terms, in the order given."""
    plan, statistics, projection = part.plan, part.statistics, part.at_means.projection
    if projection is None:
        return []
    fitted = statistics.fitted_coefficients()[:, target]
    outcome = np.tile(np.eye(len(part.outcomes))[target], (len(fitted), 1))
    found = normalised(projection, np.column_stack([-fitted[:, 1:], outcome]))
    # What origins and shifts would add to an intercept belongs to the term that holds the constant.
    found[0][:, 0] += projection.shapes[0].key.spread(
        statistics.raw_coefficients()[:, target, 0] - fitted[:, 0]
    )
    positions = [shape.key.position for shape in projection.shapes]
    terms = []
    for term in plan.absorbed:
        place = positions.index(part.encoder.survey.keys[plan.in_groups(term.keys)].position)
        terms.append(FittedTerm(term, place, projection.shapes[place], found[place]))
    return terms


def absorbed_effects(part: Part) -> TableRows:
    plan, projection, n_groups = part.plan, part.model.projection, part.model.groups.size
    times = time_scales(part)
    components = number_components(projection, n_groups) if projection else []
    pieces: list[pl.DataFrame] = []
    for target in range(len(part.outcomes)):
        for term, place, shape, coefficients in fitted_terms(part, target):
            estimates = in_raw_powers(shape, coefficients, times)
            estimates[~shape.key.spread(part.statistics.has_fit)] = np.nan
            seen = np.flatnonzero(shape.weight > 0)
            levels = part.encoder.survey.dictionaries[plan.in_groups(term.keys)].levels
            columns = {
                "group": shape.key.spread(np.arange(n_groups))[seen],
                "outcome": np.full(len(seen), target),
                "level": _level_names(levels, [key.slot for key in term.keys], seen),
                "component": components[place][seen],
            }
            pieces.append(_one_row_per_coefficient(pl.DataFrame(columns), term, estimates[seen]))
    schema = dict.fromkeys(["group", "outcome", *_NUMBERS], pl.Int64) | dict.fromkeys(_TEXTS, pl.String)
    table = pl.concat(pieces) if pieces else pl.DataFrame(schema=schema)
    table = table.sort("group", "outcome", maintain_order=True)
    texts = {name: Labels(table[name], np.arange(table.height)) for name in _TEXTS}
    numbers = {name: table[name].cast(pl.Float64).to_numpy() for name in _NUMBERS}
    return TableRows(table["group"].to_numpy(), table["outcome"].to_numpy(), {**texts, **numbers})


def time_scales(part: Part) -> dict[int, TimeScale]:
    """For each of the bases that is not a wave."""
    return {i: _time_scale(part.encoder, base) for i, base in enumerate(part.plan.bases) if not base.is_wave}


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


def _one_row_per_coefficient(levels: pl.DataFrame, term: Absorbed, estimates: Floats) -> pl.DataFrame:
    names = [(term.label, INTERCEPT)] + [
        (term.slope_labels[base], base.label if power == 1 else f"{base.label}^{power}")
        for base, degree in term.degrees.items()
        for power in range(1, degree + 1)
    ]
    rows, columns = np.divmod(np.arange(estimates.size), len(names))
    labels = pl.DataFrame(names, schema=["effect", "term"], orient="row")
    return levels[rows].hstack(labels[columns]).with_columns(estimate=estimates.ravel())
