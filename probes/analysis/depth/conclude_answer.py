"""Where one pass gives out, and why: the verdict, by a rule that is fixed before any run."""

import math
from dataclasses import dataclass, replace
from itertools import pairwise
from typing import Any

import pandas as pd

from probes.analysis.common import best_constant
from probes.analysis.tidy import cells
from probes.analysis.typed import Detail
from probes.records import Estimate, Readings
from probes.stats.intervals import pool, proportion
from probes.stats.limit import find_limit, halfway
from probes.tasks.task import ALONE

from .chains import WHOLE, chain_rows
from .conclude_cause import (
    FEWEST_PAIRS,
    LARGE,
    UNDETERMINED,
    PairedCosts,
    at_length,
    cause_of,
    forms_table,
    paired_costs,
)
from .conclude_curve import DepthLimit, rise_in

GIVES_OUT = "gives out"
HOLDS = "holds throughout"
FAILS_AT_ONCE = "fails at one step"
"""The verdicts that answer the question. Each of the others says what is in the way."""
TOO_FEW = "too few problems"
NEEDS_DEEPER = "needs deeper chains"
NEEDS_ONE_STEP = "needs depth 1"
NEEDS_TWINS = "needs shallow twins"
RISES = "the curve rises"
SHORTCUT = "a shortcut solves the chains"
UNANSWERED = "outputs hold no answer"


@dataclass(frozen=True, kw_only=True)
class OnePass:
    """Of the first one-pass mode, on chains of set depth."""

    mode: str
    verdict: str
    task: str | None
    """The generator of the chains that a pilot planned. None where they are the run's own problems."""
    chance: float
    depths: list[int]
    costs: PairedCosts | None
    """None where there is no fall to explain, or no twins to explain it with."""
    one_pass_table: pd.DataFrame
    forms_table: pd.DataFrame | None
    limit: Detail[DepthLimit]
    """The summary has it under `limit`, and the next under `cause`."""
    cause: Detail[str]
    by_depth: Detail[dict[int, Estimate]]
    plan: Detail[dict[str, Any]]


def conclude_one_pass(readings: Readings) -> OnePass | None:
    """None if no mode answered chains of set depth in one pass."""
    if not readings.facts["one_pass"]:
        return None
    mode = readings.facts["one_pass"][0]
    plan = readings.facts["chains"]
    asked = readings.rows("chains", mode=mode)
    if plan["planned"]:
        return judge(asked[asked["form"].isin([WHOLE, ALONE])], asked, plan)
    traces = readings.traces_of(mode)
    if all(trace.problem.design == "set" and trace.depth for trace in traces):
        return judge(chain_rows(traces, WHOLE), asked, plan)
    return None


def judge(curve: pd.DataFrame, matched: pd.DataFrame, plan: dict[str, Any]) -> OnePass:
    """Both tables are of `chain_rows`. The limit is that of `curve`, and `matched` has chains beside their twins."""
    floor = best_constant(curve["gold_answer"].tolist())
    scores = {int(depth): pool(cell["right"], cell["family"]) for depth, cell in curve.groupby("depth")}
    by_depth = {depth: proportion(score) for depth, score in scores.items()}
    limit = _over_gaps(DepthLimit(**find_limit(scores, floor)._asdict()), list(scores))

    length = _compared_length(limit, matched)
    compared = at_length(matched, length) if length else None
    costs = paired_costs(compared, length) if length else None
    cause = cause_of(costs) if costs else UNDETERMINED
    verdict = _failed_control(curve, limit, by_depth, floor) or _verdict(limit, by_depth, cause, matched, plan)
    return OnePass(
        mode=curve["mode"].iloc[0],
        verdict=verdict,
        task=plan["task"],
        chance=floor,
        depths=list(by_depth),
        costs=costs,
        one_pass_table=pd.DataFrame(
            {"depth": d, "n": right.n, **cells(accuracy=right)} for d, right in by_depth.items()
        ),
        forms_table=forms_table(compared) if length else None,
        limit=limit,
        cause=cause if verdict == GIVES_OUT else UNDETERMINED,
        by_depth=by_depth,
        plan=plan,
    )


def _over_gaps(limit: DepthLimit, tested: list[int]) -> DepthLimit:
    """Nothing is known of depths that were not tested, so an end of the interval that lies among them moves out."""
    low = limit.depth.low
    high = limit.depth.high
    for before, after in pairwise(tested):
        if after - before > 1 and before < low < after:
            low = float(before)
        if after - before > 1 and before < high < after:
            high = float(after)
    return replace(limit, depth=limit.depth._replace(low=low, high=high))


def _has_all_forms(matched: pd.DataFrame) -> bool:
    return not matched.empty and bool((matched["form"] == ALONE).any())


def _compared_length(limit: DepthLimit, matched: pd.DataFrame) -> int | None:
    """The shortest past the limit that has twins, or else the longest. A pilot leaves only one to choose from."""
    if not limit.is_located or not _has_all_forms(matched):
        return None
    has_twins = matched["family"].isin(matched.loc[matched["form"] == ALONE, "family"])
    lengths = sorted(set(matched.loc[has_twins & (matched["form"] == WHOLE), "depth"]))
    return int(next((length for length in lengths if length > limit.depth.value), lengths[-1]))


def _failed_control(curve: pd.DataFrame, limit: DepthLimit, by_depth: dict[int, Estimate], floor: float) -> str | None:
    """What would make this limit something other than a limit of depth."""
    if rise_in(by_depth, floor):
        return RISES
    if limit.held and limit.held > 1:
        held = curve[curve["depth"] == limit.held]
        solved = held["shortcuts"].str.get_dummies("|").drop(columns="", errors="ignore")
        if any(proportion(solved[solver], held["family"]).low > halfway(floor) for solver in solved):
            return SHORTCUT
    if limit.is_located:
        failed = min(depth for depth in by_depth if depth > limit.depth.value)
        if 1 - curve.loc[curve["depth"] == failed, "answered"].mean() > LARGE:
            return UNANSWERED
    return None


def _verdict(
    limit: DepthLimit, by_depth: dict[int, Estimate], cause: str, matched: pd.DataFrame, plan: dict[str, Any]
) -> str:
    first = min(by_depth)
    last = max(by_depth)
    if limit.depth.high == -math.inf:
        if first > 1:
            return NEEDS_ONE_STEP
        return FAILS_AT_ONCE if by_depth[first].n >= FEWEST_PAIRS else TOO_FEW
    if limit.depth.low == math.inf:
        if last < plan["deepest"]:
            return NEEDS_DEEPER
        return HOLDS if by_depth[last].n >= FEWEST_PAIRS else TOO_FEW
    if not limit.is_located or limit.depth.high == math.inf:
        return TOO_FEW
    if not _has_all_forms(matched) and not plan["planned"]:
        return NEEDS_TWINS
    return TOO_FEW if cause == UNDETERMINED else GIVES_OUT
