"""Accuracy at each budget, and two paired gains in it."""

from dataclasses import dataclass

import pandas as pd

from probes.analysis.tidy import cells
from probes.analysis.typed import Detail
from probes.records import Estimate, Readings
from probes.stats.intervals import gain, mean, proportion
from probes.text.spelling import spelled

from . import CUT, WAIT


@dataclass(frozen=True, kw_only=True)
class Budget:
    gain_from_budget: Estimate
    """Accuracy when cut at the largest budget, less that when cut at the smallest."""
    gain_from_waiting: Estimate
    """At the largest budget, accuracy when held open, less that when cut."""
    budget_table: pd.DataFrame
    mode: Detail[str]
    smallest: Detail[int]
    largest: Detail[int]


def conclude(readings: Readings) -> Budget:
    """The gains are paired, since every budget and rule cuts the same thoughts."""
    answers = _graded(readings)
    smallest = int(answers["budget"].min())
    largest = int(answers["budget"].max())
    right = right_by_budget(readings)
    return Budget(
        gain_from_budget=gain(right[CUT, largest] - right[CUT, smallest]),
        gain_from_waiting=gain(right[WAIT, largest] - right[CUT, largest]),
        budget_table=_table(answers),
        mode=readings.facts["mode"],
        smallest=smallest,
        largest=largest,
    )


def right_by_budget(readings: Readings) -> pd.DataFrame:
    """Each problem's accuracy, in a column for each rule and budget."""
    return _graded(readings).pivot_table("right", "family", ["rule", "budget"]).astype(float)


def _graded(readings: Readings) -> pd.DataFrame:
    answers = readings.rows("answers")
    golds = {trace.id: spelled(trace.gold) for trace in readings.traces}
    return answers.assign(right=answers["answer"] == answers["id"].map(golds))


def _table(answers: pd.DataFrame) -> pd.DataFrame:
    """All the problems together, in rows with no depth, and then each depth."""
    rows = []
    for view in (answers.assign(depth=None), answers.dropna(subset="depth")):
        for (rule, depth, budget), cell in view.groupby(["rule", "depth", "budget"], dropna=False):
            right = proportion(cell["right"], cell["family"])
            estimates = cells(accuracy=right, tokens=mean(cell["tokens"], cell["family"]))
            rows.append({"rule": rule, "depth": depth, "budget": budget, "n": right.n, **estimates})
    return pd.DataFrame(rows).astype({"depth": "Int64"})
