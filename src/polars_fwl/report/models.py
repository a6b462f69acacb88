"""What tables and coefficient plots compare: one model for each fit, group and outcome."""

import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, TypeAlias, overload

import polars as pl

from polars_fwl.errors import ArgumentError, LimitError, near_match
from polars_fwl.spec import arguments

if TYPE_CHECKING:
    from polars_fwl.results.fama_macbeth import FamaMacBeth, LazyFamaMacBeth
    from polars_fwl.results.fit import Fit
    from polars_fwl.results.lazy import LazyFit

Result: TypeAlias = "Fit | LazyFit | FamaMacBeth | LazyFamaMacBeth"
Results: TypeAlias = "Result | Sequence[Result] | Mapping[str, Result]"
Names: TypeAlias = str | Iterable[str] | None
MAX_MODELS = 200


@dataclass(frozen=True)
class ShownModel:
    title: str
    terms: dict[str, dict[str, Any]]  # Its rows of `tidy()`, by term.
    summary: dict[str, Any]  # Its row of `glance()`.
    absorbed: tuple[str, ...]


def read_models(fits: Results) -> list[ShownModel]:
    titled = (
        [(str(title), fit) for title, fit in fits.items()]
        if isinstance(fits, Mapping)
        else [("", fit) for fit in arguments.listed(fits)]
    )
    models: list[ShownModel] = []
    for position, (title, fit) in enumerate(titled, 1):
        own_title = title or f"({position})" * (len(titled) > 1)
        models += _split(collected(fit), own_title, n_earlier=len(models))
    if not models:
        raise ArgumentError("There is no model to show. Pass at least one fit that has a group.")
    return models


@overload
def collected(fit: "Fit | LazyFit") -> "Fit": ...
@overload
def collected(fit: "FamaMacBeth | LazyFamaMacBeth") -> "FamaMacBeth": ...
def collected(fit: Result) -> "Fit | FamaMacBeth":
    from polars_fwl.results.fama_macbeth import FamaMacBeth, LazyFamaMacBeth
    from polars_fwl.results.fit import Fit
    from polars_fwl.results.lazy import LazyFit

    if isinstance(fit, LazyFit | LazyFamaMacBeth):
        return fit.collect()
    if isinstance(fit, Fit | FamaMacBeth):
        return fit
    raise ArgumentError(f"A fit must come from ols or fama_macbeth, but this is a {type(fit).__name__}.")


def _split(fit: "Fit | FamaMacBeth", title: str, n_earlier: int) -> list[ShownModel]:
    from polars_fwl.results.fit import Fit
    from polars_fwl.results.labels import group_labels

    tidy = fit.tidy()
    names = _keys_of(tidy)
    tidy, glance = _with_plain_keys(tidy), _with_plain_keys(fit.glance())
    keys = _keys_of(tidy)
    if not isinstance(fit, Fit):
        glance = _over_periods(glance, _with_plain_keys(fit.periods()), keys)
    if (count := n_earlier + glance.height) > MAX_MODELS:
        raise LimitError(
            f"{count:,} models are too many to show side by side; the limit is {MAX_MODELS}. "
            "Filter the groups before fitting, or work from tidy()."
        )
    has_outcomes = glance["outcome"].n_unique() > 1
    terms: dict[str, dict[str, Any]] = {}
    for row in tidy.iter_rows(named=True):
        terms.setdefault(_identity(row, keys), {})[row["term"]] = row
    models = []
    groups = group_labels(glance.select(*keys, "outcome").rename(dict(zip(keys, names, strict=True))), names)
    for row, group in zip(glance.iter_rows(named=True), groups, strict=True):
        own = ", ".join(filter(None, [title, group, row["outcome"] * has_outcomes])) or "(1)"
        models.append(ShownModel(own, terms.get(_identity(row, keys), {}), row, fit.absorbed))
    return models


def _keys_of(table: pl.DataFrame) -> list[str]:
    return table.columns[: table.columns.index("outcome")]


def _with_plain_keys(table: pl.DataFrame) -> pl.DataFrame:
    """A key's own name could be a pattern to Polars, or the name of a statistic."""
    return table.rename({name: f"key_{position}" for position, name in enumerate(_keys_of(table))})


def _identity(row: dict[str, Any], keys: list[str]) -> str:
    """As text, since a key may be NaN or a struct."""
    return repr([row[key] for key in [*keys, "outcome"]])


def _over_periods(glance: pl.DataFrame, periods: pl.DataFrame, keys: list[str]) -> pl.DataFrame:
    """A summary of a Fama-MacBeth result, over the periods that entered its means."""
    labels = [*_keys_of(glance), "outcome"]
    used = periods.group_by(labels).agg(pl.col("used").any())
    return (
        glance.join(used, on=labels, how="left", nulls_equal=True, maintain_order="left")
        .group_by(*keys, "outcome", maintain_order=True)
        .agg(
            pl.col("n_obs").filter("used").sum(),
            n_periods=pl.col("used").sum(),
            vcov=pl.lit("Fama-MacBeth"),
            status=pl.when(pl.col("used").any()).then(pl.lit("ok")).otherwise(pl.lit("no_data")),
        )
    )


def choose_terms(models: list[ShownModel], keep: Names, drop: Names) -> list[str]:
    """In the order of `keep`, or else of first appearance."""
    known = list(dict.fromkeys(term for model in models for term in model.terms))
    dropped = _matching(drop, known, "drop")
    return [
        term for term in (known if keep is None else _matching(keep, known, "keep")) if term not in dropped
    ]


def _matching(names: Names, known: list[str], argument: str) -> list[str]:
    """A factor's name stands for all its levels."""
    found: list[str] = []
    for name in arguments.listed(names):
        if not (terms := [term for term in known if name in (term, re.sub(r"\[.*?\](?=:|$)", "", term))]):
            raise ArgumentError(
                f"{argument} names {name!r}, which is a term of no model. {near_match(str(name), known)}"
            )
        found += terms
    return list(dict.fromkeys(found))


def check_labels(labels: Mapping[str, str] | None) -> dict[str, str]:
    if labels is not None and not isinstance(labels, Mapping):
        raise ArgumentError(f"labels must be a dict from names to their labels, not {labels!r}.")
    return {name: str(label) for name, label in (labels or {}).items()}


def distinct(names: Iterable[str], taken: Iterable[str] = ()) -> list[str]:
    """The names, with spaces added to any that repeats."""
    seen, result = set(taken), []
    for name in names:
        while name in seen:
            name += " "
        seen.add(name)
        result.append(name)
    return result
