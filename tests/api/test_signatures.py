import inspect

import polars as pl
import pytest

import polars_fwl as fwl


def public_functions(owner):
    members = (getattr(owner, name) for name in dir(owner) if not name.startswith("_"))
    return [member for member in members if inspect.isfunction(member)]


@pytest.mark.parametrize(
    "owner",
    [
        fwl,
        fwl.plot,
        fwl.Fit,
        fwl.LazyFit,
        fwl.FamaMacBeth,
        fwl.LazyFamaMacBeth,
        fwl.Table,
        fwl.Compressed,
        type(pl.col("y").fwl),
        type(pl.DataFrame().fwl),
        type(pl.LazyFrame().fwl),
    ],
    ids=lambda owner: owner.__name__,
)
def test_a_notebook_can_show_every_signature(owner):
    """Python evaluates the annotations then, and some name what is imported only later."""
    signatures = [str(inspect.signature(function)) for function in public_functions(owner)]
    assert signatures
    assert all(signature.startswith("(") for signature in signatures)
