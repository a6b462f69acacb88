"""A model as the estimator sees it: counts, keys and conventions, with no names."""

from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from polars_fwl.kernels.jit import Floats, Ints

# A few roundings, as when a column is computed from others.
FLOAT64_NOISE = 4 * 2.0**-53
FLOAT32_NOISE = 2 * 2.0**-24
FLOAT16_NOISE = 2 * 2.0**-11


class Noise(NamedTuple):
    """The size of rounding errors in each of k columns."""

    relative: Floats  # (k,)
    floor: Floats  # (levels or 1, k)

    @classmethod
    def of(cls, relative: list[float], floor: list[float] | None = None) -> Noise:
        return cls(np.array(relative, np.float64), np.array([floor or [0.0] * len(relative)], np.float64))

    def with_targets(self, count: int) -> Noise:
        zeros = np.zeros((len(self.floor), count))
        return Noise(np.concatenate([self.relative, zeros[0]]), np.concatenate([self.floor, zeros], axis=1))


class Resolution(NamedTuple):
    """Where a column is read finely enough: near zero, or with a spread that is not tiny beside its size."""

    safe_distance: float
    safe_ratio: float


@dataclass(frozen=True)
class Key:
    """A division of the rows into levels. A level lies in one group."""

    position: int  # Among a block's codes.
    size: int
    groups: Ints  # The group of each level; empty if there is one group.
    columns: tuple[str, ...] = ()  # What it is made of.
    is_sorted: bool = False  # Whether the rows are known to come in the order of its codes.

    def refines(self, other: Key) -> bool:
        """Whether the columns alone show that each level lies within one level of the other key."""
        return set(other.columns) <= set(self.columns)

    def per_group(self, values: np.ndarray, n_groups: int) -> Floats:
        """Sum one number per level within groups."""
        if not len(self.groups):
            total = np.count_nonzero(values) if values.dtype == bool else values.sum()
            return np.array([total], np.float64)
        return np.bincount(self.groups, values, n_groups).astype(np.float64, copy=False)

    def groups_of(self, levels: Ints) -> Ints:
        """Empty if there is one group."""
        return self.groups[levels] if len(self.groups) else self.groups

    def spread(self, values: np.ndarray) -> np.ndarray:
        """Give each level its group's value."""
        return (
            values[self.groups]
            if len(self.groups)
            else np.broadcast_to(values, (self.size, *values.shape[1:]))
        )


@dataclass(frozen=True)
class AbsorbedTerm:
    """What is absorbed per level of one key: a constant, and polynomials in some of a block's bases."""

    key: Key
    degrees: dict[int, int]  # By position among the bases.
    noise: Noise  # Of each polynomial.
    is_effect: bool  # Whether a row that is alone in its level is a singleton.
    # For the bases that could be read more finely, by their position.
    resolutions: dict[int, Resolution] = field(default_factory=dict)

    @property
    def n_slopes(self) -> int:
        return sum(self.degrees.values())


# They also index two rows after those of the levels. NO_LEVEL is the code of a level that no row has.
ANY_LEVEL, NO_LEVEL = -2, -1


@dataclass(frozen=True)
class Dummies:
    """The regressors in terms of fewer columns, given that many are zero outside one level of a key."""

    key: Key
    levels: list[int]  # Where each regressor is not zero.
    places: list[int]  # What each is there: a position in `[1, *sources]`.
    sources: list[int]  # A regressor to read each of the fewer columns from.
    bases: list[int]  # The sources that are read without their dummy.


class Uncounted(NamedTuple):
    """What to add to each group's totals, where rows only stand for the observations."""

    n_obs: Floats
    n_missing: Floats
    log_weights: Floats


@dataclass(frozen=True)
class Problem:
    """Regress each target on the regressors and the absorbed terms, in each group.

    A block's values hold the regressors and then the targets. A *target* is an outcome, or any other
    column that is to be explained.
    """

    n_regressors: int
    n_targets: int
    noise: Noise  # Of the regressors.
    groups: Key
    terms: tuple[AbsorbedTerm, ...] = ()
    intercept: bool = True
    weighted: bool = False
    frequency: bool = False
    drop_singletons: bool = False
    rows: int = 0  # Roughly how many; it only sizes buffers.
    dummies: Dummies | None = None  # Absorbing would fill in their zeros, so only without terms.
    forecasts: bool = False  # Whether the fit will be applied to rows that lack their target or weight.
    has_robust_errors: bool = False
    resolutions: tuple[Resolution | None, ...] = ()  # For each column that could be read more finely.
    narrow: tuple[int, ...] = ()  # The regressors whose noise is that of a narrow float, but may be less.
    uncounted: Uncounted | None = None

    @property
    def width(self) -> int:
        return self.n_regressors + self.n_targets
