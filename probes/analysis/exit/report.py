"""Whether to stop thinking early, by what rule, and what each rule buys."""

import math
from collections.abc import Iterator

import pandas as pd
from matplotlib.figure import Figure

from probes.analysis.reporting import Answer, Evidence, Headline, plot
from probes.analysis.words import as_percent, in_points
from probes.figures.style import GREY, GUIDE, count, legend, looks, panels
from probes.modes.exits import CAP, PROBE
from probes.records import Estimate, Result

from .conclude import FEWEST_A_HALF, WORTH_HAVING, Exit, ScoredExit
from .scoring import FULL, HINDSIGHT, SETTINGS

QUESTION = "Can the model stop thinking sooner, and by what rule?"

_MOST_GROWTH = 8
_NAMES = {"agree": "agreeing answers", "confidence": "confidence", "entropy": "steady entropy", "probe": "a probe"}


def answer(found: Exit) -> Answer:
    """What to give as `stop=`, and how the best rule stands against a cap."""
    fewest = min(found.problems.values())
    if found.verdict == "too few":
        said = f"To choose a rule and score it takes {FEWEST_A_HALF} problems in each half, and one has {fewest}."
        return Answer(said, "open", grow={"n": min(_MOST_GROWTH, math.ceil(2 * FEWEST_A_HALF / max(fewest, 1)))})
    said = f"{_advice(found)} {_against_a_cap(found)}"
    if found.verdict != "unclear":
        return Answer(said, "answered")
    assert found.contender
    width = found.contender.gain.high - found.contender.gain.low
    return Answer(said, "open", grow={"n": min(_MOST_GROWTH, max(2, math.ceil((width / WORTH_HAVING) ** 2)))})


def evidence(result: Result) -> Evidence:
    """The rows of the best rule and of the cap that was chosen, and the longest thoughts."""
    chosen = [scored for scored in (result.summary.get("contender"), result.summary.get("cap")) if scored]
    rows = {"rule": [scored["rule"] for scored in chosen], "setting": [scored.get("setting") for scored in chosen]}
    return Evidence("early_exit", "exit", rows, {"sort": "longest"})


def _pasted(scored: ScoredExit) -> str:
    where = " (put the run's folder before that file)" if scored.rule == PROBE else ""
    return f'stop="{scored.stop}"{where}'


def _effect(scored: ScoredExit) -> str:
    return (
        f"saves {as_percent(scored.tokens_saved)} of the thought's tokens and changes accuracy by "
        f"{in_points(scored.change)}, on {scored.change.n} held-out problems"
    )


def _advice(found: Exit) -> str:
    for scored in (found.contender, found.cap):
        if scored and scored.stop == found.stop:
            return f"{_pasted(scored)} {_effect(scored)}."
    loss = f"a loss of {100 * found.tolerance:g} points of accuracy"
    if found.verdict != "a rule" and found.contender and found.contender.is_tolerable:
        return f"No cap saves tokens within {loss}, while {_pasted(found.contender)} {_effect(found.contender)}."
    return f"Keep the full thought: no early exit that was chosen saves tokens within {loss}."


def _against_a_cap(found: Exit) -> str:
    best = found.contender
    if not best:
        return "Nothing beats a cap: no rule saves as many tokens as its checks cost."
    evidence = f"the best rule, {_NAMES[best.rule]}, gains {in_points(best.gain)} over a cap of the same cost"
    if found.verdict == "a rule":
        return f"A rule beats a cap: {evidence}."
    if found.verdict == "a cap":
        return f"Nothing beats a cap by {100 * WORTH_HAVING:g} points: {evidence}."
    return f"It takes more problems to tell whether anything beats a cap: {evidence}."


def sentences(found: Exit) -> Iterator[str]:
    """The contender, the cap, and the bound on both."""
    for name, scored in (("rule", found.contender), ("cap", found.cap)):
        if scored:
            yield f'The {name} that was chosen, stop="{scored.stop}", {_effect(scored)}.'
    for row in _held_out(found.exit_table).query("rule == @HINDSIGHT").itertuples():
        saved = Estimate(row.tokens_saved, row.tokens_saved_low, row.tokens_saved_high, row.n)
        yield f"With hindsight, to stop where the answer has settled would save {as_percent(saved)}."


def _held_out(table: pd.DataFrame) -> pd.DataFrame:
    return table[table["half"] == "held out"]


@plot("exit")
def early_exit(table: pd.DataFrame, result: Result) -> Figure | None:
    """Held-out accuracy against the tokens spent, as a share of the full thoughts' and with forced answers charged.
    Each point is one setting of a rule. A rule pays only where it lies above the fixed cap, whose band is its 95%
    confidence interval. Hindsight stops where the answer has settled, and so never stops a thought that has none. The
    dotted lines are the full thought."""
    rows = _held_out(table)
    if rows.empty:
        return None
    rows = rows.assign(spent=1 - rows["tokens_saved"]).sort_values("spent")
    figure, (ax,) = panels([count(rows, "held-out problems")], height=2.9)
    capped = rows[rows["rule"].isin([CAP, FULL]) & (rows["spent"] <= 1)]
    ax.plot(capped["spent"], capped["accuracy"], color="black", label="fixed cap")
    ax.fill_between(capped["spent"], capped["accuracy_low"], capped["accuracy_high"], color=GREY, alpha=0.15, lw=0)
    for rule, look in looks(SETTINGS).items():
        own = rows[rows["rule"] == rule]
        if len(own):
            ax.plot(own["spent"], own["accuracy"], label=_NAMES[rule], linewidth=0.8, **look)
    hindsight = rows[rows["rule"] == HINDSIGHT]
    ax.plot(hindsight["spent"], hindsight["accuracy"], "*", color="black", markersize=8, label="hindsight")
    ax.axhline(rows.loc[rows["rule"] == FULL, "accuracy"].item(), **GUIDE)
    ax.axvline(1, **GUIDE)
    ax.set(xlabel="tokens spent, as a share of the full thought", ylabel="accuracy", xlim=(0, None))
    return legend(figure)


FIGURES = [early_exit]
TABLES = [
    Headline(
        "exit", "Every rule, on held-out problems", "rule setting n tokens_saved accuracy cap_accuracy", pick=_held_out
    )
]
METHODS = {
    "exit": "Answers were forced greedily at the ends of steps. Rules for an early exit were chosen on half of the "
    "problems, and scored on the other half against a fixed cap of the same mean cost, with forced answers charged."
}
