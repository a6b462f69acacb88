import io
import json
import pickle
import struct
import tracemalloc
import zipfile

import numpy as np
import polars as pl
import pyarrow as pa
import pytest

import polars_fwl as fwl
from tests.support.damage import arrow_bytes, edited, flipped, forged, members_of, pick, truncated, zipped
from tests.support.saved_fits import FITS, answers, fitted, loaded, panel, saved

REGRESSION = "samples/0/regression"


@pytest.fixture(scope="module")
def files():
    frame = panel()
    return {name: saved(fitted(make, frame)) for name, make in FITS.items()}


def with_json(members, change, name="fit.json"):
    change(contents := json.loads(members[name]))
    return members | {name: json.dumps(contents).encode()}


def with_table(members, name, change):
    return members | {name: arrow_bytes(change(pa.ipc.open_file(members[name]).read_all()))}


def with_column(name, values):
    return lambda table: table.set_column(table.column_names.index(name), name, values(table[name]))


def test_a_foreign_file_is_called_so(files, tmp_path):
    panel().write_parquet(parquet := io.BytesIO())
    others = [b"not a fit", parquet.getvalue(), pickle.dumps(loaded(files["plain"])), zipped({"a.txt": b""})]
    for data in [*others, zipped({"format.json": b'{"format": "other", "version": 2}'})]:
        (path := tmp_path / "model.bin").write_bytes(data)
        with pytest.raises(fwl.DataError, match=r"model\.bin' is not a saved fit"):
            fwl.load(path)


def test_a_newer_file_is_called_so_whatever_else_it_holds():
    with pytest.raises(fwl.DataError, match=r"newer polars-fwl\. It has format 2"):
        loaded(zipped({"format.json": b'{"format": "polars-fwl fit", "version": 2}', "other": b""}))


def test_a_damaged_file_is_called_so(files):
    data, members = files["plain"], members_of(files["plain"])
    edit = with_json(members, lambda fit: fit["model"].update(conf_level=0.9))
    lost = {name: members[name] for name in list(members)[:-1]}
    for spoiled in [
        b"",
        b"PK",
        data[:-1],
        data[:2000] + bytes(500) + data[2500:],
        zipped(edit),
        zipped(lost),
    ]:
        with pytest.raises(fwl.DataError, match="is damaged"):
            loaded(spoiled)


def test_any_damage_gives_an_error_or_the_same_fit(files):
    rng, n_refused = np.random.default_rng(0), 0
    for _ in range(200):
        data = pick(rng, files.values())
        for spoiled in (flipped(data, rng), truncated(data, rng), zipped(edited(members_of(data), rng))):
            try:
                assert saved(loaded(spoiled)) == data
            except fwl.DataError:
                n_refused += 1
    assert n_refused > 550


@pytest.mark.filterwarnings("ignore::RuntimeWarning")  # Its numbers may be anything.
def test_a_forged_checksum_gives_an_error_or_a_fit_that_can_be_used(files):
    rng, fits = np.random.default_rng(0), []
    frame = panel().with_columns(pl.col("size").log().alias("size.log()"), late=pl.col("firm") > 5)
    for _ in range(100):
        try:
            fits.append(loaded(forged(edited(members_of(pick(rng, files.values())), rng, header_too=False))))
        except fwl.DataError as error:
            assert "is damaged" in str(error)
    assert 0 < len(fits) < 50
    assert all(answers(fit, frame)["glance"].height for fit in fits)


@pytest.mark.parametrize(
    "name, member, change, message",
    [
        ("effects", f"{REGRESSION}/absorbed/0.arrow", lambda table: table[:-1], "11 rows, not 12"),
        ("effects", "keys/1.arrow", lambda table: table.take([0] * 12), "repeats a level"),
        ("slopes", "keys/1.arrow", lambda table: table.take([*range(1, 12), 0]), "other groups"),
        ("events", f"{REGRESSION}/clusters.arrow", lambda table: table[:-1], "11 rows, not 12"),
        ("plain", f"{REGRESSION}/groups.arrow", with_column("pivots", lambda _: [[1.0]]), "wrong shape"),
        ("plain", f"{REGRESSION}/groups.arrow", with_column("rank", lambda _: [[3]]), "wrong shape or type"),
        ("plain", f"{REGRESSION}/groups.arrow", with_column("n_obs", lambda _: [[1e300]]), "not a count"),
        ("plain", f"{REGRESSION}/groups.arrow", lambda table: table.drop_columns("rss"), "lacks 'rss'"),
        (
            "effects",
            f"{REGRESSION}/absorbed/1.arrow",
            with_column("component", lambda codes: [[2**40] * len(codes)]),
            "out of range",
        ),
    ],
)
def test_wrong_shapes_and_codes_are_found(files, name, member, change, message):
    with pytest.raises(fwl.DataError, match=message):
        loaded(forged(with_table(members_of(files[name]), member, change)))


def test_a_level_past_the_end_is_found(files):
    def change(fit):
        fit["samples"][0]["regression"]["columns"][-1]["level"] = 3

    with pytest.raises(fwl.DataError, match="'level' is out of range"):
        loaded(forged(with_json(members_of(files["groups"]), change)))


def refusal_of_bomb(data):
    """Its message. Neither Python nor Arrow may have taken much memory."""
    assert len(data) < 300_000
    pool, previous = pa.proxy_memory_pool(pa.default_memory_pool()), pa.default_memory_pool()
    pa.set_memory_pool(pool)
    tracemalloc.start()
    try:
        with pytest.raises(fwl.DataError, match="is damaged") as caught:
            loaded(data)
        assert tracemalloc.get_traced_memory()[1] + pool.max_memory() < 10_000_000
    finally:
        tracemalloc.stop()
        pa.set_memory_pool(previous)
        POOLS.append(pool)
    return str(caught.value)


POOLS = []  # A pool must outlive its buffers.


def test_a_zip_bomb_is_not_unpacked(files):
    bomb = forged(members_of(files["plain"]) | {"big.arrow": bytes(50_000_000)}, zipfile.ZIP_DEFLATED)
    assert "far more than its size" in refusal_of_bomb(bomb)
    understated = bomb.replace(struct.pack("<I", 50_000_000), struct.pack("<I", 50))
    assert "cannot be read" in refusal_of_bomb(understated)


def test_an_arrow_bomb_is_not_unpacked(files):
    members, name = members_of(files["effects"]), "keys/1.arrow"
    compressed = arrow_bytes(pa.table({"0": np.zeros(10_000_000, np.int64)}), compression="zstd")
    assert "uncompressed" in refusal_of_bomb(forged(members | {name: compressed}))
    nulls = arrow_bytes(pa.table({"0": pa.Array.from_buffers(pa.null(), 2**30, [None])}))
    assert "wrong types" in refusal_of_bomb(forged(members | {name: nulls}))
    bits = arrow_bytes(pa.table({"0": np.zeros(7_000_000, bool)}))
    booleans = with_json(members | {name: bits}, lambda fit: fit["keys"][1].update(dtypes=["boolean"]))
    assert "repeats a level" in refusal_of_bomb(forged(booleans, zipfile.ZIP_DEFLATED))
    overstated = members[name].replace(struct.pack("<q", 12), struct.pack("<q", 2**33))
    assert "not valid Arrow" in refusal_of_bomb(forged(members | {name: overstated}))


@pytest.mark.parametrize(
    "regressors, message",
    [
        ([{"term": "trend", "time": "x", "degree": 1, "per": ["z"] * 60}], "10,000 terms"),
        ([{"term": "fourier", "time": "x", "period": 7, "order": 200, "per": []}] * 1000, "10,000 terms"),
        ([{"term": "interact", "parts": ["x"] * 20_000}], "wrong parts"),
        ([{"formula": "I(" + "(" * 60 + "x" + " > 1)" * 60 + ")"}], "within each other"),
        ([{"formula": "I(" + "_+" * 50_000 + "x)"}], "10,000 characters"),
        ([{"formula": "I(" + "x+" * 4_000 + "x)"}], "no valid model"),
        ([{"formula": "__import__('os').getpid()"}], "not a function"),
    ],
)
def test_a_model_cannot_expand_or_run_code(files, regressors, message):
    members = with_json(members_of(files["plain"]), lambda fit: fit["model"].update(regressors=regressors))
    assert message in refusal_of_bomb(forged(members))
