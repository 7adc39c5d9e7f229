"""Tokens a second at real size, beside llama.cpp with its weights in three types."""

import time
from collections.abc import Callable, Generator, Iterator
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from statistics import median
from typing import Any, NamedTuple

from probes.engine.generation.generate import generate
from probes.engine.generation.scripts import Completion, Request, Turn
from probes.engine.model.vocabulary import Vocabulary
from probes.records import Problem, Trace

from . import llama_writer
from .measure import in_own_process
from .setting import REAL_SIZE, Setting

Ids = tuple[int, ...]
Write = Callable[["Job"], list[Ids]]
"""Gives the greedy reply to each prompt. End tokens are banned, so that every side writes as many tokens."""

_QUESTION = "A baker has 14 trays of 12 rolls, and sells 95 rolls. How many rolls are left? Work it out step by step."
_LETTERS = "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdef"
_PREFILL = 384


class Job(NamedTuple):
    name: str
    prompts: list[Ids]
    most: int
    counted: int
    """The tokens that its rate is of. Its time is that of the whole call, prompts included."""
    guesses: bool = False
    """Whether we may use speculative decoding, as we do by default."""


class Rate(NamedTuple):
    tokens_a_second: float
    written: list[Ids]


def jobs(vocabulary: Vocabulary) -> list[Job]:
    chat, _ = vocabulary.chat([{"role": "user", "content": _QUESTION}], think=False)
    question = vocabulary.encode(chat)
    openings = [vocabulary.encode(f"{letter} is") for letter in _LETTERS]
    return [
        Job("1 row", openings[:1], 48, 48),
        Job("1 row, a question", [question], 64, 64, guesses=True),
        Job("32 rows", openings, 16, 32 * 16),
        Job("Prefill", [(question * _PREFILL)[:_PREFILL]], 1, _PREFILL),
    ]


@contextmanager
def _ours(setting: Setting, dtype: str, is_compact: bool = True) -> Iterator[Write]:
    model = replace(setting, dtype=dtype).ours(REAL_SIZE, is_compact)

    def script(_: Completion) -> Generator[Turn, None, None]:
        yield Turn(banned=sorted(model.end_ids))

    def write(job: Job) -> list[Ids]:
        requests = [Request(Trace(Problem("", ""), prompt_ids=prompt), script, job.most) for prompt in job.prompts]
        return [tuple(completion.ids) for completion in generate(model, requests, drafts=job.guesses)]

    yield write


@contextmanager
def _llama_cpp(setting: Setting, kind: str) -> Iterator[Write]:
    model = setting.ours(REAL_SIZE)
    with llama_writer.writing(model, kind, len(_LETTERS), context=1024, banned=model.end_ids) as write:
        yield lambda job: write(job.prompts, [job.most] * len(job.prompts))


SIDES: dict[str, Callable[[Setting], Any]] = {
    "ours-float32": partial(_ours, dtype="float32"),
    "llama.cpp-bfloat16": partial(_llama_cpp, kind="BF16"),
    "ours-bfloat16": partial(_ours, dtype="bfloat16"),
    "ours-float32-wide": partial(_ours, dtype="float32", is_compact=False),
    "llama.cpp-float32": partial(_llama_cpp, kind="F32"),
    "llama.cpp-Q8_0": partial(_llama_cpp, kind="Q8_0"),
}


def _rates(side: str, setting: Setting) -> list[Rate]:
    rates = []
    every_job = jobs(setting.vocabulary(REAL_SIZE))
    with SIDES[side](setting) as write:
        write(every_job[0]._replace(most=2))  # so that the weights are in memory
        for job in every_job:
            seconds = []
            for _ in range(setting.repeats):
                began = time.perf_counter()
                written = write(job)
                seconds.append(time.perf_counter() - began)
            assert all(len(ids) == job.most for ids in written)
            rates.append(Rate(job.counted / median(seconds), written))
    return rates


def table(setting: Setting) -> Iterator[list[str]]:
    """The headings, and then a line for each side. Its last cell counts the replies that equal the first side's."""
    yield ["Tokens a second", *(job.name for job in jobs(setting.vocabulary(REAL_SIZE))), "Same replies"]
    first: list[Ids] = []
    for side in setting.sides or SIDES:
        rates = in_own_process(_rates, side, setting)
        replies = [ids for rate in rates for ids in rate.written]
        first = first or replies
        same = sum(ours == theirs for ours, theirs in zip(first, replies, strict=True))
        yield [side, *(f"{rate.tokens_a_second:.1f}" for rate in rates), f"{same} of {len(replies)}"]
