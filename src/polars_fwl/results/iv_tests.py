"""The table of `Fit.iv_tests`."""

import numpy as np
from scipy import special

from polars_fwl.errors import ArgumentError
from polars_fwl.inference.distributions import f_p_values
from polars_fwl.inference.instrument_tests import Statistic
from polars_fwl.kernels.jit import Floats
from polars_fwl.pipeline.part import Part
from polars_fwl.results.tables import Grid, Labels, TableRows
from polars_fwl.spec.plan import Plan

_BY_TERM = ("first_stage", "conditional_first_stage")


def require_instruments(plan: Plan, method: str) -> None:
    if not plan.has_instruments:
        raise ArgumentError(f"This fit has no instruments, so it has no {method}(). Fit it with iv.")


def iv_tests(part: Part) -> TableRows:
    assert part.first_stage and part.instrument_tests
    endogenous = [outcome.label for outcome in part.first_stage.outcomes]
    tests: list[str] = []
    terms: list[str | None] = []
    rows: list[Statistic] = []  # Each value is (groups, outcomes or 1).
    for test, found in vars(part.instrument_tests).items():
        if test not in _BY_TERM:
            tests.append(test)
            terms.append(None)
            rows.append(found)
            continue
        for column in range(found.value.shape[1]):
            tests.append(test)
            terms.append(endogenous[column])
            rows.append(found._replace(value=found.value[:, [column]]))

    grid = Grid(part, len(rows))
    has_rows = (part.model.n_obs > 0)[:, None]

    def stacked(arrays: list[Floats]) -> Floats:
        return np.stack(
            [np.broadcast_to(np.where(has_rows, a, np.nan), grid.shape[:2]) for a in arrays], axis=2
        )

    return grid.rows(
        test=Labels(tests, grid.along(2)),
        term=Labels(terms, grid.along(2)),
        statistic=stacked([row.value for row in rows]),
        df=stacked([row.df[:, None] for row in rows]),
        df_resid=stacked([row.df_resid[:, None] for row in rows]),
        p_value=stacked([_p_values(test, row) for test, row in zip(tests, rows, strict=True)]),
    )


def _p_values(test: str, found: Statistic) -> Floats:
    if test == "overidentification":
        return np.asarray(special.chdtrc(found.df[:, None], found.value))
    return f_p_values(found.value, found.df, found.df_resid)
