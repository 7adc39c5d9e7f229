"""Run finished traces through the model, with readers and edits."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from functools import partial
from itertools import chain

import torch
from jaxtyping import Float
from torch import Tensor

from probes.engine.hooks.edits import Edit
from probes.engine.hooks.hooks import Hooks
from probes.engine.hooks.readers import Activation, Reader, Reading, Where
from probes.engine.model.forward import Packed, attach
from probes.engine.model.model import Model
from probes.engine.model.sites import BY_HEAD, Port
from probes.records import Trace

from .batch import PackedBatch, in_batches
from .pack import Prefix
from .passes import Batch, Pass

Values = Float[Tensor, "layer position ..."]

_KEPT_FOR_GRADIENT = 24
"""About what a block keeps of each token for the way back, in residuals."""


@torch.no_grad()
def replay(
    model: Model, traces: Sequence[Trace], readers: Sequence[Reader] = (), edits: Sequence[Edit] = ()
) -> list[list[Reading]]:
    """For each reader, its reading of each trace, with `edits` in force."""
    hooks = Hooks(model, model.adopt(traces), readers, edits)
    for instrument in (*readers, *edits):
        instrument.check_reaches(model, hooks.traces)
    blocks = range(max((layers[-1] + 1 for layers in hooks.layers[: len(readers)]), default=0))
    spans = _spans(hooks)
    in_batches(model, hooks.traces, spans, lambda batch: _read(batch, hooks, spans, blocks, last=True))
    return _readings(hooks)


@torch.no_grad()
def replay_onto_trunks(
    model: Model,
    traces: Sequence[Trace],
    readers: Sequence[Reader],
    lengths: Mapping[int, int],
    use: Callable[[dict[int, Prefix]], None],
) -> list[list[Reading]]:
    """`replay`, which also hands `use` the KV cache of the first `lengths[row]` positions of some rows, a batch at a
    time. Those rows must be short enough for the packed path. If memory runs out, `use` is given a row again."""
    hooks = Hooks(model, model.adopt(traces) if readers else traces, readers)
    spans = _spans(hooks)
    for row, length in lengths.items():
        first, stop = spans.get(row, (length, length))
        spans[row] = (min(first, length - 1), max(stop, length))

    def work(batch: Batch) -> None:
        kept = [row for row in batch.rows if row in lengths]
        _read(batch, hooks, spans, range(model.n_layers), last=not kept)
        if kept:
            assert isinstance(batch, PackedBatch)
            use({row: batch.trunk(row, lengths[row]) for row in kept})

    # To join a row's cache to the prefix's takes a copy.
    in_batches(model, hooks.traces, spans, work, extra_bytes=model.cache_bytes)
    return _readings(hooks)


def _read(batch: Batch, hooks: Hooks, spans: dict[int, tuple[int, int]], blocks: range, last: bool) -> None:
    read = hooks.logit_positions(batch.rows)
    for planned in batch.feed(_unfed(batch, hooks.traces, spans), last=last):
        hooks.read_logits(planned.run(hooks, blocks, read=read))


def _readings(hooks: Hooks) -> list[list[Reading]]:
    readings: list[list[Reading]] = [[] for _ in hooks.readers]
    for row, trace in enumerate(hooks.traces if readings else ()):
        pieces = hooks.model.vocabulary.pieces(trace.ids)
        for i, of_reader in enumerate(readings):
            of_reader.append(hooks.reading(i, row, pieces))
    return readings


@torch.no_grad()
def sweep(
    model: Model, traces: Sequence[Trace], reader: Reader, variants: Sequence[Sequence[Edit]]
) -> list[list[Values]]:
    """For each variant (a set of edits), a logits reader's values on each trace.

    The unedited pass runs once. Each variant then resumes from the saved input of its first edited layer, and in
    short traces its MLPs work only from the first edited position on.
    """
    assert reader.site == "logits"
    for instrument in (reader, *chain(*variants)):
        instrument.check_reaches(model, traces)
    unedited = Hooks(model, traces, [reader])
    spans = _spans(unedited)
    found = [[torch.zeros(1, 0)] * len(traces) for _ in variants]
    starts = [_resume_point(model, edits) for edits in variants]
    resumed = {layer for layer, _ in starts if layer < model.n_layers}
    mlps = _reusable_mlps(model, traces, variants, min(resumed, default=model.n_layers))

    def work(batch: Batch) -> None:
        passes = list(batch.feed(_unfed(batch, traces, spans), last=True))
        read = unedited.logit_positions(batch.rows)
        saved: list[dict[int, Packed]] = [{} for _ in passes]
        written: list[dict[int, Packed]] = [{} for _ in passes]
        for planned, inputs, outputs in zip(passes, saved, written, strict=True):
            with ExitStack() as stack:
                for layer in resumed:
                    port = model.blocks[layer].ports["resid_pre"]
                    stack.enter_context(attach(port, partial(_save, planned, inputs, layer)))
                for layer, port in mlps.items():
                    stack.enter_context(attach(port, partial(_save, planned, outputs, layer)))
                inputs[model.n_layers] = planned.run(Hooks(model, traces, rows=batch.rows), read=read)
        for edits, (layer, first), values in zip(variants, starts, found, strict=True):
            hooks = Hooks(model, traces, [reader], edits, batch.rows)
            # Skipped blocks need not run at all, unless the batch has tokens of its own that no edit may touch.
            first = first if all(traces[row].start <= batch.shared for row in batch.rows) else layer
            for planned, inputs, outputs in zip(passes, saved, written, strict=True):
                residual = inputs[layer] if first else None
                hooks.read_logits(planned.run(hooks, range(first, model.n_layers), residual, read, outputs))
            for row in batch.rows:
                values[row] = hooks.values(0, row)

    in_batches(model, traces, spans, work, (len(set(starts)) + len(mlps)) * model.width * model.dtype.itemsize)
    return found


def _reusable_mlps(
    model: Model, traces: Sequence[Trace], variants: Sequence[Sequence[Edit]], first: int
) -> dict[int, Port]:
    """By layer from `first` on, the MLPs' outputs that are worth keeping. Of a long trace they would take too much
    memory, and the last block's MLP is trimmed anyway."""
    longest = max((len(trace.ids) - trace.start for trace in traces), default=0)
    is_packed = all(len(trace.ids) <= model.packed_up_to for trace in traces)
    spares_tokens = any(edit.positions != "problem" for edit in chain(*variants))
    if not (model.can_trim and is_packed and spares_tokens) or model.edits or longest > model.chunk:
        return {}
    layers = range(first, model.n_layers - 1)
    return {layer: Port(mlp, is_input=False) for layer in layers if (mlp := model.blocks[layer].mlp)}


def _resume_point(model: Model, edits: Sequence[Edit]) -> tuple[int, int]:
    """The layer whose input the edits leave as it was, and the first block that has to run on it."""
    layer = first = min((edit.layers_in(model)[0] for edit in edits), default=model.n_layers)
    if not model.can_resume and edits:
        return 0, 0
    if not model.edits and all(edit.is_skip and edit.positions == "problem" for edit in edits):
        while any(first in edit.layers_in(model) for edit in edits):
            first += 1
    return layer, first


def _save(planned: Pass, saved: dict[int, Packed], layer: int, x: Packed) -> Packed:
    saved[layer] = planned.for_every_token(x).clone()  # some blocks add to their MLP's output in place
    return x


def attribute(
    model: Model,
    traces: Sequence[Trace],
    metric: Reader,
    site: str,
    reduce: Callable[[Activation, Activation, Where], Activation],
    layers: Sequence[int] | None = None,
) -> list[Values]:
    """`reduce(activation, gradient, where)` at a site of each trace, from the problem's start to the last position
    that `metric` reads. The gradient is that of the sum of `metric`'s values."""
    hooks = Hooks(model, traces, [metric])
    layers = layers or model.layers_with(site)
    spans, found = _spans(hooks), [torch.zeros(len(layers), 0)] * len(traces)

    def track(held: list[Packed], x: Packed) -> Packed:
        held.append(x if x.requires_grad else x.detach().requires_grad_())
        return held[-1]

    def work(batch: Batch) -> None:
        tokens = _unfed(batch, traces, spans)
        for planned in batch.feed(tokens, chunk=max(model.chunk // 2, *map(len, tokens.values())), last=True):
            held: list[Packed] = []
            with ExitStack() as stack, torch.enable_grad():
                for layer in layers:
                    stack.enter_context(attach(model.blocks[layer].ports[site], partial(track, held)))
                residual = planned.run(hooks)
                stack.close()
                hooks.read_logits(residual)
                total = torch.stack([hooks.kept.pop((0, segment.row)).sum() for segment in planned.segments]).sum()
            gradients = torch.autograd.grad(total, held, allow_unused=True, materialize_grads=True)
            for row, _, offset, fed in planned.segments:
                positions = torch.arange(traces[row].start, fed.stop)
                tokens_of_row = slice(offset + traces[row].start - fed.start, offset + len(fed))
                by_layer = []
                for layer, *pair in zip(layers, held, gradients, strict=True):
                    shape = (-1, model.blocks[layer].head_size) if site in BY_HEAD else (-1,)
                    x, gradient = (both[tokens_of_row].detach().float().unflatten(-1, shape) for both in pair)
                    with hooks.follower.beside(x):
                        by_layer.append(reduce(x, gradient, Where(traces[row], row, layer, positions)).cpu())
                found[row] = torch.stack(by_layer)

    with frozen(model):
        in_batches(model, traces, spans, work, _KEPT_FOR_GRADIENT * model.n_layers * model.width * model.dtype.itemsize)
    return found


@contextmanager
def frozen(model: Model) -> Iterator[None]:
    """Keep a backward pass from the weights for a while."""
    trainable = [weight.requires_grad_(False) for weight in model.network.parameters() if weight.requires_grad]
    try:
        yield
    finally:
        for weight in trainable:
            weight.requires_grad_(True)


def _spans(hooks: Hooks) -> dict[int, tuple[int, int]]:
    """Nothing after the last position that is read needs to be computed."""
    ranges = {row: hooks.read_range(row) for row in range(len(hooks.traces))}
    return {row: (read[0], read[1] + 1) for row, read in ranges.items() if read}


def _unfed(batch: Batch, traces: Sequence[Trace], spans: dict[int, tuple[int, int]]) -> dict[int, Sequence[int]]:
    return {row: traces[row].ids[batch.shared : spans[row][1]] for row in batch.rows}
