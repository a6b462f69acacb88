"""The result of `fama_macbeth`: the means of the coefficients of many cross-sections."""

import polars as pl

from polars_fwl.errors import DataError
from polars_fwl.pipeline.fit import fit_parts
from polars_fwl.results import notices, schemas
from polars_fwl.results.accessors import TermAccessors
from polars_fwl.results.deferred import LazyResult
from polars_fwl.results.fit import Fit
from polars_fwl.sources.memory import MemoryReader
from polars_fwl.sources.reader import Reader
from polars_fwl.spec.arguments import as_expr
from polars_fwl.spec.covariances import NeweyWest, Vcov
from polars_fwl.spec.model import build_model
from polars_fwl.spec.plan import Plan

_INFERENCE = ["estimate", "std_error", "statistic", "p_value", "conf_low", "conf_high", "df"]
_IS_OK = pl.col("status") == "ok"
_IS_DROPPED = pl.col("status").is_in(["collinear", "absorbed"])


class FamaMacBeth(TermAccessors):
    """Mean coefficients over periods. It is immutable, pickles, and holds no rows."""

    __slots__ = ("_glance", "_periods", "_plan", "_tidy")

    def __init__(self, sections: Fit, lags: int, conf_level: float) -> None:
        """`sections` is grouped by any keys, and last by the time."""
        *keys, time = sections.group_by
        self._plan = sections._plan
        self._glance = _with_time(sections.glance(), time)
        self._periods = _mark_used(_with_time(sections.tidy(), time), keys, time)
        self._tidy = _average(self._periods, keys, time, lags, conf_level)

    @property
    def absorbed(self) -> tuple[str, ...]:
        """The names of the terms absorbed within each period."""
        return tuple(self._plan.absorbed_labels)

    def tidy(self) -> pl.DataFrame:
        """One row for each term, as in `Fit.tidy`. `vif` is the mean over the periods used."""
        return self._tidy.clone()

    def periods(self) -> pl.DataFrame:
        """`Fit.tidy` of each period, with `used` for whether the estimate entered the mean."""
        return self._periods.clone()

    def glance(self) -> pl.DataFrame:
        """`Fit.glance` of each period."""
        return self._glance.clone()

    def __repr__(self) -> str:
        with pl.Config(tbl_hide_dataframe_shape=True, tbl_hide_column_data_types=True, tbl_cols=-1):
            return f"Fama-MacBeth means\n{self._tidy.drop('conf_low', 'conf_high', 'vif', 'df')}"


class LazyFamaMacBeth(LazyResult[FamaMacBeth]):
    """Reads nothing until it, or one of its tables, is collected. `pl.collect_all` shares one fit."""

    __slots__ = ()
    _collected = FamaMacBeth

    def tidy(self) -> pl.LazyFrame:
        """`FamaMacBeth.tidy`, lazily."""
        return self._table(FamaMacBeth.tidy, schemas.TIDY, keys=slice(-1))  # The last key is the time.

    def periods(self) -> pl.LazyFrame:
        """`FamaMacBeth.periods`, lazily."""
        return self._table(FamaMacBeth.periods, schemas.PERIODS)

    def glance(self) -> pl.LazyFrame:
        """`FamaMacBeth.glance`, lazily."""
        return self._table(FamaMacBeth.glance, schemas.GLANCE)


def run_fama_macbeth(plan: Plan, reader: Reader, lags: int) -> FamaMacBeth:
    parts, (*keys, time) = fit_parts(plan, reader), plan.groups
    result = FamaMacBeth(Fit(parts), lags, plan.model.conf_level)
    if not keys and not result.periods()["used"].any():
        cause = (
            f"No period of {time.name!r} has enough usable rows to estimate the model. Check for missing "
            "values, and compute lags beforehand: expressions are evaluated within each period."
        )
        raise DataError(" ".join([cause, *notices.about_values(parts)]))
    notices.notify_periods(parts, result.glance(), result.tidy())
    return result


def is_period(time: pl.Expr, dtype: pl.DataType) -> pl.Expr:
    """To `ols` a missing key is a group, but a missing time is no period."""
    return time.is_finite().fill_null(False) if dtype.is_float() else time.is_not_null()


def _with_time(table: pl.DataFrame, time: str) -> pl.DataFrame:
    return table.filter(is_period(as_expr(time), table.schema[time]))


def _mark_used(periods: pl.DataFrame, keys: list[str], time: str) -> pl.DataFrame:
    """A period that drops a term which others keep is another model, so none of it is used.

    A factor's level that a period lacks changes nothing for the other terms.
    """
    model = [*map(as_expr, keys), pl.col("outcome")]
    is_kept_elsewhere = _IS_OK.any().over(*model, "term")
    # In two steps, since a window inside another would see only the outer one's rows.
    terms = periods.with_columns(used=~(_IS_DROPPED & is_kept_elsewhere))
    period_is_whole = pl.col("used").all().over(*model, as_expr(time))
    return terms.with_columns(used=_IS_OK & period_is_whole).select(
        *map(as_expr, [*keys, time]), *schemas.PERIODS
    )


def _average(periods: pl.DataFrame, keys: list[str], time: str, lags: int, conf_level: float) -> pl.DataFrame:
    """Regress each term's series of estimates on a constant."""
    used, labels = pl.col("used"), [*map(as_expr, keys), pl.col("outcome"), pl.col("term")]
    cause = pl.col("status").filter(_IS_DROPPED & ~_IS_OK.any()).first()
    terms = periods.group_by(labels, maintain_order=True).agg(
        pl.struct(time=as_expr(time), value="estimate").filter(used).alias("estimate"),
        pl.col("vif").filter(used).mean(),
        status=pl.when(used.any()).then(pl.lit("ok")).otherwise(cause.fill_null("not_estimated")),
    )
    numbered = terms.select("estimate").with_row_index("series")
    series = numbered.filter(pl.col("estimate").list.len() > 0).explode("estimate").unnest("estimate")
    vcov: Vcov = NeweyWest("time", lags) if lags else "iid"
    plan = Plan(build_model("value", group_by="series", vcov=vcov, conf_level=conf_level), series.schema)
    means = Fit(fit_parts(plan, MemoryReader(series, plan))).tidy()
    aligned = numbered.select("series").join(means, on="series", how="left", maintain_order="left")
    return terms.with_columns(aligned[_INFERENCE]).select(*map(as_expr, keys), *schemas.TIDY)
