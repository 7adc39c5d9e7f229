"""Activation patching: run a clean prompt with some activations taken from a corrupted one, and see what follows.

With LD the logit difference, that of the corrupted trace's token less that of the clean trace's,

    moved = LD(clean, patched) − LD(clean)        gap = LD(corrupted) − LD(clean)

Σ moved / Σ gap over the pairs is the share of the corruption's effect that the patched activations carry.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from difflib import SequenceMatcher
from typing import NamedTuple

import numpy as np
from jaxtyping import Float
from torch import Tensor

from probes.engine.hooks.edits import Edit, Heads
from probes.engine.hooks.metrics import Logits, next_ids, predicting
from probes.engine.hooks.readers import Reader, Reading, Where, as_indices, check_site
from probes.engine.model.model import Model
from probes.engine.runtime.replay import replay, sweep
from probes.records import ProbesError, Trace


@dataclass(frozen=True)
class PromptPair:
    """A clean trace and a corrupted one, which line up token for token as far as the last target."""

    clean: Trace
    corrupted: Trace
    targets: Sequence[int]
    """The positions of the tokens whose logits are compared. The two traces differ at each."""
    places: Mapping[str, Sequence[int]] = field(default_factory=dict)
    """Positions to patch at, under names that mean the same in every pair. An empty one moves nothing."""
    source: Trace | None = None
    """A third trace to take the activations from, in place of the corrupted one."""

    def __post_init__(self) -> None:
        object.__setattr__(self, "targets", list(as_indices(self.targets, "targets") or ()))
        places = {name: list(as_indices(at, f"The place {name!r}") or ()) for name, at in self.places.items()}
        object.__setattr__(self, "places", places)


class Patch(NamedTuple):
    """Where one patch goes. `layers` and `heads` are as in `Edit`."""

    layers: int | Sequence[int] | None = None
    heads: Heads = None
    place: str | None = None
    """One of the pairs' `places`. Without it, every position from the problem's start is patched."""


class PatchEffects(NamedTuple):
    """In logits, summed over each pair's targets."""

    moved: Float[np.ndarray, "pair ..."]
    gap: Float[np.ndarray, "pair"]


def logit_difference(traces: Sequence[Trace], rivals: Sequence[Mapping[int, int]]) -> Reader:
    """A metric for these very traces: logit(rival token) − logit(the trace's own token), which is also the difference
    of their log-probabilities. `rivals[i]` has the rival token for each position of trace i that is to be scored."""
    rivals_of = {id(trace): of_trace for trace, of_trace in zip(traces, rivals, strict=True)}

    def reduce(logits: Logits, at: Where) -> Float[Tensor, "position"]:
        theirs = [rivals_of[id(at.trace)][position + 1] for position in at.positions.tolist()]
        rows = list(range(len(logits)))
        return logits[rows, theirs] - logits[rows, next_ids(at, logits)]

    return Reader("logits", reduce, positions=lambda trace: predicting(rivals_of[id(trace)]))


class PairedRuns:
    """What activation patching and attribution patching both start from."""

    def __init__(self, model: Model, pairs: Sequence[PromptPair], site: str, layers: Sequence[int] | None) -> None:
        if not pairs:
            raise ProbesError("There are no pairs of clean and corrupted prompts to patch.")
        # Each is an object of its own, since one trace may be in two pairs.
        self.clean = model.adopt([replace(pair.clean) for pair in pairs])
        corrupted = model.adopt([replace(pair.corrupted) for pair in pairs])
        sources = model.adopt([pair.source or pair.corrupted for pair in pairs])
        for pair, *traces in zip(pairs, self.clean, corrupted, sources, strict=True):
            _check(model, pair, *traces)
        self.metric = _toward(self.clean, corrupted, pairs)
        (toward_clean,) = replay(model, corrupted, [_toward(corrupted, self.clean, pairs)])
        self.on_corrupted = -totals(toward_clean)
        (self.activations,) = replay(model, sources, [Reader(site, layers=layers)])


def check_place(pairs: Sequence[PromptPair], place: str) -> None:
    """Refuse a place that some pair lacks."""
    if not all(place in pair.places for pair in pairs):
        raise ProbesError(f"Not every pair has the place {place!r}. Give its positions in `places`.")


def misalignment(model: Model, clean: Trace, corrupted: Trace) -> str:
    """Why two prompts don't line up token for token, or nothing if they do."""
    if (clean.start, len(clean.prompt_ids)) == (corrupted.start, len(corrupted.prompt_ids)):
        return ""
    ours = model.vocabulary.pieces(clean.prompt_ids)
    theirs = model.vocabulary.pieces(corrupted.prompt_ids)
    for _, our_start, our_end, their_start, their_end in SequenceMatcher(None, ours, theirs, False).get_opcodes():
        if our_end - our_start != their_end - their_start:
            return f"one has the tokens {ours[our_start:our_end]} where the other has {theirs[their_start:their_end]}"
    return "their problems start at different tokens"


def _check(model: Model, pair: PromptPair, clean: Trace, corrupted: Trace, source: Trace) -> None:
    for other in (corrupted, source):
        if why := misalignment(model, clean, other):
            raise ProbesError(
                f"The prompts of {clean.id} and {other.id} don't line up token for token: {why}. Leave that pair out."
            )
    shared = range(min(len(clean.ids), len(corrupted.ids)))
    if not pair.targets or not all(at in shared and clean.ids[at] != corrupted.ids[at] for at in pair.targets):
        raise ProbesError(
            f"The targets of {clean.id} are {pair.targets}. Give positions at which its ids differ from the corrupted "
            "trace's: those of the answer's own tokens, not the one before. Leave out a pair that has none."
        )
    for name, positions in pair.places.items():
        if not all(0 <= at < max(pair.targets) for at in positions):
            raise ProbesError(
                f"The place {name!r} of {clean.id} is {positions}, so a patch there can't reach a target. Give "
                f"positions from {clean.start} to {max(pair.targets) - 1}."
            )


def _toward(traces: Sequence[Trace], others: Sequence[Trace], pairs: Sequence[PromptPair]) -> Reader:
    rivals = []
    for other, pair in zip(others, pairs, strict=True):
        rivals.append({position: other.ids[position] for position in pair.targets})
    return logit_difference(traces, rivals)


def totals(readings: Sequence[Reading]) -> Float[np.ndarray, "trace"]:
    """A metric's value on each trace: the sum of what its reader kept."""
    return np.array([float(reading.values.sum()) for reading in readings])


def patch_activations(model: Model, pairs: Sequence[PromptPair], site: str, patches: Sequence[Patch]) -> PatchEffects:
    """Apply each patch alone to each clean trace, place for place. `moved` has a column for each patch."""
    check_site(site)
    if not patches or not all(isinstance(patch, Patch) for patch in patches):
        raise ProbesError("patch_activations takes a list of patches, as in [Patch(layer) for layer in range(8)].")
    layers: set[int] = set()
    for patch in patches:
        if patch.place is not None:
            check_place(pairs, patch.place)
        layers.update(Edit.patch(site, [], layers=patch.layers, heads=patch.heads).layers_in(model))
    runs = PairedRuns(model, pairs, site, sorted(layers))
    places_in = {id(trace): pair.places for trace, pair in zip(runs.clean, pairs, strict=True)}

    def edit(patch: Patch) -> Edit:
        place = patch.place
        positions = "problem" if place is None else lambda trace: places_in[id(trace)][place]
        return Edit.patch(site, runs.activations, layers=patch.layers, heads=patch.heads, positions=positions)

    by_variant = []
    for values in sweep(model, runs.clean, runs.metric, [[], *([edit(patch)] for patch in patches)]):
        by_variant.append([float(of_trace.sum()) for of_trace in values])
    unpatched, *patched = np.array(by_variant)
    return PatchEffects(moved=(patched - unpatched).T, gap=runs.on_corrupted - unpatched)
