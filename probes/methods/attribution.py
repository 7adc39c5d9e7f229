"""Gradients of a metric, and the first-order estimates of an edit's effect that one backward pass gives."""

from collections.abc import Sequence
from dataclasses import replace

import torch
from einops import einsum
from jaxtyping import Float
from torch import Tensor

from probes.engine.hooks.readers import Activation, Reader, Reading, Where, check_site
from probes.engine.model.model import Model
from probes.engine.runtime.replay import attribute, replay
from probes.records import ProbesError, Trace

from .patching import PairedRuns, PatchEffects, PromptPair, check_place, totals
from .sweeps import Metric, with_metric


def gradients(
    model: Model,
    traces: Sequence[Trace],
    reader: Reader,
    metric: Metric = "answer",
    *,
    against: Sequence[Trace] | None = None,
) -> list[Reading]:
    """For each trace, what `reader` keeps of the metric's gradient at its site. The metric is as in `sweep`.

    Gradients start where the problem does, and are zero after the last position that the metric reads.
    """
    traces, metric = with_metric(model, traces, metric, against)
    layers = reader.layers_in(model)
    if reader.site in ("lens", "logits"):
        raise ProbesError(f"No gradient flows through {reader.site} to a layer. Read it at resid_post.")
    if reader.site == "pattern":
        return _at_pattern(model, traces, reader, metric)
    # The middle residual is the block's input plus what attention writes, so it has the latter's gradient.
    port = "attn_out" if reader.site == "resid_mid" else reader.site
    if not all(port in model.blocks[layer].ports for layer in layers):
        raise ProbesError(f"{model.name} gives no gradient at {reader.site}. Choose another site.")
    positions = [_from_start(model, reader, trace) for trace in traces]

    def keep(_: Activation, gradient: Activation, where: Where) -> Activation:
        wanted = positions[where.row]
        past_the_metric = len(where.trace.ids) - where.trace.start - len(gradient)
        whole = torch.cat([gradient, gradient.new_zeros(past_the_metric, *gradient.shape[1:])])
        chosen = whole[[position - where.trace.start for position in wanted]]
        return reader.reduce(chosen, where._replace(positions=torch.tensor(wanted))) if reader.reduce else chosen

    readings = []
    for trace, at, values in zip(traces, positions, attribute(model, traces, metric, port, keep, layers), strict=True):
        pieces = model.vocabulary.pieces(trace.ids)
        readings.append(Reading(values, layers, at, [pieces[position] for position in at], trace, reader.site))
    return readings


def _from_start(model: Model, reader: Reader, trace: Trace) -> list[int]:
    positions = list(reader.positions_in(model, trace))
    if positions and positions[0] < trace.start:
        raise ProbesError("Worked examples are shared, and have no gradient. Choose positions from trace.start on.")
    return positions


def _at_pattern(model: Model, traces: list[Trace], reader: Reader, metric: Reader) -> list[Reading]:
    """z = Σ pattern · v, so the gradient of a weight is that of its head's z, dotted with its key's value."""
    layers = reader.layers_in(model)
    if not all(model.blocks[layer].has("q") for layer in layers):  # such a model may gate z
        raise ProbesError(f"{model.name} gives no gradient at pattern. Choose another site.")
    at_z = gradients(model, traces, Reader("z", layers=layers, positions=reader.positions), metric)
    (values,) = replay(model, traces, [Reader("v", layers=layers, positions="all")])
    readings = []
    for row, (of_z, of_v) in enumerate(zip(at_z, values, strict=True)):
        positions = torch.tensor(of_z.positions)
        is_visible = torch.arange(len(traces[row].ids)) <= positions[:, None]
        by_layer = []
        for layer, z, v in zip(layers, of_z.values, of_v.values, strict=True):
            grouped = z.unflatten(1, (v.shape[1], -1))
            gradient = einsum(grouped, v, "q kv g d, key kv d -> q kv g key").flatten(1, 2) * is_visible[:, None]
            where = Where(traces[row], row, layer, positions)
            by_layer.append(reader.reduce(gradient, where) if reader.reduce else gradient)
        readings.append(replace(of_z, values=torch.stack(by_layer)))
    return readings


def _check_has_gradient(model: Model, site: str) -> None:
    check_site(site)
    ports = model.blocks[Reader(site).layers_in(model)[0]].ports
    if site not in ports:
        raise ProbesError(
            f"Attribution is not done at {site}. Choose from {', '.join(ports)}, or use probes.gradients."
        )


def attribution_patching(
    model: Model, pairs: Sequence[PromptPair], site: str, places: Sequence[str] | None = None
) -> PatchEffects:
    """Estimate `patch_activations` for every layer, or every head, at once. With LD the logit difference,

        moved ≈ Σ over positions of (x corrupted − x clean) · ∂LD/∂x

    It is exact only where the model is linear in x. So use it to choose what to patch, and report the real patch.
    With `places`, each is summed apart, and `moved` has an axis for them before that of the layers.
    """
    _check_has_gradient(model, site)
    for place in places or ():
        check_place(pairs, place)
    runs = PairedRuns(model, pairs, site, layers=None)

    def first_order(clean: Activation, gradient: Activation, at: Where) -> Activation:
        corrupted = runs.activations[at.row].at(at.layer, at.positions.tolist())
        return ((corrupted.to(clean) - clean) * gradient).sum(-1)

    (unpatched,) = replay(model, runs.clean, [runs.metric])
    terms = attribute(model, runs.clean, runs.metric, site, first_order)
    moved = []
    for pair, trace, by_position in zip(pairs, runs.clean, terms, strict=True):
        if places is None:
            moved.append(by_position.sum(1))
            continue
        from_start = [[at - trace.start for at in pair.places[place] if at >= trace.start] for place in places]
        moved.append(torch.stack([by_position[:, of_place].sum(1) for of_place in from_start]))
    return PatchEffects(moved=torch.stack(moved).numpy(), gap=runs.on_corrupted - totals(unpatched))


def gradient_times_activation(
    model: Model, traces: Sequence[Trace], site: str, metric: Metric = "answer"
) -> list[Float[Tensor, "layer position ..."]]:
    """For each trace, x · ∂metric/∂x, which is to first order what the metric would lose if x were zero. Positions
    run from the problem's start to the last that the metric reads."""
    _check_has_gradient(model, site)
    traces, metric = with_metric(model, traces, metric, against=None)
    return attribute(model, traces, metric, site, lambda activation, gradient, _: (activation * gradient).sum(-1))


def block_attribution(
    model: Model, traces: Sequence[Trace], metric: Metric = "answer"
) -> list[Float[Tensor, "layer position"]]:
    """For each trace, (a block's output − its input) · ∂metric/∂output, which is to first order what the metric would
    lose if the block were skipped at that position. Positions are as in `gradient_times_activation`."""
    traces, metric = with_metric(model, traces, metric, against=None)
    from_start = Reader("resid_pre", layers=0, positions=lambda trace: range(trace.start, len(trace.ids)))
    (embeddings,) = replay(model, traces, [from_start])
    entering: dict[int, Activation] = {}

    def first_order(leaving: Activation, gradient: Activation, at: Where) -> Activation:
        # A trace's blocks come in order, so each one's input is the output that came before.
        before = entering.pop(at.row) if at.layer else embeddings[at.row].values[0, : len(leaving)]
        if at.layer + 1 < model.n_layers:
            entering[at.row] = leaving
        return ((leaving - before.to(leaving)) * gradient).sum(-1)

    return attribute(model, traces, metric, "resid_post", first_order)
