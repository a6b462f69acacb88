"""`Expr.fwl.ols` gives the numbers of the frame's `ols`, whichever groups share a call."""

from datetime import date

import numpy as np
import polars as pl
import polars.selectors as cs
import pytest
import statsmodels.api as sm

import polars_fwl as fwl
from polars_fwl.expr import call
from tests.support.marks import may_warn
from tests.support.truth import assert_close, assert_same_table

g, t, x, y = map(pl.col, "gtxy")
BY_TERM = ["estimate", "std_error", "statistic", "p_value", "vif"]
OVERALL = ["r_squared", "r_squared_adj", "sigma", "n_obs", "status"]
RNG = np.random.default_rng(0)
ROWS = pl.DataFrame(
    {
        "g": RNG.integers(0, 4, 400),
        "t": range(400),
        "size": pl.Series(RNG.choice(["small", "medium", "large"], 400)).cast(
            pl.Enum(["small", "medium", "large"])
        ),
        "shop": RNG.choice(list("abcdefgh"), 400),
        "w": RNG.integers(1, 4, 400),
        **{name: RNG.normal(size=400) for name in "xzy"},
    }
).with_columns(day=pl.lit(date(2024, 1, 1)) + pl.duration(days=t), y=pl.when(t % 37 > 0).then(y + x))


def as_tables(fits):
    """One row for each group and term, and one for each group."""
    fields = fits.sort("g").unnest("y")
    long = [
        fields.select("g", name).unnest(name).unpivot(index="g", variable_name="term") for name in BY_TERM
    ]
    values = {name: table["value"] for name, table in zip(BY_TERM, long, strict=True)}
    tidy = long[0].select("g", "term", **values).sort("g", maintain_order=True)
    return tidy, fields.select("g", *OVERALL)


def assert_is_the_grouped_fit(frame, terms, **options):
    fit = frame.fwl.ols("y", terms, group_by="g", **options)
    tidy, glance = as_tables(frame.lazy().group_by("g").agg(y.fwl.ols(*terms, **options)).collect())
    assert_same_table(tidy, fit.tidy().select(tidy.columns))
    assert_same_table(glance, fit.glance().select(glance.columns))


@pytest.fixture(params=["together", "alone"])
def batches(request, monkeypatch):
    if request.param == "alone":
        monkeypatch.setattr(call, "_ROWS_IN_A_PIECE", 1)


@pytest.mark.parametrize(
    "terms",
    [
        ["x", "z"],
        [x**2, x > 0, (x * 9).cast(pl.Int8).pow(2).alias("squared")],
        ["size", fwl.interact("size", "x")],
        [fwl.factor("size", ref="large"), fwl.factor(x > 0)],
        [fwl.trend("day", 2), fwl.season("day", "day_of_week")],
        [fwl.season("t", 3), fwl.fourier("day", "1mo", 2), fwl.trend("t", per="size")],
        [cs.float()],
        [x - x.mean(), x.shift()],
    ],
    ids=["numbers", "computed", "enum", "references", "dates", "periods", "selector", "not row-wise"],
)
def test_terms(batches, terms):
    assert_is_the_grouped_fit(ROWS, terms)


@pytest.mark.parametrize(
    "options",
    [
        {"intercept": False},
        {"weights": "w", "vcov": "HC1"},
        {"weights": "w", "weights_type": "frequency"},
        {"absorb": "shop", "vcov": "HC3"},
        {"absorb": ["shop", t // 12], "cluster": "shop"},
        {"absorb": t // 12, "drop_singletons": False},
        {"absorb": fwl.trend("day", per="size")},
        {"cluster": fwl.interact("shop", "size")},
        {"vcov": fwl.Cluster("shop", t // 9, correction="each")},
        {"vcov": fwl.NeweyWest("day", 2, unit="size", every="1d")},
        {"vcov": fwl.NeweyWest("t", 3)},
        {"vcov": fwl.DriscollKraay(t // 20, 2)},
        {"vcov": fwl.Cluster("shop", kind="CR2"), "absorb": "size"},
        {"vcov": "CR3", "cluster": "shop"},
        {"vcov": fwl.WildBootstrap(t // 30, draws=199)},
    ],
    ids=range(15),
)
def test_options(batches, options):
    assert_is_the_grouped_fit(ROWS, ["x"], **options)


def test_a_select_gives_one_row_with_the_numbers_of_statsmodels():
    rows = ROWS.drop_nulls()
    truth = sm.OLS(rows["y"].to_numpy(), sm.add_constant(rows.select("x", "z").to_numpy())).fit()
    fit = ROWS.select(fwl.ols_expr("y", "x", "z")).item()
    assert list(fit) == BY_TERM + OVERALL
    assert list(fit["estimate"]) == ["(Intercept)", "x", "z"]
    for field, expected in zip(
        BY_TERM, [truth.params, truth.bse, truth.tvalues, truth.pvalues], strict=False
    ):
        assert_close(list(fit[field].values()), expected)
    assert_close(
        [fit[name] for name in OVERALL[:4]], [truth.rsquared, truth.rsquared_adj, truth.scale**0.5, 389]
    )


SLOPES = {
    "over": lambda f, e: f.select(e.over("g")),
    "scaled over": lambda f, e: f.select((y - e * x).over("g")),
    "with_columns": lambda f, e: f.with_columns(e.alias("slope")),
    "having": lambda f, e: f.group_by("g").having(e > 1).agg(pl.len()).sort("g"),
    "dynamic": lambda f, e: f.group_by_dynamic("t", every="30i", period="70i", group_by="g").agg(e),
    "rolling": lambda f, e: f.rolling("t", period="9i").agg(e).slice(2),
}


@pytest.mark.parametrize("engine", ["streaming", "in-memory"])
@pytest.mark.parametrize("context", SLOPES.values(), ids=SLOPES)
def test_contexts(context, engine):
    rows, slope = ROWS.drop_nulls().lazy(), y.fwl.ols("x").struct["estimate"].struct["x"]
    truth = (pl.cov("x", "y") / x.var()).fill_nan(None)
    assert_same_table(context(rows, slope).collect(engine=engine), context(rows, truth).collect())


@pytest.mark.parametrize("options", [{}, {"absorb": "shop", "vcov": "HC1"}])
def test_a_field_that_is_computed_alone_is_that_of_the_struct(options):
    fit = y.fwl.ols("x", "size", **options)
    alone = ROWS.group_by("g").agg(fit.struct[field] for field in BY_TERM + OVERALL)
    assert_same_table(alone.sort("g"), ROWS.group_by("g").agg(fit).sort("g").unnest("y"))


def test_over_gives_each_row_its_groups_struct():
    expected = ROWS.select("g").join(ROWS.group_by("g").agg(y.fwl.ols("x")), on="g", maintain_order="left")
    for expr in (y.fwl.ols("x").over("g"), y.fwl.ols("x", group_by="g")):
        assert_same_table(
            ROWS.select("g", expr).unnest("y").select(OVERALL), expected.unnest("y").select(OVERALL)
        )


@pytest.mark.parametrize("products", [call._PRODUCTS_IN_A_PIECE, 40], ids=["at once", "in pieces"])
@pytest.mark.parametrize(
    "keys",
    [
        ["shop", "size"],
        [g * 10**15],
        [pl.when(g > 0).then(g.replace_strict({0: 0.0, 1: np.nan, 2: 0.0, 3: -0.0}))],
        [t % 150],
        [pl.concat_list(g % 2, "w")],
    ],
    ids=["text", "sparse", "null and NaN", "few rows each", "list"],
)
@pytest.mark.parametrize("n_rows", [400, 0])
def test_taking_the_keys_of_over_changes_no_value(n_rows, keys, products, monkeypatch):
    monkeypatch.setattr(call, "_PRODUCTS_IN_A_PIECE", products)
    rows, fit = ROWS.head(n_rows), y.fwl.ols("x", weights="w")
    taken, grouped = (rows.select(expr).unnest("y") for expr in (fit.over(keys), pl.Expr.over(fit, keys)))
    assert taken.schema == grouped.schema
    assert_same_table(taken.select(OVERALL), grouped.select(OVERALL))
    assert_same_table(taken["std_error"].struct.unnest(), grouped["std_error"].struct.unnest())


def test_over_takes_filtered_inputs_and_other_groups_around_it():
    early = t < 200
    slope = y.filter(early).fwl.ols(x.filter(early).alias("x")).struct["estimate"].struct["x"]
    truth = pl.cov(x.filter(early), y.filter(early)) / x.filter(early).var()
    rows = ROWS.drop_nulls()
    assert_close(*rows.select(ours=slope.over("g"), truth=truth.over("g")))

    within = y.fwl.ols("x").struct["estimate"].struct["x"].over("size").max()
    fits = rows.group_by("g").agg(ours=within, truth=(pl.cov(x, y) / x.var()).over("size").max())
    assert_close(fits["ours"], fits["truth"])


@may_warn("are not ok")  # The frame's fit warns of the statuses.
def test_a_bad_group_gets_a_status_and_spares_the_others(batches):
    bad = pl.DataFrame(
        {"g": [4, 4, 5, 5, 5, 6, 6], "x": [1.0, 2, 3, 3, 3, 1, 2], "y": [None, None, 1.0, 2, 4, 1, 2]}
    )
    frame = pl.concat([ROWS.select(bad.columns), bad])
    assert_is_the_grouped_fit(frame, ["x"])
    statuses = frame.group_by("g").agg(y.fwl.ols("x").struct["status"]).sort("g")["status"]
    assert statuses[3:].to_list() == ["ok", "no_data", "rank_deficient", "no_residual_df"]


@pytest.mark.parametrize("term", ["x", "size", fwl.trend("day")])
def test_a_group_with_no_rows_has_no_data(batches, term):
    def fit(rows):
        return y.filter(rows).fwl.ols(x.filter(rows), weights=pl.lit(2)).struct["n_obs"]

    counts = ROWS.group_by("g").agg(fit(g % 2 == 0), expected=y.filter(g % 2 == 0).count().cast(pl.Int64))
    assert counts["n_obs"].to_list() == counts["expected"].to_list()
    empty = ROWS.clear().select(y.fwl.ols(term)).item()
    assert (empty["n_obs"], empty["status"], set(empty["estimate"].values())) == (0, "no_data", {None})
    assert ROWS.clear().group_by("g").agg(y.fwl.ols(term)).is_empty()


@may_warn("are not ok")  # The frame's fit warns of the statuses.
@pytest.mark.parametrize("term", ["size", fwl.factor("size", ref="medium"), fwl.interact("size", "x")])
def test_a_group_that_lacks_a_level_keeps_the_reference(batches, term):
    frame = ROWS.filter(pl.col("size").to_physical() != g)
    assert_is_the_grouped_fit(frame, ["x", term])


def test_a_selector_of_outcomes_gives_a_struct_for_each():
    together = ROWS.group_by("g").agg(pl.col("y", "z").fwl.ols("x").struct["sigma"].name.keep()).sort("g")
    apart = [fwl.ols_expr(name, "x").struct["sigma"].alias(name) for name in "yz"]
    assert_same_table(together, ROWS.group_by("g").agg(apart).sort("g"))


def test_a_selector_leaves_out_the_columns_with_other_roles():
    fit = y.fwl.ols(cs.numeric(), weights="w", cluster="t")
    for query in (ROWS.lazy().group_by("g").agg(fit), ROWS.lazy().select(fit.over("g"))):
        assert [term.name for term in query.collect_schema()["y"].fields[0].dtype.fields][1:] == ["x", "z"]


def test_a_model_with_no_term_to_report_has_its_measures_of_fit():
    ours = ROWS.group_by("g").agg(y.fwl.ols(absorb="shop").struct["r_squared"]).sort("g")
    assert_close(ours["r_squared"], ROWS.fwl.ols("y", absorb="shop", group_by="g").glance()["r_squared"])


@pytest.mark.parametrize(
    ("term", "message"),
    [
        ("shop", r"'shop' is a factor.*absorb=.*pl\.Enum.*frame's ols"),
        (fwl.factor("w"), "'w' is a factor"),
        (fwl.event_time("t", "w"), "'event_time' is a factor"),
        ("y", "both an outcome and a regressor"),
        ("y ~ x", "takes no formula"),
    ],
)
def test_what_cannot_be_a_field_is_refused_before_any_row_is_read(term, message):
    with pytest.raises(fwl.ArgumentError, match=message):
        ROWS.lazy().group_by("g").agg(y.fwl.ols(term)).collect_schema()
