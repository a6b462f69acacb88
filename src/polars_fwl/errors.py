"""Errors and warnings. Each takes one argument, since Polars rebuilds them from their message."""

import difflib
import inspect
import re
import warnings
from collections.abc import Iterable

_MOST_LISTED = 12
_SHORTEST_MISSPELLING = 5  # In a shorter name, one letter makes another method: CR2 and HC2, sinh and asinh.
_SAME_WORD = 0.85  # The similarity that one wrong letter leaves, and that one wrong word of three does not.


class FwlError(Exception):
    """The base of every error that this package raises."""


class ArgumentError(FwlError, ValueError):
    """An argument is wrong, or does not suit the schema."""


class DataError(FwlError, ValueError):
    """The values in a column cannot be used as asked."""


class SourceChangedError(DataError):
    """A lazy source gave different rows when it was read again."""


class LimitError(FwlError):
    """The request is past a stated limit of size."""


class ConvergenceError(FwlError):
    """A transform could not be computed to full accuracy."""


class MissingExtraError(FwlError, ImportError):
    """An optional dependency is not installed."""


class FwlWarning(UserWarning):
    """Something was left out or could not be estimated. The result says what."""


def near_match(name: str, choices: Iterable[str]) -> str:
    """A sentence that offers the column or term closest to a misspelt name, or lists them."""
    known = list(choices)
    if not known:
        return "There is none to choose from."
    folded = {choice.strip().casefold(): choice for choice in known}
    if close := difflib.get_close_matches(name.strip().casefold(), folded, n=1):
        return f"Did you mean {folded[close[0]]!r}?"
    return f"Choose from {first_few(list(map(repr, known)), _MOST_LISTED)}."


def near_spelling(name: str, choices: Iterable[str]) -> str:
    """As `near_match`, for methods and levels. One that is merely similar would give other numbers."""
    known = list(choices)
    if close := [choice for choice in known if _is_same_word(_letters(name), _letters(choice))]:
        return near_match(name, close)
    return f"Choose from {first_few(list(map(repr, known)), 2 * _MOST_LISTED)}."


def _letters(name: str) -> str:
    """A leading minus is a sign, and stays."""
    return re.sub(r"[\s_]|(?<!^)-", "", name.casefold())


def _is_same_word(given: str, known: str) -> bool:
    if len(given) < _SHORTEST_MISSPELLING or re.findall(r"\d+", given) != re.findall(r"\d+", known):
        return given == known
    return sorted(given) == sorted(known) or difflib.SequenceMatcher(None, given, known).ratio() >= _SAME_WORD


def first_few(items: list[str], most: int) -> str:
    """A list for a message."""
    return ", ".join(items if len(items) <= most else [*items[:most], "..."])


def is_pandas_frame(value: object) -> bool:
    return any(
        kind.__name__ == "DataFrame" and kind.__module__.partition(".")[0] == "pandas"
        for kind in type(value).__mro__
    )


def kind_of_value(value: object) -> str:
    """The name of a wrong argument's type. A bare "DataFrame" would seem to be the right one."""
    library, name = type(value).__module__.partition(".")[0], type(value).__name__
    if is_pandas_frame(value):
        return "a pandas DataFrame"
    return f"a {library} {name}" if name in ("DataFrame", "Series") and library != "polars" else name


def warn(message: str) -> None:
    """Warn, pointing at the first caller outside this package."""
    frame, level = inspect.currentframe(), 1
    while frame and frame.f_back and frame.f_globals.get("__name__", "").startswith("polars_fwl"):
        frame, level = frame.f_back, level + 1
    warnings.warn(message, FwlWarning, stacklevel=level)
