"""Steering directions: the difference of mean activations between two sets of positions.

    checking = direction(model, traces, "end of role check", "end of role compute", layers=[12])
    steered = ask(model, problems, "native", edits=[Edit.add("resid_post", -checking, positions="step ends")])

Set what that does beside `checking.random()`, and beside no edit.
"""

from collections.abc import Sequence

import torch

from probes.engine.hooks.direction import Direction
from probes.engine.hooks.readers import Indices, Positions, Reader
from probes.engine.model.model import Model
from probes.engine.runtime.replay import replay
from probes.records import ProbesError, Trace

from .ablation import RunningSum
from .cuts import adopted


def direction(
    model: Model,
    traces: Sequence[Trace],
    toward: Positions,
    away: Positions,
    *,
    site: str = "resid_post",
    layers: Indices = None,
) -> Direction:
    """The mean activation over all the positions `toward` of all the traces, less that over the positions `away`.
    One replay serves both, and only sums are kept."""
    traces = adopted(model, traces)
    sums = [RunningSum(), RunningSum()]
    readers = []
    for name, positions, total in zip(("toward", "away"), (toward, away), sums, strict=True):
        reader = Reader(site, total.add, layers=layers, positions=positions)
        if reader.site in ("pattern", "lens", "logits"):
            raise ProbesError(f"Nothing can be added at {reader.site}. Take the direction at resid_post, say.")
        reader.check_reaches(model, traces)
        if not any(reader.positions_in(model, trace) for trace in traces):
            raise ProbesError(f"`{name}` names no position in any of these traces. Choose other positions.")
        readers.append(reader)

    chosen = readers[0].layers_in(model)
    means = []
    for total, readings in zip(sums, replay(model, traces, readers), strict=True):
        count = sum(len(reading.positions) for reading in readings)
        means.append(torch.stack([total.of_layer(layer) for layer in chosen]) / count)
    return Direction(means[0] - means[1], chosen, readers[0].site, model.config.model_type)
