"""The gold answer's probability when an answer is forced after each step of a chain of 20."""

from typing import Any

import numpy as np
import torch
from torch.nn.utils.rnn import pad_sequence

import probes
from probes.engine.model.model import Model
from probes.methods.cuts import Cut
from probes.methods.forcing import answer_call, score_answers
from probes.modes.asker import Asker
from probes.records import Trace

from .setting import Setting, Work, Workload, operations


def _inputs(model: Model) -> tuple[Trace, list[int], list[tuple[int, ...]]]:
    """The trace, its output's length after each step, and what is put after each to call for the answer."""
    asker = Asker(model, probes.make_problems(depths=[20], n=1))
    trace = asker.reference("think", asker.problems[0])
    cuts = [i + 1 for i, piece in enumerate(model.vocabulary.pieces(trace.output_ids)) if piece == "\n"][-20:]
    answer = model.vocabulary.encode(f" {trace.problem.answer}")
    return trace, cuts, [answer_call(asker, trace).lead(trace.output_ids[:cut]) + answer for cut in cuts]


def _probability(logits: torch.Tensor, ending: tuple[int, ...]) -> float:
    """Of a space and a digit, from the logits that end with theirs."""
    return float(logits[-2:].float().softmax(-1)[[0, 1], ending[-2:]].prod())


def ours(setting: Setting) -> Work:
    trace, cuts, endings = _inputs(model := setting.ours())
    ends = [len(trace.prompt_ids) + cut for cut in cuts]
    spans = [range(ends[-1]), *(range(end, end + len(ids) - 1) for end, ids in zip(ends, endings, strict=True))]
    places = [Cut(trace, cut) for cut in cuts]
    return Work(
        lambda _: np.exp(score_answers(model, places, [[trace.gold]] * len(cuts), as_choices=True))[:, 0],
        needed=lambda _: operations(model, spans, 2 * len(cuts)),
    )


def each_prefix(setting: Setting) -> Work:
    trace, cuts, endings = _inputs(model := setting.ours())
    rows = [trace.prompt_ids + trace.output_ids[:cut] + ids for cut, ids in zip(cuts, endings, strict=True)]

    def run(size: int) -> np.ndarray:
        found = []
        for part in (rows[first : first + size] for first in range(0, len(rows), size)):
            ids = pad_sequence([torch.tensor(row[:-1]) for row in part], batch_first=True).to(setting.device)
            states = model.hf.model(ids, use_cache=False).last_hidden_state  # padded on the right, so no mask
            for state, row in zip(states, part, strict=True):
                found.append(_probability(model.hf.lm_head(state[len(row) - 3 : len(row) - 1]), row))
        return np.array(found)

    return Work(run, (4,))


def tuned(setting: Setting) -> Work:
    trace, cuts, endings = _inputs(model := setting.ours())

    def feed(ids: tuple[int, ...], **cache: Any) -> Any:
        return model.hf(torch.tensor([ids], device=setting.device), logits_to_keep=2, **cache)

    def run(_: None) -> np.ndarray:
        cache, found = feed(trace.prompt_ids + trace.output_ids[: cuts[-1]]).past_key_values, []
        for cut, ids in zip(cuts[::-1], endings[::-1], strict=True):
            if extra := cache.get_seq_length() - len(trace.prompt_ids) - cut:
                cache.crop(-extra)
            found.append(_probability(feed(ids[:-1], past_key_values=cache).logits[0], ids))
        return np.array(found[::-1])

    return Work(run)


WORKLOAD = Workload(ours, [tuned, each_prefix])
