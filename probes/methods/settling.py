"""Where a chain of thought has settled on its answer, found by forcing answers back from its end."""

from collections.abc import Mapping, Sequence
from functools import partial
from typing import NamedTuple

import numpy as np

from probes.engine.generation.endings import Ending, Tree, write_endings
from probes.engine.model.model import Model
from probes.modes.asker import Asker
from probes.modes.asking import Asking
from probes.modes.closing import Forced
from probes.records import ProbesError, Trace
from probes.text.grading import same_answer

from .cuts import Cut, asker_for
from .forcing import answer_call

_SPACED_CUTS = 16
_CUTS_AT_ONCE = 4
"""Spaced cuts in one wave. A pass of one cut mostly reads the weights, and cuts past a disagreement are not needed."""


class ForcedAnswer(NamedTuple):
    """What the model answered when it was stopped after some steps."""

    steps: int
    tokens: int
    """The output tokens in those steps."""
    answer: str | None
    """As the grader reads it."""
    probability: float | None
    """Of that answer. None if there is no answer, or if a server wrote it."""
    agrees: bool
    """Whether this is the trace's final answer."""


class Settled(NamedTuple):
    """Where one trace's answer settled."""

    steps: int | None
    """None if the answer forced after the last step is not the final one."""
    forced: list[ForcedAnswer]
    """Every answer that the search forced, by rising step. They are few before the answer settles, and are chosen by
    where it does, so they are no fair sample of the steps."""


def find_settling(
    model: Model, traces: Sequence[Trace], ends: Sequence[Sequence[int]], *, asking: Asking | None = None
) -> list[int | None]:
    """After how many steps each trace's answer has **settled**: the forced, greedy answer is the final one there, and
    stays so. None if it is not so even after the last. `ends[i]` is the `step_ends` of `traces[i]`.

    We go back from the end by 17 evenly spaced steps until one disagrees, and then bisect. So a lapse between two
    spaced steps that both agree goes unseen. Settling is hindsight: no rule for an early exit saves all that follows.
    `search_settling` does the same work, and also gives the answers that were forced.
    """
    return [settled.steps for settled in search_settling(model, traces, ends, asking=asking)]


def search_settling(
    model: Model, traces: Sequence[Trace], ends: Sequence[Sequence[int]], *, asking: Asking | None = None
) -> list[Settled]:
    """What `find_settling` finds, with every answer that was forced on the way."""
    if not traces:
        return []
    if len(ends) != len(traces) or not all(np.ndim(own) == 1 for own in ends):
        raise ProbesError("find_settling takes a list of ends for each trace, as in [step_ends(model, trace), ...].")
    asker = asker_for(model, [Cut(trace, own[-1]) for trace, own in zip(traces, ends, strict=True)], asking)
    searches = [SettlingSearch(asker, trace, own) for trace, own in zip(traces, ends, strict=True)]
    write_endings(model, traces, {row: search.tree for row, search in enumerate(searches)})
    return [search.result() for search in searches]


class SettlingSearch:
    """The search along one trace. Once the endings of its `tree` have been written, it has a `result`."""

    def __init__(self, asker: Asker, trace: Trace, ends: Sequence[int]) -> None:
        self.call = answer_call(asker, trace)
        self.trace = trace
        self.ends = [int(end) for end in ends]
        self.forced: dict[int, ForcedAnswer] = {}
        self.tree = Tree(trace, max(self.ends), self.call.room, self._next_wave)

    def result(self) -> Settled:
        """Where the answer settled, and what was forced."""
        steps, _ = self._state()
        return Settled(steps, [self.forced[count] for count in sorted(self.forced)])

    def _state(self) -> tuple[int | None, list[int]]:
        return _search(len(self.ends) - 1, {steps: forced.agrees for steps, forced in self.forced.items()})

    def _next_wave(self, written: Mapping[int, Forced]) -> dict[int, Ending]:
        for steps in written.keys() - self.forced.keys():
            answer = written[steps].answer
            probability = None if np.isnan(written[steps].probability) else written[steps].probability
            agrees = answer == self.trace.answer or same_answer(answer, self.trace.answer)
            self.forced[steps] = ForcedAnswer(steps, self.ends[steps], answer, probability, agrees)
        _, wanted = self._state()
        return {steps: self._ending(self.ends[steps]) for steps in wanted}

    def _ending(self, kept: int) -> Ending:
        """Most cuts that are tried agree, so the final answer is the draft, and they then take a single pass."""
        start, end = self.trace.answer_span or (0, 0)
        # A closing brace may join the answer's last token, and the last token that is written needs no guess.
        stated = self.call.stated(self.trace.text[start:end]) + ("" if self.call.in_box else "\n")
        lead = self.call.lead(self.trace.output_ids[:kept])
        draft = self.call.vocabulary.continuation(lead, stated)[:-1]
        return Ending(kept, partial(self.call.force, draft=draft), self.call.room)


def _search(steps: int, agrees: Mapping[int, bool]) -> tuple[int | None, list[int]]:
    """From the cuts that have been tried: the earliest step from which they agree, and the steps to try next."""
    settled = None
    spaced = _spaced(steps)
    for index, count in enumerate(spaced):
        if count not in agrees:
            return settled, spaced[index : index + _CUTS_AT_ONCE]
        if not agrees[count]:
            break
        settled = count
    unsettled = count
    while settled is not None and settled - unsettled > 1:
        middle = (settled + unsettled) // 2
        if middle not in agrees:
            return settled, [middle]
        if agrees[middle]:
            settled = middle
        else:
            unsettled = middle
    return settled, []


def _spaced(steps: int) -> list[int]:
    return sorted({round(steps * i / _SPACED_CUTS) for i in range(_SPACED_CUTS + 1)}, reverse=True)
