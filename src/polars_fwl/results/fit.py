"""The result of `ols` or `iv`."""

from dataclasses import replace

import polars as pl

from polars_fwl.errors import ArgumentError
from polars_fwl.pipeline import predict, scoring
from polars_fwl.pipeline.fit import fit_parts
from polars_fwl.pipeline.part import Part
from polars_fwl.pipeline.scoring import Interval
from polars_fwl.results import notices, schemas, tables
from polars_fwl.results.accessors import FitAccessors
from polars_fwl.results.augment import Additions, augment
from polars_fwl.results.contrasts import contrast_table, wald_table
from polars_fwl.results.effects import absorbed_effects
from polars_fwl.results.hypotheses import check_contrasts, check_hypotheses
from polars_fwl.results.iv_tests import iv_tests, require_instruments
from polars_fwl.results.summary import Instruments, summarize
from polars_fwl.sources.reader import Reader
from polars_fwl.spec import arguments
from polars_fwl.spec.calls import explain_extra_arguments
from polars_fwl.spec.plan import Plan
from polars_fwl.storage.files import File


class Fit(FitAccessors):
    """Fitted regressions, one for each group and outcome. It is immutable, pickles, and holds no rows.

    Every table starts with the group keys and is sorted by them. What cannot be estimated is null.
    """

    __slots__ = ("_parts",)

    def __init__(self, parts: list[Part]) -> None:
        self._parts = parts

    @property
    def _plan(self) -> Plan:
        return self._parts[0].plan

    @property
    def outcomes(self) -> tuple[str, ...]:
        """The names of the outcomes."""
        return tuple(outcome.label for outcome in self._plan.outcomes)

    @property
    def group_by(self) -> tuple[str, ...]:
        """The names of the group keys."""
        return tuple(key.name for key in self._plan.groups)

    @property
    def absorbed(self) -> tuple[str, ...]:
        """The names of the absorbed terms."""
        return tuple(self._plan.absorbed_labels)

    def tidy(self) -> pl.DataFrame:
        """One row for each term: its estimate, error, test, interval, VIF and status."""
        return tables.build(self._parts, schemas.TIDY, tables.tidy)

    def glance(self) -> pl.DataFrame:
        """One row for each fit: its status, counts, degrees of freedom, R² variants and F test."""
        return tables.build(self._parts, schemas.GLANCE, tables.glance)

    def vcov(self) -> pl.DataFrame:
        """One row for each pair of terms, with the covariance of their estimates."""
        return tables.build(self._parts, schemas.VCOV, tables.vcov)

    def vif(self) -> pl.DataFrame:
        """One row for each regressor or whole factor, with its total and within variance inflation."""
        return tables.build(self._parts, schemas.VIF, tables.vif)

    def effects(self) -> pl.DataFrame:
        """One row for each absorbed coefficient.

        The term with the most coefficients carries the constant. Each other term averages zero
        over the rows of each connected component that it forms with that one. Trends are in powers
        of the time itself, or of days since 1970 for dates. Compare effects only within a `component`.
        """
        return tables.build(self._parts, schemas.EFFECTS, absorbed_effects)

    def contrast(self, *contrasts: str) -> pl.DataFrame:
        """A row like those of `tidy()` for each function of the coefficients, with its text as the term.

        The error is exact for sums and multiples, and by the delta method for products and ratios.

        Args:
            *contrasts: Terms and numbers, joined by `+ - * /` and parentheses, such as `"(a + b) / 2"` or
                `"a / b"`. A name may stand in backticks, and must if it looks like a number.
        """
        return contrast_table(self._parts, check_contrasts(arguments.listed(contrasts)))

    def wald(self, *hypotheses: str) -> pl.DataFrame:
        """Test hypotheses jointly, with an F test under the fit's covariance. `status` says why it is null.

        Args:
            *hypotheses: Equations in the syntax of `contrast`, such as `"a = b"` or `"a / b = 1"`. With no
                `=`, the right side is zero. A factor's name stands for each of its levels.
        """
        return wald_table(self._parts, check_hypotheses(arguments.listed(hypotheses)))

    def first_stage(self, outcome: str | None = None) -> Fit:
        """For `iv`: the fit of each endogenous regressor on the exogenous ones and the instruments.

        Args:
            outcome: Whose sample to use, if missing values give the outcomes different ones.
        """
        require_instruments(self._plan, "first_stage")
        if outcome is not None:
            arguments.choice(outcome, "outcome", self.outcomes)
        parts = [part for part in self._parts if outcome in (None, *(y.label for y in part.outcomes))]
        if len(parts) > 1:
            raise ArgumentError(
                "The outcomes have different samples, and so different first stages. "
                f"Name one, as in first_stage({self.outcomes[0]!r})."
            )
        assert parts[0].first_stage is not None
        return Fit([replace(parts[0].first_stage, summary=parts[0].summary)])

    def iv_tests(self) -> pl.DataFrame:
        """For `iv`: one row for each test of whether the instruments are strong, valid and needed."""
        require_instruments(self._plan, "iv_tests")
        return tables.build(self._parts, schemas.IV_TESTS, iv_tests)

    @explain_extra_arguments("It gives an expression, so write frame.select(fit.predict()).")
    def predict(self) -> pl.Expr:
        """A row-wise expression for the fitted values, absorbed terms included, named `fitted`.

        It is null where an input is missing or the fit does not identify the value, as for an unseen
        level. With several outcomes it gives one column for each, named `<outcome>_fitted`.

        Use it as `frame.select(fit.predict())`. An input such as `x - x.mean()` keeps the fitted mean, and
        a lag is taken from that frame. A `DataError` says if an input would not mean what it did in the fit.
        """
        return _together(predict.for_outcomes(self._parts, "fitted", predict.fitted))

    @explain_extra_arguments("It gives an expression, so write frame.select(fit.residuals()).")
    def residuals(self) -> pl.Expr:
        """A row-wise expression for the outcome less `predict()`, named `residual`."""
        return _together(predict.for_outcomes(self._parts, "residual", predict.residuals))

    @explain_extra_arguments("It gives an expression, so write frame.filter(fit.in_sample()).")
    def in_sample(self) -> pl.Expr:
        """A Boolean expression, named `in_sample`: whether such a row is one that the fit used.

        It is false where an input is missing, the weight is zero, or the row was a singleton.
        """
        return _together(predict.for_outcomes(self._parts, "in_sample", scoring.in_sample))

    def augment[Frame: (pl.DataFrame, pl.LazyFrame)](
        self,
        frame: Frame,
        *,
        diagnostics: bool = False,
        interval: Interval | None = None,
        effects: bool = False,
    ) -> Frame:
        """The frame with `fitted` and `residual` added. A LazyFrame streams.

        Args:
            frame: Any frame with the model's regressors and keys. Without the outcome, `residual` is null.
            diagnostics: Whether to add `leverage`, `std_residual` and `cooks_distance`. With several
                absorbed terms, `frame` must then hold the fitted rows, and is read at once.
            interval: Add `fitted_error`, and `fitted_low` and `fitted_high` for the mean (`"confidence"`) or
                for a new outcome (`"prediction"`). It takes no absorbed term, or one under iid errors.
            effects: Whether to add `effect_<name>`, each absorbed term's part of `fitted`.
        """
        return augment(self._parts, frame, Additions(diagnostics, interval, effects))

    def save(self, file: File) -> None:
        """Write the fit for `fwl.load`, in this release or any later one. It holds no pickle and no code.

        Columns, terms and formulas are saved whole. Any other expression is saved by its alias, and the
        loaded fit reads a column of that name. With no alias, or one that names an input, the name is the
        expression's text.

        Args:
            file: A path, or a file that is open for writing bytes. A path keeps its old contents until the
                new ones are whole.
        """
        from polars_fwl.storage.fits import save_parts

        save_parts(self._parts, file)

    def __repr__(self) -> str:
        instruments = None
        if first_stage := self._parts[0].first_stage:
            labels = tuple(term.label for term in first_stage.plan.terms_in("instrument"))
            instruments = Instruments(labels, self.iv_tests())
        return summarize(self.tidy(), self.glance(), list(self.group_by), self.absorbed, instruments)


def _together(columns: list[pl.Expr]) -> pl.Expr:
    return columns[0] if len(columns) == 1 else pl.struct(columns).struct.unnest()


def run_fit(plan: Plan, reader: Reader) -> Fit:
    parts = fit_parts(plan, reader)
    notices.notify_fit(parts)
    return Fit(parts)


def run_vif(plan: Plan, reader: Reader) -> pl.DataFrame:
    parts = fit_parts(plan, reader)
    notices.raise_if_empty(parts)
    table = tables.build(parts, schemas.REGRESSOR_VIF, tables.vif)
    notices.notify_vif(parts, table)
    return table
