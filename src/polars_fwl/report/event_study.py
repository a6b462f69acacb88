"""The paths of an event study: for each model, the coefficients of one factor in order of its periods."""

import re
from dataclasses import dataclass, field

import polars as pl

from polars_fwl.errors import ArgumentError, LimitError
from polars_fwl.report.labels import Labeller
from polars_fwl.report.models import Record, ShownModel, distinct
from polars_fwl.report.terms import ShownTerm, TermPart

MAX_PATHS = 20  # The colours that can be told apart.
USUAL_REFERENCE = -1
NUMBERS = ("estimate", "conf_low", "conf_high")
_PERIOD = re.compile(r"-?\d+(\.\d+)?")
_DUMMY = re.compile(r"event_time\[(-?\d+)\]")


@dataclass
class _Path:
    model: ShownModel
    time: TermPart  # One level of the factor.
    others: list[TermPart]  # What the factor is interacted with.
    rows: list[Record] = field(default_factory=list)

    def references(self) -> list[float]:
        if self.time.factor:
            return [float(level) for level in self.time.factor.ref]
        # A frame does not say, but a gap at the usual place does.
        periods = [row["period"] for row in self.rows]
        is_gap = USUAL_REFERENCE not in periods and min(periods) < USUAL_REFERENCE < max(periods)
        return [USUAL_REFERENCE] if is_gap else []

    def points(self) -> list[Record]:
        zeros = [
            {"period": period, "relation": _at(self.time, period).relation, "reference": True, "estimate": 0}
            for period in self.references()
        ]
        return sorted(self.rows + zeros, key=lambda row: row["period"])


@dataclass(frozen=True)
class EventStudy:
    points: pl.DataFrame  # model, period, estimate, conf_low, conf_high, relation, reference
    x_title: str
    y_title: str
    starts_at_zero: bool  # Whether the periods count from the start of treatment.


def read_event_study(models: list[ShownModel], terms: list[ShownTerm], labeller: Labeller) -> EventStudy:
    paths = [path for model in models for path in _paths(model, set(terms))]
    if len(paths) > MAX_PATHS:
        raise LimitError(
            f"{len(paths)} paths are too many for one panel; the limit is {MAX_PATHS}. "
            "Plot fewer fits or groups, or choose terms with keep=."
        )
    is_alone = len(paths) == len(models)
    names = distinct(_name(path, labeller, len(models) > 1, is_alone) for path in paths)
    rows = [row | {"model": name} for path, name in zip(paths, names, strict=True) for row in path.points()]
    numbers = dict.fromkeys(["period", *NUMBERS], pl.Float64)
    schema = {"model": pl.String} | numbers | {"relation": pl.String, "reference": pl.Boolean}

    time = paths[0].time
    starts_at_zero = all(_is_event_time(path.time) for path in paths)
    x_title = labeller.name(time.label, "Periods since treatment began" if starts_at_zero else None)
    outcomes = {labeller.name(model.outcome) for model in models}
    y_title = f"Effect on {outcomes.pop()}" if len(outcomes) == 1 else "Effect"
    return EventStudy(pl.DataFrame(rows, schema=schema), str(x_title), y_title, starts_at_zero)


def _paths(model: ShownModel, chosen: set[ShownTerm]) -> list[_Path]:
    """Of event time, or if the model has none, of a factor with numbers for levels and a named reference."""
    rows = {term: row for term, row in model.terms.items() if term in chosen}
    if model.plan is None:
        rows = {_from_name(row["term"]): row for row in rows.values()}
    has_event_time = any(_is_event_time(part) for term in rows for part in term.parts)
    is_time = _is_event_time if has_event_time else _is_calendar_time
    paths: dict[tuple[str, ShownTerm], _Path] = {}
    for term, row in rows.items():
        if time := next(filter(is_time, term.parts), None):
            others = [part for part in term.parts if part is not time]
            path = paths.setdefault((time.identity, ShownTerm.of(*others)), _Path(model, time, others))
            place = {"period": float(str(time.level)), "relation": time.relation, "reference": False}
            path.rows.append(place | {name: row[name] for name in NUMBERS})
    if not paths:
        raise ArgumentError(
            f"The model {model.full_title!r} has no event time to plot. Give it fwl.event_time, or a factor "
            "of numbered periods with its ref. Name a frame's terms as event_time[2]. Check keep and drop."
        )
    return list(paths.values())


def _from_name(name: str) -> ShownTerm:
    """A frame of estimates has only names. Its reference and window need not be those of a fit beside it."""
    if match := _DUMMY.fullmatch(name):
        return ShownTerm.of(TermPart("event_time", "event_time", match[1]))
    return ShownTerm.named(name)


def _is_event_time(part: TermPart) -> bool:
    return part.factor.is_event_time if part.factor else part.level is not None


def _is_calendar_time(part: TermPart) -> bool:
    if part.factor is None or not part.factor.ref:
        return False
    return all(_PERIOD.fullmatch(str(level)) for level in [part.level, *part.factor.ref])


def _at(time: TermPart, period: float) -> TermPart:
    return time._replace(level=f"{period:.0f}")


def _name(path: _Path, labeller: Labeller, has_other_models: bool, is_alone: bool) -> str:
    """`is_alone` says that no model has a second path."""
    if is_alone:
        return path.model.full_title
    within = labeller.term(ShownTerm.of(*path.others)) if path.others else labeller.name(path.time.label)
    return f"{path.model.full_title}, {within}" if has_other_models else within
