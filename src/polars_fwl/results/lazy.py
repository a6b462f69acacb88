"""The result of `ols` on data that has not been read yet."""

from collections.abc import Iterator

import polars as pl

from polars_fwl.pipeline.scoring import Interval
from polars_fwl.results import schemas
from polars_fwl.results.augment import Additions, augmented_names
from polars_fwl.results.deferred import LazyResult
from polars_fwl.results.fit import Fit
from polars_fwl.results.hypotheses import check_contrasts, check_hypotheses
from polars_fwl.results.iv_tests import require_instruments
from polars_fwl.sources.streaming import batches, streamed
from polars_fwl.spec import arguments


class LazyFit(LazyResult[Fit]):
    """A fit that reads nothing until it, or one of its tables, is collected.

    Each `collect` reads the source anew. Tables collected together, with `pl.collect_all`, share one fit.
    """

    __slots__ = ()
    _collected = Fit

    def tidy(self) -> pl.LazyFrame:
        """`Fit.tidy`, lazily."""
        return self._table(Fit.tidy, schemas.TIDY)

    def glance(self) -> pl.LazyFrame:
        """`Fit.glance`, lazily."""
        return self._table(Fit.glance, schemas.GLANCE)

    def vcov(self) -> pl.LazyFrame:
        """`Fit.vcov`, lazily."""
        return self._table(Fit.vcov, schemas.VCOV)

    def vif(self) -> pl.LazyFrame:
        """`Fit.vif`, lazily."""
        return self._table(Fit.vif, schemas.VIF)

    def effects(self) -> pl.LazyFrame:
        """`Fit.effects`, lazily."""
        return self._table(Fit.effects, schemas.EFFECTS)

    def contrast(self, *contrasts: str) -> pl.LazyFrame:
        """`Fit.contrast`, lazily."""
        texts = check_contrasts(arguments.listed(contrasts))
        return self._table(lambda fit: fit.contrast(*texts), schemas.TIDY)

    def wald(self, *hypotheses: str) -> pl.LazyFrame:
        """`Fit.wald`, lazily."""
        texts = check_hypotheses(arguments.listed(hypotheses))
        return self._table(lambda fit: fit.wald(*texts), schemas.WALD)

    def first_stage(self, outcome: str | None = None) -> LazyFit:
        """`Fit.first_stage`, lazily."""
        require_instruments(self._plan, "first_stage")
        terms, run = self._plan.terms_in("endogenous"), self._run
        outcomes = [] if any(term.factors for term in terms) else [term.as_input() for term in terms]
        return LazyFit(self._plan.without("endogenous", outcomes), lambda: run().first_stage(outcome))

    def iv_tests(self) -> pl.LazyFrame:
        """`Fit.iv_tests`, lazily."""
        require_instruments(self._plan, "iv_tests")
        return self._table(Fit.iv_tests, schemas.IV_TESTS)

    def augment(
        self,
        frame: pl.DataFrame | pl.LazyFrame,
        *,
        diagnostics: bool = False,
        interval: Interval | None = None,
        effects: bool = False,
    ) -> pl.LazyFrame:
        """`Fit.augment`, lazily: it fits, and then streams the frame."""
        plan = self._plan
        if plan.has_instruments:
            plan = plan.without("instrument", plan.outcomes)
        added = augmented_names(plan, frame, Additions(diagnostics, interval, effects))

        def produce(wanted: list[str]) -> Iterator[pl.DataFrame]:
            augmented = self.collect().augment(
                frame.lazy(), diagnostics=diagnostics, interval=interval, effects=effects
            )
            yield from batches(augmented.select(map(arguments.as_expr, wanted or added[:1])))

        return streamed(produce, pl.Schema({**frame.collect_schema(), **dict.fromkeys(added, pl.Float64())}))
