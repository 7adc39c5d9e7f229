"""The claims, and the rule that decides each.

A claim is a figure that must clear a bar. It is supported if its whole interval is above the bar, and refuted if the
whole interval is under the floor. Of these two verdicts only one can be wrong, whatever the truth, so each end of an
interval is allowed 5% / 13 of error, and all thirteen claims together 5%.
"""

from typing import NamedTuple

from scipy import stats

N_CLAIMS = 13
Z = float(stats.norm.isf(0.05 / N_CLAIMS))
WORTH = 0.10
"""The least change in accuracy that is worth having. A run of n pairs, of which a share d disagree, finds it four times
in five if n ≥ d ((Z + 0.84) / WORTH)². That is 123 pairs for d = 0.1, and 197 for d = 0.16."""


class Rule(NamedTuple):
    figure: str
    command: str
    bar: float
    floor: float


RULES = {
    "cliff": Rule(
        "one-pass accuracy of a shallow twin, less that of its problem of two steps",
        "experiment=depth model=smollm3-3b model.dtype=bfloat16 task=permutation modes=[direct] depths=[1,2] n=100 "
        "depth.wordings=1 seed=1",
        0.25,
        0.25,
    ),
    "filler": Rule(
        "accuracy after filler, less that in one pass",
        "experiment=depth model=granite3.3-2b model.dtype=bfloat16 modes=[direct,filler] depths=[2] n=200 "
        "depth.wordings=1 depth.grid=0 seed=1",
        0,
        WORTH,
    ),
    "budget": Rule(
        "accuracy at the largest budget, less that at a quarter of it",
        "experiment=budget model=granite3.3-2b model.dtype=bfloat16 task=math500 n=128 "
        "budget.budgets=[0,160,320,640] seed=1",
        0,
        WORTH,
    ),
    "wait": Rule("at the largest budget, accuracy when held open, less that when cut", "as for budget", 0, WORTH),
    "late": Rule(
        "failures that back-patching mends, less those that its sham does",
        "experiment=hops model=smollm3-3b model.dtype=bfloat16 task=permutation modes=[direct] depths=[1,2] "
        "hops.layers=6 hops.causal_n=8",
        0,
        2 * WORTH,
    ),
}
