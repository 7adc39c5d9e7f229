"""How often the traces are right, how long they are, and what more samples buy."""

from collections.abc import Iterator

import pandas as pd
from matplotlib.figure import Figure

from probes.analysis.reporting import Evidence, Headline, Takeaway, plot
from probes.analysis.words import in_mode, listed
from probes.figures.style import COLOURS, curves, legend, panels_by
from probes.records import Estimate, Result

from . import ANALYSIS
from .conclude import ModeSamples, Samples


def takeaways(result: Result) -> Iterator[Takeaway]:
    """Those of the main mode."""
    found = ANALYSIS.typed(result)
    yield Takeaway("How often is the answer right?", _accuracy(found.mode, found.main))
    for sentence in _more_samples(found, found.mode):
        yield Takeaway("What do more samples buy?", sentence, Evidence(rows={"mode": found.mode}))


def sentences(found: Samples) -> Iterator[str]:
    """For each mode."""
    for mode, own in found.modes.items():
        yield _accuracy(mode, own)
        by_verdict = ", ".join(f"{length:.0f} if {verdict}" for verdict, length in own.length.items())
        yield f"Its mean length in {found.unit} is {by_verdict}."
        yield from _more_samples(found, mode)


def _accuracy(mode: str, found: ModeSamples) -> str:
    if not found.accuracy.n:
        return f"The {found.traces} traces have no gold answers, and so no accuracy; {found.cut_off:.0%} were cut off."
    said = f"Accuracy {in_mode(mode)} is {found.accuracy}, over {found.accuracy.n} problems and {found.traces} traces"
    if found.by_author:
        said += f", which pool {listed([f'{author} ({own.value:.2f})' for author, own in found.by_author.items()])}"
    if not found.cut_off.value:
        return f"{said}; none was cut off."
    return f"{said}; {found.cut_off:.0%} were cut off, and it would be {found.accuracy_bound} if those were right."


def _more_samples(found: Samples, mode: str) -> Iterator[str]:
    table = found.samples_table
    rows = table[(table["mode"] == mode) & (table["k"] > 1)] if len(table) else table
    if len(rows):
        last = rows.iloc[-1]
        vote = Estimate(last["vote"], last["vote_low"], last["vote_high"], last["n"])
        passed = Estimate(last["pass_at_k"], last["pass_at_k_low"], last["pass_at_k_high"], last["n"])
        yield f"A vote of {last['k']} samples scores {vote}, and pass@{last['k']} is {passed} (n={last['n']})."


@plot("samples", on_traces=False)
def samples(table: pd.DataFrame, result: Result) -> Figure | None:
    """The chance that any of k samples is right (pass@k), and that their commonest answer is (vote), with 95%
    confidence intervals."""
    if table["k"].max() == 1:
        return None
    figure, parts = panels_by(table, "mode", sharey=True)
    for ax, rows in parts:
        curves(ax, rows, "k", "pass_at_k", label="pass@k", color=COLOURS[0], marker="o")
        curves(ax, rows, "k", "vote", label="vote", color=COLOURS[1], marker="s", linestyle="--")
        ax.set(xlabel="samples, k", ylabel="accuracy", ylim=(-0.03, 1.03))
    return legend(figure)


FIGURES = [samples]
TABLES = [
    Headline("samples", "Accuracy by the number of samples", "mode k n pass_at_k vote"),
    Headline("lengths", "Length by verdict", "mode verdict traces n length"),
]
METHODS = {"samples": "Pass@k and the vote of k samples are exact means over all the ways to draw k of a problem's."}
