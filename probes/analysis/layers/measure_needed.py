"""Screen every block by one backward pass, and then skip the leaders on other traces."""

from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from probes import Edit, Reader
from probes.analysis.common import FEWEST, replayed_tokens, spread
from probes.analysis.replays import Arrays
from probes.analysis.tidy import about, axis, tidy
from probes.methods import predicting, token_log_odds
from probes.methods.attribution import block_attribution
from probes.methods.sweeps import likeliest_tokens
from probes.modes.asker import Asker

from . import LayersOptions
from .effects import PROBLEMS, Setup, Variant
from .measure_effects import ScoredTrace, Selection, can_be_measured, measure_mode, scored_trace
from .needed import ENOUGH_VALUES, FEWEST_TRACES, MOST_TRACES, SCREENED_TRACES, needed_table

SCREEN_REACH = 256
"""Output tokens. A backward pass holds every activation on its way, so it stops short in a long trace."""
_CONTEXT_TOKENS = 80


class Split(NamedTuple):
    screening: list[ScoredTrace]
    confirming: list[ScoredTrace]


class Confirmation(NamedTuple):
    setup: Setup
    screen: pd.DataFrame
    """A row for each screening trace and block, with its `attribution`."""
    edits: pd.DataFrame
    """The rows of `edit_layers` on the confirming traces."""


def split_traces(asker: Asker, chosen: Selection, options: LayersOptions) -> Split:
    """Blocks are confirmed on solved problems. A trace of any other problem will do for the screen, right or not. Where
    every block is confirmed the screen chooses nothing, and so may share their traces."""
    count = options.confirm_n or _enough(chosen.solved)
    solved = {one.trace.problem.id for one in chosen.solved}
    unsolved = [trace for trace in chosen.traces if trace.answer_span and trace.problem.id not in solved]
    spare = [scored_trace(asker, trace, options.reach) for trace in spread(unsolved, 2 * SCREENED_TRACES)]
    spare = [one for one in spare if chosen.solved and one.has_steps == chosen.solved[0].has_steps]

    chooses = options.leaders is not None and options.leaders < asker.model.n_layers
    if chooses:
        count = max(0, min(count, len(chosen.solved), len(chosen.solved) + len(spare) - FEWEST))
    others = chosen.solved[count:] + spare
    if not chooses:
        others += chosen.solved[:count]
    return Split([_within_reach(one) for one in others[:SCREENED_TRACES]], chosen.solved[:count])


def _enough(solved: list[ScoredTrace]) -> int:
    """Skipping a block breaks some values and leaves the rest whole, so the noise goes by the number of values."""
    values = np.cumsum([len(one.targets) for one in solved])
    return int(np.clip(np.searchsorted(values, ENOUGH_VALUES) + 1, FEWEST_TRACES, MOST_TRACES))


def _within_reach(one: ScoredTrace) -> ScoredTrace:
    end = len(one.trace.prompt_ids) + SCREEN_REACH
    near = [target for target in one.targets if target.stop <= end]
    return replace(one, targets=near or one.targets[:1], copy=range(0))


def confirm(asker: Asker, chosen: Selection, options: LayersOptions) -> Confirmation:
    """If no leader proves needed, every block is skipped, since only that can show that none is."""
    screening, confirming = split_traces(asker, chosen, options)
    chosen = replace(chosen, scored=confirming)
    every = [Variant(layer) for layer in range(asker.model.n_layers)]
    screen = _screen(asker, screening) if can_be_measured(asker, chosen) else pd.DataFrame()
    leaders = every
    if len(screen) and options.leaders:
        ranked = screen.groupby("layer")["attribution"].mean().nlargest(options.leaders)
        leaders = [Variant(layer) for layer in sorted(ranked.index.tolist())]

    setup, edits = measure_mode(asker, chosen, leaders, options)
    table = needed_table(edits)
    if 0 < len(table) < len(every) and not table["needed"].any():
        setup, edits = measure_mode(asker, chosen, every, options)
    return Confirmation(setup, screen, edits)


def _screen(asker: Asker, scored: list[ScoredTrace]) -> pd.DataFrame:
    """A block's attribution is the root mean square of what it adds to the log-odds of the values, at the positions
    that write them. Where it takes away, that counts as nothing: a skip breaks the values that the block helps,
    however many others it hinders."""

    def work(unit: list[ScoredTrace]) -> list[Arrays]:
        writing = {one.trace.id: predicting(one.tokens) for one in unit}
        metric = Reader("logits", token_log_odds, positions=lambda trace: writing[trace.id])
        traces = [one.trace for one in unit]
        found = []
        for trace, added in zip(traces, block_attribution(asker.model, traces, metric), strict=True):
            helped = added[:, np.array(writing[trace.id]) - trace.start].clamp(min=0)
            found.append({"attribution": helped.square().mean(1).sqrt().numpy()})
        return found

    saved = asker.each(
        "Screening layers", scored, lambda one: one.key, work, tokens=lambda one: replayed_tokens(one.trace)
    )
    axes = [about([one.trace for one in scored]), axis(layer=range(asker.model.n_layers))]
    return tidy(axes, attribution=np.stack([kept["attribution"] for kept in saved]))


def broken_value(asker: Asker, solved: list[ScoredTrace], confirmed: pd.DataFrame) -> dict[str, Any] | None:
    """For the report's case: the first value that goes wrong without the block that reasoning misses most."""
    table = needed_table(confirmed)
    if not table["needed"].any():
        return None
    layer = int(table.loc[table.loc[table["needed"], "difference"].idxmax(), "layer"])
    right = confirmed[confirmed["task"] == PROBLEMS].pivot_table("right", "id", "layer")
    harmed = set(right.index[right[layer] < right.iloc[:, 0]])  # the first column is the unedited model's
    one = next((one for one in solved if one.trace.id in harmed), None)
    if one is None:
        return None

    def work(_: list[ScoredTrace]) -> list[dict[str, Any] | None]:
        trace = one.trace
        (ids,) = likeliest_tokens(asker.model, [trace], lambda _: one.tokens, [[Edit.skip(layer)]])
        pieces = asker.model.vocabulary.pieces(trace.ids)
        for position, (whole, skipped) in zip(one.tokens, ids.T.tolist(), strict=True):
            if whole == trace.ids[position] != skipped:
                start = max(trace.start, position - _CONTEXT_TOKENS)
                about_it = {"mode": trace.mode, "id": trace.id, "token": position - len(trace.prompt_ids)}
                (after,) = asker.model.vocabulary.pieces([skipped], trace.ids[:position])
                texts = {"context": "".join(pieces[start:position]), "before": pieces[position], "after": after}
                return [about_it | texts | {"layers": [layer]}]
        return [None]

    (found,) = asker.each("Reading a broken value", [one], lambda _: (one.key, layer), work)
    return found
