"""The fit of each group as a struct.

Which groups share a call is up to Polars, so no group's result may depend on the others. A factor
therefore has the levels that its dtype declares, and not those that happen to be in the call.
"""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import polars as pl

from polars_fwl.design.fixed_terms import Levels, declared_levels, term_names
from polars_fwl.design.keys import Dictionary
from polars_fwl.design.survey import Survey
from polars_fwl.errors import warn
from polars_fwl.inference.goodness import goodness_of_fit
from polars_fwl.inference.statistics import FIT_STATUSES
from polars_fwl.kernels.jit import Floats
from polars_fwl.pipeline.fit import fit_parts
from polars_fwl.pipeline.part import Part
from polars_fwl.results import notices, tables
from polars_fwl.sources.memory import MemoryReader
from polars_fwl.spec.plan import Plan

_TESTS = ("statistic", "p_value")
_BY_TERM = ("estimate", "std_error", *_TESTS, "vif")
_NOT_FLOATS = {"n_obs": pl.Int64(), "status": pl.String()}
_FACTOR_REMEDY = "Absorb it with absorb=, cast it to a pl.Enum, or use the frame's ols with group_by=."


def fit_dtype(plan: Plan, fields: Sequence[str]) -> pl.DataType:
    by_term = pl.Struct(dict.fromkeys(_terms(plan, declared_levels(plan, _FACTOR_REMEDY)), pl.Float64))
    dtypes = dict.fromkeys(_BY_TERM, by_term) | _NOT_FLOATS
    return pl.Struct({field: dtypes.get(field, pl.Float64()) for field in fields})


def _terms(plan: Plan, levels: Levels) -> list[str]:
    names = term_names(plan, levels)
    return names[1:] if plan.absorbed else names  # Absorbed terms hold the constant.


def fit_structs(reader: MemoryReader, fields: Sequence[str]) -> pl.Series:
    """One value for each group, in the order of the keys."""
    plan = reader.plan
    levels = declared_levels(plan, _FACTOR_REMEDY)
    if levels:
        reader = _WithDeclaredLevels(reader, levels)
    (part,) = fit_parts(plan, reader, is_whole_sample=False)
    if about_values := notices.about_values([part]):
        warn(" ".join(about_values))

    terms = _terms(plan, levels) if levels else part.design.names[part.statistics.first :]
    with np.errstate(all="ignore"):
        tidy = tables.tidy(part).columns if any(field in _TESTS for field in fields) else {}
        columns = {
            field: _by_term(part, field, terms, tidy) if field in _BY_TERM else _overall(part, field, terms)
            for field in fields
        }
    return pl.DataFrame(columns).to_struct()


def _by_term(part: Part, field: str, terms: list[str], tidy: Mapping[str, Any]) -> pl.Series:
    """`tidy` is empty where no test is wanted, since the tests cost more than all the rest."""
    statistics, n_groups = part.statistics, part.model.groups.size
    if not terms:
        return pl.Series([{}], dtype=pl.Struct({})).new_from_index(0, n_groups)
    if tidy:
        values = tidy[field]
    else:
        untested = {
            "estimate": statistics.coefficients,
            "std_error": statistics.std_errors,
            "vif": statistics.vif,
        }
        values = untested[field]()[..., statistics.first :]
    fitted = part.design.names[statistics.first :]
    by_name = dict(zip(fitted, values.reshape(n_groups, len(fitted)).T, strict=True))
    absent = np.full(n_groups, np.nan)  # For a reference level that the data made collinear in every group.
    return pl.DataFrame({term: _numbers(by_name.get(term, absent)) for term in terms}).to_struct()


def _overall(part: Part, field: str, terms: list[str]) -> pl.Series:
    statistics = part.statistics
    if field == "n_obs":
        return pl.Series(part.model.n_obs.astype(np.int64))
    if field == "status":
        lacks_terms = not set(terms) <= set(part.design.names)
        least = FIT_STATUSES.index("rank_deficient" if lacks_terms else "ok")
        return pl.Series(FIT_STATUSES).gather(np.maximum(statistics.status, least))
    values = goodness_of_fit(part.model, statistics.origins)[field][:, 0]
    return _numbers(np.where(statistics.has_fit, values, np.nan))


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
