"""Positions by name, such as `operands 2` or `answering`. The same name lines up traces of different lengths."""

import re
from collections.abc import Iterable
from dataclasses import replace

from probes.records import ProbesError, Span, Step, Trace
from probes.text.equations.computations import sort_computations
from probes.text.growing import NewestStep
from probes.text.numbers import find_numbers
from probes.text.roles import ROLES
from probes.text.steps import cut_into_steps

from .layout import Layout
from .numbers import locate_numbers
from .vocabulary import Vocabulary

RANGES = ("all", "problem", "output", "predicting")
"""The names that need no text, and so serve a trace that is still being written."""
_IN_PROMPT = r"question|numbers|(?:line|statement|operands) [1-9]\d*"
_IN_OUTPUT = r"thought|reply|answer|(?:result|written operands) [1-9]\d*"
_OF_STEPS = rf"step ends|role (?P<role>{'|'.join(ROLES)})"
_NAME = re.compile(
    rf"(?P<part>before |end of )?(?:(?P<in_prompt>{_IN_PROMPT})|(?P<in_output>{_IN_OUTPUT})|(?P<steps>{_OF_STEPS}))"
)
_CHOICES = (
    "all, problem, output, predicting, question, numbers, thought, reply, answer, answering or step ends; line, "
    f"statement, operands, written operands or result with a number from 1; or role with one of {', '.join(ROLES)}. "
    "'before' or 'end of' may stand in front"
)


def parse(name: str) -> re.Match[str]:
    """The parts of a name of positions. An unknown one is refused."""
    match = _NAME.fullmatch("before answer" if name == "answering" else name)
    if not match or (match["part"] and match["steps"] and not match["role"]):
        raise ProbesError(f"positions={name!r} is unknown. Use {_CHOICES}.")
    return match


def names_steps(positions: object) -> bool:
    """Whether these are `step ends`, or a role's. A trace may well have none, and they grow as a model writes."""
    return isinstance(positions, str) and positions not in RANGES and bool(parse(positions)["steps"])


def is_newest_among(name: str, step: NewestStep) -> bool:
    """Whether a name of steps takes in the token that has just been written, by the text up to it."""
    match = parse(name)
    if match["role"] and not match["part"]:
        return step.role == match["role"]
    return step.may_end and (not match["role"] or step.role == match["role"])


def _in_steps(vocabulary: Vocabulary, trace: Trace, match: re.Match[str]) -> list[int]:
    """With a role, `before` and `end of` are taken of each step."""
    pieces = vocabulary.pieces(trace.output_ids, trace.prompt_ids)
    positions = []
    for step in cut_into_steps(replace(trace, text="".join(pieces)), pieces, "line"):
        assert step.positions
        if not match["role"]:
            positions.append(step.positions[-1])
        elif step.role == match["role"]:
            by_part = {"before ": [step.positions[0] - 1], "end of ": step.positions[-1:]}
            positions += by_part.get(match["part"], step.positions)
    return positions


def _as_they_were_written(vocabulary: Vocabulary, trace: Trace, name: str) -> list[int]:
    if parse(name)["part"] == "before ":
        raise ProbesError(f"Where {name!r} lies isn't known until that step is written. Use 'step ends', or replay.")
    step = NewestStep(trace)
    positions = []
    text = ""
    for position, piece in enumerate(vocabulary.pieces(trace.output_ids, trace.prompt_ids), len(trace.prompt_ids)):
        text += piece
        step.follow(text)
        positions += [position] if is_newest_among(name, step) else []
    return positions


def locate(vocabulary: Vocabulary, trace: Trace, name: str, length: int | None = None) -> range | list[int]:
    """The rising positions that a name stands for. `length` is how long the trace may still grow."""
    if name in RANGES:
        asked = len(trace.prompt_ids)
        first = {"all": 0, "problem": trace.start, "output": asked, "predicting": asked - 1}[name]
        return range(first, (length or len(trace.ids)) - (name == "predicting"))
    match = parse(name)
    if match["steps"]:
        return _as_they_were_written(vocabulary, trace, name) if length else _in_steps(vocabulary, trace, match)
    if match["in_output"] and not trace.output_ids:
        raise ProbesError(f"Where {name!r} lies isn't known until the model has written. Use 'output', or replay.")

    layout = Layout(vocabulary, trace)
    kind, _, number = (match["in_prompt"] or match["in_output"]).rpartition(" ")
    spans = _numbered(layout, kind, int(number) - 1) if kind else _plain(layout, number)
    positions = sorted({position for span in spans if span[0] < span[1] for position in layout.tokens(span)})
    if not positions and kind in ("statement", "operands") and not trace.problem.steps:
        raise ProbesError(
            f"Problem {trace.problem.id} has no known steps, and so no {name!r}. If you have changed its text, "
            "use problem.with_text(before=..., after=...), which keeps them."
        )
    if not positions:
        raise ProbesError(f"Trace {trace.id} has no {name!r}. Leave it out, or choose other positions.")
    if match["part"] == "before ":
        return [positions[0] - 1]
    return positions[-1:] if match["part"] else positions


def _in_question(layout: Layout, spans: Iterable[Span | None]) -> list[Span]:
    return [layout.in_question(span) for span in spans if span]


def _plain(layout: Layout, kind: str) -> list[Span]:
    trace = layout.trace
    if kind == "question":
        return [layout.question]
    if kind == "numbers":
        return _in_question(layout, [(number.start, number.end) for number in find_numbers(trace.problem.question)])
    if kind == "reply":
        reply = layout.vocabulary.split(layout.text[layout.output_at :], trace.opened).reply
        return [layout.in_output(reply)] if reply else []
    span = trace.thought_span if kind == "thought" else trace.answer_span
    return [layout.in_output(span)] if span else []


def _numbered(layout: Layout, kind: str, index: int) -> list[Span]:
    """Steps count along the chain that leads to the answer."""
    problem = layout.trace.problem
    if kind == "line":
        lines = [line.span() for line in re.finditer(r"[^\n]+\n?", problem.question)]
        return _in_question(layout, lines[index : index + 1])
    if kind in ("result", "written operands"):
        return _written(layout, index, is_result=kind == "result")
    chain = problem.chain()
    if index >= len(chain):
        return []
    step = problem.steps[chain[index]]
    if kind == "operands":
        return _in_question(layout, [operand.stated for operand in step.operands])
    return _in_question(layout, [statement_of(problem.question, step)])


def statement_of(question: str, step: Step) -> Span | None:
    """Where a question states a step. If its task doesn't say, it is the line or sentence of its last operand."""
    stated = [operand.stated[0] for operand in step.operands if operand.stated]
    if step.statement or not stated:
        return step.statement
    return sentence_at(question, max(stated))


def sentence_at(question: str, character: int) -> Span:
    """The line or sentence that holds this character."""
    ends = [end.end() for end in re.finditer(r"[.?!](?=\s|$)|[\n。？]", question)]
    start = max((end for end in ends if end <= character), default=0)
    return start, min((end for end in ends if end > character), default=len(question))


def _written(layout: Layout, index: int, is_result: bool) -> list[Span]:
    """Where the output takes a step. If it doesn't follow the worked solution, its own first computations count."""
    problem = layout.trace.problem
    marks = locate_numbers(layout)
    if not marks.steps:
        computations = sort_computations(problem.question, layout.text[layout.output_at :]).first
        numbers = []
        for computation in computations[index : index + 1]:
            numbers += [computation.result] if is_result else list(computation.operands)
        return [layout.in_output((number.start, number.end)) for number in numbers]

    step = problem.chain()[index : index + 1]
    if not step or step[0] not in marks.steps:
        return []
    result = marks.spans[marks.steps[step[0]]]
    if is_result:
        return [result]
    after = max((marks.spans[n][1] for n in marks.steps.values() if marks.spans[n] < result), default=0)
    line_start = layout.text.rfind("\n", 0, result[0])
    return [span for span in marks.spans if max(after, line_start, layout.output_at) <= span[0] < result[0]]
