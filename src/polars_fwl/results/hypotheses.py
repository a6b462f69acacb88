"""Read linear hypotheses such as `"2 * a - b = 1"`. The text is parsed, never evaluated."""

import math
import re
from collections.abc import Iterator, Sequence
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from polars_fwl.errors import ArgumentError, near_match
from polars_fwl.kernels.jit import Floats
from polars_fwl.runtime.threads import serial_blas

_NUMBER = r"(?:\d+\.?\d*|\.\d+)(?:[eE][+-]?\d+)?"
_NEXT = r"\s*(?P<operator>==?|[*/]|(?=[-+])|(?P<end>$))"  # A + or - is left as the next operand's sign.


class _Operand(NamedTuple):
    """A number, or a term with its sign as the number."""

    operator: str  # The one before it: "+", "*", "/", or "=" if it starts a side.
    number: float
    term: str | None


def check_hypotheses(hypotheses: Sequence[object]) -> list[str]:
    if not hypotheses or not all(isinstance(text, str) for text in hypotheses):
        raise ArgumentError('wald takes one or more equations as text, such as "a = b" or "a = 0".')
    return list(map(str, hypotheses))


def parse_hypotheses(hypotheses: Sequence[str], names: list[str], first: int) -> tuple[Floats, Floats]:
    """The matrix R and the vector r of `R b = r`. Only the names from `first` on may be used."""
    equations = []
    for text in hypotheses:
        sides = _sides(text, names, first)
        equations += [left - right for left, right in pairwise(sides)] or sides
    rows = np.array(equations)
    restrictions = rows[:, :-1]
    sizes = abs(restrictions).max(axis=1, keepdims=True)
    with serial_blas():
        is_sound = (
            np.isfinite(rows).all()
            and sizes.all()
            and np.linalg.matrix_rank(restrictions / sizes) == len(rows)
        )
    if not is_sound:
        raise ArgumentError(
            f"Each of {list(hypotheses)} must restrict the terms in a new way. Remove any that does not."
        )
    return restrictions, -rows[:, -1]


def _sides(text: str, names: list[str], first: int) -> list[Floats]:
    """Each side of an equation, as multiples of the terms and then a constant."""
    sides: list[list[list[_Operand]]] = []  # A side is a sum of products.
    for operand in _operands(text, names[first:]):
        if operand.operator == "=":
            sides.append([])
        if operand.operator in ("=", "+"):
            sides[-1].append([])
        sides[-1][-1].append(operand)
    return [np.sum([_multiply(product, names, first, text) for product in side], axis=0) for side in sides]


def _multiply(product: list[_Operand], names: list[str], first: int, text: str) -> Floats:
    terms = [operand.term for operand in product if operand.term is not None]
    divisors = [operand for operand in product if operand.operator == "/"]
    if len(terms) > 1 or any(divisor.term is not None or not divisor.number for divisor in divisors):
        raise ArgumentError(f"{text!r} is not linear. Terms can only be added, and scaled by numbers.")
    row = np.zeros(len(names) + 1)
    row[names.index(terms[0], first) if terms else -1] = math.prod(
        1 / operand.number if operand.operator == "/" else operand.number for operand in product
    )
    return row


def _operands(text: str, terms: list[str]) -> Iterator[_Operand]:
    known = "|".join(map(re.escape, sorted(terms, key=len, reverse=True))) or "(?!)"
    pattern = re.compile(
        rf"\s*(?P<signs>[-+\s]*?)(?:`(?P<quoted>[^`]*)`|(?P<name>{known})|(?P<number>{_NUMBER})){_NEXT}"
    )
    operator, position = "=", 0
    while True:
        match = pattern.match(text, position)
        term = match and (match["name"] if match["quoted"] is None else match["quoted"])
        if match is None or (term is not None and term not in terms):
            word = term or re.split(r"[-+*/=]", text[position:].lstrip(" +-"))[0].strip()
            raise ArgumentError(f"{word!r} in {text!r} is not a term. {near_match(word, terms)}")
        yield _Operand(operator, (-1) ** match["signs"].count("-") * float(match["number"] or 1), term)
        if match["end"] is not None:
            return
        operator, position = match["operator"][:1] or "+", match.end()
