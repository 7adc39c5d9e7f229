"""The answer, and the findings and figure that stand behind it."""

import math
from collections.abc import Iterator
from typing import Any

import pandas as pd
from matplotlib.figure import Figure

from probes.analysis.reporting import Answer, Evidence, plot
from probes.analysis.words import as_percent, listed
from probes.figures.style import COLOURS, GUIDE, count, dots, legend, panels
from probes.records import Result

from .conclude import TrackingHeads
from .conclude_answer import HeadScreen, HeadsNeed, NamedHeads
from .rule import STRONG

QUESTION = "Which heads track numbers, and does the model need them?"

_LISTED = 3
_KINDS = {
    "copying": ("mainly a general copying head", "mainly general copying heads"),
    "numbers": ("mainly specific to numbers", "mainly specific to numbers"),
    "partly": ("partly specific to numbers", "partly specific to numbers"),
}
"""Of one head, and of several."""


def answer(found: TrackingHeads) -> Answer:
    """The first sentence names the heads and says what they do with words. The second says if they are needed."""
    verdict = found.verdict
    if not found.tracking or not verdict.chains:
        said = "The heads were not tested on worked chains: the run is an old one, or the model can't hold a chain."
        return Answer(said, "open", [])
    where = _where(verdict.chains)
    all_heads = found.tracking.heads
    if verdict.heads:
        said = f"{where}, {_which(verdict.heads, all_heads)}{_on_words(verdict)}. {_needed(verdict)}."
    elif verdict.missing is None:
        said = (
            f"{where}, none of the {all_heads} heads tracks the number that a step needs: each gives it clearly less "
            f"than {STRONG:.0%} of its attention beyond what other numbers get (n={found.tracking.n})."
        )
    elif verdict.missing == "position":
        said = f"{where}, position alone tells which number is needed, so more varied chains are needed to name a head."
    else:
        said = f"{where}, {verdict.n} held-out problems are too few to confirm any head, or to rule them all out."
    if verdict.missing is None:
        return Answer(said, "answered", verdict.heads)
    return Answer(said, "open", verdict.heads, _growth(verdict))


def evidence(result: Result) -> Evidence:
    """The ablation if there was one, and the traces whose attention can be seen."""
    if "need" in result.tables:
        return Evidence("need", "need", {"set": ["named", "random"]}, {"attention": "kept"})
    return Evidence("heads", "heads", {"named": True}, {"attention": "kept"})


def _growth(verdict: NamedHeads) -> dict[str, Any] | None:
    """More chains can't mend a model that has no room for words."""
    assert verdict.chains
    if verdict.missing == "words":
        return None
    could_ablate_more = verdict.missing in ("need", "steps") and verdict.causal_n < verdict.n
    if verdict.chains["is_fixed"] and not could_ablate_more:
        return {"n": max(2, math.ceil(24 / max(verdict.n, 3)))}
    return {"heads.causal_n": max(2 * verdict.causal_n, 24)}


def _where(chains: dict[str, Any]) -> str:
    if chains["one_pass"]:
        return "In one-pass answers"
    return "On the task's worked steps" if chains["are_the_jobs"] else "On short worked chains of arithmetic"


def _which(named: list[str], all_heads: int) -> str:
    if len(named) == 1:
        return f"one of {all_heads} heads, {named[0]}, tracks the number that a step needs"
    opening = "led by " if len(named) > _LISTED else ""
    leading = listed(named[:_LISTED])
    return f"{len(named)} of {all_heads} heads, {opening}{leading}, track the number that a step needs"


def _on_words(verdict: NamedHeads) -> str:
    kept = verdict.kept_on_words
    if not kept.n:
        return "; the model has no room for the same problems with words in place of numbers"
    keeping = f"{as_percent(kept)} of that attention with words in place of numbers"
    if not verdict.kind:
        return f"; keeping {keeping} does not yet tell copying from a preference for numbers"
    one, several = _KINDS[verdict.kind]
    if len(verdict.heads) == 1:
        return f"; it is {one}, and keeps {keeping}"
    return f"; they are {several}, and keep {keeping}"


def _needed(verdict: NamedHeads) -> str:
    them = "it" if len(verdict.heads) == 1 else "them"
    need = verdict.need
    if not need:
        return f"The model got no step right, so nothing shows whether its answer needs {them}"
    if verdict.needed is None:
        opening = f"More problems are needed to tell whether the answer needs {them}"
    else:
        opening = f"The answer needs {them}" + ("" if verdict.needed else " no more than it needs other heads")
    return (
        f"{opening}: ablating {them} breaks {need.named:.0%} of the steps that the model gets right, against "
        f"{need.random.value:.0%} for random heads of the same layers (n={need.excess.n})"
    )


def verdict_sentences(found: TrackingHeads) -> Iterator[str]:
    """All the named heads, their ablation's excess, and their score in the model's own traces."""
    verdict = found.verdict
    if not verdict.chains:
        yield f"Heads are scored on the model's own {found.mode} traces."
    elif not verdict.heads:
        yield f"{_where(verdict.chains)}, no head is chosen on one half of the problems and confirmed on the other."
    else:
        yield (
            f"The named heads are {', '.join(verdict.heads)}. {_where(verdict.chains)}, their mean score is "
            f"{verdict.score} (n={verdict.n}, held out)."
        )
        if verdict.need:
            yield _excess_sentence(verdict.need)
        if verdict.own_score.n:
            yield (
                f"In the model's own {found.mode} traces they score {verdict.own_score}, against "
                f"{verdict.own_score_of_others.value:.2f} for the other heads (n={verdict.own_score.n})."
            )
        else:
            yield f"None of the model's own {found.mode} traces has a step to score them on."


def _excess_sentence(need: HeadsNeed) -> str:
    said = (
        f"Mean ablation of the named heads breaks a share of the steps that is {need.excess:+.2f} beyond that of "
        f"{need.random_sets} random sets."
    )
    if need.borrowed:
        said += f" Up to {need.borrowed} of a random set's heads come from the nearest other layers."
    return said


def screen_sentence(screen: HeadScreen, named: list[str]) -> str:
    """The heads that cost most alone, and how well the backward pass foresaw that."""
    costs = [f"{name} {cost}" for name, cost in screen.leaders.items()]
    return (
        f"One backward pass ranks every head by the cost of ablating it alone. Its leaders really cost, in nats a "
        f"problem: {', '.join(costs[:_LISTED])}. Over its first {len(costs)}, of which "
        f"{len(set(screen.leaders) & set(named))} are named, the ranking agrees with the real edits at a rank "
        f"correlation of {screen.agreement}."
    )


_COPYING = "Right: every head's score with numbers and with words. A copying head lies on the dotted line."


@plot("need", on_traces=False, marks={"other": _COPYING})
def need(table: pd.DataFrame, result: Result) -> Figure:
    """Left: of the steps that the unedited model gets right, the share that goes wrong under mean ablation of the
    named heads, and of as many random heads from the same layers."""
    heads = result.tables["heads"]
    figure, (left, right) = panels([count(table, "held-out problems"), "every head"], height=2.4)
    dots(left, table.assign(heads=table["k"].astype(str) + " " + table["set"]), "heads", "broken")
    left.set(xlabel="share of steps broken", xlim=(-0.03, 1.03))
    right.set(xlabel="score on numbers (attention)", ylabel="score on words (attention)")
    if "words" in heads:
        named = heads[heads["named"]]
        right.axline((0, 0), slope=1, **GUIDE)
        right.plot(heads["score"], heads["words"], ".", color="grey", label="other")
        right.plot(named["score"], named["words"], "o", color=COLOURS[0], label="named")
    return legend(figure)
