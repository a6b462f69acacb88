"""Compress rows to cells: one for each group of a plan, with the moments of its outcomes."""

from contextlib import closing
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import polars as pl

from polars_fwl.design.encoder import Encoder, Value
from polars_fwl.design.gaps import Gaps, count_gaps
from polars_fwl.design.keys import compacted
from polars_fwl.design.problems import WIDE_INTEGERS, problem_of
from polars_fwl.errors import ArgumentError, DataError, LimitError
from polars_fwl.estimation.roots import sum_cells
from polars_fwl.sources.cell_frames import cell_schema, write_cells
from polars_fwl.sources.reader import Reader
from polars_fwl.spec.binding import without_selectors
from polars_fwl.spec.compressed import COLUMNS, Layout
from polars_fwl.spec.inputs import Inputs, is_text, require_key
from polars_fwl.spec.model import Model
from polars_fwl.spec.plan import Plan

MAX_COLUMNS = 1_000
MAX_NUMBERS = (
    50_000_000  # In the table of all cells. With its copies for threads and lost digits, about 3 GB.
)


class Compression(NamedTuple):
    frame: pl.DataFrame
    has_infinity: bool = False
    gaps: Gaps | None = None  # If missing values cost it most rows.


def plan_compression(model: Model, schema: pl.Schema) -> Plan:
    """The groups are bound last. Cells only store rows, so no expression is to be evaluated within them."""
    given = Inputs(schema)
    given.resolve(model.group_by, "by")  # So that a wrong name is reported under its own argument.
    given.resolve(model.outcomes, "columns")
    named = without_selectors(model, schema, [])
    for column in given.resolve(named.outcomes, "columns"):
        if is_text(column.dtype) or column.dtype.is_temporal():
            raise ArgumentError(
                f"{column.label!r} is {column.dtype}, but compressed columns must be numeric. "
                "Put a factor or a time in by=."
            )
    plan = Plan(replace(named, group_by=()), schema)
    plan.groups = [require_key(key) for key in plan.inputs.resolve(model.group_by, "by")]
    plan.group_slots = tuple(key.slot for key in plan.groups)
    return plan


def layout_of(plan: Plan) -> Layout:
    labels = [column.label for column in plan.outcomes]
    if not labels:
        raise ArgumentError("columns is empty. Name at least one column to compress.")
    if len(labels) > MAX_COLUMNS:
        raise LimitError(
            f"{len(labels):,} columns are more than the {MAX_COLUMNS:,} that one call takes. "
            "Compress the columns of each model apart."
        )
    taken = set(COLUMNS)
    for name in [*(key.name for key in plan.groups), *labels]:
        if name in taken:
            raise ArgumentError(
                f"The keys and columns must differ from each other and from {', '.join(COLUMNS)}, but "
                f"{name!r} comes twice. Give one an alias. A key needs no compressing to serve as a number."
            )
        taken.add(name)
    narrow = {
        column.label: column.dtype for column in plan.outcomes if column.dtype in (pl.Float16, pl.Float32)
    }
    return Layout(tuple(labels), narrow, plan.weights.label if plan.weights else None, plan.model.frequency)


def compress_rows(plan: Plan, layout: Layout, reader: Reader) -> Compression:
    """Compress, and leave any warning to the caller."""
    with closing(reader):
        survey = reader.survey()
        if plan.groups and not survey.rows:
            return Compression(
                pl.DataFrame(schema={key.name: key.dtype for key in plan.groups} | cell_schema(layout))
            )
        encoder = Encoder(plan, survey, [Value.of(column) for column in plan.outcomes])
        problem = problem_of(encoder, 0)
        _check_size(problem.groups.size, len(layout.columns))
        cells, has_infinity = sum_cells(reader.source(encoder), problem)
        gaps = None
        if cells.n_missing.sum() > cells.n_obs.sum():
            gaps = count_gaps(plan, survey, plan.outcomes, reader.source)

    for column, means in zip(plan.outcomes, cells.means.T, strict=True):
        is_huge = survey.origins.get(column.slot) or np.abs(means).max() > WIDE_INTEGERS.safe_distance
        if column.dtype.is_integer() and is_huge:
            raise DataError(
                f"{column.label!r} holds integers too large for the moments to keep exactly. Subtract a "
                "constant, put it in by=, or cast it to Float64 if its last digits do not matter."
            )
    levels = compacted(survey.dictionaries[plan.group_slots].levels)
    keys = {key.name: levels.get_column(key.slot) for key in plan.groups}
    return Compression(pl.DataFrame(keys | write_cells(cells, layout)), has_infinity, gaps)


def _check_size(n_cells: int, k: int) -> None:
    if n_cells * (k + 1) * (k + 2) // 2 > MAX_NUMBERS:
        raise LimitError(
            f"{n_cells:,} cells of {k:,} columns need more than {MAX_NUMBERS:,} moments. Use fewer keys, or "
            "compress the rows in several calls, such as one for each day, and concatenate the results."
        )
