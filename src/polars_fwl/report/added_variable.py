"""The Frisch-Waugh-Lovell residuals of an outcome and one term, on the sample of the whole model."""

from collections.abc import Iterator
from typing import Any, NamedTuple

import polars as pl

from polars_fwl.api.plans import plan_ols
from polars_fwl.errors import ArgumentError, DataError, near_match
from polars_fwl.pipeline.fit import fit_parts
from polars_fwl.results.fit import Fit, run_fit
from polars_fwl.spec import terms
from polars_fwl.spec.arguments import Column
from polars_fwl.spec.labels import numbered
from polars_fwl.spec.plan import Plan
from polars_fwl.spec.regressors import Number, Regressor, bind_regressors
from polars_fwl.spec.terms import Term, Terms


class Partial(NamedTuple):
    points: pl.LazyFrame  # x, y and weight; x is null outside the sample.
    coefficient: dict[str, Any]  # The term's row of `tidy()`.


def partial_out(
    frame: pl.DataFrame | pl.LazyFrame, y: Column, x: Terms, term: str, options: dict[str, Any]
) -> Partial:
    plan, open_reader = plan_ols(frame, y, x, **options)
    if plan.groups or len(plan.outcomes) != 1:
        raise ArgumentError(
            "An added-variable plot shows one outcome and no groups. "
            "Filter the frame to one group, and leave out group_by."
        )
    column = _column_of(term, plan)
    fit = run_fit(plan, open_reader())
    if (status := fit.vif().filter(term=term)["status"][0]) != "ok":
        raise DataError(f"{term!r} is {status}, so nothing of it is left to plot. See vif().")

    # As a column, since the second fit could not tell that the expression is row-wise.
    sampled = numbered("sampled", plan.inputs.schema)
    frame = frame.with_columns(pl.when(fit.in_sample()).then(column).alias(sampled))
    others = list(_other_terms(term, plan))
    left = pl.col(sampled)
    if others or plan.intercept:
        rest, open_reader = plan_ols(
            frame,
            sampled,
            others,
            absorb=plan.written_out.absorbed,
            weights=plan.model.weights,
            intercept=plan.intercept,
            drop_singletons=False,
        )
        left = Fit(fit_parts(rest, open_reader())).residuals()  # The first fit gave any warning.

    # By the theorem, the outcome's residual on the others is the term's part plus the full residual.
    coefficient = fit.tidy().filter(term=term).row(0, named=True)
    weight = plan.inputs.expr(plan.weights.slot) if plan.weights else pl.lit(1.0)
    points = frame.lazy().select(x=left, y=fit.residuals(), weight=weight.cast(pl.Float64))
    return Partial(points.with_columns(pl.col("y") + coefficient["estimate"] * pl.col("x")), coefficient)


def _is_one_column(regressor: Regressor) -> bool:
    return bool(regressor.number and not regressor.factors and not regressor.number.input.dtype.is_temporal())


def _raised(number: Number, plan: Plan) -> pl.Expr:
    column = plan.inputs.expr(number.input.slot).cast(pl.Float64)
    return column**number.power if number.power > 1 else column


def _column_of(term: str, plan: Plan) -> pl.Expr:
    chosen = next((r for r in plan.regressors if r.label == term and _is_one_column(r)), None)
    if chosen is None or chosen.number is None:
        hint = near_match(str(term), [r.label for r in plan.regressors if _is_one_column(r)])
        raise ArgumentError(
            f"term must name a numeric regressor, not {term!r}. {hint} "
            "For a level of a factor, give the model its dummy as a column."
        )
    if any(r.factors and r.number and r.number.label == chosen.number.label for r in plan.regressors):
        raise ArgumentError(f"{term!r} also has a slope for each level of a factor. Plot one level's rows.")
    return _raised(chosen.number, plan)


def _other_terms(term: str, plan: Plan) -> Iterator[Term]:
    for given in plan.written_out.regressors:
        regressors = [each for each in bind_regressors(given, plan.inputs) if each in plan.regressors]
        if any(factor.ref for regressor in regressors for factor in regressor.factors):
            yield given  # Only as given does it leave out the same levels.
        else:
            yield from (_as_term(regressor, plan) for regressor in regressors if regressor.label != term)


def _as_term(regressor: Regressor, plan: Plan) -> Term:
    """A term that spans the regressor."""
    keys = plan.inputs.exprs(factor.input.slot for factor in regressor.factors)
    parts: list[Column | terms.Factor] = [terms.factor(key) for key in keys]
    if number := regressor.number:
        (column,) = plan.inputs.exprs([number.input.slot])
        if number.input.dtype.is_temporal():
            return terms.trend(column, number.power, per=keys)
        parts.append(_raised(number, plan) if number.power > 1 else column)
    return terms.interact(*parts) if len(parts) > 1 else parts[0]
