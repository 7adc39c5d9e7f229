"""The numbers of a trace: which are which, and where each one is used."""

import re
from bisect import bisect_left, bisect_right, insort
from collections import defaultdict
from dataclasses import dataclass, field
from fractions import Fraction
from functools import cached_property
from typing import NamedTuple

from probes.records import Problem, Span
from probes.text.equations.computations import Computation, sort_computations
from probes.text.numbers import Number, find_numbers
from probes.text.steps import list_markers

from .layout import Layout

# The kinds of number.
QUESTION = "question"
RESULT = "result"
MARKER = "list marker"
OTHER = "other"

# Where a use fetches its number from. The final answer only copies the last result.
FROM_QUESTION = "question"
FROM_TRACE = "trace"
FINAL = "final"

_MOST_SKIPPED = 8
"""Numbers that a heading or plan may hold before the working starts."""


class Use(NamedTuple):
    """A number about to be written, which has to be fetched from earlier."""

    at: int
    """The character where it starts."""
    needed: tuple[int, ...]
    """Indices of the numbers that it comes from."""
    source: str


@dataclass
class TraceNumbers:
    layout: Layout
    spans: list[Span]
    """Every number of the question and the output, in order."""
    values: list[Fraction]
    kinds: list[str]
    uses: list[Use] = field(default_factory=list)
    steps: dict[int, int] = field(default_factory=dict)
    """For the problem's steps that the trace can be seen to take: the index of the number that it gave."""
    first: list[int] = field(default_factory=list)
    """The results that are first computations. A step of the worked solution is one, whatever its value."""
    restated: list[int] = field(default_factory=list)
    """The results whose value was computed before."""

    @cached_property
    def tokens(self) -> list[range]:
        """The positions of each number."""
        return [self.layout.tokens(span) for span in self.spans]

    def query(self, use: Use) -> int:
        """The position that is about to write the number."""
        return self.layout.tokens((use.at, use.at + 1)).start - 1

    def written(self, use: Use) -> range:
        """The tokens that the use writes. An answer that is a label is no number, and has no span."""
        index = bisect_left(self.spans, (use.at, 0))
        is_number = index < len(self.spans) and self.spans[index][0] == use.at
        return self.tokens[index] if is_number else self.layout.answer

    @cached_property
    def results(self) -> list[range]:
        """The tokens of each first computation. The final answer is not among them: it only copies the last."""
        return self._before_answer(sorted(self.first))

    @cached_property
    def restatements(self) -> list[range]:
        """The tokens of each result whose value was computed before, short of the final answer."""
        return self._before_answer(self.restated)

    def _before_answer(self, numbers: list[int]) -> list[range]:
        return [self.tokens[number] for number in numbers if self.tokens[number] != self.layout.answer]


def find_values(text: str, problem: Problem) -> list[Number]:
    """The numbers of a text. Where a problem's steps give words, such as names, those words stand for its numbers,
    each with its index among the choices as its value."""
    gives_words = problem.steps and all(step.result in problem.choices for step in problem.steps)
    if not gives_words or any(find_numbers(choice) for choice in problem.choices):
        return find_numbers(text)
    words = "|".join(map(re.escape, sorted(problem.choices, key=len, reverse=True)))
    matches = re.finditer(rf"(?<![A-Za-z0-9])(?:{words})(?![A-Za-z0-9])", text)
    return [Number(*match.span(), Fraction(problem.choices.index(match[0]))) for match in matches]


def locate_numbers(layout: Layout, one_pass: bool = False) -> TraceNumbers:
    """Known steps are used for as far as the output is laid out like the worked solution; beyond that, and where
    there is none, operands come from the trace's own first computations. A one-pass answer uses the last step's
    operands. Where there is a thought, only its uses count: the reply says it all again."""
    marker = _Marker(layout)
    if one_pass:
        marker.use_last_operands()
        return marker.marks
    accounted_for = marker.follow_solution()
    marker.follow_computations(accounted_for)
    marker.use_last_result()

    # One position can be scored for only one use.
    marks = marker.marks
    by_query = {marks.query(use): use for use in marks.uses}
    marks.uses = sorted(by_query.values())
    return marks


class _Marker:
    """Fills in one trace's marks. A number's index counts the question's numbers first, and then the output's."""

    def __init__(self, layout: Layout) -> None:
        question_start, question_end = layout.question
        self.layout = layout
        self.problem = layout.trace.problem
        self.question = layout.text[question_start:question_end]
        self.output = layout.text[layout.output_at :]
        self.given = find_values(self.question, self.problem)
        self.written = find_values(self.output, self.problem)
        self.index_at = {number.start: len(self.given) + i for i, number in enumerate(self.written)}
        """The index of the number that starts at each character of the output."""

        spans = [(question_start + number.start, question_start + number.end) for number in self.given]
        spans += [layout.in_output((number.start, number.end)) for number in self.written]
        markers = list_markers(self.output)
        kinds = [QUESTION] * len(self.given)
        kinds += [MARKER if number.start in markers else OTHER for number in self.written]
        values = [number.value for number in self.given + self.written]
        self.marks = TraceNumbers(layout, spans, values, kinds)
        self.stated_as: dict[Fraction, list[int]] = defaultdict(list)
        """The question's numbers of each value."""
        for index, number in enumerate(self.given):
            self.stated_as[number.value].append(index)
        self.results_of: dict[Fraction, list[int]] = defaultdict(list)
        """The results so far of each value, in order."""

    def _use(self, number: int, needed: int, source: str) -> None:
        start, _ = self.marks.spans[number]
        self.marks.uses.append(Use(start, (needed,), source))

    def _stated(self, span: Span | None) -> int | None:
        """The question's number that overlaps this span of the question."""
        if not span:
            return None
        start, end = self.layout.in_question(span)
        for index, (number_start, number_end) in enumerate(self.marks.spans[: len(self.given)]):
            if number_start < end and start < number_end:
                return index
        return None

    def _mark_result(self, number: int) -> None:
        self.marks.kinds[number] = RESULT
        insort(self.results_of[self.marks.values[number]], number)

    def _latest_result(self, value: Fraction, before: int) -> int | None:
        results = self.results_of[value]
        earlier = bisect_left(results, before)
        return results[earlier - 1] if earlier else None

    def use_last_operands(self) -> None:
        """A one-pass answer needs the numbers that the question states for the last step."""
        answer = self.layout.trace.answer_span
        if not answer or not self.problem.steps:
            return
        stated = [self._stated(operand.stated) for operand in self.problem.steps[-1].operands]
        needed = tuple(index for index in stated if index is not None)
        if needed:
            self.marks.uses.append(Use(self.layout.output_at + answer[0], needed, FROM_QUESTION))

    def follow_solution(self) -> int:
        """Returns how many of the output's numbers it has accounted for. Their places count, not their values."""
        marks = self.marks
        reference = find_values(self.problem.solution, self.problem)
        reference_starts = [number.start for number in reference]
        skipped, matched = self._align(reference)

        def counterpart(span: Span | None) -> int | None:
            """The output's number that stands where the worked solution has this span."""
            found = bisect_right(reference_starts, span[0]) - 1 if span else -1
            return len(self.given) + skipped + found if 0 <= found < matched else None

        accounted_for = 0
        for step_index, step in enumerate(self.problem.steps):
            result = counterpart(step.written)
            if result is None:
                continue
            self._mark_result(result)
            marks.steps[step_index] = result
            marks.first.append(result)
            accounted_for = result - len(self.given) + 1
            for operand in step.operands:
                number = counterpart(operand.written)
                in_trace = counterpart(operand.restated) if operand.step is None else marks.steps.get(operand.step)
                in_question = self._stated(operand.stated)
                if number is not None and in_trace is not None:
                    self._use(number, in_trace, FROM_TRACE)
                elif number is not None and in_question is not None:
                    self._use(number, in_question, FROM_QUESTION)
        return accounted_for

    def _align(self, reference: list[Number]) -> tuple[int, int]:
        """How many of the output's numbers come before the working, and how many then follow the solution."""
        enough = min(2, len(reference))
        for skipped in range(_MOST_SKIPPED):
            matched = self._matching_numbers(reference, skipped)
            if matched >= enough:
                return skipped, matched
        return 0, 0

    def _matching_numbers(self, reference: list[Number], skipped: int) -> int:
        """How many numbers in a row, after those skipped, have the same text before them as the solution's do."""
        reference_end = 0
        output_end = self.written[skipped - 1].end if 0 < skipped <= len(self.written) else 0
        count = 0
        for expected, found in zip(reference, self.written[skipped:], strict=False):
            before = self.output[output_end : found.start]
            if count == 0:
                # Lines of a heading or plan may come before the first number's own line.
                before = before.rpartition("\n")[2]
            if before.strip() != self.problem.solution[reference_end : expected.start].strip():
                break
            count += 1
            reference_end = expected.end
            output_end = found.end
        return count

    def follow_computations(self, accounted_for: int) -> None:
        """Mark the results, past those that follow the worked solution, from the trace's own words."""
        marks = self.marks
        thought_end = self.layout.trace.thought_end
        computations = sort_computations(self.question, self.output)
        first_starts = {computation.result.start for computation in computations.first}
        restated_starts = {computation.result.start for computation in computations.restated}
        every = [computation for group in computations for computation in group]
        for computation in sorted(every, key=lambda computation: computation.result):
            start = computation.result.start
            result = self.index_at.get(start, -1)
            if result < len(self.given) + accounted_for:
                continue
            if start in first_starts:
                marks.first.append(result)
                if not thought_end or start < thought_end:
                    self._use_operands(computation)
            elif start in restated_starts:
                marks.restated.append(result)
            self._mark_result(result)

    def _use_operands(self, computation: Computation) -> None:
        """An operand is the latest result of its value, or else the question's one number of that value."""
        for operand in computation.operands:
            number = self.index_at.get(operand.start)
            if number is None:
                continue
            result = self._latest_result(operand.value, before=number)
            stated = self.stated_as[operand.value]
            if result is not None:
                self._use(number, result, FROM_TRACE)
            elif len(stated) == 1:
                self._use(number, stated[0], FROM_QUESTION)

    def use_last_result(self) -> None:
        """The final answer copies the latest result of its value."""
        trace = self.layout.trace
        if not trace.answer_span or trace.thought_end:
            return
        answer = self.index_at.get(trace.answer_span[0])
        if answer is None:
            return
        result = self._latest_result(self.marks.values[answer], before=answer)
        if result is not None:
            self._use(answer, result, FINAL)
