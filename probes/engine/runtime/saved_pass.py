"""A pass that keeps every block's input, so that a changed model can go on from the first block in which it differs.
Unlike an edit, such a change reaches the worked examples too, so their prefix is run again from that block."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import ExitStack
from functools import partial

import torch
from jaxtyping import Float
from torch import Tensor

from probes.engine.hooks.hooks import Hooks, tokens_at
from probes.engine.model.forward import Packed, attach
from probes.engine.model.model import Model
from probes.records import Trace

from .batch import PackedBatch
from .passes import Pass
from .plain import PlainBatch

Residuals = list[Float[Tensor, "position width"]]
"""For each trace, at the positions that predict its output. They are on the CPU."""


class SavedPass:
    """Memory grows with the tokens times the layers, so it is for a few thousand tokens. The model has no edits."""

    @torch.no_grad()
    def __init__(self, model: Model, traces: Sequence[Trace]) -> None:
        self.model = model
        self.traces = traces
        self._read = {row: range(len(trace.prompt_ids) - 1, len(trace.ids) - 1) for row, trace in enumerate(traces)}
        self._inputs: list[dict[int, Packed]] = []
        """For each pass, by layer. The last block's output is the input of the layer after it."""
        self._tokens: list[dict[int, list[int]]] = []
        """For each pass, by row: where in it the positions that are read lie."""
        with model.without_dropout():
            for planned in self._passes(model):
                inputs: dict[int, Packed] = {}
                with ExitStack() as stack:
                    for layer, block in enumerate(model.blocks):
                        stack.enter_context(attach(block.ports["resid_pre"], partial(_keep, planned, inputs, layer)))
                    inputs[model.n_layers] = planned.run(Hooks(model, [])).cpu()
                self._inputs.append(inputs)
                self._tokens.append({one.row: tokens_at([one], self._read) for one in planned.segments})

    def _passes(self, model: Model) -> Iterator[Pass]:
        """They depend on the traces and on the saved model alone, so that every model makes the same ones. Each must be
        run before the next is taken."""
        by_prefix = defaultdict(list)
        for row, trace in enumerate(self.traces):
            if len(trace.ids) > self.model.packed_up_to:
                yield from PlainBatch(model, [row]).feed({row: trace.ids[:-1]}, last=True)
            else:
                by_prefix[trace.prompt_ids[: min(trace.start, len(trace.prompt_ids) - 1)]].append(row)

        for prefix, rows in by_prefix.items():
            of_prefix = PackedBatch(model, [-1], (), len(prefix))
            yield from of_prefix.feed({-1: prefix})
            cached = {layer: (keys, values) for layer, (keys, values) in of_prefix.cache.layers.items()}
            own = {row: self.traces[row].ids[len(prefix) : -1] for row in rows}
            # Short rows need no KV cache, and so can share passes. A long one has its cache to itself.
            short = [row for row in rows if len(own[row]) <= model.chunk]
            for together in filter(None, [short, *([row] for row in rows if row not in short)]):
                batch = PackedBatch(model, together, prefix, len(own[together[0]]), cached)
                yield from batch.feed({row: own[row] for row in together}, last=True)

    def entering(self, layer: int) -> Residuals:
        """A block's input, or for `n_layers` the last one's output."""
        return self._by_trace([inputs[layer] for inputs in self._inputs])

    @torch.no_grad()
    def output_of(self, changed: Model, layer: int) -> Residuals:
        """The last block's output in a model whose first `layer` blocks are those of the saved one."""
        layer = layer if changed.can_resume else 0
        outputs = []
        with changed.without_dropout():
            for planned, inputs in zip(self._passes(changed), self._inputs, strict=True):
                residual = inputs[layer].to(changed.device) if layer else None
                outputs.append(
                    planned.run(Hooks(changed, []), range(layer, changed.n_layers), residual, self._read).cpu()
                )
        return self._by_trace(outputs)

    def _by_trace(self, by_pass: list[Packed]) -> Residuals:
        parts = defaultdict(list)
        for residual, tokens in zip(by_pass, self._tokens, strict=True):
            for row, own in tokens.items():
                parts[row].append(residual[own])
        return [torch.cat(parts[row]) for row in range(len(self.traces))]


def _keep(planned: Pass, inputs: dict[int, Packed], layer: int, x: Packed) -> Packed:
    inputs[layer] = planned.for_every_token(x).cpu()
    return x
