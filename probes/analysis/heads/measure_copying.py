"""Is a tracking head only a copying head? The same traces with words for numbers, and random tokens said twice."""

from bisect import bisect_right
from dataclasses import replace
from fractions import Fraction

import numpy as np
import pandas as pd
import torch
from jaxtyping import Float
from torch import Tensor

from probes import Reader
from probes.analysis.replays import Arrays, ReadRequest, read
from probes.analysis.tidy import axis, tidy
from probes.methods import Layout, Model, Reading, TraceNumbers, Where, find_values
from probes.modes.asker import Asker
from probes.records import Problem, Span, Trace, seeded

from .scores import Heads

_WORDS = (
    "cat tree ship lamp rain milk door bird sand king road fish moon cake wolf rose iron hill coat drum salt frog "
    "wind rope gate leaf snow horn wine clay desk goat silk pond bell farm ring boot nest corn"
)
_SEQUENCES = 8
_REPEATED_TOKENS = 24
_COMMON_TOKENS = 20_000
"""Low ids are the common tokens, which the model has learnt well."""


class _Respelling:
    """A text with a word in place of each number. Equal numbers get the same word."""

    def __init__(self, text: str, numbers: list[tuple[Span, Fraction]], words: list[str]) -> None:
        word_for: dict[Fraction, str] = {}
        self.text = ""
        self.spans: list[Span] = []
        self._old_ends = [0]
        self._new_ends = [0]
        for (start, end), value in numbers:
            word = word_for.setdefault(value, words[len(word_for) % len(words)])
            self.text += text[self._old_ends[-1] : start] + word
            self.spans.append((len(self.text) - len(word), len(self.text)))
            self._old_ends.append(end)
            self._new_ends.append(len(self.text))
        self.text += text[self._old_ends[-1] :]

    def moved(self, character: int) -> int:
        """Where a character of the old text now stands."""
        last_number = bisect_right(self._old_ends, character) - 1
        return character + self._new_ends[last_number] - self._old_ends[last_number]


def _words_of(model: Model) -> list[str]:
    """A digit is one token, and a word of two would draw attention otherwise. So those of one token come first."""
    return sorted(_WORDS.split(), key=lambda word: len(model.vocabulary.encode(f" {word}")) > 1)


def with_words(model: Model, numbers: TraceNumbers) -> TraceNumbers | None:
    """The same trace, examples and all, with a word for each number: all that is left to do is copy. None if the
    model can't hold the new text, or its tokenizer does not give it back."""
    layout = numbers.layout
    question_start, question_end = layout.question
    of_examples = find_values(layout.text[:question_start], layout.trace.problem)
    in_examples = [((number.start, number.end), number.value) for number in of_examples]
    new = _Respelling(layout.text, [*in_examples, *zip(numbers.spans, numbers.values, strict=True)], _words_of(model))

    output_at = new.moved(layout.output_at)
    prompt_ids, start = model.vocabulary.prompt(new.text[:output_at], new.moved(question_start), chat=True)
    answer_span = None
    if layout.trace.answer_span:
        answer_start, answer_end = layout.in_output(layout.trace.answer_span)
        answer_span = (new.moved(answer_start) - output_at, new.moved(answer_end) - output_at)
    trace = replace(layout.trace, prompt_ids=prompt_ids, start=start, answer_span=answer_span)
    trace = trace.with_output(model.vocabulary.continuation(prompt_ids, new.text[output_at:]))

    respelled = Layout(model.vocabulary, trace)
    respelled.question = (new.moved(question_start), new.moved(question_end))
    if respelled.text != new.text or len(trace.ids) > model.context:
        return None
    uses = [use._replace(at=new.moved(use.at)) for use in numbers.uses]
    spans = new.spans[len(in_examples) :]
    return TraceNumbers(respelled, spans, numbers.values, numbers.kinds, uses, numbers.steps, numbers.first)


def induction_scores(asker: Asker, heads: Heads) -> pd.DataFrame:
    """On random tokens said twice, the mean attention from the second saying of a token to what followed the first.
    A row for each sequence and head."""

    def on_follower(pattern: Float[Tensor, "query head key"], at: Where) -> Float[Tensor, "query head"]:
        followers = at.positions - _REPEATED_TOKENS + 1
        return pattern[torch.arange(len(pattern)), :, followers]

    def keep(reading: Reading) -> Arrays:
        return {"induction": reading.values.mean(1).flatten().numpy()}

    vocabulary = range(min(_COMMON_TOKENS, asker.model.config.vocab_size))
    reader = Reader("pattern", on_follower, positions="output")
    requests = []
    for sequence in range(_SEQUENCES):
        # The first token is a sink, and is not repeated.
        ids = seeded("induction", sequence).sample(vocabulary, _REPEATED_TOKENS + 1)
        trace = Trace(Problem("", ""), prompt_ids=tuple(ids), output_ids=tuple(ids[1:]))
        requests.append(ReadRequest(trace, asker.key("induction", ids), [reader], keep))
    scores = np.stack([kept["induction"] for kept in read(asker, "Scoring induction", requests)])
    return tidy([axis(sequence=range(_SEQUENCES)), heads.axis()], induction=scores)
