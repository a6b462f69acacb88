"""Open a saved fit."""

from __future__ import annotations

from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from polars_fwl.results.fit import Fit
    from polars_fwl.storage.files import File


def load(file: File) -> Fit:
    """Read what `Fit.save` wrote, in this release or an earlier one. No code in the file is run.

    A damaged, foreign or newer file raises a `DataError` that says which it is.

    Args:
        file: A path, or a file that is open for reading bytes.

    Examples:
        >>> import io
        >>> frame = pl.DataFrame({"x": [1, 2, 3, 4], "y": [1, 3, 2, 4]})
        >>> frame.fwl.ols("y", "x").save(file := io.BytesIO())
        >>> round(fwl.load(io.BytesIO(file.getvalue())).coef("x"), 3)
        0.8
    """
    from polars_fwl.formula.pieces import parse_arithmetic
    from polars_fwl.results.fit import Fit
    from polars_fwl.results.schemas import check_names
    from polars_fwl.storage.fits import load_parts

    return Fit(load_parts(file, parse_arithmetic, check_names))
