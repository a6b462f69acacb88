"""What is kept of a fit: plain data, from which all its tables and predictions follow."""

from dataclasses import dataclass
from functools import cached_property

import polars as pl

from polars_fwl.design.encoder import Encoder
from polars_fwl.design.gaps import Gaps
from polars_fwl.design.matrix import Design
from polars_fwl.estimation.anchors import anchored_at_means
from polars_fwl.estimation.fitted import FittedModel
from polars_fwl.inference.covariance import Covariance
from polars_fwl.inference.instrument_tests import InstrumentTests
from polars_fwl.inference.statistics import Statistics
from polars_fwl.spec.inputs import Input
from polars_fwl.spec.plan import Plan


@dataclass(frozen=True)
class Part:
    """The fit of some outcomes that share a sample. A `Fit` has one or more."""

    outcomes: list[Input]
    design: Design  # The names of the columns.
    encoder: Encoder  # How rows become those columns: the plan, and the levels of its keys.
    model: FittedModel
    covariance: Covariance
    # One row of what inputs such as `x - x.mean()` took from the fitted frame. See `spec.whole_columns`.
    summary: pl.DataFrame | None = None
    gaps: Gaps | None = None  # If missing values cost it most rows.
    # With instruments:
    first_stage: Part | None = None
    instrument_tests: InstrumentTests | None = None
    joint: Encoder | None = None  # It reads the columns of both stages, which together decide the sample.

    @property
    def plan(self) -> Plan:
        return self.encoder.plan

    @cached_property
    def at_means(self) -> FittedModel:
        """The model that is applied to rows, and saved. Estimates and tests do not depend on anchors."""
        return anchored_at_means(self.model)

    @cached_property
    def statistics(self) -> Statistics:
        origins, design = self.encoder.origins(), self.design
        return Statistics(
            self.model, self.covariance, origins, design.is_dummy, design.rebased, design.to_reported
        )
