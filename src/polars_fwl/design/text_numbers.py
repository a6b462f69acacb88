"""Refuse a column of numbers or dates that was read as text, and would become thousands of dummies."""

import polars as pl

from polars_fwl.design.survey import Survey
from polars_fwl.errors import DataError
from polars_fwl.spec.plan import Plan

# Digits among signs, currencies and separators; or among those and the parts of a date.
_NUMBER = r"^[\s(+\-−$€£¥<>]*\d[\d\s.,'’_]*(e[+-]?\d+)?[\s)%$€£¥\-]*$|^\s*[+\-]?[.,]\d+\s*$"  # noqa: RUF001
_MONTH = "(jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*"
_DIGIT_DATE = r"\d{1,4}[-/.]\d{1,2}[-/.]\d{1,4}|\d{4}[-/]\d\d$|\d\d?:\d\d"
_DATE = rf"^\s*({_DIGIT_DATE}|(\d\d?[- ])?{_MONTH}[-. ,]+\d)"
_BLANK = r"^\s*(|-+|\.|\?|na|n/a|nan|null|none|#n/a|#[a-z/0]+[!?])\s*$"
_LEVELS_JUDGED = 1_000  # Enough to tell what most of them look like.


def refuse_parsable_text(plan: Plan, survey: Survey) -> None:
    for column in plan.bare_text:
        levels = next(found.levels for slots, found in survey.dictionaries.items() if column.slot in slots)
        _refuse_if_parsable(levels[column.slot].drop_nulls().unique().sort(), column.label)


def _refuse_if_parsable(levels: pl.Series, label: str) -> None:
    judged = levels.gather_every(len(levels) // _LEVELS_JUDGED + 1)
    judged = judged.filter(~judged.str.contains(f"(?i){_BLANK}"))
    if 2 * _looks_parsable(judged).sum() <= len(judged):
        return
    # The cell to quote is one that kept the column from being read as numbers or dates.
    odd = levels.filter(~_looks_parsable(levels))
    no_floats = levels.filter(levels.cast(pl.Float64, strict=False).is_null())
    if len(odd):
        cause = f"and {odd[0]!r} is neither. Parse it with that as null, as read_csv's null_values does"
    else:
        cause = f"such as {(no_floats if len(no_floats) else levels)[0]!r}. Parse it"
    raise DataError(
        f"{label!r} holds numbers or dates as text, {cause}. "
        f"If each value is meant to be a category, wrap it as fwl.factor({label!r})."
    )


def _looks_parsable(levels: pl.Series) -> pl.Series:
    return levels.str.contains(f"(?i){_NUMBER}|{_DATE}")
