"""What tables and coefficient plots compare: one model for each fit, group and outcome."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any, overload

import polars as pl

from polars_fwl.errors import ArgumentError, LimitError, kind_of_value
from polars_fwl.report.labels import Labeller
from polars_fwl.report.markup import as_string, joined
from polars_fwl.report.terms import ShownTerm, in_reading_order, read_terms
from polars_fwl.results.labels import group_labels
from polars_fwl.spec import arguments
from polars_fwl.spec.plan import Plan

if TYPE_CHECKING:
    from polars_fwl.results.fama_macbeth import FamaMacBeth, LazyFamaMacBeth
    from polars_fwl.results.fit import Fit
    from polars_fwl.results.lazy import LazyFit

type Result = Fit | LazyFit | FamaMacBeth | LazyFamaMacBeth | pl.DataFrame | pl.LazyFrame
type Titled = Result | Sequence[Result] | Mapping[str, Result]
type Results = Titled | Mapping[str, Titled]
type Record = dict[str, Any]  # A row of a frame.

MAX_MODELS = 200
ESTIMATE_COLUMNS = ("outcome", "term", "estimate", "std_error", "p_value", "conf_low", "conf_high")


@dataclass(frozen=True)
class ShownModel:
    title: str
    outcome: str
    terms: dict[ShownTerm, Record]  # Its rows of `tidy()`.
    summary: Record  # Its row of `glance()`.
    plan: Plan | None  # None for a frame of estimates, which does not say what was fitted.
    tests: list[Record]  # Its rows of `iv_tests()`.
    heading: str = ""  # It stands over this model and its neighbours.

    @property
    def full_title(self) -> str:
        return joined(filter(None, [self.heading, self.title]), ", ")

    def term_named(self, name: str) -> ShownTerm:
        return next((term for term in self.terms if term.name == name), ShownTerm.named(name))

    @property
    def absorbed(self) -> dict[str, str] | None:
        """The names of its absorbed terms, by their identities."""
        if self.plan is None:
            return None
        return dict(zip(self.plan.absorbed_identities, self.plan.absorbed_labels, strict=True))


def read_models(fits: Results, labeller: Labeller) -> list[ShownModel]:
    entries = list(_entries(fits))
    models: list[ShownModel] = []
    for position, (heading, title, result) in enumerate(entries, 1):
        number = f"({position})" if len(entries) > 1 else ""
        for model in _split(result, title or number, labeller, n_earlier=len(models)):
            models.append(replace(model, heading=labeller.name(heading)))
    if not models:
        raise ArgumentError("There is no model to show. Pass at least one fit that has a group.")
    return _with_frames_matched(models)


def all_terms(models: list[ShownModel]) -> list[ShownTerm]:
    """Each term, once for each name that it has."""
    terms = {(term, term.name): term for model in models for term in model.terms}
    return in_reading_order(list(terms.values()))


def _entries(fits: Results) -> Iterator[tuple[str, str, Result]]:
    """The heading and title of each result, where it was given any."""
    for key, value in _titled(fits):
        if isinstance(value, Mapping | list | tuple):
            yield from ((key, title, result) for title, result in _titled(value))
        else:
            yield "", key, value


def _titled(fits: Any) -> list[tuple[str, Any]]:
    if isinstance(fits, Mapping):
        return [(as_string(title), fit) for title, fit in fits.items()]
    return [("", fit) for fit in arguments.listed(fits)]


@overload
def collected(fit: Fit | LazyFit) -> Fit: ...
@overload
def collected(fit: FamaMacBeth | LazyFamaMacBeth) -> FamaMacBeth: ...
def collected(fit: Fit | LazyFit | FamaMacBeth | LazyFamaMacBeth) -> Fit | FamaMacBeth:
    from polars_fwl.results.fama_macbeth import FamaMacBeth, LazyFamaMacBeth
    from polars_fwl.results.fit import Fit
    from polars_fwl.results.lazy import LazyFit

    if isinstance(fit, LazyFit | LazyFamaMacBeth):
        return fit.collect()
    if isinstance(fit, Fit | FamaMacBeth):
        return fit
    raise ArgumentError(
        f"A model must be a fit or a frame of estimates, not {kind_of_value(fit)}. "
        "Pass one, a list of them, a dict of them by title, or a dict of those by heading."
    )


def estimates_in(frame: pl.DataFrame | pl.LazyFrame) -> pl.DataFrame:
    """A frame with the columns of `tidy()`, collected."""
    schema = frame.collect_schema()
    if missing := [name for name in ESTIMATE_COLUMNS if name not in schema]:
        raise ArgumentError(
            f"This is a {type(frame).__name__} without the column {missing[0]!r}. "
            "A frame of estimates needs the columns of tidy()."
        )
    outcome, term, *numbers = ESTIMATE_COLUMNS
    for name in numbers:
        if not schema[name].is_numeric() and schema[name] != pl.Null:
            raise ArgumentError(
                f"{name!r} is {schema[name]} in a frame of estimates. Convert it to a number."
            )
    names, values = pl.col(outcome, term).cast(pl.String), pl.col(numbers).cast(pl.Float64)
    return frame.lazy().with_columns(names.fill_null(""), pl.when(values.is_finite()).then(values)).collect()


def _split(result: Result, title: str, labeller: Labeller, n_earlier: int) -> Iterator[ShownModel]:
    """One model for each group and outcome."""
    tests: dict[str, list[Record]] = {}
    if isinstance(result, pl.DataFrame | pl.LazyFrame):
        tidy, plan = estimates_in(result), None
        glance = _with_plain_keys(tidy[[*_keys_of(tidy), "outcome"]]).unique(maintain_order=True)
    else:
        fit = collected(result)
        tidy, glance, plan = fit.tidy(), _summaries(fit), fit._plan
        tests = _instrument_tests(fit)
    if (count := n_earlier + glance.height) > MAX_MODELS:
        raise LimitError(
            f"{count:,} models are too many to show side by side; the limit is {MAX_MODELS}. "
            "Filter the groups before fitting, or work from tidy()."
        )
    key_names, keys = _keys_of(tidy), _keys_of(glance)
    groups = group_labels(
        glance[[*keys, "outcome"]].rename(dict(zip(keys, key_names, strict=True))), key_names
    )
    terms = read_terms(tidy["term"].unique(maintain_order=True), plan.regressors if plan else [])
    estimates = _by_model(_with_plain_keys(tidy), keys, terms)
    has_outcomes = glance["outcome"].n_unique() > 1
    for summary, group in zip(glance.iter_rows(named=True), groups, strict=True):
        outcome = summary["outcome"]
        shown_title = _title(title, group, outcome if has_outcomes else "", labeller)
        key = _model_key(summary, keys)
        yield ShownModel(shown_title, outcome, estimates.get(key, {}), summary, plan, tests.get(key, []))


def _title(title: str, group: str, outcome: str, labeller: Labeller) -> str:
    whole = ", ".join(filter(None, [title, group, outcome]))
    if not whole:
        return labeller.name("(1)")
    pieces = [labeller.name(title), labeller.phrase(group), labeller.name(outcome)]
    return labeller.name(whole, default=joined(filter(None, pieces), ", "))


def _by_model(
    tidy: pl.DataFrame, keys: list[str], terms: dict[str, ShownTerm]
) -> dict[str, dict[ShownTerm, Record]]:
    models: dict[str, dict[ShownTerm, Record]] = {}
    for row in tidy.iter_rows(named=True):
        estimates = models.setdefault(_model_key(row, keys), {})
        if terms[row["term"]] in estimates:
            raise ArgumentError(
                f"A frame of estimates holds {row['term']!r} twice for one outcome. "
                "Put the columns that tell its models apart before `outcome`."
            )
        estimates[terms[row["term"]]] = row
    return models


def _with_frames_matched(models: list[ShownModel]) -> list[ShownModel]:
    """A frame has only names, so each of its terms is the first fitted term of that name."""
    fitted = all_terms([model for model in models if model.plan])
    by_name = {term.name: term for term in reversed(fitted)}
    matched = []
    for model in models:
        terms = {by_name.get(term.name, term): row for term, row in model.terms.items()}
        is_unambiguous = len(terms) == len(model.terms)
        matched.append(replace(model, terms=terms) if model.plan is None and is_unambiguous else model)
    return matched


def _keys_of(table: pl.DataFrame) -> list[str]:
    before_outcome = table.columns[: table.columns.index("outcome")]
    return [name for name in before_outcome if name not in ESTIMATE_COLUMNS]


def _with_plain_keys(table: pl.DataFrame) -> pl.DataFrame:
    """A key's name could be a pattern to Polars, or the name of a statistic."""
    return table.rename({name: f"key_{position}" for position, name in enumerate(_keys_of(table))})


def _model_key(row: Record, keys: list[str]) -> str:
    """As text, since a key may be NaN or a struct."""
    return repr([row[key] for key in [*keys, "outcome"]])


def _instrument_tests(fit: Fit | FamaMacBeth) -> dict[str, list[Record]]:
    """By model."""
    from polars_fwl.results.fit import Fit

    tests: dict[str, list[Record]] = {}
    if isinstance(fit, Fit) and fit._plan.has_instruments:
        table = _with_plain_keys(fit.iv_tests())
        keys = _keys_of(table)
        for row in table.iter_rows(named=True):
            tests.setdefault(_model_key(row, keys), []).append(row)
    return tests


def _summaries(fit: Fit | FamaMacBeth) -> pl.DataFrame:
    """A row for each model. That of a Fama-MacBeth result covers the periods that entered its means."""
    from polars_fwl.results.fit import Fit

    glance = _with_plain_keys(fit.glance())
    if isinstance(fit, Fit):
        return glance
    *keys, time = _keys_of(glance)
    period = [*keys, time, "outcome"]
    used = _with_plain_keys(fit.periods()).group_by(period).agg(pl.col("used").any())
    return (
        glance.join(used, on=period, how="left", nulls_equal=True, maintain_order="left")
        .group_by(*keys, "outcome", maintain_order=True)
        .agg(
            pl.col("n_obs").filter("used").sum(),
            n_periods=pl.col("used").sum(),
            vcov=pl.lit("Fama-MacBeth"),
            status=pl.when(pl.col("used").any()).then(pl.lit("ok")).otherwise(pl.lit("no_data")),
        )
    )


def distinct(names: Iterable[str]) -> list[str]:
    """The names, with spaces added to any that repeats."""
    seen: dict[str, None] = {}
    for name in map(str, names):
        while name in seen:
            name += " "
        seen[name] = None
    return list(seen)
