"""Split a text or a trace into steps that cover it exactly, and mark the ones where the writer turns back."""

import re
from bisect import bisect_right
from collections.abc import Sequence
from dataclasses import dataclass, field
from itertools import accumulate, groupby, pairwise
from typing import Literal

from probes.records import ProbesError, Span, Trace
from probes.records.trace import REPLY, THOUGHT

from .roles import roles_of

Unit = Literal["line", "paragraph", "sentence"]

TERM = r"[A-Za-z]{2,}|[\u4e00-\u9fff]"
"""A unit of vocabulary, for TF-IDF: a word, or one Chinese character."""

DELIMITERS = {"line": r"\n", "paragraph": r"\n", "sentence": r"\n|[.!?。！？]\s*$"}
"""What a token holds if it can end a step."""

_ENDS = {
    "paragraph": re.compile(r"\n[ \t\r]*\n\s*"),
    "line": re.compile(r"\n\s*"),
    "sentence": re.compile(r"\n\s*|[.!?][\"'”’)*]{0,3}(?:[ \t]*\n\s*|(?=[ \t]+[^\sa-z]))|[。！？；][”’」）]?\s*"),
}
_UNBROKEN = re.compile(
    r"```.{0,5000}?```|\$\$.{1,2000}?\$\$|`[^`\n]{1,200}`|\$(?![\d\s.])[^$\n]{1,200}(?<!\s)\$"
    # The search for a closing mark stops at the next opening one, or a run of those would take seconds.
    r"|(?<!\\)\\\[(?:(?!(?<!\\)\\\[).){1,2000}?\\\]|\\\((?:(?!\\\().){1,500}?\\\)"
    r"|\\begin\{(\w{1,20}\*?)\}(?:(?!\\begin\{\1\}).){0,5000}?\\end\{\1\}",
    re.DOTALL,
)
_OPENS_BLOCK = re.compile(r"```|\$\$|(?<!\\)\\\[|\\\(|\\begin\{")
_LONGEST_OPEN_BLOCK = 2000
_NOT_AN_END = re.compile(
    r"(?:\b(?:Mr|Mrs|Ms|Dr|Prof|St|Jr|Sr|vs|approx|Fig|Eq|cf|e\.g|i\.e|[A-Z]\.[A-Z])|\bNo(?=\. \d)"
    r"|^[ \t*#]{0,8}(?:Step )?(?:\d{1,3}|[a-zA-Z]))\.",
    re.MULTILINE,
)
_FACTORIAL = re.compile(r"(?:[\d)]|\b[a-z])!(?=[ \t]+[^\sA-Z])")
"""What follows is no new sentence: "6! = 720", "3! (the swaps)"."""
_LIST_MARKER = re.compile(r"^[ \t*#(]{0,8}(?:(?:Step |步骤|第)(\d{1,3})|(\d{1,3})(?:[.)](?=[ *])|、))", re.MULTILINE)
_CORRECTION = re.compile(
    r"(?:^|[.!?,]\s|\b(?:but|oh|no) )\W{0,3}(?:wait(?=[,.!:—]| a (?:sec|min|moment)|\s*$)|hold on\b|actually,|hmm+\b)"
    r"|\blet(?: me|'s| us) (?:re-?|double[- ]?)?(?:check|verify|calculate again|consider again|think again)"
    r"|\blet me re(?:calculate|consider|think|do)|\b(?:i made a|that's a|my) mistake|\bthat(?:'s"
    r"| is) (?:wrong|not right)"
    r"|不对|等等[，,！]|等一下|再?检查一下|重新(?:计算|算|想)|算错",
    re.IGNORECASE | re.MULTILINE,
)


@dataclass(frozen=True)
class TraceStep:
    """A line, sentence or paragraph of a trace's output."""

    text: str
    span: Span
    """Its characters in `trace.text`."""
    part: str
    """`thought` or `reply`."""
    role: str
    positions: list[int] | None = field(hash=False)
    """Its tokens, as indices into `trace.ids`. None where the trace has no ids."""
    tokens: range = field(repr=False)
    """The same, counted from the output's first token. Empty where the tokens are unknown."""
    final: bool = field(repr=False)
    """Whether it gives the answer, or comes after the step that does."""


def steps_of_trace(trace: Trace, unit: Unit) -> list[TraceStep]:
    """What `Trace.steps` gives. Token lengths that don't fit the trace's ids and text are not used."""
    lengths = trace.token_lengths
    if lengths and len(lengths) == len(trace.output_ids) and sum(lengths) == len(trace.text):
        pieces = [trace.text[start:end] for start, end in pairwise(accumulate(lengths, initial=0))]
        return cut_into_steps(trace, pieces, unit)
    spans = step_spans(trace, unit)
    return _describe(trace, [trace.text[start:end] for start, end in spans], [range(0)] * len(spans))


def cut_into_steps(trace: Trace, pieces: Sequence[str], unit: Unit) -> list[TraceStep]:
    """The steps, given the text of each output token. A step is made of whole tokens, and has one at least."""
    sizes = [len(list(run)) for _, run in groupby(steps_of_pieces(trace, pieces, unit))]
    tokens = [range(first, stop) for first, stop in pairwise(accumulate(sizes, initial=0))]
    return _describe(trace, ["".join(pieces[held.start : held.stop]) for held in tokens], tokens)


def _describe(trace: Trace, texts: Sequence[str], tokens: Sequence[range]) -> list[TraceStep]:
    """From the text and the output tokens of each step. A reply's roles owe nothing to the thought's."""
    starts = list(accumulate(map(len, texts), initial=0))
    thought_end = trace.thought_end
    in_thought = sum(at < thought_end for at in map(_first_character, texts, starts))
    sentences = list(map(sentences_of, texts))
    roles = roles_of(sentences[:in_thought]) + roles_of(sentences[in_thought:])
    prompt = len(trace.prompt_ids)
    steps = []
    for index, (text, held) in enumerate(zip(texts, tokens, strict=True)):
        end = starts[index + 1]
        step = TraceStep(
            text=text,
            span=(starts[index], end),
            part=THOUGHT if index < in_thought else REPLY,
            role=roles[index],
            positions=[prompt + token for token in held] if held and trace.output_ids else None,
            tokens=held,
            final=bool(trace.answer_span and trace.answer_span[0] < end),
        )
        steps.append(step)
    return steps


def sentences_of(step: str) -> list[str]:
    """There is always one."""
    return [step[start:end] for start, end in split_steps(step, "sentence")] or [step]


def steps_of_pieces(trace: Trace, pieces: Sequence[str], unit: Unit) -> list[int]:
    """Each token's step: that of its first character that is not a space. Steps are numbered from 0 with no gaps."""
    step_starts = [start for start, _ in step_spans(trace, unit)]
    token_starts = accumulate(map(len, pieces), initial=0)
    with_gaps = [bisect_right(step_starts, at) for at in map(_first_character, pieces, token_starts)]
    number_of = {step: number for number, step in enumerate(dict.fromkeys(with_gaps))}
    return [number_of[step] for step in with_gaps]


def _first_character(text: str, at: int) -> int:
    """Of a text that starts at `at`: the place of its first character that is not a space, if it has one."""
    return at + len(text) - len(text.lstrip()) if text.strip() else at


def step_spans(trace: Trace, unit: Unit) -> list[Span]:
    """`split_steps` of the trace's text, but that the end of a thought ends a step too."""
    edges = {0, len(trace.text)}
    if trace.thought_span:
        edges.add(trace.thought_span[1])
    spans = []
    for part_start, part_end in pairwise(sorted(edges)):
        for start, end in split_steps(trace.text[part_start:part_end], unit):
            spans.append((part_start + start, part_start + end))
    return spans


def split_steps(text: str, unit: Unit = "line") -> list[Span]:
    """Consecutive spans from 0 to `len(text)`. Code and LaTeX stay whole, and no step is only white space."""
    if unit not in _ENDS:
        raise ProbesError(f"A step's unit is line, sentence or paragraph, not {unit!r}.")
    protected = {place for match in _UNBROKEN.finditer(text) for place in range(match.start(), match.end() - 1)}
    false_ends = {match.end() - 1 for match in _NOT_AN_END.finditer(text)}
    false_ends |= {match.end() - 1 for match in _FACTORIAL.finditer(text)}
    first, last = len(text) - len(text.lstrip()), len(text.rstrip())
    cuts = [
        match.end()
        for match in _ENDS[unit].finditer(text)
        if match.start() not in protected
        and (match.start() not in false_ends or "\n" in match[0])
        and first < match.end() < last
    ]
    return list(pairwise([0, *cuts, len(text)])) if text else []


def before_open_block(text: str) -> str:
    """The text up to where code or LaTeX begins that may yet be closed. Line breaks in that end no step so far."""
    closed_left_out = _UNBROKEN.sub(lambda block: " " * len(block[0]), text)
    opening = _OPENS_BLOCK.search(closed_left_out, max(0, len(text) - _LONGEST_OPEN_BLOCK))
    return text[: opening.start()] if opening else text


def list_markers(text: str) -> set[int]:
    """Where the numbers that only count steps ("2.", "Step 3") start."""
    return {match.start(match.lastindex or 0) for match in _LIST_MARKER.finditer(text)}


def is_correction(step: str) -> bool:
    """Whether a step's words take something back."""
    return _CORRECTION.search(step) is not None
