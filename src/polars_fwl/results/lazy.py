"""The result of `ols` on data that has not been read yet."""

from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING, NoReturn

import polars as pl

from polars_fwl.results import schemas
from polars_fwl.results.augment import augmented_names
from polars_fwl.results.fit import Fit, run_fit
from polars_fwl.results.hypotheses import check_hypotheses
from polars_fwl.sources.reader import Reader
from polars_fwl.sources.streaming import batches, deferred, derived, streamed
from polars_fwl.spec import arguments
from polars_fwl.spec.plan import Plan


class LazyFit:
    """A fit that reads nothing until it, or one of its tables, is collected.

    Each `collect` reads the source anew. Tables collected together, with `pl.collect_all`, share one fit.
    """

    __slots__ = ("_fit", "_open", "_plan")

    def __init__(self, plan: Plan, open_reader: Callable[[], Reader]) -> None:
        self._plan, self._open = plan, open_reader
        self._fit = deferred(lambda: run_fit(plan, open_reader()))

    def collect(self) -> Fit:
        """Read the source in batches, and fit."""
        return run_fit(self._plan, self._open())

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

    def wald(self, *hypotheses: str) -> pl.LazyFrame:
        """`Fit.wald`, lazily."""
        texts = check_hypotheses(arguments.listed(hypotheses))
        return self._table(lambda fit: fit.wald(*texts), schemas.WALD)

    def augment(self, frame: pl.DataFrame | pl.LazyFrame, *, diagnostics: bool = False) -> pl.LazyFrame:
        """`Fit.augment`, lazily: it fits, and then streams the frame."""
        added = augmented_names(self._plan, frame, diagnostics)

        def produce(wanted: list[str]) -> Iterator[pl.DataFrame]:
            augmented = self.collect().augment(frame.lazy(), diagnostics=diagnostics)
            yield from batches(augmented.select(map(arguments.as_expr, wanted or added[:1])))

        return streamed(produce, pl.Schema({**frame.collect_schema(), **dict.fromkeys(added, pl.Float64())}))

    def _table(self, table: Callable[[Fit], pl.DataFrame], columns: schemas.Schema) -> pl.LazyFrame:
        return derived(self._fit, table, schemas.with_keys(self._plan, columns))

    if not TYPE_CHECKING:  # Or type checkers would accept any attribute.

        def __getattr__(self, name: str) -> NoReturn:
            hint = " Call collect() first, which gives a Fit." * hasattr(Fit, name)
            raise AttributeError(f"A LazyFit has no attribute {name!r}.{hint}")

    def __repr__(self) -> str:
        outcomes = ", ".join(outcome.label for outcome in self._plan.outcomes)
        return f"<LazyFit of {outcomes}; collect() fits it>"
