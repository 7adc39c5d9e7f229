"""The best heads, maps of them all, and what is left of their scores after copying."""

from collections.abc import Iterator

import pandas as pd
from matplotlib.figure import Figure

from probes.analysis.reporting import plot
from probes.figures.style import count, curves, heat, legend, panels
from probes.records import Result
from probes.records.result import FEWEST_FOR_INTERVAL
from probes.stats.inference import FALSE_DISCOVERY_RATE

from .conclude import BeyondCopying
from .conclude_tracking import Concentrations, Tracking
from .rule import STRONG
from .scores import LEAST_LEFT

_RANKINGS = {
    "score": "Best at tracking the number that a step needs",
    "from_question": "Fetching it from the question",
    "from_trace": "Fetching it from the trace's own lines",
    "numbers": "Most drawn to numbers, needed or not",
    "operators": "Most drawn to operators",
}


def tracking_sentences(found: Tracking) -> Iterator[str]:
    """The best heads by each ranking, how many are significant, and how well the halves agree."""

    def is_controlled(name: str) -> bool:
        return found.left_after_matching.get(name, 0) > LEAST_LEFT

    for name, best in found.top.items():
        listed = ", ".join(f"L{head.layer}H{head.head} {head.score}" for head in best)
        said = f"{_RANKINGS[name]}: {listed} (held out)."
        if name in ("from_question", "from_trace") and not is_controlled(name):
            said += " Here that can't be told from attending by position, as it can with distractor chains."
        yield said

    if is_controlled("score"):
        said = (
            f"{found.significant} of {found.heads} heads track it with distance and recency matched, at a "
            f"false-discovery rate of {FALSE_DISCOVERY_RATE:.0%} (n={found.n}); {found.strong} of them by {STRONG} of "
            "their attention or more."
        )
        # The smallest p-value that sign flips can give is 2 ** -n, and a lone head needs far under 1 / heads.
        if found.n < (200 * found.heads).bit_length():
            said += " With so few problems even a strong head may not pass."
        yield said
    else:
        yield "In these problems, tracking the needed number can't be told from attending by position."
    yield f"The two halves of the problems agree on the scores with a correlation of {found.split_half}."


def concentration_sentences(found: Concentrations, all_heads: int) -> Iterator[str]:
    """How much of the score the few best heads hold, and in which band of layers."""
    for name, held in found.concentration.items():
        yield (
            f"For {name}, the top {held.heads / all_heads:.0%} of heads hold {held.share:.0%} of the score, "
            f"and its middle 80% lies between relative depths {held.band_start} and {held.band_end}."
        )


_DOT = (
    "A dot marks a head that still tracks it with position matched, under false-discovery control; its area grows "
    "with that matched score."
)


@plot("heads", marks={"significant": _DOT})
def heads(table: pd.DataFrame, result: Result) -> Figure:
    """Attention on the number that a step needs, less the mean on the other numbers in view."""
    titles = {"score": "all uses", "from_question": "from the question", "from_trace": "from the trace's own lines"}
    shown = [name for name in titles if name in table]
    figure, axes = panels([f"{titles[name]}, {count(table)}" for name in shown], height=3.3, sharey=True)
    most = max(float(table[shown].abs().max(axis=None)), 1e-9)
    for ax, name in zip(axes, shown, strict=True):
        key = "tracking score (attention)" if ax is axes[-1] else ""
        heat(ax, table, "head", "layer", name, key, most=most)
        ax.label_outer()
    rows, _ = pd.factorize(table["layer"])
    passed = table.assign(row=rows).query("significant")
    if len(passed):
        areas = 0.3 + 16 * passed["matched"].clip(0, 1)
        axes[0].scatter(passed["head"], passed["row"], areas, "black", linewidths=0, gid="significant")
    return figure


@plot("heads")
def selectivity(table: pd.DataFrame, result: Result) -> Figure:
    """Attention on numbers and on operators beyond what their count and distance would give, and the share that
    goes to the first token, the examples and the template, which the other scores leave out."""
    titles = [f"{name}, {count(table)}" for name in ("numbers", "operators", "sink")]
    figure, axes = panels(titles, height=3.1, sharey=True)
    heat(axes[0], table, "head", "layer", "numbers", "excess attention")
    heat(axes[1], table, "head", "layer", "operators", "excess attention")
    heat(axes[2], table, "head", "layer", "sink", "attention", span=(0, 1))
    for ax in axes:
        ax.label_outer()
    return figure


_WORDS = "Copying words is often as concentrated, so only a gap between the curves would say something of numbers."


@plot("concentration", marks={"words": _WORDS})
def concentration(table: pd.DataFrame, result: Result) -> Figure:
    """The share of all positive tracking score that the best heads hold."""
    figure, (ax,) = panels([count(table, "held-out problems")])
    curves(ax, table, "share_of_heads", "share", "copying")
    ax.set(xscale="log", xlabel="share of heads (log scale)", ylabel="share of the score", ylim=(0, 1.03))
    ax.xaxis.set_major_formatter(lambda share, _: f"{100 * share:g}%")
    return legend(figure, 3)


def copying_sentence(found: BeyondCopying) -> str:
    """How many single heads do clearly better on numbers than on words."""
    if found.n < FEWEST_FOR_INTERVAL:
        return f"Only {found.n} problems were scored with words too, which is too few to compare single heads on."
    said = (
        f"Of the {found.tracking} heads that track numbers strongly in right traces, {found.heads} do so clearly "
        f"better than with words, by {STRONG} or more (n={found.n})."
    )
    if found.top:
        listed = ", ".join(f"L{head.layer}H{head.head} {head.score:+.2f}" for head in found.top)
        said += f" The widest gaps are {listed} (held out)."
    return f"{said} Over all heads, the scores on numbers and on words correlate at {found.correlation_with_words:.2f}."
