"""The sentences and figures of the heads analysis, in the order in which they are read."""

from collections.abc import Iterator

import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from probes.analysis.reporting import Headline, plot
from probes.analysis.tidy import held_out_view
from probes.analysis.words import cut_off_note, in_words
from probes.figures.style import COLOURS, GUIDE, count, curves, dots, legend, panels
from probes.records import Result

from .conclude import Focus, HeadControls, TrackingHeads
from .conclude_interventions import Ablation, Patching
from .report_answer import QUESTION as QUESTION
from .report_answer import answer as answer
from .report_answer import evidence as evidence
from .report_answer import need, screen_sentence, verdict_sentences
from .report_tracking import (
    concentration,
    concentration_sentences,
    copying_sentence,
    heads,
    selectivity,
    tracking_sentences,
)

_CHANGES = ("they gain focus", "they lose focus", "no clear change")
_NAMED = 3


def sentences(found: TrackingHeads) -> Iterator[str]:
    """What stands behind the answer comes first, then the rankings, then the dearer controls."""
    mode = found.mode
    if not found.tracking:
        yield f"No {mode} trace has a step that takes one number from among others, so there is no tracking to score."
        return
    yield from verdict_sentences(found)
    if found.beyond_copying:
        yield copying_sentence(found.beyond_copying)
    if found.screen:
        yield screen_sentence(found.screen, found.verdict.heads)
    if found.with_attention < found.n_layers:
        yield f"{found.with_attention} of the model's {found.n_layers} layers have attention, and so have heads."
    if not found.tracking.has_both_halves:
        yield "There are too few problems to choose heads on one half and report on the other. Raise n."
    yield from tracking_sentences(found.tracking)
    if found.part:
        yield f"The model's own traces are scored in {mode}'s thought, at the operands of its first computations."
    if found.accuracy:
        yield f"Its own {mode} traces are scored whatever their verdict. Their accuracy is {found.accuracy}."
    if found.concentration:
        yield from concentration_sentences(found.concentration, found.tracking.heads)
    if found.controls:
        yield from _controls(found.controls)


def _controls(found: HeadControls) -> Iterator[str]:
    if copying := found.copying:
        k = len(copying.top)
        yield (
            f"The top {k} heads ({', '.join(copying.top)}) score {copying.numbers} on numbers, and {copying.words} on "
            f"the same traces with words for numbers. {copying.induction_overlap} of them are among the top {k} "
            "induction heads."
        )
    yield from _focus_sentences(found.focus)
    if random := found.random_weights:
        yield (
            f"With random weights, {random.significant} heads pass the same test, "
            f"and the best score is {random.best_score:.3f}."
        )
    else:
        yield "The device has no room for a second model, so the random-weight control is left out."
    yield from _ablation_sentences(found.ablation)
    yield from _patching_sentences(found.patching)


def headlines(result: Result) -> dict[str, str]:
    """The count of significant heads, for a table that compares runs."""
    summary = result.summary
    return {"tracking_heads": f"{summary['significant']} of {summary['heads']}"} if "significant" in summary else {}


def compared(result: Result, n_layers: int) -> dict[str, pd.DataFrame]:
    """Each layer's best head, by relative depth, for a figure that compares models."""
    if "heads" not in result.tables:
        return {}
    table = result.tables["heads"]
    best = table.loc[table.groupby("layer", sort=False)["score"].idxmax()]
    relative_depth = (best["layer"] + 0.5) / n_layers
    return {"compared_heads": best.assign(relative_depth=relative_depth, mode="the best head of each layer")}


def _focus_sentences(found: Focus) -> Iterator[str]:
    main, *others = found.modes
    for mode in others:
        change = found.focus[mode]
        yield (
            f"In {mode}, the heads that fetch from the question score {change:+.2f} against {main}, "
            f"on the same problems: {in_words(change, *_CHANGES)}."
        )
    change = found.focus["wrong"]
    yield (
        f"The top heads' score in wrong traces, less that in right ones of the same {found.compared_within}, "
        f"is {change:+.2f}: {in_words(change, *_CHANGES)}.{cut_off_note(found.cut_off)}"
    )


@plot("focus")
def focus(table: pd.DataFrame, result: Result) -> Figure:
    """The top heads' mean score on held-out problems, by mode and by verdict."""
    figure, (ax,) = panels(height=0.9 + 0.3 * len(table))
    labels = table["traces"] + "\nn = " + table["n"].astype(str)
    dots(ax, table.assign(traces=labels), "traces", "focus")
    ax.axvline(0, **GUIDE)
    ax.set_xlabel("tracking score (attention)")
    return figure


def _ablation_sentences(found: Ablation | None) -> Iterator[str]:
    if not found:
        yield "There are too few held-out traces to ablate heads on. Raise n."
        return
    cost = found.ablation
    verdict = in_words(cost.excess, "these few cost more", "these few cost less", "no clear difference")
    said = (
        f"Mean-ablating the top {cost.k} heads costs {cost.top} nats a trace on its numbers (n={cost.top.n}, held "
        f"out), against {cost.random} for random heads of the same layers: {verdict}. "
        f"On the numbers that are only copied it costs {cost.copied}, and with words in their place {cost.words}."
    )
    if found.borrowed:
        said += f" Up to {found.borrowed} of a random set's heads come from the nearest other layers."
    yield said


def _size_axis(ax: Axes, table: pd.DataFrame, label: str) -> None:
    sizes = sorted(set(table["k"]))
    ax.set_xscale("log", base=2)
    ax.set_xticks(sizes, [str(k) for k in sizes])
    ax.set_xlabel(f"{label} (log scale)")


@plot("ablation")
def ablation(table: pd.DataFrame, result: Result) -> Figure:
    """Mean and resample ablation of the top heads, against random heads of the same layers.
    A trace is intact if no number that greedy decoding wrote would change."""
    tasks = table["task"].map({"numbers": "", "copied numbers": ", on copies", "words": ", on words"})
    named = table.assign(line=table["set"] + ", " + table["edit"] + tasks)
    labels = {"effect": "fall in log-probability (nats a trace)", "intact": "share of traces intact"}
    figure, axes = panels([count(table, "held-out problems")] * 2)
    for ax, column in zip(axes, labels, strict=True):
        curves(ax, named, "k", column, "line")
        _size_axis(ax, table, "heads ablated")
        ax.set_ylabel(labels[column])
    return legend(figure, 3)


def _patching_sentences(found: Patching) -> Iterator[str]:
    if not found.was_tried:
        yield f"Only {found.pairs} problems have a twin that lines up token for token: too few to patch heads from."
        return
    followed = found.patching
    attribution = found.attribution
    if not followed or not attribution:
        yield "The model's output hardly differs between twin problems, so there is nothing for a patch to move."
        return
    verdict = in_words(followed.excess, "it follows them", "it follows them less", "no clear difference")
    yield (
        f"Patching the top {followed.k} heads from a twin moves the output {followed.top:.0%} of the way to the "
        f"twin's numbers (n={attribution.against_patching.n}), against {followed.random:.0%} for random heads: "
        f"{verdict}."
    )
    effects = [f"{name} {effect:.0%}" for name, effect in attribution.strongest.items()]
    yield (
        f"Most causal by attribution, with the effect of really patching each: {', '.join(effects[:_NAMED])}. "
        f"Attribution agrees with real patching at rank correlation {attribution.against_patching} over its top "
        f"{len(effects)}, and with the tracking score at {attribution.against_tracking} over all heads; "
        f"{attribution.overlap} heads are in the top {len(effects)} of both."
    )


@plot("patching", on_traces=False)
def patching(table: pd.DataFrame, result: Result) -> Figure:
    """Left: activation patching of heads, from a corrupted twin of each prompt. Middle: attribution patching against
    really patching one head, on other problems. Right: attribution against the tracking score, a dot a head."""
    heads = result.tables["heads"]
    titles = [count(table, "held-out pairs"), "the top heads by attribution", "every head"]
    figure, (left, middle, right) = panels(titles, height=2.4)

    curves(left, table, "k", "patched", "set")
    _size_axis(left, table, "heads patched")
    left.set_ylabel("share of the way to the twin")

    middle.vlines(heads["attribution"], heads["patched_low"], heads["patched_high"], color=COLOURS[6], linewidth=0.7)
    middle.plot(heads["attribution"], heads["patched"], "ko")
    middle.axline((0, 0), slope=1, **GUIDE)
    middle.set(xlabel="attribution (share)", ylabel="patched (share)")

    right.plot(heads["score"], heads["attribution"], "k.", alpha=0.5)
    right.set(xlabel="tracking score (attention)", ylabel="attribution (share)")
    return legend(figure)


def _top_heads(table: pd.DataFrame) -> pd.DataFrame:
    """A table with no held-out scores shows none, which would differ from those that the findings quote."""
    top = table.sort_values("rank").head(10)
    return held_out_view(top) if "held_out_score" in top else top[["layer", "head", "q", "significant"]]


FIGURES = [heads, need, selectivity, concentration, focus, ablation, patching]
TABLES = [
    Headline("need", "The share of right steps that ablation breaks", "set k n broken"),
    Headline(
        "heads",
        "The top heads, with their scores on held-out problems",
        "layer head named n score words beyond_copying q significant from_question from_trace numbers",
        pick=_top_heads,
    ),
]
METHODS = {
    "heads": "A head's tracking score is its attention on the number that a step needs, less its mean on the other "
    "numbers in view. It was tested with position matched, by sign flips over problems, at a false-discovery rate "
    "of 5%.",
    "need": "Heads were chosen on some chains with replayed worked steps, and confirmed on others. There they were "
    "scored with words in place of numbers, and mean-ablated together against random sets from the same layers, drawn "
    "anew for each chain. Only steps that the unedited model gets right were counted.",
    "ablation": "Heads chosen on one half of the problems were mean- and resample-ablated on the other, against "
    "random heads of the same layers.",
    "patching": "Activation patching took heads' outputs from corrupted prompts that differ in one operand.",
}
