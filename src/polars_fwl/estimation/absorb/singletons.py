"""Rows that are alone in a level of an effect, and rows that are alone once those are gone."""

from dataclasses import dataclass

import numpy as np

from polars_fwl.estimation.problem import Key, Problem
from polars_fwl.kernels import singletons as kernels
from polars_fwl.kernels.jit import Flags, Floats
from polars_fwl.runtime.blocks import Block
from polars_fwl.runtime.fold import Mapped, Source, Summaries, Totals
from polars_fwl.runtime.threads import in_slices


@dataclass(frozen=True)
class Singletons:
    """A row is a singleton if any of its levels is emptied."""

    emptied: dict[int, Flags]  # By key position.
    count: Floats  # Per group.

    def leave_out(self, source: Source) -> Source:
        return Mapped(source, self._without) if self.emptied else source

    def _without(self, block: Block) -> Block:
        alone = np.logical_or.reduce([emptied[block.codes[key]] for key, emptied in self.emptied.items()])
        if not alone.any():
            return block
        weights = block.given_weights()
        if weights is None:
            return block.reweighted(1.0 - alone)
        # A missing row keeps its weight, by which it is counted.
        weights[alone & (block.usable_weights() > 0)] = 0.0
        return block.reweighted(weights)


def find_singletons(source: Source, problem: Problem, counts: list[Floats] | None = None) -> Singletons:
    """`counts`, the observations per level of each term, can save the pass."""
    n_groups = problem.groups.size
    effects = [i for i, term in enumerate(problem.terms) if term.is_effect and problem.drop_singletons]
    keys = [problem.terms[i].key for i in effects]
    if not keys or (counts and not any(_has_ones(counts[i]) for i in effects)):
        return Singletons({}, np.zeros(n_groups))
    if counts and len(keys) == 1:
        before = [counts[effects[0]]]
        after = [np.where(before[0] == 1, 0.0, before[0])]
    else:
        before, after = _peel(source, keys, problem.frequency)
    emptied = {
        key.position: (old > 0) & (new == 0) for key, old, new in zip(keys, before, after, strict=True)
    }
    emptied = {position: levels for position, levels in emptied.items() if levels.any()}
    return Singletons(emptied, keys[0].per_group(before[0] - after[0], n_groups))


def _has_ones(counts: Floats) -> bool:
    return any(in_slices(lambda levels: bool((counts[levels] == 1).any()), len(counts)))


@dataclass
class _LevelCounts(Summaries):
    """Over the levels of all effects, numbered one effect after another."""

    rows: Totals
    partners: Totals  # (levels, effects): the sum, over a level's rows, of their level in each effect.


def _peel(source: Source, keys: list[Key], frequency: bool) -> tuple[list[Floats], list[Floats]]:
    """Each level's count before and after."""
    offsets = np.cumsum([0, *(key.size for key in keys)])

    def start() -> _LevelCounts:
        return _LevelCounts(
            Totals(np.zeros(offsets[-1])), Totals(np.zeros((offsets[-1], len(keys)), np.int64))
        )

    def add(counts: _LevelCounts, block: Block) -> None:
        levels = np.stack([block.codes[key.position] + offsets[i] for i, key in enumerate(keys)])
        weights = block.usable_weights()
        copies = weights if frequency else np.sign(weights)
        kernels.add_partners(levels, copies, counts.rows.array, counts.partners.array)

    counts = source.fold(start, add)
    before = counts.rows.array
    after = before.copy()
    kernels.peel(after, counts.partners.array)
    return np.split(before, offsets[1:-1]), np.split(after, offsets[1:-1])
