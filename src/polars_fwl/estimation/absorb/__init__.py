"""Project columns off any number of effects, trends and seasons at once.

Let D hold the dummies and slopes of the absorbed terms. By the Frisch-Waugh-Lovell theorem, regressing y
on [X, D] gives the coefficients and residuals of regressing My on MX, where M = I - D (D'WD)^+ D'W. So
each column v of y and X needs its least-squares fit on D, and D is never formed.

One term's columns are orthogonal across its levels, so its fit is a small regression in each level.
Several terms are fitted jointly. Read the modules in this order:

    absorption   the steps, from rows to a projection
    basis        a term's columns within a level
    term_sums    the one pass over the rows
    joint_fit    the block system, and how its solution becomes each term's coefficients
    schur        the system that is left once the largest term is eliminated, held as `cells`
    conjugate_gradient, factorization, deflation
                 how that is solved
    projection   the result, which applies to any rows
    within       the cross-products of what it leaves, where they need no further pass
"""
