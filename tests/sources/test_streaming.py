"""Lazy input gives what a frame in memory gives, and reads no more than it needs."""

import numpy as np
import polars as pl
import pyarrow as pa
import pyarrow.dataset as ds
import pytest

import polars_fwl as fwl
from tests.support.marks import may_warn
from tests.support.scale_data import MODELS, THREE_EFFECTS, Source, X, ols, panel
from tests.support.truth import assert_same_fit, assert_same_table

PANEL = panel()
CLUSTERED = {"absorb": "firm", "cluster": "firm"}
ENGINES = ["streaming", "in-memory"]


@pytest.fixture(autouse=True)
def small_batches():
    with fwl.Config(batch_rows=250):
        yield


@pytest.mark.parametrize("name", MODELS)
@may_warn("repaired")
def test_every_model_agrees_at_any_batch_size(name, keeping):
    expected = ols(PANEL, MODELS[name])
    for rows in (53, 899):
        with fwl.Config(batch_rows=rows):
            assert_same_fit(ols(PANEL.lazy(), MODELS[name]).collect(), expected)


def test_batches_of_one_row(keeping):
    frame, model = panel(workers=12, years=5), {"absorb": ["worker", "year"], "cluster": "worker"}
    with fwl.Config(batch_rows=1):
        assert_same_fit(ols(frame.lazy(), model).collect(), ols(frame, model))


@pytest.mark.parametrize("options", [{}, {"absorb": THREE_EFFECTS}, {"group_by": "region", "weights": "w"}])
def test_vif(options):
    lazy, expected = (
        PANEL.lazy().fwl.vif([*X, "sector"], **options),
        PANEL.fwl.vif([*X, "sector"], **options),
    )
    assert lazy.collect_schema() == expected.schema
    assert_same_table(lazy.collect(), expected)


@pytest.mark.parametrize("engine", ENGINES)
def test_lazy_tables_have_their_schema_before_any_read(engine):
    source, model = Source(PANEL), MODELS["everything"]
    lazy, fit = ols(source.scan(), model), ols(PANEL, model)
    pairs = [(getattr(lazy, t)(), getattr(fit, t)()) for t in ("tidy", "glance", "vcov", "vif", "effects")]
    pairs.append((lazy.wald("x1 = 1"), fit.wald("x1 = 1")))
    assert [table.collect_schema() for table, _ in pairs] == [table.schema for _, table in pairs]
    assert not source.passes
    for table, expected in pairs:
        assert_same_table(table.collect(engine=engine), expected)
    later = lazy.tidy().filter(pl.col("term") == "x1").select("estimate").head(2)
    assert_same_table(later.collect(engine=engine), fit.tidy().filter(term="x1").select("estimate").head(2))


@pytest.mark.parametrize("kind", ["parquet", "csv", "ipc", "ndjson"])
def test_files_and_globs(kind, tmp_path):
    for i, part in enumerate(PANEL.iter_slices(400)):
        getattr(part, f"write_{kind}")(tmp_path / f"{i}.{kind}")
    scan = getattr(pl, f"scan_{kind}")
    assert_same_fit(ols(scan(tmp_path / f"*.{kind}"), CLUSTERED).collect(), ols(PANEL, CLUSTERED))
    assert_same_fit(ols(scan(tmp_path / f"0.{kind}"), CLUSTERED).collect(), ols(PANEL[:400], CLUSTERED))


def test_hive_partitions_in_polars_and_pyarrow(tmp_path):
    PANEL.cast({"year": pl.Int32}).write_parquet(tmp_path, partition_by="year")
    model = {"x": ["x1", "sector"], "absorb": ["firm", "year"], "cluster": "year"}
    for data in (pl.scan_parquet(tmp_path), ds.dataset(tmp_path, partitioning="hive")):
        assert_same_table(ols(data, model).tidy().collect(), ols(PANEL, model).tidy())


def test_a_dataset_is_not_asked_for_unused_columns(tmp_path):
    # The second file's notes cannot be cast to the dataset's type, so reading them would fail.
    PANEL[:400].with_columns(notes=1).write_parquet(tmp_path / "0.parquet")
    PANEL[400:].with_columns(notes=pl.lit("text")).write_parquet(tmp_path / "1.parquet")
    dataset = ds.dataset(tmp_path)
    with pytest.raises(pa.ArrowInvalid):
        dataset.to_table()
    assert_same_fit(ols(dataset, CLUSTERED).collect(), ols(PANEL, CLUSTERED))


def test_a_filtered_dataset_keeps_its_filter():
    dataset = ds.dataset(PANEL.drop("sector").to_arrow()).filter(ds.field("year") > 2002)
    assert_same_fit(ols(dataset, CLUSTERED).collect(), ols(PANEL.filter(pl.col("year") > 2002), CLUSTERED))


@pytest.mark.parametrize(
    "query",
    [
        lambda rows: rows.filter(pl.col("x1") > -1),
        lambda rows: rows.drop("y").join(rows.select("row", "y"), on="row"),
        lambda rows: rows.group_by("firm", "year").agg(pl.col("y", *X).mean()),
        lambda rows: rows.with_columns(pl.col("x1").shift().over("worker", order_by="year")),
    ],
    ids=["filter", "join", "group_by", "window"],
)
def test_queries_upstream(query, keeping):
    scan = query(Source(PANEL).scan())
    assert_same_fit(ols(scan, CLUSTERED).collect(), ols(scan.collect(), CLUSTERED))


def test_an_input_that_is_not_row_wise_spans_batches(keeping):
    model = {"x": pl.col("x1").shift().alias("lag"), "group_by": "region", "vcov": "HC1"}
    assert_same_fit(ols(PANEL.lazy(), model).collect(), ols(PANEL, model))


def test_only_the_columns_in_use_are_read():
    source = Source(PANEL)
    ols(source.scan(), CLUSTERED).collect()
    assert source.passes == [{"y", *X, "firm"}]


@pytest.mark.parametrize("engine", ENGINES)
def test_tables_collected_together_share_one_fit(engine):
    source = Source(PANEL)
    fit = ols(source.scan(), {})
    tidy, glance, _ = pl.collect_all([fit.tidy(), fit.glance().select("n_obs"), fit.vcov()], engine=engine)
    assert (len(source.passes), tidy.height, glance.item()) == (1, 3, PANEL.height - 2)


def test_different_fits_collected_together_stay_apart():
    models = [{"x": "x1"}, {"x": "x2"}]
    tables = pl.collect_all([ols(PANEL.lazy(), model).tidy() for model in models])
    for table, model in zip(tables, models, strict=True):
        assert_same_table(table, ols(PANEL, model).tidy())


def test_levels_first_seen_in_the_last_batch(keeping):
    # The new sector sorts first, so it also becomes the reference.
    late = PANEL[10:40].with_columns(
        sector=pl.when(pl.col("row") % 2 == 0).then(pl.lit("A", pl.Categorical)).otherwise("sector"),
        firm=pl.lit("a new firm"),
    )
    frame = pl.concat([PANEL, late, late.with_columns(region=pl.lit("north"))])
    for model in ({"x": ["x1", "sector"], **CLUSTERED}, {"group_by": "region"}):
        assert_same_fit(ols(frame.lazy(), model).collect(), ols(frame, model))


@pytest.mark.filterwarnings("ignore:Missing values left out")
def test_large_integers_after_a_long_run_of_nulls(keeping):
    steps = np.arange(3_000)
    frame = pl.DataFrame({"x": 2**60 + steps, "y": 2.0 * steps + steps % 3})
    frame = frame.with_columns(pl.when(pl.int_range(pl.len()) > 2_000).then("x"))
    assert_same_table(frame.lazy().fwl.ols("y", "x").tidy().collect(), frame.fwl.ols("y", "x").tidy())


@may_warn("1 of 2 fits are not ok")
def test_one_huge_integer_at_the_start_costs_the_other_rows_no_digits(keeping):
    steps = np.arange(3_000)
    frame = pl.DataFrame(
        {"x": [*[2**62] * 1_500, *steps[:1_500]], "y": steps % 1_500 + steps % 3, "g": steps // 1_500}
    )
    slope = frame.lazy().fwl.ols("y", "x", group_by="g").tidy().collect()["estimate"].last()
    assert slope == pytest.approx(np.polyfit(steps[:1_500], frame["y"][1_500:], 1)[0], rel=1e-12)


def residualized(frame):
    return frame.fwl.residualize(["y", "x1"], "x2", absorb=["firm", "year"], weights="w", suffix="_left")


def augmented(frame):
    return ols(frame, MODELS["three effects"]).augment(frame, diagnostics=True)


def augmented_by_a_finished_fit(frame):
    return ols(PANEL, CLUSTERED).augment(frame)


@pytest.mark.parametrize("rows", [residualized, augmented, augmented_by_a_finished_fit])
class TestRows:
    def test_sink_keeps_their_order(self, rows, keeping, tmp_path):
        PANEL.write_parquet(tmp_path / "in.parquet", row_group_size=100)
        rows(pl.scan_parquet(tmp_path / "in.parquet")).sink_parquet(tmp_path / "out.parquet")
        assert_same_table(pl.read_parquet(tmp_path / "out.parquet"), rows(PANEL))

    @pytest.mark.parametrize("engine", ENGINES)
    def test_later_steps_do_not_change_the_fit(self, rows, engine, keeping):
        expected, lazy = rows(PANEL), rows(PANEL.lazy())
        new, recent = expected.columns[-1], pl.col("year") > 2004
        for step in [
            lambda frame: frame.filter(recent).select(new),
            lambda frame: frame.filter(pl.col(new) > 0.001).select("row"),
            lambda frame: frame.filter(recent).head(300),
            lambda frame: frame.head(300).filter(recent),
            lambda frame: frame.filter(pl.col("year") < 0),
            lambda frame: frame.head(0),
            lambda frame: frame.slice(400, 7).select(new, "firm"),
            lambda frame: frame.tail(3),
            lambda frame: frame.select(pl.len()),
            lambda frame: frame.with_row_index().filter(recent),
            lambda frame: frame.top_k(3, by="x1").sort("x1"),
        ]:
            assert_same_table(step(lazy).collect(engine=engine), step(expected))


def test_an_empty_source(keeping):
    empty = PANEL.lazy().filter(pl.col("year") < 0)
    assert_same_table(residualized(empty).collect(), residualized(PANEL).clear())
    assert ols(empty, {"group_by": "region"}).tidy().collect().is_empty()
    with pytest.raises(fwl.DataError):
        ols(empty, CLUSTERED).collect()


CHANGES = {
    "one value": PANEL.with_columns(PANEL["y"].clone().scatter(17, 0.0)),
    "one row fewer": PANEL[:-1],
    "no rows": PANEL.clear(),
    "a new level": PANEL.with_columns(PANEL["firm"].clone().scatter(17, "new")),
    "keys shuffled": PANEL.with_columns(pl.col("firm").shuffle(1)),
    "one column shuffled": PANEL.with_columns(pl.col("x1").shuffle(1)),
    "a new null": PANEL.with_columns(PANEL["x1"].clone().scatter(17, None)),
}


@pytest.mark.parametrize("change", CHANGES)
@pytest.mark.parametrize("run", [lambda scan: ols(scan, CLUSTERED).tidy(), residualized])
def test_a_source_that_changes_before_the_last_pass(run, change, not_kept):
    steady = Source(PANEL)
    run(steady.scan()).collect()
    changing = Source(*[PANEL] * (len(steady.passes) - 1), CHANGES[change])
    with pytest.raises(fwl.SourceChangedError, match="different rows"):
        run(changing.scan()).collect()


@pytest.mark.parametrize("model", [{"vcov": "HC1"}, {"group_by": "year"}, {"x": ["x1", "sector"]}, CLUSTERED])
def test_samples_of_one_size_are_told_apart(model, not_kept):
    source = Source(*(PANEL.sample(600, seed=seed) for seed in range(5)))
    with pytest.raises(fwl.SourceChangedError):
        ols(source.scan(), model).collect()


def test_a_plain_fit_that_loses_digits_runs_again_and_notices_a_change(spilled):
    close = PANEL.with_columns(x2=pl.col("x1") + 1e-6 * pl.col("x2"))
    plain, steady = Source(PANEL), Source(close)
    assert_same_fit(ols(plain.scan(), {}).collect(), ols(PANEL, {}))
    assert_same_fit(ols(steady.scan(), {}).collect(), ols(close, {}))
    assert (len(plain.passes), len(steady.passes)) == (1, 2)
    with pytest.raises(fwl.SourceChangedError):
        ols(Source(close, close.with_columns(CHANGES["one value"]["y"])).scan(), {}).collect()


def test_an_unseeded_sample_is_refused_and_a_seeded_one_fits(not_kept):
    def sample(seed):
        return PANEL.lazy().filter(pl.int_range(pl.len()).shuffle(seed) < 600)

    with pytest.raises(fwl.SourceChangedError, match="Seed it"):
        ols(sample(None), {"vcov": "HC1"}).collect()
    assert_same_fit(ols(sample(1), CLUSTERED).collect(), ols(sample(1).collect(), CLUSTERED))


def test_a_file_replaced_between_passes(not_kept, tmp_path):
    path = tmp_path / "data.parquet"
    PANEL.write_parquet(path)

    def replace_file(batch):
        CHANGES["one value"].write_parquet(tmp_path / "new.parquet")
        (tmp_path / "new.parquet").replace(path)
        return batch

    scan = pl.scan_parquet(path).map_batches(replace_file)
    with pytest.raises(fwl.SourceChangedError):
        ols(scan, {"vcov": "HC1"}).collect()


@pytest.mark.parametrize("dtype", [pl.Float64, pl.Float32])
def test_another_row_order_and_the_rounding_of_sums_are_no_change(dtype, not_kept):
    def totals(seed):
        shuffled = PANEL.sample(fraction=1, shuffle=True, seed=seed).drop_nulls("x2")
        rounded_midway = pl.col("y", *X, "w").cast(dtype).sum()
        halves = shuffled.group_by("firm", "year", pl.int_range(pl.len()) % 2).agg(rounded_midway)
        return halves.group_by("firm", "year").agg(rounded_midway)

    model = {**CLUSTERED, "weights": "w"}
    assert not totals(0).sort("firm", "year").equals(totals(1).sort("firm", "year"))
    got = ols(Source(*map(totals, range(5))).scan(), model).collect().tidy()
    np.testing.assert_allclose(got["std_error"], ols(totals(0), model).tidy()["std_error"], rtol=1e-5)


def ways_to_run(scan, folder, **options):
    return [
        lambda: ols(scan, options).collect(),
        lambda: ols(scan, options).tidy().collect(),
        lambda: ols(scan, options).tidy().collect(engine="in-memory"),
        lambda: ols(scan, options).augment(scan).sink_parquet(folder / "out.parquet"),
        lambda: scan.fwl.vif(X, **options).collect(),
        lambda: scan.fwl.residualize("y", X, **options).collect(),
        lambda: scan.fwl.residualize("y", X, **options).sink_parquet(folder / "out.parquet"),
    ]


@pytest.mark.parametrize("damage", [lambda path: path.unlink(), lambda path: path.write_bytes(b"x" * 100)])
def test_a_missing_or_corrupt_file_keeps_the_error_of_polars(damage, tmp_path):
    paths = [tmp_path / "0.parquet", tmp_path / "1.parquet"]
    for path in paths:
        PANEL.write_parquet(path)
    damage(paths[1])
    with pytest.raises((OSError, pl.exceptions.PolarsError)) as expected:
        pl.scan_parquet(paths).collect()
    for run in ways_to_run(pl.scan_parquet(paths), tmp_path):
        with pytest.raises(expected.type) as got:
            run()
        assert str(got.value).splitlines()[0] == str(expected.value).splitlines()[0]


def test_our_errors_keep_their_type(keeping, tmp_path):
    for run in ways_to_run(PANEL.lazy().with_columns(-pl.col("w")), tmp_path, weights="w"):
        with pytest.raises(fwl.DataError, match="must be zero or positive"):
            run()


def test_config_is_restored_and_checked():
    with pytest.raises(ZeroDivisionError), fwl.Config(batch_rows=7, progress=False):
        raise ZeroDivisionError
    assert (fwl.config.settings.batch_rows, fwl.config.settings.progress) == (250, True)
    for wrong in ({"batch_rows": 0}, {"memory_budget": -1}, {"memory_budget": "1GB"}, {"progress": "no"}):
        with pytest.raises(fwl.ArgumentError, match=next(iter(wrong))):
            fwl.Config(**wrong)
