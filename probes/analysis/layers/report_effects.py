"""What the effects were measured on, which layers cost most, and every layer's effect."""

from collections.abc import Iterator
from typing import Any

import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import FixedLocator

from probes.analysis.reporting import plot
from probes.analysis.tidy import held_out_view
from probes.analysis.words import in_words, span
from probes.figures.style import COLUMN, GUIDE, count, curves, heat, legend, panels, panels_by
from probes.records import Result
from probes.records.trace import THOUGHT

from .effects import REFERENCE, Costliest, Setup, Standout

_EFFECT = "fall in log-probability (nats)"
_EXCESS = "excess over copying\n(share of margin)"
_BRIGHTEST_NATS = 2.0


def target(setup: Setup) -> str:
    """What the tokens that an effect is measured on are called."""
    if not setup.has_steps:
        return "final answer"
    return "first computation" if setup.part == THOUGHT else "step's result"


def setup_sentences(mode: str, setup: Setup, options: dict[str, Any]) -> Iterator[str]:
    """Each way in which a mode's effects are not simply on the steps of its own traces."""
    if setup.basis == REFERENCE and not options["reference"]:
        yield (
            f"In {mode} the model solves too few problems to measure on, so the reference solutions are "
            "replayed instead."
        )
    if not setup.one_pass and not setup.has_steps:
        yield (
            f"Too few {mode} traces have steps with results, so effects are on the final answer, "
            "which may be a mere copy."
        )
    if setup.part == THOUGHT:
        said = f"In {mode}, effects are on {setup.targets} first computations in {setup.traces} thoughts"
        if options["reach"]:
            said += f": those in a thought's first {options['reach']:,} tokens, or else its very first"
        yield said + "."
    if not setup.above_chance:
        yield (
            f"In {mode} the model is not clearly above chance on the {setup.traces} traces replayed, "
            "so no effect is given. Raise n and layers.causal_n, or use shallower problems."
        )
    if setup.can_copy is False:
        yield f"{mode}: the model can't do the copying control, so effects are given without the excess over it."


def standout_sentence(mode: str, found: Standout, width: int, n_layers: int) -> str:
    """The window of the greatest excess over copying, and whether it clearly leads the next."""
    verdict = in_words(found.lead, "it stands out from all others", "", "none clearly stands out")
    return (
        f"{mode}: beyond what it costs copying, skipping {span(found.first, width)} of {n_layers} costs most. Its "
        f"lead over the next, {span(found.rival, width)}, is {found.lead:+.2f} of the margin over chance "
        f"(n={found.lead.n}): {verdict}."
    )


def costliest_sentence(mode: str, found: Costliest, setup: Setup, n_layers: int) -> str:
    """The window that was chosen on one half, with its cost on the held-out half."""
    relative_depth = (found.first + found.width / 2) / n_layers
    where = f"{span(found.first, found.width)} of {n_layers} (relative depth {relative_depth:.2f})"
    measured = f"{found.effect} nats a {target(setup)} on {found.effect.n} held-out problems, replaying {found.basis}"
    if setup.can_copy:
        said = (
            f"{mode}, chosen on one half and tested on the other: skipping {where} has an excess over copying of "
            f"{found.excess:+.2f}, and costs {measured}."
        )
    else:
        said = f"{mode}: leaving aside the first and last layer where there are others, {where} costs most: {measured}."
    if found.runners_up and found.width == 1:
        said += f" Next come {', '.join(span(layer, 1) for layer in found.runners_up)}."
    return said


def skipped_blocks(table: pd.DataFrame) -> pd.DataFrame:
    """The rows in which a whole block is skipped."""
    return table[(table["component"] == "block") & (table["edit"] == "skip")]


def has_every_block(table: pd.DataFrame, result: Result) -> bool:
    """Where only the screen's leaders were skipped, a curve or a map would pass over the rest as if it knew them."""
    return table["layer"].nunique() == result.summary.get("n_layers", table["layer"].nunique())


def costliest_blocks(table: pd.DataFrame) -> pd.DataFrame:
    """Six of each mode: by excess over copying if all have one, and otherwise by effect. Their figures are the
    held-out ones, which the findings quote. A table that lacks those gives only the order."""
    skipped = skipped_blocks(table)
    order = "excess" if "excess" in skipped and skipped["excess"].notna().all() else "effect"
    costliest = skipped.sort_values(["mode", order], ascending=False).groupby("mode").head(6)
    return held_out_view(costliest) if "held_out_n" in table else costliest[["mode", "layer", "relative_depth"]]


def layer_axes(ax: Axes, label: str, name: str = "layer") -> None:
    """Label a plot by layer, and draw its zero line."""
    ax.axhline(0, **GUIDE)
    ax.set(xlabel=name, ylabel=label)
    if "nats" in label and ax.get_ylim()[1] > 5:  # or the first layer would flatten all the others
        ax.set_yscale("symlog", linthresh=1)
        ax.yaxis.set_major_locator(FixedLocator([-10, -1, 0, 0.5, 1, 3, 10, 30, 100]))
        ax.yaxis.set_major_formatter("{x:g}")
        ax.set_ylabel(f"{label}\n(log scale beyond 1)")


_MARKS = {
    "final copy": 'The line "final copy" is the effect on the final answer, a mere copy.',
    "excess": "The excess is the share of the margin over chance that is lost, less the same on a copying control.",
}


@plot("layers", marks=_MARKS)
def layers(table: pd.DataFrame, result: Result) -> Figure | None:
    """Skipping each block, with the trace replayed. After steps, the effect is on each first computation of a value."""
    if not has_every_block(table, result):
        return None
    skipped = skipped_blocks(table)
    has_excess = "excess" in skipped
    figure, axes = panels([count(skipped)] * (2 if has_excess else 1))
    curves(axes[0], skipped, "layer", "effect", "mode")
    if "copy_effect" in skipped:
        without_interval = skipped[["mode", "layer", "copy_effect"]]
        dotted = {"linestyle": (0, (1, 1)), "marker": "", "linewidth": 0.8, "label": "final copy"}
        curves(axes[0], without_interval, "layer", "copy_effect", "mode", **dotted)
    layer_axes(axes[0], _EFFECT)
    if has_excess:
        curves(axes[1], skipped, "layer", "excess", "mode", gid="excess")
        layer_axes(axes[1], _EXCESS)
    return legend(figure, 3)


@plot("layers")
def layer_edits(table: pd.DataFrame, result: Result) -> Figure | None:
    """Every edit of every component. Scaling halves what the component adds."""
    if table["edit"].nunique() == 1:
        return None
    named = table.assign(panel=table["mode"] + ": " + table["component"])
    figure, parts = panels_by(named, "panel", height=2)
    for ax, rows in parts:
        curves(ax, rows, "layer", "effect", "edit")
        layer_axes(ax, "effect (nats)")
    return legend(figure)


@plot("layers_by_depth")
def layers_by_depth(table: pd.DataFrame, result: Result) -> Figure | None:
    """Skipping each block, by the problem's depth. n is for each depth, and only depths that the model solves
    appear. The colours stop short of the largest twentieth of the effects."""
    if not has_every_block(table, result):
        return None
    figure, parts = panels_by(skipped_blocks(table), "mode", height=2)
    for ax, rows in parts:
        heat(ax, rows, "layer", "depth", "effect", "effect (nats)", most=rows["effect"].abs().quantile(0.95))
    return figure


@plot("windows")
def windows(table: pd.DataFrame, result: Result) -> Figure:
    """Skipping windows of adjacent blocks."""
    named = table.assign(width=table["width"].map("{} blocks".format))
    figure, parts = panels_by(named, "mode", height=2.3)
    for ax, rows in parts:
        has_excess = "excess" in rows and rows["excess"].notna().any()
        curves(ax, rows, "layer", "excess" if has_excess else "effect", "width")
        layer_axes(ax, _EXCESS if has_excess else _EFFECT, "first layer of the window")
    return legend(figure)


@plot("layers")
def layer_map(table: pd.DataFrame, result: Result) -> Figure | None:
    """What skipping each part of each layer alone costs the right tokens. A skip spares the worked examples, so it
    shows where reasoning happens, and not what can be removed."""
    if not has_every_block(table, result):
        return None
    rows = table[table["edit"] == "skip"].copy()
    rows["row"] = rows["mode"] + ": " + rows["component"]
    figure, (ax,) = panels([count(rows)], height=max(1.7, 1.2 + 0.22 * rows["row"].nunique()))
    figure.set_figwidth(2 * COLUMN)
    heat(ax, rows, "layer", "row", "effect", span=(0, _BRIGHTEST_NATS))
    figure.colorbar(ax.images[0], ax=ax, label="effect (nats)", extend="max", aspect=10, pad=0.02)
    ax.set_ylabel("")
    ax.invert_yaxis()
    names = rows["row"].unique()
    ax.set_yticks(range(len(names)), names)
    return figure
