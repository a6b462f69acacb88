"""Robust covariances, as bread, meat and bread.

A row's score is its weighted residual times its regressors. The meat sums outer products of
scores: row by row, by cluster, or across nearby periods. It is kept for orthonormal regressors,
where it has no units and the bread is the identity.
"""
