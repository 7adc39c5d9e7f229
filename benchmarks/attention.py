"""Every head's attention on numbers, and the entropy, at each of 2,048 positions."""

from dataclasses import replace
from typing import Any

import numpy as np
import torch
from jaxtyping import Float
from torch import Tensor

import probes
from probes.methods import entropy_of
from probes.modes.prompts import make_prompt
from probes.modes.templates import load_mode
from probes.records import Trace

from .setting import Setting, Work, Workload, operations

LENGTH = 2048


def long_trace(setting: Setting, length: int) -> Trace:
    """A deep chain and its worked solution, cut to length."""
    words, (problem,) = setting.vocabulary(), probes.make_problems(depths=[min(1000, length // 12)], n=1)
    prompt = make_prompt(words, probes.Asking(examples=0, chat=False), load_mode("think"), problem)
    ids = words.continuation(prompt.trace.ids, prompt.worked(words))[: length - len(prompt.trace.ids)]
    trace = replace(prompt.trace, output_ids=ids, text="".join(words.pieces(ids, prompt.trace.ids)))
    assert len(trace.ids) == length
    return trace


def _inputs(setting: Setting) -> tuple[Trace, Tensor, Float[Tensor, "position"]]:
    trace = long_trace(setting, LENGTH)
    numbers = [piece.strip().isdigit() for piece in setting.vocabulary().pieces(trace.ids)]
    return trace, torch.tensor([trace.ids], device=setting.device), torch.tensor(numbers, device=setting.device).float()


def _answers(on_numbers: Float[Tensor, "layer head position"], entropy: Float[Tensor, "position"]) -> np.ndarray:
    return torch.cat([on_numbers.flatten(), entropy.flatten()]).cpu().numpy()


def ours(setting: Setting) -> Work:
    model, (trace, _, numbers) = setting.ours(), _inputs(setting)
    readers = [
        probes.Reader("pattern", lambda pattern, _: pattern @ numbers, positions="all"),
        probes.Reader("logits", lambda logits, _: entropy_of(logits), positions="all"),
    ]

    def run(_: None) -> np.ndarray:
        (on_numbers,), (entropy,) = probes.replay(model, [trace], readers)
        return _answers(on_numbers.values.mT, entropy.values)

    return Work(run, needed=lambda _: operations(model, [range(LENGTH)], LENGTH))


def run_with_cache(setting: Setting) -> Work:
    model, (_, ids, numbers) = setting.bridge(), _inputs(setting)

    def run(_: None) -> np.ndarray:
        logits, cache = model.run_with_cache(ids, names_filter=lambda name: name.endswith("hook_pattern"))
        patterns = (cache["pattern", layer][0] for layer in range(model.cfg.n_layers))
        return _answers(torch.stack([own.float() @ numbers for own in patterns]), entropy_of(logits[0].float()))

    return Work(run)


def nnsight(setting: Setting) -> Work:
    model, (_, ids, numbers) = setting.nnsight("eager"), _inputs(setting)

    def run(_: None) -> np.ndarray:
        on_numbers: list[Any] = []
        with model.trace(ids, use_cache=False):
            for layer in model.model.layers:
                on_numbers.append(layer.self_attn.output[1][0].float() @ numbers)
            entropy = entropy_of(model.lm_head.output[0].float()).save()  # type: ignore[attr-defined]
        return _answers(torch.stack(on_numbers), entropy)

    return Work(run)


WORKLOAD = Workload(ours, [nnsight, run_with_cache])
