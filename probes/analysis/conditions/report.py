"""What each condition changes."""

from collections.abc import Iterator

import pandas as pd
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from probes.analysis.registry import CONDITIONS
from probes.analysis.reporting import Caution, Evidence, Headline, Takeaway, plot
from probes.analysis.words import in_words
from probes.figures.style import curves, legend, panels_by
from probes.records import Result

from .conclude import Conditions

_APART = 0.12
"""Steps of depth between the first condition's line and the last's."""


def takeaways(result: Result) -> Iterator[Takeaway]:
    """One for each condition, over all its modes."""
    for condition, by_mode in CONDITIONS.typed(result).change.items():
        changes = []
        for mode, change in by_mode.items():
            changes.append(f"{mode}'s by {change:+.2f} ({in_words(change, 'it helps', 'it hurts', 'not clearly')})")
        evidence = Evidence(rows={"condition": condition}, traces={"condition": condition})
        yield Takeaway(f"What does {condition} do to accuracy?", f"It changes {', and '.join(changes)}.", evidence)


def cautions(result: Result) -> Iterator[Caution]:
    """An edit may make a model ramble, so that the token cap takes the accuracy."""
    if "conditions" not in result.tables:
        return
    for (condition, mode), rows in result.tables["conditions"].groupby(["condition", "mode"], sort=False):
        if rows["cut_off"].any():
            yield Caution(f"Under {condition}, some traces in {mode} were cut off, and count as misses.", {})


def sentences(found: Conditions) -> Iterator[str]:
    """One for each condition and mode, with the edits spelled out."""
    for condition, by_mode in found.change.items():
        edits = "; ".join(found.edits[condition])
        for mode, change in by_mode.items():
            verdict = in_words(change, "it helps", "it hurts", "no clear change")
            yield f"{condition} ({edits}) changes {mode}'s accuracy by {change:+.2f} on {change.n} problems: {verdict}."
    yield f"Each condition has a whole result of {found.analysis} too: {', '.join(found.edits)}."


@plot("conditions", on_traces=False)
def conditions(table: pd.DataFrame, result: Result) -> Figure | None:
    """Accuracy by depth under each condition, on the same problems. Each line is moved aside a little, so that equal
    ones can be seen."""
    table = table.dropna(subset="depth")
    if table.empty:
        return None
    order, names = pd.factorize(table["condition"])
    table = table.assign(depth=table["depth"] + _APART * (order / (len(names) - 1 or 1) - 0.5))
    figure, by_mode = panels_by(table, "mode", sharey=True)
    for ax, rows in by_mode:
        curves(ax, rows, "depth", "accuracy", "condition")
        ax.set(xlabel="depth (steps)", ylim=(-0.03, 1.03))
        ax.xaxis.set_major_locator(MaxNLocator("auto", integer=True, min_n_ticks=1))
    by_mode[0][0].set_ylabel("accuracy")
    return legend(figure)


FIGURES = [conditions]
TABLES = [
    Headline("conditions", "Accuracy, and its change from unedited", "condition mode depth n accuracy change cut_off"),
    Headline("condition_estimates", "The analysis's own estimates, unpaired", "measure condition value n"),
]
