"""The tables of `Fit.contrast` and `Fit.wald`."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import polars as pl

from polars_fwl.errors import ArgumentError
from polars_fwl.inference.contrasts import Tangent, contrast_directions, contrast_errors, stacked_gradients
from polars_fwl.inference.f_tests import wald_test
from polars_fwl.inference.reference import f_tests, t_tests
from polars_fwl.inference.satterthwaite import check_joint_size
from polars_fwl.inference.statistics import FIT_STATUSES, NOT_ESTIMATED, OK, TERM_STATUSES, Statistics
from polars_fwl.kernels.jit import Flags, Floats, Ints
from polars_fwl.pipeline.part import Part
from polars_fwl.results import schemas
from polars_fwl.results.hypotheses import Function, Vocabulary
from polars_fwl.results.tables import Grid, Labels, TableRows, build
from polars_fwl.runtime.threads import serial_blas
from polars_fwl.spec.plan import Plan
from polars_fwl.spec.regressors import Regressor

# Why a test is null: for a reason of one of its terms, of the fit, or of its own.
STATUSES = [*TERM_STATUSES, *FIT_STATUSES, "undefined", "no_variance"]
UNDEFINED, NO_VARIANCE = STATUSES.index("undefined"), STATUSES.index("no_variance")
TOO_FEW_CLUSTERS = STATUSES.index("too_few_clusters")


class _Restriction(NamedTuple):
    """A function that is zero under the hypothesis."""

    function: Function
    level: int | None  # The column that a factor's name stands for in it.
    form: Tangent  # See `_Terms.form`.


class _Terms:
    """The columns of a part, by name. A term that only other outcomes have is the column after the last."""

    def __init__(self, part: Part) -> None:
        first, names = part.statistics.first, part.design.names
        self.lacking = len(names)
        self.columns = {name: column for column, name in enumerate(names) if column >= first}
        self.levels: dict[str, list[int]] = {}
        for column, position in enumerate(part.design.terms[1:], start=1):
            if (term := part.plan.regressors[position]).factors:
                self.levels.setdefault(term.label, []).append(column)
        self._anywhere = 2 + np.sin(np.arange(len(names) + 1.0))

    def tangent(self, function: Function, point: Floats, level: int | None = None) -> Tangent:
        """`point` has the coefficients on its last axis. A factor's name stands for the column `level`."""

        def coefficient(name: str) -> Tangent:
            column = self.columns.get(name, self.lacking)
            if level is not None and name not in self.columns and name in self.levels:
                column = level
            return Tangent.of_coefficient(column, point[..., column])

        return function.tangent(coefficient)

    def form(self, function: Function, level: int | None = None) -> Tangent:
        """The tangent at arbitrary coefficients, which shows what is wrong whatever the estimates are."""
        tangent = self.tangent(function, self._anywhere, level)
        if not np.isfinite(tangent.value):
            raise ArgumentError(f"{function.text!r} divides by zero or overflows. Correct its numbers.")
        return tangent


def contrast_table(parts: list[Part], texts: Sequence[str]) -> pl.DataFrame:
    vocabulary = _vocabulary(parts)
    functions = [vocabulary.read_contrast(text) for text in texts]
    return build(parts, schemas.TIDY, lambda part: _contrast_rows(part, functions))


def wald_table(parts: list[Part], texts: Sequence[str]) -> pl.DataFrame:
    vocabulary = _vocabulary(parts)
    functions = [function for text in texts for function in vocabulary.read_hypothesis(text)]
    return build(parts, schemas.WALD, lambda part: _wald_rows(part, functions, vocabulary))


def _vocabulary(parts: list[Part]) -> Vocabulary:
    terms = [name for part in parts for name in part.design.names[part.statistics.first :]]
    return Vocabulary(terms, [term.label for term in parts[0].plan.regressors if term.factors])


def _contrast_rows(part: Part, functions: list[Function]) -> TableRows:
    statistics, terms, grid = part.statistics, _Terms(part), Grid(part, len(functions))
    named_columns = [list(terms.form(function).gradient) for function in functions]
    point = _with_lacking(statistics.coefficients(), np.nan)
    tangents = [terms.tangent(function, point) for function in functions]
    estimates = np.stack([tangent.value for tangent in tangents], axis=2)
    gradients = stacked_gradients(tangents, grid.shape[0], terms.lacking + 1)[..., :-1]

    has_error = _with_lacking(statistics.has_error(), False)
    is_known = np.stack([has_error[:, named].all(axis=1) for named in named_columns], axis=1)[:, None]
    directions = contrast_directions(statistics, gradients)
    errors = np.where(is_known & np.isfinite(estimates), contrast_errors(statistics, directions), np.nan)
    tests = t_tests(part.covariance, directions, estimates, errors, part.plan.model.conf_level)

    term_status = _with_lacking(statistics.term_status, NOT_ESTIMATED)
    worst = np.stack([term_status[:, named].max(axis=1) for named in named_columns], axis=1)
    statuses = _statuses(statistics, worst, np.isfinite(estimates), np.isfinite(tests.statistic))
    return grid.rows(
        term=Labels([function.text for function in functions], grid.along(2)),
        estimate=estimates,
        std_error=errors,
        **tests._asdict(),
        vif=np.full(grid.shape, np.nan),
        status=Labels(STATUSES, statuses.ravel()),
    )


def _wald_rows(part: Part, functions: list[Function], vocabulary: Vocabulary) -> TableRows:
    statistics, covariance, terms, grid = part.statistics, part.covariance, _Terms(part), Grid(part)
    restrictions = _restrictions(functions, vocabulary, terms)
    applies, worst = _applicability(part, restrictions)
    df = applies.sum(axis=1, dtype=np.float64)

    point = _with_lacking(statistics.raw_coefficients(), np.nan)
    tangents = [terms.tangent(function, point, level) for function, level, _ in restrictions]
    gradients = stacked_gradients(tangents, len(df), terms.lacking + 1)[..., :-1]
    offsets = np.stack([np.broadcast_to(tangent.offset, gradients.shape[:2]) for tangent in tangents], axis=2)
    gradients = np.where(applies[:, None, :, None], gradients, 0.0)
    offsets = np.where(applies[:, None], offsets, 0.0)
    wald = wald_test(statistics, gradients, -offsets, np.where(worst == OK, df, 0.0))
    check_joint_size(covariance, np.where(np.isfinite(wald.statistic).any(axis=1), df, 0.0))
    tests = f_tests(covariance, wald)

    is_defined = np.isfinite(offsets).all(axis=2, keepdims=True)
    statuses = _statuses(statistics, worst[:, None], is_defined, np.isfinite(tests.statistic)[:, :, None])
    if covariance.n_clusters is not None:
        is_too_much = ((df >= covariance.n_clusters)[:, None] | (tests.df_resid <= 0))[:, :, None]
        statuses[(statuses == NO_VARIANCE) & is_too_much] = TOO_FEW_CLUSTERS
    return grid.rows(
        statistic=tests.statistic,
        df=grid.flat(df[:, None]),
        df_resid=np.where(statistics.has_fit[:, None], np.maximum(tests.df_resid, 0), np.nan),
        p_value=tests.p_value,
        status=Labels(STATUSES, statuses.ravel()),
    )


def _restrictions(functions: list[Function], vocabulary: Vocabulary, terms: _Terms) -> list[_Restriction]:
    """One for each function, or for each level of the factor that it names."""
    restrictions = []
    for function in functions:
        factors = vocabulary.factors_in(function)
        levels: Sequence[int | None] = terms.levels.get(factors[0], [terms.lacking]) if factors else [None]
        restrictions += [_Restriction(function, level, terms.form(function, level)) for level in levels]
    forms = [form for _, _, form in restrictions if terms.lacking not in form.gradient]
    if not _are_independent(stacked_gradients(forms, 1, terms.lacking)[0, 0]):
        texts = list(dict.fromkeys(function.text for function in functions))
        raise ArgumentError(
            f"Each of {texts} must restrict the terms in a new way. Remove any that does not."
        )
    return restrictions


def _are_independent(rows: Floats) -> bool:
    sizes = abs(rows).max(axis=1, keepdims=True)
    if not sizes.all():
        return False
    if np.count_nonzero(rows, axis=0).max() <= 1:  # As for the levels of a factor, which may be many.
        return True
    with serial_blas():
        return bool(np.linalg.matrix_rank(rows / sizes) == len(rows))


def _applicability(part: Part, restrictions: list[_Restriction]) -> tuple[Flags, Ints]:
    """Which restrictions each group has, (groups, restrictions), and the worst status among their terms.

    A factor's name stands for the levels that the group has coefficients for.
    """
    term_status = _with_lacking(part.statistics.term_status, NOT_ESTIMATED)
    column_status = _with_lacking(part.statistics.column_status, NOT_ESTIMATED)
    applies = np.ones((len(term_status), len(restrictions)), bool)
    worst = np.zeros(applies.shape, np.int64)
    for row, (_, level, form) in enumerate(restrictions):
        worst[:, row] = term_status[:, list(form.gradient)].max(axis=1)
        if level is not None:
            applies[:, row] = column_status[:, level] == OK
            if _holds_for_any_reference(part, level, form):
                worst[:, row] = column_status[:, level]
    counts = applies | ~applies.any(axis=1, keepdims=True)
    return applies, np.where(counts, worst, OK).max(axis=1)


def _holds_for_any_reference(part: Part, level: int, tangent: Tangent) -> bool:
    """That a factor has no effect can be tested in a group that lacks its default reference level."""
    if level >= len(part.design.terms) or len(tangent.gradient) > 1 or tangent.offset != 0:
        return False
    term = part.plan.regressors[part.design.terms[level]]
    if len(term.factors) > 1 or term.factors[0].ref:
        return False
    return part.plan.intercept and not _is_crossed_with_a_factor(term, part.plan)


def _is_crossed_with_a_factor(term: Regressor, plan: Plan) -> bool:
    """Then its coefficients are its effects at that factor's reference level."""
    parts = set(term.identity())
    return any(len(other.factors) > 1 and parts <= set(other.identity()) for other in plan.regressors)


def _statuses(statistics: Statistics, worst_term: Ints, is_defined: Flags, is_tested: Flags) -> Ints:
    """(groups, outcomes, tests), from the worst status among each test's terms, (groups, tests)."""
    of_fit = (len(TERM_STATUSES) + statistics.status)[:, None, None]
    causes: list[tuple[Flags, Ints | int]] = [
        (~statistics.has_fit[:, None, None], of_fit),
        (worst_term[:, None] != OK, worst_term[:, None]),
        (~is_defined, UNDEFINED),
        (~statistics.has_errors[:, None, None], of_fit),
        (~is_tested, NO_VARIANCE),
    ]
    return np.select([applies for applies, _ in causes], [status for _, status in causes], OK)


def _with_lacking(values: np.ndarray, filler: float) -> np.ndarray:
    """With one more column, for terms that this part lacks."""
    return np.concatenate([values, np.full((*values.shape[:-1], 1), filler, values.dtype)], axis=-1)
