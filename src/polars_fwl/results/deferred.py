"""What all results on lazy input share: they compute nothing until they are collected."""

import pickle
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, ClassVar, NoReturn

import polars as pl

from polars_fwl.results import schemas
from polars_fwl.sources.streaming import deferred, derived
from polars_fwl.spec.plan import Plan


class LazyResult[Result]:
    """A result to come. Each table of a subclass is one call of `_table`."""

    __slots__ = ("_plan", "_run", "_shared")
    _collected: ClassVar[type]  # The type of the result.

    def __init__(self, plan: Plan, run: Callable[[], Result]) -> None:
        self._plan = plan
        self._run = run
        self._shared = deferred(run)

    def collect(self) -> Result:
        """Run the query, and fit."""
        return self._run()

    def _table(
        self, table: Callable[[Result], pl.DataFrame], columns: schemas.Schema, keys: slice = slice(None)
    ) -> pl.LazyFrame:
        """A table of the result, whose `columns` follow those of the group keys that `keys` picks."""
        return derived(
            self._shared, table, {key.name: key.dtype for key in self._plan.groups[keys]} | columns
        )

    def __reduce__(self) -> tuple[Any, ...]:
        import cloudpickle  # `run` is a closure.

        return _restore, (type(self), cloudpickle.dumps((self._plan, self._run)))

    if not TYPE_CHECKING:  # Or type checkers would accept any attribute.

        def __getattr__(self, name: str) -> NoReturn:
            message = f"A {type(self).__name__} has no attribute {name!r}."
            if hasattr(self._collected, name):
                message += f" Call collect() first, which gives a {self._collected.__name__}."
            raise AttributeError(message)

    def __repr__(self) -> str:
        outcomes = ", ".join(outcome.label for outcome in self._plan.outcomes)
        return f"<{type(self).__name__} of {outcomes}; collect() fits it>"


def _restore(kind: type[LazyResult[Any]], state: bytes) -> LazyResult[Any]:
    return kind(*pickle.loads(state))


def lazy_table(plan: Plan, run: Callable[[], pl.DataFrame], columns: schemas.Schema) -> pl.LazyFrame:
    """For a result that is itself one table."""
    return LazyResult(plan, run)._table(lambda table: table, columns)
