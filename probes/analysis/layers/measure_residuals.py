"""Follow the residual through the layers: by the logit lens, by activation patching, and along a trace's tokens."""

from collections.abc import Callable
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import pandas as pd
import torch
from jaxtyping import Float, Int
from torch import Tensor

from probes import Reader, replay
from probes.analysis.common import FEWEST, identity, spread
from probes.analysis.replays import Arrays, ReadRequest, read
from probes.analysis.tidy import about, axis, stacked, tidy
from probes.analysis.twins import line_up, patch_residuals
from probes.methods import (
    Activation,
    Layout,
    Logits,
    Model,
    Reading,
    Where,
    locate_numbers,
    next_ids,
    nothing,
    predicting,
    token_logprob,
)
from probes.methods.attribution import gradient_times_activation
from probes.methods.divergence import block_influence
from probes.methods.patching import PromptPair
from probes.modes.asker import Asker
from probes.records import Trace, seeded
from probes.stats.intervals import divide
from probes.text.steps import steps_of_pieces

from .effects import (
    ANSWERING,
    CHANGE,
    CHANGED_OPERAND,
    CHANGED_STEPS,
    GRADIENT,
    OWN_TRACES,
    REAL,
    REST_OF_PROMPT,
    REST_OF_STEPS,
    SCRAMBLED,
    SKIPPING,
)
from .measure_effects import Selection

_FEWEST_STEPS = 3


def _across_block(compare: Callable[[Activation, Activation], Activation], positions: str) -> list[Reader]:
    """Two readers, of which the second gives `compare(input, output)` for each block."""
    entering: dict[int, Activation] = {}

    def hold(residual: Activation, at: Where) -> Activation:
        entering[at.row] = residual
        return nothing(residual)

    def leave(residual: Activation, at: Where) -> Activation:
        return compare(entering.pop(at.row).to(residual.device), residual)

    return [Reader("resid_pre", hold, positions=positions), Reader("resid_post", leave, positions=positions)]


def read_lens(asker: Asker, chosen: Selection) -> tuple[pd.DataFrame, pd.DataFrame]:
    """The logit lens, with a row for each trace, target and layer: the probability and rank of the target's first
    token after that block. And each block's influence, 1 − cos(input, output), a mean over the problem's positions."""

    def keep(lens: Reading, _entering: Reading, turns: Reading) -> Arrays:
        probability, rank = lens.values.permute(2, 1, 0).numpy()
        return {"probability": probability, "rank": rank.astype(int), "influence": turns.values.mean(1).numpy()}

    requests = []
    for one in chosen.scored:
        lens = Reader("lens", _probability_and_rank, positions=predicting(target.start for target in one.targets))
        readers = [lens, *_across_block(block_influence, "problem")]
        requests.append(ReadRequest(one.trace, asker.key("lens", one.key), readers, keep))
    saved = read(asker, f"Reading the logit lens in {chosen.mode}", requests)

    traces = [one.trace for one in chosen.scored]
    layers = axis(layer=range(asker.model.n_layers))
    tables = []
    for trace, kept in zip(traces, saved, strict=True):
        axes = [about([trace]), axis(target=range(len(kept["rank"]))), layers]
        tables.append(tidy(axes, probability=kept["probability"], rank=kept["rank"]))
    return stacked(tables), tidy([about(traces), layers], influence=np.stack([kept["influence"] for kept in saved]))


def _probability_and_rank(logits: Logits, at: Where) -> Float[Tensor, "position 2"]:
    own = logits.gather(1, next_ids(at, logits)[:, None])
    return torch.stack([token_logprob(logits, at).exp(), 1.0 + (logits > own).sum(1)], dim=1)


def patch_last_result(asker: Asker, chosen: Selection, most: int) -> pd.DataFrame:
    """The rows of `patch_residuals`, with the logit difference taken at the worked solution's last result."""
    solved = spread(chosen.able if chosen.basis == OWN_TRACES else chosen.traces)
    problems = [trace.problem for trace in solved]
    pairs = line_up(asker, chosen.mode, problems, lambda numbers: numbers.results[-1:] or [numbers.layout.answer])
    pairs = [replace(pair, places=_places(pair)) for pair in pairs[:most]]
    return patch_residuals(asker, f"Patching residuals in {chosen.mode}", pairs, range(asker.model.n_layers))


def _places(pair: PromptPair) -> dict[str, list[int]]:
    answering = pair.targets[-1] - 1
    places = {CHANGED_OPERAND: [], REST_OF_PROMPT: [], CHANGED_STEPS: [], REST_OF_STEPS: [], ANSWERING: [answering]}
    for position in range(pair.clean.start, answering):
        differs = pair.clean.ids[position] != pair.corrupted.ids[position]
        if position < len(pair.clean.prompt_ids):
            places[CHANGED_OPERAND if differs else REST_OF_PROMPT].append(position)
        else:
            places[CHANGED_STEPS if differs else REST_OF_STEPS].append(position)
    return places


class _InSteps(NamedTuple):
    trace: Trace
    step: Int[np.ndarray, "token"]


def read_signals(asker: Asker, traces: list[Trace]) -> pd.DataFrame:
    """Does some layer peak once a step? A row for each version of each trace, layer and token, with both `signals`.
    There are none if too few traces have several steps."""
    model = asker.model
    stepped = [_in_steps(model, trace) for trace in traces]
    stepped = [one for one in stepped if len(set(one.step)) >= _FEWEST_STEPS]
    if len(stepped) < FEWEST:
        return pd.DataFrame()
    versions = {
        REAL: stepped,
        SCRAMBLED: [_InSteps(_scrambled(model, one.trace), one.step) for one in stepped],
        SKIPPING: [_every_other_step(one) for one in stepped],
    }
    tables = []
    for version, altered in versions.items():
        for (trace, step), kept in zip(altered, signals(asker, [one.trace for one in altered]), strict=True):
            tokens = axis(position=range(len(step)), token_id=trace.output_ids, step=step)
            axes = [axis(version=[version], id=[trace.id]), axis(layer=range(model.n_layers)), tokens]
            tables.append(tidy(axes, **kept))
    return stacked(tables)


def _in_steps(model: Model, trace: Trace) -> _InSteps:
    step = np.array(steps_of_pieces(trace, Layout(model.vocabulary, trace).output_pieces, "line"), dtype=int)
    working = without_reply(model, trace)
    return _InSteps(working, step[: len(working.output_ids)])


def without_reply(model: Model, trace: Trace) -> Trace:
    """The thought alone, where there is one."""
    if not trace.thought_end:
        return trace
    layout = Layout(model.vocabulary, trace)
    thought = layout.tokens(layout.in_output((0, trace.thought_end)))
    return trace.with_output(trace.ids[len(trace.prompt_ids) : thought.stop])


def _scrambled(model: Model, trace: Trace) -> Trace:
    """The same layout with no reasoning in it: the output's digits are dealt out again at random."""
    output_start = len(trace.prompt_ids)
    in_numbers = set[int]().union(*locate_numbers(Layout(model.vocabulary, trace)).tokens)
    places = sorted(position - output_start for position in in_numbers if position >= output_start)
    ids = np.array(trace.output_ids)
    ids[places] = seeded("scramble", trace.ids).sample(ids[places].tolist(), len(places))
    return trace.with_output(ids)


def _every_other_step(whole: _InSteps) -> _InSteps:
    """The last step stays, since the gradient is that of its number."""
    kept = (whole.step % 2 == 0) | (whole.step == whole.step[-1])
    return _InSteps(whole.trace.with_output(np.array(whole.trace.output_ids)[kept]), whole.step[kept])


def _relative_change(entering: Activation, leaving: Activation) -> Float[Tensor, "position"]:
    return (leaving - entering).norm(dim=-1) / entering.norm(dim=-1)


def signals(asker: Asker, traces: list[Trace]) -> list[Arrays]:
    """By layer and output token. With x a block's input and y its output, one is ‖y − x‖ / ‖x‖. The other is
    |x · ∂ log p(the trace's last number) / ∂x|, over its mean along the output."""
    model = asker.model

    def before_last_number(trace: Trace) -> list[int]:
        numbers = locate_numbers(Layout(model.vocabulary, trace)).tokens
        return predicting(numbers[-1] if numbers else [len(trace.ids) - 1])

    def work(unit: list[Trace]) -> list[Arrays]:
        _, changes = replay(model, unit, _across_block(_relative_change, "output"))
        metric = Reader("logits", token_logprob, positions=before_last_number)
        products = gradient_times_activation(model, unit, "resid_pre", metric)
        found = []
        for trace, change, product in zip(unit, changes, products, strict=True):
            on_output = product[:, len(trace.prompt_ids) - trace.start :].abs().numpy()
            # From the last number on, no token bears on it.
            on_output = np.pad(on_output, [(0, 0), (0, len(trace.output_ids) - on_output.shape[1])])
            relative = np.nan_to_num(divide(on_output, on_output.mean(1, keepdims=True)))
            found.append({CHANGE: change.values.numpy(), GRADIENT: relative})
        return found

    return asker.each("Reading oscillation", traces, identity, work, size=16)
