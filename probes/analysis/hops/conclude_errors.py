"""What the wrong answers are. An answer shows no cause: to skip a step and to read the wrong variable give the same."""

from collections.abc import Sequence

import numpy as np
import pandas as pd

from probes.analysis.common import owners
from probes.analysis.tidy import cells
from probes.records import Problem, Trace
from probes.stats.intervals import proportion

from .terms import EARLIER_VALUE, NO_ANSWER, NONE_OF_THESE, OTHER_VALUE, STEP_ON_START


def kinds_of(problem: Problem, answer: str | None) -> set[str]:
    """Every kind that a wrong answer fits."""
    if answer is None:
        return {NO_ANSWER}
    chain = [problem.steps[index] for index in problem.chain()]
    values_of: dict[str, Sequence[str | None]] = {
        EARLIER_VALUE: [chain[0].operands[0].value, *(step.result for step in chain[:-1])],
        STEP_ON_START: [problem.shortcuts.get("last line")] if _ends_in_its_last_step(problem) else [],
        OTHER_VALUE: problem.distractors,
    }
    return {kind for kind, values in values_of.items() if answer in values} or {NONE_OF_THESE}


def _ends_in_its_last_step(problem: Problem) -> bool:
    """Whether the last line before the one that asks is the chain's last step. Else its shortcut is of another."""
    statement = problem.steps[-1].statement
    return not statement or problem.question[statement[1] - 1 :].count("\n") <= 1


def error_table(traces: Sequence[Trace]) -> pd.DataFrame:
    """share = of the wrong answers. chance = what it would be if each were drawn from the other possible answers."""
    rows = []
    for depth in sorted({trace.depth for trace in traces if trace.depth and not trace.correct}):
        wrong = [trace for trace in traces if trace.depth == depth and not trace.correct]
        for kind in (EARLIER_VALUE, STEP_ON_START, OTHER_VALUE, NONE_OF_THESE, NO_ANSWER):
            if kind == STEP_ON_START and not all(_ends_in_its_last_step(trace.problem) for trace in wrong):
                continue
            share = proportion([kind in kinds_of(trace.problem, trace.answer) for trace in wrong], owners(wrong))
            chance = np.mean([_by_chance(trace.problem, kind) for trace in wrong])
            rows.append({"depth": depth, "kind": kind, "n": share.n, **cells(share=share), "chance": chance})
    return pd.DataFrame(rows)


def _by_chance(problem: Problem, kind: str) -> float:
    others = [choice for choice in problem.choices if choice != problem.answer]
    return float(np.mean([kind in kinds_of(problem, other) for other in others])) if others else np.nan
