"""Regressions and transforms of whole frames, as typed functions. `frame.fwl` has the same ones.

The engine is imported on first use, which keeps importing the package quick.
"""

import sys
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, Literal, Protocol, TypedDict, Unpack, overload

import polars as pl

from polars_fwl import formula
from polars_fwl.api.plans import recalled
from polars_fwl.errors import ArgumentError, kind_of_value
from polars_fwl.spec import arguments
from polars_fwl.spec.arguments import Column, Columns
from polars_fwl.spec.binding import without_selectors
from polars_fwl.spec.calls import check_frame, explain_extra_arguments
from polars_fwl.spec.compressed import Compressed
from polars_fwl.spec.covariances import Cluster, Vcov
from polars_fwl.spec.inputs import Frame
from polars_fwl.spec.model import Model, build_model, residual_output
from polars_fwl.spec.partitioned import Partitioned
from polars_fwl.spec.plan import Plan
from polars_fwl.spec.spans import Past
from polars_fwl.spec.stand_ins import StandInPlan, plan_for_cells
from polars_fwl.spec.terms import Interaction, Terms

if TYPE_CHECKING:
    from polars_fwl.results.fit import Fit
    from polars_fwl.results.lazy import LazyFit
    from polars_fwl.sources.reader import Reader


class ArrowTable(Protocol):
    """A pyarrow Table."""

    def combine_chunks(self) -> Any: ...


class ArrowDataset(Protocol):
    """A pyarrow Dataset."""

    def scanner(self) -> Any: ...


Eager = pl.DataFrame | ArrowTable | Compressed[pl.DataFrame]
Deferred = pl.LazyFrame | ArrowDataset | Partitioned | Compressed[pl.LazyFrame] | Compressed[Partitioned]
Data = pl.DataFrame | pl.LazyFrame | Partitioned | Compressed[Any]
USE_A_LIST = 'Put several columns in one list, as in x=["a", "b"], and give options by keyword.'


class OlsOptions(TypedDict, total=False):
    """The keywords of `ols`."""

    absorb: Terms
    group_by: Columns | None
    weights: Column | None
    weights_type: Literal["analytic", "frequency"]
    intercept: bool
    vcov: Vcov
    cluster: Columns | Interaction | Cluster | None
    drop_singletons: bool
    conf_level: float


@overload
def ols(frame: Eager, y: Columns, x: Terms = (), **options: Unpack[OlsOptions]) -> "Fit": ...
@overload
def ols(frame: Deferred, y: Columns, x: Terms = (), **options: Unpack[OlsOptions]) -> "LazyFit": ...
@explain_extra_arguments(USE_A_LIST)
def ols(
    frame: Eager | Deferred,
    y: Columns,
    x: Terms = (),
    *,
    absorb: Terms = (),
    group_by: Columns | None = None,
    weights: Column | None = None,
    weights_type: Literal["analytic", "frequency"] = "analytic",
    intercept: bool = True,
    vcov: Vcov = "iid",
    cluster: Columns | Interaction | Cluster | None = None,
    drop_singletons: bool = True,
    conf_level: float = 0.95,
) -> "Fit | LazyFit":
    """Fit least squares, with any absorbed terms, for each group and outcome.

    Args:
        frame: A DataFrame or pyarrow Table gives a `Fit`. A LazyFrame, pyarrow Dataset or
            `Partitioned` gives a `LazyFit`, which streams. `Compressed` is as its frame is.
        y: The outcomes, each with its own sample; or a formula such as `"y ~ a + b | firm"`.
        x: Regressors: names, expressions, selectors and terms. Text columns are factors.
        absorb: Effects, trends, seasons and Fourier terms to fit without reporting.
        group_by: Columns whose groups are each fitted alone.
        weights: Non-negative weights. A row of weight zero is not an observation.
        weights_type: `"analytic"` for inverse variances, or `"frequency"` for repeated rows.
        intercept: Whether to fit a constant. Absorbed terms always hold one.
        vcov: `"iid"`, `"HC0"` to `"HC3"`, `Cluster`, `NeweyWest` or `DriscollKraay`.
        cluster: One to three keys; short for `vcov=Cluster(...)`.
        drop_singletons: Whether to leave out rows that are alone in a level of an effect.
        conf_level: The coverage of the confidence intervals.

    Examples:
        >>> frame = pl.DataFrame({"x": [1, 2, 3, 4], "y": [1, 3, 2, 4]})
        >>> frame.fwl.ols("y", "x").tidy()["estimate"].round(3).to_list()
        [0.5, 0.8]
    """
    data = as_polars(frame)
    given: dict[str, Any] = {
        "y": y,
        "x": x,
        "absorb": absorb,
        "group_by": group_by,
        "weights": weights,
        "weights_type": weights_type,
        "intercept": intercept,
        "vcov": vcov,
        "cluster": cluster,
        "drop_singletons": drop_singletons,
        "conf_level": conf_level,
    }
    if not isinstance(data, pl.DataFrame):
        return fit_now_or_later(data, *plan_ols(data, **given))
    from polars_fwl.results.fit import run_fit
    from polars_fwl.sources.memory import MemoryReader

    plan = recalled(given, data.schema, lambda: plan_ols(data, **given)[0])
    return run_fit(plan, MemoryReader(data, plan))


def fit_now_or_later(data: Data, plan: Plan, open_reader: "Callable[[], Reader]") -> "Fit | LazyFit":
    from polars_fwl.results.fit import run_fit
    from polars_fwl.results.lazy import LazyFit

    if is_eager(data):
        return run_fit(plan, open_reader())
    return LazyFit(plan, lambda: run_fit(plan, open_reader()))


class VifOptions(TypedDict, total=False):
    """The keywords of `vif`."""

    absorb: Terms
    group_by: Columns | None
    weights: Column | None


@overload
def vif(frame: Eager, x: Terms, **options: Unpack[VifOptions]) -> pl.DataFrame: ...
@overload
def vif(frame: Deferred, x: Terms, **options: Unpack[VifOptions]) -> pl.LazyFrame: ...
@explain_extra_arguments(USE_A_LIST)
def vif(
    frame: Eager | Deferred,
    x: Terms,
    *,
    absorb: Terms = (),
    group_by: Columns | None = None,
    weights: Column | None = None,
) -> pl.DataFrame | pl.LazyFrame:
    """Variance inflation factors, with no outcome: one row for each regressor or whole factor.

    `vif` counts collinearity with the absorbed terms too, and `vif_within` only that among the
    regressors once those are removed. The arguments, and the sample, are those of `ols`.

    Examples:
        >>> frame = pl.DataFrame({"a": [1, 2, 3, 4], "b": [1, 3, 2, 4]})
        >>> frame.fwl.vif(["a", "b"])["vif"].round(3).to_list()
        [2.778, 2.778]
    """
    from polars_fwl.results import schemas
    from polars_fwl.results.deferred import lazy_table
    from polars_fwl.results.fit import run_vif

    data = as_polars(frame)
    plan, open_reader = _bind(
        data, build_model((), x, absorb=absorb, group_by=group_by, weights=weights, drop_singletons=True)
    )
    if not plan.regressors:
        raise ArgumentError("x is empty. Name at least one regressor.")
    if is_eager(data):
        return run_vif(plan, open_reader())
    return lazy_table(plan, lambda: run_vif(plan, open_reader()), schemas.REGRESSOR_VIF)


@explain_extra_arguments(USE_A_LIST)
def residualize_frame(
    frame: Frame,
    columns: Columns,
    x: Terms = (),
    *,
    absorb: Terms = (),
    suffix: str = "",
    intercept: bool = True,
    group_by: Columns | None = None,
    weights: Column | None = None,
    fit_on: Column | Past | None = None,
    keep_mean: bool = False,
) -> Frame:
    """Replace several columns by their residuals, from one shared sample. A LazyFrame streams.

    A row that is missing in any of them is null in all, as the Frisch-Waugh-Lovell theorem needs.
    On the namespace this is `frame.fwl.residualize`.

    Args:
        frame: A DataFrame or LazyFrame.
        columns: The columns to transform.
        x: Regressors. This and the later arguments are those of the expression `residualize`.
        absorb: Effects, trends, seasons and Fourier terms.
        suffix: If given, the results are added under the columns' names with this appended.
        intercept: Whether to fit a constant.
        group_by: Columns whose groups are each fitted alone.
        weights: Non-negative weights.
        fit_on: The rows to fit on, or `fwl.Past(...)`. With that, a lazy query holds the inputs in memory.
        keep_mean: Whether to add the group's mean back.
    """
    from polars_fwl.pipeline.transform import transform_frame, transform_scan
    from polars_fwl.sources.memory import MemoryReader

    check_frame(frame, "residualize")
    if not isinstance(suffix, str):
        raise ArgumentError(f"suffix must be text, not {suffix!r}.")
    rows = None if isinstance(fit_on, Past) else fit_on
    model = build_model(
        columns, x, absorb=absorb, group_by=group_by, weights=weights, fit_on=rows, intercept=intercept
    )
    schema = frame.collect_schema()
    if isinstance(fit_on, Past) and fit_on.time is not None:
        model = without_selectors(model, schema, [fit_on.time])
    plan = Plan(model, schema, is_transform=True)
    names = [outcome.name + suffix for outcome in plan.outcomes]
    if not names:
        raise ArgumentError("columns is empty. Name at least one column to transform.")
    for name in names:
        if names.count(name) > 1 or (suffix and name in plan.inputs.schema):
            raise ArgumentError(
                f"The result would have two columns named {name!r}. Use another suffix or an alias."
            )
    output = residual_output(keep_mean)
    if isinstance(fit_on, Past):
        from polars_fwl.pipeline.past import with_columns_by_past

        return with_columns_by_past(frame, plan, fit_on, output, names)
    if isinstance(frame, pl.LazyFrame):
        return transform_scan(frame, plan, output, names)
    return frame.with_columns(transform_frame(MemoryReader(frame, plan), output, names))


def is_eager(data: Data) -> bool:
    """Whether results on it are computed at once."""
    return isinstance(data.frame if isinstance(data, Compressed) else data, pl.DataFrame)


def as_polars(frame: Any) -> Data:
    if isinstance(frame, pl.DataFrame | pl.LazyFrame | Partitioned | Compressed):
        return frame
    if (arrow := sys.modules.get("pyarrow")) and isinstance(frame, arrow.Table | arrow.RecordBatch):
        from polars_fwl.sources.arrow import read_table

        return read_table(frame)
    if (datasets := sys.modules.get("pyarrow.dataset")) and isinstance(frame, datasets.Dataset):
        from polars_fwl.sources.arrow import scan_dataset

        return scan_dataset(frame)
    raise ArgumentError(
        "The data must be a Polars frame, a pyarrow Table or Dataset, or fwl.Partitioned, "
        f"not {kind_of_value(frame)}. Convert it, for example with pl.from_pandas or pl.scan_parquet."
    )


def plan_ols(
    data: Data,
    y: Columns,
    x: Terms,
    *,
    absorb: Terms = (),
    intercept: bool = True,
    drop_singletons: bool = True,
    **options: Any,
) -> "tuple[Plan, Callable[[], Reader]]":
    """The plan for the arguments of `ols`, and a way to start reading."""
    sides = formula.expand(formula.Sides(y, x, absorb, intercept), data.collect_schema)
    if sides.endogenous:
        raise ArgumentError(f"The formula {y!r} has instruments. Fit it with frame.fwl.iv or fwl.iv.")
    return plan_sides(data, sides, drop_singletons=drop_singletons, **options)


def plan_sides(data: Data, sides: formula.Sides, **options: Any) -> "tuple[Plan, Callable[[], Reader]]":
    outcomes = arguments.listed(sides.y)
    if not outcomes:
        raise ArgumentError("y is empty. Name at least one outcome.")
    model = build_model(
        outcomes,
        sides.x,
        absorb=sides.absorb,
        intercept=sides.intercept,
        endogenous=sides.endogenous,
        instruments=sides.instruments,
        formula_texts=sides.formula_texts,
        **options,
    )
    return _bind(data, model)


def _bind(data: Data, model: Model) -> "tuple[Plan, Callable[[], Reader]]":
    """The plan, and a way to start reading."""
    from polars_fwl.results.schemas import check_names

    if not isinstance(data, Compressed):
        plan = Plan(model, data.collect_schema())
        check_names(plan)
        return plan, reader_for(data, plan)
    from polars_fwl.sources.compressed import stand_ins

    reading = StandInPlan(plan_for_cells(model, data))
    check_names(reading)
    return reading, lambda: reader_for(stand_ins(data, reading), reading)()


def reader_for(data: pl.DataFrame | pl.LazyFrame | Partitioned, plan: Plan) -> "Callable[[], Reader]":
    from polars_fwl.sources.arrow import refuse_unreadable
    from polars_fwl.sources.memory import MemoryReader
    from polars_fwl.sources.scan import read_scan

    refuse_unreadable(plan.inputs.dtypes_read(plan.slots()))
    if isinstance(data, pl.DataFrame):
        return lambda: MemoryReader(data, plan)
    if isinstance(data, pl.LazyFrame):
        return lambda: read_scan(data, plan)
    from polars_fwl.sources.partitioned import WorkerReader

    if plan.inputs.not_row_wise:
        raise ArgumentError(
            f"{plan.inputs.not_row_wise[0]} is not known to be row-wise, so each part could give it "
            "another meaning. Compute it before partitioning, or if it holds a selector, "
            "write it out for each column."
        )
    return lambda: WorkerReader(data, plan)
