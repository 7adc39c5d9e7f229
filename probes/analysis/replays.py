"""Analyses declare their readers as requests, and one replay of a trace serves all the requests on it."""

import json
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
from jaxtyping import Float

from probes.engine.generation.endings import Tree, write_endings
from probes.engine.hooks.readers import Activation, Reader, Reading, Where
from probes.engine.model.model import Model
from probes.engine.runtime.replay import replay
from probes.methods.forcing import forcing_tree
from probes.methods.settling import SettlingSearch
from probes.modes.asker import Asker
from probes.modes.closing import Forced
from probes.records import Trace, digest

from .common import grouped, identity, replayed_tokens

Arrays = dict[str, np.ndarray]


@dataclass(frozen=True, eq=False)
class ReadRequest:
    """What one analysis wants of one trace, unedited."""

    trace: Trace
    key: Any
    """From `Asker.key`. It covers all that the kept arrays depend on."""
    readers: Sequence[Reader]
    keep: Callable[..., Any]
    """Takes each reader's reading, and gives what is to be saved."""
    tree: Tree | None = None
    """Endings to write on the replay's KV cache, before `keep` is called."""


def settling_request(asker: Asker, trace: Trace, ends: Sequence[int]) -> ReadRequest:
    """`search_settling`, in the replay that serves the trace's readers, which spares it a pass over the thought.
    What is saved has the `steps` of its result, and each of its `forced` answers as a dict."""
    search = SettlingSearch(asker, trace, ends)

    def keep() -> dict[str, Any]:
        settled = search.result()
        return {"steps": settled.steps, "forced": [forced._asdict() for forced in settled.forced]}

    key = asker.key("settling", identity(trace), search.ends, asker.wording(trace).close)
    return ReadRequest(trace, key, [], keep, search.tree)


def force_and_read(
    asker: Asker, traces: Sequence[Trace], places: Sequence[Sequence[int]], site: str, layer: int
) -> list[tuple[list[Forced], Float[np.ndarray, "place ..."]]]:
    """For each trace, what `force_answers` finds at its places, and the activation at the last token before each.
    One pass over a thought serves both. Every trace must have a place."""
    requests = []
    for trace, own in zip(traces, places, strict=True):
        reader = Reader(site, layers=layer, positions=[len(trace.prompt_ids) + kept - 1 for kept in own])
        tree = forcing_tree(asker, trace, own)
        key = asker.key("forced", identity(trace), own, asker.wording(trace).close, site, layer)
        requests.append(ReadRequest(trace, key, [reader], partial(_forced_arrays, tree), tree))
    found = []
    for saved in read(asker, "Forcing answers", requests):
        found.append(([Forced(*fields) for fields in json.loads(saved["forced"].item())], saved["values"]))
    return found


def _forced_arrays(tree: Tree, reading: Reading) -> Arrays:
    """A value of the store is either all arrays or all JSON."""
    forced = [tree.written[kept] for kept in sorted(tree.written)]
    return {"forced": np.array(json.dumps(forced)), "values": reading.values[0].numpy()}


def read(asker: Asker, stage: str, requests: Sequence[ReadRequest]) -> list[Any]:
    """What each request keeps. Those that the store has are not read again, so a study first reads the requests of
    all its analyses together, and each analysis then finds its own."""
    model = asker.model
    missing = {digest(request.key): request for request in requests if not asker.store.has(request.key)}
    by_trace = _by_trace(list(missing.values()))

    # A trace's first request bears its whole share of a unit of work, so that no unit ends among the others.
    shares = {}
    for first, *_ in by_trace:
        share = max(1 / model.unit, replayed_tokens(first.trace) / model.unit_tokens)
        shares[first] = min(share, 1.0)
    in_order = [request for group in by_trace for request in group]

    with model.sharing():
        asker.store.each(
            stage,
            in_order,
            key=lambda request: request.key,
            work=lambda unit: _read_together(model, unit),
            size=len(in_order),
            share=lambda request: shares.get(request, 0.0),
        )
    return [asker.store.values[digest(request.key)] for request in requests]


def _by_trace(requests: Sequence[ReadRequest]) -> list[list[ReadRequest]]:
    return list(grouped(requests, lambda request: identity(request.trace)).values())


class _Slot:
    """One reader for the engine that stands for a reader of each trace, since the engine batches by reader."""

    def __init__(self, model: Model, like: Reader) -> None:
        self.model = model
        self.by_trace: dict[int, Reader] = {}
        self.reader = Reader(like.site, self._reduce, layers=like.layers, positions=self._positions)

    def _positions(self, trace: Trace) -> Sequence[int]:
        reader = self.by_trace.get(id(trace))
        return reader.positions_in(self.model, trace) if reader else ()

    def _reduce(self, activation: Activation, at: Where) -> Activation:
        reduce = self.by_trace[id(at.trace)].reduce
        return reduce(activation, at) if reduce else activation


def _read_together(model: Model, requests: list[ReadRequest]) -> list[Any]:
    groups = _by_trace(requests)
    traces = [group[0].trace for group in groups]
    slots: dict[Any, _Slot] = {}
    trees: dict[int, Tree] = {}
    places: dict[ReadRequest, list[tuple[Any, int]]] = {request: [] for request in requests}
    for row, group in enumerate(groups):
        taken = Counter[Any]()
        for request in group:
            if request.tree and row in trees:  # a row bears one tree, so another takes a row of its own
                trees[len(traces)] = request.tree
                traces.append(replace(request.trace))
            elif request.tree:
                trees[row] = request.tree
            for reader in request.readers:
                # Two readers of one trace at the same site and layers each need a slot.
                taken[reader.site, reader.layers] += 1
                name = (reader.site, reader.layers, taken[reader.site, reader.layers])
                slots.setdefault(name, _Slot(model, reader)).by_trace[id(traces[row])] = reader
                places[request].append((name, row))

    readers = [slot.reader for slot in slots.values()]
    replayed = write_endings(model, traces, trees, readers=readers) if trees else replay(model, traces, readers)
    by_slot: dict[Any, list[Reading]] = dict(zip(slots, replayed, strict=True))
    kept = []
    for request in requests:
        readings = [by_slot[name][row] for name, row in places[request]]
        kept.append(request.keep(*readings))
    return kept
