"""The covariances of the estimates, one to a module.

With B = (X'WX)^-1 the *bread*, each is a sandwich B M B. A row's *score* is u = w e x: its weight, times
its residual, times its regressors. The *meat* M sums outer products of scores: row by row, by cluster, or
across nearby periods.

The meat is kept for regressors that were made orthonormal, where it has no units and the bread is the
identity. `ScoreBasis` makes that change, and `Statistics` undoes it.

A module has one entry point, which a `CovariancePlan` finds by the module's name:

    def covariance(model: FittedModel, sample: Sample, keys: list[Key], **options) -> Covariance
"""
