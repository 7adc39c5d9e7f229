"""Choose a rule and a cap on one half of the problems, and score both on the other.

On the choosing half, the *contender* is the rule and setting that saves most tokens among those that lose no more
accuracy than the tolerance, and the *cap* is the cap that does. If every rule that saves tokens loses more, the
contender is the one that loses least. On the held-out half, the contender's gain over a cap of its own mean cost gives
the verdict:

    a rule      The gain's interval is above 0
    a cap       It is under `WORTH_HAVING`, or no rule saves any tokens
    unclear     Neither
    too few     A half has under `FEWEST_A_HALF` problems

What is advised is the contender under the first verdict, and otherwise the cap. Neither is advised if it was outside
the tolerance on the choosing half, or on the held-out one is clearly outside it or saves nothing.
"""

from dataclasses import dataclass
from typing import Literal

import pandas as pd

from probes.analysis.tidy import stacked
from probes.modes.exits import CAP, PROBE, ExitRule
from probes.records import Estimate, Readings

from . import PROBE_FILE
from .scoring import SETTINGS, ForcedThoughts

WORTH_HAVING = 0.05
FEWEST_A_HALF = 24

Verdict = Literal["a rule", "a cap", "unclear", "too few"]


@dataclass(frozen=True, kw_only=True)
class ScoredExit:
    """One rule and setting, on the held-out half."""

    stop: str
    """As `ask` takes it."""
    rule: str
    setting: float
    is_tolerable: bool
    tokens_saved: Estimate
    accuracy: Estimate
    cap_accuracy: Estimate
    gain: Estimate
    change: Estimate


@dataclass(frozen=True, kw_only=True)
class Exit:
    mode: str
    tolerance: float
    every: int
    verdict: Verdict
    stop: str | None
    """What is advised, as `ask` takes it. None is the full thought."""
    contender: ScoredExit | None
    cap: ScoredExit | None
    problems: dict[str, int]
    """In each half."""
    exit_table: pd.DataFrame
    """That of `score_exits`, for each `half`."""
    exit_probe_table: pd.DataFrame


def conclude(readings: Readings) -> Exit:
    """By the rule above."""
    checks = readings.rows("checks")
    checks = checks.assign(problem=checks["family"], sample=checks["id"])  # a family's problems are resampled together
    tolerance = readings.facts["tolerance"]
    every = readings.facts["every"]
    halves = {"choosing": checks[~checks["held_out"]], "held out": checks[checks["held_out"]]}
    problems = {half: rows["family"].nunique() for half, rows in halves.items()}
    thoughts = {half: ForcedThoughts(rows) for half, rows in halves.items() if len(rows)}
    tables = {}
    for half, own in thoughts.items():
        tables[half] = pd.DataFrame({"half": half} | own.row(rule, setting) for rule, setting in own.rules())

    contender = None
    cap = None
    if len(thoughts) == 2:
        saving = tables["choosing"].query("tokens_saved > 0")
        contender = _scored(saving[saving["rule"].isin(SETTINGS)], thoughts["held out"], tolerance, every)
        cap = _scored(saving[saving["rule"] == CAP], thoughts["held out"], tolerance, every)
    verdict = _verdict(contender, min(problems.values()))
    candidates = [contender, cap] if verdict == "a rule" else [cap]
    advised = [one.stop for one in candidates if one and one.is_tolerable and verdict != "too few"]
    return Exit(
        mode=readings.facts["mode"],
        tolerance=tolerance,
        every=every,
        verdict=verdict,
        stop=advised[0] if advised else None,
        contender=contender,
        cap=cap,
        problems=problems,
        exit_table=stacked(tables.values()),
        exit_probe_table=readings.rows("probe"),
    )


def _scored(choices: pd.DataFrame, held_out: ForcedThoughts, tolerance: float, every: int) -> ScoredExit | None:
    """The best of these rows of the choosing half."""
    if choices.empty:
        return None
    within = choices[choices["change"] >= -tolerance - 1e-9]
    ranked = within.sort_values("tokens_saved") if len(within) else choices.sort_values(["change", "tokens_saved"])
    rule, setting = ranked.iloc[-1][["rule", "setting"]]
    estimates = held_out.estimates(rule, setting)
    holds = estimates["change"].high >= -tolerance and estimates["tokens_saved"].value > 0
    return ScoredExit(
        stop=str(ExitRule(rule, float(setting), every, PROBE_FILE if rule == PROBE else None)),
        rule=rule,
        setting=float(setting),
        is_tolerable=bool(len(within) and holds),
        **estimates,
    )


def _verdict(contender: ScoredExit | None, fewest: int) -> Verdict:
    if fewest < FEWEST_A_HALF:
        return "too few"
    if contender and contender.gain.low > 0:
        return "a rule"
    return "a cap" if not contender or contender.gain.high < WORTH_HAVING else "unclear"
