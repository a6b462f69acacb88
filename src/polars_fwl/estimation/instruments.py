"""Two-stage least squares, as ordinary regressions among columns that the absorbed terms have left.

W are the exogenous regressors, Z the instruments, E the endogenous regressors and Y the outcomes.

    first stage     E on [W, Z]       gives fitted values F and residuals V = E - F
    reduced form    Y on [W, Z]
    second stage    Y on [W, F]       gives the estimates b
    control         Y on [W, E, V]    gives the same b, and coefficients r on V (Hausman 1978)

F and V are linear in [W, Z, E], so all four come from the cross-products of [W, Z, E, Y]. Only where finding
V from those would cancel digits does it take another pass.

The errors of the model are the *structural* residuals u = Y - [W, E] b, and not those of the second stage.
Since u is V r plus the control regression's residual, which is orthogonal to V, nothing cancels in

    u'u = RSS(control) + r' V'V r.
"""

from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from polars_fwl.estimation.cross_products import CrossProducts, Regression, Within, accumulate
from polars_fwl.estimation.fitted import FittedModel, fitted_model
from polars_fwl.estimation.least_squares import solve, solve_again_precisely
from polars_fwl.estimation.level_coefficients import LevelCoefficients
from polars_fwl.estimation.moments import Moments
from polars_fwl.estimation.problem import FLOAT64_NOISE, Noise, Problem
from polars_fwl.estimation.resolution import CoarseColumns
from polars_fwl.kernels import allocation
from polars_fwl.kernels.jit import Flags, Floats
from polars_fwl.runtime.blocks import Block, ColumnViews, Rows
from polars_fwl.runtime.fold import Mapped, Source
from polars_fwl.runtime.threads import serial_blas

# Coefficients have about ten digits, so a first stage's fitted values and residuals are wrong by up to this
# share of the endogenous regressor's spread. Anything smaller in them is not a signal.
FIRST_STAGE_NOISE = 1e-10
# The cross-products of F and V lose this factor, and the regressions on them then lose more of their own.
MAX_DERIVED_CONDITION = 1e3


class Roles(NamedTuple):
    """The positions of each kind of column in [W, Z, E, Y, F, V]. A block has the first four kinds."""

    exogenous: list[int]
    instruments: list[int]
    endogenous: list[int]
    outcomes: list[int]
    fitted: list[int]
    residuals: list[int]

    @classmethod
    def of(cls, n_exogenous: int, n_instruments: int, n_endogenous: int, n_outcomes: int) -> Roles:
        sizes = [n_exogenous, n_instruments, n_endogenous, n_outcomes, n_endogenous, n_endogenous]
        return cls(*(part.tolist() for part in np.split(np.arange(sum(sizes)), np.cumsum(sizes[:-1]))))


@dataclass(frozen=True)
class StageColumns:
    """Changes a block's values to [W, Z, E, Y, F, V], less the absorbed terms."""

    within: Within
    roles: Roles
    first_stage: LevelCoefficients

    def __call__(self, block: Block) -> Block:
        columns, weights, groups = self.within(block)
        roles = self.roles
        residuals = allocation.empty((len(roles.endogenous), block.length))
        # An outcome that is missing takes the row from the first stage too.
        first = Rows(columns[: roles.outcomes[0]], weights + columns[roles.outcomes], groups)
        self.first_stage.subtract(first, residuals)
        fitted = columns[roles.endogenous].to_numpy()
        fitted -= residuals
        return replace(block, values=columns + ColumnViews.of(fitted) + ColumnViews.of(residuals))


@dataclass(frozen=True)
class TwoStages:
    structural: FittedModel  # The second stage, with the structural residuals. It applies to [W, E].
    first_stage: FittedModel
    reduced_form: FittedModel
    control: FittedModel
    residual_products: Floats  # V'V, (groups, endogenous, endogenous).
    columns: StageColumns


def two_stage_least_squares(source: Source, problem: Problem, joint: Regression, roles: Roles) -> TwoStages:
    """`joint` is the regression of Y on [W, Z, E]. What matters here is its cross-products."""
    w, z, e, y, f, v = roles
    within = Within(joint.absorption.projection if joint.absorption else None, problem.groups)
    given = _Columns(
        names=w + z + e + y,
        source=Mapped(source, lambda block: replace(block, values=within(block).columns)),
        products=joint.cross_products,
    )
    first_stage = _fit(given, w + z, e, problem, joint, roles, predicts=True)
    reduced_form = _fit(given, w + z, y, problem, joint, roles, predicts=False)

    # A group that failed must keep its rows, or it would seem to have no data.
    coefficients = first_stage.solution.by_level
    columns = StageColumns(within, roles, replace(coefficients, table=np.nan_to_num(coefficients.table)))
    derived = _derived_columns(source, problem, joint, columns)
    second_stage = _fit(derived, w + f, y, problem, joint, roles, predicts=True)
    control = _fit(derived, w + e + v, y, problem, joint, roles, predicts=False)

    residual_products = derived.select(v, []).moments.about(0.0).products()[:, 1:, 1:]
    under_identified = _lacks_instruments(second_stage, control, roles)
    if problem.narrow and under_identified.any():  # A weak instrument may have been taken for noise.
        raise CoarseColumns
    totals = second_stage.totals
    if second_stage.projection:  # The absorbed terms fit F as they fit E, so the two differ by V alone.
        with np.errstate(all="ignore"):
            totals.table[:, totals.layout()[1 + len(w) :, 1 + len(w) : 1 + len(w + e)]] -= residual_products
    structural = replace(
        second_stage,
        solution=replace(second_stage.solution, rss=_structural_rss(control, residual_products)),
        log_weights=np.full(problem.groups.size, np.nan),  # The estimator maximises no likelihood.
        failed=second_stage.failed | first_stage.failed | control.failed | under_identified,
        out_of_range=second_stage.out_of_range or first_stage.out_of_range,
        under_identified=under_identified & ~first_stage.failed,
    )
    return TwoStages(structural, first_stage, reduced_form, control, residual_products, columns)


def dependencies(problem: Problem, joint: Regression, roles: Roles) -> tuple[Flags, Floats]:
    """The `kept` columns and `inverse_factor` of [1, W, Z, E], but with E set against W and not against Z."""
    w, _, e, _, _, _ = roles
    products = _select(joint.cross_products, w + e, len(w + e))
    structural = solve(products.moments, products.noise, intercept=problem.intercept)
    kept, inverse_factor = joint.solution.kept.copy(), joint.solution.inverse_factor.copy()
    places = np.array([-1, *w, *e]) + 1
    endogenous = places[1 + len(w) :]
    kept[:, endogenous] = structural.kept[:, 1 + len(w) :]
    inverse_factor[:, endogenous] = 0.0
    inverse_factor[:, endogenous[:, None], places] = structural.inverse_factor[:, 1 + len(w) :]
    return kept, inverse_factor


def _select(products: CrossProducts, places: list[int], n_regressors: int) -> CrossProducts:
    relative, floor = products.noise
    noise = Noise(relative[places], np.ascontiguousarray(floor[:, places]))
    return replace(products, moments=products.moments.select(places, n_regressors), noise=noise)


@dataclass(frozen=True)
class _Columns:
    """Some of [W, Z, E, Y, F, V], with the outcomes last: their rows, and their cross-products."""

    names: list[int]  # Their positions in `Roles`.
    source: Source
    products: CrossProducts

    def places(self, names: list[int]) -> list[int]:
        return [self.names.index(name) for name in names]

    def select(self, regressors: list[int], targets: list[int]) -> CrossProducts:
        return _select(self.products, self.places(regressors + targets), len(regressors))

    def rows(self, names: list[int]) -> Source:
        """The other columns still decide which rows are missing."""
        places = self.places(names)
        return Mapped(
            self.source,
            lambda block: replace(block, values=block.values[places], weights=block.weights + block.values),
        )


def _fit(
    columns: _Columns,
    regressors: list[int],
    targets: list[int],
    problem: Problem,
    joint: Regression,
    roles: Roles,
    *,
    predicts: bool,
) -> FittedModel:
    """One of the four regressions. Unless it `predicts`, it goes without the absorbed terms' coefficients."""
    products = columns.select(regressors, targets)
    source = columns.rows(regressors + targets)
    moments, noise, intercept = products.moments, products.noise, problem.intercept
    solution = solve(moments, noise, intercept=intercept)
    solve_again_precisely(solution, moments, noise, source, Within(None, problem.groups), intercept=intercept)
    # The joint regression has all the columns, so it alone was checked for products beyond Float64.
    solution.condition[joint.solution.out_of_range] = np.nan

    absorption = joint.absorption
    if absorption:
        assert absorption.totals is not None
        # F has the absorbed part of E. V has none, but nothing will ask for it.
        stands_for = dict(zip(roles.fitted + roles.residuals, 2 * roles.endogenous, strict=True))
        given = [stands_for.get(name, name) for name in regressors + targets]
        absorption = replace(
            absorption,
            projection=absorption.projection.select(given if predicts else []),
            totals=absorption.totals.select(given, len(regressors)),
        )
    return fitted_model(source, problem, Regression(products, solution, absorption))


def _derived_columns(source: Source, problem: Problem, joint: Regression, columns: StageColumns) -> _Columns:
    """[W, E, F, V, Y]"""
    w, _, e, y, f, v = columns.roles
    given, names = joint.cross_products, w + e + f + v + y
    source = Mapped(source, lambda block: replace(block, values=columns(block).values[names]))
    if (joint.solution.condition <= MAX_DERIVED_CONDITION).all():
        moments = _combine_moments(given.moments, columns)
    else:
        n_regressors = len(names) - len(y)
        no_noise = Noise.of([0.0] * n_regressors)
        plain = Problem(n_regressors, len(y), no_noise, problem.groups, frequency=problem.frequency)
        moments = accumulate(source, plain, None, lean=False).moments

    relative, floor = given.noise.relative, np.broadcast_to(given.noise.floor, given.moments.anchors.shape)
    with np.errstate(all="ignore"):
        spread = np.sqrt(given.moments.centred_squares() / given.moments.weight[:, None])
        size = spread + abs(given.moments.means())
        first_stage_floor = floor + (relative + FLOAT64_NOISE) * size + FIRST_STAGE_NOISE * spread
    first_stage_floor = np.nan_to_num(first_stage_floor[:, e])
    noise = Noise(
        np.concatenate([relative[w + e], np.zeros(len(f + v)), relative[y]]),
        np.hstack([floor[:, w + e], first_stage_floor, first_stage_floor, floor[:, y]]),
    )
    return _Columns(names, source, CrossProducts(moments, noise, given.log_weights))


def _combine_moments(given: Moments, columns: StageColumns) -> Moments:
    """If [1, W, E, F, V] = A [1, W, Z, E], each about its anchor, then their products are A M A'."""
    w, z, e, y, f, v = columns.roles
    first_stage, n_groups = columns.first_stage, len(given.table)
    units = np.tile(np.eye(1 + given.leading), (n_groups, 1, 1))
    constant, of_w, _, of_e = np.split(units, np.cumsum([1, len(w), len(z)]), axis=1)

    of_v = of_e.copy()
    of_v[:, :, : 1 + len(w + z)] += first_stage.minus_coefficients
    moved = given.anchors[:, w + z + e] - first_stage.anchors  # The first stage may have other anchors.
    of_v[:, :, 0] += np.einsum("gvc,gc->gv", of_v[:, :, 1:], moved)
    combinations = np.concatenate([constant, of_w, of_e, of_e - of_v, of_v], axis=1)

    derived = given.select(w + e + e + e + y, len(w + e + f + v))  # F has the anchor of E,
    derived.anchors[:, len(w + e + f) : derived.leading] = 0.0  # and V has none.
    with serial_blas():
        products = combinations @ given.products()
        among_leading = products[:, :, : 1 + given.leading] @ combinations.swapaxes(1, 2)
    derived.table[:, derived.layout()] = np.dstack([among_leading, products[:, :, 1 + given.leading :]])
    return derived


def _lacks_instruments(second_stage: FittedModel, control: FittedModel, roles: Roles) -> Flags:
    """The rank condition fails where F adds fewer dimensions to W than E does."""
    first = 1 + len(roles.exogenous)
    endogenous = slice(first, first + len(roles.endogenous))
    is_lost = control.solution.kept[:, endogenous] & ~second_stage.solution.kept[:, endogenous]
    return np.asarray(is_lost.any(axis=1))


@np.errstate(all="ignore")
def _structural_rss(control: FittedModel, residual_products: Floats) -> Floats:
    on_residuals = control.solution.coefficients()[:, :, -residual_products.shape[1] :]
    through_residuals = np.einsum("gta,gab,gtb->gt", on_residuals, residual_products, on_residuals)
    rss = control.solution.rss + np.maximum(through_residuals, 0.0)
    rounding = FIRST_STAGE_NOISE**2 * control.within_moments.centred_squares()[:, control.outcomes]
    return np.where((control.solution.rss == 0) & (rss <= rounding), 0.0, rss)
