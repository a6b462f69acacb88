"""Memory follows levels and not rows, and a request that cannot fit is refused before it is tried."""

import json
import sys
import tracemalloc
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import polars as pl
import pytest

import polars_fwl as fwl
from polars_fwl.design import footprint
from tests.support import child

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="reads /proc and caps the data segment")

REQUESTS = {
    "identifier as a factor": 'frame.fwl.ols("y", fwl.factor("id"))',
    "identifier as text": 'frame.fwl.ols("y", "name")',
    "identifier in a scan": 'frame.lazy().fwl.ols("y", "name").collect()',
    "identifier in vif": 'frame.fwl.vif(["x", "name"])',
    "crossed factors": 'frame.fwl.ols("y", fwl.interact(fwl.factor("a"), fwl.factor("b")))',
    "slope per identifier": 'frame.fwl.ols("y", fwl.trend("x", per="id"))',
    "slopes in a transform": 'frame.select(fwl.residualize("y", fwl.interact("x", "name")))',
    "groups times terms": 'frame.fwl.ols("y", fwl.factor("a"), group_by="id")',
    "groups times terms, scanned": 'frame.lazy().fwl.ols("y", fwl.factor("a"), group_by="id").collect()',
    "groups times terms, in a transform": 'frame.select(fwl.residualize("y", *many, group_by="id"))',
    "groups times levels, in a few megabytes": 'frame.fwl.ols("y", fwl.factor(a % 200), group_by=c % 7_000)',
    "groups times levels, in vif": "frame.fwl.vif(fwl.factor(a % 200), group_by=c % 7_000)",
    "groups times robust outcomes": 'frame.fwl.ols(many, fwl.factor(a % 50), group_by="b", vcov="HC1")',
    "levels times dummies": 'frame.fwl.ols("y", fwl.factor("a"), absorb=pl.col("id") // 2)',
    "clusters times dummies": 'frame.fwl.ols("y", fwl.factor("a"), cluster="id")',
    "clusters of two keys": 'frame.fwl.ols("y", fwl.factor("a"), cluster=[c % 5_000, "b"])',
    "covariances": "frame.head(20_000).fwl.ols(many[:60], fwl.factor(a % 600)).vcov()",
    "levels times degree": 'frame.select(fwl.detrend("y", "x", 50, group_by="id"))',
    "levels times waves": 'frame.fwl.ols("y", absorb=fwl.fourier("x", 1.0, 200, per="id"))',
    "degree": 'frame.select(fwl.detrend("y", "x", 10**9))',
    "order": 'frame.fwl.ols("y", fwl.fourier("x", 1.0, 10**9))',
    "period": 'frame.fwl.ols("y", fwl.season("id", 10**9))',
    "leverage of two large effects": 'frame.fwl.ols("y", "x", absorb=["c", "d"], vcov="HC3")',
}
REMEDIES = {  # By the first word of the request's name.
    **dict.fromkeys(["identifier", "crossed", "slope", "slopes", "period", "clusters"], "absorb="),
    "covariances": "Test with wald or contrast",
    **dict.fromkeys(["groups", "levels"], "fit the groups in several calls"),
    "degree": "Absorb time as an effect",
    "order": "Use fwl.season",
    "leverage": 'Use vcov="HC1" or cluster=',
}
REFUSED = """
    import resource
    import numpy as np, polars as pl
    import polars_fwl as fwl

    rng, n = np.random.default_rng(0), 300_000
    keys = {name: rng.integers(0, size, n) for name, size in dict(a=900, b=900, c=50_000, d=50_000).items()}
    frame = pl.DataFrame({"y": rng.random(n), "x": rng.random(n), "id": np.arange(n), **keys})
    frame = frame.with_columns(name=pl.format("id{}", "id"))
    many = [(pl.col("x") * i).sin() for i in range(1, 150)]
    a, c = pl.col("a"), pl.col("c")
    resource.setrlimit(resource.RLIMIT_DATA, (3 * 10**9,) * 2)
    outcomes = {}
    for name, request in json.loads(sys.argv[1]).items():
        try:
            eval(request)
            outcomes[name] = ["ran", ""]
        except (fwl.FwlError, MemoryError) as error:
            outcomes[name] = [type(error).__name__, str(error)]
    print(json.dumps(outcomes))
"""


@pytest.fixture(scope="module")
def outcomes():
    return child.run(REFUSED, json.dumps(REQUESTS), POLARS_MAX_THREADS="2", OPENBLAS_NUM_THREADS="1")


@pytest.mark.parametrize("request_name", REQUESTS)
def test_a_request_that_cannot_fit_is_refused_with_a_remedy(request_name, outcomes):
    kind, message = outcomes[request_name]
    assert kind == "LimitError", message
    assert REMEDIES[request_name.split()[0]] in message


@pytest.mark.parametrize(
    "model",
    [
        {},
        {"intercept": False},
        {"vcov": "HC3"},
        {"cluster": ["a", "b"]},
        {"absorb": ["a", "b"]},
        {"x": [fwl.factor("level"), fwl.trend("t", 2)]},
        {"y": ["y", "z"], "cluster": "a"},
    ],
    ids=str,
)
def test_the_limit_bounds_the_peak(model, monkeypatch):
    """A limit just under the memory that a fit and its tables take must refuse it."""
    rng = np.random.default_rng(0)
    n = 4_000
    keys = {name: rng.integers(size, size=n) for name, size in {"level": 50, "a": 5, "b": 5}.items()}
    frame = pl.DataFrame({"g": np.arange(n) // 20, "t": 2000 + np.arange(n) % 20, **keys})
    frame = frame.with_columns(y=rng.normal(size=n), z=rng.normal(size=n))
    model = {"y": "y", "x": fwl.factor("level"), "group_by": "g", **model}

    def use(rows):
        with pytest.warns(fwl.FwlWarning, match="not ok"):  # A group has only some of the levels.
            fit = rows.fwl.ols(**model)
        return rows.select(fit.predict()), fit.tidy(), fit.glance(), fit.vif()

    use(frame)  # Loading the kernels is no part of the peak.
    tracemalloc.start()
    try:
        use(frame)
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    monkeypatch.setattr(footprint, "ALWAYS_ALLOWED", 0)
    with fwl.Config(memory_budget=peak), pytest.raises(fwl.LimitError, match="200 groups"):
        frame.fwl.ols(**model)
    with fwl.Config(memory_budget=2 * peak):
        use(frame)


def test_no_more_parts_are_in_flight_than_there_is_room_for(monkeypatch):
    n = 6_000
    rng = np.random.default_rng(0)
    frame = pl.DataFrame(
        {
            "g": np.arange(n) % 60,
            **{name: rng.normal(size=n) for name in "yabcdefghijklmnopqrst" if name != "g"},
        }
    )
    x = [name for name in frame.columns if name not in "gy"]
    waiting = []

    class Counting(ThreadPoolExecutor):
        most_waiting = 0

        def submit(self, *arguments):
            future = super().submit(*arguments)
            waiting.append(future)
            result = future.result
            future.result = lambda: waiting.remove(future) or result()
            self.most_waiting = len(waiting) if len(waiting) == 1 else max(self.most_waiting, len(waiting))
            return future

    def in_flight_in_last_pass():
        with Counting(4) as executor:
            parts = fwl.Partitioned([part.lazy() for part in frame.iter_slices(500)], executor=executor)
            assert fwl.ols(parts, "y", x, group_by="g").collect().glance()["n_obs"].sum() == n
        return executor.most_waiting

    assert in_flight_in_last_pass() == 8
    table_bytes = 60 * 20 * 21 * 8
    monkeypatch.setattr(footprint, "ALWAYS_ALLOWED", 0)
    monkeypatch.setattr(footprint, "INPUT_MULTIPLE", 0)
    with fwl.Config(memory_budget=(footprint.GROUP_COPIES + 1) * table_bytes):
        assert in_flight_in_last_pass() == 3


HELD = """
    import numpy as np, polars as pl, pyarrow as pa
    import polars_fwl as fwl

    rows, rng = 10_000, np.random.default_rng(0)
    table = pa.table({
        "y": rng.random(rows),
        "x": rng.random(rows),
        "key": [f"{i % 50:0200}" for i in range(rows)],
        "year": np.arange(rows) % 7,
    })
    held = []

    def fresh_batches(columns, *_):
        # Arrow counts the bytes that are alive exactly, which the operating system does not.
        for _ in range(80):
            held.append(pa.total_allocated_bytes())
            yield pl.DataFrame(table.select(columns or table.column_names).take(np.arange(rows)))

    scan = pl.io.plugins.register_io_source(fresh_batches, schema=pl.DataFrame(table).schema)
    with fwl.Config(batch_rows=rows, memory_budget=0):
        scan.fwl.ols("y", "x", absorb=["key", "year"], cluster="key").collect()
        scan.fwl.residualize("y", "x", group_by="key").select(pl.col("y").std()).collect()
    print(max(held) / table.nbytes)
"""


def test_batches_are_let_go_even_with_long_text_keys():
    batches_held = child.run(HELD, POLARS_MAX_THREADS="2")
    assert 1 < batches_held < 30


@pytest.mark.parametrize("weight", [2**62, 1e30, 1e308])
def test_frequencies_that_cannot_be_counted_are_refused(weight):
    frame = pl.DataFrame({"y": [1, 3, 2, 4], "x": [1, 2, 3, 4], "w": [weight] * 4})
    counted = {"weights": "w", "weights_type": "frequency"}
    with pytest.raises(fwl.LimitError, match="frequency weights in 'w'"):
        frame.fwl.ols("y", "x", **counted)
    with pytest.raises(fwl.LimitError, match="frequency weights in 'w'"):
        frame.fwl.compress(["y", "x"], **counted)
    assert frame.with_columns(w=2**51).fwl.ols("y", "x", **counted).glance()["n_obs"].item() == 2**53
