"""One regression: the names and meanings of its columns, its estimates and its covariance."""

from dataclasses import replace

import numpy as np

from polars_fwl.design.encoder import Dummy, Encoder, Value
from polars_fwl.design.matrix import Design
from polars_fwl.design.problems import problem_of
from polars_fwl.estimation.problem import NO_LEVEL, AbsorbedTerm
from polars_fwl.pipeline.part import Part
from polars_fwl.spec.inputs import Input
from polars_fwl.spec.terms import MAX_COLUMNS
from polars_fwl.storage.archive import Members
from polars_fwl.storage.effects import read_projection, write_projection
from polars_fwl.storage.estimates import model_arrays, read_model
from polars_fwl.storage.inference import read_covariance, write_covariance
from polars_fwl.storage.records import Json, Record, require
from polars_fwl.storage.tables import Table, table_bytes


def write_regression(part: Part, folder: str, out: Members) -> Json:
    design, model = part.design, part.at_means
    arrays = model_arrays(model) | {"withheld": design.rebased, "to_reported": design.to_reported}
    out[f"{folder}/groups.arrow"] = table_bytes(arrays)
    write_covariance(part.covariance, folder, out)
    columns = zip(design.names[1:], design.terms[1:], design.values, strict=True)
    described = {
        "columns": [describe_column(*column) for column in columns],
        "precise": model.solution.is_precise,
    }
    if model.projection:
        described["absorbed"] = write_projection(model.projection, _absorbed(part.encoder), folder, out)
    return described


def describe_column(name: str, term: int, value: Value) -> Json:
    return {"name": name, "term": term, "level": value.dummy.level if value.dummy else None}


def read_column(record: Record, encoder: Encoder) -> tuple[str, int, Value]:
    """Its name, its term's position among the encoder's regressors, and what to read."""
    position = record.position("term", len(encoder.plan.regressors))
    term, dummy = encoder.plan.regressors[position], None
    if term.factors:
        key = encoder.survey.keys[tuple(factor.input.slot for factor in term.factors)]
        dummy = Dummy(key.position, record.position("level", key.size, lowest=NO_LEVEL))
    return record.get("name", str), position, Value(term.number, dummy)


def read_regression(
    record: Record, outcomes: list[Input], encoder: Encoder, folder: str, members: Members
) -> Part:
    """The encoder has the outcomes' values, and the levels of the sample."""
    plan, groups = encoder.plan, encoder.survey.keys[encoder.plan.group_slots]
    design = _read_design(record, encoder)
    p, n_outcomes = len(design.names), len(outcomes)
    table = Table(members, f"{folder}/groups.arrow", groups.size)
    if "withheld" in table:
        design.rebased = table.flags("withheld", p)
    if "to_reported" in table:
        design.to_reported = table.floats("to_reported", p, p)
        is_unit_triangle = (np.tril(design.to_reported) == np.eye(p)).all()
        require(is_unit_triangle, f"'to_reported' in {table.name} is not a unit triangle")
    projection = None
    if plan.absorbed:
        terms, n_columns = _absorbed(encoder), p - 1 + n_outcomes
        projection = read_projection(record.record("absorbed"), terms, n_columns, folder, members)
    model = read_model(table, plan, groups, p - 1, n_outcomes, projection, record.get("precise", bool))
    covariance = read_covariance(plan, groups.size, p, n_outcomes, folder, members)
    encoder = replace(encoder, values=design.values + encoder.values, known=None)
    return Part(outcomes, design, encoder, model, covariance)


def _read_design(record: Record, encoder: Encoder) -> Design:
    design = Design(known=encoder.known or {})
    for column in record.records("columns"):
        name, term, value = read_column(column, encoder)
        design.names.append(name)
        design.terms.append(term)
        design.values.append(value)
    require(len(design.values) <= MAX_COLUMNS, "it has too many columns")
    require(len(set(design.names)) == len(design.names), "two of its columns have one name")
    require(design.terms == sorted(design.terms), "its columns are out of order")
    for position, regressor in enumerate(encoder.plan.regressors):
        require(
            regressor.factors or design.terms.count(position) == 1, f"{regressor.label!r} needs one column"
        )
    return design


def _absorbed(encoder: Encoder) -> tuple[AbsorbedTerm, ...]:
    return problem_of(replace(encoder, values=[]), 0).terms
