"""Each strategy beside plain thinking."""

from collections.abc import Iterator

import pandas as pd
from matplotlib.figure import Figure

from probes.analysis.reporting import Headline, Takeaway, plot
from probes.analysis.words import in_words
from probes.figures.style import GUIDE, count, curves, dots, legend, looks, panels
from probes.records import Estimate, Result

from . import ANALYSIS
from .conclude import Strategies


def takeaways(result: Result) -> Iterator[Takeaway]:
    """The best recipe's gain, if any was tried."""
    gains = ANALYSIS.typed(result).gain_over_think
    recipes = {mode: won for mode, won in gains.items() if mode not in ("think", "direct")}
    if recipes:
        best = max(recipes, key=lambda mode: recipes[mode].value)
        verdict = in_words(recipes[best], "clearly better, though picked as the best", "worse", "no clear difference")
        said = f"The best of {len(recipes)}, {best}, changes accuracy by {recipes[best]:+.2f}: {verdict}."
        yield Takeaway("Does any recipe beat plain written steps?", said)


def sentences(found: Strategies) -> Iterator[str]:
    """One for each mode, and a warning about many comparisons."""
    for mode, right in found.accuracy.items():
        said = f"{mode}: accuracy {right}"
        if mode != "think":
            won = found.gain_over_think[mode]
            said += f", {won:+.2f} against think ({in_words(won, 'better', 'worse', 'no clear difference')})"
        yield f"{said}, for {found.tokens[mode].value:.0f} tokens a problem."
    yield (
        f"n={found.problems}. Each interval stands alone, so among {len(found.accuracy) - 1} comparisons one may "
        "exclude zero by luck."
    )


def headlines(result: Result) -> dict[str, Estimate]:
    """Runs are compared on each mode's accuracy."""
    return {f"{mode}_accuracy": right for mode, right in ANALYSIS.typed(result).accuracy.items()}


@plot("strategies")
def strategies(table: pd.DataFrame, result: Result) -> Figure:
    """Left: accuracy against every token generated, kept or not. Right: the paired difference from think."""
    figure, (left, right) = panels([count(table)] * 2, height=2.9)
    for mode, look in looks(table["mode"]).items():
        curves(left, table[table["mode"] == mode], "tokens", "accuracy", label=mode, linestyle="", markersize=5, **look)
    left.set(xlabel="tokens a problem", ylabel="accuracy", ylim=(-0.03, 1.03), xlim=(0, None))
    dots(right, table[table["mode"] != "think"], "mode", "gain_over_think")
    right.axvline(0, **GUIDE)
    right.set_xlabel("accuracy, less that of think")
    return legend(figure, 6)


@plot("strategies")
def strategies_inside(table: pd.DataFrame, result: Result) -> Figure:
    """The tracking score of think's top heads on held-out problems, the mean entropy of the tokens that the model
    chose, and the latency of one problem asked alone with no draft."""
    labels = {"focus": "tracking score (attention)", "entropy": "entropy (nats)", "seconds": "latency (seconds)"}
    titles = [count(table.assign(n=table[f"{column}_n"])) for column in labels]
    figure, axes = panels(titles, height=2.7, sharey=True)
    for ax, column in zip(axes, labels, strict=True):
        dots(ax, table, "mode", column)
        ax.set_xlabel(labels[column])
    return figure


FIGURES = [strategies, strategies_inside]
TABLES = [
    Headline("strategies", "Strategies", "mode n accuracy gain_over_think cut_off steps tokens seconds focus entropy")
]
METHODS = {"strategies": "Modes were compared in pairs on the same problems, counting every token generated."}
