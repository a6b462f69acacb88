"""Explain a public call that has the wrong shape."""

import functools
import inspect
from collections.abc import Callable, Collection, Iterable

import polars as pl

from polars_fwl.errors import ArgumentError, is_pandas_frame, kind_of_value, near_spelling
from polars_fwl.spec.compressed import Compressed

USE_A_LIST = 'Put several columns in one list, as in x=["a", "b"], and give options by keyword.'


def check_frame(frame: object, function: str) -> None:
    if not isinstance(frame, pl.DataFrame | pl.LazyFrame):
        if is_pandas_frame(frame):
            remedy = "Convert it with pl.from_pandas."
        elif isinstance(frame, Compressed):
            remedy = "It needs the rows themselves."
        else:
            remedy = "Convert it to one."
        raise ArgumentError(
            f"{function} takes a Polars DataFrame or LazyFrame, not {kind_of_value(frame)}. {remedy}"
        )


def check_keywords(given: Iterable[str], known: Collection[str], function: str) -> None:
    for name in given:
        if name not in known:
            raise ArgumentError(f"{function} has no keyword {name!r}. {near_spelling(name, known)}")


def explain_extra_arguments[**P, R](remedy: str) -> Callable[[Callable[P, R]], Callable[P, R]]:
    """Replace Python's own error for arguments that a signature lacks, since that names no remedy."""

    def decorate(function: Callable[P, R]) -> Callable[P, R]:
        name, parameters = function.__name__, inspect.signature(function).parameters
        n_positional = sum(given.kind is not given.KEYWORD_ONLY for given in parameters.values())
        keywords = [keyword for keyword in parameters if keyword != "self"]

        @functools.wraps(function)
        def call(*args: P.args, **kwargs: P.kwargs) -> R:
            if len(args) > n_positional or (kwargs and not keywords):
                raise ArgumentError(f"{name} was given too many arguments. {remedy}")
            check_keywords(kwargs, keywords, name)
            return function(*args, **kwargs)

        return call

    return decorate
