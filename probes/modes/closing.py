"""How a chain of thought is closed, and how the answer that is then forced is read and scored."""

import math
import re
from collections.abc import Generator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import accumulate
from typing import NamedTuple

import numpy as np
from jaxtyping import Float
from scipy.special import entr

from probes.engine.generation.scripts import Completion, Turn
from probes.engine.model.vocabulary import Vocabulary
from probes.engine.runtime.score import Candidate, Ids
from probes.records import Trace
from probes.text.grading import NO_ANSWER, Grade, grade, grade_first
from probes.text.spelling import is_expression
from probes.text.thinking import TAGS, Format

from .basic import answer_turn
from .prompts import ANSWER_CAP
from .templates import Wording

_BOX = "\\boxed{"
_MORE_DIGITS = r"[.,/]?[0-9]"
_MORE_MATHS = r" ?[\w\\+/^(-]| ?\*(?!\*)|[.,][0-9]"
_MORE_WORDS = r" ?\w"
_MORE_LETTERS = r"\w"
_MARK = r"[.,/]\Z"
"""After a digit, only the next token tells whether one of these ends the answer."""
_NEGLIGIBLE = 1e-4
"""A way to end an answer is not followed up once it is so much less likely than those before it."""


class Forced(NamedTuple):
    """What the model said when an answer was called for."""

    answer: str | None
    correct: bool | None
    probability: float
    """Of that answer, whole and ended. NaN if none was read, or if a server wrote it."""
    cost: int
    """Tokens in the closing and the answer."""
    entropy: float
    """Σ over the tokens that it wrote of the next-token entropy, in nats. NaN if a server wrote them."""
    as_written: str | None = None
    """The answer in the model's own spelling, if it was read and is whole."""


@dataclass(frozen=True)
class AnswerCall:
    """The call for the answer in one trace, whose output is not looked at."""

    vocabulary: Vocabulary
    wording: Wording
    trace: Trace
    is_in_prompt: bool = False
    """Whether a one-pass mode has made the call itself, brace and all."""

    @property
    def in_box(self) -> bool:
        """Whether it opens a LaTeX box."""
        return self.wording.close.endswith(_BOX)

    @cached_property
    def leaves_brace(self) -> bool:
        """Whether the model must open the box itself. Many vocabularies have one token for `{-`, and one for `{\\`.
        After a bare `{`, such a model has never seen a minus sign or a command, and gives 5 where it means -5."""
        if not self.in_box or self.is_in_prompt:
            return False
        encode = self.vocabulary.encode
        box = encode(_BOX)
        is_joined = any(encode(_BOX + start)[: len(box)] != box for start in ("-1", "\\frac", "(1"))
        return is_joined and self.vocabulary.pieces(box)[-1] == "{"

    @cached_property
    def room(self) -> int:
        """The most tokens that a closing and its answer take. Closings differ by a few from one cut to the next."""
        tags = self.vocabulary.thinking or TAGS
        return len(self.vocabulary.encode(tags.begin + tags.finish + self.wording.close)) + 2 * ANSWER_CAP

    def lead(self, kept: Sequence[int], text: str = "") -> Ids:
        """The ids that are put after these output tokens: `text`, the end of any open thought, and the call."""
        vocabulary = self.vocabulary
        tags = vocabulary.thinking or TAGS
        context = (*self.trace.prompt_ids, *kept)
        so_far = "".join(vocabulary.pieces(kept, self.trace.prompt_ids))
        if self.trace.opened == "model" and tags.begin.startswith(so_far.lstrip()) and tags.open not in so_far:
            # The cut comes before the model has opened its thought.
            text = tags.begin.removeprefix(so_far.lstrip()) + text + tags.finish
        elif vocabulary.split(so_far, self.trace.opened).reply is None:
            text += tags.finish if text else _rest_of_closing(tags, so_far)

        call = self.wording.close.rstrip()
        ending = "".join(vocabulary.pieces(context[-2:])) + text
        if ending.endswith("\n"):
            call = call.lstrip("\n")
        ids = vocabulary.continuation(context, text + call)
        return ids[:-1] if self.leaves_brace else ids

    @property
    def turn(self) -> Turn:
        """In a box the model goes on to the closing brace, so that a fraction is whole."""
        if self.in_box:
            return Turn(lambda text: self._opens_no_box(text) or self._closed_at(text), ANSWER_CAP)
        return answer_turn(self.trace.problem)

    def _opens_no_box(self, written: str) -> bool:
        return self.leaves_brace and bool(written) and not written.startswith("{")

    def _closed_at(self, written: str) -> int | None:
        """How many characters there are up to and with the box's closing brace."""
        depth = 0 if self.leaves_brace else 1
        for brace in re.finditer(r"[{}]", written):
            depth += 1 if brace[0] == "{" else -1
            if depth <= 0:
                return brace.end()
        return None

    def read(self, written: str) -> Grade:
        """The grade of what the model wrote in its turn. The gold also tells the grader what kind of answer to read."""
        problem = self.trace.problem
        if not self.in_box:
            return grade_first(written, problem.golds, problem.choices, decimal=problem.decimal)
        if self._opens_no_box(written):
            return NO_ANSWER
        inside = written[1:] if self.leaves_brace else written
        return grade(_BOX + inside, problem.golds, choices=problem.choices, decimal=problem.decimal)

    def stated(self, answer: str) -> str:
        """What the model would write in its turn to give this answer."""
        if self.in_box:
            return ("{" if self.leaves_brace else "") + answer + "}"
        return self.wording.gap + answer

    def ways_to_state(self, context: Sequence[int], answer: str) -> list[Candidate]:
        """The ways to give this answer after `context` and end it. Their probabilities add up to the answer's."""
        stated = self.stated(answer)
        ids = self.vocabulary.continuation(context, stated)
        return self._ways_to_end(ids, self.vocabulary.pieces(ids, context), len(stated))

    def way_to_begin(self, context: Sequence[int], answer: str) -> Candidate:
        """In a closed set, to begin an answer is to choose it, unless a longer one of the set begins the same way."""
        stated = self.stated(answer).removesuffix("}" if self.in_box else "")
        ids = self.vocabulary.continuation(context, stated)
        going_on: list[int] = []
        for choice in self.trace.problem.choices:
            if len(choice) > len(answer) and choice.lower().startswith(answer.lower()):
                longer = self.vocabulary.continuation(context, stated + choice[len(answer) :])
                going_on += longer[len(ids) :][:1] if longer[: len(ids)] == ids else []
        others = np.setdiff1d(self.vocabulary.matching(""), going_on) if going_on else None
        return Candidate(ids, others)

    def _ways_to_end(self, ids: Ids, pieces: Sequence[str], end: int) -> list[Candidate]:
        """For the answer that the first `end` characters of these tokens give, with any closing brace."""
        matching = self.vocabulary.matching
        count = min(len(ids), 1 + sum(length < end for length in accumulate(map(len, pieces))))
        text = "".join(pieces[:count])
        last = pieces[count - 1].removesuffix(text[end:])
        if self.in_box:
            return [Candidate(ids[: count - 1], matching(re.escape(last)))]

        more = self._more(last)
        if len(text) > end:  # its last token holds what ends it, too
            return [Candidate(ids[: count - 1], matching(f"{re.escape(last)}(?!{more})"))]
        if not last[-1:].isdigit():
            # Where more was written, the grader has seen that its next token ends the answer.
            return [Candidate(ids[:count], np.union1d(matching(f"(?!{more})"), ids[count:][:1]).astype(int))]
        ways = [Candidate(ids[:count], matching(f"(?!{more}|{_MARK})"))]
        for mark in np.setdiff1d(matching(_MARK), matching(more)).tolist():
            ways.append(Candidate((*ids[:count], mark), matching("(?![0-9])")))
        return ways

    def _more(self, last: str) -> str:
        """The pattern of text that would make an answer that ends in `last` another one."""
        problem = self.trace.problem
        if problem.symbolic or is_expression(problem.answer):
            return _MORE_MATHS
        if last[-1:].isdigit():
            return _MORE_DIGITS
        return _MORE_LETTERS if problem.choices else _MORE_WORDS

    def force(self, completion: Completion, scores: bool = True, draft: Ids = ()) -> Generator[Turn, None, Forced]:
        """A script that closes the thought that a completion holds, and has the model answer greedily. Without
        `scores` it gives no probability or entropy. `draft` is a guess at the answer's tokens."""
        kept = len(completion.ids)
        completion.write(self.lead(completion.ids))
        start = len(completion.ids)
        yield replace(self.turn, greedy=True, observes=scores, draft=draft)
        written = completion.turn
        cost = len(completion.ids) - kept
        graded = self.read(written)
        end = self._closed_at(written) if self.in_box else graded.span and graded.span[1]

        probability = math.nan
        entropy = math.nan
        if completion.observed:
            entropy = float(sum(entr(np.exp(seen.logprobs)).sum() for seen in completion.observed))
        as_written = None
        if graded.answer and end:
            as_written = written[int(self.leaves_brace) : end - self.in_box].strip()
            if completion.observed:
                ways = self._ways_to_end(tuple(completion.ids[start:]), completion.pieces[start:], end)
                probability = yield from _probability(completion, start, ways)
        correct = graded.correct if self.trace.gold else None
        return Forced(graded.answer, correct, probability, cost, entropy, as_written)


def _rest_of_closing(tags: Format, so_far: str) -> str:
    """A cut may fall inside a closing mark of several tokens. One character of it may as well be the thought's own."""
    for length in range(len(tags.last) - 1, 1, -1):
        if tags.last in tags.finish and not tags.last[0].isalpha() and so_far.endswith(tags.last[:length]):
            return tags.finish[tags.finish.index(tags.last) + length :]
    return tags.finish


def _probability(completion: Completion, start: int, ways: Sequence[Candidate]) -> Generator[Turn, None, float]:
    """Σ over the ways, from what was observed as the model wrote the tokens from `start` on. A way that it did not
    take is put to it, and the completion is left as it was."""
    written = tuple(completion.ids[start:])
    erased = completion.erased
    after: dict[Ids, Float[np.ndarray, "vocabulary"]] = {}
    for count, seen in enumerate(completion.observed):
        after[written[:count]] = seen.logprobs

    total = 0.0
    for way in ways:
        logprob = 0.0
        for count in range(len(way.ids) + 1):
            ids = way.ids[:count]
            if ids not in after and math.exp(logprob) > _NEGLIGIBLE * total:
                completion.erase(len(completion.ids) - start)
                completion.write(ids)
                yield Turn(most=1, greedy=True, observes=True)
                if completion.observed:  # the context may have had no room
                    after[ids] = completion.observed[0].logprobs
            logprob += way.logprob(count, after[ids]) if ids in after else -math.inf
        total += math.exp(logprob)

    if tuple(completion.ids[start:]) != written or completion.erased > erased:
        completion.erase(len(completion.ids) - start)
        for token in written:
            completion.add(token)
        completion.erased = erased
    return min(total, 1.0)
