"""What a budget buys."""

from collections.abc import Iterator

import pandas as pd
from matplotlib.figure import Figure

from probes.analysis.reporting import Evidence, Headline, Takeaway, plot
from probes.analysis.words import in_words
from probes.figures.style import curves, legend, looks, panels_by
from probes.records import Result

from . import ANALYSIS, CUT
from .conclude import Budget


def takeaways(result: Result) -> Iterator[Takeaway]:
    """One for a longer thought, and one for waiting."""
    found = ANALYSIS.typed(result)
    bought = found.gain_from_budget
    verdict = in_words(bought, "it does", "it costs accuracy", "no clear change")
    said = f"From the smallest budget to the largest, accuracy changes by {bought:+.2f}: {verdict}."
    yield Takeaway("Does a longer thought buy accuracy?", said, Evidence(rows={"rule": CUT}))
    waited = found.gain_from_waiting
    verdict = in_words(waited, "it does", "it hurts", "no clear change")
    of_largest = Evidence(rows={"budget": found.budget_table["budget"].max()}, traces={"search": "Wait,"})
    said = f"Accuracy changes by {waited:+.2f}: {verdict}."
    yield Takeaway('Does holding the thought open with "Wait" help?', said, of_largest)


def sentences(found: Budget) -> Iterator[str]:
    """The same two gains, with the budgets that they are between."""
    bought = found.gain_from_budget
    verdict = in_words(bought, "budget buys accuracy", "it costs accuracy", "no clear change")
    yield (
        f"{found.mode}: raising the budget from {found.smallest} to {found.largest} tokens changes accuracy by "
        f"{bought:+.2f} (n={bought.n}): {verdict}."
    )
    waited = found.gain_from_waiting
    yield (
        f'Holding the thought open with "Wait" until {found.largest} tokens changes it by a further {waited:+.2f}: '
        f"{in_words(waited, 'it helps', 'it hurts', 'no clear change')}."
    )


def _over_all_depths(table: pd.DataFrame) -> pd.DataFrame:
    return table[table["depth"].isna()]


@plot("budget")
def budget(table: pd.DataFrame, result: Result) -> Figure:
    """Accuracy against the thinking tokens spent, when the thought is closed at a budget, and when it is held open
    with "Wait" until then."""
    look = looks(table["depth"].dropna())
    figure, parts = panels_by(table, "rule", sharey=True, sharex=True)
    for ax, rows in parts:
        curves(ax, _over_all_depths(rows), "tokens", "accuracy", label="all", color="black", linewidth=2)
        for depth, cell in rows.groupby("depth"):
            without_interval = cell[["tokens", "accuracy"]]
            curves(ax, without_interval, "tokens", "accuracy", label=f"depth {depth}", linewidth=0.8, **look[depth])
        ax.set(xlabel="thinking tokens spent", ylabel="accuracy", ylim=(-0.03, 1.03))
    return legend(figure)


FIGURES = [budget]
TABLES = [Headline("budget", "Accuracy by budget", "rule budget n accuracy tokens", pick=_over_all_depths)]
METHODS = {"budget": 'Thoughts were closed, or held open with "Wait", at budgets of {budgets} tokens.'}
