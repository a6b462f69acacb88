"""Import optional dependencies, or say how to install them."""

import importlib

from polars_fwl.errors import MissingExtraError

_EXTRAS = {
    "formula": ("formulaic", "A formula"),
    "plot": ("altair", "A plot"),
    "tables": ("great_tables", "A table in HTML"),
}


def require(extra: str) -> None:
    module, feature = _EXTRAS[extra]
    try:
        importlib.import_module(module)
    except ImportError as error:
        raise MissingExtraError(
            f"{feature} needs {module}, from the extra {extra!r}. "
            f'In your copy of polars-fwl, run: pip install ".[{extra}]"'
        ) from error
