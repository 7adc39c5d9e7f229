"""Activation patching between a problem, the clean prompt, and its twin, the corrupted one, as saved tables."""

import logging
from collections.abc import Callable, Sequence
from functools import partial

import numpy as np
import pandas as pd

from probes.analysis.common import FEWEST
from probes.analysis.replays import Arrays
from probes.analysis.tidy import about, axis, tidy
from probes.methods import Layout, Model, TraceNumbers, locate_numbers
from probes.methods.patching import Patch, PatchEffects, PromptPair, misalignment, patch_activations
from probes.modes.asker import Asker
from probes.records import ProbesError, Problem, Trace

log = logging.getLogger(__name__)

Wanted = Callable[[TraceNumbers], list[range]]
"""Gives the tokens of each number that is to be measured."""


def located(model: Model, trace: Trace, name: str) -> list[int]:
    """The positions of this name, or none where the trace lacks them. A step may state nothing of its own."""
    try:
        return model.positions(trace, name)
    except ProbesError:
        return []


def why_unpaired(model: Model, clean: Trace, twin: Trace) -> str:
    """Why a twin's activations can't be patched in place for place, or nothing if they can."""
    if clean.ids[: clean.start] != twin.ids[: twin.start]:
        return "one of the two is a worked example of the other"
    return misalignment(model, clean, twin)


def check_twins_line_up(asker: Asker, mode: str, twinned: Sequence[tuple[Problem, Problem]]) -> None:
    """Say which problem is left out of patching, and why. If that leaves too few, the task is refused."""
    reasons = {}
    for problem, twin in twinned:
        if why := why_unpaired(asker.model, asker.reference(mode, problem), asker.reference(mode, twin)):
            reasons[problem.id] = why
    if not reasons:
        return
    name, why = next(iter(reasons.items()))
    said = f"{len(reasons)} of {len(twinned)} problems don't line up with their twins token for token. In {name}, {why}"
    if len(twinned) - len(reasons) < FEWEST <= len(reasons):
        raise ProbesError(f"{said}. Give the task values that take equally many tokens in this model.")
    asker.store.tell_once(log.info, f"{said}. They are not patched.")


def line_up(asker: Asker, mode: str, problems: Sequence[Problem], wanted: Wanted) -> list[PromptPair]:
    """The worked solutions of each problem and its twin, where they line up as far as one wanted number."""
    pairs = [_pair(asker, mode, problem, wanted) for problem in problems]
    return [pair for pair in pairs if pair]


def _pair(asker: Asker, mode: str, problem: Problem, wanted: Wanted) -> PromptPair | None:
    one_pass = asker.mode(mode).one_pass
    if not problem.twin or not (problem.solution or one_pass):
        return None
    clean = asker.reference(mode, problem)
    twin = asker.reference(mode, problem.twin)
    if why_unpaired(asker.model, clean, twin):
        return None

    numbers = locate_numbers(Layout(asker.model.vocabulary, clean), one_pass)
    end = _lined_up_to(numbers, locate_numbers(Layout(asker.model.vocabulary, twin), one_pass))
    targets = set()
    for tokens in wanted(numbers):
        # A number is measured at the first of its tokens that tells the two apart.
        differing = [position for position in tokens if position < end and clean.ids[position] != twin.ids[position]]
        targets.update(differing[:1])
    if not targets:
        return None
    length = max(targets) + 1 - len(clean.prompt_ids)
    clean = clean.with_output(clean.output_ids[:length])
    return PromptPair(clean, twin.with_output(twin.output_ids[:length]), sorted(targets))


def _lined_up_to(clean: TraceNumbers, twin: TraceNumbers) -> int:
    """The traces part after the first token of a number that takes more tokens on one side."""
    shorter = min(len(clean.layout.pieces), len(twin.layout.pieces))
    for ours, theirs in zip(clean.tokens, twin.tokens, strict=False):
        if ours != theirs:
            return min(shorter, ours.start + 1, theirs.start + 1)
    return shorter


def patching_rows(
    asker: Asker,
    stage: str,
    pairs: list[PromptPair],
    cases: pd.DataFrame,
    method: Callable[[list[PromptPair]], PatchEffects],
    size: int = 6,
) -> pd.DataFrame:
    """A row for each pair and each row of `cases`: what `method` finds has `moved`, beside the pair's whole `gap`."""
    context = cases.to_json()

    def key(pair: PromptPair) -> object:
        source = pair.source and pair.source.ids
        return pair.clean.ids, pair.clean.start, pair.corrupted.ids, source, pair.targets, pair.places, context

    def work(unit: list[PromptPair]) -> list[Arrays]:
        return [{"moved": moved.ravel(), "gap": np.array(gap)} for moved, gap in zip(*method(unit), strict=True)]

    saved = asker.each(stage, pairs, key, work, size)
    by_pair = about([pair.clean for pair in pairs]).assign(gap=[float(kept["gap"]) for kept in saved])
    return tidy([by_pair, cases], moved=np.stack([kept["moved"] for kept in saved]))


def patch_residuals(
    asker: Asker, stage: str, pairs: list[PromptPair], layers: Sequence[int], size: int = 6
) -> pd.DataFrame:
    """`patching_rows` for each block's input at each of the pairs' places. There are none if the pairs are too few."""
    if len(pairs) < FEWEST:
        return pd.DataFrame()
    places = []
    for place in pairs[0].places:
        if any(pair.places[place] for pair in pairs):
            places.append(place)
    cases = tidy([axis(place=places), axis(layer=layers)])
    patches = [Patch(layer, place=place) for place, layer in cases.itertuples(index=False)]
    patch = partial(patch_activations, asker.model, site="resid_pre", patches=patches)
    return patching_rows(asker, stage, pairs, cases, patch, size)
