"""Two-stage least squares and its tests from their definitions, with every dummy written out."""

import numpy as np

from tests.support.truth import Regression, f_statistic, make_panel


def make_instrumented(seed=0, rows=300):
    """A panel in which `e1` and `e2` share an error with `y`, and `z1` to `z3` do not."""
    frame = make_panel(seed, rows)
    rng = np.random.default_rng(seed + 100)
    z1, z2, z3, shared, noise1, noise2 = rng.normal(size=(6, rows))
    e1 = z1 + z2 / 2 + frame["x1"] / 2 + shared + noise1 + frame["firm"] / 5
    e2 = z3 - z1 / 2 + shared / 2 + noise2 * (1 + abs(z3)) + 3
    return frame.with_columns(z1=z1, z2=z2, z3=z3, e1=e1, e2=e2, y=frame["y"] + e1 - e2 / 2 + 2 * shared)


class TwoStages:
    """`covariance` takes a `Regression`. The estimates are those of `x`, and then of `endogenous`."""

    def __init__(self, y, x, endogenous, instruments, absorbed, weights, covariance):
        self.y, self.x, self.endogenous, self.instruments = np.asarray(y, float), x, endogenous, instruments
        self.absorbed, self.weights, self.covariance_of = absorbed, weights, covariance
        self.first = [self.regress(column, instruments) for column in endogenous.T]
        self.first_residuals = np.column_stack([stage.residuals for stage in self.first])
        self.second = self.regress(y, endogenous - self.first_residuals)
        self.estimates = self.second.estimates
        self.second.residuals = self.second.residuals - self.first_residuals @ self.estimates[x.shape[1] :]
        self.second.rss = self.second.weights @ self.second.residuals**2
        self.covariance = covariance(self.second)

    def regress(self, y, *columns):
        return Regression(y, np.hstack([self.x, *columns]), *self.absorbed, weights=self.weights)

    def f_of_last(self, regression, count):
        restrictions = np.eye(len(regression.estimates))[-count:]
        return f_statistic(regression.estimates, self.covariance_of(regression), restrictions)

    def first_stage(self):
        return [self.f_of_last(stage, self.instruments.shape[1]) for stage in self.first]

    def conditional_first_stage(self):
        n_instruments, n_endogenous = self.instruments.shape[1], self.endogenous.shape[1]
        statistics = []
        for j, column in enumerate(self.endogenous.T):
            others = np.delete(self.endogenous, j, axis=1)
            on_others = TwoStages(
                column, self.x, others, self.instruments, self.absorbed, self.weights, self.covariance_of
            )
            f = self.f_of_last(self.regress(on_others.second.residuals, self.instruments), n_instruments)
            statistics.append(f * n_instruments / (n_instruments - n_endogenous + 1))
        return statistics

    def anderson_rubin(self):
        return self.f_of_last(self.regress(self.y, self.instruments), self.instruments.shape[1])

    def wu_hausman(self):
        return self.f_of_last(self.regress(self.y, self.endogenous, self.first_residuals), len(self.first))

    def sargan(self):
        unexplained = self.regress(self.second.residuals, self.instruments).rss
        return self.second.n * (1 - unexplained / self.second.rss)
