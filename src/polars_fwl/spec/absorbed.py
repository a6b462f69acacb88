"""The terms of `absorb`, bound to a schema and gathered by the key that they vary with."""

from dataclasses import dataclass, field, replace

from polars_fwl.spec.inputs import Input, Inputs
from polars_fwl.spec.regressors import Number, seasons, time_and_per, waves
from polars_fwl.spec.terms import Fourier, Season, Term, Trend


@dataclass
class Absorbed:
    """All that is absorbed per level of the same columns."""

    label: str
    keys: list[Input]
    degrees: dict[Number, int] = field(default_factory=dict)
    slope_labels: dict[Number, str] = field(default_factory=dict)  # The term that each came from.
    is_season: bool = False


class AbsorbedTerms:
    def __init__(self, inputs: Inputs) -> None:
        self.inputs = inputs
        self.by_key: list[Absorbed] = []
        self.labels: dict[str, str] = {}  # Each term's, by its identity, for a summary or table.

    def add(self, term: Term) -> None:
        if not isinstance(term, Trend | Season | Fourier):
            for keys in self.inputs.keys(term, "absorb"):
                self.add_effect(keys)
            return
        time, per = time_and_per(term, self.inputs)
        suffix = f" per {':'.join(key.label for key in per)}" if per else ""
        if isinstance(term, Season):
            for season in seasons(term, time, self.inputs):
                self.add_effect([*per, season], season.label + suffix).is_season = True
            return
        if isinstance(term, Trend):
            kind = "trend"
            shape = "" if term.degree == 1 else f", {term.degree}"
            degrees = {Number(time, time.label): term.degree} if term.degree else {}
        else:
            kind = "fourier"
            shape = f", {term.period}, {term.order}"
            degrees = dict.fromkeys(waves(term, time, self.inputs), 1)
        label = f"{kind}({time.label}){suffix}"
        identity = f"{kind}({time.identity}{shape}) per {_identity(per)}"
        self.labels.setdefault(identity, f"{kind}({time.label}{shape}){suffix}")
        absorbed = self._of_key(per, label)
        for number, degree in degrees.items():
            slope = number if number.is_wave else replace(number, per=self._beside_groups(absorbed.keys))
            absorbed.degrees[slope] = max(absorbed.degrees.get(slope, 1), degree)
            absorbed.slope_labels.setdefault(slope, label)

    def add_effect(self, keys: list[Input], label: str = "") -> Absorbed:
        label = label or ":".join(key.label for key in keys)
        self.labels.setdefault(_identity(keys), label)
        return self._of_key(keys, label)

    def _of_key(self, keys: list[Input], label: str) -> Absorbed:
        for known in self.by_key:
            if self._slots(known.keys) == self._slots(keys):
                known.keys = known.keys + [key for key in keys if key not in known.keys]
                return known
        self.by_key.append(Absorbed(label, keys))
        return self.by_key[-1]

    def _beside_groups(self, keys: list[Input]) -> tuple[str, ...]:
        return tuple(dict.fromkeys(key.slot for key in keys if key.slot not in self._slots([])))

    def _slots(self, keys: list[Input]) -> set[str]:
        return {key.slot for key in [*self.inputs.groups, *keys]}


def _identity(keys: list[Input]) -> str:
    return repr(sorted(key.identity for key in keys))
