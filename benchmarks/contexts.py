"""Time every expression in every context: python benchmarks/contexts.py --rows 4_000_000.

Each cell has our milliseconds, how many times faster that is than the same job in plain Polars, and
how many calls Polars made to Python. Every pair of results is checked to agree.
"""

import argparse
from functools import partial

import numpy as np
import polars as pl
from breadth import best_times, print_table

import polars_fwl as fwl
from polars_fwl.expr.call import Call

X, Y, T = map(pl.col, "xyt")
WINDOW = 4


def _slope():
    return pl.cov(X, Y) / X.var()


def _residual():
    return Y - Y.mean() - (X - X.mean()) * _slope()


def _rolling_residual():
    slope = pl.rolling_cov(X, Y, window_size=WINDOW) / X.rolling_var(WINDOW)
    return Y - Y.rolling_mean(WINDOW) - (X - X.rolling_mean(WINDOW)) * slope


def _past_residual():
    return Y - Y.rolling_mean(WINDOW).shift()


def _lag():
    """Right across gaps, as long as the rows are in order."""
    return pl.when(T.diff() == 1).then(Y.shift())


def _odd_and_even():
    is_odd = T % 2 == 1
    return Y - pl.when(is_odd).then(Y.filter(is_odd).mean()).otherwise(Y.filter(~is_odd).mean())


def _slope_error():
    """One of the numbers that the aggregation gives."""
    return ((Y.var() / X.var() - _slope() ** 2) / (pl.len() - 2)).sqrt()


# Ours, and the same job in plain Polars.
EXPRESSIONS = {
    "demean": (fwl.demean(Y), Y - Y.mean()),
    "detrend": (fwl.detrend(Y, X), _residual()),
    "deseasonalize": (fwl.deseasonalize(Y, T, 2), _odd_and_even()),
    "residualize": (fwl.residualize(Y, X), _residual()),
    "project": (fwl.project(Y, X), Y - _residual()),
    "past": (fwl.demean(Y, fit_on=fwl.Past(window=WINDOW)), _past_residual()),
    "rolling_ols": (fwl.rolling_ols(Y, X, window=WINDOW).struct["residual"], _rolling_residual()),
    "lag": (fwl.lag(Y, time=T), _lag()),
    "ols": (fwl.ols_expr(Y, X).struct["std_error"].struct["x"], _slope_error()),
}


def _size(expr):
    return expr.abs().max().alias("result")


# Each takes the rows, an expression, and the rows in a group.
CONTEXTS = {
    "over": lambda rows, expr, size: rows.select(result=expr.over("g")),
    "scaled over": lambda rows, expr, size: rows.select(result=(expr / Y.std()).over("g")),
    "ordered over": lambda rows, expr, size: rows.select(result=(expr * 2).over("g", order_by=T)),
    "when": lambda rows, expr, size: rows.select(result=pl.when(X > 0).then(expr).over("g")),
    "filter": lambda rows, expr, size: rows.filter(expr.abs().over("g") > 0.1).select(result=Y),
    "agg": lambda rows, expr, size: rows.group_by("g").agg(_size(expr)),
    "dynamic": lambda rows, expr, size: (
        rows.with_columns(t="row").group_by_dynamic("t", every=f"{size}i").agg(_size(expr))
    ),
    # One window for each row, so there are as many rows here as there are groups elsewhere.
    "rolling": lambda rows, expr, size: (
        rows.filter(T == 0).with_columns(t="row").rolling("t", period="20i").agg(_size(expr)).slice(20)
    ),
}


def make_rows(n_rows, n_groups):
    """Interleaved series, in order of time."""
    rng = np.random.default_rng(0)
    size = n_rows // n_groups
    groups = np.concatenate([rng.permutation(n_groups) for _ in range(min(size, 100))])
    row = np.arange(size * n_groups)
    x = rng.normal(size=len(row))
    columns = {"g": np.resize(groups, len(row)), "t": row // n_groups, "row": row, "x": x}
    return pl.DataFrame({**columns, "y": x + rng.normal(size=len(row))}), size


def count_calls(query):
    calls = []
    frame = Call._frame
    Call._frame = lambda *arguments: calls.append(1) or frame(*arguments)
    try:
        return query.collect(), len(calls)
    finally:
        Call._frame = frame


def measure(rows, size, context, exprs):
    ours, plain = (context(rows.lazy(), expr, size) for expr in exprs)
    result, calls = count_calls(ours)
    sizes = [table["result"].fill_nan(None).abs().median() or 0 for table in (result, plain.collect())]
    assert np.isclose(*sizes, rtol=1e-6), sizes
    ours_time, plain_time = best_times([ours.collect, plain.collect])
    return f"{ours_time * 1e3:,.0f} ms, {plain_time / ours_time:.2f}x, {calls}"


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=4_000_000)
    parser.add_argument("--groups", type=int, nargs="+", default=[10, 1_000, 100_000, 1_000_000])
    parser.add_argument("--expressions", nargs="+", choices=EXPRESSIONS, default=list(EXPRESSIONS))
    parser.add_argument("--contexts", nargs="+", choices=CONTEXTS, default=list(CONTEXTS))
    options = parser.parse_args()
    for n_groups in options.groups:
        cell = partial(measure, *make_rows(options.rows, n_groups))
        table = [
            {"expression": name} | {key: cell(CONTEXTS[key], EXPRESSIONS[name]) for key in options.contexts}
            for name in options.expressions
        ]
        print(f"{n_groups:,} groups")
        print_table(pl.DataFrame(table))


if __name__ == "__main__":
    main()
