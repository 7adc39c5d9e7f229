"""The sentences and figures of the layer-sensitivity report, in the order in which they are read."""

from collections.abc import Iterator

import pandas as pd

from probes.analysis.reporting import Caution, Headline, Takeaway
from probes.analysis.words import in_mode, span
from probes.records import Result

from . import ANALYSIS
from .conclude import Layers, Window
from .effects import FORBIDDEN, NO_SOLUTIONS, ONE_PASS, REFERENCE, Setup
from .report_effects import (
    by_component,
    costliest_blocks,
    costliest_sentence,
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

_REMEDIES = {
    ONE_PASS: "",
    NO_SOLUTIONS: " The problems have no reference solutions to replay instead.",
    FORBIDDEN: " Set layers.reference=true to replay the reference solutions instead.",
}
FIGURES = [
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
    Headline(
        "layers",
        "The blocks that matter most, by their excess over copying where that was measured",
        "mode layer relative_depth effect excess accuracy kl n",
        pick=costliest_blocks,
        folded=False,
    ),
    Headline(
        "layers",
        "What is safe to skip, one layer at a time",
        pick=by_component,
        folded=False,
        name="layer_advice",
    ),
]
METHODS = {
    "layers": "A layer's effect is the fall in the log-probability of each step's result (or of a one-pass answer) "
    "when it is edited from the problem's start on, with the trace replayed. Its excess takes off the same edit's "
    "effect on copying the answer.",
    "interventions": "The costliest window of layers was chosen on one half, and tested on the other by regenerating.",
    "hops": "Intermediate values were read by cross-validated linear probes, before they were written.",
}


def takeaways(result: Result) -> Iterator[Takeaway]:
    """For each mode, the window that stands out, or else the costliest."""
    found = ANALYSIS.typed(result)
    question = "Which layers matter?"
    if not found.window:
        yield Takeaway(question, "We can't tell, since too few solved problems were there to measure on.")
    for mode, window in found.window.items():
        yield Takeaway(f"Which layers matter {in_mode(mode)}?", _answer(window, found.n_layers))


def _answer(window: Window, n_layers: int) -> str:
    costliest = window.costliest
    if not window.standout:
        return (
            f"Of {n_layers}, {span(costliest.first, costliest.width)} came first on half of the problems, and on the "
            f"other half skipping costs {costliest.effect} nats."
        )
    standout = window.standout
    sureness = "clearly more than elsewhere" if standout.lead.low > 0 else "though not clearly more than elsewhere"
    return (
        f"Of {n_layers}, skipping {span(standout.first, costliest.width)} does most harm beyond that to mere copying: "
        f"{standout.excess:.0%} of the way down to chance, {sureness}."
    )


def cautions(result: Result) -> Iterator[Caution]:
    """Warn of too few solved problems, of effects on worked solutions, and of a missing copying control."""
    windows = ANALYSIS.typed(result).window
    if not windows:
        yield Caution("There were too few solved problems to compare the layers' effects on.", {"n": 2})
    for mode, window in windows.items():
        if window.costliest.basis == REFERENCE:
            yield Caution(
                f"In {mode}, the layers' effects are on worked solutions, and not on the model's own traces. Its own "
                "are used when it solves enough problems.",
                {"n": 2, "layers.reference": None},
            )
        if not window.costliest.excess.n:
            yield Caution(
                f"In {mode} there is no copying control, so damage to reasoning can't be told from damage to "
                "everything. The control needs a model that can copy a stated answer, which more examples may teach.",
                {"asking.examples": 8},
            )


def sentences(found: Layers) -> Iterator[str]:
    """What was found comes first, and then what it stands on."""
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
    return {"compared_layers": skipped_blocks(result.tables["layers"])} if "layers" in result.tables else {}
