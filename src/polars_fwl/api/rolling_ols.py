"""Rolling and expanding regressions, as a typed function. `Expr.fwl` has the same one."""

from collections.abc import Sequence
from datetime import timedelta

import polars as pl

from polars_fwl.errors import ArgumentError
from polars_fwl.expr.over import Bundle, Window, windowed
from polars_fwl.spec import arguments, terms
from polars_fwl.spec.arguments import Column, Columns, as_expr
from polars_fwl.spec.inputs import is_aliased, text_of
from polars_fwl.spec.model import build_model
from polars_fwl.spec.plan import Plan
from polars_fwl.spec.selectors import is_named, without
from polars_fwl.spec.spans import Span
from polars_fwl.spec.terms import INTERCEPT


def rolling_ols(
    y: Column,
    /,
    *x: Columns,
    window: int | str | timedelta | None,
    time: Column | None = None,
    min_samples: int | None = None,
    intercept: bool = True,
    group_by: Columns | None = None,
    weights: Column | None = None,
) -> pl.Expr:
    """Fit least squares on the window that ends at each row.

    The result is a struct of `estimate` and `std_error` (each a struct by term), the row's own
    `residual`, `r_squared` and `n_obs`. The numbers are those of `ols` on the window's rows. To use
    several fields, give the struct a column first: Polars may otherwise compute it once for each.

    Args:
        y: A name, an expression, or a selector for several columns.
        *x: Numeric or Boolean regressors: names, expressions and selectors.
        window: A number of rows, which counts missing ones; a duration such as `"60mo"`, or `"12i"`
            on an integer time, for the rows in `(time - window, time]`; or None for all rows so far.
        time: The column that orders the rows. Results return in the frame's own order.
        min_samples: With fewer usable rows, all but `n_obs` is null. A duration requires it. The
            default is a full window of rows, or for `window=None` the number of coefficients.
        intercept: Whether to fit a constant.
        group_by: Columns whose groups are each a series of their own, as with `.over`.
        weights: Non-negative weights.

    Examples:
        >>> frame = pl.DataFrame({"x": [1, 2, 3, 4], "y": [1, 3, 2, 6]})
        >>> fit = pl.col("y").fwl.rolling_ols("x", window=3)
        >>> frame.select(fit.struct["estimate"].struct["x"].round(3))["x"].to_list()
        [None, None, 0.5, 1.5]
    """
    model = build_model(arguments.column(y, "y"), x, group_by=group_by, weights=weights, intercept=intercept)
    regressors = [_require_column(term) for term in model.regressors]
    span = Span.parse(window, min_samples, time is not None)
    given = {"weights": model.weights, "time": None if time is None else arguments.column(time, "time")}
    extras = {role: as_expr(column) for role, column in given.items() if column is not None}
    constant = [INTERCEPT] * model.intercept

    def build(within: Window) -> pl.Expr:
        named = _named(regressors, [as_expr(y), *filter(is_named, [*within.keys, *extras.values()])])
        bundle = Bundle(within.evaluate(y))
        x_inputs = [bundle.add(within.evaluate(term)) for term in named]
        key_inputs = [bundle.add(key) for key in within.keys]
        role_inputs = {role: bundle.add(within.evaluate(expr)) for role, expr in extras.items()}
        if (position := within.position()) is not None:
            role_inputs["position"] = bundle.add(position)

        def run(series: Sequence[pl.Series]) -> pl.Series:
            from polars_fwl.pipeline.rolling import roll_frame

            frame, names = bundle.unpack(series)
            labels = {  # Within an aggregation, only the fields of a struct arrive with their names.
                name: own if bundle.is_selector(i) else term.meta.output_name()
                for i, term in zip(x_inputs, named, strict=True)
                for name, own in names[i].items()
            }
            keys = [name for i in key_inputs for name in names[i]]
            roles = {role: _only(list(names[i]), role) for role, i in role_inputs.items()}
            bound = build_model(
                frame.columns[0],
                list(labels),
                group_by=keys,
                weights=roles.get("weights"),
                intercept=intercept,
            )
            plan, fields = Plan(bound, frame.schema), [*constant, *labels.values()]
            table = roll_frame(frame, plan, span, fields, roles.get("time"), roles.get("position"))
            return table.to_struct(series[0].name)

        return pl.map_batches(bundle.exprs, run, _result_dtype(constant, named))

    return windowed(build, model.group_by)


def _require_column(term: terms.Term) -> pl.Expr:
    if not isinstance(term, str | pl.Expr):
        raise ArgumentError(
            f"rolling_ols takes columns and expressions in x, not {type(term).__name__} terms. "
            "Write each regressor as an expression, or add dummies with to_dummies."
        )
    return as_expr(term)


def _only(names: list[str], role: str) -> str:
    if len(names) != 1:
        raise ArgumentError(f"{role} must be one column, but it gives {len(names)}.")
    return names[0]


def _named(regressors: list[pl.Expr], others: list[pl.Expr]) -> list[pl.Expr]:
    """The regressors under the names of their terms. A selector leaves out `others` and repeats."""
    singles = {id(term): _label(term) for term in regressors if not term.meta.has_multiple_outputs()}
    taken = [*others, *map(as_expr, singles.values())]
    named, seen = [], dict[str, pl.Expr]()
    for term in regressors:
        if (label := singles.get(id(term))) is None:
            named.append(_several(term, taken, others))
            taken += [term] * term.meta.is_column_selection()
        elif label == INTERCEPT or (label in seen and not seen[label].meta.eq(term)):
            raise ArgumentError(f"Two terms are both named {label!r}. Remove one, or give it an alias.")
        elif label not in seen:
            seen[label] = term
            named.append(term.alias(label))
    return named


def _label(term: pl.Expr) -> str:
    return term.meta.output_name() if term.meta.is_column() or is_aliased(term) else text_of(term)


def _several(term: pl.Expr, taken: list[pl.Expr], others: list[pl.Expr]) -> pl.Expr:
    if term.meta.is_column_selection():
        return without(term, taken)
    is_renamed = not term.meta.undo_aliases().meta.eq(term)
    rest = without(term, others)
    return rest if is_renamed else rest.name.prefix("f(").name.suffix(")")


def _result_dtype(constant: list[str], named: list[pl.Expr]) -> pl.DataTypeExpr:
    """Polars resolves it against the schema, so that selectors can name the fields."""
    fields = [pl.lit(0.0).alias(name) for name in constant] + named
    by_term = pl.dtype_of(pl.struct(field.cast(pl.Float64) for field in fields))
    numbers = {"residual": pl.Float64, "r_squared": pl.Float64, "n_obs": pl.Int64}
    return pl.struct_with_fields({"estimate": by_term, "std_error": by_term, **numbers})
