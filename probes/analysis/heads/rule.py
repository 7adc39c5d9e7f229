"""The rule that names heads and judges them. Its sizes were fixed before any run that it judges: never loosen them."""

from typing import Literal

import numpy as np
import pandas as pd

from probes.analysis.common import held_out
from probes.analysis.tidy import as_array
from probes.records import Estimate
from probes.records.result import FEWEST_FOR_INTERVAL
from probes.stats.inference import discoveries
from probes.stats.intervals import divide, gain, pool

from .scores import Scores

STRONG = 0.1
"""With many problems, the faintest preference is significant. This much of a head's attention is also large."""
CONFIRMED = 0.05
"""What a chosen head must clearly exceed on the held-out chains."""
MOSTLY = 0.5
"""Of the named heads' score, the share that words must keep for them to be copying heads."""
PARTLY = (0.25, 0.75)
NEEDED = 0.05
"""The share of steps that the named heads' ablation must clearly break, beyond what random heads' does."""
NOT_NEEDED = 0.15
"""They are not needed only if that share is clearly under this."""

# The sets of heads that are ablated for the answer.
NAMED = "named"
RANDOM = "random"

Kind = Literal["copying", "numbers", "partly"]


def chosen(scores: Scores) -> list[int]:
    """The heads that score `STRONG` on the choosing half, both plainly and with position matched, best first. They
    are never more than half of all, so that random heads can match them."""
    choosing = ~held_out(scores.traces)
    is_strong = (scores.values("score", choosing) >= STRONG) & (scores.values("matched", choosing) >= STRONG)
    strong = [head for head in scores.best_first("score", choosing) if is_strong[head]]
    return strong[: len(is_strong) // 2]


def named(scores: Scores) -> list[int]:
    """The chosen heads whose matched score on the held-out half is above `CONFIRMED`, by a sign-flip test with false
    discoveries held to 5%."""
    candidates = chosen(scores)
    sums, units = scores.by_problem("matched", held_out(scores.traces))
    if not candidates or len(sums) < FEWEST_FOR_INTERVAL:
        return []
    _, passed = discoveries(sums[:, candidates] - CONFIRMED * units)
    return [head for head, is_confirmed in zip(candidates, passed, strict=True) if is_confirmed]


def none_tracks(scores: Scores) -> bool:
    """Whether every head's interval lies under `STRONG`, plainly or with position matched."""
    plain, matched = (np.array([_ends(one)[1] for one in scores.estimates(name)]) for name in ("score", "matched"))
    return bool(((plain < STRONG) | (matched < STRONG)).all())


def kind_of(kept: Estimate) -> Kind | None:
    """What heads are, from the share of their score that they keep on words. None if the interval can't tell."""
    low, high = _ends(kept)
    if low > MOSTLY:
        return "copying"
    if high < MOSTLY:
        return "numbers"
    return "partly" if PARTLY[0] < low and high < PARTLY[1] else None


def broken_shares(rows: pd.DataFrame, kind: str) -> np.ndarray:
    """For each chain with a step that the unedited model gets right, the share of such steps that go wrong when the
    sets of this kind are ablated."""
    of_kind = rows[(rows["set"] == kind) & (rows["steps_right"] > 0)]
    if of_kind.empty:
        return np.empty(0)
    broken, right = (as_array(of_kind, column, "id", "draw").mean(1) for column in ("steps_broken", "steps_right"))
    return pool(divide(broken, right), of_kind.drop_duplicates("id")["family"])


def excess_broken(rows: pd.DataFrame) -> Estimate:
    """The share of steps that the named heads' ablation breaks, less the share that random heads' does."""
    return gain(broken_shares(rows, NAMED) - broken_shares(rows, RANDOM))


def is_needed(excess: Estimate) -> bool | None:
    """None if the interval can't tell."""
    if excess.n < FEWEST_FOR_INTERVAL:
        return None
    if excess.low > NEEDED:
        return True
    return False if excess.high < NOT_NEEDED else None


def leaders(estimates: pd.DataFrame, count: int) -> list[int]:
    """The heads whose ablation the backward pass expects to cost most. They have no part in the verdict."""
    fall = as_array(estimates, "fall", "id", ["layer", "head"]).mean(0)
    return np.argsort(-fall, kind="stable")[:count].tolist()


def _ends(estimate: Estimate) -> tuple[float, float]:
    """Enough problems that all agree have no interval, and are taken at their value."""
    if estimate.n >= FEWEST_FOR_INTERVAL and np.isnan(estimate.low):
        return estimate.value, estimate.value
    return estimate.low, estimate.high
