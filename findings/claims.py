"""The claims, and the rule that decides each.

A claim is a figure that must clear a bar. It is supported if its whole interval is above the bar, and refuted if the
whole interval is under the floor. Of these two verdicts only one can be wrong, whatever the truth, so each end of an
interval is allowed 5% / 13 of error, and all thirteen claims together 5%.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import pandas as pd
from scipy import stats

from probes.analysis.budget import CUT, WAIT
from probes.analysis.budget.conclude import right_by_budget
from probes.analysis.common import paired, rightness
from probes.analysis.depth.chains import WHOLE
from probes.analysis.depth.conclude_cause import at_length
from probes.analysis.hops.terms import BACK_PATCH
from probes.analysis.registry import find
from probes.records import Estimate
from probes.runs.run import Run
from probes.stats.intervals import gain, pool
from probes.tasks.task import ANYWHERE

N_CLAIMS = 13
TAIL = 0.05 / N_CLAIMS
Z = float(stats.norm.isf(TAIL))
WORTH = 0.10
"""The least change in accuracy that is worth having. A run of n pairs, of which a share d disagree, finds it four times
in five if n ≥ d ((Z + 0.84) / WORTH)². That is 123 pairs for d = 0.1, and 197 for d = 0.16."""
SUPPORTED = "supported"
REFUTED = "refuted"


class Claim(NamedTuple):
    words: str
    run: str
    measure: Callable[[Run], Estimate]
    said: str
    """A sentence with `{}` for the measure. A format of `points` gives percentage points."""
    bar: float
    floor: float
    figure: str
    is_after_the_fact: bool = False
    """Whether its rule was chosen with its run in view."""
    on_a_gpu: str = ""
    """A command that would decide it, if its run does not."""
    baseline: Callable[[Run], str] | None = None
    """Gives a sentence that the measure is to be read against."""

    def verdict(self, found: Estimate) -> str | None:
        """None where the interval allows both."""
        if found.low > self.bar:
            return SUPPORTED
        return REFUTED if found.high < self.floor else None


def widened(found: Estimate) -> Estimate:
    """A 95% interval, widened on each side as Student's would be. Paired gains are worked out anew instead."""
    factor = stats.t.isf(TAIL, found.n - 1) / stats.t.isf(0.025, found.n - 1)
    low = found.value - factor * (found.value - found.low)
    return found._replace(low=low, high=found.value + factor * (found.high - found.value))


def _typed(run: Run, name: str) -> Any:
    analysis = find(name)
    assert analysis
    return analysis.typed(run.results[name])


def _cliff(run: Run) -> Estimate:
    right = at_length(run.readings["depth"].rows("chains"), 2).pivot_table("right", "family", "form")
    return gain(right[ANYWHERE] - right[WHOLE], Z)


def _over_one_pass(mode: str) -> Callable[[Run], Estimate]:
    def measure(run: Run) -> Estimate:
        ours, at_once = (run.readings["depth"].traces_of(name) for name in (mode, "direct"))
        return gain(paired(ours, at_once, rightness(ours), rightness(at_once)), Z)

    return measure


def _budget(run: Run) -> Estimate:
    right = right_by_budget(run.readings["budget"])
    return gain(right[CUT, 640] - right[CUT, 160], Z)


def _wait(run: Run) -> Estimate:
    right = right_by_budget(run.readings["budget"])
    return gain(right[WAIT, 640] - right[CUT, 640], Z)


def _heads_needed(run: Run) -> Estimate:
    return widened(_typed(run, "heads").verdict.need.excess).within(-1, 1)


def _lost_with_words(run: Run) -> Estimate:
    kept = widened(_typed(run, "heads").verdict.kept_on_words)
    return Estimate(1 - kept.value, 1 - kept.high, 1 - kept.low, kept.n)


def _costliest_layer(run: Run) -> Estimate:
    """The layer whose interval reaches highest, so that a refutation holds of each."""
    table = run.tables["needed"].query("not ruins_copying")
    return max((widened(_cell(row, "difference")) for _, row in table.iterrows()), key=lambda found: found.high)


def _entropy_over_length(run: Run) -> Estimate:
    return widened(_typed(run, "entropy").lead_over_length)


def _after_settling(run: Run) -> Estimate:
    return widened(_typed(run, "entropy").thought_settling.share_after).within(0, 1)


def _after_stating(run: Run) -> str:
    share = _typed(run, "entropy").thought_settling.share_after_stated.value
    return f"The share that comes after the answer is first stated is {share:.0%}."


def _rule_over_cap(run: Run) -> Estimate:
    return widened(_typed(run, "exit").contender.gain)


def _removal(run: Run) -> Estimate:
    rows = run.readings["layers"].rows("rewritten", removed=1, mode="think")
    return gain(pool(rows["right"] - rows["right_before"], rows["family"]), Z)


def _back_patching(run: Run) -> Estimate:
    rows = run.readings["hops"].rows("rescues", intervention=BACK_PATCH, held_out=True)
    return gain(pool(rows["rescued"] - rows["sham"], rows["family"]), Z)


def _cell(row: pd.Series, name: str) -> Estimate:
    return Estimate(row[name], row[f"{name}_low"], row[f"{name}_high"], int(row["n"]))


_QWEN = "model=qwen3-8b task=math500"
CLAIMS = [
    Claim(
        "One pass falls off a cliff with depth, at equal length",
        "cliff",
        _cliff,
        "Among two permutations, to need both rather than one costs SmolLM3-3B {:points}",
        bar=0.25,
        floor=0.25,
        figure="one_pass",
    ),
    Claim(
        "Filler tokens stand in for steps",
        "filler",
        _over_one_pass("filler"),
        "On two-step sums, filler as long as the worked solution changes Granite's accuracy by {:points}",
        bar=0,
        floor=WORTH,
        figure="depth",
        on_a_gpu="probes experiment=depth model=qwen3-8b 'modes=[direct,filler]' n=1000",
    ),
    Claim(
        "Thinking beats one pass",
        "granite-math500",
        _over_one_pass("native"),
        "On MATH-500, thinking raises Granite's accuracy by {:points}",
        bar=0,
        floor=WORTH,
        figure="depth",
        is_after_the_fact=True,
    ),
    Claim(
        "A larger budget buys accuracy",
        "budget",
        _budget,
        "On MATH-500, a budget of 640 tokens in place of 160 changes Granite's accuracy by {:points}",
        bar=0,
        floor=WORTH,
        figure="budget",
    ),
    Claim(
        '"Wait" buys more',
        "budget",
        _wait,
        'To hold the thought open with "Wait" until those 640 tokens changes it by {:points}',
        bar=0,
        floor=WORTH,
        figure="budget",
        on_a_gpu=f"probes experiment=budget {_QWEN} n=500",
    ),
    Claim(
        "Steps need the heads that track numbers",
        "granite-math500",
        _heads_needed,
        "Ablating Granite's tracking heads breaks {:points} more of its right steps than ablating random ones does",
        bar=0,
        floor=WORTH,
        figure="need",
        is_after_the_fact=True,
    ),
    Claim(
        "Those heads are specific to numbers",
        "granite-math500",
        _lost_with_words,
        "With words in place of numbers, they lose {:.0%} of their tracking",
        bar=0.5,
        floor=0.5,
        figure="need",
        is_after_the_fact=True,
    ),
    Claim(
        "One or two layers carry the reasoning",
        "granite-math500",
        _costliest_layer,
        "Of the 12 layers that a screen ranks first, the costliest to skip takes {:.0%} of the probability from the "
        "values that Granite computes, beyond what it takes from copying",
        bar=0.5,
        floor=0.5,
        figure="needed",
        is_after_the_fact=True,
        on_a_gpu=f"probes experiment=layers {_QWEN} n=200 layers.confirm_n=200 layers.smaller=false",
    ),
    Claim(
        "Mean entropy warns of a wrong answer better than length does",
        "granite-math500",
        _entropy_over_length,
        "In Granite's thoughts, its AUROC less that of length alone is {:+.2f}",
        bar=0,
        floor=0,
        figure="warnings",
        is_after_the_fact=True,
        on_a_gpu=f"probes experiment=entropy {_QWEN} n=500",
    ),
    Claim(
        "Most of a thought comes after its answer has settled",
        "granite-math500",
        _after_settling,
        "In Granite's thoughts on MATH-500, that share is {:.0%}",
        bar=0.5,
        floor=0.5,
        figure="thoughts",
        is_after_the_fact=True,
        on_a_gpu=f"probes experiment=entropy {_QWEN} n=200",
        baseline=_after_stating,
    ),
    Claim(
        "A rule for early exit beats a fixed cap",
        "exit",
        _rule_over_cap,
        "The best rule gains {:points} over a cap of the same cost",
        bar=0,
        floor=WORTH,
        figure="early_exit",
        is_after_the_fact=True,
        on_a_gpu=f"probes experiment=exit {_QWEN} n=500",
    ),
    Claim(
        "Some layer can be dropped at little cost to reasoning",
        "smaller",
        _removal,
        "Without the block whose removal costs least, SmolLM2-1.7B's accuracy with steps changes by {:points}",
        bar=-0.05,
        floor=-0.05,
        figure="removal",
        is_after_the_fact=True,
    ),
    Claim(
        "Back-patching mends one-pass failures",
        "hops-permutation",
        _back_patching,
        "On two permutations, back-patching mends {:points} more of SmolLM3-3B's failures than its sham does",
        bar=0,
        floor=2 * WORTH,
        figure="hops_rescue",
        on_a_gpu="probes experiment=hops model=qwen3-8b task=permutation hops.rescue_n=300",
    ),
]

UNTESTED = {
    "The number of layers sets the cliff, and looped passes do as well as parameters": "probes experiment=scaling "
    "scaling.looped=true scaling.seeds=8 scaling.steps=20000",
    "A middle layer oscillates once a step": "probes experiment=layers model=qwen3-8b",
    "The answer rests on the steps that were written": f"probes experiment=faithfulness {_QWEN} n=100",
    "Marked sections and other recipes raise accuracy": f"probes experiment=strategies {_QWEN} n=500",
    "Health scores tell sound reasoning from imitation": f"probes experiment=health {_QWEN} n=500",
    "Routing by depth keeps thinking's accuracy at a fraction of its cost": "probes experiment=depth model=qwen3-8b "
    "n=200",
    "Tuning MLPs buys quick answers, tuning attention buys reasoning, and GRPO finds more": "probes -m "
    "experiment=train model=qwen2.5-7b train.method=answers,steps,grpo train.parts=mlp,attention seed=0,1,2 n=100",
}
"""Claims that two cores can't decide, each with the command that would."""
