"""The fits of several samples, sharing each run of a query."""

from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass
from functools import partial
from typing import Any

from polars_fwl.design.encoder import Encoder
from polars_fwl.runtime.lockstep import Ask, in_lockstep
from polars_fwl.runtime.scratch import Scratch
from polars_fwl.sources.batched import BatchReader, EncodedSource, Fold
from polars_fwl.sources.reader import Passes


def share_passes[Result](reader: Passes, fits: Sequence[Callable[[Passes], Result]]) -> list[Result]:
    """Call each fit with the rows. Where passes are cheap, they go one after another, in less memory."""
    if len(fits) < 2 or not (isinstance(reader, BatchReader) and reader.runs_query_for_each_pass):
        return [fit(reader) for fit in fits]
    with reader.scratch() as scratch:

        def run(fit: Callable[[Passes], Result], ask: Ask[Fold[Any]]) -> Result:
            return fit(_SharedPasses(ask, scratch))

        return in_lockstep([partial(run, fit) for fit in fits], reader.fold_all)


@dataclass(frozen=True)
class _SharedPasses:
    """Stands in for a fit's reader."""

    ask: Ask[Fold[Any]]
    shared_scratch: Scratch
    spills = True
    is_shared = True

    def source(self, encoder: Encoder) -> EncodedSource:
        return EncodedSource(encoder, self.ask)

    def scratch(self) -> AbstractContextManager[Scratch]:
        """All the fits share one, and so one budget."""
        return nullcontext(self.shared_scratch)
