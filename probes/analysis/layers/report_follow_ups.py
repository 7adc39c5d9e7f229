"""The sentences and figures of regenerating, the logit lens, linear probes, activation patching and oscillation."""

import math
from collections.abc import Iterator

import pandas as pd
from matplotlib.figure import Figure

from probes.analysis.hops.terms import FEWEST_PROBLEMS
from probes.analysis.reporting import plot
from probes.analysis.words import in_words, span
from probes.figures.style import COLUMN, GREY, GUIDE, count, curves, dots, heat, legend, panels, panels_by
from probes.records import Result

from .conclude import Regenerated
from .conclude_residuals import Emergence, HopProbes, Oscillation, PatchedResiduals, Readable
from .report_effects import layer_axes

_DIFFERENCES = ("the costliest window leaves it higher", "the costliest window leaves it lower", "no clear difference")
_WITH_DEPTH = (
    "deeper problems use later layers",
    "deeper problems use earlier layers",
    "no clear sign that deeper problems use later layers",
)
_PLACES = {
    "statement": "at the end of the hop's statement",
    "answer": "as it answers",
    "step": "before the step's result",
}
_PLENTY = 100
_NAMED = 3
_FEWEST_FOR_A_LONE_PASS = 10


def regenerated_sentences(mode: str, found: Regenerated) -> Iterator[str]:
    """What each edit of the costliest window does to answers that are written anew, beside another window."""
    changes = {"skipping": found.skip, "scaling up (× {})": found.scale, "steering toward thinking in": found.steer}
    for words, change in changes.items():
        if not change:
            continue
        doing = words.format(change.factor)
        said = (
            f"{mode}, regenerated: {doing} {span(change.firsts['costliest'], change.width)} "
            f"changes accuracy by {change.costliest:+.2f} (n={change.costliest.n})"
        )
        if change.other and change.difference:
            verdict = in_words(change.difference, *_DIFFERENCES)
            said += f", against {change.other:+.2f} for {span(change.firsts['other'], change.width)}: {verdict}"
        yield said + "."


@plot("interventions", on_traces=False)
def interventions(table: pd.DataFrame, result: Result) -> Figure:
    """Held-out problems generated anew with the costliest window edited, or another window of middling cost."""
    labels = table["mode"] + ": " + table["edit"] + "\nn = " + table["n"].astype(str)
    figure, (ax,) = panels(height=0.8 + 0.35 * labels.nunique())
    dots(ax, table.assign(label=labels), "label", "change", "window")
    ax.axvline(0, **GUIDE)
    ax.set_xlabel("change in accuracy")
    return legend(figure)


def emergence_sentences(mode: str, found: Emergence, target: str, basis: str) -> Iterator[str]:
    """Where a result appears under the logit lens, which need not be where it is computed."""
    said = (
        f"{mode}: a {target} becomes readable fastest in {span(found.first, found.width)}, where its probability "
        f"rises by {found.rise} (held out, {basis}). That shows where it appears, not what is needed."
    )
    later = found.layers_per_step
    if not math.isnan(later.value):
        said += f" It settles {later:+.2f} layers later for each step of depth: {in_words(later, *_WITH_DEPTH)}."
    yield said
    yield (
        f"{mode}: the cheap cosine measure of a block's influence agrees with really skipping it at rank "
        f"correlation {found.cosine_agreement}."
    )


@plot("emergence")
def emergence(table: pd.DataFrame, result: Result) -> Figure:
    """The logit lens on each result's first token after each block, and one less the cosine between each block's
    input and output."""
    labels = {"probability": "probability", "log_rank": "rank (log₁₀)", "influence": "1 − cosine"}
    figure, axes = panels([count(table)] * len(labels), height=2.3)
    for ax, column in zip(axes, labels, strict=True):
        curves(ax, table, "layer", column, "mode")
        layer_axes(ax, labels[column])
    return legend(figure)


def probe_sentences(found: HopProbes | None) -> Iterator[str]:
    """How far along the chain a linear probe can read, in each mode and place."""
    if not found:
        yield (
            f"No probe of intermediate values is reported. That takes at least {FEWEST_PROBLEMS} problems with known "
            "steps, and a probe that passes its control by reading a value that is about to be written. "
            "A larger n may help."
        )
        return
    if found.hops_table["random_weights"].isna().all():
        yield "The device has no room for a second model, so the probes lack their random-weight control."
    for hops in found.hops.values():
        yield _probe_sentence(hops, found.limit.get(hops.mode, math.nan))


def _probe_sentence(hops: Readable, limit: float) -> str:
    best = hops.at_best_layer
    read = []
    for row in best[best["hop"].isin(hops.readable)].itertuples():
        read.append(f"hop {row.hop} at layer {row.layer}, {row.held_out:.2f} (operands alone: {row.operands:.2f})")
    said = (
        f"{hops.mode}, {_PLACES[hops.place]}, on reference solutions: of {len(best)} hops, a probe reads "
        f"{'; '.join(read) or 'none'} above its controls."
    )
    if math.isfinite(limit):
        said += f" The limit, interpolated between the tested depths, is {limit:.1f}."
    if best["n"].min() < _PLENTY and len(read) < len(best):
        said += f" With as few as {best['n'].min()} problems, it may miss what is there."
    return said


@plot("hops", on_traces=False, marks={"limit": "A dashed line is the mode's measured limit."})
def hops(table: pd.DataFrame, result: Result) -> Figure:
    """Top: how well a linear probe reads each hop's value before it is written. Bottom: the same at each hop's best
    layer over all problems, beside the controls at that layer."""
    groups = list(table.groupby(["mode", "place"], sort=False))
    titles = [f"{mode}, at the {place}\n{count(rows)}" for (mode, place), rows in groups]
    figure, axes = panels(titles + [""] * len(groups), height=2.2, across=len(groups))
    for column, ((mode, _), rows) in enumerate(groups):
        top = axes[column]
        key = "probe accuracy" if column == len(groups) - 1 else ""
        heat(top, rows, "layer", "hop", "accuracy", key, span=(0, 1))
        limit = result.summary["limit"].get(mode)
        if limit:
            top.axhline(limit - 1, color="white", linestyle="--", linewidth=1, gid="limit")  # hop 1 is drawn at 0

        bottom = axes[len(groups) + column]
        best = rows.loc[rows.groupby("hop")["accuracy"].idxmax()].rename(columns={"accuracy": "probe"})
        lines = best.melt("hop", ["probe", "operands", "random_weights", "embedding", "shuffled"], "kind", "accuracy")
        curves(bottom, lines.assign(kind=lines["kind"].str.replace("_", " ")), "hop", "accuracy", "kind")
        bottom.set(xlabel="hop", ylabel="accuracy", ylim=(-0.03, 1.03))
    return legend(figure)


def patching_sentences(mode: str, found: PatchedResiduals) -> Iterator[str]:
    """By which layer a corrupted value has reached the position that answers."""
    if not found.pairs:
        yield f"{mode}: too few problems have a twin that lines up token for token to patch residuals from."
    elif found.rows.empty:
        yield f"{mode}: the output hardly differs between twin problems, so there is nothing for a patch to move."
    elif found.arrives is not None:
        yield (
            f"{mode}: a twin's value has reached the answering position by the input of layer {found.arrives} "
            f"(n={found.pairs}, on reference solutions)."
        )


@plot("residual_patching", on_traces=False)
def residual_patching(table: pd.DataFrame, result: Result) -> Figure:
    """Activation patching of a block's input, at one kind of position, from a corrupted twin of the prompt: the share
    of the logit difference at the last result that follows."""
    figure, parts = panels_by(table, "mode", height=1.7, across=1)
    figure.set_figwidth(2 * COLUMN)
    for ax, rows in parts:
        heat(ax, rows, "layer", "place", "patched", "share followed", most=1)
        ax.set_ylabel("")
    return figure


def oscillation_sentences(found: Oscillation | None) -> Iterator[str]:
    """Which layers, if any, peak once a step."""
    if not found:
        yield "There are too few traces of several steps to test for oscillation."
        return
    table = found.oscillation_table
    n = table["n"].iloc[0]
    named = []
    for row in table[table["oscillates"]].nlargest(_NAMED, "lead").itertuples():
        flattens = "it flattens" if row.flattening_low > 0 else "it does not clearly flatten"
        named.append(
            f"layer {row.layer} in {row.signal} ({row.once:.0%} of steps, against {row.control:.0%}; "
            f"with steps skipped, {flattens})"
        )
    said = (
        f"{len(found.oscillating)} layer signals peak once in most steps, and more often than on the same text with "
        f"its digits scrambled (n={n})"
    )
    said += f": {'; '.join(named)}." if named else "."
    if not named and n < _FEWEST_FOR_A_LONE_PASS:
        said += f" Under {_FEWEST_FOR_A_LONE_PASS} traces, a lone one could not pass."
    yield said


_STAR = "A star marks a layer that is above one half and beats its control under false-discovery control."


@plot("oscillation", marks={"oscillates": _STAR})
def oscillation(table: pd.DataFrame, result: Result) -> Figure:
    """The share of steps with exactly one peak, after each token's mean is taken off."""
    figure, parts = panels_by(table, "signal", height=2.3, sharey=True)
    for ax, rows in parts:
        curves(ax, rows, "layer", "once", label="the traces")
        curves(ax, rows, "layer", "control", label="digits scrambled", color=GREY, linestyle="--")
        passed = rows[rows["oscillates"]]
        ax.plot(passed["layer"], passed["once"], "k*", gid="oscillates")
        ax.set(xlabel="layer", ylabel="share of steps with one peak", ylim=(0, 1))
    return legend(figure)
