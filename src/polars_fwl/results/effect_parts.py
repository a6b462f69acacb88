"""Each absorbed term's part of a fitted value, with the names and the normalisation of `effects()`."""

import numpy as np
import polars as pl

from polars_fwl.estimation.absorb.effects import in_raw_powers, only_bases, values_at
from polars_fwl.kernels.jit import Floats
from polars_fwl.pipeline.part import Part
from polars_fwl.pipeline.predict import fitted_values, regressors_only, row_wise
from polars_fwl.results.effects import fitted_terms, time_scales
from polars_fwl.runtime.blocks import Block
from polars_fwl.spec.absorbed import Absorbed
from polars_fwl.spec.plan import Plan


def effect_columns(plan: Plan) -> list[str]:
    return [f"effect_{label}" for term in plan.absorbed for label in [term.label, *_later_labels(term)]]


def _later_labels(term: Absorbed) -> list[str]:
    """Terms of one key share an intercept, which belongs to the first."""
    return [label for label in dict.fromkeys(term.slope_labels.values()) if label != term.label]


def effect_parts(part: Part, target: int) -> pl.Expr:
    """The `effect_columns`: a struct, if there are several."""
    plan, times = part.plan, time_scales(part)
    columns = []  # The shape and the coefficients of each.
    for term, _, shape, whole in fitted_terms(part, target):
        later = []
        for label in _later_labels(term):
            bases = [
                plan.bases.index(base) for base, of_base in term.slope_labels.items() if of_base == label
            ]
            slopes = only_bases(shape, whole, bases)
            slopes[:, 0] -= in_raw_powers(shape, slopes, times)[:, 0]
            later.append(slopes)
        columns += [(shape, coefficients) for coefficients in [whole - sum(later), *later]]

    def compute(block: Block) -> Floats:
        parts = np.stack([values_at(shape, coefficients, block) for shape, coefficients in columns])
        return np.where(np.isnan(fitted_values(part, target, block)), np.nan, parts)

    return row_wise(part, regressors_only(part), effect_columns(plan), compute)
