"""Everything that follows from an estimate without another look at the rows. NaN means not estimable."""

from functools import cached_property

import numpy as np

from polars_fwl.inference.scores import congruence
from polars_fwl.kernels.jit import Flags, Floats, Ints
from polars_fwl.pipeline.stages import Estimate
from polars_fwl.runtime.threads import serial_blas

FIT_STATUSES = ["ok", "rank_deficient", "too_few_clusters", "no_residual_df", "not_converged", "no_data"]
TERM_STATUSES = ["ok", "collinear", "absorbed", "not_estimated"]
OK, COLLINEAR, ABSORBED, NOT_ESTIMATED = range(4)

# Scores can cancel exactly, as in a dummy for one cluster. This share of the iid variance is zero.
VARIANCE_NOISE = 1e-14


class Statistics:
    """Arrays are (groups, targets, p) or a part of that. Of the p columns, the constant is first.

    Args:
        origins: What was subtracted from each column when it was read.
        is_dummy: Which of the p columns are dummies; one that no row has is not estimated.
        rebased: Coefficients to withhold, (groups, p).
    """

    @np.errstate(all="ignore")
    def __init__(self, estimate: Estimate, origins: Floats, is_dummy: Flags, rebased: Flags | None) -> None:
        self.estimate, self.origins = estimate, origins
        problem, solution, meat = estimate.regression.problem, estimate.solution, estimate.meat
        self.q = q = problem.n_regressors
        self.first = int(not problem.intercept or bool(problem.terms))  # The first column that is reported.
        self.n, self.df_resid = estimate.totals.count, estimate.totals.count - estimate.rank
        self.df_test = meat.df if meat else self.df_resid
        self.has_fit: Flags = (self.n > 0) & ~estimate.failed
        self.has_errors: Flags = self.has_fit & (self.df_resid > 0) & (self.df_test > 0)

        self.term_status: Ints = 1 - solution.kept.astype(np.int64)
        if not solution.kept[:, 1:].all():
            totals, status = estimate.totals, self.term_status[:, 1:]
            if problem.terms:
                noise = 4 * estimate.noise.floor[:, :q] ** 2 * totals.weight[:, None]
                status[(status > 0) & (estimate.within.centred_squares()[:, :q] <= noise)] = ABSORBED
            status[is_dummy[1:] & (totals.squares()[:, :q] == 0) & (totals.anchors[:, :q] == 0)] = (
                NOT_ESTIMATED
            )
        self.term_status[~self.has_fit] = NOT_ESTIMATED
        self.column_status = self.term_status if rebased is None else self.term_status.copy()
        if rebased is not None:
            self.term_status[rebased] = NOT_ESTIMATED

        self.status: Ints = np.asarray(self.term_status[:, self.first :].any(axis=1), np.int64)
        if not self.has_errors.all():
            faults = {
                "too_few_clusters": self.df_test <= 0,
                "no_residual_df": self.df_resid <= 0,
                "not_converged": estimate.failed,
                "no_data": self.n == 0,
            }
            for fault, applies in faults.items():  # The most serious comes last, and wins.
                self.status[applies] = FIT_STATUSES.index(fault)
        self.variance: Floats = solution.rss / np.where(self.has_errors, self.df_resid, np.nan)[:, None]

    @cached_property
    def root(self) -> Floats:
        """(groups, p, p); times its transpose, it is the bread."""
        root = self.estimate.solution.root()
        if self.origins.any():
            root[:, 0] -= np.einsum("j,gjp->gp", self.origins[: self.q], root[:, 1:])
        return root

    @cached_property
    def bread_diagonal(self) -> Floats:
        return np.asarray(np.einsum("gab,gab->ga", self.root, self.root))

    def raw_coefficients(self) -> Floats:
        """With zero for dropped columns."""
        coefficients = self.estimate.solution.coefficients()
        if self.origins.any():
            coefficients[:, :, 0] += self.origins[self.q :] - (
                coefficients[:, :, 1:] * self.origins[: self.q]
            ).sum(axis=2)
        return coefficients

    def coefficients(self) -> Floats:
        return np.where((self.term_status == OK)[:, None], self.raw_coefficients(), np.nan)

    def has_error(self) -> Flags:
        """(groups, p)"""
        known: Flags = (self.term_status == OK) & self.has_errors[:, None]
        meat = self.estimate.meat
        return known if meat is None or meat.unsupported is None else known & ~meat.unsupported

    def meat(self) -> Floats:
        """The covariance of the loadings, (groups, targets, p, p)."""
        if self.estimate.meat:
            return self.estimate.meat.matrices.swapaxes(0, 1)
        return self.variance[:, :, None, None] * np.eye(self.q + 1)

    def covariance(self) -> Floats:
        """(groups, targets, p, p)"""
        matrices = np.stack([congruence(self.root, own) for own in self.meat().swapaxes(0, 1)], axis=1)
        known = self.has_error()
        return np.where((known[:, :, None] & known[:, None, :])[:, None], matrices, np.nan)

    def std_errors(self) -> Floats:
        variances = self.variance[:, :, None] * self.bread_diagonal[:, None]
        if self.estimate.meat:
            matrices, noise = self.estimate.meat.matrices, VARIANCE_NOISE * variances
            variances = np.stack(
                [np.einsum("gaa->ga", congruence(self.root, own)) for own in matrices], axis=1
            )
            variances[variances < noise] = np.nan
        return np.where(self.has_error()[:, None], np.sqrt(np.maximum(variances, 0.0)), np.nan)

    def vif(self) -> Floats:
        """(groups, p)"""
        spread = self.estimate.totals.centred_squares()[:, : self.q]
        vif = np.full(self.term_status.shape, np.nan)
        vif[:, 1:] = np.where(
            (self.term_status[:, 1:] == OK) & (spread > 0), spread * self.bread_diagonal[:, 1:], np.nan
        )
        return vif

    def goodness(self) -> dict[str, Floats]:
        """(groups, targets) for each measure of fit."""
        estimate, q = self.estimate, self.q
        n, k, df = (
            self.n[:, None],
            estimate.rank[:, None],
            np.where(self.df_resid > 0, self.df_resid, np.nan)[:, None],
        )
        rss, centred = estimate.solution.rss, estimate.totals.centred_squares()[:, q:]
        uncentred = (
            centred + estimate.totals.weight[:, None] * (estimate.totals.means() + self.origins)[:, q:] ** 2
        )
        constant = estimate.spans_constant[:, None]

        def unexplained(total: Floats) -> Floats:
            return np.minimum(rss / np.where(total > 0, total, np.nan), 1.0)

        overall, within = unexplained(np.where(constant, centred, uncentred)), np.full(rss.shape, np.nan)
        if estimate.regression.projection:
            left = estimate.within.centred_squares()[:, q:]
            within = unexplained(
                np.where(left > estimate.noise.floor[:, q:] ** 2 * estimate.totals.weight[:, None], left, 0.0)
            )
        log_likelihood = (
            np.reshape(estimate.log_weights, (-1, 1)) - n * (np.log(2 * np.pi * rss / n) + 1)
        ) / 2
        return {
            "r_squared": 1 - overall,
            "r_squared_adj": 1 - overall * (n - constant) / df,
            "r_squared_uncentered": 1 - unexplained(uncentred),
            "r_squared_within": 1 - within,
            "r_squared_within_adj": 1 - within * (n - estimate.df_absorbed[:, None]) / df,
            "sigma": np.sqrt(rss / df),
            "rss": rss,
            "log_likelihood": log_likelihood,
            "aic": 2 * k - 2 * log_likelihood,
            "bic": np.log(n) * k - 2 * log_likelihood,
        }

    @property
    def df_model(self) -> Floats:
        return np.asarray(self.estimate.solution.kept.sum(axis=1) - self.estimate.spans_constant, np.float64)

    def model_test(self) -> Floats:
        """The F statistic of every fitted direction but the constant, (groups, targets)."""
        estimate, solution = self.estimate, self.estimate.solution
        constant = np.zeros(solution.kept.shape)
        if estimate.regression.problem.intercept:
            constant[:, 0] = 1.0
        else:
            sums = np.column_stack([np.ones(len(self.n)), estimate.totals.means()[:, : self.q]])
            scale = np.sqrt(estimate.totals.weight) * estimate.spans_constant
            constant = np.einsum("gab,gb->ga", solution.whitener(), sums) * scale[:, None]
        loadings = solution.loadings()
        loadings -= np.einsum("gtp,gp->gt", loadings, constant)[:, :, None] * constant[:, None]
        if not estimate.meat:
            return np.asarray((loadings**2).sum(axis=2) / (self.df_model[:, None] * self.variance))
        others = solution.kept[:, :, None] * np.eye(self.q + 1) - constant[:, :, None] * constant[:, None, :]
        unsupported = estimate.meat.unsupported
        testable = True if unsupported is None else ~unsupported[:, 1:].any(axis=1)
        return self._f_statistic(loadings, others, self.df_model * testable)

    def wald(self, restrictions: Floats, values: Floats) -> Floats:
        """The F statistic of `restrictions @ coefficients = values`, (groups, targets)."""
        testable = np.asarray(self.has_error()[:, restrictions.any(axis=0)].all(axis=1))
        restrictions, values = _echelon(restrictions, values, self.bread_diagonal[testable].sum(axis=0))
        gaps = np.einsum("rp,gtp->gtr", restrictions, self.raw_coefficients()) - values
        directions = np.where(testable[:, None, None], np.einsum("rp,gpa->gra", restrictions, self.root), 1.0)
        norms = np.sqrt((directions**2).sum(axis=2))
        with serial_blas():
            # Orthonormal restrictions test the same thing, and their covariance is well conditioned.
            mixing, sizes, directions = np.linalg.svd(directions / norms[:, :, None], full_matrices=False)
        gaps = np.einsum("gra,gtr->gta", mixing, gaps / norms[:, None]) / sizes[:, None]
        return self._f_statistic(gaps, directions, np.where(testable, len(values), 0.0))

    def _f_statistic(self, gaps: Floats, directions: Floats, df: Floats) -> Floats:
        """Null where the covariance has lower rank than the hypothesis, as with few clusters."""
        meat = np.nan_to_num(self.meat(), posinf=0.0, neginf=0.0)
        with serial_blas():
            sizes, vectors = np.linalg.eigh(
                np.stack([congruence(np.nan_to_num(directions), m) for m in meat.swapaxes(0, 1)], 1)
            )
        tested = np.arange(sizes.shape[2], 0, -1) <= df[:, None, None]
        floor = (1e-11 * np.einsum("gtaa->gt", meat) + VARIANCE_NOISE * self.variance)[:, :, None]
        parts = np.einsum("gta,gtab->gtb", gaps, vectors) ** 2 / np.where(sizes > floor, sizes, np.nan)
        return np.asarray(
            np.where(tested, parts, 0.0).sum(axis=2) / np.where(self.has_errors, df, np.nan)[:, None]
        )


def _echelon(restrictions: Floats, values: Floats, variances: Floats) -> tuple[Floats, Floats]:
    """The same hypothesis, with each imprecise term in few equations, where it cannot drown the others."""
    rows = np.column_stack([restrictions, values])
    for done in range(len(rows) - 1):
        sizes = abs(rows[done:, :-1]) * np.sqrt(np.where(variances > 0, variances, 1.0))
        row, column = divmod(int(sizes.argmax()), sizes.shape[1])
        rows[[done, done + row]] = rows[[done + row, done]]
        rows[done + 1 :] -= np.outer(rows[done + 1 :, column] / rows[done, column], rows[done])
        rows[done + 1 :, column] = 0.0
    return rows[:, :-1], rows[:, -1]
