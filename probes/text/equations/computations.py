"""Find where a text works a value out, in an equation or in words, and tell the first time from the later ones."""

import re
from collections.abc import Iterator, Sequence
from fractions import Fraction
from itertools import chain, combinations
from typing import NamedTuple

from ..numbers import Number, find_numbers, find_spelled
from .arithmetic import evaluate
from .checking import find_calculations

_REACH = 160
"""How far before its result a computation in words may start, in characters."""
_MOST_OPERANDS = 4

_ANNOUNCES_RESULT = re.compile(
    r"(?:\b(?:is|are|be|equals?|equal to|gives?|gets?|makes?|leaves?|becomes|comes to|totals?|so)|['’]s|=|是|得到?|为)"
    r"(?: (?:us|me|you|him|her|them|just|exactly|indeed|still))?[:,]? ?\**\\?[$€£¥]?$",
    re.IGNORECASE,
)
_GOES_ON = re.compile(r"%? ?(?:[-+*/×÷^] ?\\?\$?[\d(]|plus\b|minus\b|times\b|(?:divided|multiplied) by\b)")
"""A number that this follows is an operand, not a result."""
_UNKNOWN = re.compile(r"[A-Za-z]\b")
"""A number that this follows is a coefficient: "2x + 9 = 11" does not add 2 and 9."""

_SIGNS = {" plus ": " + ", " minus ": " - ", " times ": " * ", " multiplied by ": " * ", " divided by ": " / "}
_ADDING = re.compile(r"\+|\bplus\b|\badd|\bsum\b|加", re.IGNORECASE)
_SUBTRACTING = re.compile(r"[\d ]- ?\$?\d|\bminus\b|\bsubtract|\bdifference\b|减", re.IGNORECASE)
_MULTIPLYING = re.compile(r"[\d ]\* ?\$?[\d(]|×|\btimes\b|\\times|\bmultipl|\bproduct\b|乘", re.IGNORECASE)
_DIVIDING = re.compile(r"/ ?\$?\d|÷|\bdivid|\\div|除", re.IGNORECASE)
_PERCENTAGE = re.compile(r"(?:%|percent) of\b", re.IGNORECASE)
_FACTORS = {
    re.compile(r"\bhal(?:f|v)|一半", re.IGNORECASE): Fraction(1, 2),
    re.compile(r"\bthird of\b", re.IGNORECASE): Fraction(1, 3),
    re.compile(r"\b(?:quarter|fourth) of\b", re.IGNORECASE): Fraction(1, 4),
    re.compile(r"\btwice\b|\bdoubl(?!e[- ]check)|两倍", re.IGNORECASE): Fraction(2),
    re.compile(r"\btripl|\bthrice\b", re.IGNORECASE): Fraction(3),
}


class Computation(NamedTuple):
    operands: tuple[Number, ...]
    result: Number


def find_computations(text: str) -> list[Computation]:
    """Each number that stands as the result of an operation, in order.

    An equation counts whether or not it holds. Words count only where the arithmetic bears them out, since "is"
    alone says too little: "6 times 8 is 48", "half of $6 is $3", "150 - 20. That's 130".
    """
    found = {e.result.start: Computation(e.operands, e.result) for e in find_calculations(text)}
    numbers = find_numbers(text)
    for index, result in enumerate(numbers):
        if result.start in found or not is_stated_as_result(text, result):
            continue
        first = max(result.start - _REACH, text.rfind("\n\n", 0, result.start), 0)
        before = text[first : result.start]
        nearby = [number for number in numbers[max(0, index - _MOST_OPERANDS) : index] if number.start >= first]
        nearby = [number for number in nearby if not _UNKNOWN.match(text, number.end)]
        for operands, value in chain(_expressions(text, nearby), _readings(before, nearby)):
            # "1 times 8 ... is 8" only repeats a number.
            if value == result.value and all(operand.value != value for operand in operands):
                found[result.start] = Computation(operands, result)
                break
    return [found[start] for start in sorted(found)]


def is_stated_as_result(text: str, number: Number) -> bool:
    """Whether "=" or words such as "is" lead up to the number, and no operation follows it."""
    before = text[max(0, number.start - 24) : number.start]
    return bool(_ANNOUNCES_RESULT.search(before)) and not _GOES_ON.match(text, number.end)


def _expressions(text: str, numbers: Sequence[Number]) -> Iterator[tuple[tuple[Number, ...], Fraction]]:
    """The value of a chain of three or more of the nearest numbers, such as "16 minus 3 minus 4". Longest first."""
    for first in range(len(numbers) - 2):
        expression = text[numbers[first].start : numbers[-1].end]
        for words, sign in _SIGNS.items():
            expression = expression.replace(words, sign)
        value = evaluate(expression)
        if value is not None:
            yield tuple(numbers[first:]), value


def _readings(words: str, numbers: Sequence[Number]) -> Iterator[tuple[tuple[Number, ...], Fraction]]:
    """What the operations that `words` name could make of these numbers, the nearest numbers first."""
    for second, first in combinations(reversed(numbers), 2):
        pair = (first, second)
        if _ADDING.search(words):
            yield pair, first.value + second.value
        if _SUBTRACTING.search(words):
            yield pair, first.value - second.value
            yield pair, second.value - first.value  # "subtracting 20 from 150"
        if _MULTIPLYING.search(words):
            yield pair, first.value * second.value
        if _DIVIDING.search(words) and second.value:
            yield pair, first.value / second.value
        if _PERCENTAGE.search(words):
            yield pair, first.value * second.value / 100
    if _ADDING.search(words):  # "adding 3, 4 and 6"
        for count in range(3, len(numbers) + 1):
            terms = tuple(numbers[-count:])
            yield terms, sum((term.value for term in terms), Fraction(0))
    for cue, factor in _FACTORS.items():
        if cue.search(words):
            for number in reversed(numbers):
                yield (number,), number.value * factor


class Computations(NamedTuple):
    first: list[Computation]
    """Where a value that the question does not give first stands as a result."""
    restated: list[Computation]
    """Where such a value stands as a result again."""
    given: list[Computation]
    """Results that the question states too, which may have been copied from it."""


def sort_computations(question: str, text: str) -> Computations:
    """By whether each result is new, is a number of the question, or was computed before."""
    stated = {number.value for number in (*find_numbers(question), *find_spelled(question))}
    computed: set[Fraction] = set()
    sorted_out = Computations([], [], [])
    for computation in find_computations(text):
        value = computation.result.value
        if value in stated:
            sorted_out.given.append(computation)
        elif value in computed:
            sorted_out.restated.append(computation)
        else:
            sorted_out.first.append(computation)
            computed.add(value)
    return sorted_out
