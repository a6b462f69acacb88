"""The columns of `x`, once the sample has shown which levels its factors have."""

import math
from dataclasses import dataclass, field
from itertools import product
from typing import Any

import numpy as np
import polars as pl

from polars_fwl.design.encoder import Value
from polars_fwl.design.keys import Dictionary
from polars_fwl.design.survey import Survey
from polars_fwl.errors import ArgumentError, DataError, LimitError, near_match
from polars_fwl.kernels.jit import Flags, Ints
from polars_fwl.spec.plan import Categories, Plan, Regressor
from polars_fwl.spec.terms import INTERCEPT

MAX_COLUMNS = 2_000

# Digits among signs, currencies and separators; or among those and the parts of a date.
_NUMBER = r"^[\s(+\-−$€£¥<>]*\d[\d\s.,'’_]*(e[+-]?\d+)?[\s)%$€£¥\-]*$|^\s*[+\-]?[.,]\d+\s*$"  # noqa: RUF001
_MONTH = "(jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*"
_DIGIT_DATE = r"\d{1,4}[-/.]\d{1,2}[-/.]\d{1,4}|\d{4}[-/]\d\d$|\d\d?:\d\d"
_DATE = rf"^\s*({_DIGIT_DATE}|(\d\d?[- ])?{_MONTH}[-. ,]+\d)"
_BLANK = r"^\s*(|-+|\.|\?|na|n/a|nan|null|none|#n/a|#[a-z/0]+[!?])\s*$"


@dataclass
class Design:
    """Lists have one entry per column. The constant is column 0, whether or not it is fitted."""

    names: list[str] = field(default_factory=lambda: [INTERCEPT])
    terms: list[int] = field(default_factory=lambda: [-1])  # Positions in the plan's regressors.
    values: list[Value] = field(default_factory=list)  # This one lacks the constant.
    # (groups, columns): coefficients that would silently change meaning, since the group lacks a
    # factor's reference level.
    rebased: Flags | None = None
    known: dict[int, Flags] = field(default_factory=dict)  # Each factor's levels in the sample.


def refuse_parsable_text(plan: Plan, survey: Survey) -> None:
    """A column of numbers or dates that was read as text would otherwise become thousands of dummies."""
    for column in plan.bare_text:
        levels = next(own.levels for slots, own in survey.dictionaries.items() if column.slot in slots)
        _refuse_if_parsable(levels[column.slot], column.label)


def _refuse_if_parsable(levels: pl.Series, label: str) -> None:
    levels = levels.drop_nulls().unique().sort()
    levels = levels.gather_every(len(levels) // 1_000 + 1)
    levels = levels.filter(~levels.str.contains(f"(?i){_BLANK}"))
    parsable = levels.filter(levels.str.contains(f"(?i){_NUMBER}|{_DATE}"))
    if 2 * len(parsable) > len(levels):
        raise DataError(
            f"{label!r} holds numbers or dates as text, such as {parsable[0]!r}. Parse it, or "
            f"wrap it as fwl.factor({label!r}) if each value is meant to be a category."
        )


def check_width(count: int, label: str) -> None:
    if count > MAX_COLUMNS:
        raise LimitError(
            f"With {label!r}, x has {count:,} columns, and the limit is {MAX_COLUMNS:,}. "
            "Move identifiers and other factors with many levels to absorb=."
        )


def build_design(plan: Plan, survey: Survey, seen: dict[str, Flags]) -> Design:
    """`seen` says, for each factor's slot, which of its (group, level) pairs the sample has."""
    design = Design()
    levels = {factor.slot: _Levels(plan, survey, factor.slot, seen[factor.slot]) for factor in plan.factors}
    design.known = {survey.keys[slot,].position: own.in_sample for slot, own in levels.items()}
    identities = [_identity(term) for term in plan.regressors] if levels else []
    constant = -1 if plan.intercept else None  # The term that holds it.
    rebased: list[tuple[Flags, int, int]] = []
    for position, term in enumerate(plan.regressors):
        kept = []
        for factor in term.factors:
            # As in R: a factor loses a level if the model has the term without that factor.
            own, margin = levels[factor.input.slot], _identity(term, without=factor)
            holder = identities.index(margin) if margin in identities else None
            if margin == (None, frozenset()):
                holder, constant = constant, position if constant is None else constant
            reference = own.reference(factor)
            kept.append([code for code in own.codes if holder is None or code != reference] or own.codes)
            if holder is not None:
                rebased.append((own.groups_without(reference), position, holder))
        check_width(len(design.values) + math.prod(map(len, kept)), term.label)
        _add_columns(design, position, term, kept, survey)

    if len(set(design.names)) < len(design.names):
        repeated = next(name for name in design.names if design.names.count(name) > 1)
        raise ArgumentError(f"Two terms are both named {repeated!r}. Remove one, or give it an alias.")
    if any(groups.any() for groups, _, _ in rebased):
        design.rebased = np.logical_or.reduce(
            [np.outer(g, np.isin(design.terms, terms)) for g, *terms in rebased]
        )
    return design


def _identity(term: Regressor, without: Categories | None = None) -> tuple[str | None, frozenset[str]]:
    factors = frozenset(factor.input.slot for factor in term.factors if factor is not without)
    return term.number.label if term.number else None, factors


def _add_columns(
    design: Design, position: int, term: Regressor, kept: list[list[int]], survey: Survey
) -> None:
    slots, combinations = tuple(factor.input.slot for factor in term.factors), list(product(*kept))
    singles = [survey.dictionaries[slot,].levels.to_series() for slot in slots]
    chosen = [single.gather([codes[i] for codes in combinations]) for i, single in enumerate(singles)]
    texts = [as_text(series).to_list() for series in chosen]
    found = survey.dictionaries[slots].find(pl.DataFrame(chosen)) if slots else None
    for i in range(len(combinations)):
        own = (levels[i] for levels in texts)
        design.names.append(
            ":".join(p if isinstance(p, str) else f"{p.input.label}[{next(own)}]" for p in term.parts)
        )
        design.terms.append(position)
        design.values.append(
            Value(term.number, None if found is None else (survey.keys[slots].position, int(found[i])))
        )


def as_text(levels: pl.Series) -> pl.Series:
    if levels.dtype.is_nested() or levels.dtype in (pl.Duration, pl.Binary):
        return pl.Series([None if level is None else str(level) for level in levels], dtype=pl.String)
    return levels.cast(pl.String)


class _Levels:
    """The levels of one factor that the sample has, overall and in each group."""

    def __init__(self, plan: Plan, survey: Survey, slot: str, seen: Flags) -> None:
        self.dictionary: Dictionary = survey.dictionaries[slot,]
        slots = tuple(dict.fromkeys([*plan.group_slots, slot]))
        pairs, groups = survey.dictionaries[slots].levels, survey.keys[slots].groups
        seen = seen[: pairs.height]
        self.pair_codes: Ints = self.dictionary.find(pairs)[seen]
        self.pair_groups: Ints = groups[seen] if len(groups) else np.zeros(seen.sum(), np.int64)
        self.n_groups = survey.keys[plan.group_slots].size
        self.in_sample = np.bincount(self.pair_codes, minlength=survey.keys[slot,].size) > 0
        self.codes: list[int] = np.flatnonzero(self.in_sample).tolist()

    def reference(self, factor: Categories) -> int:
        if factor.ref is None or not self.codes:
            return self.codes[0] if self.codes else -1
        levels = self.dictionary.levels.to_series().gather(self.codes)
        texts: list[Any] = as_text(levels).to_list()
        for candidates, wanted in ((levels.to_list(), factor.ref), (texts, str(factor.ref))):
            if wanted in candidates:
                return self.codes[candidates.index(wanted)]
        hint = near_match(str(factor.ref), texts)
        raise DataError(
            f"The sample has no level {factor.ref!r} of {factor.input.label!r} to be the reference. {hint}"
        )

    def groups_without(self, code: int) -> Flags:
        return np.equal(np.bincount(self.pair_groups[self.pair_codes == code], minlength=self.n_groups), 0)
