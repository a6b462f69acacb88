"""Estimate the memory that a fit will need at its peak, so that one that cannot fit is refused at once.

A frame of a few megabytes can ask for gigabytes: each group has several matrices as wide as the design, and
each absorbed level and each cluster has a row of that width. The counts of copies below were measured, over
the fit, its tables and its predictions, with two threads. More threads are used only where there is room.
"""

import math
from typing import NamedTuple

from polars_fwl.config import settings
from polars_fwl.design.survey import Survey
from polars_fwl.errors import LimitError
from polars_fwl.spec.plan import Plan

NUMBER_BYTES = 8
ALWAYS_ALLOWED = 2_000_000_000  # Bytes.
NEGLIGIBLE = 2_000_000  # Bytes, even on a thousand threads.
INPUT_MULTIPLE = 10  # Groups with a few rows for each column need less than this times their data.
MIN_LANES = 2
FEW_COLUMNS = 50  # A fit with fewer, and no keys, is not worth an estimate.

# Copies of a matrix for each group.
GROUP_COPIES = 11
ABSORBED_COPIES = 2  # More, with absorbed terms.
SHIFTED_COPIES = 4  # More, with trends whose shifts must be undone.
ROBUST_COPIES = 4  # More for each outcome, with errors that are not iid.
# Copies of the table of an absorbed term's levels, and of the scores of clusters or periods.
LEVEL_COPIES = 4
SCORE_COPIES = 3
COVARIANCE_ROW_BYTES = 120  # In the table of covariances, while it is built.


class Need(NamedTuple):
    """Tables of one kind."""

    rows: int
    numbers_per_row: int
    copies: int  # At the peak.
    kept_copies: int  # By the result.
    cause: str
    remedy: str

    @property
    def table_bytes(self) -> int:
        return self.rows * self.numbers_per_row * NUMBER_BYTES


def check_footprint(
    plan: Plan, survey: Survey, n_regressors: int, n_outcomes: int, *, spills: bool, is_shared: bool
) -> None:
    """Refuse a fit that is too large, and otherwise tell the survey how many threads have room to sum.

    If the source `spills`, tables that grow with the rows go to disk, and do not count.
    """
    if not (plan.groups or plan.absorbed or plan.covariance.keys) and n_regressors + n_outcomes < FEW_COLUMNS:
        return
    needs = _needs(plan, survey, 1 + n_regressors, n_outcomes, spills)
    total = sum(need.table_bytes * need.copies for need in needs)
    if is_shared:  # The fits of all samples share each pass, and so run at once.
        total *= survey.n_samples
    else:
        total += (survey.n_samples - 1) * sum(need.table_bytes * need.kept_copies for need in needs)
    if total < NEGLIGIBLE:
        return
    allowed = _allowance(plan, survey)
    if total > allowed:
        largest = max(needs, key=lambda need: need.table_bytes * need.copies)
        cause = f"{largest.rows:,} {largest.cause} with {n_regressors + n_outcomes:,} columns"
        raise _too_large(cause, total, allowed, largest.remedy)
    per_lane = survey.n_samples * sum(need.table_bytes for need in needs)
    survey.most_lanes = MIN_LANES + (allowed - total) // per_lane


def check_covariance_table(plan: Plan, survey: Survey, n_rows: int) -> None:
    allowed = _allowance(plan, survey)
    if n_rows * COVARIANCE_ROW_BYTES > allowed:
        remedy = "Test with wald or contrast, or fit the groups in several calls"
        raise _too_large(f"{n_rows:,} covariances", n_rows * COVARIANCE_ROW_BYTES, allowed, remedy)


def _needs(plan: Plan, survey: Survey, p: int, n_outcomes: int, spills: bool) -> list[Need]:
    in_parts = "Absorb large factors with absorb=, or fit the groups in several calls"
    needs = []
    if plan.regressors or not plan.absorbed:
        n_groups = survey.keys[plan.group_slots].size
        copies = _group_copies(plan, n_outcomes)
        needs.append(Need(n_groups, p * (p + n_outcomes), copies, copies // 2, "groups", in_parts))

    for term in plan.absorbed:
        q = 1 + sum(term.degrees.values())
        n_levels = survey.keys[plan.in_groups(term.keys)].size
        cause = f"levels of {term.label!r}, each with {q:,} coefficients and"
        needs.append(Need(n_levels, q * (q + p + n_outcomes), LEVEL_COPIES, 2, cause, in_parts))

    sizes = [survey.keys[plan.in_groups(key)].size for key in plan.covariance.keys]
    if len(sizes) > 1 and not spills:
        sizes.append(min(math.prod(sizes), survey.rows))  # The combinations that occur.
    remedy = "Absorb large factors with absorb=, or fit the outcomes in several calls"
    return needs + [
        Need(size, p * n_outcomes, SCORE_COPIES, 0, "clusters or periods", remedy) for size in sizes
    ]


def _group_copies(plan: Plan, n_outcomes: int) -> int:
    copies = GROUP_COPIES
    if plan.absorbed:
        copies += ABSORBED_COPIES
    if any(number.power for number in plan.numbers):
        copies += SHIFTED_COPIES
    if plan.covariance.method != "iid":
        copies += ROBUST_COPIES * n_outcomes
    return copies


def _allowance(plan: Plan, survey: Survey) -> int:
    """In bytes. The input counts a number for each row of each column that the model reads."""
    columns = {column.slot for column in [*plan.outcomes, *(n.input for n in plan.numbers + plan.bases)]}
    columns.update(slot for key in plan.all_keys() for slot in key)
    input_bytes = survey.rows * len(columns) * NUMBER_BYTES
    return max(ALWAYS_ALLOWED, settings.memory_budget, INPUT_MULTIPLE * input_bytes)


def _too_large(cause: str, needed: int, allowed: int, remedy: str) -> LimitError:
    return LimitError(
        f"{cause} need about {needed / 1e9:,.1f} GB, and the limit is {allowed / 1e9:,.1f} GB. {remedy}. "
        "If the machine has the room, fwl.Config(memory_budget=) raises the limit."
    )
