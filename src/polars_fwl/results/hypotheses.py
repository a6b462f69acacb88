"""Read contrasts such as `"(a + b) / 2"` and hypotheses such as `"a / b = 1"`. Nothing is run as code.

    equation = sum {"=" sum}        product = operand {("*" | "/") operand}
    sum = product {("+" | "-") product}        operand = {"+" | "-"} (name | number | "(" sum ")")

A term's name may hold any characters, so an operand is the longest name that an operator or the end follows.
"""

import operator
import re
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import NoReturn

from polars_fwl.errors import ArgumentError, near_match
from polars_fwl.inference.contrasts import Tangent

MAX_NESTING = 100  # Of parentheses. Each level takes a few frames of Python's stack.

_OPERATIONS = {"+": operator.add, "-": operator.sub, "*": operator.mul, "/": operator.truediv}
_NUMBER = r"(?:\d+\.?\d*|\.\d+)(?:[eE][+-]?\d+)?"
_BOUNDARY = r"\s*(?:[-+*/=)]|$)"
_LONE_NUMBER = re.compile(rf"{_NUMBER}(?={_BOUNDARY})")
_ENDS_OPERAND = re.compile(_BOUNDARY)
_ONLY_ARITHMETIC = re.compile(r"(?:[-+*/=()\s.\d]|(?<=[\d.])[eE])*")
_WORD = re.compile(r"(?:\[[^\]]*\]|\([^()]*\)|[^-+*/=()])*")


@dataclass(frozen=True)
class Name:
    """Of a term, or of a factor."""

    text: str


type Step = Name | float | str  # The strings are operators.


@dataclass(frozen=True)
class Function:
    """Arithmetic in the coefficients, with each operator after its two operands."""

    text: str
    steps: list[Step]

    @property
    def names(self) -> list[str]:
        return list(dict.fromkeys(step.text for step in self.steps if isinstance(step, Name)))

    def tangent(self, coefficient: Callable[[str], Tangent]) -> Tangent:
        stack: list[Tangent] = []
        for step in self.steps:
            if isinstance(step, Name):
                stack.append(coefficient(step.text))
            elif isinstance(step, str):
                right = stack.pop()
                stack.append(_OPERATIONS[step](stack.pop(), right))
            else:
                stack.append(Tangent.of_number(step))
        return stack.pop()


def check_hypotheses(texts: Sequence[object]) -> list[str]:
    return _check_texts(texts, 'wald takes one or more equations as text, such as "a = b" or "a = 0".')


def check_contrasts(texts: Sequence[object]) -> list[str]:
    return _check_texts(texts, 'contrast takes one or more expressions as text, such as "a - b" or "a / b".')


def _check_texts(texts: Sequence[object], message: str) -> list[str]:
    if not texts or not all(isinstance(text, str) for text in texts):
        raise ArgumentError(message)
    return list(map(str, texts))


class Vocabulary:
    """The names that a text may use."""

    def __init__(self, terms: Iterable[str], factors: Iterable[str]) -> None:
        self.terms = dict.fromkeys(terms)
        self.factors = [factor for factor in dict.fromkeys(factors) if factor not in self.terms]
        self.names = [*self.terms, *self.factors]
        self.longest = max(map(len, self.names), default=0)
        self._by_parts = {_parts(name): name for name in reversed(self.names)}

    def find(self, text: str) -> str | None:
        """The name as the fit has it: `b:a` finds `a:b`."""
        return text if text in self.terms else self._by_parts.get(_parts(text))

    def read_contrast(self, text: str) -> Function:
        sides = _Parser(text, self).sides()
        if len(sides) > 1:
            raise ArgumentError(f"{text!r} is an equation. Test it with wald, or write it as a difference.")
        function = self._function(text, sides[0])
        if factors := self.factors_in(function):
            raise ArgumentError(
                f"{factors[0]!r} in {text!r} is a factor, and a contrast is one number. "
                "Name its levels as tidy() does, or test them all with wald."
            )
        return function

    def read_hypothesis(self, text: str) -> list[Function]:
        """The functions that it says are zero."""
        sides = _Parser(text, self).sides()
        differences: list[list[Step]] = [[*left, *right, "-"] for left, right in pairwise(sides)]
        functions = [self._function(text, steps) for steps in differences or sides]
        if any(len(self.factors_in(function)) > 1 for function in functions):
            raise ArgumentError(f"{text!r} relates two factors. Write an equation for each pair of levels.")
        return functions

    def factors_in(self, function: Function) -> list[str]:
        return [name for name in function.names if name not in self.terms]

    def _function(self, text: str, steps: list[Step]) -> Function:
        function = Function(text, steps)
        if not function.names:
            raise ArgumentError(
                f"{text!r} relates only numbers. Put a name that looks like one in backticks, as `2020`."
            )
        return function


def _parts(name: str) -> tuple[str, ...]:
    return tuple(sorted(re.split(r":(?![^\[]*\])", name)))  # A level, in brackets, may hold colons.


class _Parser:
    def __init__(self, text: str, vocabulary: Vocabulary) -> None:
        self.text = text
        self.vocabulary = vocabulary
        self.position = 0
        self.depth = 0

    def sides(self) -> list[list[Step]]:
        sides = [self._sum()]
        while self._take("==", "="):
            sides.append(self._sum())
        if self.position < len(self.text):
            raise ArgumentError(
                f"{self.text!r} cannot be read from {self.text[self.position :]!r} on. "
                "Join terms and numbers with + - * / and matching parentheses."
            )
        return sides

    def _sum(self) -> list[Step]:
        steps = self._product()
        while symbol := self._take("+", "-"):
            steps += [*self._product(), symbol]
        return steps

    def _product(self) -> list[Step]:
        steps = self._signed_operand()
        while symbol := self._take("*", "/"):
            steps += [*self._signed_operand(), symbol]
        return steps

    def _signed_operand(self) -> list[Step]:
        is_negative = False
        while (name := self._name()) is None and (sign := self._take("+", "-")):
            is_negative ^= sign == "-"
        steps: list[Step] = self._unnamed_operand() if name is None else [Name(name)]
        return [*steps, -1.0, "*"] if is_negative else steps

    def _unnamed_operand(self) -> list[Step]:
        if number := _LONE_NUMBER.match(self.text, self.position):
            self.position = number.end()
            return [float(number[0])]
        if not self._take("("):
            word = _WORD.match(self.text, self.position)
            self._refuse_name(word[0].strip() if word else "")
        self.depth += 1
        if self.depth > MAX_NESTING:
            raise ArgumentError(f"Parentheses can be nested {MAX_NESTING} deep. Remove some.")
        steps = self._sum()
        if not self._take(")"):
            raise ArgumentError(f"A parenthesis in {self.text!r} is never closed. Close it.")
        self.depth -= 1
        return steps

    def _name(self) -> str | None:
        self._skip_spaces()
        text, start = self.text, self.position
        if text.startswith("`", start):
            end = text.find("`", start + 1)
            if end < 0:
                raise ArgumentError(f"A backtick in {text!r} is never closed. Close it.")
            self.position = end + 1
            name = self.vocabulary.find(text[start + 1 : end])
            return self._refuse_name(text[start + 1 : end]) if name is None else name
        for end in range(min(start + self.vocabulary.longest, len(text)), start, -1):
            name = self.vocabulary.find(text[start:end]) if _ENDS_OPERAND.match(text, end) else None
            if name is not None and not _ONLY_ARITHMETIC.fullmatch(name):
                self.position = end
                return name
        return None

    def _take(self, *symbols: str) -> str | None:
        self._skip_spaces()
        found = next((symbol for symbol in symbols if self.text.startswith(symbol, self.position)), None)
        self.position += len(found or "")
        return found

    def _skip_spaces(self) -> None:
        while self.text[self.position : self.position + 1].isspace():
            self.position += 1

    def _refuse_name(self, word: str) -> NoReturn:
        factor = re.sub(r"\[[^\]]*\]", "", word)
        if not word and "**" in self.text:
            raise ArgumentError(f"{self.text!r} holds a power. Write it as a product, such as 'a * a'.")
        if not word:
            hint = "Each operator needs a term or a number on either side."
        elif factor != word and self.vocabulary.find(factor) in self.vocabulary.factors:
            # Another level would be a near match, and another hypothesis.
            hint = "That level is not in the sample, or is the reference, whose coefficient is 0. See tidy()."
        else:
            hint = near_match(word, self.vocabulary.names)
        if "^" in word or "(" in word:
            hint += " Only + - * / and parentheses can combine terms."
        raise ArgumentError(f"{word!r} in {self.text!r} is not a term. {hint}")
