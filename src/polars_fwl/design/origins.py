"""Where columns are measured from, so that Float64 keeps the digits that matter.

A column of huge integers or of ticks is read less one of its values, the survey's *origin*. That is enough
unless groups lie far apart, or a trend takes powers far from zero. Then each level of a key also gets an
*offset*, and a row is read as `value - origin - offset`, in exact arithmetic. Every fit has constants that
make up for both, so they change only the coefficients that are reported, which `design.powers` restores.
"""

from dataclasses import dataclass
from typing import Literal, NamedTuple

import numpy as np

from polars_fwl.estimation.problem import Key
from polars_fwl.kernels.jit import Floats, Ints
from polars_fwl.spec.plan import Slots
from polars_fwl.spec.regressors import Number


class Reading(NamedTuple):
    """The columns that share offsets. One input can serve in several roles, which allow different ones."""

    slot: str
    role: Literal["column", "trend", "absorbed"]
    per: Slots  # The keys, beside the groups, whose levels each have a slope.

    @classmethod
    def of_value(cls, number: Number) -> Reading:
        role: Literal["column", "trend"] = "trend" if number.power or number.per else "column"
        return cls(number.input.slot, role, number.per)

    @classmethod
    def of_base(cls, number: Number) -> Reading:
        return cls(number.input.slot, "absorbed", number.per)


@dataclass(frozen=True)
class Offsets:
    """For each level of a key, in the column's physical units."""

    key: Key
    values: Floats
    widths: Floats  # The largest value in the level's sample, less the smallest.

    def of_rows(self, codes: list[Ints]) -> Floats:
        levels = codes[self.key.position]
        return self.values[levels] if len(levels) else self.values[:1]

    def groups(self) -> Ints:
        """The group of each level."""
        return self.key.groups if len(self.key.groups) else np.zeros(self.key.size, np.int64)
