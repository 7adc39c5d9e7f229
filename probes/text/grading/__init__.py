"""Grade an output: find the statement that answers, read its value, and compare that with the gold answer."""

import re
from collections.abc import Sequence
from functools import lru_cache
from typing import NamedTuple

from ...records import ProbesError, Span
from ..spelling import answer_key, canonical, check_decimal, is_expression, spelled
from ..thinking import own_format, split_thought
from .boxes import BOX, last_box
from .compare import equals
from .notation import in_plain_notation
from .reading import HEDGE, Expected, Found, expect, up_to
from .reply import END_TOKEN, own_part
from .statements import find_answer, read_statement

__all__ = ["NO_ANSWER", "Grade", "grade", "grade_first", "grade_reply", "last_box", "same_answer"]

_LONGEST_FIRST = 2000
"""How much is read of what follows an answer prefix, in characters."""


class Grade(NamedTuple):
    correct: bool
    answer: str | None
    """What was read. A right answer is spelled as the gold is, and a choice as the choices are. None if the text
    gives no single answer."""
    span: Span | None
    """Its place in the text."""


NO_ANSWER = Grade(False, None, None)
Gold = str | float | Sequence[str | float]


def grade(
    text: str,
    gold: Gold,
    *,
    choices: Sequence[str] = (),
    decimal: str | None = None,
    opened: bool = False,
    thought_marks: Sequence[str] | None = None,
) -> Grade:
    """Grade an output against a gold number, expression or label, or a list of accepted ones.

    Only what follows a thought counts. `opened` says that the prompt opened one, and `thought_marks` names the two
    marks of a format that we don't know. The answer is what the model's last statement of one gives, such as
    "Answer:" or `\\boxed{`; without one it is the last result, or the one of `choices` that is chosen. `decimal` is
    the output's decimal mark, "." or ",". Left open, a comma is one only where it can't group thousands.
    """
    if not isinstance(text, str):
        raise ProbesError(f"grade takes a text, not a {type(text).__name__}. For a trace, give trace.text.")
    reply = split_thought(text, opened, own_format(thought_marks)).reply
    return grade_reply(text, reply, gold, choices, decimal=decimal)


def grade_reply(
    text: str, reply: Span | None, gold: Gold, choices: Sequence[str] = (), *, decimal: str | None = None
) -> Grade:
    """Grade the `reply` part of a text. With none, as when a thought is unfinished, there is no answer."""
    accepted = _accepted(gold, choices, decimal)
    if reply is None:
        return NO_ANSWER
    start, end = own_part(text, reply, accepted[0])
    readings = []
    for expected in accepted:
        found = find_answer(in_plain_notation(text[start:end], expected), expected)
        readings.append(found and found.moved(start))
    return _verdict(readings, accepted)


def grade_first(text: str, gold: Gold, choices: Sequence[str] = (), *, decimal: str | None = None) -> Grade:
    """Grade what a model wrote straight after an answer prefix."""
    text = text[: up_to(END_TOKEN, text)][:_LONGEST_FIRST]
    box = BOX.search(text)
    if box and not re.search(r"\w", text[: box.start()]):
        return grade_reply(text, (0, len(text)), gold, choices, decimal=decimal)
    accepted = _accepted(gold, choices, decimal)
    readings = [read_statement(in_plain_notation(text, expected), 0, expected) for expected in accepted]
    return _verdict(readings, accepted)


@lru_cache(maxsize=2**14)
def same_answer(answer: object, other: object) -> bool:
    """Whether two recorded answers are one: expressions are, if they are equal as maths. None is no answer."""
    if not (isinstance(answer, str) and isinstance(other, str)):
        return False
    if answer_key(answer) == answer_key(other):
        return True
    return (is_expression(answer) or is_expression(other)) and grade(f"\\boxed{{{answer}}}", other).correct


def _accepted(gold: Gold, choices: Sequence[str], decimal: str | None) -> list[Expected]:
    golds = gold if isinstance(gold, list | tuple) else [gold]
    if not golds:
        raise ProbesError("The list of gold answers is empty. Give at least one.")
    check_decimal(decimal)
    # Python writes a small float as 1e-05, which is no LaTeX.
    texts = [canonical(str(one)) if isinstance(one, float) else str(one) for one in golds]
    # A file's 0.5% is accepted as 0.5 and as 0.5%. Only the second can tell that 50% is wrong.
    return [expect(f"{one}%" if f"{one}%" in texts else one, choices, decimal) for one in texts]


def _verdict(readings: list[Found | None], accepted: list[Expected]) -> Grade:
    """From what was read for each accepted answer. To name another choice, or to hedge between choices, is wrong
    whatever else is said."""
    first = readings[0]
    choices = {canonical(choice): choice for choice in accepted[0].choices}
    if first is HEDGE and choices:
        return NO_ANSWER
    named = choices.get(canonical(first.spelling)) if first else None
    for found, expected in zip(readings, accepted, strict=True):
        if found is None or not found.spelling:
            continue
        is_overruled = first and named and found is not first and not _is_inside(first.span, found.span)
        for stated in filter(None, (found, found.restated)):
            if not is_overruled and equals(stated, expected):
                return Grade(True, spelled(accepted[0].gold), stated.span)
    if first is None or not first.spelling:
        return NO_ANSWER
    return Grade(False, spelled(named) if named else first.spelling, first.span)


def _is_inside(part: Span, whole: Span) -> bool:
    """As the C of "Vitamin C" is."""
    return part != whole and whole[0] <= part[0] and part[1] <= whole[1]
