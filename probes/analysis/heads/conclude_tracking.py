"""Rank the heads, test each with position matched, and see how few of them hold the score."""

from dataclasses import dataclass

import numpy as np
import pandas as pd
from jaxtyping import Bool, Float

from probes.analysis.common import held_out
from probes.analysis.tidy import cells, columns
from probes.analysis.typed import Detail
from probes.records import Estimate
from probes.stats.intervals import DRAWS, around, divide, resamples

from .rule import STRONG
from .scores import SUMS, Heads, Pick, Scores, ranked, trackers

CLAIMED_SHARE_OF_HEADS = 0.07
RANKED_BY = ("score", "from_question", "from_trace", "numbers", "operators")
_NAMED = 3


@dataclass(frozen=True, kw_only=True)
class Head:
    layer: int
    head: int
    score: Estimate
    """On the held-out half."""


@dataclass(frozen=True, kw_only=True)
class Tracking:
    top: dict[str, list[Head]]
    """By each of `RANKED_BY`, the best on the choosing half."""
    significant: int
    strong: int
    heads: int
    split_half: Estimate
    left_after_matching: dict[str, float]
    sink_share: Estimate
    n: Detail[int]
    has_both_halves: Detail[bool]
    by_head: Detail[pd.DataFrame]


def conclude_tracking(heads: Heads, scores: Scores, top: int, left: dict[str, float | None]) -> Tracking:
    """`left` is the share of each contrast that remains once position is matched."""
    test = held_out(scores.traces)
    q, significant = trackers(scores)
    n = scores.count("score")
    by_head = heads.axis().assign(rank=np.argsort(ranked(scores)) + 1)
    by_head = by_head.join(columns(**{name: scores.estimates(name) for name in SUMS}))
    by_head = by_head.assign(q=q, significant=significant, n=n, held_out_n=scores.count("score", test))
    by_head = by_head.join(columns(**{f"held_out_{name}": scores.estimates(name, test) for name in RANKED_BY}))
    return Tracking(
        top=_best(heads, scores, test, min(_NAMED, top)),
        significant=int(significant.sum()),
        strong=int((significant & (scores.values("matched") >= STRONG)).sum()),
        heads=len(heads),
        split_half=_split_half(scores, test),
        left_after_matching={name: np.nan if share is None else share for name, share in left.items()},
        sink_share=scores.of_set(range(len(heads)), "sink"),
        n=n,
        has_both_halves=bool(scores.count("score", test) and scores.count("score", ~test)),
        by_head=by_head.dropna(axis=1, how="all"),
    )


def _best(heads: Heads, scores: Scores, test: Bool[np.ndarray, "trace"], count: int) -> dict[str, list[Head]]:
    best = {}
    for name in RANKED_BY:
        choosing = scores.values(name, ~test)
        if np.isnan(choosing).all():
            continue
        order = ranked(scores, ~test) if name == "score" else np.argsort(-choosing)
        reported = scores.estimates(name, test)
        chosen = order[:count].tolist()
        best[name] = [Head(layer=heads.layer[i], head=heads.head[i], score=reported[i]) for i in chosen]
    return best


def _draws(scores: Scores, pick: Pick, seed: int = 0) -> Float[np.ndarray, "draw head"]:
    """The scores, then those of each bootstrap draw."""
    sums, units = scores.by_problem("score", pick)
    if not len(sums):
        return np.full((DRAWS + 1, sums.shape[1]), np.nan)
    weights = np.vstack([np.ones(len(sums)), resamples(len(sums), seed)])
    return divide(weights @ sums, weights @ units)


def _from_draws(draws: Float[np.ndarray, "draw"], n: int) -> Estimate:
    return around(draws[0], draws[1:], n)


def _split_half(scores: Scores, test: Bool[np.ndarray, "trace"]) -> Estimate:
    """Pearson's correlation, over heads, between their scores on the two halves of the problems."""
    first = _draws(scores, test, seed=0)
    second = _draws(scores, ~test, seed=1)
    first = first - first.mean(1, keepdims=True)
    second = second - second.mean(1, keepdims=True)
    correlation = divide((first * second).sum(1), np.sqrt((first**2).sum(1) * (second**2).sum(1)))
    return _from_draws(correlation, scores.count("score"))


@dataclass(frozen=True, kw_only=True)
class Concentration:
    share: Estimate
    """Of all positive score, in the top `heads`."""
    heads: int
    band_start: Estimate
    band_end: Estimate
    """Relative depths, between which the middle 80% of the positive score lies."""


@dataclass(frozen=True, kw_only=True)
class Concentrations:
    concentration: dict[str, Concentration]
    """For numbers, and for words."""
    concentration_table: pd.DataFrame


def conclude_concentration(heads: Heads, copied: dict[str, Scores]) -> Concentrations:
    """share(k) = (positive score of the top k heads) / (positive score of all heads).

    Heads are put in order on one half of the problems, and their share is taken on the other.
    """
    few = max(1, round(CLAIMED_SHARE_OF_HEADS * len(heads)))
    found = {}
    rows = []
    for name, scores in copied.items():
        test = held_out(scores.traces)
        n = scores.count("score", test)
        positive = _draws(scores, test).clip(min=0)
        shares = divide(positive, positive.sum(1, keepdims=True))
        if np.isnan(shares[0]).all():
            continue

        by_rank = shares[:, scores.best_first("score", ~test)].cumsum(1)
        curve = [_from_draws(draws, n) for draws in by_rank.T]
        for k, share in enumerate(curve, 1):
            rows.append({"copying": name, "share_of_heads": k / len(heads), "n": n, **cells(share=share)})
        by_depth = shares.cumsum(1)
        found[name] = Concentration(
            share=curve[few - 1],
            heads=few,
            band_start=_from_draws(heads.relative_depth[(by_depth >= 0.1).argmax(1)], n),
            band_end=_from_draws(heads.relative_depth[(by_depth >= 0.9).argmax(1)], n),
        )
    return Concentrations(concentration=found, concentration_table=pd.DataFrame(rows))
