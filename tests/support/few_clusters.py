"""CR2, CR3 and the wild bootstrap as they are defined: with matrices of rows, and with refits."""

import itertools
from functools import cached_property

import numpy as np
from scipy import stats

from tests.support import truth

RADEMACHER = [-1.0, 1.0]
WEBB = [sign * size**0.5 for sign in (-1, 1) for size in (0.5, 1.0, 1.5)]


def every_draw(values, n_clusters):
    return np.array(list(itertools.product(values, repeat=n_clusters)))


class ClusteredRegression:
    """Of `y` on `x` and all the dummies, with the rows times the roots of their weights."""

    def __init__(self, y, x, clusters, *absorbed, weights=None):
        root = np.ones(len(y)) if weights is None else np.sqrt(np.asarray(weights, float))
        self.y = np.asarray(y, float) * root
        self.design = (np.hstack([x, truth.span(*absorbed)]) if absorbed else x) * root[:, None]
        self.p = x.shape[1]
        self.codes = np.unique(np.asarray(clusters), return_inverse=True)[1]
        self.members = [self.codes == code for code in range(self.codes.max() + 1)]
        self.solver = np.linalg.pinv(self.design)
        basis = np.linalg.qr(self.design)[0]
        self.annihilator = np.eye(len(y)) - basis @ basis.T
        self.estimates = self.solver[: self.p] @ self.y

    def cr3(self):
        """NaN for a term that some cluster alone identifies."""
        changes = []
        for rows in self.members:
            inverse = np.linalg.pinv(self.design[~rows], rcond=1e-9)
            is_identified = abs(np.diag(inverse @ self.design[~rows]) - 1) < 1e-9
            changes.append(
                np.where(is_identified, inverse @ self.y[~rows], np.nan)[: self.p] - self.estimates
            )
        changes = np.array(changes)
        return (len(changes) - 1) / len(changes) * changes.T @ changes

    @cached_property
    def _adjusted_influences(self):
        """For each cluster, the matrix that turns `y` into its adjusted scores: (clusters, p, rows)."""
        influences = []
        for rows in self.members:
            values, vectors = np.linalg.eigh(self.annihilator[np.ix_(rows, rows)])
            adjustment = vectors / np.sqrt(np.where(values > 1e-12, values, np.inf)) @ vectors.T
            influences.append(self.solver[: self.p, rows] @ adjustment @ self.annihilator[rows])
        return np.array(influences)

    def cr2(self):
        scores = self._adjusted_influences @ self.y
        return scores.T @ scores

    def satterthwaite(self, contrast):
        influences = np.asarray(contrast, float) @ self._adjusted_influences
        eigenvalues = np.linalg.eigvalsh(influences @ influences.T)
        return eigenvalues.sum() ** 2 / (eigenvalues**2).sum()

    def hotelling(self, restrictions, values=0.0):
        """The statistic, denominator degrees of freedom and p-value, from quadratic forms in `y`."""
        q = len(restrictions)
        influences = np.asarray(restrictions, float) @ self._adjusted_influences
        mean = np.einsum("gsn,gtn->st", influences, influences)
        influences = np.linalg.inv(np.linalg.cholesky(mean)) @ influences
        total = 0.0
        for s, t in itertools.product(range(q), repeat=2):
            form = influences[:, s].T @ influences[:, t]
            total += 2 * (((form + form.T) / 2) ** 2).sum()
        df = q * (q + 1) / total
        statistic = truth.f_statistic(self.estimates, self.cr2(), restrictions, values) * (df - q + 1) / df
        return statistic, df - q + 1, stats.f.sf(statistic, q, df - q + 1)

    def bootstrap(self, restrictions, values, draws):
        """The share of the draws, (draws, clusters), whose Wald statistic is at least the sample's."""
        restrictions = np.atleast_2d(np.asarray(restrictions, float))
        influence = restrictions @ self.solver[: self.p]
        gaps = influence @ self.y - values
        residuals = self.annihilator @ self.y + influence.T @ np.linalg.solve(influence @ influence.T, gaps)
        errors = np.vstack([np.ones(len(self.members)), draws])[:, self.codes] * residuals
        moves, new_residuals = errors @ influence.T, errors @ self.annihilator
        scores = np.stack([new_residuals[:, rows] @ influence[:, rows].T for rows in self.members], axis=2)
        wald = (np.linalg.solve(scores @ scores.swapaxes(1, 2), moves[:, :, None])[:, :, 0] * moves).sum(
            axis=1
        )
        return np.mean(wald[1:] >= wald[0] * (1 - 1e-8))
