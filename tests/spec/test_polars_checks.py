"""Polars is made to change the meaning of each interface, as a later release might."""

import polars as pl
import pytest
from polars.expr.meta import ExprMetaNameSpace

import polars_fwl as fwl
from polars_fwl.sources import streaming
from polars_fwl.spec import polars_checks
from tests.support.truth import assert_same_fit, assert_same_table

CHECKS = [
    polars_checks.require_known_expressions,
    polars_checks.can_tell_row_wise,
    streaming._require_known_sink,
    streaming._require_known_source,
]
X1 = pl.col("x1")


@pytest.fixture
def change(monkeypatch):
    """Replace an attribute by a function of the old one, in a process that has yet to check Polars."""

    def forget():
        for check in CHECKS:
            check.cache_clear()

    def replace(owner, name, wrap):
        monkeypatch.setattr(owner, name, wrap(getattr(owner, name)))
        forget()

    yield replace
    forget()


def renaming(word):
    def wrap(old):
        def new(*args, **options):
            text = old(*args, **options)
            return text.replace(word, "Other") if isinstance(text, str) else text

        return new

    return wrap


def gone(old):
    return property()


@pytest.mark.parametrize(
    ("owner", "name", "wrap", "interface"),
    [
        *[(ExprMetaNameSpace, "serialize", renaming(w), "JSON") for w in ("Multiply", "Over", "ByIndex")],
        (ExprMetaNameSpace, "serialize", gone, "JSON"),
        (pl.Expr, "__str__", renaming(".pow"), "how expressions print"),
        (ExprMetaNameSpace, "pop", lambda old: lambda meta: old(meta)[:1], "meta.pop"),
        (pl, "pipe_with_dtype", lambda old: lambda exprs, then: old(exprs[::-1], then), "pipe_with_dtype"),
    ],
)
def test_expressions_are_refused_if_they_could_be_misread(panel, change, owner, name, wrap, interface):
    expected = panel.fwl.ols("y", "x1", absorb="firm")
    change(owner, name, wrap)
    message = f"Polars {pl.__version__} has changed .*{interface}.* Upgrade polars-fwl"
    with pytest.raises(fwl.FwlError, match=message):
        panel.fwl.ols("y", X1**2)
    with pytest.raises(fwl.FwlError, match=message):
        panel.select(pl.col("y").fwl.demean("firm"))
    assert_same_fit(panel.fwl.ols("y", "x1", absorb="firm"), expected)


@pytest.mark.parametrize("wrap", [lambda old: lambda meta, schema: True, gone])
def test_nothing_counts_as_row_wise_if_polars_cannot_tell(panel, change, wrap):
    def detrended():
        return panel.select(fwl.residualize("y", (X1 - X1.mean()) ** 2).over("firm"))

    expected = detrended()
    change(ExprMetaNameSpace, "is_row_separable", wrap)
    with pytest.warns(fwl.FwlWarning, match="has changed meta.is_row_separable"):
        assert_same_table(detrended(), expected)


def hiding_errors(old):
    def sink(*args, **options):
        try:
            old(*args, **options)
        except pl.exceptions.PolarsError:
            return

    return sink


@pytest.mark.parametrize(
    "wrap",
    [
        hiding_errors,
        lambda old: lambda frame, take, **options: old(frame, take, lazy=True, **options),
        lambda old: lambda frame, take, **options: old(frame, lambda rows: not take(rows), **options),
    ],
)
def test_a_query_is_refused_if_its_batches_could_end_early(panel, change, wrap):
    change(pl.LazyFrame, "sink_batches", wrap)
    with pytest.raises(fwl.FwlError, match=r"has changed sink_batches.* collect the frame first"):
        panel.lazy().fwl.ols("y", "x1").collect()


def test_a_lazy_transform_is_refused_if_its_rows_could_be_chosen_wrongly(panel, change):
    def with_a_wrong_limit(old):
        return lambda source, **options: old(lambda a, b, _, c: source(a, b, 1, c), **options)

    change(streaming, "register_io_source", with_a_wrong_limit)
    with pytest.raises(fwl.FwlError, match="has changed register_io_source"):
        panel.lazy().fwl.residualize("y", "x1").collect()


def test_text_keys_are_right_in_another_arrow_layout(panel, change):
    expected = panel.fwl.ols("y", "x1", absorb="sector")
    change(pl.CompatLevel, "newest", lambda old: pl.CompatLevel.oldest)
    assert_same_fit(panel.fwl.ols("y", "x1", absorb="sector"), expected)
