"""Choose the problems that a job's answers need, by a pilot on problems of its own.

The choice depends on the seed and on what the model writes, and never on the clock.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from scipy import stats

from probes.analysis.common import chance, rightness
from probes.analysis.planning import ModePilot, Needs
from probes.modes.asker import Asker
from probes.modes.asking import Asking
from probes.records import Problem, Trace
from probes.records.trace import RIGHT, WRONG
from probes.tasks.task import Generated

PILOT_N = 12
_A_DEPTH = 8
_LADDER = (1, 2, 4, 8, 16, 32)
_TOO_EASY = 0.75
"""At a higher accuracy than this, wrong traces come cheaper from harder problems than from more of them."""
_MOST_TRACES = 256
_MOST_SAMPLES = 8
_TOKEN_BUDGET = 80_000
_TRACE_BUDGET = 112
"""Traces beyond the fewest that an answer needs are taken only up to this many in all, and so many tokens."""
_FIRST_CAP = 1024
_FINISHED = 2 / 3
"""The pilot's cap is doubled until this share of its traces has ended, so that it never waits for the longest."""


@dataclass(frozen=True)
class TaskPilot:
    task: Any
    asking: Asking
    asker_of: Callable[[Sequence[Problem], Asking], Asker]

    def problems(self, depths: Sequence[int] | None) -> list[Problem]:
        """A data set's are those that come next after the most that a plan may take. One that has no more lends its
        first."""
        seed = self.asking.seed
        if isinstance(self.task, Generated):
            count = 2 * _A_DEPTH // len(depths or self.task.default_depths)
            return self.task.problems(depths, int(np.clip(count, 2, _A_DEPTH)), seed, "pilot")
        taken = {problem.id for problem in self.task.problems(depths, _MOST_TRACES, seed)}
        beyond = [one for one in self.task.problems(depths, _MOST_TRACES + PILOT_N, seed) if one.id not in taken]
        return beyond if len(beyond) == PILOT_N else self.task.problems(depths, PILOT_N, seed)

    def ask(self, mode: str, depths: Sequence[int] | None) -> list[Trace]:
        """One trace of each of the pilot's problems."""
        problems = self.problems(depths)
        asking = replace(self.asking, samples=1)
        most = self.asker_of(problems, asking).prompt(mode, problems[0]).most
        cap = _FIRST_CAP
        while True:
            capped = replace(asking, max_tokens=cap) if cap < most else asking
            traces = self.asker_of(problems, capped).ask(mode, label=", as a pilot")
            if cap >= most or np.mean([not trace.cut_off for trace in traces]) >= _FINISHED:
                return traces
            cap *= 2

    def harder_depths(self, mode: str) -> list[int] | None:
        """Where the model is neither perfect nor at chance, or None for the task's usual problems."""
        if isinstance(self.task, Generated):
            return self._climb(mode)
        if _share(self.ask(mode, None), WRONG) >= 1 - _TOO_EASY:
            return None
        problems = self.task.problems(None, 4 * _MOST_TRACES, self.asking.seed)
        depths = [problem.depth for problem in problems if problem.depth]
        if not depths:
            return None
        median = np.median(depths)
        harder = [depth for depth in depths if depth > median]
        return sorted(set(harder)) if len(harder) >= _MOST_TRACES // 2 else None

    def _climb(self, mode: str) -> list[int] | None:
        """Double the depth until the model errs often. If it then mostly errs, the one before gives right traces."""
        tried: list[int] = []
        for depth in _LADDER:
            if depth not in self.task.depth_range():
                continue
            if tried and not self._fits(mode, depth):
                break
            tried.append(depth)
            right = _share(self.ask(mode, [depth]), RIGHT)
            if 1 - _TOO_EASY < right < _TOO_EASY:
                return [depth]
            if right < _TOO_EASY:
                break
        # A model that fails at once is asked the usual depths, as a curve is then all that can be had.
        return tried[-2:] if len(tried) > 1 else None

    def _fits(self, mode: str, depth: int) -> bool:
        asker = self.asker_of(self.problems([depth]), self.asking)
        longest = max(asker.problems, key=lambda problem: len(problem.question))
        solution = asker.model.vocabulary.encode(longest.solution)
        return len(asker.prompt(mode, longest).trace.prompt_ids) + 2 * len(solution) < asker.model.writing_context


def _share(traces: Sequence[Trace], verdict: str) -> float:
    return float(np.mean([trace.verdict == verdict for trace in traces]))


def summed_up(traces: Sequence[Trace]) -> ModePilot:
    """What these traces of one mode say of the rest."""
    return ModePilot(
        accuracy=float(rightness(traces).mean()),
        question_tokens=float(np.mean([len(trace.prompt_ids) - trace.start for trace in traces])),
        output_tokens=float(np.mean([len(trace.output_ids) for trace in traces])),
        example_tokens=float(np.mean([trace.start for trace in traces])),
    )


def traces_needed(pilot: Sequence[Trace], needs: Needs) -> int:
    """How many traces meet these needs three times in four. It is 0 if no number would: for a model that is no better
    than chance, or problems with no gold answers. Wrong traces are not waited for where the pilot had none."""
    verdicts = [trace.verdict for trace in pilot]
    right = verdicts.count(RIGHT)
    wrong = verdicts.count(WRONG)
    problems = [trace.problem for trace in pilot]
    if not right or (wrong and right / len(pilot) <= chance(problems)):
        return 0

    def to_get(wanted: int, seen: int) -> float:
        """At the lower quartile of the rate, under Jeffreys' prior."""
        return wanted / stats.beta.ppf(0.25, seen + 0.5, len(pilot) - seen + 0.5)

    count = to_get(needs.right, right)
    if wrong:
        affordable = min(_TRACE_BUDGET, _TOKEN_BUDGET / summed_up(pilot).tokens)
        worth_having = needs.of_each * len(pilot) / min(right, wrong)
        count = max(count, to_get(needs.wrong, wrong), min(worth_having, affordable))
    return min(math.ceil(count), _MOST_TRACES)


def choose_problems(
    pilot: TaskPilot, mode: str, needs: Needs, depths: Sequence[int] | None, usual_n: int
) -> dict[str, Any]:
    """`n`, the `depths` if none are given, and `samples` where a data set has too few problems."""
    chosen: dict[str, Any] = {}
    if not depths and needs.wrong:
        depths = pilot.harder_depths(mode)
        chosen["depths"] = depths
    asker = pilot.asker_of(pilot.problems(depths), pilot.asking)
    count = math.ceil(traces_needed(pilot.ask(mode, depths), needs) / asker.samples(mode))
    count = count and max(count, needs.problems)

    if isinstance(pilot.task, Generated):
        tested = {problem.depth for problem in asker.problems}
        return chosen | {"n": max(usual_n, math.ceil(count / len(tested)))}
    there = len(pilot.task.problems(depths, max(usual_n, count), pilot.asking.seed))
    if there < count and pilot.asking.samples == 1 and asker.sampling(mode).temperature:
        chosen["samples"] = min(math.ceil(count / there), _MOST_SAMPLES)
    return chosen | {"n": there}
