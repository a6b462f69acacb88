"""The columns of each table, after the group keys. They never depend on the data."""

import polars as pl

from polars_fwl.errors import ArgumentError
from polars_fwl.spec.plan import Plan

type Schema = dict[str, type[pl.DataType] | pl.DataType]


def _columns(text: str = "", counts: str = "", numbers: str = "") -> Schema:
    kinds = ((text, pl.String), (counts, pl.Int64), (numbers, pl.Float64))
    return {name: dtype for names, dtype in kinds for name in names.split()}


_TERMS = _columns("outcome term", "", "estimate std_error statistic p_value conf_low conf_high vif")
TIDY = _TERMS | _columns("status", "", "df")
PERIODS = _TERMS | _columns("status") | {"used": pl.Boolean} | _columns(numbers="df")
GLANCE = _columns(
    "outcome status",
    "n_obs n_missing n_singletons n_clusters df_model df_absorbed df_resid df_test",
    "r_squared r_squared_adj r_squared_uncentered r_squared_within r_squared_within_adj sigma rss "
    "f_statistic f_p_value log_likelihood aic bic",
)
GLANCE |= _columns("vcov", "", "y_mean") | _columns(counts="n_components") | _columns("trend_origin")
REGRESSOR_VIF = _columns("term", "df", "vif vif_within vif_scaled") | _columns("status", "n_obs")
VIF = _columns("outcome") | REGRESSOR_VIF
VCOV = _columns("outcome term_1 term_2", "", "covariance")
EFFECTS = _columns("outcome effect level term", "", "estimate") | _columns(counts="component")
WALD = _columns("outcome", "", "statistic") | _columns("", "df", "df_resid p_value") | _columns("status")
IV_TESTS = _columns("outcome test term", "", "statistic") | _columns("", "df df_resid", "p_value")

_RESERVED = TIDY | GLANCE | VIF | VCOV | EFFECTS | WALD


def with_keys(plan: Plan, columns: Schema) -> Schema:
    return {key.name: key.dtype for key in plan.groups} | columns


def check_names(plan: Plan) -> None:
    """Group keys and outcomes label the rows, so they must be told apart from each other and the columns."""
    taken = set(_RESERVED if plan.outcomes else REGRESSOR_VIF)
    if plan.has_instruments:
        taken.update(IV_TESTS)
    for key in plan.groups:
        if key.name in taken:
            raise ArgumentError(
                f"The group key {key.name!r} has the name of another output column. "
                f'Alias it: group_by=pl.col("{key.name}").alias("{key.name}_key").'
            )
        taken.add(key.name)
    labels = [outcome.label for outcome in plan.outcomes]
    if len(set(labels)) < len(labels):
        raise ArgumentError(
            f"Two outcomes are both named {max(labels, key=labels.count)!r}. Give one an alias."
        )
