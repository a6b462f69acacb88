"""What must be known before the first pass: the levels of keys, and the origins of huge integers."""

from dataclasses import dataclass, field

import numpy as np
import polars as pl

from polars_fwl.design.keys import Coder, Dictionary, compacted
from polars_fwl.estimation.problem import Key
from polars_fwl.kernels.jit import Ints
from polars_fwl.runtime.blocks import ONE_LEVEL
from polars_fwl.spec.plan import Plan, Slots
from polars_fwl.spec.regressors import is_wide

ROWS_PER_LEVEL = 10  # Beside looking up this many rows, merging the levels that were found costs little.
MAX_PIECES = 1_000


@dataclass
class Survey:
    rows: int = 0  # Zero if no key needed them counted.
    origins: dict[str, int] = field(default_factory=dict)
    keys: dict[Slots, Key] = field(default_factory=dict)
    dictionaries: dict[Slots, Dictionary] = field(default_factory=dict)
    declared: set[str] = field(default_factory=set)  # Factors whose levels all get columns, seen or not.
    n_samples: int = 1  # Outcomes that are missing in different rows each have a fit of their own.
    most_lanes: int | None = None  # The threads that have room for sums of their own, if memory is short.

    @property
    def is_rough(self) -> bool:
        """Whether the keys lack dictionaries, as they may for one simple term."""
        return not self.dictionaries

    def add_key(self, slots: Slots, coder: Coder, group_slots: Slots) -> Ints:
        """Learn a key's levels from the coder's frame, and return the codes of its rows."""
        dictionary, codes = coder.codes(slots)
        self.add_levels(slots, dictionary, group_slots)
        return codes

    def add_levels(self, slots: Slots, dictionary: Dictionary, group_slots: Slots) -> None:
        in_groups = slots[: len(group_slots)] == group_slots and dictionary.levels.height
        self.dictionaries[slots] = dictionary
        groups = dictionary.runs(group_slots) if in_groups else ONE_LEVEL
        self.keys[slots] = Key(len(self.keys), max(dictionary.levels.height, 1), groups, slots)

    def keep_only(self, keys: list[Slots]) -> None:
        """Let go of the other keys, and of the frame that the levels came from."""
        self.keys = {slots: self.keys[slots] for slots in keys}
        self.dictionaries = {slots: Dictionary(compacted(self.dictionaries[slots].levels)) for slots in keys}


def origin_slots(plan: Plan) -> list[str]:
    """The columns that Float64 may not hold exactly. Without a constant, their origin matters and stays."""
    columns = [*(number.input for number in plan.numbers + plan.bases), *plan.outcomes]
    if not plan.intercept:
        plain = [number.input for number in plan.numbers if not (number.power or number.per)]
        fixed = {column.slot for column in plain + plan.outcomes}
        columns = [column for column in columns if column.slot not in fixed]
    return list({column.slot: None for column in columns if is_wide(column.dtype)})


class Distinct:
    """The distinct rows of some keys, gathered a batch at a time."""

    def __init__(self, keys: list[Slots]) -> None:
        self.rows = 0
        self.pieces: dict[Slots, list[pl.DataFrame]] = {slots: [] for slots in keys if slots}
        self._known: dict[Slots, Dictionary] = {}  # The first piece of each.
        self._rows_at_merge: dict[Slots, int] = {}

    def add(self, batch: pl.DataFrame) -> None:
        self.rows += batch.height
        for slots, pieces in self.pieces.items():
            rows = pl.DataFrame([batch.get_column(slot) for slot in slots])
            if pieces:  # Looking rows up is far quicker than finding the distinct ones.
                codes = self._known.setdefault(slots, Dictionary(pieces[0])).find(rows)
                if codes.min(initial=0) >= 0:
                    continue
                rows = rows[np.flatnonzero(codes < 0)]
            self._extend(slots, [compacted(rows.unique())])

    def merge(self, other: Distinct) -> None:
        self.rows += other.rows
        for slots, pieces in other.pieces.items():
            self._extend(slots, pieces)

    def _extend(self, slots: Slots, new: list[pl.DataFrame]) -> None:
        pieces = self.pieces[slots]
        pieces += new
        # Either wait keeps the total work linear.
        has_doubled = sum(piece.height for piece in pieces) > 2 * pieces[0].height
        is_cheap = self.rows - self._rows_at_merge.get(slots, 0) > ROWS_PER_LEVEL * pieces[0].height
        if len(pieces) > 1 and (has_doubled or is_cheap or len(pieces) > MAX_PIECES):
            pieces[:] = [pl.concat(pieces).unique().rechunk()]
            self._rows_at_merge[slots] = self.rows
            self._known.pop(slots, None)

    def frame(self, slots: Slots) -> pl.DataFrame:
        """The key's levels, some perhaps repeated."""
        self._known.pop(slots, None)
        return pl.concat(self.pieces.pop(slots), rechunk=True) if slots else pl.DataFrame()
