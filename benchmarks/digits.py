"""Correct digits on NIST's linear regression sets: python benchmarks/digits.py FOLDER.

FOLDER holds the 11 .dat files from https://www.itl.nist.gov/div898/strd/lls/lls.shtml.
A figure is the fewest correct digits among the coefficients, with default options.
"""

import sys
import warnings
from fractions import Fraction
from pathlib import Path

import numpy as np
import polars as pl
import polars_ds
import polars_ols
import statsmodels.api as sm
from breadth import print_table

import polars_fwl  # noqa: F401


def read(path):
    """The outcome, the design with any constant first, whether it has one, and the certified values."""
    rows = [line.split() for line in path.read_text().splitlines() if line.strip()]
    certified = {int(row[0][1:]): float(row[1]) for row in rows if row[0][0] == "B" and row[0][1:].isdigit()}
    start = max(i for i, row in enumerate(rows) if row[0] == "Data:") + 1
    y, *x = np.array(rows[start:], float).T
    columns = x if len(x) > 1 else [[value**power for value in x[0].tolist()] for power in certified if power]
    frame = pl.DataFrame({"y": y, **{f"x{j}": column for j, column in enumerate(columns)}})
    return frame, frame.columns[1:], 0 in certified, np.array(list(certified.values()))


def design(frame, x, intercept):
    return np.column_stack([np.ones(frame.height)] * intercept + [frame[name] for name in x])


def exact(frame, x, intercept):
    """What is left of the certified values once the inputs are rounded to Float64."""
    both = np.vectorize(Fraction)(np.column_stack([design(frame, x, intercept), frame["y"]]))
    system = both[:, :-1].T @ both
    for j, row in enumerate(system):
        row /= row[j]
        others = np.arange(len(system)) != j
        system[others] -= np.outer(system[others, j], row)
    return system[:, -1].astype(float)


def constant_first(values, intercept):
    return np.roll(np.array(values, float), int(intercept))


SOLVERS = {
    "exact": exact,
    "polars-fwl": lambda d, x, c: d.fwl.ols("y", x, intercept=c).tidy()["estimate"].to_numpy(),
    "statsmodels": lambda d, x, c: sm.OLS(d["y"].to_numpy(), design(d, x, c)).fit().params,
    "polars-ds": lambda d, x, c: constant_first(
        d.select(polars_ds.lin_reg_report(*x, target="y", add_bias=c).struct["beta"])["beta"], c
    ),
    "polars-ols": lambda d, x, c: constant_first(
        d.select(
            polars_ols.compute_least_squares("y", *x, add_intercept=c, mode="coefficients").struct.unnest()
        ).row(0),
        c,
    ),
}


def digits(solver, frame, x, intercept, certified):
    try:
        error = np.max(abs(solver(frame, x, intercept) / certified - 1))
    except Exception, pl.exceptions.PanicException:
        return None
    return float(np.clip(-np.log10(error + 1e-15), 0, 15))


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    paths = sorted(Path(sys.argv[1]).glob("*.dat"))
    rows = [(path.stem, *(digits(solver, *read(path)) for solver in SOLVERS.values())) for path in paths]
    print_table(pl.DataFrame(rows, ["set", *SOLVERS], orient="row"))
