"""The absorbed terms' fit of each column, as a table for each term with a row for each level."""

import numpy as np

from polars_fwl.estimation.absorb.basis import Basis, TermShape
from polars_fwl.estimation.absorb.projection import MAX_WEIGHT_RATIO, Components, Projection
from polars_fwl.estimation.problem import AbsorbedTerm
from polars_fwl.storage.archive import Members
from polars_fwl.storage.estimates import (
    Arrays,
    coefficient_arrays,
    factor_arrays,
    read_coefficients,
    read_factors,
)
from polars_fwl.storage.records import Json, Record, require
from polars_fwl.storage.tables import Table, table_bytes


def write_projection(
    projection: Projection, terms: tuple[AbsorbedTerm, ...], folder: str, out: Members
) -> Json:
    """`terms` are in the model's order, which numbers the tables."""
    positions = [term.key.position for term in terms]
    order = [positions.index(shape.key.position) for shape in projection.shapes]
    tables = [_term_arrays(projection, place) for place in range(len(order))]
    largest = projection.shapes[0]
    for place, components in enumerate(projection.components, start=1):
        if not np.array_equal(components.of_largest, largest.key.groups):
            tables[place]["component"] = components.of_levels
            tables[0][f"component_with_{order[place]}"] = components.of_largest
        elif not np.array_equal(components.of_levels, projection.shapes[place].key.groups):
            tables[place]["component"] = components.of_levels
    for position, arrays in zip(order, tables, strict=True):
        out[f"{folder}/absorbed/{position}.arrow"] = table_bytes(arrays)
    return {"order": order, "weight_ratio": float(projection.weight_ratio)}


def _term_arrays(projection: Projection, place: int) -> Arrays:
    shape = projection.shapes[place]
    arrays: Arrays = {"weight": shape.weight, **coefficient_arrays(projection.coefficients[place], "column")}
    if projection.null_combination:
        arrays |= coefficient_arrays(projection.null_combination[place], "null")
    if shape.solution:
        arrays |= factor_arrays(shape.solution)
    for slope, base in enumerate(shape.basis.term.degrees):
        arrays[f"span_{slope}"] = shape.basis.spans.get(base)
    return arrays


def read_projection(
    record: Record, terms: tuple[AbsorbedTerm, ...], n_columns: int, folder: str, members: Members
) -> Projection:
    order, weight_ratio = record.positions("order", len(terms)), record.get("weight_ratio", float)
    require(sorted(order) == list(range(len(terms))), "it has the wrong number of absorbed terms")
    require(0 <= weight_ratio <= MAX_WEIGHT_RATIO, "the field 'weight_ratio' is out of range")
    tables = [Table(members, f"{folder}/absorbed/{i}.arrow", terms[i].key.size) for i in order]
    shapes = [_read_shape(table, terms[i]) for table, i in zip(tables, order, strict=True)]
    pairs = list(zip(tables, shapes, strict=True))
    has_test = "null_coefficients" in tables[0]
    return Projection(
        shapes=shapes,
        coefficients=[read_coefficients(table, "column", shape.anchors, n_columns) for table, shape in pairs],
        null_combination=[read_coefficients(t, "null", shape.anchors, 1) for t, shape in pairs if has_test],
        weight_ratio=weight_ratio,
        components=[_read_components(tables, shapes, place, order[place]) for place in range(1, len(order))],
    )


def _read_shape(table: Table, term: AbsorbedTerm) -> TermShape:
    spans = {
        base: table.floats(f"span_{slope}", 2)
        for slope, (base, degree) in enumerate(term.degrees.items())
        if degree > 1
    }
    solution = read_factors(table, term.n_slopes) if term.n_slopes else None
    return TermShape(Basis(term, spans), table.floats("weight"), solution, squares=None)


def _read_components(tables: list[Table], shapes: list[TermShape], place: int, position: int) -> Components:
    """A column that is left out is the group."""
    of_levels, of_largest = shapes[place].key.groups, shapes[0].key.groups
    if "component" in tables[place]:
        of_levels = tables[place].codes("component", sum(shape.key.size * shape.p for shape in shapes))
    if f"component_with_{position}" in tables[0]:
        require(len(of_levels), f"{tables[place].name} lacks 'component'")
        of_largest = tables[0].codes(f"component_with_{position}", int(of_levels.max()) + 1, lowest=-1)
    require(of_largest.max(initial=0) <= of_levels.max(initial=0), "its components do not match")
    return Components(of_levels, of_largest)
