"""The parts of `outcomes ~ regressors | absorbed | endogenous ~ instruments`.

formulaic's parser expands the operators within each.
"""

from collections.abc import Callable, Mapping
from itertools import pairwise
from typing import Any

import polars as pl
from formulaic.errors import FormulaicError  # type: ignore[import-untyped]
from formulaic.parser import DefaultFormulaParser  # type: ignore[import-untyped]
from formulaic.parser.types import Token  # type: ignore[import-untyped]

from polars_fwl.errors import FwlError
from polars_fwl.formula.operators import Operators
from polars_fwl.formula.pieces import Piece, Slopes
from polars_fwl.formula.text import FormulaText
from polars_fwl.spec import terms
from polars_fwl.spec.terms import Term

type Product = list[Any]  # The pieces that `:` joins. The constant has none.


def translate(
    formula: str, schema: Mapping[str, pl.DataType]
) -> tuple[list[Term], list[Term], list[Term], bool, list[Term], list[Term], tuple[tuple[pl.Expr, str], ...]]:
    """The fields of `Sides`."""
    source = FormulaText(formula, schema)
    left, _, right = source.masked.partition("~")
    parts = [left, *right.split("|")]
    first_stage = parts.pop().split("~") if len(parts) > 2 and "~" in parts[-1] else []
    has_stray_sign = "|" in left or any("~" in part for part in parts)
    if (
        has_stray_sign
        or len(parts) > 3
        or len(first_stage) > 2
        or not all(map(str.strip, parts + first_stage))
    ):
        raise source.error(
            "it must read 'y ~ x', or 'y ~ x | absorbed', and for iv end in '| endogenous ~ instruments'. "
            "For no regressors, write 1."
        )
    outcomes = _products(parts[0], source, _only_sums)
    regressors = _products(parts[1], source, _no_bare_powers)
    absorbed = _products(parts[2], source, _carets_combine) if parts[2:] else []
    endogenous = _products(first_stage[0], source, _no_bare_powers) if first_stage else []
    instruments = _products(first_stage[1], source, _no_bare_powers) if first_stage else []
    if first_stage and (all(endogenous) or all(instruments)):
        raise source.error("the stages share one intercept. To leave it out, write 0 + after the first ~.")
    return (
        [_outcome(product, source) for product in outcomes if product],
        [_regressor(product, source) for product in regressors if product],
        [term for product in absorbed if product for term in _absorbed(product, source)],
        not all(regressors),
        [_regressor(product, source) for product in endogenous if product],
        [_regressor(product, source) for product in instruments if product],
        tuple(source.texts),
    )


def _products(
    text: str, source: FormulaText, adjust: Callable[[list[Token], FormulaText], None]
) -> list[Product]:
    parser = DefaultFormulaParser(operator_resolver=Operators(source, are_keys=adjust is _carets_combine))
    try:
        tokens = list(parser.get_tokens_from_formula(text, context={}))
        adjust(tokens, source)
        expanded = parser.get_terms_from_ast(parser.get_ast_from_tokens(tokens, context={}), context={})
        tokens_of = {factor.expr: factor.token for term in expanded.root for factor in term.factors}
        pieces = {written: _piece(token, source) for written, token in tokens_of.items() if written != "1"}
        return [[pieces[f.expr] for f in term.factors if f.expr != "1"] for term in expanded.root]
    except FwlError:
        raise
    except (FormulaicError, SyntaxError, ValueError, TypeError, StopIteration, RecursionError) as error:
        cause = error.msg if isinstance(error, SyntaxError) else str(error).partition("\n")[0]
        raise source.error(f"{text.strip()} does not parse. {cause}") from None


def _piece(token: Any, source: FormulaText) -> Term | Slopes:
    return Piece(token.source[token.source_start : token.source_end + 1], source).term()


def _only_sums(tokens: list[Token], source: FormulaText) -> None:
    """As a set of terms, `a - b` would silently be `a`."""
    if any(token.kind is Token.Kind.OPERATOR and token != "+" for token in tokens):
        raise source.error("outcomes are joined by + alone. For arithmetic, write I(a - b).")


def _no_bare_powers(tokens: list[Token], source: FormulaText) -> None:
    """As a set of terms, `x^2` would silently be `x`."""
    for before, token in pairwise(tokens):
        if token in ("^", "**") and before != ")":
            raise source.error(
                f"{token} crosses a sum of terms, as in (a + b)^2. For a power, write I({before}^2)."
            )


def _carets_combine(tokens: list[Token], source: FormulaText) -> None:
    """After the bar, `a^b` is one effect for each combination, as in fixest."""
    for token in tokens:
        if token == "^":
            token.token = ":"


def _outcome(product: Product, source: FormulaText) -> Term:
    (column,) = product
    if not isinstance(column, str | pl.Expr):
        raise source.error("an outcome must be a column, or arithmetic on columns.")
    return column


def _regressor(product: Product, source: FormulaText) -> Term:
    if any(isinstance(piece, Slopes) for piece in product):
        raise source.error("key[x] belongs after the |. To report the slopes, write C(key) + C(key):x.")
    return _joined(product)


def _absorbed(product: Product, source: FormulaText) -> list[Term]:
    *keys, last = product
    if any(isinstance(key, Slopes) for key in keys):
        raise source.error("slopes come last in a combined effect, as in a^b[x].")
    if not isinstance(last, Slopes):
        return [_joined(product)]
    per = [key.column if isinstance(key, terms.Factor) else key for key in keys]
    return [terms.trend(column, per=[*per, last.key]) for column in last.columns]


def _joined(product: Product) -> Term:
    return terms.interact(*product) if len(product) > 1 else product[0]
