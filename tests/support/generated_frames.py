"""Small frames of every dtype, with holes, awkward names and extreme values, and how tests run on them."""

import functools
import inspect
import os
import random

import numpy as np
import polars as pl
import pytest

SCALE = float(os.environ.get("FWL_FUZZ_SCALE", "1"))
INTEGERS = [getattr(pl, f"{kind}{bits}") for kind in ("Int", "UInt") for bits in (8, 16, 32, 64, 128)]
NUMBERS = [*INTEGERS, pl.Float16, pl.Float32, *[pl.Float64] * 6, pl.Decimal(12, 2), pl.Boolean]
TEXTS = [pl.String, pl.Categorical, pl.Enum([f"k{i}" for i in reversed(range(40))])]
TIMES = [pl.Date, pl.Datetime("ns"), pl.Datetime("ms", "Europe/Paris"), pl.Duration("us"), pl.Time]
OTHERS = [pl.Binary, pl.Null, pl.Struct({"a": pl.Int64}), pl.List(pl.Int64), pl.Array(pl.Int64, 1)]
ANY = [*NUMBERS, *TEXTS * 2, *TIMES, *OTHERS]
KEYS = [dtype for dtype in ANY if dtype not in (pl.List, pl.Array, pl.Null)]
# Each role has its usual dtypes, and a bound on its values.
ROLES = {
    "y": (NUMBERS, 30),
    "y2": (NUMBERS, 30),
    "x": (NUMBERS, 20),
    "x2": (NUMBERS + TEXTS * 3, 4),
    "effect": (KEYS, 4),
    "effect2": (KEYS, 3),
    "group": (KEYS, 2),
    "time": (INTEGERS + NUMBERS[:-1] + TIMES * 4, 25),
    "weight": (NUMBERS, 4),
    "instrument": (NUMBERS, 20),
    "start": (None, 25),  # Of a treatment. It has the dtype of the time.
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
TICKS_PER_SECOND = {"ms": 10**3, "us": 10**6, "ns": 10**9}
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
    if dtype in (pl.Datetime, pl.Duration):
        return (series * 7 * 3_600 * TICKS_PER_SECOND[dtype.time_unit]).cast(dtype)
    if dtype == pl.Time:
        return (series * 1_800 * TICKS_PER_SECOND["ns"]).cast(dtype)
    return series.cast(dtype)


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
    """A frame with a column for each role. `rng` goes on to choose what is done with it."""

    def __init__(self, seed):
        self.rng = rng = random.Random(seed)
        self.was_judged = False  # Whether it got as far as the check that its test is for.
        length = rng.choices([0, 1, 2, 5, 40, 90], [1, 1, 1, 2, 15, 10])[0]
        has_awkward_names = rng.random() < 0.3
        self.names = dict(
            zip(ROLES, rng.sample(NAMES, len(ROLES)) if has_awkward_names else ROLES, strict=True)
        )
        has_extremes = rng.random() < 0.2
        self.extreme_roles = {role for role in ROLES if has_extremes and rng.random() < 0.4}
        self.columns = {}
        for role, (dtypes, bound) in ROLES.items():
            dtypes = dtypes or [self.columns["time"].dtype]
            is_unusual = rng.random() < 0.03 and role != "start"
            series = column(rng, length + 3, rng.choice(ANY if is_unusual else dtypes), bound)
            if role in self.extreme_roles:
                series = extreme(series, rng)
            self.columns[role] = series.slice(3)  # So that it does not start where its buffers do.
        self.frame = pl.DataFrame({self.names[role]: series for role, series in self.columns.items()})
        if length and rng.random() < 0.3:
            self.frame = pl.concat(self.frame.iter_slices(rng.choice([1, 7])), rechunk=False)

    def drop_repeats(self, *roles):
        """Keep the first row of each combination of some columns."""
        rows = list(zip(*(map(repr, self.columns[role].to_physical()) for role in roles), strict=True))
        firsts = pl.Series([rows.index(row) == i for i, row in enumerate(rows)], dtype=pl.Boolean)
        self.columns = {role: series.filter(firsts) for role, series in self.columns.items()}
        self.frame = self.frame.filter(firsts)

    def some(self, *roles, share=0.55):
        return [role for role in roles if self.rng.random() < share]

    def named(self, roles):
        return [self.names[role] for role in roles]

    def __str__(self):
        columns = [
            f"{role} {name!r} {self.columns[role].dtype.base_type()}" for role, name in self.names.items()
        ]
        return f"{self.frame.height} rows of {', '.join(columns)}; extreme: {sorted(self.extreme_roles)}"


def on_cases(wanted):
    """Run a test on one case after another, until so many have been judged. FWL_FUZZ_SCALE multiplies that.

    A case that is rightly refused for its own faults, or that has nothing to estimate, does not count. So no
    test can pass without comparing numbers. A case depends only on the test's name and its own number.
    """

    def decorate(check):
        @functools.wraps(check)
        def test(request, **parameters):
            needed, n_judged = wanted * SCALE, 0
            for number in range(30 + int(20 * needed)):
                case = Case(f"{request.node.name} {number}")
                print("Case", number)
                try:
                    check(case, **parameters)
                except BaseException as error:
                    error.add_note(f"Case {number}: {case}")
                    raise
                n_judged += case.was_judged
                if n_judged >= needed:
                    return
            pytest.fail(f"Only {n_judged} cases could be judged.")

        case, *others = inspect.signature(check).parameters.values()
        test.__signature__ = inspect.Signature([case.replace(name="request"), *others])
        return test

    return decorate
