"""A row that is being written: its script of turns, its output so far, and the choices that it has taken."""

from collections.abc import Callable, Generator, Sequence
from dataclasses import dataclass, field
from itertools import takewhile
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Float

from probes.engine.model.model import Model
from probes.records import Trace, Writing

from .drafts import Drafter, PromptLookup
from .journal import Choice, Journal


@dataclass(frozen=True)
class Turn:
    """The model writes until `until(text of this turn)` holds, it ends, or it has written `most` tokens."""

    until: Callable[[str], object] | None = None
    most: int | None = None
    draft: Sequence[int] = ()
    banned: Sequence[int] = ()
    """Tokens that it may not choose."""
    greedy: bool = False
    """Whether it takes the likeliest tokens, however the rest of its row is sampled."""
    observes: bool = False
    """Whether `Completion.observed` is filled in. A server leaves it empty."""


class Observation(NamedTuple):
    """What one token was chosen from."""

    residual: Float[np.ndarray, "width"]
    """The last block's output."""
    logprobs: Float[np.ndarray, "vocabulary"]


class Completion:
    """A row's output so far. Scripts read it, and may add to it or take from it."""

    def __init__(self, model: Model, trace: Trace, most: int) -> None:
        self.vocabulary, self.prompt_ids, self.most = model.vocabulary, trace.prompt_ids, most
        self.ids: list[int] = []
        self.pieces: list[str] = []
        self.forced: list[int] = []
        self.logprobs: list[float] = []
        """Of each token under the raw distribution, if asked for; zero for a forced one."""
        self.erased = 0
        self.stop = "rule"
        """Why the last turn stopped: `rule`, `end` or `length`."""
        self.turn = ""
        """The text of the last turn."""
        self.observed: list[Observation] = []
        """For each token of the last turn, if it `observes`."""
        self.speller = self.vocabulary.speller(self.prompt_ids)
        self.text = ""
        self.known = list(self.prompt_ids)
        """The prompt and the output. It and `text` are kept up, so that a step costs the same at any length."""
        self.intact = 0
        """How many of `known` are as they were when the model was last fed."""

    def encode(self, text: str) -> tuple[int, ...]:
        """The ids that spell a text after what has been written."""
        return self.vocabulary.continuation((*self.prompt_ids[-4:], *self.ids[-4:]), text)

    def write(self, text: str | Sequence[int]) -> None:
        """Put in tokens that the model did not choose, as far as the cap allows."""
        for token in (self.encode(text) if isinstance(text, str) else text)[: self.most - len(self.ids)]:
            self.forced.append(len(self.ids))
            self.add(token)

    def add(self, token: int, logprob: float = 0.0) -> None:
        """Append one token."""
        self.ids.append(token)
        self.logprobs.append(logprob)
        self.pieces.append(self.speller(token))
        self.known.append(token)
        self.text += self.pieces[-1]

    def erase(self, count: int) -> None:
        """Take back the last tokens. They still count toward the trace's cost."""
        keep, self.erased = len(self.ids) - count, self.erased + count
        del self.ids[keep:], self.logprobs[keep:]
        self.forced = [index for index in self.forced if index < keep]
        self.speller = self.vocabulary.speller(self.prompt_ids)  # from the start, since a character may be half done
        self.pieces = list(map(self.speller, self.ids))
        self.text = "".join(self.pieces)
        del self.known[len(self.prompt_ids) + keep :]
        self.intact = min(self.intact, len(self.known))


Script = Callable[[Completion], Generator[Turn, None, Any]]


@dataclass(frozen=True)
class Request:
    trace: Trace
    """Its prompt is what the model is given."""
    script: Script
    most: int
    """The cap on output tokens, the script's included."""
    seed: int = 0
    row: int | None = None
    """What edits are told as `where.row`, if that is not the request's own index."""


@dataclass
class Row:
    completion: Completion
    turns: Generator[Turn, None, None]
    seed: int
    drafts: bool
    journal: Journal | None
    turn: Turn | None = None
    drafter: Drafter = field(default_factory=lambda: Drafter(()))
    echo: PromptLookup = field(default_factory=PromptLookup)
    limit: int = 0
    choices: list[Choice] = field(default_factory=list)
    """The model's choices in this turn. After an interruption the journal may have more than are yet `taken`."""
    taken: int = 0
    chosen: int = 0
    """The model's choices in all turns."""

    def advance(self) -> None:
        """On to the script's next turn that has room for a token."""
        while (turn := next(self.turns, None)) is not None:
            self.completion.turn = ""
            self.completion.observed = []
            self.completion.stop = "length"
            self.drafter = Drafter(turn.draft if self.drafts else ())
            self.limit = (
                self.completion.most
                if turn.most is None
                else min(self.completion.most, len(self.completion.ids) + turn.most)
            )
            if self.limit > len(self.completion.ids):
                break
        self.turn = turn
        self.taken = 0
        self.choices = []
        if turn and self.journal and not (turn.greedy or turn.observes):
            self.choices = self.journal.turn(list(self.completion.known), self.seed, turn.banned)

    def cut_off(self) -> None:
        """End the output here, as the cap would."""
        self.completion.most = len(self.completion.ids)
        self.completion.stop = "length"
        self.advance()

    def recall(self, model: Model) -> None:
        """Take again whatever the journal says that the model chose, short of any id that it can't have."""
        while self.turn and self.taken < len(self.choices):
            earlier = list(takewhile(lambda choice: model.has_token(choice[0]), self.choices[self.taken :]))
            del self.choices[self.taken + len(earlier) :]
            self.accept(earlier, [token for token, _ in earlier[:-1]], model.end_ids)

    def guess(self, known: list[int], least_chance: float) -> tuple[int, ...]:
        """What may follow: the turn's draft, or else what came next where the text said this before."""
        room = self.limit - len(self.completion.ids) - 1
        drafted = self.drafter.propose(room)
        if drafted or not self.drafts:
            return drafted
        return self.echo.propose(known, room, least_chance)

    def accept(
        self, chosen: list[Choice], guess: Sequence[int], ends: frozenset[int], observed: Sequence[Observation] = ()
    ) -> None:
        """Take the model's choices for as long as the guess that they were conditioned on was right."""
        assert self.turn
        completion = self.completion
        for count, (token, logprob) in enumerate(chosen, 1):
            if self.taken == len(self.choices):
                self.choices.append((token, logprob))
            self.taken += 1
            self.chosen += 1
            completion.add(token, logprob)
            completion.turn += completion.pieces[-1]
            completion.observed += observed[count - 1 : count]
            ruled = token not in ends and self.turn.until is not None and self.turn.until(completion.turn)
            if ruled or token in ends or len(completion.ids) >= self.limit:
                completion.stop = "rule" if ruled else "end" if token in ends else "length"
                return self.advance()
            if count > len(guess) or token != guess[count - 1]:
                return self.drafter.follow(completion.ids, count)
        return None


def state_of(rows: dict[int, Row], new: int) -> Writing:
    """How these rows stand, after a pass that gave `new` tokens."""
    growing = [row.completion for row in rows.values() if row.turn]
    return Writing(
        new,
        ended=len(rows) - len(growing),
        growing=len(growing),
        length=max((len(completion.ids) for completion in growing), default=0),
        room=max((completion.most - len(completion.ids) for completion in growing), default=0),
    )
