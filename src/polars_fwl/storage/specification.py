"""A model as JSON, with its selectors written out. Reading binds it again, as any other model is bound."""

import math
import numbers
from collections.abc import Iterable
from dataclasses import replace
from datetime import timedelta
from typing import Any

from polars_fwl.errors import LimitError
from polars_fwl.spec import arguments, terms
from polars_fwl.spec.covariances import Cluster, DriscollKraay, NeweyWest, Vcov, WildBootstrap
from polars_fwl.spec.model import Model, build_model
from polars_fwl.spec.plan import Plan
from polars_fwl.spec.terms import EventTime, Factor, Fourier, Interaction, Season, Term, Trend
from polars_fwl.storage.columns import ColumnReader, ColumnWriter, ParseArithmetic
from polars_fwl.storage.records import Damaged, Json, Record, require

# A few bytes can describe a model that would take hours to bind, so these are checked first.
MAX_TERMS = 10_000  # With each power, wave and margin counted.
MAX_PARTS = 100  # Of one interaction or key.

_MICROSECOND = timedelta(microseconds=1)


def describe_model(plan: Plan) -> Json:
    model, bound, columns = plan.model, plan.written_out, ColumnWriter(plan)
    _check_size(bound)
    described = {
        "outcomes": columns.describe(bound.outcomes),
        "regressors": _describe_terms(bound.regressors, columns),
        "endogenous": _describe_terms(bound.endogenous, columns),
        "instruments": _describe_terms(bound.instruments, columns),
        "absorbed": _describe_terms(bound.absorbed, columns),
        "groups": columns.describe(model.group_by, are_groups=True),
        "weights": None if model.weights is None else columns.one(model.weights),
        "weights_type": "frequency" if model.frequency else "analytic",
        "intercept": model.intercept,
        "drop_singletons": model.drop_singletons,
        "conf_level": model.conf_level,
        "covariance": _describe_covariance(model.covariance, columns),
    }
    return {"schema": columns.schema(), **described}


def read_plan(record: Record, parse: ParseArithmetic) -> Plan:
    columns = ColumnReader(record.records("schema"), parse)

    def terms_of(name: str) -> list[Term]:
        return [_read_term(term, columns) for term in record.get(name, list)]

    model = build_model(
        columns.listed(record, "outcomes"),
        terms_of("regressors"),
        endogenous=terms_of("endogenous"),
        instruments=terms_of("instruments"),
        absorb=terms_of("absorbed"),
        group_by=columns.listed(record, "groups"),
        weights=columns.one(record.optional("weights")) if "weights" in record else None,
        weights_type=record.get("weights_type", str),
        intercept=record.get("intercept", bool),
        drop_singletons=record.get("drop_singletons", bool),
        conf_level=record.get("conf_level", float),
        vcov=_read_covariance(record.record("covariance"), columns),
    )
    require(model.outcomes, "the model has no outcome")
    require(bool(model.endogenous) == bool(model.instruments), "the model has half of a first stage")
    _check_size(model)
    texts = tuple((expr, text) for text, expr in columns.parsed.items())
    model = replace(model, formula_texts=texts, saved_expressions=columns.saved_expressions)
    return Plan(model, columns.schema)


def _check_size(model: Model) -> None:
    in_x = model.regressors + model.endogenous + model.instruments
    parts = [getattr(term, "parts", getattr(term, "per", ())) for term in in_x + model.absorbed]
    if max(map(len, [model.group_by, *parts])) > MAX_PARTS:
        raise LimitError(f"A saved model is limited to {MAX_PARTS} columns in one key or interaction.")
    n_margins = sum(2 ** len(getattr(term, "per", ())) - 1 for term in in_x)
    if n_margins + sum(map(_count_terms, in_x + model.absorbed)) > MAX_TERMS:
        raise LimitError(
            f"A saved model is limited to {MAX_TERMS:,} terms, with each power and wave counted."
        )


def _count_terms(term: Term) -> int:
    match term:
        case Trend():
            return max(term.degree, 1)
        case Season():
            return len(term.cycles)
        case Fourier():
            return 2 * term.order
    return 1


def _describe_terms(given: Iterable[Term], columns: ColumnWriter) -> list[Json]:
    return [described for term in given for described in _describe_term(term, columns)]


def _describe_term(term: Term, columns: ColumnWriter) -> list[Json]:
    """Among the keys of clusters, one term may still stand for several."""
    described: dict[str, Json]
    match term:
        case Factor():
            ref = [_describe_level(level) for level in term.ref]
            return [{"term": "factor", "column": c, "ref": ref} for c in columns.describe([term.column])]
        case Interaction():
            return [{"term": "interact", "parts": _describe_terms(term.parts, columns)}]
        case EventTime():
            times = {"time": columns.one(term.time), "start": columns.one(term.start)}
            periods = {"ref": term.ref, "window": term.window, "every": _describe_length(term.every)}
            return [{"term": "event_time", **times, **periods}]
        case Trend():
            described = {"term": "trend", "degree": term.degree}
        case Season():
            described = {"term": "season", "cycles": term.cycles}
        case Fourier():
            described = {"term": "fourier", "period": _describe_length(term.period), "order": term.order}
        case _:
            return columns.describe([term])
    return [{**described, "time": columns.one(term.time), "per": columns.describe(term.per)}]


def _read_term(described: Json, columns: ColumnReader) -> Term:
    if not (isinstance(described, dict) and "term" in described):
        return columns.one(described)
    record = Record(described)
    kind = record.get("term", str)
    if kind == "factor":
        return terms.factor(columns.one(record.optional("column")), record.get("ref", list) or None)
    if kind == "interact":
        parts: list[Any] = [_read_term(part, columns) for part in record.get("parts", list)]
        is_flat = not any(isinstance(part, Interaction | Trend | Season | Fourier) for part in parts)
        require(is_flat and 0 < len(parts) <= MAX_PARTS, "an interaction has the wrong parts")
        return Interaction(tuple(parts))
    time = columns.one(record.optional("time"))
    if kind == "event_time":
        start, every = columns.one(record.optional("start")), _read_length(record.optional("every"))
        ref, window = record.listed("ref", int), record.optional("window")
        return terms.event_time(time, start, ref=ref, window=window, every=every)
    per = columns.listed(record, "per")
    if kind == "trend":
        return terms.trend(time, record.get("degree", int), per)
    if kind == "season":
        return terms.season(time, record.get("cycles", list), per)
    if kind == "fourier":
        return terms.fourier(time, _read_length(record.optional("period")), record.get("order", int), per)
    raise Damaged(f"it has an unknown term, {kind!r}")


def _describe_level(level: Any) -> Json:
    """The fit has found the reference, so this only shows it."""
    if type(level) in (str, bool, int) or (type(level) is float and math.isfinite(level)):
        return level
    return str(level)


def _describe_length(length: Any) -> Json:
    if isinstance(length, timedelta):
        return {"microseconds": length // _MICROSECOND}
    if isinstance(length, numbers.Real):
        return int(length) if isinstance(length, numbers.Integral) else float(length)
    return length


def _read_length(described: Json) -> Any:
    return (
        Record(described).get("microseconds", int) * _MICROSECOND
        if isinstance(described, dict)
        else described
    )


def _describe_covariance(vcov: Vcov, columns: ColumnWriter) -> Json:
    if isinstance(vcov, str):
        return {"type": vcov}
    if isinstance(vcov, Cluster):
        keys = _describe_terms(vcov.keys, columns)
        distinct = [key for position, key in enumerate(keys) if key not in keys[:position]]
        choices = {"kind": vcov.kind, "correction": vcov.correction, "repair": vcov.repair}
        return {"type": "cluster", "keys": distinct, **choices}
    if isinstance(vcov, WildBootstrap):
        key, *_ = _describe_terms(arguments.listed(vcov.key), columns)
        draws = {"draws": int(vcov.draws), "seed": int(vcov.seed), "distribution": vcov.distribution}
        return {"type": "wild_bootstrap", "key": key, **draws}
    periods = {"time": columns.one(vcov.time), "lags": int(vcov.lags), "every": _describe_length(vcov.every)}
    if isinstance(vcov, NeweyWest):
        return {"type": "newey_west", **periods, "unit": columns.describe(arguments.listed(vcov.unit))}
    return {"type": "driscoll_kraay", **periods}


def _read_covariance(record: Record, columns: ColumnReader) -> Any:
    kind = record.get("type", str)
    if kind == "cluster":
        keys: list[Any] = [_read_term(key, columns) for key in record.get("keys", list)]
        choices = {name: record.optional(name) for name in ("kind", "correction", "repair")}
        return Cluster(*keys, **choices)
    if kind == "wild_bootstrap":
        key: Any = _read_term(record.optional("key"), columns)
        draws, seed = record.get("draws", int), record.get("seed", int)
        return WildBootstrap(key, draws, seed, record.optional("distribution"))
    if kind not in ("newey_west", "driscoll_kraay"):
        return kind
    time, lags = columns.one(record.optional("time")), record.get("lags", int)
    every = _read_length(record.optional("every"))
    if kind == "newey_west":
        return NeweyWest(time, lags, columns.listed(record, "unit"), every)
    return DriscollKraay(time, lags, every)
