"""Which heads track numbers, how surely, and how concentrated they are."""

from typing import Any

import numpy as np
import pandas as pd
from jaxtyping import Float, Int

from ...engine.model import Model
from ...records import Estimate, Result
from ...stats.inference import FALSE_DISCOVERY_RATE, discoveries
from ...stats.intervals import DRAWS, around, divide, resamples
from ..common import held_out
from .contrasts import CONTRASTS
from .scores import SUMS, Scores

CLAIMED_SHARE_OF_HEADS = 0.07
STRONG = 0.1
"""With many problems, the faintest preference is significant. This much is also large."""


class Heads:
    """Names for the heads, numbered through the layers that have attention."""

    def __init__(self, model: Model) -> None:
        self.layer = np.repeat(model.layers_with("pattern"), model.n_heads)
        self.head = np.arange(len(self.layer)) % model.n_heads
        self.depth = (self.layer + 0.5) / model.n_layers

    def __len__(self) -> int:
        return len(self.layer)

    def name(self, *heads: int) -> str:
        return ", ".join(f"L{self.layer[i]}H{self.head[i]}" for i in heads)


def trackers(scores: Scores, pick: np.ndarray | None = None) -> tuple[np.ndarray, np.ndarray]:
    """Each head's q-value, and whether it tracks the needed number with position matched."""
    q, passed = discoveries(scores.by_problem("matched", pick)[0])
    return q, passed & (scores.values("score", pick) > 0)


def ranked(scores: Scores, pick: np.ndarray | None = None) -> Int[np.ndarray, "head"]:
    """By score, with the heads that pass the position control before those that don't."""
    return np.lexsort((-np.nan_to_num(scores.values("score", pick)), ~trackers(scores, pick)[1]))


def add_scores(result: Result, heads: Heads, scores: Scores, top: int) -> None:
    test, (q, significant) = held_out(scores.traces), trackers(scores)
    table = pd.DataFrame({"layer": heads.layer, "head": heads.head, "rank": np.argsort(ranked(scores)) + 1})
    for name in SUMS:
        table = table.join(pd.DataFrame([estimate.columns(name) for estimate in scores.estimates(name)]))
    n = len(scores.by_problem("score")[0])
    table = table.assign(q=q, significant=significant, n=n).dropna(axis=1, how="all")

    best: dict[str, Any] = {}
    said = {
        "score": "Best at tracking the number that a step needs",
        "from_question": "Fetching it from the question",
        "from_trace": "Fetching it from the trace's own lines",
        "numbers": "Most drawn to numbers, needed or not",
        "operators": "Most drawn to operators",
    }
    for name, words in said.items():
        if not np.isnan(chosen := scores.values(name, ~test)).all():
            order = ranked(scores, ~test) if name == "score" else np.argsort(-chosen)
            picks, reported = order[: min(3, top)], scores.estimates(name, test)
            best[name] = [{"layer": heads.layer[i], "head": heads.head[i], "score": reported[i]} for i in picks]
            finding = f"{words}: {', '.join(f'{heads.name(i)} {reported[i]}' for i in picks)} (held out)."
            if name in CONTRASTS and name != "score" and not scores.left.get(name, 0) > 0.01:
                finding += " Here that can't be told from attending by position, as it can with distractor chains."
            result.add(finding)

    halves = _split_half(scores, test)
    strong = int((significant & (scores.values("matched") >= STRONG)).sum())
    controlled = scores.left.get("score", 0) > 0.01
    result.add(
        f"{significant.sum()} of {len(heads)} heads track it with distance and recency matched, at a false-discovery "
        f"rate of {FALSE_DISCOVERY_RATE:.0%} (n={n}); {strong} of them by {STRONG} of their attention or more."
        + (" With so few problems even a strong head may not pass." if 2.0**n < 200 * len(heads) else "")
        if controlled
        else "Position alone tells which number is needed in these problems, so no head can be shown to track it.",
        f"The two halves of the problems agree on the scores with a correlation of {halves}.",
        tables={"heads": table},
        top=best,
        significant=int(significant.sum()),
        strong=strong,
        heads=len(heads),
        split_half=halves,
        left_after_matching=scores.left,
        sink_share=scores.of_set(range(len(heads)), "sink"),
    )


def _draws(scores: Scores, pick: np.ndarray, seed: int = 0) -> Float[np.ndarray, "draw head"]:
    """The scores, then those of each bootstrap draw."""
    sums, units = scores.by_problem("score", pick)
    if not len(sums):
        return np.full((DRAWS + 1, sums.shape[1]), np.nan)
    weights = np.vstack([np.ones(len(sums)), resamples(len(sums), seed)])
    return divide(weights @ sums, weights @ units)


def _split_half(scores: Scores, test: np.ndarray) -> Estimate:
    a, b = (x - x.mean(1, keepdims=True) for x in (_draws(scores, test, 0), _draws(scores, ~test, 1)))
    r = divide((a * b).sum(1), np.sqrt((a * a).sum(1) * (b * b).sum(1)))
    return around(r[0], r[1:], len(scores.by_problem("score")[0]))


def add_concentration(result: Result, heads: Heads, sets: dict[str, Scores]) -> None:
    """Heads are put in order on one half, and their share of the positive score is taken on the other."""
    rows, summary, few = [], {}, max(1, round(CLAIMED_SHARE_OF_HEADS * len(heads)))
    for name, scores in sets.items():
        test = held_out(scores.traces)
        positive, n = _draws(scores, test).clip(min=0), len(scores.by_problem("score", test)[0])
        shares = divide(positive, positive.sum(1, keepdims=True))
        if np.isnan(shares[0]).all():
            continue
        curve = shares[:, np.argsort(-np.nan_to_num(scores.values("score", ~test)))].cumsum(1)
        points = [around(curve[0, k], curve[1:, k], n) for k in range(len(heads))]
        rows += [
            {"copying": name, "share_of_heads": (k + 1) / len(heads), "n": n, **p.columns("share")}
            for k, p in enumerate(points)
        ]
        edges = [heads.depth[(shares.cumsum(1) >= level).argmax(1)] for level in (0.1, 0.9)]
        start, end = (around(edge[0], edge[1:], n) for edge in edges)
        summary[name] = {"share": points[few - 1], "heads": few, "band_start": start, "band_end": end}
        result.add(
            f"For {name}, the top {few / len(heads):.0%} of heads hold {points[few - 1]:.0%} of the score, "
            f"and its middle 80% lies between relative depths {start} and {end}."
        )
    result.add(tables={"concentration": pd.DataFrame(rows)}, concentration=summary)
