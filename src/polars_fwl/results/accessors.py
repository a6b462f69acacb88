"""Single numbers from a result's tables, under the names that fixest gives them."""

from typing import TYPE_CHECKING, Any, NoReturn, overload

import numpy as np
import polars as pl

from polars_fwl.errors import ArgumentError, near_match
from polars_fwl.kernels.jit import Floats
from polars_fwl.results.hypotheses import Vocabulary

type Interval = tuple[float | None, float | None]

_IN_STATSMODELS = {
    "params": "coef()",
    "bse": "se()",
    "tvalues": 'tidy()["statistic"]',
    "pvalues": "pvalue()",
    "conf_int": "confint()",
    "cov_params": "vcov_matrix()",
    "rsquared": "r2()",
    "rsquared_adj": 'glance()["r_squared_adj"]',
    "fittedvalues": "predict() or augment(frame)",
    "resid": "residuals() or augment(frame)",
    "summary": "print(fit) or fwl.table(fit)",
}


class TermAccessors:
    """Each reads `tidy()` for one fit. Keywords choose among several, as `outcome="y"` or `store=7`."""

    __slots__ = ()

    def tidy(self) -> pl.DataFrame:
        raise NotImplementedError

    @overload
    def coef(self, term: str, **which: Any) -> float | None: ...
    @overload
    def coef(self, term: None = None, **which: Any) -> dict[str, float | None]: ...
    def coef(self, term: str | None = None, **which: Any) -> Any:
        """A term's estimate, or without a term a dict of them all. None is what could not be estimated.

        Args:
            term: A name from `tidy()`.
            **which: If there are several outcomes or groups, the `outcome` and the value of each key.

        Examples:
            >>> frame = pl.DataFrame({"x": [1, 2, 3, 4], "y": [1, 3, 2, 4]})
            >>> round(frame.fwl.ols("y", "x").coef("x"), 3)
            0.8
        """
        return self._by_term(term, which, "estimate")

    @overload
    def se(self, term: str, **which: Any) -> float | None: ...
    @overload
    def se(self, term: None = None, **which: Any) -> dict[str, float | None]: ...
    def se(self, term: str | None = None, **which: Any) -> Any:
        """The standard error, as `coef` gives the estimate."""
        return self._by_term(term, which, "std_error")

    @overload
    def pvalue(self, term: str, **which: Any) -> float | None: ...
    @overload
    def pvalue(self, term: None = None, **which: Any) -> dict[str, float | None]: ...
    def pvalue(self, term: str | None = None, **which: Any) -> Any:
        """The two-sided p-value, as `coef` gives the estimate."""
        return self._by_term(term, which, "p_value")

    @overload
    def confint(self, term: str, **which: Any) -> Interval: ...
    @overload
    def confint(self, term: None = None, **which: Any) -> dict[str, Interval]: ...
    def confint(self, term: str | None = None, **which: Any) -> Any:
        """The ends of the confidence interval at the fit's `conf_level`, as `coef` gives the estimate."""
        return self._by_term(term, which, "conf_low", "conf_high")

    def _by_term(self, term: str | None, which: dict[str, Any], *columns: str) -> Any:
        rows = _of_one_fit(self.tidy(), which)
        values = rows[list(columns)].rows() if len(columns) > 1 else rows[columns[0]].to_list()
        by_term = dict(zip(rows["term"], values, strict=True))
        if term is None:
            return by_term
        name = Vocabulary(by_term, []).find(term) if isinstance(term, str) else None
        if name is None:
            raise ArgumentError(f"{term!r} is not a term. {near_match(str(term), by_term)}")
        return by_term[name]


class FitAccessors(TermAccessors):
    __slots__ = ()

    def glance(self) -> pl.DataFrame:
        raise NotImplementedError

    def vcov(self) -> pl.DataFrame:
        raise NotImplementedError

    def nobs(self, **which: Any) -> int:
        """The number of observations. Keywords choose among several fits, as in `coef`."""
        count: int = _of_one_fit(self.glance(), which)["n_obs"].item()
        return count

    def r2(self, **which: Any) -> float | None:
        """The `r_squared` of `glance()`, which has the other kinds too. Keywords are as in `coef`."""
        share: float | None = _of_one_fit(self.glance(), which)["r_squared"].item()
        return share

    def vcov_matrix(self, **which: Any) -> Floats:
        """The covariance of the estimates as a NumPy array, in the order of `coef()` and with NaN for null.

        Keywords choose among several fits, as in `coef`.
        """
        size = len(self.coef(**which))
        if not size:
            return np.empty((0, 0))
        return _of_one_fit(self.vcov(), which)["covariance"].to_numpy(writable=True).reshape(size, size)

    if not TYPE_CHECKING:  # Or type checkers would accept any attribute.

        def __getattr__(self, name: str) -> NoReturn:
            hint = f" Use {_IN_STATSMODELS[name]}." if name in _IN_STATSMODELS else ""
            raise AttributeError(f"A {type(self).__name__} has no attribute {name!r}.{hint}")


def _of_one_fit(table: pl.DataFrame, which: dict[str, Any]) -> pl.DataFrame:
    """The rows that have the given values. A table starts with its keys, and then the outcome."""
    keys = table.columns[: table.columns.index("outcome") + 1]

    def column(key: str) -> pl.Series:
        return table.get_column(key).alias("key")  # Polars would read some names as patterns.

    for key, value in which.items():
        if key not in keys:
            raise ArgumentError(f"{key!r} is neither a group key nor outcome. {near_match(key, keys)}")
        matches = _equals(column(key), value)
        if not matches.any() and not table.is_empty():
            first = column(key)[0]
            raise ArgumentError(f"No fit has {key}={value!r}. Give a value from glance(), such as {first!r}.")
        table = table.filter(matches)
    if varying := [key for key in keys if column(key).n_unique() > 1]:
        example = ", ".join(f"{key}={column(key)[0]!r}" for key in varying)
        raise ArgumentError(f"There are several fits. Choose one, as with {example}, or use tidy().")
    return table


def _equals(column: pl.Series, value: Any) -> pl.Series:
    """A value of another type matches nothing."""
    try:
        return column.eq_missing(pl.Series([value], dtype=column.dtype))
    except TypeError, ValueError, OverflowError, pl.exceptions.PolarsError:
        return pl.Series([False])
