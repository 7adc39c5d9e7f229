"""The worked chains in a run's readings. No model wrote them, so they are not among its traces."""

import pandas as pd

from probes.records import Problem, Readings, Trace

from .scores import NUMBERS, Scores

CHAINS = "worked chains"
"""Stands as their mode in the table `scores`."""


def chain_rows(traces: list[Trace]) -> pd.DataFrame:
    """The table `chains`, with a row for each."""
    rows = []
    for trace in traces:
        problem = trace.problem
        posed = {"question": problem.question, "solution": problem.solution, "answer": problem.answer}
        rows.append({"id": trace.id, "family": problem.family, **posed})
    return pd.DataFrame(rows)


def scores_under_test(readings: Readings, condition: str = NUMBERS) -> Scores:
    """Those that heads are chosen and tested by: of the chains, or with none, of the main mode's own traces."""
    if not readings.facts["chains"]:
        return Scores.of(readings, readings.facts["modes"][0], condition)
    traces = []
    for row in readings.rows("chains").itertuples():
        problem = Problem(row.question, row.answer, id=row.id, family=row.family)
        traces.append(Trace(problem, row.id, CHAINS, correct=True))
    return Scores.of(Readings(readings.tables, traces=traces), CHAINS, condition)
