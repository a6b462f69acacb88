"""Terms across models: which of them are the same, and which are shown."""

import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import polars as pl

from polars_fwl.errors import ArgumentError
from polars_fwl.spec import arguments
from polars_fwl.spec.regressors import Categories, Regressor

type Selection = str | pl.Expr | Iterable[str | pl.Expr] | None


class TermPart(NamedTuple):
    """A number, or one level of a factor."""

    label: str
    identity: str
    level: str | None = None
    factor: Categories | None = None  # What the level is one of.

    @property
    def name(self) -> str:
        return self.label if self.level is None else f"{self.label}[{self.level}]"

    @property
    def relation(self) -> str:
        """How the factor compares with the level where the dummy is one. A window's ends pool periods."""
        if self.factor is None or self.factor.window is None:
            return "="
        first, last = self.factor.window
        return {str(first): "≤", str(last): "≥"}.get(str(self.level), "=")


@dataclass(frozen=True)
class ShownTerm:
    """A product of parts. Two are equal if they multiply the same expressions, whatever they are called."""

    identity: tuple[str, ...]
    parts: tuple[TermPart, ...] = field(compare=False)

    @classmethod
    def of(cls, *parts: TermPart) -> ShownTerm:
        return cls(tuple(sorted(repr((part.identity, part.relation, part.level)) for part in parts)), parts)

    @classmethod
    def named(cls, name: str) -> ShownTerm:
        """A term of which only the name is known."""
        return cls.of(TermPart(name, name))

    @property
    def name(self) -> str:
        return ":".join(part.name for part in self.parts)

    def is_called(self, name: str) -> bool:
        """Whether this is its name, with the parts in any order."""
        return _spells(name, [[part.name] for part in self.parts])

    def belongs_to(self, name: str) -> bool:
        """The same, where a factor's name also stands for each of its levels."""
        return _spells(name, [[part.name, part.label] for part in self.parts])


def _spells(name: str, parts: list[list[str]]) -> bool:
    """Whether the name joins one spelling of each part with colons. A spelling may hold colons too."""
    if len(parts) == 1:
        return name in parts[0]
    return any(
        _spells(name.removeprefix(f"{spelling}:"), parts[:position] + parts[position + 1 :])
        for position, spellings in enumerate(parts)
        for spelling in spellings
        if name.startswith(f"{spelling}:") and spellings not in parts[:position]
    )


def read_terms(names: Iterable[str], regressors: Sequence[Regressor]) -> dict[str, ShownTerm]:
    """The term behind each name in a fit's `tidy()`."""
    numbers = {regressor.label: regressor for regressor in regressors if not regressor.factors}
    # The longest come first, since `a[x]:b[y]` could pass for the level `x]:b[y` of `a`.
    longest_first = sorted(regressors, key=lambda regressor: -len(regressor.parts))
    patterns = [(_pattern(regressor), regressor) for regressor in longest_first if regressor.factors]

    def read(name: str) -> ShownTerm:
        if name in numbers:
            return _term(numbers[name], [])
        for pattern, regressor in patterns:
            if match := pattern.fullmatch(name):
                return _term(regressor, match.groups())
        return ShownTerm.named(name)

    terms: dict[ShownTerm, str] = {}
    for name in names:
        term = read(name)
        if term in terms:  # One expression under two aliases has two rows in its own fit.
            term = ShownTerm((*term.identity, name), term.parts)
        terms[term] = name
    return {name: term for term, name in terms.items()}


def _pattern(regressor: Regressor) -> re.Pattern[str]:
    pieces = [
        re.escape(part.input.label) + r"\[(.*)\]" if isinstance(part, Categories) else re.escape(part.label)
        for part in regressor.parts
    ]
    return re.compile(":".join(pieces), re.DOTALL)


def _term(regressor: Regressor, levels: Sequence[str]) -> ShownTerm:
    remaining = iter(levels)
    parts = [
        TermPart(part.input.label, part.input.identity, next(remaining), part)
        if isinstance(part, Categories)
        else TermPart(part.label, part.identity)
        for part in regressor.parts
    ]
    return ShownTerm.of(*parts)


def in_reading_order(terms: list[ShownTerm]) -> list[ShownTerm]:
    """As they come, but with a factor's levels together, and event time running forwards."""
    places: dict[tuple[str, ...], int] = {}

    def place(term: ShownTerm) -> tuple[int, int]:
        whole = tuple(sorted(repr((part.identity, part.level is None)) for part in term.parts))
        position = places.setdefault(whole, len(places))
        match [part for part in term.parts if part.factor]:
            case [TermPart(level=str(period), factor=Categories(is_event_time=True))]:
                return position, int(period)
        return position, 0

    return sorted(terms, key=place)


def choose_terms(terms: list[ShownTerm], keep: Selection, drop: Selection) -> list[ShownTerm]:
    """In the order of `keep`, or else of first appearance. A term may be listed under several names."""
    kept = terms if keep is None else _matching(keep, terms, "keep")
    dropped = set(_matching(drop, terms, "drop"))
    first_spelling = {term: term for term in reversed(terms)}
    return [first_spelling[term] for term in dict.fromkeys(kept) if term not in dropped]


def _matching(selection: Selection, terms: list[ShownTerm], argument: str) -> list[ShownTerm]:
    found: list[ShownTerm] = []
    for item in arguments.listed(selection):
        if isinstance(item, str):
            found += [term for term in terms if term.belongs_to(item)]
        elif isinstance(item, pl.Expr) and item.meta.is_column_selection():
            for name in _selected(item, [term.name for term in terms], argument):
                found += _matching(name, terms, argument)
        else:
            raise ArgumentError(
                f'{argument} takes names of terms and selectors such as cs.starts_with("x"), not {item!r}.'
            )
    return found


def _selected(selector: pl.Expr, names: list[str], argument: str) -> list[str]:
    """What a selector would pick from columns of these names."""
    schema = dict.fromkeys(names, pl.Float64)
    while True:
        try:
            return pl.LazyFrame(schema=schema).select(selector).collect_schema().names()
        except pl.exceptions.PolarsError as error:
            missing = re.search(r'"(.*?)"', str(error))
            if (
                not isinstance(error, pl.exceptions.ColumnNotFoundError)
                or not missing
                or missing[1] in schema
            ):
                raise ArgumentError(
                    f"{argument} cannot select terms: {str(error).splitlines()[0]}"
                ) from error
            schema[missing[1]] = pl.Float64  # A name that no model has is passed over later.
