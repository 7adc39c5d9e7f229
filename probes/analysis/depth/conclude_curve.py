"""Each mode's accuracy by depth, and its limit."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import combinations
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from probes.analysis.common import accuracy, by_depth, chance, over_problems, owners, problems_of
from probes.analysis.tidy import cells
from probes.analysis.typed import Detail, Merged
from probes.records import Estimate, Readings, Trace
from probes.records.trace import CUT_OFF, RIGHT
from probes.stats.intervals import pool, proportion
from probes.stats.limit import LOCATED, find_limit, halfway


@dataclass(frozen=True, kw_only=True)
class DepthLimit:
    depth: Merged[Estimate]
    """In steps: where accuracy falls through halfway from chance to 100%."""
    status: str
    held: int | None
    """The deepest tested depth that held."""
    slope: Estimate
    """Accuracy lost in a step of depth, where the curve crosses."""

    @property
    def is_located(self) -> bool:
        """Whether the curve crosses within the tested depths."""
        return self.status == LOCATED


class Rise(NamedTuple):
    fails: int
    holds: int


@dataclass(frozen=True, kw_only=True)
class Curve:
    """What qualifies one mode's limit."""

    by_depth: dict[int, Estimate]
    has_limit: bool
    """Whether the limit is that of this curve."""
    rise: Rise | None
    limit_at_best: DepthLimit | None
    """If every cut-off trace were right."""
    accuracy_at_best: Estimate
    traces: int
    cut_off: int
    looped: int


@dataclass(frozen=True, kw_only=True)
class Curves:
    limit: dict[str, DepthLimit]
    """By mode, where the problems have depths. That of one pass is of planned chains, where there are any."""
    accuracy: dict[str, Estimate]
    chance: float
    design: str
    one_token_answers: float
    """A share of the problems."""
    depth_table: pd.DataFrame
    curves: Detail[dict[str, Curve]]
    has_one_pass: Detail[bool]


def conclude_curves(readings: Readings, on_chains: Mapping[str, DepthLimit] | None = None) -> Curves:
    """Accuracy at each depth, and each mode's limit, against the best constant answer as the baseline. A mode whose
    limit was found `on_chains` keeps that one."""
    problems = problems_of(readings.traces)
    floor = chance(problems)
    traces = {mode: readings.traces_of(mode) for mode in readings.facts["modes"]}
    limits = dict(on_chains or {})
    rows = []
    for mode, asked in traces.items():
        limit = limit_of(asked, floor) if mode not in limits and has_own_limit(readings, mode) else None
        if limit:
            limits[mode] = limit
        rows += _rows(mode, asked, readings.rows("answers", mode=mode))
    return Curves(
        limit=limits,
        accuracy={mode: accuracy(asked) for mode, asked in traces.items()},
        chance=floor,
        design=problems[0].design,
        one_token_answers=readings.facts["one_token_answers"],
        depth_table=pd.DataFrame(rows).astype({"depth": "Int64"}),
        curves={mode: _curve(asked, floor, has_own_limit(readings, mode)) for mode, asked in traces.items()},
        has_one_pass=bool(readings.facts["one_pass"]),
    )


def has_own_limit(readings: Readings, mode: str) -> bool:
    """Whether the run's own problems give this mode's limit. Where chains were planned, they give that of one pass,
    and a data set's would be of another task."""
    if not readings.facts["chains"]["planned"]:
        return True
    return mode != readings.facts["one_pass"][0] and readings.traces[0].problem.design != "observed"


def limit_of(traces: Sequence[Trace], floor: float, cut_off_counts: bool = False) -> DepthLimit | None:
    """None if no problem has a depth. `floor` is chance."""
    scores = {}
    for depth, cell in by_depth(traces).items():
        if depth is not None:
            counted = [bool(trace.correct) or (cut_off_counts and trace.cut_off) for trace in cell]
            scores[depth] = pool(counted, owners(cell))
    return DepthLimit(**find_limit(scores, floor)._asdict()) if scores else None


def margin(answers: pd.DataFrame) -> pd.Series:
    """((gold − other) + (twin_gold − twin_other)) / 2, in nats.

    Each half is how far the model prefers a problem's own answer to its twin's. In their mean, a mere liking for one
    of the two answers cancels.
    """
    on_problem = answers["gold"] - answers["other"]
    on_twin = answers["twin_gold"] - answers["twin_other"]
    return (on_problem + on_twin) / 2


def _rows(mode: str, traces: list[Trace], answers: pd.DataFrame) -> list[dict[str, Any]]:
    """`answers` has a row for each trace if the mode is one-pass."""
    groups = by_depth(traces)
    one_step = accuracy(groups[1]).value if 1 in groups else np.nan
    rows = []
    for depth, cell in groups.items():
        right = accuracy(cell)
        cut_off = np.mean([trace.cut_off for trace in cell])
        row: dict[str, Any] = {"mode": mode, "depth": depth, "n": right.n, **cells(accuracy=right)}
        row["unparsed"] = np.mean([trace.answer is None and not trace.cut_off for trace in cell])
        row["cut_off"] = cut_off
        row["accuracy_bound"] = right.value + cut_off
        row["tokens"] = np.mean([trace.cost for trace in cell])
        # What accuracy would be if each step failed alone, as often as a lone step does.
        row["compounded"] = one_step**depth if depth else np.nan
        if len(answers):
            scored = answers[answers["id"].isin([trace.id for trace in cell])]
            scored = scored.assign(margin=margin(scored))
            row |= cells(gold_logprob=over_problems(scored, "gold"), margin=over_problems(scored, "margin"))
        rows.append(row)
    return rows


def _curve(traces: list[Trace], floor: float, has_limit: bool) -> Curve:
    accuracies = {depth: accuracy(cell) for depth, cell in by_depth(traces).items() if depth is not None}
    cut_off = [trace for trace in traces if trace.verdict == CUT_OFF]
    may_be_right = [trace.verdict in (RIGHT, CUT_OFF) for trace in traces]
    return Curve(
        by_depth=accuracies,
        has_limit=has_limit and bool(accuracies),
        rise=rise_in(accuracies, floor),
        limit_at_best=limit_of(traces, floor, cut_off_counts=True) if has_limit else None,
        accuracy_at_best=proportion(may_be_right, owners(traces)),
        traces=len(traces),
        cut_off=len(cut_off),
        looped=sum(trace.looped for trace in cut_off),
    )


def rise_in(accuracies: dict[int, Estimate], floor: float) -> Rise | None:
    """A depth that fails, and a deeper one that holds and is clearly better. The limit's fit would smooth that over."""
    for shallow, deep in combinations(accuracies, 2):
        crosses_upward = accuracies[shallow].value < halfway(floor) <= accuracies[deep].value
        if crosses_upward and accuracies[shallow].high < accuracies[deep].low:
            return Rise(fails=shallow, holds=deep)
    return None
