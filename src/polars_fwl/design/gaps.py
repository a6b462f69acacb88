"""Count the missing values of each input. That takes a pass, so it is done only if most rows were lost."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import polars as pl

from polars_fwl.design.encoder import Encoder, Value
from polars_fwl.design.survey import Survey
from polars_fwl.kernels.jit import Flags
from polars_fwl.runtime.blocks import Block
from polars_fwl.runtime.fold import Source, Totals
from polars_fwl.spec.inputs import Input
from polars_fwl.spec.plan import Plan


class Gaps(NamedTuple):
    n_rows: int
    by_label: dict[str, int]  # The rows that lack each input, if any do. The worst is first.


def count_gaps(
    plan: Plan, survey: Survey, outcomes: list[Input], source_of: Callable[[Encoder], Source]
) -> Gaps:
    numbers = {column.slot: (column.label, column) for column in [*outcomes, plan.weights] if column}
    for number in [*plan.numbers, *plan.bases]:
        numbers.setdefault(number.input.slot, (number.label, number.input))
    keys = {key.label: _missing_levels(survey, key) for key in [*plan.required_keys(), *plan.factors]}
    labels = [*(label for label, _ in numbers.values()), *keys]

    def add(counts: Totals, block: Block) -> None:
        of_numbers = (~np.isfinite(block.values.to_numpy())).sum(axis=1)
        of_keys = [is_missing[block.all_codes(position)].sum() for position, is_missing in keys.values()]
        counts.array += np.array([block.length, *of_numbers, *of_keys])

    source = source_of(Encoder(plan, survey, [Value.of(column) for _, column in numbers.values()]))
    n_rows, *counts = source.fold(lambda: Totals(np.zeros(1 + len(labels), np.int64)), add).array.tolist()
    worst_first = sorted(zip(labels, counts, strict=True), key=lambda gap: -gap[1])
    return Gaps(n_rows, {label: count for label, count in worst_first if count})


def _missing_levels(survey: Survey, column: Input) -> tuple[int, Flags]:
    """The position of a key that holds the column, and which of its levels lack a value of it."""
    slots = next(slots for slots in survey.keys if column.slot in slots)
    levels: pl.Series = survey.dictionaries[slots].levels.get_column(column.slot)
    is_missing = ~levels.is_finite().fill_null(False) if levels.dtype.is_float() else levels.is_null()
    return survey.keys[slots].position, is_missing.to_numpy()
