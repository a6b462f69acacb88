"""The numbers by which the wild bootstrap multiplies each cluster's residuals."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from polars_fwl.inference.covariance import WildDraws
from polars_fwl.kernels.jit import Floats

# Each has equally likely values, of mean 0 and variance 1. The second is from Webb (2023).
DISTRIBUTIONS = {
    "rademacher": np.array([-1.0, 1.0]),
    "webb": np.array([-(1.5**0.5), -1.0, -(0.5**0.5), 0.5**0.5, 1.0, 1.5**0.5]),
}
WEBB_UNDER = 12  # With fewer clusters, signs alone give too few distinct draws.


@dataclass(frozen=True)
class Multipliers:
    """The draws for some number of clusters. They depend on nothing else but the user's choices."""

    values: Floats
    n_clusters: int
    n_draws: int
    seed: int | None  # None if each distinct draw is made once.

    @classmethod
    def of(cls, choices: WildDraws, n_clusters: int) -> Multipliers:
        values = DISTRIBUTIONS[choices.distribution or ("webb" if n_clusters < WEBB_UNDER else "rademacher")]
        n_distinct = len(values) ** min(n_clusters, 64)
        if n_distinct <= choices.draws:
            return cls(values, n_clusters, n_distinct, None)
        return cls(values, n_clusters, choices.draws, choices.seed)

    def share(self, counts: np.ndarray) -> Floats:
        """The p-value, given how many draws are as extreme as the sample. It joins the random ones."""
        extra = 0 if self.seed is None else 1
        return np.asarray((counts + extra) / (self.n_draws + extra))

    def in_runs(self, length: int) -> Iterator[tuple[slice, Floats]]:
        """Some draws at a time, with their multipliers, (clusters, draws). `length` changes none of them."""
        n_values = len(self.values)
        # NumPy promises the same raw bits in every version, which it does not for its distributions.
        generator = np.random.PCG64(self.seed or 0)
        for start in range(0, self.n_draws, length):
            stop = min(start + length, self.n_draws)
            if self.seed is None:
                choices = np.arange(start, stop) // n_values ** np.arange(self.n_clusters)[:, None] % n_values
            else:
                words = generator.random_raw((stop - start, (self.n_clusters + 1) // 2))
                halves = words.astype("<u8", copy=False).view("<u4")[:, : self.n_clusters]
                choices = (halves.T.astype(np.int64, order="C") * n_values) >> 32
            yield slice(start, stop), self.values.take(choices)
