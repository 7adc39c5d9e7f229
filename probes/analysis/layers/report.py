"""The sentences and figures of the layer-sensitivity report, in the order in which they are read."""

from collections.abc import Iterator, Sequence

import pandas as pd

from probes.analysis.reporting import Answer, Case, Caution, Evidence, Headline, Takeaway
from probes.analysis.words import named_layers, span
from probes.records import Result, Trace

from . import ANALYSIS
from .conclude import Layers, Window
from .effects import FORBIDDEN, NO_SOLUTIONS, ONE_PASS, Setup
from .report_effects import (
    costliest_blocks,
    costliest_sentence,
    has_every_block,
    layer_edits,
    layer_map,
    layers,
    layers_by_depth,
    setup_sentences,
    skipped_blocks,
    standout_sentence,
    target,
    windows,
)
from .report_follow_ups import (
    emergence,
    emergence_sentences,
    hops,
    interventions,
    oscillation,
    oscillation_sentences,
    patching_sentences,
    probe_sentences,
    regenerated_sentences,
    residual_patching,
)
from .report_needed import answer_of, needed, screen_sentences
from .report_smaller import SMALLER_TABLES, removal, rounding, smaller_cautions, smaller_sentences, smaller_takeaways

QUESTION = "Which layers does the reasoning need?"
_REMEDIES = {
    ONE_PASS: "",
    NO_SOLUTIONS: " The problems have no reference solutions to replay instead.",
    FORBIDDEN: " Set layers.reference=true to replay the reference solutions instead.",
}
FIGURES = [
    removal,
    rounding,
    needed,
    layer_map,
    layers,
    layer_edits,
    layers_by_depth,
    windows,
    interventions,
    emergence,
    hops,
    residual_patching,
    oscillation,
]
TABLES = [
    *SMALLER_TABLES,
    Headline(
        "needed",
        "The share of probability lost when a block is skipped, by reasoning and by copying",
        "layer lost copying_lost difference needed n",
        pick=lambda table: table[table["needed"] | (table["lost"].rank(ascending=False) <= 8)],
        folded=False,
    ),
    Headline(
        "layers",
        "The blocks that matter most, by their excess over copying where that was measured, on held-out problems",
        "mode layer relative_depth effect excess accuracy kl n",
        pick=costliest_blocks,
    ),
]
METHODS = {
    "removal": "Blocks were removed at every position, in a greedy order by the KL from the whole model along its own "
    "traces, and sets were confirmed by asking other problems anew.",
    "rounding": "Each layer's attention and MLP matrices were rounded alone to llama.cpp's Q4_0.",
    "needed": "A layer counts as needed if skipping it takes at least 5% more of their probability from computed "
    "values than from copied ones, by a permutation test over problems with Bonferroni's correction.",
    "layers": "A layer's effect is the fall in the log-probability of each step's result (or of a one-pass answer) "
    "when it is edited from the problem's start on, with the trace replayed. Its excess takes off the same edit's "
    "effect on copying the answer.",
    "interventions": "The costliest window of layers was chosen on one half, and tested on the other by regenerating.",
    "hops": "Intermediate values were read by cross-validated linear probes, before they were written.",
}


def answer(found: Layers) -> Answer | None:
    """The blocks that the reasoning needs. Readings that hold no confirmation give none."""
    return answer_of(found.needed, found.n_layers) if found.needed else None


def evidence(result: Result) -> Evidence:
    """The blocks that were skipped, and the kind of trace that they were skipped in."""
    return Evidence(
        "needed", "needed", {"needed": True}, {"mode": result.summary["needed"]["mode"], "verdict": "right"}
    )


def case(result: Result, traces: Sequence[Trace]) -> Case | None:
    """An answer before and after the cut."""
    found = result.summary.get("case")
    if not found:
        return None
    layers = named_layers(found["layers"])
    if found["is_removal"]:
        title = f"An answer with and without {layers}"
        note = "The first problem whose verdict the removal changes or, if it changes none, the first that was asked."
        panels = {"The problem": found["context"], "The whole model": found["before"]}
    else:
        title = f"A value with and without {layers}"
        note = "The first value that goes wrong when this layer is skipped, in a replay of the model's own words."
        panels = {"The trace so far": found["context"], "The whole model goes on": found["before"]}
    shown = tuple(trace for trace in traces if (trace.mode, trace.id) == (found["mode"], found["id"]))
    return Case(title, note, panels | {f"Without {layers}": found["after"]}, shown, found["token"])


def takeaways(result: Result) -> Iterator[Takeaway]:
    """What follows the answer, where a smaller model was looked for."""
    if "removable" in result.summary:
        yield from smaller_takeaways(ANALYSIS.typed(result).smaller)


def cautions(result: Result) -> Iterator[Caution]:
    """The same."""
    if "removable" in result.summary:
        yield from smaller_cautions(ANALYSIS.typed(result).smaller)


def sentences(found: Layers) -> Iterator[str]:
    """What was found comes first, and then what it stands on."""
    if found.smaller:
        yield from smaller_sentences(found.smaller)
    for mode, window in found.window.items():
        if window.standout:
            yield standout_sentence(mode, window.standout, window.costliest.width, found.n_layers)
        yield costliest_sentence(mode, window.costliest, found.setups[mode], found.n_layers)
    for mode in found.setups:
        if mode not in found.window:  # then why there is none is the finding
            yield from _setup(found, mode)
    has_controls = found.options["controls"]
    if has_controls:
        for mode, window in found.window.items():
            yield from _follow_ups(mode, window, found.setups[mode])
        yield from probe_sentences(found.hops)
        if not all(setup.one_pass for setup in found.setups.values()):
            yield from oscillation_sentences(found.oscillation)
    for mode in found.window:
        yield from _setup(found, mode)
    if found.needed:
        yield from screen_sentences(found.needed, found.n_layers)
    if len(found.layers_table):
        yield "Layer numbers don't carry from one model to another: compare models by relative depth."


def _setup(found: Layers, mode: str) -> Iterator[str]:
    setup = found.setups[mode]
    if setup.obstacle:
        yield (
            f"In {mode} the model solves too few problems to measure on: accuracy {found.accuracy[mode]}, "
            f"chance {found.chance:.2f}.{_REMEDIES[setup.obstacle]}"
        )
        return
    yield from setup_sentences(mode, setup, found.options)
    if mode not in found.window and setup.above_chance:
        yield f"{mode}: too few problems to choose layers on one half and report on the other. Raise n."


def _follow_ups(mode: str, window: Window, setup: Setup) -> Iterator[str]:
    if window.regenerated:
        yield from regenerated_sentences(mode, window.regenerated)
    else:
        yield f"{mode}: given traces are only replayed, so no window is tested by generating anew."
    if window.emergence:
        yield from emergence_sentences(mode, window.emergence, target(setup), setup.basis)
    if window.patched:
        yield from patching_sentences(mode, window.patched)


def headlines(result: Result) -> dict[str, str]:
    """Each mode's costliest window, for a table that compares runs."""
    windows = ANALYSIS.typed(result).window
    return {f"{mode}_costliest": span(found.costliest.first, found.costliest.width) for mode, found in windows.items()}


def compared(result: Result, n_layers: int) -> dict[str, pd.DataFrame]:
    """The effect of skipping each block, for a figure that compares models."""
    table = result.tables.get("layers")
    return {"compared_layers": skipped_blocks(table)} if table is not None and has_every_block(table, result) else {}
