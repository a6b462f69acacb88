"""Generated frames go through every public call. The result is right, or a `FwlError`.

Each case depends on its seed alone. Set FWL_FUZZ_CASES to run more of them.
"""

import os
import pickle
import random
from dataclasses import dataclass

import numpy as np
import polars as pl
import pytest
from polars.testing import assert_frame_equal

import polars_fwl as fwl
from polars_fwl.api.rolling_ols import rolling_ols

pytestmark = pytest.mark.filterwarnings("ignore::polars_fwl.FwlWarning")

SEEDS = range(int(os.environ.get("FWL_FUZZ_CASES", "100")))
ONCE_FAILED = [153, 234, 254]
INTEGERS = [getattr(pl, f"{kind}{bits}") for kind in ("Int", "UInt") for bits in (8, 16, 32, 64, 128)]
NUMBERS = [*INTEGERS, pl.Float16, pl.Float32, *[pl.Float64] * 6, pl.Decimal(12, 2), pl.Boolean]
TEXTS = [pl.String, pl.Categorical, pl.Enum([f"k{i}" for i in reversed(range(40))])]
TIMES = [pl.Date, pl.Datetime("ns"), pl.Datetime("ms", "Europe/Paris"), pl.Duration("us"), pl.Time]
OTHERS = [pl.Binary, pl.Null, pl.Struct({"a": pl.Int64}), pl.List(pl.Int64), pl.Array(pl.Int64, 1)]
ANY = [*NUMBERS, *TEXTS * 2, *TIMES, *OTHERS]
KEYS = [dtype for dtype in ANY if dtype not in (pl.List, pl.Array)]
# Each role has its usual dtypes, and a bound on its values.
ROLES = {
    "y": (NUMBERS, 30),
    "y2": (NUMBERS, 30),
    "x": (NUMBERS, 20),
    "x2": (NUMBERS + TEXTS * 3, 4),
    "effect": (ANY, 4),
    "effect2": (ANY, 3),
    "group": (ANY, 2),
    "time": (NUMBERS[:-1] + TIMES * 3, 25),
    "weight": (NUMBERS, 4),
}
NAMES = [
    "*",
    "^a$",
    "^.*$",
    "",
    " ",
    "a b",
    "é☃",
    "_fwl0",
    "position",
    "literal",
    "len",
    "`",
    "a:b",
    "result",
]
EXTREMES = [1e300, -1e300, 1e-300, 5e-324, 1e160, 1e-160, 1e18]


def typed(values, dtype):
    """Small whole numbers, as the nearest thing that the dtype has."""
    series = pl.Series(values, dtype=pl.Int64)
    if dtype in TEXTS or dtype == pl.Binary:
        return ("k" + series.cast(pl.String)).cast(dtype)
    if dtype == pl.Null:
        return pl.Series([None] * len(values))
    if dtype.is_nested():
        wrap = (lambda v: {"a": v}) if dtype == pl.Struct else (lambda v: [v])
        return pl.Series([None if v is None else wrap(v) for v in values], dtype=dtype)
    if dtype == pl.Boolean:
        return series % 2 == 1
    return (series * (3_600_000_000 if dtype in TIMES[1:] else 1)).cast(dtype)


def extreme(series, rng):
    """The column near the limits of its dtype, if it has any."""
    if series.dtype.is_float():
        return (series.cast(pl.Float64) * rng.choice(EXTREMES)).cast(series.dtype)
    if series.dtype.is_integer():
        top, bottom = pl.select(top=series.dtype.max(), bottom=series.dtype.min()).row(0)
        ends = rng.choice([[top], [top, bottom]])
        values = [v if v is None else top - v if rng.choice(ends) == top else bottom + v for v in series]
        return pl.Series(values, dtype=series.dtype)
    return series


def column(rng, length, dtype, bound):
    values = [rng.randrange(bound) for _ in range(length)]
    shape = rng.choices(["plain", "holes", "null", "constant", "distinct"], [24, 8, 0.3, 1, 1])[0]
    values = {
        "plain": values,
        "holes": [None if rng.random() < 0.1 else value for value in values],
        "null": [None] * length,
        "constant": values[:1] * length,
        "distinct": [i % 40 for i in range(length)],
    }[shape]
    series = typed(values, dtype)
    if dtype.is_float() and length and rng.random() < 0.2:
        series = series.scatter(rng.randrange(length), rng.choice([np.nan, np.inf, -np.inf]))
    return series


class Case:
    """A frame with a column for each role, and the choices of a model over it."""

    def __init__(self, seed):
        self.rng = rng = random.Random(seed)
        length = rng.choices([0, 1, 2, 5, 40, 90], [1, 1, 1, 2, 10, 5])[0]
        awkward = rng.random() < 0.3
        self.names = dict(zip(ROLES, rng.sample(NAMES, len(ROLES)) if awkward else ROLES, strict=True))
        self.is_tame = rng.random() < 0.8
        columns = {}
        for role, (dtypes, bound) in ROLES.items():
            series = column(rng, length + 3, rng.choice(ANY if rng.random() < 0.03 else dtypes), bound)
            columns[role] = series if self.is_tame or rng.random() < 0.6 else extreme(series, rng)
        self.has_usual_dtypes = all(
            columns[role].dtype in (KEYS if dtypes is ANY else dtypes) for role, (dtypes, _) in ROLES.items()
        )
        self.columns = {role: series.slice(3) for role, series in columns.items()}
        frame = pl.DataFrame({self.names[role]: series for role, series in self.columns.items()})
        if length and rng.random() < 0.3:
            frame = pl.concat(frame.iter_slices(rng.choice([1, 7])), rechunk=False)
        self.frame, self.batch_rows = frame, rng.choice([17, 1_000])
        self.x, self.absorb = self.some("x", "x2"), self.some("effect", "effect2")
        self.group, self.weight = self.some("group", share=0.3), self.some("weight", share=0.3)

    def some(self, *roles, share=0.55):
        return [role for role in roles if self.rng.random() < share]

    def named(self, roles):
        return [self.names[role] for role in roles]

    def options(self):
        return {
            "group_by": self.named(self.group) or None,
            "weights": next(iter(self.named(self.weight)), None),
        }

    def term(self):
        time, effect, effect2, x = self.named(["time", "effect", "effect2", "x"])
        per, temporal = self.rng.choice([None, effect]), self.columns["time"].dtype.is_temporal()
        terms = [
            fwl.trend(time, self.rng.choice([1, 2]), per),
            fwl.season(time, self.rng.choice(["day_of_week", "hour_of_day"]) if temporal else 3, per),
            fwl.fourier(time, "7d" if temporal else 7, 1, per),
            fwl.interact(x, effect2),
            fwl.factor(effect2),
        ]
        return self.rng.choice(terms)

    def covariance(self):
        time, effect, effect2 = self.named(["time", "effect", "effect2"])
        every = self.rng.choice([None, "1d" if self.columns["time"].dtype.is_temporal() else 2])
        serial = [fwl.DriscollKraay(time, 2, every), fwl.NeweyWest(time, 2, [effect, effect2], every)]
        clusters = [fwl.Cluster(effect), fwl.Cluster(effect2, time)]
        return self.rng.choice(["iid", "HC0", "HC1", "HC2", "HC3", *serial, *clusters])

    def __str__(self):
        dtypes = {role: (self.names[role], series.dtype) for role, series in self.columns.items()}
        return f"{self.frame.height} rows of {dtypes}; {self.x} | {self.absorb}, {self.options()}"


def numbers(series):
    return series.cast(pl.Float64).to_numpy()


def dummies(series, null_is_level=False):
    """(rows, levels), with NaN in rows whose key is missing."""
    labels = np.array([repr(value) for value in series.to_physical()], dtype=str)
    matrix = (labels[:, None] == np.unique(labels)).astype(float)
    if not null_is_level:
        matrix[np.isin(labels, ["None", "nan", "inf", "-inf"])] = np.nan
    return matrix


def true_residuals(case, outcomes=("y",)):
    """Of the first outcome, from the dummy regression on the rows that all the outcomes have."""
    columns, length = case.columns, case.frame.height
    parts = [np.ones(length), *(dummies(columns[role]) for role in case.absorb)]
    parts += [dummies(columns[x]) if columns[x].dtype in TEXTS else numbers(columns[x]) for x in case.x]
    design, targets = np.column_stack(parts), np.column_stack([numbers(columns[y]) for y in outcomes])
    weights = numbers(columns["weight"]) if case.weight else np.ones(length)
    usable = np.isfinite(np.column_stack([design, targets, weights])).all(axis=1) & (weights > 0)
    residuals = np.full(length, np.nan)
    for group in dummies(columns["group"], True).T if case.group else [np.ones(length)]:
        rows = usable & (group == 1)
        roots, y = np.sqrt(weights[rows]), targets[rows, 0]
        estimates = np.linalg.lstsq(design[rows] * roots[:, None], y * roots, rcond=1e-10)[0]
        residuals[rows] = y - design[rows] @ estimates
    return residuals, weights


def assert_true_residuals(case, series, outcomes=("y",)):
    if case.is_tame:
        expected, weights = true_residuals(case, outcomes)
        observed = np.isfinite(weights) & (weights > 0)  # Other rows may get a prediction.
        np.testing.assert_allclose(series.to_numpy()[observed], expected[observed], atol=1e-7)


@dataclass
class Refused:
    kind: type


def attempt(call):
    try:
        return call()
    except fwl.FwlError as error:
        return Refused(type(error))


def assert_no_nan(frame):
    for series in plain_names(frame):
        if series.dtype == pl.Struct:
            assert_no_nan(series.struct.unnest())
        assert not (series.dtype.is_float() and series.is_nan().any())


def assert_same(case, eager, lazy):
    """Extreme values are compared by shape alone, since rounding then decides ranks."""
    if isinstance(eager, Refused) or isinstance(lazy, Refused):
        assert (type(eager), getattr(eager, "kind", None)) == (type(lazy), getattr(lazy, "kind", None))
        return
    assert (eager.schema, eager.height) == (lazy.schema, lazy.height)
    if case.is_tame:
        assert_frame_equal(plain_names(eager), plain_names(lazy), rel_tol=1e-6, abs_tol=1e-7)


def plain_names(frame):
    return pl.DataFrame([series.alias(f"c{i}") for i, series in enumerate(frame)])


@pytest.fixture(params=sorted({*SEEDS, *ONCE_FAILED}))
def case(request):
    case = Case(request.param)
    print(case)
    with fwl.Config(batch_rows=case.batch_rows, memory_budget=case.rng.choice([0, 10**8])):
        yield case


def test_expressions(case):
    y, time = case.named(["y", "time"])
    x, absorb, options = case.named(case.x), case.named(case.absorb), case.options()
    season = "day_of_week" if case.columns["time"].dtype.is_temporal() else 3
    chosen = pl.int_range(pl.len()) % 3 > 0
    others = [
        lambda: fwl.demean(y, *absorb, keep_mean=True, **options),
        lambda: fwl.detrend(y, time, 2, **options),
        lambda: fwl.detrend(y, fit_on=chosen, **options),
        lambda: fwl.deseasonalize(y, time, season, trend=1, **options),
        lambda: fwl.deseasonalize(y, time, season, keep_trend=True, **options),
        lambda: fwl.project(y, *x, case.term(), absorb=absorb, fit_on=chosen, **options),
    ]
    residuals = attempt(lambda: case.frame.select(fwl.residualize(y, *x, absorb=absorb, **options)))
    if isinstance(residuals, Refused):
        assert not (case.is_tame and case.has_usual_dtypes)
    else:
        assert_no_nan(residuals)
        assert_true_residuals(case, residuals.to_series())
    expr = case.rng.choice(others)()
    eager = attempt(lambda: case.frame.select(expr))
    assert_same(case, eager, attempt(lambda: case.frame.lazy().select(expr).collect()))
    if not isinstance(eager, Refused):
        assert_no_nan(eager)
        assert (eager.schema, eager.height) == ({y: pl.Float64}, case.frame.height)


def test_frame_transform(case):
    def run(frame):
        outcomes, x, absorb = (case.named(roles) for roles in (["y", "y2"], case.x, case.absorb))
        return frame.fwl.residualize(outcomes, x, absorb=absorb, **case.options())

    eager = attempt(lambda: run(case.frame))
    assert_same(case, eager, attempt(lambda: run(case.frame.lazy()).collect()))
    if not isinstance(eager, Refused):
        assert_no_nan(eager[:, :2])
        assert_true_residuals(case, eager.to_series(0), ["y", "y2"])


def test_fit_is_the_dummy_regression(case):
    def run(frame):
        y, x, absorb = (case.named(roles) for roles in (["y"], case.x, case.absorb))
        return frame.fwl.ols(y, x, absorb=absorb, drop_singletons=False, **case.options()).augment(frame)

    eager = attempt(lambda: run(case.frame))
    assert_same(case, eager, attempt(lambda: run(case.frame.lazy()).collect()))
    if not isinstance(eager, Refused):
        assert_no_nan(eager[:, -2:])
        assert_true_residuals(case, eager["residual"])


def test_tables(case):
    y, x, absorb = (case.named(roles) for roles in (["y", *case.some("y2", share=0.2)], case.x, case.absorb))
    case.rng.choice([x, absorb, []]).append(case.term())
    options = case.options() | {"absorb": absorb}
    model = options | {"vcov": case.covariance(), "intercept": case.rng.random() < 0.8}
    print(x, model)
    eager = attempt(lambda: case.frame.fwl.ols(y, x, **model))
    lazy = attempt(lambda: case.frame.lazy().fwl.ols(y, x, **model).collect())
    if isinstance(eager, Refused) or isinstance(lazy, Refused):
        return assert_same(case, eager, lazy)
    lazy, keys = pickle.loads(pickle.dumps(lazy)), len(case.group)
    # Tests of a perfect fit are ratios of rounding errors.
    stable = {"tidy": ["term", "estimate", "status"], "glance": ["status", "n_obs", "df_resid"]}
    for name in ("tidy", "glance", "vcov", "vif", "effects"):
        tables = [getattr(fit, name)() for fit in (eager, lazy)]
        for table in tables:
            assert_no_nan(table[:, keys:])
        assert_same(case, *(table[stable.get(name, ["outcome"])] for table in tables))
    for call, start in (
        (lambda: eager.wald(f"`{eager.tidy()['term'].last()}` = 1"), keys),
        (lambda: eager.augment(case.frame, diagnostics=True), len(ROLES)),
        (lambda: case.frame.select(eager.predict(), eager.residuals()), 0),
        (lambda: case.frame.fwl.vif(x, **options), keys),
        (lambda: case.frame.lazy().fwl.vif(x, **options).collect(), keys),
    ):
        if not isinstance(table := attempt(call), Refused):
            assert_no_nan(table[:, start:])
    assert repr(eager)
    return None


def test_rolling_and_cross_sections(case):
    y, time, period = case.named(["y", "time", "effect2"])
    x, options = case.named(["x", *case.some("x2", share=0.2)]), case.options()
    window = case.rng.choice([{"window": 6}, {"window": 6, "time": time}, {"window": "5d", "time": time}])
    expr = rolling_ols(y, *x, min_samples=4, **window, **options)
    for run, last in (
        (lambda frame: frame.select(expr.struct.unnest()), None),
        (lambda frame: frame.fwl.fama_macbeth(y, x, time=period, lags=1).tidy(), 3),
    ):
        eager = attempt(lambda run=run, last=last: run(case.frame)[:, :last])
        assert_same(
            case, eager, attempt(lambda run=run, last=last: run(case.frame.lazy()).collect()[:, :last])
        )
        if not isinstance(eager, Refused):
            assert_no_nan(run(case.frame))
