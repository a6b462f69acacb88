"""Wrong arguments fail early, and the message names the cause and the remedy."""

import polars as pl
import pytest

import polars_fwl as fwl

WRONG_MODELS = [
    ({"y": "yy"}, "'yy'.*Did you mean 'y'"),
    ({"y": []}, "y is empty"),
    ({"y": "sector"}, "'sector' is String.*Parse"),
    ({"y": pl.selectors.binary()}, "selects no column"),
    ({"y": ["y", pl.col("z").alias("y")]}, "both named 'y'"),
    ({"x": "X1"}, "Did you mean 'x1'"),
    ({"x": pl.col("x11").log()}, "Did you mean 'x1'"),
    ({"x": "log(x1)"}, "not a column"),
    ({"x": {"x1", "x2"}}, "Pass a list"),
    ({"x": pl.Series([1.0])}, "not Series"),
    ({"x": "day"}, "'day' is Date.*fwl.trend"),
    ({"x": [], "intercept": False}, "model is empty"),
    ({"intercept": "no"}, "True or False"),
    ({"absorb": "frim"}, "Did you mean 'firm'"),
    ({"absorb": pl.concat_list("firm", "year")}, "cannot be a key"),
    ({"absorb": fwl.trend("sector")}, "'sector' is String, but a time"),
    ({"absorb": fwl.season("t", "month_of_year")}, "'t' is Int64.*integer period"),
    ({"absorb": fwl.season("day", 12)}, "needs an integer time"),
    ({"absorb": fwl.season("day", "hour_of_day")}, "'day' is Date"),
    ({"absorb": fwl.fourier("day", 7, 1)}, "must be a duration"),
    ({"absorb": fwl.fourier("t", "7d", 1)}, "must be a number"),
    ({"group_by": pl.col("firm").alias("term")}, "'term'.*Alias"),
    ({"weights": "sector"}, "weights must be numeric"),
    ({"weights": pl.col("w", "t")}, "one column"),
    ({"weights_type": "frequency"}, "needs weights"),
    ({"weights": "w", "weights_type": "frequncy"}, "Did you mean 'frequency'"),
    ({"weights": "copies", "weights_type": "frequency", "vcov": fwl.NeweyWest("t", 1)}, "Newey-West"),
    ({"vcov": "hc1"}, "Did you mean 'HC1'"),
    ({"vcov": {"CRV1": "firm"}}, "fwl.Cluster"),
    ({"vcov": "HC1", "cluster": "firm"}, "beside vcov"),
    ({"vcov": fwl.NeweyWest("day", 1, every="1h")}, "steps of '1h'"),
    ({"cluster": ["firm", "year", "sector", "region"]}, "one to three"),
    ({"cluster": []}, "one to three"),
    ({"conf_level": 95}, "between 0 and 1"),
]


@pytest.mark.parametrize(("options", "message"), WRONG_MODELS, ids=[message for _, message in WRONG_MODELS])
def test_a_wrong_model_fails_on_the_schema_alone(panel, options, message):
    schema_only = pl.LazyFrame(schema={**panel.schema, "day": pl.Date})
    with pytest.raises(fwl.ArgumentError, match=message):
        schema_only.fwl.ols(**{"y": "y", "x": "x1"} | options)


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (lambda: fwl.detrend("y", degree=-1), "degree must be a whole number"),
        (lambda: fwl.detrend("y", degree=1.5), "degree must be a whole number"),
        (lambda: fwl.trend("t", 51), "limited to 50"),
        (lambda: fwl.deseasonalize("y", "t", "month"), "month_of_year"),
        (lambda: fwl.season("t", 1), "at least 2"),
        (lambda: fwl.season("t", []), "season is empty"),
        (lambda: fwl.fourier("t", "1 year", 2), "positive duration"),
        (lambda: fwl.fourier("t", -7, 2), "positive"),
        (lambda: fwl.interact("a"), "at least two"),
        (lambda: fwl.interact("a", fwl.trend("t")), "per="),
        (lambda: fwl.demean("y", keep_mean="yes"), "True or False"),
        (lambda: fwl.Cluster("a", correction="max"), "correction"),
        (lambda: fwl.NeweyWest("t", -1), "lags"),
        (lambda: fwl.DriscollKraay("t", 1, every=0), "every"),
        (lambda: fwl.ols({"y": [1]}, "y"), "Polars frame"),
    ],
)
def test_a_wrong_term_fails_as_it_is_built(build, message):
    with pytest.raises(fwl.FwlError, match=message):
        build()


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"weights": "x1"}, "'x1'.*zero or positive"),
        ({"weights": "w", "weights_type": "frequency"}, "'w' holds.*Round"),
        ({"weights": pl.col("w") * 0}, "weight zero"),
        ({"y": pl.col("y") * float("nan")}, "240 have a null, NaN"),
        ({"x": fwl.factor("sector", "shops")}, "Did you mean 'shop'"),
    ],
)
def test_unusable_values_are_named(panel, options, message):
    with pytest.raises(fwl.DataError, match=message):
        panel.fwl.ols(**{"y": "y"} | options)


@pytest.mark.parametrize(
    "texts", [["1.5", "2", "NA"], ["1,200", "$30", "4%"], ["2020-01-31", "2020-02-29", ""]]
)
def test_numbers_or_dates_as_text_are_no_factor_unless_asked(texts):
    frame = pl.DataFrame({"x": texts * 2, "y": range(6)})
    with pytest.raises(fwl.DataError, match=r"'x'.*Parse.*fwl\.factor"):
        frame.fwl.ols("y", "x")
    with pytest.raises(fwl.DataError, match=r"'x'.*Parse.*fwl\.factor"):
        frame.select(fwl.residualize("y", "x"))
    assert frame.fwl.ols("y", fwl.factor("x")).tidy().height == 3


@pytest.mark.parametrize(
    "call",
    [
        lambda d: d.fwl.ols("y", "x1", vcov="HC4"),
        lambda d: d.fwl.ols("y", "x1", vcov="CR2"),
        lambda d: d.fwl.ols("y", "x1", vcov="HAC"),
        lambda d: d.fwl.ols("y", "x1", cluster="g+year"),
        lambda d: d.fwl.ols("y", "x1", cluster="g year"),
        lambda d: d.fwl.ols("y", "x1", absorb="g#year"),
        lambda d: d.fwl.ols("y", "log(year)"),
        lambda d: d.fwl.ols("y", "x1", by="year"),
        lambda d: d.fwl.ols("y ~ i(year)"),
        lambda d: d.fwl.ols("y ~ sinh(x1)"),
        lambda d: d.fwl.ols("y ~ log3(x1)"),
        lambda d: d.fwl.ols("y ~ bs(x1)"),
        lambda _: fwl.season("t", "hour_of_year"),
        lambda _: fwl.season("t", "week_of_month"),
    ],
)
def test_another_method_is_never_offered_as_a_near_match(panel, call):
    with pytest.raises(fwl.ArgumentError) as error:
        call(panel.with_columns(g="firm"))
    assert "Did you mean" not in str(error.value)


@pytest.mark.parametrize(
    "call",
    [
        lambda _, frame: fwl.residualize_frame(frame, "y"),
        lambda _, frame: fwl.demean(frame),
        lambda _, frame: fwl.ols(frame, "y"),
        lambda d, frame: d.fwl.ols("y", frame[["x1"]]),
        lambda d, frame: d.fwl.ols("y", "x1").augment(frame),
    ],
)
def test_a_pandas_frame_is_said_to_be_one(panel, call):
    with pytest.raises(fwl.ArgumentError, match=r"not a pandas DataFrame.*pl\.from_pandas"):
        call(panel, panel.to_pandas())


def test_the_cell_that_does_not_parse_is_quoted():
    frame = pl.DataFrame({"x": [*map(str, range(5_000)), "N/A"], "y": 1.0})
    with pytest.raises(fwl.DataError, match="'N/A' is neither"):
        frame.fwl.ols("y", "x")


def test_an_identifier_in_x_is_sent_to_absorb():
    with pytest.raises(fwl.LimitError, match="absorb="):
        pl.DataFrame({"id": range(3_000), "y": 1.0}).fwl.ols("y", fwl.factor("id"))


def test_an_empty_frame_cannot_be_fitted(panel):
    with pytest.raises(fwl.DataError, match="empty"):
        panel.clear().fwl.ols("y", "x1")


@pytest.mark.parametrize("engine", ["streaming", "in-memory"])
@pytest.mark.parametrize(
    ("expr", "message"),
    [
        (fwl.demean("sector"), "'sector' is String"),
        (fwl.demean("y", weights="x1"), "'x1'.*zero or positive"),
        (fwl.demean("y", fit_on="t"), "fit_on must be Boolean"),
        (fwl.residualize("y", pl.col("x1").head(3)), "differ in length"),
    ],
    ids=["text", "negative weights", "fit_on", "lengths"],
)
def test_errors_keep_their_class_inside_an_expression(panel, expr, message, engine):
    with pytest.raises(fwl.FwlError, match=message):
        panel.lazy().select(expr).collect(engine=engine)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda d: d.drop("x1"), "lacks the column 'x1'"),
        (lambda d: d.with_columns(fitted=0), "already has a column 'fitted'"),
        (lambda d: d.cast({"x1": pl.String}), "'x1' is String"),
    ],
    ids=["no regressor", "clash", "text"],
)
def test_augment_checks_its_frame(panel, change, message):
    with pytest.raises(fwl.FwlError, match=message):
        panel.fwl.ols("y", "x1").augment(change(panel))


def test_a_suffix_never_overwrites_a_column(panel):
    with pytest.raises(fwl.ArgumentError, match="'x1'"):
        panel.with_columns(x="y").fwl.residualize("x", suffix="1")


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda d: d.fwl.ols("y", "x1", "x2"), "ols was given too many arguments.*one list"),
        (lambda d: fwl.vif(d, "x1", "x2"), "one list"),
        (lambda d: d.fwl.residualize("y", "x1", "x2"), "one list"),
        (lambda d: d.fwl.fama_macbeth("y", "x1", "x2", time="year"), "one list"),
        (lambda d: d.fwl.ols("y", "x1", cluter="firm"), "Did you mean 'cluster'"),
        (lambda d: d.fwl.ols("y", "x1").predict(d), r"frame.select\(fit.predict\(\)\)"),
        (lambda d: d.fwl.ols("y", "x1").residuals(frame=d), r"frame.select\(fit.residuals\(\)\)"),
    ],
)
def test_an_extra_argument_gets_a_remedy(panel, call, message):
    with pytest.raises(fwl.ArgumentError, match=message):
        call(panel)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda d: d.fwl.compress(["y", "sector"]), "'sector' is String.*in by="),
        (lambda d: d.with_columns(day=pl.date(2020, 1, 1)).fwl.compress("day"), "'day' is Date.*in by="),
        (lambda d: fwl.residualize_frame(fwl.Compressed(d.fwl.compress("y")), "y"), "needs the rows"),
        (lambda d: d.fwl.ols("y", "x1").contrast("exp(x1)"), r"Only \+ - \* /"),
        (lambda d: d.fwl.ols("y ~ sunab(year, year)"), "event_time.*contrast"),
    ],
)
def test_a_natural_mistake_gets_its_own_remedy(panel, call, message):
    with pytest.raises(fwl.ArgumentError, match=message):
        call(panel)


@pytest.mark.parametrize("name", ["predict", "residuals", "outcomes"])
def test_what_only_a_collected_fit_has_says_to_collect(panel, name):
    with pytest.raises(AttributeError, match=r"collect\(\) first"):
        getattr(panel.lazy().fwl.ols("y", "x1"), name)


def test_two_outcomes_cannot_add_the_same_column(panel):
    frame = panel.with_columns(y_std="z")
    with pytest.raises(fwl.ArgumentError, match="both add 'y_std_residual'"):
        frame.fwl.ols(["y", "y_std"], "x1").augment(frame, diagnostics=True)
