"""Find the expressions that a text's equations end in, and where a text first states its answer."""

import re

from probes.records import Span

from ..grading.boxes import BOX, box_at
from ..numbers import as_number, find_numbers
from ..spelling import canonical
from .computations import is_stated_as_result

_LONGEST = 60
"""Characters. A longer side is a whole rewriting, most of which is copied."""
_EQUALS = re.compile(r"(?<![<>!=:])=(?![=>])[ \t&]*")
_END_OF_SIDE = re.compile(
    r"[=<>\n$&;]|\\[)\]\\]|\\(?:q?quad|text|end|implies|approx|[lg]eq?|neq?|[Rr]ightarrow)(?![a-z])|\*\*"
    r"|[.,:](?=\s|$)|(?<![\\A-Za-z])[A-Za-z]{3,}|(?<= )(?:is|so|or|in|to|of|if|as|we|on|at|by)\b|[\u3000-\u9fff\uff0c]"
)
_SYMBOLIC = re.compile(r"[A-Za-z]")
_OPERATION = re.compile(r"[-+*/^\\\d(]")
_MERE_ARITHMETIC = re.compile(r"\\(?:times|cdot|div|left|right)")


def last_sides(text: str) -> list[Span]:
    """The right side of each equation that is the last of its chain, as `c` is of `a = b = c`."""
    spans = []
    for sign in _EQUALS.finditer(text):
        start = sign.end()
        window = text[start : start + _LONGEST + 1]
        end = _end_of_side(window)
        side = window[:end].rstrip()
        if side and end <= _LONGEST and not window.startswith("=", end) and _is_balanced(side):
            spans.append((start, start + len(side)))
    return spans


def _end_of_side(window: str) -> int:
    """A comma inside brackets parts the items of a tuple, and ends nothing."""
    for end in _END_OF_SIDE.finditer(window):
        if end[0] != "," or _is_balanced(window[: end.start()]):
            return end.start()
    return len(window)


def _is_balanced(side: str) -> bool:
    return sum(map(side.count, "([{")) == sum(map(side.count, ")]}"))


def derived_expressions(question: str, text: str) -> list[Span]:
    """The algebraic results of a text: each last side with a letter and an operation in it, such as `(x+1)^2` or
    `\\frac{3}{4}`, that neither the question nor the text before it holds. Plain numbers are `find_computations`'s."""
    spans = []
    seen = "".join(question.split())
    read_up_to = 0
    for start, end in last_sides(text):
        seen += "".join(text[read_up_to:start].split())
        read_up_to = start
        side = text[start:end]
        is_algebra = _SYMBOLIC.search(_MERE_ARITHMETIC.sub("", side)) and _OPERATION.search(side)
        if is_algebra and "".join(side.split()) not in seen:
            spans.append((start, end))
    return spans


def first_statement(text: str, answer: str) -> int | None:
    """The character at which a text has first stated this answer as a result: as the last side of an equation, in a
    box, or as a number after words such as "is" and "gives". None if it never does."""
    spans = last_sides(text) + [box_at(text, box.end()).span for box in BOX.finditer(text)]
    ends = [end for start, end in spans if canonical(text[start:end].strip()) == canonical(answer)]
    value = as_number(answer)
    for number in find_numbers(text):
        if number.value == value and is_stated_as_result(text, number):
            ends.append(number.end)
    return min(ends, default=None)
