"""A formula: `+ - * /` over numbers and other metrics, computed exactly and rounded once."""

import operator
import re
from collections.abc import Callable, Collection, Iterator, Mapping
from dataclasses import dataclass
from decimal import Decimal
from fractions import Fraction
from typing import Any

from tallystream.errors import OutOfRange, suggest
from tallystream.measures.measure import rounded
from tallystream.measures.sum_avg import AVERAGE_PLACES
from tallystream.project.types import Type

MAX_TERMS = 200
"""Numbers, metrics and operators in a formula, with the formulas that it names written out."""
Term = str | Decimal
"""A metric's name, an operator or a number."""

_EXAMPLE = "Write, for example, `formula: (revenue - refunds) / orders`."
_TOKEN = re.compile(r"[A-Za-z][\w-]*|\d*\.?\d+|\S", re.ASCII)
_PRECEDENCE = {"(": 0, "+": 1, "-": 1, "*": 2, "/": 2}
_OPERATORS: dict[Term, Callable[[Fraction, Fraction], Fraction]] = {
    "+": operator.add,
    "-": operator.sub,
    "*": operator.mul,
    "/": operator.truediv,
}
_MAX_PLACES = 37


@dataclass(frozen=True)
class Formula:
    terms: tuple[Term, ...]
    """In postfix order. Each metric among them has a measure."""
    type: Type
    """Of the result."""
    least_places: int
    """A decimal result drops its trailing zeros down to this many places."""

    @classmethod
    def of(cls, terms: list[Term], types: Mapping[str, Type]) -> "Formula":
        """Like an average, a quotient of decimals is a decimal, and one of integers is a float."""
        own = [types[name] for name in metric_names(terms)]
        kinds, places = {kind.kind for kind in own}, _places(terms, types)
        if "float" in kinds or ("decimal" not in kinds and places):
            return cls(tuple(terms), Type("float"), 0)
        if "decimal" not in kinds:
            return cls(tuple(terms), Type("int"), 0)
        least = min(places, *(kind.places for kind in own if kind.kind == "decimal"))
        return cls(tuple(terms), Type("decimal", places=places), least)

    @property
    def metrics(self) -> list[str]:
        return metric_names(self.terms)

    def exact(self, values: Mapping[str, Fraction | None]) -> Fraction | None:
        """NULL if a metric is, or if it divides by zero."""
        stack: list[Fraction] = []
        for term in self.terms:
            if isinstance(term, Decimal):
                stack.append(Fraction(term))
            elif term in _OPERATORS:
                right = stack.pop()
                if term == "/" and not right:
                    return None
                stack.append(_OPERATORS[term](stack.pop(), right))
            elif (value := values[term]) is None:
                return None
            else:
                stack.append(value)
        return stack[0]

    def result(self, values: Mapping[str, Fraction | None]) -> Any:
        value = self.exact(values)
        if value is None:
            return None
        digits = 308 if self.type.kind == "float" else 75 - self.type.places
        if abs(value.numerator) >= value.denominator * 10**digits:
            raise OutOfRange(f"A formula's value has over {digits} digits. Scale it down.")
        if self.type.kind == "decimal":
            return rounded(value, self.type.places, self.least_places)
        return float(value) if self.type.kind == "float" else int(value)


def metric_names(terms: Collection[Term]) -> list[str]:
    return list(dict.fromkeys(t for t in terms if isinstance(t, str) and t not in _OPERATORS))


def parse_formula(text: str, metrics: Collection[str]) -> list[Term]:
    """The terms in postfix order. Raises ValueError with what to write instead."""
    if call := re.search(r"([A-Za-z]\w*)\s*\(", text):
        raise ValueError(
            f"a formula has no function such as {call[1]}(). Give each measure a metric of its "
            f"own, and name those. {_EXAMPLE}"
        )
    terms: list[Term] = []
    waiting: list[str] = []
    wants_value = True
    for token in _tokens(text, metrics):
        if wants_value and token == "(":
            waiting.append(token)
        elif wants_value and token == "-":
            terms.append(Decimal(-1))
            waiting.append("negate")
        elif wants_value and (token in metrics or re.fullmatch(r"\d*\.?\d+", token, re.ASCII)):
            terms.append(token if token in metrics else Decimal(token))
            wants_value = False
        elif not wants_value and (token in _OPERATORS or (token == ")" and "(" in waiting)):
            while waiting and _PRECEDENCE.get(waiting[-1], 3) >= _PRECEDENCE.get(token, 1):
                terms.append(waiting.pop().replace("negate", "*"))
            if wants_value := token != ")":
                waiting.append(token)
            else:
                waiting.pop()
        elif wants_value and token[0].isalpha():
            raise ValueError(f"there is no metric {token!r}. {suggest(token, metrics)}")
        else:
            raise ValueError(
                f"{token!r} cannot stand here. A formula has metrics, numbers, + - * / and "
                f"brackets. {_EXAMPLE}"
            )
    if wants_value or "(" in waiting:
        raise ValueError(f"the formula is incomplete. {_EXAMPLE}")
    if not metric_names(terms):
        raise ValueError(f"the formula names no metric. {_EXAMPLE}")
    return terms + [sign.replace("negate", "*") for sign in reversed(waiting)]


def _tokens(text: str, metrics: Collection[str]) -> Iterator[str]:
    """A name can hold hyphens, so `a-b` is a subtraction only if no metric has that name."""
    position = 0
    while found := _TOKEN.search(text, position):
        known = (name for name in metrics if f"{found[0]}-".startswith(f"{name}-"))
        token = max(known, key=len, default=found[0])
        position = found.start() + len(token)
        yield token


def _places(terms: list[Term], types: Mapping[str, Type]) -> int:
    """The decimal places that hold the result, or to which a quotient is rounded."""
    stack: list[int] = []
    for term in terms:
        if isinstance(term, Decimal):
            stack.append(-int(term.as_tuple().exponent))
        elif term in _OPERATORS:
            both = stack.pop(), stack.pop()
            stack.append(sum(both) if term == "*" else max(*both, AVERAGE_PLACES * (term == "/")))
        else:
            stack.append(types[term].places)
    return min(stack[0], _MAX_PLACES)
