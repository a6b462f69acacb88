"""formulaic's operators, with those that cross terms checked, and its powers expanded in fewer steps."""

import functools
from collections.abc import Callable, Iterable
from operator import mul
from typing import Any

from formulaic.parser import DefaultOperatorResolver  # type: ignore[import-untyped]
from formulaic.parser.types import Operator, OrderedSet  # type: ignore[import-untyped]

from polars_fwl.errors import LimitError
from polars_fwl.formula.text import FormulaText
from polars_fwl.spec.terms import MAX_COLUMNS

type Sum = Any  # formulaic's ordered set of terms. A term is a set of factors, and `*` is their union.
_FACTOR_CALLS = ("C(", "factor(", "season(", "event_time(")


class Operators(DefaultOperatorResolver):  # type: ignore[misc]
    def __init__(self, source: FormulaText, are_keys: bool) -> None:
        """If the terms `are_keys`, as they are after the bar, numbers have levels too."""
        super().__init__()
        self._source = source
        self._are_keys = are_keys

    @property
    def operators(self) -> list[Operator]:
        expansions: dict[str, Callable[[Sum, Sum], Sum]] = {
            ":": self._products,
            "*": lambda left, right: left | right | self._products(left, right),
            "/": self._nested,
            "^": self._power,
            "**": self._power,
        }
        return [
            _expanded_by(expansions[operator.symbol], operator) if operator.symbol in expansions else operator
            for operator in super().operators
        ]

    def _products(self, left: Sum, right: Sum) -> Sum:
        """As a set of factors, `x:x` would silently be `x`. That is only right if `x` has levels."""
        on_the_left = {factor.expr for term in left for factor in term.factors}
        for factor in (factor for term in right for factor in term.factors):
            if factor.expr in on_the_left and not self._are_keys and self._is_number(factor.expr):
                raise self._source.error(
                    f"{factor.expr} is crossed with itself. For its square, write I({factor.expr}^2)."
                )
        return self._limited(a * b for a in left for b in right)

    def _nested(self, outer: Sum, inner: Sum) -> Sum:
        """`(a + b) / x` is `a + b + a:b:x`."""
        if not outer:
            raise self._source.error("/ needs a term on its left.")
        return outer | self._products(OrderedSet([functools.reduce(mul, outer)]), inner)

    def _power(self, base: Sum, exponent: Sum) -> Sum:
        """For a power n, all products of up to n terms, in the order in which they would first be written."""
        written = " + ".join(map(str, exponent))
        if not written.isdecimal() or int(written) < 1:
            raise self._source.error(f"the power of a sum of terms must be a whole number, not {written}.")
        if len(base) == 1 and int(written) > 1:
            return self._products(base, base)
        products = base
        for _ in range(min(int(written), len(base)) - 1):
            products = self._limited(a * b for a in products for b in base)
        return products

    def _limited(self, terms: Iterable[Any]) -> Sum:
        distinct: dict[Any, None] = {}
        for term in terms:
            distinct[term] = None
            if len(distinct) > MAX_COLUMNS:
                raise LimitError(
                    f"The formula {self._source.formula!r} has more than {MAX_COLUMNS:,} terms, which is "
                    "the limit on the columns of x. Use a lower power, or cross fewer terms."
                )
        return OrderedSet(distinct)

    def _is_number(self, piece: str) -> bool:
        dtype = self._source.schema.get(self._source.unmask(piece))
        if dtype is not None:
            return dtype.is_numeric()
        return "(" in piece and not piece.startswith(_FACTOR_CALLS)


def _expanded_by(expand: Callable[[Sum, Sum], Sum], operator: Operator) -> Operator:
    return Operator(
        operator.symbol,
        arity=operator.arity,
        precedence=operator.precedence,
        associativity=operator.associativity,
        to_terms=expand,
    )
