"""Figures of the heads analysis."""

import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from ..records import Result
from .style import COLOURS, GUIDE, count, curves, dots, heat, legend, panels, plot


@plot("heads")
def heads(table: pd.DataFrame, result: Result) -> Figure:
    """Attention on the number that a step needs, less the mean on the other numbers in view. A dot marks a head that
    still tracks it with position matched, under false-discovery control; its area grows with that matched score."""
    titles = {"score": "all uses", "from_question": "from the question", "from_trace": "from the trace's own lines"}
    shown = [name for name in titles if name in table]
    figure, axes = panels([f"{titles[name]}, {count(table)}" for name in shown], height=3.3, sharey=True)
    most = max(float(table[shown].abs().max(axis=None)), 1e-9)
    for ax, name in zip(axes, shown, strict=True):
        heat(ax, table, "head", "layer", name, ("tracking score (attention)" if ax is axes[-1] else ""), most=most)
        ax.label_outer()
    passed = table.assign(row=pd.factorize(table["layer"])[0]).query("significant")
    if len(passed):
        axes[0].scatter(passed["head"], passed["row"], 0.3 + 16 * passed["matched"].clip(0, 1), "black", linewidths=0)
    return figure


@plot("heads")
def selectivity(table: pd.DataFrame, result: Result) -> Figure:
    """Attention on numbers and on operators beyond what their count and distance would give, and the share that
    goes to the first token, the examples and the template, which the other scores leave out."""
    figure, axes = panels(
        [f"{name}, {count(table)}" for name in ("numbers", "operators", "sink")], height=3.1, sharey=True
    )
    for ax, name in zip(axes, ("numbers", "operators", "sink"), strict=True):
        heat(
            ax,
            table,
            "head",
            "layer",
            name,
            "attention" if name == "sink" else "excess attention",
            (0, 1) if name == "sink" else None,
        )
        ax.label_outer()
    return figure


@plot("concentration")
def concentration(table: pd.DataFrame, result: Result) -> Figure:
    """The share of all positive tracking score that the best heads hold. Copying words is as concentrated in many
    models, so only a gap between the curves would say something of numbers."""
    figure, (ax,) = panels([count(table, "held-out problems")])
    curves(ax, table, "share_of_heads", "share", "copying")
    ax.plot(0.07, 0.85, "k*", label="the claim: 7% for 85%")
    ax.set(xscale="log", xlabel="share of heads", ylabel="share of the score", ylim=(0, 1.03))
    ax.xaxis.set_major_formatter("{x:.0%}")
    return legend(figure, 3)


@plot("focus")
def focus(table: pd.DataFrame, result: Result) -> Figure:
    """The top heads' mean score on held-out problems, by mode and by verdict."""
    figure, (ax,) = panels(height=0.9 + 0.3 * len(table))
    dots(ax, table.assign(traces=table["traces"] + "\nn = " + table["n"].astype(str)), "traces", "focus")
    ax.axvline(0, **GUIDE)
    ax.set_xlabel("tracking score (attention)")
    return figure


def _by_size(ax: Axes, table: pd.DataFrame, edit: str, label: str) -> None:
    ax.set_xscale("log", base=2)
    ax.set_xticks(sorted(set(table["k"])), [str(k) for k in sorted(set(table["k"]))])
    ax.set(xlabel=f"heads {edit}", ylabel=label)


@plot("ablation")
def ablation(table: pd.DataFrame, result: Result) -> Figure:
    """Ablating the top heads, against random heads of the same layers, and on only the numbers that are copied,
    beside the same with words for numbers. A trace is intact if no number that greedy decoding wrote would change."""
    figure, axes = panels([count(table, "held-out problems")] * 2)
    named = table.assign(
        line=table["set"]
        + ", "
        + table["edit"]
        + table["task"].map({"numbers": "", "copied numbers": ", on copies", "words": ", on words"})
    )
    for ax, column, label in zip(
        axes, ("effect", "intact"), ("fall in log-probability (nats a trace)", "share of traces intact"), strict=True
    ):
        curves(ax, named, "k", column, "line")
        _by_size(ax, table, "ablated", label)
    return legend(figure, 3)


@plot("patching")
def patching(table: pd.DataFrame, result: Result) -> Figure:
    """Left: heads patched from a twin problem. Middle: attribution against really patching one head, on other
    problems. Right: attribution against the tracking score, a mark a head."""
    own = result.tables["heads"]
    figure, (left, middle, right) = panels(
        [count(table, "held-out pairs"), "the top heads by attribution", "every head"], height=2.4
    )
    curves(left, table, "k", "patched", "set")
    _by_size(left, table, "patched", "share of the way to the twin")
    middle.vlines(own["attribution"], own["patched_low"], own["patched_high"], color=COLOURS[6], linewidth=0.7)
    middle.plot(own["attribution"], own["patched"], "ko")
    middle.axline((0, 0), slope=1, **GUIDE)
    middle.set(xlabel="attribution (share)", ylabel="patched (share)")
    right.plot(own["score"], own["attribution"], "k.", alpha=0.5)
    right.set(xlabel="tracking score (attention)", ylabel="attribution (share)")
    return legend(figure)


PLOTS = {"heads": [heads, selectivity, concentration, focus, ablation, patching]}
