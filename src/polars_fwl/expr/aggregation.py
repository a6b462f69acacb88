"""The fit of each group as a struct.

Which groups share a call is up to Polars, so no group's result may depend on the others. A factor
therefore has the levels that its dtype declares, and not those that happen to be in the call.
"""

from dataclasses import replace

import numpy as np
import polars as pl

from polars_fwl.design.fixed_terms import Levels, declared_levels, term_names
from polars_fwl.design.keys import Dictionary
from polars_fwl.design.survey import Survey
from polars_fwl.errors import warn
from polars_fwl.inference.goodness import goodness_of_fit
from polars_fwl.inference.statistics import FIT_STATUSES
from polars_fwl.kernels.jit import Floats
from polars_fwl.pipeline.fit import Part, fit_parts
from polars_fwl.results import notices, tables
from polars_fwl.sources.memory import MemoryReader
from polars_fwl.spec.plan import Plan

_BY_TERM = ("estimate", "std_error", "statistic", "p_value", "vif")
_GOODNESS = ("r_squared", "r_squared_adj", "sigma")
_FACTOR_REMEDY = "Absorb it with absorb=, cast it to a pl.Enum, or use the frame's ols with group_by=."


def fit_dtype(plan: Plan) -> pl.DataType:
    by_term = pl.Struct(dict.fromkeys(_terms(plan, declared_levels(plan, _FACTOR_REMEDY)), pl.Float64))
    return pl.Struct(
        {
            **dict.fromkeys(_BY_TERM, by_term),
            **dict.fromkeys(_GOODNESS, pl.Float64),
            "n_obs": pl.Int64,
            "status": pl.String,
        }
    )


def _terms(plan: Plan, levels: Levels) -> list[str]:
    names = term_names(plan, levels)
    return names[1:] if plan.absorbed else names  # Absorbed terms hold the constant.


def fit_structs(reader: MemoryReader) -> pl.Series:
    """One value for each group, in the order of the keys."""
    plan = reader.plan
    levels = declared_levels(plan, _FACTOR_REMEDY)
    (part,) = fit_parts(
        plan, _WithDeclaredLevels(reader, levels) if levels else reader, is_whole_sample=False
    )
    if about_values := notices.about_values([part]):
        warn(" ".join(about_values))
    return _as_structs(part, levels)


@np.errstate(all="ignore")
def _as_structs(part: Part, levels: Levels) -> pl.Series:
    statistics = part.statistics
    terms = _terms(part.plan, levels) if levels else part.design.names[statistics.first :]
    goodness = goodness_of_fit(part.model, statistics.origins)
    fields = _by_term(part, terms)
    for name in _GOODNESS:
        fields[name] = _numbers(np.where(statistics.has_fit, goodness[name][:, 0], np.nan))
    fields["n_obs"] = pl.Series(part.model.n_obs.astype(np.int64))
    statuses = statistics.status
    if not set(terms) <= set(part.design.names):
        statuses = np.maximum(statuses, FIT_STATUSES.index("rank_deficient"))
    fields["status"] = pl.Series(FIT_STATUSES).gather(statuses)
    return pl.DataFrame(fields).to_struct()


def _by_term(part: Part, terms: list[str]) -> dict[str, pl.Series]:
    n_groups = part.model.groups.size
    if not terms:
        return dict.fromkeys(_BY_TERM, pl.Series([{}], dtype=pl.Struct({})).new_from_index(0, n_groups))
    fitted = part.design.names[part.statistics.first :]
    columns = tables.tidy(part).columns
    absent = np.full(n_groups, np.nan)  # For a reference level that the data made collinear in every group.
    structs = {}
    for field in _BY_TERM:
        values = dict(zip(fitted, np.asarray(columns[field]).reshape(n_groups, len(fitted)).T, strict=True))
        structs[field] = pl.DataFrame(
            {term: _numbers(values.get(term, absent)) for term in terms}
        ).to_struct()
    return structs


def _numbers(values: Floats) -> pl.Series:
    return pl.Series(np.where(np.isfinite(values), values, np.nan), nan_to_null=True)


class _WithDeclaredLevels(MemoryReader):
    def __init__(self, reader: MemoryReader, levels: Levels) -> None:
        vars(self).update(vars(reader))
        self._levels = levels

    def survey(self) -> Survey:
        survey = super().survey()
        assert self.codes is not None
        for slot, levels in self._levels.items():
            dictionary = Dictionary(levels.extend_constant(None, 1).to_frame())
            key = replace(survey.keys[slot,], size=dictionary.levels.height)
            survey.dictionaries[slot,] = dictionary
            survey.keys[slot,] = key
            survey.declared.add(slot)
            self.codes[key.position] = dictionary.find(self.frame)
        return survey
