"""Project columns off any number of effects, trends and seasons at once.

Let D hold the dummies and slopes of the absorbed terms. By the Frisch-Waugh-Lovell theorem, regressing y
on [X, D] gives the coefficients and residuals of regressing My on MX, where M = I - D (D'WD)^+ D'W. So
each column v of y and X needs its least-squares fit on D, and D is never formed.

The words used throughout:

    group          rows that are fitted alone, as by `group_by=` or `.over`. All groups are solved at once
    term           an absorbed key with its slopes, if any: "firm", or a trend per firm
    level          one value of a term's key within one group. It has a constant, and the term's slopes
    plain effect   a term without slopes, so that its columns are dummies
    side           a right-hand side: what one column v gives the equations. They go `N_SIDES` at a time
    block          a connected set of coefficients; but a `Block` is some rows, as everywhere else

One term's columns are orthogonal across its levels, so its fit is a small regression in each level.
Several terms are fitted jointly. Read the modules in this order:

    absorption   the steps, from rows to a projection
    basis        a term's columns within a level
    term_sums    the one pass over the rows
    joint_fit    the block system, and how its solution becomes each term's coefficients
    schur        the system that is left once the largest term is eliminated, held as `cells`
    graph        its connected components, and the rank that they give
    conjugate_gradient, factorization, deflation
                 how that is solved
    projection   the result, which applies to any rows
    within       the cross-products of what it leaves, where they need no further pass

`singletons` prunes the rows beforehand. `effects`, `components` and `leverage` read a finished fit.
"""
