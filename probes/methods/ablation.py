"""Ablation: put something uninformative in place of an activation. Zero is far from anything that the model meets, so
a mean, or the activation on another problem, is the fairer test. Each gives an `Edit`, for `sweep` or `ask`."""

from bisect import bisect_left
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import torch
from jaxtyping import Float
from torch import Tensor

from probes.engine.hooks.edits import Edit
from probes.engine.hooks.metrics import nothing
from probes.engine.hooks.readers import Activation, Positions, Reader, Reading, Where, check_site
from probes.engine.model.model import Model
from probes.engine.runtime.replay import attribute, replay
from probes.records import ProbesError, Trace

from .sweeps import Metric, with_metric

Means = dict[tuple[str, int], Float[Tensor, "..."]]
"""By site and layer."""


class RunningSum:
    """Its `add` is a reader's function, which sums activations over positions and keeps nothing else."""

    def __init__(self) -> None:
        self.by_layer: dict[int, dict[int, Tensor]] = {}
        self._first_of_row: dict[int, int] = {}

    def add(self, activation: Activation, at: Where) -> Float[Tensor, "position"]:
        """A batch that runs out of memory is read again from the start, perhaps in other chunks."""
        by_row = self.by_layer.setdefault(at.layer, {})
        first = int(at.positions[0])
        if first == self._first_of_row.setdefault(at.row, first):
            by_row[at.row] = activation.sum(0).cpu()
        else:
            by_row[at.row] += activation.sum(0).cpu()
        return nothing(activation)

    def of_layer(self, layer: int) -> Float[Tensor, "..."]:
        """Over all the traces."""
        return torch.stack(list(self.by_layer[layer].values())).sum(0)


def mean_activations(
    model: Model, traces: Sequence[Trace], sites: Sequence[str], positions: Positions = "problem"
) -> Means:
    """Σ activation / the number of positions, over all these positions of all the traces. Only sums are kept, so
    memory does not grow with a trace's length."""
    if isinstance(sites, str) or not traces:
        raise ProbesError("mean_activations takes some traces, and a list of sites, such as ['mlp_out'].")
    for site in sites:
        check_site(site)
    sums = {site: RunningSum() for site in sites}
    by_site = replay(model, traces, [Reader(site, total.add, positions=positions) for site, total in sums.items()])
    count = sum(len(reading.positions) for reading in by_site[0])
    means: Means = {}
    for site, total in sums.items():
        means |= {(site, layer): total.of_layer(layer) / count for layer in total.by_layer}
    return means


def mean_ablation(site: str, means: Means, **where: Any) -> Edit:
    """x ← the mean of x in its layer, from `mean_activations`. Take that on other problems than are measured.
    `where` is `Edit`'s layers, heads and positions."""
    _check_means(site, means)
    return Edit(site, lambda activation, at: means[site, at.layer].expand_as(activation), **where)


def estimate_mean_ablation(
    model: Model, traces: Sequence[Trace], site: str, means: Means, metric: Metric = "answer"
) -> Float[np.ndarray, "trace layer ..."]:
    """What `mean_ablation` would do to a metric in every layer, or every head, from one backward pass:

        change ≈ Σ over positions of (mean − x) · ∂metric/∂x

    It is exact only where the metric is linear in x. So use it to choose what to ablate, and report the real edit.
    """
    _check_means(site, means)
    if not all(site in model.blocks[layer].ports for layer in model.layers_with(site)):
        raise ProbesError(f"{model.name} gives no gradient at {site}. Choose another, such as z or mlp_out.")
    traces, reader = with_metric(model, traces, metric, against=None)

    def first_order(activation: Activation, gradient: Activation, at: Where) -> Activation:
        return ((means[site, at.layer].to(activation) - activation) * gradient).sum(-1)

    terms = attribute(model, traces, reader, site, first_order)
    return np.stack([by_position.sum(1).numpy() for by_position in terms])


def _check_means(site: str, means: Means) -> None:
    check_site(site)
    if site not in {measured for measured, _ in means}:
        raise ProbesError(f"These means have none at {site}. Give that site to mean_activations.")


def resample_ablation(site: str, donors: Sequence[Reading], **where: Any) -> Edit:
    """x ← x on an unrelated trace: reading i of `replay(model, others, [Reader(site)])` goes into trace i. It goes
    place for place from the problem's start, and round again if the donor is shorter."""
    check_site(site)
    for reading in donors:
        reading.check_is_of(site)

    def from_donor(_: Activation, at: Where) -> Activation:
        if at.row >= len(donors) or at.layer not in donors[at.row].layers:
            raise ProbesError(f"Trace {at.trace.id} has no donor in layer {at.layer}. Read one for each trace there.")
        donor = donors[at.row]
        first = bisect_left(donor.positions, donor.trace.start) if donor.trace else 0
        values = donor.values[donor.layers.index(at.layer), first:]
        return values[(at.positions - at.trace.start) % len(values)]

    return Edit(site, from_donor, **where)


def in_own_heads(ablation: Edit, heads: Sequence[Sequence[tuple[int, int]]]) -> Edit:
    """An ablation of whole layers, kept to other heads in each trace: trace i takes it in the (layer, head) pairs
    `heads[i]`. A control can so draw its random heads anew for each trace, at the cost of one set."""
    change = ablation.change
    if change is None or ablation.site != "z" or ablation.heads is not None:
        raise ProbesError("in_own_heads takes a mean or resample ablation at the site 'z', with its heads unset.")

    def in_these(activation: Activation, at: Where) -> Activation:
        if at.row >= len(heads):
            raise ProbesError(f"Trace {at.trace.id} has no heads to ablate. Give a list of them for each trace.")
        own = [head for layer, head in heads[at.row] if layer == at.layer]
        changed = activation.clone()
        changed[:, own] = change(activation, at).to(activation)[:, own]
        return changed

    layers = sorted({layer for of_trace in heads for layer, _ in of_trace})
    return replace(ablation, change=in_these, layers=layers)
