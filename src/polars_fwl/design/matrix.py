"""The columns of `x`, once the sample has shown which levels its factors have.

As in R, a factor loses its reference level where the model has the term's margin, which is the term
without that factor: the dummies would add up to it. A reference that the user named always goes.
`design.references` deals with margins that only the data show.
"""

import math
from dataclasses import dataclass, field, replace
from itertools import product
from typing import Any, NamedTuple

import numpy as np
import polars as pl

from polars_fwl.design.encoder import Dummy, Value
from polars_fwl.design.keys import Dictionary
from polars_fwl.design.survey import Survey
from polars_fwl.errors import ArgumentError, DataError, LimitError, near_spelling
from polars_fwl.kernels.jit import Flags, Floats, Ints
from polars_fwl.spec.event_time import NEVER_TREATED
from polars_fwl.spec.plan import Plan, Role
from polars_fwl.spec.regressors import Categories, Regressor
from polars_fwl.spec.terms import INTERCEPT, MAX_COLUMNS

_CONSTANT = -1  # In the place of a regressor's position.


@dataclass(frozen=True)
class DummySet:
    """The columns of a term, arranged by the levels of one factor whose margin is not in `x`."""

    columns: Ints  # (combinations of the other factors, levels of this one)
    has_reference: bool  # Whether the first level is the default reference, and still has its columns.
    groups_without_reference: Flags


class Comparison(NamedTuple):
    """Terms whose coefficients mean what they say only in a sample that has a factor's reference level."""

    factor: str  # Its slot.
    references: list[int]
    terms: list[int]


@dataclass
class Design:
    """Lists have one entry per column. The constant is column 0, whether or not it is fitted."""

    names: list[str] = field(default_factory=lambda: [INTERCEPT])
    terms: list[int] = field(default_factory=lambda: [_CONSTANT])  # Positions in the plan's regressors.
    values: list[Value] = field(default_factory=list)  # This one lacks the constant.
    # (groups, columns): coefficients that would silently change meaning, since the group lacks a
    # factor's reference level.
    rebased: Flags | None = None
    known: dict[int, Flags] = field(default_factory=dict)  # Each factor's levels in the sample.
    dummy_sets: list[DummySet] = field(default_factory=list)
    comparisons: list[Comparison] = field(default_factory=list)
    # (groups, columns, columns): turns fitted coefficients into reported ones, if a trend is shifted.
    to_reported: Floats | None = None

    def add(self, name: str, term: int, value: Value) -> None:
        self.names.append(name)
        self.terms.append(term)
        self.values.append(value)

    @property
    def is_dummy(self) -> Flags:
        return np.array([False, *(value.dummy is not None for value in self.values)])

    def mark_rebased(self, groups: Flags, columns: Any) -> None:
        if groups.any():
            if self.rebased is None:
                self.rebased = np.zeros((len(groups), len(self.names)), bool)
            self.rebased[np.ix_(groups, columns)] = True

    def with_columns(self, columns: list[int]) -> Design:
        """Only those columns, in that order. The constant must stay first."""
        return replace(
            self,
            names=[self.names[i] for i in columns],
            terms=[self.terms[i] for i in columns],
            values=[self.values[i - 1] for i in columns[1:]],
            rebased=None if self.rebased is None else self.rebased[:, columns],
            dummy_sets=[],
            to_reported=None if self.to_reported is None else self.to_reported[:, columns][:, :, columns],
        )


def check_width(count: int, label: str) -> None:
    if count > MAX_COLUMNS:
        raise LimitError(
            f"With {label!r}, x has {count:,} columns, and the limit is {MAX_COLUMNS:,}. "
            "Move identifiers and other factors with many levels to absorb=."
        )


def build_design(plan: Plan, survey: Survey, seen: dict[str, Flags]) -> Design:
    """`seen` says, for each factor's slot, which of its (group, level) pairs the sample has."""
    levels = {factor.slot: _Levels(plan, survey, factor.slot, seen[factor.slot]) for factor in plan.factors}
    design = Design(known={survey.keys[slot,].position: found.in_sample for slot, found in levels.items()})
    margins = _Margins(plan)
    for position, term in enumerate(plan.regressors):
        if not term.factors:
            design.add(term.label, position, Value(term.number))
            check_width(len(design.values), term.label)
            continue
        kept: list[list[int]] = []
        without_margin: dict[int, Flags] = {}  # By the factor's place, the groups that lack its reference.
        for place, factor in enumerate(term.factors):
            found = levels[factor.input.slot]
            references = found.references(factor)
            holder = margins.holder(position, term.identity(without=factor))
            kept.append(found.with_dummies(factor, references, has_margin=holder is not None))
            if holder is None:
                without_margin[place] = found.groups_without(references)
            else:
                design.comparisons.append(Comparison(factor.input.slot, references, [position, holder]))
            if len(term.parts) == 1 and not factor.ref:
                margins.add(position, ())  # With all its dummies, it holds the constant.
        first = len(design.names)
        if len(term.factors) > 1 and any(factor.is_event_time for factor in term.factors):
            cells = _cells_that_occur(term, kept, survey)
            check_width(len(design.values) + len(cells), term.label)
        else:
            check_width(len(design.values) + math.prod(map(len, kept)), term.label)
            cells = list(product(*kept))
            design.dummy_sets += _dummy_sets(term, kept, first, without_margin)
        _add_columns(design, position, term, cells, survey)

    if len(set(design.names)) < len(design.names):
        repeated = next(name for name in design.names if design.names.count(name) > 1)
        raise ArgumentError(f"Two terms are both named {repeated!r}. Remove one, or give it an alias.")
    for slot, references, terms in design.comparisons:
        design.mark_rebased(levels[slot].groups_without(references), np.isin(design.terms, terms))
    return design


class _Margins:
    """Which term holds each margin. Instruments and endogenous terms are never in one regression."""

    def __init__(self, plan: Plan) -> None:
        self.roles = plan.roles
        self.holders: dict[tuple[Role, Any], int] = {}
        if plan.intercept:
            self.holders["exogenous", ()] = _CONSTANT
        for position, term in enumerate(plan.regressors if plan.factors else []):
            self.add(position, term.identity())

    def add(self, position: int, identity: Any) -> None:
        self.holders.setdefault((self.roles[position], identity), position)

    def holder(self, position: int, margin: Any) -> int | None:
        """For the term at some position."""
        return self.holders.get(("exogenous", margin), self.holders.get((self.roles[position], margin)))


def _dummy_sets(
    term: Regressor, kept: list[list[int]], first: int, without_margin: dict[int, Flags]
) -> list[DummySet]:
    shape = [len(codes) for codes in kept]
    if not without_margin or not all(shape):
        return []
    columns = first + np.arange(math.prod(shape)).reshape(shape)
    return [
        DummySet(
            np.moveaxis(columns, place, -1).reshape(-1, shape[place]), not term.factors[place].ref, groups
        )
        for place, groups in without_margin.items()
    ]


def _cells_that_occur(term: Regressor, kept: list[list[int]], survey: Survey) -> list[tuple[int, ...]]:
    """A cohort is seen in only some periods of event time, so most other cells would be empty."""
    slots = tuple(factor.input.slot for factor in term.factors)
    cells = survey.dictionaries[slots].levels
    codes = np.column_stack([survey.dictionaries[slot,].find(cells) for slot in slots])
    is_kept = np.all([np.isin(codes[:, place], levels) for place, levels in enumerate(kept)], axis=0)
    return sorted(map(tuple, codes[is_kept].tolist()))


def _add_columns(
    design: Design, position: int, term: Regressor, cells: list[tuple[int, ...]], survey: Survey
) -> None:
    slots = tuple(factor.input.slot for factor in term.factors)
    levels = [
        survey.dictionaries[slot,].levels.to_series().gather([cell[place] for cell in cells])
        for place, slot in enumerate(slots)
    ]
    texts = {factor: as_text(series).to_list() for factor, series in zip(term.factors, levels, strict=True)}
    found = survey.dictionaries[slots].find(pl.DataFrame(levels))
    for i in range(len(cells)):
        parts = [
            f"{p.input.label}[{texts[p][i]}]" if isinstance(p, Categories) else p.label for p in term.parts
        ]
        dummy = Dummy(survey.keys[slots].position, int(found[i]))
        design.add(":".join(parts), position, Value(term.number, dummy))


def as_text(levels: pl.Series) -> pl.Series:
    if levels.dtype.is_nested() or levels.dtype in (pl.Duration, pl.Binary):
        return pl.Series([None if level is None else str(level) for level in levels], dtype=pl.String)
    return levels.cast(pl.String)


class _Levels:
    """The levels of one factor that the sample has, overall and in each group."""

    def __init__(self, plan: Plan, survey: Survey, slot: str, seen: Flags) -> None:
        self.dictionary: Dictionary = survey.dictionaries[slot,]
        slots = tuple(dict.fromkeys([*plan.group_slots, slot]))
        pairs = survey.dictionaries[slots].levels
        groups = survey.keys[slots].groups
        seen = seen[: pairs.height]
        self.pair_codes: Ints = self.dictionary.find(pairs)[seen]
        self.pair_groups: Ints = groups[seen] if len(groups) else np.zeros(seen.sum(), np.int64)
        self.n_groups = survey.keys[plan.group_slots].size
        self.in_sample = np.bincount(self.pair_codes, minlength=survey.keys[slot,].size) > 0
        if slot in survey.declared:
            self.in_sample = self.dictionary.levels.to_series().is_not_null().to_numpy()
        self.codes: list[int] = np.flatnonzero(self.in_sample).tolist()

    def references(self, factor: Categories) -> list[int]:
        if not factor.ref or not self.codes:
            return self.codes[:1]
        return [self._code_of(level, factor) for level in factor.ref]

    def with_dummies(self, factor: Categories, references: list[int], has_margin: bool) -> list[int]:
        if not factor.ref:
            # A factor with one level keeps it, so that the fit reports it as collinear.
            return self.codes[1:] if has_margin and len(self.codes) > 1 else self.codes
        kept = [code for code in self.codes if code not in references]
        if factor.is_event_time:
            periods = self.dictionary.levels.to_series()
            return [code for code in kept if periods[code] != NEVER_TREATED]
        return kept

    def groups_without(self, codes: list[int]) -> Flags:
        """The groups that have none of some levels."""
        counts = np.bincount(self.pair_groups[np.isin(self.pair_codes, codes)], minlength=self.n_groups)
        return np.equal(counts, 0)

    def _code_of(self, level: Any, factor: Categories) -> int:
        levels = self.dictionary.levels.to_series().gather(self.codes)
        texts: list[Any] = as_text(levels).to_list()
        for candidates, wanted in ((levels.to_list(), level), (texts, str(level))):
            if wanted in candidates:
                return self.codes[candidates.index(wanted)]
        shown = [text for text in texts if not (factor.is_event_time and text == str(NEVER_TREATED))]
        hint = near_spelling(str(level), shown) if shown else "No unit in it is ever treated."
        raise DataError(
            f"The sample has no level {level!r} of {factor.input.label!r} to be the reference. {hint}"
        )
