"""Problems as training data, and the grader as a reward."""

import logging
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

from probes.engine.generation.sampling import GREEDY
from probes.engine.generation.scripts import Completion, Row
from probes.engine.model.model import Model
from probes.engine.model.vocabulary import shared_length
from probes.modes.asker import Asker, Script, Writer
from probes.modes.asking import Asking
from probes.modes.prompts import Prompt
from probes.records import ProbesError, Problem

from .scratch import IGNORED

log = logging.getLogger(__name__)


class Lengths(NamedTuple):
    """Of the rows that a trainer will meet, in tokens."""

    longest: int
    shared: int
    """The start that they all have."""
    scored: int
    """The most that are taught in one."""


class TrainingSet:
    """Problems, put into the very prompts that measuring uses, for `transformers` and TRL to train on.

    The mode `direct` teaches answers, and `think` worked steps. A problem that asks the same as one of `apart_from`,
    or as one of their twins, is left out.
    """

    def __init__(
        self,
        model: Model,
        problems: Sequence[Problem],
        mode: str = "think",
        *,
        apart_from: Sequence[Problem],
        asking: Asking | None = None,
    ) -> None:
        if not isinstance(model, Model):
            raise ProbesError(f"TrainingSet: model cannot be {model!r:.80}. Give what load_model returns.")
        if not all(isinstance(problem, Problem) and problem.answer for problem in (*problems, *apart_from)):
            raise ProbesError("TrainingSet takes problems with gold answers, from make_problems or read_problems.")
        measured = _questions(apart_from)
        self.problems = [problem for problem in problems if problem.question not in measured]
        if not self.problems:
            raise ProbesError("Every problem to train on is also measured on. Make them with another seed, or more.")
        self._asker = Asker(model, self.problems, asking)
        self._mode = self._asker.mode(mode)
        if not (self._mode.unaided or self._mode.steps == "none"):
            raise ProbesError(f"The mode {mode} steps in while the model writes. Train in direct, think or native.")
        self._prompts = [self._asker.prompt(mode, problem) for problem in self._asker.problems]

    @property
    def max_tokens(self) -> int:
        """The most tokens that measuring would let a completion have."""
        return max(prompt.most for prompt in self._prompts)

    def lengths(self, supervised: bool) -> Lengths:
        """Of the rows of `supervised`, or else of `prompts` with the longest completions."""
        asked = [prompt.trace.prompt_ids for prompt in self._prompts]
        shared = shared_length(min(asked), max(asked))  # what the first and the last in order share, all do
        if not supervised:
            return Lengths(max(map(len, asked)) + self.max_tokens, shared, self.max_tokens)
        whole = [len(ids) for ids in self.supervised["input_ids"]]
        return Lengths(max(whole), shared, max(length - len(ids) for length, ids in zip(whole, asked, strict=True)))

    @cached_property
    def supervised(self) -> Any:
        """A `datasets.Dataset` of `input_ids` and `labels`. Only the output and its end token are taught."""
        from datasets import Dataset

        has_steps = all(problem.solution for problem in self.problems) and not self._mode.thinking
        if not (self._mode.one_pass or has_steps):
            raise ProbesError(f"There are no worked steps to teach in {self._mode.name}. Teach answers, or use GRPO.")
        vocabulary = self._asker.model.vocabulary
        inputs = []
        labels = []
        for prompt in self._prompts:
            asked = prompt.trace.prompt_ids
            taught = [*vocabulary.continuation(asked, prompt.worked(vocabulary)), vocabulary.tokenizer.eos_token_id]
            inputs.append([*asked, *taught])
            labels.append([IGNORED] * len(asked) + taught)
        return Dataset.from_dict({"input_ids": inputs, "labels": labels})

    @cached_property
    def prompts(self) -> Any:
        """A `datasets.Dataset` of each `prompt` as text, and the `row` by which `reward` knows it."""
        from datasets import Dataset

        vocabulary = self._asker.model.vocabulary
        # TRL tokenises the text again, and the tokenizer may then add a first token of its own.
        added = len(vocabulary.tokenizer("")["input_ids"])
        texts = ["".join(vocabulary.pieces(prompt.trace.prompt_ids[added:])) for prompt in self._prompts]
        if tuple(vocabulary.tokenizer(texts[0])["input_ids"]) != self._prompts[0].trace.prompt_ids:
            log.warning("The trainer will tokenise these prompts a little otherwise than measuring does.")
        return Dataset.from_dict({"prompt": texts, "row": list(range(len(texts)))})

    def reward(self, completion_ids: Sequence[Sequence[int]], row: Sequence[int], **_: Any) -> list[float]:
        """A reward function for TRL: 1 where measuring would call the completion right, and otherwise 0."""
        writer = _Dictated(self._asker.model, self._asker.asking, GREEDY, outputs=completion_ids)
        traces = self._mode.function()(writer, [self._prompts[index] for index in row], **self._mode.options)
        return [float(bool(trace.correct)) for trace in traces]


def _questions(problems: Sequence[Problem]) -> set[str]:
    """All that the depth analysis asks: each problem, its twin, and its shallow twins."""
    asked = list(problems)
    for problem in problems:
        if problem.shallower and problem.depth:
            asked += [problem.shallower(depth) for depth in range(1, problem.depth)]
    asked += [problem.twin for problem in asked if problem.twin]
    return {problem.question for problem in asked}


@dataclass(frozen=True)
class _Dictated(Writer):
    """It hands a mode outputs that are written already, so that they meet the same stop rules and the same grader.
    One that runs out before it ends is cut off, and has no answer."""

    outputs: Sequence[Sequence[int]] = ()

    def completions(self, prompts: list[Prompt], script: Script, logprobs: bool = False) -> list[Completion]:
        """Each script is given its output as if the model had chosen it."""
        completions = []
        for prompt, ids in zip(prompts, self.outputs, strict=True):
            completion = Completion(self.model, prompt.trace, most=min(len(ids), prompt.most))
            row = Row(completion, script(prompt, completion), seed=0, drafts=False, journal=None)
            row.advance()
            if row.turn:
                row.accept([(token, 0.0) for token in ids], ids[:-1], self.model.end_ids)
            completions.append(completion)
        return completions
