"""Estimates, their errors and their statuses, with no further look at the rows. NaN means not estimable.

LDL' gives X'WX = L D L'. The columns of X R, with R = L'^-1 D^-1/2, are orthonormal, and R R' is the bread.
The coefficients on those columns are the *loadings* c. A `Covariance` holds the covariance M of the
loadings, so the estimates are b = R c and their covariance is R M R'.
"""

from dataclasses import replace
from functools import cached_property

import numpy as np

from polars_fwl.estimation.fitted import FittedModel
from polars_fwl.estimation.moments import Moments
from polars_fwl.inference.covariance import Covariance, sandwich
from polars_fwl.inference.reported import Restatement, product, restatement
from polars_fwl.kernels.jit import Flags, Floats, Ints
from polars_fwl.runtime.threads import serial_blas

FIT_STATUSES = [
    "ok",
    "rank_deficient",
    "too_few_clusters",
    "no_residual_df",
    "not_converged",
    "under_identified",
    "no_data",
]
TERM_STATUSES = ["ok", "collinear", "absorbed", "not_estimated"]
OK, COLLINEAR, ABSORBED, NOT_ESTIMATED = range(4)

# Scores can cancel exactly, as in a dummy for one cluster. This share of the iid variance is zero.
VARIANCE_NOISE = 1e-14
ABSORBED_MARGIN = 2  # A dropped column is absorbed if at most this many times its noise is left of it.


class Statistics:
    """Arrays are (groups, outcomes, p) or a part of that. Of the p columns, the constant is first.

    Args:
        origins: What was subtracted from each column when it was read, (groups or 1, columns).
        is_dummy: Which of the p columns are dummies; one that no row has is not estimated.
        rebased: Coefficients to withhold, (groups, p).
        shifts: If trends were shifted, the matrices that undo it, (groups, p, p).
    """

    @np.errstate(all="ignore")
    def __init__(
        self,
        model: FittedModel,
        covariance: Covariance,
        origins: Floats,
        is_dummy: Flags,
        rebased: Flags | None,
        shifts: Floats | None = None,
    ) -> None:
        self.model = model
        self.covariance = covariance
        self.origins = origins
        self.shifts = shifts
        if covariance.unsupported is not None and self.restatement:
            # A reported coefficient has an error only if all the fitted ones that it is made of do.
            needs = (self.restatement.reported != 0) & covariance.unsupported[:, None]
            self.covariance = replace(covariance, unsupported=needs.any(axis=2))
        # The first column that is reported. Absorbed terms hold the constant.
        self.first = 0 if model.has_intercept and not model.projection else 1
        self.has_fit: Flags = (model.n_obs > 0) & ~model.failed
        self.has_errors: Flags = self.has_fit & (model.df_resid > 0) & (covariance.df > 0)
        self.variance: Floats = (
            model.solution.rss / np.where(self.has_errors, model.df_resid, np.nan)[:, None]
        )
        self.column_status = self._column_statuses(is_dummy)
        self.term_status: Ints = (
            self.column_status if rebased is None else np.where(rebased, NOT_ESTIMATED, self.column_status)
        )
        self.status = self._fit_statuses()

    def _column_statuses(self, is_dummy: Flags) -> Ints:
        """Why each column was dropped, (groups, p)."""
        model, totals, regressors = self.model, self.model.totals, self.model.regressors
        statuses = np.where(model.solution.kept, OK, COLLINEAR)
        of_regressors = statuses[:, 1:]
        if of_regressors.any():
            if model.projection:
                noise = (ABSORBED_MARGIN * model.noise_floor[:, regressors]) ** 2 * totals.weight[:, None]
                is_gone = model.within_moments.centred_squares()[:, regressors] <= noise
                of_regressors[is_gone & (of_regressors == COLLINEAR)] = ABSORBED
            is_zero = ((totals.centred_squares() == 0) & (totals.means() == 0))[:, regressors]
            if self.shifts is not None:  # A shift also makes zeros of a cell that has a single time.
                is_zero &= np.count_nonzero(self.shifts[:, :, 1:], axis=1) == 1
            of_regressors[is_dummy[1:] & is_zero] = NOT_ESTIMATED
        statuses[~self.has_fit] = NOT_ESTIMATED
        return statuses

    def _fit_statuses(self) -> Ints:
        lacks_terms = self.term_status[:, self.first :].any(axis=1)
        statuses = np.where(lacks_terms, FIT_STATUSES.index("rank_deficient"), FIT_STATUSES.index("ok"))
        if not self.has_errors.all():
            under_identified = self.model.under_identified
            faults = {
                "too_few_clusters": self.covariance.df <= 0,
                "no_residual_df": self.model.df_resid <= 0,
                "not_converged": self.model.failed,
                "under_identified": False if under_identified is None else under_identified,
                "no_data": self.model.n_obs == 0,
            }
            for fault, applies in faults.items():  # The most serious comes last, and wins.
                statuses[applies] = FIT_STATUSES.index(fault)
        return statuses

    @cached_property
    def restatement(self) -> Restatement | None:
        return restatement(self.model, self.origins[:, self.model.regressors], self.shifts)

    @cached_property
    def root(self) -> Floats:
        """R, (groups, p, p), for the columns as the user gave them."""
        root = self.model.solution.root()
        return product(self.restatement.reported, root) if self.restatement else root

    @cached_property
    def bread_diagonal(self) -> Floats:
        return np.asarray(np.einsum("gab,gab->ga", self.root, self.root))

    def raw_coefficients(self) -> Floats:
        """With zero for dropped columns."""
        coefficients = self.model.solution.coefficients()
        if self.restatement:
            coefficients = np.einsum("gab,gtb->gta", self.restatement.reported, coefficients)
        coefficients[:, :, 0] += self.origins[:, self.model.outcomes]
        return coefficients

    def fitted_coefficients(self) -> Floats:
        """Those of the columns as they were fitted that give the same function as the `raw_coefficients`."""
        coefficients = self.model.solution.coefficients()
        if self.restatement and self.restatement.equivalent is not None:
            return np.asarray(np.einsum("gab,gtb->gta", self.restatement.equivalent, coefficients))
        return coefficients

    def centred_products(self, moments: Moments) -> Floats:
        """Of the regressors as the user gave them, (groups, p - 1, p - 1)."""
        products = moments.centred_products()
        if self.shifts is None:
            return products
        with serial_blas():
            to_given = np.linalg.inv(np.nan_to_num(self.shifts[:, 1:, 1:]))
        return sandwich(to_given.swapaxes(1, 2), products)

    def coefficients(self) -> Floats:
        return np.where((self.term_status == OK)[:, None], self.raw_coefficients(), np.nan)

    def has_error(self) -> Flags:
        """(groups, p)"""
        known: Flags = (self.term_status == OK) & self.has_errors[:, None]
        unsupported = self.covariance.unsupported
        return known if unsupported is None else known & ~unsupported

    def meat(self) -> Floats:
        """M, (groups, outcomes, p, p)."""
        if self.covariance.meat is None:
            return self.variance[:, :, None, None] * np.eye(self.model.solution.p)
        return self.covariance.meat.swapaxes(0, 1)

    def covariance_matrices(self) -> Floats:
        """Of the estimates, (groups, outcomes, p, p)."""
        known = self.has_error()
        both_known = known[:, None, :, None] & known[:, None, None, :]
        return np.where(both_known, sandwich(self.root[:, None], self.meat()), np.nan)

    def std_errors(self) -> Floats:
        variances = iid_variances = self.variance[:, :, None] * self.bread_diagonal[:, None]
        if self.covariance.meat is not None:
            variances = np.einsum("gtaa->gta", sandwich(self.root[:, None], self.meat()))
            variances = np.where(variances < VARIANCE_NOISE * iid_variances, np.nan, variances)
        return np.where(self.has_error()[:, None], np.sqrt(np.maximum(variances, 0.0)), np.nan)

    def vif(self) -> Floats:
        """Each column's squares about its mean, times its diagonal entry of the bread; (groups, p)."""
        spread = self.model.totals.centred_squares()[:, self.model.regressors]
        if self.shifts is not None:
            spread = np.einsum("gaa->ga", self.centred_products(self.model.totals))
        is_defined = (self.term_status[:, 1:] == OK) & (spread > 0)
        vif = np.full(self.term_status.shape, np.nan)
        vif[:, 1:] = np.where(is_defined, spread * self.bread_diagonal[:, 1:], np.nan)
        return vif
