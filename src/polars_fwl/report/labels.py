"""The user's text for a name, wherever that name appears."""

import re
from collections import Counter
from collections.abc import Mapping

from polars_fwl.errors import ArgumentError
from polars_fwl.report.markup import TIMES, Markup, as_string, joined
from polars_fwl.report.terms import ShownTerm, TermPart

# What stands on each side of a name in `cluster(a, b:c)`, `trend(t) per a`, `unit=a` and `a = 1, b = 2`.
_BEFORE_A_NAME = r"(?:^|(?<=[(:])|(?<=, )|(?<= per )|(?<=unit=))"
_AFTER_A_NAME = r"(?=$|[),:]| = )"


class Labeller:
    def __init__(self, labels: Mapping[str, str] | None) -> None:
        if labels is not None and not isinstance(labels, Mapping):
            raise ArgumentError(f"labels must be a dict from names to their labels, not {labels!r}.")
        self._labels = {str(name): as_string(label) for name, label in (labels or {}).items()}
        names = "|".join(re.escape(name) for name in sorted(self._labels, key=len, reverse=True) if name)
        self._inner_name = re.compile(f"{_BEFORE_A_NAME}({names or '(?!)'}){_AFTER_A_NAME}")

    def name(self, name: str, default: str | None = None) -> str:
        return self._labels.get(name, name if default is None else default)

    def phrase(self, phrase: str) -> str:
        """A description that the fit wrote, such as `cluster(firm)`, with each name in it labelled."""
        if isinstance(phrase, Markup):
            return phrase
        pieces = self._inner_name.split(phrase)
        pieces[1::2] = [self._labels[name] for name in pieces[1::2]]  # The names that it was split at.
        return joined(pieces)

    def terms(self, terms: list[ShownTerm]) -> list[str]:
        """Different terms that have one name are numbered, as they would be in one fit."""
        counts: Counter[tuple[str, str]] = Counter()
        labels = []
        for term in terms:
            label = self.term(term)
            counts[term.name, label] += 1
            if (count := counts[term.name, label]) > 1:
                label = self.name(f"{term.name} #{count}", default=joined([label, f" #{count}"]))
            labels.append(label)
        return labels

    def term(self, term: ShownTerm) -> str:
        if term.name in self._labels:
            return self._labels[term.name]
        for name, label in self._labels.items():
            if term.is_called(name):
                return label
        if not any(part.name in self._labels or part.label in self._labels for part in term.parts):
            return term.name
        return joined(map(self._part, term.parts), f" {TIMES} ")

    def _part(self, part: TermPart) -> str:
        if part.level is not None and part.name not in self._labels and part.label in self._labels:
            return joined([self._labels[part.label], part.level], f" {part.relation} ")
        return self.name(part.name)
