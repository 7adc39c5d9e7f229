"""The verdict of `rule.py`: which heads track numbers, whether they only copy, and whether they are needed."""

from dataclasses import dataclass
from typing import Any, Literal

import numpy as np
import pandas as pd

from probes.analysis.common import held_out, owners
from probes.analysis.tidy import as_array, cells, columns
from probes.analysis.typed import Detail
from probes.records import Estimate, Readings
from probes.records.result import FEWEST_FOR_INTERVAL
from probes.stats.inference import rank_correlation
from probes.stats.intervals import NOTHING, bootstrap, means, pool, proportion, ratios

from .rule import NAMED, RANDOM, Kind, broken_shares, excess_broken, is_needed, kind_of, none_tracks
from .scores import LEAST_LEFT, Heads, Scores

Missing = Literal["chains", "position", "heads", "words", "kind", "steps", "need"]


@dataclass(frozen=True, kw_only=True)
class HeadsNeed:
    """Of the steps that the unedited model gets right, the share that mean ablation breaks."""

    named: Estimate
    random: Estimate
    excess: Estimate
    """Named less random, on the same chains."""
    random_sets: int
    borrowed: int
    """The most heads of a random set that are from other layers."""
    need_table: pd.DataFrame


@dataclass(frozen=True, kw_only=True)
class NamedHeads:
    """Every estimate but the last two is on the held-out chains."""

    missing: Missing | None
    """What keeps the question open, or None if it is answered."""
    heads: list[str]
    n: int
    """Held-out chains."""
    score: Estimate = NOTHING
    """The named heads' mean."""
    kept_on_words: Estimate = NOTHING
    """Their score with words for numbers, over their score on numbers."""
    kind: Kind | None = None
    need: HeadsNeed | None = None
    needed: bool | None = None
    own_score: Estimate = NOTHING
    """Their mean score on the model's own traces."""
    own_score_of_others: Estimate = NOTHING
    chains: Detail[dict[str, Any] | None] = None
    causal_n: Detail[int] = 0


def conclude_verdict(readings: Readings, heads: Heads, numbers: Scores, words: Scores, own: Scores) -> NamedHeads:
    """`numbers` and `words` are the scores on the chains."""
    facts = readings.facts
    if not facts["chains"]:
        return NamedHeads(missing="chains", heads=[], n=0)
    named = facts["named"]
    test = held_out(numbers.traces)
    n = numbers.count("score", test)
    how = {"chains": facts["chains"], "causal_n": facts["causal_n"]}
    if not named:
        return NamedHeads(missing=_why_none(numbers, n, facts["left_after_matching"]), heads=[], n=n, **how)

    kept = _kept_on_words(named, numbers, words)
    kind = kind_of(kept)
    need = _need(readings.rows("need"))
    needed = is_needed(need.excess) if need else None
    missing: Missing | None = None
    if not kept.n:
        missing = "words"
    elif not need:
        missing = "steps"
    elif needed is None:
        missing = "need"
    elif kind is None:
        missing = "kind"
    return NamedHeads(
        missing=missing,
        heads=[heads.name(head) for head in named],
        n=n,
        score=numbers.of_set(named, "score", test),
        kept_on_words=kept,
        kind=kind,
        need=need,
        needed=needed,
        own_score=own.of_set(named, "score"),
        own_score_of_others=own.of_set([head for head in range(len(heads)) if head not in named], "score"),
        **how,
    )


def _why_none(scores: Scores, n: int, left: dict[str, float | None]) -> Missing | None:
    """None if it is clear that no head tracks."""
    if n < FEWEST_FOR_INTERVAL:
        return "heads"
    if none_tracks(scores):
        return None
    return "heads" if (left["score"] or 0) > LEAST_LEFT else "position"


def _kept_on_words(named: list[int], numbers: Scores, words: Scores) -> Estimate:
    """Σ score on words / Σ score on numbers, over the held-out chains that have both."""
    test = np.flatnonzero(held_out(words.traces)).tolist()
    if not test:
        return NOTHING
    words = words.taken(test)
    row_of = {trace.id: row for row, trace in enumerate(numbers.traces)}
    numbers = numbers.taken([row_of[trace.id] for trace in words.traces])
    on_words, on_numbers = (pool(scores.by_trace(named), owners(words.traces)) for scores in (words, numbers))
    has_both = ~np.isnan(on_words + on_numbers)
    (kept,) = ratios(on_words[has_both, None], on_numbers[has_both, None])
    return kept._replace(n=int(has_both.sum()))


def _need(rows: pd.DataFrame) -> HeadsNeed | None:
    """None if the unedited model gets no step right."""
    if rows.empty or not rows["steps_right"].any():
        return None
    broken = {kind: proportion(broken_shares(rows, kind)) for kind in (NAMED, RANDOM)}
    random_rows = rows[(rows["set"] == RANDOM) & (rows["steps_right"] > 0)]
    k = int(rows["k"].iloc[0])
    table = [{"set": kind, "k": k, "n": share.n, **cells(broken=share)} for kind, share in broken.items()]
    return HeadsNeed(
        named=broken[NAMED],
        random=broken[RANDOM],
        excess=excess_broken(rows),
        random_sets=len({frozenset(names.split(", ")) for names in random_rows["heads"]}),
        borrowed=int(random_rows["borrowed"].max()),
        need_table=pd.DataFrame(table),
    )


@dataclass(frozen=True, kw_only=True)
class HeadScreen:
    """One backward pass estimates what ablating each head alone would cost. Its leaders are then really ablated."""

    agreement: Estimate
    """The rank correlation, over the leaders, between the estimate and the real cost on other chains."""
    leaders: dict[str, Estimate]
    """In the order of the estimate, each with its real cost in nats a chain."""
    by_head: Detail[pd.DataFrame]


def conclude_screen(readings: Readings, heads: Heads) -> HeadScreen | None:
    """None if no head was ablated."""
    singles = readings.rows("singles")
    if singles.empty:
        return None
    estimated = as_array(readings.rows("estimates"), "fall", "id", ["layer", "head"]).mean(0)
    leaders = singles["draw"].unique().tolist()
    real = pool(as_array(singles, "fall", "id", "draw"), singles.drop_duplicates("id")["family"])
    costs = means(real)
    return HeadScreen(
        agreement=bootstrap(lambda pick: rank_correlation(estimated[leaders], real[pick].sum(0)), len(real)),
        leaders=dict(zip(map(heads.name, leaders), costs, strict=True)),
        by_head=pd.DataFrame({"estimated_cost": estimated}).join(columns(cost=costs).set_axis(leaders)),
    )
