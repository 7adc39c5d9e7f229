"""A task that is stated one hop at a time. Its spans, worked solutions, twins and shallow twins all follow."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from random import Random
from typing import ClassVar, NamedTuple

from probes.records import Operand, ProbesError, Problem, Span, Step, seeded
from probes.records.problem import CROSSED, SAME_VALUE, STATED

from .task import Generated, Shallower

_DRAWS = 60
"""Of a hop, among which the nearest twin is looked for."""
_DRAWS_A_VALUE = 20
"""Of a chain, to find one that ends at the wanted answer."""


@dataclass(frozen=True)
class Hop:
    """One step of a chain, taken from some value."""

    statement: str
    """The words of the question that state it, such as "The boss of Ann is Bob."."""
    operands: Sequence[str]
    """The words of the statement that it reads, beside the value that it starts from. A fact's is its object."""
    value: str
    """What it gives."""
    among: str = ""
    """The passage that holds the statement, if there is more to it: all the facts of one relation, say."""

    @property
    def passage(self) -> str:
        """All that the question says for this hop."""
        return self.among or self.statement


class _Draw(NamedTuple):
    """All that is random in a chain."""

    start: str
    seeds: tuple[float, ...]
    """One a hop."""

    def with_seed(self, number: int, seed: float) -> "_Draw":
        """The same chain, with one hop drawn anew."""
        return self._replace(seeds=(*self.seeds[:number], seed, *self.seeds[number + 1 :]))


class HopTask(Generated):
    """A subclass gives `values`, `hop` and `question`. A problem is each hop's passage on a line, then the question."""

    values: Sequence[str] = ()
    """Every value that a chain may start from or come to."""
    most_hops: ClassVar[int] = 4
    default_depths: ClassVar[tuple[int, ...]] = (1, 2, 3, 4)

    def hop(self, number: int, before: str, rng: Random) -> Hop:
        """Hop `number`, counted from 0, taken from the value `before`. Its passage must follow from `rng` alone, so
        that a twin which comes to it with another value has the same words there."""
        raise ProbesError(f"{type(self).__name__} needs a method hop(number, before, rng), which returns a Hop.")

    def question(self, start: str, numbers: Sequence[int]) -> str:
        """Asks what the hops of these numbers, taken in turn, make of `start`."""
        raise ProbesError(f"{type(self).__name__} needs a method question(start, numbers), which returns its words.")

    def answers(self) -> range:
        """The indices of `values`."""
        if len(set(self.values)) < 3 or not all(isinstance(value, str) for value in self.values):
            raise ProbesError(f"{type(self).__name__}.values must list three strings or more, all that hops can give.")
        return range(len(self.values))

    def depth_range(self) -> range:
        """Up to `most_hops`."""
        return range(1, self.most_hops + 1)

    def make(self, depth: int, rng: Random, answer: int) -> Problem:
        """A chain that ends at `values[answer]`, if one is found."""
        for _ in range(_DRAWS_A_VALUE * len(self.values)):
            draw = _Draw(rng.choice(self.values), tuple(rng.random() for _ in range(depth)))
            if self._walk(draw)[-1].value == self.values[answer]:
                break
        write_alone = partial(self._with_twin, draw, depth - 1, [depth - 1])
        shallower = Shallower(partial(self._shallow, draw), write_alone, depth, rng.random())
        whole = self._with_twin(draw, 0, range(depth))
        return replace(whole, recipe=partial(self._twin_at, draw), shallower=shallower)

    def _walk(self, draw: _Draw) -> list[Hop]:
        hops = []
        value = draw.start
        for number, seed in enumerate(draw.seeds):
            hop = self.hop(number, value, Random(seed))
            if not isinstance(hop, Hop) or hop.value not in self.values:
                raise ProbesError(f"hop gave {hop!r:.80}. Return a Hop whose value is one of the task's values.")
            hops.append(hop)
            value = hop.value
        return hops

    def _with_twin(self, draw: _Draw, first: int, shown: Sequence[int]) -> Problem:
        changed = self._changed(draw, first)
        return replace(self._write(draw, first, shown), twin=changed and self._write(changed, first, shown))

    def _shallow(self, draw: _Draw, path: list[int], _rng: Random) -> Problem:
        """The last hops are asked for, and their passages stand at the places of `path`."""
        length = len(draw.seeds)
        first = length - len(path)
        needed = iter(range(first, length))
        spare = iter(range(first))
        shown = [next(needed if place in path else spare) for place in range(1, length + 1)]
        return self._with_twin(draw, first, shown)

    def _twin_at(self, draw: _Draw, hop: int, kind: str) -> Problem | None:
        """Here hops count from 1."""
        shown = range(len(draw.seeds))
        if not 1 <= hop <= len(draw.seeds):
            return None
        if kind == STATED:
            return self._write(draw, hop, shown) if hop < len(draw.seeds) else None
        changed = self._with_same_value(draw, hop - 1) if kind == SAME_VALUE else self._changed(draw, hop - 1)
        if kind == CROSSED and changed:
            changed = self._changed(changed, hop, avoid=self._walk(draw)[-1].value)
        return changed and replace(self._write(changed, 0, shown), recipe=partial(self._twin_at, changed))

    def _changed(self, draw: _Draw, number: int, avoid: str | None = None) -> _Draw | None:
        """The chain with another answer whose passage at this hop differs in the fewest words."""
        if number >= len(draw.seeds):
            return None
        own = self._walk(draw)
        rng = seeded(draw, number)
        options = []
        for _ in range(_DRAWS):
            changed = draw.with_seed(number, rng.random())
            hops = self._walk(changed)
            if hops[-1].value not in (own[-1].value, avoid):
                _check_later_passages(own[number + 1 :], hops[number + 1 :])
                options.append((_words_apart(own[number].passage, hops[number].passage), changed))
        return min(options, key=lambda option: option[0])[1] if options else None

    def _with_same_value(self, draw: _Draw, number: int) -> _Draw | None:
        own = self._walk(draw)[number].value
        rng = seeded(draw, number, "same value")
        for _ in range(_DRAWS_A_VALUE * len(self.values)):
            changed = draw.with_seed(number, rng.random())._replace(start=rng.choice(self.values))
            if changed.start != draw.start and self._walk(changed)[number].value == own:
                return changed
        return None

    def _write(self, draw: _Draw, first: int, shown: Sequence[int]) -> Problem:
        """The passages of the hops `shown`, and a question about the hops from `first` on."""
        hops = self._walk(draw)
        start = hops[first - 1].value if first else draw.start
        asked = range(first, len(hops))
        text = ""
        statements = {}
        for number in shown:
            hop = hops[number]
            if hop.statement not in hop.passage:
                raise ProbesError(f"The statement {hop.statement!r} is not in `among`. Give the passage that holds it.")
            statements[number] = len(text) + hop.passage.index(hop.statement)
            text += hop.passage + "\n"
        question = self.question(start, asked)
        before = Operand(start, _moved(_find(start, question, "the question"), len(text)))

        solution = ""
        steps: list[Step] = []
        for number in asked:
            steps.append(_step(hops[number], before, statements[number], len(solution)))
            solution += _working(hops[number]) + "\n"
            before = Operand(hops[number].value, step=len(steps) - 1)
        on_path = {start, *(step.result for step in steps)}
        return Problem(
            text + question,
            hops[-1].value,
            len(steps),
            solution=solution.rstrip(),
            steps=tuple(steps),
            design="set",
            length=len(shown),
            choices=tuple(self.values),
            distractors=tuple(value for value in self.values if value not in on_path and _spans(value, text)),
            shortcuts={"last line": self.hop(len(hops) - 1, start, Random(draw.seeds[-1])).value},
        )


def _working(hop: Hop) -> str:
    """A line of the worked solution: the statement, and then the value unless the statement gives it."""
    return hop.statement if hop.value in hop.operands else f"{hop.statement} -> {hop.value}"


def _step(hop: Hop, before: Operand, in_question: int, in_solution: int) -> Step:
    """The last two arguments say where its statement starts in each text."""
    mentions = _spans(before.value, hop.statement)
    operands = [replace(before, written=_moved(mentions[0], in_solution) if mentions else None)]
    for operand in hop.operands:
        span = _find(operand, hop.statement, "its statement")
        operands.append(Operand(operand, _moved(span, in_question), written=_moved(span, in_solution)))
    result = _moved(_find(hop.value, _working(hop), "its working"), in_solution)
    return Step(tuple(operands), hop.value, result, statement=(in_question, in_question + len(hop.statement)))


def _spans(word: str, text: str) -> list[Span]:
    """Where it stands whole: 1 is not found in 12, nor Ann in Anna."""
    return [match.span() for match in re.finditer(rf"(?<![A-Za-z0-9]){re.escape(str(word))}(?![A-Za-z0-9])", text)]


def _find(word: str, text: str, where: str) -> Span:
    """Its last place."""
    spans = _spans(word, text)
    if not spans:
        raise ProbesError(f"{word!r} is not in {where}, {text!r:.80}. Write it there as a whole word.")
    return spans[-1]


def _moved(span: Span, by: int) -> Span:
    return span[0] + by, span[1] + by


def _words_apart(ours: str, theirs: str) -> tuple[int, int]:
    """By how many words two passages differ in length, and then in how many places."""
    our_words = ours.split()
    their_words = theirs.split()
    differing = sum(our != their for our, their in zip(our_words, their_words, strict=False))
    return abs(len(our_words) - len(their_words)), differing


def _check_later_passages(ours: Sequence[Hop], theirs: Sequence[Hop]) -> None:
    for our, their in zip(ours, theirs, strict=True):
        if our.passage != their.passage:
            raise ProbesError(
                f"A hop's passage changes with the value before it ({our.passage!r:.50}, {their.passage!r:.50}), and "
                "so gives that value away. Give as `among` a passage that covers every value, drawn from rng alone."
            )
